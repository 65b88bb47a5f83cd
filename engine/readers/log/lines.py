"""Reads lines of words and numbers, and passes on those that have shown themselves as reports."""

from __future__ import annotations

import re
from collections.abc import Hashable, Mapping
from typing import NamedTuple

from gpudeck.engine.readers.log.families import Family, Roles
from gpudeck.engine.readers.log.labels import Counts
from gpudeck.engine.readers.log.slots import Numbers, cut, template_key, value_of
from gpudeck.engine.readers.log.templates import Counter, Template
from gpudeck.engine.readers.metrics.names import is_a_rate, is_held_out, is_plain_score, is_score
from gpudeck.engine.readers.metrics.records import Reading
from gpudeck.engine.readers.metrics.source_metrics import Line
from gpudeck.engine.readers.text import holds_any

_WORTH_READING = (
    *("loss", "step", "iter", "ep", "it ", "it:", "it=", "itr", "batch", "update", "acc", "val"),
    *("test", "train", "ppl", "perplexity", "wer", "bleu", "f1", "reward", "mse", "mae", "auc"),
    *("iou", "dice", "psnr", "prec", "err", "cost", "score", "map", "nll", "poca", "round", "损失"),
    *("generation", "fitness", "l_tot", "\tlearn:"),
)
# Prose is full of those letters too. It is spared the analysis unless they begin or end a word.
_TELLING_WORD = re.compile(
    r"loss|损失|poca|l_tot|\tlearn:"
    r"|(?<![a-z])(?:step|iter|epo|ep(?![a-z])|episode|eph|epch|it[ :=]+\d|itr|batch"
    r"|update|round|acc(?:ura|(?![a-z]))|val(?![u])|eval|test|train|ppl|perplexity|bleu|f1|reward"
    r"|dice|psnr|prec|cost|score|nll|map|auc|err|generation|fitness)"
    r"|(?:acc|iou|mse|mae|wer|step|steps|batch)(?![a-z])"
)
_BARE_COUNT = re.compile(r"\W{0,40}\d{1,12} ?/ ?\d{1,12}\W{0,40}")
_MOST_TEMPLATES = 1000
_LONGEST_RUN_ON = 15_000  # a longer line has been cut, and its last report with it
_MOST_WORDING = 300_000  # characters, in all templates
_PATIENCE = 50  # lines, after which a family that has shown nothing is probably noise
_MOST_HELD = 3
_MILLISECONDS_A_STEP = "elapsed time per iteration (ms)"  # Megatron's


class Report(NamedTuple):
    """What one line says, and what is known of the lines like it."""

    reading: Reading
    line: Line
    family: Hashable
    loss: str | None = None  # the name that is the training loss, if this is a line of training
    counts: Counts = Counts.UNKNOWN  # by the step's label
    held_out: bool = False
    split_first: bool = False  # as in `Test: [10/50]`, unlike `step 10/50 val_loss`
    says_train: bool = False
    means: Mapping[str, float] = {}
    rank: str | None = None
    ends_epoch: bool = False  # as results do, unlike a heading
    settled: bool = False  # its family has been seen often enough to keep its roles
    opening: str = ""  # the words before its counters, in which lines of one family may differ
    retracts: bool = False  # what was taken for its family's step has proved to be none
    restarts: bool = False  # its step keeps going back, with no epoch beside it to carry it


class _Kind:
    """A template, with the lines of it that wait to be believed."""

    def __init__(self, template: Template, key: Hashable, family: Family) -> None:
        self.template, self.key, self.family = template, key, family
        self.held: list[tuple[Numbers, Line]] = []
        self.believed = False
        self.decimals = 0  # how many its template's line had
        self.losses_under = 0  # lines with a loss and no count, each just after one of these
        self.slots: dict[Roles, dict[str, int]] = {}


