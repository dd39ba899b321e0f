"""Renders a ledger within a token budget. The user's words are dropped last, and old changes are grouped."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from everlog.context.ledger.actions import short_path
from everlog.context.ledger.lines import Ledger, LedgerLine
from everlog.core.escaping import quoted
from everlog.models.tokens import Count

_USER_HEAD, _USER_TAIL = 520, 120
_ROLLED_LINE = 150
_RULE_WORDS = re.compile(
    r"\b(?:always|never|must|don'?t|do not|only|avoid|prefer|remember|from now on|make sure|instead|no longer)\b"
    r"|不要|不能|必须|总是|永远|记住|禁止|必ず|絶対|항상|절대",
    re.I,
)
_MOST_LINES = {"notice": 20, "reply": 60, "command": 40, "file": 80, "change": 2_000}
_VERDICTS = {"ok": "", "failed": " (FAILED)"}

Row = tuple[int, str]
"""A message number, which orders rows in time, and the text."""


def trimmed(ledger: Ledger, budget: int, count: Count) -> Ledger:
    """The ledger without the lines that `budget` tokens could never show, so that its size stays bounded."""
    kept = [line for kind, most in _MOST_LINES.items() for line in ledger.of(kind)[-most:]] + ledger.of("plan")
    shown = {number for number, _ in user_rows(ledger, budget, (0, 0), count)}
    kept += [line for line in ledger.of("user") if line.number in shown]
    dropped = Counter(line.kind for line in ledger.lines) - Counter(line.kind for line in kept)
    omitted = Counter(ledger.omitted) + Counter({kind: dropped[kind] for kind in ("user", "change")})
    return replace(ledger, lines=tuple(sorted(kept, key=lambda line: line.number)), omitted=dict(omitted))


def user_rows(ledger: Ledger, budget: int, wholes: tuple[int, int], count: Count) -> list[Row]:
    """The start and end of as many of the user's messages as fit.

    `wholes` is how many tokens may go to showing the latest message whole, and how many to the earlier ones.
    """
    lines = ledger.of("user")
    # The latest three say what to do now. After them, one that sounds like a rule is kept before small talk.
    latest, earlier = lines[:-4:-1], lines[-4::-1]
    ranked = latest + sorted(earlier, key=lambda line: not _RULE_WORDS.search(line.text[:_USER_HEAD]))
    rows = dict(
        _fitting(((line.number, _user(line, whole=False)) for line in _distinct(ranked)), budget, count, max_skips=20)
    )
    for group, allowed in zip((lines[-1:], lines[-2::-1]), wholes, strict=True):
        spare = min(allowed, budget - tokens_of(rows.values(), count))
        for line in group:
            if line.number in rows and (whole := _user(line, whole=True)) != rows[line.number]:
                extra = count(whole) - count(rows[line.number])
                if extra <= spare:
                    rows[line.number], spare = whole, spare - extra
    return list(rows.items())


def change_rows(ledger: Ledger, budget: int, detail: int, count: Count) -> tuple[list[Row], int]:
    """A row for each of the newest changes within `detail` tokens, the rest rolled up; and how many are left out."""
    lines = ledger.of("change")[::-1]
    rows = _fitting(((line.number, _change(line)) for line in lines), min(detail, budget), count)
    while True:
        rolled = _rolled(lines[len(rows) :], {(line.tool, _name(line)) for line in lines[: len(rows)]})
        fitting = _fitting(((0, text) for text in rolled), budget - tokens_of((text for _, text in rows), count), count)
        if len(fitting) == len(rolled) or len(rows) <= 3:
            return rows + fitting[::-1], sum(list(rolled.values())[len(fitting) :])
        rows = rows[: len(rows) * 2 // 3]


def reply_rows(ledger: Ledger, budget: int, count: Count) -> list[Row]:
    labels = {"reply": "You replied", "notice": "Host notice"}
    lines = reversed(ledger.of("reply", "notice"))
    return _fitting(
        ((line.number, f"  {labels[line.kind]} (#{line.number}): {line.text}") for line in lines), budget, count
    )


def plan_section(ledger: Ledger, budget: int, count: Count) -> list[str]:
    return [
        row
        for line in ledger.of("plan")
        for row in section(f"Your latest plan (#{line.number}):", quoted(line.text).splitlines(), budget, count)
    ]


def file_section(ledger: Ledger, budget: int, count: Count) -> list[str]:
    rows = (f"- {line.text} ({line.verdict}, #{line.number})" for line in _by_use(ledger, "file"))
    return section("Files:", rows, budget, count)


def command_section(ledger: Ledger, budget: int, count: Count) -> list[str]:
    rows = (f"- `{line.text}` → {line.outcome} (#{line.number})" for line in _by_use(ledger, "command"))
    return section("Already run:", rows, budget, count)


def tokens_of(rows: Iterable[str], count: Count) -> int:
    return sum(count(row) + 1 for row in rows)


def _by_use(ledger: Ledger, kind: str) -> list[LedgerLine]:
    return sorted(ledger.of(kind), key=lambda line: (ledger.through - line.number + 10) / line.times**0.5)


def section(heading: str, rows: Iterable[str], budget: int, count: Count) -> list[str]:
    fitting = _fitting(enumerate(rows), budget - tokens_of([heading], count), count)
    return [heading, *(text for _, text in fitting)] if fitting else []


def _fitting(rows: Iterable[Row], budget: int, count: Count, *, max_skips: int = 0) -> list[Row]:
    """The first rows that fit, passing over at most `max_skips` that do not."""
    kept = []
    for row in rows:
        if (tokens := tokens_of([row[1]], count)) <= budget:
            kept.append(row)
            budget -= tokens
        elif (max_skips := max_skips - 1) < 0:
            break
    return kept


def _distinct(lines: list[LedgerLine]) -> list[LedgerLine]:
    """A long message that repeats, such as a heartbeat, is shown once. A short one is an answer, and stays."""
    first: dict[object, LedgerLine] = {}
    for line in lines:
        first.setdefault(line.text if len(line.text) > 30 else line.number, line)
    return list(first.values())


def _user(line: LedgerLine, *, whole: bool) -> str:
    if whole or len(line.text) <= _USER_HEAD + _USER_TAIL + 30:
        return f"User (#{line.number}): {line.text}"
    return f"User (#{line.number}, shortened): {line.text[:_USER_HEAD]} […] {line.text[-_USER_TAIL:]}"


def _change(line: LedgerLine) -> str:
    return f"  {line.tool} {short_path(line.text)}{line.repeats} → {line.outcome} (#{line.number})"


def _name(line: LedgerLine) -> str:
    return line.text if " " in line.text else line.text.rpartition("/")[2] or line.text


def _rolled(lines: list[LedgerLine], shown: set[tuple[str, str]]) -> dict[str, int]:
    """Rows such as `edit: a.py; b.py`, newest first, each with the number of changes that it stands for."""
    rows: list[list[str]] = []
    growing: dict[str, list[str]] = {}
    for line in lines:
        if (line.tool, name := _name(line)) in shown:
            continue
        shown.add((line.tool, name))
        label = f"{line.tool}{_VERDICTS.get(line.verdict, ' (see its result)')}:"
        if label not in growing or len("; ".join([*growing[label], name])) > _ROLLED_LINE:
            growing[label] = [label]
            rows.append(growing[label])
        growing[label].append(name)
    return {f"  Earlier, {label} {'; '.join(reversed(names))}": len(names) for label, *names in rows}
