"""Writes all of a merged model but its weights: config, tokenizer, recipe and card."""

from __future__ import annotations

import json
import os
import shutil
from pathlib import Path
from typing import Any

import yaml

from gpudeck.backends.merge.declared_options import MergeOptions
from gpudeck.backends.merge.plan import Plan
from gpudeck.backends.merge.request import Request
from gpudeck.backends.merge.tokens.additions import add_tokens
from gpudeck.backends.merge.tokens.templates import choose_template
from gpudeck.backends.outputs.cards import write_card
from gpudeck.backends.sources.checkpoints import with_runs
from gpudeck.backends.weights.companion_files import copy_companions, set_chat_template
from gpudeck.backends.weights.dtypes import main_dtype
from gpudeck.backends.weights.json_files import read_optional_json, write_json
from gpudeck.common.redaction import redacted

LAMBDAS = "learned_lambdas.json"
CONFIG = "mergekit_config.yml"
_TOKEN_IDS = ("bos_token_id", "eos_token_id", "pad_token_id")


def write_companions(plan: Plan, folder: Path) -> None:
    """Write the config, the tokenizer and the chat template."""
    primary, home = plan.inputs[plan.recipe.primary], plan.alignment.tokenizer
    config, folders = plan.config, with_runs(primary.folders)
    # Token ids in the config and the generation config must be those of the chosen tokenizer.
    owner = next((entry for entry in plan.inputs.values() if entry.tokenizer == home), primary)
    if plan.recipe.tokenizer:
        config = config | {key: owner.config[key] for key in _TOKEN_IDS if key in owner.config}
    dtype = main_dtype(plan.tensors)
    copy_companions(folders, folder, dtype=dtype, config_changes=config, tokenizer_from=home)
    if plan.recipe.tokenizer and owner is not primary:
        saved = (read_optional_json(f / "generation_config.json") for f in with_runs(owner.folders))
        theirs = next(filter(None, saved), owner.config)
        ours = read_optional_json(folder / "generation_config.json")
        ours = {key: value for key, value in ours.items() if key not in _TOKEN_IDS}
        ids = {key: theirs[key] for key in _TOKEN_IDS if key in theirs}
        write_json(folder / "generation_config.json", ours | ids)
    if plan.alignment.added:
        add_tokens(folder, plan.alignment.added)
    tokenizers = [entry.tokenizer for entry in plan.inputs.values() if entry.tokenizer]
    if template := choose_template(plan.recipe.chat_template, tokenizers):
        set_chat_template(folder, template)


def write_record(options: MergeOptions, request: Request, plan: Plan, folder: Path) -> None:
    """Write the recipe and the card, which say enough to make the model again."""
    document: dict[str, Any] = json.loads(json.dumps(plan.recipe.document))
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
    text = yaml.safe_dump(saved, sort_keys=False, allow_unicode=True)
    (folder / name).write_text(text, encoding="utf-8")
    if request.lambdas:
        few = {"lambdas": request.lambdas.rows[0]} if len(request.lambdas.rows) == 1 else {}
        document |= {"merge_type": request.lambdas.kind, **few}
    homes = {}
    for model, entry in plan.inputs.items():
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
        tags=["adamerge" if request.lambdas else plan.recipe.method.name],
    )
