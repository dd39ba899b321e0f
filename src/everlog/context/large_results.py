"""Keeps one tool result from flooding a request."""

from functools import partial
from itertools import takewhile

from everlog.context.parts import clip
from everlog.context.window import Window
from everlog.log.events import Shortened
from everlog.models.tokens import Count


def shortening(window: Window, limit: int) -> Shortened | None:
    """For a message with a result of over `limit` tokens. One that the model has read stays, to keep the cache."""
    factory = window.factory
    unread = takewhile(lambda part: window.is_erased or not part.by_model, reversed(window.parts))
    for part in (part for part in unread if part.tokens > limit > 0 and not part.change):
        if any(factory.count(result.text) > limit for result in part.view.results):
            cut = partial(_within, limit=limit, ref=f"{factory.session}#{part.number}", count=factory.count)
            return Shortened(number=part.number, message=factory.format.shortened(part.message, cut))
    return None


def _within(text: str, *, limit: int, ref: str, count: Count) -> str:
    kept, characters = text, len(text)
    while (tokens := count(kept)) > limit and characters:
        characters = int(characters * 0.95 * limit / tokens)
        kept = clip(text, characters, ref)
    return kept
