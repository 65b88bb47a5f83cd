"""Turns each job of a file that runs a batch script into one for each task of its array."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from gpudeck.engine.experiments.plan import PlannedJob, digest
from gpudeck.engine.submission.intake import Intake


def with_script_tasks(jobs: Sequence[PlannedJob], intake: Intake) -> list[PlannedJob]:
    """Return the jobs with their arrays unfolded. One that waits for an array waits for it all."""
    tasks = {job.key: list(_tasks(job, intake)) for job in jobs}

    def linked(job: PlannedJob) -> PlannedJob:
        links = (
            link._replace(keys=tuple(task.key for key in link.keys for task in tasks[key]))
            for link in job.links
        )
        return job._replace(links=tuple(links))

    unfolded = [task for job in jobs for task in tasks[job.key]]
    return list(map(linked, unfolded))


def _tasks(job: PlannedJob, intake: Intake) -> Iterator[PlannedJob]:
    drafts = intake.with_tasks([job.draft._replace(key=job.key)])
    if not (script := drafts[0].script):
        yield job
        return
    # Directives are left out, as a job's resources never decide its result, but for `--export`.
    lines = intake.submitter.scripts[script.path].split("\n")
    body = [line for line in lines if not line.startswith("#SBATCH") or "--export" in line]
    work = digest(job.fingerprint.partition(":")[0], body)
    whole, counts = digest(lines), any("SLURM_ARRAY_TASK_COUNT" in line for line in lines)
    for draft in drafts:
        task = draft.script and draft.script.task
        key = digest(job.key, task.task_id) if task else job.key
        # A script may divide its work by the size of its array.
        stamp = digest(work, task.size) if task and counts else work
        yield job._replace(key=key, draft=draft, fingerprint=stamp, script_text=whole)
