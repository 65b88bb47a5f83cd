"""Finds a language model's embedding and head, and whether they are one tensor."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from gpudeck.backends.weights.dtypes import FLOAT32, cast
from gpudeck.backends.weights.model_config import generates
from gpudeck.backends.weights.tensors import TensorInfo, TensorSource, spans
from gpudeck.backends.weights.vocabulary import input_embedding

_HEADS = {"gpt_neox": "embed_out.weight", "whisper": "proj_out.weight"}


class TokenTables(NamedTuple):
    """The two tensors with a row per token. A tied head is usually not stored."""

    embedding: str
    head: str
    tied: bool

    def has(self, name: str) -> bool:
        return name in (self.embedding, self.head, self.head.removesuffix("weight") + "bias")


def find_token_tables(
    tensors: Mapping[str, TensorInfo], config: Mapping[str, Any]
) -> TokenTables | None:
    """Name a model's embedding and head. Return None for an encoder or a classifier."""
    embedding = input_embedding(tensors)
    if embedding is None or not generates(config, if_unnamed=True):
        return None
    usual = _HEADS.get(str(config.get("model_type")), "lm_head.weight")
    stored = next((name for name in tensors if name.endswith((usual, "lm_head.weight"))), None)
    outer = embedding.name.partition("model.embed_tokens")[0]
    head = stored or (outer if outer == "language_model." else "") + usual
    return TokenTables(
        embedding.name, head, not stored or config.get("tie_word_embeddings") is True
    )


def same_values(source: TensorSource, first: str, second: str) -> bool:
    """Say whether two tensors are equal but for float32's rounding."""
    info = source.tensors[first]
    if info.shape != source.tensors[second].shape:
        return False
    for span in spans(info.size, multiple=info.row_size):
        a, b = (cast(source.read(name, *span), FLOAT32) for name in (first, second))
        if not np.array_equal(a, b) and not np.abs(a - b).max() <= 1e-6 * np.abs(a).max():
            return False
    return True
