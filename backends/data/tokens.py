"""Encodes a whole data set in memory, and makes batches of it, for scoring and calibrating."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from gpudeck.backends.data.encoder import IGNORED, Encoded, Encoder
from gpudeck.backends.data.examples import read_examples
from gpudeck.backends.data.source import DataSource
from gpudeck.common.errors import UserError
from gpudeck.common.units import plural


class Truncation(NamedTuple):
    """How much was cut from the examples to fit the length limit."""

    examples: int  # those that were longer than the limit, kept or not
    tokens: int  # those beyond it that would have been scored


def encode_all(
    tokenizer: Any, source: DataSource, *, max_length: int | None, limit: int | None = None
) -> list[Encoded]:
    """Return the examples of `encode_and_count`."""
    return encode_and_count(tokenizer, source, max_length=max_length, limit=limit)[0]


def encode_and_count(
    tokenizer: Any, source: DataSource, *, max_length: int | None, limit: int | None = None
) -> tuple[list[Encoded], Truncation]:
    """Encode the first `limit` examples, cut to `max_length`, and say and return what was cut.

    An example that is left with nothing to score is left out.
    """
    encoder, latest = Encoder(tokenizer), []
    kept, lost = [], []
    # Encoding is the check, so that a row that the template cannot hold is a bad row.
    for _ in read_examples(source, limit, lambda example: latest.append(encoder.labelled(example))):
        ids, labels = latest[-1]
        latest.clear()
        if max_length and len(ids) > max_length:
            lost.append(sum(label != IGNORED for label in labels[max_length:]))
        if any(label != IGNORED for label in labels[1:max_length]):
            kept.append(Encoded(ids[:max_length], labels[:max_length]))
    if not kept:
        raise UserError(
            f"{source.name}: no example has a token to score within its first {max_length}. "
            "Raise --max-length."
        )
    if lost:
        print(
            f"{source.name}: cut {plural(len(lost), 'example')} to {max_length} tokens, "
            f"which leaves out {plural(sum(lost), 'token')}.",
            file=sys.stderr,
        )
    return kept, Truncation(len(lost), sum(lost))


def batches(examples: Sequence[Encoded], size: int) -> Iterator[dict[str, Any]]:
    """Yield tensors of `size` examples at a time, in order, padded on the right."""
    import torch

    def padded(rows: list[list[int]], value: int) -> Any:
        width = max(map(len, rows))
        return torch.tensor([row + [value] * (width - len(row)) for row in rows])

    for start in range(0, len(examples), size):
        chunk = examples[start : start + size]
        yield {
            "input_ids": padded([example.input_ids for example in chunk], 0),
            "attention_mask": padded([[1] * len(example.input_ids) for example in chunk], 0),
            "labels": padded([example.labels for example in chunk], IGNORED),
        }
