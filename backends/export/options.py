"""The options of `gpudeck export`, and which of them go together."""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from gpudeck.backends.data.examples import check_source
from gpudeck.backends.data.source import DataOptions, Source
from gpudeck.backends.export import kinds
from gpudeck.backends.export.programs import find_converter, find_program
from gpudeck.backends.outputs.destination import check_output
from gpudeck.backends.outputs.upload import HubOptions
from gpudeck.backends.protocol.backend import Submission
from gpudeck.backends.sources.checkpoints import read_json
from gpudeck.backends.sources.locating import adapter_base, cached_model, check_model, is_adapter
from gpudeck.common.errors import UserError, suggest
from gpudeck.common.options import at_least, choice, flag, integer, option, text
from gpudeck.common.units import parse_size

_DTYPES = {"fp32": "float32", "fp16": "float16", "half": "float16"} | {
    short: name for name, short in kinds.GGUF_FLOATS.items()
}
_QUANTS = (*kinds.GGUF_DIRECT, *kinds.GGUF_BY_QUANTIZER)


def _dtype(value: object) -> str | None:
    word = text(value).strip().lower().removeprefix("torch.")
    return None if word == "auto" else str(choice(*kinds.GGUF_FLOATS)(_DTYPES.get(word, word)))


def _quant(value: object) -> str:
    word = text(value).strip().lower()
    if word in kinds.QUANT_BITS:
        raise ValueError(f"'{value}' is not a GGUF type; write --quant-method {word}")
    return str(choice(*_QUANTS)(f"{word}_m" if f"{word}_m" in _QUANTS else word))


