"""A parameter gets no column if other columns say all that varies in it."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from gpudeck.engine.reports.repeats import repeated_params
from tests.support.weights import random_weights, save_model

SWEEP = """
jobs:
  soup:
    merge:
      merge_method: linear
      models:
        - {model: math, parameters: {weight: "${a}"}}
        - {model: code, parameters: {weight: 0.5}}
    sweep: {a: [0.5, 0.7]}
    hold: true
"""


def test_a_swept_merge_shows_its_weights_and_not_the_models_that_hold_them(deck):
    for name in ("math", "code"):
        save_model(Path(name), random_weights(0))
    Path("soup.yaml").write_text(SWEEP)
    deck.submit("soup.yaml")
    report = deck.report()
    assert [c.title for c in report.columns(brief=True) if c.role == "param"] == ["a"]
    assert "models" in [column.title for column in report.columns(brief=False)]


@pytest.mark.parametrize(
    ("first", "second", "repeats"),
    [
        ([{"w": 1}, "x"], [{"w": 2}, "x"], True),
        ([{"w": 1}, "x"], [{"w": 2}, "y"], False),
        ([{"w": 1}], [{"w": 3}], False),
        ([{"w": 1}], [{"w": 2}, "x"], False),
        ([{"w": 1}], "x", False),
        ([1], [1], False),
    ],
)
@pytest.mark.parametrize("keep_shortest", [False, True])
def test_a_nested_value_stays_if_it_says_anything_more(first, second, repeats, keep_shortest):
    rows = [SimpleNamespace(params={"a": a, "models": m}) for a, m in ((1, first), (2, second))]
    found = repeated_params(rows, ["a", "models"], keep_shortest=keep_shortest)
    assert found == ({"models"} if repeats else set())
