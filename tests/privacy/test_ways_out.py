"""Every way out of a store, tried by every kind of reader on the same records."""

import json
import re
import threading
import zipfile
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import count
from pathlib import Path

import pytest

from everlog import EverlogError, Memory
from everlog.core.times import now
from everlog.store import open_store
from tests.support.talk import turn, user

KEY = "ghp_" + "aB3dE5fG7hJ9kL1mN2pQ4rS6tU8vW0xY2zC4"
EVERY_KIND = {"message", "note", "topic", "journal", "state"}
SEARCHED = EVERY_KIND - {"state"}

# Whose records there are, and of which kinds. `coder` is an agent's scope, and `tenant` another space.
RECORDS = {
    "local": EVERY_KIND,
    "private": EVERY_KIND,
    "shared": {"note", "topic", "state"},
    "coder": {"note"},
    "tenant": EVERY_KIND,
}
# A reader's audience and agent, and whose records it sees.
READERS = {
    ("shared", None): {"shared"},
    ("private", None): {"shared", "private"},
    ("private", "writer"): {"shared", "private"},
    ("private", "coder"): {"shared", "private", "coder"},
    ("local", "coder"): {"shared", "private", "coder", "local"},
}
_serial = count()


def words(owner, kind):
    """The record's subject, which a reader asks about, and then the mark that must not get out."""
    return f"The {owner}{kind}bird roosts at mark-{owner}-{kind}."


def marks(shown):
    return set(re.findall(r"mark-([a-z]+)-([a-z]+)", str(shown)))


def fill(location, owner):
    """Write one record of each of the owner's kinds, and return their refs."""
    level = owner if owner in ("local", "shared") else "private"
    with Memory(location, "tenant" if owner == "tenant" else None, audience=level) as memory:
        agent = "coder" if owner == "coder" else None
        if level == "shared":  # A group's own notes stay in its session, so this one is a person's.
            memory = Memory(location)
        refs = [memory.remember(words(owner, "note"), privacy=level, agent=agent).ref]
        session = memory.session(owner, audience=level)
        if "message" in RECORDS[owner]:
            session.extend([user("Good morning."), user(f"{words(owner, 'message')} Its key is {KEY}")])
            refs += [f"{owner}#2", f"{owner}#1-2"]
        paths = {"topic": f"topics/{owner}.md", "state": f"state/{owner}.json", "journal": "journal"}
        for kind in sorted(RECORDS[owner] & paths.keys()):
            text = json.dumps(words(owner, kind)) if kind == "state" else words(owner, kind)
            refs.append(session.call("memory_write", {"path": paths[kind], "text": text})[len("Wrote ") : -1])
        return refs


@dataclass
class ModelClient:
    location: str
    audience: str
    agent: str | None
    refs: list[str]
    cli: object
    scratch: Path

    def __post_init__(self):
        self.memory = Memory(self.location, audience=self.audience)
        self.subjects = [f"{owner}{kind}bird" for owner in RECORDS for kind in RECORDS[owner]]

    def session(self, **settings):
        return self.memory.session(f"asker{next(_serial)}", agent=self.agent, **settings)

    def each(self, ask, things):
        answers = []
        for thing in things:
            with suppress(EverlogError):
                answers.append(ask(thing))
        return answers

    def tool(self, name, argument, values, **more):
        session = self.session()
        return [session.call(name, {argument: value, **more}) for value in values]

    def command(self, *arguments):
        return self.cli(*arguments, "--store", self.location, "--audience", self.audience)[1:]


def injection(asker):
    session = asker.session(recall=False)
    session.add(user("Hello."))
    return session.request()


def recall(asker):
    def recalled(subject):
        session = asker.session()
        session.add(user(f"{subject} roosts"))
        return [message for message in session.context() if "<everlog-recall>" in message["content"]]

    return asker.each(recalled, asker.subjects)


def compaction(asker):
    session = asker.session(recall=False)
    session.extend([user("Hello."), *turn("openai", "Hello."), user("Go on.")])
    session.compact()
    return session.request()


def explain(asker):
    return [asker.command("explain", session, "--json") for session in RECORDS]


def export(asker):
    asker.command("export", path := asker.scratch / "out.zip")
    with zipfile.ZipFile(path) as archive:
        text = b"".join(map(archive.read, archive.namelist())).decode()
    return text.replace(KEY, "") if asker.audience == "local" else text  # The owner's own copy is word for word.


