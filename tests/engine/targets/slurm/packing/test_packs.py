"""Points that share an allocation, on a real Slurm."""

import os
import signal
from pathlib import Path

import pytest

from gpudeck import UserError
from gpudeck.engine import wake
from gpudeck.engine.model.draft import Draft
from tests.support.decks import UNTIL_GO, in_state, log_of, logged, started, wait_until

pytestmark = pytest.mark.slow


def sweep(deck, command, points, **options):
    drafts = deck.sweep([Draft(command, {"snapshot": False, **options})], {"n": [*range(points)]})
    return deck.queue(drafts)


def states(jobs):
    return [job.state for job in jobs]


def ran():
    return sorted(map(int, Path("ran").read_text().split()))


def test_points_share_one_allocation_and_keep_their_own_gpu_log_and_retry(slurm, deck):
    # The folder is a lock on the GPU. The first six wait for each other, to show that six run.
    command = """
        set -e; gpu=$SLURMD_NODENAME-$CUDA_VISIBLE_DEVICES; mkdir $gpu; echo ${n} >> ran
        until [ $(wc -l < ran) -ge 6 ]; do sleep 0.05; done
        echo "point ${n} $SLURM_MEM_PER_CPU"; rmdir $gpu
        case ${n}-$GPUDECK_ATTEMPT in 7-1|9-*) exit 3; esac
    """
    slurm.configure(max_jobs=1, setup=["unset SLURM_GPUS_PER_TASK"])  # as from Slurm 24.05 on
    ids = sweep(deck, command, 12, pack=6, cpus=2, memory="1G", retries=1)
    jobs = deck.wait(ids)
    assert states(jobs) == [*["done"] * 9, "failed", "done", "done"]
    assert [log_of(deck, job) for job in ids] == [f"point {n} 512\n" for n in range(12)]
    assert ran() == sorted([*range(12), 7, 9])
    assert (jobs[9].exit_code, len({job.remote_id for job in jobs})) == (3, 1)
    assert len(slurm.calls("sbatch")) == 1
    wait_until(lambda: not os.listdir(f"{deck.folder.path}/slurm/packs"))


def test_a_change_to_one_point_leaves_the_others_alone(slurm, deck):
    ids = sweep(deck, f"echo ${{n}} >> ran; echo word $WORD; {UNTIL_GO}", 6, pack=2)
    first, second = (started(deck, job) for job in ids[:2])
    logged(deck, first, "word")
    deck.cancel(ids[2])
    deck.hold(ids[3])
    deck.edit(ids[4], cpus=2, env={"WORD": "edited"})
    deck.cancel(first)
    assert started(deck, ids[5]).remote_id == second.remote_id
    assert started(deck, ids[4]).remote_id != second.remote_id
    assert deck.job(second).state == "running"
    deck.release(ids[3])
    Path("go").touch()
    jobs = deck.wait(ids)
    assert states(jobs) == ["cancelled", "done", "cancelled", "done", "done", "done"]
    assert (ran(), log_of(deck, ids[4])) == ([0, 1, 3, 4, 5], "word edited\n")
    assert jobs[3].remote_id == second.remote_id


def test_a_waiting_allocation_is_held_and_cancelled_with_its_last_point(slurm, deck):
    ids = sweep(deck, "echo ${n}", 3, pack=2, sbatch="--begin=now+600")
    number = wait_until(lambda: deck.job(ids[0]).remote_id)
    deck.hold(ids[1:])
    deck.cancel(ids[0])
    wait_until(lambda: slurm.field(number, "Reason") == "JobHeldUser")
    deck.cancel(ids[1:])
    wait_until(lambda: slurm.field(number, "State") == "CANCELLED")


