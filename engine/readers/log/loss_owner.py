"""Decides which of a log's lines give the training loss, where several hold a loss."""

from __future__ import annotations

from collections.abc import Hashable, Mapping

from gpudeck.engine.readers.log.counters import Counters
from gpudeck.engine.readers.log.lines import Report
from gpudeck.engine.readers.metrics.names import is_held_out, is_training_loss, words
from gpudeck.engine.readers.metrics.records import Reading

_BAR = "bar"
_MEAN = frozenset(("average", "avg", "mean"))
_SILENT_PLACES = 3  # steps or epochs, after which the lines that had the loss give it up
_BY_STEP, _BY_EPOCH, _BY_NOTHING = 6, 4, 2  # a family's claim to the loss, by how finely it counts

_Place = tuple[float | None, int | None]  # an epoch and a step


class LossOwner:
    """Follows the family of lines that owns the name `loss`, and its rivals for it."""

    def __init__(self, counters: Counters) -> None:
        self._counters = counters
        self.family: Hashable = None
        self._former: Hashable = None
        self.name = "loss"
        self._claim = self._lines = 0
        self._epoch: float | None = None
        self._opening = ""
        self._said_at: _Place | None = None  # where the run was, at the owner's last line
        self._says_more = False  # it was there at the one before too
        self._rival: Hashable = None
        self._rival_places: set[_Place] = set()  # at which it has had the only loss
        self.place: _Place = (None, None)
        self._looked_back: Hashable = None  # the last to give a loss for an earlier step or epoch

    def saw_bar_loss(self) -> None:
        self.family, self._claim, self._lines = _BAR, _BY_STEP - 2, 2
        self._rival, self._epoch = None, None

    def weaken(self, family: Hashable) -> None:
        """Note that a family's step was not the run's, and so gives it no claim to the loss."""
        if family == self.family:
            self._claim = 0

    @property
    def had_its_say(self) -> bool:
        """Whether training gives one loss at each step or epoch, and has given this one's."""
        lines = self._counters.lines
        return self._said_at == (lines.epoch, lines.step) != (None, None) and not self._says_more

    def is_a_remark(self, report: Report) -> bool:
        """Return whether a line that names an earlier epoch only looks back on it."""
        if not report.loss:
            return self.family is not None if report.reading.metrics else report.ends_epoch
        # Training that resumes does so in the same words, or else goes on to show itself.
        is_new = report.family not in (self.family, self._looked_back)
        self._looked_back = report.family
        return is_new and self.family is not None and (report.reading.epoch or 0) > 1

    def recalls_a_step(self, report: Report) -> bool:
        """Return whether a lone line gives the loss of an earlier step, in other words."""
        lines, reading = self._counters.lines, report.reading
        if (reading.step or 0) >= (lines.step or 0):
            return False
        epoch = lines.epoch if reading.epoch is None else reading.epoch
        return epoch == lines.step_epoch and self._is_stray(report)

    def named(
        self, report: Report, name: str, reading: Reading, *, leads: bool
    ) -> Mapping[str, float]:
        """Call a line's loss `loss` if it is the training's own, and never otherwise."""
        metrics, owner, lines = reading.metrics, self.family, self._counters.lines
        # A second loss at one step, in other words, is of something else, such as a checkpoint.
        is_second = (reading.epoch, reading.step) == self.place and self._is_stray(report)
        if not is_second and (report.family == owner or self._takes(report, name, reading, leads)):
            place = (
                lines.epoch if reading.epoch is None else reading.epoch,
                lines.step if reading.step is None else reading.step,
            )
            self._says_more, self._said_at = place == self._said_at, place
            self._opening, self._looked_back = report.opening, None
            self._lines += 1
            self._epoch, self._rival = reading.epoch, None
            self.place = reading.epoch, reading.step
            if name == "loss":
                return metrics
            renamed = {"loss" if each == name else each: v for each, v in metrics.items()}
            return renamed if is_training_loss(name) else {**renamed, name: metrics[name]}
        if name != "loss" and owner != _BAR:
            return metrics
        other = f"{'other' if reading.epoch is None else 'epoch'} {name}"
        return {other if each == name else each: v for each, v in metrics.items()}

    def _is_stray(self, report: Report) -> bool:
        """Return whether a line is like the training's but for its opening, and is the first so."""
        if report.family != self.family or report.opening == self._opening:
            return False
        is_new, self._looked_back = self._looked_back != report.opening, report.opening
        return is_new

    def _takes(self, report: Report, name: str, reading: Reading, leads: bool) -> bool:
        counted = _BY_NOTHING if reading.epoch is None else _BY_EPOCH - 1
        claim = counted if reading.step is None else _BY_STEP
        claim += report.says_train and reading.step is None and self.family != _BAR
        claim -= reading.step is not None and any(map(is_held_out, reading.metrics))
        claim -= not is_training_loss(name)
        again, self._rival = self._rival == report.family, report.family
        places = self._rival_places = self._rival_places if again else set()
        if len(places) < _SILENT_PLACES:
            places.add((self._counters.lines.epoch, self._counters.lines.step))
        later = None not in (reading.epoch, self._epoch) and reading.epoch != self._epoch
        takes = claim > self._claim or (again and self._lines < 2)
        takes |= claim == self._claim and (again or later or leads)
        takes |= leads and again
        by_epoch = self.family != _BAR and self._claim < _BY_STEP - 2 + report.says_train
        if by_epoch and len(places) == _SILENT_PLACES and is_training_loss(name):
            is_under_steps = len({step for _, step in places}) == _SILENT_PLACES
            takes, claim = True, max(claim, _BY_STEP - 1) if is_under_steps else claim
        takes |= reading.step is not None and name == self.name
        if self.family == _BAR and not again and not _MEAN.isdisjoint(words(name)):
            return False  # the mean of the whole run, unless it recurs
        if takes:
            self._lines = int(report.family == self._former)
            self._former, self.family, self._claim = self.family, report.family, claim
            self.name = name
        return takes
