"""Jobs on a real Slurm."""

import os
import re
import signal
from pathlib import Path

import pytest

from gpudeck import Deck, UserError
from gpudeck.engine import wake
from gpudeck.engine.model.draft import Draft
from tests.support.decks import (
    UNTIL_GO,
    gpudeck,
    gpudeck_json,
    in_state,
    log_of,
    logged,
    reason_with,
    started,
    wait_until,
    write_settings,
)

pytestmark = pytest.mark.slow


def in_slurm(deck, job):
    return wait_until(lambda: deck.job(job).remote_id)


def fill_cluster(deck):
    return [started(deck, job) for job in deck.queue([Draft(UNTIL_GO, {"gpus": 4})] * 2)]


def test_a_job_is_live_on_the_login_node_and_keeps_its_exit_code(nvml, slurm, deck):
    nvml(*["gpu name=H100"] * 4)
    slurm.configure(setup=["export FROM_SETUP='a b'"], partition="gpu")
    script = (
        f'echo "$FROM_SETUP|$1|$CUDA_VISIBLE_DEVICES"; echo step 3 loss 1.5; {UNTIL_GO}; exit 7'
    )
    options = {"gpus": 2, "cpus": 2, "memory": "1G", "time": "10m", "name": "a %j job"}
    job = started(deck, deck.run(["sh", "-c", script, "sh", "100%j $x 'q'"], **options))
    assert logged(deck, job, "loss").startswith("a b|100%j $x 'q'|0,1\n")
    asked = [slurm.field(job.remote_id, f) for f in ("tres-per-node", "MinMemory", "TimeLimit")]
    assert (asked[0][-5:], *asked[1:]) == ("gpu:2", "1G", "10:00")
    nvml("gpu name=H100 mem_used=2048", f"proc pid={job.pid} mem=2048", *["gpu name=H100"] * 3)
    wait_until(lambda: deck.job(job).peak.gpu_memory == 2 << 30)
    assert deck.job(job).metrics == {"loss": 1.5}
    assert [(gpu.name, gpu.jobs) for gpu in deck.node(job).gpus.gpus] == [("H100", (1,))] * 2
    Path("go").touch()
    (job,) = deck.wait(job)
    assert (job.state, job.exit_code, job.gpus, job.target) == ("failed", 7, (0, 1), "cluster")


def test_a_pipeline_with_a_retry_advances_with_no_daemon(slurm, deck):
    first = deck.run(f"{UNTIL_GO}; test $GPUDECK_ATTEMPT = 2", retries=1)
    second = deck.run("touch second", after=first)
    failing = deck.run("false", after=second)
    blocked = deck.run("touch never", after=failing)
    last = deck.run("touch last", after_any=failing)
    number, *_ = (in_slurm(deck, job) for job in (first, blocked, last))
    wake.stop_daemon(deck.folder)
    Path("go").touch()
    slurm.restart_soon(number)
    wait_until(Path("last").exists, timeout=120)
    assert wake.running_daemon(deck.folder) is None
    jobs = deck.wait()
    assert [job.state for job in jobs] == ["done", "done", "failed", "blocked", "done"]
    assert jobs[0].attempt == 2
    assert len(slurm.calls("sbatch")) == 5

    deck.edit(failing, command="true")
    deck.retry(failing)
    assert in_state(deck, blocked, "done")


def test_local_and_slurm_jobs_mix_and_say_who_needs_the_daemon(slurm, deck):
    local = deck.run(UNTIL_GO, target="local", gpus=0)
    remote = deck.run("test $SLURM_JOB_ID", after=local)
    deck.run('test -z "$SLURM_JOB_ID"', target="local", gpus=0, after=remote)
    reason_with(deck, remote, "the daemon on this host must then send it")
    Path("go").touch()
    assert [job.state for job in deck.wait()] == ["done"] * 3


def test_a_sweep_is_one_array_and_a_cap_holds_the_rest_back(slurm, deck):
    slurm.configure(max_jobs=3)
    gpudeck("run", "--shell", "--sweep", "n=1,2,3,4", f"{UNTIL_GO}; echo ${{n}}")
    assert [in_slurm(deck, job).partition("_")[2] for job in (1, 2, 3)] == ["0", "1", "2"]
    reason_with(deck, 4, "max_jobs")
    assert len(slurm.calls("sbatch")) == 1
    Path("go").touch()
    assert [log_of(deck, job) for job in deck.wait()] == ["1\n", "2\n", "3\n", "4\n"]


