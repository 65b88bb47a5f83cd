"""Adds past runs to the deck as ended jobs."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Sequence

from gpudeck.engine.jobs.folder import JobFolder
from gpudeck.engine.jobs.masking import secrets_beside
from gpudeck.engine.jobs.outcome import Status
from gpudeck.engine.jobs.record import AttemptRecord, Record, Spec
from gpudeck.engine.jobs.usage import UsageWriter
from gpudeck.engine.model.options import JobOptions
from gpudeck.engine.readers.metrics.source_metrics import Sink
from gpudeck.engine.readers.past.reading import PastRun, read_past_run
from gpudeck.engine.readers.summary.history import HistoryWriter
from gpudeck.engine.store.store import Store
from gpudeck.engine.store.writes import Transaction


def read_masked(
    path: str,
    *,
    select: str | None = None,
    patterns: Sequence[str] = (),
    history: bool | Sink = True,
) -> PastRun:
    """Read a past run. If its log is a job's, mask that job's secrets as well as our own."""
    run = read_past_run(path, select=select, patterns=patterns, history=history)
    if not run.log:
        return run
    mask = secrets_beside(run.log).mask
    return run._replace(summary=mask(run.summary), origins=mask(run.origins))


def import_past_runs(
    store: Store, paths: Sequence[str], patterns: Sequence[str], group: str | None
) -> list[Record]:
    """Read runs, and store them as ended jobs. Their histories go straight to disk."""
    os.makedirs(store.deck.path, 0o700, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".import-", dir=store.deck.path) as scratch:
        runs = []
        for number, path in enumerate(paths):
            history = os.path.join(scratch, str(number))
            writer = HistoryWriter(history)
            runs.append((path, read_masked(path, patterns=patterns, history=writer.add), history))
            writer.flush()
        return store.write(lambda transaction: _add(transaction, runs, group))


def _add(
    store: Transaction, runs: Sequence[tuple[str, PastRun, str]], group: str | None
) -> list[Record]:
    """Store runs, each given with its path and its history's file. A known path updates its job."""
    records = []
    for path, run, history in runs:
        key = f"import:{os.path.realpath(path)}".encode(errors="replace").decode()
        (job,) = store.ids("key = ?", key)[-1:] or store.new_ids(1)
        records.append(_record(job, key, run, group, os.path.getmtime(path)))
        folder = JobFolder(store.deck, job).attempt(1)
        os.makedirs(folder.path, 0o700, exist_ok=True)
        for stale in (folder.log, folder.file("metrics"), folder.file("usage")):
            if os.path.lexists(stale):
                os.unlink(stale)
        if run.log:
            os.symlink(os.path.abspath(run.log), folder.log)
        if os.path.exists(history):
            os.replace(history, folder.file("metrics"))
        folder.write("provenance", run.provenance)
        usage = UsageWriter(folder.file("usage"))
        for stage in run.stages:
            usage.add(stage.start, stage.memory, stage.gpu_memory, stage.stage)
        usage.flush()
        result = Status(records[-1].ended_at or 0, run.summary)._replace(
            peak_memory=max((stage.memory for stage in run.stages), default=None),
            peak_gpu_memory=max((stage.gpu_memory or 0 for stage in run.stages), default=0) or None,
        )
        folder.write("result", result.to_json())
        store.put(records[-1])
    return records


def _record(job: int, key: str, run: PastRun, group: str | None, modified: float) -> Record:
    name = "".join(char for char in run.name if char.isprintable())[:200] or "imported"
    options = JobOptions(name=name, group=group, gpus=0, cwd=run.cwd, output=run.output)
    spec = Spec("run", options, tuple(run.command or ()), params=run.params, key=key)
    ended = run.ended_at or modified
    started = run.started_at or ended
    cause = run.summary.diagnosis.cause if run.summary.diagnosis else None
    reason = run.summary.diagnosis.words if run.summary.diagnosis else None
    attempt = AttemptRecord(
        1, "", "", started, state=run.state, reason=reason, cause=cause, ended_at=ended
    )
    return Record(
        job,
        spec,
        submitted_at=started,
        queued_at=started,
        state=run.state,
        reason=reason,
        attempts=(attempt,),
        ended_at=ended,
        progress=run.summary.progress,
        loss=run.summary.metrics.get("loss"),
    )
