import subprocess
import sys

import pytest


@pytest.mark.slow
def test_the_demo_does_not_write_over_data_that_is_already_there(tmp_path):
    (mine := tmp_path / "data/capitals/train.jsonl").parent.mkdir(parents=True)
    mine.write_text("mine")
    command = [sys.executable, "-m", "gpudeck.backends.demo", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1 and "holds capitals" in done.stderr
    assert mine.read_text() == "mine"
