"""Runs a model's folder in transformers, with any adapters left unfolded and run by PEFT."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from gpudeck.backends.export.model import Model
from gpudeck.backends.protocol.requirements import require
from gpudeck.backends.weights.json_files import read_optional_json
from gpudeck.backends.weights.tensors import Array
from gpudeck.backends.weights.vocabulary import input_embedding
from gpudeck.common.errors import UserError
from gpudeck.common.memory import system_memory


def model_class(config: dict[str, Any]) -> Any:
    """Return the transformers class that a config names."""
    name = next(iter(config.get("architectures") or ()), "AutoModelForCausalLM")
    if not hasattr(transformers, name):
        raise UserError(
            f"This needs to load the model, and transformers {transformers.__version__} has no "
            f"{name}. A model's own code is never run."
        )
    return getattr(transformers, name)


def widest_dtype(model: Model) -> Any:
    """Return float32, which shows the weights' rounding alone, if it fits; else "auto"."""
    size = 4 * sum(info.size for info in model.tensors.values())
    return torch.float32 if 1.5 * size < system_memory().available else "auto"


def load_source(model: Model, dtype: Any) -> Any:
    """Load the source model, with PEFT applying its adapters."""
    labels = {key: model.config[key] for key in ("id2label", "label2id") if key in model.config}
    try:
        loaded = model_class(model.config).from_pretrained(
            model.base, dtype=dtype, **(labels if model.adapters else {})
        )
    except ImportError as error:
        message = f"To verify, transformers must load {model.base}, but: {str(error).strip()}"
        raise UserError(message, key="verify", cause="missing_module") from None
    if model.adapters:
        require("export", {"peft": "ml"})
        from peft import PeftModel

        rows = loaded.get_input_embeddings().weight.shape[0]
        if (embedding := input_embedding(model.tensors)) and embedding.shape[0] != rows:
            loaded.resize_token_embeddings(embedding.shape[0])
        for adapter in reversed(model.adapters[1:]):
            loaded = PeftModel.from_pretrained(loaded, adapter).merge_and_unload()
        loaded = PeftModel.from_pretrained(loaded, model.adapters[0]).get_base_model()
    return loaded.eval()


def load_export(folder: Path, dtype: Any) -> Any:
    """Load an exported folder, and raise if it lacks any weights."""
    config = read_optional_json(folder / "config.json")
    dtype = "auto" if "quantization_config" in config else dtype  # its kernels fix the dtype
    loaded, report = model_class(config).from_pretrained(
        folder, dtype=dtype, output_loading_info=True
    )
    if missing := sorted(report["missing_keys"]):
        raise UserError(
            f"Verification failed: transformers finds no {', '.join(missing[:3])} in the export.",
            cause="exception",
        )
    return loaded.eval()


def predict(loaded: Any, prompts: Sequence[list[int]]) -> Array:
    """Return the model's first output, usually its logits, with a row for each position."""
    rows = []
    for prompt in prompts:
        ids = torch.tensor([prompt], device=loaded.device)
        inputs = {"decoder_input_ids": ids} if loaded.config.is_encoder_decoder else {}
        if loaded.main_input_name == "input_ids":
            inputs["input_ids"] = ids
        elif loaded.config.model_type == "whisper":
            shape = 1, loaded.config.num_mel_bins, 2 * loaded.config.max_source_positions
            noise = torch.randn(shape, generator=torch.Generator().manual_seed(0))
            inputs["input_features"] = noise.to(loaded.device, loaded.dtype)
        else:
            raise UserError(
                "--verify supports text models and Whisper. Leave it out.", key="verify"
            )
        with torch.no_grad():
            output = loaded(**inputs)[0]
        rows.append(output.reshape(-1, output.shape[-1]).float().cpu().numpy())
    return np.concatenate(rows)
