"""`Deck`, the public Python API. The console and the command line both go through it.

Modules that only some calls need are imported in those calls: `run` and `ls` are used in loops.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Any

from gpudeck.common.errors import UserError
from gpudeck.common.options import at_least, choice, integer, text
from gpudeck.engine import wake
from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs import api_values, transitions
from gpudeck.engine.model.job import Job, JobRow, Preview
from gpudeck.engine.model.state import STATES
from gpudeck.engine.store.queries import ACTIVE, FOR_CLUSTER, in_ids
from gpudeck.engine.store.store import Store

if TYPE_CHECKING:
    from gpudeck.common.memory import SystemMemory
    from gpudeck.common.secrets import Secrets
    from gpudeck.engine.actions.cleanup import Freed
    from gpudeck.engine.actions.control import Change
    from gpudeck.engine.jobs.record import Record
    from gpudeck.engine.jobs.shell_environment import ShellEnvironment
    from gpudeck.engine.lookup.attempt_files import AttemptFiles
    from gpudeck.engine.lookup.gpu_view import GpuView
    from gpudeck.engine.lookup.job_ref import Ref, Refs
    from gpudeck.engine.lookup.selection import Finder
    from gpudeck.engine.lookup.watching import QueueWatch
    from gpudeck.engine.model.cluster import Cluster, Node
    from gpudeck.engine.model.gpu import Gpu, GpuReport
    from gpudeck.engine.model.usage import Usage
    from gpudeck.engine.settings.config_file import Settings
    from gpudeck.engine.submission.intake import Draft, Intake
    from gpudeck.engine.targets.job_source import FoundJob

Command = str | Sequence[str]
StrPath = str | os.PathLike[str]


class Deck:
    """This host's queue. It may be shared between threads; a mistake raises `UserError`.

    A job is named by a `Job`, an id, a range (`"3-7"`), a name, a glob, or `"host:id"`.
    Job options are those of `gpudeck run`, as keywords: `gpus=2, gpu_memory="20G"`.
    Every value is read as the command line would read it, before anything is stored.
    """

    def __init__(
        self, home: StrPath | None = None, *, warn: Callable[[str], None] | None = None
    ) -> None:
        if not (warn is None or callable(warn)):
            raise UserError("warn: expected a function that takes a message.")
        self.folder = folder = DeckFolder.of_this_host(api_values.optional("home", text, home))
        self.warn = warn or _warn
        self._store = Store(folder, lambda said: self.warn(said), lambda: wake.end_daemon(folder))
        if not os.path.isdir(folder.path) and folder.neighbours():
            from gpudeck.engine.lookup.other_hosts import renamed_host_warning

            if message := renamed_host_warning(folder):
                self.warn(message)

    def __enter__(self) -> Deck:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Jobs go on."""
        if "_gpus" in vars(self):
            self._gpus.close()
        self._store.close()

    @property
    def host(self) -> str:
        return self.folder.host

    @property
    def settings(self) -> Settings:
        from gpudeck.engine.settings.config_file import load_settings, settings_path

        return load_settings(settings_path(), self.folder.runtime("settings.json"))

    # Queuing

    def run(self, command: Command, **options: Any) -> Job:
        """Queue a command. A list is the arguments as they are; a string runs in the shell."""
        from gpudeck.engine.submission.intake import Draft

        return self.job(self.queue([Draft(command, options)])[0])

    def backend(self, kind: str, arguments: Mapping[str, Any], **options: Any) -> Job:
        """Queue a `train`, `merge`, `export` or `eval` job with the backend's own arguments."""
        from gpudeck.engine.submission.intake import Draft

        arguments = api_values.keywords("arguments", arguments)
        return self.job(self.queue([Draft(None, options, kind, arguments)])[0])

    def submit(
        self,
        *paths: StrPath,
        force: bool = False,
        only: str | Sequence[str] | None = None,
        set: Mapping[str, Any] | None = None,
        save_dir: StrPath | None = None,
    ) -> list[Job]:
        """Queue experiment files, all or nothing. Returns the jobs that were queued now."""
        from gpudeck.engine.experiments.submitting import submit

        done = submit(
            self.intake(),
            [api_values.parsed("path", text, path) for path in paths],
            force=api_values.switch("force", force),
            only=api_values.optional("only", api_values.words, only),
            values=None if set is None else api_values.keywords("set", set),
            save_dir=api_values.optional("save_dir", text, save_dir) or None,
        )
        return self.jobs(done.queued)

    def queue(self, drafts: Sequence[Draft]) -> list[int]:
        """Queue many jobs, all or none, and return their ids."""
        if not isinstance(drafts, Iterable):
            raise UserError("Give a list of drafts.")
        intake = self.intake()
        specs = intake.check([_plain_draft(draft) for draft in drafts])
        return [record.id for record in intake.queue(specs)]

    def preview(self, command: Command, **options: Any) -> Preview:
        """Check a job as `run` does, and queue nothing."""
        from gpudeck.engine.submission.intake import Draft

        return self.preview_draft(Draft(command, options))

    def preview_draft(self, draft: Draft) -> Preview:
        from gpudeck.common.secrets import masked_variables

        warnings: list[str] = []
        intake = self.intake(warn=warnings.append)
        options = intake.check([_plain_draft(draft)])[0].options
        environment = masked_variables(intake.environment(options))
        return Preview(options.cwd or "", options.gpus or 0, environment, tuple(warnings))

    def copy(self, job: Ref, command: Command | None = None, **changes: Any) -> Job:
        """Queue a new job like this one, from the present code and environment."""
        from gpudeck.engine.actions.editing import changed_draft

        command = api_values.optional("command", api_values.command, command)
        changes = api_values.keywords("options", changes)
        draft = changed_draft(self._find.one(job).record.spec, command, changes)
        return self.job(self.queue([draft._replace(key=None, sweep=None)])[0])

    def import_runs(self, *paths: StrPath, group: str | None = None) -> list[Job]:
        """Add past runs, from their logs or folders, as ended jobs."""
        from gpudeck.engine.submission.past_runs import add_past_runs, read_masked

        patterns, group = (
            self.settings.patterns,
            api_values.optional("group", api_values.group, group),
        )
        files = [api_values.parsed("path", text, path) for path in paths]
        runs = [(path, read_masked(path, patterns=patterns)) for path in files]
        return self._views(self._store.write(lambda store: add_past_runs(store, runs, group)))

    def intake(
        self, submitter: ShellEnvironment | None = None, warn: Callable[[str], None] | None = None
    ) -> Intake:
        from gpudeck.engine.submission.intake import Intake

        return Intake(self._store, self.settings, warn or self.warn, submitter)

    # Looking

    def job(self, job: Ref) -> Job:
        return self._view(self._find.one(job))

    def jobs(
        self,
        *jobs: Refs,
        state: str | Iterable[str] | None = None,
        group: str | None = None,
        recent: bool = False,
        other_hosts: bool = False,
    ) -> list[Job]:
        """List the named jobs or all, by id.

        `recent` keeps the unfinished, the last 50 to end, and the last 50 failures.
        """
        return list(
            self.iter_jobs(*jobs, state=state, group=group, recent=recent, other_hosts=other_hosts)
        )

    def iter_jobs(
        self,
        *jobs: Refs,
        state: str | Iterable[str] | None = None,
        group: str | None = None,
        recent: bool = False,
        other_hosts: bool = False,
    ) -> Iterator[Job]:
        """Yield what `jobs` lists, reading each job only when its turn comes."""
        where, elsewhere = self._find.select(jobs, state, group, recent, other_hosts)
        here = map(self._own_view, self._find.each(where))
        return chain(here, map(self._view, elsewhere))

    def rows(
        self,
        *jobs: Refs,
        state: str | Iterable[str] | None = None,
        group: str | None = None,
        recent: bool = False,
        other_hosts: bool = False,
    ) -> list[JobRow]:
        """As `jobs`, with only what a list shows, and much quicker."""
        from gpudeck.engine.lookup.job_view import live_row, remote_row

        where, elsewhere = self._find.select(jobs, state, group, recent, other_hosts)
        here = [live_row(self.folder, row) for row in self._store.read(lambda s: s.rows(where))]
        return here + [remote_row(job) for job in elsewhere]

    def counts(self, within: float, *, state: str | Iterable[str] | None = None) -> dict[str, int]:
        """Count by state the jobs that are unfinished, or ended within this many seconds.

        A failure that a later `submit` replaced is left out. "diverged" counts some of the done.
        """
        from gpudeck.engine.lookup.selection import Filter

        states = Filter.of(state, None).states or STATES
        since = time.time() - api_values.parsed("within", api_values.seconds, within)
        return self._store.read(lambda store: store.counts(states, since))

    def failures(self) -> list[int]:
        """List the ids of the jobs that failed, were lost or diverged, and are not replaced."""
        return self._store.read(lambda store: store.ids(store.failures()))

    def successors(self, ids: Iterable[int]) -> dict[int, int]:
        """For each of these that a later `submit` replaced, the job that took its place."""
        where = in_ids(
            api_values.parsed("ids", lambda ids: [*map(integer, api_values.words(ids))], ids)
        )
        return self._store.read(lambda store: store.successors(where))

    def watch(self) -> QueueWatch:
        from gpudeck.engine.lookup.watching import QueueWatch

        return QueueWatch(self._store, self.problem)

    def metrics(self, job: Ref) -> list[dict[str, float]]:
        """The metric history over all attempts: a row per step."""
        return self._files.metrics(*self._find.one(job)[:2])

    def usage(self, job: Ref, attempt: int | None = None) -> Usage:
        attempt = api_values.optional("attempt", at_least(0), attempt)
        return self._files.usage(*self._find.one(job)[:2], attempt)

    def secrets(self, job: Ref) -> Secrets:
        """Masks the job's tokens in text that you read yourself, such as its log."""
        from gpudeck.engine.jobs.masking import secrets_in_logs

        return secrets_in_logs(*self._find.one(job)[:2])

    def gpus(self) -> list[Gpu]:
        return list(self.gpu_report(fresh=True).gpus)

    def gpu_report(self, *, fresh: bool = False) -> GpuReport:
        return self._gpus.report(self.settings, fresh=api_values.switch("fresh", fresh))

    def uses_slurm(self) -> bool:
        return not self.settings.runs_locally or self._store.read(lambda s: s.any(FOR_CLUSTER))

    def cluster(self, *, wait: float = 0) -> Cluster:
        """Slurm's GPUs as the daemon last saw them, waiting up to `wait` for a recent look."""
        from gpudeck.engine.targets.slurm.overview import watch

        return watch(self._store, api_values.parsed("wait", api_values.seconds, wait))

    def node(self, job: Ref) -> Node | None:
        """The GPUs and memory of the compute node that a Slurm job runs on, or last ran on."""
        return self._files.node(*self._find.one(job)[:2])

    def memory(self) -> SystemMemory:
        from gpudeck.common.memory import system_memory

        return system_memory()

    def problem(self) -> str | None:
        """What keeps the queue from advancing, if anything does."""
        if wake.stopped_by_user(self.folder):
            stuck = self._store.read(lambda store: store.any(ACTIVE))
            return wake.STOPPED_NOTICE if stuck else None
        return wake.daemon_notice(self.folder)

    def check_store(self) -> None:
        """Read the whole store, and rebuild it from the job folders if it is damaged."""
        self._store.check()

    def start_daemon(self) -> None:
        """Rarely needed: whatever needs a daemon starts one."""
        from gpudeck.engine.store.adopted_settings import adopt_settings

        self._store.write(lambda store: adopt_settings(store, self.warn))
        wake.ensure_daemon(self.folder)
        if wake.await_daemon(self.folder) is None:
            raise UserError(f"The daemon did not start. See {self.folder.daemon_log}.")

    def catch_up(self) -> None:
        """If jobs are under way with no daemon, as after a reboot, bring them up to date."""
        if wake.running_daemon(self.folder) or not self._store.read(lambda s: s.any(ACTIVE)):
            return
        if wake.ensure_daemon(self.folder, unless_stopped=True):
            wake.await_daemon(self.folder, 3)

    def wait(self, jobs: Refs | None = None, *, timeout: float | None = None) -> list[Job]:
        """The jobs (default: all), once each has ended or is blocked; or a TimeoutError."""
        return self.jobs(self.wait_rows(jobs, timeout=timeout))

    def wait_rows(self, jobs: Refs | None = None, *, timeout: float | None = None) -> list[JobRow]:
        from gpudeck.engine.lookup.waiting import wait_for

        timeout = api_values.optional("timeout", api_values.seconds, timeout)
        where, elsewhere = self._find.select(() if jobs is None else (jobs,))
        return wait_for(self._store, where, elsewhere, timeout)

    # Acting. Each returns the jobs that it changed, and raises only if it fits none of them.

    def cancel(self, *jobs: Refs) -> list[Job]:
        """A started job stays `running` until the last of its processes is gone."""
        from gpudeck.engine.actions import control

        refs, elsewhere = self._find.by_source(jobs)
        ids = self._find.ids(refs)
        for job in elsewhere:
            control.cancel_elsewhere(job)
        here = self._views(control.cancel(self._store, ids, self.warn)) if ids else []
        return here + [self._view(job) for job in elsewhere]

    def hold(self, *jobs: Refs) -> list[Job]:
        return self._change(jobs, lambda record, _: transitions.hold(record))

    def release(self, *jobs: Refs) -> list[Job]:
        return self._change(jobs, lambda record, _: transitions.release(record))

    def pause(self, *jobs: Refs) -> list[Job]:
        return self._change(jobs, lambda record, _: transitions.pause(record))

    def resume(self, *jobs: Refs) -> list[Job]:
        return self._change(jobs, lambda record, _: transitions.resume(record))

    def retry(self, *jobs: Refs, fresh: bool = False) -> list[Job]:
        """With `fresh`, the jobs take the present environment and a new snapshot.

        A job that a later `submit` replaced runs again only if it is named by its id.
        """
        from gpudeck.engine.actions.control import unless_replaced
        from gpudeck.engine.actions.editing import refreshed
        from gpudeck.engine.lookup.job_ref import ids_written_out, listed

        jobs, fresh = tuple(listed(jobs)), api_values.switch("fresh", fresh)
        records = self._find.own(jobs)
        parents = {parent for record in records for parent in record.spec.parents}
        if gone := parents - self._store.read(lambda store: store.states(parents)).keys():
            self.warn(f"Nothing waits for {transitions.job_list(list(gone))} now: it was removed.")
        retry = refreshed(self.intake(), records) if fresh else lambda r, _: transitions.retry(r)
        successors = self.successors(record.id for record in records)
        retried = self._change(jobs, unless_replaced(retry, successors, ids_written_out(jobs)))
        for job in (job.id for job in retried if job.id in successors):
            self.warn(f"#{job} will overwrite the output of #{successors[job]}, which replaced it.")
        return retried

    def set_priority(self, priority: int, *jobs: Refs) -> list[Job]:
        from gpudeck.engine.actions.control import with_priority

        priority = api_values.parsed("priority", integer, priority)
        return self._change(jobs, lambda record, _: with_priority(record, priority))

    def edit(self, *jobs: Refs, command: Command | None = None, **changes: Any) -> list[Job]:
        """Change jobs that are not running. None resets an option."""
        from gpudeck.engine.actions.editing import edited
        from gpudeck.engine.lookup.job_ref import listed

        jobs, changes = tuple(listed(jobs)), api_values.keywords("options", changes)
        command = api_values.optional("command", api_values.command, command)
        return self._change(
            jobs, edited(self.intake, self.folder, self._find.own(jobs), command, changes)
        )

    def remove(self, *jobs: Refs) -> list[Job]:
        """Forget ended jobs and their logs. Their outputs stay."""
        before = {job.id: job for job in self._views(self._find.own(jobs))}
        return [before[row.id] for row in self.remove_rows(list(before))]

    def remove_rows(self, *jobs: Refs) -> list[JobRow]:
        """Do as `remove` does, and return only what a list shows."""
        from gpudeck.engine.actions.cleanup import remove

        where = in_ids(self._find.own_ids(jobs))
        before = {row.id: row for row in self._store.read(lambda store: store.rows(where))}
        return [before[job] for job in remove(self._store, list(before), self.warn)]

    def collect_garbage(self, older_than: float, *, dry_run: bool = False) -> Freed:
        """Delete the logs and snapshots of jobs that ended this many seconds ago or more."""
        from gpudeck.engine.actions.cleanup import collect_garbage

        older_than = api_values.parsed("older_than", api_values.age, older_than)
        return collect_garbage(
            self._store, older_than, dry_run=api_values.switch("dry_run", dry_run)
        )

    def limit(self, gpus: int | None, group: str | None = None) -> None:
        """Cap how many GPUs the deck, or one group, holds at once. None lifts the cap."""
        gpus = api_values.optional("gpus", api_values.cap, gpus)
        group = api_values.optional("group", api_values.group, group)
        if group and "*" in group:
            raise UserError(f"A limit is for one group, and '{group}' is a pattern.")
        self._store.write(lambda store: store.set_limit(group or "", gpus))
        wake.wake(self.folder)

    def limits(self) -> dict[str | None, int]:
        """The caps, by group; None is the whole deck."""
        return {k or None: n for k, n in self._store.read(lambda s: s.fact("limits", {})).items()}

    def _change(self, jobs: Sequence[Refs], change: Change) -> list[Job]:
        from gpudeck.engine.actions.control import apply

        return self._views(apply(self._store, self._find.own_ids(jobs), change, self.warn))

    def _view(self, found: FoundJob) -> Job:
        from gpudeck.engine.lookup.job_view import job_view

        return job_view(found)

    def _own_view(self, record: Record) -> Job:
        from gpudeck.engine.targets.job_source import FoundJob

        return self._view(FoundJob(self.folder, record))

    def _views(self, records: Iterable[Record]) -> list[Job]:
        return [self._own_view(record) for record in records]

    @cached_property
    def _find(self) -> Finder:
        from gpudeck.engine.lookup.selection import Finder

        return Finder(self._store)

    @cached_property
    def _gpus(self) -> GpuView:
        from gpudeck.engine.lookup.gpu_view import GpuView

        return GpuView(self._store)

    @cached_property
    def _files(self) -> AttemptFiles:
        from gpudeck.engine.lookup.attempt_files import AttemptFiles

        return AttemptFiles()


def _plain_draft(draft: Draft) -> Draft:
    from gpudeck.engine.submission.intake import Draft

    if not isinstance(draft, Draft):
        raise UserError(f"Expected a draft of a job, not {type(draft).__name__}.")
    plain = draft._replace(
        command=api_values.optional("command", api_values.command, draft.command),
        options=api_values.keywords("options", draft.options),
        kind=api_values.parsed("kind", text, draft.kind),
    )
    if draft.backend is None:
        return plain
    from gpudeck.backends.protocol.backend import KINDS

    kind = api_values.parsed("kind", choice(*KINDS), draft.kind)
    return plain._replace(kind=kind, backend=api_values.keywords("arguments", draft.backend))


def _warn(message: str) -> None:
    import logging

    logging.getLogger("gpudeck").warning(message)
