"""Declares the options of a train job, and what follows from them alone."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from typing import Any

from gpudeck.backends.data.files import READERS, suffix
from gpudeck.backends.data.source import DataSource
from gpudeck.backends.inference.model_options import ModelOptions
from gpudeck.backends.outputs.upload import HubOptions
from gpudeck.backends.train.mixtures import Part, mixture_entry, parts_in
from gpudeck.common import strict_json
from gpudeck.common.options import at_least, choice, flag, integer, number, option, rest, text


def _fraction(value: object) -> float:
    if not 0 <= (result := number(value)) < 1:
        raise ValueError(f"must be at least 0 and less than 1, not {value}")
    return result


def _entry_text(entry: object) -> str:
    return entry if isinstance(entry, str) else strict_json.dumps(entry)


@dataclass(frozen=True, kw_only=True)
class DeclaredOptions(ModelOptions, HubOptions):
    """The fields of a train job's options."""

    config: str | None = option(
        text, "A YAML recipe of TRL's; other options win", metavar="FILE", completer="path"
    )
    dataset: str = option(
        text,
        "A data file or folder, or a Hub id",
        "",
        metavar="DATA",
        aliases=("dataset_name", "train_file"),
        completer="dataset",
    )
    task: str = option(
        choice("sft", "dpo", "kto", "reward", "grpo", "asr", "tldr"),
        "sft, dpo, kto, reward, grpo, asr (speech recognition) or tldr (SFT on summaries)",
        "sft",
        aliases=("task_type",),
    )
    assumed_task: bool = option(
        flag, "Refuse preference data; a recipe that names no task sets this", False
    )
    model_revision: str | None = option(text, "The revision of a Hub model; the same as name@REV")
    eval_dataset: str | None = option(
        text,
        "Held-out data to evaluate on",
        metavar="DATA",
        aliases=("validation_file",),
        completer="dataset",
    )
    dataset_train_split: str = option(
        text,
        "The split to train on, like train or train[:1000]",
        "train",
        aliases=("train_split_name",),
    )
    dataset_eval_split: str | None = option(
        text, "The split to evaluate on", aliases=("dataset_test_split", "eval_split_name")
    )
    eval_fraction: float = option(_fraction, "Hold out this share of the data to evaluate on", 0.0)
    eval_rows: int | None = option(at_least(1), "Hold out this many rows to evaluate on")
    datasets: tuple[Any, ...] = option(
        mixture_entry,
        "One of several data sets to mix",
        metavar="DATA",
        repeat=True,
        format=_entry_text,
        completer="dataset",
    )
    eval_datasets: tuple[Any, ...] = option(
        mixture_entry,
        "One of several data sets to evaluate on",
        metavar="DATA",
        repeat=True,
        format=_entry_text,
        completer="dataset",
    )
    mixture_seed: int | None = option(
        integer, "The seed for mixing and holding out rows (default: data_seed, else 42)"
    )
    max_train_samples: int | None = option(at_least(1), "Train on only the first N examples")
    max_eval_samples: int | None = option(at_least(1), "Evaluate on only the first N examples")
    chat_template_path: str | None = option(
        text,
        "A Jinja file, or a model, whose chat template to use",
        metavar="FILE",
        completer="path",
    )
    chat_template: str | None = option(text, "The Jinja of a chat template to use")
    sample_prompts: str | None = option(
        text, "Prompts for the model to answer at each evaluation", metavar="FILE", completer="path"
    )
    sample_tokens: int = option(at_least(1), "The most tokens in each of those answers", 128)
    reward: tuple[str, ...] = option(
        text,
        "For GRPO: a function that scores answers",
        metavar="FILE.py:FUNCTION",
        repeat=True,
        aliases=("reward_funcs",),
        completer="path",
    )
    reward_model: str | None = option(
        text,
        "For GRPO: a model that scores answers",
        aliases=("reward_model_name_or_path",),
        completer="model",
    )
    lora: bool | None = option(flag, "Train a LoRA adapter, not all weights", aliases=("use_peft",))
    qlora: bool = option(flag, "LoRA over a 4-bit model", False, aliases=("load_in_4bit",))
    lora_r: int | None = option(
        at_least(1), "The adapter's rank (default: 16)", aliases=("lora_rank",)
    )
    lora_alpha: float | None = option(
        at_least(0, number), "The adapter's scale (default: twice the rank)"
    )
    lora_dropout: float = option(_fraction, "The adapter's dropout", 0.0)
    lora_target_modules: tuple[str, ...] = option(
        text, "The layers that it adapts (default: all-linear)", metavar="NAMES", repeat=True
    )
    lora_target_parameters: tuple[str, ...] = option(
        text,
        "Bare weights that it adapts, such as those of experts",
        metavar="NAMES",
        repeat=True,
    )
    lora_modules_to_save: tuple[str, ...] = option(
        text, "Layers that are trained whole beside it", metavar="NAMES", repeat=True
    )
    use_rslora: bool = option(flag, "Scale the adapter by the root of its rank", False)
    use_dora: bool = option(flag, "Train a DoRA adapter", False)
    bnb_4bit_quant_type: str = option(choice("nf4", "fp4"), "For QLoRA: nf4 or fp4", "nf4")
    bnb_4bit_quant_storage: str | None = option(
        choice("uint8", "bfloat16", "float16", "float32"), "For QLoRA: the type that holds the bits"
    )
    use_bnb_nested_quant: bool = option(flag, "For QLoRA: quantise the scales too", True)
    processes: int | None = option(
        at_least(1), "Processes on each node (default: one a GPU)", aliases=("nproc_per_node",)
    )
    trainer: dict[str, Any] = rest("Any TRL or Trainer argument")

    @property
    def method(self) -> str:
        """Return the name of the trainer that runs, which is also that of its module."""
        return "sft" if self.task == "tldr" else self.task

    @property
    def adapts(self) -> bool:
        return bool(self.lora or self.qlora)

    @property
    def weights(self) -> str:
        """Return what is trained: full, lora or qlora."""
        return "qlora" if self.qlora else "lora" if self.lora else "full"

    @property
    def rank(self) -> int:
        return self.lora_r or 16

    @property
    def model_name(self) -> str:
        pinned = self.model_revision and "@" not in self.model and not os.path.exists(self.model)
        return f"{self.model}@{self.model_revision}" if pinned else self.model

    @property
    def evaluates(self) -> bool:
        """Say whether the run has held-out data."""
        return bool(self.eval_parts() or self.eval_fraction or self.eval_rows)

    def inputs(self) -> list[str]:
        """Return the names of the model and then of the data sets."""
        parts = (*self.train_parts(), *self.eval_parts())
        return [self.model, *dict.fromkeys(part.source.name for part in parts)]

    def train_parts(self) -> list[Part]:
        """Return the data sets to train on."""

        def source(name: str, split: str | None) -> DataSource:
            split = split or self.dataset_train_split
            return self.source(name, (split,), self._data_task(), strict=split != "train")

        return list(parts_in(self.datasets or [self.dataset], source))

    def eval_parts(self) -> list[Part]:
        """Return the data sets to evaluate on, without any rows that are held out of training."""

        def source(name: str, split: str | None) -> DataSource:
            split, is_file = split or self.dataset_eval_split, suffix(name) in READERS
            splits = (split,) if split else ("validation", "test")
            # A file that is named for evaluation is read whole, whatever its name.
            found = self.source(name, splits, self._data_task(), strict=bool(split) and not is_file)
            return replace(found, config=None) if is_file else found

        if self.eval_datasets or self.eval_dataset:
            return list(parts_in(self.eval_datasets or [str(self.eval_dataset)], source))
        if split := self.dataset_eval_split:
            sources = (part.source for part in self.train_parts())
            return [Part(replace(each, splits=(split,), strict=True)) for each in sources]
        return []

    def _data_task(self) -> str:
        return "lm" if self.task == "sft" else self.task
