"""Reads a model's summary, and rejects one that cannot be trusted. Pure."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import cast

from everlog.condense.summaries import Priority, SummaryLine
from everlog.core.errors import EverlogError
from everlog.core.escaping import encodable, one_line
from everlog.core.masking import mask
from everlog.models.tokens import Count

_NO_REPLY = re.compile(r"\W{0,10}NO_REPLY\b", re.I)
_REFUSAL = re.compile(
    r"\W{0,10}(?:(?:\[\w+\] )?(?:i['’]?m sorry|i am sorry|sorry,|i apologi[sz]e|as an ai\b)"
    r"|(?:unfortunately,? )?i(?: can['’]?t| cannot| won['’]t|(?: am|['’]m) (?:unable|not able) to)"
    r" (?:help|assist|comply|do that|provide|summari[sz]e|fulfil))",
    re.I,
)
_START = re.compile(r"(?:[-*•~] |\d{1,3}[.)] )?(?:\d{4}-\d\d-\d\d )?(?:\[(high|medium|low)\b[^\]]{0,30}\])?", re.I)
_CITATION = re.compile(r"[(\[]((?:[ ,;]{0,3}#o?\d{1,12}(?:[-–]#?\d{1,12})?){1,40})[)\]]\.?$")
_REF = re.compile(r"#(o?\d+)(?:[-–]#?(\d+))?")
_AS_USER_LINE = re.compile(r"\b(user) ?\(#", re.I)
"""How a digest marks the user's own words, which a summary must not imitate."""
_WORD = re.compile(r"[\u3040-\u9fff\uac00-\ud7af]{2}|\w{4,}")
_LINE_CHARACTERS = 500
_MAX_REFS = 6
_TOOL_WORD_SHARE = 0.25
"""A line is marked as from a tool, whatever it cites, if this share of its words occur only in tool output."""


class RejectedError(EverlogError):
    """An answer failed a check. The message says which, and holds none of the answer."""


@dataclass(frozen=True, slots=True)
class GivenText:
    """A piece of what the model was given."""

    refs: tuple[str, ...]
    day: str
    text: str
    is_tool: bool


def is_no_reply(answer: str) -> bool:
    return bool(_NO_REPLY.match(answer))


def check_prose(answer: str, given_tokens: int | None, count: Count) -> None:
    rows, words = [row for row in map(str.strip, answer.splitlines()) if row], answer.split()
    if not rows or is_no_reply(answer):
        raise RejectedError("it is empty")
    if _REFUSAL.match(answer):
        raise RejectedError("it is a refusal")
    runs = list(zip(words, words[1:], words[2:], words[3:], strict=False))
    if len(set(rows)) * 2 < len(rows) or (len(runs) > 20 and len(set(runs)) * 5 < len(runs)):
        raise RejectedError("it repeats itself")
    if given_tokens is not None and count(answer) > given_tokens:
        raise RejectedError("it is longer than its input")


def with_short_refs(answer: str, session: str) -> str:
    """A model may cite `billing#12`, as stored text does, where it was asked for `#12`."""
    return re.sub(rf"(?<=[(\[ ,;]){re.escape(session)}(?=#o?\d)", "", answer)


def read_lines(answer: str, sources: Sequence[GivenText], given_tokens: int, count: Count) -> list[SummaryLine]:
    """The lines of a summary. Their dates and their marks for tool output come from `sources`, not from the model."""
    check_prose(answer, given_tokens, count)
    rows = [" ".join(row.split()) for row in mask(encodable(answer)).splitlines()]
    rows = [row for row in rows if row and not row.endswith(":") and not row.startswith(("#", "```"))]
    by_ref: dict[str, list[GivenText]] = {}
    for source in sources:
        for ref in source.refs:
            by_ref.setdefault(ref, []).append(source)
    tools_only = words_in(s.text for s in sources if s.is_tool) - words_in(s.text for s in sources if not s.is_tool)
    lines = [line for row in rows if (line := _line(row, by_ref, tools_only))]
    if len(lines) * 2 <= len(rows):
        raise RejectedError("its lines do not end with refs")
    distinct = {line.text: line for line in reversed(lines)}
    if len(distinct) * 2 < len(lines):
        raise RejectedError("it repeats itself")
    return [line for line in lines if distinct[line.text] is line]


def _line(row: str, by_ref: dict[str, list[GivenText]], tools_only: set[str]) -> SummaryLine | None:
    start, citation = _START.match(row), _CITATION.search(row, max(0, len(row) - _LINE_CHARACTERS))
    if not start or not citation or not (text := row[start.end() : citation.start()].strip()):
        return None
    refs = list(dict.fromkeys(f"#{first}" + f"-{last}" * bool(last) for first, last in _REF.findall(citation[1])))
    cited = [group for ref in refs for group in _cited(ref, by_ref)]
    words = words_in([text])
    has_tool_words = bool(words) and len(words & tools_only) >= _TOOL_WORD_SHARE * len(words)
    return SummaryLine(
        day=max(source.day for group in cited for source in group),
        priority=cast(Priority, (start[1] or "medium").lower()),
        text=one_line(_AS_USER_LINE.sub(r"\1 in (#", text), _LINE_CHARACTERS),
        refs=tuple(refs[:_MAX_REFS]),
        from_tool=has_tool_words or any(all(source.is_tool for source in group) for group in cited),
    )


def _cited(ref: str, by_ref: dict[str, list[GivenText]]) -> list[list[GivenText]]:
    """The sources of each message or summary that `ref` names."""
    if ref in by_ref:
        return [by_ref[ref]]
    first, _, last = ref[1:].partition("-")
    if f"#{first}" in by_ref and f"#{last}" in by_ref and first.isdecimal() and 0 <= int(last) - int(first) < 200:
        return [by_ref[each] for number in range(int(first), int(last) + 1) if (each := f"#{number}") in by_ref]
    raise RejectedError("it cites a ref that it was not given")


def words_in(texts: Iterable[str]) -> set[str]:
    return {word for text in texts for word in _WORD.findall(text.casefold())}
