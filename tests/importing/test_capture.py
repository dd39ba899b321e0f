"""Following a transcript as it grows, as a hook does."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from everlog.integrations.importing.capture import capture
from everlog.store import open_store
from tests.importing.samples import as_bytes, claude, codex, codex_header, conversation, said, stamp, write

both_hosts = pytest.mark.parametrize("host", ["claude-code", "codex"])


def numbers(count):
    return [str(number) for number in range(count)]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "transcript.jsonl"


@both_hosts
def test_a_file_cut_at_any_byte_gives_each_message_once(store, path, host):
    assert capture(store, path).kind is None
    data = as_bytes(conversation(host, 7))
    line_ends = [place for place, byte in enumerate(data) if byte == ord("\n")]
    for size in sorted({*range(0, len(data), 37), *line_ends, len(data)}):
        path.write_bytes(data[:size])
        assert not capture(store, path).problems
    assert said(store) == numbers(7)


@both_hosts
def test_only_the_new_bytes_are_read_even_after_a_move(store, path, host):
    lines = conversation(host, 9)
    capture(store, write(path, lines[:8]))
    lines[3] = b"?" * (len(as_bytes([lines[3]])) - 1) + b"\n"
    outcome = capture(store, write(path.with_name("moved.jsonl"), lines))
    assert (outcome.added, outcome.problems, said(store)) == (2, [], numbers(9))


@both_hosts
@pytest.mark.parametrize("change", ["crlf and bom", "first lines gone", "older copy"])
def test_a_rewritten_file_adds_only_what_is_new(store, path, host, change):
    def rewritten(lines):
        if change == "crlf and bom":
            return [b"\xef\xbb\xbf", as_bytes(lines).replace(b"\n", b"\r\n")]
        return lines[:1] + lines[4:] if change == "first lines gone" else lines

    capture(store, write(path, conversation(host, 8)))
    assert capture(store, write(path, rewritten(conversation(host, 5 if change == "older copy" else 8)))).added == 0
    for count in (10, 12):
        capture(store, write(path, rewritten(conversation(host, count))))
        assert said(store) == numbers(count)


def test_a_repaired_line_is_added_and_the_later_ones_are_not(store, path):
    lines = conversation("claude-code", 4)
    capture(store, write(path, [*lines[:2], b"{\n", *lines[3:]]))
    assert [capture(store, write(path, lines)).added for _ in range(2)] == [1, 0]
    assert sorted(said(store)) == numbers(4)


def test_lines_that_claude_code_writes_again_count_once_but_a_real_repeat_counts(store, path):
    lines = [claude(0, "ok"), claude(1, "ok"), claude(2, "next")]
    capture(store, write(path, lines))
    capture(store, write(path, [*lines, *lines, claude(3, "last"), claude(3, "last")]))
    assert said(store) == ["ok", "ok", "next", "last"]


def test_a_clock_that_goes_back_loses_nothing(store, path):
    lines = [codex_header(), *(codex(number % 2, str(number)) for number in range(6))]
    capture(store, write(path, lines[:5]))
    capture(store, write(path, [b"\n", *lines]))
    assert said(store) == numbers(6)


@both_hosts
def test_each_call_past_its_deadline_makes_headway(store, path, host):
    write(path, conversation(host, 5))
    outcomes = [capture(store, path, deadline=0) for _ in range(6)]
    assert [(outcome.added, outcome.finished) for outcome in outcomes] == [(1, False)] * 5 + [(0, True)]
    assert said(store) == numbers(5)


@both_hosts
@pytest.mark.parametrize("first", [1, 4])
def test_what_was_erased_does_not_come_back(store, path, host, first):
    capture(store, write(path, conversation(host, 5)))
    store.rewrite("sessions/s1", lambda e: replace(e, body={"erased": True}) if e.head.messages >= first else e)
    capture(store, write(path, conversation(host, 6)))
    assert said(store) == [*numbers(first - 1), *[""] * (6 - first), "5"]


def test_writers_that_race_double_nothing(location, store, path):
    write(path, [claude(number, f"{number:<8000}") for number in range(400)])
    with ThreadPoolExecutor(4) as pool:
        added = pool.map(lambda _: capture(open_store(location), path).added, range(4))
    assert sum(added) == 400
    assert [text.strip() for text in said(store)] == numbers(400)


def test_capturing_loads_no_heavy_package(folder, path):
    script = """
import sys, pathlib
from everlog.integrations.importing.capture import capture
from everlog.store import open_store
assert capture(open_store(sys.argv[1]), pathlib.Path(sys.argv[2])).added == 2
print(*{"tiktoken", "numpy", "rich", "cyclopts", "re2", "sqlite3", "markdown_it"} & sys.modules.keys())
"""
    write(path, conversation("codex", 2))
    assert subprocess.check_output([sys.executable, "-c", script, folder, path]).strip() == b""


def test_a_prompt_that_waits_in_the_queue_across_a_capture_is_not_lost(store, path):
    queued = {"type": "queue-operation", "sessionId": "s1", "timestamp": stamp(1)}
    lines = [claude(0, "0"), queued | {"operation": "enqueue", "content": "2"}, claude(2, "1", "assistant")]
    lines += [queued | {"operation": "remove"}, claude(3, "3", "assistant"), claude(4, "4")]
    for length in range(1, len(lines) + 1):
        capture(store, write(path, lines[:length]))
    assert said(store) == numbers(5)
