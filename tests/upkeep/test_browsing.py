"""Listing past sessions, and showing one."""

import json
import shlex
from contextlib import closing
from pathlib import Path

import pytest

from everlog import EverlogError, Memory
from everlog.integrations.importing.capture import capture
from everlog.log.events import Detail, Message, SettingsChanged
from everlog.log.session_log import SessionLog
from everlog.store import open_store
from tests.importing.samples import claude, codex, codex_header, stamp, write
from tests.support import talk

ID = "b6b20c21-d3cb-42a4-9a55-bb2dbb2212e4"
SECRET = "ghp_" + "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"


def said(number, content, role="user", **fields):
    return claude(number, content, role, **{"sessionId": ID, "gitBranch": "retries"} | fields)


def call(number, name, arguments, is_error=False, **fields):
    use = {"type": "tool_use", "id": f"t{number}", "name": name, "input": arguments}
    result = {"type": "tool_result", "tool_use_id": f"t{number}", "content": "Done", "is_error": is_error}
    return [said(number, [use], "assistant", **fields), said(number + 1, [result], **fields)]


WORK = [
    said(1, "<command-name>/clear</command-name>"),
    said(2, "Why do invoices fail twice?"),
    *call(3, "Read", {"file_path": "/srv/billing/README.md"}),
    *call(5, "Edit", {"file_path": "/srv/billing/src/retry.py"}),
    *call(7, "Edit", {"file_path": "/srv/billing/src/refused.py"}, is_error=True),
    *call(9, "Bash", {"command": "pytest -q"}),
    said(11, "The retry had no key.", "assistant"),
]
AI_TITLE = {"type": "ai-title", "aiTitle": "Duplicate walrus invoices", "sessionId": ID}
CUSTOM_TITLE = {"type": "custom-title", "customTitle": "Quokka hunt", "sessionId": ID}


@pytest.fixture
def run(cli, location):
    def run(*arguments):
        code, out, err = cli(*arguments, "--store", location)
        assert code == 0, err
        return out

    return run


@pytest.fixture
def load(run, tmp_path):
    return lambda lines, name=f"{ID}.jsonl": run("import", write(tmp_path / "host" / name, lines))


@pytest.fixture
def store(location):
    with closing(open_store(location)) as opened:
        yield opened


def titles(memory, **filters):
    return [each.title for each in memory.sessions(**filters)]


def test_a_session_is_listed_with_its_first_words_and_the_files_that_it_and_its_subagents_changed(load, run, memory):
    load(WORK)
    sidechain = {"isSidechain": True, "agentId": "a1"}
    load([said(20, "Test it.", **sidechain), *call(21, "Write", {"file_path": "/tmp/t.py"}, **sidechain)], "a1.jsonl")
    (found,) = json.loads(run("sessions", "--json"))
    assert found | {"id": ID, "title": "Why do invoices fail twice?", "project": "billing", "messages": 11} == found
    assert found | {"branch": "retries", "started": stamp(1), "last_at": stamp(11)} == found
    assert found["files"] == ["/srv/billing/src/retry.py", "/tmp/t.py"]
    for text in (run("sessions"), run("status"), memory.session("s").call("memory_sessions", {"file": "t.py"})):
        assert "Why do invoices" in text and "src/retry.py, /tmp/t.py" in text and ID not in text


@pytest.mark.parametrize(
    ("typed", "is_found"),
    [
        *((each, True) for each in ("retry.py", "./src/retry.py", "src\\Retry.py", "/srv/billing/src/retry.py")),
        *((each, True) for each in (Path("/home/me/billing/src/retry.py"), "src/", "/srv/billing")),
        *((each, False) for each in ("try.py", "lib/retry.py", "/home/me/shop/src/retry.py", "README.md", "/src")),
    ],
)
def test_a_file_is_found_as_a_person_types_it(load, memory, typed, is_found):
    load(WORK)
    assert bool(memory.sessions(file=typed)) == is_found