def test_a_killed_supervisor_costs_one_point_and_scancel_ends_the_rest(slurm, deck):
    saves = "trap 'echo saving ${n}; exit' TERM; echo ready; while :; do sleep 0.05; done"
    ids = sweep(deck, saves, 3, pack=1)
    job = started(deck, ids[0])
    os.kill(int(Path(job.log).with_name("claim").read_text().split()[2]), signal.SIGKILL)
    in_state(deck, job, "lost")
    logged(deck, ids[1], "ready")
    assert not Path(f"/proc/{job.pid}/cwd").exists()
    slurm.call("scancel", job.remote_id)
    assert states(deck.wait(ids)) == ["lost", "cancelled", "cancelled"]
    assert log_of(deck, ids[1]).count("saving 1") == 1


def test_unfinished_points_go_on_in_the_next_allocation_with_no_daemon(slurm, deck):
    # Slurm's shortest limit is a minute, so the first allocation is told of an earlier end: one
    # that stays 13 s away until the second point has begun. On a busy machine, the first point
    # takes so long that the second is rightly not begun there.
    slurm.configure(warning=1)
    begun = f"{deck.folder.jobs}/2/attempt-1/log"
    (slurm.shims / "squeue.hook").write_text(
        'case "$SLURM_RESTART_COUNT$*" in --*PreemptTime*) '
        f"t=$(stat -c %Y '{begun}' || date +%s); "
        'echo "RUNNING|$((t - 48))|$((t + 13))|N/A|"; exit;; esac'
    )
    command = "echo ${n} >> ran; [ ${n}-$SLURM_RESTART_COUNT != 1- ] || { touch cut; sleep 600; }"
    ids = sweep(deck, command, 3, pack=1, time="1m")
    number = wait_until(lambda: deck.job(ids[0]).remote_id)
    wake.stop_daemon(deck.folder)
    slurm.restart_soon(number)
    wait_until(lambda: slurm.field(number, "State") == "COMPLETED", interval=0.2)
    jobs = deck.wait(ids)
    assert (states(jobs), jobs[0].attempt, jobs[2].attempt) == (["done"] * 3, 1, 1)
    if Path("cut").exists():
        assert ran() == [0, 1, 1, 2]
        assert "allocation ran out" in jobs[1].attempts[0].reason


def test_a_requeued_pack_goes_on_and_runs_no_finished_point_again(slurm, deck):
    ids = sweep(deck, f"echo ${{n}} >> ran; [ ${{n}} = 0 ] || {UNTIL_GO}", 3, pack=1, gpus=0)
    number = started(deck, ids[1]).remote_id
    wait_until(lambda: ran() == [0, 1])
    slurm.call("scontrol", "requeue", number)
    in_state(deck, ids[1], "queued")
    Path("go").touch()
    slurm.restart_soon(number)
    assert (states(deck.wait(ids)), ran()) == (["done"] * 3, [0, 1, 1, 2])


def test_a_job_after_a_packed_point_goes_by_that_point_alone(slurm, deck):
    good, bad = sweep(deck, f"{UNTIL_GO}; exit ${{n}}", 2, pack=2)
    children = [deck.run("true", after=parent) for parent in (good, bad)]
    wait_until(lambda: all(deck.job(child).remote_id for child in children))
    Path("go").touch()
    assert states(deck.wait(children)) == ["done", "blocked"]


def test_a_pack_that_cannot_start_fails_its_points_and_is_not_sent_again(slurm, deck):
    slurm.configure(setup=["echo no such module >&2", "false"])
    jobs = deck.wait(sweep(deck, "echo ${n}", 4, pack=2))
    assert states(jobs) == ["failed"] * 4
    assert {log_of(deck, job) for job in jobs} == {"no such module\n"}
    assert len(slurm.calls("sbatch")) == 1


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"nodes": 2}, "runs on one node"),
        ({"sbatch": "-n4"}, "--ntasks cannot be used"),
        ({"pack": 0}, "pack"),
    ],
)
def test_what_cannot_be_packed_is_refused(slurm, deck, options, words):
    with pytest.raises(UserError, match=words):
        sweep(deck, "echo ${n}", 2, **{"pack": 2, **options})
    assert deck.jobs() == []
