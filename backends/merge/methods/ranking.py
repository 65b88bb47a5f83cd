"""The k-th largest magnitude of a tensor, exactly, in two passes and with no sort.

Magnitudes order as their bits do. One pass counts a sample by its upper bits, which shows the few
buckets where the k-th should be. The next counts the values above those buckets, and the distinct
values within them. If the sample misled, both are repeated with every value as the sample.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gpudeck.backends.merge.devices import Values
from gpudeck.backends.merge.operands import Operands
from gpudeck.backends.weights.tensors import Array, Span

_LOW_BITS = 15
_BUCKETS = 1 << (31 - _LOW_BITS)
_STRIDE = 31  # a prime, so that the sample falls in every column
_DEVIATIONS = 4  # of the sample's error, on each side

Scores = Callable[[Span], Iterable[Values]]  # a slice of each of several tensors, to overwrite


class Cut(NamedTuple):
    """Parts the k largest values from the rest. Of equal values, the earlier are the larger."""

    threshold: float
    start: int  # of the slice in which values equal to the threshold stop being kept
    equal: int  # how many of that slice's are kept

    def above(self, operands: Operands, span: Span, scores: Values) -> Values:
        """Mark which of a slice's magnitudes are among the k."""
        xp = operands.xp
        scores = xp.asarray(scores, dtype=xp.float32)
        if span[0] != self.start:
            return scores >= self.threshold if span[0] < self.start else scores > self.threshold
        kept = scores > self.threshold
        kept[xp.argwhere(scores == self.threshold)[: self.equal, 0]] = True
        return kept


class _Tally(NamedTuple):
    """One slice's magnitudes, against a range of buckets."""

    above: int
    values: Array  # the distinct ones within, as bits
    counts: Array


def cuts(operands: Operands, scores: Scores, wanted: Sequence[Sequence[int]]) -> list[list[Cut]]:
    """Return, for each tensor of `scores`, a cut after each of its wanted counts."""
    try:
        return _cuts(operands, scores, wanted, _STRIDE)
    except _SampleMisled:
        return _cuts(operands, scores, wanted, 1)


class _SampleMisled(Exception):
    """The k-th value is not where the sample put it."""


def _cuts(
    operands: Operands, scores: Scores, wanted: Sequence[Sequence[int]], stride: int
) -> list[list[Cut]]:
    xp, get = operands.xp, operands.device.get
    histograms, lock = np.zeros((len(wanted), _BUCKETS), np.int64), threading.Lock()

    def bits(span: Span) -> Iterator[Values]:
        return (xp.asarray(found, dtype=xp.float32).view(xp.int32) for found in scores(span))

    def sample(span: Span) -> None:
        for histogram, values in zip(histograms, bits(span), strict=True):
            buckets = (get(values[-span[0] % stride :: stride]) >> _LOW_BITS) & (_BUCKETS - 1)
            with lock:
                np.add.at(histogram, buckets, 1)

    operands.scan(sample)
    ranges = [
        [_likely_buckets(histogram, rank, operands.size) for rank in ranks]
        for histogram, ranks in zip(histograms, wanted, strict=True)
    ]

    def tally(magnitudes: Values, buckets: range) -> _Tally:
        above = magnitudes > (buckets.stop << _LOW_BITS) - 1
        within = magnitudes >= buckets.start << _LOW_BITS
        within ^= above
        values, counts = np.unique(get(magnitudes[xp.where(within)]), return_counts=True)
        return _Tally(int(xp.count_nonzero(above)), values, counts.astype(np.int32))

    def inspect(span: Span) -> list[list[_Tally]]:
        tallies = []
        for values, own in zip(bits(span), ranges, strict=True):
            values &= 0x7FFFFFFF
            tallies.append([tally(values, buckets) for buckets in own])
        return tallies

    found = operands.scan(inspect)
    return [
        [
            _cut(operands.spans, [part[i][j] for part in found], ranges[i][j], rank)
            for j, rank in enumerate(ranks)
        ]
        for i, ranks in enumerate(wanted)
    ]


def _likely_buckets(sample: Array, rank: int, size: int) -> range:
    """Return the buckets that should hold the rank-th largest of `size` values.

    They do for certain if the sample is all of them.
    """
    above = np.cumsum(sample[::-1])
    count = int(above[-1])
    expected = rank * count / size
    error = _DEVIATIONS * (math.sqrt(expected * (1 - rank / size)) + 1) if count < size else 0
    high, low = _BUCKETS - 1 - np.searchsorted(above, [expected - error, expected + error])
    return range(max(int(low), 0), int(high) + 1)


def _locate(histogram: Array, rank: int) -> tuple[int, int]:
    """Return the bucket of the rank-th largest value, and its rank within that bucket."""
    above = np.cumsum(histogram[::-1])
    index = int(np.searchsorted(above, rank))
    bucket = len(histogram) - 1 - index
    return bucket, rank - int(above[index] - histogram[bucket])


def _cut(spans: list[Span], tallies: list[_Tally], buckets: range, rank: int) -> Cut:
    if not rank:
        return Cut(math.inf, 0, 0)
    upper, lower = np.zeros(len(buckets), np.int64), np.zeros(1 << _LOW_BITS, np.int64)
    for above, values, counts in tallies:
        np.add.at(upper, (values >> _LOW_BITS) - buckets.start, counts.astype(np.int64))
        rank -= above
    if not 0 < rank <= upper.sum():
        raise _SampleMisled
    index, rank = _locate(upper, rank)
    first = buckets[index] << _LOW_BITS
    for _, values, counts in tallies:
        inside = values >> _LOW_BITS == buckets[index]
        lower[values[inside] - first] += counts[inside]
    low, rank = _locate(lower, rank)
    equal = np.array([counts[values == first + low].sum() for _, values, counts in tallies])
    index = int(np.searchsorted(equal.cumsum(), rank))
    threshold = float(np.int32(first + low).view(np.float32))
    return Cut(threshold, spans[index][0], rank - int(equal[:index].sum()))
