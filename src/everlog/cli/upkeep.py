"""`everlog status`, `erase`, `export` and `spaces`"""

import sys
from contextlib import closing, redirect_stdout
from dataclasses import asdict
from functools import partial
from pathlib import Path

from everlog.admin import AdminMemory
from everlog.cli.browsing import say_sessions
from everlog.cli.common import DEFAULT_STORE, AsJson, Flag, StoreOption, StoreOptions, say, say_json
from everlog.core.errors import EverlogError, NotFoundError, warn
from everlog.core.escaping import one_line
from everlog.core.times import to_minute
from everlog.core.visibility import Reader
from everlog.integrations.hosts.hooks.failure_log import failures
from everlog.store import is_empty, open_store
from everlog.upkeep.archive import exporting
from everlog.upkeep.erasing import erasure
from everlog.upkeep.erasing.phrase import MAX_CHARACTERS
from everlog.upkeep.overview import Overview

_MAX_FAILURES = 5
_MAX_LISTED = 20


def status(*, check: Flag = False, json: AsJson = False, where: StoreOptions = DEFAULT_STORE) -> int:
    """Show what the store holds, and what is due.

    Args:
        check: Read every log and file, and exit with 1 if any is damaged.
    """
    with where.open() as memory:
        if check and not memory.reader.is_person:
            raise EverlogError("--check reads and names local records too. Run it without --audience.")
        faults = memory.check() if check else []
        skipped = memory.skipped() if check else []
        # What is damaged cannot be measured.
        found = Overview(location=memory.store.location, problems=tuple(faults)) if faults else memory.overview()
        verdict = f"Every {'other ' * bool(skipped)}log and file was read, and none is damaged."
        if check and is_empty(memory.store):
            verdict = "There is nothing here to check. If there should be, check --store and --space."
        failed = failures(memory.store) if memory.reader.is_person else []
    if json:
        say_json(asdict(found) | {"failed_hooks": failed, "skipped": skipped})
        return 1 if faults else 0
    say(found.location)
    if found.layers:
        _show(memory, found)
    if failed:
        say(f"\nHooks that failed in the last week: {len(failed):,}")
    for each in failed[:_MAX_FAILURES]:
        say(f"  {to_minute(each.at)}  {each.host} {each.event}: {one_line(each.message, 200)}")
    if skipped:
        say("\n  ".join(["\nNot read", *skipped]))
    if found.problems:
        say("\n  ".join(["\nProblems", *found.problems]))
    if check and not faults:
        say(f"\n{verdict}")
    return 1 if faults else 0


def _show(memory: AdminMemory, found: Overview) -> None:
    say()
    for layer in found.layers:
        size = ", ".join(f"{what}: {count:,}" for what, count in layer.size.items())
        rows = filter(None, (size, layer.policy, layer.due and f"Due: {layer.due}"))
        say(f"{layer.name:<11}" + f"\n{'':<11}".join(rows))
    if found.spend:
        say(f"{'model':<11}{found.spend}")
    if not found.sessions:
        say("\nThere are no sessions yet. `everlog import` brings some in, and `everlog setup` connects an agent.")
        return
    say("\nLatest sessions")
    say_sessions(memory, found.sessions)


def erase(
    text: str | None = None,
    /,
    *,
    ref: str | None = None,
    session: str | None = None,
    everything: Flag = False,
    yes: Flag = False,
    stdin: Flag = False,
    dry_run: Flag = False,
    json: AsJson = False,
    where: StoreOptions = DEFAULT_STORE,
) -> int:
    """Destroy a text, a record, a session or a space, with all that was derived from it. This cannot be undone.

    Args:
        text: Replace this wherever it is, in any case or spacing, and also inside longer words.
        ref: Destroy messages (billing#12-15), a note (note:ID), a file, or lines of one (topics/plan.md:10-20).
        session: Destroy every message of this session, and of its subagents.
        everything: Destroy all that everlog wrote in the space. It asks first.
        yes: Do not ask.
        stdin: Read the text from standard input, which keeps it out of your shell's history.
        dry_run: Show what would go, and change nothing.
    """
    if stdin and text is not None:
        raise EverlogError("There is a text and also --stdin. Give only one of them.")
    text = _read_stdin() if stdin else text
    with where.open() as memory:
        has_nothing = not memory.store.contents(bool)[0] if everything else is_empty(memory.store)
        if has_nothing:
            raise EverlogError(
                f"There is no store at {memory.store.location}, or nothing is in it yet. Check --store and --space."
            )
        attempt = partial(memory.try_erase, text, ref=ref, session=session, everything=everything)
        if everything and not (yes or dry_run):
            _confirm(attempt(dry_run=True), memory.store.location)
        if text is not None and not stdin and _is_ref(memory, text):
            raise EverlogError(
                "That is a ref. To erase its record, put --ref before it; to erase it as text, use --stdin."
            )
        receipt = attempt(dry_run=dry_run)
    if json:
        say_json(receipt)
    if receipt.not_found and not (receipt.follows_interruption or receipt.remaining):
        raise NotFoundError(f"Nothing matched. {receipt.not_found}")  # A mistyped name must not pass for a clean one.
    if everything and not json:
        _show_space_receipt(receipt)
    elif not json:
        _show_receipt(receipt, sees_all=memory.reader.is_person)
    return 1 if receipt.remaining and not dry_run else 0


