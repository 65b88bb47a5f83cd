"""On a real Slurm, its clock, its limits and its verdicts decide what becomes of a job."""

import sys
import time
from pathlib import Path

import pytest

from gpudeck import UserError
from gpudeck.engine import wake
from gpudeck.engine.model.draft import Draft
from gpudeck.engine.targets.slurm import queries
from gpudeck.engine.targets.slurm.clock import standing
from tests.support.decks import (
    UNTIL_GO,
    gpudeck,
    in_state,
    logged,
    reason_with,
    started,
    wait_until,
    write_settings,
)

pytestmark = pytest.mark.slow

TIERS = "PartitionName=high Nodes=n1 PriorityTier=9 PreemptMode=OFF"
WORK = f'echo step 46 loss 0.5; [ "$GPUDECK_ATTEMPT" = 2 ] || {UNTIL_GO}'


def preempt(slurm):
    slurm.call("sbatch", "-p", "high", "--exclusive", "-o", "/dev/null", "--wrap", "true")


def test_a_preempted_job_starts_again_only_if_it_can_resume_or_its_user_says_so(slurm, deck):
    low = "PartitionName=low Nodes=n1 PriorityTier=1"
    slurm.reconfigure(TIERS, low, "PartitionName=spot Nodes=n1 PriorityTier=1 PreemptMode=CANCEL")
    wishes = [{}, {"preemptible": True}, {"sbatch": "requeue"}]
    wishes.append({"preemptible": True, "sbatch": "no-requeue"})
    wishes += [{"partition": "spot"}, {"partition": "spot", "preemptible": True}]
    jobs = deck.queue([Draft(WORK, {"partition": "low", "gpus": 0, **wish}) for wish in wishes])
    wait_until(lambda: all(deck.job(job).progress for job in jobs))
    preempt(slurm)
    jobs = deck.wait(jobs)
    assert [(job.state, job.attempt) for job in jobs] == [
        ("lost", 1),
        ("done", 2),
        ("done", 2),
        ("lost", 1),
        ("lost", 1),
        ("done", 2),
    ]
    assert "cannot resume" in jobs[0].reason and "--no-requeue" in jobs[3].reason


def test_a_job_that_saves_and_exits_in_its_grace_time_is_not_done(slurm, deck):
    slurm.reconfigure(TIERS, "PartitionName=low Nodes=n1 PriorityTier=1 GraceTime=600")
    saver = f"trap 'exit 0' TERM; {WORK}"
    job = deck.run(["srun", "sh", "-c", saver], partition="low", preemptible=True)
    unwarned = deck.run(UNTIL_GO.replace("go", "finish"), partition="low")
    wait_until(lambda: deck.job(job).progress)
    slurm_id = started(deck, unwarned).remote_id
    preempt(slurm)
    wait_until(lambda: slurm.field(slurm_id, "PreemptTime")[0].isdecimal(), interval=0.2)
    Path("finish").touch()
    job, unwarned = deck.wait([job, unwarned])
    assert (unwarned.state, unwarned.attempt) == ("done", 1)
    assert [attempt.reason for attempt in job.attempts] == ["preempted by Slurm", None]


def test_a_job_that_requeues_itself_and_exits_runs_again(slurm, deck):
    job = deck.run('[ "$SLURM_RESTART_COUNT" ] || scontrol requeue $SLURM_JOB_ID')
    slurm.restart_soon(wait_until(lambda: deck.job(job).remote_id))
    assert [attempt.reason for attempt in deck.wait(job)[0].attempts] == ["requeued by Slurm", None]


def test_a_requeue_is_seen_though_slurm_signals_the_command_that_asks(slurm, deck):
    (slurm.shims / "squeue.hook").write_text('rm "$0.hook"; kill -TERM $$')
    held = slurm.call("sbatch", "--parsable", "--hold", "--wrap=true")
    assert standing(held).is_ending


def test_a_suspended_job_is_paused_and_no_clock_of_ours_runs(slurm, deck):
    chatty = "while [ ! -e go ]; do echo here; sleep 0.1; done"
    job = deck.run(chatty, time="1s", stall_timeout="5s")
    logged(deck, job, "here")
    slurm_id = wait_until(lambda: deck.job(job).remote_id)
    slurm.call("scontrol", "suspend", slurm_id)
    assert in_state(deck, job, "paused").reason == "suspended by Slurm"
    with pytest.raises(UserError, match="suspended by Slurm"):
        deck.resume(job)
    time.sleep(8)  # Slurm stops it after 2 s, and this is longer than both of its limits
    slurm.call("scontrol", "resume", slurm_id)
    in_state(deck, job, "running")
    Path("go").touch()
    assert deck.wait(job)[0].state == "done"


