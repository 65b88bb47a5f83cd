"""`attach`, and the readings that are taken inside a plain job."""

import os
from pathlib import Path

import pytest

from gpudeck.engine.targets.slurm.plain import measuring
from tests.support.decks import gpudeck, logged, wait_until
from tests.support.slurm import sbatch

JOB = "mkdir -p sub; cd sub; export MINE=set RANK=3; sh -c 'echo up $$; exec sleep 99'; true"
SHOW = "sh", "-c", 'echo "$PWD $MINE [$CUDA_VISIBLE_DEVICES] $RANK$GPUDECK_TOKEN"; exit 4'


def test_attach_has_what_a_local_job_has_set_up(deck, gpus):
    gpus("2x24GiB")
    job, waiting = deck.run(JOB, gpus=2), deck.run("true", gpus=1)
    logged(deck, job, "up")
    shown = gpudeck("attach", job.id, "--", *SHOW, code=4).stdout
    assert shown == f"{Path.cwd()}/sub set [0,1] \n"
    assert gpudeck("attach", job.id, input="echo $MINE").stdout == "set\n"
    assert "is queued" in gpudeck("attach", waiting.id, code=2).stderr
    assert "Cannot run nothere" in gpudeck("attach", job.id, "--", "nothere", code=2).stderr


@pytest.mark.slow
def test_attach_joins_a_plain_task_and_our_own_job_on_slurm(slurm, deck):
    plain = f"slurm:{sbatch(slurm, JOB, '--array=0-1', '--gres=gpu:2', '-wn2')}_0"
    own = deck.run(JOB, gpus=3)
    for job, gpus in ((plain, "0,1"), (own.ref, "0,1,2")):
        logged(deck, job, "up")
        shown = gpudeck("attach", job, "--", *SHOW, code=4).stdout
        assert shown == f"{Path.cwd()}/sub set [{gpus}] \n"
    assert gpudeck("attach", plain, "--", "printenv", "SLURMD_NODENAME").stdout == "n2\n"


@pytest.mark.slow
def test_a_plain_job_in_view_is_measured_once(nvml, slurm, deck):
    ref = f"slurm:{sbatch(slurm, JOB, '--gres=gpu:1')}"
    pid = logged(deck, ref, "\n").split()[1]
    nvml("gpu util=97", f"proc pid={pid} mem=400", "gpu util=5")
    node = wait_until(lambda: deck.node(ref), interval=0.2)
    assert [(gpu.index, gpu.utilization) for gpu in node.gpus.gpus] == [(0, 97)]
    (sample,) = wait_until(lambda: deck.usage(ref).samples)
    assert (sample.gpu_memory, sample.memory > 0) == (400 << 20, True)
    wait_until(lambda: os.path.exists(deck.folder.runtime("step.json")))
    os.unlink(deck.folder.runtime("step.json"))
    assert not measuring.is_due(deck.folder, deck.job(ref).id)


@pytest.mark.slow
def test_a_site_that_forbids_steps_loses_only_those(slurm, deck):
    (slurm.shims / "srun").write_text("#!/bin/sh\necho 'srun: error: Access denied' >&2; exit 1")
    (slurm.shims / "srun").chmod(0o755)
    ref = f"slurm:{sbatch(slurm, JOB)}"
    logged(deck, ref, "up")
    assert "Access denied" in gpudeck("attach", ref, code=1).stderr
    wait_until(lambda: deck.node(ref) or os.path.exists(deck.folder.runtime("step.json")))
    assert deck.node(ref) is None
    assert any("srun --overlap does not work" in found.detail for found in deck.doctor())
