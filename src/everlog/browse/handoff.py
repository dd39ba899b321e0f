"""The handoff: what an agent needs at the start of a session, within a budget."""

import re
from collections import defaultdict
from collections.abc import Sequence
from datetime import timedelta

from everlog.browse import recent
from everlog.core.errors import EverlogError
from everlog.core.escaping import one_line, quoted
from everlog.core.records import Entry
from everlog.core.times import local_day, now
from everlog.core.visibility import Reader
from everlog.log.session_log import SessionLog, latest_sessions
from everlog.log.space_logs import suggestions_found
from everlog.models.tokens import Count
from everlog.notes import briefing, journal, state
from everlog.notes.blocks import RECORD, Block, TopFile
from everlog.notes.contents import prose_of
from everlog.notes.storage import paths_for
from everlog.space import Space
from everlog.store import SESSIONS, Store, report

_MIN_BUDGET = 100
_FILES = ("RULES", "NOW", "AGENTS", "USER", "TODO", "TOOLS", "HEARTBEAT", "SOUL", "IDENTITY")
"""The files at the top of a store that a handoff includes, most urgent first."""

_OPEN_TASK = re.compile(r"^[ \t]*(?:(?:[-*+]|\d{1,9}[.)])[ \t]+)?\[ \] +(\S.*)", re.M)
_SESSIONS_CHECKED, _SESSIONS_LISTED = 12, 3
"""How many of the latest sessions are looked through for one on the branch, and how many others are listed."""
_ENTRIES_READ, _ENTRIES_UNASKED = 200, 5
_REPORT_TOKENS = 60
"""Set aside for the last line."""
_MIN_SHARE = 50
"""The fewest tokens that make a part worth including."""
_ABOUT, _STATEMENTS = f"What the user has said of themselves, oldest first. {RECORD}", 15


def handoff(space: Space, reader: Reader, budget: int, *, is_asked: bool = True, branch: str | None = None) -> str:
    """The rules, the open work on `branch`, and the latest sessions. The default branch is the reader's session's.

    One that was asked for also has the whole recent journal, and ends with a line for the agent to pass on.
    """
    if not isinstance(budget, int) or budget < _MIN_BUDGET:
        raise EverlogError(f"A budget of {budget!r} tokens is too small for a handoff. Allow at least {_MIN_BUDGET}.")
    store, count, notes = space.store, space.count, space.notebook.snapshot(reader)
    in_force = space.notebook.in_force(notes, reader)
    files = [TopFile.read(store, f"{name}.md", reader) for name in _FILES]
    files += [TopFile(path, prose_of(notes, path, reader)) for path in paths_for(reader)]
    sessions = recent.latest(store, reader, _SESSIONS_CHECKED, space.session_ids.shortener(reader))
    branch = branch or (_branch_of(store, reader.session) if is_asked and reader.session else None)
    stopped = next((each for each in sessions if not branch or each.branch in (None, branch)), None)
    others = [each for each in sessions if each is not stopped][:_SESSIONS_LISTED]
    where = "on this branch " if branch and stopped and stopped.branch else ""
    parts = [
        *(file.block(reader, budget) for file in files),
        Block("about", _ABOUT, _statements(space, reader) if is_asked else [], "`everlog about` has more.", True),
        Block("handoff", f"Where the last session {where}stopped. {RECORD}", stopped.open_work() if stopped else []),
        Block("handoff", f"Other recent sessions. {RECORD}", [line for each in others for line in each.in_brief()]),
        Block("handoff", f"The journal of yesterday and today. {RECORD}", _journal(store, reader, is_asked), "", True),
    ]
    contents = space.notebook.contents(notes, reader).table(budget // 10, count, skip=[file.path for file in files])
    if reader.audience != "shared" and (new := suggestions_found(store).new_in(reader.project)):
        contents = f"{contents}\nNew suggestions for notes: {new}. The user can see them with `everlog learn`.".strip()
    if names := state.names(store, reader)[:20]:
        contents = f"{contents}\nState: {one_line(', '.join(names), 300)}.".strip()

    def notes_within(tokens: int) -> str:
        return briefing.render(in_force, contents, reader, tokens, count)[0]

    room = budget - is_asked * (_REPORT_TOKENS + count(one_line(reader.project or "", 40)))
    # Two fifths are reserved for the notes, which also get whatever the other parts leave.
    reserved = notes_within(room * 2 // 5)
    life = space.life(reader, (room - count(reserved)) * 2 // 5)
    fitted = _fit_parts([part for part in parts if part.lines], room - count(reserved) - count(life) - 2, count)
    fitted.insert(0, life)
    left = room - sum(count(text) + 1 for text in fitted) - 1
    body = "\n".join(filter(None, [notes_within(left) if left > room * 2 // 5 else reserved, *fitted]))
    if not is_asked:
        return body
    texts = [*(file.text for file in files), *(note.text for note in in_force if "[ ]" in note.text)]
    tasks = {task.strip() for text in texts for task in _OPEN_TASK.findall(text)}
    tasks |= {task for _, task in stopped.plan} if stopped else set()
    return _with_report(body and f"{body}\n", reader, len(tasks), count)


def _statements(space: Space, reader: Reader) -> list[str]:
    """Only for a handoff that was asked for. It needs the index, which a session's start has no time to open."""
    try:
        has_sessions = next(latest_sessions(space.store), None) is not None
        found = space.knowledge(reader).statements(_STATEMENTS) if has_sessions else []
    except EverlogError as error:  # The index is derived, and a handoff must not fail with it.
        report(space.store, f"The handoff lacks what the user has said of themselves. {error}")
        return []
    return [
        f"[{each.ref}, {local_day(each.at)}, {one_line(each.speaker or 'user', 40)}] {quoted(one_line(each.text, 400))}"
        for each in sorted(found, key=lambda each: each.at)
    ]


def _branch_of(store: Store, session: str) -> str | None:
    return {each.name: each.value for each in SessionLog(store, session).details()}.get("branch")


def _fit_parts(parts: Sequence[Block], room: int, count: Count) -> list[str]:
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


def _journal(store: Store, reader: Reader, is_asked: bool) -> list[str]:
    """Unasked, only the last few entries that someone wrote, since the sessions have parts of their own."""
    today = local_day(now())
    entries = journal.entries_of(store, [today - timedelta(days=1), today], reader, latest=_ENTRIES_READ)
    if not is_asked:
        entries = [entry for entry in entries if not entry.source][-_ENTRIES_UNASKED:]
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


def _with_report(body: str, reader: Reader, tasks: int, count: Count) -> str:
    project = f"project {one_line(reader.project, 40)}" if reader.project else "no project"

    def whole(tokens: int) -> str:
        return (
            f"{body}Resumed: {project}, {tasks} active task{'s' * (tasks != 1)}, {tokens} tokens. "
            "Tell the user this in one line, and ask whether anything is missing."
        )

    return whole(count(whole(count(whole(0)))))  # The number counts its own tokens too.
