"""Checks a passage against the store when the index is behind, so that recall never shows what was taken back."""

import re
from functools import cached_property

from everlog.log.events import Dismissal, Erasure, Retention, Rewind
from everlog.log.session_log import SessionLog
from everlog.search.index.base import Passage
from everlog.search.index.interface import Transaction
from everlog.search.indexing.logs import LogPosition, work_to_read
from everlog.search.indexing.texts import FILES, Texts, is_from
from everlog.store import SESSIONS, Store

_READING_WORK = 200_000
"""The most work for reading events that are not indexed yet."""


class StalenessCheck:
    """Serves one transaction. Where it cannot tell cheaply, a passage counts as stale."""

    def __init__(self, store: Store, index: Transaction, behind: frozenset[str]) -> None:
        self._store, self._index, self._behind = store, index, behind
        self._texts, self._work_left = Texts(store), _READING_WORK
        self._sessions: dict[str, bool] = {}

    def is_current(self, passage: Passage) -> bool:
        source, entry = passage.source, passage.entry
        is_changed_text = source in self._behind and not source.startswith(SESSIONS)
        if is_changed_text and not is_from(self._index, self._texts.get(self._index, source), passage):
            return False
        if source.startswith(FILES) or entry.session is None:
            return True
        if entry.session not in self._sessions:
            log = SessionLog(self._store, entry.session)
            self._sessions[entry.session] = log.name not in self._behind or self._has_only_gained(log)
        return self._sessions[entry.session] and not self._may_be_cited(entry.ref)

    def _has_only_gained(self, log: SessionLog) -> bool:
        """Whether all that is indexed of the log still holds."""
        at, head = LogPosition.of(self._index, log), log.head()
        if at.is_rereading or at.relabel_from is not None or (events := at.later_events(self._index, log)) is None:
            return False
        settings = log.settings(head) if head.settings != at.settings else at
        if settings is None or (settings.project, settings.agent) != (at.project, at.agent):
            return False
        if head.seq - at.seq == head.messages - at.messages:
            return True  # All the later events are messages.
        for event in events:
            if self._work_left < 0 or isinstance(event, Rewind | Retention | Erasure | Dismissal):
                return False
            self._work_left -= work_to_read(event)
        return True

    def _may_be_cited(self, ref: str) -> bool:
        """Whether a note that came from this message may have been forgotten or superseded meanwhile."""
        ending = re.split(r"[^A-Za-z0-9#]", ref)[-1].encode()  # A note's comment may escape other characters.
        return any(ending in data for data in self._changed_note_files)

    @cached_property
    def _changed_note_files(self) -> list[bytes]:
        if not (paths := [name.removeprefix(FILES) for name in self._behind if name.startswith(FILES)]):
            return []
        from everlog.notes.locations import holds_notes

        return [document.data for path in paths if holds_notes(path) and (document := self._store.document(path))]
