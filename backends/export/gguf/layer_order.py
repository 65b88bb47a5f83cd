"""Checks that a converted file can have the model's order of sliding and full attention.

For most families llama.cpp has the published order built in, and the converter passes over
`layer_types`. A model whose layers were removed or moved then loads, and computes something else.
"""

from __future__ import annotations

from typing import Any

from gpudeck.backends.export.gguf.header import Header
from gpudeck.backends.export.gguf.known_settings import Config
from gpudeck.common.errors import UserError


def check_layer_order(config: Config, header: Header) -> None:
    """Raise if the layers are not in their family's usual order, and the file does not say so."""
    kinds = config.get("layer_types")
    if not isinstance(kinds, list) or "sliding_attention" not in kinds:
        return
    if any(key.endswith(".sliding_window_pattern") for key in header):
        return
    if _usual_order(config) not in (None, kinds):
        raise UserError(
            f"llama.cpp has one order of sliding and full attention for {config['model_type']}, "
            "and this model's layer_types give another, so the file would not be the same model. "
            "Export safetensors, or remove and repeat layers only in whole periods of that order.",
            cause="exception",
        )


def _usual_order(config: Config) -> Any:
    try:
        from transformers import AutoConfig

        rest = {key: value for key, value in config.items() if key != "layer_types"}
        return AutoConfig.for_model(**rest).layer_types
    except Exception:  # each family's config fails in its own way, and then nothing is known
        return None
