"""Joins what a run's events, output folder and log say into one summary."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from gpudeck.engine.model.run import Best, Diagnosis, Progress, RunSummary
from gpudeck.engine.readers.failures.advice import advice_for
from gpudeck.engine.readers.failures.diagnosis import Ending, why_it_failed
from gpudeck.engine.readers.files.checkpoints import CLOCK_TICK, Checkpoint, saved_at
from gpudeck.engine.readers.files.events import EventReader
from gpudeck.engine.readers.files.folder_scan import FolderScan, survey
from gpudeck.engine.readers.files.output_folder import FolderReader
from gpudeck.engine.readers.log.frames import line_number
from gpudeck.engine.readers.log.log_reader import LogReader
from gpudeck.engine.readers.metrics.best import Select, best_of, better, contradicts, parse_select
from gpudeck.engine.readers.metrics.series import agree
from gpudeck.engine.readers.metrics.source_metrics import NO_STEP, Line, Sink, SourceMetrics
from gpudeck.engine.readers.progress.stages import TRAIN, is_pause
from gpudeck.engine.readers.summary.checkpoint_index import CheckpointIndex
from gpudeck.engine.readers.summary.history import HistoryWriter
from gpudeck.engine.readers.tail import EVERYTHING, Allowance
from gpudeck.engine.readers.text import printable

# Bytes parsed per source: each second, in a burst, and in a quick last look.
RATE = 10 << 10
RESERVE = 1 << 20
AT_THE_END = 2 << 20
_RECORDS = 12  # times as many where every line is a record, which is quicker and not to be lost


class RunReader:
    """Follows one attempt, in bounded memory. It skims what comes too fast, until `finish`.

    `earlier` is the previous attempt's summary, and `wrote` says whether a checkpoint that was
    saved during this attempt is the job's own. Without `may_skim` it always reads everything.
    `look` and `sink` stand in for `output` and `history` where a past run is read.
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
        earlier: RunSummary | None = None,
        wrote: Callable[[Checkpoint], bool] = lambda checkpoint: True,
        may_skim: bool = True,
        look: Callable[[], FolderScan] | None = None,
        sink: Sink | None = None,
    ) -> None:
        if output:
            look = partial(survey, os.path.normpath(os.path.join(cwd, output)))
        self._history = HistoryWriter(history) if history else None
        self._sink = self._history.add if self._history else sink
        since = (started_at or 0) - CLOCK_TICK
        self.events = EventReader(events, cwd, self._record)
        self.folder = FolderReader(look, since, self._record)
        self._select = parse_select(select) if select else None
        self._log_path, self._patterns, self._cwd = log, patterns, cwd
        self.log = self._open_log()
        if self._select:
            self.events.follow_select = False
            for ledger in self._ledgers:
                ledger.watch(self._select.metric)
        self._may_skim = may_skim
        self._allowances = [
            Allowance(rate=RATE * share, reserve=RESERVE) for _, share in self._sources
        ]
        self._earlier = earlier or RunSummary()
        self._shelf = CheckpointIndex(
            self.events.checkpoints,
            lambda checkpoint: checkpoint.modified >= since and wrote(checkpoint),
            self._earlier.checkpoint,
        )
        self._now = started_at or 0.0
        self._survey: FolderScan | None = None
        self._saving = False
        self._diagnosed: tuple[tuple[str, Line], Diagnosis] | None = None
        self.summary = self._earlier._replace(
            progress=None, metrics={}, diagnosis=None, result=None
        )

    @property
    def busy_quietly(self) -> bool:
        """Whether the run is evaluating or saving, which may be long and silent."""
        return self._saving or is_pause(self._stage())

    @property
    def incomplete(self) -> bool:
        """Whether something was skimmed or is still unread, so that the best may be wrong."""
        return any(source.incomplete for source, _ in self._sources)

    def poll(self, now: float) -> bool:
        """Read what is new. True if the summary changed."""
        self._now, spent = now, 0
        for (source, _), allowance in zip(self._sources, self._allowances, strict=True):
            taken = source.read(now, allowance.at(now) if self._may_skim else EVERYTHING)
            allowance.spend(taken)
            spent += taken
        if not spent and not self._saving and self._survey is self.folder.survey:
            return False
        before = self.summary
        divergence = self._divergence()
        self._summarise(("diverged", divergence) if divergence else None)
        return repr(before) != repr(self.summary)  # a NaN is not equal to itself

    def interrupt(self) -> None:
        """Call it while the job is paused: a run's own clock goes on, and would inflate the ETA."""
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
                self._history.forget(self.log.ledger.source)
        for source, share in self._sources:
            source.read(self._now, AT_THE_END * share if skim else EVERYTHING, final=True)
        failure = why_it_failed(
            Ending(exit_code, signal, oom_killed),
            reported=self.events.error,
            found=self.log.failures.root(),
            divergence=self._divergence(),
        )
        self._summarise(failure)
        progress = self.summary.progress
        if progress and progress.eta and (failure or exit_code is not None or signal):
            self.summary = self.summary._replace(progress=progress._replace(eta=None))

    def _open_log(self) -> LogReader:
        log = LogReader(self._log_path, self._patterns, self._record)
        if self._select:
            log.ledger.watch(self._select.metric)
        return log

    @property
    def _sources(self) -> tuple[tuple[EventReader | LogReader | FolderReader, int], ...]:
        """Each source, with its share of the bytes that are parsed."""
        return (self.events, _RECORDS), (self.log, 1), (self.folder, _RECORDS)

    @property
    def _ledgers(self) -> list[SourceMetrics]:
        """Each source's metrics, most trusted first."""
        files = self.folder.state.ledger, *self.folder.ledgers.values()
        return [self.events.ledger, *files, self.log.ledger]

    def _record(self, source: str, step: int, metrics: Mapping[str, float]) -> None:
        if source != "events" and (own := self.events.ledger.latest):
            metrics = {name: value for name, value in metrics.items() if name not in own}
        if self._sink and metrics:
            self._sink(source, step, metrics)

    def _summarise(self, failure: tuple[str, Line] | None) -> None:
        if self._history:
            self._history.flush()
        if self._survey is not self.folder.survey:
            self._survey = self.folder.survey
            self._shelf.take(self._survey)
        progress = self._progress()
        self._saving = self._shelf.is_saving(progress.step if progress else None)
        checkpoint = self._shelf.newest()
        self.summary = RunSummary(
            progress=progress,
            metrics={name: ledger.latest[name][1] for name, ledger in self._freshest().items()},
            best=self._best(),
            diagnosis=self._diagnosis(failure) if failure else None,
            checkpoint=checkpoint,
            checkpoint_time=saved_at(checkpoint) if checkpoint else None,
            links={**self._earlier.links, **self.log.notices.links, **self.events.links},
            result=self.events.result,
        )

    def _stage(self) -> str | None:
        return self.events.stage or self.log.stage

    def _progress(self) -> Progress | None:
        if progress := self.events.position.progress():
            return progress._replace(stage=self._stage())
        filed = self.folder.progress()
        if progress := _merged(self.log.progress(filed.total if filed else None), filed):
            return progress._replace(stage=self._stage() or TRAIN)
        return Progress(stage=stage) if (stage := self._stage()) else None

    def _freshest(self) -> dict[str, SourceMetrics]:
        """For each metric, the source that has its latest value."""
        chosen: dict[str, SourceMetrics] = {}
        for ledger in self._ledgers:
            for name, (step, value) in ledger.latest.items():
                trusted = chosen.setdefault(name, ledger)
                if trusted is not self.events.ledger:
                    at, exact = trusted.latest[name]
                    if step > at or (step == NO_STEP and not agree(value, exact)):
                        chosen[name] = ledger
        return chosen

    def _divergence(self) -> Line | None:
        ledger = self._freshest().get("loss")
        if ledger is None or ledger.divergence is None:
            return None
        return self.log.ledger.divergence or ledger.divergence

    def _diagnosis(self, failure: tuple[str, Line]) -> Diagnosis:
        if self._diagnosed is None or self._diagnosed[0] != failure:  # lines are slow to count
            cause, (text, offset) = failure
            evidence = printable(text, 1000 if self.events.error else 500)
            line = None
            if self._log_path and offset is not None:
                line = line_number(self._log_path, offset)
            advice = advice_for(cause, evidence, self._cwd)
            self._diagnosed = failure, Diagnosis(cause, evidence, line, advice, offset)
        return self._diagnosed[1]

    def _best(self) -> Best | None:
        select, earlier = self._select or self.events.select, self._earlier.best
        best = None if select else self.folder.stated_best()
        if best is None:
            if not select and earlier and earlier.metric and earlier.mode:
                select = Select(earlier.metric, earlier.mode)
            best = best_of(self._ledgers, select)
        if earlier and any(contradicts(ledger, earlier) for ledger in self._ledgers):
            earlier = None
        best = better(earlier, best and best._replace(checkpoint=self._shelf.holding(best)))
        if best and best.checkpoint and not self._shelf.is_whole(best.checkpoint):
            return best._replace(checkpoint=None)
        return best


def _merged(logged: Progress | None, filed: Progress | None) -> Progress | None:
    """The log is fresher, but a file knows which loop is the training."""
    if logged is None or filed is None or not filed.total or logged.per_epoch:
        return logged or filed
    same_loop = logged.total == filed.total and (logged.step or 0) >= (filed.step or 0)
    return logged if same_loop else filed
