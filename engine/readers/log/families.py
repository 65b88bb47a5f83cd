"""Follows the slots of like lines over time, and tells from that which is the step or the epoch.

A step recurs and rises. A setting stands still, and a count of correct answers goes up and down.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from gpudeck.engine.readers.log.labels import Counts
from gpudeck.engine.readers.log.templates import Counter

_STILL = 3  # lines after which a slot that has never moved is a setting
_PLAINLY_EVEN = 6  # strides
_ALWAYS_JUDGED = 64  # lines of a family; later ones are judged only when a slot falls


class Roles(NamedTuple):
    """Which of a template's counters is the step, and which the epoch, by their places."""

    step: int | None = None
    epoch: int | None = None


class Track:
    """Counts how one slot has moved."""

    def __init__(self) -> None:
        self.last: float | None = None
        self.rises = 0
        self.rose_alone = False  # while the slots before it stood still, as an inner count does
        self.falls = 0  # apart from an inner count's, when another slot rose to carry it
        self.stride = 0.0
        self.even = 0  # rises that were as long as the one before
        self.carries = 0  # times that it rose as a later slot fell, as an epoch does

    @property
    def steady(self) -> bool:
        """Whether it rises in even strides. Once that is plain, lines may be passed over."""
        return self.even * 2 >= self.rises - 1 or self.even >= _PLAINLY_EVEN

    @property
    def erratic(self) -> bool:
        return self.falls > 1 and self.falls * 3 > self.rises


class Family:
    """Stands for the lines whose counters have the same labels, whatever else they hold."""

    def __init__(self, counters: Sequence[Counter]) -> None:
        self.seen = 0
        self.roles = Roles()
        self.tracks = [Track() for _ in counters]
        self._counters = counters
        self._pair, self._pair_rises = (-1, 0), 0

    def total_rises(self, step: int, total: int) -> bool:
        """Take the step's `3/400`, and return True if it is really an epoch and a step."""
        (last_step, last_total), self._pair = self._pair, (step, total)
        if step == last_step and total > last_total:
            self._pair_rises += 1
        return self._pair_rises > 1 + self.rises(self.roles.step)

    def rises(self, place: int | None) -> int:
        return 0 if place is None else self.tracks[place].rises

    def see(self, values: Sequence[float | None]) -> None:
        """Take the counters of one line, and judge their roles anew."""
        self.seen += 1
        risen: Track | None = None
        fell = False
        for track, value in zip(self.tracks, values, strict=True):
            last, track.last = track.last, value
            if last is None or value is None or value == last:
                continue
            if value > last:
                track.rises += 1
                track.even += value - last == track.stride
                track.rose_alone |= risen is None
                track.stride, risen = value - last, track
                continue
            if risen:
                risen.carries += 1
            if not (risen and track.rose_alone):
                track.falls += 1
                fell = True
        if fell or self.seen <= _ALWAYS_JUDGED or self.roles.step is None:
            self.roles = self._judge()

    def _judge(self) -> Roles:
        counters, tracks = self._counters, self.tracks
        places = range(len(counters))
        epochs = [n for n in places if counters[n].counts == Counts.EPOCH]
        epoch = min(epochs, key=lambda n: counters[n].label == "ep", default=None)  # or episodes
        steps = [n for n in places if n != epoch and self._may_be_the_step(n, epoch)]
        step = max(steps, key=self._fitness, default=None)
        if epoch is None and step is not None:
            before = [n for n in range(step) if not counters[n].counts and not tracks[n].erratic]
            epoch = next((n for n in reversed(before) if self._encloses(n, step)), None)
        return Roles(step, epoch)

    def _may_be_the_step(self, place: int, epoch: int | None) -> bool:
        counter, track = self._counters[place], self.tracks[place]
        if counter.counts == Counts.EPOCH:
            return False
        if counter.sure and counter.total is not None:
            # A count of right answers comes once an epoch, and moves by any amount.
            wanders = not track.rose_alone and (track.falls > 1 or not track.steady)
            return bool(counter.counts) or not wanders
        others_rose = max(each.rises for each in self.tracks) >= _STILL - 1
        if counter.sure:
            lone = len(self.tracks) == 1  # then its falls are those of ranks out of step
            return lone or not (track.erratic or (others_rose and not track.rises))
        if track.erratic:
            return False
        if counter.counts:
            return track.rises > 0
        if counter.total is None and not (track.steady and (track.last or 0) <= 1e9):
            return False  # seconds rise too, but not in even strides
        # A count of samples or tokens rises with the epoch, and a step rises within it.
        return track.rises > (bool(counter.label) or len(self.tracks) == 1) + self.rises(epoch)

    def _fitness(self, place: int) -> tuple[float, ...]:
        counter, track = self._counters[place], self.tracks[place]
        named, has_total = bool(counter.counts), counter.total is not None
        looks = named, has_total, not counter.label or named, counter.counts
        # Samples and tokens rise as often as the step does, but in longer strides.
        pace = (0, 0) if named else (track.rises, -track.stride)
        return *looks, -track.carries, *pace, place

    def _encloses(self, outer: int, step: int) -> bool:
        """Return whether an unnamed counter is the epoch of a later one."""
        counter, track = self._counters[outer], self.tracks[outer]
        if track.carries and track.stride == 1:
            return True
        if self._counters[step].counts or self._counters[step].label:
            return False
        # As in `[3/90][10/500]` and `[3, 2000]`.
        beside = (counter.total or counter.slot) + 1 == self._counters[step].slot
        return beside and (counter.total is not None or counter.label in ("", "train"))
