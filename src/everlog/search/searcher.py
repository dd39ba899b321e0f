"""Keyword search by reading the whole store."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

from everlog.masking import mask
from everlog.models import tokens
from everlog.privacy import Reader
from everlog.records import Entry
from everlog.search.events import entries_of
from everlog.search.query import Hit, Query
from everlog.search.splitting import spans
from everlog.search.terms import terms
from everlog.settings import SearchSettings
from everlog.store import SESSIONS, Store


class Searcher:
    def __init__(
        self, store: Store, settings: SearchSettings, embedder: object = None, count: tokens.Count = tokens.count
    ) -> None:
        self._store, self._count = store, count

    def search(self, query: Query, reader: Reader) -> list[Hit]:
        found = [
            Hit(
                text=e.text[a:b].strip(),
                ref=e.ref,
                at=e.at,
                role=e.role,
                speaker=e.speaker,
                kind=e.kind,
                origin=e.origin,
                privacy=e.privacy,
                session=e.session,
                path=e.path,
                line=e.line,
                offset=offset + a,
                state=e.state,
            )
            for e, offset in self._entries()
            if reader.may_see(e.privacy, session=e.session, only_agent=e.agent) and e.state == "current"
            if query.session in (None, e.session) and query.role in (None, e.role) and query.kind in (None, e.kind)
            for a, b in spans(e.text)
        ]
        held = [set(terms(hit.text)) for hit in found]
        idf = {t: math.log(1 + len(held) / (0.5 + sum(t in h for h in held))) for t in terms(query.text)}
        shares = [
            float(query.text in hit.text)
            if query.exact
            else sum(idf[t] for t in h & idf.keys()) / (sum(idf.values()) or 1)
            for hit, h in zip(found, held, strict=True)
        ]
        ranked = [replace(hit, score=s, confidence=s) for hit, s in zip(found, shares, strict=True) if s]
        return self._fitted(sorted(ranked, key=lambda hit: -hit.score)[: query.limit], query.budget)

    def recall(
        self, text: str, reader: Reader, *, budget: int, skip: Callable[[Hit], bool], patience: float | None = None
    ) -> list[Hit]:
        hits = self.search(Query(text[:2000], limit=50, budget=10**6), reader)
        return self._fitted([hit for hit in hits if hit.confidence > 0.5 and not skip(hit)], budget)

    def sync(self) -> None:
        """Every search reads the store afresh."""

    def close(self) -> None:
        """Nothing is held between calls."""

    def _fitted(self, hits: list[Hit], budget: int) -> list[Hit]:
        return [hit for hit in hits if (budget := budget - self._count(hit.text)) >= 0]

    def _entries(self) -> Iterator[tuple[Entry, int]]:
        for log in self._store.changes().logs:
            own_calls: set[str] = set()
            for event in self._store.read(log) if log.startswith(SESSIONS) else ():
                yield from entries_of(log.removeprefix(SESSIONS), event, own_calls)
        for path in self._store.documents():
            if path.lower().endswith(".md") and (document := self._store.document(path)):
                from everlog.notes import entries

                yield from ((replace(entry, text=mask(entry.text)), 0) for entry in entries(document))
