"""Runs the rules. RE2 keeps each one linear, and a rule is compiled only once one of its keywords is seen."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any

import re2

from everlog.core.masking.rules import MARK, Rule, all_rules

_LINE = re.compile("[^\n\r\v\f\x1c-\x1e\x85\u2028\u2029]+")
_REST_OF_WORD = re.compile(rb"[\x80-\xbf]*(?:(?<=[\w-])[\w-]+)?")
"""A key may be longer than its rule says, and no span may end inside a character."""


def masked(text: str) -> str:
    data = text.encode("utf-8", "surrogatepass")
    # Hiding one secret can uncover the edge of another, so go on until none is left.
    while spans := sorted(span for rule in _candidates(data) for span in _spans(rule, data)):
        pieces, done = [], 0
        for start, end in _merged(spans, data):
            pieces += [_decoded(data[done:start]), _LINE.sub(MARK, _decoded(data[start:end]))]
            done = end
        text = "".join(pieces) + _decoded(data[done:])
        data = text.encode("utf-8", "surrogatepass")
    return text


def _candidates(data: bytes) -> set[Rule]:
    keywords, owners = _keywords()
    return {rule for index in keywords.Match(data.lower()) or () for rule in owners[index]}


def _spans(rule: Rule, data: bytes) -> Iterator[tuple[int, int]]:
    pattern, position = _compiled(rule.pattern), 0
    while found := pattern.search(data, position):
        group = rule.group or next((n for n in range(1, pattern.groups + 1) if found[n]), 0)
        start, end = found.span(group)
        if rule.is_secret(found[group], data[found.start() : start]):
            yield start, end
            position = end
        else:  # A rejected candidate may hold the start of a real one.
            position = start if start > found.start() and rule.group else end


def _merged(spans: list[tuple[int, int]], data: bytes) -> list[tuple[int, int]]:
    merged: list[tuple[int, int]] = []
    for start, end in spans:
        if merged and start <= merged[-1][1]:
            if end <= merged[-1][1]:
                continue
            start = merged.pop()[0]
        rest = _REST_OF_WORD.match(data, end)
        merged.append((start, rest.end() if rest else end))
    return merged


def _decoded(data: bytes) -> str:
    return data.decode("utf-8", "surrogatepass")


@cache
def _keywords() -> tuple[Any, list[list[Rule]]]:
    """A set that finds every keyword in one pass, and the rules that each belongs to."""
    owners: dict[str, list[Rule]] = {}
    for rule in all_rules():
        for keyword in rule.keywords:
            owners.setdefault(keyword, []).append(rule)
    keywords = re2.Set.SearchSet(_options(literal=True))
    for keyword in owners:
        keywords.Add(keyword.encode())
    keywords.Compile()
    return keywords, list(owners.values())


@cache
def _compiled(pattern: str) -> Any:
    return re2.compile(pattern.encode(), _options(literal=False))


def _options(*, literal: bool) -> Any:
    """Byte by byte, so that lone surrogates pass, and a key that touches CJK text still has an edge."""
    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1
    options.literal = literal
    options.log_errors = False
    return options
