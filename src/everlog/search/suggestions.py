"""Finds what looks worth a note: instructions and mistakes that come back again and again, and commands that work.

A standing rule seldom says "always". What marks it is that the same few words return in other sessions, with nothing
that belongs to one task. This goes by words alone, so it needs no embedder.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import Literal, NamedTuple

import numpy as np

from everlog.core.records import Privacy
from everlog.core.visibility import Reader, strictest
from everlog.log.sentences import ERROR_LINE, sentence_spans, tells_of_mishap
from everlog.log.statements import is_rule, own_sentences, rule_likeness
from everlog.search.corpus import current_for, visible
from everlog.search.index.base import Mask, Passage
from everlog.search.index.interface import Transaction
from everlog.search.passages import (
    CONTINUATION,
    KINDS,
    ORIGINS,
    PARTS,
    STATES,
    checksum,
    key,
    prose_among,
    typed_by_user,
)
from everlog.search.recall.subject import FILLER, ROUTINE
from everlog.search.terms import terms

Kind = Literal["instruction", "command", "mistake"]

_MOST_PASSAGES = 10_000
"""How many of the user's latest messages are read, and as many of the latest calls and of the latest prose."""
_MOST_TERMS = 14
"""A longer sentence describes one task."""
_LEAST_SHARE = 0.15
"""How much of a sentence the shared words have to be."""
_FULL_WORDS = 5
"""A shorter sentence makes a poor quote."""
_IF_VAGUE = 0.6
"""The weight of a group that shares only one word, or only words that come up in any work."""
_LEAST_SCORE = 1.0
_COMMAND_SESSIONS = _MISTAKE_SESSIONS = 3
_MOST_MISTAKE_TERMS = 30
_MOST_QUOTES = 5
_OF_ONE_TASK = r"\S*(?:://|#\d|[A-Za-z]-\d|\d{3}|\w/\S+/\w|[a-z]{2}[A-Z])\S*"
_COMMAND = r"(?i)\w*(?:bash|shell|exec|command|terminal)\w*\n(?:.*\n)*?(?:command|cmd): (?:\w*sh -l?c )?(.*)"
_EVERYWHERE = frozenset(
    """
    awk cat cd chmod cp curl date diff do done echo export fi find for gh git grep head if jq ls mkdir mv nl printf
    ps pwd rg rm sed sleep sort tail then touch tree wc which
    """.split()
)
"""Commands that work in any project, and so say nothing of one."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Suggestion:
    """Something that looks worth a note. It is data until someone accepts it."""

    id: str
    text: str
    """A first wording of the note: for an instruction, the clearest of the quotes."""
    quotes: tuple[str, ...]
    """The exact words, the clearest first."""
    refs: tuple[str, ...]
    """Where each quote is from."""
    sessions: int
    """In how many sessions it came up. A note that came from no session counts as one."""
    kind: Kind
    project: str | None
    """None if it came up outside any project, or in several."""


class Occurrence(NamedTuple):
    """One sentence or command."""

    text: str
    passage: Passage
    terms: frozenset[str]
    weight: float = 1

    @property
    def occasion(self) -> str:
        """The session that it came from, or else its own ref."""
        entry = self.passage.entry
        return entry.session or (entry.source or "").rpartition("#")[0] or entry.ref

    @property
    def code(self) -> str:
        """Stands for it in a record that holds no text."""
        return checksum(self.passage.entry.at.isoformat()) + checksum(self.text)


@dataclass(frozen=True, slots=True)
class Group:
    """The occurrences behind one suggestion, the clearest first."""

    kind: Kind
    score: float
    said: list[Occurrence]
    terms: frozenset[str]
    """What they all have."""

    @property
    def occasions(self) -> list[Occurrence]:
        """One for each session, or for each wording of a command."""
        found: dict[str, Occurrence] = {}
        for each in self.said:
            found.setdefault(each.text if self.kind == "command" else each.occasion, each)
        return list(found.values())

    @property
    def privacy(self) -> Privacy:
        return strictest("private", *(each.passage.entry.privacy for each in self.said))

    @property
    def suggestion(self) -> Suggestion:
        first = min(self.said, key=lambda each: (each.passage.entry.at, each.passage.entry.ref))
        quotes, refs = zip(
            *[(each.text, each.passage.entry.ref) for each in self.occasions[:_MOST_QUOTES]], strict=True
        )
        projects = {each.passage.entry.project for each in self.said}
        return Suggestion(
            id=checksum(first.passage.entry.ref) + checksum(" ".join(sorted(self.terms))),
            text={
                "instruction": quotes[0],
                "command": f"Commands that work: `{'`, `'.join(quotes)}`.",
                "mistake": f"This keeps going wrong: {quotes[0]}",
            }[self.kind],
            quotes=quotes,
            refs=refs,
            sessions=_sessions(self.said),
            kind=self.kind,
            project=projects.pop() if len(projects) == 1 else None,
        )


def groups(index: Transaction, reader: Reader) -> list[Group]:
    """Best first, without those that were dismissed or that a note covers. A reader in a project gets that one's."""
    attributes = index.attributes()
    wanted = current_for(attributes, reader) & (attributes["flags"] & CONTINUATION == 0)
    is_note = wanted & (attributes["kind"] == KINDS["note"])
    wanted &= attributes["kind"] == KINDS["message"]
    wanted &= (attributes["project"] == key(reader.project)) | (reader.project is None)
    latest = partial(_latest, index)
    said = [each for passage in latest(wanted & typed_by_user(attributes)) for each in _instructions(passage)]
    found = list(_repeated(said, "instruction", 2))
    taken = {id(each) for group in found for each in group.said}
    rules = (each for each in said if id(each) not in taken and is_rule(each.text))
    found += (Group("instruction", _LEAST_SCORE, [each], each.terms) for each in rules)
    found += _working_commands(index, latest(wanted & (attributes["part"] == PARTS["call"])))
    notes = [(note.entry.project, {*note.terms.split()}) for note in latest(is_note)]

    def is_settled(group: Group) -> bool:
        dismissed = sum(checksum(each.text) in each.passage.dismissed for each in group.said)
        project = group.suggestion.project
        is_noted = any(where in (None, project) and group.terms <= words for where, words in notes)
        return is_noted or dismissed >= min(2, len(group.said))

    return sorted((group for group in found if not is_settled(group)), key=lambda group: -group.score)


