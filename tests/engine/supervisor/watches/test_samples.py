"""Public logs of runs whose loss was sound give no warning, read as if they were being written."""

import json
import re

import pytest

from gpudeck.engine.readers.summary.run_reader import RunReader
from gpudeck.engine.supervisor.watches.steps import Activity
from tests.support.watches import PlayedRun, gpu


@pytest.mark.parametrize("frames_a_second", [1, 7])
def test_logs(samples, tmp_path, frames_a_second):
    warned, counted = {}, 0
    for number, path in enumerate(sorted(samples.rglob("*.log"))):
        if re.search("diverged|_nan_", path.name):
            continue
        log, run = tmp_path / str(number), PlayedRun()
        files = {"events": None, "output": None, "history": None, "select": None}
        reader = RunReader(log=str(log), cwd="/", may_skim=False, **files)
        frames = path.read_bytes().splitlines(keepends=True)
        with log.open("wb", buffering=0) as file:
            for start in range(0, len(frames), frames_a_second):
                file.write(b"".join(frames[start : start + frames_a_second]))
                reader.poll(start)
                seen = Activity(reader.has_risen, reader.busy_quietly, wrote=True)
                run.look(reader.summary, seen, gpus=[gpu(95)])
                # The samples have no times, so each step takes a second and the rest none.
                run.seconds += run.steps.moved
        counted += run.steps.counting
        warned |= {path.name: run.ever} if run.ever else {}
    assert warned == {}
    assert counted > 20


def test_trainer_states(samples):
    for path in (samples / "trainer_state").glob("*.json"):
        run = PlayedRun()
        for row in json.loads(path.read_text())["log_history"]:
            if "loss" in row:
                run.play(1, loss=row["loss"])
        assert run.ever == {}, path.name
