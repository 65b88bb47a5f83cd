"""Exports quantised safetensors, through bitsandbytes or llmcompressor. These load the model."""

from __future__ import annotations

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from gpudeck.backends.data.tokens import encode_all
from gpudeck.backends.export.declared_options import ExportOptions
from gpudeck.backends.export.model import Model
from gpudeck.backends.protocol.stages import stage
from gpudeck.backends.weights.dtypes import FLOATS
from gpudeck.backends.weights.json_files import read_optional_json, write_json
from gpudeck.backends.weights.tied_embeddings import find_token_tables
from gpudeck.common.errors import UserError

_GROUP_SIZES = (128, 64, 32)  # those that vLLM's kernels take, the usual one first


class QuantisedExporter:
    """An `Exporter` that loads the model, quantises it and saves it as safetensors."""

    def __init__(self, model: Model, options: ExportOptions) -> None:
        self._model, self._options, self._method = model, options, str(options.quant_method)
        self._dtype = options.dtype or model.dtype.name
        tables = find_token_tables(model.tensors, model.config)
        options.check_architecture(model.config)
        tensors = model.tensors.values()
        matrices = [t for t in tensors if len(t.shape) == 2 and not (tables and tables.has(t.name))]
        widths = {matrix.shape[1] for matrix in matrices}
        self._group = next((n for n in _GROUP_SIZES if not any(w % n for w in widths)), None)
        if self._group is None and options.calibration():
            raise UserError(
                f"{self._method} needs layers whose widths are multiples of {_GROUP_SIZES[-1]}, "
                f"and this model has {sorted(widths)}. Use --quant-method bnb or fp8."
            )
        if options.calibration() and model.tokenizer is None:
            raise UserError(f"Calibration needs a tokenizer, and {model.folders[0]} has none.")
        self.precision = f"{self._method.rstrip('8')}{options.bits}"
        self.facts = {
            "format": "safetensors",
            "quant_method": self._method,
            "quant_bits": options.bits,
        }
        self.tags = ["bitsandbytes" if self._method == "bnb" else "compressed-tensors"]
        packed = sum(matrix.size for matrix in matrices)
        rest = sum(tensor.size for tensor in tensors) - packed
        self.size = packed * (options.bits + 1) // 8 + rest * FLOATS[self._dtype].itemsize
        self.scratch_size = sum(tensor.nbytes for tensor in tensors) if model.changed else 0

    def write(self, folder: Path, scratch: Path) -> Path:
        # llmcompressor logs to stdout, whose last line is the result.
        with redirect_stdout(sys.stderr):
            recipe = None if self._method == "bnb" else self._recipe()
            examples = self._calibration_examples()
            with self._model.as_folder(scratch) as plain:
                stage("quantising")
                loaded = self._compress(plain, recipe, examples) if recipe else self._bnb(plain)
                stage("saving")
                loaded.save_pretrained(folder, max_shard_size=self._options.max_shard_size)
        # The source's own files, which older loaders also read, with the quantiser's addition.
        quantization = read_optional_json(folder / "config.json")["quantization_config"]
        if "embed_out" in quantization.get("ignore", ()):
            quantization["ignore"].append("lm_head")  # GPT-NeoX's head, as it is named once loaded
        self._model.write_companions(folder, FLOATS[self._dtype])
        config = read_optional_json(folder / "config.json")
        write_json(folder / "config.json", {**config, "quantization_config": quantization})
        return folder

    def _load(self, folder: Path, **arguments: Any) -> Any:
        from gpudeck.backends.export.verify.in_transformers import model_class

        kind = model_class(self._model.config)
        return kind.from_pretrained(folder, dtype=self._dtype, **arguments)

    def _bnb(self, folder: Path) -> Any:
        from transformers import BitsAndBytesConfig

        config = BitsAndBytesConfig(load_in_8bit=True)
        if self._options.bits == 4:
            config = BitsAndBytesConfig(
                load_in_4bit=True,
                bnb_4bit_quant_type="nf4",
                bnb_4bit_use_double_quant=True,
                bnb_4bit_compute_dtype=self._dtype,
            )
        return self._load(folder, quantization_config=config)

    def _calibration_examples(self) -> list[list[int]]:
        if not (source := self._options.calibration()):
            return []
        from transformers import AutoTokenizer

        tokenizer = AutoTokenizer.from_pretrained(self._model.tokenizer, trust_remote_code=False)
        longest, limit = self._options.max_length, self._options.calibration_samples
        longest = min(longest, self._model.config.get("max_position_embeddings") or longest)
        return [e.input_ids for e in encode_all(tokenizer, source, max_length=longest, limit=limit)]

    def _recipe(self) -> list[Any]:
        from compressed_tensors.quantization import preset_name_to_scheme
        from llmcompressor.modifiers.gptq import GPTQModifier
        from llmcompressor.modifiers.quantization import QuantizationModifier
        from llmcompressor.modifiers.transform import awq

        presets = {"fp8": "FP8_DYNAMIC", "awq": "W4A16_ASYM", "gptq": f"W{self._options.bits}A16"}
        scheme = preset_name_to_scheme(presets[self._method], ["Linear"])
        if self._method != "fp8":
            scheme.weights.group_size = self._group
        # Heads and the routers of experts lose most by rounding, and are small.
        ignore = ["lm_head", "embed_out", r"re:.*\.(gate|router|shared_expert_gate)$"]
        settings = {"config_groups": {"group_0": scheme}, "ignore": ignore}
        if self._method == "gptq":
            return [GPTQModifier(**settings)]
        if self._method == "fp8":
            return [QuantizationModifier(**settings)]
        known = {*awq.AWQ_MAPPING_REGISTRY, *awq.AWQ_DYNAMIC_MAPPING_REGISTRY}
        if (name := (self._model.config.get("architectures") or ["this model"])[0]) not in known:
            raise UserError(
                f"awq does not support {name}. Use --quant-method gptq. "
                f"It supports {', '.join(sorted(n for n in known if n.endswith('ForCausalLM')))}."
            )
        return [awq.AWQModifier(), QuantizationModifier(**settings)]

    def _compress(self, folder: Path, recipe: list[Any], examples: list[list[int]]) -> Any:
        import torch
        from llmcompressor import oneshot
        from llmcompressor.pipelines.cache import IntermediatesCache
        from torch.utils.data import DataLoader

        if not torch.accelerator.is_available():  # AWQ pins memory, which fails with no GPU
            IntermediatesCache.pin_memory = lambda *_: None
        rows = [torch.tensor(ids) for ids in examples]
        batches = [{"input_ids": ids, "attention_mask": torch.ones_like(ids)} for ids in rows]
        # It moves one layer at a time to the GPU, if there is one.
        loaded = self._load(folder)
        oneshot(model=loaded, recipe=recipe, dataset=DataLoader(batches) if batches else None)
        return loaded
