"""The same payload under plain sbatch and under gpudeck must see the same things."""

import json
import sys
from pathlib import Path

import pytest

from tests.support.decks import in_state, logged, wait_until

pytestmark = pytest.mark.slow

# It notes each signal, and so does a child of its own. The pipe keeps repeats apart.
LISTENER = """
import os, signal, sys

role = "first" if os.fork() else "child"
reader, writer = os.pipe()
os.set_blocking(writer, False)
signal.set_wakeup_fd(writer)
for name in "HUP INT USR1 USR2 TERM".split():
    signal.signal(getattr(signal, "SIG" + name), lambda *_: None)
with open(f"{sys.argv[1]}.{role}", "w", buffering=1) as notes:
    while True:
        print(signal.Signals(os.read(reader, 1)[0]).name[3:], file=notes)
"""
DESCRIBER = """
import json, os, sys
ours = {k: v for k, v in os.environ.items() if k.startswith(("SLURM_", "CUDA_VISIBLE"))}
json.dump(ours, open(sys.argv[1], "w"))
"""
OF_ONE_JOB = {"SLURM_JOB_ID", "SLURM_JOBID", "SLURM_TASK_PID"}


def heard(name):
    files = [Path(f"{name}.{role}") for role in ("first", "child")]
    return [file.read_text().split() for file in files] if all(map(Path.exists, files)) else None


def plain(slurm, command, *options):
    return slurm.call("sbatch", "--parsable", "-o", "/dev/null", *options, f"--wrap=exec {command}")


def listen(slurm, deck, launcher=()):
    """Start the listener both ways, and return our job with both of Slurm's ids."""
    Path("listen.py").write_text(LISTENER)
    command = [*launcher, sys.executable, "listen.py"]
    theirs = plain(slurm, " ".join([*command, "plain"]))
    job = deck.run([*command, "ours"], gpus=0)
    wait_until(lambda: heard("ours") and heard("plain"))
    return job, wait_until(lambda: deck.job(job).remote_id), theirs


def test_each_signal_reaches_the_same_processes_once(slurm, deck):
    job, *ids = listen(slurm, deck)
    requests = [("--batch", "USR1"), ("--full", "USR2"), ("--batch", "TERM"), ("--full", "HUP")]
    for count, (scope, name) in enumerate(requests, 1):
        slurm.call("scancel", scope, f"--signal={name}", *ids)
        wait_until(lambda count=count: len(heard("ours")[0]) == len(heard("plain")[0]) == count)
    assert deck.job(job).state == "running"  # it chose to outlive its SIGTERM
    slurm.call("scancel", *ids)
    in_state(deck, job, "cancelled")
    expected = [["USR1", "USR2", "TERM", "HUP", "TERM"], ["USR2", "HUP", "TERM"]]
    assert heard("ours") == heard("plain") == expected


def test_our_own_cancel_is_one_sigterm_too(slurm, deck):
    job, _, theirs = listen(slurm, deck)
    deck.cancel(job)
    slurm.call("scancel", theirs)
    in_state(deck, job, "cancelled")
    wait_until(lambda: not slurm.call("squeue", "-h"), interval=0.2)
    assert heard("ours") == heard("plain") == [["TERM"], ["TERM"]]


def test_a_sigterm_for_the_batch_script_alone_still_lets_a_trainer_below_it_save(slurm, deck):
    """Under cgroups, which the sandbox lacks, that is how every SIGTERM arrives."""
    saver = "trap 'echo TERM >>$1; n=5' TERM; echo up; n=9999"
    Path("save.sh").write_text(f"{saver}; while [ $((n -= 1)) != 0 ]; do sleep 0.1; done")
    jobs = [deck.run("sh save.sh piped | cat; true"), deck.run(["srun", "sh", "save.sh", "step"])]
    for job in jobs:
        logged(deck, job, "up")
        slurm.call(
            "scancel",
            "--batch",
            "--signal=TERM",
            wait_until(lambda job=job: deck.job(job).remote_id),
        )
    deck.wait(jobs)
    assert Path("piped").read_text() == Path("step").read_text() == "TERM\n"


def test_a_signal_for_the_steps_reaches_what_srun_started(slurm, deck):
    _, *ids = listen(slurm, deck, ["srun"])
    slurm.call("scancel", "--signal=USR1", *ids)
    wait_until(lambda: heard("ours") == heard("plain") == [["USR1"], ["USR1"]])


@pytest.mark.parametrize(
    ("ours", "theirs", "variables"),
    [
        ({"gpus": 2, "cpus": 2}, ["--gres=gpu:2", "-c2"], {"SLURM_CPU_BIND": "none"}),
        ({"sbatch": ["-n 4", "gpus-per-task=1"]}, ["-n4", "--gpus-per-task=1"], {}),
        ({}, [], {"SBATCH_GRES": "gpu:3", "SBATCH_JOB_NAME": "mine", "SLURM_MPI_TYPE": "none"}),
    ],
)
def test_a_job_has_the_same_variables(slurm, deck, monkeypatch, ours, theirs, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    Path("describe.py").write_text(DESCRIBER)
    named = [] if "SBATCH_JOB_NAME" in variables else ["--job-name=same"]
    plain(slurm, f"{sys.executable} describe.py plain", "--wait", *named, *theirs)
    (job,) = deck.wait(deck.run([sys.executable, "describe.py", "ours"], name="same", **ours))
    found, expected = (json.loads(Path(name).read_text()) for name in ("ours", "plain"))
    assert found.keys() == expected.keys()
    assert {name for name in found if found[name] != expected[name]} == OF_ONE_JOB
    assert job.request.gpus == len(expected["CUDA_VISIBLE_DEVICES"].split(","))
