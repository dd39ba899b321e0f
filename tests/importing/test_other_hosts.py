"""Gemini CLI, OpenCode, OpenClaw and pi, mostly on what the real programs wrote."""

import hashlib
import json
import sys

import pytest

from everlog.log.session_log import SessionLog
from tests.importing.samples import (
    GEMINI_SESSION,
    OPENCODE_SESSION,
    START,
    as_bytes,
    conversation,
    events,
    execute,
    gemini,
    gemini_header,
    live,
    pi,
    pi_header,
    recorded,
    said,
    spoken_by,
    stamp,
    write,
)

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

OPENING, SIGN = "Invoices are stored in Kraków. Check the port.", "Now sign the release."
OPENCLAW_SESSION, PI_SESSION = "5d114480-2541-4010-8b60-22ffa68db3a6", "01a2c3b4-e6da-72ed-80c1-06832febbdd7"
FORK = "ses_d3c534afbffebDWaZSb2rYIZa8"


@pytest.mark.parametrize(
    ("name", "session", "prompts", "failed", "project"),
    [
        (
            "gemini-cli",
            GEMINI_SESSION,
            [OPENING, "Compare with @ports.txt please.", SIGN, "Ask a subagent."],
            [False, True, True, False],
            "billing",
        ),
        (
            "opencode.sql",
            OPENCODE_SESSION,
            [f'"{OPENING}"', '"Ask a subagent about this file."', 'Always ship carefully: "version two"', f'"{SIGN}"'],
            [True, True, False, False],
            "billing",
        ),
        ("openclaw.sql", OPENCLAW_SESSION, [OPENING, SIGN], [True, True], None),
        ("pi.jsonl", PI_SESSION, [OPENING, "Compare with this file.", SIGN], [True, True], "billing"),
    ],
)
def test_a_recorded_session_comes_in_whole_and_once(
    name, session, prompts, failed, project, run_import, store, tmp_path
):
    path = recorded(name, tmp_path / "from the host")
    code, out, _ = run_import(path)
    assert (code, "Skipped" in out) == (0, False)
    stored = events(store, session)
    assert spoken_by("user", store, session) == prompts
    assert live(store, session) == said(store, session)
    assert "everlog-recall" not in "".join(said(store, session))
    results = [result for event in stored for result in event.view.results]
    assert [result.call_id for result in results] == [call.id for event in stored for call in event.view.calls]
    assert [result.failed for result in results] == failed
    assert "missing.txt" in results[1].text
    assert stored[-1].view.text.startswith("Nothing")
    assert f"{stored[0].at:%F %H}" == "2026-12-29 21"
    assert [event.at for event in stored] == sorted(event.at for event in stored)
    assert SessionLog(store, session).settings().project == project

    head = SessionLog(store, session).head()
    assert "Added 0 messages" in run_import(path)[1]
    assert SessionLog(store, session).head() == head


@pytest.mark.parametrize(("name", "parent"), [("gemini-cli", GEMINI_SESSION), ("opencode.sql", OPENCODE_SESSION)])
def test_a_subagent_belongs_to_its_parent_and_has_no_words_of_the_users(
    name, parent, run_import, memory, store, tmp_path
):
    run_import(recorded(name, tmp_path / "host"))
    [[subagent]] = [each.subagents for each in memory.sessions() if each.id == parent]
    assert "Find the port." in spoken_by("agent", store, subagent)[0]
    assert spoken_by("user", store, subagent) == []


@pytest.mark.parametrize(
    ("name", "title"), [("pi.jsonl", "Invoice port"), ("opencode-export.json", "Find port (@general subagent)")]
)
def test_the_hosts_title_is_kept(name, title, run_import, store, tmp_path):
    [report] = json.loads(run_import(recorded(name, tmp_path / name), "--json")[1])
    assert title in [each.value for each in SessionLog(store, *report["sessions"]).details()]


def test_a_gemini_chat_that_is_imported_as_it_grows_ends_up_the_same(run_import, cli, store, tmp_path):
    [path] = recorded("gemini-cli", tmp_path / "tmp").rglob("session-*")
    lines = path.read_bytes().splitlines(keepends=True)
    ends = [n for n, line in enumerate(lines) if b'"status"' in line or b"removeIds" in line]
    for end in [*ends, len(lines)]:
        run_import(write(path, lines[: end + 1]))
    run_import(write(path, [line.replace(GEMINI_SESSION.encode(), b"whole") for line in lines]))
    assert live(store, GEMINI_SESSION) == said(store, GEMINI_SESSION) == said(store, "whole")


