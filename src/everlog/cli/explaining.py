"""`everlog explain` and `replay`: what the model was sent, and what a recorded run would cost."""

import shutil
from pathlib import Path

from everlog.admin import AdminMemory
from everlog.cli.common import DEFAULT_STORE, AsJson, Flag, StoreOptions, say, say_json
from everlog.context.explain import replay as replaying
from everlog.context.explain import step
from everlog.context.explain.timeline import CACHED_PRICE, FRESH_PRICE
from everlog.core.escaping import one_line
from everlog.integrations.importing.files import read_runs

_MAX_DIGEST_LINES = 12
_HEIGHT, _MARGIN = 8, 10
"""The chart's rows, and the columns that its labels take."""
_EIGHTHS = " ▁▂▃▄▅▆▇█"


def explain(
    session: str,
    /,
    *,
    at: int | None = None,
    request: Flag = False,
    json: AsJson = False,
    where: StoreOptions = DEFAULT_STORE,
) -> None:
    """Show the request at any step, and why each part was in it.

    Args:
        session: The session's id, or the start of it.
        at: The number of the message that the request followed. The default is the last.
        request: Print only the request, as JSON.
    """
    with where.open() as memory:
        found = step.explain(memory.inspect(session), at)
    if request or json:
        say_json(found.request if request else found)
        return
    session, status = found.session, found.status
    say(f"{session} after message #{found.at}: {status.tokens:,} of {status.window:,} tokens")
    if found.compacted_at is not None:
        say(f"Compaction {status.compactions} was made after #{found.compacted_at} ({found.compacted_because}).")
    if status.fullness > 1:
        say("No request was made at this step. One would have been compacted first.")
    say("\nIn the request")
    width = max((len(shown.ref or "") for shown in found.shown), default=0)
    for shown in found.shown:
        say(f"  {shown.ref or '':<{width}}  {shown.part:<9} {shown.tokens:>7,}  {shown.reason}")
        for each in shown.recalled:
            say(f"    {each.ref}: {each.reason}")
        say(f"  {'':<{width}}  {one_line(shown.text, 90)}")
    for gap in found.left_out:
        refs = f"{session}#{gap.first}" + f"-{gap.last}" * (gap.last > gap.first)
        say(
            f"\nLeft out: {refs}" + (". Of the digest's lines, these cite a ref among them:" if gap.replaced_by else "")
        )
        if hidden := gap.replaced_by[:-_MAX_DIGEST_LINES]:
            say(f"  … {len(hidden)} earlier lines")
        for line in gap.replaced_by[-_MAX_DIGEST_LINES:]:
            say(f"  {one_line(line, 110)}")
    say("\nAdd --request for the exact request. `everlog get REF` shows any message whole.")


def replay(file: Path, /, *, window: int = 16_000, json: AsJson = False, store: str | None = None) -> None:
    """Play a recorded run through a window, and show what it would cost.

    Args:
        file: A list of messages in any of the three formats, or a Claude Code or Codex transcript.
        window: The budget for each request, in tokens.
        store: Keep the replay in this store, to look into with `explain`. The default is a scratch folder.
    """
    results = []
    with AdminMemory.for_replay(store) as memory:
        for run in read_runs(file):
            settings = replaying.settings_for(run.format, window, str(file.resolve()))
            results.append(memory.replay(settings, run.events))
            if not json:
                _print_replay(file.name, results[-1], store)
    if json:
        say_json(results)


def _print_replay(name: str, result: replaying.Replay, store: str | None) -> None:
    say(f"{name}: {result.messages:,} {result.format} messages and {len(result.requests):,} model calls\n")
    if not result.requests:
        return
    say("\n".join(_chart(result)))
    whole = result.requests[-1].whole_history
    say(f"\n  Largest request   {result.largest:,} of {result.window:,} tokens; the whole history reached {whole:,}")
    say(f"  Compactions       {result.compactions:,}")
    say(f"  Cache reuse       {result.cache_reuse:.0%} of the tokens sent")
    prices = f"cached tokens at {CACHED_PRICE}x, new ones at {FRESH_PRICE}x"
    say(f"  Input cost        {result.cost:.0%} of sending everything ({prices})\n")
    if store:
        say(f"  Look at any step: everlog explain {result.session} --at N --store {store}\n")


def _chart(result: replaying.Replay) -> list[str]:
    """Request size over time. Where a column stands for several calls it shows the last, or a compacted one."""
    requests = result.requests
    width = min(len(requests), max(shutil.get_terminal_size().columns - _MARGIN - 2, 20))
    spans = [requests[at * len(requests) // width : (at + 1) * len(requests) // width] for at in range(width)]
    columns = [max(reversed(span), key=lambda request: request.is_compacted) for span in spans]
    heights = [max(1, round(request.tokens / result.window * _HEIGHT * 8)) for request in columns]
    labels = {_HEIGHT - 1: f"{result.window:,} ┤", _HEIGHT // 2 - 1: f"{result.window // 2:,} ┤"}
    rows = [
        f"{labels.get(row, '│'):>{_MARGIN}}" + "".join(_EIGHTHS[min(max(height - row * 8, 0), 8)] for height in heights)
        for row in reversed(range(_HEIGHT))
    ]
    axis = f"{'0 └':>{_MARGIN}}" + "".join("▲" if request.is_compacted else "─" for request in columns)
    return [*rows, axis, f"{'':>{_MARGIN}}tokens in calls 1 to {len(requests):,}, under the window; ▲ is a compaction"]
