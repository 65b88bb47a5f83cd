"""Works out what a metric is from its name."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

_EVALUATION = frozenset(
    ("eval", "evaluation", "val", "vali", "valid", "validate", "validation", "dev", "cv")
)
_TEST = frozenset(("test", "testing"))
_TRAINING = frozenset(("train", "training", "trn", "tr"))
_LOWER_IS_BETTER = frozenset(
    "loss losses nll ppl perplexity bpd bpb bpc wer cer mse mae rmse mape error err fid".split()  # noqa: SIM905
)
_HIGHER_IS_BETTER = frozenset(
    "acc accuracy accuracies f1 auc auroc bleu rouge reward rewards return score map iou miou "  # noqa: SIM905
    "dice psnr ssim precision recall top1 top5 acc1 acc5 prec map50 aacc macc mrr ndcg".split()
)
_SHORT_FORMS = {"accuracy": "acc", "perplexity": "ppl", "error": "err", "auroc": "auc"}
_SCORES = _LOWER_IS_BETTER | _HIGHER_IS_BETTER
_UNMISTAKABLE = frozenset(("loss", "acc", "accuracy", "ppl", "perplexity", "wer", "bleu", "f1"))
# `loss_weight` and `eval_steps` are settings, though they name a score or a split.
_SETTINGS = frozenset(
    "weight coef coeff coefficient scale factor alpha lambda type window threshold size seed "  # noqa: SIM905
    "interval freq frequency every steps iters epochs workers patience ratio split thresh "
    "decay smoothing fraction samples".split()
)
# Words that may stand beside "loss" in a name for the training loss, and for no part of it.
_PLAIN = frozenset(
    "lm total avg average mean running batch step iter epoch global metrics reduced value "  # noqa: SIM905
    "current cur ave tot overall all sum minibatch smoothed smooth iteration main log s".split()
)
_WHOLE = frozenset(("total", "tot", "overall", "all", "sum"))
_OTHER_WORDS_FOR_LOSS = frozenset(
    ("cost", "total", "overall", "nll", "ce", "xent", "crossentropy", "objective", "l")
)
_OWN_SECTION = re.compile(r"^(?:train|loss)|/loss$")  # unlike `actor/pg_loss`
_SHORT_LOSS = re.compile(r"(?<![a-z0-9])l(?=_tot)")  # as in `L_total`
# `valloss` is two words.
_WORD = re.compile(
    r"(?:train|valid|val|eval|test|avg|total)(?=loss|acc|cost)|[a-z0-9]+?(?=loss\b)|[a-z0-9]+"
)


@lru_cache(maxsize=1024)
def words(name: str) -> tuple[str, ...]:
    """Split a name into its words, in lower case."""
    return tuple(_WORD.findall(_SHORT_LOSS.sub("loss", name.lower())))


@lru_cache(maxsize=1024)
def is_held_out(name: str) -> bool:
    """Return whether a metric is measured on evaluation or test data."""
    return not (_EVALUATION | _TEST).isdisjoint(words(name))


@lru_cache(maxsize=1024)
def is_score(name: str) -> bool:
    """Return whether a name is a well-known measure of a model, such as `loss` or `bleu`."""
    return usual_mode(name) is not None and not is_setting(name)


@lru_cache(maxsize=1024)
def is_plain_score(name: str) -> bool:
    """Return whether a name is a score's wherever it stands, unlike `aux_loss` or `precision`."""
    own = set(words(name)) - _TRAINING - _PLAIN - _EVALUATION - _TEST - {"final"}
    return bool(own) and own <= (_SCORES if is_held_out(name) else _UNMISTAKABLE)


def is_setting(name: str) -> bool:
    parts = words(name)
    return bool(parts) and (parts[-1] in _SETTINGS or "thresh" in parts)


def is_a_rate(name: str) -> bool:
    """Return whether a name is the learning rate's, which is known before the work is done."""
    return "lr" in words(name) or words(name)[-2:] == ("learning", "rate")


def measure_of(text: str) -> str | None:
    """Return the last word of a text that names a score."""
    return next((word for word in reversed(words(text)) if word in _SCORES), None)


def usual_mode(name: str) -> str | None:
    """Return "min" if lower is better, "max" if higher is, and None if the name does not say."""
    if not _LOWER_IS_BETTER.isdisjoint(words(name)):
        return "min"
    return None if _HIGHER_IS_BETTER.isdisjoint(words(name)) else "max"


@lru_cache(maxsize=1024)
def is_training_loss(name: str) -> bool:
    return set(words(name)) - _TRAINING - _PLAIN == {"loss"}


def training_loss(names: Sequence[str], *, counted: bool) -> str | None:
    """Return which of one report's names is the training loss. Of several parts, none is.

    Beside a counter, or called the training's, a lone loss of any kind will do, such as `mse loss`.
    """
    if plain := [name for name in names if is_training_loss(name)]:
        return min(plain, key=lambda name: (name != "loss", _WHOLE.isdisjoint(words(name))))
    own = [name for name in names if not (is_held_out(name) or is_setting(name))]
    if not counted:
        own = [name for name in own if name.startswith("train") and "loss" in name]
    losses = [name for name in own if "loss" in name and "best" not in name]
    if any("mse" in words(name) for name in losses):  # its root is not a second loss
        losses = [name for name in losses if "rmse" not in words(name)]
    other = [name for name in own if _is_another_word_for_loss(name)]
    whole = [name for name in other if not _WHOLE.isdisjoint(words(name))]
    found = whole or losses or other
    is_a_part = len(found) == 1 and "/" in found[0] and not _OWN_SECTION.search(found[0])
    return found[0] if len(found) == 1 and not is_a_part else None


def _is_another_word_for_loss(name: str) -> bool:
    own = set(words(name)) - _TRAINING - {"avg", "average", "mean"}
    return own in ({"cross", "entropy"}, {"cross", "ent"}) or (
        bool(own) and own <= _OTHER_WORDS_FOR_LOSS
    )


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
    parts = _spelled_alike(wanted)
    for name in known:
        if _spelled_alike(name) == parts:
            return name
    if is_training_loss(wanted):
        return "loss" if "loss" in known else None
    bare = [word for word in parts if word not in _EVALUATION]
    for name in known:
        if is_held_out(name) and [w for w in _spelled_alike(name) if w not in _EVALUATION] == bare:
            return name
    return None


@lru_cache(maxsize=1024)
def _spelled_alike(name: str) -> tuple[str, ...]:
    return tuple(_SHORT_FORMS.get(word, word) for word in words(name))
