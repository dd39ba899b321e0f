"""What memory has found by itself, for a person to read and correct: statements about them, and suggested notes."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

import numpy as np

from everlog.core.errors import EverlogError, NotFoundError
from everlog.core.refs import MessageRef, parse_ref
from everlog.core.visibility import Reader
from everlog.log.events import Dismissal
from everlog.log.session_log import SessionLog
from everlog.log.space_logs import MistakesSettled, SuggestionsFound, history_log, suggestions_found, suggestions_log
from everlog.search.corpus import current_for, recallable
from everlog.search.hits import current_hits
from everlog.search.index.base import Mask, Passage
from everlog.search.index.interface import Transaction
from everlog.search.passages import DISMISSED, PARTS, checksum, speaker_of
from everlog.search.recall.statements import StatementChooser
from everlog.search.searcher import Searcher
from everlog.search.suggestions import Group, Suggestion, groups, mistakes
from everlog.store import Store, report

_SETTLED = re.compile(MistakesSettled.KIND.encode())


@dataclass(frozen=True, slots=True, kw_only=True)
class Statement:
    """Something lasting that the user said, in their own words. It is data, where a note is an instruction."""

    id: str
    """For `dismiss`."""
    text: str
    ref: str
    at: datetime
    speaker: str | None
    project: str | None


class Knowledge:
    """As one reader may see it."""

    def __init__(self, store: Store, searcher: Searcher, reader: Reader) -> None:
        self._store, self._searcher, self._reader = store, searcher, reader

    def statements(self, limit: int, *, everywhere: bool = False) -> list[Statement]:
        """The most lasting ones, best first. `everywhere` adds those of other projects than the reader's."""

        def look(index: Transaction) -> list[Statement]:
            attributes = index.attributes()
            allowed = attributes["flags"] & DISMISSED == 0 if everywhere else recallable(attributes, self._reader)
            choices = StatementChooser(index, self._statements(index) & allowed).most_lasting()
            found = current_hits(index, [id for id, _ in choices[: 2 * limit]], self._reader)
            return [_statement(passage) for passage, _ in found][:limit]

        return self._searcher.read(look, [], embed=True)

    def mistakes(self) -> list[Group]:
        """Those that were neither dismissed nor made a lesson."""
        events = (event for _, event in history_log(self._store).scan(_SETTLED.search))
        settled = {code for event in events if isinstance(event, MistakesSettled) for code in event.codes}
        return self._searcher.read(lambda index: mistakes(index, self._reader, settled), [])

    def settle(self, group: Group) -> None:
        history_log(self._store).append(
            [MistakesSettled(codes=[each.code for each in group.said], privacy=group.privacy)]
        )

    def suggestions(self) -> list[Suggestion]:
        return [group.suggestion for group in self._groups()]

    def record_waiting(self, *, shown: Iterable[Suggestion] = ()) -> None:
        """Leave word for the next handoff of which suggestions wait, and that the user has seen those `shown`."""
        before, found = suggestions_found(self._store), Knowledge(self._store, self._searcher, Reader()).suggestions()
        waiting = {each.id: before.project_code(each.project) for each in found}
        seen = sorted(waiting.keys() & {*before.seen, *(each.id for each in shown)})
        if (waiting, seen) != (before.waiting, before.seen):
            try:
                suggestions_log(self._store).append([SuggestionsFound(waiting=waiting, seen=seen)])
            except EverlogError as error:
                report(self._store, f"The next handoff may be wrong about which suggestions are new. {error}")

    def suggestion(self, id: str) -> Suggestion:
        return self._group(id).suggestion

    def dismiss(self, id: str) -> list[str]:
        """Never bring up a statement, a message's statements or a suggestion again. Return the words that it had."""
        if not isinstance(id, str) or "#" not in id:
            group = self._group(id)
            said = [(each.passage, each.text) for each in group.said]
            if group.kind == "mistake":
                self.settle(group)
            else:
                self._log_dismissals(said)
        elif said := self._searcher.read(lambda index: self._named(index, id), list[tuple[Passage, str]]()):
            self._log_dismissals(said)
        else:
            raise NotFoundError(f"{id[:80]} is not a statement of the user's. `everlog about` lists those with ids.")
        if suggestions_found(self._store).waiting:
            self.record_waiting()
        return list(dict.fromkeys(text for _, text in said))

    def _log_dismissals(self, said: list[tuple[Passage, str]]) -> None:
        """In the log of each session where it was said, so that erase and export reach the record."""
        by_session: dict[str, list[Dismissal]] = defaultdict(list)
        for passage, text in said:
            session, _, number = passage.entry.ref.rpartition("#")
            event = Dismissal(message=int(number), sentence=checksum(text), privacy=passage.entry.privacy)
            by_session[session].append(event)
        for session, events in by_session.items():
            SessionLog(self._store, session).append(events)

    def _groups(self) -> list[Group]:
        found = self._searcher.read(lambda index: groups(index, self._reader), list[Group]())
        return sorted([*found, *self.mistakes()], key=lambda group: -group.score)

    def _group(self, id: str) -> Group:
        if group := next((group for group in self._groups() if group.suggestion.id == id), None):
            return group
        raise NotFoundError(f"No suggestion has the id {str(id)[:80]!r} now. `everlog learn` lists those that wait.")

    def _statements(self, index: Transaction) -> Mask:
        attributes = index.attributes()
        return np.asarray(current_for(attributes, self._reader) & (attributes["part"] == PARTS["statement"]))

    def _named(self, index: Transaction, id: str) -> list[tuple[Passage, str]]:
        """The statements that an id or a message's ref stands for, with every repeat of them."""
        ref, sentence = found.groups() if (found := re.fullmatch(r"(.+#\d+)~(\w{4})", id)) else (id, None)
        if not isinstance(place := parse_ref(ref, session=self._reader.session), MessageRef):
            return []
        log, is_statement = SessionLog(self._store, place.session), self._statements(index)
        said = index.passages_of(log.name, each.head.seq, each.head.seq) if (each := log.message(place.first)) else []
        ids = [p.id for p in said if is_statement[p.id] and sentence in (None, checksum(p.entry.text))]
        fingerprints = index.attributes()["fingerprint"]
        repeats = index.passages(np.flatnonzero(is_statement & np.isin(fingerprints, fingerprints[ids])).tolist())
        return [(passage, passage.entry.text) for passage in repeats]


def _statement(passage: Passage) -> Statement:
    entry = passage.entry
    id = f"{entry.ref}~{checksum(entry.text)}"
    return Statement(
        id=id, text=entry.text, ref=entry.ref, at=entry.at, speaker=speaker_of(entry), project=entry.project
    )
