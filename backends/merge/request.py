"""Reads a job's options as one recipe: from a config, from flags, or for AdaMerge."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from copy import copy
from typing import Any, NamedTuple

from gpudeck.backends.merge.adamerge import model_list
from gpudeck.backends.merge.adamerge.lambdas import Lambdas, read_lambdas, row_of_each
from gpudeck.backends.merge.config import KEYS, parse_config
from gpudeck.backends.merge.declared_options import MergeOptions
from gpudeck.backends.merge.fields import Context, Warn
from gpudeck.backends.merge.inputs import Input
from gpudeck.backends.merge.methods import METHODS
from gpudeck.backends.merge.plan import Plan, make_plan
from gpudeck.backends.merge.recipe import Model, Recipe
from gpudeck.backends.merge.stages import parse_stages
from gpudeck.backends.protocol.documents import load_section
from gpudeck.common.errors import UserError, suggest
from gpudeck.common.options import spellings

_PARAMETERS = {key for method in METHODS.values() for key in (*method.each, *method.shared)}
_FOR_LEARNING = (
    *("dataset", "objective", "epochs", "learning_rate", "initial_lambda"),
    *("data_fraction", "batch_size", "max_length"),
)


class Request(NamedTuple):
    """A recipe, with the AdaMerge coefficients that apply to it, if any."""

    recipe: Recipe
    lambdas: Lambdas | None = None
    model_names: Sequence[str] = ()  # for AdaMerge
    stages: Mapping[str, Request] = {}  # earlier merges by name, each after those that it uses

    def names(self) -> list[str]:
        """Return the folders and Hub ids that all stages read."""
        found = (name for each in (*self.stages.values(), self) for name in each.recipe.names())
        return [name for name in dict.fromkeys(found) if name not in self.stages]

    def plan(self, inputs: Mapping[Model, Input], warn: Warn) -> Plan:
        recipe = self.recipe
        if self.lambdas:
            rows = row_of_each(self.lambdas, inputs[recipe.primary].infos, warn)
            recipe = model_list.with_lambdas(recipe, self.lambdas, rows)
        return make_plan(recipe, inputs, warn)


def read_request(options: MergeOptions, context: Context) -> Request:
    """Turn a job's options into a request, refusing those that do not go together."""
    for key in options.inline:
        if key not in (*KEYS, *_PARAMETERS):
            known = [*spellings(MergeOptions), *KEYS, *_PARAMETERS]
            raise UserError(f"Unknown option '{key}'.{suggest(key, known)}", key=key)
    if not options.learn:
        _refuse(options, _FOR_LEARNING, "is only for --learn")
    if options.lambdas_path or options.learn:
        return _adamerge(options, context)
    _refuse(options, ["model_config"], "needs --lambdas-path or --learn")
    document: dict[str, Any]
    if options.config:
        _refuse(options, ["model"], "cannot be added to a config; list the model there")
        path = context.locate(options.config)
        if os.path.isdir(path):
            raise UserError(
                f"{path} is a folder, not a config. Name models with --model.", key="config"
            )
        document = load_section(path)
        context = context._replace(folders=(*context.folders, os.path.dirname(path)))
    elif options.model:
        _refuse(options, ["models", "slices"], "cannot be given together with 'model'")
        document = _from_flags(options, context)
    elif "models" in options.inline or "slices" in options.inline or "modules" in options.inline:
        document = {}
    else:
        raise UserError("Say what to merge: a mergekit config, or --model once for each model.")
    recipe, stages = parse_stages(_overridden(document, options), context)
    return Request(recipe, stages={name: Request(each) for name, each in stages.items()})


def _from_flags(options: MergeOptions, context: Context) -> dict[str, Any]:
    name = (options.method or "linear").strip().lower()
    weighted = name in METHODS and "weight" in METHODS[name].each
    count = len(options.model)
    entries: list[dict[str, Any]] = []
    for index, model in enumerate(options.model):
        entries.append({"model": model_list.split_name(model, context).model})
        for key, values in (("weight", options.weight), ("density", options.density)):
            if len(values) not in (0, 1, count):
                message = f"There are {len(values)} values of --{key} for {count} models."
                raise UserError(f"{message} Give one for all, or one for each.", key=key)
            if len(values) > 1:
                entries[-1].setdefault("parameters", {})[key] = values[index]
    defaults = {"parameters": {"weight": 1.0}} if weighted else {}
    return {"merge_method": name, "models": entries, **defaults}


def _overridden(document: dict[str, Any], options: MergeOptions) -> dict[str, Any]:
    """Return the config, with what the options say on top."""
    given = {
        "merge_method": options.method,
        "base_model": options.base,
        "dtype": options.dtype,
        "out_dtype": options.out_dtype,
        **{key: value for key, value in options.inline.items() if key in KEYS},
    }
    parameters = {key: value for key, value in options.inline.items() if key not in KEYS}
    for key, values in (("weight", options.weight), ("density", options.density)):
        if len(values) == 1:
            parameters[key] = values[0]
        elif values and not options.model:
            raise UserError(f"With a config, give one --{key}, or set each there.", key=key)
    document = copy(document)
    earlier = document.get("parameters")
    document.update({key: value for key, value in given.items() if value is not None})
    later = document.get("parameters") or {}
    if isinstance(later, Mapping) and (parameters or (earlier and earlier is not later)):
        document["parameters"] = {**(earlier if isinstance(earlier, Mapping) else {}), **later}
        document["parameters"] |= parameters
    return document


def _adamerge(options: MergeOptions, context: Context) -> Request:
    unused = ["config", "method", "weight", "density", "models", "slices", "parameters"]
    _refuse(options, [*unused, *_PARAMETERS], "does not apply to AdaMerge")
    base, models = None, [model_list.split_name(model, context) for model in options.model]
    if options.model_config:
        base, listed = model_list.read_model_config(context.locate(options.model_config), context)
        replaced = {entry.name: entry for entry in models}
        if all(name in [entry.name for entry in listed if entry.name] for name in replaced):
            models = [replaced.get(entry.name, entry) for entry in listed]
    if not (base := options.base or base) or not models:
        raise UserError("AdaMerge needs --model-config, or --base and a --model for each model.")
    lambdas, weights = None, [options.initial_lambda] * len(models)
    if options.lambdas_path:
        _refuse(options, ["learn"], "cannot be given together with --lambdas-path")
        lambdas = read_lambdas(context.locate(options.lambdas_path), context)
        models, weights = model_list.in_column_order(models, lambdas), lambdas.rows[0]
    elif not options.dataset:
        raise UserError("Learning needs data: give --dataset, once for each task.", key="learn")
    recipe = parse_config(
        _overridden(model_list.as_config(base, models, weights), options), context
    )
    if len(recipe.slices[0].sources) == len(models):
        raise UserError(f"{base} is both the base and one of the models.", key="model")
    return Request(recipe, lambdas, model_list.column_names(models))


def _refuse(options: MergeOptions, keys: Sequence[str], reason: str) -> None:
    given = options.params()
    for key in keys:
        if key in given:
            raise UserError(f"'{key}' {reason}.", key=key)
