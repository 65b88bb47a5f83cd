"""Slurm's answers in the forms that its manuals give for versions that we cannot run here."""

from contextlib import closing

import pytest

from gpudeck.engine.jobs import transitions
from gpudeck.engine.jobs.outcome import Status
from gpudeck.engine.jobs.record import AttemptRecord, Record, Spec
from gpudeck.engine.model.options import JobOptions
from gpudeck.engine.model.run import RunSummary
from gpudeck.engine.probes.gpus import GpuProbe
from gpudeck.engine.settings.targets import SlurmConfig
from gpudeck.engine.targets.slurm.allocation import NodeGpus
from gpudeck.engine.targets.slurm.client import call
from gpudeck.engine.targets.slurm.queries import SlurmJob, parse_sacct, sacct_command
from gpudeck.engine.targets.slurm.reasons import pending_reason
from gpudeck.engine.targets.slurm.script import resources
from gpudeck.engine.targets.slurm.verdicts import state_from_output, verdict


@pytest.mark.parametrize(
    ("slurm", "state", "cause"),
    [
        (SlurmJob("1", "COMPLETED", exit_code=0), "done", None),
        (SlurmJob("1", "FAILED", exit_code=3), "failed", None),
        (SlurmJob("1", "CANCELLED"), "cancelled", None),
        (SlurmJob("1", "TIMEOUT"), "failed", "time_limit"),
        (SlurmJob("1", "DEADLINE"), "failed", "time_limit"),
        (SlurmJob("1", "OUT_OF_MEMORY"), "failed", "host_oom"),
        (SlurmJob("1", "NODE_FAIL"), "lost", None),
        (SlurmJob("1", "BOOT_FAIL"), "lost", None),
        (SlurmJob("1", "FORGOTTEN"), "lost", None),
    ],
)
def test_every_way_that_an_allocation_ends_has_a_state(slurm, state, cause):
    attempts = (AttemptRecord(1, "", "", 0),)
    record = Record(1, Spec("run", JobOptions()), 0, 0, state="running", attempts=attempts)
    ended = transitions.conclude(record, verdict(record, Status(5), slurm, 9))
    assert (ended.state, ended.attempt.cause, ended.failures) == (state, cause, 0)


@pytest.mark.parametrize(
    ("ending", "unable"),
    [
        (SlurmJob("1", "TIMEOUT"), "failed"),
        (SlurmJob("1", "REQUEUED", reason="NODE_FAIL"), "lost"),
    ],
)
def test_a_job_with_work_to_lose_goes_on_unasked_only_if_it_can_resume(ending, unable):
    def after(**options):
        attempts, spec = (AttemptRecord(1, "", "", 0),), Spec("run", JobOptions(**options))
        record = Record(1, spec, 0, 0, state="running", attempts=attempts)
        last = Status(5, summary=RunSummary(checkpoint="/out/ckpt-46.pt"))
        return transitions.conclude(record, verdict(record, last, ending, 9)).state

    assert after() == unable
    assert after(resume_args="--resume ${checkpoint}") == after(preemptible=True) == "queued"


@pytest.mark.parametrize(
    ("ending", "state"),
    [
        (" ***", "CANCELLED"),
        (" DUE TO TIME LIMIT ***", "TIMEOUT"),
        (" DUE to SIGNAL Terminated ***", "CANCELLED"),
    ],
)
def test_without_accounting_the_batch_output_says_why_a_forgotten_job_ended(ending, state):
    assert (
        state_from_output(f"error: *** JOB 7 ON n1 CANCELLED AT 2026-01-05T09:12:03{ending}")
        == state
    )


@pytest.mark.parametrize("events", ["1 oom-kill event(s)", "2 oom_kill events"])
def test_a_cgroups_kill_explains_a_forgotten_job_that_nothing_else_ended(events):
    killed = f"slurmstepd: error: Detected {events} in StepId=7.batch. Some of the step tasks\n"
    assert state_from_output(killed) == "OUT_OF_MEMORY"
    assert state_from_output(killed.replace("7.batch", "7.0")) == "FORGOTTEN"
    late = "error: *** JOB 7 ON n1 CANCELLED AT 2026-01-05T09:12:03 DUE TO TIME LIMIT ***\n"
    assert state_from_output(late + killed) == "TIMEOUT"


@pytest.mark.parametrize(
    ("cards", "visible", "indices"),
    [
        (["gpu"] * 3, "1,2", (1, 2)),
        (["gpu fail=NoPermission", "gpu", "gpu fail=NoPermission", "gpu"], "0,1", (1, 3)),
        (["gpu bus=9", "gpu bus=3"], "0", (1,)),
    ],
)
def test_slurm_counts_only_the_gpus_that_a_cgroup_leaves_open(
    nvml, monkeypatch, cards, visible, indices
):
    nvml(*cards)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    record = Record(1, Spec("run", JobOptions(gpus=len(indices))), 0, 0)
    with closing(GpuProbe()) as probe:
        assert NodeGpus(record, probe).attempt(1, "7").gpus == indices


def test_sacct_lists_every_task_of_an_array_that_never_started(tmp_path):
    tasks = [n * n for n in range(40)]
    (sacct := tmp_path / "sacct").write_text(
        f"""#!/bin/sh
        tasks={",".join(map(str, tasks))}
        [ "$SLURM_BITSTR_LEN" = 0 ] || tasks=$(printf %.60s... $tasks)
        echo "7_[$tasks]|CANCELLED by 0|0:0|5"
        """
    )
    sacct.chmod(0o700)
    jobs = parse_sacct(call(sacct_command(["7_1"]), {"PATH": str(tmp_path)}))
    assert list(jobs) == [f"7_{task}" for task in tasks]


def test_a_pending_reason_is_in_words_with_the_expected_start():
    job = SlurmJob("1", "PENDING", "QOSMaxGRESPerUser", started_at=2000)
    assert (
        "limit on GPUs per user is reached (QOSMaxGRESPerUser); expected to start at"
        in pending_reason(job, 1000)
    )


@pytest.mark.parametrize(
    ("style", "flag"),
    [
        ("gres", "--gres=gpu:a100:4"),
        ("gpus-per-node", "--gpus-per-node=a100:4"),
        ("gpus", "--gpus=a100:8"),
    ],
)
def test_options_map_to_sbatchs(style, flag):
    options = JobOptions(
        gpus=4, gpu_type="a100", nodes=2, time=61, sbatch=("--exclusive", "mail-type=END")
    )
    found = resources(options, SlurmConfig(gres=style, account="lab", qos="high"))
    assert {
        flag,
        "--nodes=2",
        "--time=2",
        "--account=lab",
        "--qos=high",
        "--exclusive",
        "--mail-type=END",
    } <= set(found)
