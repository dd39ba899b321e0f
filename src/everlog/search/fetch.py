"""Follows a ref into a session's log, and cuts any excerpt into pages."""

import re
from dataclasses import asdict, replace
from functools import partial

from everlog import formats
from everlog.core.errors import EverlogError, NotFoundError
from everlog.core.escaping import one_line
from everlog.core.records import Attachment, Excerpt
from everlog.core.refs import MessageRef, ObservationRef
from everlog.core.visibility import Reader
from everlog.formats.attachments import attachments
from everlog.formats.mapping import redact_value
from everlog.log.events import Message, Observation, Tombstone
from everlog.log.lives import is_life
from everlog.log.session_log import Log, SessionLog
from everlog.models.tokens import Count
from everlog.store import Store

MAX_STRETCH = 200
"""The most messages that one ref, or one side of `around`, may cover."""
_MOST_CHARACTERS_A_TOKEN = 6
_LINE_START = r"(?<![^\n\r\v\f\x85\u2028\u2029])"
_LIKE_A_LABEL = re.compile(
    rf"{_LINE_START}(?=[^\w\n\[]{{0,20}}\[.{{0,300}}#\d+\W{{1,9}}(?:user|assistant|tool|system)\b)", re.I
)
"""In a stretch of messages, a line that could pass for the start of another gets a bar."""


def fetch(store: Store, ref: MessageRef | ObservationRef, reader: Reader, around: int = 0) -> Excerpt:
    """All that `ref` stands for, as `reader` may see it, with `around` messages on each side."""
    if isinstance(ref, MessageRef):
        return _messages(SessionLog(store, ref.session), ref, reader, around)
    return _observation(
        Log(store, ref.session) if is_life(ref.session) else SessionLog(store, ref.session), ref, reader
    )


def paged(excerpt: Excerpt, offset: int, budget: int | None, count: Count) -> Excerpt:
    """The text from character `offset`, within `budget` tokens. Put together, the pages are the whole text."""
    text = excerpt.text
    if type(offset) is not int or not 0 <= offset <= len(text):
        raise EverlogError(f"{excerpt.ref} has {len(text):,} characters. Pass an offset from 0 to that.")
    if budget is not None and (type(budget) is not int or budget < 1):
        raise EverlogError(f"`budget` is {budget!r}. Pass a number of tokens, 1 or more.")
    end = len(text) if budget is None else min(len(text), offset + budget * _MOST_CHARACTERS_A_TOKEN)
    while budget and end - offset > 1 and (tokens := count(text[offset:end])) > budget:
        end = offset + max(1, (end - offset) * budget // tokens * 19 // 20)
    if end < len(text):
        end = text.rfind("\n", (offset + end) // 2, end) + 1 or end
    page = replace(excerpt, text=text[offset:end], offset=offset, next_offset=end if end < len(text) else None)
    return replace(page, attachments=()) if offset else page


def _messages(log: SessionLog, ref: MessageRef, reader: Reader, around: int) -> Excerpt:
    last = ref.last or ref.first
    if not 0 <= last - ref.first < MAX_STRETCH:
        raise EverlogError(f"{ref} runs backwards or is too long. Ask for at most {MAX_STRETCH} messages at a time.")
    events = {
        event.number: event
        for event in log.between(ref.first - around, last + around)
        if isinstance(event, Message) and reader.may_see(event.privacy, session=log.session)
    }
    found = {number: _excerpt(log, event, reader) for number, event in events.items()}
    inside = [found.pop(number) for number in range(ref.first, last + 1) if number in found]
    if not inside:
        raise NotFoundError(f"There is no message {ref}. Search for its words to find the right ref.")
    if ref.last is None:
        attached = tuple(_shown(log, each, reader) for each in attachments(events[ref.first].message))
        return replace(inside[0], neighbours=tuple(found.values()), attachments=attached)
    text = "\n".join(f"[{each.ref} {each.role}]\n{_LIKE_A_LABEL.sub('| ', each.text)}" for each in inside)
    return Excerpt(ref=str(ref), text=text, at=inside[0].at, neighbours=tuple(found.values()))


def _excerpt(log: SessionLog, event: Message, reader: Reader) -> Excerpt:
    view = event.view
    speaker = event.speaker
    return Excerpt(
        ref=log.ref(event.number),
        text=reader.shown(formats.text_of(view), session=log.session),
        at=event.at,
        role=view.role,
        speaker=one_line(reader.shown(speaker, session=log.session), 80) if speaker else None,
        remarks=("This message was erased.",) if event.erased else (),
    )


def _shown(log: SessionLog, attachment: Attachment, reader: Reader) -> Attachment:
    """Secrets are masked in its name, and in its data if that is plain text."""
    shown = partial(reader.shown, session=log.session)
    return Attachment(**redact_value(asdict(attachment), "", shown))


def _observation(log: Log, ref: ObservationRef, reader: Reader) -> Excerpt:
    event = log.event(ref.seq)
    is_summary = isinstance(event, Observation) or (isinstance(event, Tombstone) and event.was(Observation))
    if event is None or not is_summary or not reader.may_see(event.privacy, session=ref.session):
        raise NotFoundError(f"There is no observation {ref}. Search for its words to find the right ref.")
    if not isinstance(event, Observation):
        return Excerpt(ref=str(ref), text="", at=event.at, remarks=("This summary was erased.",))
    text, remark = (
        reader.shown(event.text, session=ref.session),
        "A model wrote this. Its refs lead to the exact words.",
    )
    return Excerpt(ref=str(ref), text=text, at=event.at, remarks=(remark,))
