"""Turns passages into the hits that a caller gets, for ranked and for exact search."""

import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from everlog.core.refs import FileRef
from everlog.core.visibility import Reader
from everlog.models import tokens
from everlog.models.tokens import Count
from everlog.search.corpus import Corpus, may_see
from everlog.search.index.base import Passage
from everlog.search.index.interface import Transaction
from everlog.search.passages import DETAIL, DETAIL_TERM, KINDS, ORIGINS, OVERLAP, citation_term, state_of
from everlog.search.query import Hit, Query
from everlog.search.ranking.ranker import Ranking
from everlog.search.terms import terms

OUTDATED = SUPERSEDED, FORGOTTEN = "superseded", "forgotten"
"""The first word of the remark on a message whose note is out of date."""
Found = tuple[Passage, Hit]
"""A hit, with the passage that it shows."""

_MMR_CANDIDATES = 100
_PAGE = 100


def ranked_hits(index: Transaction, ranking: Ranking, query: Query, reader: Reader) -> Iterator[Found]:
    """The hits in order, each with its passage, read a page at a time."""
    page = min(max(query.limit, 10), 200)
    for first in range(0, len(ranking.ids), page):
        part = slice(first, first + page)
        passages = index.passages(ranking.ids[part].tolist())
        remarks = _outdated_remarks(index, passages, query, reader)
        numbers = np.column_stack([ranking.scores[part], ranking.confidences[part], ranking.shares[part]])
        for passage, (score, confidence, *shares) in zip(
            passages, numbers.astype(float).round(3).tolist(), strict=True
        ):
            if may_see(reader, passage.entry):
                text = passage.entry.text
                start = len(text) - len(text.lstrip("\r\n"))
                signals = {name: share for name, share in zip(ranking.signals, shares, strict=True) if share}
                yield passage, _hit_of(passage, text[start:].rstrip(), start, remarks, score, confidence, signals)


def exact_hits(index: Transaction, corpus: Corpus, query: Query, reader: Reader) -> Iterator[Found]:
    """Entries that are the string and no more come first, then the user's words, then the rest: each newest first."""
    wanted, attributes = query.text, corpus.attributes
    ids = index.containing(wanted[:OVERLAP])
    ids = ids[corpus.wanted[ids]]
    is_whole, is_users = attributes["entry_length"][ids] == len(wanted), attributes["origin"][ids] == ORIGINS["user"]
    ids = ids[np.lexsort((ids, -attributes["at"][ids], ~is_users, ~is_whole, attributes["flags"][ids] & DETAIL))]
    refs: set[str] = set()
    seen: dict[tuple[str, object], str | None] = {}
    for first in range(0, len(ids), _PAGE):
        passages = index.passages(ids[first : first + _PAGE].tolist())
        remarks = _outdated_remarks(index, passages, query, reader)
        for passage in passages:
            entry, text = passage.entry, _text_through_match(index, corpus, passage, wanted)
            if text and may_see(reader, entry):
                if seen.setdefault((text, entry.at), entry.session) != entry.session:
                    continue  # A forked session holds a copy of what was said before the fork.
                if passage.terms == DETAIL_TERM and entry.ref in refs:
                    continue
                refs.add(entry.ref)
                yield passage, _hit_of(passage, text, 0, remarks, 1.0, 1.0, {"exact": 1.0})


def current_hits(index: Transaction, ids: list[int], reader: Reader) -> Iterator[Found]:
    """These passages as hits, without any whose words became a note that is now out of date."""
    passages = index.passages(ids)
    remarks = _outdated_remarks(index, passages, Query(""), reader)
    found = ((p, _hit_of(p, p.entry.text, 0, remarks, 0, 0, {})) for p in passages if may_see(reader, p.entry))
    return ((passage, hit) for passage, hit in found if not is_outdated(hit))


def is_outdated(hit: Hit) -> bool:
    return any(remark.startswith(OUTDATED) for remark in hit.remarks)


def _hit_of(
    passage: Passage,
    text: str,
    start: int,
    outdated: dict[str, tuple[str, ...]],
    score: float,
    confidence: float,
    signals: dict[str, float],
) -> Hit:
    """The hit on `text`, which begins `start` characters into `passage`."""
    entry, state = passage.entry, state_of(passage)
    line = entry.line and entry.line + entry.text.count("\n", 0, start)
    ref = entry.ref
    if entry.path and line and entry.kind != "note" and passage.entry_length > len(entry.text):
        last = line + text.count("\n")
        ref = str(FileRef(entry.path, line, last if last > line else None))
    states = {entry.state, state} - {"current"}
    part = ["from its key, tags or why"] if passage.terms == DETAIL_TERM else []
    return Hit(
        text=text,
        ref=ref,
        at=entry.at,
        role=entry.role,
        speaker=entry.speaker,
        kind=entry.kind,
        origin=entry.origin,
        privacy=entry.privacy,
        session=entry.session,
        path=entry.path,
        line=line,
        offset=passage.offset + start,
        state=state,
        score=score,
        confidence=confidence,
        remarks=(*part, *sorted(states), *outdated.get(entry.ref, ())),
        signals=signals,
    )


