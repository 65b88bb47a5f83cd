"""Which values of a slice are kept: as booleans, or on the CPU as bits packed eight to a byte."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from gpudeck.backends.merge.devices import Values
from gpudeck.backends.merge.methods.algebra import scaled
from gpudeck.backends.merge.operands import Operands
from gpudeck.backends.weights.tensors import Array, Span

Mask = Callable[[int, Span, Values], Values]  # from a model's index and a slice of its task vector

_BITS_OF_BYTES = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1)


def as_factors(operands: Operands, kept: Values, delta: Values, factor: float = 1.0) -> Values:
    """Return, for each value of `delta`, `factor` if it is kept and 0 if not."""
    if not _is_packed(kept):
        return scaled(operands.xp.asarray(kept, dtype=delta.dtype), factor)
    table = scaled(_BITS_OF_BYTES.astype(operands.dtype), factor)
    factors = table.take(kept, axis=0, mode="wrap")  # the quickest mode; no byte is out of range
    return operands.device.put(factors.reshape(-1)[: len(delta)])


def cached_mask(operands: Operands, mask: Mask) -> Mask:
    """Wrap a mask so that a second pass reuses as many slices as the tensor's allowance holds."""
    width, models = operands.spans[0][1], len(operands.indices)
    length = -(-width // 8)
    slices = min(len(operands.spans), operands.allowance // (models * length))
    # One block, as many small ones would be strewn between the slices on the heap.
    bits, known = np.empty((slices, models, length), np.uint8), np.zeros((slices, models), bool)

    def recall(index: int, span: Span, delta: Values) -> Values:
        if (number := span[0] // width) >= slices:
            return mask(index, span, delta)
        if known[number, index]:
            return bits[number, index]
        kept = mask(index, span, delta)
        packed = kept if _is_packed(kept) else np.packbits(operands.device.get(kept))
        bits[number, index, : len(packed)], known[number, index] = packed, True
        return kept

    return recall


def random_bits(random: np.random.Generator, count: int, chance: float) -> Array:
    """Return `count` packed bits, each set with this chance, from as few draws as may be.

    AND with a random word halves a chance, and OR halves it and adds a half, so a word for each
    binary digit gives a chance in 256ths. A Poisson number of random positions adds the rest.
    """
    if chance > 0.5:
        return ~random_bits(random, count, 1 - chance)
    whole, rest = divmod(chance * 256, 1)
    words = np.zeros(count // 64 + 1, np.uint64)
    for digit in reversed(f"{int(whole):08b}".rstrip("0")):
        combine = np.bitwise_or if digit == "1" else np.bitwise_and
        combine(words, random.bit_generator.random_raw(len(words)), out=words)
    bits = words.view(np.uint8)[: -(-count // 8)]
    if rest:
        mean = -count * math.log1p(-rest / (256 - whole))
        places = random.integers(count, size=random.poisson(mean))
        np.bitwise_or.at(bits, places >> 3, (0x80 >> (places & 7)).astype(np.uint8))
    return bits


def _is_packed(kept: Values) -> bool:
    return isinstance(kept, np.ndarray) and kept.dtype == np.uint8
