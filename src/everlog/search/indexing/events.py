"""Which words of a log's events can be found, and whose words they are."""

import re
from collections.abc import Iterator

from everlog import formats
from everlog.formats import View
from everlog.log import OWN_TOOL, view_of
from everlog.masking import mask
from everlog.quoting import after_wrapped, is_wrapped, one_line
from everlog.records import Entry, Event, Origin, Role
from everlog.refs import MessageRef, ObservationRef

_OWN_ANSWER = re.compile(
    r"<everlog-|(?:Remembered as |Kept as history only \(|Forgot )note:|No match\. Try other words, or exact"
    r"|\A(?:Nothing is due\.\Z|Wrote (?:memory|topics|state)/.*\.\Z|Error: .*memory_)"
)
"""Other products have tools of the same names, so under a bare name only the answer tells whose tool it was."""
_BARE = "bare:"
"""Goes before the id of a call under such a name."""


def entries_of(session: str, event: Event, own_calls: set[str]) -> Iterator[tuple[Entry, int]]:
    """Each searchable part of `event`, masked, with its offset in the message's text.

    `own_calls` holds the ids of calls to everlog's tools that await a result, and is kept up to date.
    """
    if event.erased:
        return
    if event.kind == "observation" and isinstance(text := event.body.get("text"), str):
        ref = str(ObservationRef(session, event.head.seq))
        yield (
            Entry(
                ref=ref,
                text=mask(text),
                kind="observation",
                at=event.at,
                origin="agent",
                privacy=event.privacy,
                session=session,
            ),
            0,
        )
    if event.kind != "message" or event.origin == "everlog":
        return
    speaker = event.body.get("speaker")
    offset = 0
    for text, role, origin in _parts(view_of(event), event.origin, own_calls):
        masked = mask(text)
        words = after_wrapped(masked) if origin == "user" else masked
        if origin != "everlog" and words.strip() and not is_wrapped(words):
            entry = Entry(
                ref=str(MessageRef(session, event.head.messages)),
                text=words,
                kind="message",
                at=event.at,
                origin=origin,
                privacy=event.privacy,
                role=role,
                speaker=one_line(mask(speaker), 80) if isinstance(speaker, str) else None,
                session=session,
            )
            yield entry, offset + len(masked) - len(words)
        offset += len(masked) + bool(masked)


def _parts(view: View, origin: Origin, own_calls: set[str]) -> Iterator[tuple[str, Role, Origin]]:
    """The parts of `formats.text_of`, in its order. What passes to or from everlog's tools has everlog's origin."""
    yield view.thinking, "assistant", "agent"
    for result in view.results:
        is_own = result.call_id in own_calls or (
            _BARE + result.call_id in own_calls and _OWN_ANSWER.search(result.text)
        )
        yield result.text, "tool", "everlog" if is_own else "tool"
        own_calls -= {result.call_id, _BARE + result.call_id}
    yield (view.text, "user", "user") if view.role == "tool" and view.results else (view.text, view.role, origin)
    yield view.material, view.role, "tool"
    for call in view.calls:
        own_calls -= {call.id, _BARE + call.id}
        if name := OWN_TOOL.fullmatch(call.name):
            own_calls.add(call.id if name["server"] else _BARE + call.id)
        yield formats.text_of(View("assistant", calls=(call,))), "assistant", "everlog" if name else "agent"
