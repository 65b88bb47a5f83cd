"""A base and its adapter as one model, which computes what the two did together."""

from __future__ import annotations

import re
import threading
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from gpudeck.backends.weights.adapters.adapter import Adapter, Edit
from gpudeck.backends.weights.adapters.folded_tensor import (
    FoldedTensor,
    Rows,
    resized_rows,
    stored_rows,
)
from gpudeck.backends.weights.adapters.names import NameMatcher
from gpudeck.backends.weights.dtypes import is_float, main_dtype
from gpudeck.backends.weights.tensors import Array, TensorInfo, TensorSource
from gpudeck.backends.weights.tied_embeddings import (
    TokenTables,
    find_token_tables,
    same_values,
    text_settings,
)
from gpudeck.common.errors import UserError

_CONV1D_MODELS = ("gpt2", "openai-gpt", "imagegpt", "decision_transformer")
_CONV1D_LAYERS = ("c_attn", "q_attn", "c_proj", "c_fc")
_CLASSIFIERS = {"SEQ_CLS": "ForSequenceClassification", "TOKEN_CLS": "ForTokenClassification"}


class FoldableModel(TensorSource, Protocol):
    """A `TensorSource` with a config, which an adapter can be folded into."""

    @property
    def config(self) -> Mapping[str, Any]: ...


