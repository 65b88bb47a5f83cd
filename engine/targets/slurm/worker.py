"""Talks to Slurm in threads of its own, so that a slow controller never holds up the daemon."""

from __future__ import annotations

import fcntl
import os
import queue
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from typing import NamedTuple

from gpudeck.engine.model.cluster import Cluster
from gpudeck.engine.targets.slurm import queries
from gpudeck.engine.targets.slurm.client import SlurmError, call
from gpudeck.engine.targets.slurm.error_words import lacks_accounting
from gpudeck.engine.targets.slurm.limits import limit_key, with_limits
from gpudeck.engine.targets.slurm.messages import SlurmReply, SlurmRequest
from gpudeck.engine.targets.slurm.overview import survey
from gpudeck.engine.targets.slurm.queries import SlurmJob
from gpudeck.engine.targets.slurm.site_rules import SiteRules
from gpudeck.engine.targets.slurm.verdicts import has_ended

NODES_EVERY = 3  # intervals between looks at the nodes
LONGEST_BACKOFF = 10  # intervals
SOONEST = 2.0  # seconds between queries, however often the user acts
SIDE_TIMEOUT = 15.0  # for a call that the queue can do without


class QueueSample(NamedTuple):
    """Holds the user's jobs as Slurm listed them at one time."""

    time: float  # when it was asked for
    jobs: Mapping[str, SlurmJob]


class SlurmWorker:
    """Runs requests and polls Slurm. A call that hangs holds up only the requests of its lane.

    The daemon sets `environment`, `interval` and `watched`, and reads the other attributes.
    """

    def __init__(self, lock_path: str, on_news: Callable[[], object]) -> None:
        self.environment: Mapping[str, str] = {}
        self.interval: float | None = None  # None while nobody needs to know
        self.watched: frozenset[str] = frozenset()
        self.sample: QueueSample | None = None
        self.cluster = Cluster()
        self.replies: queue.SimpleQueue[SlurmReply] = queue.SimpleQueue()
        self._lanes: dict[str | None, queue.SimpleQueue[tuple[SlurmRequest, bool] | None]] = {}
        self._threads: list[threading.Thread] = []
        self._lock: Future[int] = Future()
        self._wake = threading.Event()
        self._lock_path, self._on_news = lock_path, on_news
        self._asked_at = self._nodes_at = float("-inf")
        self._failures = 0
        self._hurried = self._closed = False
        self._accounting = True
        self._rules = SiteRules()
        self._limits: set[object] = set()  # those that jobs wait for; a new one's use is stale
        threading.Thread(target=self._poll, daemon=True).start()

    def send(self, request: SlurmRequest, hurry: bool) -> None:
        """Queue a request. With `hurry`, Slurm is polled soon after it is carried out."""
        if (lane := request.purpose.lane) not in self._lanes:
            self._lanes[lane] = queue.SimpleQueue()
            self._threads.append(threading.Thread(target=self._serve, args=[lane], daemon=True))
            self._threads[-1].start()
        self._lanes[lane].put((request, hurry))

    def close(self) -> None:
        self._closed = True
        self._wake.set()
        for requests in self._lanes.values():
            requests.put(None)

    def _poll(self) -> None:
        # An sbatch of a daemon that was killed holds this until it ends. So what it submitted
        # is in the first thing that we see.
        lock = os.open(self._lock_path, os.O_RDWR | os.O_CREAT, 0o600)
        fcntl.flock(lock, fcntl.LOCK_EX)
        self._lock.set_result(lock)
        while not self._closed:
            self._wake.wait(min(1.0, max(0.0, self._due() - time.time())))
            self._wake.clear()
            if time.time() >= self._due() and not self._closed:
                self._query()
                self._on_news()
        for thread in self._threads:
            thread.join()
        os.close(lock)

    def _serve(self, lane: str | None) -> None:
        lock, requests, wanted = self._lock.result(), self._lanes[lane], False
        while (item := requests.get()) and not self._closed:
            request, hurry = item
            self.replies.put(self._carry_out(request, lock))
            if (wanted := wanted or hurry) and requests.empty():
                self._hurried, wanted = True, False
                self._wake.set()
            self._on_news()

    def _due(self) -> float:
        if self.interval is None:
            return float("inf")
        wait = self.interval * min(2**self._failures, LONGEST_BACKOFF)
        return self._asked_at + (min(SOONEST, wait) if self._hurried else wait)

    def _carry_out(self, request: SlurmRequest, lock: int) -> SlurmReply:
        environment = request.environment or self.environment
        try:
            output = call(
                request.command,
                environment,
                script=request.script,
                umask=request.umask,
                lock=lock,
                cwd=request.cwd,
            )
        except SlurmError as error:
            if error.unreachable:
                self.cluster = self.cluster._replace(problem=str(error))
            return SlurmReply(request.purpose, time.time(), "", error)
        return SlurmReply(request.purpose, time.time(), output, None)

    def _query(self) -> None:
        self._asked_at = now = time.time()
        self._hurried, watched = False, self.watched
        try:
            jobs = queries.parse_squeue(call(queries.squeue_command(), self.environment))
            if self._accounting and (forgotten := watched - jobs.keys()):
                jobs = {**self._from_accounting(forgotten), **jobs}
        except SlurmError as error:
            self._failures += 1
            self.cluster = self.cluster._replace(problem=str(error))
            return
        self._failures, self.sample = 0, QueueSample(now, with_limits(jobs, self._rules))
        self.cluster = self.cluster._replace(problem=None)
        known, self._limits = self._limits, set(filter(None, map(limit_key, jobs.values())))
        due = now >= self._nodes_at + (self.interval or 0) * (NODES_EVERY - 0.5)
        if due or self._limits - known:
            self._on_news()
            self._nodes_at = now
            with suppress(SlurmError):
                self.cluster, self._rules = survey(self.environment, SIDE_TIMEOUT)
                self.sample = QueueSample(now, with_limits(jobs, self._rules))

    def _from_accounting(self, ids: frozenset[str]) -> dict[str, SlurmJob]:
        try:
            command = queries.sacct_command(ids)
            found = queries.parse_sacct(call(command, self.environment, timeout=SIDE_TIMEOUT))
        except SlurmError as error:
            self._accounting = not lacks_accounting(str(error))
            return {}
        return {job: found[job] for job in ids & found.keys() if has_ended(found[job])}
