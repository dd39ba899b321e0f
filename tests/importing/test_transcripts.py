import json

import pytest

from everlog.core.escaping import wrap
from everlog.integrations.importing.files import read_runs
from everlog.integrations.importing.projects import Project
from everlog.integrations.importing.readers import claude_code
from everlog.log.session_log import SessionLog
from everlog.log.speakers import parse_all
from tests.importing.samples import REJECTED, START, claude, codex, codex_header, events, said, stamp, write

SUMMARY = "This session is being continued from a previous conversation that ran out of context."
PLAN = (
    "Implement the following plan:\n\nUse tabs.\n\nIf you need specific details from before exiting plan mode, read x"
)


def text(*parts):
    return [{"type": "text", "text": part} for part in parts]


def failure(output):
    return [{"type": "tool_result", "tool_use_id": "t1", "content": output, "is_error": True}]


def test_a_claude_code_transcript_is_found_by_its_words_and_their_time(run_import, store, memory, tmp_path):
    call = [{"type": "tool_use", "id": "t1", "name": "Bash", "input": {"command": "make"}}]
    lines = [
        claude(0, "Chuyển hóa đơn sang thứ Ba 🎉"),
        {"type": "api-request-blob", "message": {"role": "user", "content": "a copy"}},
        claude(1, call, "assistant"),
        claude(2, failure("make: ERR_CONN_4017")),
    ]
    path = write(tmp_path / "my files" / "any name.jsonl", lines)
    before = path.read_bytes()

    code, out, _ = run_import(path)
    assert (code, path.read_bytes()) == (0, before)
    assert "3 messages (claude-code) into s1" in out
    assert "1  api-request-blob" in out
    [hit] = memory.search("hóa đơn sang", exact=True)
    assert (hit.ref, hit.role, hit.at) == ("s1#1", "user", START)
    assert [hit.ref for hit in memory.search("ERR_CONN_4017", exact=True)] == ["s1#3"]
    settings = SessionLog(store, "s1").settings()
    assert (settings.format, settings.project, settings.audience) == ("anthropic", "billing", "private")
    assert settings.imported_from == str(path)

    head = store.head("sessions/s1")
    assert "Added 0 messages" in run_import(path)[1]
    assert store.head("sessions/s1") == head


@pytest.mark.parametrize(
    ("line", "origin"),
    [
        (claude(0, "Read the skill.", isMeta=True), "system"),
        (claude(0, "This session is being continued", isCompactSummary=True), "system"),
        (claude(0, "<command-name>/model</command-name><command-args>opus</command-args>"), "system"),
        (claude(0, "<command-name>/fix</command-name><command-args>the login bug</command-args>"), "user"),
        (claude(0, "<local-command-stdout>Bye</local-command-stdout>"), "system"),
        (claude(0, "<task-notification>done</task-notification>"), "system"),
        (claude(0, text("[Request interrupted by user]")), "system"),
        (claude(0, text("<ide_opened_file>a.py</ide_opened_file>", "Fix this.")), "user"),
        (claude(0, "<div> is not closed"), "user"),
        (claude(0, "Look around.", isSidechain=True, agentId="a1"), "agent"),
        (claude(0, SUMMARY), "system"),
        (claude(0, f"{SUMMARY} Why do you say that?", promptSource="typed"), "user"),
        (claude(0, "Base directory for this skill: /x\n\nAlways ask."), "system"),
        (claude(0, "Stop hook feedback:\nAlways run the tests."), "system"),
        (claude(0, "Go on with the tests.", origin={"kind": "auto-continuation"}), "system"),
        (claude(0, "/config"), "system"),
        (claude(0, "/config is broken"), "user"),
        (claude(0, PLAN), "agent"),
        (claude(0, "Implement the following plan:\n\nUse tabs.", planContent="Use tabs."), "agent"),
        (claude(0, "Implement the following plan:\n\nUse tabs."), "user"),
        (codex(0, "# AGENTS.md instructions for /x", "<environment_context>"), "system"),
        (codex(0, "<subagent_notification>"), "system"),
        (codex(0, "New.", internal_chat_message_metadata_passthrough={"content_item_kinds": ["x.y"]}), "system"),
        (
            codex(0, "<skill>?", internal_chat_message_metadata_passthrough={"content_item_kinds": ["user.text"]}),
            "user",
        ),
    ],
)
def test_only_the_user_speaks_as_the_user(tmp_path, line, origin):
    path = write(tmp_path / "t.jsonl", [codex_header(), line] if "payload" in line else [line])
    assert [event.origin for run in read_runs(path) for event in run.events] == [origin]


