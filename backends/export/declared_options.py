"""Declares the options of an export job, and which of them go together."""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import partial
from typing import Any

from gpudeck.backends.data.source import DataOptions, DataSource
from gpudeck.backends.export import formats
from gpudeck.backends.outputs.upload import HubOptions
from gpudeck.common.errors import UserError, suggest
from gpudeck.common.options import at_least, choice, flag, integer, option, text
from gpudeck.common.units import parse_size

_DTYPES = {"fp32": "float32", "fp16": "float16", "half": "float16"} | {
    short: name for name, short in formats.GGUF_FLOATS.items()
}
_RANK = 32
_QUANTS = (*formats.GGUF_DIRECT, *formats.GGUF_BY_QUANTIZER)


def _dtype(value: object) -> str | None:
    word = text(value).strip().lower().removeprefix("torch.")
    return None if word == "auto" else str(choice(*formats.GGUF_FLOATS)(_DTYPES.get(word, word)))


def _quant(value: object) -> str:
    word = text(value).strip().lower()
    if word in formats.QUANT_BITS:
        raise ValueError(f"'{value}' is not a GGUF type; write --quant-method {word}")
    return str(choice(*_QUANTS)(f"{word}_m" if f"{word}_m" in _QUANTS else word))


@dataclass(frozen=True, kw_only=True)
class ExportOptions(DataOptions, HubOptions):
    """The options of an export job, and what follows from them."""

    model: str | None = option(
        text,
        "A model, adapter or training folder, or a Hub id",
        metavar="MODEL",
        aliases=("ckpt_dir",),
        positional=True,
        completer="model",
    )
    base: str | None = option(
        text,
        "An adapter's base, in place of the one that it names; or the base to extract against",
        metavar="MODEL",
        completer="model",
    )
    extract_lora: bool = option(
        flag, "Write the LoRA adapter that comes closest to the difference from --base", False
    )
    rank: int | None = option(
        at_least(1), f"The extracted adapter's rank (default: {_RANK})", metavar="R"
    )
    format: str | None = option(
        choice("safetensors", "gguf"),
        "The default is gguf with --quant or an output named *.gguf, else safetensors",
        metavar="safetensors|gguf",
    )
    dtype: str | None = option(
        _dtype,
        "float32, float16 or bfloat16 (default: as stored)",
        metavar="T",
        aliases=("torch_dtype",),
        completer=tuple(formats.GGUF_FLOATS),
    )
    max_shard_size: int = option(
        at_least(1000, partial(parse_size, decimal=True)),
        "The largest safetensors file, in bytes or like 2GB",
        5 * 10**9,
        metavar="SIZE",
    )
    quant: str | None = option(
        _quant, f"The GGUF type: {', '.join(_QUANTS)}", metavar="Q", completer=_QUANTS
    )
    converter: str | None = option(
        text,
        "llama.cpp's convert_hf_to_gguf.py, in place of the installed one",
        metavar="PATH",
        completer="path",
    )
    text_only: bool = option(flag, "Leave the image or audio encoder out of a GGUF export", False)
    quant_method: str | None = option(
        choice(*formats.QUANT_BITS),
        "Quantise the safetensors",
        metavar="|".join(formats.QUANT_BITS),
    )
    quant_bits: int | None = option(integer, "4 (the default) or 8; fp8 is always 8", metavar="N")
    dataset: str | None = option(
        text, "Calibration data, for gptq and awq", metavar="DATA", completer="dataset"
    )
    calibration_samples: int = option(
        at_least(1),
        "How many examples to calibrate on",
        256,
        metavar="N",
        aliases=("quant_n_samples",),
    )
    max_length: int = option(
        at_least(2), "The most tokens of each calibration example", 2048, metavar="N"
    )
    verify: bool = option(flag, "Load the result, and fail unless it agrees with the source", False)

    @property
    def one_file(self) -> bool:
        return (self.output or "").lower().endswith(".gguf")

    @property
    def gguf(self) -> bool:
        return self.format == "gguf" or (self.format is None and bool(self.quant or self.one_file))

    @property
    def gguf_type(self) -> str:
        return self.quant or formats.GGUF_FLOATS[self.dtype or "float16"]

    @property
    def bits(self) -> int:
        return self.quant_bits or formats.QUANT_BITS[self.quant_method or "bnb"][0]

    @property
    def lora_rank(self) -> int:
        return self.rank or _RANK

    @property
    def adapter_base(self) -> str | None:
        """Return the base that replaces an adapter's own. An extraction's base does not."""
        return None if self.extract_lora else self.base

    @property
    def title(self) -> str:
        name = os.path.basename(os.path.normpath(self.output or "model"))
        return name[: -len(".gguf")] if self.one_file else name

    @property
    def inputs(self) -> list[str]:
        return [name for name in (self.model, self.base, self.dataset) if name]

    def calibration(self) -> DataSource | None:
        calibrates = self.dataset and self.quant_method in formats.CALIBRATED
        return self.source(str(self.dataset), ("train",), "lm") if calibrates else None

    def wants_gpu(self) -> bool:
        return self.quant_method in formats.CALIBRATED

    def can_use_gpu(self) -> bool:
        return bool(self.quant_method)

    def requirements(self) -> dict[str, str]:
        needed = super().requirements() | {"numpy": "", "safetensors": ""}
        if self.gguf:
            needed |= {"gguf": "", "jinja2": ""}
        if self.quant_method:
            library = "bitsandbytes" if self.quant_method == "bnb" else "llmcompressor"
            needed |= dict.fromkeys(("torch", "transformers", "accelerate", library), "quant")
        elif self.verify:
            needed |= {"torch": "ml", "transformers": "ml"}
        return needed

    def check_architecture(self, config: dict[str, Any]) -> None:
        name = str((config.get("architectures") or ["ForCausalLM"])[0])
        if self.quant_method not in (None, "bnb") and not name.endswith("ForCausalLM"):
            raise UserError(
                f"{self.quant_method} supports causal language models with linear layers, such as "
                f"Llama, Qwen and GPT-NeoX, and not {name}. Use --quant-method bnb.",
                key="quant_method",
            )

    def programs(self) -> list[str]:
        """Name the llama.cpp programs that this GGUF export runs."""
        wanted = {
            "llama-quantize": self.quant in formats.GGUF_BY_QUANTIZER,
            "llama-server": self.verify,
        }
        return [name for name, needed in wanted.items() if needed]

    def check_combination(self) -> None:
        method, widths = self.quant_method, formats.QUANT_BITS.get(self.quant_method or "", ())
        if not self.model:
            key, problem = "model", "Name the model: gpudeck export MODEL --output PATH"
        elif self.rank and not self.extract_lora:
            key, problem = "rank", "--rank is for --extract-lora. Add that, or leave it out."
        elif self.extract_lora and not self.base:
            key = "extract_lora"
            problem = "--extract-lora needs the model that this one was trained from: --base MODEL"
        elif self.extract_lora and (self.gguf or method or self.verify):
            key = "extract_lora"
            problem = (
                "--extract-lora writes a PEFT adapter in a folder, and reports its own error as "
                "'kept'. Leave out GGUF, quantisation and --verify."
            )
        elif self.gguf and (method or self.quant_bits):
            key = "quant_method" if method else "quant_bits"
            problem = "A GGUF file is quantised with --quant, such as q8_0 or q4_k_m."
        elif not self.gguf and self.quant:
            key, problem = "quant", "--quant is for GGUF; safetensors take --quant-method."
        elif not self.gguf and self.text_only:
            key, problem = "text_only", "--text-only is for GGUF; safetensors keep every weight."
        elif not self.gguf and self.one_file:
            key, problem = "output", "Safetensors go in a folder, and this output ends in .gguf."
        elif self.quant and self.dtype and formats.GGUF_FLOATS[self.dtype] != self.quant:
            key, problem = "dtype", "--quant and --dtype both set the GGUF type. Keep one."
        elif self.quant_bits is not None and not method:
            key = "quant_bits"
            problem = f"--quant-bits needs a --quant-method.{suggest('', formats.QUANT_BITS)}"
        elif self.quant_bits is not None and self.quant_bits not in widths:
            key = "quant_bits"
            problem = f"{method} has {' or '.join(map(str, widths))} bits, not {self.quant_bits}."
        elif method in formats.CALIBRATED and not self.dataset:
            key = "quant_method"
            problem = (
                f"{method} is calibrated on text like the model's own. Give it with --dataset."
            )
        else:
            return
        raise UserError(problem, key=key)
