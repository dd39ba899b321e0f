import pytest

from everlog import Memory
from everlog.integrations.importing.capture import capture
from everlog.log.session_log import SessionLog
from everlog.store import open_store
from tests.importing.samples import claude, codex, codex_header, said, stamp, write

FACT = "The staging database is called heron and listens on port 7741."
QUESTION = "Which port does the staging database listen on?"
TASK = "Move the billing service to the new queue."
RULE = "Never touch the ledger tables."


@pytest.fixture
def earlier(new_host):
    """Another session of the project, whose fact is too far back to be in a handoff."""
    other = new_host("earlier")
    other.says(FACT, "Rename the helper.", "Tidy the imports.", "Update the changelog.")
    other.hook("Stop")
    return other


@pytest.mark.parametrize("event", ["PostToolUse", "Stop", "SessionEnd", "PreCompact"])
def test_a_capture_stores_what_is_new_and_prints_nothing(host, event):
    for text in ("one", "two"):
        host.says(text)
        assert host.answer(event) == {}
    store = open_store(host.store)
    assert said(store) == ["one", "two"]
    assert SessionLog(store, "s1").settings().project == "billing app"


def test_a_tool_call_that_is_noted_before_the_first_prompt_does_not_hide_the_transcript(host):
    write(host.path, [{"type": "call-started", "sessionId": "s1", "toolUseId": "t1", "input": {"command": "ls"}}])
    host.says(TASK)
    host.hook("Stop")
    assert said(open_store(host.store)) == [TASK]


def test_a_subagent_is_captured_with_its_parents_project(host):
    host.says(TASK)
    write(host.path.with_suffix("") / "subagents/agent-a.jsonl", [claude(1, "Look", isSidechain=True, agentId="a")])
    host.hook("Stop")
    store = open_store(host.store)
    assert said(store, "s1-agent-a") == ["Look"]
    assert SessionLog(store, "s1-agent-a").settings().project == "billing app"


def test_a_first_start_says_nothing_and_creates_nothing(host, folder):
    assert host.answer("SessionStart", source="startup") == {}
    assert not folder.exists()


def test_a_start_hands_over_this_projects_notes_and_last_session(host, earlier, memory):
    memory.remember("Indent with tabs.", project="billing app")
    memory.remember("Deploy on Fridays.", project="another")
    memory.remember("The door code is 1234.", privacy="local")
    handoff = host.hook("SessionStart", source="startup")
    assert "Indent with tabs." in handoff and "Update the changelog." in handoff
    assert "Fridays" not in handoff and "door code" not in handoff


@pytest.mark.parametrize("is_worktree", [False, True])
def test_a_start_gives_the_rules_then_this_branchs_work_then_other_sessions(host, new_host, memory, is_worktree):
    memory.remember(RULE)
    for branch, task, answer in (("queue", TASK, "Half is moved."), ("footer", "Restyle the footer.", "It is blue.")):
        other = new_host(branch)
        other.count = len(branch) * 10
        other.says(task, gitBranch=branch)
        other.uses("Bash", {"command": "chmod +x run.sh"}, "")
        other.says(answer, role="assistant", gitBranch=branch)
        other.hook("PreCompact")
    git = host.project / ".git"
    if is_worktree:
        git.rmdir()
        git.write_text("gitdir: ../elsewhere\n")
        (git := host.project.parent / "elsewhere").mkdir()
    (git / "HEAD").write_text("ref: refs/heads/queue\n")

    text = host.hook("SessionStart", source="startup")

    order = [RULE, "on this branch", TASK, "Half is moved.", "Other recent", "on footer", "Restyle", "It is blue."]
    assert sorted(order, key=text.index) == order
    assert "chmod" not in text and "Tell the user" not in text
    (git / "HEAD").write_text("ref: refs/heads/fresh\n")
    assert "stopped" not in (text := host.hook("SessionStart")) and TASK in text


def test_a_start_does_not_name_a_session_by_a_prompt_that_was_rewound_or_erased(host, memory):
    for name in ("rewound", "erased"):
        session = memory.session(name, project="billing app")
        session.add({"role": "user", "content": "Sell the company."})
        session.rewind("#0") if name == "rewound" else memory.erase(ref="erased#1")
        session.add({"role": "user", "content": f"Water the plants, said {name}."})

    text = host.hook("SessionStart")

    assert "Sell" not in text and "said rewound" in text and "said erased" in text