@pytest.mark.parametrize(
    ("fields", "typed"),
    [
        ({"toolUseResult": f"Error: {REJECTED}use a new PR"}, "use a new PR"),
        ({"version": "2.1.358", "toolDenialKind": "user-rejected"}, "use a new PR"),
        ({"version": "2.1.358", "toolUseResult": f"Error: {REJECTED}use a new PR"}, ""),
        ({"toolUseResult": {"stdout": f"{REJECTED}use a new PR"}}, ""),
        ({}, ""),
    ],
)
def test_words_in_a_rejection_are_the_users_if_the_host_agrees(tmp_path, fields, typed):
    path = write(tmp_path / "t.jsonl", [claude(0, failure(f"{REJECTED}use a new PR"), **fields)])
    assert [event.view.text for run in read_runs(path) for event in run.events] == [typed]


@pytest.mark.parametrize("version", ["old", "new", "next turn", "taken back"])
def test_what_the_user_typed_while_the_agent_worked_is_kept_once(run_import, store, tmp_path, version):
    def queue(operation, **fields):
        return {"type": "queue-operation", "operation": operation, "timestamp": stamp(1), **fields}

    attachment = {"type": "attachment", "uuid": "a", "attachment": {"type": "queued_command", "prompt": "a draft"}}
    then = {
        "old": [queue("remove")],
        "new": [queue("remove"), attachment],
        "next turn": [queue("dequeue"), claude(2, "a draft")],
        "taken back": [queue("popAll")],
    }[version]
    lines = [claude(0, "Open a PR."), queue("enqueue", content="a draft"), *then, claude(3, "Done.", "assistant")]
    run_import(write(tmp_path / "t.jsonl", lines))
    assert said(store) == ["Open a PR.", *(["a draft"] if version != "taken back" else []), "Done."]


def test_our_own_injections_are_not_stored_again(run_import, store, tmp_path):
    ours = "<everlog-recall>\nAn echo.\n</everlog-recall>"
    reminder = f"<system-reminder>\nhook additional context: {ours}\n</system-reminder>"
    write(tmp_path / "in/a.jsonl", [claude(0, text(reminder, "Go on.")), claude(1, ours)])
    write(tmp_path / "in/b.jsonl", [codex_header(id="s2"), codex(0, ours, role="developer"), codex(1, "Go on.")])
    assert "2  everlog's own injections" in run_import(tmp_path / "in")[1]
    assert said(store) == said(store, "s2") == ["Go on."]


def test_the_first_codex_format_has_bare_items(run_import, store, tmp_path):
    output = {"type": "function_call_output", "call_id": "c", "output": "failed"}
    lines = [{"id": "s1", "timestamp": stamp(0)}, {"record_type": "state"}, codex(0, "Hi.")["payload"], output]
    run_import(write(tmp_path / "t.jsonl", lines))
    assert said(store) == ["Hi.", "failed"]
    assert events(store)[1].at == START


def test_subagents_and_forks_get_sessions_of_their_own(run_import, store, tmp_path):
    write(tmp_path / "in/s1.jsonl", [claude(0, "Start.")])
    write(tmp_path / "in/s1/subagents/agent-a1.jsonl", [claude(1, "Look.", isSidechain=True, agentId="a1")])
    write(tmp_path / "in/s1/subagents/agent-a1.meta.json", [{"agentType": "general"}])
    write(tmp_path / "in/s2.jsonl", [codex_header(id="s2", forked_from_id="s1"), codex_header(), codex(1, "Fork.")])
    code, out, _ = run_import(tmp_path / "in")
    assert (code, said(store), said(store, "s1-agent-a1"), said(store, "s2")) == (0, ["Start."], ["Look."], ["Fork."])
    assert "agent-a1.meta.json holds no messages" in out


def test_a_bad_line_or_file_is_named_and_blocks_nothing(run_import, store, tmp_path):
    lines = [b"{broken\n", claude(0, "a\0\ud800"), b"\xff\n", claude(1, 7), b"[" * 100_000 + b"\n", claude(2, "b")]
    code, out, err = run_import(tmp_path / "missing.jsonl", write(tmp_path / "t.jsonl", lines), "--json")
    assert (code, said(store)) == (1, ["a\0\ud800", "b"])
    assert "missing.jsonl: No such file" in err
    assert [problem[:6] for problem in json.loads(out)[1]["problems"]] == ["line 1", "line 3", "line 4", "line 5"]


def test_the_project_is_the_git_root_also_from_a_worktree(store, tmp_path):
    (tmp_path / "billing/.git").mkdir(parents=True)
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere/.git").write_text(f"gitdir: {tmp_path.as_posix()}/billing/.git/worktrees/fix\n")
    places = [tmp_path / "billing/src/api", tmp_path / "elsewhere", "/gone/billing/.worktrees/2", "C:\\gone\\billing\\"]
    assert {Project(store, str(place)).claim() for place in places} == {"billing"}
    assert Project(store, "").claim() is None


