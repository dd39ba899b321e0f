// Every page works without this. It adds shortcut keys, keeps the reader's place, and keeps a session's page current.

const POLL_MILLISECONDS = 1500;
const main = document.querySelector("main");

async function text(address) {
  const response = await fetch(address, { signal: AbortSignal.timeout(30_000) });
  if (!response.ok) throw new Error(response.statusText);
  return response.text();
}

addEventListener("keydown", (event) => {
  if (event.altKey || event.ctrlKey || event.metaKey || event.target.matches("input, select, textarea")) return;
  const wanted = { ArrowLeft: "a[rel=prev]", ArrowRight: "a[rel=next]", "/": "input[type=search]" }[event.key];
  const target = wanted && (event.key === "/" || !event.shiftKey) && document.querySelector(wanted);
  if (!target) return;
  event.preventDefault();
  if (event.key === "/") target.focus();
  else target.click();
});

// The reader's place. No page is cached, so Back loads it afresh, and the place is kept in the history's entry.

const openRows = () => [...main.querySelectorAll("details[id][open]")];

function rememberPlace() {
  const open = Object.fromEntries(openRows().map((row) => [row.id, row.querySelector("pre")?.scrollTop ?? 0]));
  history.replaceState({ open, top: scrollY }, "");
}

function restorePlace({ open, top }) {
  for (const row of main.querySelectorAll("details[id]")) {
    row.open = row.id in open;
    row.querySelector("pre")?.scrollTo(0, open[row.id]);
  }
  scrollTo(0, top);
}

if (history.state) restorePlace(history.state);
for (const name of ["click", "submit", "scrollend", "toggle"]) addEventListener(name, rememberPlace, true);

// A replay's page takes seconds to arrive. Until it does, this one shows how far the replay is.

addEventListener("submit", async ({ target: form }) => {
  const bar = form.querySelector("progress");
  if (!bar?.hidden) return;
  bar.hidden = false;
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, 250));
    bar.value = Math.max(bar.value, await text(form.dataset.progress));
  }
});

// Following a session. The page is changed in place, so that what is open, scrolled, selected or typed stays so.

const idOf = (node) => node.getAttribute?.("id"); // A form's `id` property would be its field of that name.
const isTwin = (old, fresh) => old.nodeName === fresh.nodeName && idOf(old) === idOf(fresh);

function update(old, fresh) {
  if (old.isEqualNode(fresh) || old.matches?.(".live, progress")) return;
  if (old.nodeType !== Node.ELEMENT_NODE) return void (old.data = fresh.data);
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    if (name === "open") continue;
    if (fresh.hasAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
    else old.removeAttribute(name);
  }
  // A child with an id finds its twin anywhere ahead. Any other looks no further than the next one with an id.
  const rest = [...old.childNodes];
  for (const child of [...fresh.childNodes]) {
    const at = rest.findIndex((each) => isTwin(each, child) || (idOf(each) && !idOf(child)));
    if (at < 0 || !isTwin(rest[at], child)) {
      old.insertBefore(child, rest[0] ?? null);
      continue;
    }
    const passed = rest.splice(0, at + 1);
    update(passed.pop(), child);
    passed.forEach((each) => each.remove());
  }
  rest.forEach((each) => each.remove());
}

async function follow() {
  const { poll, source, version, first, behind, unfinished } = main.dataset;
  let state = "Following";
  try {
    const hasChanged = unfinished !== undefined || (poll && (await text(poll)) !== version);
    const isAtEnd = () => scrollY > 0 && scrollY + innerHeight >= document.documentElement.scrollHeight - 4;
    const isReading = openRows().length > 0 || !getSelection().isCollapsed || (scrollY > 0 && !isAtEnd());
    if (hasChanged || (behind !== undefined && !isReading)) {
      const page = await text(source + (isReading && first ? `&from=${first}` : ""));
      const staysAtEnd = isAtEnd() && !isReading;
      update(main, new DOMParser().parseFromString(page, "text/html").querySelector("main"));
      if (staysAtEnd) scrollTo(0, document.documentElement.scrollHeight);
    }
    if (main.dataset.behind !== undefined) state = "Paused while you read";
  } catch (error) {
    state = `Not following: ${error.message}`;
  }
  const label = document.querySelector(".live");
  if (label && label.textContent !== state) label.textContent = state;
  label?.classList.toggle("stopped", state !== "Following");
  if (poll) setTimeout(follow, POLL_MILLISECONDS);
}

follow();
