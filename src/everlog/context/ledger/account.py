"""A short account of some messages for a later reader: what was asked, decided, concluded, changed and left open."""

from bisect import bisect
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice, takewhile, zip_longest
from typing import NamedTuple

from everlog.context.ledger.actions import routine_verb
from everlog.context.ledger.lines import Ledger, LedgerLine, extended
from everlog.context.ledger.prose import chosen, joined_by_message
from everlog.context.ledger.render import brief_name, caveat, substantial
from everlog.core.escaping import one_line
from everlog.core.records import Origin
from everlog.log.sentences import purpose_of, purposes_in, worth
from everlog.log.speakers import OWN_TOOL, ParsedMessage
from everlog.models.tokens import Count
from everlog.notes.journal import JournalKind, JournalLine

_LEAST_CHARACTERS, _MOST_CHARACTERS = 60, 480
_PASSING, _CONCLUSION = 1.5, 2.0
"""By `worth`, the least for a line of a chat: one of the user's, and one of the agent's."""
_LEAST_BYTES = 12
"""A shorter message, such as "go on", means nothing without the question that it answers."""
_ONE_SENTENCE = 70
"""In tokens."""
_MOST_TURNS, _MOST_FAILURES = 50, 3


class _Draft(NamedTuple):
    number: int
    kind: JournalKind
    text: str
    origin: Origin
    first: int = 0
    """Of the messages that it sums up, if there are several."""


