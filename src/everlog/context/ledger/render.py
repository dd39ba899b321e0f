"""Renders each part of a ledger as rows within a token budget. In order of time, the rows make one account."""

from bisect import bisect
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from everlog.context.ledger.actions import routine_verb, short_path
from everlog.context.ledger.lines import USER_HEAD, USER_TAIL, Ledger, LedgerLine
from everlog.context.ledger.prose import DATE_TOKENS, chosen, joined_by_message, looks_like_prose
from everlog.core.escaping import one_line, quoted
from everlog.log.sentences import is_small_talk, sentence_spans, worth
from everlog.models.tokens import Count

_ROLLED_LINE = 150
_MOST_LINES = {"command": 40, "file": 80, "change": 2_000}
_DETAILED_CHANGES = 100
_LABELS = {"agent": "You (#{}):", "report": "Report (#{}) |", "host": "Host notice (#{}) |"}


class Row(NamedTuple):
    number: int
    """Of a message. It orders the rows."""
    text: str
    day: str = ""


def in_order(rows: Iterable[Row]) -> Iterator[str]:
    """The rows' texts in order of time, with a date wherever the day changes."""
    day = ""
    for row in sorted(rows, key=lambda row: row.number):
        if row.day not in ("", day):
            yield f"On {(day := row.day)}:"
        yield row.text