def remembering(asker):
    """The answer quotes the notes that a new one may contradict or replaces."""
    texts = [f"The {subject} never roosts." for subject in asker.subjects if "note" in subject]
    return asker.tool("memory_remember", "text", texts, scope="session"), asker.tool(
        "memory_remember", "replaces", asker.refs, text="All birds left."
    )


def history(asker):
    return asker.each(lambda ref: asker.memory.history(ref, agent=asker.agent), asker.refs)


# A way out; the kinds that it has to show when it may, which is the positive control; and whether it knows the agent.
WAYS = {
    "search": (lambda a: [a.memory.search(s, agent=a.agent) for s in a.subjects], {"note", "topic"}, True),
    "search, no agent": (lambda a: [a.memory.search(s, archived=True) for s in a.subjects], SEARCHED, False),
    "exact search": (lambda a: a.memory.search("mark-", exact=True, limit=50), SEARCHED, False),
    "get": (lambda a: a.each(a.memory.get, a.refs), EVERY_KIND, False),
    "get, a folder": (lambda a: a.each(a.memory.get, ["/", "topics/", "memory/"]), {"topic"}, False),
    "get, neighbours": (lambda a: a.each(lambda s: a.memory.get(f"{s}#1", around=3), RECORDS), {"message"}, False),
    "get, a stretch": (lambda a: a.each(lambda s: a.memory.get(f"{s}#1-9"), RECORDS), {"message"}, False),
    "get, mixed files": (
        lambda a: a.each(a.memory.get, ["MEMORY.md", f"memory/{now().astimezone().date()}.md"]),
        {"note", "journal"},
        False,
    ),
    "notes": (lambda a: a.memory.notes(agent=a.agent, archived=True), {"note"}, True),
    "history": (history, {"note"}, True),
    "state": (lambda a: a.each(a.memory.state, RECORDS), {"state"}, False),
    "resume": (lambda a: a.memory.resume(agent=a.agent), {"note", "journal"}, True),
    "injection": (injection, {"note", "topic"}, True),
    "compaction": (compaction, {"note"}, True),
    "recall": (recall, {"message", "journal"}, True),
    "explain": (explain, {"message"}, False),
    "export": (export, EVERY_KIND, False),
    "memory_search": (lambda a: a.tool("memory_search", "query", a.subjects), SEARCHED, True),
    "memory_get": (lambda a: a.tool("memory_get", "ref", a.refs, around=2), EVERY_KIND, True),
    "memory_resume": (lambda a: a.session().call("memory_resume"), {"note", "journal"}, True),
    "memory_remember": (remembering, {"note"}, True),
}


@pytest.fixture
def askers(location, cli, tmp_path):
    """From the narrowest audience to the widest, so that what one leaves in its session is no leak to the next."""
    refs = [ref for owner in RECORDS for ref in fill(location, owner)]
    return {reader: ModelClient(location, *reader, refs, cli, tmp_path) for reader in READERS}


@pytest.mark.parametrize("way", WAYS)
def test_a_way_out_shows_what_its_reader_may_see_and_nothing_else(askers, way):
    ask, kinds, knows_agent = WAYS[way]
    for reader, owners in READERS.items():
        shown = str(ask(askers[reader]))
        allowed = owners if knows_agent or reader[0] == "local" else owners - {"coder"}
        assert {owner for owner, _ in marks(shown)} <= allowed, reader
        assert marks(shown) >= {(owner, kind) for owner in allowed for kind in RECORDS[owner] & kinds}, reader
        assert KEY not in shown, reader


@pytest.mark.parametrize("tool", ["memory_forget", "memory_write", "memory_consolidate"])
def test_a_tool_that_writes_tells_nothing_of_hidden_records_and_leaves_them_alone(askers, location, tool):
    owner, asker = askers["local", "coder"].memory, askers["private", None]
    notes = {note.privacy: note.ref for note in owner.notes() if not note.agent}
    if tool == "memory_forget":
        hidden, seen = asker.tool(tool, "ref", [notes["local"], notes["private"]])
        assert hidden == asker.tool(tool, "ref", ["note:none"])[0].replace("note:none", notes["local"])
        assert seen.startswith("Forgot") and notes["local"] in [note.ref for note in owner.notes()]
    elif tool == "memory_write":
        hidden, seen = asker.tool(tool, "path", ["topics/local.md", "topics/private.md"], text="x", old="mark-")
        assert hidden.startswith("Error: There is no") and seen.startswith("Wrote")
        assert asker.tool(tool, "path", ["topics/local.md"], text="x")[0].startswith("Error")
        assert marks(owner.get("topics/local.md"))
    else:
        long_ago = now() - timedelta(days=900)
        old = {level: owner.remember(f"Old and {level}.", privacy=level, at=long_ago).ref for level in notes}
        (answer,) = asker.tool(tool, "dry_run", [True])
        assert old["private"] in answer and old["local"] not in answer


