"""What was erased stays erased in a fork's copy, and what is new in the fork is kept."""

import pytest

from tests.importing.samples import claude, codex, codex_header, said, write

WORDS = ["Plan the trip.", "Always greet Marigold first.", "Marigold is on the list."]
TARGETS = {
    "text": ({"text": "Marigold"}, [WORDS[0], "Always greet [erased] first.", "[erased] is on the list."]),
    "message": ({"ref": "s1#2"}, [WORDS[0], "", WORDS[2]]),
    "session": ({"session": "s1"}, ["", "", ""]),
}
LATER = "2999-01-01T00:00:00Z"


def copies(session, of):
    """As Claude Code's SDK forks: with new ids, and a new time for the last message."""
    return [
        claude(n, words, sessionId=session, uuid=f"{session}{n}", forkedFrom={"sessionId": of, "messageUuid": id})
        for n, words in enumerate(WORDS)
        for id in [f"u{n}" if of == "s1" else f"{of}{n}"]
    ]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("of", ["s1", "never-stored"])
def test_a_claude_code_fork_with_new_ids(run_import, store, memory, tmp_path, target, of):
    run_import(original := write(tmp_path / "s1.jsonl", [claude(n, words) for n, words in enumerate(WORDS)]))
    memory.erase(**TARGETS[target][0])
    lines = [*copies("fork", of), claude(9, WORDS[1], sessionId="fork", timestamp=LATER)]
    if of == "s1":
        original.unlink()
        lines[2]["timestamp"] = LATER
    run_import(write(tmp_path / "fork.jsonl", lines))
    assert said(store, "fork") == [*TARGETS[target][1], WORDS[1]]


@pytest.mark.parametrize("target", TARGETS)
def test_a_codex_fork_with_new_times(run_import, store, memory, tmp_path, target):
    run_import(write(tmp_path / "a/s1.jsonl", [codex_header(), *(codex(n, words) for n, words in enumerate(WORDS))]))
    memory.erase(**TARGETS[target][0])
    copy = [codex_header(id="fork", forked_from_id="s1"), codex_header(), *(codex(0, words) for words in WORDS)]
    lines = [*(line | {"timestamp": LATER} for line in copy), codex(0, "Go on.") | {"timestamp": LATER}]
    run_import(write(tmp_path / "b/fork.jsonl", lines))
    assert said(store, "fork") == [*TARGETS[target][1], "Go on."]
