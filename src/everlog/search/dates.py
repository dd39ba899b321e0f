"""Finds the days, months and years that a query names, in English, Chinese, Japanese, Korean or ISO form."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import date, datetime, time, timedelta

from everlog.core.words import STOP_WORDS

Days = tuple[date, date]
"""From the first day up to, but not including, the second."""
Groups = dict[str, str]
DateParser = Callable[[Groups, date], Iterator[Days]]

_YEARS_BACK = 30
"""A date with no year is looked for in this many."""
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_WEEKDAYS = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"]
_NUMBERS = {
    **dict(
        zip(["one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"], range(1, 11), strict=True)
    ),
    **dict(zip([*"一二三四五六七八九十", "十一", "十二"], range(1, 13), strict=True)),
    "a": 1,
    "a couple of": 2,
    "a few": 3,
    "few": 3,
    "两": 2,
}
_LENGTHS = {"day": 1, "week": 7, "month": 30, "year": 365}
_THIRDS = {"early": 0, "mid": 1, "late": 2, "上旬": 0, "初": 0, "中旬": 1, "下旬": 2, "底": 2, "末": 2}
_NAMED = {
    ("day", 0): "today|tonight|this morning|this afternoon|今天|今日|오늘",
    ("day", 1): "yesterday|last night|昨天|昨晚|昨日|어제",
    ("day", 2): "day before yesterday|前天|一昨日",
    ("week", 0): "this week|本周|这周|今週|이번 주",
    ("week", 1): "last week|last weekend|上周|上星期|先週|지난주",
    ("month", 0): "this month|本月|这个月|今月|이번 달",
    ("month", 1): "last month|上个月|上月|先月|지난달",
    ("year", 0): "this year|今年|올해",
    ("year", 1): "last year|去年|昨年|작년",
}
_PERIODS = {name: period for period, names in _NAMED.items() for name in names.split("|")}
_UNITS = {"天": "day", "日": "day", "周": "week", "週間": "week", "个月": "month", "ヶ月": "month", "年": "year"}

_MONTH = (
    r"(?P<month>jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\b\.?"
)
_DAY, _YEAR = r"(?P<day>\d\d?)(?:st|nd|rd|th)?\b", r"(?P<year>(?:19|20)\d\d)(?!\d)"
_THIRD = r"(?:(?P<third>early|mid|late)[ -])?"
_COUNT = rf"(?P<count>\d{{1,3}}|{'|'.join(sorted(_NUMBERS, key=len, reverse=True))})"
_UNIT = r"(?P<unit>day|week|month|year)s?"
_WEEKDAY_BEFORE = rf"(?:(?:{'|'.join(_WEEKDAYS)}),? (?:the )?)?"
"""Part of the date that follows it, and so not the latest such day."""
_COUNTED = (
    r"(?:[.,]\d|%|x\b| ?(?:[kmgt]i?b|[mn]?s|px|rpm|k?hz|k?m|k?g|sec|min|usd|eur)\b|[ -](?:[a-z]+ )?[a-z]{2,}[^su\W]s\b)"
)
"""What follows a number that counts something: a unit or a plural."""


def named_dates(text: str, now: datetime) -> tuple[list[tuple[float, float]], str]:
    """The spans of local time that `text` names, as time stamps, and the text without those names."""
    spans: list[tuple[float, float]] = []
    today = now.astimezone().date()
    lower = text.lower()
    hints = {hint for hint in {form[0] for form in _FORMS} if re.search(hint, lower)}
    for hint, pattern, read in _FORMS:
        # Each pattern is compiled only when its hint is there, as hooks cannot spare the time for all.
        for found in list(re.finditer(pattern, text, re.I | re.A)) if hint in hints else ():
            if _is_ordinary_word(found):
                continue
            groups = {name: value.lower() for name, value in found.groupdict().items() if value}
            with suppress(ValueError, OverflowError, OSError):  # Such as 31 February, which names no date.
                spans += [(_stamp(first), _stamp(end)) for first, end in read(groups, today)]
                text = text.replace(found[0], " ", 1)
    return spans, text


def _is_ordinary_word(found: re.Match[str]) -> bool:
    """Whether what looks like a date is a quantity ("of 2000 tokens") or a verb ("this may fail")."""
    parts, rest = {name for name, value in found.groupdict().items() if value}, found.string[found.end() :]
    if parts == {"year"} and found[0].isascii():
        counted = re.match(_COUNTED, rest)
        return counted is not None and STOP_WORDS.isdisjoint(counted[0].split())
    if "month" not in parts or found["month"] not in ("may", "march", "mar") or "year" in parts:
        return False
    is_plainly_a_month = found[0].lower().startswith(("in ", "during ")) or re.search(
        r"\d(?:st|nd|rd|th)|[yhr] \d", found[0]
    )
    return not is_plainly_a_month and re.match(r" \w", rest) is not None


def _calendar(found: Groups, today: date) -> Iterator[Days]:
    years = range(today.year - _YEARS_BACK, today.year + 2)
    for year in [int(found["year"])] if "year" in found else years:
        if "month" not in found:
            yield date(year, 1, 1), date(year + 1, 1, 1)
            continue
        month = _MONTHS.index(found["month"][:3]) + 1 if found["month"][:3] in _MONTHS else _number(found["month"])
        first, end = _period("month", 0, date(year, month, 1))
        if "day" in found:
            day = first + timedelta(int(found["day"]) - 1)
            yield from [_period("day", 0, day)] if first <= day < end else ()
        elif "third" in found:
            start = first + timedelta(10 * _THIRDS[found["third"]])
            yield start, end if start.day > 20 else start + timedelta(10)
        else:
            yield first, end


def _named(found: Groups, today: date) -> Iterator[Days]:
    yield _period(*_PERIODS[found["name"]], today)


def _ago(found: Groups, today: date) -> Iterator[Days]:
    length = _LENGTHS[_UNITS.get(found["unit"], found["unit"])]
    middle = today - timedelta(length * _number(found["count"]))
    yield middle - timedelta(length // 2), middle + timedelta(length // 2 + 1)


def _past(found: Groups, today: date) -> Iterator[Days]:
    length = _LENGTHS[_UNITS.get(found["unit"], found["unit"])]
    yield today - timedelta(length * _number(found.get("count", "1"))), today + timedelta(1)


def _weekday(found: Groups, today: date) -> Iterator[Days]:
    yield _period("day", (today.weekday() - _WEEKDAYS.index(found["weekday"])) % 7 or 7, today)


def _period(unit: str, back: int, today: date) -> Days:
    """The calendar day, week, month or year that is `back` before today's."""
    if unit in ("day", "week"):
        first = today - timedelta(back * _LENGTHS[unit] + (today.weekday() if unit == "week" else 0))
        return first, first + timedelta(_LENGTHS[unit])
    months = 12 if unit == "year" else 1
    start = ((today.year * 12 + today.month - 1) // months - back) * months
    return date(start // 12, start % 12 + 1, 1), date((start + months) // 12, (start + months) % 12 + 1, 1)


def _number(text: str) -> int:
    return _NUMBERS.get(text) or int(text)


def _stamp(day: date) -> float:
    # Windows knows no local time before 1970, so those days take today's offset.
    zone = datetime.now().astimezone().tzinfo if day.year <= 1970 else None
    return datetime.combine(day, time(), zone).timestamp()


_HAS_MONTH, _NOT_ASCII = "|".join(_MONTHS), r"[^\0-~]"
_EASTERN_UNIT = f"(?P<unit>{'|'.join(_UNITS)})"
_FORMS: list[tuple[str, str, DateParser]] = [
    (r"\d{4}", rf"\b{_WEEKDAY_BEFORE}{_YEAR}[-/](?P<month>\d\d?)(?:[-/](?P<day>\d\d?))?(?!\d)", _calendar),
    (
        "月|월",
        rf"(?:{_YEAR} ?[年년] ?)?(?P<month>\d\d?|十[一二]?|[一二三四五六七八九]) ?[月월]份? ?"
        r"(?:(?P<day>\d\d?) ?[日号일]|(?P<third>[上中下]旬|初|底|末))?",
        _calendar,
    ),
    ("年|년", rf"{_YEAR} ?[年년]", _calendar),
    (_HAS_MONTH, rf"\b{_WEEKDAY_BEFORE}{_DAY} (?:of )?{_MONTH}(?:,? ?{_YEAR})?", _calendar),
    (_HAS_MONTH, rf"\b{_WEEKDAY_BEFORE}{_MONTH} {_DAY}(?:,? ?{_YEAR})?", _calendar),
    (_HAS_MONTH, rf"\b{_THIRD}{_MONTH},? (?:of )?{_YEAR}", _calendar),
    (_HAS_MONTH, rf"\b(?:(?:in|during|of|last|this|from) |(?=early|mid|late)){_THIRD}{_MONTH}", _calendar),
    (r"\d{4}", rf"\b(?:in|during|of|from|year|summer|spring|autumn|fall|winter) {_YEAR}", _calendar),
    ("ago", rf"\b{_COUNT} {_UNIT} ago\b", _ago),
    ("前", rf"(?<!\d){_COUNT}{_EASTERN_UNIT}前", _ago),
    ("ast ", rf"\b(?:past |the last |last (?!week|month|year))(?:{_COUNT} )?{_UNIT}\b", _past),
    ("最近|过去", rf"(?:最近|过去){_COUNT}{_EASTERN_UNIT}", _past),
    ("day", rf"\b(?:last|on) (?P<weekday>{'|'.join(_WEEKDAYS)})\b", _weekday),
    (
        f"day|night|this |last |{_NOT_ASCII}",
        rf"(?<![a-z_])(?P<name>{'|'.join(sorted(_PERIODS, key=len, reverse=True))})(?![a-z_])",
        _named,
    ),
]
"""The more exact forms come first, and what one has read is hidden from the rest."""
