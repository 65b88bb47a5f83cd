"""Joins what a run's events, output folder and log say into one summary."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial

from gpudeck.engine.model.run import Best, Diagnosis, Origin, Progress, RunSummary
from gpudeck.engine.readers.failures.advice import advice_for
from gpudeck.engine.readers.failures.diagnosis import Ending, why_it_failed
from gpudeck.engine.readers.failures.subjects import subject_of
from gpudeck.engine.readers.files.checkpoints import (
    CLOCK_TICK,
    Checkpoint,
    is_saved_over,
    saved_at,
    step_in,
)
from gpudeck.engine.readers.files.events import EventReader
from gpudeck.engine.readers.files.folder_scan import FolderScan, scan_folder
from gpudeck.engine.readers.files.output_folder import FolderReader
from gpudeck.engine.readers.log.frames import line_numbers
from gpudeck.engine.readers.log.log_reader import LogReader
from gpudeck.engine.readers.log.origins import origin_in
from gpudeck.engine.readers.metrics.best import (
    Select,
    best_among,
    best_of,
    better,
    contradicts,
    parse_select,
)
from gpudeck.engine.readers.metrics.series import SOURCES, agree
from gpudeck.engine.readers.metrics.source_metrics import NO_STEP, Line, Sink, SourceMetrics
from gpudeck.engine.readers.progress.stages import TRAIN, is_pause
from gpudeck.engine.readers.summary.best_weights import BestWeights
from gpudeck.engine.readers.summary.checkpoint_index import CheckpointIndex
from gpudeck.engine.readers.summary.history import HistoryWriter, standing_points
from gpudeck.engine.readers.tail import EVERYTHING, ByteBudget
from gpudeck.engine.readers.text import printable

# Bytes parsed per source: each second, in a burst, and in a quick last look.
RATE = 10 << 10
RESERVE = 1 << 20
AT_THE_END = 2 << 20
# Times as many where every line is a record, which is quicker to parse and not to be lost.
_RECORD_SHARE = 12


class RunReader:
    """Follows one attempt, in bounded memory. It skims what comes too fast, until `finish`.

    `earlier` is the previous attempt's summary, and `wrote` says whether a checkpoint that was
    saved during this attempt is the job's own. Without `may_skim` it always reads everything.
    `since` is the earliest time that a file of this attempt can have, if that is known exactly.
    `histories` are the files of all the job's attempts, this one's last.
    `scanner` and `sink` stand in for `output` and `history` where a past run is read.
    """

    def __init__(
        self,
        *,
        log: str | None,
        events: str | None,
        output: str | None,
        cwd: str,
        history: str | None,
        select: str | None,
        patterns: Sequence[str] = (),
        started_at: float | None = None,
        since: float | None = None,
        earlier: RunSummary | None = None,
        histories: Sequence[str] = (),
        wrote: Callable[[Checkpoint], bool] = lambda checkpoint: True,
        may_skim: bool = True,
        reserve: int | None = None,
        scanner: Callable[[], FolderScan] | None = None,
        sink: Sink | None = None,
    ) -> None:
        if output:
            scanner = partial(scan_folder, os.path.normpath(os.path.join(cwd, output)))
        self._history = HistoryWriter(history) if history else None
        self._sink = self._history.add if self._history else sink
        if since is None:
            since = (started_at or 0) - CLOCK_TICK
        self.events = EventReader(events, cwd, self._record)
        self.folder = FolderReader(scanner, since, self._record)
        self._select = parse_select(select) if select else None
        self._log_path, self._patterns, self._cwd = log, patterns, cwd
        self.log = self._open_log()
        if self._select:
            self.events.follow_select = False
            for source in self._sources:
                source.watch(self._select.metric)
        self._may_skim = may_skim
        self._budgets = [
            ByteBudget(rate=RATE * share, reserve=reserve or RESERVE) for _, share in self._readers
        ]
        self._earlier = earlier or RunSummary()
        self._histories = histories if earlier else ()
        self.resumed = False  # known at the end: part of its history is an earlier attempt's
        self._checkpoints = CheckpointIndex(
            self.events.checkpoints,
            lambda checkpoint: checkpoint.modified >= since and wrote(checkpoint),
            self._earlier.checkpoint,
        )
        self._best_weights = BestWeights()
        self._now = started_at or 0.0
        self._scan: FolderScan | None = None
        self._saving = False
        self._diagnosed: tuple[tuple[str, Line], Diagnosis] | None = None
        self.summary = self._earlier._replace(
            progress=None, metrics={}, diagnosis=None, result=None, origins={}
        )

    @property
    def busy_quietly(self) -> bool:
        """Whether the run is evaluating or saving, which may be long and silent."""
        return self._saving or is_pause(self._stage())

    @property
    def has_risen(self) -> bool:
        """Whether the steps in the events or the log were seen to rise."""
        return self.events.position.rose or self.log.has_risen

    @property
    def incomplete(self) -> bool:
        """Whether something was skimmed or is still unread, so that the best may be wrong."""
        return any(reader.incomplete for reader, _ in self._readers)

    def poll(self, now: float) -> bool:
        """Read what is new, and return True if the summary changed."""
        self._now, spent, began = now, 0, time.time()
        for (reader, _), budget in zip(self._readers, self._budgets, strict=True):
            taken = reader.read(now, budget.at(now) if self._may_skim else EVERYTHING)
            budget.spend(taken)
            spent += taken
        if not self.incomplete:
            self._best_weights.note(self._sources, began, time.time())
        if not spent and not self._saving and self._scan is self.folder.scan:
            return False
        before = self.summary
        divergence = self._divergence()
        self._summarise(("diverged", divergence) if divergence else None)
        return repr(before) != repr(self.summary)  # a NaN is not equal to itself

    def interrupt(self) -> None:
        """Leave the time for which the job is paused out of the ETA.

        Call it during the pause, as a run's own clock goes on.
        """
        self.events.position.pace.interrupt()
        self.log.interrupt()
        self.folder.interrupt()

    def finish(
        self,
        *,
        exit_code: int | None,
        signal: int | None,
        oom_killed: bool = False,
        skim: bool = False,
    ) -> None:
        """Read all that was left out, and diagnose. With no code or signal, the log decides.

        With `skim` it takes only a moment, and can be called again if that leaves it `incomplete`.
        """
        if not skim and self.log.incomplete:  # a line's meaning depends on those before it
            self.log = self._open_log()
            if self._history:
                self._history.forget(self.log.metrics.source)
        for reader, share in self._readers:
            reader.read(self._now, AT_THE_END * share if skim else EVERYTHING, final=True)
        if self._histories and self._history and not self.incomplete:
            self._history.flush()
            self._keep_what_stands()
        failure = why_it_failed(
            Ending(exit_code, signal, oom_killed),
            reported=self.events.error,
            found=self.log.errors.root(),
            divergence=self._divergence(),
        )
        self._summarise(failure)
        progress = self.summary.progress
        if progress and progress.eta and (failure or exit_code is not None or signal):
            self.summary = self.summary._replace(progress=progress._replace(eta=None))

    def origins(self, progress: Progress | None, metrics: Iterable[str]) -> dict[str, Origin]:
        """Return where the progress and the latest values of these metrics were read."""
        origins = {}
        if progress and progress.step is not None:
            if self.events.position.step is not None:
                origins["step"] = Origin(self.events.metrics.source)
            elif (logged := self.log.progress(progress.total)) and logged.step == progress.step:
                origins = self.log.progress_origins(progress)
            else:
                origins["step"] = Origin("files")
        sources = self._freshest()
        for name in metrics:
            if name in sources and name not in origins:
                source = sources[name]
                line, value = source.lines.get(name), source.latest[name][1]
                in_log = line and source is self.log.metrics
                origins[name] = (
                    origin_in(line, name, value) if line and in_log else Origin(source.source)
                )
        return origins

    def _keep_what_stands(self) -> None:
        """Drop the earlier attempts' best if this one has gone back on that part of the history."""
        best = self._earlier.best
        name = (best and best.metric) or "loss"
        whole, self.resumed = standing_points(self._histories, name)
        if best is None or (best.step in whole and agree(whole[best.step or 0], best.value)):
            return
        if whole or not (self.resumed or self._earlier.checkpoint):
            best = best_among(name, best.mode or "min", whole, ())
            self._earlier = self._earlier._replace(best=best)

    def _open_log(self) -> LogReader:
        log = LogReader(self._log_path, self._patterns, self._record, history=bool(self._sink))
        if self._select:
            log.metrics.watch(self._select.metric)
        return log

    @property
    def _readers(self) -> tuple[tuple[EventReader | LogReader | FolderReader, int], ...]:
        """The reader of each source, with its share of the bytes that are parsed."""
        return (self.events, _RECORD_SHARE), (self.log, 1), (self.folder, _RECORD_SHARE)

    @property
    def _sources(self) -> list[SourceMetrics]:
        """Each source's metrics, most trusted first."""
        files = self.folder.state.metrics, *self.folder.metrics_by_kind.values()
        sources = self.events.metrics, *files, self.log.metrics
        return sorted(sources, key=lambda each: SOURCES.index(each.source))

    def _record(self, source: str, step: int, metrics: Mapping[str, float]) -> None:
        if source != "events" and (own := self.events.metrics.latest):
            metrics = {name: value for name, value in metrics.items() if name not in own}
        if self._sink and metrics:
            self._sink(source, step, metrics)

    def _summarise(self, failure: tuple[str, Line] | None) -> None:
        if self._history:
            self._history.flush()
        if self._scan is not self.folder.scan:
            self._scan = self.folder.scan
            self._checkpoints.update(self._scan)
        progress = self._progress()
        self._saving = self._checkpoints.is_saving(progress.step if progress else None)
        checkpoint, best = self._checkpoints.newest(), self._best()
        weights = best and best.checkpoint
        is_stepless = weights and step_in(os.path.basename(weights)) is None
        main_metrics = "loss", (best and best.metric) or ""
        self.summary = RunSummary(
            progress=progress,
            metrics={name: source.latest[name][1] for name, source in self._freshest().items()},
            best=best,
            best_time=saved_at(weights) if weights and is_stepless else None,
            diagnosis=self._diagnosis(failure) if failure else None,
            checkpoint=checkpoint,
            checkpoint_time=saved_at(checkpoint) if checkpoint else None,
            links={**self._earlier.links, **self.log.facts.links, **self.events.links},
            result=self.events.result,
            origins={
                name: origin._replace(offset=None)
                for name, origin in self.origins(progress, main_metrics).items()
            },
            stepless={
                name: list(ends)
                for source in reversed(self._sources)
                for name, ends in source.unplaced.items()
            },
        )

    def _stage(self) -> str | None:
        return self.events.stage or self.log.stage

    def _progress(self) -> Progress | None:
        if progress := self.events.position.progress():
            return progress._replace(stage=self._stage())
        from_files = self.folder.progress()
        from_log = self.log.progress(from_files.total if from_files else None)
        if progress := _merged(from_log, from_files):
            return progress._replace(stage=self._stage() or TRAIN)
        return Progress(stage=stage) if (stage := self._stage()) else None

    def _freshest(self) -> dict[str, SourceMetrics]:
        """Return, for each metric, the source that has its latest value."""
        chosen: dict[str, SourceMetrics] = {}
        for source in self._sources:
            for name, (step, value) in source.latest.items():
                trusted = chosen.setdefault(name, source)
                if trusted is not self.events.metrics:
                    at, exact = trusted.latest[name]
                    if step > at or (step == NO_STEP and not agree(value, exact)):
                        chosen[name] = source
        return chosen

    def _divergence(self) -> Line | None:
        source = self._freshest().get("loss")
        if source is None or source.divergence is None:
            return None
        return self.log.metrics.divergence or source.divergence

    def _diagnosis(self, failure: tuple[str, Line]) -> Diagnosis:
        if self._diagnosed is None or self._diagnosed[0] != failure:  # lines are slow to count
            cause, (text, offset, _) = failure
            evidence = printable(text, 1000 if self.events.error else 500)
            line = None
            if self._log_path and offset is not None:
                line = line_numbers(self._log_path, [offset]).get(offset)
            # A backend's refusal may name a flag as its fix, and not as the fault.
            is_refusal = self.events.error and cause == "bad_arguments"
            advice = advice_for(cause, "" if is_refusal else evidence, self._cwd)
            subject = None if is_refusal else subject_of(cause, evidence)
            self._diagnosed = failure, Diagnosis(cause, evidence, line, advice, offset, subject)
        return self._diagnosed[1]

    def _best(self) -> Best | None:
        select, earlier = self._select or self.events.select, self._earlier.best
        best = None if select else self.folder.stated_best()
        if best is None:
            if not select and earlier and earlier.metric and earlier.mode:
                select = Select(earlier.metric, earlier.mode)
            best = best_of(self._sources, select)
        if earlier and any(contradicts(source, earlier) for source in self._sources):
            earlier = None
        if earlier and is_saved_over(self._earlier):
            earlier = earlier._replace(checkpoint=None)
        best = better(earlier, best and best._replace(checkpoint=self._weights_of(best)))
        if best and best.checkpoint and not self._checkpoints.is_whole(best.checkpoint):
            return best._replace(checkpoint=None)
        return best

    def _weights_of(self, best: Best) -> str | None:
        if path := self._checkpoints.holding(best):
            return path
        return self._best_weights.holding(best, self._sources, self._checkpoints.named_best())


def _merged(from_log: Progress | None, from_files: Progress | None) -> Progress | None:
    """Choose between the log's progress and the files'.

    The log is fresher, but a file knows which loop is the training.
    """
    if from_log is None or from_files is None or not from_files.total or from_log.per_epoch:
        return from_log or from_files
    up_to_date = (from_log.step or 0) >= (from_files.step or 0)
    return from_log if from_log.total == from_files.total and up_to_date else from_files
