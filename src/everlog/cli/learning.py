"""`everlog about` and `everlog learn`: what memory has found by itself, for a person to correct or make a note of."""

import sys

from everlog.admin import AdminMemory
from everlog.cli.common import DEFAULT_STORE, AsJson, Repeatable, StoreOptions, say, say_json
from everlog.core.errors import EverlogError
from everlog.core.escaping import one_line
from everlog.core.times import local_day
from everlog.search.suggestions import Suggestion

_QUOTES_SHOWN = 3


def about(
    *,
    project: str | None = None,
    limit: int = 50,
    dismiss: Repeatable = (),
    where: StoreOptions = DEFAULT_STORE,
    json: AsJson = False,
) -> None:
    """Show the lasting things that you have said, which reach the requests that they bear on.

    Args:
        project: Leave out what was said in other projects.
        limit: The most statements to show.
        dismiss: The id of a statement that is never to be brought up again.
    """
    with where.open() as memory:
        if dismiss:
            return _dismiss(memory, dismiss, project, json)
        statements = memory.about(project, limit)
    if json:
        return say_json(statements)
    for each in statements:
        labels = filter(None, (str(local_day(each.at)), each.speaker, each.project, each.id))
        say(f"{one_line(each.text, 400)}\n  {'  '.join(labels)}")
    return say("\nIf one is wrong: everlog about --dismiss ID" if statements else "Nothing lasting has been said yet.")


def learn(
    *,
    project: str | None = None,
    accept: Repeatable = (),
    text: str | None = None,
    dismiss: Repeatable = (),
    where: StoreOptions = DEFAULT_STORE,
    json: AsJson = False,
) -> None:
    """Go through the instructions that you keep repeating, and the commands that work. Accepting one makes a note.

    Args:
        project: Only what came up in this project.
        accept: The id of a suggestion to make a note of.
        text: The note's wording, with one --accept.
        dismiss: The id of a suggestion that is never to be made again.
    """
    if text is not None and len(accept) != 1:
        raise EverlogError("--text words one note. Give it with one --accept ID.")
    with where.open() as memory:
        if accept or dismiss:
            notes = [memory.accept(id, text, project=project) for id in accept]
            for note in () if json else notes:
                say(f"Remembered {note.ref}: {one_line(note.text, 100)}")
            _dismiss(memory, dismiss, project, json and not notes)
            return say_json(notes) if json and notes else None
        suggestions = memory.suggestions(project)
        if json:
            return say_json(suggestions)
        memory.record_suggestions(shown=suggestions)
        if not suggestions:
            return say("There is nothing to suggest yet. Suggestions come from what you say in several sessions.")
        if sys.stdin.isatty() and sys.stdout.isatty():
            return _go_through(memory, suggestions, project)
    say("\n\n".join(map(_described, suggestions)))
    return say('\nTo make a note: everlog learn --accept ID [--text "WORDING"]. To drop one: --dismiss ID.')


def _dismiss(memory: AdminMemory, ids: Repeatable, project: str | None, json: bool) -> None:
    for id in ids:
        memory.dismiss(id, project=project)
        if not json:
            say(f"Dismissed {id}. It will not be brought up again.")
    return say_json({"dismissed": ids}) if json else None


def _go_through(memory: AdminMemory, suggestions: list[Suggestion], project: str | None) -> None:
    from click import getchar

    for number, each in enumerate(suggestions, 1):
        if each.id not in {waiting.id for waiting in memory.suggestions(project)}:  # An accepted note covers it.
            continue
        say(f"\n{number} of {len(suggestions)}: {_described(each)}\n[a]ccept  [e]dit  [d]ismiss  [s]kip  [q]uit")
        while (key := getchar().lower()) not in ("a", "e", "d", "s", "q", "\r", "\n"):
            pass
        if key == "q":
            return
        if key == "d":
            _dismiss(memory, (each.id,), project, json=False)
        elif text := each.text if key == "a" else key == "e" and input("The note (empty to skip): ").strip():
            say(f"Remembered {memory.accept(each.id, text, project=project).ref}.")


def _described(suggestion: Suggestion) -> str:
    times = "1 session" if suggestion.sessions == 1 else f"{suggestion.sessions} sessions"
    facts = ", ".join(filter(None, (times, suggestion.project, f"id {suggestion.id}")))
    quotes = [*zip(suggestion.quotes, suggestion.refs, strict=True)][:_QUOTES_SHOWN]
    return "\n".join(
        [f"{one_line(suggestion.text, 300)}  ({facts})", *(f"  | {one_line(q, 200)}  {ref}" for q, ref in quotes)]
    )
