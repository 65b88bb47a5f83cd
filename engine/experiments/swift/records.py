"""Reads and writes an experiment's result record, `<name>.json`, as ms-swift's runner does."""

from __future__ import annotations

import json
import os
from typing import Any

from gpudeck.common import strict_json
from gpudeck.common.errors import UserError
from gpudeck.common.files import read_text, write_atomic
from gpudeck.engine.model.experiment import SwiftTask

RECORD_FILE = "record.json"  # in the experiment's output
EXPORT_FOLDER = "model"  # likewise


def read_for(task: SwiftTask) -> dict[str, Any]:
    """Return a job's record, from --save-dir or else from its output. It is empty if none."""
    found = (read(path) for path in (task.saved, task.own) if path)
    return next(filter(None, found), {})


def write_for(task: SwiftTask, content: dict[str, Any]) -> None:
    """Write a job's record to its output, and to --save-dir if that was given."""
    for path in filter(None, (task.own, task.saved)):
        try:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            write_atomic(path, strict_json.dumps(content) + "\n")
        except OSError as error:
            raise UserError(f"Cannot write the record {path}: {error.strerror}.") from None


def read(path: str) -> dict[str, Any]:
    """Return the record in a file, or an empty one if there is no such file."""
    if not os.path.exists(path):
        return {}
    try:
        content = json.loads(read_text(path, limit=256 << 20))
    except (ValueError, RecursionError):
        content = None
    if not (isinstance(content, dict) and isinstance(content.get("record"), dict)):
        raise UserError(f"{path} is not a result record. Remove it, or use another --save-dir.")
    return content


def is_recorded(path: str, *, scores: bool) -> bool:
    """Say whether there is a record at this path, and with `scores` whether it has those."""
    content = read(path)
    return bool(content) and (not scores or bool(content["record"].get("eval_result")))
