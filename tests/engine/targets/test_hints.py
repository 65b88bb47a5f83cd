"""A machine with no GPUs points to the cluster that its shell can reach."""

import os

import pytest

from gpudeck import UserError
from gpudeck.engine.targets.slurm.target import SLURM_HINT
from tests.support.projects import write_files


def test_a_job_that_would_run_on_a_login_node_says_so_unless_it_asked_to(deck, monkeypatch):
    if deck.gpus():
        pytest.skip("this machine has GPUs")
    write_files({"bin/sbatch": "#!/bin/sh\nexit 1"})
    monkeypatch.setenv("PATH", f"{os.path.abspath('bin')}:{os.environ['PATH']}")
    monkeypatch.setattr(deck, "warn", (warnings := []).append)
    deck.run(["true"], hold=True)
    deck.run(["true"], hold=True)
    deck.run(["true"], hold=True, target="local")
    assert warnings == [SLURM_HINT] * 2
    with pytest.raises(UserError, match="pass --target slurm"):
        deck.run(["true"], gpus=1)
