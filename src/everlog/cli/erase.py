"""`everlog erase`"""

import sys

from everlog.cli.common import HERE, AsJson, Flag, Where, say, say_json
from everlog.errors import EverlogError
from everlog.explaining.explain import visible_log
from everlog.fetch import fetch
from everlog.privacy import Reader
from everlog.refs import MessageRef, ObservationRef, parse_ref
from everlog.space import Space
from everlog.store import is_empty
from everlog.upkeep.erasing import erasure
from everlog.upkeep.erasing.phrase import MAX_CHARACTERS

_MOST_LISTED = 20


def erase(
    text: str | None = None,
    /,
    *,
    ref: str | None = None,
    session: str | None = None,
    stdin: Flag = False,
    dry_run: Flag = False,
    json: AsJson = False,
    where: Where = HERE,
) -> int:
    """Destroy a text, a record or a session, with all that was derived from it. This cannot be undone.

    Args:
        text: Replace this wherever it is, in any case or spacing, and also inside longer words.
        ref: Destroy messages (billing#12-15), a note (note:ID), a file, or lines of one (topics/plan.md:10-20).
        session: Destroy every message of this session, and of its subagents.
        stdin: Read the text from standard input, which keeps it out of your shell's history.
        dry_run: Show what would go, and change nothing.
    """
    if stdin and text is not None:
        raise EverlogError("There is a text and also --stdin. Give only one of them.")
    if stdin:
        text = sys.stdin.read(MAX_CHARACTERS + 1).removeprefix("\ufeff")
        if "\ufffd" in text or "\0" in text:
            raise EverlogError("Standard input is not UTF-8, so it would match nothing. Send the text as UTF-8.")
    with where.opened() as (space, reader):
        if is_empty(space.store):
            raise EverlogError(
                f"There is no store at {space.store.location}, or nothing is in it yet. Check --store and --space."
            )
        if text is not None and not stdin and _is_ref(space, reader, text):
            raise EverlogError(
                "That is a ref. To erase its record, put --ref before it; to erase it as text, use --stdin."
            )
        receipt = erasure.erase(space, reader, text, ref=ref, session=session, dry_run=dry_run)
        if reader.is_person and not receipt.erased and (named := session or _session_of(ref)):
            visible_log(space, named, reader)  # A mistyped name must not pass for a session that is clean.
    if json:
        say_json(receipt)
    else:
        _show(receipt, sees_all=reader.is_person)
    return 1 if receipt.remaining and not dry_run else 0


def _is_ref(space: Space, reader: Reader, text: str) -> bool:
    try:
        fetch(space, text, reader)
    except EverlogError:
        return False
    return True


def _session_of(ref: str | None) -> str | None:
    return parsed.session if ref and isinstance(parsed := parse_ref(ref), MessageRef | ObservationRef) else None


def _show(receipt: erasure.Receipt, *, sees_all: bool) -> None:
    is_found = bool(receipt.erased or receipt.derived)
    _listed("Would erase from:" if receipt.dry_run else "Erased from:", receipt.erased)
    _listed("These are the sessions of its subagents:", receipt.subagents, most=sys.maxsize)
    if receipt.derived:
        say(f"Summaries, recalled copies and revisions{' that would go' * receipt.dry_run}: {receipt.derived:,}")
    if not is_found:
        say("Nothing matched." if sees_all else "Nothing matched, of what this audience may see.")
    _listed("Kept, and may say it in other words:", receipt.kept)
    _listed("Still in these imported files, which everlog never changes:", receipt.sources, most=sys.maxsize)
    _listed("Out of reach:" if receipt.dry_run else "NOT fully erased:", receipt.remaining, most=sys.maxsize)
    if receipt.follows_interruption:
        say("The erase before this one was interrupted. If it was for something else, run that again too.")
    if receipt.dry_run:
        say("Nothing was changed.")
    elif is_found and not receipt.remaining:
        say("Verified: it is gone from the logs, files and index. Other spaces, backups and exports are untouched.")


def _listed(title: str, rows: tuple[str, ...], most: int = _MOST_LISTED) -> None:
    if rows:
        say("\n  ".join([title, *rows[:most]]))
    if len(rows) > most:
        say(f"  and {len(rows) - most:,} more, which --json lists")
