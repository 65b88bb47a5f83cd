"""The models of a merge, opened, and seen under the primary model's tensor names."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from gpudeck.backends.merge.recipe import Model
from gpudeck.backends.merge.step import StoredTensor
from gpudeck.backends.merge.tensor_names import translate
from gpudeck.backends.sources.checkpoints import with_runs
from gpudeck.backends.sources.locating import adapter_base, fetch_model, is_adapter
from gpudeck.backends.weights.checkpoint import open_checkpoint
from gpudeck.backends.weights.companion_files import tokenizer_folder
from gpudeck.backends.weights.dtypes import FLOAT32, cast
from gpudeck.backends.weights.tensors import TensorInfo, TensorSource, spans
from gpudeck.backends.weights.tied_embeddings import find_token_tables
from gpudeck.backends.weights.vocabulary import input_embedding
from gpudeck.common.errors import UserError

_MOST_ADAPTERS = 8  # on top of each other; more means that they name each other as bases


class Weights(TensorSource, Protocol):
    """A `TensorSource` with its model's config."""

    config: dict[str, Any]


# From a folder or Hub id: its folder, and its weights unless it is an adapter.
Opener = Callable[[str], tuple[Path, Weights | None]]


class Input(NamedTuple):
    """One opened model of a merge."""

    model: Model
    folders: tuple[Path, ...]  # adapters first, the plain model last
    config: dict[str, Any]
    tensors: dict[str, StoredTensor]

    @property
    def infos(self) -> dict[str, TensorInfo]:
        return {name: stored.info for name, stored in self.tensors.items()}

    @property
    def tokenizer(self) -> Path | None:
        return tokenizer_folder(with_runs(self.folders))


def fetch(name: str) -> tuple[Path, Weights | None]:
    """Download and open a model. This is the `Opener` of a running job."""
    folder = fetch_model(name)
    return folder, None if is_adapter(folder) else open_checkpoint(folder)


def open_inputs(models: Sequence[Model], opener: Opener = fetch) -> dict[Model, Input]:
    """Open the models, under the first one's tensor names.

    A head is stored for all, or for none if all are tied.
    """
    inputs = [_open(model, opener) for model in models]
    inputs[1:] = [_renamed(other, inputs[0]) for other in inputs[1:]]
    _settle_heads(inputs)
    _lend_embeddings(inputs[0], inputs[1:])
    return {entry.model: entry for entry in inputs}


def folders_of(inputs: Mapping[Model, Input]) -> list[Path]:
    """Return every folder that is read, with the bases that only adapters name."""
    return [folder for entry in inputs.values() for folder in entry.folders]


def _open(model: Model, opener: Opener) -> Input:
    folders = []
    if model.adapter:
        folders.append(opener(model.adapter)[0])
        if not is_adapter(folders[0]):
            raise UserError(f"{model.adapter} is not a LoRA adapter, so it cannot follow a '+'.")
    folder, weights = opener(model.name)
    while weights is None:
        folders.append(folder)
        if len(folders) > _MOST_ADAPTERS:
            raise UserError(f"The adapter in {folder} leads back to itself as a base.")
        folder, weights = opener(str(adapter_base(folder)))
    for adapter in reversed(folders):
        from gpudeck.backends.weights.adapters.folded_model import FoldedModel

        weights = FoldedModel(weights, adapter)
    tensors = {
        n: StoredTensor(info, partial(weights.read, n)) for n, info in weights.tensors.items()
    }
    return Input(model, (*folders, folder), dict(weights.config), tensors)


def _renamed(other: Input, primary: Input) -> Input:
    names = translate(other.tensors, primary.tensors)
    return other._replace(
        tensors={
            names[name]: StoredTensor(info._replace(name=names[name]), read)
            for name, (info, read) in other.tensors.items()
        }
    )


def _settle_heads(inputs: list[Input]) -> None:
    found = [
        (entry, tables)
        for entry in inputs
        if (tables := find_token_tables(entry.infos, entry.config))
    ]
    untied = [
        tables.head
        for entry, tables in found
        if not tables.tied or (tables.head in entry.tensors and _differ(entry, *tables[:2]))
    ]
    for entry, tables in found:
        if not untied:
            entry.tensors.pop(tables.head, None)
        elif tables.tied:
            info, read = entry.tensors.pop(tables.head, entry.tensors[tables.embedding])
            entry.tensors[untied[0]] = StoredTensor(info._replace(name=untied[0]), read)
            entry.config["tie_word_embeddings"] = False
            if isinstance(text := entry.config.get("text_config"), dict):
                entry.config["text_config"] = {**text, "tie_word_embeddings": False}


def _lend_embeddings(primary: Input, others: list[Input]) -> None:
    """Give the other models each further name under which the primary one stores its embedding.

    Some formats store a shared embedding under each of its names, and others under one.
    """
    if not (table := input_embedding(primary.infos)):
        return
    for name, (info, _) in primary.tensors.items():
        lacking = [other for other in others if name not in other.tensors]
        if lacking and info.shape == table.shape and not _differ(primary, table.name, name):
            for other in lacking:
                if own := input_embedding(other.infos):
                    other.tensors[name] = other.tensors[own.name]


def _differ(entry: Input, embedding: str, head: str) -> bool:
    """Say whether a model's head has other values than its embedding.

    Training can untie a head without saying so in the config, if only in a few new rows.
    """
    first, second = entry.tensors[embedding], entry.tensors[head]
    return first.info.size != second.info.size or not all(
        np.array_equal(cast(first.read(*span), FLOAT32), cast(second.read(*span), FLOAT32))
        for span in spans(first.info.size)
    )
