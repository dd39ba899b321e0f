"""Destroys a text, a record or a session, and all that was derived from it.

A derived record goes before its source does. So an erase that was cut short finds all that is left when it is run
again, and nothing about its text has to be stored meanwhile.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

from everlog.browse.catalog import purge_catalog
from everlog.core.refs import MessageRef, ObservationRef
from everlog.core.visibility import Reader
from everlog.log.events import Erasure, Event, Message, Observation
from everlog.log.redaction import tombstone
from everlog.log.session_log import Log, SessionLog
from everlog.log.space_logs import EraseBegun, EraseEnded, erasure_log, history_log
from everlog.notes.documents import retrying
from everlog.notes.storage import NoteStorage
from everlog.space import Space
from everlog.store import HISTORY, SESSIONS, Store, is_empty
from everlog.upkeep.erasing.cleaning import Clean, cleaned_document, cleaned_revision, without_copies, without_target
from everlog.upkeep.erasing.other_files import may_hold, search_other_files
from everlog.upkeep.erasing.scanning import LogScan
from everlog.upkeep.erasing.survey import Mention, Survey
from everlog.upkeep.erasing.target import Target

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
    """Notes that came from an erased message, or the message behind an erased note. They may say it in other words.

    After an erase of everything: the files that are not everlog's, the other spaces, and this space's tokens.
    """
    sources: tuple[str, ...] = ()
    """Imported files outside the store that still hold it."""
    remaining: tuple[str, ...] = ()
    """Where the store still holds it, or could not be checked. Empty when the erase is verified."""
    unsearched: tuple[str, ...] = ()
    """Files that may hold it unseen: git's history, links, images, and compressed or encrypted data.

    Images, other binary attachments and encrypted reasoning in messages cannot be seen into either, and are not listed.
    """
    not_found: str | None = None
    """Says so if the session or ref that was named matches nothing. A hidden record gives the same words."""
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
    """Erase from the whole space. `reader` only decides what the receipt shows."""
    store = space.store
    target = Target.of(store, text, ref, session)
    was_interrupted = is_interrupted(store)
    if dry_run or is_empty(store):
        surveys = [Survey(store, target, reader)]
        remaining = surveys[0].obstacles
    else:
        with store.lock("erase"):
            was_interrupted = is_interrupted(store)
            surveys, remaining = _erase(space, target, reader)
    holding, unsearched = _other_files(store, target, surveys[0], reader)

    def shown(mentions: Iterable[Mention]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(target.removed(mention.text) for mention in mentions if mention.is_visible))

    origins = dict.fromkeys(mention for survey in surveys for mention in survey.origins if mention.is_visible)
    remaining = [*remaining, *holding]
    if not all(mention.is_visible for mention in remaining):
        remaining.append(Mention(_NOT_VERIFIED, is_visible=True))
    erased = shown(mention for survey in surveys for mention in survey.erased)
    derived = len(set().union(*(survey.derived for survey in surveys)))
    return Receipt(
        erased=erased,
        subagents=shown(mention for survey in surveys for mention in survey.subagents),
        derived=derived,
        kept=shown(mention for survey in surveys for mention in survey.kept),
        sources=shown(mention for mention in origins if may_hold(mention.text, target.phrase)),
        remaining=shown(remaining),
        unsearched=shown([*surveys[-1].unsearched, *unsearched]),
        not_found=None if erased or derived else _not_found(store, target, reader),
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
    surveys = [Survey(store, target, reader)]
    while not surveys[-1].is_clean and len(surveys) <= _ROUNDS:
        erasure_log(store).append([EraseBegun(sources=sorted(surveys[-1].note_sources) or None)])
        _apply(space, target, surveys[-1])
        surveys.append(Survey(store, target, reader, surveys[-1]))
    purge_catalog(space)
    space.searcher.purge()  # Even if nothing was found: the index may have text that an editor has removed since.
    last, remaining = surveys[-1], list(surveys[-1].obstacles)
    if not last.is_clean:
        remaining.append(Mention(_COMES_BACK, is_visible=True))
    elif target.phrase:
        traces = (trace for form in target.phrase.forms for trace in space.searcher.traces(form))
        # A term is a piece of the text, which a receipt must not show.
        places = ("its terms" if trace.startswith("term:") else trace for trace in traces)
        remaining += [Mention(f"The index still has it, in {place}.", reader.is_person) for place in places]
    if is_interrupted(store):
        erasure_log(store).append([EraseEnded()])
    return surveys, remaining


def _apply(space: Space, target: Target, survey: Survey) -> None:
    store = space.store
    for log, found in survey.logs_with_copies.items():
        _rewrite(space, log, found, without_copies(survey.affected))
    for log, found in survey.lives.items():
        Log(store, log).rewrite(tombstone, found.changed.__contains__)
    # With these locks, no reader logs the erase as a person's edit, and no consolidation moves a file meanwhile.
    with store.lock("notes"), store.lock("journal"):
        for path in survey.documents:
            retrying(partial(_clean_document, store, target, survey, path))
        if store.head(HISTORY).seq and (survey.changes_history or survey.affected.notes):
            history_log(store).rewrite(partial(cleaned_revision, target, survey.affected))
    for log, found in survey.logs_with_target.items():
        session = log.removeprefix(SESSIONS)
        _rewrite(space, log, found, without_target(target, session), is_whole=session in target.sessions)
    # Wait for a note or a flush that was made from the old log, so that the next survey sees it. A later one fails.
    with store.lock("notes"), store.lock("journal"):
        pass
    if survey.has_fragments:
        store.sweep(survey.is_unwanted)


def _rewrite(space: Space, log: str, found: LogScan, clean: Clean, *, is_whole: bool = False) -> None:
    """The `Erasure` event forces a compaction. It comes first, so that no crash leaves a changed log without one."""
    if not log.startswith(SESSIONS):
        return Log(space.store, log).rewrite(clean, found.may_change)
    session = SessionLog(space.store, log.removeprefix(SESSIONS))
    if settings := session.settings():
        session.append([Erasure(whole=is_whole, privacy=settings.privacy)])

    def change(event: Event) -> Event:
        if (new := clean(event)) is not event and isinstance(event, Message | Observation):
            changed.add(event.head.seq)
        return new

    with space.searcher.following_rewrite(session) as changed:
        return session.rewrite(change, found.may_change)


def _clean_document(store: Store, target: Target, survey: Survey, path: str) -> None:
    document = store.document(path)
    if document and (cleaned := cleaned_document(target, survey.affected, document)) != document:
        store.write(path, cleaned.data if cleaned else None, expected=document.data)


def _other_files(store: Store, target: Target, first: Survey, reader: Reader) -> tuple[list[Mention], list[Mention]]:
    """Of the files that are not everlog's own, those that hold the target and those that cannot be seen into."""

    holding, unsearched = [], []
    for path, finding in search_other_files(store, first.is_in_file, target.is_in_name).items():
        is_visible = reader.may_see("local" if finding == "holds local" or "/local/" in path else "private")
        if finding == "opaque":
            unsearched.append(Mention(path, is_visible))
        elif finding == "unreadable":
            holding.append(Mention(f"{path} cannot be read. Check its permissions, and erase again.", is_visible))
        else:
            holding.append(Mention(f"It is in {path}, which everlog never changes. Delete or edit it.", is_visible))
    return holding, unsearched


def _not_found(store: Store, target: Target, reader: Reader) -> str | None:
    """For an erase that changed nothing that the reader may see. A session or message may have been erased before."""
    ref, scope = target.ref, "" if reader.is_person else " that this audience may see"
    if target.phrase:
        return None
    if session := ref.session if isinstance(ref, MessageRef | ObservationRef) else next(iter(target.sessions), None):
        log = SessionLog(store, session)
        if not (settings := log.settings()) or not reader.may_see(settings.privacy):
            return f"There is no session {session}{scope}. Check the name with `everlog status`."
        if ref is None or (isinstance(ref, MessageRef) and log.message(ref.first)):
            return None
    return f"There is no {ref}{scope}. Check the ref with `everlog search`."
