import json
from contextlib import closing

from everlog.store import open_store
from tests.support.talk import step, turn, user, work

TEXT = "Zanzibar-7731 quokka"


def holders(folder, *texts):
    """The files, the index's too, that have any of `texts` in any case."""
    files = (path for path in folder.rglob("*") if path.is_file())
    return sorted(
        path.relative_to(folder).as_posix()
        for path in files
        if any(text.lower().encode() in path.read_bytes().lower() for text in texts)
    )


def contents(location, space=None):
    """Every event and document, with its numbering and times."""
    with closing(open_store(location, space)) as store:
        logs = {log: list(store.read(log)) for log in store.changes().logs}
        return logs, {path: store.document(path) for path in [*store.documents(), "everlog.toml"]}


def spread(memory, format="openai"):
    """Say TEXT once, and let it reach compactions, the journal, notes, files and other sessions."""
    first = memory.session("first", format=format, window=3000)
    first.add(user("Begin the billing work."))
    first.extend(turn(format, "Ready."))
    first.add(user(f"The vault door opens with {TEXT} so keep that in mind."))
    first.call(
        "memory_remember", {"text": "The vault door has a passphrase.", "quote": "vault door opens with Zanzibar-7731"}
    )
    work(first, format, 5)
    first.context()

    asking = memory.session("asking", format=format, window=8000)
    asking.add(user("What does the vault door open with?"))
    asking.context()
    found = asking.call("memory_get", {"ref": "first#3"})
    asking.extend(step(format, "memory_get", {"ref": "first#3"}, found.replace(" quokka", "…")))
    asking.compact()
    assert "Zanzibar" in json.dumps(asking.context())
    memory.sync()
    return first, asking