@dataclass(frozen=True, kw_only=True)
class Options(DataOptions, HubOptions):
    model: str | None = option(
        text,
        "A model, adapter or training folder, or a Hub id",
        metavar="MODEL",
        aliases=("ckpt_dir",),
        positional=True,
    )
    base: str | None = option(
        text, "An adapter's base, in place of the one that it names", metavar="MODEL"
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
    )
    max_shard_size: int = option(
        at_least(1000, partial(parse_size, decimal=True)),
        "The largest safetensors file",
        5 * 10**9,
        metavar="SIZE",
    )
    quant: str | None = option(_quant, f"The GGUF type: {', '.join(_QUANTS)}", metavar="Q")
    converter: str | None = option(
        text, "llama.cpp's convert_hf_to_gguf.py, for other families of model", metavar="PATH"
    )
    quant_method: str | None = option(
        choice(*kinds.QUANT_BITS), "Quantise the safetensors", metavar="|".join(kinds.QUANT_BITS)
    )
    quant_bits: int | None = option(integer, "4 (the default) or 8; fp8 is always 8", metavar="N")
    dataset: str | None = option(text, "Calibration data, for gptq and awq", metavar="DATA")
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
        return self.quant or kinds.GGUF_FLOATS[self.dtype or "float16"]

    @property
    def bits(self) -> int:
        return self.quant_bits or kinds.QUANT_BITS[self.quant_method or "bnb"][0]

    @property
    def title(self) -> str:
        name = os.path.basename(os.path.normpath(self.output or "model"))
        return name[: -len(".gguf")] if self.one_file else name

    @property
    def inputs(self) -> list[str]:
        return [name for name in (self.model, self.base, self.dataset) if name]

    def calibration(self) -> Source | None:
        calibrates = self.dataset and self.quant_method in kinds.CALIBRATED
        return self.source(str(self.dataset), ("train",), "lm") if calibrates else None

    def wants_gpu(self) -> bool:
        return self.quant_method in kinds.CALIBRATED

    def requirements(self) -> dict[str, str]:
        needed = super().requirements() | {"numpy": ""}
        if self.gguf:
            needed |= {"gguf": "", "jinja2": ""}
        if self.quant_method:
            library = "bitsandbytes" if self.quant_method == "bnb" else "llmcompressor"
            needed |= dict.fromkeys(("torch", "transformers", "accelerate", library), "quant")
        elif self.verify:
            needed |= {"torch": "ml", "transformers": "ml"}
        return needed

    def check(self, submission: Submission) -> None:
        self.check_combination()
        super().check(submission)
        folder = self.at_hand(str(self.model), submission)
        inputs: list[Any] = [*self.inputs, *filter(None, [folder])]
        if folder and is_adapter(folder):
            folder = self.at_hand(self.base or str(adapter_base(folder)), submission)
            inputs += filter(None, [folder])
        elif folder and self.base:
            raise UserError(f"--base is for an adapter, and {folder} is not one.", key="base")
        check_output(self, submission, "export", inputs=inputs, file=self.one_file)
        if source := self.calibration():
            check_source(submission, source, "dataset")
        elif self.dataset:
            submission.warn("Only gptq and awq are calibrated, so the data set is not used.")
        config = None
        if folder and (self.gguf or self.quant_method) and (folder / "config.json").exists():
            config = read_json(folder / "config.json")
            self.check_architecture(config)
        if not self.gguf:
            return
        if config is not None and (family := config.get("model_type")) not in kinds.GGUF_FAMILIES:
            converter = self.converter and submission.path(self.converter)
            find_converter(converter, unknown_family(family))
        for program in self.programs():
            try:
                find_program(program, submission.python)
            except UserError as error:  # the job may yet have another PATH
                submission.warn(str(error))

    def check_architecture(self, config: dict[str, Any]) -> None:
        name = str((config.get("architectures") or ["ForCausalLM"])[0])
        if self.quant_method not in (None, "bnb") and not name.endswith("ForCausalLM"):
            raise UserError(
                f"{self.quant_method} supports causal language models with linear layers, such as "
                f"Llama, Qwen and GPT-NeoX, and not {name}. Use --quant-method bnb.",
                key="quant_method",
            )

    def at_hand(self, name: str, submission: Submission) -> Path | None:
        """Check a model, and return its folder unless that must be downloaded or made first."""
        key = "base" if name == self.base else "model"
        folder = check_model(name, submission, key=key, base=self.base)
        return folder or (None if submission.pending(name) else cached_model(name))

    def programs(self) -> list[str]:
        """Those of llama.cpp that a GGUF export runs."""
        wanted = {
            "llama-quantize": self.quant in kinds.GGUF_BY_QUANTIZER,
            "llama-server": self.verify,
        }
        return [name for name, needed in wanted.items() if needed]

    def check_combination(self) -> None:
        method, widths = self.quant_method, kinds.QUANT_BITS.get(self.quant_method or "", ())
        if not self.model:
            key, problem = "model", "Name the model: gpudeck export MODEL --output PATH"
        elif self.gguf and (method or self.quant_bits):
            key = "quant_method" if method else "quant_bits"
            problem = "A GGUF file is quantised with --quant, such as q8_0 or q4_k_m."
        elif not self.gguf and self.quant:
            key, problem = "quant", "--quant is for GGUF; safetensors take --quant-method."
        elif not self.gguf and self.one_file:
            key, problem = "output", "Safetensors go in a folder, and this output ends in .gguf."
        elif self.quant and self.dtype and kinds.GGUF_FLOATS[self.dtype] != self.quant:
            key, problem = "dtype", "--quant and --dtype both set the GGUF type. Keep one."
        elif self.quant_bits is not None and not method:
            key = "quant_bits"
            problem = f"--quant-bits needs a --quant-method.{suggest('', kinds.QUANT_BITS)}"
        elif self.quant_bits is not None and self.quant_bits not in widths:
            key = "quant_bits"
            problem = f"{method} has {' or '.join(map(str, widths))} bits, not {self.quant_bits}."
        elif method in kinds.CALIBRATED and not self.dataset:
            key = "quant_method"
            problem = (
                f"{method} is calibrated on text like the model's own. Give it with --dataset."
            )
        else:
            return
        raise UserError(problem, key=key)

    def explain(self, submission: Submission) -> dict[str, Any]:
        facts = {**self.params(), "format": "gguf" if self.gguf else "safetensors"}
        from gpudeck.backends.export.plan import describe_local

        return facts | describe_local(self, submission)


def unknown_family(family: object) -> str:
    return (
        f"GGUF export does not know the model type '{family}'. "
        f"It supports {', '.join(kinds.GGUF_FAMILIES)}."
    )
