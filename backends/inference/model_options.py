"""The options with which both `eval` and `train` name a model and read its data."""

from __future__ import annotations

from dataclasses import dataclass

from gpudeck.backends.data.source import DataOptions
from gpudeck.common.options import choice, flag, option, text

_DTYPES = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}


def _dtype(value: object) -> str:
    word = text(value).lower()
    return str(choice(*_DTYPES.values(), "auto")(_DTYPES.get(word, word)))


@dataclass(frozen=True, kw_only=True)
class ModelOptions(DataOptions):
    """The options that say which model to load, and how."""

    model: str = option(
        text,
        "A model, adapter or training folder, or a Hub id",
        "",
        metavar="MODEL",
        aliases=("model_name", "model_name_or_path"),
        positional=True,
        completer="model",
    )
    dtype: str | None = option(
        _dtype,
        "Load the weights as float32, bfloat16, float16, or auto (as stored)",
        aliases=("torch_dtype",),
        metavar="T",
        completer=(*_DTYPES.values(), "auto"),
    )
    attn_implementation: str | None = option(
        text,
        "Such as sdpa or flash_attention_2",
        metavar="NAME",
        completer=("sdpa", "eager", "flash_attention_2"),
    )
    trust_remote_code: bool = option(flag, "Run code that comes with the model", False)
    language: str | None = option(text, "For speech: the language spoken, like en or hindi")
    normalizer: str | None = option(
        choice("basic", "english", "none"),
        "For speech: how text is normalised before words are compared: basic, english or none",
        aliases=("normaliser",),
    )


def modules_for(task: str) -> dict[str, str]:
    """Return the modules that loading and scoring a model imports, each with its extra."""
    speech = ("jiwer", "soundfile", "soxr") if task == "asr" else ()
    return dict.fromkeys(("torch", "transformers", "accelerate", "peft", *speech), "ml")
