"""The models of a merge, opened, and seen under the primary model's tensor names."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from gpudeck.backends.merge.modules import TEXT, is_language, module_of, optional_part
from gpudeck.backends.merge.recipe import Model
from gpudeck.backends.merge.step import StoredTensor
from gpudeck.backends.merge.tensor_names import main_stack, place, stack_depths, translate
from gpudeck.backends.sources.checkpoints import with_runs
from gpudeck.backends.sources.locating import fetch_model, is_adapter
from gpudeck.backends.sources.unquantised_bases import foldable_base
from gpudeck.backends.weights.checkpoint import open_checkpoint
from gpudeck.backends.weights.companion_files import tokenizer_folder
from gpudeck.backends.weights.dtypes import FLOAT32, cast
from gpudeck.backends.weights.experts import with_experts_as
from gpudeck.backends.weights.model_config import depth_of, language_settings
from gpudeck.backends.weights.sentence_modules import has_weights, modules_home, read_modules
from gpudeck.backends.weights.shared_tensors import untying
from gpudeck.backends.weights.tensors import ConfiguredSource, TensorInfo, TensorSource, spans
from gpudeck.backends.weights.tied_embeddings import find_token_tables
from gpudeck.backends.weights.vocabulary import input_embedding
from gpudeck.common.errors import UserError

_MOST_ADAPTERS = 8  # on top of each other; more means that they name each other as bases


# From a folder or Hub id: its folder, and its weights unless it is an adapter.
Opener = Callable[[str], tuple[Path, ConfiguredSource | None]]
# The same without opening it, for a base that may be quantised.
Locator = Callable[[str], Path]


@dataclass(frozen=True)
class Input:
    """One opened model of a merge."""

    model: Model
    folders: tuple[Path, ...]  # adapters first, the plain model last
    config: dict[str, Any]
    tensors: dict[str, StoredTensor]
    weights: ConfiguredSource  # as they were opened

    @property
    def infos(self) -> dict[str, TensorInfo]:
        return {name: stored.info for name, stored in self.tensors.items()}

    @property
    def tokenizer(self) -> Path | None:
        return tokenizer_folder(with_runs(self.folders))

    @cached_property
    def depths(self) -> dict[str, int]:
        """Count the layers of each stack, without those that follow the last to draft tokens."""
        depths = stack_depths(self.tensors)
        main, declared = self.stack_of(TEXT), depth_of(self.config)
        if main and declared and language_settings(self.config).get("num_nextn_predict_layers"):
            depths[main] = min(depths[main], declared)
        return depths

    @cached_property
    def optional_parts(self) -> set[str | None]:
        return set(map(self.optional_part, self.tensors))

    def depth_of(self, stack: str | None) -> int:
        return self.depths.get(stack or "", 0)

    def module_of(self, name: str) -> str:
        return module_of(name, self.config)

    def stack_of(self, module: str | None) -> str | None:
        """Return the largest stack of layers in a module, or with None in the language model."""
        modules = ((self.module_of(name), info) for name, info in self.infos.items())
        return main_stack(i for m, i in modules if m == module or (not module and is_language(m)))

    def optional_part(self, name: str) -> str | None:
        """Return the part that a tensor is in, if a fine-tune may lack all of that part."""
        if (at := place(name)) and at.layer >= self.depths.get(at.stack, at.layer + 1):
            return "draft layers"
        return optional_part(name, self.config)


def fetch(name: str) -> tuple[Path, ConfiguredSource | None]:
    """Download and open a model. This is the `Opener` of a running job."""
    folder = fetch_model(name)
    return folder, None if is_adapter(folder) else open_checkpoint(folder)


def side_by_side(opened: Sequence[Input]) -> dict[Model, Input]:
    """Return copies of opened models, under the first one's tensor names and layout of experts.

    A head is stored for all, or for none if all are tied.
    """
    primary, *others = (replace(e, config={**e.config}, tensors={**e.tensors}) for e in opened)
    inputs = [primary, *(_renamed(_with_experts_as(other, primary), primary) for other in others)]
    _settle_heads(inputs)
    _lend_embeddings(inputs[0], inputs[1:])
    return {entry.model: entry for entry in inputs}


def folders_of(inputs: Mapping[Model, Input]) -> list[Path]:
    """Return every folder that is read, with the bases that only adapters name."""
    return [folder for entry in inputs.values() for folder in entry.folders]


def open_model(model: Model, opener: Opener, locate: Locator = fetch_model) -> Input:
    """Open one model with its adapters folded in."""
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
        folder, weights = opener(str(foldable_base(folder, locate)))
    for adapter in reversed(folders):
        from gpudeck.backends.weights.adapters.folded_model import FoldedModel

        weights = FoldedModel(weights, adapter)
    tensors = _stored(weights, "")
    if home := modules_home([*folders, folder]):
        for _, path in read_modules(home):
            if has_weights(home / path):
                tensors |= _stored(open_checkpoint(home / path), f"{path}/")
    return Input(model, (*folders, folder), dict(weights.config), tensors, weights)


def _stored(source: TensorSource, subfolder: str) -> dict[str, StoredTensor]:
    """Return a source's tensors. Those of a subfolder have it in their names, like `2_Dense/w`."""
    return {
        subfolder + name: StoredTensor(
            info._replace(name=subfolder + name), partial(source.read, name)
        )
        for name, info in source.tensors.items()
    }


def _with_experts_as(other: Input, primary: Input) -> Input:
    weights = with_experts_as(other.weights, primary.weights)
    modules = {name: t for name, t in other.tensors.items() if name not in other.weights.tensors}
    return replace(other, tensors=_stored(weights, "") | modules, weights=weights)


def _renamed(other: Input, primary: Input) -> Input:
    names = translate(other.tensors, primary.tensors)
    return replace(
        other,
        tensors={
            names[name]: StoredTensor(info._replace(name=names[name]), read)
            for name, (info, read) in other.tensors.items()
        },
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
            entry.config.update(untying(entry.config))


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