class Lines:
    """Groups a log's lines by template."""

    def __init__(self) -> None:
        self.watching = False  # the last line holds something that may prove to be a report
        self.followed = 0  # lines so far
        self.analysed = 0  # templates so far, each of which costs as much as many lines
        self._wording = 0
        self._bare_count: _Kind | None = None  # the last line's, if it held only a count
        self._kinds: dict[str, _Kind] = {}
        self._families: dict[Hashable, Family] = {}

    def read(self, line: Line, lowered: str, *, training: bool) -> list[Report]:
        """Return the line's report, after those of earlier lines that it has borne out."""
        self.watching = False
        if not (holds_any(lowered, _WORTH_READING) or _BARE_COUNT.fullmatch(lowered)):
            return []
        heading, self._bare_count = self._bare_count, None
        wording, numbers = cut(lowered)
        if not numbers:
            return []
        if (kind := self._kind(wording, numbers, lowered)) is None:
            return []
        template, family = kind.template, kind.family
        if template.recurs:
            return self._read_each(template.recurs, line, lowered, training)
        if not template.counters and not template.scored:
            return []
        self.watching, self.followed = True, self.followed + 1
        if template.loss and heading and not template.counters:
            heading.losses_under += 1
        elif _BARE_COUNT.fullmatch(lowered):
            self._bare_count = kind
        had_step = family.roles.step is not None
        family.see([_count(counter, numbers) for counter in template.counters])
        if kind.believed and had_step:
            report = _report(kind, numbers, line)
            return [report._replace(retracts=True) if family.roles.step is None else report]
        earlier, kind.held = kind.held, [*kind.held[1 - _MOST_HELD :], (numbers, line)]
        was_believed = kind.believed
        kind.believed = was_believed or _is_believed(kind, numbers, earlier, training)
        if not kind.believed:
            self.watching = family.seen < _PATIENCE
            return []
        is_news = not was_believed or family.roles.step is not None
        return [_report(kind, *each) for each in (kind.held if is_news else kind.held[-1:])]

    def _read_each(self, label: str, line: Line, lowered: str, training: bool) -> list[Report]:
        """Read reports that were printed with no line end between them."""
        parts = re.split(rf"(?={re.escape(label)}\W{{0,3}}\d)", lowered)[1:]
        if len(parts) < 2 or len(lowered) > _LONGEST_RUN_ON:
            return []
        reports = []
        for part in parts:
            reports += self.read(Line(part, line.offset), part, training=training)
        self.watching = True
        return [report._replace(settled=False) for report in reports]

    def _kind(self, wording: list[str], numbers: Numbers, lowered: str) -> _Kind | None:
        key = template_key(wording)
        kind = self._kinds.get(key)
        # The first line's measurements may all have been round, and so have looked like counts.
        if kind and (kind.family.seen > _PATIENCE or _decimals(numbers) <= kind.decimals):
            return kind
        if not (_TELLING_WORD.search(lowered) or _BARE_COUNT.fullmatch(lowered)):
            return None
        self.analysed += 1
        self._wording += len(key)
        if len(self._kinds) >= _MOST_TEMPLATES or self._wording > _MOST_WORDING:
            self._forget_strays()
        template = Template(wording, numbers)
        labels = tuple((c.label, c.counts, c.total is None, c.sure) for c in template.counters)
        steps = any(counter.counts != Counts.EPOCH for counter in template.counters)
        # A report may gain a field now and then. Other lines are alike only word for word.
        rest = template.loss if steps and template.loss else template_key([template.text])
        name = labels, template.held_out, template.says_train, rest
        family = self._families.setdefault(name, Family(template.counters))
        kind = self._kinds[key] = _Kind(template, name, family)
        kind.decimals = _decimals(numbers)
        return kind

    def _forget_strays(self) -> None:
        kept = [item for item in self._kinds.items() if item[1].believed]
        kept = kept[-_MOST_TEMPLATES // 2 :]
        self._wording = sum(len(key) for key, _ in kept)
        while self._wording > _MOST_WORDING // 2:
            self._wording -= len(kept.pop(0)[0])
        self._kinds = dict(kept)
        self._families = {kind.key: kind.family for kind in self._kinds.values()}


def named_values(lowered: str) -> dict[str, float]:
    """Return the named numbers in a text that is known to be a report, such as a bar's."""
    wording, numbers = cut(lowered)
    key = template_key(wording)
    if (template := _TEXTS.get(key)) is None:
        if len(_TEXTS) >= _MOST_TEMPLATES:
            _TEXTS.clear()
        template = _TEXTS[key] = Template(wording, numbers)
    return _values(template, numbers, Roles())


_TEXTS: dict[str, Template] = {}


def _is_believed(
    kind: _Kind, numbers: Numbers, earlier: list[tuple[Numbers, Line]], training: bool
) -> bool:
    """Return whether a template's lines are reports, by their looks or else by their behaviour."""
    template, family = kind.template, kind.family
    step, epoch = family.roles
    rises = max(family.rises(step), family.rises(epoch))
    if template.like_settings and not (template.scored or any(c.counts for c in template.counters)):
        return False
    if template.like_settings:
        return rises > 1 or (template.loss is not None and rises > 0)
    if step is None and epoch is None:
        names = [measure.name for measure in template.measures]
        if any(is_plain_score(n) or (training and is_held_out(n) and is_score(n)) for n in names):
            return template.measured or training or any(m.out_of for m in template.measures)
        scores = [measure.slot for measure in template.measures if is_score(measure.name)]
        changed = any(old[slot] != numbers[slot] for old, _ in earlier for slot in scores)
        return changed and template.measured and (training or template.loss is not None)
    counter = template.counters[epoch or 0 if step is None else step]
    if template.scored:
        return counter.sure or rises > 0
    if template.split_first:
        return counter.sure and counter.total is not None
    first = template.counters[epoch if epoch is not None else step or 0]
    if not (first.counts or counter.counts):
        return rises > 1 and kind.losses_under > 1
    if template.measured:
        leads = all(first.slot < measure.slot for measure in template.measures)
        return rises > 0 or (first.sure and leads and first.counts != Counts.BATCH)
    if step is not None:
        states_total = template.bare and counter.total is not None
        return bool(counter.counts or counter.total) and (
            rises > 1 or (states_total and counter.sure)
        )
    if counter.sure and counter.total is not None:
        return True
    opens = counter.sure and _count(counter, numbers) in (0, 1) and len(template.counters) == 1
    opens &= not template.measures and "_" not in counter.label  # `epoch_count: 1` is a setting
    return rises > 0 or (opens and (template.bare or template.starts))


def _report(kind: _Kind, numbers: Numbers, line: Line) -> Report:
    template, roles = kind.template, kind.family.roles
    slots = kind.slots.get(roles) or kind.slots.setdefault(roles, _slots(template, roles))
    metrics = _values(template, numbers, roles) if template.scored or template.measured else {}
    step = total = epoch = total_epochs = None
    counts, per_epoch = Counts.UNKNOWN, False
    if roles.epoch is not None:
        counter = template.counters[roles.epoch]
        epoch, total_epochs = _count(counter, numbers), _total(counter, numbers)
    if roles.step is not None:
        counter = template.counters[roles.step]
        if (count := _count(counter, numbers)) is not None:
            step, total, counts = int(count), _total(counter, numbers), counter.counts
        per_epoch = epoch is not None and (counts <= Counts.BATCH or bool(total_epochs and total))
        if step is not None and total and epoch is None and kind.family.total_rises(step, total):
            step, total, epoch, per_epoch = total, None, step, True
            slots = {**slots, "STEP": slots["TOTAL"], "EPOCH": slots["STEP"]}
    milliseconds = metrics.get(_MILLISECONDS_A_STEP, 0)
    step_time = milliseconds / 1000 if 0 < milliseconds < 1e9 else None
    is_a_heading = template.bare or template.starts
    has_results = template.scored or not all(map(is_a_rate, metrics))
    means = {}
    if template.held_out or total:
        for measure in template.measures:
            if measure.mean is not None and (text := numbers[measure.mean]):
                means[measure.name] = value_of(text)
    return Report(
        Reading(metrics, step, total, epoch, total_epochs, per_epoch, None, step_time),
        Line(line.text, line.offset, slots),
        kind.key,
        template.loss if template.loss in metrics else None,
        counts,
        template.held_out,
        template.split_first,
        template.says_train,
        means,
        template.rank if template.rank_slot is None else numbers[template.rank_slot],
        template.ends or (has_results if metrics else not (is_a_heading or total_epochs)),
        kind.family.seen > 8,
        template.opening,
        False,
        roles.step is not None and kind.family.tracks[roles.step].falls > 1,
    )


def _slots(template: Template, roles: Roles) -> dict[str, int]:
    """Return the slot of each figure. Those of counters are in capitals, unlike any metric's."""
    slots = {measure.name: measure.slot for measure in template.measures}
    if template.loss:
        slots["loss"] = slots[template.loss]
    for place, name, of in ((roles.step, "STEP", "TOTAL"), (roles.epoch, "EPOCH", "TOTAL_EPOCHS")):
        if place is not None:
            slots[name] = template.counters[place].slot
            if (total := template.counters[place].total) is not None:
                slots[of] = total
    return slots


def _values(template: Template, numbers: Numbers, roles: Roles) -> dict[str, float]:
    values = {}
    step = None if roles.step is None else template.counters[roles.step].slot
    for slot, name, _, out_of, scale in template.measures:
        if (text := numbers[slot]) is None or slot == step:
            continue
        if out_of is None:
            values[name] = value_of(text)
        elif whole := value_of(numbers[out_of] or "0"):
            values[name] = scale * value_of(text) / whole
    return values


def _decimals(numbers: Numbers) -> int:
    return sum("." in number for number in numbers if number)


def _count(counter: Counter, numbers: Numbers) -> float | None:
    value = value_of(numbers[counter.slot] or "nan") * (1000 if counter.thousands else 1)
    fits = 0 <= value < (1e9 if counter.counts == Counts.EPOCH else 1e15)
    return value if fits and (value.is_integer() or counter.counts == Counts.EPOCH) else None


def _total(counter: Counter, numbers: Numbers) -> int | None:
    if counter.total is None or counter.thousands:
        return None
    value = value_of(numbers[counter.total] or "nan")
    return int(value) if 0 < value < 1e15 and value.is_integer() else None