def _read_stdin() -> str:
    text = sys.stdin.read(MAX_CHARACTERS + 1).removeprefix("\ufeff")
    if "\ufffd" in text or "\0" in text:
        raise EverlogError("Standard input is not UTF-8, so it would match nothing. Send the text as UTF-8.")
    return text


def _confirm(planned: erasure.Receipt, location: str) -> None:
    with redirect_stdout(sys.stderr):  # Standard output may be for --json.
        _show_space_receipt(planned)
        say(f"Erase all that everlog wrote in {location}? This cannot be undone. Type yes to go on.")
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise EverlogError("Nothing was erased. Answer yes, or add --yes.")


def _show_space_receipt(receipt: erasure.Receipt) -> None:
    _say_list("Would erase:" if receipt.dry_run else "Erased:", receipt.erased)
    _say_list("These stay:", receipt.kept)
    _say_list("So do these imported files, which everlog never changes:", receipt.sources)
    _say_list("NOT fully erased:", receipt.remaining)
    if not (receipt.dry_run or receipt.remaining):
        say("Verified: nothing that everlog wrote is left in the space. Backups and exports are not reached.")


def _is_ref(memory: AdminMemory, text: str) -> bool:
    try:
        memory.get(text)
    except EverlogError:
        return False
    return True


def _show_receipt(receipt: erasure.Receipt, *, sees_all: bool) -> None:
    is_found = bool(receipt.erased or receipt.derived)
    _say_list("Would erase from:" if receipt.dry_run else "Erased from:", receipt.erased)
    _say_list("These are the sessions of its subagents:", receipt.subagents, most=sys.maxsize)
    if receipt.derived:
        say(f"Summaries, recalled copies and revisions{' that would go' * receipt.dry_run}: {receipt.derived:,}")
    if receipt.not_found:
        say(receipt.not_found)
    elif not is_found and not receipt.remaining:
        say("Nothing matched." if sees_all else "Nothing matched, of what this audience may see.")
    _say_list("Kept, and may say it in other words:", receipt.kept)
    _say_list("Still in these imported files, which everlog never changes:", receipt.sources, most=sys.maxsize)
    _say_list("Out of reach:" if receipt.dry_run else "NOT fully erased:", receipt.remaining, most=sys.maxsize)
    _say_list("These may hold it in a form that cannot be searched. Check them yourself:", receipt.unsearched)
    if receipt.follows_interruption:
        say("The erase before this one was interrupted. If it was for something else, run that again too.")
    if receipt.dry_run:
        say("Nothing was changed.")
    elif is_found and not receipt.remaining:
        say(f"Verified{', but for those' * bool(receipt.unsearched)}: it is gone from the logs, files and index.")
        say("Not searched: images, compressed or encrypted data, git's history, other spaces, backups and exports.")


def _say_list(title: str, rows: tuple[str, ...], most: int = _MAX_LISTED) -> None:
    if rows:
        say("\n  ".join([title, *rows[:most]]))
    if len(rows) > most:
        say(f"  and {len(rows) - most:,} more, which --json lists")


def export(path: Path, /, *, json: AsJson = False, where: StoreOptions = DEFAULT_STORE) -> int:
    """Write a space to one archive, which `everlog import` restores.

    By default it holds everything word for word, with any secrets in the logs. With `--audience private` or
    `--audience shared` it holds only what that audience may see, and secrets are masked.

    Args:
        path: The ZIP file to write, such as memory.zip.
    """
    # It needs only the store, so it still works when everlog.toml is broken.
    with closing(open_store(where.store, where.space)) as store:
        done = exporting.export(store, Reader(where.audience), path.expanduser())
    if json:
        say_json(done)
        return 1 if done.left_out else 0
    say(f"Wrote {done.path}. Sessions: {done.sessions:,}. Messages: {done.messages:,}. Files: {done.files:,}.")
    if done.is_masked:
        say(f"It holds only what a {done.audience} audience may see, with recognised secrets masked.")
    else:
        say("It holds everything, local records and secrets included. For a masked copy, add --audience private.")
    for problem in done.left_out:
        say(f"Left out: {problem}")
    return 1 if done.left_out else 0


def spaces(*, store: StoreOption = None, json: AsJson = False) -> None:
    """List the store's tenants, one name a line."""
    with closing(open_store(store)) as opened:
        names = opened.spaces()
    if json:
        say_json(names)
    elif names:
        say("\n".join(names))
    else:
        warn(f"There are no spaces in {opened.location}. The first write with --space makes one.")
