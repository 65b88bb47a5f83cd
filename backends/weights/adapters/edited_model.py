"""What an adapter's edits make of each tensor of a base whose experts are as it names them."""

from __future__ import annotations

import re
import threading
from dataclasses import replace
from functools import partial
from typing import Any

from gpudeck.backends.weights.adapters.adapter import Adapter, Edit
from gpudeck.backends.weights.adapters.folded_stack import FoldedStack, UpFactors
from gpudeck.backends.weights.adapters.folded_tensor import (
    FoldedTensor,
    Rows,
    resized_rows,
    stored_rows,
)
from gpudeck.backends.weights.adapters.names import NameMatcher
from gpudeck.backends.weights.adapters.parameters import name_parameters
from gpudeck.backends.weights.dtypes import is_float, main_dtype
from gpudeck.backends.weights.model_config import with_language_settings
from gpudeck.backends.weights.shared_tensors import SharedTensors, find_shared, untying
from gpudeck.backends.weights.tensors import Array, ConfiguredSource, TensorInfo, TensorSource
from gpudeck.backends.weights.tied_embeddings import same_values
from gpudeck.common.errors import UserError

_CONV1D_MODELS = ("gpt2", "openai-gpt", "imagegpt", "decision_transformer")
_CONV1D_LAYERS = ("c_attn", "q_attn", "c_proj", "c_fc")
_PREDICTS_TOKENS = re.compile(r"(lm_head|cls|vocab_(transform|layer_norm|projector))\.")
_CLASSIFIERS = {"SEQ_CLS": "ForSequenceClassification", "TOKEN_CLS": "ForTokenClassification"}


