"""Finds the step and the metrics in a line of a log: a printed dict, or words and numbers."""

from __future__ import annotations

import re

from gpudeck.engine.readers.log.named_numbers import CUT, FLOAT, SPLIT, WRAPPER, read_pairs
from gpudeck.engine.readers.metrics.names import is_held_out, is_score, is_setting, is_training_loss
from gpudeck.engine.readers.metrics.records import Reading, read_record
from gpudeck.engine.readers.text import holds_any

_ITEM = re.compile(
    r"""[{,] *['"]([^'"]{1,120})['"]: *"""
    rf"""(?:['"]([^'"]{{0,40}})['"]|{WRAPPER}({FLOAT})(?=[,}})\]]))""",
    re.IGNORECASE,
)
_COUNT = r"(\d{1,3}(?:,\d{3}){1,4}(?![\d.])|\d{1,15})"
_IS = r" {0,20}[:=#]? {0,20}[\[(]? {0,20}"
_OF = rf"(?: {{0,9}}(?:/|of) {{0,20}}{_COUNT})?(?![\w%]|[.:]\d)"
_STEP = re.compile(
    r"(?<![\w/-])(?:(?:global|train(?:ing)?)[ _/]?)?(?P<word>steps?|iter(?:ation|s)?|it|batch"
    rf"|(?:num_)?updates?|(?:total_)?timesteps|episode)(?:\((?:train|val)\))?{_IS}{_COUNT}{_OF}"
)
_EPOCH = re.compile(
    r"(?<![\w/-])(?:epoch(?:\((?:train|val|test)\))?|ep|train(?=: +\d+ \[))"
    rf"{_IS}(\d{{1,9}}(?:\.\d{{1,20}})?){_OF}"
)
_BRACKETS = re.compile(
    rf"[\[(] {{0,20}}{_COUNT} {{0,9}}/ {{0,20}}{_COUNT}(?: \( {{0,3}}[\d.]{{1,6}}%\))?[\])]"
)
# A step after such a word is not where the run is now.
_ELSEWHERE = re.compile(
    r"\b(?:best|resum\w+|load\w+|restor\w+|every|per|warm-?up|until|improved)\b[^\d|]{0,40}$"
)
_NOT_A_REPORT = re.compile(
    r"(?:namespace|arguments|config|args)\(|(?:^| )--[a-z]|\bfile \"|': |^wandb: "
    r"|(?:error|warning): +[a-z]{4}|(?<![\w/])step[=:] ?(?:\d+\.\d|\?)"
)
_MEASUREMENT = re.compile(r"[a-z)]\d{0,2}[:=] {0,20}[-+]?\d{1,30}(?:\.\d|e-)")
_ONLY_PAIRS = re.compile(rf"[\0 :|,]{{1,40}}(?:[a-z][\w/@]{{0,60}} {FLOAT}(?:[ ,|]{{1,9}}|$))+")
_PROSE = re.compile(r"\b(?!eta|elapsed|done|complete|finished|remaining|time)[a-z]{3}")
_WORTH_READING = (
    *("loss", "step", "iter", "it ", "it:", "it=", "epoch", "ep ", "episode", "batch", "update"),
    *("acc", "val", "test", "train", "ppl", "perplexity", "wer", "bleu", "f1"),
)
_NEED_NO_STEP = frozenset(("acc", "accuracy", "ppl", "perplexity", "wer", "bleu", "f1"))
_MILLISECONDS_A_STEP = "elapsed time per iteration (ms)"  # Megatron's


def read_dict(text: str) -> Reading | None:
    """Read the Trainer's `{'loss': '3.4', 'epoch': '0.1'}`, or a line of JSON."""
    start, end = text.find("{"), text.rfind("}")
    if not 0 <= start < end:
        return None
    items = _ITEM.findall(text, start, end + 1)
    reading = read_record({name: quoted or bare for name, quoted, bare in items})
    names = reading.metrics
    if reading.step is None and (found := _STEP.search(text[:start].lower())):
        reading = reading._replace(step=_whole(found[2]), total=_whole(found[3]) or None)
    if "loss" in names or any(name.endswith("_runtime") for name in names):
        return reading
    if any(map(is_setting, names)):
        return None  # a dump of the run's settings
    placed = reading.step is not None or reading.epoch is not None
    if any(is_score(name) and (placed or is_held_out(name)) for name in names):
        return reading
    return reading if reading.step is not None and names else None


