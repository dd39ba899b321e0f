from datetime import datetime

import pytest

from everlog.search.dates import named_dates

NOW = datetime(2026, 3, 18, 15).astimezone()  # A Wednesday.


def days(text):
    spans, _ = named_dates(text, NOW)
    return [tuple(f"{datetime.fromtimestamp(end):%Y-%m-%d}" for end in span) for span in spans]  # noqa: DTZ006


@pytest.mark.parametrize(
    ("text", "first", "end"),
    [
        ("yesterday", "2026-03-17", "2026-03-18"),
        ("what broke last week?", "2026-03-09", "2026-03-16"),
        ("Last month", "2026-02-01", "2026-03-01"),
        ("last year", "2025-01-01", "2026-01-01"),
        ("last Monday", "2026-03-16", "2026-03-17"),
        ("three days ago", "2026-03-15", "2026-03-16"),
        ("in the past 2 weeks", "2026-03-04", "2026-03-19"),
        ("上周的会议", "2026-03-09", "2026-03-16"),
        ("3天前", "2026-03-15", "2026-03-16"),
        ("2025年12月下旬", "2025-12-21", "2026-01-01"),
        ("2025년 7월 4일", "2025-07-04", "2025-07-05"),
        ("the 4th of July, 2023", "2023-07-04", "2023-07-05"),
        ("Dec 2024", "2024-12-01", "2025-01-01"),
        ("in 2021", "2021-01-01", "2022-01-01"),
    ],
)
def test_a_date_is_read(text, first, end):
    assert days(text) == [(first, end)]


def test_a_date_with_no_year_is_any_year():
    assert {("2024-02-29", "2024-03-01"), ("2020-02-29", "2020-03-01")} <= set(days("29 February"))


@pytest.mark.parametrize("text", ["may I march on", "port 2024", "2024-13-45", "31 February 2024", "today_total"])
def test_other_words_and_numbers_are_no_date(text):
    assert days(text) == []
