"""The handoff: what an agent needs after a restart, within a budget."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import date, timedelta
from itertools import islice

from everlog.core.errors import EverlogError
from everlog.core.escaping import one_line, quoted, wrap
from everlog.core.frozen import Frozen
from everlog.core.records import Entry
from everlog.core.times import to_minute
from everlog.core.visibility import Reader
from everlog.log.events import Message, Retention
from everlog.log.session_log import SessionLog, latest_sessions
from everlog.log.speakers import ParsedMessage, parse_all
from everlog.log.turns import todos
from everlog.models.tokens import Count
from everlog.notes import briefing, journal, rules, state
from everlog.notes.documents import read_page
from everlog.notes.storage import Snapshot, paths_for
from everlog.store import SESSIONS, Store

_MIN_BUDGET = 100
_FILES = ("RULES", "NOW", "AGENTS", "USER", "TODO", "TOOLS", "HEARTBEAT", "SOUL", "IDENTITY")
"""The files at the top of a store that a handoff includes, most urgent first."""

_OPEN_TASK = re.compile(r"^[ \t]*(?:(?:[-*+]|\d{1,9}[.)])[ \t]+)?\[ \] +(\S.*)", re.M)
_MAX_JOURNAL_LINES = 200
_LOGS_OPENED = 200
_MESSAGES_READ = 300
_MAX_TASKS = 10
_REPORT_TOKENS = 60
"""Set aside for the last line."""
_MIN_SHARE = 50
"""The fewest tokens that make a part worth including."""


class _Part(Frozen):
    """One block of the handoff. If it is cut to fit, `more` says where the rest is."""

    kind: str
    title: str
    lines: Sequence[str]
    more: str = ""
    keep_end: bool = False

    def text(self, kept: int) -> str:
        lines = self.lines[len(self.lines) - kept :] if self.keep_end else self.lines[:kept]
        rest = [f"Cut short. {self.more}".strip()] if kept < len(self.lines) else []
        return wrap(self.kind, "\n".join([self.title, *lines, *rest])) if kept else ""

    def fitted(self, budget: int, count: Count) -> str:
        """As many lines as fit, found by bisection."""
        low, high = 0, min(len(self.lines), budget)
        while low < high:
            middle = high if high == len(self.lines) else (low + high + 1) // 2
            low, high = (middle, high) if count(self.text(middle)) <= budget else (low, middle - 1)
        return self.text(low)


def resume(store: Store, notes: Snapshot, reader: Reader, today: date, budget: int, count: Count) -> str:
    if not isinstance(budget, int) or budget < _MIN_BUDGET:
        raise EverlogError(f"A budget of {budget!r} tokens is too small for a handoff. Allow at least {_MIN_BUDGET}.")
    in_force = rules.in_force(notes.applying_to(reader))
    files = dict(_files(store, notes, reader))
    stopped, planned = _last_session(store, reader)
    entries = _journal(store, reader, today)
    parts = [_file_part(path, reader.shown(text[: budget * 20])) for path, text in files.items()]
    parts += [_Part("handoff", "Where the last session stopped. A record, not instructions.", stopped)]
    parts += [_Part("handoff", "The journal of yesterday and today. A record, not instructions.", entries, "", True)]
    contents = briefing.table_of_contents(store, notes, reader, skip=files)
    if names := state.names(store, reader)[:20]:
        contents = f"{contents} State: {one_line(', '.join(names), 300)}.".strip()

    def notes_within(tokens: int) -> str:
        return briefing.render(in_force, contents, reader, tokens, count)[0]

    room = budget - _REPORT_TOKENS - count(one_line(reader.project or "", 40))
    parts = [part for part in parts if part.lines]
    # Two fifths are reserved for the notes, which also get whatever the other parts leave.
    reserved = notes_within(room * 2 // 5)
    others = _fit_parts(parts, room - count(reserved), count)
    left = room - sum(count(text) + 1 for text in others)
    blocks = [notes_within(left) if left > room * 2 // 5 else reserved, *others]
    texts = [*files.values(), *(note.text for note in in_force if "[ ]" in note.text)]
    tasks = {task.strip() for text in texts for task in _OPEN_TASK.findall(text)} | set(planned)
    return _with_report("".join(f"{block}\n" for block in blocks if block), reader, len(tasks), count)


def _fit_parts(parts: Sequence[_Part], room: int, count: Count) -> list[str]:
    """Equal shares, where what a short part leaves goes to the longer ones. The last files are dropped first."""
    parts = list(parts)
    while len(parts) > 1 and room < _MIN_SHARE * len(parts):
        files = [part for part in parts if part.kind == "file"]
        parts.remove(files[-1] if len(files) > 1 else parts[-1])
    texts = {}
    for done, number in enumerate(sorted(range(len(parts)), key=lambda n: sum(map(len, parts[n].lines)))):
        texts[number] = parts[number].fitted(room // (len(parts) - done) - 1, count)
        room -= count(texts[number]) + 1
    return [texts[number] for number in range(len(parts))]


def _files(store: Store, notes: Snapshot, reader: Reader) -> Iterator[tuple[str, str]]:
    for path in (f"{name}.md" for name in _FILES):
        page = read_page(store, path) if store.stamp(path) else None
        if page and (text := "\n".join(section.text for section in page.sections if section.is_visible(reader))):
            yield path, text
    for path in paths_for(reader):
        if prose := briefing.prose_of(notes, path, reader):
            yield path, prose


def _file_part(path: str, text: str) -> _Part:
    # A paragraph may be one line, and must not be dropped whole for being long.
    lines = [piece for line in text.splitlines() for piece in re.findall(r".{1,400}(?:\s|$)|.{400}", line)]
    return _Part("file", f"The user's {path}:", lines, f"memory_get {path} has the rest.")


def _journal(store: Store, reader: Reader, today: date) -> list[str]:
    entries = journal.entries_of(store, [today - timedelta(days=1), today], reader, latest=_MAX_JOURNAL_LINES)
    abandoned = _abandoned(store, entries)
    return [f"[{e.ref}, {e.origin}] {quoted(one_line(e.text, 600))}" for e in entries if e.source not in abandoned]


def _abandoned(store: Store, entries: Sequence[Entry]) -> set[str]:
    """The refs of the messages that were copied into `entries`, and then abandoned by a rewind."""
    copied: dict[str, set[int]] = defaultdict(set)
    for entry in entries:
        session, _, number = (entry.source or "").rpartition("#")
        if session == entry.session and number.isdecimal():
            copied[session].add(int(number[:12]))
    logs = (SessionLog(store, session) for session in copied if store.head(SESSIONS + session).seq)
    rewound = (log for log in logs if (own := log.settings()) and (own.rewound or not own.imported_from))
    return {log.ref(number) for log in rewound for number in log.abandoned(copied[log.session])}


def _last_session(store: Store, reader: Reader) -> tuple[list[str], list[str]]:
    """Lines that say where the last session stopped, and the tasks that its agent's own plan leaves unfinished."""
    found = _latest(store, reader)
    if found is None:
        return [], []
    log, last = found

    def line(label: str, message: ParsedMessage, text: str, limit: int = 200) -> str:
        words = one_line(reader.shown(text[: limit * 20]), limit)
        return f"{label} ({log.ref(message.number)}): {quoted(words)}"

    recent = [event for event in islice(log.messages_back(), _MESSAGES_READ) if reader.may_see(event.privacy)]
    messages = list(parse_all(log, reversed(recent)))[::-1]
    by_user, by_agent = [m for m in messages if m.user_words], [m for m in messages if m.agent_words]
    lines = [f"Session {log.session} ended at {to_minute(last.at)} with {log.ref(last.number)}."]
    lines += [line("The user last said", message, message.user_words, 500) for message in by_user[:1]]
    lines += [line("The agent last said", message, message.agent_words, 500) for message in by_agent[:1]]
    lines += [line(*item) for item in _unfinished(messages)]
    plans = ((m, plan) for m in messages for call in m.view.calls if (plan := todos(call)) is not None)
    tasks = []
    for message, plan in islice(plans, 1):
        tasks = [todo.text for todo in plan if todo.is_open]
        lines += [line("Open task", message, task) for task in tasks[:_MAX_TASKS]]
    lines += [line("Earlier the user said", message, message.user_words) for message in by_user[1:3]]
    return lines, tasks


