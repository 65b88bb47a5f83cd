"""Streams tensors into safetensors shards, in memory that does not depend on the model."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path

from gpudeck.backends.protocol.events import emit
from gpudeck.backends.weights.dtypes import DType, convert, is_float
from gpudeck.backends.weights.shards import MAX_SHARD_SIZE, write_shards
from gpudeck.backends.weights.tensors import SLICE, Array, Span, TensorInfo, TensorSource, spans
from gpudeck.backends.weights.thread_pool import NestedThreadPool

Reader = Callable[[int, int], Array]


def as_dtype(tensors: Iterable[TensorInfo], dtype: DType | None) -> list[TensorInfo]:
    """Describe the tensors as they will be stored. Integer ones, and all for None, stay as is."""
    return [
        info._replace(dtype=dtype) if dtype is not None and is_float(info.dtype) else info
        for info in tensors
    ]


def write_model(
    source: TensorSource,
    folder: Path,
    *,
    dtype: DType | None = None,
    max_shard_size: int = MAX_SHARD_SIZE,
) -> list[TensorInfo]:
    """Write a source's weights into a folder that exists, and return what was written."""
    tensors = as_dtype(source.tensors.values(), dtype)
    with NestedThreadPool() as pool:
        write_tensors(
            tensors, lambda info: partial(source.read, info.name), folder, pool, max_shard_size
        )
    return tensors


def write_tensors(
    tensors: Sequence[TensorInfo],
    reader_for: Callable[[TensorInfo], Reader],
    folder: Path,
    pool: NestedThreadPool,
    max_shard_size: int = MAX_SHARD_SIZE,
    slice_size: int = SLICE,
) -> None:
    """Fill shards from each tensor's reader, which is asked for whole rows of the last axis.

    Progress is reported as events, in MiB. A NaN or an overflow is a UserError.
    """
    progress = _Progress(sum(info.nbytes for info in tensors))
    with write_shards(folder, tensors, max_shard_size) as writer:
        writer.reserve()

        def write_tensor(info: TensorInfo) -> None:
            read = reader_for(info)

            def write_slice(span: Span) -> None:
                writer.write(info.name, span[0], convert(read(*span), info.dtype, info.name))

            pool.map(write_slice, row_spans(info, slice_size))
            progress.add(info.nbytes)

        pool.map(write_tensor, tensors)


def row_spans(info: TensorInfo, step: int = SLICE) -> list[Span]:
    """Cut a tensor into spans that hold whole rows of its last axis."""
    return spans(info.size, multiple=info.shape[-1] if info.shape else 1, step=step)


class _Progress:
    """Counts the bytes written by all threads, and emits progress a few times a second."""

    def __init__(self, total: int) -> None:
        self._total, self._done, self._due = total, 0, 0.0
        self._lock = threading.Lock()

    def add(self, size: int) -> None:
        with self._lock:
            self._done += size
            if self._done == self._total or time.monotonic() > self._due:
                self._due = time.monotonic() + 0.25
                emit(step=-(-self._done >> 20), total=-(-self._total >> 20))
