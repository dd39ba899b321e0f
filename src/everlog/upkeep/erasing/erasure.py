"""Destroys a text, a record or a session, and all that was derived from it.

Whatever is found by way of another record goes before that record does. So an erase that was cut short finds all
that is left when it is run again, and nothing about its text has to be stored meanwhile.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

from everlog.core.visibility import Reader
from everlog.log.events import Erasure
from everlog.log.session_log import Log, SessionLog
from everlog.log.space_logs import (
    EraseBegun,
    EraseEnded,
    erasure_log,
    history_log,
)
from everlog.notes.documents import retrying
from everlog.notes.storage import NoteStorage
from everlog.space import Space
from everlog.store import HISTORY, SESSIONS, Store, is_empty
from everlog.upkeep.erasing.cleaning import Clean, cleaned_document, cleaned_revision, without_copies, without_target
from everlog.upkeep.erasing.survey import Mention, Survey
from everlog.upkeep.erasing.target import Target, may_hold

_ROUNDS = 3
"""Another process may copy the text while it is being erased."""
_NOT_VERIFIED = "It could not be verified. Run `everlog erase` to see why."
_COMES_BACK = "It keeps coming back, from another process or as a file's privacy label. Stop that, and erase again."


@dataclass(frozen=True, slots=True, kw_only=True)
class Receipt:
    """What an erase did or would do, as far as the reader may see. It never holds the text."""

    erased: tuple[str, ...] = ()
    """The messages, notes and files that were changed or destroyed."""
    subagents: tuple[str, ...] = ()
    """The sessions of an erased session's subagents, which go with it."""
    derived: int = 0
    """How many summaries, recalled copies and revisions in the history went with them."""
    kept: tuple[str, ...] = ()
    """Notes that came from an erased message, or the message behind an erased note. They may say it in other words."""
    sources: tuple[str, ...] = ()
    """Imported files outside the store that still hold it."""
    remaining: tuple[str, ...] = ()
    """Where the store still holds it, or could not be checked. Empty when the erase is verified."""
    follows_interruption: bool = False
    """The erase before this one was cut short. If that was for something else, it has to be run again."""
    dry_run: bool = False


def erase(
    space: Space,
    reader: Reader,
    text: str | None = None,
    *,
    ref: str | None = None,
    session: str | None = None,
    dry_run: bool = False,
) -> Receipt:
    """It works on the whole space. `reader` only decides what the receipt shows."""
    store = space.store
    target = Target.of(store, text, ref, session)
    was_interrupted = is_interrupted(store)
    if dry_run or is_empty(store):
        found = Survey.of(store, target, reader)
        surveys, remaining = [found], found.obstacles
    else:
        with store.lock("erase"):
            was_interrupted = is_interrupted(store)
            surveys, remaining = _erase(space, target, reader)

    def told(mentions: Iterable[Mention]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(target.removed(mention.text) for mention in mentions if mention.is_visible))

    origins = dict.fromkeys(mention for survey in surveys for mention in survey.origins if mention.is_visible)
    if not all(mention.is_visible for mention in remaining):
        remaining = [*remaining, Mention(_NOT_VERIFIED, is_visible=True)]
    return Receipt(
        erased=told(mention for survey in surveys for mention in survey.erased),
        subagents=told(mention for survey in surveys for mention in survey.subagents),
        derived=len(set().union(*(survey.derived for survey in surveys))),
        kept=told(mention for survey in surveys for mention in survey.kept),
        sources=told(mention for mention in origins if may_hold(mention.text, target.phrase)),
        remaining=told(remaining),
        follows_interruption=was_interrupted,
        dry_run=dry_run,
    )


def is_interrupted(store: Store) -> bool:
    """Whether the last erase has begun and not ended."""
    last = next(erasure_log(store).read_back(), None)
    return isinstance(last, EraseBegun)


def _erase(space: Space, target: Target, reader: Reader) -> tuple[list[Survey], list[Mention]]:
    """What each round found, and what is left after the last."""
    store = space.store
    NoteStorage(store).separate_copies()  # A survey reads each file alone, and goes by the ids in it.
    surveys = [Survey.of(store, target, reader)]
    if not surveys[0].is_clean:
        erasure_log(store).append([EraseBegun()])
    while not surveys[-1].is_clean and len(surveys) <= _ROUNDS:
        _apply(store, target, surveys[-1])
        # Only once: a session in use goes on citing the records, and by now it cites what is left of them.
        surveys.append(Survey.of(store, target, reader, surveys[0].affected if len(surveys) == 1 else None))
    space.searcher.purge()  # Even if nothing was found: the index may have text that an editor has removed since.
    last, remaining = surveys[-1], list(surveys[-1].obstacles)
    if not last.is_clean:
        remaining.append(Mention(_COMES_BACK, is_visible=True))
    elif target.phrase:
        traces = space.searcher.traces(target.phrase.text)
        # A term is a piece of the text, which a receipt must not show.
        places = ("its terms" if trace.startswith("term:") else trace for trace in traces)
        remaining += [Mention(f"The index still has it, in {place}.", reader.is_person) for place in places]
    if is_interrupted(store):
        erasure_log(store).append([EraseEnded()])
    return surveys, remaining


def _apply(store: Store, target: Target, survey: Survey) -> None:
    for log in survey.copying_logs:
        _rewrite(store, log, without_copies(survey.affected))
    # Under their writers' locks, so that history is not told of an edit, and no file is archived halfway.
    with store.lock("notes"), store.lock("journal"):
        for path in survey.documents:
            retrying(partial(_clean_document, store, target, survey, path))
        if store.head(HISTORY).seq and (survey.changes_history or survey.affected.notes):
            history_log(store).rewrite(partial(cleaned_revision, target, survey.affected))
    for log in survey.holding_logs:
        session = log.removeprefix(SESSIONS)
        _rewrite(store, log, without_target(target, session), is_whole=session in target.sessions)
    with store.lock("journal"):
        pass  # A flush that read the old log has ended now, so the next survey sees it. A later one writes nothing.
    if survey.has_fragments:
        store.sweep(survey.is_unwanted)


def _rewrite(store: Store, log: str, clean: Clean, *, is_whole: bool = False) -> None:
    """The event that forces a compaction comes first, so that no crash leaves a changed log without it."""
    settings = SessionLog(store, log.removeprefix(SESSIONS)).settings() if log.startswith(SESSIONS) else None
    if settings:
        Log(store, log).append([Erasure(whole=is_whole, privacy=settings.privacy)])
    Log(store, log).rewrite(clean)


def _clean_document(store: Store, target: Target, survey: Survey, path: str) -> None:
    document = store.document(path)
    if document and (cleaned := cleaned_document(target, survey.affected, document)) != document:
        store.write(path, cleaned.data if cleaned else None, expected=document.data)
