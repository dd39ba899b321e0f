"""The model proposes notes. Each is kept only if the log shows the user or the agent saying it."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import islice
from typing import get_args

from everlog import formats
from everlog.condense import checks
from everlog.condense.batches import MessageBatch, cut_middle, heading
from everlog.condense.checks import RejectedError
from everlog.condense.client import ModelClient
from everlog.condense.cursor import Cursor
from everlog.condense.summaries import MAX_TRIES
from everlog.core.errors import BusyError, EverlogError, warn
from everlog.core.escaping import one_line, quoted
from everlog.core.masking import mask
from everlog.core.times import local_day
from everlog.core.visibility import Reader
from everlog.log.events import Injection, JobDone, Message
from everlog.log.sentences import is_small_talk, purpose_of, worth
from everlog.log.session_log import SessionLog
from everlog.log.space_logs import EraseBegun, erasure_log
from everlog.log.speakers import ParsedMessage, parse_all
from everlog.notes import evidence
from everlog.notes.note import Note, NoteKind
from everlog.notes.notebook import Notebook
from everlog.notes.similarity import normalised, overlap, subject
from everlog.store import Store

_MAX_PROPOSALS = 15
_ANSWER_TOKENS = 1_000
_NOTE_CHARACTERS = 500
_INPUT_PER_NOTE = 300
"""The model is shown one of the present notes for this many tokens of its input limit."""
_MAX_ADDED_WORDS, _BARE_ASSENT = 5, 4
"""In words that carry meaning: the most that a note adds to its message, and the most that a mere "yes" has."""
_QUERIES = 10
_ROUTINE, _ROUTINE_MESSAGES = 5, 1_000
"""A message that recurs word for word this often, within this many messages, was sent by a program."""
_REPEAT_OVERLAP = 0.6
"""Two texts that share this much of their words count as one statement."""

_DROPPED = {
    "never said": "its quotation is in no message of the user's or the agent's",
    "beyond what was said": "its quotation does not bear it out",
    "erased": "a note from the same words was erased",
    "known": "memory has it already",
    "withdrawn": "a note like it was forgotten or replaced since",
    "routine": "its message keeps coming word for word",
    "hearsay": "the agent was quoting a tool or recalled text",
    "too many": f"one answer may have only {_MAX_PROPOSALS}",
}
"""Why a proposal was not kept: as the log counts it, and as a warning explains it."""

Related = Callable[[str, Reader], Sequence[str]]
"""From a message to the refs of the notes that are nearest to it in meaning."""


@dataclass(frozen=True, slots=True)
class _Proposal:
    text: str
    quote: str
    kind: str | None
    key: str | None
    replaces: str | None


def distil(notebook: Notebook, cursor: Cursor, client: ModelClient, batch: MessageBatch, related: Related) -> None:
    """The model gets only what the user and the agent said, so no tool output can ask to become a note."""
    log, reader, said = cursor.log, Reader.of(cursor.log.session, cursor.settings), _spoken_messages(batch)
    stretch = f"{log.ref(batch.first)}-{batch.last}"
    notes = [note for note in notebook.notes(reader, archived=True) if note.applies_to(reader)] if said else []
    current = [note for note in notes if note.state == "current" and client.reader.may_see(note.privacy)]
    if len(current) > (most := client.settings.input_tokens // _INPUT_PER_NOTE):
        asker = replace(reader, audience=client.reader.audience, session=None)
        current = _closest(current, said, lambda text: related(text, asker))[:most]
    try:
        proposals = client.ask("distil", _material(said, current, batch), _ANSWER_TOKENS, _proposals) if said else []
    except RejectedError as error:
        tries = cursor.state.tries(batch.first) + 1
        then = "They are asked for again later." if tries < MAX_TRIES else "They are not asked for again."
        warn(f"The model's notes on {stretch} were rejected, as {error}. {then}")
        return cursor.append(JobDone(job="distil", first=batch.first, last=batch.last, outcome=str(error), tries=tries))
    outcomes: Counter[str] = Counter()
    # An erase comes wholly before these notes, and is noticed, or wholly after them, and finds them.
    with log.store.lock("erase") if proposals else nullcontext():
        cursor.catch_up()
        erased = list(_sources_of_erased_notes(log.store)) if proposals else []
        for number, proposal in enumerate(proposals):
            source = _source(proposal, said)
            if source is None or number >= _MAX_PROPOSALS:
                outcome = "too many" if source else "never said"
            elif _repeats_erased_note(proposal, source, erased):
                outcome = "erased"
            elif worded := _borne_out(proposal, source):
                outcome = _reason_to_reject(worded, source, notes, batch, log) or ""
                outcome = outcome or _keep(worded, log.ref(source.number), notebook, reader, current)
            else:
                outcome = "beyond what was said"
            outcomes[outcome] += 1
            if outcome in _DROPPED:
                where = log.ref(source.number) if source else stretch
                warn(f"A note that the model proposed from {where} was not kept, as {_DROPPED[outcome]}.")
    outcome = ", ".join(f"{times} {what}" for what, times in outcomes.items()) or "nothing to keep"
    return cursor.job_done("distil", batch.first, batch.last, outcome)


def _spoken_messages(batch: MessageBatch) -> list[ParsedMessage]:
    given = {entry.number for entry in batch.entries}
    return [each for each in batch.events if isinstance(each, ParsedMessage) and each.number in given and each.words]


def _closest(
    notes: Sequence[Note], said: Sequence[ParsedMessage], related: Callable[[str], Sequence[str]]
) -> list[Note]:
    """The nearest in meaning to the user's weightiest messages come first, and then those that share most words."""
    by_user = (mask(each.user_words[:_NOTE_CHARACTERS]) for each in said if each.user_words)
    ranks: dict[str, int] = {}
    for text in sorted(by_user, key=lambda text: -worth(text, by_user=True))[:_QUERIES]:
        ranks |= {ref: min(rank, ranks.get(ref, rank)) for rank, ref in enumerate(related(text))}
    spoken = checks.words_in(each.words[:_NOTE_CHARACTERS] for each in said)
    return sorted(
        notes, key=lambda note: (ranks.get(note.ref, len(notes)), -len(checks.words_in([note.text]) & spoken))
    )


