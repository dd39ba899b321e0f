"""The tools that change memory. Whoever calls them is an agent, with an agent's rights."""

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from everlog.core.escaping import one_line, quoted, wrap
from everlog.tools.tool import Caller, Tool

if TYPE_CHECKING:
    from everlog.notes.note import Note

_MAX_LISTED = 20


def _remember(caller: Caller, text: str, because: list[str] | None = None, **details: Any) -> str:
    links = {"reason": because} if because else None
    note = caller.space.notebook.remember(text, caller.reader, author="agent", links=links, **details)
    related = [
        *_listed("It replaces", note.replaced),
        *_listed("Check, as it rested on what was replaced:", note.dependents),
        *_listed("It may contradict", note.conflicts),
    ]
    rows = [f"Remembered as {note.ref} ({note.confidence}, {note.scope} scope)."]
    if note.state == "superseded":
        rows = [f"Kept as history only ({note.ref}): {note.replaced_by} was said later, and still holds."]
    if related:
        rows.append(wrap("found", "\n".join(related)))
    if note.conflicts:
        rows.append("If one of those is no longer true, call memory_forget(ref).")
    return "\n".join(rows)


def _listed(relation: str, notes: "Iterable[Note]") -> list[str]:
    return [f"{relation} {note.ref}: {one_line(note.text, 200)}" for note in notes]


def _forget(caller: Caller, ref: str) -> str:
    if re.fullmatch(r".*#\d+(?:~\w+)?|[0-9a-f]{8}", ref):  # A message, a statement or a suggestion.
        dismissed = caller.space.knowledge(caller.reader).dismiss(ref)
        return wrap("found", "\n".join(["This will not be brought up again:", *map(quoted, dismissed[:_MAX_LISTED])]))
    note = caller.space.notebook.forget(ref, caller.reader, author="agent")
    return f"Forgot {note.ref}. The user can restore it."


def _write(caller: Caller, text: str, path: str = "journal", old: str | None = None, append: bool = False) -> str:
    return f"Wrote {caller.space.notebook.write(path, text, caller.reader, old=old, append=append)}."


def _consolidate(caller: Caller, dry_run: bool = False) -> str:
    report = caller.space.consolidate(caller.reader, dry_run=dry_run)
    if not report.retired and not report.warnings:
        return "Nothing is due."
    rows = [f"{change.ref}: {one_line(change.why or change.action, 160)}" for change in report.retired[:_MAX_LISTED]]
    heading = f"{'Would retire' if dry_run else 'Retired'} {len(report.retired)}. The user can restore any of it."
    return wrap("found", "\n".join([heading, *rows, *report.warnings]))


REMEMBER = Tool(
    name="memory_remember",
    description=(
        "Save one lasting preference, decision, fact or lesson for future sessions, as a sentence that stands alone. "
        "Skip one-offs and what project files already say."
    ),
    run=_remember,
    parameters={
        "text": {"type": "string"},
        "quote": {"type": "string", "description": "The user's exact words, if they said it"},
        "why": {"type": "string"},
        "key": {"type": "string", "description": "Topic, such as indent-style; supersedes the note with this key"},
        "replaces": {"type": "string", "description": "Ref of a note that is now wrong"},
        "because": {"type": "array", "items": {"type": "string"}, "description": "Refs of notes it rests on"},
        "kind": {"type": "string", "enum": ["preference", "decision", "fact", "lesson"]},
        "scope": {"type": "string", "enum": ["session", "agent", "project", "global"]},
        "tags": {"type": "array", "items": {"type": "string"}},
    },
    required=("text",),
)

FORGET = Tool(
    name="memory_forget",
    description="Retire a note that is wrong or no longer wanted. The user can undo it.",
    run=_forget,
    parameters={"ref": {"type": "string", "description": "note:ID, or the ref of a recalled statement"}},
    required=("ref",),
)

WRITE = Tool(
    name="memory_write",
    description="Append to today's journal, create or edit a topic file (Markdown, [[wikilinks]]), or set JSON state.",
    run=_write,
    parameters={
        "text": {"type": "string"},
        "path": {"type": "string", "description": "journal (default), topics/NAME.md or state/NAME.json"},
        "old": {"type": "string", "description": "In a topic: the exact text to replace"},
        "append": {"type": "boolean", "description": "In a topic: add to the end instead of replacing the file"},
    },
    required=("text",),
    aliases={"content": "text"},
)

CONSOLIDATE = Tool(
    name="memory_consolidate",
    description="Merge duplicate notes and archive stale ones. Reversible.",
    run=_consolidate,
    parameters={"dry_run": {"type": "boolean"}},
)