def test_filters_order_and_visibility(memory, location):
    for day, settings in ((3, {"project": "a"}), (1, {}), (2, {"agent": "bot"}), (4, {"audience": "local"})):
        with Memory(location, audience="local") as owner:
            session = owner.session(f"s{day}", **{"audience": "private"} | settings)
            session.add(talk.user(f"Day {day}"), at=f"2026-03-0{day}T12:00")
    memory.session("empty")
    assert titles(memory) == ["Day 3", "Day 1"]
    assert titles(memory, limit=1) == titles(memory, project="a") == titles(memory, since="2026-03-03") == ["Day 3"]
    assert titles(memory, until="2026-03-01") == ["Day 1"] and titles(memory, agent="bot") == ["Day 2"]
    assert "Day" not in memory.session("group", audience="shared").call("memory_sessions")
    for mistake in ({"limit": 0}, {"since": "soon"}, {"file": " "}):
        with pytest.raises(EverlogError):
            memory.sessions(**mistake)


def test_the_best_title_is_kept_once_as_a_transcript_grows(tmp_path, store, memory):
    lines = [{"type": "summary", "summary": "Of another file", "leafUuid": "x"}, *WORK]
    for more, title in (
        ([], "Why do invoices fail twice?"),
        ([{"type": "summary", "summary": "Retries", "leafUuid": "u11"}], "Retries"),
        ([AI_TITLE, said(12, "Thanks", gitBranch="main")], "Duplicate walrus invoices"),
        ([CUSTOM_TITLE, AI_TITLE], "Quokka hunt"),
    ):
        lines += more
        capture(store, write(tmp_path / "t.jsonl", lines), deadline=float("inf"))
        head = SessionLog(store, ID).head()
        capture(store, tmp_path / "t.jsonl")
        assert titles(memory) == [title] and SessionLog(store, ID).head() == head
    assert memory.sessions()[0].branch == "main"


def test_codex_gives_its_branch_and_the_threads_name(load, run, memory, tmp_path):
    patch = "*** Begin Patch\n*** Update File: src/a.py\n*** End Patch"
    items = [
        {"type": "custom_tool_call", "call_id": "c", "name": "apply_patch", "input": patch},
        {"type": "custom_tool_call_output", "call_id": "c", "output": "Success."},
    ]
    lines = [codex_header(git={"branch": "retries"}), codex(1, "Fix it")]
    lines += [{"timestamp": stamp(2), "type": "response_item", "payload": item} for item in items]
    lines += [{"type": "event_msg", "payload": {"type": "thread_name_updated", "thread_id": "s1", "thread_name": "A"}}]
    load(lines, name := "sessions/2026/02/08/rollout.jsonl")
    assert [(each.title, each.branch) for each in memory.sessions(file="C:\\work\\billing\\src\\a.py")] == [
        ("A", "retries")
    ]
    write(tmp_path / "host/session_index.jsonl", [{"id": "s1", "thread_name": each} for each in "BC"])
    load(lines, name)
    assert titles(memory) == ["C"] and run("show", "s1").endswith("codex resume s1\n")


def test_a_session_stored_without_details_gains_them_at_the_next_import(load, store, memory, tmp_path):
    with closing(open_store(tmp_path / "other")) as other:
        capture(other, write(tmp_path / "t.jsonl", [CUSTOM_TITLE, *WORK]))
        events = [each for each in SessionLog(other, ID).read() if isinstance(each, Message | SettingsChanged)]
    SessionLog(store, ID).append(events)
    assert memory.sessions()[0].branch is None
    load([CUSTOM_TITLE, *WORK])
    assert [(each.title, each.branch, each.messages) for each in memory.sessions()] == [("Quokka hunt", "retries", 11)]


def test_a_rewind_takes_back_files_and_the_title(load, memory):
    load([*WORK, AI_TITLE])
    session = memory.session(ID)
    assert memory.sessions()[0].files
    session.rewind("#4")
    assert [(each.title, each.files) for each in memory.sessions()] == [("Duplicate walrus invoices", ())]
    session.rewind("#1")
    session.add(
        talk.user(
            "Implement the following plan:\n\n# Add keys\n\nIf you need specific details from before"
            " exiting plan mode, read it."
        )
    )
    assert titles(memory) == ["Add keys"]


@pytest.mark.parametrize("target", [{"text": "walrus"}, {"ref": f"{ID}#2"}, {"session": ID}])
def test_an_erased_title_leaves_the_cache_and_the_agents_copy_and_does_not_come_back(load, folder, location, target):
    load([*WORK, AI_TITLE])
    with Memory(location) as memory:
        asking = memory.session("asking")
        asking.extend(talk.step("openai", "memory_sessions", {}, asking.call("memory_sessions")))
        assert "walrus" in memory.get("asking#2").text
        memory.erase(**target)
        assert [path for path in folder.rglob("*") if path.is_file() and b"walrus" in path.read_bytes()] == []
        load([*WORK, AI_TITLE, said(12, "More"), AI_TITLE])
        assert "walrus" not in repr(memory.sessions())