def account(
    session: str, messages: Iterable[ParsedMessage], budget: int, count: Count, *, after: int = 0
) -> list[JournalLine]:
    """The lines that matter most, masked and in order of time. As `str` gives them, they fit in `budget` tokens.

    The user's words, the conclusions, the changes and the open work take turns, so a small budget has one of each.
    The messages up to `after` are told only as far as they explain a later one.
    """
    ledger = extended(Ledger(), messages)
    ledger = replace(ledger, lines=tuple(x for x in ledger.lines if x.number > after or x.kind == "user"))
    characters = min(max(budget * 2 // 3, _LEAST_CHARACTERS), _MOST_CHARACTERS)  # So that four lines fit.
    subjects = _said(ledger), _concluded(ledger, characters, count), _changed(ledger, characters), _open(ledger)
    kept: dict[_Draft, JournalLine] = {}
    for group in chain.from_iterable(zip_longest(*subjects, fillvalue=[])):
        if not group or group[-1].number <= after:
            continue
        news = {line: _journal_line(line, session, characters) for line in group if line not in kept}
        if (tokens := sum(count(str(line)) + 1 for line in news.values())) <= budget:
            kept |= news
            budget -= tokens
    return [kept[line] for line in sorted(kept)]


def _journal_line(line: _Draft, session: str, characters: int) -> JournalLine:
    numbers = f"{line.first}-" * (0 < line.first < line.number) + str(line.number)
    return JournalLine(line.kind, one_line(line.text, characters), f"{session}#{numbers}", line.origin)


def _said(ledger: Ledger) -> list[list[_Draft]]:
    """The user's first message, and then the weightiest. An answer comes with the proposal that it answers."""
    requests, ranked = ledger.requests, list[tuple[float, list[_Draft]]]()
    proposals = {
        bisect(requests, first.number): (first.number, words) for first, words in joined_by_message(ledger.proposals)
    }
    for line in substantial(ledger, ledger.of("user")):
        text, weight = f"{line.speaker}: " * bool(line.speaker) + line.text, worth(line.text, by_user=True)
        proposal = proposals.get(bisect(requests, line.number - 1))
        if proposal and purposes_in(line.text[:200], by_user=True) & {"acceptance", "rejection"}:
            proposed = _Draft(proposal[0], "proposed", proposal[1], "agent")
            ranked.append((max(weight, _CONCLUSION), [proposed, _Draft(line.number, "decided", text, "user")]))
        elif len(line.text.encode("utf-8", "replace")) >= _LEAST_BYTES or line.number == requests[0]:
            kind: JournalKind = "asked" if not ledger.is_chat or line.text.endswith(("?", "？")) else "said"
            if not (ranked and ledger.is_chat and weight < _PASSING):
                ranked.append((weight, [_Draft(line.number, kind, text, "user")]))
    return [group for _, group in ranked[:1] + sorted(ranked[1:], reverse=True)]


def _concluded(ledger: Ledger, characters: int, count: Count) -> Iterator[list[_Draft]]:
    """The best of the agent's last words in each turn, newest first."""
    told = [s for s in ledger.sentences if s.source == "agent" and not s.text.endswith("?") and not s.is_answered]
    told = [s for s in told if purpose_of(s.text, by_user=False) not in ("narration", "proposal")]
    requests, least = ledger.requests, _CONCLUSION if ledger.is_chat and len(ledger.requests) > 1 else 1
    closing = {bisect(requests, s.number): s.number for s in told if s.worth >= least}
    for number in list(reversed(closing.values()))[:_MOST_TURNS]:
        best = chosen([s for s in told if s.number == number], max(characters // 4, _ONE_SENTENCE), count)
        yield [_Draft(number, "concluded", words, "agent") for _, words in joined_by_message(best)]


def _changed(ledger: Ledger, characters: int) -> Iterator[list[_Draft]]:
    """The files on one line; then each commit or other change, newest first; then what commands changed. No chores."""
    lines = [x for x in ledger.of("change") if not (x.has_failed or x.reverted_in or OWN_TOOL.fullmatch(x.tool))]
    paths = {line.text for line in ledger.of("file")}
    if edits := [line for line in lines if line.text in paths]:
        names = list({brief_name(line): brief_name(line) + caveat(line) for line in edits}.values())
        shown = [name for at, name in enumerate(names) if not at or len(", ".join(names[: at + 1])) < characters - 16]
        text = ", ".join(shown) + f" and {len(names) - len(shown)} more" * (len(shown) < len(names))
        yield [_Draft(edits[-1].number, "changed", text, "tool", edits[0].number)]
    others = (x for x in reversed(lines) if x.text not in paths and not _is_chore(x))
    for line in sorted(others, key=lambda line: line.text.startswith("`")):
        text = brief_name(line) if line.text.startswith("`") else f"{line.tool} {line.text}"
        yield [_Draft(line.number, "changed", text + caveat(line), "tool")]


def _is_chore(line: LedgerLine) -> bool:
    return line.is_delegated or routine_verb(line.text) is not None or " /tmp/" in line.text


def _open(ledger: Ledger) -> Iterator[list[_Draft]]:
    """An unanswered question, the open items of the plan, and the last two turns' standing failures."""
    spoken = max((line.number for line in ledger.lines), default=0)
    if asked := [s for s in ledger.sentences if s.number > spoken and s.source == "agent" and s.text.endswith("?")]:
        yield [_Draft(asked[-1].number, "left open", asked[-1].text, "agent")]
    for plan in ledger.of("plan"):
        yield [_Draft(plan.number, "left open", "; ".join(plan.text.splitlines()), "agent")] * bool(plan.text)
    since = max(ledger.requests[:-1], default=0)
    tries = [x for x in ledger.of("change", "command") if x.number > since and not OWN_TOOL.fullmatch(x.tool)]
    standing = (x for x in reversed(tries) if x.has_failed and not any(_retries(later, x) for later in tries))
    for line in islice(standing, _MOST_FAILURES):
        what = f"`{one_line(line.text, 80)}`" if line.kind == "command" else f"{line.tool} {brief_name(line)}"
        yield [_Draft(line.number, "failed", f"{what} → {line.outcome.removeprefix('FAILED: ')}", "tool")]


def _retries(later: LedgerLine, failed: LedgerLine) -> bool:
    """Whether `later` tries the same thing again: the same program and subcommand, or any tool on the same target."""
    if not (later.is_command and failed.is_command):
        return later.number > failed.number and later.text == failed.text
    ours, theirs = (
        list(takewhile(lambda word: word[0] != "-", x.text.strip("`").split()[:2])) for x in (later, failed)
    )
    return later.number > failed.number and ours[: len(theirs)] == theirs[: len(ours)]