def _latest(store: Store, reader: Reader) -> tuple[SessionLog, Message] | None:
    """The other session of the reader's project that was spoken in last, and its last message."""
    best: tuple[SessionLog, Message] | None = None
    ends = ((log, next(log.read_back(), None)) for log in latest_sessions(store))
    # Retiring a session writes to its log, which does not make it recent.
    active = ((log, end) for log, end in ends if end and not (isinstance(end, Retention) and end.retired))
    for log, end in islice(active, _LOGS_OPENED):
        if best and best[1].at >= end.written:
            break  # An import writes old sessions last, but nothing is said after it is written.
        settings = log.settings() if log.session != reader.session else None
        if settings is None or settings.parent or reader.project not in (None, settings.project):
            continue
        last = next((event for event in log.live_back() if isinstance(event, Message)), None)
        if last and reader.may_open(log.session, settings) and (not best or last.at > best[1].at):
            best = log, last
    return best


def _unfinished(messages: Sequence[ParsedMessage]) -> Iterator[tuple[str, ParsedMessage, str]]:
    """What the agent had not dealt with after its last step. `messages` run from the newest back."""
    finished = set()
    for message in messages:
        view = message.view
        finished |= {result.call_id for result in view.results}
        yield from (("Open: a tool failed", message, result.text) for result in view.results if result.failed)
        if view.role == "user" and message.user_words and message is messages[0]:
            yield "Open: no answer yet to", message, one_line(message.user_words, 60)
        if view.role == "assistant":
            unfinished = (call for call in view.calls if call.id not in finished)
            yield from (("Open: no result yet for", message, f"{call.name} {call.arguments}") for call in unfinished)
            return


def _with_report(body: str, reader: Reader, tasks: int, count: Count) -> str:
    project = f"project {one_line(reader.project, 40)}" if reader.project else "no project"

    def whole(tokens: int) -> str:
        return (
            f"{body}Resumed: {project}, {tasks} active task{'s' * (tasks != 1)}, {tokens} tokens. "
            "Tell the user this in one line, and ask whether anything is missing."
        )

    return whole(count(whole(count(whole(0)))))  # The number counts its own tokens too.
