"""`everlog ui` as a process, in a real browser. `make test-browser` runs these."""

import shlex
import shutil
import subprocess
import sys
from urllib.parse import urlencode, urlsplit

import pytest

from tests.support import talk
from tests.ui.pages import HOSTILE, ODD_ID, fill

pytestmark = pytest.mark.browser

_OFFLINE = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    assert path, "These tests need Chromium on PATH. On Debian: apt-get install chromium"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=[*_OFFLINE.split(), "--disable-sync"])


@pytest.fixture
def page(browser, location):
    """A tab that has opened the printed link. It must report no error, and load nothing but the inspector's files."""
    command = [sys.executable, "-m", "everlog", "ui", "--store", location]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            link, trouble = server.stdout.readline().strip(), []
            origin = link.partition("/?token=")[0]
            assert origin.startswith("http://127.0.0.1:")
            with browser.new_context(base_url=origin) as context:
                tab = context.new_page()
                tab.on("console", lambda message: trouble.append(message.text))
                tab.on("pageerror", trouble.append)
                tab.on("request", lambda request: request.url.startswith(origin) or trouble.append(request.url))
                tab.goto(link)
                assert tab.url == f"{origin}/"
                yield tab
            assert [each for each in trouble if "status of 409" not in str(each)] == []
        finally:
            server.terminate()


def test_every_page_fits_a_phone_and_runs_no_stored_text(page, memory, location):
    note = fill(memory, location)
    page.set_viewport_size({"width": 360, "height": 700})
    for path, fields in [
        ("/session", {"id": "unfitted"}),
        ("/session", {"id": ODD_ID}),
        ("/session/turns", {"id": ODD_ID}),
        ("/session/step", {"id": ODD_ID}),
        ("/session/step", {"id": "unfitted", "window": 2_000}),
        ("/search", {"q": HOSTILE}),
        ("/ref", {"ref": f"{ODD_ID}#15"}),
        ("/ref", {"ref": "vault/a #1 & b.md"}),
        ("/note", {"ref": note.ref}),
        ("/note", {"ref": note.ref, "edit": 1}),
        *((path, {}) for path in ("/about", "/suggestions", "/notes", "/journal", "/retired", "/sessions", "/")),
    ]:
        page.goto(f"{path}?{urlencode(fields)}")
        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        assert "class=planted" in page.text_content("main"), path
        assert page.evaluate("window.ran") is None and page.locator(".planted").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path


def test_it_follows_the_system_between_light_and_dark(page):
    def brightness(property):
        return int(page.evaluate(f"getComputedStyle(document.body).{property}")[4:].partition(",")[0])

    assert brightness("backgroundColor") > 200 > 60 > brightness("color")
    page.emulate_media(color_scheme="dark")
    assert brightness("color") > 200 > 60 > brightness("backgroundColor")


def test_a_step_opens_by_mouse_and_by_keyboard(page, memory):
    session = memory.session("s", window=3_000)
    session.add(talk.user("Read them all."))
    talk.work(session, "openai", 8)
    page.goto("/session?id=s")
    page.locator(".plot a rect").nth(1).click()
    page.wait_for_url("**at=3")
    page.keyboard.press("ArrowRight")
    page.wait_for_url("**at=5")
    for _ in range(25):
        page.keyboard.press("Tab")
        if page.locator(".plot a:focus").count():
            break
    page.keyboard.press("Enter")
    page.get_by_text("by compaction 1").wait_for()
    page.wait_for_load_state()
    page.keyboard.press("/")
    page.keyboard.type("Read them all\n")
    page.get_by_role("link", name="s#1", exact=True).press("Enter")
    page.get_by_role("heading", name="s#1").wait_for()


def test_a_note_can_be_changed_through_its_forms(page, memory):
    page.goto(f"/note?ref={memory.remember('Indent with tabs.').ref}")
    page.get_by_role("link", name="Edit").press("Enter")
    page.get_by_label("Text").fill("Indent with spaces, 日本.")
    page.get_by_label("Privacy").select_option("shared")
    for button in ("Save", "Pin", "Forget", "Restore"):
        with page.expect_navigation():
            page.get_by_role("button", name=button).press("Enter")
    assert [(n.text, n.pinned, n.privacy) for n in memory.notes()] == [("Indent with spaces, 日本.", True, "shared")]


def test_it_follows_a_live_session_and_keeps_the_readers_place(page, memory):
    session = memory.session("s")
    session.add(talk.user("Read them all."))
    page.goto("/session?id=s")
    page.locator("#m1 summary").press("Enter")
    talk.work(session, "openai", 2)
    page.locator("#m5").wait_for()
    assert page.locator(".plot a").count() == 2 and page.locator("#m1 details[open] summary:focus").count() == 1


def test_a_chart_that_takes_longer_arrives_by_itself(page, memory):
    session = memory.session("s", recall=False)
    session.add(talk.user("Begin."))
    session.context()
    session.extend([*talk.turn("openai", "Yes."), talk.user("And?")] * 800)
    assert "Draw it" in page.goto("/session?id=s").text()
    page.get_by_text("cache reuse").wait_for()


def expect_scrolled_to(page, selector):
    top = "document.querySelector(selector)?.getBoundingClientRect().top"
    page.wait_for_function(f"selector => scrollY > 0 && {top} >= 0 && {top} < innerHeight", arg=selector)


