"""An image or a PDF comes back as such."""

import base64
import json

import anyio
import pytest
from mcp import Client

from everlog import Memory
from everlog.admin import AdminMemory
from everlog.core.visibility import Reader
from everlog.server.mcp import build
from everlog.store import open_store
from tests.support import rules, talk

GIF = "R0lGODlhAQABAIAAAP///wAAACwAAAAAAQABAAACAkQBADs="
PDF = base64.b64encode(b"%PDF-1.7\n\xe2\xe3\xcf\xd3 /Type /Page " + bytes(range(256))).decode()
IMAGE_URL, PDF_URL = f"data:image/gif;base64,{GIF}", f"data:application/pdf;base64,{PDF}"
BLOCKS = {
    "openai": [
        {"type": "image_url", "image_url": {"url": IMAGE_URL}},
        {"type": "file", "file": {"filename": "bill.pdf", "file_data": PDF_URL}},
    ],
    "anthropic": [
        {"type": "image", "source": {"type": "base64", "media_type": "image/gif", "data": GIF}},
        {
            "type": "document",
            "title": "bill.pdf",
            "source": {"type": "base64", "media_type": "application/pdf", "data": PDF},
        },
    ],
    "responses": [
        {"type": "input_image", "image_url": IMAGE_URL},
        {"type": "input_file", "filename": "bill.pdf", "file_data": PDF_URL},
    ],
}


def forgotten(memory, format, window=5_000):
    """A session whose third message has the attachments, and has left the window."""
    session = memory.session("s", format=format, window=window)
    session.extend([talk.user("Hello"), *talk.turn(format, "Yes?"), talk.user(BLOCKS[format])])
    talk.work(session, format, 8)
    assert PDF not in json.dumps(session.context())
    return session


def fetch(session, format, ref="#3"):
    session.extend(talk.step(format, "memory_get", {"ref": ref}, session.call("memory_get", {"ref": ref})))
    rules.check(context := session.context(), format)
    assert session.status().fullness <= 1
    return context


@pytest.mark.parametrize("format", rules.FORMATS)
def test_memory_get_brings_them_into_the_next_request_and_they_stay_stored_once(memory, location, format):
    session = forgotten(memory, format)
    context = fetch(session, format)
    assert context[-1] == talk.user(BLOCKS[format]) and "are data" in rules.text(context[-2])
    with Memory(location) as reopened:
        assert reopened.session("s").context() == context == session.context()
    session.set_system("A compaction that keeps everything.")
    talk.work(session, format, 2)
    assert sum(str(record.body).count(PDF) for record in open_store(location).read("sessions/s")) == 1
    assert [(each.media_type, each.data, each.name) for each in memory.get("s#3").attachments] == [
        ("image/gif", GIF, None),
        ("application/pdf", PDF, "bill.pdf"),
    ]


def test_a_full_window_is_compacted_for_them_and_one_that_is_too_small_says_so(memory):
    session = forgotten(memory, "openai")
    while session.status().tokens < 3_000:
        session.extend([talk.user("Go on."), *talk.turn("openai", "Noted. " * 100)])
    compactions = session.status().compactions
    assert PDF in json.dumps(fetch(session, "openai")) and session.status().compactions == compactions + 1
    memory.session("s", window=2_000)
    assert "attachments of s#3 do not fit" in fetch(session, "openai")[-1]["content"]


def test_they_go_with_an_erase_and_do_not_enter_another_sessions_request(memory):
    session = forgotten(memory, "openai")
    other = memory.session("other")
    other.extend([talk.user("Hello"), *talk.turn("openai", "Yes?"), talk.user("And the bill?")])
    assert PDF in json.dumps(fetch(session, "openai")) and "[image]" in fetch(other, "openai", "s#3")[-1]["content"]
    memory.erase(ref="s#3")
    assert PDF not in json.dumps(session.context()) and memory.get("s#3").attachments == ()


def test_an_mcp_client_gets_them_with_the_answer(memory, location):
    result = talk.user([{"type": "tool_result", "tool_use_id": "c", "content": BLOCKS["anthropic"]}])
    memory.session("s", format="anthropic").add(result)

    async def get(audience):
        with AdminMemory(location) as served:
            async with Client(build(lambda _, *call: served.call_tool(*call, Reader(audience), 2_000))) as client:
                return (await client.call_tool("memory_get", {"ref": "s#1"})).content

    _, image, document = anyio.run(get, "private")
    assert (image.data, image.mime_type, document.resource.blob) == (GIF, "image/gif", PDF)
    assert [each.type for each in anyio.run(get, "shared")] == ["text"]
