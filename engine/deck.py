"""`Deck`, the public Python API, and the console's one way into the engine.

It only delegates. Each part loads on first use, since `run` and `ls` are called in loops.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from typing import TYPE_CHECKING, Any, overload

from gpudeck.common.errors import UserError
from gpudeck.common.options import text
from gpudeck.engine.actions import daemon_control
from gpudeck.engine.context import DeckContext
from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs import api_values
from gpudeck.engine.model.draft import Draft
from gpudeck.engine.model.having import Having, Words

if TYPE_CHECKING:
    from gpudeck.common.memory import SystemMemory
    from gpudeck.common.secrets import Secrets
    from gpudeck.engine.actions.cleanup import Freed
    from gpudeck.engine.actions.job_actions import JobActions
    from gpudeck.engine.actions.queuing import Queuing
    from gpudeck.engine.experiments.submitted import Submitted
    from gpudeck.engine.jobs.shell_environment import ShellEnvironment
    from gpudeck.engine.lookup.gpu_activity import ActivityView
    from gpudeck.engine.lookup.gpu_view import GpuView
    from gpudeck.engine.lookup.job_ref import Ref, Refs
    from gpudeck.engine.lookup.listing import Listing
    from gpudeck.engine.lookup.watching import QueueWatch
    from gpudeck.engine.model.answer import Answer
    from gpudeck.engine.model.cluster import Cluster, Node
    from gpudeck.engine.model.digest import Digest
    from gpudeck.engine.model.disk import DiskUse, Trim
    from gpudeck.engine.model.failure import Remedy, SourceLine
    from gpudeck.engine.model.finding import Finding
    from gpudeck.engine.model.gpu import Gpu, GpuReport
    from gpudeck.engine.model.gpu_activity import GpuActivity, ListedProcess
    from gpudeck.engine.model.job import Job, JobRow, Preview
    from gpudeck.engine.model.log import JobLog
    from gpudeck.engine.model.outputs import RunCheckpoint, RunDiff
    from gpudeck.engine.model.seed_report import Series
    from gpudeck.engine.model.stack import Stack
    from gpudeck.engine.model.usage import Usage
    from gpudeck.engine.model.wait import Wait
    from gpudeck.engine.readers.past.reading import PastRun
    from gpudeck.engine.reports.comparison import Report
    from gpudeck.engine.reports.figure_reader import FigureReader as FigureReader
    from gpudeck.engine.reports.results import Results
    from gpudeck.engine.reports.seeds import SeedReport
    from gpudeck.engine.settings.config_file import Settings
    from gpudeck.engine.submission.intake import Intake
    from gpudeck.engine.suggestions.suggester import Suggester

Command = str | Sequence[str]
StrPath = str | os.PathLike[str]
_COLLECTED: ContextVar[list[str] | None] = ContextVar("warnings", default=None)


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
        self.folder = DeckFolder.of_this_host(api_values.optional("home", text, home))
        self.warn = warn or _log_warning
        self._context = DeckContext(self.folder, self._warn)
        if not os.path.isdir(self.folder.path) and self.folder.neighbours():
            from gpudeck.engine.lookup.other_hosts import warn_of_renamed_host

            warn_of_renamed_host(self.folder, self.warn)

    def __enter__(self) -> Deck:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the store. Jobs keep running."""
        if "_gpus" in vars(self):
            self._gpus.close()
        if "_activity" in vars(self):
            self._activity.close()
        self._context.store.close()

    @property
    def host(self) -> str:
        return self.folder.host

    @property
    def settings(self) -> Settings:
        return self._context.settings

    # Queuing

    def run(self, command: Command, **options: Any) -> Job:
        """Queue a command. A list is the arguments as they are; a string runs in the shell."""
        return self.job(self.queue([Draft(command, options)])[0])

    def backend(self, kind: str, arguments: Mapping[str, Any], **options: Any) -> Job:
        """Queue a `train`, `merge`, `export` or `eval` job with the backend's own arguments."""
        return self.job(self._queuing.backend(kind, arguments, options))

    def submit(
        self,
        *paths: StrPath,
        force: bool = False,
        only: str | Sequence[str] | None = None,
        set: Mapping[str, Any] | None = None,
        save_dir: StrPath | None = None,
        arguments: Sequence[str] = (),
        trials: int | None = None,
        **options: Any,
    ) -> list[Job]:
        """Queue experiment files, all or nothing, and return the jobs that were queued now.

        Batch scripts take `arguments` and job options instead, and give a job for each array task.
        """
        drafts = self.script_drafts(paths, arguments, options)
        unfit = (only, set, save_dir, trials) if drafts else (arguments, options)
        if any(unfit):
            names = "only, set, save_dir and trials" if drafts else "Arguments and job options"
            raise UserError(f"{names} are for {'experiment files' if drafts else 'batch scripts'}.")
        if drafts:
            return self.jobs(self.queue(drafts))
        done = self.submit_files(
            paths, force=force, only=only, set=set, save_dir=save_dir, trials=trials
        )
        return self.jobs(done.refs)

    def script_drafts(
        self, paths: Sequence[StrPath], arguments: Sequence[str], options: Mapping[str, Any]
    ) -> list[Draft]:
        """Return a draft for each of these batch scripts, or none if they are other files."""
        return self._queuing.script_drafts(paths, arguments, options)

    def submit_files(
        self,
        paths: Sequence[StrPath],
        *,
        force: bool = False,
        only: str | Sequence[str] | None = None,
        set: Mapping[str, Any] | None = None,
        save_dir: StrPath | None = None,
        trials: int | None = None,
        dry_run: bool = False,
        warn: Callable[[str], None] | None = None,
    ) -> Submitted:
        """Do as `submit` does, and return what was decided for every job, and why."""
        from gpudeck.engine.experiments.submitting import submit

        intake = self.intake(warn=warn)
        return submit(
            intake,
            paths,
            force=force,
            only=only,
            values=set,
            save_dir=save_dir,
            dry_run=dry_run,
            trials=trials,
        )

    def queue(self, drafts: Sequence[Draft]) -> list[int]:
        """Queue many jobs, all or none, and return their ids."""
        return self._queuing.queue(drafts)

    def sweep(self, drafts: Sequence[Draft], axes: Mapping[str, Sequence[Any]]) -> list[Draft]:
        """Return a draft for each point of a grid, for each of these drafts. Nothing is queued."""
        return self._queuing.sweep(drafts, axes)

    def search(self, draft: Draft, space: Mapping[str, Any], **options: Any) -> list[Draft]:
        """Return a draft for each trial of a search. Nothing is queued.

        The space and the options, such as `trials=40`, are those of an experiment file.
        """
        return self._queuing.search(draft, space, options)

    def pruned(self, drafts: Sequence[Draft]) -> list[Draft]:
        """Return the drafts of a sweep or a search, with those that trail to be stopped early."""
        return self._queuing.pruned(drafts)

    def preview(self, command: Command, **options: Any) -> Preview:
        """Check a job as `run` does, and queue nothing."""
        return self.preview_draft(Draft(command, options))

    def preview_draft(self, draft: Draft, *more: Draft) -> Preview:
        """Check drafts as `queue` does, and queue nothing."""
        return self._queuing.preview([draft, *more])

    def fresh_output(self, output: StrPath, cwd: StrPath = ".") -> str:
        """Return the output, or else the first like `output-2`, that nothing is in or will be."""
        return self._queuing.fresh_output(output, cwd)

    @contextmanager
    def collected_warnings(self) -> Iterator[list[str]]:
        """Gather this thread's warnings in a list, in place of passing them to `warn`."""
        warnings: list[str] = []
        token = _COLLECTED.set(warnings)
        try:
            yield warnings
        finally:
            _COLLECTED.reset(token)

    def _warn(self, message: str) -> None:
        collected = _COLLECTED.get()
        (self.warn if collected is None else collected.append)(message)

    def plan(self, drafts: Sequence[Draft]) -> list[dict[str, Any]]:
        """Check drafts as `queue` does, and describe their jobs as `submit --dry-run` does."""
        return self._queuing.plan(drafts)

    def explain(self, drafts: Sequence[Draft]) -> list[dict[str, Any]]:
        """Check backend jobs, and return the plan of each, as `--dry-run` prints it."""
        return self._queuing.explain(drafts)

    def run_now(self, draft: Draft, *, print_json: bool = False) -> int:
        """Run a backend job as `--now` does. It takes over this process's folder and variables."""
        from gpudeck.engine.actions.foreground import run_now

        return run_now(draft, self.settings, self.warn, print_json)

    def shell(self, command: Command, **options: Any) -> int:
        """Wait for GPUs, run a command on this terminal, and return its exit status.

        On a cluster, the scheduler's own program replaces this process.
        """
        return self._queuing.shell(Draft(command, options))

    def attach(self, job: Ref, command: Command | None = None) -> int:
        """Run a shell or a command where a job runs, on this terminal, and return its status."""
        return self._listing.attach(job, command)

    def copy(self, job: Ref, command: Command | None = None, **changes: Any) -> Job:
        """Queue a new job like this one, from the present code and environment.

        Here and in `edit`, `arguments={...}` changes a backend's own options.
        """
        return self._actions.copy(job, command, changes)

    def copy_draft(self, job: Ref, command: Command | None = None, **changes: Any) -> Draft:
        """Return what `copy` would queue. It holds the job's secrets as they are."""
        return self._actions.copy_draft(job, command, changes)

    def edit_draft(self, job: Ref, command: Command | None = None, **changes: Any) -> Draft:
        """Return what `edit` would make of a job. It holds the job's secrets as they are."""
        return self._actions.edit_draft(job, command, changes)

    def best_weights(self, job: Ref) -> str:
        """Return a run's best checkpoint or else its output; until it ends, `${ID.best}`."""
        from gpudeck.engine.lookup.best_weights import best_weights

        return best_weights(self._listing.find.one(job))

    def import_runs(self, *paths: StrPath, group: str | None = None) -> list[Job]:
        """Add past runs, from their logs or folders, as ended jobs."""
        return self._listing.views(self._queuing.import_runs(paths, group))

    def intake(
        self, submitter: ShellEnvironment | None = None, warn: Callable[[str], None] | None = None
    ) -> Intake:
        """Begin a submission whose steps the caller takes itself."""
        return self._queuing.intake(submitter, warn)

    # Looking at jobs

    def job(self, job: Ref) -> Job:
        """Return one job, or raise if the name fits none or several."""
        return self._listing.job(job)

    def jobs(
        self,
        *jobs: Refs,
        state: str | Iterable[str] | None = None,
        group: str | None = None,
        tag: Words = None,
        where: Words = None,
        recent: bool = False,
        other_hosts: bool = False,
        since: float | str | None = None,
    ) -> list[Job]:
        """List the named jobs or all, by id.

        `tag` and `where` keep the jobs that have each tag, and pass each test such as `"lr<1e-4"`.
        `recent` keeps the unfinished, the last 50 to end, and the last 50 failures.
        `other_hosts` adds the jobs of other hosts, and those that gpudeck did not start.
        `since` is a duration: only the unfinished, and those that ended within it, are listed.
        """
        return list(
            self._listing.jobs(
                jobs, state, group, recent, other_hosts, _time_ago(since), Having.of(tag, where)
            )
        )

    def iter_jobs(
        self,
        *jobs: Refs,
        state: str | Iterable[str] | None = None,
        group: str | None = None,
        tag: Words = None,
        where: Words = None,
        recent: bool = False,
        other_hosts: bool = False,
        since: float | str | None = None,
    ) -> Iterator[Job]:
        """Yield what `jobs` lists, reading each job only when its turn comes."""
        return self._listing.jobs(
            jobs, state, group, recent, other_hosts, _time_ago(since), Having.of(tag, where)
        )

    def rows(
        self,
        *jobs: Refs,
        state: str | Iterable[str] | None = None,
        group: str | None = None,
        tag: Words = None,
        where: Words = None,
        recent: bool = False,
        other_hosts: bool = False,
        since: float | str | None = None,
    ) -> list[JobRow]:
        """List what `jobs` does, with only the fields that a list shows, and much quicker."""
        return self._listing.rows(
            jobs, state, group, recent, other_hosts, _time_ago(since), Having.of(tag, where)
        )

    def chosen(
        self,
        *jobs: Refs,
        state: str | Iterable[str] | None = None,
        group: str | None = None,
        tag: Words = None,
        where: Words = None,
    ) -> list[JobRow]:
        """List what `rows` does, and the matching cluster jobs of other login nodes too."""
        return self._listing.chosen(jobs, state, group, Having.of(tag, where))

    def counts(
        self, within: float, *, state: str | Iterable[str] | None = None, unmanaged: bool = False
    ) -> dict[str, int]:
        """Count by state the jobs that are unfinished, or ended within this many seconds.

        A failure that a later `submit` replaced is left out. "diverged" counts some of the done.
        `unmanaged` adds the jobs that gpudeck did not start.
        """
        return self._listing.counts(within, state, unmanaged)

    def stale_sources(self) -> list[str]:
        """Say why jobs outside the deck are out of date or missing, as when Slurm is down."""
        return self._listing.stale_sources()

    def failures(self) -> list[int]:
        """List the ids of the jobs that failed, were lost or diverged, and are not replaced."""
        return self._listing.failures()

    def successors(self, ids: Iterable[int]) -> dict[int, int]:
        """Return, for each of these that a later `submit` replaced, the job that took its place."""
        return self._listing.successors(ids)

    def watch(self) -> QueueWatch:
        """Return a view of the queue that reads only what has changed since its last look."""
        from gpudeck.engine.lookup.watching import QueueWatch

        self._listing.find.patience.is_console = True
        return QueueWatch(self._context.store, self.problem)

    def figures(self, watch: QueueWatch) -> FigureReader:
        """Return a reader of the parameters, metrics and usage of a watch's rows."""
        from gpudeck.engine.reports.figure_reader import FigureReader

        return FigureReader(self._context.store, watch.found)

    def dependencies(self, job: Ref) -> dict[str, tuple[Wait, ...]]:
        """Return what each job waits for, in this job's group or else among those linked to it."""
        from gpudeck.engine.lookup.dependencies import dependencies

        return dependencies(self._context.store, self._listing.find.one(job))

    def metrics(self, job: Ref) -> list[dict[str, float]]:
        """Return the metric history over all attempts, with a row for each step."""
        return self._listing.metrics(job)

    def answers(self, job: Ref) -> list[Answer]:
        """Return what a train job's model has said to its sample prompts, by step."""
        return self._listing.answers(job)

    def usage(self, job: Ref, attempt: int | None = None) -> Usage:
        """Return the memory that an attempt used over time; by default, the latest attempt."""
        return self._listing.usage(job, attempt)

    def log(self, job: Ref, attempt: int | None = None) -> JobLog | None:
        """Return the log of an attempt, by default the latest, or None if it has not started."""
        return self._listing.log(job, attempt)

    def stack(self, job: Ref, attempt: int | None = None) -> list[Stack]:
        """Return the stacks of a job's Python processes, or those with which it stalled."""
        from gpudeck.engine.lookup.stacks import job_stacks

        return job_stacks(self._listing.find.one(job), attempt)

    def disk_use(self, *jobs: Refs, timeout: float | None = None) -> list[DiskUse]:
        """Measure the outputs of the named jobs or all. After `timeout`, sizes are incomplete."""
        from gpudeck.engine.lookup.disk_use import disk_use

        timeout = api_values.optional("timeout", api_values.seconds, timeout)
        return list(disk_use(self._listing.found(jobs), timeout))

    def checkpoints(self, job: Ref) -> list[RunCheckpoint]:
        """List a run's checkpoints by step, with their sizes and scores, and mark the best."""
        from gpudeck.engine.lookup.checkpoint_list import checkpoints

        return checkpoints(self._listing, job)

    def diff(self, first: Ref, second: Ref) -> RunDiff:
        """Return what changed from one run to another: parameters, options, packages and code."""
        from gpudeck.engine.reports.diffs.run_diff import run_diff

        return run_diff(self._listing, first, second)

    def failing_line(self, job: Ref) -> SourceLine:
        """Return the line of your own code at which a job failed, or raise if none is known."""
        from gpudeck.engine.lookup.failing_line import failing_line

        return failing_line(self._listing, job)

    def secrets(self, job: Ref) -> Secrets:
        """Return what masks the job's tokens in text that you read yourself."""
        return self._listing.secrets(job)

    def wait(self, jobs: Refs | None = None, *, timeout: float | None = None) -> list[Job]:
        """Return the jobs, by default all, once each has ended or is blocked.

        After `timeout`, raise TimeoutError.
        """
        return self.jobs(self.wait_rows(jobs, timeout=timeout))

    def wait_rows(self, jobs: Refs | None = None, *, timeout: float | None = None) -> list[JobRow]:
        """Do as `wait` does, and return only what a list shows."""
        return self._listing.wait(jobs, timeout)

    @overload
    def report(self, *jobs: Refs, over: None = None, **choices: Any) -> Report: ...
    @overload
    def report(self, *jobs: Refs, over: str, **choices: Any) -> SeedReport: ...
    def report(  # type: ignore[misc]
        self,
        *jobs: Refs,
        state: str | Iterable[str] | None = None,
        group: str | None = None,
        tag: Words = None,
        where: Words = None,
        select: str | None = None,
        all: bool = False,
        over: str | None = None,
    ) -> Report | SeedReport:
        """Compare runs, and return a row for each, the best first.

        Jobs that a later `submit` replaced are left out, unless `all` or their ids are given.
        With `over`, a row holds the means of the runs that differ in that parameter alone.
        """
        return self._results(jobs, state, group, Having.of(tag, where), all, over).table(select)

    def curves(
        self,
        *jobs: Refs,
        metric: Words = None,
        over: str | None = None,
        state: str | Iterable[str] | None = None,
        group: str | None = None,
        tag: Words = None,
        where: Words = None,
        all: bool = False,
    ) -> list[Series]:
        """Return the lines that `plot` would draw, for a figure of your own."""
        return self._results(jobs, state, group, Having.of(tag, where), all, over).curves(metric)

    def plot(
        self,
        *jobs: Refs,
        output: StrPath,
        metric: Words = None,
        over: str | None = None,
        log: bool = False,
        title: str | None = None,
        state: str | Iterable[str] | None = None,
        group: str | None = None,
        tag: Words = None,
        where: Words = None,
        all: bool = False,
    ) -> list[Series]:
        """Draw runs' curves, or with `over` their means, as PNG, SVG or PDF. Return the lines."""
        results = self._results(jobs, state, group, Having.of(tag, where), all, over)
        return results.plot(metric, output, log, title)

    def _results(self, *choice: Any) -> Results:
        from gpudeck.engine.reports.results import Results

        return Results(self._context, self._listing, *choice)

    def digest(self, since: float | str = "12h") -> Digest:
        """Sum up what ended within this time, what was wasted, and what to request next time."""
        from gpudeck.engine.reports.digest import digest

        return digest(self._context, self._listing, since)

    def note_presence(self) -> float | None:
        """Note that the user is at a console, and return when they last were."""
        from gpudeck.engine.lookup.presence import note_presence

        return note_presence(self._context)

    def inspect(self, path: StrPath, *, select: str | None = None, history: bool = True) -> PastRun:
        """Read any run from its log, its folder or one of its files, without adding it.

        Without its `history`, a log of any size is read quickly and in little memory.
        """
        return self._queuing.inspect(path, select, api_values.switch("history", history))

    # Looking at the machine

    def gpus(self) -> list[Gpu]:
        """List this machine's GPUs, as the driver reports them now."""
        return list(self.gpu_report(fresh=True).gpus)

    def gpu_report(self, *, fresh: bool = False) -> GpuReport:
        """Return the daemon's recent sample of the GPUs, or with `fresh` a new one."""
        return self._gpus.report(self.settings, fresh=api_values.switch("fresh", fresh))

    def gpu_activity(
        self, report: GpuReport | None = None, *, sensors: bool = False, tree: bool = False
    ) -> GpuActivity:
        """Describe the processes on the GPUs of a report, by default a new one.

        `sensors` adds clocks, fans and the like, and `tree` the processes' parents and children.
        """
        sensors, tree = api_values.switch("sensors", sensors), api_values.switch("tree", tree)
        report = report or self.gpu_report(fresh=True)
        return self._activity.look(report, sensors=sensors, tree=tree)

    def signal_process(self, process: ListedProcess, signal: int | str = "TERM") -> None:
        """Signal a process of yours that `gpu_activity` listed, unless it has ended since."""
        from gpudeck.engine.actions.signalling import signal_process

        signal_process(process, signal)

    def memory(self) -> SystemMemory:
        """Return the machine's memory, within any cgroup limit."""
        from gpudeck.common.memory import system_memory

        return system_memory()

    def uses_cluster(self) -> bool:
        """Say whether this is a login node, or jobs go to a cluster or are on their way to one."""
        from gpudeck.engine.lookup.places import uses_cluster

        return uses_cluster(self._context) or self.on_login_node()

    def on_login_node(self) -> bool:
        """Say whether this machine has a cluster's commands, and no GPU of its own."""
        from gpudeck.engine.lookup.places import reaches_cluster

        return reaches_cluster() and not ((report := self.gpu_report()).gpus or report.broken)

    uses_slurm = uses_cluster  # the name that 0.1.0 released

    def cluster(self, *, wait: float = 0) -> Cluster:
        """Return the cluster's GPUs as last seen, or with time to `wait`, as they are now."""
        from gpudeck.engine.lookup.places import cluster

        return cluster(self._context, wait)

    def node(self, job: Ref) -> Node | None:
        """Return the GPUs and memory of the compute node that a job runs on, or last ran on."""
        return self._listing.node(job)

    def targets(self) -> list[str]:
        """List the names that the option `target` takes."""
        from gpudeck.engine.lookup.places import targets

        return targets(self.settings)

    def partitions(self) -> list[str]:
        """Ask the cluster that this shell reaches, if any, for the names of its partitions."""
        from gpudeck.engine.lookup.places import partitions

        return partitions()

    def venvs(self) -> list[str]:
        """List the names that the option `venv` takes."""
        from gpudeck.engine.lookup.places import environments

        return environments(self.settings)

    def suggester(self) -> Suggester:
        """Return what finds the paths, models, columns and so on that a form offers."""
        from gpudeck.engine.suggestions.suggester import Suggester

        return Suggester(self._context)

    def training_venv(self, name: str | None = None, *, purpose: str = "train") -> str | None:
        """Return the environment that would train, or None for our own. Raise if it cannot."""
        from gpudeck.engine.actions.foreground import training_venv

        return training_venv(api_values.optional("name", text, name), self.settings, purpose)

    def doctor(self, *, notify: bool = False) -> list[Finding]:
        """Check the settings, state folder, driver, terminal, extras, cluster and notifications.

        `notify` also sends a test notification.
        """
        from gpudeck.engine.doctor import run_checks

        return run_checks(self, api_values.switch("notify", notify))

    def keep_group_open(self, group: str) -> None:
        """Put off the notification that a group has ended until this process has exited."""
        from gpudeck.engine.model.options import label
        from gpudeck.engine.notifications.open_groups import keep_open

        keep_open(self.folder, api_values.parsed("group", label, group))

    def send_test_notification(self) -> list[Finding]:
        """Send a message to each URL of the settings' `notifications`, and say how each fared."""
        from gpudeck.engine.doctor import send_test

        return send_test(self)

    def check_store(self) -> None:
        """Read the whole store, and rebuild it from the job folders if it is damaged."""
        self._context.store.check()

    # The daemon

    def problem(self) -> str | None:
        """Return what keeps the queue from advancing, if anything does."""
        return daemon_control.problem(self._context)

    def daemon_pid(self) -> int | None:
        """Return the daemon's process id, if it is running."""
        return daemon_control.pid(self._context)

    def start_daemon(self) -> None:
        """Start the daemon. That is rarely needed, as whatever needs one starts it."""
        daemon_control.start(self._context)

    def stop_daemon(self) -> None:
        """Stop the daemon until a command needs it. Jobs keep running."""
        daemon_control.stop(self._context)

    def install_daemon(self) -> str:
        """Have the daemon start at boot, and return a message that says how to undo that."""
        from gpudeck.engine.actions.autostart import install

        return install(self.folder)

    def catch_up(self) -> None:
        """Update the jobs that are under way with no daemon, as after a reboot."""
        daemon_control.catch_up(self._context)

    # Acting. Each returns the jobs that it changed, and raises only if it fits none of them.

    def cancel(self, *jobs: Refs) -> list[Job]:
        """Stop jobs. A started one stays `running` until the last of its processes is gone."""
        return self._actions.cancel(jobs)

    def hold(self, *jobs: Refs) -> list[Job]:
        """Keep waiting jobs back until they are released."""
        return self._actions.hold(jobs)

    def release(self, *jobs: Refs) -> list[Job]:
        """Put held jobs back in the queue."""
        return self._actions.release(jobs)

    def pause(self, *jobs: Refs) -> list[Job]:
        """Stop running jobs in place. They keep their GPUs."""
        return self._actions.pause(jobs)

    def resume(self, *jobs: Refs) -> list[Job]:
        """Let paused jobs go on."""
        return self._actions.resume(jobs)

    def retry(self, *jobs: Refs, fresh: bool = False, same_code: bool = False) -> list[Job]:
        """Queue ended jobs again; with `fresh`, from the present environment too.

        Frozen code that has been edited gives way to the present code, unless `same_code` is set.
        A job that a later `submit` replaced runs again only if it is named by its id.
        """
        return self._actions.retry(jobs, fresh, same_code)

    def plan_mend(self, *jobs: Refs) -> list[Remedy]:
        """Say which options would follow the advice on each of these failures, or why none."""
        from gpudeck.engine.reports.mending.mender import Mender

        return Mender(self._context, self._listing, self.gpu_report).plan(jobs)

    def mend(self, plan: Iterable[Remedy]) -> list[Job]:
        """Give failed jobs the options that a plan has for them, and retry them."""
        from gpudeck.engine.reports.mending.mender import Mender

        return Mender(self._context, self._listing, self.gpu_report).carry_out(plan)

    def stale(self, *jobs: Refs) -> list[JobRow]:
        """List the results whose code, config or data has changed, and that nothing replaced."""
        return self._listing.stale(jobs)

    def set_priority(self, priority: int, *jobs: Refs) -> list[Job]:
        """Give unfinished jobs a new priority. Higher starts first."""
        return self._actions.set_priority(priority, jobs)

    def edit(self, *jobs: Refs, command: Command | None = None, **changes: Any) -> list[Job]:
        """Change jobs that are not running. None resets an option."""
        return self._actions.edit(jobs, command, changes)

    def tag(self, *jobs: Refs, add: Words = None, remove: Words = None) -> list[Job]:
        """Add tags to jobs in any state, and take others off."""
        return self._actions.tag(jobs, add, remove)

    def note(self, jobs: Refs, text: str | None) -> list[Job]:
        """Write a note on jobs, in place of any that they have. None or "" clears it."""
        return self._actions.note([jobs], text)

    def remove(self, *jobs: Refs) -> list[Job]:
        """Forget ended jobs and their logs. Their outputs stay."""
        return self._actions.remove(jobs)

    def remove_rows(self, *jobs: Refs) -> list[JobRow]:
        """Do as `remove` does, and return only what a list shows."""
        return self._actions.remove_rows(jobs)

    def collect_garbage(self, older_than: float, *, dry_run: bool = False) -> Freed:
        """Delete the logs and snapshots of jobs that ended this many seconds ago or more."""
        return self._actions.collect_garbage(older_than, dry_run)

    def plan_trim(self, *jobs: Refs) -> list[Trim]:
        """List the checkpoints of these runs, and say why each one stays that `trim` would keep."""
        from gpudeck.engine.actions.trimming.trimmer import Trimmer

        return Trimmer(self._context, self._listing).plan(jobs)

    def trim(self, plan: Iterable[Trim]) -> list[Trim]:
        """Delete the checkpoints that a plan lets go, unless they are needed or changed by now."""
        from gpudeck.engine.actions.trimming.trimmer import Trimmer

        return Trimmer(self._context, self._listing).carry_out(plan)

    def limit(self, gpus: int | None, group: str | None = None) -> None:
        """Cap how many GPUs the deck, or one group, holds at once. None lifts the cap."""
        self._actions.limit(gpus, group)

    def set_gpu_aside(self, gpu: int | str, reason: str | None = None) -> list[Gpu]:
        """Start no more jobs on a GPU, named by its index or UUID, until it is put back."""
        from gpudeck.engine.actions.gpu_actions import set_aside

        return set_aside(self._context, self.gpu_report, gpu, reason)

    def put_gpu_back(self, gpu: int | str) -> list[Gpu]:
        """Let jobs use a GPU that was set aside, by you or for a fault."""
        from gpudeck.engine.actions.gpu_actions import put_back

        return put_back(self._context, self.gpu_report, gpu)

    def limits(self) -> dict[str | None, int]:
        """Return the caps by group, where None is the whole deck."""
        return self._listing.limits()

    @cached_property
    def _queuing(self) -> Queuing:
        from gpudeck.engine.actions.queuing import Queuing

        return Queuing(self._context)

    @cached_property
    def _listing(self) -> Listing:
        from gpudeck.engine.lookup.listing import Listing

        return Listing(self._context)

    @cached_property
    def _actions(self) -> JobActions:
        from gpudeck.engine.actions.job_actions import JobActions

        return JobActions(self._context, self._listing)

    @cached_property
    def _activity(self) -> ActivityView:
        from gpudeck.engine.lookup.gpu_activity import ActivityView

        return ActivityView(self.folder)

    @cached_property
    def _gpus(self) -> GpuView:
        from gpudeck.engine.lookup.gpu_view import GpuView

        return GpuView(self._context.store)


def _time_ago(since: object) -> float | None:
    seconds = api_values.optional("since", api_values.age_in_seconds, since)
    return None if seconds is None else time.time() - seconds


def _log_warning(message: str) -> None:
    import logging

    logging.getLogger("gpudeck").warning(message)
