"""Compares the configs of a merge's models, since equal shapes need not mean the same."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from gpudeck.backends.merge.fields import Warn
from gpudeck.backends.merge.inputs import Input
from gpudeck.backends.merge.layer_settings import PLACED, settings_by_layer
from gpudeck.backends.merge.layout import leading_source
from gpudeck.backends.merge.modules import is_language
from gpudeck.backends.merge.recipe import Model, Recipe
from gpudeck.backends.weights.comparable_settings import comparable_settings, matters
from gpudeck.backends.weights.model_config import (
    family_of,
    is_part,
    language_settings,
)
from gpudeck.common.errors import UserError

_ALIKE = dict.fromkeys(("mistral", "ministral", "ministral3"), "llama")  # they compute the same
# These decide what each row of a weight stands for.
_FIXED = re.compile(r"(^|_)heads?(_kv)?$|head_dim$|^d_kv$|lora_rank$|^multi_query$")
# People merge models that differ in these, and one value serves the weights of both.
_CHOSEN = re.compile(
    r"rope|rotary|position_embeddings$|^n_(positions|ctx)$|seq_len|sliding_window|eps(ilon)?$"
    r"|experts_per_tok|softcapping|_max_length$"
)
# What a language model's config means by leaving these out.
_USUAL = {"rope_theta": 1e4, "rope_type": "default", "sliding_window": 0}
_USUAL_THETA = {"gemma3": 1e6, "mixtral": 1e6, "gpt_oss": 1.5e5, "smollm3": 2e6}
_HOW = "To take another model's settings, give --config-source MODEL."


def agreed_config(recipe: Recipe, inputs: Mapping[Model, Input], warn: Warn) -> dict[str, Any]:
    """Return the primary model's config, with the settings of the `config_source` if any.

    It raises where the weights cannot be merged, and warns where one value was taken of several.
    """
    chosen = inputs[recipe.config_source or recipe.primary]
    for other, language in _contributors(recipe, inputs):
        if other.config and chosen.config and other.model != chosen.model:
            _compare(chosen, other, language, warn, is_settled=bool(recipe.config_source))
    for part in recipe.slices:
        first = leading_source(part)
        kinds = {s.model: _kinds(inputs[s.model].config, s.layers) for s in part.sources}
        if odd := next((m for m, found in kinds.items() if found != kinds[first.model]), None):
            warn(
                f"{first.model} and {odd} have other kinds of attention in layers "
                f"that are merged. The result has those of {first.model}."
            )
    return _with_settings_of(inputs[recipe.primary].config, chosen.config)


def _contributors(recipe: Recipe, inputs: Mapping[Model, Input]) -> Iterator[tuple[Input, bool]]:
    """Yield each model whose weights are used, and whether for its language model or the rest."""
    pairs = {
        (source.model, language): None
        for part in recipe.slices
        for source in part.sources
        for language in ([is_language(part.module)] if part.module else [True, False])
    }
    return ((inputs[model], language) for model, language in {(recipe.primary, True): None} | pairs)


def _compare(ours: Input, theirs: Input, language: bool, warn: Warn, *, is_settled: bool) -> None:
    both = f"{ours.model} and {theirs.model}"
    families = [family_of(entry.config) for entry in (ours, theirs)]
    if language and all(families) and len({_ALIKE.get(name, name) for name in families}) > 1:
        raise UserError(
            f"{both} have the model_type {families[0]} and {families[1]}, so their weights do not "
            "mean the same. Merge models of one architecture."
        )
    first, second = (
        comparable_settings(entry.config, language=language) for entry in (ours, theirs)
    )
    parts = {key.rpartition(".")[0] for key in first} & {key.rpartition(".")[0] for key in second}
    usual = _USUAL | {"rope_theta": _USUAL_THETA.get(families[0], 1e4)} if language else {}
    chosen, unknown = [], []
    for path in dict.fromkeys([*first, *second]):
        part, _, key = path.rpartition(".")
        a, b = (each.get(path, usual.get(path)) for each in (first, second))
        if a == b or not (a or b) or part not in parts or key in PLACED:
            continue
        said = f"{path} ({_shown(a)} and {_shown(b)})"
        is_gelu = all("gelu" in str(value) for value in (a, b))  # its variants barely differ
        if None in (a, b):
            unknown.append(path)  # the default that stands for it is not in the file
        elif _CHOSEN.search(key) or is_gelu:
            chosen.append(said)
        elif _FIXED.search(key):
            raise UserError(
                f"{both} differ in {said}, so their weights do not mean the same. "
                "Merge models of one architecture."
            )
        elif not is_settled:
            raise UserError(
                f"{both} differ in {said}, so their weights may not mean the same. If they do, "
                "say whose settings the result gets, with --config-source MODEL."
            )
    if chosen and not is_settled:
        warn(
            f"{both} differ in {', '.join(chosen)}. "
            f"The result has the values of {ours.model}. {_HOW}"
        )
    # Each version of transformers writes out other defaults.
    is_odd = len({entry.config.get("transformers_version") for entry in (ours, theirs)}) == 1
    if (unknown := [p for p in unknown if not _FIXED.search(p)]) and is_odd and not is_settled:
        warn(
            f"Only one of {both} sets {', '.join(unknown)}. "
            f"The result has the config of {ours.model}."
        )


def _matters(key: str) -> bool:
    """Say whether a setting is compared here. Those that go with a layer's place are not."""
    return key not in PLACED and matters(key)


def _kinds(config: Mapping[str, Any], layers: range | None) -> list[tuple[int, object]]:
    """Return the place and kind of each of these layers that lacks full or rotary attention."""
    found = settings_by_layer(config)
    chosen = slice(layers.start, layers.stop) if layers else slice(None)
    return [
        (number, kind)
        for key, usual in (("layer_types", "full_attention"), ("no_rope_layers", 1))
        for number, kind in enumerate(found.get(key, [])[chosen])
        if kind != usual
    ]


def _with_settings_of(config: dict[str, Any], source: Mapping[str, Any]) -> dict[str, Any]:
    """Return the config with the source's settings, in each part that both have."""
    if source is config:
        return config
    text, their_text = config.get("text_config"), source.get("text_config")
    if text and not their_text:  # a language model, which says nothing of the other parts
        return config | {"text_config": _with_settings_of(text, source)}
    theirs = language_settings(source) if their_text and not text else source
    changed = {k: v for k, v in config.items() if not _matters(k) or is_part(k, v)}
    changed |= {k: v for k, v in theirs.items() if _matters(k) and not is_part(k, v)}
    for name, part in source.items():
        if is_part(name, part) and is_part(name, config.get(name)):
            changed[name] = _with_settings_of(config[name], part)
    if family_of(config) != family_of(source) and not (text or their_text):
        # Llama's code would pass over a setting of Mistral's, and Mistral's supply a default.
        changed |= {
            k: source[k] for k in ("model_type", "architectures") if k in source and k in config
        }
    return changed


def _shown(value: object) -> str:
    text = "none" if not value and value is not False else json.dumps(value).removesuffix(".0")
    return text if len(text) <= 60 else f"{text[:59]}…"
