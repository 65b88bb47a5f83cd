"""Tells which part of a model a tensor belongs to, under the names of mergekit's `modules`."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

TEXT = "text_decoder"
# The first that matches counts. What matches none is the language model's.
_BESIDE_THE_TEXT = {
    "multi_modal_projector": r"multi_?modal_projector|mm_projector|(\w+_)?merger(_list)?|connector"
    r"|embed_vision|embed_audio|image_newline|mlp1",
    "vision_tower": r"vision_(tower|model|encoder)|visual",
    "audio_tower": r"audio_(tower|model|encoder)",
}
_PATTERNS = {
    name: re.compile(rf"(^|\.)({words})(\.|$)") for name, words in _BESIDE_THE_TEXT.items()
}
_SIDE = re.compile(r"(?:model\.)?(encoder|decoder)\.")
NAMES = (TEXT, *_PATTERNS, "encoder", "decoder", "shared")
# Heads that a fine-tune may be saved without, and that do not change what the rest computes.
_OPTIONAL = re.compile(
    r"(?:\w+\.)?(mtp|medusa_head|pooler|cls|lm_head|(?:pre_)?classifier|score|qa_outputs|vocab_\w+)\.|(\d+_\w+)/"
)
_TASK_HEAD = re.compile(r"(classifier|score|qa_outputs)\.")


def module_of(name: str, config: Mapping[str, Any]) -> str:
    """Return the module that holds this tensor."""
    if found := next((each for each, words in _PATTERNS.items() if words.search(name)), None):
        return found
    if not config.get("is_encoder_decoder"):
        return TEXT
    return side[1] if (side := _SIDE.match(name)) else "shared"


def module_named(key: str) -> str | None:
    """Return the module that a config's key means. mergekit names some by their tensors."""
    if key in NAMES:
        return key
    is_prefix = key in ("default", "vision_model") or key.endswith((".layers", ".blocks"))
    return module_of(f"{key}.", {}) if is_prefix else None


def is_language(module: str) -> bool:
    return module not in _PATTERNS


def defines_the_task(name: str) -> bool:
    """Say whether a tensor is of a classifier's head or of an encoder of images or sound."""
    return bool(_TASK_HEAD.match(name)) or not is_language(module_of(name, {}))


def optional_part(name: str, config: Mapping[str, Any]) -> str | None:
    """Return the part that a tensor belongs to, if a model can lack all of it and still work."""
    if not is_language(module := module_of(name, config)):
        return module
    return (head[1] or head[2]) if (head := _OPTIONAL.match(name)) else None
