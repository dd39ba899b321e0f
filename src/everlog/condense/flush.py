"""Before a compaction, asks a model what the journal should keep of the window. The user never sees this turn."""

from collections import deque

from everlog.condense import checks
from everlog.condense.batches import BatchEntry, BatchReader
from everlog.condense.checks import RejectedError
from everlog.condense.client import ModelClient
from everlog.condense.cursor import Cursor
from everlog.condense.observer import render_summaries, sources_in
from everlog.condense.summaries import Condensed, SummaryLine, asked_length, fitted
from everlog.core.errors import EverlogError, NotFoundError, warn
from everlog.core.records import Origin
from everlog.core.visibility import Reader
from everlog.log.events import JobDone
from everlog.log.session_log import SessionLog
from everlog.models.tokens import estimate
from everlog.notes.notebook import Notebook

_ANSWER_TOKENS = 1_200
_MAX_MESSAGES = 400


def flush(notebook: Notebook, cursor: Cursor, client: ModelClient, batches: BatchReader) -> None:
    """Ask the model about all since the last flush: the newest messages, and the summaries of any before them."""
    first, last, session = cursor.state.flushed + 1, cursor.state.flush_due, cursor.log.session
    generation = cursor.log.head().generation
    try:
        lines = _ask(cursor, client, batches)
        outcome = "saved" if lines else "nothing to keep"
    except RejectedError as error:
        warn(f"The model's journal entry for {session}#{first}-{last} was rejected, as {error}. Nothing is lost.")
        lines, outcome = (), str(error)
    cursor.catch_up()
    origins: tuple[Origin, ...] = ("agent", "tool")
    for origin in origins:
        if rows := [line.render(session) for line in lines if line.from_tool == (origin == "tool")]:
            text = "\n".join([f"A model's summary of {session}#{first}-{last}:", *rows])
            notebook.append(
                text,
                Reader.of(session, cursor.settings),
                origin=origin,
                key=f"flush-{origin}-{last}",
                generation=generation,
            )
    cursor.job_done("flush", first, last, outcome)


def save_reply(notebook: Notebook, log: SessionLog, reply: str) -> str | None:
    """Save what the application's own agent answered to `flush_request()`. Return the journal entry's ref."""
    head = log.head()
    if (settings := log.settings(head)) is None or not head.messages:
        raise NotFoundError(f"Session {log.session} has no messages. Flush it after `flush_request()`.")
    if not isinstance(reply, str):
        raise EverlogError(f"The reply is a {type(reply).__name__}. Pass the text of your agent's answer.")
    ref, first = None, min(Condensed.at(log, head).flushed + 1, head.messages)
    if not checks.is_no_reply(reply):
        try:
            checks.check_prose(reply, None, estimate)
        except RejectedError as error:
            raise EverlogError(f"The reply was not saved, as {error}. Ask again, or go on without it.") from None
        text = f"The agent's summary of {log.ref(first)}-{head.messages}:\n{reply.strip()}"
        ref = notebook.append(text, Reader.of(log.session, settings), key=f"flush-agent-{head.messages}")
    outcome = "saved" if ref else "nothing to keep"
    log.append([JobDone(job="flush", first=first, last=head.messages, outcome=outcome, privacy=settings.privacy)])
    return ref


def _ask(cursor: Cursor, client: ModelClient, batches: BatchReader) -> tuple[SummaryLine, ...]:
    state, count, budget = cursor.state, client.count, client.settings.input_tokens
    entries = _newest(cursor, batches, budget * 2 // 3)
    if not entries:
        return ()
    earlier = [each for each in state.summaries if each.last > state.flushed and each.first < entries[0].number]
    while count(render_summaries(earlier)) > budget // 3:
        del earlier[0]
    material = "\n".join([render_summaries(earlier), *(entry.row for entry in entries)]).strip()
    sources, given = sources_in(earlier) + [entry.source for entry in entries], count(material)

    def read(answer: str) -> tuple[SummaryLine, ...]:
        answer = checks.with_short_refs(answer, cursor.log.session)
        lines = [] if checks.is_no_reply(answer) else checks.read_lines(answer, sources, given, count)
        return fitted(lines, _ANSWER_TOKENS, count, f"journal entry for {cursor.log.session}")

    return client.ask("flush", material, asked_length(_ANSWER_TOKENS, given), read)


def _newest(cursor: Cursor, batches: BatchReader, budget: int) -> list[BatchEntry]:
    through = cursor.state.flush_due
    after = max(cursor.state.flushed, through - _MAX_MESSAGES)
    entries: deque[BatchEntry] = deque()
    while after < through:
        batch = batches.read(cursor.live.after(after), after, through, budget)
        entries += batch.entries
        after = batch.last
    excess = sum(entry.tokens for entry in entries) - budget
    while excess > 0 and len(entries) > 1:
        excess -= entries.popleft().tokens
    return list(entries)
