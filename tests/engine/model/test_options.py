import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpudeck
from gpudeck.common.options import build
from gpudeck.engine.model.options import JobOptions, option_text


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"gpu-mem": "1G"}, "Did you mean 'gpu_memory'"),
        ({"gpus": "two"}, "gpus: 'two' is not a number"),
        ({"gpus": -1}, "0 or more"),
        ({"gpu_memory": 20}, "add a unit"),
        ({"time": "10:30pm"}, "not a duration"),
        ({"name": "a\x1b[2J"}, "printable"),
        ({"env": "A"}, "not NAME=VALUE"),
        ({"output": "a", "output_dir": "b"}, "a second time"),
    ],
)
def test_a_bad_option_is_named(values, message):
    with pytest.raises(gpudeck.UserError, match=message):
        build(JobOptions, values)


@given(st.integers(1 << 20, 1 << 45), st.integers(1, 10**7))
def test_an_option_shown_as_text_parses_back(size, seconds):
    texts = {"memory": option_text("memory", size), "time": option_text("time", seconds)}
    assert build(JobOptions, texts).given() == {"memory": size, "time": seconds}
