"""Declares and checks the options of a train job."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gpudeck.backends.data.examples import check_source
from gpudeck.backends.data.source import DataSource
from gpudeck.backends.inference.model_options import ModelOptions, modules_for
from gpudeck.backends.outputs.destination import check_output
from gpudeck.backends.outputs.upload import HubOptions
from gpudeck.backends.protocol.backend import CheckContext
from gpudeck.backends.sources.locating import check_model
from gpudeck.backends.train.arguments import translate
from gpudeck.backends.train.settings import BATCH_KEYS
from gpudeck.backends.train.signatures import trainer_arguments
from gpudeck.common.errors import UserError
from gpudeck.common.options import (
    at_least,
    choice,
    flag,
    number,
    option,
    rest,
    spellings,
    text,
)

_PATH_ARGUMENTS = ("deepspeed", "fsdp_config", "accelerator_config", "resume_from_checkpoint")


def _fraction(value: object) -> float:
    if not 0 <= (result := number(value)) < 1:
        raise ValueError(f"must be at least 0 and less than 1, not {value}")
    return result


@dataclass(frozen=True, kw_only=True)
class Options(ModelOptions, HubOptions):
    """The options of a train job, with their checks."""

    dataset: str = option(
        text,
        "A data file or folder, or a Hub id",
        "",
        metavar="DATA",
        aliases=("dataset_name", "train_file"),
    )
    task: str = option(
        choice("sft", "dpo", "asr", "tldr"),
        "sft, dpo, asr (speech recognition) or tldr (SFT on posts and their summaries)",
        "sft",
        aliases=("task_type",),
    )
    model_revision: str | None = option(text, "The revision of a Hub model; the same as name@REV")
    eval_dataset: str | None = option(
        text, "Held-out data to evaluate on", metavar="DATA", aliases=("validation_file",)
    )
    dataset_train_split: str = option(
        text, "The split to train on", "train", aliases=("train_split_name",)
    )
    dataset_eval_split: str | None = option(
        text, "The split to evaluate on", aliases=("dataset_test_split", "eval_split_name")
    )
    eval_fraction: float = option(_fraction, "Hold out this share of the data to evaluate on", 0.0)
    max_train_samples: int | None = option(at_least(1), "Train on only the first N examples")
    max_eval_samples: int | None = option(at_least(1), "Evaluate on only the first N examples")
    lora: bool = option(flag, "Train a LoRA adapter, not all weights", False, aliases=("use_peft",))
    qlora: bool = option(flag, "LoRA over a 4-bit model", False, aliases=("load_in_4bit",))
    lora_r: int = option(at_least(1), "The adapter's rank", 16, aliases=("lora_rank",))
    lora_alpha: float | None = option(at_least(0, number), "Its scale (default: twice the rank)")
    lora_dropout: float = option(_fraction, "Its dropout", 0.0)
    lora_target_modules: tuple[str, ...] = option(
        text, "The layers that it adapts (default: all-linear)", metavar="NAMES", repeat=True
    )
    lora_modules_to_save: tuple[str, ...] = option(
        text, "Layers that are trained whole beside it", metavar="NAMES", repeat=True
    )
    use_rslora: bool = option(flag, "Scale the adapter by the root of its rank", False)
    use_dora: bool = option(flag, "Train a DoRA adapter", False)
    processes: int | None = option(
        at_least(1), "Processes on each node (default: one a GPU)", aliases=("nproc_per_node",)
    )
    trainer: dict[str, Any] = rest("Any TRL or Trainer argument")

    @property
    def method(self) -> str:
        """Return the name of the trainer that runs: sft, dpo or asr."""
        return "sft" if self.task == "tldr" else self.task

    @property
    def adapts(self) -> bool:
        return self.lora or self.qlora

    @property
    def model_name(self) -> str:
        pinned = self.model_revision and "@" not in self.model and not os.path.exists(self.model)
        return f"{self.model}@{self.model_revision}" if pinned else self.model

    def inputs(self) -> list[str]:
        return [name for name in (self.model, self.dataset, self.eval_dataset) if name]

    def train_source(self) -> DataSource:
        return self.source(self.dataset, (self.dataset_train_split,), self._data_task())

    def eval_source(self) -> DataSource | None:
        splits = (self.dataset_eval_split,) if self.dataset_eval_split else ("validation", "test")
        if self.eval_dataset:
            return self.source(self.eval_dataset, splits, self._data_task())
        if self.dataset_eval_split:
            return self.source(self.dataset, splits, self._data_task(), strict=True)
        return None

    def arguments(
        self, python: str = sys.executable, warn: Callable[[str], None] = lambda message: None
    ) -> dict[str, Any]:
        """Return the Trainer arguments given, checked against that interpreter's libraries."""
        for key in ("model", "dataset"):
            if not getattr(self, key):
                raise UserError(f"Training needs --{key}.", key=key)
        known = trainer_arguments(python, self.method)
        evaluates, own = bool(self.eval_source() or self.eval_fraction), spellings(Options)
        arguments = translate(
            self.trainer, known, task=self.method, evaluates=evaluates, own=own, warn=warn
        )
        for key in BATCH_KEYS:
            if isinstance(value := arguments.get(key), int) and value < 1:
                raise UserError(f"{key}: must be 1 or more, not {value}.", key=key)
        if self.eval_source() and self.eval_fraction:
            raise UserError("Give held-out data or --eval-fraction, not both.", key="eval_fraction")
        return arguments

    def check(self, context: CheckContext) -> None:
        def warn_once(message: str) -> None:
            if ("warned", message) not in context.memo:
                context.memo["warned", message] = True
                context.warn(message)

        super().check(context)
        arguments = self.arguments(context.python, warn_once)
        if not self.adapts and any(key.startswith("lora_") for key in self.params()):
            warn_once("The lora_ options do nothing without --lora: all weights will be trained.")
        for key in _PATH_ARGUMENTS:
            path = arguments.get(key)
            is_due = isinstance(path, str) and not context.pending(path)
            if is_due and not os.path.exists(path := context.path(str(path))):
                raise UserError(f"{key}: {path} does not exist.", key=key, cause="missing_file")
        check_model(self.model_name, context, key="model")
        check_source(context, self.train_source(), "dataset")
        if held_out := self.eval_source():
            key = "eval_dataset" if self.eval_dataset else "dataset_eval_split"
            check_source(context, held_out, key)
        check_output(self, context, "train", inputs=self.inputs(), in_place=True)

    def explain(self, context: CheckContext) -> dict[str, Any]:
        own = {key: value for key, value in self.params().items() if key not in self.trainer}
        weights = "qlora" if self.qlora else "lora" if self.lora else "full"
        arguments = self.arguments(context.python)
        return {"task": self.task, "weights": weights, **own, "arguments": arguments}

    def requirements(self) -> dict[str, str]:
        needs = super().requirements() | modules_for(self.task) | {"datasets": "ml"}
        if self.method != "asr":
            needs["trl"] = "ml"
        if self.qlora:
            needs["bitsandbytes"] = ""  # alone: the `quant` extra would hold transformers back
        if self.trainer.get("deepspeed"):
            needs["deepspeed"] = ""
        if "wandb" in str(self.trainer.get("report_to")):
            needs["wandb"] = ""
        return needs

    def _data_task(self) -> str:
        return "lm" if self.task == "sft" else self.task