class FoldedModel:
    """A base with an adapter folded in, which a further adapter can be folded into.

    Whatever does not fit is a UserError.

    Tensors keep the base's names and dtypes. A tied head that the adapter has made differ from
    its embedding becomes a tensor of its own.
    """

    def __init__(self, base: FoldableModel, folder: Path) -> None:
        self._base, self._adapter = base, Adapter(folder)
        self._recent = threading.local()
        self._folded: dict[str, FoldedTensor] = {}
        self._copies: dict[str, tuple[TensorSource, str]] = {n: (base, n) for n in base.tensors}
        self._classifier = _CLASSIFIERS.get(str(self._adapter.config.get("task_type")))
        self._dtype = main_dtype(base.tensors.values())
        self.tensors = dict(base.tensors)
        self.config: dict[str, Any] = dict(base.config)

        tables = None if self._classifier else find_token_tables(base.tensors, base.config)
        if tables and tables.head not in self.tensors:
            self.tensors[tables.head] = self.tensors[tables.embedding]._replace(name=tables.head)
            self._copies[tables.head] = base, tables.embedding
        edits = self._match_edits()
        if tables and tables.tied:
            _share(edits, tables)
        for name, edit in edits.items():
            self._apply(name, edit, tables)
        if tables:
            self._resize_other_table(tables, edits)
            self._settle_tie(tables, touched=tables.embedding in edits)
        if self._classifier:
            self._become_classifier(self._classifier)

    def read(self, name: str, start: int, stop: int) -> Array:
        if name in self._folded:
            return self._folded[name].read(start, stop)
        source, stored = self._copies[name]
        return source.read(stored, start, stop)

    def _match_edits(self) -> dict[str, Edit]:
        names, edits = NameMatcher(self.tensors), {}
        for wanted, edit in self._adapter.edits.items():
            name = names.find(wanted) or (wanted if edit.whole and self._classifier else None)
            if name is None or name in edits:
                raise UserError(
                    f"The adapter in {self._adapter.folder} changes {wanted}, which its base does "
                    "not have. Name the model that it was trained on as its base."
                )
            edits[name] = edit
        return edits

    def _apply(self, name: str, edit: Edit, tables: TokenTables | None) -> None:
        known = self.tensors.get(name)
        if saved := edit.whole or edit.beneath:
            info = self._adapter.file.tensors[saved]
            # Only a table of tokens, or of labels, may have gained or lost rows.
            may_resize = self._classifier or (tables and tables.has(name))
            fixed = slice(1 if may_resize else 0, None)
            if known and known.shape[fixed] != info.shape[fixed]:
                raise UserError(
                    f"The adapter in {self._adapter.folder} does not fit its base: {name} is "
                    f"{list(info.shape)} in one and {list(known.shape)} in the other."
                )
            dtype = known.dtype if known else self._dtype if is_float(info.dtype) else info.dtype
            self.tensors[name] = TensorInfo(name, info.shape, dtype)
            self._copies[name] = self._adapter.file, saved
        if edit.up or edit.shift or edit.tokens:
            self._fold(name, edit, partial(stored_rows, *self._copies[name]))

    def _fold(self, name: str, edit: Edit, rows: Rows) -> None:
        shape = self.tensors[name].shape
        self._folded[name] = FoldedTensor(
            rows, shape, self._adapter, edit, self._transposed(edit, shape), self._recent
        )

    def _transposed(self, edit: Edit, shape: tuple[int, ...]) -> bool:
        if edit.up is None or len(shape) != 2:
            return False
        if edit.up.endswith("lora_embedding_B"):
            return True
        # PEFT saves fan_in_fan_out as the last adapted layer had it, so the flag is only a hint.
        hinted = self._adapter.config.get("fan_in_fan_out")
        conv1d = hinted or self.config.get("model_type") in _CONV1D_MODELS
        if shape[0] == shape[1]:
            return bool(conv1d) and edit.module.endswith(_CONV1D_LAYERS)
        outputs = self._adapter.file.tensors[edit.up].shape[:1]
        return outputs != shape[:1] and (bool(conv1d) or edit.module.endswith(_CONV1D_LAYERS))

    def _resize_other_table(self, tables: TokenTables, edits: Mapping[str, Edit]) -> None:
        """Resize every token table to a new vocabulary, as PEFT may save only one of them."""
        before = self._base.tensors[tables.embedding].shape[0]
        names = [name for name in self.tensors if tables.has(name)]
        resized = [name for name in names if self.tensors[name].shape[0] != before]
        if not (resized := [name for name in resized if name in edits]):
            return
        size = self.tensors[resized[0]].shape[0]
        for name in names:
            if (info := self.tensors[name]).shape[0] != size:
                self.tensors[name] = info._replace(shape=(size, *info.shape[1:]))
                self._fold(name, edits.get(name, Edit(name)), resized_rows(*self._copies[name]))
        self.config.update(text_settings(self.config, vocab_size=size))

    def _settle_tie(self, tables: TokenTables, *, touched: bool) -> None:
        if not tables.tied:
            return
        if not touched or same_values(self, tables.embedding, tables.head):
            if tables.head not in self._base.tensors:
                del self.tensors[tables.head]
        elif tables.embedding.endswith("shared.weight"):
            raise UserError(
                f"The adapter in {self._adapter.folder} trains apart the embeddings that an "
                "encoder and a decoder share. Use it as an adapter, without folding it."
            )
        else:
            self.config.update(text_settings(self.config, tie_word_embeddings=False))

    def _become_classifier(self, suffix: str) -> None:
        classes = self.config.get("architectures") or ()
        names = [re.sub(r"(For[A-Z]\w+|LMHeadModel|Model)$", suffix, name) for name in classes]
        self.config.update({"architectures": names})
        for name, info in self.tensors.items():
            labels = name in ("score.weight", "classifier.weight", "classifier.out_proj.weight")
            if labels and len(self.config.get("id2label") or ()) != info.shape[0]:
                ids = {str(index): f"LABEL_{index}" for index in range(info.shape[0])}
                self.config.update(
                    {"id2label": ids, "label2id": {v: int(k) for k, v in ids.items()}}
                )


def _share(edits: dict[str, Edit], tables: TokenTables) -> None:
    """Give tied tables the same matrix and the same trainable tokens. LoRA stays their own."""
    for name, other in ((tables.embedding, tables.head), (tables.head, tables.embedding)):
        if theirs := edits.get(other):
            ours = edits.get(name, Edit(theirs.module))
            tokens = ours.tokens or (None if ours.whole or ours.up else theirs.tokens)
            edits[name] = replace(ours, beneath=ours.beneath or theirs.beneath, tokens=tokens)
