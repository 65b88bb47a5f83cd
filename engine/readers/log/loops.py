"""Tells the training loop's lines from those of the other loops in a log.

Many lines count, and many hold a loss. One family leads: its steps are the run's, and its loss is
the training loss. The others are placed beside it.
"""

from __future__ import annotations

import re
from collections.abc import Hashable, Mapping
from typing import NamedTuple

from gpudeck.engine.readers.log.counters import Counters
from gpudeck.engine.readers.log.labels import Counts, heads_the_best
from gpudeck.engine.readers.log.lines import Report
from gpudeck.engine.readers.log.loss_owner import LossOwner
from gpudeck.engine.readers.metrics.names import is_held_out, is_score, is_training_loss
from gpudeck.engine.readers.metrics.records import Reading

_PROSE = re.compile(r"\W*[a-z][^\d:=]*")
_LONG_STREAK = 4
_UNNAMED_STREAK = 20  # longer than a numbered list of losses


class _Leader(NamedTuple):
    family: Hashable
    strength: int  # 2 with a training loss, 1 with other metrics, 0 with none
    counts: Counts


class _Evaluation:
    """Follows an evaluation's own loop, to learn whether its last line holds the whole result."""

    def __init__(self) -> None:
        self._step = self._lines = 0
        self._value: float | None = None
        self._swings = [0.0, 0.0]  # in the loop's first half, and in its second
        self._family: Hashable = None

    def result(self, report: Report) -> Mapping[str, float]:
        """Take one of its lines, and return the result if this is it."""
        metrics, step, total = (
            report.reading.metrics,
            report.reading.step or 0,
            report.reading.total,
        )
        if step <= self._step or report.family != self._family:
            self._lines, self._value, self._swings = 0, None, [0.0, 0.0]
        self._step, self._family, self._lines = step, report.family, self._lines + 1
        value = next((metrics[name] for name in metrics if is_score(name)), None)
        if not total or value is None:
            return {}
        if self._value is not None:
            self._swings[step * 2 > total] += abs(value - self._value)
        self._value = value
        if step < total - 1:
            return {}
        if report.means:
            return {name: mean for name, mean in report.means.items() if is_score(name)}
        # A running mean settles, and the values of single batches do not.
        settled = self._lines > 5 and self._swings[1] < 0.4 * self._swings[0]
        return metrics if settled or (self._lines == 1 and step == total) else {}