def test_a_local_session_stays_local(host, memory):
    memory.remember("The door code is 1234.", privacy="local")
    assert "door code" in host.hook("SessionStart", "--audience", "local")
    host.says("So the door code is 1234.", role="assistant")
    host.hook("Stop")
    assert memory.search("door code") == []


def test_a_private_session_is_not_shown_local_records_later(host, memory):
    memory.remember("The door code is 1234.", privacy="local")
    host.hook("UserPromptSubmit", prompt="Hello")
    assert host.hook("SessionStart", "--audience", "local") == ""


def test_compaction_restores_the_users_words_the_notes_and_the_work(host, memory, location):
    memory.remember("Indent with tabs.", pin=True)
    host.says(TASK, RULE)
    host.uses("Edit", {"file_path": "queue.py"}, "Done")
    host.compact()
    host.says("A summary by the host.", isCompactSummary=True)
    host.says("Now the tests.")
    host.uses("Bash", {"command": "pytest -q"}, "3 passed")
    restored = host.compact()
    for words in (TASK, RULE, "Now the tests.", "Indent with tabs.", "Edit queue.py", "3 passed"):
        assert restored.count(words) == 1
    assert "summary by the host" not in restored
    store = open_store(location)
    assert "".join(store.document(day).text for day in store.documents("memory")).count(RULE) == 1


def test_a_long_session_keeps_its_opening_task_and_standing_rule_within_the_cap(host):
    chatter = [f"Шаг {number}: переименуй модуль и запусти тесты." for number in range(3_000)]
    host.says(TASK, *chatter[:500], RULE, *chatter[500:])
    hurried = host.hook("SessionStart", source="compact")
    assert TASK in hurried and "not shown, so search" in hurried
    restored = host.compact()
    assert TASK in restored and RULE in restored and chatter[-1] in restored
    assert max(len(hurried.encode()), len(restored.encode())) <= 10_000


@pytest.mark.parametrize("source", ["startup", "compact"])
def test_more_pinned_notes_than_fit_are_cut_inside_their_wrapper(host, memory, source):
    for number in range(6):
        memory.remember(f"Rule {number}: " + "界" * 900, pin=True)
    host.says(TASK)
    text = host.hook("SessionStart", source=source)
    assert len(text.encode()) <= 10_000
    assert text.endswith("Cut short: call memory_resume for the rest.\n</everlog-notes>")
    assert (TASK in text) == (source == "compact")


def test_erased_words_are_not_restored(host, cli):
    host.says(TASK, "Always greet Marigold first.")
    assert "Marigold" in host.compact()
    assert cli("erase", "Marigold", "--store", host.store)[0] == 0
    restored = host.compact()
    assert TASK in restored and "Marigold" not in restored


def test_erased_words_do_not_come_back_in_a_fork(host, new_host, cli):
    host.says(TASK, "Always greet Marigold first.")
    host.hook("Stop")
    assert cli("erase", "Marigold", "--store", host.store)[0] == 0
    fork = new_host("fork")
    for words in ([TASK, "Always greet Marigold first."], ["Go on."]):
        fork.says(*words)
        fork.hook("Stop")
    store = open_store(host.store)
    assert said(store, "fork") == [*said(store), "Go on."]
    assert "Marigold" not in str(said(store, "fork"))


def test_a_fact_is_recalled_once_until_the_host_compacts(host, earlier):
    earlier.compact()  # The journal's copy is no second hit.
    assert host.hook("UserPromptSubmit", prompt=QUESTION).count(FACT) == 1
    host.says(QUESTION)
    assert host.hook("UserPromptSubmit", prompt=QUESTION) == ""
    host.compact()
    assert FACT in host.hook("UserPromptSubmit", prompt=QUESTION)


def test_an_unrelated_prompt_recalls_nothing(host, earlier):
    assert host.answer("UserPromptSubmit", prompt="Write a poem about autumn.") == {}


def test_recall_can_be_turned_off(host, earlier, location):
    open_store(location).write("everlog.toml", b"[recall]\nenabled = false\n", expected=None)
    assert host.answer("UserPromptSubmit", prompt=QUESTION) == {}


