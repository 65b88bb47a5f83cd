"""The model to export: its weights with any adapters folded in, and the files around them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from gpudeck.backends.sources.checkpoints import with_runs
from gpudeck.backends.sources.locating import fetch_model, is_adapter
from gpudeck.backends.sources.unquantised_bases import foldable_base
from gpudeck.backends.weights.adapters.folded_model import FoldedModel
from gpudeck.backends.weights.checkpoint import Checkpoint, open_checkpoint
from gpudeck.backends.weights.companion_files import copy_companions, tokenizer_folder
from gpudeck.backends.weights.dtypes import DType, main_dtype
from gpudeck.backends.weights.shared_tensors import untying
from gpudeck.backends.weights.stop_tokens import add_stop_tokens, stop_tokens
from gpudeck.backends.weights.stream import write_model
from gpudeck.backends.weights.tensors import Array
from gpudeck.backends.weights.tied_embeddings import find_token_tables, same_values
from gpudeck.common.errors import UserError


def find_layers(
    name: str, base: str | None, fetch: Callable[[str], Path] = fetch_model
) -> dict[str, Path]:
    """Map each adapter's name to its folder, outermost first, and last the model beneath them."""
    fetch = cache(fetch)
    layers = {name: (folder := fetch(name))}
    if base and not is_adapter(folder):
        raise UserError(f"--base is for an adapter, and {folder} is not one.", key="base")
    while name := base or foldable_base(folder, fetch) or "":
        folder, base = fetch(name), None
        if folder in layers.values():
            raise UserError(f"The adapter {folder} is its own base. Name the real one with --base.")
        layers[name] = folder
    return layers


class Model:
    """The model to export, as a `TensorSource`. Making one reads and checks the headers."""

    def __init__(self, layers: dict[str, Path]) -> None:
        self.layers = layers
        *self.adapters, self.base = layers.values()
        stored = open_checkpoint(self.base)
        weights: Checkpoint | FoldedModel = stored
        if not weights.config:
            raise UserError(
                f"{self.base} has no config.json. Copy it there from the model's base.",
                cause="missing_file",
            )
        for adapter in reversed(self.adapters):
            weights = FoldedModel(weights, adapter)
        self._weights = weights
        self.config = dict(weights.config)
        self.tensors = dict(weights.tensors)
        self.dtype = main_dtype(self.tensors.values())
        self.changed = bool(self.adapters) or stored.dequantised
        self._settle_tie()
        self.folders = with_runs(layers.values())
        self.tokenizer = tokenizer_folder(self.folders)

    def read(self, name: str, start: int, stop: int) -> Array:
        return self._weights.read(name, start, stop)

    def write_companions(self, destination: Path, dtype: DType | None) -> None:
        """Write the config, generation config, tokenizer, chat template and processor."""
        copy_companions(self.folders, destination, dtype=dtype or self.dtype, config=self.config)
        add_stop_tokens(destination, stop_tokens(self.folders))

    @contextmanager
    def as_folder(self, scratch: Path) -> Iterator[Path]:
        """Yield a plain model folder for programs to load, written in `scratch` if need be."""
        if not self.changed and self.tokenizer == self.base:
            yield self.base
            return
        with TemporaryDirectory(dir=scratch) as folder:
            write_model(self, Path(folder))
            self.write_companions(Path(folder), None)
            yield Path(folder)

    def _settle_tie(self) -> None:
        """Drop a stored head that equals the embedding, or else untie it in the config.

        A loader that believes the config would drop a head that was trained apart.
        """
        tables = find_token_tables(self.tensors, self.config)
        if not tables or not tables.tied or tables.head not in self.tensors:
            return
        if same_values(self, tables.embedding, tables.head):
            del self.tensors[tables.head]
        else:
            self.config |= untying(self.config)
            self.changed = True
