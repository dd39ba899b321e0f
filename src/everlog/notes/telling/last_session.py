"""Where the last session stopped and what it left open, from the end of its log."""

from collections.abc import Iterator, Sequence
from itertools import islice

from everlog.formats import Call, View
from everlog.log import SessionLog, latest_sessions, view_of
from everlog.privacy import Reader
from everlog.quoting import one_line, quoted
from everlog.records import Event
from everlog.store import Store
from everlog.times import to_minute

_LOGS_OPENED = 200
_EVENTS_READ = 300
_MAX_TASKS = 10


def last_session(store: Store, reader: Reader) -> tuple[list[str], list[str]]:
    """Lines that tell of it, and the tasks that its agent's own plan leaves unfinished."""
    found = _latest(store, reader)
    if found is None:
        return [], []
    log, last = found

    def said(label: str, event: Event, text: str, limit: int) -> str:
        words = one_line(reader.shown(text[: limit * 20]), limit)
        return f"{label} ({log.ref(event.head.messages)}): {quoted(words)}"

    messages = _recent(log, reader)
    lines = [f"Session {log.session} ended at {to_minute(last.at)} with {log.ref(last.head.messages)}."]
    spoken = [(event, view) for event, view in messages if view.text.strip() and view.role != "system"]
    asked = [(event, view) for event, view in spoken if view.role != "assistant"]
    answered = [(event, view) for event, view in spoken if view.role == "assistant"]
    lines += [said("The user last said", event, view.text, 500) for event, view in asked[:1]]
    lines += [said("The agent last said", event, view.text, 500) for event, view in answered[:1]]
    lines += [said(label, event, text, 200) for label, event, text in _loose_ends(messages)]
    plans = ((event, plan) for event, view in messages for call in view.calls if (plan := _plan(call)) is not None)
    event, tasks = next(plans, (last, []))
    lines += [said("Open task", event, task, 200) for task in tasks[:_MAX_TASKS]]
    lines += [said("Earlier the user said", event, view.text, 200) for event, view in asked[1:3]]
    return lines, tasks


def _latest(store: Store, reader: Reader) -> tuple[SessionLog, Event] | None:
    """The other session of the reader's project that was spoken in last, and its last message."""
    best: tuple[SessionLog, Event] | None = None
    ends = ((log, next(store.read_back(log.name), None)) for log in latest_sessions(store))
    # Retiring a session writes to its log, which does not make it recent.
    for log, end in islice(((log, end) for log, end in ends if end and not end.body.get("retired")), _LOGS_OPENED):
        if best and best[1].at >= end.written:
            break  # An import writes old sessions last, but nothing is said after it is written.
        settings = log.settings() if log.session != reader.session else None
        if settings is None or settings.parent or reader.project not in (None, settings.project):
            continue
        last = next((event for event in log.live_back() if event.kind == "message"), None)
        if last and reader.may_see(last.privacy, only_agent=settings.agent) and (not best or last.at > best[1].at):
            best = log, last
    return best


def _recent(log: SessionLog, reader: Reader) -> list[tuple[Event, View]]:
    events = islice(log.live_back(), _EVENTS_READ)
    return [(event, view_of(event)) for event in events if event.kind == "message" and reader.may_see(event.privacy)]


def _loose_ends(messages: Sequence[tuple[Event, View]]) -> Iterator[tuple[str, Event, str]]:
    """What the agent had not dealt with after its last turn. `messages` run from the newest back."""
    finished = set()
    for event, view in messages:
        finished |= {result.call_id for result in view.results}
        yield from (("Open: a tool failed", event, result.text) for result in view.results if result.failed)
        if view.role == "user" and event is messages[0][0]:
            yield "Open: no answer yet to", event, one_line(view.text, 60)
        if view.role == "assistant":
            unfinished = (call for call in view.calls if call.id not in finished)
            yield from (("Open: no result yet for", event, f"{call.name} {call.arguments}") for call in unfinished)
            return


def _plan(call: Call) -> list[str] | None:
    """The unfinished steps, if the call sets a to-do list: hosts send one as a list of items with a status."""
    for items in (call.arguments.get(name) for name in ("todos", "plan", "tasks")):
        if isinstance(items, list) and all(isinstance(item, dict) and "status" in item for item in items):
            return [
                str(item.get("content") or item.get("step") or item.get("description") or item.get("title"))
                for item in items
                if item["status"] not in ("completed", "done", "cancelled")
            ]
    return None
