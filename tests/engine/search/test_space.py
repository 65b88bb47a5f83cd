import math
import statistics

import pytest

from gpudeck.backends.protocol.documents import parse
from gpudeck.common.ranges import from_flag
from gpudeck.engine.model.trial import Trial
from gpudeck.engine.search.sampling import Observation, proposals
from gpudeck.engine.search.written_space import read_dimension


def dimension(text):
    return read_dimension("x", parse(f"x: {text}", "test", as_written=True)["x"])


def drawn(text, count=400):
    trial = Trial("s", 1, 1, {"x": dimension(text).to_json()}, "random")
    return [values["x"] for values, _ in zip(proposals(trial, []), range(count), strict=False)]


@pytest.mark.parametrize(
    ("text", "kind", "low", "middle", "high"),
    [
        ("{min: 1e-5, max: 1e-1, log: true}", float, 1e-5, 1e-3, 1e-1),
        ("{min: 0, max: 500}", int, 0, 250, 500),
        ("{min: 0, max: 1.0}", float, 0, 0.5, 1),
        ("{min: 0.999, max: 0.9999}", float, 0.999, 0.99945, 0.9999),
        ("{min: 8, max: 512, log: true}", int, 8, 64, 512),
        ("{min: 0.1, max: 0.75, step: 0.2}", float, 0.1, 0.4, 0.7),
        ("{distribution: uniform, min: 1, max: 3}", float, 1, 2, 3),
        ("{distribution: q_uniform, min: 10, max: 90, q: 10}", int, 10, 50, 90),
        ("{distribution: log_uniform, min: -4, max: 0}", float, math.exp(-4), math.exp(-2), 1),
        ("{distribution: inv_log_uniform, min: 0, max: 4}", float, math.exp(-4), math.exp(-2), 1),
        ("{distribution: q_log_uniform_values, min: 32, max: 512, q: 8}", int, 32, 128, 512),
        ("{distribution: normal, mu: 100, sigma: 2}", float, 92, 100, 108),
        ("{distribution: log_normal, mu: 2, sigma: 0.5}", float, 1, math.exp(2), 55),
        ("{distribution: beta, a: 8, b: 2}", float, 0, 0.82, 1),
    ],
)
def test_values_follow_their_distribution_and_can_be_told_back(text, kind, low, middle, high):
    values = drawn(text)
    numbers = [number for _, number in values]
    assert {type(number) for number in numbers} == {kind}
    assert low <= min(numbers) and max(numbers) <= high
    assert statistics.mean(number < middle for number in numbers) == pytest.approx(0.48, abs=0.1)
    space = dimension(text)
    assert len(set(numbers)) >= min(space.size, 100) * 0.9
    for value in values:
        assert float(value[0]) == value[1] and len(value[0]) < 11
        assert space.value_at(space.position_of(value))[1] == pytest.approx(value[1], rel=1e-3)


def test_choices_keep_their_text_and_their_odds():
    assert {tuple(value) for value in drawn("[3.1, 3.10, a b]")} == {
        ("3.1", 3.1),
        ("3.10", 3.1),
        ("a b", "a b"),
    }
    words = [word for word, _ in drawn("{values: [a, b, c], probabilities: [0.9, 0, 0.1]}")]
    assert words.count("b") == 0 and 330 < words.count("a") < 385


def test_a_flag_gives_a_range_or_choices():
    assert read_dimension("x", from_flag("1e-5:1e-2:log")) == dimension(
        "{min: 1e-5, max: 1e-2, log: true}"
    )
    assert read_dimension("x", from_flag("0:500:100")).size == 6
    assert read_dimension("x", from_flag("cuda:0,cuda:1")) == dimension("['cuda:0', 'cuda:1']")
    assert read_dimension("x", from_flag("1:8:LOG")).log
    assert from_flag("[64,64], [128]") == ["[64,64]", "[128]"]


@pytest.mark.parametrize(
    "text", ["1e-5..1e-2", "1e-5-1e-2", "[1,2]", "interval(0,1)", "1e-5,1e-2:log", "a:b", "1:2:3:4"]
)
def test_a_range_in_another_spelling_is_not_taken_for_choices(text):
    with pytest.raises(ValueError, match="is neither a range nor a list"):
        from_flag(text)


@pytest.mark.parametrize("state", ["failed", "pruned"])
def test_trials_that_failed_or_were_pruned_turn_the_search_away(state):
    """The scores lie on both sides alike, so only these trials tell the sides apart."""
    space = {"x": dimension("{min: -1.0, max: 1.0}").to_json()}
    good = [Observation({"x": (str(x), x)}, "scored", 0.0) for x in (-0.6, 0.6)]
    bad = [Observation({"x": (str(n / 20), n / 20)}, state, 9.0) for n in range(5, 21)]
    picks = [
        next(proposals(Trial("s", number, 99, space), good + bad))["x"][1]
        for number in range(20, 40)
    ]
    assert sum(x < 0 for x in picks) >= 18