def test_an_edit_can_be_kept_beside_one_that_was_made_in_the_file(page, memory, store):
    page.goto(f"/note?ref={memory.remember('Deploy on Fridays,' + chr(10) + 'at noon.').ref}&edit=1")
    page.get_by_label("Text").fill("Deploy on Mondays.")
    before = store.document("MEMORY.md").data
    store.write("MEMORY.md", before.replace(b"Fridays", b"Tuesdays"), expected=before)
    page.get_by_role("button", name="Save").click()
    page.get_by_role("button", name="Save mine as a new note").click()
    page.get_by_text("Saved as a new note.").wait_for()
    assert {note.text for note in memory.notes()} == {"Deploy on Mondays.", "Deploy on Tuesdays,\nat noon."}


def test_new_messages_leave_a_long_one_where_it_is_being_read(page, memory):
    session = memory.session("s")
    session.extend([talk.user(talk.listing("big", 200)), *(talk.user(f"Line {n}.") for n in range(45))])
    page.goto("/session?id=s")
    page.locator("#m1 summary").click()
    page.locator("#m1 pre").evaluate("text => text.scrollTo(0, 200)")
    page.get_by_label("A message's number").fill("3")
    top = page.locator("#m1").bounding_box()["y"]
    session.extend([talk.user(f"More {n}.") for n in range(20)])
    page.locator("#m66").wait_for()
    assert page.locator("#m1 pre").evaluate("text => text.scrollTop") == 200
    assert page.locator("#m1").bounding_box()["y"] == top and page.input_value("#go") == "3"
    assert page.inner_text(".live") == "Following"


def test_back_returns_to_the_same_place_with_the_same_rows_open(page, memory):
    session = memory.session("s")
    session.add(talk.user("Read them all."))
    talk.work(session, "openai", 20)
    page.goto("/session/step?id=s&at=37")
    page.locator("#part-21 summary").click()
    page.evaluate("scrollTo(0, 700); document.querySelector('#part-21 pre').scrollTo(0, 60)")
    page.keyboard.press("ArrowRight")
    page.wait_for_url("**at=39")
    page.go_back()
    page.wait_for_function("() => scrollY == 700 && document.querySelector('#part-21 [open] pre').scrollTop == 60")


def test_each_way_to_a_message_or_a_hit_scrolls_to_it(page, memory):
    session = memory.session("s")
    session.add(talk.user(talk.listing("big", 600) + "\nThe quokka is here."))
    session.context()
    session.extend(
        [each for n in range(45) for each in (*talk.turn("openai", "Yes."), talk.user(f"Deploy {n * 7919}?"))]
    )
    page.goto("/session?id=s")
    page.get_by_label("A message's number").fill("85")
    page.keyboard.press("Enter")
    expect_scrolled_to(page, "#m85[aria-current]")
    page.goto("/session/step?id=s&at=87")
    page.get_by_role("link", name="Transcript").click()
    expect_scrolled_to(page, "#m87[aria-current]")
    page.get_by_role("link", name="Turns").click()
    expect_scrolled_to(page, "#turn-87")
    page.goto("/search?q=quokka")
    page.get_by_role("link", name="s#1", exact=True).click()
    expect_scrolled_to(page, "mark#hit")
    assert "quokka" in page.inner_text("#hit")
    page.goto("/search?q=deploy")
    page.get_by_text("Show more").click()
    expect_scrolled_to(page, "#hit-21")


def test_a_skip_link_passes_the_parts_of_a_request(page, memory):
    session = memory.session("s", window=3_000)
    session.add(talk.user("Read them all."))
    talk.work(session, "openai", 8)
    page.goto("/session/step?id=s")
    page.get_by_text("Skip to what was left out").press("Enter")
    page.keyboard.press("Tab")
    assert page.locator("#left-out a:focus").inner_text().startswith("Messages 2 to")


def test_a_replay_shows_its_progress(page, memory):
    memory.session("s").extend([talk.user("Begin."), *talk.turn("openai", "Yes.")] * 1_000)
    page.goto("/session?id=s")
    page.evaluate("addEventListener('pagehide', () => sessionStorage.shown = document.querySelector('progress').value)")
    page.get_by_role("button", name="Replay").click()
    page.get_by_text("This is a replay").wait_for()
    assert 0 < float(page.evaluate("sessionStorage.shown")) <= 1


def test_right_to_left_text_runs_from_the_right(page, memory):
    memory.remember("תמיד לענות בעברית (Python).")
    page.goto("/notes")
    assert page.locator(".words").evaluate("text => getComputedStyle(text).direction") == "rtl"


def test_an_empty_store_suggests_commands_that_reach_it(page, location):
    password, shown = urlsplit(location).password, page.inner_text("main")
    store = shlex.quote(location.replace(password, "[secret]") if password else location)
    assert f"everlog import PATH --store {store}" in shown and not (password and password in shown)


def test_a_suggestion_is_reworded_and_accepted_and_a_statement_is_dismissed(page, memory):
    for number in range(3):
        memory.session(f"s{number}").add(talk.user("I'm allergic to peanuts. Always run the linter before you commit."))
    page.get_by_role("link", name="Suggestions").click()
    row = page.locator(".suggestions > li", has_text="linter")
    row.get_by_role("textbox").fill("Run `make lint`\nbefore each commit.")
    row.get_by_role("button", name="Accept").click()
    assert "Remembered: Run `make lint` before" in page.get_by_role("status").text_content()
    page.get_by_role("link", name="About you").click()
    page.locator("main li", has_text="peanuts").get_by_role("button", name="Dismiss").click()
    assert "Dismissed" in page.get_by_role("status").text_content() and "peanuts" not in page.text_content("main")
    assert len(memory.notes()) == 1 and not memory.about()
