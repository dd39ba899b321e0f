"""The model proposes notes. Each is kept only if the log shows the user or the agent saying it."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import islice
from typing import get_args

from everlog import formats
from everlog.condense import checks
from everlog.condense.batches import Batch, cut_middle
from everlog.condense.checks import RejectedError
from everlog.condense.client import ModelClient
from everlog.condense.cursor import Cursor
from everlog.core.errors import BusyError, EverlogError, warn
from everlog.core.escaping import one_line, quoted
from everlog.core.masking import mask
from everlog.core.visibility import Reader
from everlog.log.events import Injection, Message
from everlog.log.session_log import SessionLog
from everlog.log.space_logs import EraseBegun, erasure_log
from everlog.log.speakers import ParsedMessage, parse_all
from everlog.notes import evidence
from everlog.notes.note import Note, NoteKind
from everlog.notes.notebook import Notebook
from everlog.notes.similarity import overlap, plain, subject
from everlog.store import Store

_MAX_PROPOSALS = 5
_ANSWER_TOKENS = 600
_NOTE_CHARACTERS = 500
_INPUT_PER_NOTE = 400
"""The model is shown one of the present notes for this many tokens of its input limit."""
_ROUTINE, _ROUTINE_MESSAGES = 5, 1_000
"""A message that recurs word for word this often, within this many messages, was sent by a program."""
_REPEAT_OVERLAP = 0.6
"""Two texts that share this much of their words count as one statement."""


@dataclass(frozen=True, slots=True)
class _Proposal:
    text: str
    quote: str
    kind: str | None
    key: str | None
    replaces: str | None


def distil(notebook: Notebook, cursor: Cursor, client: ModelClient, batch: Batch) -> None:
    """The model gets only what the user and the agent said, so no tool output can ask to become a note."""
    reader, said = Reader.of(cursor.log.session, cursor.settings), _spoken_messages(batch)
    notes = [note for note in notebook.notes(reader, archived=True) if note.applies_to(reader)] if said else []
    try:
        current = [note for note in notes if note.state == "current" and client.reader.may_see(note.privacy)]
        material = _material(said, _closest(current, said)[: client.settings.input_tokens // _INPUT_PER_NOTE], batch)
        proposals = client.ask("distil", material, _ANSWER_TOKENS, _proposals) if said else []
    except RejectedError as error:
        warn(f"The model's notes on {cursor.log.ref(batch.first)}-{batch.last} were rejected, as {error}.")
        return cursor.job_done("distil", batch.first, batch.last, str(error))
    outcomes: Counter[str] = Counter()
    # An erase comes wholly before these notes, and is noticed, or wholly after them, and finds them.
    with cursor.log.store.lock("erase") if proposals else nullcontext():
        cursor.catch_up()
        erased = list(_sources_of_erased_notes(cursor.log.store)) if proposals else []
        for proposal in proposals:
            if source := _source(proposal, said):
                reason = "erased" if _repeats_erased_note(proposal, source, erased) else None
                reason = reason or _reason_to_reject(proposal, source, notes, batch, cursor.log)
                outcomes[reason or _keep(proposal, cursor.log.ref(source.number), notebook, reader)] += 1
            else:
                outcomes["never said"] += 1
    outcome = ", ".join(f"{times} {what}" for what, times in outcomes.items()) or "nothing to keep"
    return cursor.job_done("distil", batch.first, batch.last, outcome)


def _spoken_messages(batch: Batch) -> list[ParsedMessage]:
    given = {entry.number for entry in batch.entries}
    return [each for each in batch.events if isinstance(each, ParsedMessage) and each.number in given and each.words]


def _closest(notes: Sequence[Note], said: Sequence[ParsedMessage]) -> list[Note]:
    spoken = checks.words_in(each.words[:_NOTE_CHARACTERS] for each in said)
    return sorted(notes, key=lambda note: -len(checks.words_in([note.text]) & spoken))


def _material(said: Sequence[ParsedMessage], notes: Sequence[Note], batch: Batch) -> str:
    rows = [f"{note.ref} key={note.key or 'none'}\n| {one_line(note.text, 160)}" for note in notes]
    lengths: Counter[int] = Counter()  # No longer than the observer was given it, which the budget allowed for.
    for entry in batch.entries:
        lengths[entry.number] += len(entry.source.text)
    for each in said:
        text = cut_middle(mask(each.words), lengths[each.number])
        rows.append(f"#{each.number} {'user' if each.user_words else 'agent'}\n{quoted(text)}")
    return "\n".join(rows)


def _proposals(answer: str) -> list[_Proposal]:
    if checks.is_no_reply(answer):
        return []
    try:
        items = json.loads(answer[answer.index("[") : answer.rindex("]") + 1])
    except (ValueError, RecursionError):
        raise RejectedError("it is not a JSON list") from None
    proposals = []
    for item in items[:_MAX_PROPOSALS]:
        fields = {k: v.strip() for k, v in item.items() if isinstance(v, str)} if isinstance(item, dict) else {}
        if not fields.get("text") or not fields.get("quote"):
            raise RejectedError("a note lacks its text or its quote")
        key, replaces = (None if fields.get(k, "none") in ("", "none") else fields[k] for k in ("key", "replaces"))
        kind = fields.get("kind") if fields.get("kind") in get_args(NoteKind) else None
        proposals.append(_Proposal(fields["text"], fields["quote"], kind, key, replaces))
    return proposals


def _source(proposal: _Proposal, said: Sequence[ParsedMessage]) -> ParsedMessage | None:
    """The user's latest message with the quotation in it, or else the agent's."""
    having = (each for each in said if plain(proposal.quote) in plain(mask(each.words)))
    return max(having, key=lambda each: (bool(each.user_words), each.number), default=None)


def _sources_of_erased_notes(store: Store) -> Iterator[tuple[Message, datetime]]:
    """Each message that an erased note came from, with the time of the erase. The note's own words are gone."""
    for erase in erasure_log(store).read():
        for ref in (erase.sources or ()) if isinstance(erase, EraseBegun) else ():
            with suppress(EverlogError):  # A person may have typed any source into a note's comment.
                yield evidence.source_message(store, ref, Reader("local"))[1], erase.written


