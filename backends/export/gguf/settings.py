"""A model's config as the settings that llama.cpp builds its graph from."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from gpudeck.backends.export.gguf.known_settings import (
    Config,
    Unsupported,
    check_keys,
    check_rope_keys,
    expect,
)
from gpudeck.backends.weights.tensors import Array
from gpudeck.common.errors import UserError

_GELUS = ("gelu", "gelu_new", "gelu_fast", "gelu_pytorch_tanh")
# What transformers takes for a key that a config leaves out, where that is not as for Llama.
_DEFAULTS: dict[str, Config] = {
    "mistral": {"sliding_window": 4096, "num_key_value_heads": 8},
    "qwen2": {"sliding_window": 4096},
    "qwen3": {"sliding_window": 4096, "head_dim": 128},
    "smollm3": {"rope_theta": 2e6, "num_key_value_heads": 4},
}


class Settings(NamedTuple):
    """A model's hyperparameters, as llama.cpp names them."""

    architecture: str  # llama.cpp's name for it
    values: dict[str, Any]  # by key, without the architecture before it
    head_size: int
    rope_factors: Array | None = None  # Llama 3's divisor for each frequency


def read_settings(config: Config) -> Settings:
    """Translate a config.json. Raise Unsupported if llama.cpp would compute it another way."""
    check_keys(config)
    family = config["model_type"]
    config = {**_DEFAULTS.get(family, {}), **config}
    try:
        if family == "gpt2":
            return _gpt2(config)
        return _gpt_neox(config) if family == "gpt_neox" else _llama_like(config)
    except KeyError as error:
        raise UserError(f"The model's config.json lacks {error}, which GGUF needs.") from None
    except (TypeError, ValueError, ZeroDivisionError) as error:
        raise UserError(f"The model's config.json has a malformed number: {error}.") from None


def _llama_like(config: Config) -> Settings:
    family = config["model_type"]
    expect(config, hidden_act=("silu", "swish"))
    expect(_rope_parameters(config), partial_rotary_factor=(1,))
    if family in ("qwen3", "smollm3"):
        expect(config, attention_bias=(False,), mlp_bias=(False,))
    for kind in config.get("layer_types") or ():
        expect({"layer_types": kind}, layer_types=("full_attention", "sliding_attention"))
    if family == "smollm3":  # llama.cpp leaves every fourth layer without rotation
        layers = range(int(config["num_hidden_layers"]))
        expect(config, no_rope_layers=([int(layer % 4 != 3) for layer in layers],))
        expect(config, no_rope_layer_interval=(4,))
    values = _sizes(config)
    heads = values["attention.head_count"]
    head_size = int(config.get("head_dim") or values["embedding_length"] // heads)
    values |= {
        "attention.head_count_kv": int(config.get("num_key_value_heads") or heads),
        "attention.key_length": head_size,
        "attention.value_length": head_size,
        "attention.layer_norm_rms_epsilon": float(config.get("rms_norm_eps", 1e-6)),
    }
    rope, factors = _rope(config, head_size)
    if (window := config.get("sliding_window")) and (
        family == "mistral" or config.get("use_sliding_window")
    ):
        # llama.cpp has no window for these families, so they agree only within it.
        values["context_length"] = min(values["context_length"], int(window))
    architecture = "llama" if family == "mistral" else family
    return Settings(architecture, values | rope, head_size, factors)


def _gpt_neox(config: Config) -> Settings:
    expect(config, hidden_act=_GELUS, attention_bias=(True,))
    values = _sizes(config)
    head_size = values["embedding_length"] // values["attention.head_count"]
    share = _rope_parameters(config).get("partial_rotary_factor") or config.get("rotary_pct", 0.25)
    rope, _ = _rope(config, int(head_size * float(share)))
    values |= {
        "attention.layer_norm_epsilon": float(config.get("layer_norm_eps", 1e-5)),
        "use_parallel_residual": bool(config.get("use_parallel_residual", True)),
    }
    return Settings("gptneox", values | rope, head_size)


def _gpt2(config: Config) -> Settings:
    expect(
        config,
        activation_function=_GELUS,
        scale_attn_weights=(True,),
        scale_attn_by_inverse_layer_idx=(False,),
    )
    width, heads = int(config["n_embd"]), int(config["n_head"])
    values = {
        "context_length": int(config["n_positions"]),
        "embedding_length": width,
        "block_count": int(config["n_layer"]),
        "feed_forward_length": int(config.get("n_inner") or 4 * width),
        "attention.head_count": heads,
        "attention.layer_norm_epsilon": float(config.get("layer_norm_epsilon", 1e-5)),
    }
    return Settings("gpt2", values, width // heads)


def _sizes(config: Config) -> dict[str, Any]:
    return {
        "context_length": int(config["max_position_embeddings"]),
        "embedding_length": int(config["hidden_size"]),
        "block_count": int(config["num_hidden_layers"]),
        "feed_forward_length": int(config["intermediate_size"]),
        "attention.head_count": int(config["num_attention_heads"]),
    }


def _rope_parameters(config: Config) -> dict[str, Any]:
    """Return the rotary settings, gathered in one mapping as transformers 5 has them."""
    theta = config.get("rope_theta", config.get("rotary_emb_base", 10_000))
    return {
        "rope_theta": theta,
        "partial_rotary_factor": config.get("partial_rotary_factor"),
        **(config.get("rope_scaling") or config.get("rope_parameters") or {}),
    }


def _rope(config: Config, rotated: int) -> tuple[dict[str, Any], Array | None]:
    rope = _rope_parameters(config)
    kind, theta = rope.get("rope_type", rope.get("type", "default")), float(rope["rope_theta"])
    check_rope_keys(kind, rope)
    values: dict[str, Any] = {"rope.dimension_count": rotated, "rope.freq_base": theta}
    if kind == "llama3" and config["model_type"] in ("llama", "mistral"):
        turns = rope["original_max_position_embeddings"] / (
            2 * math.pi * theta ** (np.arange(0, rotated, 2) / rotated)
        )
        # Fast frequencies are kept, slow ones are slowed by the factor, and between is a ramp.
        kept = np.interp(turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [0, 1])
        return values, (1 / (kept + (1 - kept) / rope["factor"])).astype(np.float32)
    if kind == "yarn" and rope.get("factor") is None:
        raise Unsupported("GGUF export supports yarn rotary scaling only with its factor.")
    if kind in ("linear", "yarn"):
        values |= {"rope.scaling.type": kind, "rope.scaling.factor": float(rope["factor"])}
    elif kind != "default":
        raise Unsupported("GGUF export supports llama3 rotary scaling only for Llama.")
    if kind == "yarn":
        expect(rope, beta_fast=(32,), beta_slow=(1,), truncate=(True,))
        original = rope.get("original_max_position_embeddings") or config["max_position_embeddings"]
        values["rope.scaling.original_context_length"] = int(original)
    return values, None