def test_a_title_is_masked_escaped_and_exported(load, run, cli, tmp_path):
    load([*WORK, CUSTOM_TITLE | {"customTitle": f"Quokka \x1b[2J {SECRET}"}])
    run("export", tmp_path / "all.zip", "--audience", "private")
    assert cli("import", tmp_path / "all.zip", "--store", tmp_path / "copy")[0] == 0
    with closing(open_store(tmp_path / "copy")) as copy:
        (title,) = (each.value for each in SessionLog(copy, ID).details() if each.name in Detail.TITLES)
    for text in (run("sessions"), run("show", "b6b2"), run("show", "b6b2", "--json"), repr(title)):
        assert "Quokka" in text and SECRET not in text and "\x1b" not in text


def test_show_gives_each_turn_and_a_quoted_command_to_resume(load, run):
    folder = "/srv/it's $(here)/billing"
    load([line | {"cwd": folder} for line in [*WORK, said(12, "Thanks")]])
    shown = run("show", "b6b2")
    parts = ["b6b20c21#2", "| Why do", "src/retry.py", "pytest -q", "b6b20c21#11", "| The retry had no key", "| Thanks"]
    assert sorted(parts, key=shown.index) == parts and "README" not in shown and "/clear" not in shown
    assert shlex.split(shown.splitlines()[-1]) == ["cd", folder, "&&", "claude", "--resume", ID]
    assert json.loads(run("show", "b6b2", "--json"))["turns"][0]["answer_ref"] == f"{ID}#11"


def test_a_list_reads_only_what_was_added_since_the_last(memory, location, monkeypatch):
    for number in range(30):
        memory.session(f"s{number}").extend([talk.user("Hi"), *talk.step("openai", "edit", {"path": "a.py"}, "Ok")])
    memory.sync()
    memory.session("s3").extend(talk.step("openai", "edit", {"path": "b.py"}, "Ok"))
    opened, begin = set(), SessionLog.__init__
    monkeypatch.setattr(SessionLog, "__init__", lambda log, store, id: opened.add(id) or begin(log, store, id))
    with Memory(location) as fresh:
        assert [(each.id, each.files) for each in fresh.sessions(file="b.py")] == [("s3", ("a.py", "b.py"))]
    assert opened == {"s3"}


def test_a_bare_slash_command_opens_a_turn_and_names_a_session(load, run, memory):
    review = "<command-message>review</command-message>\n<command-name>/review</command-name>"
    load([said(0, review), *WORK[1:], said(12, review), said(13, "It is sound.", "assistant")])
    assert titles(memory) == ["/review Why do invoices fail twice?"]
    turns = [(turn["prompt"], turn["answer"]) for turn in json.loads(run("show", ID, "--json"))["turns"]]
    assert turns[1:] == [("Why do invoices fail twice?", "The retry had no key."), ("/review", "It is sound.")]


def test_an_interrupted_turn_shows_what_was_found_and_what_did_not_run(load, run):
    lines = [said(1, "Ship it."), *call(2, "Bash", {"command": "git commit -m 'Add a key'"})]
    lines += [said(4, "Two tests are flaky.", "assistant"), said(5, "Let me try the others.", "assistant")]
    lines += [line for n in range(5) for line in call(10 + 2 * n, "Bash", {"command": f"pytest t{n}.py"})]
    load([*lines, *call(30, "Bash", {"command": "git push"}, is_error=True)])
    shown = run("show", f"{ID[:8]}#3")
    for part in ('commit "Add a key"\n', "`git push` (failed or refused)", "2 earlier calls", "said: Two tests are"):
        assert part in shown


def test_a_mistyped_project_or_session_gets_the_candidates(load, run, cli, location, memory):
    load(WORK)
    load([said(1, "Add refunds.", sessionId="b6-other")], "other.jsonl")
    for answer in (run("sessions", "--project", "bill"), memory.session("s").call("memory_sessions", {"project": "x"})):
        assert "Name one of: billing." in answer
    code, out, err = cli("show", "b6", "--store", location)
    assert code == 1 and "More than one" in err and "Add refunds." in out and "Why do invoices" in out
