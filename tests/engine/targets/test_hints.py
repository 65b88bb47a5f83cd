"""A machine with no GPUs points to the cluster that its shell can reach."""

import os

import pytest

from gpudeck import UserError
from gpudeck.engine.targets.slurm.target import SLURM_HINT
from tests.support.projects import write_files


def test_a_login_node_points_to_its_cluster_once_and_when_a_gpu_is_asked_for(deck, monkeypatch):
    if deck.gpus():
        pytest.skip("this machine has GPUs")
    write_files({"bin/sbatch": "#!/bin/sh\nexit 1"})
    monkeypatch.setenv("PATH", f"{os.path.abspath('bin')}:{os.environ['PATH']}")
    monkeypatch.setattr(deck, "warn", (warnings := []).append)
    deck.run(["true"], hold=True)
    deck.run(["true"], hold=True)
    assert warnings == [SLURM_HINT] and not deck.uses_cluster()
    with pytest.raises(UserError, match="pass --target slurm"):
        deck.run(["true"], gpus=1)
