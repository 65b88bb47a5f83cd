"""Times a run's steps, and says how long it has gone without one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from gpudeck.engine.model.run import Progress, RunSummary
from gpudeck.engine.probes.processes import Process
from gpudeck.engine.readers.metrics.names import is_score
from gpudeck.engine.readers.progress.stages import LOADING, PREPARING, TRAIN, is_pause

QUIET_WORK = 1800.0  # extra patience with a silent evaluation, save or compilation
_NEARLY_DONE = 0.99  # a run that counts from 0, or in tens, never prints its total
_COMPILERS = frozenset(("cc1", "cc1plus", "nvcc", "cicc", "ptxas", "clang", "clang++", "ninja"))


class Steps(NamedTuple):
    """Holds what is known of a run's steps at one moment. Times are in seconds."""

    counting: bool = False  # its counter has been seen to rise
    moved: bool = False  # since the last moment
    still: float = 0.0  # since the counter moved
    overdue: float = 0.0  # how much of that nothing accounts for
    longest_pause: float = 0.0  # between two steps so far
    occupied: bool = False  # with something other than steps, such as an evaluation


class Activity(NamedTuple):
    """Holds what a run is seen to do, apart from what its summary says."""

    rose: bool = False  # the reader saw the counter rise, which may be between two moments
    busy: bool = False  # it evaluates or saves, as a checkpoint that is half written shows too
    wrote: bool = False  # its log has grown since the last moment
    unread: bool = False  # steps may have been missed, as the reader or the log is held up


class StepClock:
    """Follows the run's counter from one moment to the next."""

    def __init__(self) -> None:
        self.steps = Steps()
        self._last: Progress | None = None
        self._risen: set[int | None] = set()  # a script's loops are told apart by their totals
        self._moved_at = self._alive_at = 0.0
        self._stage: str | None = None  # the one in which it last moved
        self._results = ""

    def advance(
        self, seconds: float, summary: RunSummary, members: Sequence[Process], seen: Activity
    ) -> Steps:
        """Take the state of the run after this many seconds."""
        progress, last, longest = summary.progress, self._last, self.steps.longest_pause
        if progress is None or progress.step is None:
            self.steps = Steps(longest_pause=longest)
            return self.steps
        moved = last is None or _place(progress) != _place(last)
        if moved:
            if self.steps.counting:
                longest = max(longest, seconds - self._moved_at)
            self._moved_at, self._stage = seconds, progress.stage
        same_loop = last is not None and last.total == progress.total
        if seen.rose or (last and same_loop and _place(progress) > _place(last)):
            self._risen.add(progress.total)
        has_gone_on = progress.stage not in (self._stage, TRAIN, None)  # a job may name any stage
        occupied = seen.busy or has_gone_on or _is_between_steps(progress)
        scores = [value for name, value in summary.metrics.items() if is_score(name)]
        results = repr((scores, summary.checkpoint_time))  # a NaN is not equal to itself
        compiling = any(process.name in _COMPILERS for process in members)
        # Among steps, printing proves nothing: a thread may log on while the rest is stuck.
        worked = results != self._results or compiling or (occupied and seen.wrote)
        if moved or worked or seen.unread:
            self._alive_at = seconds
        self._last, self._results = progress, results
        self.steps = Steps(
            counting=progress.total in self._risen,
            moved=moved,
            still=seconds - self._moved_at,
            overdue=max(0.0, seconds - self._alive_at - (QUIET_WORK if occupied else 0)),
            longest_pause=longest,
            occupied=occupied or compiling,
        )
        return self.steps


def _place(progress: Progress) -> tuple[int, int]:
    return progress.epochs_done or 0, progress.step or 0


def _is_between_steps(progress: Progress) -> bool:
    """Say whether a run has announced other work, or has come to what follows its last step."""
    if is_pause(progress.stage) or progress.stage in (LOADING, PREPARING):
        return True
    return (progress.fraction or 0) >= _NEARLY_DONE
