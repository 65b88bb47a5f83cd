"""Reads the logs of jobs that gpudeck did not start. They have no supervisor, so the viewer does.

A process keeps its place in the logs that it read lately, so a console parses only what is new.
"""

from __future__ import annotations

import os
import threading
import time
from contextlib import suppress
from functools import lru_cache

from gpudeck.common.errors import UserError
from gpudeck.engine.jobs.outcome import Status
from gpudeck.engine.jobs.record import Record
from gpudeck.engine.lookup.reading_depth import Depth
from gpudeck.engine.model.run import CAUSE_WORDS, Diagnosis, RunSummary
from gpudeck.engine.model.state import ENDED
from gpudeck.engine.readers.metrics.best import best_among
from gpudeck.engine.readers.summary.history import AttemptHistory, rows_of
from gpudeck.engine.readers.summary.run_reader import RESERVE, RunReader
from gpudeck.engine.readers.summary.split_trainer import SplitTrainerLog
from gpudeck.engine.settings.config_file import load_settings, settings_path
from gpudeck.engine.targets.job_source import FoundJob

GLANCE = 32 << 10  # bytes parsed at the end of a log, for a list
QUICKLY_READ = 2 << 20  # a close look skims a log that is longer
LAST_WRITE = 300.0  # seconds after a job's end; what writes its file later is another job
_NAMES_NO_CAUSE = ("signal", "exception")


class _Logs:
    """Follows the output and the errors of one run, each with a reader of its own."""

    def __init__(
        self, paths: tuple[str, ...], cwd: str, started_at: float, depth: Depth, cache: str
    ) -> None:
        patterns: tuple[str, ...] = ()
        with suppress(UserError):
            patterns = load_settings(settings_path(), cache).patterns
        self._lock, self._finished = threading.Lock(), False
        self._trainer = SplitTrainerLog(*paths) if paths[1:] and depth != "glance" else None
        self._histories = [AttemptHistory() for _ in paths]
        self._readers = [
            RunReader(
                log=path,
                events=None,
                output=None,
                cwd=cwd,
                history=None,
                select=None,
                patterns=patterns,
                may_skim=depth != "whole",
                reserve=GLANCE if depth == "glance" else RESERVE,
                sink=None if depth == "glance" else history.add,
            )
            for path, history in zip(paths, self._histories, strict=True)
        ]

    def summary(self, record: Record) -> RunSummary:
        """Read what is new, and return what the files say together."""
        with self._lock:
            self._read(record)
            summaries = [reader.summary for reader in self._readers]
            skimmed = any(reader.incomplete for reader in self._readers)
            paired = self._trainer.rows() if self._trainer else []
        summary = summaries[0] if len(summaries) == 1 else _joined(*summaries)
        if losses := {int(row["step"]): row["eval_loss"] for row in paired if "eval_loss" in row}:
            return summary._replace(best=best_among("eval_loss", "min", losses, ()))
        return summary._replace(best=None) if skimmed else summary

    def rows(self, record: Record) -> list[dict[str, float]]:
        """Read what is new, and return the metrics with a row for each step."""
        merged: dict[float, dict[str, float]] = {}
        with self._lock:
            self._read(record)
            if paired := self._trainer and self._trainer.rows():
                return paired
            for history in self._histories:
                for row in rows_of([history]):
                    merged.setdefault(row["step"], {}).update(row)
        return [merged[step] for step in sorted(merged)]

    def _read(self, record: Record) -> None:
        if self._finished:
            return
        for reader in self._readers:
            reader.poll(time.time())
            if record.state in ENDED:
                code = 0 if record.state == "cancelled" else record.attempt.exit_code
                signal = None if record.state == "cancelled" else record.attempt.signal
                failed = record.state == "failed" and not (code or signal)
                reader.finish(exit_code=None if failed else code, signal=signal, skim=True)
        # A shared disk may show a job's last lines a minute late.
        self._finished = record.ended_at is not None and time.time() - record.ended_at > 65


_glanced, _studied = lru_cache(maxsize=128)(_Logs), lru_cache(maxsize=16)(_Logs)


def with_log(found: FoundJob, status: Status, depth: Depth) -> Status:
    """Add to a job's status the progress, metrics and diagnosis that its log gives."""
    logs, written = _open(found, depth)
    if logs is None:
        return status
    summary = logs.summary(found.record)
    diagnosis = status.summary.diagnosis or summary.diagnosis  # its scheduler knows best
    return status._replace(time=written, summary=summary._replace(diagnosis=diagnosis))


def metric_rows(found: FoundJob, depth: Depth) -> list[dict[str, float]]:
    """Return the metrics in a job's log, with a row for each step."""
    logs, _ = _open(found, depth)
    return logs.rows(found.record) if logs else []


def reason_from(record: Record, diagnosis: Diagnosis | None) -> str | None:
    """Return why a job failed, in the words of its log where those say more."""
    if diagnosis is None or record.state not in ("failed", "done"):
        return record.reason
    if diagnosis.cause == "exception" and diagnosis.evidence:
        return diagnosis.evidence.strip()[:120]
    if diagnosis.cause == "signal" and record.reason:
        return record.reason
    return CAUSE_WORDS.get(diagnosis.cause, record.reason)


def _open(found: FoundJob, depth: Depth) -> tuple[_Logs | None, float]:
    """Return the reader of a job's files, and when they were last written."""
    record, files = found.record, {}
    for path in found.log_paths(len(record.attempts)) if record.attempts else ():
        with suppress(OSError):
            about = os.stat(path)
            if record.ended_at is None or about.st_mtime < record.ended_at + LAST_WRITE:
                files[path] = about
    if not files:
        return None, 0.0
    if depth == "close" and sum(about.st_size for about in files.values()) <= QUICKLY_READ:
        depth = "whole"
    cwd, cache = record.spec.options.cwd or "/", found.deck.runtime("settings.json")
    opened = _glanced if depth == "glance" else _studied
    logs = opened(tuple(files), cwd, record.attempt.started_at, depth, cache)
    return logs, max(about.st_mtime for about in files.values())


def _joined(output: RunSummary, errors: RunSummary) -> RunSummary:
    """Join the summaries of two files. Bars and tracebacks are mostly among the errors."""
    shown = filter(None, (output.progress, errors.progress))
    progress = max(shown, key=lambda p: (bool(p.total), p.step is not None), default=None)
    found = filter(None, (errors.diagnosis, output.diagnosis))
    diagnosis = min(found, key=lambda d: (d.line is None, d.cause in _NAMES_NO_CAUSE), default=None)
    return output._replace(
        progress=progress,
        metrics={**errors.metrics, **output.metrics},
        best=output.best or errors.best,
        diagnosis=diagnosis and diagnosis._replace(line=None, offset=None),  # of which file?
        links={**errors.links, **output.links},
    )
