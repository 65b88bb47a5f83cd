"""Refuses a model that differs from its base in anything that an adapter cannot hold."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from gpudeck.backends.export.extraction.loaded_model import LoadedModel
from gpudeck.backends.weights.comparable_settings import comparable_settings
from gpudeck.backends.weights.families import is_known
from gpudeck.common.errors import UserError

# An adapter works under either value of the first, and its own tensors settle the second.
_HARMLESS = ("max_position_embeddings", "id2label")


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


def _settings(config: Mapping[str, Any]) -> dict[str, Any]:
    found = {key: config[key] for key in ("model_type", "architectures") if config.get(key)}
    for language in (True, False):
        found |= comparable_settings(config, language=language)
    return {key: value for key, value in found.items() if not key.endswith(_HARMLESS)}
