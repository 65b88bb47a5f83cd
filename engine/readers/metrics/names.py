"""Works out what a metric is from its name."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import lru_cache

_EVALUATION = frozenset(("eval", "evaluation", "val", "valid", "validate", "validation", "dev"))
_TRAINING = frozenset(("train", "training", "trn", "tr"))
_LOWER_IS_BETTER = frozenset(
    "loss nll ppl perplexity bpd bpb bpc wer cer mse mae rmse error err fid".split()  # noqa: SIM905
)
_HIGHER_IS_BETTER = frozenset(
    "acc accuracy accuracies f1 auc auroc bleu rouge reward rewards return score map iou miou "  # noqa: SIM905
    "dice psnr ssim precision recall top1 top5 acc1 acc5".split()
)
# `loss_weight` and `eval_steps` are settings, though they name a score or a split.
_SETTINGS = frozenset(
    "weight coef coeff coefficient scale factor alpha lambda type window threshold size seed "  # noqa: SIM905
    "interval freq frequency every steps iters epochs workers patience ratio split".split()
)
# Words that may stand beside "loss" in a name for the training loss, and for no part of it.
_PLAIN = frozenset(
    "lm total avg average mean running batch step iter epoch global metrics reduced value".split()  # noqa: SIM905
)
_WORD = re.compile(r"[a-z0-9]+")


@lru_cache(maxsize=1024)
def words(name: str) -> tuple[str, ...]:
    """Split a name into its words, in lower case."""
    return tuple(_WORD.findall(name.lower()))


@lru_cache(maxsize=1024)
def is_held_out(name: str) -> bool:
    """Return whether a metric is measured on evaluation or test data."""
    return "test" in words(name) or not _EVALUATION.isdisjoint(words(name))


@lru_cache(maxsize=1024)
def is_score(name: str) -> bool:
    """Return whether a name is a well-known measure of a model, such as `loss` or `bleu`."""
    return usual_mode(name) is not None and not is_setting(name)


def is_setting(name: str) -> bool:
    return bool(parts := words(name)) and parts[-1] in _SETTINGS


def usual_mode(name: str) -> str | None:
    """Return "min" if lower is better, "max" if higher is, and None if the name does not say."""
    if not _LOWER_IS_BETTER.isdisjoint(words(name)):
        return "min"
    return None if _HIGHER_IS_BETTER.isdisjoint(words(name)) else "max"


@lru_cache(maxsize=1024)
def is_training_loss(name: str) -> bool:
    return set(words(name)) - _TRAINING - _PLAIN == {"loss"}


def evaluation_loss(names: Iterable[str]) -> str | None:
    """Return the name of a run's loss on evaluation data, which is never its test loss."""
    found = [
        name
        for name in names
        if set(words(name)) - _EVALUATION - _PLAIN == {"loss"}
        and is_held_out(name)
        and words(name)[-1] != "step"  # Lightning's value for a single batch
    ]
    return min(found, key=len, default=None)


def find_name(wanted: str, names: Iterable[str]) -> str | None:
    """Return the metric that a user means: `val_loss` finds `val loss`, and `wer` `eval_wer`."""
    known = list(names)
    if wanted in known:
        return wanted
    parts = words(wanted)
    for name in known:
        if words(name) == parts:
            return name
    if is_training_loss(wanted):
        return "loss" if "loss" in known else None
    bare = [word for word in parts if word not in _EVALUATION]
    for name in known:
        if is_held_out(name) and [w for w in words(name) if w not in _EVALUATION] == bare:
            return name
    return None
