"""Reads a YAML recipe of TRL's or of the alignment handbook's as the options of a train job."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import Any

from gpudeck.backends.protocol.backend import Recipe
from gpudeck.backends.protocol.documents import Section, load_section
from gpudeck.backends.train.arguments import RENAMED
from gpudeck.common.errors import UserError
from gpudeck.common.options import flag, number, text
from gpudeck.common.scalars import resolve_scalars

_TASKS = ("sft", "dpo", "kto", "reward", "grpo")
_OTHER_TRAINERS = ("orpo", "cpo", "ppo", "rloo", "gkd", "bco", "xpo", "prm", "simpo")
# Keys that only one task's recipes have.
_SIGNS = {
    "grpo": ("reward", "reward_model", "num_generations"),
    "kto": ("desirable_weight", "undesirable_weight"),
    "reward": ("center_rewards_coefficient",),
    "sft": ("packing", "text_column", "assistant_only_loss", "completion_only_loss"),
}
_OTHER_NAMES = {
    **RENAMED,
    "hub_private_repo": "private",
    "hub_model_revision": "hub_revision",
}
# What TRL's scripts assume where gpudeck would assume something else.
_LORA_DEFAULTS = {"lora_alpha": 32, "lora_dropout": 0.05, "lora_target_modules": "usual"}
_HELD_OUT = ("eval_dataset", "eval_datasets", "dataset_eval_split", "eval_fraction", "eval_rows")
_OF_ADAPTERS = ("lora_", "use_dora", "use_rslora")
_OF_QLORA = ("bnb_4bit_", "use_bnb_nested_quant")
_NOT_SUPPORTED = {
    "load_in_8bit": "Use load_in_4bit.",
    "dataset_streaming": "Remove it, and take a slice with a split such as train[:100000].",
    "streaming": "Remove it, and take a slice with a split such as train[:100000].",
    "ignore_bias_buffers": "Remove it.",
}


def read_recipe(path: str, given: Mapping[str, Any], spellings: Mapping[str, str]) -> Recipe:
    """Return the recipe's options under those that were `given`, as TRL's scripts read them."""

    def name_of(key: str) -> str:
        key = key.replace("-", "_")
        return _OTHER_NAMES.get(key) or spellings.get(key, key)

    document = load_section(path, as_written=True)
    variables = document.pop("env", None) or {}
    if not isinstance(variables, dict):
        raise document.error("env must hold 'NAME: value' lines.", "env")
    written = resolve_scalars(document).items()
    values = {name_of(key): value for key, value in written if value not in (None, "None")}
    if "max_length" in map(name_of, document) and "max_length" not in values:
        values["max_length"] = None  # which lifts the limit
    own = {name_of(key): value for key, value in given.items()}
    try:
        _convert_mixtures(values, document)
        _drop_overridden(values, own)
        both = values | own
        _settle_evaluation(values, both)
        _settle_adapter(values, both)
        for key, fix in _NOT_SUPPORTED.items():
            if flag(values.pop(key, False)):
                raise document.error(f"{key} is not supported. {fix}", key)
    except (ValueError, TypeError, AttributeError) as error:
        raise document.error(f"A value has the wrong form: {error}.") from None
    if "task" not in both:
        task = _task_of(document, both)
        values |= {"task": task} if task else {"assumed_task": True}
    output = values.pop("output", None)
    environment = tuple(f"{name}={value}" for name, value in variables.items())
    return Recipe({**values, **given}, output and text(output), environment)


def _drop_overridden(values: dict[str, Any], own: Mapping[str, Any]) -> None:
    """Remove from a recipe's values those that the user's own options replace."""
    replaced = {*own, *(key.removeprefix("no_") for key in own)}
    groups = (
        {"warmup_ratio", "warmup_steps"},
        {"chat_template", "chat_template_path"},
        {*_HELD_OUT},
    )
    replaced.update(*(group for group in groups if not group.isdisjoint(own)))
    if "model" in own:
        replaced.add("model_revision")
    if "dataset" in own or "datasets" in own:
        replaced |= {
            "dataset",
            "datasets",
            "eval_datasets",
            "dataset_config",
            "dataset_train_split",
        }
    for key in replaced:
        values.pop(key, None)


def _convert_mixtures(values: dict[str, Any], document: Section) -> None:
    """Put the handbook's two forms of mixture into TRL's."""
    if mixture := values.pop("dataset_mixture", None):
        if unknown := mixture.keys() - {"datasets", "seed", "test_split_size"}:
            raise document.error(f"dataset_mixture has no key '{min(unknown)}'.", "dataset_mixture")
        names = {"id": "path", "config": "name"}
        entries = mixture.get("datasets")
        values["datasets"] = [{names.get(k, k): v for k, v in each.items()} for each in entries]
        values["mixture_seed"] = mixture.get("seed", 0)
        values.setdefault("test_split_size", mixture.get("test_split_size"))
    elif mixer := values.pop("dataset_mixer", None):
        splits = values.pop("dataset_splits", ["train", "test"])
        values["datasets"] = [
            {"path": path, "split": split, "weight": number(share)}
            for path, share in mixer.items()
            for split in splits
            if "train" in split
        ]
        held_out = [split for split in splits if "train" not in split]
        values["eval_datasets"] = [{"path": p, "split": split} for p in mixer for split in held_out]
    if size := values.pop("test_split_size", None):
        values["eval_rows" if isinstance(size, int) else "eval_fraction"] = size
    if values.get("datasets"):  # TRL ignores these beside a mixture
        for key in ("dataset", "dataset_config", "dataset_train_split", "dataset_eval_split"):
            values.pop(key, None)


def _settle_evaluation(values: dict[str, Any], both: Mapping[str, Any]) -> None:
    """Evaluate only if the recipe or the user asks to, and then by default on the test split."""
    users = any(key in both and key not in values for key in _HELD_OUT)
    if both.get("eval_strategy", "no") in ("no", False) and not users:
        for key in ("dataset_eval_split", "eval_datasets"):
            values.pop(key, None)
        if "eval_strategy" not in both:
            values["eval_strategy"] = "no"
    elif not any(both.get(key) for key in (*_HELD_OUT, "datasets")):
        values["dataset_eval_split"] = "test"


def _settle_adapter(values: dict[str, Any], both: Mapping[str, Any]) -> None:
    quantises = flag(both.get("qlora", False))
    adapts = quantises or flag(both.get("lora", False))
    for key in list(values):
        if (key.startswith(_OF_ADAPTERS) and not adapts) or (
            key.startswith(_OF_QLORA) and not quantises
        ):
            del values[key]
    defaults = (_LORA_DEFAULTS if adapts else {}) | (
        {"use_bnb_nested_quant": False} if quantises else {}
    )
    values |= {key: value for key, value in defaults.items() if key not in both}


def _task_of(document: Section, values: Mapping[str, Any]) -> str | None:
    """Tell the task, which TRL takes from the command, from the recipe's keys or its names."""
    folder, name = os.path.split(os.path.abspath(document.path))
    output = os.path.basename(str(document.get("output_dir", "")).rstrip("/"))
    # In a name like zephyr-sft-dpo, the last step comes last.
    words = re.findall("[a-z]+", f"{output} {os.path.basename(folder)} {name}".lower())[::-1]
    by_name = next((word for word in words if word in (*_TASKS, *_OTHER_TRAINERS)), None)
    if by_name in _OTHER_TRAINERS:
        raise UserError(
            f"{document.path} seems to be for {by_name.upper()}, which gpudeck does not train. "
            f"If it is not, name its task: {', '.join(_TASKS)}.",
            key="task",
        )
    if "beta" in values and by_name not in ("kto", "grpo"):
        by_name = "dpo"
    return next((task for task, keys in _SIGNS.items() if values.keys() & keys), by_name)
