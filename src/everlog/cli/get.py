"""`everlog get`"""

import sys
from textwrap import indent

from everlog.cli.common import HERE, AsJson, Flag, Where, say, say_json
from everlog.notes import Change
from everlog.quoting import printable
from everlog.records import Excerpt
from everlog.times import to_minute


def get(
    ref: str,
    /,
    *,
    offset: int = 0,
    budget: int | None = None,
    around: int = 0,
    history: Flag = False,
    json: AsJson = False,
    where: Where = HERE,
) -> None:
    """Show what a ref stands for. The text goes to standard output, and its label to standard error.

    Args:
        ref: A message (billing#12, billing#12-15), a note (note:ID) or a file (topics/plan.md:10-20).
        offset: Start at this character.
        budget: Stop after about this many tokens.
        around: Also show this many messages on each side.
        history: Show a note's earlier texts, and what happened to it.
    """
    with where.open() as memory:
        if history:
            return _show_history(memory.history(ref), json)
        excerpt = memory.get(ref, offset=offset, budget=budget, around=around)
    if json:
        return say_json(excerpt)
    for each in sorted([excerpt, *excerpt.neighbours], key=_number) if excerpt.neighbours else [excerpt]:
        when = to_minute(each.at) if each.at else None
        _aside("  ".join(filter(None, (each.ref, when, each.role, each.speaker))))
        say(each.text)
        for remark in each.remarks:
            _aside(remark)
    if excerpt.next_offset is not None:
        _aside(f"There is more: add --offset {excerpt.next_offset}")
    return None


def _show_history(changes: list[Change], json: bool) -> None:
    if json:
        return say_json(changes)
    for change in changes:
        source = f", from {change.source}" if change.source else ""
        say(f"{to_minute(change.at)}  {change.ref} {change.action} by {change.by}{source}")
        for text in filter(None, (change.text, change.why and f"Why: {change.why}")):
            say(indent(text, "    "))
    return None


def _number(excerpt: Excerpt) -> int:
    return int(excerpt.ref.rpartition("#")[2].partition("-")[0])


def _aside(text: str) -> None:
    sys.stdout.flush()
    print(printable(text), file=sys.stderr)
