"""Builds what users see of a job from its record and its folder."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any

from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs.folder import AttemptFolder, JobFolder, read_json
from gpudeck.engine.jobs.outcome import Status
from gpudeck.engine.jobs.record import LOCAL, Record, Spec
from gpudeck.engine.jobs.tally import Tally, consumption
from gpudeck.engine.lookup.reading_depth import Depth
from gpudeck.engine.lookup.staleness import WITH_A_RESULT, Staleness
from gpudeck.engine.model.job import Attempt, Job, JobRow, Peak, Request
from gpudeck.engine.model.run import Progress
from gpudeck.engine.model.state import STARTED, WAITING
from gpudeck.engine.probes.processes import pid_of
from gpudeck.engine.snapshots.sources import RunSources
from gpudeck.engine.store.queries import to_columns, to_row
from gpudeck.engine.targets.job_source import FoundJob

MOST_LOGS = 40  # of jobs that gpudeck did not start, read for one list
_FREE_TEXT = (
    "reason",
    "command_line",
    "options",
    "params",
    "diagnosis",
    "origins",
    "provenance",
    "links",
    "result",
)


def job_view(
    found: FoundJob,
    depth: Depth | None = "glance",
    staleness: Staleness | None = None,
    *,
    provenance: bool = True,
) -> Job:
    """Build all that is shown of a job, with its secrets masked.

    `depth` is how much is read of the log of a job that gpudeck did not start. Jobs that are
    viewed together share a `staleness`. The `provenance` is the slowest part to read.
    """
    from gpudeck.engine.jobs import commands
    from gpudeck.engine.jobs.masking import secrets_of
    from gpudeck.engine.readers.files.checkpoints import is_saved_over
    from gpudeck.engine.snapshots.old_trees import old_trees

    deck, (record, status) = found.deck, with_status(found, depth)
    spec, options, folder = record.spec, record.spec.options, JobFolder(deck, record.id)
    latest = folder.attempt(len(record.attempts))
    attempt = record.attempt if record.attempts and record.state not in WAITING else None
    summary, live = status.summary, record.state in STARTED
    mask = secrets_of(deck, spec).mask
    command = mask(tuple(status.command or commands.argv(spec)))  # before it is split or quoted
    trees = old_trees(deck, record)
    weights = summary.best.checkpoint if summary.best else None
    if not live and is_saved_over(summary):
        weights = None
    logs = found.log_paths(len(record.attempts)) if record.attempts else ()
    sources = RunSources.load(latest) if attempt and found.managed else None
    has_result = sources and record.state in WITH_A_RESULT
    job = Job(
        id=record.id,
        name=options.name or "",
        group=options.group,
        kind=spec.kind,
        state=record.state,
        reason=record.reason or status.warning,
        priority=options.priority,
        attempt=len(record.attempts),
        after=spec.parents,
        request=Request(
            options.gpus or 0,
            options.gpu_memory,
            options.cpus,
            options.memory,
            options.time or None,
        ),
        gpus=attempt.gpus if attempt else (),
        target=options.target or LOCAL,
        remote_id=record.remote.id if record.remote else attempt.remote_id if attempt else None,
        pid=pid_of(status.process) if live else None,
        command=command,
        cwd=options.cwd or "",
        log=next(iter(logs), None),
        output=options.output,
        submitted_at=record.submitted_at,
        started_at=attempt.started_at if attempt else None,
        ended_at=record.ended_at,
        exit_code=attempt.exit_code if attempt else None,
        signal=attempt.signal if attempt else None,
        progress=_progress(status, running=record.state == "running"),
        metrics=summary.metrics,
        best=None if summary.best is None else summary.best._replace(checkpoint=weights),
        peak=Peak(status.peak_memory, status.peak_gpu_memory),
        diagnosis=summary.diagnosis,
        origins=summary.origins,
        params=params_of(spec, command),
        provenance=_provenance(latest) if attempt and provenance else None,
        host=found.host,
        sweep=spec.sweep,
        command_line=commands.command_line(spec._replace(command=mask(spec.command))),
        options=_options(record),
        attempts=tuple(
            Attempt(
                a.number,
                a.state,
                a.reason,
                a.gpus,
                a.started_at,
                a.ended_at,
                a.exit_code,
                a.signal,
                found.log_path(a.number),
            )
            for a in record.attempts
        ),
        links={
            **({"stderr": logs[1]} if logs[1:] else {}),
            **summary.links,
            **{f"files left by attempt {n}": tree for n, tree in trees.items()},
        },
        result=summary.result,
        simulated=bool(attempt and attempt.simulated),
        warnings=status.warnings if live else (),
        has_counter=status.counting if live else None,
        managed=found.managed,
        code=sources.code if sources else None,
        stale=(staleness or Staleness()).of(deck, record.id, len(record.attempts))
        if has_result
        else None,
        tags=record.tags,
        note=record.note,
        script=record.spec.script.path if record.spec.script else None,
        usage=consumption(record, tallies(found, status if attempt else None), time.time()),
    )
    # Not the paths, which must still lead somewhere if a password happens to be a folder's name.
    return job._replace(**{name: mask(getattr(job, name)) for name in _FREE_TEXT})


def params_of(spec: Spec, command: Sequence[str]) -> dict[str, Any]:
    """Return a job's parameters: those of its command, its variables, and those that it stores."""
    from gpudeck.common.secrets import masked_variables
    from gpudeck.engine.readers.params import command_params, variable_params

    own = command_params(command) if spec.backend is None and command else {}
    # A sweep or an experiment file names its own parameters.
    if not (spec.params or spec.key) and (variables := spec.options.variables()):
        own |= variable_params(masked_variables(variables))
    return {**own, **spec.params}


