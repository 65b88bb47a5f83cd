"""Writes all of a merged model but its weights: config, tokenizer, recipe and card."""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from gpudeck.backends.merge.declared_options import MergeOptions
from gpudeck.backends.merge.inputs import Input
from gpudeck.backends.merge.layout import leading_source
from gpudeck.backends.merge.plan import Plan
from gpudeck.backends.merge.recipe import Model, Recipe
from gpudeck.backends.merge.request import Request
from gpudeck.backends.merge.tokens.additions import add_tokens
from gpudeck.backends.merge.tokens.settings import ROLES
from gpudeck.backends.outputs.cards import write_card
from gpudeck.backends.sources.checkpoints import with_runs
from gpudeck.backends.weights.companion_files import (
    copy_companions,
    copy_processors,
    copy_templates,
    named_templates,
    set_chat_template,
)
from gpudeck.backends.weights.dtypes import main_dtype
from gpudeck.backends.weights.json_files import read_optional_json, write_json
from gpudeck.backends.weights.model_config import language_settings
from gpudeck.backends.weights.stop_tokens import add_stop_tokens, special_token
from gpudeck.common.redaction import redacted

LAMBDAS = "learned_lambdas.json"
CONFIG = "mergekit_config.yml"
_GENERATION = "generation_config.json"


def write_companions(plan: Plan, folder: Path) -> None:
    """Write the configs, the tokenizer, its templates and the processors."""
    primary, home = plan.inputs[plan.recipe.primary], plan.alignment.tokenizer
    # What the primary model lacks, such as a processor, comes from the next one that has it.
    folders = with_runs(each for entry in plan.inputs.values() for each in entry.folders)
    dtype = main_dtype(plan.tensors)
    copy_companions(
        folders,
        folder,
        dtype=dtype,
        config=plan.config,
        tokenizer_from=home,
        modules_from=plan.modules_home,
    )
    for part in plan.recipe.slices:
        if part.module in ("vision_tower", "audio_tower"):  # an encoder needs its own processor
            copy_processors(with_runs(plan.inputs[leading_source(part).model].folders), folder)
    if plan.recipe.tokenizer and home and home != primary.tokenizer:
        _take_token_ids(folder, next(e for e in plan.inputs.values() if e.tokenizer == home))
    if plan.alignment.added:
        add_tokens(folder, plan.alignment.added)
    if isinstance(plan.chat.template, Path):
        copy_templates(plan.chat.template, folder)
    elif plan.chat.template:
        set_chat_template(folder, plan.chat.template, named_templates(folder))
    if plan.chat.eos and plan.chat.eos != special_token(folder, "eos"):
        for path in (folder / "tokenizer_config.json", folder / "special_tokens_map.json"):
            if path.exists():
                write_json(path, read_optional_json(path) | {"eos_token": plan.chat.eos})
    add_stop_tokens(folder, plan.chat.stops)


def _take_token_ids(folder: Path, owner: Input) -> None:
    """Give the generation config the ids of the model whose tokenizer the result has."""
    saved = (read_optional_json(each / _GENERATION) for each in with_runs(owner.folders))
    theirs = next(filter(None, saved), language_settings(owner.config))
    ours = {k: v for k, v in read_optional_json(folder / _GENERATION).items() if k not in ROLES}
    write_json(folder / _GENERATION, ours | {key: theirs[key] for key in ROLES if key in theirs})


def write_record(
    options: MergeOptions,
    request: Request,
    recipe: Recipe,
    inputs: Mapping[Model, Input],
    folder: Path,
) -> None:
    """Write the recipe and the card, which say enough to make the model again."""
    document: dict[str, Any] = json.loads(json.dumps(recipe.document))
    name = CONFIG
    if request.lambdas:
        models = zip(request.model_names, document["models"], strict=True)
        name, named = "model_config.yaml", {key: entry["model"] for key, entry in models}
        document = {"base_model": document["base_model"], "models": named}
        if options.learn:
            write_json(folder / LAMBDAS, request.lambdas.document())
        else:
            shutil.copyfile(request.lambdas.path, folder / LAMBDAS)
    saved = redacted(document) if options.push_to_hub else document
    last = {key: value for key, value in saved.items() if key != "stages"}
    text = yaml.safe_dump_all([*saved.get("stages", ()), last], sort_keys=False, allow_unicode=True)
    (folder / name).write_text(text, encoding="utf-8")
    if request.lambdas:
        few = {"lambdas": request.lambdas.rows[0]} if len(request.lambdas.rows) == 1 else {}
        document |= {"merge_type": request.lambdas.kind, **few}
    homes = {}
    for model, entry in inputs.items():
        homes[model.name] = entry.folders[1 if model.adapter else 0]
        if model.adapter:
            homes[model.adapter] = entry.folders[0]
    described = {"config", "method", "base", "model", "dataset", "model_name", *options.inline}
    write_card(
        folder,
        "merge",
        title=options.model_name or os.path.basename(options.output or ""),
        models=homes,
        datasets=options.dataset,
        arguments={key: v for key, v in options.params().items() if key not in described},
        recipe=document,
        tags=["adamerge" if request.lambdas else recipe.method.name],
    )
