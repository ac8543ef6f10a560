import copy
import dataclasses
import pickle

import pytest

from stella.core.frozen import frozen


@frozen
class Point:
    x: int
    y: int = 0
    name: str = "origin"


@dataclasses.dataclass(frozen=True)
class Standard:
    x: int
    y: int = 0
    name: str = "origin"


@pytest.mark.parametrize(
    ("values", "named"),
    [((1,), {}), ((1, 2, "a"), {}), ((), {"name": "a", "x": 1}), ((1,), {"name": "a", "y": 2})],
)
def test_it_holds_what_a_standard_dataclass_would_in_the_same_order(values, named):
    ours, standard = Point(*values, **named), Standard(*values, **named)

    assert list(vars(ours).items()) == list(vars(standard).items())
    assert dataclasses.asdict(ours) == dataclasses.asdict(standard)
    assert repr(ours) == repr(standard).replace("Standard", "Point")
    assert hash(ours) == hash(standard)


@pytest.mark.parametrize(
    ("values", "named"),
    [((), {}), ((), {"y": 1}), ((1, 2, "a", 4), {}), ((1,), {"z": 1}), ((1,), {"x": 1})],
)
def test_it_refuses_the_arguments_that_a_standard_dataclass_would(values, named):
    for kind in (Standard, Point):
        with pytest.raises(TypeError):
            kind(*values, **named)


def test_equality_is_by_class_and_fields():
    point = Point(1, 2)

    assert point == dataclasses.replace(Point(1), y=2) == copy.deepcopy(point)
    assert point == pickle.loads(pickle.dumps(point))
    assert point not in (Point(1, 3), Standard(1, 2))


def test_it_cannot_be_changed():
    with pytest.raises(dataclasses.FrozenInstanceError):
        Point(1).x = 2
    with pytest.raises(dataclasses.FrozenInstanceError):
        del Point(1).x
