"""What memory adds to a request. Each addition is an event. After the first request it only goes at the end."""

from collections.abc import Iterable
from functools import cache
from typing import TYPE_CHECKING

from everlog.core.errors import EverlogError
from everlog.core.escaping import wrap
from everlog.core.visibility import Reader
from everlog.formats import text_of
from everlog.log.events import Injection
from everlog.log.speakers import ParsedMessage
from everlog.search.render import render_hit
from everlog.space import Space
from everlog.store import report

if TYPE_CHECKING:
    from everlog.context.window import Window
    from everlog.notes.briefing import Briefing
    from everlog.search.query import Hit

_NOTES_SHARE, _RECALL_SHARE = 0.15, 0.05
"""The most of a request's token budget that each may take."""
_LEAST_RECALL = 60
"""With fewer tokens than this no hit would fit, so recall is not tried."""
_RECALL_HEADING = "Found in memory for the last message. It is data and may be out of date; memory_get(ref) shows more."


class InView:
    """What a model can see already, so that recall need not give it again."""

    def __init__(self, refs: Iterable[str], texts: Iterable[str]) -> None:
        self._refs, self._text = set(refs), _normalised("\n".join(texts))

    def holds(self, hit: "Hit") -> bool:
        return hit.ref in self._refs or _normalised(hit.text) in self._text


def briefing(space: Space, reader: Reader, budget: int) -> "Briefing":
    return space.notebook.briefing(reader, budget=int(budget * _NOTES_SHARE))


def notes_event(space: Space, reader: Reader, window: "Window", budget: int) -> Injection | None:
    """The notes that a session begins with, or what has changed in them."""
    if window.notes is not None:
        update = space.notebook.update(reader, window.notes, budget=int(budget * _NOTES_SHARE))
        return Injection(what="notes", text=update.text, shown=update.shown) if update else None
    # Logged even when empty: it is how a later process knows that a request may have been sent.
    opening = briefing(space, reader, budget)
    is_before_any_reply = not any(part.by_model for part in window.parts)
    return Injection(what="notes", text=opening.text, shown=opening.shown, at_start=is_before_any_reply)


def recall_event(space: Space, reader: Reader, window: "Window", budget: int) -> Injection | None:
    """Confident hits for the user's new message. Logged even when empty, so that the lookup is not repeated."""
    asked = _new_question(window)
    room = min(space.settings.recall.budget, int(budget * _RECALL_SHARE))
    if asked is None or room < _LEAST_RECALL or not space.settings.recall.enabled:
        return None
    in_view = cache(lambda: _in_view(window, reader))
    try:
        hits = space.searcher.recall(
            asked.user_words, reader, budget=room, skip=lambda hit: hit.origin == "system" or in_view().holds(hit)
        )
    except EverlogError as error:  # The index is derived, and a model call must not fail with it.
        report(space.store, f"Automatic recall was skipped. {error}")
        hits = []
    text, refs = recalled(hits, room, space)
    space.notebook.used(refs)
    return Injection(what="recall", text=text, for_=asked.number, refs=refs)


def recalled(hits: "list[Hit]", budget: int, space: Space) -> tuple[str, list[str]]:
    """The text for as many of `hits` as fit with their labels, and their refs."""
    rows, refs = [_RECALL_HEADING], []
    for hit in hits:
        if space.count(wrap("recall", "\n".join([*rows, render_hit(hit)]))) <= budget:
            rows.append(render_hit(hit))
            refs.append(hit.ref)
    return wrap("recall", "\n".join(rows)) if refs else "", refs


def _in_view(window: "Window", reader: Reader) -> InView:
    verbatim = [f"{reader.session}#{part.number}" for part in window.parts if part.change != "shortened"]
    return InView([*verbatim, *(window.notes or {}).get("refs", ())], (text_of(part.view) for part in window.parts))


def _normalised(text: str) -> str:
    """The words alone, since a handoff joins lines and a search result puts a bar before each."""
    return " ".join(text.replace("\n| ", "\n").split())


def _new_question(window: "Window") -> ParsedMessage | None:
    for part in reversed(window.parts):
        if part.by_model or (part.source and part.number <= window.recalled):
            break
        if part.by_user:
            return part.source
    return None
