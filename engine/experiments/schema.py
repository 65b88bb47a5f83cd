"""The JSON Schema of an experiment file, from the declarations of its options.

`python -m gpudeck.engine.experiments.schema > docs/experiment.schema.json` renews the copy there.
"""

from __future__ import annotations

import json
from typing import Any

from gpudeck.backends.merge.config import KEYS as MERGEKIT_KEYS
from gpudeck.backends.protocol.backend import KINDS, options_class
from gpudeck.common.options import Option, declared, flag
from gpudeck.engine.experiments.definitions import ACTIONS, JOB_NAME, NOT_DEFAULTS
from gpudeck.engine.experiments.prune_rule import PruneRule
from gpudeck.engine.model.options import JobOptions
from gpudeck.engine.search.settings import SearchOptions
from gpudeck.engine.search.written_space import DISTRIBUTIONS

Schema = dict[str, Any]
# Any value may be written as text: "2", "20G" or "${gpus}".
_SCALAR = ["string", "number", "boolean", "null"]


def experiment_schema() -> Schema:
    options = _properties(JobOptions, dashed=True)
    shared = {name: {"$ref": f"#/definitions/options/properties/{name}"} for name in options}
    prune = {
        "description": "Stop runs that trail the rest of the sweep at the same step",
        "anyOf": [{"type": ["boolean", "string", "null"]}, _closed(_properties(PruneRule))],
    }
    grid = {
        "type": "object",
        "minProperties": 1,
        "properties": {"prune": {"anyOf": [{"$ref": "#/definitions/prune"}, {"type": "array"}]}},
        "additionalProperties": {"type": "array", "minItems": 1},
    }
    points = {"type": "array", "minItems": 1, "items": {"type": "object", "minProperties": 1}}
    job = {
        "run": {
            "description": "A command: a string runs in the shell, and a list is its arguments",
            "type": ["string", "array", "boolean"],
        },
        "script": {
            "description": "A Slurm batch script and its arguments, run as sbatch would run it",
            "type": ["string", "array"],
        },
        **{kind: _backend(kind) for kind in KINDS},
        "sweep": {"description": "A grid, or a list of points", "anyOf": [grid, points]},
        "search": _search(),
        "prune": {"$ref": "#/definitions/prune"},
        **shared,
    }
    top = {
        "group": {"description": "The jobs' group (default: the file's name)", "type": _SCALAR},
        "output": {
            "description": "Each job writes to <output>/<group>/<job>",
            "type": _SCALAR,
            "default": "runs",
        },
        "vars": {
            "description": "Values for ${name}; --set changes them",
            "type": ["object", "null"],
        },
        "defaults": {
            "description": "Job options for every job",
            **_closed({name: ref for name, ref in shared.items() if name not in NOT_DEFAULTS}),
        },
        "jobs": {
            "description": "The jobs, by name",
            "type": "object",
            "minProperties": 1,
            "propertyNames": {"pattern": f"^{JOB_NAME}$"},
            "additionalProperties": {"$ref": "#/definitions/job"},
        },
    }
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "gpudeck experiment",
        **_closed(top),
        "patternProperties": {r"^(x-|\$)": {"description": "Not read; a place for YAML anchors"}},
        "required": ["jobs"],
        "definitions": {
            "job": {**_closed(job), "oneOf": [{"required": [kind]} for kind in ACTIONS]},
            "options": _closed(options),
            "prune": prune,
        },
    }


def _search() -> Schema:
    numbers = ("min", "max", "step", "q", "mu", "sigma", "a", "b")
    dimension = {
        **{key: {"type": ["number", "string"]} for key in numbers},
        "log": {"type": ["boolean", "string"]},
        "distribution": {"enum": list(DISTRIBUTIONS)},
        **{key: {"type": "array"} for key in ("values", "probabilities")},
        "value": {},
    }
    space = {
        "description": "For each parameter, a list of values or a range",
        "type": "object",
        "minProperties": 1,
        "additionalProperties": {
            "anyOf": [{"type": ["array", "string"], "minItems": 1}, _closed(dimension)]
        },
    }
    return {
        "description": "Choose each trial's values from the results so far",
        **_closed({**_properties(SearchOptions), "space": space}),
        "required": ["space"],
    }


def _closed(properties: Schema) -> Schema:
    return {"type": "object", "properties": properties, "additionalProperties": False}


def _backend(kind: str) -> Schema:
    cls = options_class(kind)
    properties, options = _properties(cls), declared(cls).values()
    if kind == "merge":
        inline = {key: {"description": "As in a mergekit config"} for key in MERGEKIT_KEYS}
        properties = inline | properties
    return {
        "description": f"The options of `gpudeck {kind}`",
        "type": ["object", "string"] if any(o.positional for o in options) else "object",
        "properties": properties,
        "additionalProperties": any(option.rest for option in options),
    }


def _properties(cls: Any, *, dashed: bool = False) -> Schema:
    found: Schema = {}
    for name, option in declared(cls).items():
        if not option.rest:
            found[name] = _value(option, getattr(cls, name))
            for alias in (*option.aliases, *([name.replace("_", "-")] if dashed else ())):
                found.setdefault(alias, {"description": f"Another name for {name}"})
    return found


def _value(option: Option, default: object) -> Schema:
    several = option.repeat or "," in option.metavar
    types = ["boolean", "string", "null"] if option.parse is flag else _SCALAR
    schema: Schema = {"description": option.help, "type": [*types, "array"] if several else types}
    if option.metavar == "K=V":
        schema["type"] = [*schema["type"], "object"]
    if "|" in option.metavar and option.metavar.islower():
        schema["examples"] = option.metavar.split("|")
    if default not in (None, (), ""):
        schema["default"] = default
    return schema


if __name__ == "__main__":
    print(json.dumps(experiment_schema(), indent=1))
