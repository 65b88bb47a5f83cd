"""Several hosts share one home."""

import os
from pathlib import Path

import pytest

from gpudeck import Deck, UserError
from gpudeck.engine import wake
from gpudeck.engine.lookup import remote_state
from tests.support.decks import gpudeck, gpudeck_json, in_state, logged, started


@pytest.fixture
def other(deck, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("GPUDECK_HOST", "node2")
        found = Deck()
    yield found
    found.close()


def test_each_host_has_its_own_queue_and_sees_the_others_jobs(deck, other):
    theirs = started(other, other.run("echo from node2; sleep 600", name="far"))
    logged(other, theirs, "from node2")
    mine = deck.run(["true"], name="near")
    assert mine.id == theirs.id == 1
    assert [job.state for job in deck.wait()] == ["done"]
    listed = [(job["host"], job["name"], job["state"]) for job in gpudeck_json("ls")]
    assert listed == [(None, "near", "done"), ("node2", "far", "running")]
    assert "node2:1" in gpudeck("ls").stdout
    assert gpudeck("logs", "node2:1").stdout == "from node2\n"


def test_another_hosts_jobs_are_cancelled_without_opening_its_store(deck, other):
    running = started(other, other.run(["sleep", "600"]))
    waiting = other.run(["touch", "ran"], after_any=running)
    deck.cancel("node2:2", "node2:1")
    opened = [os.path.realpath(path) for path in Path("/proc/self/fd").iterdir()]
    assert sum(path.endswith("node2/store-1.db") for path in opened) == 1  # `other` itself
    assert [job.state for job in deck.wait(["node2:1-2"])] == ["cancelled"] * 2
    assert in_state(other, waiting, "cancelled").attempt == 0


def test_a_host_that_has_gone_silent_does_not_keep_its_jobs_running_for_ever(
    deck, other, monkeypatch
):
    started(other, other.run(["sleep", "600"]))
    other.run(["true"], hold=True)
    wake.stop_daemon(other.folder)
    deck.cancel("node2:2")
    monkeypatch.setattr(remote_state, "SILENCE", 1e-6)
    assert [job.state for job in deck.wait("node2:1-2")] == ["lost", "cancelled"]
    assert other.job(1).state == "running"


def test_other_actions_on_another_hosts_job_are_refused(deck, other):
    other.run(["true"], hold=True)
    with pytest.raises(UserError, match="Log in there"):
        deck.release("node2:1")
    with pytest.raises(UserError, match="no job node2:9"):
        deck.job("node2:9")


def test_a_renamed_host_is_told_of_its_old_deck(deck, other):
    other.run(["true"], hold=True)
    assert "GPUDECK_HOST=node2" in gpudeck("ls").stderr
    assert "GPUDECK_HOST" not in gpudeck("ls").stderr


def test_an_allocation_gets_a_deck_of_its_own(deck, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "77")
    assert Deck().host == f"{deck.host}-job77"
