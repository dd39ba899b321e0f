// Every page works without this. It adds shortcut keys, and keeps a session's page current.

const POLL_MILLISECONDS = 1500;
const main = () => document.querySelector("main");

addEventListener("keydown", (event) => {
  if (event.altKey || event.ctrlKey || event.metaKey || event.target.matches("input, select, textarea")) return;
  const wanted = { ArrowLeft: "a[rel=prev]", ArrowRight: "a[rel=next]", "/": "input[type=search]" }[event.key];
  const target = wanted && (event.key === "/" || !event.shiftKey) && document.querySelector(wanted);
  if (!target) return;
  event.preventDefault();
  target.focus();
  target.click();
});

async function text(address) {
  const response = await fetch(address);
  if (!response.ok) throw new Error(response.statusText);
  return response.text();
}

// Draws the page afresh, with the same rows open, and the focus on the same row or link.
async function redraw() {
  const fresh = new DOMParser().parseFromString(await text(main().dataset.source), "text/html");
  const focused = document.activeElement;
  if (main().contains(focused) && focused.matches("input")) return;
  for (const { id } of main().querySelectorAll("details[open]")) fresh.getElementById(id)?.setAttribute("open", "");
  const twin = [...fresh.querySelectorAll("main :is(a, summary)")].find((each) => each.isEqualNode(focused));
  main().replaceWith(fresh.querySelector("main"));
  twin?.focus({ preventScroll: true });
}

async function follow() {
  const { poll, version, unfinished } = main().dataset;
  let state = "Following";
  try {
    const isStale = unfinished !== undefined || (poll && (await text(poll)) !== version);
    if (isStale && getSelection().isCollapsed) await redraw();
  } catch (error) {
    state = `Not following: ${error.message}`;
  }
  const label = document.querySelector(".live");
  if (label && label.textContent !== state) label.textContent = state;
  label?.classList.toggle("stopped", state !== "Following");
  if (poll) setTimeout(follow, POLL_MILLISECONDS);
}

follow();
