"""A base and its adapter as one model, which computes what the two did together."""

from __future__ import annotations

from pathlib import Path

from gpudeck.backends.weights.adapters.adapter import Adapter
from gpudeck.backends.weights.adapters.edited_model import EditedModel
from gpudeck.backends.weights.experts import experts_named_in, with_experts_as
from gpudeck.backends.weights.tensors import Array, ConfiguredSource


class FoldedModel:
    """A base with an adapter folded in, which a further adapter can be folded into.

    Whatever does not fit is a UserError.

    Tensors keep the base's names, dtypes and layout of experts. A tied head that the adapter has
    made differ from its embedding becomes a tensor of its own.
    """

    def __init__(self, base: ConfiguredSource, folder: Path) -> None:
        adapter = Adapter(folder)
        self._model: ConfiguredSource
        if any(".experts." in name for name in adapter.edits):
            edited = EditedModel(experts_named_in(base, adapter.edits), adapter)
            self._model = with_experts_as(edited, base)
        else:
            self._model = EditedModel(base, adapter)
        self.tensors, self.config = dict(self._model.tensors), self._model.config

    def read(self, name: str, start: int, stop: int) -> Array:
        return self._model.read(name, start, stop)
