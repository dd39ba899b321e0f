"""`everlog remember`, `forget`, `resume`, `state` and `consolidate`: the commands for durable memory."""

from everlog.cli.common import DEFAULT_STORE, AsJson, Flag, Repeatable, StoreOptions, say, say_json
from everlog.core.escaping import one_line
from everlog.core.records import Privacy
from everlog.notes.note import Change, LinkKind, Note, NoteKind


def remember(
    text: str,
    /,
    *,
    key: str | None = None,
    why: str | None = None,
    pin: Flag = False,
    privacy: Privacy = "private",
    at: str | None = None,
    project: str | None = None,
    agent: str | None = None,
    kind: NoteKind | None = None,
    tag: Repeatable = (),
    replaces: str | None = None,
    source: str | None = None,
    reason: Repeatable = (),
    context: Repeatable = (),
    related: Repeatable = (),
    override: Repeatable = (),
    where: StoreOptions = DEFAULT_STORE,
    json: AsJson = False,
) -> None:
    """Write a note.

    Args:
        text: One statement, in a sentence or two.
        key: What it is about. It supersedes an earlier note with the same key.
        why: The reason, which is shown with it.
        pin: Keep it word for word in every session, for good.
        privacy: Who may see it.
        at: When it was said, such as 2026-03-01. The default is now.
        project: Keep it to one project.
        agent: Keep it to one agent.
        kind: The default is guessed from its words.
        tag: A tag. Notes tagged security, financial or legal never decay.
        replaces: The ref of the note that it supersedes.
        source: The ref of the message that it came from.
        reason: The ref of a note that it rests on.
        context: The ref of a note that it was decided in view of.
        related: The ref of a note on the same subject.
        override: The ref of a wider note that it sets aside.
    """
    links: dict[LinkKind, Repeatable] = {"reason": reason, "context": context, "related": related, "override": override}
    with where.open() as memory:
        note = memory.remember(
            text,
            key,
            why,
            pin,
            privacy,
            at,
            project=project,
            agent=agent,
            kind=kind,
            tags=tag,
            links=links,
            replaces=replaces,
            source=source,
        )
    if json:
        return say_json(note)
    if note.state == "current":
        say(f"{'Already remembered as' if note.repeated else 'Remembered'} {note.ref}.")
    else:
        say(f"Kept as {note.ref}, in the history only: {note.replaced_by} was said later.")
    return _say_effects(note)


def forget(ref: str, /, *, undo: Flag = False, where: StoreOptions = DEFAULT_STORE, json: AsJson = False) -> None:
    """Retire a note, or bring one back.

    Args:
        ref: A note's ref. With --undo, also any ref that `consolidate` reported.
        undo: Restore it instead.
    """
    with where.open() as memory:
        result = memory.restore(ref) if undo else memory.forget(ref)
    if json:
        return say_json(result)
    say(f"{'Restored' if undo else 'Forgot'} {_ref_and_text(result)}")
    if isinstance(result, Note):
        _say_effects(result)
    return None if undo else say(f"To bring it back: everlog forget --undo {result.ref}")


def resume(
    *,
    budget: int = 2000,
    project: str | None = None,
    agent: str | None = None,
    where: StoreOptions = DEFAULT_STORE,
    json: AsJson = False,
) -> None:
    """Print the handoff for a new session.

    Args:
        budget: The most tokens that it may take.
        project: Include this project's notes, and take its last session.
        agent: Include this agent's notes.
    """
    with where.open() as memory:
        text = memory.resume(budget, project=project, agent=agent)
    return say_json({"text": text}) if json else say(text)


def state(name: str | None = None, /, *, where: StoreOptions = DEFAULT_STORE, json: AsJson = False) -> None:
    """Print a piece of JSON state.

    Args:
        name: As in state/NAME.json. Without one, the names are listed.
    """
    with where.open() as memory:
        value = memory.notebook.state_names(memory.reader) if name is None else memory.state(name)
    if json or name is not None:
        return say_json(value)
    return say("\n".join(value) or "There is no state yet. An agent sets it with memory_write.")


def consolidate(
    *, dry_run: Flag = False, now: str | None = None, where: StoreOptions = DEFAULT_STORE, json: AsJson = False
) -> None:
    """Merge, retire and archive what is due.

    Args:
        dry_run: Only say what would be retired.
        now: Act as at this time, such as 2027-01-01.
    """
    with where.open() as memory:
        report = memory.consolidate(now, dry_run=dry_run)
    if json:
        return say_json(report)
    for change in report.retired:
        say(f"{'Would retire' if dry_run else 'Retired'} {_ref_and_text(change)}\n  {change.why}")
    for warning in report.warnings:
        say(warning)
    if not report.retired:
        return say("Nothing is due.")
    return say("Nothing was changed." if dry_run else "To bring one back: everlog forget --undo REF")


def _say_effects(note: Note) -> None:
    lists = {
        "It replaces:": note.replaced,
        "These rested on what is no longer current, so check them:": note.dependents,
        "It may contradict these. If so, `everlog forget` the one that is wrong:": note.conflicts,
    }
    for title, notes in lists.items():
        if notes:
            say("\n  ".join([title, *map(_ref_and_text, notes)]))


def _ref_and_text(record: Note | Change) -> str:
    return f"{record.ref}  {one_line(record.text, 100)}".rstrip()