def _repeats_erased_note(proposal: _Proposal, source: ParsedMessage, erased: list[tuple[Message, datetime]]) -> bool:
    """Whether it comes from an erased note's source, or from one that said the same before the erase."""
    words = subject(proposal.text)
    return any(
        source.event.written <= erased_at
        and (
            message.body == source.event.body or len(words & subject(message.view.text)) >= _REPEAT_OVERLAP * len(words)
        )
        for message, erased_at in erased
    )


def _reason_to_reject(
    proposal: _Proposal, source: ParsedMessage, notes: Sequence[Note], batch: Batch, log: SessionLog
) -> str | None:
    if len(proposal.text) > _NOTE_CHARACTERS or not evidence.supports(proposal.quote, proposal.text):
        return "beyond what was said"
    # Messages are read late, or again after a rewind, and a note that was forgotten meanwhile must stay so.
    if any(n.source == log.ref(source.number) and plain(n.quote or "") == plain(proposal.quote) for n in notes):
        return "known"
    withdrawn = (note for note in notes if note.until and note.until > source.event.at)
    if any(overlap(note.text, proposal.text) >= _REPEAT_OVERLAP for note in withdrawn):
        return "withdrawn"
    if _is_routine(source, batch, log):
        return "routine"
    if source.user_words:
        return None
    if any(overlap(note.text, proposal.text) >= _REPEAT_OVERLAP for note in notes):
        return "known"
    is_hearsay = any(plain(proposal.quote) in plain(text) for text in _third_party_texts(batch, source))
    return "hearsay" if is_hearsay else None


def _is_routine(source: ParsedMessage, batch: Batch, log: SessionLog) -> bool:
    last = next(each for each in reversed(batch.events) if isinstance(each, ParsedMessage))
    earlier = list(islice(log.messages_back(last.event.head), _ROUTINE_MESSAGES))
    return sum(message.words == source.words for message in parse_all(log, reversed(earlier))) >= _ROUTINE


def _third_party_texts(batch: Batch, source: ParsedMessage) -> Iterator[str]:
    """What tools returned, the host said and everlog recalled, before the agent spoke."""
    for each in batch.events[: batch.events.index(source) + 1]:
        if isinstance(each, Injection):
            yield each.text
        else:
            view = each.view
            yield formats.text_of(replace(view, text="", thinking="", calls=()) if view.role != "system" else view)


def _keep(proposal: _Proposal, source: str, notebook: Notebook, reader: Reader) -> str:
    details = {"kind": proposal.kind, "key": proposal.key, "replaces": proposal.replaces}
    try:
        notebook.remember(proposal.text, reader, author="agent", quote=proposal.quote, source=source, **details)
    except BusyError:
        raise
    except EverlogError as error:  # Such as an attempt on a pinned note.
        warn(f"A note that the model proposed from {source} was not kept. {error}")
        return "refused"
    return "kept"