def mistakes(index: Transaction, reader: Reader, settled: Collection[str]) -> list[Group]:
    """Alike reports of something that went wrong, in notes, the journal and speech. Each group has one scope.

    A tool's output is left out, as it must never become a note. `settled` are the codes of the reports dealt with.
    """
    attributes = index.attributes()
    is_archived_day = (attributes["state"] == STATES["archived"]) & (attributes["kind"] == KINDS["journal"])
    wanted = current_for(attributes, reader) | (is_archived_day & visible(attributes, reader))
    wanted &= prose_among(attributes) & np.isin(attributes["origin"], [ORIGINS["user"], ORIGINS["agent"]])
    wanted &= np.isin(attributes["kind"], [KINDS["message"], KINDS["note"], KINDS["journal"]])
    wanted &= (attributes["project"] == key(reader.project)) | (reader.project is None)
    by_scope: dict[object, list[Occurrence]] = defaultdict(list)
    for passage in _latest(index, wanted):
        entry = passage.entry
        if entry.source if entry.kind == "journal" else entry.kind == "note" and entry.session:
            continue  # It is a copy of another report, or is for one session alone.
        is_typed = entry.kind == "message" and entry.origin == "user"
        for start, end in own_sentences(entry.text) if is_typed else sentence_spans(entry.text):
            if tells_of_mishap(text := entry.text[start:end]) and len(words := _words(text)) <= _MOST_MISTAKE_TERMS:
                by_scope[entry.agent, entry.project, entry.privacy == "local"].append(
                    Occurrence(text, passage, words - ROUTINE)
                )
    found = (group for said in by_scope.values() for group in _repeated(said, "mistake", _MISTAKE_SESSIONS))
    # One shared word may be "expired", whatever it was that did.
    new = (group for group in found if len(group.terms) > 1 and sum(each.code in settled for each in group.said) < 2)
    return sorted(new, key=lambda group: -group.score)


def _latest(index: Transaction, among: Mask) -> list[Passage]:
    """A fork holds a copy of what was said before it, and that counts once."""
    ids = np.flatnonzero(among)
    passages = index.passages(ids[np.argsort(-index.attributes()["at"][ids], kind="stable")][:_MOST_PASSAGES].tolist())
    return [*{(p.entry.at, p.entry.text): p for p in reversed(passages)}.values()]


