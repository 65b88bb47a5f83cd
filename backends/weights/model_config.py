"""Reads and changes the settings of a config.json, wherever a model keeps them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any

DEPTH_KEYS = ("num_hidden_layers", "n_layer", "n_layers", "num_layers")
_GENERATORS = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration", "ChatModel")


def language_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings of the model, or of a multimodal one's language model."""
    outer = {key: value for key, value in config.items() if not is_part(key, value)}
    return outer | dict(config.get("text_config") or {})


def is_part(key: str, value: object) -> bool:
    """Say whether an entry is the config of one part, such as the image encoder."""
    return key.endswith("_config") and key != "per_layer_config" and isinstance(value, dict)


def with_language_settings(
    config: Mapping[str, Any], settings: Mapping[str, Any], without: Iterable[str] = ()
) -> dict[str, Any]:
    """Return the config with these settings. Some configs hold them both inside and outside."""
    gone = set(without)

    def changed(part: Mapping[str, Any], adds: bool) -> dict[str, Any]:
        kept = {key: value for key, value in part.items() if key not in gone}
        return kept | {key: value for key, value in settings.items() if adds or key in part}

    if not (text := config.get("text_config")):
        return changed(config, adds=True)
    return changed(config, adds=False) | {"text_config": changed(text, adds=True)}


def family_of(config: Mapping[str, Any]) -> str:
    """Return the language model's type, without the marks of a multimodal model around it."""
    name = str(language_settings(config).get("model_type") or "")
    return re.sub(r"_vl|_text$", "", name).replace("qwen2_5", "qwen2")


def depth_of(config: Mapping[str, Any]) -> int | None:
    """Return the number of layers that the config gives, which leaves out those that draft."""
    settings = language_settings(config)
    return next((settings[key] for key in DEPTH_KEYS if isinstance(settings.get(key), int)), None)


def generates(config: Mapping[str, Any], *, if_unnamed: bool = False) -> bool:
    """Say whether a model writes text. `if_unnamed` answers for a config that names no class."""
    classes = config.get("architectures")
    return any(str(name).endswith(_GENERATORS) for name in classes) if classes else if_unnamed
