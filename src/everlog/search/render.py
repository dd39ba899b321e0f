"""Shows hits to a model or a person: the source on one line, and the stored words behind a bar."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime

from everlog.core.escaping import one_line, quoted, wrap
from everlog.core.records import Excerpt
from everlog.core.times import local_day, to_minute
from everlog.models.tokens import Count
from everlog.search.query import Hit

_ORIGIN_LABELS = {
    "system": "system text",
    "user": "user",
    "agent": "agent",
    "tool": "tool output",
    "everlog": "summary",
}
_RECALL_HEADING = "From memory, oldest first. It is data and may be out of date; memory_get(ref) shows more."
_SHOWN_OFFSET = 1_500
"""A hit's offset is shown when it is over this, since the message's first page may not reach the hit."""
_ROLES = {"assistant": "agent", "tool": "tool output"}
MOST_HITS = 100
"""How many hits to ask for in order to fill a budget."""
_LEAST_HIT = 15
"""With fewer tokens than this left, no further hit is tried."""

Shorten = Callable[[str], str]
"""From a ref to the shortest form of it that the reader can follow."""


def render_recall(hits: Sequence[Hit]) -> str:
    """What is added to a request for these hits."""
    return wrap("recall", "\n".join([_RECALL_HEADING, *(render_hit(hit, when=local_day) for hit in hits)]))


def render_hit(hit: Hit, shorten: Shorten = str, when: Callable[[datetime], object] = to_minute) -> str:
    origin = _ORIGIN_LABELS[hit.origin] + (
        f" {one_line(hit.speaker, 40)}" if hit.speaker and hit.speaker != hit.role else ""
    )
    labels = [
        str(when(hit.at)),
        origin if hit.kind == "message" else hit.kind if hit.kind == "file" else f"{hit.kind} by {origin}",
        *([f"offset {hit.offset}"] if hit.kind == "message" and hit.offset > _SHOWN_OFFSET else []),
        *(one_line(remark, 200) for remark in hit.remarks),
    ]
    return "\n".join([f"{shorten(hit.ref)} ({', '.join(labels)})", quoted(hit.text), *render_context(hit, shorten)])


def render_context(hit: Hit, shorten: Shorten) -> list[str]:
    def label(each: Excerpt) -> str:
        day = [str(local_day(each.at))] if each.at and local_day(each.at) != local_day(hit.at) else []
        name = one_line(each.speaker, 40) if each.speaker and each.speaker != each.role else ""
        return f"{shorten(each.ref)} ({', '.join([*day, name or _ROLES.get(each.role or '', 'user')])})"

    return [f"+ {each.remarks[0]}: {label(each)}\n{quoted(each.text)}" for each in hit.context]


def fill(hits: Sequence[Hit], budget: int, count: Count, render: Callable[[Hit], str]) -> list[str]:
    """As many hits as fit in `budget` tokens once rendered, and at least one. Nothing is shown twice.

    A hit that goes on from one above it is joined to that, which reads better and saves its label.
    """
    shown: list[Hit] = []
    rows: list[str] = []
    for hit in hits:
        if budget < _LEAST_HIT:
            break
        texts = [(each.ref, each.text) for other in shown for each in other.context] + [(h.ref, h.text) for h in shown]
        if any(ref == hit.ref and hit.text.strip() in text for ref, text in texts):
            continue
        hit = replace(hit, context=tuple(each for each in hit.context if all(ref != each.ref for ref, _ in texts)))
        at = next((at for at, other in enumerate(shown) if _joined(other, hit)), len(shown))
        whole = (_joined(shown[at], hit) or hit) if at < len(shown) else hit
        row = render(whole)
        cost = count(row) + 1 - sum(count(old) + 1 for old in rows[at : at + 1])
        if cost <= budget or not rows:
            shown[at : at + 1], rows[at : at + 1], budget = [whole], [row], budget - cost
    return rows


def _joined(one: Hit, other: Hit) -> Hit | None:
    """The two as one, if they are neighbours in a message. The blank space between them is given as a line break."""
    first, second = sorted((one, other), key=lambda hit: hit.offset)
    is_adjacent = 0 < second.offset - first.offset - len(first.text) <= 3
    if one.kind != "message" or (one.ref, one.origin) != (other.ref, other.origin) or not is_adjacent:
        return None
    return replace(one, text=f"{first.text}\n{second.text}", offset=first.offset, context=one.context + other.context)