def test_the_sessions_own_message_is_recalled_only_once_it_has_left_the_view(host):
    host.says(TASK)
    host.uses("Read", {"file_path": "db.txt"}, FACT)
    assert host.hook("UserPromptSubmit", prompt=QUESTION) == ""
    assert FACT not in host.compact()
    assert FACT in host.hook("UserPromptSubmit", prompt=QUESTION)


def test_what_a_handoff_or_a_search_showed_is_not_recalled(host, new_host, memory):
    memory.remember(FACT)
    assert FACT in host.hook("SessionStart")
    assert host.hook("UserPromptSubmit", prompt=QUESTION) == ""
    other = new_host("other")
    other.uses(
        "mcp__everlog__memory_search", {"query": "db"}, memory.session("x").call("memory_search", {"query": FACT})
    )
    assert other.hook("UserPromptSubmit", prompt=QUESTION) == ""
    assert FACT in new_host("third").hook("UserPromptSubmit", prompt=QUESTION)


def test_injected_text_is_not_stored_again(host, earlier, tmp_path):
    recalled = host.hook("UserPromptSubmit", prompt=QUESTION)
    assert FACT in recalled
    for _ in range(50):
        host.says(f"<system-reminder>\nUserPromptSubmit hook additional context: {recalled}\n</system-reminder>")
        host.uses("mcp__everlog__memory_search", {"query": FACT}, recalled)
    host.compact()
    rollout = write(tmp_path / "rollout.jsonl", [codex_header(id="c1"), codex(1, recalled, role="developer")])
    capture(open_store(host.store), rollout)
    with Memory(host.store) as memory:
        assert [hit.ref for hit in memory.search("heron", exact=True)] == ["earlier#1"]


@pytest.mark.parametrize("target", [{"ref": "s1#2"}, {"text": "My diagnosis is Zanzibar" + " fever" * 300}], ids=list)
def test_an_erase_reaches_what_was_restored_after_a_compaction(host, memory, target):
    host.says(TASK, "My diagnosis is Zanzibar" + " fever" * 900, "Carry on.")
    assert "Zanzibar" in host.compact()
    memory.erase(**target)
    assert "Zanzibar" not in str(list(open_store(host.store).read("sessions/s1")))


def test_words_after_a_pasted_handoff_are_the_users(host, memory):
    memory.remember("Indent with tabs.")
    host.says(memory.resume(), f"{memory.resume()}\n\n{RULE}")
    host.hook("Stop")
    assert said(open_store(host.store)) == [RULE]


def test_the_handoff_is_from_the_session_that_spoke_last_and_not_from_its_subagents(host, new_host):
    host.says(TASK, RULE, timestamp=stamp(500))
    for n in range(12):
        brief = claude(900 + n, f"Audit module {n}.", isSidechain=True, agentId=str(n))
        write(host.path.with_suffix("") / f"subagents/agent-{n}.jsonl", [brief])
    host.hook("Stop")
    for older in map(new_host, "abcdefghijkl"):
        older.says("Long ago.")
        older.hook("Stop")
    assert RULE in new_host("next").hook("SessionStart", source="startup")


def test_a_subagent_that_is_captured_late_has_its_parents_privacy_and_erasure(host, memory, cli):
    host.says(TASK)
    host.hook("PostToolUse", "--audience", "local")
    path = host.path.with_suffix("") / "subagents/agent-a.jsonl"
    lines = [claude(2, FACT, isSidechain=True, agentId="a")]
    lines += [claude(3, RULE, isSidechain=True, agentId="a", timestamp="2999-01-01T00:00:00Z")]
    memory.erase(session="s1")

    cli("import", write(path, lines), "--store", host.store)

    assert said(open_store(host.store), "s1-agent-a") == ["", RULE] and memory.search(RULE) == []


def test_a_workflows_subagents_are_captured(host):
    host.says(TASK)
    folder = host.path.with_suffix("") / "subagents/workflows/run1"
    write(folder / "agent-a.jsonl", [claude(1, "Look", isSidechain=True, agentId="a")])
    write(folder / "journal.jsonl", [{"type": "started"}])
    host.hook("SessionEnd")
    assert said(open_store(host.store), "s1-agent-a") == ["Look"]