def test_hold_release_priority_edit_and_cancel_reach_slurm(slurm, deck):
    running = fill_cluster(deck)
    one, two = (in_slurm(deck, deck.run("true")) for _ in range(2))
    reason_with(deck, 3, "in Slurm: waiting for resources")
    deck.hold(3)
    wait_until(lambda: slurm.field(one, "Reason") == "JobHeldUser")
    deck.release(3)
    deck.set_priority(5, 4)
    wait_until(
        lambda: 0 < int(slurm.field(one, "PriorityLong")) < int(slurm.field(two, "PriorityLong"))
    )
    deck.edit(3, gpus=2)
    wait_until(lambda: deck.job(3).remote_id not in (None, one))
    deck.cancel(4)
    deck.cancel(running)
    assert [job.state for job in deck.wait()] == ["cancelled", "cancelled", "done", "cancelled"]
    assert len(deck.job(3).gpus) == 2
    for gone in (one, two):
        wait_until(lambda gone=gone: slurm.field(gone, "State") == "CANCELLED")


def test_an_outside_scancel_and_requeue_are_told_apart(slurm, deck):
    cancelled, requeued = fill_cluster(deck)
    pending = deck.run("true", after=requeued)
    slurm.call("scancel", in_slurm(deck, pending), cancelled.remote_id)
    slurm.call("scontrol", "requeue", requeued.remote_id)
    for job in deck.wait([cancelled, pending]):
        assert (job.state, "outside" in job.reason) == ("cancelled", True)
    slurm.restart_soon(requeued.remote_id)
    wait_until(lambda: deck.job(requeued).attempt == 2)
    Path("go").touch()
    attempts = deck.wait(requeued)[0].attempts
    assert [(a.state, a.reason) for a in attempts] == [
        ("cancelled", "requeued by Slurm"),
        ("done", None),
    ]


SAVER = (
    'test -e saved && exit; trap "sleep 0.5; touch saved; exit 0" TERM; echo up;'
    " while :; do sleep 0.1; done"
)


# Slurm's shortest limit is a minute. This brings the end of the first allocation nearer.
ENDS_SOON = '[ "$SLURM_RESTART_COUNT" ] || scontrol update JobId=$SLURM_JOB_ID EndTime=now+12'


def test_at_its_time_limit_a_run_saves_and_goes_on_and_any_other_fails(slurm, deck):
    """They share a test so as to share the wait: Slurm looks at its limits twice a minute."""
    slurm.configure(setup=[ENDS_SOON])
    unable = started(deck, deck.run("sleep 600"))
    slurm.call("scontrol", "update", f"JobId={unable.remote_id}", "EndTime=now+1")
    savers = [
        deck.run(["sh", "-c", SAVER.replace("saved", "alone")], continuations=1),
        deck.run(["srun", "sh", "-c", SAVER.replace("saved", "step")], continuations=1),
        deck.run(SAVER.replace("saved", "node$NODE_RANK"), nodes=2, continuations=1),
    ]
    after = deck.run("true", after=savers[0])
    for job in deck.wait(savers):
        assert (job.state, job.attempt) == ("done", 2)
        assert "time limit" in job.attempts[0].reason
    assert all(Path(name).exists() for name in ("alone", "step", "node0", "node1"))
    unable, after = deck.wait([unable, after])
    assert (unable.state, unable.diagnosis.cause, after.state) == ("failed", "time_limit", "done")
    assert len(slurm.calls("sbatch")) == 5


def test_what_follows_a_job_that_slurm_ended_runs_with_no_daemon(slurm, deck):
    first = started(deck, deck.run("sleep 600"))
    in_slurm(deck, deck.run("touch last", after=deck.run("true", after_any=first)))
    wake.stop_daemon(deck.folder)
    slurm.call("scancel", first.remote_id)
    wait_until(Path("last").exists)
    assert [job.state for job in deck.wait()] == ["cancelled", "done", "done"]