def read_words(lowered: str) -> Reading | None:
    """Read a line of words and numbers, in lower case.

    It may be `step 10 loss 2.3`, `Epoch [1/9], Step [5/60], Loss: 0.3`, or one of Megatron's.
    """
    if not holds_any(lowered, _WORTH_READING) or _NOT_A_REPORT.search(lowered):
        return None
    epoch = _EPOCH.search(lowered)
    counter = _STEP.search(lowered) or _BRACKETS.search(lowered, epoch.end() if epoch else 0)
    rest = lowered
    for mark in filter(None, (epoch, counter)):
        if _ELSEWHERE.search(lowered, max(0, mark.start() - 60), mark.start()):
            return None
        kept = " ".join(SPLIT.findall(mark[0])) + CUT
        rest = rest[: mark.start()] + kept.rjust(len(mark[0])) + rest[mark.end() :]
    step, total = map(_whole, counter.groups()[-2:]) if counter else (None, None)
    word = counter.groupdict().get("word") if counter else None
    metrics = read_pairs(rest)
    if not _are_metrics(metrics, rest, counted=bool(epoch or word), bracketed=bool(counter)):
        if not _is_bare_count(rest, epoch, bool(word and total)):
            return None
        metrics = {}
    within = counter and (word in (None, "batch") or (epoch and epoch[2] and total))
    milliseconds = metrics.get(_MILLISECONDS_A_STEP, 0)
    return Reading(
        metrics,
        step,
        total or None,
        epoch=float(epoch[1]) if epoch else None,
        total_epochs=_whole(epoch[2]) if epoch else None,
        per_epoch=bool(epoch and within),
        step_time=milliseconds / 1000 if 0 < milliseconds < 1e9 else None,
    )


def _are_metrics(pairs: dict[str, float], rest: str, *, counted: bool, bracketed: bool) -> bool:
    if all(name.startswith("best") for name in pairs):
        return False
    if any(map(is_score, pairs)):
        return counted or bracketed or any(map(_needs_no_step, pairs))
    if not counted or (any(map(is_setting, pairs)) and _MILLISECONDS_A_STEP not in pairs):
        return False
    return bool(_MEASUREMENT.search(rest) or ("." in rest and _ONLY_PAIRS.fullmatch(rest[:500])))


def _needs_no_step(name: str) -> bool:
    """Return whether a name is a metric's wherever it stands, unlike `aux_loss`."""
    return is_training_loss(name) or name in _NEED_NO_STEP or (is_held_out(name) and is_score(name))


def _is_bare_count(rest: str, epoch: re.Match[str] | None, step_of_total: bool) -> bool:
    """Return whether a line only counts, as `Epoch 3/10` does and `Step 2/5: download` does not."""
    after = rest.rpartition(CUT)[2]
    if step_of_total:
        return not _PROSE.search(after)
    if epoch is None or rest.count(CUT) > 1 or "=" in epoch[0] or "." in epoch[1]:
        return False
    return bool(epoch[2]) or not any(map(str.isalnum, after))


def counts_a_side_loop(lowered: str) -> bool:
    """Return whether a line's counter is an evaluation's own, as in `Test: [10/50] Loss 0.4`."""
    counter = _STEP.search(lowered) or _BRACKETS.search(lowered)
    before = lowered[: counter.end()] if counter else ""
    splits = SPLIT.findall(before)
    return (bool(splits) and is_held_out(splits[-1])) or "evaluating" in before


def _whole(text: str | None) -> int | None:
    return int(text.replace(",", "")) if text else None
