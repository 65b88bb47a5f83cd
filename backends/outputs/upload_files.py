"""Chooses what an upload sends, and takes this machine's paths out of it."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from gpudeck.backends.outputs.file_stamps import files_in
from gpudeck.backends.outputs.manifest import read_record, written_files
from gpudeck.backends.sources.checkpoints import best_checkpoint, is_weights_file
from gpudeck.backends.sources.locating import hub_id
from gpudeck.backends.weights.json_files import read_json
from gpudeck.common.errors import UserError
from gpudeck.common.redaction import redacted

# A run's working files: large, and full of local paths.
_STAYS_HERE = (".", "checkpoint-", "runs/", "wandb/", "training_args.bin", "trainer_state.json")
_TOKENS = ("token", "use_auth_token")


def card_beside(file: Path) -> Path:
    """Return where the card of a one-file output goes."""
    return file.with_name(f"{file.name}.md")


def projector_beside(file: Path) -> Path:
    """Return where the image or audio encoder of a GGUF file goes."""
    return file.with_name(f"mmproj-{file.name}")


def files_to_send(output: Path) -> dict[str, Path]:
    """Return the files that the job wrote, by their names in the repository.

    Of a training folder, the weights are those of the best checkpoint.
    """
    if not output.is_dir():
        files = {output.name: output, "README.md": card_beside(output)}
        if (projector := projector_beside(output)).name in read_record(output).get("beside", ()):
            files[projector.name] = projector
    else:
        names = written_files(output) if "written" in read_record(output) else files_in(output)
        files = {name: output / name for name in names if not name.startswith(_STAYS_HERE)}
        if best := best_checkpoint(output):
            files = {name: path for name, path in files.items() if not is_weights_file(name)}
            ours = written_files(best[0]) or os.listdir(best[0])
            files |= {name: best[0] / name for name in ours if is_weights_file(name)}
    return {name: path for name, path in files.items() if path.is_file()}


def content_to_send(path: Path) -> Path | bytes:
    """Return the file, or for a config that holds a local path or a token, a copy without them."""
    if path.name.endswith("config.json"):
        with suppress(UserError):
            if (clean := _cleaned(config := read_json(path))) != config:
                return json.dumps(clean, indent=2).encode() + b"\n"
    return path


def _cleaned(value: Any, key: str = "") -> Any:
    if isinstance(value, dict):
        tokens = [k for k in _TOKENS if str(value.get(k)).startswith("hf_")]
        return {k: _cleaned(item, k) for k, item in value.items() if k not in tokens}
    if not value or not isinstance(value, str) or not key.endswith(("_path", "_file", "_dir")):
        return value
    if hub_id(value) and not os.path.exists(value):
        return value
    # A bare name would be taken for the Hub's model of that name, which may be another.
    return f"./{redacted(os.path.abspath(value))}" if key.startswith("base_") else redacted(value)