class Loops:
    """Turns each report into what it means for the run."""

    def __init__(self, counters: Counters) -> None:
        self.evaluating = False  # the last report was from an evaluation's own loop
        self._leads = False  # the last report was the leader's
        self._counters = counters
        self._leader: _Leader | None = None
        self._rank: str | None = None  # the one that is furthest
        self._challenger: Hashable = None  # it has counted, or had a loss, since the leader did
        self._streak = self._epochs_alone = 0
        self._step_then: int | None = None  # at the last new epoch
        self._epoch_then: float | None = None
        self._dropped: Hashable = None  # the last leader that was left behind
        self._restarts = False  # the leader's step keeps going back
        self._latecomer: Hashable = None  # it began to count after the epochs, with no loss
        self._vouched_for: Hashable = None  # a latecomer that has had a loss under it
        self._evaluation = _Evaluation()
        self._side_total: int | None = None
        self._earlier_total: int | None = None
        self._split = ""  # of the results that follow a heading or an evaluation's loop
        self._under_split: set[Hashable] = set()
        self.loss = LossOwner(counters)
        self._in_parts = False  # the steps have several losses, and no total
        self._recalled: set[Hashable] | None = None  # the families under a heading of the best

    @property
    def counts_steps(self) -> bool:
        """Whether the steps are of the kind that a setting such as `max_steps` limits."""
        return self._leader is None or self._leader.counts not in (Counts.BATCH, Counts.EPISODE)

    @property
    def in_charge(self) -> Hashable:
        """The families that the step and the loss now come from."""
        return self._leader, self.loss.family

    @property
    def under_heading(self) -> bool:
        """Whether the next line may be an evaluation's, though it looks like the training's."""
        return bool(self._split) or self._recalled is not None

    @property
    def leads(self) -> bool:
        """Whether the last report was of the family that the step comes from."""
        return self._leads

    @property
    def has_loss(self) -> bool:
        return self.loss.family is not None

    def saw_bar_loss(self) -> None:
        self.loss.saw_bar_loss()
        self._split, self._recalled = "", None

    def other_text(self, lowered: str) -> bool:
        """Take a line that reports nothing, and return True if it heads a repeat of the best."""
        if heads_the_best(lowered):
            self._recalled = set()
            return True
        if self._recalled is not None and _PROSE.fullmatch(lowered):
            self._recalled = None
        return False

    def heading(self, split: str) -> None:
        """Note a line such as `Validation results`, which names the split of the next ones."""
        if self.has_loss:
            self._split = split if is_held_out(split) else ""
            self._under_split.clear()

    def place(self, report: Report) -> Reading | None:
        """Return a report as the run's own, with no step if its step is not the run's."""
        self.evaluating = self._leads = False
        reading = report.reading
        if self._recalled is not None and self._repeats_the_best(report, self._recalled):
            return None
        if not report.loss and self.has_loss and self.loss.name in reading.metrics:
            report = report._replace(loss=self.loss.name)  # it has gained other losses beside it
        if report.retracts and self._leader and report.family == self._leader.family:
            self._drop_leader()
        if reading.step is None:
            if report.loss and reading.epoch is None:
                self._vouched_for = self._latecomer
            self._latecomer = self._latecomer if reading.epoch is None else None
        else:
            if self._is_evaluation(report):
                self.evaluating = True
                self.heading("val")
                return Reading(_as_held_out(self._evaluation.result(report), "val"))
            if self._is_behind(report) or self.loss.recalls_a_step(report):
                return None
            if not self._is_on_the_axis(report):
                reading = reading._replace(step=None, total=None)
                if not reading.metrics:
                    return None
            elif not (self._leads or report.counts):  # it may only have kept pace by chance
                reading = reading._replace(total=None)
            elif self._leads and not report.loss and not self._in_parts:
                self._in_parts = (
                    sum("loss" in n and not is_held_out(n) for n in reading.metrics) > 1
                )
        epoch = self._counters.lines.epoch
        goes_back = reading.epoch is not None and epoch is not None and reading.epoch < epoch
        if reading.step is None and goes_back and self.loss.is_a_remark(report):
            return None  # only training goes back, and other lines speak of an earlier epoch
        if reading.step is None and reading.metrics:
            self._note_results(epoch if reading.epoch is None else reading.epoch)
        if self._split and (named := self._under_heading(report, reading)):
            return reading._replace(metrics=named)
        if report.loss and (not self._in_parts or self._leads or is_training_loss(report.loss)):
            return reading._replace(
                metrics=self.loss.named(report, report.loss, reading, leads=self._leads)
            )
        return reading

    def _repeats_the_best(self, report: Report, recalled: set[Hashable]) -> bool:
        """Return whether a line is still under a heading of the best, and so tells nothing new."""
        lines, reading = self._counters.lines, report.reading
        if reading.epoch is not None and reading.epoch != lines.epoch:
            goes_on = lines.epoch is None or reading.epoch > lines.epoch
        else:
            goes_on = reading.step is not None and reading.step > (lines.step or 0)
        if goes_on or report.family in recalled:
            self._recalled = None
            return False
        recalled.add(report.family)
        is_a_test = reading.metrics and all("test" in name for name in reading.metrics)
        return not is_a_test or (reading.epoch, reading.step) != (None, None)

    def _is_evaluation(self, report: Report) -> bool:
        """Return whether a line's counter is that of an evaluation's own loop."""
        lines, step, total = self._counters.lines, report.reading.step or 0, report.reading.total
        if report.held_out:
            behind = lines.step is not None and step < lines.step - lines.stride
            if total and total != lines.total:
                return report.split_first or behind or lines.total is not None
            return report.split_first and (behind or lines.per_epoch) and bool(total or behind)
        if not self._leader or (total and total == lines.total):
            return False
        if total and total == self._side_total:
            return True
        # With no label, it is a second loop within one epoch: announced, or else a shorter one.
        in_epoch = lines.epoch is not None and report.reading.epoch in (None, lines.epoch)
        if not in_epoch or lines.epoch != lines.step_epoch or report.says_train:
            return False
        if self._split and step <= (lines.step or 0):
            return True
        if self._leader.strength == 2 and lines.ends_pass and 0 < (total or 0) < (lines.total or 0):
            self._side_total = total
            return True
        return False

    def _is_behind(self, report: Report) -> bool:
        """Return whether a line is from a rank that lags behind another."""
        if report.rank is None or report.rank == self._rank:
            return False
        lines, reading = self._counters.lines, report.reading
        here = (reading.epoch or 0, reading.step or 0)
        furthest = (lines.step_epoch or 0 if reading.epoch else 0, lines.step or 0)
        if here > furthest or self._rank is None:
            self._rank = report.rank
        return here < furthest and self._rank != report.rank and not report.held_out

    def _is_on_the_axis(self, report: Report) -> bool:
        """Return whether a line's step is the run's. Its family may thereby come to lead."""
        lines, reading, leader = self._counters.lines, report.reading, self._leader
        total = reading.total
        if leader and report.family == leader.family:
            if total and lines.total and total != lines.total:
                self._note_turns(total)
            self._challenger, self._leads, self._restarts = None, True, report.restarts
            return True
        if not leader and self._counts_other_work(report):
            self._latecomer = report.family
            return False
        # Steps that start again belong to an episode, and the episodes are the run's progress.
        if leader and (leader.counts == Counts.EPISODE) != (report.counts == Counts.EPISODE):
            if leader.counts == Counts.EPISODE and report.restarts:
                return False
            if report.counts == Counts.EPISODE and self._restarts and not report.held_out:
                self._drop_leader()
                leader = None
        self._streak = self._streak + 1 if self._challenger == report.family else 1
        self._challenger = report.family
        strength = 2 if report.loss else 1 if reading.metrics and not report.held_out else 0
        ahead = (reading.step or 0) - (lines.step or 0)
        near = abs(ahead) <= 2 * lines.stride
        same_total = not total or lines.total in (None, total)
        fits = same_total and (near or (ahead > 0 and not lines.per_epoch))
        is_new_run = lines.epoch in (0, 1) and lines.epoch + 1 < (lines.step_epoch or 0)
        if leader and is_new_run and same_total and report.counts == leader.counts:
            return True
        is_plainer = leader and report.counts and not (leader.counts or lines.total)
        if leader and strength + bool(is_plainer) <= leader.strength:
            # A family takes over from its equal once that has fallen silent.
            is_unnamed = leader.counts and not (report.counts or total)
            needed = _UNNAMED_STREAK if is_unnamed else 2 if total or report.loss else _LONG_STREAK
            if strength < leader.strength or self._streak < needed:
                alike = (near and not is_unnamed) or report.counts == leader.counts
                tells = bool(reading.metrics) or not leader.strength
                return fits and alike and tells and (ahead >= 0 or not report.held_out)
        if leader and not fits:
            self._counters.restart_lines()
        self._leader, self._leads = _Leader(report.family, strength, report.counts), True
        self._challenger, self._restarts = None, report.restarts
        return True

    def _counts_other_work(self, report: Report) -> bool:
        """Return whether a first step comes after epochs have gone by, with no sign of training."""
        if not self._counters.epochs.rose or report.family == self._vouched_for:
            return False
        if report.loss or report.reading.epoch is not None:
            return False
        has_results = report.counts == Counts.EPISODE or (report.counts and report.reading.metrics)
        return report.held_out or not has_results

    def _note_results(self, epoch: float | None) -> None:
        """Drop a counter that had no loss or never rose, once the epochs have left it behind."""
        if epoch == self._epoch_then:
            return
        lines = self._counters.lines
        self._epochs_alone = self._epochs_alone + 1 if lines.step == self._step_then else 0
        self._step_then, self._epoch_then = lines.step, epoch
        if (leader := self._leader) and self._epochs_alone and not lines.per_epoch:
            is_lone = not lines.rose and leader.family != self._dropped
            if leader.strength < 2 or is_lone:
                self._drop_leader()

    def _drop_leader(self) -> None:
        self._dropped, self._leader = self._leader and self._leader.family, None
        self.loss.weaken(self._dropped)
        self._counters.restart_lines()

    def _note_turns(self, total: int) -> None:
        """Learn of a shorter loop that takes turns with training, where no epoch shows it."""
        current = self._counters.lines.total
        if total == self._earlier_total and total > (current or 0):
            self._side_total = current
        self._earlier_total = current

    def _under_heading(self, report: Report, reading: Reading) -> Mapping[str, float] | None:
        """Return a line's metrics as an evaluation's, if it follows one and names no split."""
        counted = reading.step is not None or reading.epoch is not None
        # Training has had its say at this step, so a second loss there is the evaluation's.
        if (reading.epoch, reading.step) == self.loss.place and report.loss:
            counted &= reading.step is None and report.family != self.loss.family
        if counted or report.says_train or report.family in self._under_split:
            self._split = ""
        self._under_split.add(report.family)
        if not self._split or any(map(is_held_out, reading.metrics)):
            return None
        return _as_held_out(reading.metrics, self._split)


def _as_held_out(metrics: Mapping[str, float], split: str) -> dict[str, float]:
    return {n if is_held_out(n) else f"{split} {n}": v for n, v in metrics.items() if is_score(n)}
