"""The keys of a config that our writer understands. It leaves any other to the converter."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from gpudeck.common.errors import UserError

Config = Mapping[str, Any]


class Unsupported(UserError):
    """Raised for a model that our own writer cannot express, and llama.cpp's converter may."""


# These describe the file, or steer training, generation or a head that a language model lacks.
_NO_EFFECT = re.compile(
    r"""_.*|.*_version|.*_token_id|.*(dropout|dropout_prob|pdrop)|summary_.*|output_.*|unsloth_.*
    |model_type|architectures|(torch_)?dtype|vocab_size|tie_word_embeddings|tokenizer_class
    |initializer_range|use_cache|cache_implementation|attn_implementation|pretraining_tp
    |gradient_checkpointing|return_dict(_in_generate)?|chunk_size_feed_forward|is_decoder
    |id2label|label2id|num_labels|problem_type|task_specific_params|finetuning_task
    |is_llama_config|transformers\.js_config|torchscript|use_bfloat16|tf_legacy_loss
    |(max|min)_length|do_sample|temperature|top_k|(top|typical)_p|num_beams|num_beam_groups
    |early_stopping|\w+_penalty|\w*no_repeat_ngram_size|num_return_sequences
    |remove_invalid_values""",
    re.VERBOSE,
)
_ROTARY = (
    *("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads"),
    *("max_position_embeddings", "hidden_act", "attention_bias"),
    *("rope_theta", "rope_scaling", "rope_parameters", "partial_rotary_factor"),
)
_LLAMA = (
    *_ROTARY,
    *("num_key_value_heads", "head_dim", "rms_norm_eps", "mlp_bias", "layer_types"),
    *("sliding_window", "use_sliding_window", "max_window_layers"),
)
# What `settings` reads or checks, for each family that is not a plain Llama.
_READ = {
    "smollm3": (*_LLAMA, "no_rope_layers", "no_rope_layer_interval"),
    "gpt_neox": (
        *_ROTARY,
        *("layer_norm_eps", "use_parallel_residual", "rotary_pct", "rotary_emb_base"),
    ),
    "gpt2": (
        *("n_embd", "n_head", "n_layer", "n_inner", "n_positions", "n_ctx", "layer_norm_epsilon"),
        *("activation_function", "scale_attn_weights", "scale_attn_by_inverse_layer_idx"),
        "reorder_and_upcast_attn",
    ),
}
# These change nothing while they are false or empty.
_SWITCHES = (
    *("is_encoder_decoder", "add_cross_attention", "tie_encoder_decoder", "pruned_heads"),
    *("rope_interleaved", "use_mrope", "use_bidirectional_attention"),
)
_EVERY_ROPE = (
    *("rope_type", "type", "rope_theta", "partial_rotary_factor"),
    *("factor", "original_max_position_embeddings"),
)
_ROPES = {
    "default": (),
    "linear": (),
    "llama3": ("low_freq_factor", "high_freq_factor"),
    "yarn": ("beta_fast", "beta_slow", "truncate", "finetuned"),
}


def check_keys(config: Config) -> None:
    """Raise Unsupported if the config has a key that might change what the model computes."""
    read = _READ.get(config["model_type"], _LLAMA)
    for key, value in config.items():
        harmless = value is None or _NO_EFFECT.fullmatch(key) or (key in _SWITCHES and not value)
        if not harmless and key not in read:
            raise Unsupported(f"GGUF export does not know the setting {key} in config.json.")


def check_rope_keys(kind: str, rope: Config) -> None:
    """Raise Unsupported for a kind of rotary scaling, or a setting of it, that is not known."""
    if kind not in _ROPES:
        raise Unsupported(
            f"GGUF export does not support '{kind}' rotary scaling for this model. "
            "It supports linear, yarn, and llama3 for Llama."
        )
    for key, value in rope.items():
        if value is not None and key not in (*_EVERY_ROPE, *_ROPES[kind]):
            raise Unsupported(f"GGUF export does not know the rotary setting {key}={value}.")


def expect(config: Config, **allowed: tuple[object, ...]) -> None:
    """Raise Unsupported unless each of these keys is absent or has one of its allowed values."""
    for key, choices in allowed.items():
        if config.get(key) not in (None, *choices):
            supported = ", ".join(map(str, choices)) or "only its default"
            raise Unsupported(
                f"GGUF export does not support {key}={config[key]} for this model. "
                f"It supports {supported}."
            )