def _material(said: Sequence[ParsedMessage], notes: Sequence[Note], batch: MessageBatch) -> str:
    rows = [
        f"{note.ref} {local_day(note.said) if note.is_dated else 'undated'} key={one_line(note.key or 'none', 80)}\n"
        f"| {one_line(note.text, 160)}"
        for note in notes
    ]
    lengths: Counter[int] = Counter()  # No longer than the observer was given it, which the budget allowed for.
    for entry in batch.entries:
        lengths[entry.number] += len(entry.source.text)
    for each in said:
        text = cut_middle(mask(each.words), lengths[each.number])
        rows.append(f"{heading(each.event, 'user' if each.user_words else 'agent')}\n{quoted(text)}")
    return "\n".join(rows)


def _proposals(answer: str) -> list[_Proposal]:
    if checks.is_no_reply(answer):
        return []
    try:
        items = json.loads(answer[answer.index("[") : answer.rindex("]") + 1])
    except (ValueError, RecursionError):
        raise RejectedError("it is not a JSON list") from None
    proposals = []
    for item in items:
        fields = {k: v.strip() for k, v in item.items() if isinstance(v, str)} if isinstance(item, dict) else {}
        if not fields.get("text") or not fields.get("quote"):
            raise RejectedError("a note lacks its text or its quote")
        key, replaces = (None if fields.get(k, "none") in ("", "none") else fields[k] for k in ("key", "replaces"))
        kind = fields.get("kind") if fields.get("kind") in get_args(NoteKind) else None
        proposals.append(_Proposal(fields["text"], fields["quote"], kind, key, replaces))
    return proposals


def _source(proposal: _Proposal, said: Sequence[ParsedMessage]) -> ParsedMessage | None:
    """The user's latest message with the quotation in it, or else the agent's."""
    having = (each for each in said if normalised(proposal.quote) in normalised(mask(each.words)))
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


def _borne_out(proposal: _Proposal, source: ParsedMessage) -> _Proposal | None:
    """The proposal in words that its quotation bears out: the model's, or else the user's own.

    A note may say more than its quotation, as "must avoid gluten" does for "I'm coeliac". But "go ahead" and "thanks"
    would then bear out anything.
    """
    words, quote = subject(proposal.text), proposal.quote
    if len(proposal.text) <= _NOTE_CHARACTERS and evidence.supports(quote, proposal.text):
        return proposal
    is_assent = purpose_of(quote, by_user=True) == "acceptance" and len(subject(quote)) <= _BARE_ASSENT
    if is_assent or is_small_talk(quote) or not subject(quote):
        return None
    if words & subject(quote) and len(words - subject(source.words)) <= _MAX_ADDED_WORDS:
        return proposal if len(proposal.text) <= _NOTE_CHARACTERS else None
    is_sentence = source.user_words and len(subject(quote)) > 1 and len(quote) <= _NOTE_CHARACTERS
    return replace(proposal, text=f'{source.event.speaker or "The user"} said: "{quote}"') if is_sentence else None


def _reason_to_reject(
    proposal: _Proposal, source: ParsedMessage, notes: Sequence[Note], batch: MessageBatch, log: SessionLog
) -> str | None:
    # Messages are read late, or again after a rewind, and a note that was forgotten meanwhile must stay so.
    if any(
        n.source == log.ref(source.number) and normalised(n.quote or "") == normalised(proposal.quote) for n in notes
    ):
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
    is_hearsay = any(normalised(proposal.quote) in normalised(text) for text in _third_party_texts(batch, source))
    return "hearsay" if is_hearsay else None


def _is_routine(source: ParsedMessage, batch: MessageBatch, log: SessionLog) -> bool:
    last = next(each for each in reversed(batch.events) if isinstance(each, ParsedMessage))
    earlier = list(islice(log.messages_back(last.event.head), _ROUTINE_MESSAGES))
    return sum(message.words == source.words for message in parse_all(log, reversed(earlier))) >= _ROUTINE


def _third_party_texts(batch: MessageBatch, source: ParsedMessage) -> Iterator[str]:
    """What tools returned, the host said and everlog recalled, before the agent spoke."""
    for each in batch.events[: batch.events.index(source) + 1]:
        if isinstance(each, Injection):
            yield each.text
        else:
            view = each.view
            yield formats.text_of(replace(view, text="", thinking="", calls=()) if view.role != "system" else view)


def _keep(proposal: _Proposal, source: str, notebook: Notebook, reader: Reader, listed: Sequence[Note]) -> str:
    """A ref in `replaces` that the model was not given is a slip, and no reason to lose the note."""
    replaces = proposal.replaces if any(note.ref == proposal.replaces for note in listed) else None
    details = {"kind": proposal.kind, "key": proposal.key, "replaces": replaces, "is_supported": True}
    try:
        notebook.remember(proposal.text, reader, author="agent", quote=proposal.quote, source=source, **details)
    except BusyError:
        raise
    except EverlogError as error:  # Such as an attempt on a pinned note.
        warn(f"A note that the model proposed from {source} was not kept. {error}")
        return "refused"
    return "kept"