def trimmed(ledger: Ledger, budget: int, count: Count) -> Ledger:
    """The ledger with at most `budget` tokens of each of the user's words and the sentences, so that it is bounded."""
    kept = [line for kind, most in _MOST_LINES.items() for line in ledger.of(kind)[-most:]] + ledger.of("plan")
    old = set(ledger.of("change")[:-_DETAILED_CHANGES])
    kept = [replace(line, detail="", edits="") if line in old else line for line in kept]
    shown = {row.number for row in user_rows(ledger, budget, (0, 0), count)}
    kept += [line for line in ledger.of("user") if line.number in shown]
    dropped = Counter(line.kind for line in ledger.lines) - Counter(line.kind for line in kept)
    omitted = Counter(ledger.omitted) + Counter({kind: dropped[kind] for kind in ("user", "change")})
    lines = tuple(sorted(kept, key=lambda line: line.number))
    return Ledger(ledger.through, lines, dict(omitted), tuple(chosen(ledger.sentences, budget * 3 // 2, count)))


def user_rows(ledger: Ledger, budget: int, wholes: tuple[int, int], count: Count) -> list[Row]:
    """The start and end of as many of the user's messages as fit.

    `wholes` is how many tokens may go to showing the latest message whole, and how many to the earlier ones.
    """
    lines = _distinct(ledger.of("user")[::-1])
    rows = [] if ledger.is_chat else _fitting((_user(line, whole=False) for line in lines), budget, count)
    if len(rows) < len(lines):
        # The latest three say what to do now. After them, a rule or a fact is kept before a passing request.
        lines = substantial(ledger, lines)
        ranked = lines[:3] + sorted(lines[3:], key=lambda line: -worth(line.text[:USER_HEAD], by_user=True))
        rows = _fitting((_user(line, whole=False) for line in ranked), budget, count, max_skips=20)
    by_number = {row.number: row for row in rows}
    for group, allowed in zip((lines[:1], [x for x in lines[1:] if looks_like_prose(x.text)]), wholes, strict=True):
        spare = min(allowed, budget - row_tokens(by_number.values(), count))
        for line in group:
            if (row := by_number.get(line.number)) and spare > 0 and (whole := _user(line, whole=True)) != row:
                extra = count(whole.text) - count(row.text)
                if extra <= spare:
                    by_number[line.number], spare = whole, spare - extra
    return list(by_number.values())


def substantial(ledger: Ledger, lines: Iterable[LedgerLine]) -> list[LedgerLine]:
    """The user's `lines` without small talk. An "ok" to a question is an answer, and stays."""
    requests = ledger.requests
    asked_in = {bisect(requests, each.number) for each in ledger.proposals}
    return [line for line in lines if bisect(requests, line.number - 1) in asked_in or not is_small_talk(line.text)]


def sentence_rows(ledger: Ledger, budget: int, count: Count, shown: str) -> list[Row]:
    """What the agent and its subagents said, and what the user said in the middle of a long message."""
    return [
        Row(first.number, f"  {_LABELS[first.source].format(first.number)} {text}", first.day)
        if first.source != "user"
        else Row(first.number, f"User (#{first.number}, from the middle): {text}", first.day)
        for first, text in joined_by_message(chosen(ledger.sentences, budget, count, shown=shown))
    ]


def change_rows(ledger: Ledger, budget: int, detail: int, count: Count) -> tuple[list[Row], int]:
    """A row for each of the newest changes within `detail` tokens, the rest rolled up; and how many are left out."""
    lines = ledger.of("change")[::-1]
    rows = _fitting(map(_change, lines), min(detail, budget), count)
    while True:
        rolled = _rolled_up(ledger, lines[len(rows) :], {(line.tool, brief_name(line)) for line in lines[: len(rows)]})
        fitting = _fitting(rolled, budget - row_tokens(rows, count), count)
        if len(fitting) == len(rolled) or len(rows) <= 3:
            return rows + fitting, sum(list(rolled.values())[len(fitting) :])
        rows = rows[: len(rows) * 2 // 3]


def plan_rows(ledger: Ledger, budget: int, count: Count) -> list[Row]:
    return [
        Row(line.number, row, line.day)
        for line in ledger.of("plan")
        for row in section(f"  Open in your plan (#{line.number}):", quoted(line.text).splitlines(), budget, count)
    ]


def command_rows(ledger: Ledger, budget: int, count: Count) -> list[Row]:
    """Each command where it was last run, so a failure that was since put right gives way."""
    rows = (
        Row(line.number, f"  `{line.text}`{line.repeats} → {line.outcome} (#{line.number})", line.day)
        for line in by_use(ledger, "command")
    )
    return _fitting(rows, budget, count)


def by_use(ledger: Ledger, kind: str) -> list[LedgerLine]:
    """The latest and the most repeated first. A failure counts as four uses."""
    return sorted(ledger.of(kind), key=lambda x: (ledger.through - x.number + 10) / (x.times + 3 * x.has_failed) ** 0.5)


def tokens_of(rows: Iterable[str], count: Count) -> int:
    return sum(count(row) + 1 for row in rows)


def row_tokens(rows: Iterable[Row], count: Count) -> int:
    return tokens_of(in_order(rows), count)


def section(heading: str, rows: Iterable[str], budget: int, count: Count) -> list[str]:
    fitting = _fitting((Row(0, text) for text in rows), budget - tokens_of([heading], count), count)
    return [heading, *(row.text for row in fitting)] if fitting else []


def _fitting(rows: Iterable[Row], budget: int, count: Count, *, max_skips: int = 0) -> list[Row]:
    """The first rows that fit with their dates, passing over at most `max_skips` that do not."""
    kept, days = [], {""}
    for row in rows:
        if (tokens := count(row.text) + 1 + DATE_TOKENS * (row.day not in days)) <= budget:
            kept.append(row)
            days.add(row.day)
            budget -= tokens
        elif (max_skips := max_skips - 1) < 0:
            break
    return kept


def _distinct(lines: list[LedgerLine]) -> list[LedgerLine]:
    """A long message that repeats, such as a heartbeat, is shown once. A short one is an answer, and stays."""
    first: dict[object, LedgerLine] = {}
    for line in lines:
        first.setdefault((line.speaker, line.text) if len(line.text) > 30 else line.number, line)
    return list(first.values())


def _user(line: LedgerLine, *, whole: bool) -> Row:
    label, text = f"#{line.number}" + f", {line.speaker}" * bool(line.speaker), line.text
    if not whole and len(text) > USER_HEAD + 2 * USER_TAIL + 30:
        ends = (end for _, end in sentence_spans(text[: USER_HEAD + USER_TAIL]) if end >= USER_HEAD)
        starts = (start for start, _ in sentence_spans(text[-USER_TAIL:]) if start)
        head, tail = text[: next(ends, USER_HEAD)], text[-USER_TAIL:][next(starts, 0) :]
        label, text = f"{label}, shortened", f"{head} […] {tail}"
    return Row(line.number, f"User ({label}): {text}", line.day)


def _change(line: LedgerLine) -> Row:
    text = f"  {line.tool} {short_path(line.text)}{line.repeats} → {line.outcome} (#{line.number})"
    reverted = f", reverted in #{line.reverted_in}" * bool(line.reverted_in)
    return Row(line.number, text + reverted + f": {line.detail}" * bool(line.detail), line.day)


def caveat(line: LedgerLine) -> str:
    """A command's success is seldom known, so a list of commands says only that they were run."""
    if line.reverted_in or line.has_failed:
        return " (reverted)" if line.reverted_in else " (FAILED)"
    return "" if line.verdict == "ok" or (line.is_command and line.verdict == "unclear") else " (see result)"


def brief_name(line: LedgerLine) -> str:
    if line.is_command and line.text.startswith("`"):
        return f"`{verb} …`" if (verb := routine_verb(line.text)) else f"`{one_line(line.text[1:-1], 80)}`"
    return line.text if " " in line.text else line.text.rpartition("/")[2] or line.text


def _rolled_up(ledger: Ledger, lines: list[LedgerLine], shown: set[tuple[str, str]]) -> dict[Row, int]:
    """Rows such as `edit: a.py; b.py`, newest first, each with the number of changes that it stands for.

    A file is named in the turn that last changed it.
    """
    requests = ledger.requests
    rows: list[tuple[str, list[LedgerLine]]] = []
    growing: dict[tuple[int, str], list[LedgerLine]] = {}
    for line in lines:
        if (line.tool, brief_name(line)) in shown:
            continue
        shown.add((line.tool, brief_name(line)))
        label = line.tool + caveat(line)
        key = bisect(requests, line.number), label
        if key not in growing or len("; ".join([label, *map(brief_name, [*growing[key], line])])) > _ROLLED_LINE:
            growing[key] = []
            rows.append((label, growing[key]))
        growing[key].append(line)
    return {_rolled_up_row(label, group): len(group) for label, group in rows}


def _rolled_up_row(label: str, newest_first: list[LedgerLine]) -> Row:
    last, names = newest_first[0], "; ".join(map(brief_name, reversed(newest_first)))
    return Row(last.number, f"  {label}: {names} (#{last.number})", last.day)
