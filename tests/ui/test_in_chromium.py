"""`everlog ui` as a process, in a real browser. `make test-browser` runs these."""

import shutil
import subprocess
import sys
from urllib.parse import urlencode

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
            assert trouble == []
        finally:
            server.terminate()


def test_every_page_fits_a_phone_and_runs_no_stored_text(page, memory, location):
    note = fill(memory, location)
    page.set_viewport_size({"width": 360, "height": 700})
    for path, fields in [
        ("/session", {"id": "unfitted"}),
        ("/session", {"id": ODD_ID}),
        ("/session/step", {"id": ODD_ID}),
        ("/session/step", {"id": "unfitted", "window": 2_000}),
        ("/search", {"q": HOSTILE}),
        ("/ref", {"ref": f"{ODD_ID}#15"}),
        ("/ref", {"ref": "vault/a #1 & b.md"}),
        ("/note", {"ref": note.ref}),
        *((path, {}) for path in ("/notes", "/journal", "/retired", "/sessions", "/")),
    ]:
        page.goto(f"{path}?{urlencode(fields)}")
        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        assert ("<b class=planted>" if path in ("/", "/sessions") else "<script>window.ran=1") in page.inner_text(
            "main"
        )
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
    for _ in range(15):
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
    page.get_by_text("Edit the text").press("Enter")
    page.get_by_label("The note's text").fill("Indent with spaces, 日本.")
    for button in ("Save", "Pin", "Forget", "Restore"):
        with page.expect_navigation():
            page.get_by_role("button", name=button).press("Enter")
    page.get_by_label("Privacy").select_option("shared")
    with page.expect_navigation():
        page.get_by_role("button", name="Set privacy").click()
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