class EditedModel:
    """A base with an adapter's edits applied. Whatever does not fit is a UserError."""

    def __init__(self, base: ConfiguredSource, adapter: Adapter) -> None:
        self._base, self._adapter = base, adapter
        self._recent, self._up_factors = threading.local(), UpFactors(adapter.file)
        self._folded: dict[str, FoldedTensor | FoldedStack] = {}
        self._copies: dict[str, tuple[TensorSource, str]] = {n: (base, n) for n in base.tensors}
        self._classifier = _CLASSIFIERS.get(str(self._adapter.config.get("task_type")))
        self._dtype = main_dtype(base.tensors.values())
        self.tensors = dict(base.tensors)
        self.config: dict[str, Any] = dict(base.config)

        shared = find_shared(base, head=not self._classifier)
        aliases = shared.aliases if shared else {}
        for alias, stored in aliases.items():
            if alias not in self.tensors:
                self.tensors[alias] = self.tensors[stored]._replace(name=alias)
                self._copies[alias] = base, stored
        edits = self._match_edits()
        named = set(edits)
        _share(edits, aliases)
        for name, edit in edits.items():
            self._apply(name, edit, shared)
        if shared:
            self._resize_other_tables(shared, edits)
            self._settle_ties(shared, named)
        if self._classifier:
            self._become_classifier(self._classifier)

    def read(self, name: str, start: int, stop: int) -> Array:
        if name in self._folded:
            return self._folded[name].read(start, stop)
        source, stored = self._copies[name]
        return source.read(stored, start, stop)

    def _match_edits(self) -> dict[str, Edit]:
        names, edits = NameMatcher(self.tensors, self.config), {}

        def find(wanted: str) -> TensorInfo | None:
            return self.tensors.get(names.find(wanted) or "")

        for wanted, edit in name_parameters(self._adapter, self.config, find).items():
            name = names.find(wanted) or (wanted if edit.whole and self._classifier else None)
            if name is None or name in edits:
                raise UserError(
                    f"The adapter in {self._adapter.folder} changes {wanted}, which its base does "
                    "not have under any name known here. Name the model that it was trained on as "
                    "its base. If this is that model, transformers renames or splits the tensor "
                    "as it loads: use PEFT's merge_and_unload."
                )
            edits[name] = edit
        return edits

    def _apply(self, name: str, edit: Edit, shared: SharedTensors | None) -> None:
        known = self.tensors.get(name)
        if saved := edit.whole or edit.beneath:
            info = self._adapter.file.tensors[saved]
            # Only a table of tokens, or of labels, may have gained or lost rows.
            may_resize = self._classifier or (shared and name in shared.tables)
            fixed = slice(1 if may_resize else 0, None)
            if known and known.shape[fixed] != info.shape[fixed]:
                raise UserError(
                    f"The adapter in {self._adapter.folder} does not fit its base: {name} is "
                    f"{list(info.shape)} in one and {list(known.shape)} in the other."
                )
            dtype = known.dtype if known else self._dtype if is_float(info.dtype) else info.dtype
            self.tensors[name] = TensorInfo(name, info.shape, dtype)
            self._copies[name] = self._adapter.file, saved
        if edit.parameter and len(self.tensors[name].shape) == 3:
            stack = FoldedStack(*self._copies[name], self._adapter, edit, self._up_factors)
            self._folded[name] = stack
        elif edit.up or edit.shift or edit.tokens:
            self._fold(name, edit, partial(stored_rows, *self._copies[name]))

    def _fold(self, name: str, edit: Edit, rows: Rows) -> None:
        shape = self.tensors[name].shape
        self._folded[name] = FoldedTensor(
            rows, shape, self._adapter, edit, self._transposed(edit, shape), self._recent
        )

    def _transposed(self, edit: Edit, shape: tuple[int, ...]) -> bool:
        if edit.up is None or edit.parameter or len(shape) != 2:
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

    def _resize_other_tables(self, shared: SharedTensors, edits: dict[str, Edit]) -> None:
        """Resize every token table to a new vocabulary, as PEFT may save only one of them."""
        before = self._base.tensors[shared.embedding].shape[0]
        names = [name for name in self.tensors if name in shared.tables]
        resized = [name for name in names if self.tensors[name].shape[0] != before]
        if not (resized := [name for name in resized if name in edits]):
            return
        size = self.tensors[resized[0]].shape[0]
        for name in names:
            if (info := self.tensors[name]).shape[0] != size:
                self.tensors[name] = info._replace(shape=(size, *info.shape[1:]))
                self._fold(name, edits.get(name, Edit(name)), resized_rows(*self._copies[name]))
        self.config.update(with_language_settings(self.config, {"vocab_size": size}))

    def _settle_ties(self, shared: SharedTensors, named: set[str]) -> None:
        """Store shared tensors once, as the base did, or untie them all if any now differ."""
        touched = {shared.aliases.get(name, name) for name in named}
        added = [alias for alias in shared.aliases if alias not in self._base.tensors]
        pairs = [(alias, stored) for alias, stored in shared.aliases.items() if stored in touched]
        if all(same_values(self, *pair) for pair in pairs):
            for alias in added:
                del self.tensors[alias]
        elif shared.known or (named.issuperset(added) and len(shared.aliases) == 1):
            self.config.update(untying(self.config))
        else:
            raise UserError(
                f"The adapter in {self._adapter.folder} trains {shared.embedding} apart from the "
                "layers that share it, and their names are not known for the model type "
                f"'{self.config.get('model_type')}'. Use it as an adapter, without folding it."
            )

    def _become_classifier(self, suffix: str) -> None:
        classes = self.config.get("architectures") or ()
        names = [re.sub(r"(For[A-Z]\w+|LMHeadModel|Model)$", suffix, name) for name in classes]
        self.config.update({"architectures": names})
        for name in list(filter(_PREDICTS_TOKENS.match, self.tensors)):
            del self.tensors[name]
        for name, info in self.tensors.items():
            labels = name in ("score.weight", "classifier.weight", "classifier.out_proj.weight")
            if labels and len(self.config.get("id2label") or ()) != info.shape[0]:
                ids = {str(index): f"LABEL_{index}" for index in range(info.shape[0])}
                self.config.update(
                    {"id2label": ids, "label2id": {v: int(k) for k, v in ids.items()}}
                )


def _share(edits: dict[str, Edit], aliases: dict[str, str]) -> None:
    """Give tied tables the same matrix and the same trainable tokens. LoRA stays their own."""
    for stored in set(aliases.values()):
        group = [stored, *(alias for alias, source in aliases.items() if source == stored)]
        for theirs in [edits[name] for name in group if name in edits]:
            for name in group:
                ours = edits.get(name, Edit(theirs.module))
                tokens = ours.tokens or (None if ours.whole or ours.up else theirs.tokens)
                # A bias is trained in place, and so under both of its names.
                beneath = theirs.beneath or (theirs.whole if name.endswith("bias") else None)
                edits[name] = replace(ours, beneath=ours.beneath or beneath, tokens=tokens)