def tallies(found: FoundJob, latest: Status | None = None) -> list[Tally]:
    """Return the tally of each attempt that has one. `latest` is the last one's status, if read."""
    folder, count = JobFolder(found.deck, found.record.id), len(found.record.attempts)
    if latest is None and count and found.source and not found.managed:
        latest = found.source.status(found.record)
    statuses = [folder.attempt(n).status() for n in range(1, count + (latest is None))]
    return [status.tally for status in (*statuses, latest) if status]


def bare_row(found: FoundJob) -> JobRow:
    """Build the row of a job that is not in this deck's store, from its record alone."""
    row = to_row(to_columns(found.record), found.host)
    row = row._replace(tags=found.record.tags, note=found.record.note)
    return row if found.managed else row._replace(managed=False, remote_id=found.label)


def remote_rows(jobs: Sequence[FoundJob]) -> list[JobRow]:
    """Build the rows of jobs that are not in this deck's store, and glance at a few logs."""
    rows = [live_row(job.deck, bare_row(job)) if job.managed else bare_row(job) for job in jobs]
    staleness = Staleness()
    rows = [staleness.marked(job.deck, row) for job, row in zip(jobs, rows, strict=True)]
    started = [at for at, job in enumerate(jobs) if not job.managed and job.record.attempts]
    # Running jobs come first, then failures, and an array's tasks after single jobs.
    started.sort(key=lambda at: (not (r := rows[at]).ended_at, not r.sweep, r.state != "done", at))
    for at in started[-MOST_LOGS:]:
        record, status = with_status(jobs[at], "glance")
        rows[at] = _reported(rows[at]._replace(reason=record.reason), status)
    return rows


def with_status(found: FoundJob, depth: Depth | None) -> tuple[Record, Status]:
    """Return a job's record and its latest status, with what we read of an outside job's log."""
    record, source = found.record, found.source
    if not record.attempts or record.state in WAITING:
        return record, Status(0)
    if source is None or source.managed:
        return record, AttemptFolder.latest(found.deck, record).status() or Status(0)
    status = source.status(record) or Status(0)
    if depth is None:
        return record, status
    from gpudeck.engine.jobs.masking import secrets_of
    from gpudeck.engine.lookup.outside_logs import reason_from, with_log

    status = with_log(found, status, depth)
    if (reason := reason_from(record, status.summary.diagnosis)) != record.reason:
        record = record._replace(reason=secrets_of(found.deck, record.spec).mask(reason))
    return record, status


def live_row(deck: DeckFolder, row: JobRow) -> JobRow:
    """Return the row with what the job's supervisor last reported, if the job has started."""
    if row.state not in STARTED:
        return row
    return _reported(row, JobFolder(deck, row.id).attempt(row.attempt).status() or Status(0))


def _reported(row: JobRow, status: Status) -> JobRow:
    return row._replace(
        reason=row.reason or status.warning,
        progress=_progress(status, running=row.state == "running"),
        loss=status.summary.metrics.get("loss"),
        warnings=status.warnings,
        utilization=status.utilization,
    )


def _provenance(folder: AttemptFolder) -> Any:
    from gpudeck.common.secrets import masked_code

    facts = read_json(folder.file("provenance"))
    git = facts and facts.get("git")
    if git and git.get("diff") and "untracked" not in git:  # 0.1.0 stored it unmasked
        git["diff"] = masked_code(git["diff"])
    return facts


def _progress(status: Status, *, running: bool) -> Progress | None:
    progress = status.summary.progress
    if progress is None or progress.eta is None:
        return progress
    left = max(0.0, progress.eta - max(0, int(time.time() - status.time)))
    return progress._replace(eta=left if running else None)


def _options(record: Record) -> dict[str, Any]:
    options = record.spec.options.restated()
    for name, mode in (("after", "done"), ("after_any", "ended")):
        if jobs := [job for need in record.spec.needs if need.mode == mode for job in need.jobs]:
            options[name] = (*map(str, jobs), *options.get(name, ()))
    return options
