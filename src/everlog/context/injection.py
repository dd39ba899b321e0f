"""What memory adds to a request. Each addition is an event. After the first request it only goes at the end."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING

from everlog.core.errors import EverlogError
from everlog.core.visibility import Reader
from everlog.formats import text_of
from everlog.log.events import Injection
from everlog.log.speakers import ParsedMessage
from everlog.search.render import render_recall
from everlog.space import Space
from everlog.store import report

if TYPE_CHECKING:
    from everlog.context.window import Window
    from everlog.notes.briefing import Briefing
    from everlog.search.query import Hit

_NOTES_SHARE, _LIFE_SHARE, _RECALL_SHARE = 0.15, 0.1, 0.05
"""The most of a request's token budget that each may take."""
_LEAST_RECALL = 60
"""With fewer tokens than this no hit would fit, so recall is not tried."""


class InView:
    """What a model can see already, so that recall need not give it again."""

    def __init__(self, refs: Iterable[str], texts: Iterable[str]) -> None:
        self._refs, self._text = set(refs), _normalised("\n".join(texts))

    def holds(self, hit: "Hit") -> bool:
        return hit.ref in self._refs or _normalised(hit.text) in self._text


def briefing(space: Space, reader: Reader, budget: int) -> "Briefing":
    notes = space.notebook.briefing(reader, budget=int(budget * _NOTES_SHARE))
    return replace(notes, text="\n".join(filter(None, (space.life(reader, int(budget * _LIFE_SHARE)), notes.text))))


def notes_event(space: Space, reader: Reader, window: "Window", budget: int) -> Injection | None:
    """The notes that a session begins with, or what has changed in them."""
    if window.notes is not None:
        room, is_new_turn = int(budget * _NOTES_SHARE), window.parts[-1].by_user
        update = space.notebook.update(reader, window.notes, budget=room, lists_files=is_new_turn)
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
        hits = space.recall(
            asked.user_words,
            reader,
            budget=room,
            skip=lambda hit: in_view().holds(hit),
            speaker=asked.event.speaker,
            sees_session=not window.cycle,
        )
    except EverlogError as error:  # The index is derived, and a model call must not fail with it.
        report(space.store, f"Automatic recall was skipped. {error}")
        hits = []
    space.notebook.used(hit.ref for hit in hits)
    return replace(recalled(hits), for_=asked.number)


def recalled(hits: "list[Hit]") -> Injection:
    if not hits:
        return Injection(what="recall", text="", refs=[])
    from everlog.search.recall.lookup import reason_for

    refs, reasons = [hit.ref for hit in hits], list(map(reason_for, hits))
    return Injection(what="recall", text=render_recall(hits), refs=refs, reasons=reasons)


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
