"""Decides, on the compute node, whether a job that Slurm has started should still run."""

from __future__ import annotations

import os
import time

from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs import transitions
from gpudeck.engine.jobs.folder import AttemptFolder, JobFolder
from gpudeck.engine.jobs.outcome import Status
from gpudeck.engine.jobs.record import Record
from gpudeck.engine.jobs.replay import replay
from gpudeck.engine.model.state import STARTED, Outcome, State, outcome_of
from gpudeck.engine.targets.slurm.script import batch_output
from gpudeck.engine.targets.slurm.verdicts import requeued, verdict


class Declined(Exception):
    """Says why a job is not to run in this allocation."""


def ready_record(deck: DeckFolder, job: int, token: str, slurm_id: str) -> Record:
    """Return the job's record, ready to start, or raise `Declined` if it should not run.

    Slurm decides when a job may start, and the job folders whether it still should.
    """
    record = _current(deck, job)
    if not (record and record.remote and record.remote.token == token) or record.remote.withdrawn:
        raise Declined("this submission was withdrawn")
    if record.remote.id not in (None, slurm_id):
        raise Declined("it was submitted twice")
    handed = record.remote.parents
    if record.state in STARTED:
        folder, now = AttemptFolder.latest(deck, record), time.time()
        result = verdict(
            record, folder.status() or Status(now), requeued(batch_output(deck, record)), now
        )
        folder.write("result", result.to_json())
        record = replay(deck, record)
    parents: dict[int, Outcome] = {}
    for need in record.spec.needs:
        for parent in filter(None, (_current(deck, job) for job in need.jobs)):
            # Slurm has seen its submission end, though a killed job cannot write that down.
            over = parent.remote and parent.remote.id == handed.get(str(parent.id), "")
            if record.spec.options.pack or parent.spec.options.pack:
                over = False  # Slurm has waited for any end at all
            known = outcome_of(parent.state, parent.reason)
            guess: State = "done" if need.mode == "done" else "failed"
            parents[parent.id] = guess if over and parent.state in STARTED else known
    record = transitions.settle(record._replace(ready=False), parents, time.time())
    if not record.ready or os.path.exists(f"{deck.requests}/cancel-{job}"):
        raise Declined(f"the job is {record.state}")
    return record


def _current(deck: DeckFolder, job: int) -> Record | None:
    record = JobFolder(deck, job).read()
    return record and replay(deck, record)
