"""Picks the best and the newest of a run's own checkpoints, and any that may be those."""

from __future__ import annotations

import math
import os
import re
from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from gpudeck.engine.model.run import RunSummary
from gpudeck.engine.readers.files.checkpoints import Checkpoint, is_named_best

Series = Mapping[str, Mapping[int, float]]  # each metric's values, by step

# A number counts only beside one of these words: `model_seed1.pt` is no older `model_seed2.pt`.
_COUNT = re.compile(r"(step|iter(?:ation)?|epoch|checkpoint|ckpt)s?[-_=]?(\d{1,15})", re.I)
_SCORE = re.compile(r"\d+\.\d+")


class _Numbered(NamedTuple):
    number: int
    checkpoint: Checkpoint
    is_epoch: bool


def reasons_to_keep(
    own: Sequence[Checkpoint], summary: RunSummary, series: Series, is_whole: Callable[[str], bool]
) -> dict[str, str]:
    """Return the paths that stay, each with why. Each series of like names is judged alone."""
    kept: dict[str, str] = {}
    families: dict[tuple[str, str], list[_Numbered]] = {}
    for each in own:
        folder, name = os.path.split(each.path)
        if is_named_best(name, folder=os.path.isdir(each.path)):
            kept[each.path] = "named best"
        elif counts := _COUNT.findall(name):
            word, number = min(counts, key=lambda count: count[0].lower() == "epoch")
            family = families.setdefault((folder, _SCORE.sub("", _COUNT.sub(r"\1", name))), [])
            family.append(_Numbered(int(number), each, word.lower() == "epoch"))
        else:
            kept[each.path] = "its name has no step or epoch"
    for family in families.values():
        family.sort()
        whole = {each.checkpoint.path for each in family if is_whole(each.checkpoint.path)}
        kept |= _best(family, whole, summary, series)
        # A run that resumed may have counted from 0 again.
        for order in (family, sorted(family, key=lambda each: each.checkpoint.modified)):
            for path in (each.checkpoint.path for each in reversed(order)):
                kept.setdefault(path, "newest" if path in whole else "may be unfinished")
                if path in whole:
                    break
    if summary.checkpoint:
        kept.setdefault(summary.checkpoint, "newest")
    saved = (summary.result or {}).get("best")
    named = saved.get("checkpoint") if isinstance(saved, dict) else None
    for weights in (named, summary.best and summary.best.checkpoint):
        if isinstance(weights, str):
            kept[weights] = "best and newest" if "newest" in kept.get(weights, "") else "best"
    return kept


def _best(
    family: list[_Numbered], whole: set[str], summary: RunSummary, series: Series
) -> dict[str, str]:
    """Return those of a series that are or may be its best. If that is unknown, all of them."""
    best, paths = summary.best, [each.checkpoint.path for each in family]
    if best is None:
        diverged = summary.diagnosis and summary.diagnosis.cause == "diverged"
        return dict.fromkeys(paths if diverged else (), "the newest may have diverged")
    if best.checkpoint in whole:
        return {}
    points = series.get(best.metric or "", {})
    scored = {step: value for step, value in points.items() if math.isfinite(value)}
    places = _places(family, summary, series)
    if best.step is None or places is None:
        return dict.fromkeys(paths, "which is best is unknown")
    # Epochs are counted from 0 or from 1, and Lightning's steps are one ahead of its logs.
    slack = 1 if family[0].is_epoch else 0
    usable = [each for each in family if each.checkpoint.path in whole]
    at, kept = places(best.step), set[_Numbered]()
    kept.update([each for each in usable if each.number <= at][-1:])
    kept.update([each for each in usable if each.number >= at][:1])
    kept.update(each for each in usable if abs(each.number - at) <= slack)
    if not any(each.number == at for each in usable):  # then a step further off may score better
        by_number = {each.number: each for each in usable}
        ranked = sorted(scored, key=scored.__getitem__, reverse=best.mode == "max")
        near = ([by_number.get(math.ceil(places(s)) + k) for k in (-1, 0, 1)] for s in ranked)
        kept.update(filter(None, next(filter(any, near), [])))
    return {each.checkpoint.path: "may be the best" for each in kept}


def _places(
    family: list[_Numbered], summary: RunSummary, series: Series
) -> Callable[[int], float] | None:
    """Return what turns a step into the numbers of these names, or None if they count otherwise."""
    progress, highest = summary.progress, family[-1].number
    last = max((step for points in series.values() for step in points), default=0)
    if not family[0].is_epoch:
        return float if last / 2 < highest <= 2 * last else None
    if epochs := series.get("epoch"):
        return lambda step: epochs[min(epochs, key=lambda known: abs(known - step))]
    if progress and progress.epoch == last:
        return float
    # With one score for each epoch, the nth is the nth epoch's. One from before training is not.
    scores = series.get((summary.best and summary.best.metric) or "", {})
    steps = sorted(step for step in scores if step > 1)
    return partial(bisect_right, steps) if abs(len(steps) - highest) <= 1 else None
