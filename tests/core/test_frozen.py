"""`Frozen` stands in for a frozen dataclass, so it has to behave as one."""

from dataclasses import FrozenInstanceError, asdict, field, replace

import pytest

from everlog.core.frozen import Frozen


class Point(Frozen):
    x: int
    y: int = 0


class Labelled(Point, kw_only=True):
    label: str
    tags: list = field(default_factory=list)


def test_records_are_made_compared_and_matched_by_their_fields():
    assert Point(1) == Point(x=1, y=0) != Point(1, 2) and len({Point(1), Point(1), Point(2)}) == 2
    first, second = Labelled(1, label="a"), Labelled(1, label="a")
    assert first != Point(1) and first.tags is not second.tags
    assert asdict(replace(first, y=2)) == {"x": 1, "y": 2, "label": "a", "tags": []}
    assert repr(Point(1)) == "Point(x=1, y=0)"
    match first:
        case Point(x, y):
            assert (x, y) == (1, 0)


@pytest.mark.parametrize("make", [Point, lambda: Point(1, 2, 3), lambda: Point(1, z=2), lambda: Labelled(1, 2, "a")])
def test_wrong_arguments_are_refused(make):
    with pytest.raises(TypeError):
        make()


def test_a_field_cannot_be_changed():
    with pytest.raises(FrozenInstanceError):
        Point(1).x = 2
