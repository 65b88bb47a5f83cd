import pytest

from gpudeck.engine.model.job_map import JobMap

VALUES = {"3": 0.5, "4": 7, "255": True, "256": None, "9000": 2**53 + 1, "9001": "a", "h:3": [1]}


def test_each_value_comes_back_as_it_was_and_jobs_come_by_id():
    values = JobMap(reversed(VALUES.items()))
    assert repr(dict(values)) == repr(VALUES) and len(values) == len(VALUES)
    assert "256" in values and "5" not in values and values.get("70000", 1) == 1
    del values["3"], values["h:3"]
    for gone in ("3", "h:3", "5"):
        with pytest.raises(KeyError):
            del values[gone]


def test_maps_are_equal_by_their_values_however_they_came_by_them():
    values = JobMap([("255", 1.5), *VALUES.items()])
    assert values == VALUES and values == JobMap(VALUES.items())
    for other in (VALUES | {"4": 8}, VALUES | {"5": 7}, {}):
        assert values != other and values != JobMap(other.items())