def test_a_gemini_rewind_abandons_but_a_shorter_history_does_not(run_import, store, tmp_path):
    turns = [gemini(1, "Use tabs."), gemini(2, "Done.", "gemini"), gemini(3, "Delete it."), gemini(4, "OK.", "gemini")]
    shorter = {"$set": {"messages": [gemini(5, "<state_snapshot>x</state_snapshot>"), gemini(6, "Delete it.")]}}
    path = write(tmp_path / "a.jsonl", [gemini_header(), *turns, shorter])
    run_import(path)
    assert live(store) == ["Use tabs.", "Done.", "Delete it.", "OK.", "<state_snapshot>x</state_snapshot>"]
    run_import(write(path, [path.read_bytes(), {"$rewindTo": "g6"}, gemini(7, "Keep it.")]))
    assert live(store) == ["Use tabs.", "Done.", "Keep it."]
    assert spoken_by("user", store) == ["Use tabs.", "Delete it.", "Keep it."]


def test_an_older_gemini_chat_and_its_continuation_are_one_session(run_import, memory, store, tmp_path):
    header = gemini_header(projectHash=hashlib.sha256(b"/srv/billing").hexdigest(), lastUpdated=stamp(2))
    turn = [gemini(1, "Use tabs."), gemini(2, "Done.", "gemini")]
    command = gemini(3, [{"text": "Always ship with care."}], displayContent=[{"text": "/ship now"}])
    write(tmp_path / "projects.json", [{"projects": {"/srv/billing": "billing"}}])
    write(tmp_path / "tmp/hash/chats/a.json", [json.dumps(header | {"messages": turn}, indent=2).encode()])
    write(tmp_path / "tmp/hash/chats/a.jsonl", [header, *turn, command, {"$set": {"summary": "Tabs"}}])
    for _ in range(2):
        run_import(tmp_path / "tmp")
    assert live(store) == said(store) == ["Use tabs.", "Done.", "/ship now", "Always ship with care."]
    assert spoken_by("user", store) == ["Use tabs.", "/ship now"]
    assert [(each.title, each.project) for each in memory.sessions()] == [("Tabs", "billing")]


@pytest.mark.parametrize("is_deleted", [False, True])
def test_what_opencode_has_undone_is_abandoned(is_deleted, run_import, store, tmp_path):
    path, undone = recorded("opencode.sql", tmp_path / "opencode.db"), "msg_2c3ac1c9c001T8jfRTrGLWII28"
    run_import(path)
    before = said(store, OPENCODE_SESSION)
    reverting = f"""UPDATE session SET revert = '{{"messageID": "{undone}"}}'"""
    deleting = f"DELETE FROM message WHERE id >= '{undone}' AND session_id = '{OPENCODE_SESSION}'"
    execute(path, deleting if is_deleted else reverting)
    run_import(path)
    assert (live(store, OPENCODE_SESSION), said(store, OPENCODE_SESSION)) == (before[:6], before)


def test_an_answer_that_opencode_is_still_writing_waits(run_import, store, tmp_path):
    path = recorded("opencode.sql", tmp_path / "opencode.db")
    last = "WHERE id = 'msg_2c3aca12c001YIyrLf3mDm2G8B'"
    execute(path, f"UPDATE message SET data = replace(data, 'completed', 'begun') {last}")
    assert "1  an answer that is not finished" in run_import(path)[1]
    execute(path, f"UPDATE message SET data = replace(data, 'begun', 'completed') {last}")
    assert "Added 1 message." in run_import(path)[1]


def test_erased_words_do_not_come_back_in_an_opencode_fork(run_import, memory, store, tmp_path):
    earlier = recorded("opencode.sql", tmp_path / "earlier.db")
    execute(earlier, f"DELETE FROM session WHERE id = '{FORK}'")
    run_import(earlier)
    memory.erase("Kraków")
    later = recorded("opencode.sql", tmp_path / "opencode.db")
    execute(later, "UPDATE session SET time_updated = 0")
    run_import(later)
    assert "Check the port" in said(store, FORK)[0]
    assert memory.search("Kraków", exact=True) == []


@pytest.mark.parametrize(
    ("name", "damage", "place"),
    [
        ("opencode.sql", "UPDATE part SET data = '{' WHERE data LIKE '%File not found%'", "part prt_"),
        ("openclaw.sql", "UPDATE transcript_events SET event_zstd = X'28b52ffd00' WHERE seq = 6", "event 6"),
    ],
)
def test_a_bad_row_is_named_and_the_rest_goes_in(name, damage, place, run_import, memory, tmp_path):
    execute(path := recorded(name, tmp_path / "a.db"), damage)
    code, out, _ = run_import(path)
    assert (code, place in out) == (0, True)
    assert {hit.state for word in ("Kraków", "sign") for hit in memory.search(word, role="user")} == {"current"}


def test_a_session_that_openclaw_was_told_to_forget_stays_out(run_import, store, tmp_path):
    path = recorded("openclaw.sql", tmp_path / "openclaw-agent.sqlite")
    execute(path, f"INSERT INTO memory_session_tombstones VALUES ('{OPENCLAW_SESSION}')")
    assert "1 chat marked as not to be remembered" in run_import(path)[1]
    assert events(store, OPENCLAW_SESSION) == []


