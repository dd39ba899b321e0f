"""A prompt that the user took back in the host is abandoned in the log, and no other branch is."""

import pytest

from everlog.integrations.importing.capture import capture
from everlog.log.events import Rewind
from everlog.log.session_log import SessionLog
from tests.importing.samples import as_bytes, claude, codex, codex_header, live, said, stamp, write


def user(number, parent, content=None, **fields):
    return claude(number, content or str(number), parentUuid=parent and f"u{parent}", **fields)


def agent(number, parent, content=None):
    return claude(number, content or str(number), "assistant", parentUuid=f"u{parent}")


def aside(number, parent, type="system", **fields):
    return {"type": type, "uuid": f"u{number}", "parentUuid": parent and f"u{parent}", **fields}


def call(id):
    return [{"type": "tool_use", "id": id, "name": "Read", "input": {}}]


def result(id):
    return [{"type": "tool_result", "tool_use_id": id, "content": id}]


def compaction(number, last):
    boundary = aside(number, None, subtype="compact_boundary", logicalParentUuid=f"u{last}")
    return [boundary, user(number + 1, number, isCompactSummary=True)]


def turn(number):
    return [codex(number, str(number)), codex(number + 1, str(number + 1), role="assistant")]


def rollback(second, turns):
    payload = {"type": "thread_rolled_back", "num_turns": turns}
    return {"timestamp": stamp(second), "type": "event_msg", "payload": payload}


TWO_TURNS = [user(1, None), agent(2, 1), user(3, 2), agent(4, 3)]
CODEX = [codex_header(), *turn(1), *turn(3), *turn(5)]
NOTICE = "<environment_context>x</environment_context>"
REWINDS = {
    "last prompt": ([*TWO_TURNS, user(5, 2), agent(6, 5)], "1 2 5 6"),
    "first prompt": ([*TWO_TURNS, user(5, None), agent(6, 5)], "5 6"),
    "twice to one place": ([*TWO_TURNS, user(5, 2), agent(6, 5), user(7, 2)], "1 2 7"),
    "then further": ([*TWO_TURNS, user(5, 4), agent(6, 5), user(7, 4), agent(8, 7), user(9, 2)], "1 2 9"),
    "unanswered prompt": ([*TWO_TURNS[:3], user(5, 2)], "1 2 5"),
    "through other lines": (
        [user(1, None), agent(2, 1), aside(3, 2), user(4, 3), agent(5, 4), aside(6, 2, "attachment"), user(7, 6)],
        "1 2 7",
    ),
    "past a long line": ([*TWO_TURNS, agent(5, 4, "x" * 300_000), agent(6, 5), user(7, 2)], "1 2 7"),
    "past a compaction": ([*TWO_TURNS, *compaction(5, 4), user(7, 6), user(8, 2)], "1 2 8"),
    "with no new prompt": ([*TWO_TURNS, {"type": "last-prompt", "leafUuid": "u2", "rewound": True}], "1 2"),
    "one Codex turn": ([*CODEX, rollback(7, 1), *turn(8)], "1 2 3 4 8 9"),
    "two Codex turns and a notice": ([*CODEX, codex(7, NOTICE), rollback(8, 2)], "1 2"),
    "two rollbacks at once": ([*CODEX, rollback(6, 1), rollback(6, 1)], "1 2"),
    "more turns than there are": ([*CODEX, rollback(7, 10**30), *turn(8)], "8 9"),
}
OTHER_BRANCHES = {
    "parallel calls": [
        *(user(1, None), agent(2, 1, call("a")), agent(3, 2, call("b"))),
        *(user(4, 2, result("a")), user(5, 3, result("b")), user(6, 4)),
    ],
    "retry": [*TWO_TURNS, aside(5, 3, subtype="api_error"), agent(6, 5), user(7, 4)],
    "compaction": [*TWO_TURNS, *compaction(5, 4), user(7, 6)],
    "compaction that keeps the last turn": [*TWO_TURNS, *compaction(5, 4), user(7, 6), user(8, 4)],
    "old compaction": [*TWO_TURNS, user(5, None, isCompactSummary=True), user(6, 5)],
    "subagent in the same file": [*TWO_TURNS, user(5, None, isSidechain=True), user(6, 4)],
    "unknown parent": [*TWO_TURNS, user(5, 99)],
    "no links": [user(1, None), user(2, None), claude(3, "3"), user(4, None)],
    "repeated lines": [*TWO_TURNS, *TWO_TURNS[2:], *TWO_TURNS, user(5, 4)],
    "a circle": [user(1, 2), agent(2, 1), user(3, 3)],
    "no turns": [*CODEX, rollback(7, 0), rollback(7, "1")],
}


def capture_in_steps(store, path, lines, step):
    for length in [*range(step, len(lines), step), len(lines), len(lines)]:
        assert not capture(store, write(path, lines[:length])).problems


def rewinds(store):
    return [event for event in SessionLog(store, "s1").read() if isinstance(event, Rewind)]


@pytest.mark.parametrize("step", [1, 2, 100])
@pytest.mark.parametrize("case", REWINDS)
def test_what_was_taken_back_is_abandoned_once(store, tmp_path, case, step):
    (lines, expected), path = REWINDS[case], tmp_path / "t.jsonl"
    capture_in_steps(store, path, lines, step)
    assert live(store) == expected.split()
    head = store.head("sessions/s1")
    capture(store, write(path, [as_bytes(lines).replace(b"\n", b"\r\n")]))
    assert store.head("sessions/s1") == head


@pytest.mark.parametrize("step", [1, 100])
@pytest.mark.parametrize("case", OTHER_BRANCHES)
def test_other_branches_are_no_rewinds(store, tmp_path, case, step):
    capture_in_steps(store, tmp_path / "t.jsonl", OTHER_BRANCHES[case], step)
    assert said(store) and rewinds(store) == []


def test_two_terminals_in_one_session_do_not_keep_abandoning_each_other(store, tmp_path):
    lines = [*TWO_TURNS, user(5, 2), agent(6, 5), user(7, 4), agent(8, 7), user(9, 6)]
    capture(store, write(tmp_path / "t.jsonl", lines))
    assert live(store) == ["1", "2", "5", "6", "7", "8", "9"]


@pytest.mark.parametrize(("session", "expected"), [("s1", "1 2 8 9"), ("fork", "1 2 3 4 5 6")])
def test_codex_reverts_by_going_on_in_a_new_file(run_import, store, tmp_path, session, expected):
    base = {"thread_id": "s1", "end_byte_offset": len(as_bytes(CODEX[:3]))}
    header = codex_header(id=session, history_base=base) | {"timestamp": stamp(7)}
    write(tmp_path / "sessions/2026/02/08/rollout-1-s1.jsonl", CODEX)
    for length in (1, 3, 3):
        write(tmp_path / f"sessions/2026/02/09/rollout-2-{session}_next.jsonl", [header, *turn(8)][:length])
        assert run_import(tmp_path / "sessions")[0] == 0
    assert live(store) == expected.split()