def test_a_job_that_slurm_kills_for_its_memory_says_so(slurm, deck):
    slurm.reconfigure("JobAcctGatherParams=OverMemoryKill")
    hog = "import time; held = b'x' * (300 << 20); time.sleep(600)"
    command = [sys.executable, "-c", hog]
    jobs = deck.queue([Draft(words, {"memory": "200M"}) for words in (command, ["srun", *command])])
    assert [(job.state, job.diagnosis.cause) for job in deck.wait(jobs)] == [
        ("failed", "host_oom")
    ] * 2


def test_a_full_qos_holds_back_only_its_own_jobs_and_a_limit_is_named(slurm, deck):
    slurm.add_qos("short", "MaxSubmitJobsPerUser=2", "MaxJobsPerUser=1")
    targets = {"short": {"qos": "short", "poll": 1}, "usual": {"poll": 1}}
    write_settings(target="short", targets=targets)
    jobs = deck.queue([Draft(UNTIL_GO, {"gpus": 0})] * 12)
    reason_with(deck, jobs[1], "QOSMaxJobsPerUserLimit")
    reason_with(deck, jobs[-1], "QOSMaxSubmitJobPerUserLimit")
    assert deck.wait(deck.run("true", target="usual"))[0].state == "done"
    deck.cancel(jobs[3:])
    Path("go").touch()
    assert [job.state for job in deck.wait(jobs[:3])] == ["done"] * 3


def test_an_sbatch_that_hangs_holds_up_only_its_own_target(slurm, deck):
    write_settings(target="usual", targets={"slow": {"account": "lab"}, "usual": {"poll": 1}})
    hang = f"cd {Path.cwd()}; touch hanging; {UNTIL_GO}"
    (slurm.shims / "sbatch.hook").write_text(f'case "$*" in *=lab*--parsable*) {hang};; esac')
    slow = deck.run("true", target="slow")
    wait_until(Path("hanging").exists)
    assert deck.wait(deck.run("true"))[0].state == "done"
    Path("go").touch()
    assert deck.wait(slow)[0].state == "done"


def test_the_users_comment_nice_and_dependency_stand_beside_ours(slurm, deck):
    theirs = slurm.call("sbatch", "--parsable", "--hold", "-o", "/dev/null", "--wrap", "true")
    with pytest.raises(UserError, match="Job dependency problem"):
        deck.run("true", sbatch="-d afterwards:1")
    first = deck.run("true", sbatch="--hold", priority=1)
    own = ["--comment='my grant'", "--nice=7", f"-d afterany:{theirs}"]
    job = deck.run("true", sbatch=own, after=first)
    ours, parent = (wait_until(lambda j=j: deck.job(j).remote_id) for j in (job, first))
    assert [slurm.field(ours, name) for name in ("Comment", "Nice")] == ["my grant", "1007"]
    waits_for = slurm.field(ours, "Dependency")
    assert f"afterany:{theirs}" in waits_for and f"afterok:{parent}" in waits_for


def test_a_qos_that_denies_a_request_is_a_refusal(slurm, deck):
    slurm.add_qos("small", "MaxTRESPerJob=gres/gpu=1", "Flags=DenyOnLimit")
    refused = gpudeck("run", "--sbatch=--qos=small", "--gpus", 2, "--", "true", code=2)
    assert "QOSMaxGRESPerJob" in refused.stderr and deck.rows() == []


def test_accounting_says_how_jobs_ended_that_squeue_has_forgotten(slurm, deck):
    slurm.configure(setup=["exit 3"])  # so that nothing in the job's folder tells
    gpudeck("run", "--sweep", "n=1,2", "--sbatch=--hold", "--", "echo", "${n}")
    ids = [wait_until(lambda job=job: deck.job(job).remote_id) for job in (1, 2)]
    wake.stop_daemon(deck.folder)
    slurm.call("scancel", ids[0])
    slurm.call("scontrol", "release", ids[1])

    def accounted():
        found = queries.parse_sacct(slurm.call(*queries.sacct_command(ids)))
        return ids[1] in found and found[ids[1]].state == "FAILED"

    wait_until(accounted, interval=0.5)
    (slurm.shims / "squeue.hook").write_text("exit 0")
    assert [(job.state, job.exit_code) for job in deck.wait()] == [
        ("cancelled", None),
        ("failed", 3),
    ]
