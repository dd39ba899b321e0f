"""What the last of 300 short sessions is told, and can find."""

import re

import pytest

from everlog import Memory
from tests.condense.scripted import Scripted
from tests.support import talk, year

LESSON = "Certificates keep expiring because renewal is not monitored."


@pytest.mark.slow
@pytest.mark.parametrize("has_model", [False, True], ids=["no model", "a model"])
def test_a_year_of_short_sessions(folder, has_model):
    days = year.live(folder, Scripted(lesson=LESSON) if has_model else None, reopen_every=10)

    last = days[-1].request
    assert "Use pnpm." in last and "Use npm." not in last
    assert year.PASSING_NOTE in days[10].request and year.PASSING_NOTE not in last
    assert "topics/audit-290.md: Audit 290. Its findings." in last
    assert ("<everlog-life>" in last, LESSON in last) == (has_model, has_model)
    assert max(day.tokens for day in days[200:]) < 1.25 * max(day.tokens for day in days[100:200]) < 5_000

    with Memory(folder) as memory:
        session = memory.session("next", **year.PLACE)
        session.add(talk.user("Hello."))
        for exact in (False, True):
            found = session.call("memory_search", {"query": "Decided: move to Postgres", "exact": exact})
            assert year.DECISION in found
        assert "archived" in session.call("memory_search", {"query": "Ran lint on module 9", "exact": True})
        assert year.FIRST_TASK in session.call("memory_search", {"query": "wrong currency"})
        assert year.DECISION in min((folder / "memory/weekly").iterdir()).read_text()
        assert "(day-299#1)" in session.call("memory_resume")
        mistakes = [each.quotes for each in memory.suggestions() if each.kind == "mistake"]
        assert list(map(set, mistakes)) == ([] if has_model else [set(year.MISHAPS.values())])
        if has_model:
            assert year.FIRST_TASK in way_down(memory, re.search(r"Era (\S+):", last)[1])


def way_down(memory, ref):
    """Follow each summary's first source, down to messages."""
    while "#o" in ref:
        ref = re.search(r"Made from (\S+#o?[\d-]+)", memory.get(ref, agent="ops").text)[1]
    return memory.get(ref).text
