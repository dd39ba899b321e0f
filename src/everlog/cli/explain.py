"""`everlog explain`"""

from everlog.cli.common import HERE, AsJson, Flag, Where, say, say_json
from everlog.explaining import explain as explaining
from everlog.quoting import one_line

_CITATIONS = 12


def explain(
    session: str, /, *, at: int | None = None, request: Flag = False, json: AsJson = False, where: Where = HERE
) -> None:
    """Show the request at any step, and why each part was in it.

    Args:
        session: The session's id.
        at: The number of the message that the request followed. The default is the last.
        request: Print only the request, as JSON.
    """
    with where.opened() as (space, reader):
        found = explaining.explain(space, session, reader, at)
    if request or json:
        say_json(found.request if request else found)
        return
    status = found.status
    say(f"{session} after message #{found.at}: {status.tokens:,} of {status.window:,} tokens")
    if found.compacted_at is not None:
        say(f"Compaction {status.compactions} was made after #{found.compacted_at} ({found.compacted_because}).")
    if status.fullness > 1:
        say("No request was made at this step. One would have been compacted first.")
    say("\nIn the request")
    width = max((len(shown.ref or "") for shown in found.shown), default=0)
    for shown in found.shown:
        say(f"  {shown.ref or '':<{width}}  {shown.part:<9} {shown.tokens:>7,}  {shown.reason}")
        say(f"  {'':<{width}}  {one_line(shown.text, 90)}")
    for gap in found.left_out:
        stretch = f"{session}#{gap.first}" + f"-{gap.last}" * (gap.last > gap.first)
        say(f"\nLeft out: {stretch}" + (", for which the digest has" if gap.replaced_by else ""))
        if hidden := gap.replaced_by[:-_CITATIONS]:
            say(f"  … {len(hidden)} earlier lines")
        for line in gap.replaced_by[-_CITATIONS:]:
            say(f"  {one_line(line, 110)}")
    say("\nAdd --request for the exact request. `everlog get REF` shows any message whole.")
