import json
import math
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpudeck
from gpudeck.backends.protocol.requirements import require
from gpudeck.common import strict_json
from gpudeck.common.options import build
from gpudeck.common.units import format_duration, format_size, parse_duration, parse_size
from gpudeck.engine.jobs.commands import LAUNCH
from gpudeck.engine.jobs.options import JobOptions, option_text


def test_sizes_are_binary_unless_decimal_is_asked_for():
    assert {parse_size(text) for text in ("20G", "20GB", "20GiB", "20 gb", "20480m")} == {20 << 30}
    assert (parse_size("5GB", decimal=True), parse_size("5GiB", decimal=True)) == (5e9, 5 << 30)
    assert [format_size(n) for n in (0, 1023, 13851 << 20, 212 << 30)] == [
        "0B",
        "1K",
        "13.5G",
        "212G",
    ]


def test_durations():
    texts = ("5400", "5400s", "90m", "1h30m", "1.5h", "01:30:00", "0-01:30:00")
    assert set(map(parse_duration, texts)) == {5400}
    assert [format_duration(n) for n in (45, 90, 1860, 7500)] == ["45s", "1m30s", "31m", "2h05m"]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"gpu-mem": "1G"}, "Did you mean 'gpu_memory'"),
        ({"gpus": "two"}, "gpus: 'two' is not a number"),
        ({"gpus": -1}, "0 or more"),
        ({"gpu_memory": 20}, "add a unit"),
        ({"time": "10:30"}, "not a duration"),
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


def test_non_finite_numbers_are_strings_in_json():
    text = strict_json.dumps({"a": [math.nan, (math.inf, -math.inf)]})
    assert text == '{"a": ["NaN", ["Infinity", "-Infinity"]]}'


def test_log_appends_events_inside_a_job_and_does_nothing_outside(tmp_path, monkeypatch):
    gpudeck.log(step=1, loss=9)
    monkeypatch.setenv("GPUDECK_EVENTS", str(tmp_path / "events"))
    gpudeck.log(step=40, total=960, loss=0.41)
    event = json.loads((tmp_path / "events").read_text())
    assert event == {"time": event["time"], "step": 40, "total": 960, "metrics": {"loss": 0.41}}


def test_a_missing_package_is_named_with_the_command_that_installs_it():
    with pytest.raises(gpudeck.UserError, match=r"(?s)needs absent_one, .* install .*(_one|ml)"):
        require("train", {"json": "", "absent_one": "ml"})


def test_a_backend_launches_where_gpudeck_is_not_installed(tmp_path):
    (tmp_path / "json.py").write_text("raise SystemExit('shadowed')")
    command = [sys.executable, "-S", LAUNCH, "export", '{"model": "m", "output": "o"}']
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, "This export job needs" in done.stderr) == (2, True), done.stderr
