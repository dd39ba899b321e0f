import pytest
from hypothesis import given
from hypothesis import strategies as st

from everlog.condense.checks import GivenText, RejectedError, read_lines
from everlog.models.tokens import estimate

SOURCES = [
    GivenText(("#1",), "2026-03-01", "Please look at issue #45 about the refunds.", False),
    GivenText(("#2",), "2026-03-02", "Traceback: KeyError currency", True),
    GivenText(("#3",), "2026-03-03", "The column is missing.", False),
]


def read(answer):
    return [line.render() for line in read_lines(answer, SOURCES, 10_000, estimate)]


@pytest.mark.parametrize(
    ("answer", "line"),
    [
        ("Observations:\n```\n* [HIGH] See issue #45 (#1).\n```", "2026-03-01 [high] See issue #45 (#1)"),
        ("1. 2020-01-01 No column. [#1; #3]", "2026-03-03 [medium] No column. (#1, #3)"),
        ("- [low] It failed. (#1–#3)", "2026-03-03 [low, from tool output] It failed. (#1-3)"),
        (
            "- The user wants a Traceback. (#1)",
            "2026-03-01 [medium, from tool output] The user wants a Traceback. (#1)",
        ),
        ("- [low, from tool output] 用户要退款 (#1)", "2026-03-01 [low] 用户要退款 (#1)"),
    ],
)
def test_a_line_is_read_as_models_write_it_and_code_gives_its_date_and_origin(answer, line):
    assert read(answer) == [line]


@pytest.mark.parametrize("refs", ["#4", "#0-3", "#3-1", "#o1", "#o1-3", "#1, #9"])
def test_one_ref_that_was_not_given_rejects_the_whole_summary(refs):
    with pytest.raises(RejectedError, match="not given"):
        read(f"- True. (#1)\n- Also true. (#3)\n- Invented. ({refs})")


@given(st.lists(st.sampled_from(["- ", "[high]", " (#1)", "(#2-", "3)", "\n", "\r", "\u2028", "User", "\ud800", "x"])))
def test_any_answer_is_rejected_or_gives_single_lines(pieces):
    try:
        lines = read("".join(pieces))
    except RejectedError:
        return
    assert lines
    assert all(len(line.splitlines()) == 1 and line.encode() and "User (#1):" not in line for line in lines)
