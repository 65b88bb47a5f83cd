"""Jobs that were queued from one login node are changed from another, on a real Slurm."""

import os
from pathlib import Path

import pytest

from gpudeck import Deck, UserError
from gpudeck.engine import wake
from gpudeck.engine.store.sharing import duty
from tests.support.decks import gpudeck, gpudeck_json, in_state, wait_until

pytestmark = pytest.mark.slow

STUDY = """
jobs:
  point:
    run: echo ${n} >> ran; mkdir -p ${output}; test ${n} = 1 -o -e mended
    snapshot: false
    sweep: {n: [1, 2]}
"""


@pytest.fixture
def login1(slurm, deck, monkeypatch):
    """The deck of another login node. `deck` and the command line are on this one."""
    with monkeypatch.context() as patch:
        patch.setenv("GPUDECK_HOST", "login1")
        found = Deck(warn=lambda message: None)
    with found:
        yield found


def ran():
    return sorted(Path("ran").read_text().split())


@pytest.mark.parametrize("daemon", ["alive", "gone"])
def test_a_job_is_held_edited_released_and_retried(slurm, deck, login1, daemon):
    job = login1.run("echo $WORD >> ran; test -e mended", name="far", sbatch="--begin=now+600")
    first = wait_until(lambda: login1.job(job).remote_id)
    if daemon == "gone":
        wake.stop_daemon(login1.folder)

    assert "#login1:1" in gpudeck("hold", "far").stderr
    wait_until(lambda: slurm.field(first, "Reason") == "JobHeldUser")
    assert login1.job(1).state == "held"
    deck.edit("login1:1", sbatch=None, env={"WORD": "edited"})
    assert [(job.ref, job.state) for job in deck.release("login1:1")] == [("login1:1", "queued")]
    assert deck.wait("login1:1")[0].state == "failed"
    with pytest.raises(UserError, match="#login1:1 is failed"):
        deck.hold("login1:1")

    Path("mended").touch()
    gpudeck("retry", "--state", "failed")
    assert in_state(login1, 1, "done").attempt == 2
    assert ran() == ["edited"] * 2
    assert slurm.field(first, "State") == "CANCELLED"
    assert duty.on_duty(login1.folder)[0] == ("login1" if daemon == "alive" else deck.host)
    ours = [job for job in gpudeck_json("ls") if job["managed"]]  # other tests leave plain jobs
    assert [(job["host"], job["state"]) for job in ours] == [("login1", "done")]
    gpudeck("rm", "login1:1")
    assert login1.jobs() == []


def test_a_file_submitted_again_runs_only_what_failed(slurm, deck, login1):
    Path("study.yaml").write_text(STUDY)
    jobs = login1.submit("study.yaml")
    wait_until(lambda: all(login1.job(job).remote_id for job in jobs))
    wake.stop_daemon(login1.folder)
    wait_until(lambda: len(list(Path(login1.folder.jobs).glob("*/attempt-1/result"))) == 2)

    Path("mended").touch()
    assert gpudeck("submit", "study.yaml").stdout == "login1:3\n"
    gpudeck("wait", "login1:3")
    assert "Nothing to queue: 2 done" in gpudeck("submit", "study.yaml").stderr
    assert login1.submit("study.yaml") == []
    assert ran() == ["1", "2", "2"]
    assert sorted((row.ref, row.state) for row in deck.report()) == [
        ("login1:1", "done"),
        ("login1:3", "done"),
    ]
    assert login1.run("true", hold=True).id == 4


def test_a_job_after_another_nodes_job_follows_it_through_a_retry(slurm, deck, login1):
    parent = login1.run("test -e mended && echo 1 >> ran")
    wake.stop_daemon(login1.folder)
    child = deck.run("echo 2 >> ran", after="login1:1")
    assert "login1:1 failed" in in_state(deck, child, "blocked").reason
    failed = deck.rows(
        other_hosts=True, state="failed"
    )  # with the plain jobs that other tests left
    assert f"1 blocked {len(failed)} failed" in gpudeck("status").stdout
    sibling = login1.run("true", after=parent, hold=True)
    assert list(deck.copy(f"login1:{sibling.id}").options["after"]) == ["login1:1"]
    (edited,) = deck.edit(f"login1:{sibling.id}", after=child.id)
    assert list(edited.options["after"]) == [f"{deck.host}:1"]
    between = login1.run("true", after=parent)
    last = deck.run("true", after=f"login1:{between.id}")
    assert in_state(deck, last, "blocked").reason == f"login1:{between.id} is blocked"
    Path("mended").touch()
    deck.retry("login1:1")
    assert [job.state for job in deck.wait([child, last])] == ["done", "done"]
    assert Path("ran").read_text() == "1\n2\n"


def test_a_node_of_another_cluster_that_shares_the_home_changes_nothing(slurm, deck, login1):
    job = login1.run("true", sbatch="--begin=now+600")
    number = wait_until(lambda: login1.job(job).remote_id)
    wake.stop_daemon(login1.folder)
    (slurm.shims / "scontrol.hook").write_text("echo 'ClusterName = elsewhere'; exit 0")
    assert "which does not answer here" in gpudeck("hold", "login1:1", code=2).stderr
    gpudeck("cancel", "login1:1")
    assert slurm.field(number, "State") == "PENDING"
    os.unlink(slurm.shims / "scontrol.hook")
    login1.start_daemon()
    wait_until(lambda: slurm.field(number, "State") == "CANCELLED")


def test_a_job_cannot_be_moved_to_the_other_node_itself(slurm, deck, login1):
    login1.run("true", hold=True)
    with pytest.raises(UserError, match="would run on login1"):
        deck.edit("login1:1", target="local", gpus=0)


def test_a_job_is_tagged_and_found_from_another_node(slurm, deck, login1):
    login1.run(["true", "--lr", "1e-5"], hold=True)
    login1.run(["true", "--lr", "1e-3"], hold=True)
    gpudeck("tag", "--where", "lr<1e-4", "--add", "low")
    deck.note("login1:1", "from afar")
    assert [(row.tags, row.note) for row in login1.rows()] == [(("low",), "from afar"), ((), None)]
    assert [job["id"] for job in gpudeck_json("ls", "--tag", "low")] == [1]
    assert [row.ref for row in deck.chosen(tag="low")] == ["login1:1"]
