"""What `--where` and a tag may be, and what each test means."""

import math

import pytest

from gpudeck import UserError
from gpudeck.engine.model.having import Having, conditions_in


@pytest.mark.parametrize(
    ("written", "passing", "failing"),
    [
        ("x<1e-4", [5e-5, 0, "1e-5"], [1e-4, "cosine", None, False, math.nan, [0]]),
        (" x >= -2 ", [-2, math.inf], [-3, 10**400]),
        ("x=1e-4", [0.0001, "1e-4", "1.0e-4"], [1e-3, "fast"]),
        ("x==8,16", [8, 16.0, "8", [4, 8]], [80, True, []]),
        ("x=1.1", [1.1], ["1.10"]),
        ("x=9007199254740993", [2**53 + 1], [2**53]),
        ("x!=adam,sgd", ["adamw", 3, None], ["adam", "sgd"]),
        ("x=*Qwen*", ["org/Qwen2"], ["llama"]),
        ("x='a, b and c'", ["a, b and c"], ["a"]),
        ("x=True", [True], [1, False]),
        ("x=none", [None], [0, False]),
        ("x=nan", [math.nan], [1.0]),
        ("x>1 and x<3 && x!=2.5", [2], [1, 3, 2.5]),
    ],
)
def test_a_condition_holds_for_the_values_that_it_says(written, passing, failing):
    conditions = conditions_in(written)
    found = [all(c.holds_for(value) for c in conditions) for value in passing + failing]
    assert found == [True] * len(passing) + [False] * len(failing)


@pytest.mark.parametrize(
    ("written", "place", "expected"),
    [
        ("", 1, "the name"),
        ("<3", 1, "the name"),
        ("lr", 3, "one of"),
        ("lr<", 4, "a number"),
        ("lr<<3", 4, "a number"),
        ("lr<1e-4x", 4, "a number"),
        ("lr<nan", 4, "a number"),
        ("lr=>3", 4, "a value"),
        ("lr= and b=1", 5, "a value"),
        ("name='open", 6, "a value"),
        ("a=1 or a=2", 5, "`and`"),
        ("a=1,b=2", 6, "`and`"),
        ("a=1, b=2", 6, "`and`"),
        ("a=1 and", 8, "the name"),
    ],
)
def test_a_bad_condition_is_refused_with_its_place(written, place, expected):
    with pytest.raises(UserError, match=f"at character {place}: expected {expected}"):
        conditions_in(written)


@pytest.mark.parametrize("tag", ["", "two words", "a,,b", "-x", "\x1b[2J", "x" * 61, [["a"]]])
def test_a_bad_tag_is_refused(tag):
    with pytest.raises(UserError, match=r"^tag: "):
        Having.of(tag, None)
