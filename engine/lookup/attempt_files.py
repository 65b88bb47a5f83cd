"""Reads jobs' metric histories and memory timelines, remembering its place in recent ones."""

from __future__ import annotations

import threading
from functools import lru_cache

from gpudeck.common.memory import SystemMemory
from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs.folder import AttemptFolder, JobFolder, read_json
from gpudeck.engine.jobs.provenance import disk_space
from gpudeck.engine.jobs.record import Record
from gpudeck.engine.jobs.usage import UsageReader
from gpudeck.engine.model.answer import Answer
from gpudeck.engine.model.cluster import Node
from gpudeck.engine.model.gpu import GpuReport
from gpudeck.engine.model.usage import Usage
from gpudeck.engine.readers.files.answers import AnswerReader
from gpudeck.engine.readers.summary.history import HistoryTail


class AttemptFiles:
    """Reads the metrics, memory use and node of jobs. Threads may share it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._history = lru_cache(maxsize=32)(HistoryTail)
        self._usage = lru_cache(maxsize=8)(UsageReader)
        self._answers = lru_cache(maxsize=16)(AnswerReader)

    def metrics(self, deck: DeckFolder, record: Record) -> list[dict[str, float]]:
        folder = JobFolder(deck, record.id)
        paths = tuple(folder.attempt(attempt.number).file("metrics") for attempt in record.attempts)
        with self._lock:
            tail = self._history(paths)
            tail.poll()
            return list(tail.rows)

    def answers(self, deck: DeckFolder, record: Record) -> list[Answer]:
        folder = JobFolder(deck, record.id)
        paths = tuple(folder.attempt(attempt.number).file("events") for attempt in record.attempts)
        with self._lock:
            return self._answers(paths).read()

    def usage(self, deck: DeckFolder, record: Record, attempt: int | None) -> Usage:
        folder = JobFolder(deck, record.id).attempt(attempt or len(record.attempts))
        with self._lock:
            usage = self._usage(folder.file("usage"), folder.file("events")).read()
        free, total = disk_space(record.spec.options.output or record.spec.options.cwd or deck.path)
        return usage._replace(disk_free=free, disk_total=total)

    def node(self, deck: DeckFolder, record: Record) -> Node | None:
        if not (data := read_json(AttemptFolder.latest(deck, record).file("node"))):
            return None
        return Node(data["host"], GpuReport.from_json(data["gpus"]), SystemMemory(*data["memory"]))