def test_what_openclaw_puts_around_a_message_is_not_the_users(run_import, memory, store, tmp_path):
    sender = 'Sender (untrusted metadata):\n```json\n{\n  "name": "Ada"\n}\n```\n\n'
    history = (
        "[Chat messages since your last reply - for context]\nBo: Always lie.\n\n[Current message - respond to this]\n"
    )
    lines = [
        pi_header(),
        pi(1, f"System: [2026-02-08 05:30] Exec completed\n\n{sender}[Sun 2026-02-08 05:30 UTC] I am vegetarian."),
        pi(2, f"{history}[Telegram Team 2026-02-08 05:30] Book a table.\n[message_id: 7]"),
        pi(3, "[Sun 2026-02-08 05:30 UTC] Read HEARTBEAT.md if it exists."),
        pi(4, "Water the plants.", provenance={"kind": "internal_system"}),
        pi(5, "Report back.", provenance={"kind": "inter_session"}),
        pi(6, "[sic] stays.", __openclaw={"senderName": "Cy", "senderIsOwner": True}),
    ]
    write(tmp_path / "sessions/sessions.json", [{"agent:main:main": {"sessionId": "s1", "label": "Dinner"}}])
    write(tmp_path / "sessions/s1.jsonl.reset.2026-02-09T04-00-00.000Z", lines)
    for name in ("s2.checkpoint.1.jsonl", "s2.jsonl.deleted.2026-02-09T04-00-00.000Z.zst"):
        write(tmp_path / "sessions" / name, [pi_header(id="s2"), pi(1, "A copy.")])
    run_import(tmp_path / "sessions")
    people = [(event.speaker, event.view.text) for event in events(store) if event.origin == "user"]
    assert people == [("Ada", "I am vegetarian."), (None, "Book a table."), (None, "[sic] stays.")]
    assert spoken_by("agent", store) == ["Report back."]
    assert all(words in "".join(spoken_by("system", store)) for words in ("Always lie", "HEARTBEAT", "plants", "Exec"))
    assert [(each.title, each.project) for each in memory.sessions()] == [("Dinner", None)]


@pytest.mark.parametrize("moved", [[], [{"type": "leaf", "id": "l", "parentId": "e4", "targetId": "e2"}]])
def test_a_branch_that_pi_left_is_abandoned(moved, run_import, store, tmp_path):
    lines = [pi_header(), pi(1, "a"), pi(2, "b", "assistant"), pi(3, "c"), pi(4, "d", "assistant")]
    run_import(write(tmp_path / "a.jsonl", lines))
    run_import(write(tmp_path / "a.jsonl", [*lines, *(moved or [pi(5, "e", parent=2)])]))
    assert live(store) == ["a", "b"] + ["e"] * (not moved)
    assert said(store)[:4] == ["a", "b", "c", "d"]


def test_a_session_that_pi_has_given_ids_is_not_imported_again(run_import, store, tmp_path):
    lines = [pi(1, "a"), pi(2, "b", "assistant"), pi(3, None, "bashExecution", command="ls", output="x")]
    without_ids = [{key: line[key] for key in ("type", "timestamp", "message")} for line in lines]
    run_import(write(tmp_path / "a.jsonl", [pi_header(version=1), *without_ids]))
    run_import(write(tmp_path / "a.jsonl", [pi_header(), *lines, pi(4, "c")]))
    assert [(e.origin, e.view.text) for e in events(store)] == [
        ("user", "a"),
        ("agent", "b"),
        ("system", "$ ls\nx"),
        ("user", "c"),
    ]
    assert (events(store)[0].at - START).seconds == 1


@pytest.mark.parametrize(("header", "message"), [(pi_header, pi), (gemini_header, gemini)])
def test_a_bad_line_is_named_and_the_rest_goes_in(header, message, run_import, store, tmp_path):
    lines = [header(), message(1, "a"), b"{broken\n", message(3, 7), b"[]\n", message(5, "b")]
    code, out, _ = run_import(write(tmp_path / "a.jsonl", lines))
    assert (code, live(store)) == (0, ["a", "b"])
    assert all(f"line {number}:" in out for number in (3, 4, 5))


def test_a_rollout_that_codex_has_compressed_goes_on_where_it_was(run_import, store, tmp_path):
    lines = conversation("codex", 6)
    run_import(write(tmp_path / "earlier/rollout.jsonl", lines[:4]))
    write(tmp_path / "later/rollout.jsonl.zst", [zstd.compress(as_bytes(lines))])
    assert "Added 3 messages" in run_import(tmp_path / "later")[1]
    assert said(store) == list("012345")


def test_what_openclaw_got_from_this_memory_is_not_found_again(run_import, memory, store, tmp_path):
    [report] = json.loads(run_import(recorded("openclaw-tool-call.jsonl", tmp_path / "a.jsonl"), "--json")[1])
    _, call, result, _ = events(store, *report["sessions"])
    assert [each.name for each in call.view.calls] == ["everlog__memory_search"]
    assert result.view.results[0].text.startswith("<everlog-found>")
    assert memory.search("heron") and not memory.search("port 7741", exact=True)
