"""Exports sharded safetensors in one dtype."""

from __future__ import annotations

import re
import sys
from pathlib import Path

from gpudeck.backends.export.declared_options import ExportOptions
from gpudeck.backends.export.model import Model
from gpudeck.backends.weights.dtypes import FLOATS
from gpudeck.backends.weights.stream import as_dtype, write_model
from gpudeck.backends.weights.vocabulary import input_embedding
from gpudeck.common.errors import UserError


class SafetensorsExporter:
    """An `Exporter` that streams the weights into safetensors shards."""

    scratch_size = 0

    def __init__(self, model: Model, options: ExportOptions) -> None:
        self._model, self._max_shard_size = model, options.max_shard_size
        self._dtype = FLOATS[options.dtype] if options.dtype else None
        self.precision = options.dtype or model.dtype.name
        self.facts = {"format": "safetensors", "dtype": self.precision}
        self.size = sum(info.nbytes for info in as_dtype(model.tensors.values(), self._dtype))
        self.tags: list[str] = []
        _check_added_tokens(model)

    def write(self, folder: Path, scratch: Path) -> Path:
        write_model(self._model, folder, dtype=self._dtype, max_shard_size=self._max_shard_size)
        self._model.write_companions(folder, self._dtype)
        return folder


def _check_added_tokens(model: Model) -> None:
    embedding = input_embedding(model.tensors)
    if model.tokenizer is None:
        print("The model has no tokenizer, so the export has none.", file=sys.stderr)
    elif embedding and (highest := _highest_added(model.tokenizer)) >= embedding.shape[0]:
        problem = (
            f"The tokenizer in {model.tokenizer} has ids up to {highest}, but {embedding.name} "
            f"has only {embedding.shape[0]} rows."
        )
        if model.adapters and highest > _highest_added(model.base):
            raise UserError(f"{problem} Save the adapter with save_embedding_layers=True.")
        print(problem, file=sys.stderr)  # some models are published so, and work


def _highest_added(folder: Path) -> int:
    """Return the highest id of an added token, or -1, from the start of tokenizer.json.

    Added tokens open the file. Parsing all of a large one takes more memory than the export.
    """
    if not (path := folder / "tokenizer.json").exists():
        return -1
    with path.open("rb") as file:
        return max(map(int, re.findall(rb'\{\s*"id":\s*(\d+)', file.read(4 << 20))), default=-1)
