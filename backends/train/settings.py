"""Decides the Trainer's settings: the user's, over defaults that suit a queued job."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

TRAIN_BATCH = "per_device_train_batch_size"
EVAL_BATCH = "per_device_eval_batch_size"
ACCUMULATION = "gradient_accumulation_steps"
BATCH_KEYS = (TRAIN_BATCH, EVAL_BATCH, ACCUMULATION)
_BEST_METRICS = {"asr": "wer", "reward": "accuracy", "grpo": "reward"}  # for the rest, the loss
# A metric is better when lower if its name ends with one of these words.
_LOWER_IS_BETTER = re.compile(
    r"(^|[_/])(loss|nll|ppl|bpd|entropy|wer|kl|rejected|runtime|clipped_ratio|zero_std)$"
)


class Hardware(NamedTuple):
    """What this process's device can do."""

    cuda: bool
    bf16: bool


def settings(
    given: Mapping[str, Any], *, task: str, evaluates: bool, hardware: Hardware
) -> dict[str, Any]:
    """Return the Trainer's arguments: those `given`, over our defaults."""
    unset = ("metric_for_best_model", "greater_is_better", "eval_steps")
    given = {key: value for key, value in given.items() if value is not None or key not in unset}
    chosen: dict[str, Any] = {
        "bf16": hardware.bf16 and not given.get("fp16") and not given.get("use_cpu"),
        "use_cpu": not hardware.cuda,
        "logging_steps": 10,
        "logging_first_step": True,
        "logging_nan_inf_filter": False,  # it would show a diverged run's loss as 0
    }
    if task == "asr":
        chosen |= {"learning_rate": 1e-5, "predict_with_generate": True, "label_names": ["labels"]}
        chosen["remove_unused_columns"] = False
    if not any(key.startswith("save_") for key in given):
        chosen["save_total_limit"] = 2  # the best and the newest
    strategy = given.get("eval_strategy", "no" if given.get("do_eval") is False else "steps")
    if evaluates and strategy != "no":
        # Saving whenever it evaluates means that the best step has a checkpoint.
        chosen |= {"eval_strategy": strategy, "eval_on_start": True}
        chosen["save_strategy"] = "steps" if "save_steps" in given else strategy
        if strategy == "steps":
            # Asked to evaluate but not how often, the Trainer has always gone by logging_steps.
            usual = given.get("logging_steps") if "eval_strategy" in given else None
            interval = given.get("eval_steps") or usual or given.get("save_steps") or 0.2
            chosen |= {"eval_steps": interval, "save_steps": interval}
        chosen["metric_for_best_model"] = _BEST_METRICS.get(task, "loss")
    if metric := given.get("metric_for_best_model") or chosen.get("metric_for_best_model"):
        chosen["greater_is_better"] = not _LOWER_IS_BETTER.search(metric)
    return {**chosen, **given}


def saves_by_the_clock(given: Mapping[str, Any]) -> bool:
    """Say whether the user has left it to gpudeck when to save."""
    return not {"save_strategy", "save_steps", "save_only_model"} & given.keys()


def smaller_batches(tried: Mapping[str, int], evaluating: bool) -> dict[str, int] | None:
    """Return at most half the batch, with the same examples a step; None if it cannot shrink."""
    train, held_out = tried[TRAIN_BATCH], tried[EVAL_BATCH]
    if evaluating:
        return {**tried, EVAL_BATCH: held_out // 2} if held_out > 1 else None
    if train == 1:
        return None
    smaller = max(size for size in range(1, max(1, train // 2) + 1) if train % size == 0)
    return {
        TRAIN_BATCH: smaller,
        ACCUMULATION: tried[ACCUMULATION] * train // smaller,
        EVAL_BATCH: max(1, min(held_out // 2, smaller)),
    }
