"""Declares the options of a merge job. `options` adds the checks, which need the planner."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

from gpudeck.backends.data.source import DataOptions, DataSource
from gpudeck.backends.merge.methods import METHODS
from gpudeck.backends.outputs.upload import HubOptions
from gpudeck.common.options import at_least, choice, flag, number, option, rest, text
from gpudeck.common.units import parse_size

_DTYPES = ("bfloat16", "float16", "float32")


def _device(value: object) -> str:
    if not re.fullmatch(r"cpu|cuda(:\d+)?", name := text(value).strip().lower()):
        raise ValueError(f"'{value}' is not cpu, cuda or cuda:N")
    return name


def _share(value: object) -> float:
    given = text(value).strip()
    share = number(given.removesuffix("%")) / (100 if given.endswith("%") else 1)
    if not 0 < share <= 1:
        raise ValueError(f"'{value}' is not a share like 0.1 or 10%")
    return share


def _shard_size(value: object) -> int:
    return parse_size(value, decimal=True)


@dataclass(frozen=True, kw_only=True)
class GeneralOptions:
    """The options that apply to any merge."""

    config: str | None = option(
        text, "A mergekit config", metavar="CONFIG", positional=True, completer="path"
    )
    method: str | None = option(
        text,
        "linear (the default), slerp, task_arithmetic, ties, dare_ties, or another of mergekit's",
        aliases=("merge_method",),
        metavar="METHOD",
        completer=tuple(METHODS),
    )
    base: str | None = option(text, "The base model", aliases=("base_model",), completer="model")
    model: tuple[str, ...] = option(
        text, "A model to merge", metavar="[NAME=]MODEL", repeat=True, completer="model"
    )
    weight: tuple[float, ...] = option(
        number, "One weight for all models, or one for each (default: 1)", repeat=True
    )
    density: tuple[float, ...] = option(
        number, "The share of each task vector to keep, for all models or for each", repeat=True
    )
    dtype: str | None = option(
        text,
        "Round the inputs to this dtype, and by default the result",
        metavar="T",
        completer=_DTYPES,
    )
    out_dtype: str | None = option(
        text, "The result's dtype (default: that of the inputs)", metavar="T", completer=_DTYPES
    )
    model_name: str | None = option(text, "The card's title (default: the output's name)")
    max_shard_size: int = option(
        _shard_size, "The largest weights file, in bytes or like 2GB", 5 * 10**9, metavar="SIZE"
    )
    device: str | None = option(
        _device,
        "Where the arithmetic runs (default: cpu; learning takes a GPU if there is one)",
        metavar="DEVICE",
        completer=("cpu", "cuda"),
    )
    threads: int | None = option(at_least(1), "CPU threads (default: one per core, up to 8)")
    seed: int = option(
        at_least(0), "The seed for random methods and for learning", 0, aliases=("random_seed",)
    )
    debug: bool = option(flag, "Log each tensor with its parameters", False)
    inline: dict[str, Any] = rest(
        "A key of a mergekit config, or a method's parameter: --tokenizer-source union, --t 0.5"
    )


@dataclass(frozen=True, kw_only=True)
class AdaMergeOptions:
    """The options for applying or learning AdaMerge coefficients."""

    lambdas_path: str | None = option(
        text, "AdaMerge coefficients to apply", metavar="FILE", completer="path"
    )
    model_config: str | None = option(
        text, "Names AdaMerge's base and models", metavar="FILE", completer="path"
    )
    learn: str | None = option(
        choice("task", "layer", "parameter"),
        "Learn AdaMerge coefficients: one per model, per layer or per tensor",
        metavar="task|layer|parameter",
    )
    dataset: tuple[str, ...] = option(
        text, "Data to learn on, usually one per model", repeat=True, completer="dataset"
    )
    objective: str = option(
        choice("cross_entropy", "entropy"),
        "What learning minimises; entropy needs no labels",
        "cross_entropy",
        metavar="cross_entropy|entropy",
    )
    epochs: int = option(at_least(1), "Passes over the data", 3, aliases=("num_train_epochs",))
    learning_rate: float = option(at_least(0, number), "Adam's step size", 1e-2, aliases=("lr",))
    initial_lambda: float = option(number, "Where every coefficient starts", 0.3)
    data_fraction: float = option(_share, "The share of each data set to learn on", 1.0)
    batch_size: int = option(at_least(1), "Examples of each data set in a step", 4)
    max_length: int = option(at_least(2), "Tokens kept of each example", 512)


@dataclass(frozen=True, kw_only=True)
class MergeOptions(HubOptions, DataOptions, AdaMergeOptions, GeneralOptions):
    """All the options of a merge job."""

    def wants_gpu(self) -> bool:
        return self.device != "cpu" and bool(self.device or self.learn)

    def requirements(self) -> dict[str, str]:
        needed = {**super().requirements(), "numpy": "", "safetensors": ""}
        if self.learn:
            return {**needed, "torch": "ml", "transformers": "ml"}
        return {**needed, "torch": "ml"} if self.wants_gpu() else needed

    def files(self) -> list[str]:
        """Return the files that say what to merge."""
        return [name for name in (self.config, self.lambdas_path, self.model_config) if name]

    def data_sources(self) -> list[DataSource]:
        return [self.source(name, ("train",), "lm") for name in self.dataset]
