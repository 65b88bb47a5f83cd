"""Moves the settings that depend on a layer's place along with the layers.

Layers move only in families whose code was read for all that depends on their place.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from gpudeck.backends.weights.model_config import (
    DEPTH_KEYS,
    depth_of,
    family_of,
    language_settings,
    with_language_settings,
)

Config = Mapping[str, Any]
_FULL, _SLIDING, _LINEAR = "full_attention", "sliding_attention", "linear_attention"
# For each family that mixes kinds of layer: the usual kind, and how often one has full attention.
_PATTERNS = {
    **dict.fromkeys(("gemma2", "gpt_oss"), (_SLIDING, 2)),
    **dict.fromkeys(("gemma3", "gemma4"), (_SLIDING, 6)),
    **dict.fromkeys(("cohere2", "olmo3"), (_SLIDING, 4)),
    **dict.fromkeys(("qwen3_next", "qwen3_5", "qwen3_5_moe"), (_LINEAR, 4)),
}
_DENSE_FIRST = {"deepseek_v2": 0, "deepseek_v3": 3, "glm4_moe": 1}  # with their usual counts
FAMILIES = (
    *_PATTERNS,
    *_DENSE_FIRST,
    *("llama", "mistral", "ministral", "ministral3", "mixtral", "gemma", "smollm3"),
    *("qwen2", "qwen2_moe", "qwen3", "qwen3_moe", "phi", "phi3", "phimoe", "glm", "glm4"),
    *("granite", "granitemoe", "olmo", "olmo2", "olmoe", "cohere", "stablelm", "starcoder2"),
    *("nemotron", "seed_oss", "apertus", "arcee", "helium", "ernie4_5", "hunyuan_v1_dense"),
    *("gpt2", "gpt_neox", "gptj", "gpt_bigcode", "opt", "falcon", "bloom", "mamba", "mamba2"),
    *("bert", "roberta", "xlm-roberta", "distilbert", "mpnet", "vit"),
)
_LISTS = ("layer_types", "no_rope_layers", "mlp_layer_types")
_INTERVALS = ("sliding_window_pattern", "_sliding_window_pattern", "full_attention_interval")
# The settings that this file reads and writes.
PLACED = (
    *(*DEPTH_KEYS, *_LISTS, *_INTERVALS, "no_rope_layer_interval", "max_window_layers"),
    *("first_k_dense_replace", "mlp_only_layers", "decoder_sparse_step", "per_layer_config"),
)
_MAY_BE_PLACED = re.compile(r"layer|depth|interval|pattern|period|every|idx|indices|_k_dense")
_SAME_FOR_ALL = re.compile(
    r"layer_?norm|layerdrop|vision_feature_layers?|vocab_size_per_layer_input|do_layer_norm_before"
    r"|^(num_nextn_predict|num_mtp|mtp_num_hidden)_layers$|^(pad|padding|mask_token)_idx$"
)


def settings_by_layer(config: Config) -> dict[str, list[Any]]:
    """Return each setting that can differ between layers, with a value for every layer."""
    text, family, layers = (
        language_settings(config),
        family_of(config),
        range(depth_of(config) or 0),
    )
    found = {key: list(text[key]) for key in _LISTS if isinstance(text.get(key), list)}
    if family == "smollm3" and not found.get("no_rope_layers"):
        every = text.get("no_rope_layer_interval", 4)
        found["no_rope_layers"] = [int((layer + 1) % every != 0) for layer in layers]
    if "layer_types" not in found and (kind_of := _implied_kinds(text, family, found)):
        found["layer_types"] = list(map(kind_of, layers))
    if family == "gemma4" and layers:
        found["layer_types"][-1] = _FULL  # as transformers makes it, whatever the config says
    if family in _DENSE_FIRST:
        count = text.get("first_k_dense_replace", _DENSE_FIRST[family])
        found["dense"] = [layer < count for layer in layers]
    elif "mlp_only_layers" in text or "decoder_sparse_step" in text:
        dense, step = text.get("mlp_only_layers") or (), text.get("decoder_sparse_step") or 1
        found["dense"] = [layer in dense or (layer + 1) % step != 0 for layer in layers]
    if isinstance(own := text.get("per_layer_config"), dict):
        by_number = {int(key): value for key, value in own.items()}
        found["per_layer_config"] = list(map(by_number.get, layers))
    return found


def with_moved_layers(
    config: Config, layers: Sequence[tuple[Config, int]], *, any_family: bool
) -> dict[str, Any]:
    """Return the config of a model that has these layers of these models.

    It raises ValueError, with the reason, unless each would compute there what it did before.
    """
    text, family = language_settings(config), family_of(config)
    for each in {id(source): source for source, _ in [(config, 0), *layers]}.values():
        _require_movable(each, any_family)
    known = {id(source): settings_by_layer(source) for source, _ in layers}
    if any(len(values) <= index for s, index in layers for values in known[id(s)].values()):
        raise ValueError("a list in its config.json has fewer entries than it has layers")
    usual = {"layer_types": _FULL, "dense": False, "no_rope_layers": 1}
    moved: dict[str, list[Any]] = {
        key: [known[id(s)][key][i] if key in known[id(s)] else usual.get(key) for s, i in layers]
        for key in dict.fromkeys(key for found in known.values() for key in found)
    }
    changes: dict[str, Any] = {key: moved[key] for key in _LISTS if key in moved}
    changes |= {
        key: len(layers)
        for key in (*DEPTH_KEYS, "max_window_layers")
        if text.get(key) == depth_of(config)
    }
    sliding = [
        s
        for (s, _), kind in zip(layers, moved.get("layer_types", ()), strict=False)
        if kind == _SLIDING
    ]
    if sliding and (
        text.get("use_sliding_window") is False or text.get("sliding_window", 1) is None
    ):
        theirs = language_settings(sliding[0])
        changes |= {k: theirs[k] for k in ("sliding_window", "use_sliding_window") if k in theirs}
    if dense := moved.get("dense"):
        changes |= _dense_settings(dense, family)
    if own := moved.get("per_layer_config"):
        digits = len(str(len(layers) - 1))
        changes["per_layer_config"] = {f"{n:0{digits}}": each for n, each in enumerate(own) if each}
    if family == "gemma4" and moved["layer_types"][-1] != _FULL:
        raise ValueError("its last layer must be one with full attention")
    # Qwen3-VL adds an image's features after each of its first few layers.
    fed = len((config.get("vision_config") or {}).get("deepstack_visual_indexes") or ())
    if [index for _, index in layers[:fed]] != list(range(fed)):
        raise ValueError(f"its first {fed} layers take the image's features, and must stay first")
    stale = [key for key in _INTERVALS if key in text and not _repeats(moved, text[key])]
    return with_language_settings(config, changes, without=[*stale, "no_rope_layer_interval"])


def _implied_kinds(
    text: Config, family: str, found: Mapping[str, list[Any]]
) -> Callable[[int], str] | None:
    """Return how a config with no `layer_types` gives each layer its kind, if kinds differ."""
    if family in _PATTERNS:
        usual, every = _PATTERNS[family]
        if family.startswith(("gemma3", "cohere2", "qwen")):
            every = text.get("sliding_window_pattern") or text.get("full_attention_interval", every)
        return lambda layer: usual if (layer + 1) % every else _FULL
    if not (text.get("use_sliding_window") and text.get("sliding_window", True)):
        return None
    bound = text.get("max_window_layers", 80 if "_vl" in str(text.get("model_type")) else 28)
    rules: dict[str, Callable[[int], bool]] = {
        **dict.fromkeys(("qwen2", "qwen3"), lambda layer: layer >= bound),
        "qwen2_moe": lambda layer: layer % 2 == 0 and layer < bound,
        "smollm3": lambda layer: not found["no_rope_layers"][layer],
    }
    slides = rules.get(family)
    return slides and (lambda layer: _SLIDING if slides(layer) else _FULL)


def _require_movable(config: Config, any_family: bool) -> None:
    text, depth = language_settings(config), depth_of(config)
    if not depth or text.get("is_encoder_decoder"):
        raise ValueError("its config.json does not give one count of layers")
    if family_of(config) == "gemma4":
        text = {"hidden_size_per_layer_input": 256} | text  # its default
    for key, value in text.items():
        is_list = isinstance(value, list) and len(value) == depth and "token" not in key
        is_placed = _MAY_BE_PLACED.search(key) and not _SAME_FOR_ALL.search(key)
        is_usual = not value or (key, value) == ("moe_layer_freq", 1)
        if (is_list or is_placed) and not is_usual and key not in (*PLACED, "architectures"):
            raise ValueError(f"'{key}' in its config.json may depend on a layer's place")
    if family_of(config) not in FAMILIES and not any_family:
        raise ValueError(
            f"it is not known whether a layer of the type '{text.get('model_type')}' works in "
            "another place. If you know that it does, give --move-any-layers"
        )


def _dense_settings(dense: list[bool], family: str) -> dict[str, Any]:
    if family not in _DENSE_FIRST:
        numbers = [layer for layer, is_dense in enumerate(dense) if is_dense]
        return {"mlp_only_layers": numbers, "decoder_sparse_step": 1}
    if dense != sorted(dense, reverse=True):
        raise ValueError("its dense layers must all come before those with experts")
    return {"first_k_dense_replace": sum(dense)}


def _repeats(moved: Mapping[str, list[Any]], every: object) -> bool:
    """Say whether full attention still comes at this interval."""
    kinds = enumerate(moved.get("layer_types", ()), 1)
    return isinstance(every, int) and all((kind == _FULL) == (n % every == 0) for n, kind in kinds)