def test_a_sweep_that_is_too_large_for_one_array_is_split(slurm, deck):
    refusal = "echo 'sbatch: error: Invalid job array specification' >&2; exit 1"
    (slurm.shims / "sbatch.hook").write_text(f'case "$*" in *--array=0-3*) {refusal};; esac')
    gpudeck("run", "--sweep", "n=1,2,3,4", "--", "echo", "${n}")
    assert [(job.state, job.remote_id[-2:]) for job in deck.wait()] == [
        ("done", "_0"),
        ("done", "_1"),
    ] * 2


def test_stopping_one_point_of_a_sweep_on_several_nodes_leaves_the_others(slurm, deck):
    gpudeck("run", "--shell", "--nodes", 2, "--sweep", "n=1,2", f"echo up ${{n}}; {UNTIL_GO}")
    logged(deck, 1, "up"), logged(deck, 2, "up")
    Path(deck.job(2).log).with_name("request-prune").touch()
    in_state(deck, 2, "pruned")
    Path("go").touch()
    assert deck.wait(1)[0].state == "done"


def test_a_node_that_fails_costs_no_retry(slurm, deck):
    job = started(deck, deck.run(f"test $GPUDECK_ATTEMPT = 2 || {UNTIL_GO}"))
    node = wait_until(lambda: deck.node(job)).host
    slurm.call("scontrol", "update", f"NodeName={node}", "State=DOWN", "Reason=bad fan")
    slurm.restart_soon(job.remote_id)
    assert (deck.wait(job)[0].state, deck.job(job).attempt) == ("done", 2)


def test_the_cluster_view_counts_free_used_and_drained_gpus(slurm, deck):
    slurm.call("scontrol", "update", "NodeName=n2", "State=DRAIN", "Reason=bad fan")
    try:
        started(deck, deck.run(UNTIL_GO, gpus=3))
        wait_until(lambda: [s[3:6] for s in deck.cluster().partitions] == [(1, 3, 4)])
        assert "drained: bad fan" in gpudeck("gpus").stdout
    finally:
        slurm.call("scontrol", "update", "NodeName=n2", "State=RESUME")


def test_a_command_starts_once_per_node_with_the_rendezvous_set(slurm, deck):
    line = "echo $SLURMD_NODENAME $NODE_RANK/$NNODES $RANK/$WORLD_SIZE $MASTER_ADDR:$MASTER_PORT"
    (job,) = deck.wait(deck.run(line, nodes=2))
    first, second = (line.split() for line in sorted(log_of(deck, job).splitlines()))
    assert (first[:3], second[:3]) == (["n1", "0/2", "0/2"], ["n2", "1/2", "1/2"])
    assert re.fullmatch(r".+:\d+", first[3]) and first[3] == second[3]


def test_a_refusal_is_slurms_own_message_at_submit_or_later(slurm, deck):
    refused = gpudeck("run", "--partition", "nope", "--", "true", code=2)
    assert "Invalid partition name" in refused.stderr
    with pytest.raises(UserError, match="does not work on Slurm"):
        deck.run("true", lock="x")
    assert "not available" in gpudeck("run", "--gpus", 9, "--", "true").stderr
    assert "Slurm refused it" in deck.wait(1)[0].reason
    hook = 'case "$*" in *--parsable*) exec $real "$@" --partition=gone;; esac'
    (slurm.shims / "sbatch.hook").write_text(hook)
    (job,) = deck.wait(deck.run("true", retries=2))
    assert (job.state, job.attempt, "Invalid partition name" in job.reason) == ("failed", 1, True)


def test_a_failing_setup_line_fails_the_job_with_its_message(slurm, deck, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "made-up-token")
    slurm.configure(setup=["no-such-loader-$HF_TOKEN cuda"])
    (slurm.shims / "sbatch.hook").write_text(
        'case "$*" in *--parsable*) tee "$0.script" | "$real" "$@"; exit;; esac\n'
    )
    (job,) = deck.wait(deck.run("true", env={"WANDB_API_KEY": "made-up-key"}))
    assert (job.state, job.exit_code) == ("failed", 127)
    assert "no-such-loader-made-up-token: command not found" in log_of(deck, job)
    sent = slurm.calls("sbatch"), (slurm.shims / "sbatch.script").read_text()
    assert "no-such-loader" in sent[1] and "made-up" not in repr((sent, job, deck.rows()))


