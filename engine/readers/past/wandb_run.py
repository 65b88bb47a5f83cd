"""Reads what a `.wandb` file says of its run besides the metrics: its name, config and ending."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from gpudeck.common.secrets import MASK, is_secret_argument
from gpudeck.engine.model.state import State
from gpudeck.engine.readers.files.protobuf import fields
from gpudeck.engine.readers.files.wandb_file import WandbFile, items
from gpudeck.engine.readers.past.wandb import Metadata, read_metadata
from gpudeck.engine.readers.tail import EVERYTHING
from gpudeck.engine.readers.text import printable

_CONFIG, _RUN, _EXIT, _ENVIRONMENT = 5, 17, 18, 26  # the fields of a Record
_RUN_CONFIG, _NAME, _START = 4, 8, 17  # of a RunRecord
_ARGUMENT, _GIT = 5, 9  # of an EnvironmentRecord, whose texts follow under their names in JSON
_TEXTS = {
    1: "os",
    2: "python",
    6: "program",
    7: "codePath",
    8: "codePathLocal",
    11: "root",
    12: "host",
    14: "executable",
    18: "gpu",
}
_COUNTS = {16: "cpu_count", 17: "cpu_count_logical", 19: "gpu_count"}


class WandbRun(NamedTuple):
    """What W&B recorded of a run, with its secrets masked."""

    name: str | None
    params: dict[str, Any]
    metadata: Metadata
    state: State


def read_wandb_run(path: str) -> WandbRun:
    name, started, config, environment = None, None, {}, dict[str, Any]()
    state: State = "lost"
    for record in WandbFile(path).records(EVERYTHING):
        with suppress(ValueError, struct.error):
            if isinstance(message := record.get(_RUN), bytes):
                run = dict(fields(message))
                name = _text(run.get(_NAME)) or name
                config.update(items(_message(run, _RUN_CONFIG)))
                started = started or dict(fields(_message(run, _START))).get(1)
            elif isinstance(message := record.get(_CONFIG), bytes):
                config.update(items(message))
            elif isinstance(message := record.get(_ENVIRONMENT), bytes):
                environment.update(_environment(message))
            elif isinstance(message := record.get(_EXIT), bytes):
                state = "failed" if dict(fields(message)).get(1) else "done"
    metadata = read_metadata(environment)
    if isinstance(started, int) and started < 2**33:
        metadata = metadata._replace(started_at=float(started))
    return WandbRun(name and printable(name, 200), dict(_params(config)), metadata, state)


def _environment(message: bytes) -> Iterator[tuple[str, Any]]:
    """Yield the entries that `wandb-metadata.json` would have, which an offline run lacks."""
    parts = fields(message)
    for number, value in parts:
        if number in _TEXTS:
            yield _TEXTS[number], _text(value)
        elif number in _COUNTS:
            yield _COUNTS[number], value
        elif number == _GIT and isinstance(value, bytes):
            git = dict(fields(value))
            yield "git", {"remote": _text(git.get(1)), "commit": _text(git.get(2))}
    if arguments := [_text(value) for number, value in parts if number == _ARGUMENT]:
        yield "args", arguments


def _params(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in config.items():
        name = printable(f"{prefix}{key}", 200)
        if key.startswith("_") or name.count(".") > 8:
            continue
        if isinstance(value, dict):
            yield from _params(value, f"{name}.")
        elif isinstance(value, int | None) or (isinstance(value, float) and math.isfinite(value)):
            yield name, value
        else:
            yield name, MASK if is_secret_argument(key) else printable(str(value), 500)


def _message(parent: Mapping[int, int | bytes], number: int) -> bytes:
    return value if isinstance(value := parent.get(number), bytes) else b""


def _text(value: int | bytes | None) -> str | None:
    return value.decode(errors="replace") if isinstance(value, bytes) else None