def test_a_codex_subagents_last_answer_is_captured_when_it_stops(host, tmp_path):
    header = codex_header(id="sub", source={"subagent": {"thread_spawn": {"parent_thread_id": "s1"}}})
    path = write(tmp_path / "sub.jsonl", [header, codex(1, "Look"), codex(2, "Found it.", role="assistant")])
    assert host.answer("SubagentStop", agent_transcript_path=str(path), last_assistant_message="Found it.") == {}
    assert said(open_store(host.store), "sub") == ["Look", "Found it."]


def test_stop_waits_for_an_answer_that_the_host_has_not_written_yet(host, monkeypatch):
    host.says(TASK)
    monkeypatch.setattr("everlog.integrations.hosts.hooks.call._WRITE_DELAY_SECONDS", 60)
    monkeypatch.setattr("time.sleep", lambda _: host.says("Moved.", role="assistant"))
    host.hook("Stop", last_assistant_message="Moved.")
    assert said(open_store(host.store)) == [TASK, "Moved."]


@pytest.mark.parametrize("case", ["named", "running", "finished"])
def test_a_subagents_compaction_does_not_get_its_parents_history(host, case):
    host.says(TASK)
    if case != "named":
        host.says([{"type": "tool_use", "id": "t", "name": "Agent", "input": {}}], role="assistant")
    last = claude(5, "Done", "assistant" if case == "finished" else "user", isSidechain=True, agentId="a")
    write(host.path.with_suffix("") / "subagents/agent-a.jsonl", [last])
    fields = {"agent_id": "a"} if case == "named" else {}
    host.hook("PreCompact", **fields)
    assert (TASK in host.hook("SessionStart", source="compact", **fields)) == (case == "finished")
    assert said(open_store(host.store), "s1-agent-a") == ["Done"]


@pytest.mark.parametrize("event", ["SessionStart", "Stop"])
@pytest.mark.parametrize("session", ["s1", None])
def test_cursor_is_given_nothing_and_told_nothing(host, memory, event, session):
    memory.remember("Indent with tabs.")
    assert host.answer(event, cursor_version="2.4", session_id=session) == {}


@pytest.mark.parametrize("parent", [None, "u2"])
@pytest.mark.parametrize("steps", [1, 300])
def test_a_rewound_prompt_is_not_restored_recalled_or_handed_over(host, new_host, parent, steps):
    if parent:
        host.says(TASK, parentUuid=None)
        host.says("Ready.", role="assistant", parentUuid="u1")
    host.says(FACT, parentUuid=parent)
    for _ in range(steps):
        host.says("Working.", role="assistant", parentUuid=f"u{host.count}")
    assert FACT in host.compact()
    host.says(RULE, parentUuid=parent)
    restored, other = host.compact(), new_host("other")
    assert f"the opening task): {TASK if parent else RULE}" in restored and RULE in restored
    assert FACT not in restored + other.hook("UserPromptSubmit", prompt=QUESTION) + other.hook("SessionStart")


def test_an_approved_plan_is_restored_as_the_agents(host):
    host.says(f"Implement the following plan:\n\n{TASK}", planContent=TASK)
    host.says(RULE)
    restored = host.compact()
    assert f"Agent (#1, the opening task): Implement the following plan:\n\n{TASK}" in restored and RULE in restored


def test_an_unrelated_repository_of_the_same_name_gets_none_of_the_memory(host, earlier, memory, tmp_path):
    memory.remember("Indent with tabs.", project="billing app")
    (namesake := tmp_path / "globex/billing app/.git").mkdir(parents=True)
    assert host.hook("SessionStart", cwd=str(namesake.parent)) == ""
    assert host.hook("UserPromptSubmit", cwd=str(namesake.parent), prompt=QUESTION) == ""
    assert SessionLog(open_store(host.store), "s1").settings().project == "billing app@globex"


def test_a_prompt_gets_the_statement_that_shares_its_subject_and_a_chore_gets_nothing(host, memory):
    memory.session("earlier", project="billing app").add({"role": "user", "content": "Never use floats for refunds."})
    memory.sync()
    assert "Never use floats for refunds." in host.hook("UserPromptSubmit", prompt="Add partial refunds.")
    assert host.hook("UserPromptSubmit", prompt="Fix the tests.", session_id="s2") == ""