def _words(sentence: str) -> frozenset[str]:
    return frozenset(terms(re.sub(_OF_ONE_TASK, " ", sentence[:400]))) - FILLER


def _instructions(passage: Passage) -> Iterator[Occurrence]:
    text = passage.entry.text
    for sentence in (text[start:end] for start, end in own_sentences(text)):
        words = _words(sentence)
        if 0 < len(words) <= _MOST_TERMS and not sentence.startswith(("/", "<")):
            yield Occurrence(sentence, passage, words, rule_likeness(sentence))


def _repeated(said: list[Occurrence], kind: Kind, sessions: int) -> Iterator[Group]:
    """Groups sentences by a word or a pair of words that they share. The best group takes its sentences first."""
    having: dict[frozenset[str], list[Occurrence]] = defaultdict(list)
    for each in said:
        verb = terms(each.text.partition(" ")[0])  # "Refactor" alone does not make two tasks one habit.
        for shared in (*combinations((each.terms - ROUTINE).difference(verb), 1), *combinations(each.terms, 2)):
            having[frozenset(shared)].append(each)
    counts = Counter(term for each in said for term in each.terms)

    def rarity(words: Iterable[str]) -> float:
        return sum(math.log(1 + len(said) / counts[term]) for term in words)

    def group_of(shared: frozenset[str], members: list[Occurrence]) -> Group:
        """A sentence counts by how much of it the shared words are, and each session counts once."""
        shares = ((rarity(shared) / rarity(each.terms), each) for each in members)
        scored = [(each.weight * share**0.5, each) for share, each in shares if share >= _LEAST_SHARE]
        scored.sort(key=lambda pair: -pair[1].weight * min(len(pair[1].text.split()), _FULL_WORDS) * pair[0] ** 0.5)
        best = {each.occasion: score for score, each in sorted(scored, key=lambda pair: pair[0])}
        is_repeated = _sessions(each for _, each in scored if each.weight >= 1) >= sessions
        score = is_repeated * sum(best.values()) * (_IF_VAGUE if len(shared) == 1 or shared <= ROUTINE else 1)
        return Group(kind, score, [each for _, each in scored], shared)

    taken: set[int] = set()
    candidates = (group_of(shared, members) for shared, members in having.items() if len(members) > 1)
    for candidate in sorted(candidates, key=lambda group: (-group.score, sorted(group.terms))):
        group = group_of(candidate.terms, [each for each in candidate.said if id(each) not in taken])
        if group.score >= _LEAST_SCORE:
            taken.update(map(id, group.said))
            yield group


def _working_commands(index: Transaction, calls: list[Passage]) -> Iterator[Group]:
    runs: dict[tuple[str | None, str], list[Occurrence]] = defaultdict(list)
    for call in reversed(calls):
        if (found := re.match(_COMMAND, call.entry.text)) and "<<" not in found[1]:
            for command in re.split(r"&&|;", re.sub(r"\s+2>\S+|\s\|[^&]*", "", found[1])):
                if (words := command.split()) and words[0] not in _EVERYWHERE and not re.search(r"[\"'$=]", words[0]):
                    runs[call.entry.project, command.strip()].append(Occurrence(command.strip(), call, frozenset()))
    by_program: dict[tuple[str | None, str], list[list[Occurrence]]] = defaultdict(list)
    for (project, command), said in runs.items():
        if _sessions(said) >= _COMMAND_SESSIONS:
            worked = [each for each in said if _has_worked(index, each.passage)]
            if _sessions(worked) >= _COMMAND_SESSIONS and _has_worked(index, said[0].passage):
                by_program[project, command.split()[0]].append(worked)
    for commands in by_program.values():
        said = [each for worked in sorted(commands, key=_sessions, reverse=True)[:_MOST_QUOTES] for each in worked]
        words = frozenset(terms(" ".join(each.text for each in said)))
        yield Group("command", _LEAST_SCORE + math.log10(_sessions(said)), said, words)


def _sessions(said: Iterable[Occurrence]) -> int:
    return len({each.occasion for each in said})


def _has_worked(index: Transaction, call: Passage) -> bool:
    """Whether a result follows the call at once, and shows no error."""
    after = [p.entry for p in index.passages_of(call.source, call.seq + 1, call.seq + 1) if p.entry.origin == "tool"]
    return bool(after) and not any(each.part == "error" or ERROR_LINE.search(each.text) for each in after)
