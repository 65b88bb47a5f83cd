"""An experiment's result record, `<name>.json`, in the form that ms-swift's runner writes."""

from __future__ import annotations

import json
import os
from typing import Any, NamedTuple

from gpudeck.common import strict_json
from gpudeck.common.errors import UserError
from gpudeck.common.files import read_text, write_atomic

OWN = "record.json"  # in the experiment's output
EXPORTED = "model"  # likewise


class Task(NamedTuple):
    """What a job needs to know beyond its command. It is kept in the spec's `extra`."""

    about: dict[str, Any]  # the record's fields that come from the experiment file
    own: str
    saved: str | None  # its record under --save-dir

    def read(self) -> dict[str, Any]:
        found = (read(path) for path in (self.saved, self.own) if path)
        return next(filter(None, found), {})

    def write(self, content: dict[str, Any]) -> None:
        for path in filter(None, (self.own, self.saved)):
            try:
                os.makedirs(os.path.dirname(path), exist_ok=True)
                write_atomic(path, strict_json.dumps(content) + "\n")
            except OSError as error:
                raise UserError(f"Cannot write the record {path}: {error.strerror}.") from None


def read(path: str) -> dict[str, Any]:
    """Empty if there is none."""
    if not os.path.exists(path):
        return {}
    try:
        content = json.loads(read_text(path, limit=256 << 20))
    except (ValueError, RecursionError):
        content = None
    if not (isinstance(content, dict) and isinstance(content.get("record"), dict)):
        raise UserError(f"{path} is not a result record. Remove it, or use another --save-dir.")
    return content


def has(path: str, *, scores: bool) -> bool:
    content = read(path)
    return bool(content) and (not scores or bool(content["record"].get("eval_result")))
