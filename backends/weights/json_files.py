"""Reads and writes the JSON files of a model, such as config.json."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from gpudeck.common.errors import UserError
from gpudeck.common.files import read_text


def read_json(path: Path) -> dict[str, Any]:
    """Return the object in one of a model's JSON files."""
    try:
        value = json.loads(read_text(path, limit=256 << 20))
    except json.JSONDecodeError as error:
        raise UserError(f"{path}:{error.lineno}: this is not valid JSON ({error.msg}).") from None
    except RecursionError:
        raise UserError(f"{path}: its values are nested too deeply.") from None
    except ValueError:  # a number too long to convert
        value = None
    if not isinstance(value, dict):
        raise UserError(f"{path}:1: expected a JSON object.")
    return value


def read_optional_json(path: Path) -> dict[str, Any]:
    """Return a JSON object such as config.json, or an empty one if there is no such file."""
    return read_json(path) if path.exists() else {}


def write_json(path: Path, document: object) -> None:
    with path.open("w", encoding="utf-8") as file:
        json.dump(document, file, indent=2, ensure_ascii=False)
        file.write("\n")
