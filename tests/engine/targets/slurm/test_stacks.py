"""Stacks and hangs on a real Slurm."""

import shlex
import subprocess

import pytest

from gpudeck import UserError
from tests.support.decks import gpudeck, wait_until
from tests.support.hangs import STEPS, script

pytestmark = pytest.mark.slow

# The stacks are deep, as srun cuts long lines.
TASKS = f"""{STEPS}
import os, time

def first(depth=60):
    first(depth - 1) if depth else time.sleep(600)

def second(depth=60):
    second(depth - 1) if depth else time.sleep(600)

if os.environ["SLURM_PROCID"] == "0":
    steps()
    first()
second()
"""


def functions(deck, job):
    try:
        return {s.rank: s.frames[0].function for s in deck.stack(job) if s.frames}
    except UserError:  # it is still starting
        return None


def test_a_job_that_hangs_on_two_nodes_is_read_and_ended(slurm, deck):
    job = deck.run(script(TASKS), nodes=2, gpus=0, hang_timeout=3)
    job = deck.wait(job, timeout=120)[0]
    assert (job.state, job.diagnosis.cause) == ("failed", "stalled")
    assert "Rank 0 was at train.py:8 in first; rank 1 was at" in job.diagnosis.evidence
    assert [(stack.role, stack.problem) for stack in deck.stack(job)] == [("rank", None)] * 2


def test_a_running_job_answers_from_its_node(slurm, deck):
    job = deck.run(script(TASKS), gpus=0)
    wait_until(lambda: functions(deck, job) == {0: "first"}, interval=0.5)
    assert deck.job(job).state == "running"


def test_a_job_that_gpudeck_did_not_start_is_read_on_each_node(slurm, deck):
    sbatch = ["sbatch", "--parsable", "--nodes=2", f"--wrap=srun {shlex.join(script(TASKS))}"]
    job = f"slurm:{subprocess.check_output(sbatch, text=True).strip()}"
    wait_until(lambda: functions(deck, job) == {0: "first", 1: "second"}, interval=1)
    assert gpudeck("stack", job).stdout.startswith("rank 0 (pid ")