def test_status_counts_and_names_only_what_its_audience_may_see(askers):
    for (audience, _), asker in askers.items():
        found = json.loads(asker.command("status", "--json")[0])
        sessions = {"shared": set(), "private": {"private"}, "local": {"private", "local"}}[audience]
        assert {each["id"] for each in found["sessions"] if each["messages"]} == sessions
        assert found["layers"][3]["size"]["notes"] == {"shared": 1, "private": 2, "local": 4}[audience]


def test_a_narrow_export_drops_what_sessions_were_shown_and_restores(askers, location, cli, tmp_path):
    assert ("coder", "note") in marks(injection(askers["private", "coder"]))
    assert ("coder", "note") not in marks(export(askers["private", None]))
    assert cli("import", tmp_path / "out.zip", "--store", location, "--space", "copy")[0] == 0
    with Memory(location, "copy", audience="local") as copy:
        assert {note.privacy for note in copy.notes()} == {"private", "shared"}
        assert copy.session("private").messages()[1] == user(f"{words('private', 'message')} Its key is [secret]")


def test_a_group_keeps_its_notes_to_itself(askers):
    group = askers["shared", None].session()
    group.call("memory_remember", {"text": words("group", "note"), "scope": "global"})
    assert ("group", "note") in marks(group.call("memory_search", {"query": "groupnotebird"}))
    for other in (askers["shared", None], askers["private", None]):
        shown = injection(other), other.tool("memory_search", "query", ["groupnotebird"]), other.memory.resume()
        assert ("group", "note") not in marks(shown)


def test_a_session_cannot_be_opened_by_a_narrower_memory(askers):
    with pytest.raises(EverlogError, match="would see more"):
        askers["private", None].memory.session("local")
    assert marks(askers["local", "coder"].memory.session("local").messages())


@pytest.fixture
def endpoint():
    """An embedding server on loopback: its URL, and all that it was sent."""
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            texts = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["input"]
            received.extend(texts)
            rows = [{"index": n, "embedding": [len(text) % 7, len(text) % 5, 1]} for n, text in enumerate(texts)]
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"data": rows}).encode())

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/v1", received
        server.shutdown()


def test_a_remote_embedder_gets_nothing_local_no_secret_and_no_other_space(askers, location, endpoint, monkeypatch):
    url, received = endpoint
    monkeypatch.delenv("EVERLOG_EMBEDDER")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    settings = f'[search]\nembedder = "openai:test"\nembedder_url = "{url}"\n'
    open_store(location).write("everlog.toml", settings.encode(), expected=None)
    with Memory(location, audience="local") as memory:
        memory.sync()
        memory.search(f"who has {KEY} for roosting")
        session = memory.session("local")
        session.add(user("Who roosts at mark-local-question?"))
        session.context()
        session.call("memory_search", {"query": "roosts mark-local-query"})
        memory.sync()
    assert {owner for owner, _ in marks(received)} == {"private", "shared", "coder"}
    assert KEY not in str(received) and any("roosting" in text for text in received)


@pytest.mark.parametrize(
    "use",
    [
        lambda session: session.messages(),
        lambda session: session.context(),
        lambda session: session.status(),
        lambda session: session.call("memory_get", {"ref": "#1"}),
        lambda session: session.add({"role": "user", "content": "Hello."}),
        lambda session: session.rewind("#0"),
        lambda session: session.flush("Hello."),
    ],
)
def test_a_session_that_a_wider_memory_creates_first_is_closed_to_a_handle_from_before(location, use):
    with Memory(location, audience="shared") as group, Memory(location, audience="local") as owner:
        early = group.session("chat")
        owner.session("chat").add({"role": "user", "content": "For my eyes alone."})
        with pytest.raises(EverlogError, match="would see more"):
            use(early)
