"""What a space holds and what is due."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from everlog.browse.catalog import Catalog
from everlog.browse.listing import SessionSummary, VisibleSessions
from everlog.condense.spend import Spend, spend_of
from everlog.context.parts import PartFactory
from everlog.context.window import Status, Window, status_of
from everlog.core.records import SessionSettings
from everlog.core.visibility import Reader
from everlog.log.events import Compaction
from everlog.log.session_log import SessionLog
from everlog.notes import locations
from everlog.space import Space
from everlog.store import ARCHIVE, Store
from everlog.upkeep.erasing.erasure import is_interrupted

_LATEST = 10
_EVENTS_READ = 500
"""How far back a session is read for its last compaction."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Layer:
    name: str
    size: dict[str, int]
    """Counts, each under a plural noun."""
    policy: str
    due: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Overview:
    """All of it is as far as the reader may see."""

    location: str
    layers: tuple[Layer, ...] = ()
    sessions: tuple[SessionSummary, ...] = ()
    """The latest, newest first."""
    spend: Spend | None = None
    """Today's use of the model, if there is one."""
    problems: tuple[str, ...] = ()


def overview(space: Space, reader: Reader) -> Overview:
    store = space.store
    with Catalog(space) as catalog:
        sessions = VisibleSessions(catalog, reader)
        latest = [sessions.summary(id) for id in sessions.top_level[:_LATEST]]
    sizes = [entry.messages for entry in sessions.entries.values()]
    layers = _layers(space, reader, sizes, SessionLog(store, latest[0].id) if latest else None)
    spend = spend_of(store, space.settings.model)
    return Overview(
        location=store.location,
        layers=layers,
        sessions=tuple(latest),
        spend=spend if spend.model and reader.is_person else None,
        problems=tuple(known_problems(store)) if reader.is_person else (),
    )


def known_problems(store: Store) -> list[str]:
    """An unfinished erase, and the damage that reading has met so far."""
    unfinished = "An erase was interrupted, or is still running. Run the same `everlog erase` again."
    return [unfinished] * is_interrupted(store) + sorted(store.problems)


def _layers(space: Space, reader: Reader, sizes: Sequence[int], latest: SessionLog | None) -> tuple[Layer, ...]:
    status, days = _window_status(space, latest) if latest else None, space.settings.notes.session_days
    retention = f"leaves default search {days} days after its last message" if days else "is kept"
    return (
        Layer(
            name="working",
            size={"tokens in the latest session": status.tokens} if status else {},
            policy="Computed from the log for each request, and compacted when the window is full.",
            due="The next request compacts." if status and status.fullness > 1 else None,
        ),
        Layer(
            name="session",
            size={"sessions": len(sizes), "messages": sum(sizes)},
            policy=f"Word for word. A session {retention}, and only erase destroys.",
        ),
        Layer(
            name="condensed",
            size={
                "compactions in the latest session": status.compactions,
                "digest tokens": status.parts.get("digest", 0),
            }
            if status
            else {},
            policy="Stands for what a compaction left out, within a share of the window.",
        ),
        _durable(space, reader),
        _retrieval(space, reader),
    )


def _window_status(space: Space, log: SessionLog) -> Status | None:
    """None for a long log that was never compacted, such as an imported one: measuring that would read all of it."""
    head = log.head()
    recent = islice(log.live_back(), _EVENTS_READ)
    if head.seq > _EVENTS_READ and not any(isinstance(event, Compaction) for event in recent):
        return None
    settings = log.settings(head) or SessionSettings()
    return status_of(Window(log, PartFactory.of(log, settings, space.count), head), settings)


def _durable(space: Space, reader: Reader) -> Layer:
    notebook, settings = space.notebook, space.settings.notes
    notes = notebook.notes(reader, archived=True)
    current = [note for note in notes if note.state == "current"]
    size = {
        "notes": len(current),
        "pinned": sum(note.pinned for note in current),
        "archived": len(notes) - len(current),
        "journal days": len(notebook.journal_days(reader)),
    }
    if reader.is_person:
        paths = (path for path in space.store.documents() if not path.startswith(ARCHIVE))
        size["other files"] = sum(not (locations.holds_notes(path) or locations.is_journal(path)) for path in paths)
    rules = [
        f"Unused notes retire after {settings.half_life_days:g} days, stated ones after twice that, pinned ones never."
        if settings.half_life_days
        else "Notes do not decay.",
        f"The journal is rolled up after {settings.journal_days} days." if settings.journal_days else "",
    ]
    due = "Consolidation is due. It runs with the next session, or run `everlog consolidate`."
    return Layer(name="durable", size=size, policy=" ".join(rules).strip(), due=due if notebook.is_due() else None)


def _retrieval(space: Space, reader: Reader) -> Layer:
    policy = "Derived, and safe to delete."
    if not reader.is_person:  # The index's figures count every record.
        return Layer(name="retrieval", size={}, policy=policy)
    index = space.searcher.status(refresh=True)
    due = [f"Passages without a vector: {index.pending:,}." if index.pending else "", index.problem or ""]
    due += [f"Sessions and files that the next search will index: {index.behind:,}." if index.behind else ""]
    return Layer(
        name="retrieval",
        size={"passages": index.passages, "kilobytes": index.bytes >> 10},
        policy=f"{policy} Embedder: {index.embedder}.",
        due=" ".join(filter(None, due)) or None,
    )