@pytest.mark.parametrize("fault", ["timeout", "kill"])
def test_a_submission_in_doubt_is_found_and_not_repeated(slurm, deck, fault):
    after = {
        "timeout": "echo 'sbatch: error: Socket timed out on send/recv operation' >&2",
        "kill": "kill -9 $PPID",
    }
    hook = f'case "$*" in *--parsable*) $real "$@" >/dev/null; {after[fault]}; exit 1;; esac'
    (slurm.shims / "sbatch.hook").write_text(hook)
    job = deck.run("echo once >> ran", sbatch="--begin=now+6")
    (job,) = deck.wait(job)
    assert (job.state, Path("ran").read_text(), len(slurm.calls("sbatch"))) == ("done", "once\n", 1)


def test_a_controller_restart_makes_data_stale_and_fails_nothing(slurm, deck):
    running = started(deck, deck.run(UNTIL_GO))
    with slurm.controller_down():
        assert "stale" in wait_until(deck.problem)
        later = gpudeck("run", "--", "true")
        assert "will be sent when it can" in later.stderr
        assert deck.job(running).state == "running"
    Path("go").touch()
    assert [(job.state, job.attempt) for job in deck.wait()] == [("done", 1)] * 2
    wait_until(lambda: deck.problem() is None)


def test_a_killed_supervisor_is_reported_from_slurms_word(slurm, deck):
    job = started(deck, deck.run(UNTIL_GO))
    os.kill(int(Path(job.log).with_name("claim").read_text().split()[2]), signal.SIGKILL)
    assert deck.wait(job)[0].state == "lost"
    Path("go").touch()


def test_another_login_node_sees_and_cancels_the_jobs(slurm, deck, monkeypatch):
    first = deck.run(f"echo hello; {UNTIL_GO}", sbatch="--begin=now+3")
    second = deck.run("true", after_any=first)
    ids = in_slurm(deck, first), in_slurm(deck, second)
    wake.stop_daemon(deck.folder)
    with monkeypatch.context() as patch:
        patch.setenv("GPUDECK_HOST", "login2")
        with Deck(warn=lambda message: None) as other:
            refs = [f"{deck.host}:2", f"{deck.host}:1"]
            assert logged(other, refs[1], "hello")
            assert other.job(refs[1]).state == "running"
            other.cancel(refs)
            assert [job.state for job in other.wait(refs)] == ["cancelled"] * 2
    wait_until(lambda: [slurm.field(job, "State") for job in ids] == ["CANCELLED"] * 2)
    assert [job.state for job in deck.wait()] == ["cancelled"] * 2


def test_the_users_other_slurm_jobs_show_their_progress_and_can_be_cancelled(slurm, deck):
    wrapped = "echo step 7 loss 0.5; sleep 600"
    number = slurm.call(
        "sbatch", "--parsable", "-J", "theirs", "-o", "%x-%j.out", "--wrap", wrapped
    )
    ref, watch = f"slurm:{number}", deck.watch()

    def progress():
        deck.cluster()
        return [row for row in watch.poll() or () if row.ref == ref and row.loss]

    (row,) = wait_until(progress, interval=0.3)
    assert (row.name, row.state, row.progress.step) == ("theirs", "running", 7)
    assert gpudeck("logs", ref).stdout == "step 7 loss 0.5\n"
    deck.cancel(ref)
    wait_until(lambda: slurm.field(number, "State") == "CANCELLED")


def test_shell_runs_through_srun(slurm, deck):
    done = gpudeck(
        "shell", "--gpus", 2, "--", "sh", "-c", "echo $CUDA_VISIBLE_DEVICES; exit 3", code=3
    )
    assert done.stdout == "0,1\n"


def test_on_a_login_node_a_job_says_so_unless_an_option_sends_it_to_slurm(nvml, slurm, deck):
    write_settings()
    assert "--target slurm" in gpudeck("run", "--", "true").stderr
    assert gpudeck("run", "--partition", "gpu", "--time", "30:00", "--", "true").stderr == ""
    assert (deck.job(2).target, slurm.field(in_slurm(deck, 2), "TimeLimit")) == ("slurm", "30:00")
    assert "30m or 30s" in gpudeck("run", "--nodes", 2, "--time", 30, "--", "true", code=2).stderr
    assert any("--target slurm" in (found["fix"] or "") for found in gpudeck_json("doctor"))