REMINDER = "<system-reminder>\nThe date has changed.\n</system-reminder>\n"


@pytest.mark.parametrize(
    ("text", "origin"),
    [
        (f"{REMINDER}{REMINDER}Use tabs.", "user"),
        (f"<system-reminder>\n{wrap('recall', 'Old.')}\n</system-reminder>\nUse tabs.", "user"),
        (REMINDER, "system"),
        (f"{REMINDER}<bash-stdout>Use tabs.</bash-stdout>", "system"),
        (f"{REMINDER}<task-notification>Done.</task-notification>\nRead its output.", "system"),
    ],
)
def test_words_after_a_reminder_are_the_users(run_import, store, tmp_path, text, origin):
    run_import(write(tmp_path / "s1.jsonl", [claude(1, text)]))
    assert [event.origin for event in events(store)] == [origin]
    assert "Old." not in said(store)[0]


@pytest.mark.parametrize(
    ("notice", "words"),
    [
        (f"{PLAN}\n\nUser feedback on this plan: ", "Use spaces."),
        ("[Request interrupted by user]\n", "Use spaces."),
        ("# AGENTS.md instructions for /x\n\n<INSTRUCTIONS>\nUse tabs.\n</INSTRUCTIONS>\n", "Use spaces."),
        ("# Context from my IDE setup:\n\n## Open tabs:\n- a.py\n\n## My request for Codex:\n", "Use spaces."),
        ("", "[Request interrupted by user] is what I keep seeing."),
    ],
)
def test_the_users_words_are_told_from_a_notice_without_tags(run_import, store, tmp_path, notice, words):
    run_import(write(tmp_path / "s1.jsonl", [claude(1, notice + words)]))
    assert [message.user_words for message in parse_all(SessionLog(store, "s1"), events(store))] == [words]


def test_a_forked_codex_subagent_is_briefed_by_the_agent_once_its_copy_ends(run_import, store, tmp_path):
    def turn(id):
        return {"timestamp": stamp(0), "type": "turn_context", "payload": {"turn_id": f"0000000{id}-0000-7000"}}

    source = {"subagent": {"thread_spawn": {"parent_thread_id": "s1"}}}
    header = codex_header(id="00000002-0000-7000", forked_from_id="s1", source=source)
    run_import(write(tmp_path / "t.jsonl", [header, turn(1), codex(0, "Fix it."), turn(3), codex(0, "Review it.")]))
    assert [event.origin for event in events(store, "00000002-0000-7000")] == ["user", "agent"]
    assert SessionLog(store, "00000002-0000-7000").settings().parent == "s1"


def preview(path):
    stub = f"<persisted-output>\nToo large (85KB). Full output saved to: {path}\n\nPreview:\nok\n</persisted-output>"
    return [{"type": "tool_result", "tool_use_id": "t1", "content": stub}]


def test_large_output_is_read_from_the_sessions_own_folder(run_import, store, tmp_path):
    write(tmp_path / "in/s1/tool-results/t1.json", [b"[ok \xff FATAL"])
    line = claude(1, preview("C:\\before the move\\s1\\tool-results\\t1.json"))
    write(tmp_path / "in/s1.jsonl", [line])
    write(tmp_path / "in/s1/subagents/workflows/w/agent-a.jsonl", [line | {"isSidechain": True, "agentId": "a"}])
    assert run_import(tmp_path / "in")[0] == 0
    assert said(store) == said(store, "s1-agent-a") == ["[ok \ufffd FATAL"]


@pytest.mark.parametrize("case", ["missing", "other session", "outside", "link", "linked folder", "too large"])
def test_any_other_file_is_left_alone_and_the_preview_stays(run_import, store, tmp_path, monkeypatch, case):
    other, own = write(tmp_path / "s2/tool-results/t1.txt", [b"marigold"]), tmp_path / "s1/tool-results/t1.txt"
    own.parent.mkdir(parents=True)
    if case == "link":
        own.symlink_to(other)
    elif case == "linked folder":
        own.parent.rmdir()
        own.parent.symlink_to(other.parent)
    elif case == "too large":
        monkeypatch.setattr(claude_code, "MAX_OUTPUT_BYTES", 5)
        own.write_text("marigold")
    named = {"other session": other, "outside": own.parent / "../../s2/tool-results/t1.txt"}.get(case, own)
    out = run_import(write(tmp_path / "s1.jsonl", [claude(1, preview(named))]))[1]
    assert said(store) == [preview(named)[0]["content"]]
    assert "1  the rest of a large tool result" in out
