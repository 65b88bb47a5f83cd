"""Refuses a model that differs from its base in anything that an adapter cannot hold."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from gpudeck.backends.export.extraction.loaded_model import LoadedModel
from gpudeck.backends.weights.families import is_known
from gpudeck.common.errors import UserError

# Settings that leave what the weights compute as it is, or that the adapter's tensors settle.
_HARMLESS = re.compile(
    r"_.*|.*_version|(torch_)?dtype|use_cache|vocab_size|tie_word_embeddings|auto_map|unsloth.*"
    r"|(bos|eos|pad|sep|decoder_start)_token_id|.*(dropout|pdrop|layerdrop).*|initializer_.*"
    r"|max_position_embeddings|id2label|label2id|problem_type|output_.*|return_dict|model_name"
    r"|router_aux_loss_coef|gradient_checkpointing|pretraining_tp|cache_implementation"
    r"|task_specific_params|.*suppress_tokens|forced_decoder_ids|max_length|apply_spec_augment"
)
_ROTARY = ("rope_parameters", "rope_scaling")
_DERIVED = ("head_dim", "num_key_value_heads", "layer_types", "architectures")  # if they are null


def require_known(config: Mapping[str, Any], name: str) -> None:
    """Raise unless the names that PEFT will look for in this model are known."""
    if not is_known(config):
        raise UserError(
            f"Cannot extract an adapter for {name}: the names that transformers gives to the model "
            f"type '{config.get('model_type')}' are not known here. Export it whole instead.",
            key="extract_lora",
        )
    if not config.get("architectures"):
        raise UserError(f"The config.json of {name} lacks 'architectures'. Name its class there.")


def require_same_settings(model: Mapping[str, Any], base: Mapping[str, Any]) -> None:
    """Raise if two configs give other values to a setting that changes what the weights compute."""
    ours, theirs = _settings(model), _settings(base)
    for key in sorted(ours.keys() & theirs.keys(), key=lambda key: (key != "model_type", key)):
        if ours[key] != theirs[key]:
            raise UserError(
                f"An adapter holds no settings, and {key} is {ours[key]!r} in the model and "
                f"{theirs[key]!r} in its base. Name the model that it was trained from with "
                "--base or, if training changed that setting, a copy of it that has the new value.",
                key="base",
            )


def require_same_tensors(model: LoadedModel, base: LoadedModel) -> None:
    """Raise unless the base has each of the model's tensors. Only token tables may be resized."""
    for name, info in model.tensors.items():
        fixed = slice(1 if name in model.tables else 0, None)
        if not (other := base.tensors.get(name)):
            problem = f"its base has no {name}"
        elif info.shape[fixed] != other.shape[fixed]:
            problem = f"{name} is {list(info.shape)} in it and {list(other.shape)} in its base"
        else:
            continue
        raise UserError(
            f"No adapter gives this model: {problem}. Name the model that it was trained from "
            "with --base.",
            key="base",
        )


def _settings(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Flatten a config, with the spellings of transformers 4 and 5 made one."""
    if isinstance(text := config.get("text_config"), dict):
        outer = {key: config[key] for key in ("model_type", "architectures") if key in config}
        config = {**config, **text, **outer}
    stated = [config[key] for key in _ROTARY if isinstance(config.get(key), dict)]
    rotary = stated[0] if stated else {}
    flat = {**config, **rotary}
    if "rope_theta" in flat:
        kind = rotary.get("rope_type") or rotary.get("type")
        flat["rope_type"] = "default" if kind in (None, "mrope") else kind
    if flat.get("use_sliding_window") is False:
        flat["sliding_window"] = None
    settings: dict[str, Any] = {}
    for key, value in flat.items():
        unstated = value is None and key in _DERIVED
        if unstated or key in ("text_config", "type", *_ROTARY) or _HARMLESS.fullmatch(key):
            continue
        nested = isinstance(value, dict)
        settings |= _settings(value, f"{prefix}{key}.") if nested else {prefix + key: value}
    return settings
