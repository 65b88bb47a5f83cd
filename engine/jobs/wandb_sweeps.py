"""Hands a run its parameters as wandb's agent does: in its command, and in `wandb.config`."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any

from gpudeck.common.files import write_atomic

Paths = Mapping[str, Sequence[str]]  # each parameter's keys in the nested config
JSON_FILE = "args_json_file"  # the one macro that is filled in only when the job starts
_PREFIXES = {
    "args": "--",
    "args_no_hyphens": "",
    "args_append_hydra": "+",
    "args_override_hydra": "++",
}
MACROS = (*_PREFIXES, "args_no_boolean_flags", "args_no_equals", "args_json", JSON_FILE)


def command(words: Sequence[str], paths: Paths, params: Mapping[str, Any]) -> list[str]:
    """Replace each `${args…}` of a command by the parameters, which are spelled as Python does."""
    config = nested(paths, params)
    pairs = config.items()
    macros = {name: [f"{mark}{k}={v}" for k, v in pairs] for name, mark in _PREFIXES.items()}
    macros["args_no_boolean_flags"] = [
        f"--{k}" if v is True else f"--{k}={v}" for k, v in pairs if v is not False
    ]
    macros["args_no_equals"] = [word for k, v in pairs for word in (f"--{k}", str(v))]
    macros["args_json"] = [json.dumps(config)]
    known = {f"${{{name}}}": arguments for name, arguments in macros.items()}
    return [argument for word in words for argument in known.get(word, [word])]


def nested(paths: Paths, params: Mapping[str, Any]) -> dict[str, Any]:
    config: dict[str, Any] = {}
    for name, (*parents, last) in paths.items():
        inner = config
        for key in parents:
            inner = inner.setdefault(key, {})
        if name in params:
            inner[last] = params[name]
    return config


def write_config(
    folder: str, paths: Paths, params: Mapping[str, Any], environment: dict[str, str]
) -> str:
    """Write the files of the parameters, point wandb to its own, and return the JSON one's path."""
    import yaml  # JSON would not do: wandb's YAML reads 1e-05 as text

    config = nested(paths, params)
    entries = {"wandb_version": 1, **{name: {"value": value} for name, value in config.items()}}
    write_atomic(own := f"{folder}/wandb-config.yaml", yaml.safe_dump(entries), mode=0o600)
    write_atomic(plain := f"{folder}/wandb-config.json", json.dumps(config), mode=0o600)
    environment["WANDB_SWEEP_PARAM_PATH"] = own
    environment.setdefault("WANDB_MODE", "offline")
    environment["WANDB_DIR"] = environment["GPUDECK_OUTPUT"]  # so that each run's record is its own
    return plain
