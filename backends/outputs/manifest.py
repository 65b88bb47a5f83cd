"""The record that an output carries: the kind of job that made it, and the files that it wrote."""

from __future__ import annotations

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from gpudeck.common import strict_json
from gpudeck.common.files import StrPath, write_atomic

RECORD = ".gpudeck.json"


def read_record(output: StrPath) -> dict[str, Any]:
    """Return the record of an output folder or file, which is empty if it has none."""
    with suppress(OSError, ValueError):
        if isinstance(record := json.loads(_record_path(output).read_bytes()), dict):
            return record
    return {}


def write_record(output: StrPath, **fields: object) -> None:
    """Replace an output's record with the values that are not None. It is never uploaded."""
    record = {key: value for key, value in fields.items() if value is not None}
    write_atomic(_record_path(output), strict_json.dumps(record, indent=1) + "\n")


def update_record(output: StrPath, **fields: object) -> None:
    """Keep JSON values in an output's record; None removes one."""
    write_record(output, **{**read_record(output), **fields})


def written_files(output: StrPath) -> dict[str, str]:
    """Return the stamp of each file that the job wrote in a folder, by its path there."""
    written = read_record(output).get("written")
    return written if isinstance(written, dict) else {}


def _record_path(output: StrPath) -> Path:
    path = Path(output).resolve()
    return path / RECORD if path.is_dir() else path.with_name(f".{path.name}{RECORD}")
