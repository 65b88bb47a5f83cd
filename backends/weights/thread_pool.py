"""Threads that share out a model: whole tensors first, then the slices of the last ones."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")
R = TypeVar("R")

_MOST_THREADS = 8  # past this, Python's global lock and the disk leave nothing to gain
_HEAP = 30 << 20  # glibc adapts to blocks of up to 32 MiB


def default_threads() -> int:
    """Return one thread for each core that this process may use, up to a limit."""
    return min(len(os.sched_getaffinity(0)), _MOST_THREADS)


class NestedThreadPool:
    """A thread pool, used in a `with` block, whose `map` may be called from within its own work."""

    def __init__(self, threads: int | None = None) -> None:
        self.threads = threads or default_threads()
        self._executor = ThreadPoolExecutor(max(self.threads - 1, 1), initializer=_prepare_heap)
        self._failure: BaseException | None = None

    def __enter__(self) -> NestedThreadPool:
        _prepare_heap()
        return self

    def __exit__(self, *_: object) -> None:
        self._executor.shutdown(cancel_futures=True)

    def map(self, work: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """Return `work` of each item, in order. The first error stops all work, and is raised."""
        results: list[Any] = [None] * len(items)
        indices = iter(range(len(items)))  # taking the next one is atomic

        def drain() -> None:
            try:
                for index in indices:
                    if self._failure:
                        raise CancelledError
                    results[index] = work(items[index])
            except BaseException as error:
                self._failure = self._failure or error

        # A cancelled call stays in the pool's queue, where it must not keep this work's memory.
        offer, count = weakref.proxy(drain), min(self.threads, len(items)) - 1
        helpers = [self._executor.submit(offer) for _ in range(count)]
        drain()
        for helper in helpers:
            # Waiting for one that has not started could deadlock: every thread may be in here.
            if not helper.cancel():
                helper.result()
        if self._failure:
            raise self._failure
        return results


def _prepare_heap() -> None:
    """Have this thread's slices reuse one stretch of memory, in huge pages where there are any.

    Freeing a large block has glibc keep freed memory up to that size; otherwise each slice goes
    back to the kernel, and page faults double the time. The second block therefore comes from
    the heap, which numpy marks for huge pages. Neither is touched, so they cost no memory.
    """
    for _ in range(2):
        np.empty(_HEAP, np.uint8)
