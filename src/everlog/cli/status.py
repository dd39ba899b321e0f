"""`everlog status`"""

from dataclasses import asdict

from everlog.cli.common import HERE, AsJson, Flag, Where, say, say_json
from everlog.errors import EverlogError
from everlog.integrations.hosts.hooks.failure_log import failures
from everlog.quoting import one_line
from everlog.store import is_empty
from everlog.times import to_minute
from everlog.upkeep import check as checking
from everlog.upkeep.overview import Overview, overview

_MOST_FAILURES = 5


def status(*, check: Flag = False, json: AsJson = False, where: Where = HERE) -> int:
    """Show what the store holds, and what is due.

    Args:
        check: Read every log and file, and exit with 1 if any is damaged.
    """
    with where.opened() as (space, reader):
        if check and not reader.is_person:
            raise EverlogError("--check reads and names local records too. Run it without --audience.")
        faults = checking.check(space) if check else []
        # What is damaged cannot be measured.
        found = Overview(location=space.store.location, problems=tuple(faults)) if faults else overview(space, reader)
        verdict = "Every log and file was read, and none is damaged."
        if check and is_empty(space.store):
            verdict = "There is nothing here to check. If there should be, check --store and --space."
        failed = failures(space.store) if reader.is_person else []
    if json:
        say_json(asdict(found) | {"failed_hooks": failed})
        return 1 if faults else 0
    say(found.location)
    if found.layers:
        _show(found)
    if failed:
        say(f"\nHooks that failed in the last week: {len(failed):,}")
    for each in failed[:_MOST_FAILURES]:
        say(f"  {to_minute(each.at)}  {each.host} {each.event}: {one_line(each.message, 200)}")
    if found.problems:
        say("\n  ".join(["\nProblems", *found.problems]))
    if check and not faults:
        say(f"\n{verdict}")
    return 1 if faults else 0


def _show(found: Overview) -> None:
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
    for each in found.sessions:
        scope = "".join(f", {what} {name}" for what, name in (("project", each.project), ("agent", each.agent)) if name)
        say(f"  {to_minute(each.last_at)}  {each.id} (messages: {each.messages:,}{scope})")