def _outdated_remarks(
    index: Transaction, passages: list[Passage], query: Query, reader: Reader
) -> dict[str, tuple[str, ...]]:
    """By ref, a remark for each of `passages` whose words became a note that has since been superseded or forgotten."""
    if KINDS["note"] not in index.attributes()["kind"]:
        return {}
    postings = index.postings([citation_term(passage.entry.ref) for passage in passages])
    remarks: dict[str, tuple[str, ...]] = {}
    for passage in index.passages([id for ids, _ in postings.values() for id in ids.tolist()]):
        note = passage.entry
        is_past = query.as_of is None or note.until is None or note.until <= query.as_of
        if note.source and is_past and may_see(reader, note):
            remark = f"{SUPERSEDED} by {note.replaced_by}" if note.replaced_by else SUPERSEDED
            remark = f"{FORGOTTEN} as {note.ref}" if note.state == "archived" else remark
            remarks[note.source] = tuple(sorted({*remarks.get(note.source, ()), remark}))
    return remarks


def diversified(hits: Iterator[Found], diversity: float) -> Iterator[Found]:
    """Maximal marginal relevance: a hit's score is lowered by its similarity to the hits above it."""
    found = list(islice(hits, _MMR_CANDIDATES if diversity else 0))
    first = [hit for _, hit in found]
    words = [set(terms(hit.text)) for hit in first]
    similarity = dict.fromkeys(range(len(first)), 0.0)
    best = max(first[0].score, 1) if first else 1
    while similarity:
        chosen = max(similarity, key=lambda at: (1 - diversity) * first[at].score / best - diversity * similarity[at])
        hit, loss = first[chosen], round(best * similarity.pop(chosen) * diversity / max(1 - diversity, 0.01), 3)
        lowered = replace(hit, score=round(hit.score - loss, 3), signals=hit.signals | {"repetition": -loss})
        yield found[chosen][0], lowered if loss else hit
        for at in similarity:
            similarity[at] = max(
                similarity[at], len(words[at] & words[chosen]) / max(len(words[at] | words[chosen]), 1)
            )
    yield from hits


def within_budget(hits: Iterable[Found], limit: int, budget: int, count: Count, focus: str) -> list[Found]:
    """The first hits that fit. If even the best is too long, it is cut to the part where `focus` is found."""
    kept: list[Found] = []
    uncounted: list[tuple[str, int]] = []
    for passage, hit in islice(hits, min(limit, budget, sys.maxsize)):
        # Our tokenizer never gives more tokens than bytes, so it is asked only when the bytes no longer fit.
        size = len(hit.text.encode("utf-8", "surrogatepass")) if count is tokens.count else budget + 1
        uncounted.append((hit.text, size))
        budget -= size
        while budget < 0 and uncounted:
            text, assumed = uncounted.pop()
            budget += assumed - count(text)
        if budget < 0:
            return kept or [(passage, cut) for cut in _cut(hit, budget + count(hit.text), count, focus)]
        kept.append((passage, hit))
    return kept


def _cut(hit: Hit, budget: int, count: Count, focus: str) -> list[Hit]:
    if (start := hit.text.find(focus)) < 0:
        wanted = set(terms(focus))
        start = next((hit.text.find(word) for word in hit.text.split() if wanted.intersection(terms(word))), 0)
    text = hit.text[start:]
    while (size := count(text)) > budget and text:
        text = text[: min(len(text) - 1, len(text) * budget // size)]
    line = hit.line and hit.line + hit.text.count("\n", 0, start)
    return [replace(hit, text=text, offset=hit.offset + start, line=line)] if text else []


def _text_through_match(index: Transaction, corpus: Corpus, passage: Passage, wanted: str) -> str | None:
    """The passage's text, continued to the end of `wanted` if need be. None unless `wanted` starts in it."""
    text = own = passage.entry.text
    start = (text + passage.overlap).find(wanted[:OVERLAP])
    while 0 <= start < len(own):
        while (
            passage.overlap
            and corpus.following[passage.id]
            and len(text) < start + len(wanted)
            and wanted.startswith(text[start:])
        ):
            (passage,) = index.passages([int(corpus.following[passage.id])])
            text += passage.entry.text
        if text.startswith(wanted, start):
            return text[: max(len(own), start + len(wanted))]
        start = (text + passage.overlap).find(wanted[:OVERLAP], start + 1)
    return None
