"""The best approximation of low rank to a matrix that is read a block of rows at a time.

It is subspace iteration from a random start. Each pass over the rows gives both the present
approximation, with its exact error, and the next subspace.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from gpudeck.backends.weights.dtypes import FLOAT32, FLOAT64
from gpudeck.backends.weights.tensors import Array

_SPARE = 16  # directions beyond the rank, which speed convergence
_SETTLED = 0.004  # the share of the remaining squared error that a pass must remove to go on
_MOST_PASSES = 16
_ROUNDING = 1e-6  # of the matrix's squared norm


class Factors(NamedTuple):
    """`up @ down` approximates a matrix, and holds `kept` of its squared norm, which is `total`."""

    up: Array
    down: Array
    kept: float
    total: float


def approximate(
    blocks: Callable[[], Iterable[Array]], shape: tuple[int, ...], rank: int
) -> Factors:
    """Factor the matrix whose float32 rows `blocks` yields, anew at each call.

    The factors have this rank, with zeros where the matrix has less. If the matrix is not finite,
    neither is `total`.
    """
    rows, columns = shape
    width = min(rank + max(_SPARE, rank // 4), rows, columns)
    up, down = np.zeros((rows, rank), FLOAT32), np.zeros((rank, columns), FLOAT32)
    random = np.random.default_rng(0)
    span, total = np.zeros((width, columns), FLOAT32), 0.0
    with np.errstate(over="ignore", invalid="ignore"):
        for block in blocks():
            total += float(np.vdot(block, block))
            span += random.standard_normal((width, len(block)), FLOAT32) @ block
    if not 0 < total < np.inf:
        return Factors(up, down, 0.0, total)
    kept = 0.0
    for _ in range(_MOST_PASSES):
        basis = np.linalg.qr(span.T)[0]
        span[:], images = 0, []
        for block in blocks():
            images.append(block @ basis)
            span += images[-1].T @ block
        image = np.concatenate(images).astype(FLOAT64)
        squares, directions = np.linalg.eigh(image.T @ image)
        squares, directions = squares[::-1][:rank], directions[:, ::-1][:, :rank]
        before, kept = kept, min(float(squares.sum()), total)
        settled = before > 0 and kept - before <= _SETTLED * (total - kept)
        if settled or total - kept <= _ROUNDING * total:
            break
    # Each factor takes the root of a singular value, so that further training moves both alike.
    roots = np.maximum(squares, 1e-24 * total) ** 0.25
    up[:, : len(roots)] = image @ (directions / roots)
    down[: len(roots)] = (directions * roots).T @ basis.T
    return Factors(up, down, kept, total)
