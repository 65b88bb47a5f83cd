"""Writes safetensors shards a slice at a time, which the safetensors package cannot do."""

from __future__ import annotations

import ctypes
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from gpudeck.backends.weights.dtypes import STORED
from gpudeck.backends.weights.tensors import Array, TensorInfo

MAX_SHARD_SIZE = 5 * 10**9

_CODES = {dtype: code for code, dtype in STORED.items()}
_ENTRY_BYTES = 128  # a header entry without its name and shape, and its share of the preamble


def plan_shards(
    tensors: Sequence[TensorInfo], max_size: int = MAX_SHARD_SIZE
) -> dict[str, list[TensorInfo]]:
    """Map each shard's name to its tensors. Only a tensor too large alone exceeds `max_size`."""
    shards: list[list[TensorInfo]] = [[]]
    used = 0
    for info in tensors:
        size = info.nbytes + len(json.dumps([info.name, info.shape])) + _ENTRY_BYTES
        if shards[-1] and used + size > max_size:
            shards.append([])
            used = 0
        shards[-1].append(info)
        used += size
    if len(shards) == 1:
        return {"model.safetensors": shards[0]}
    return {f"model-{n:05}-of-{len(shards):05}.safetensors": s for n, s in enumerate(shards, 1)}


class ShardWriter:
    """Fills the files of `write_shards`. Slices may come in any order, from any thread."""

    def __init__(self) -> None:
        self._places: dict[str, tuple[int, int, TensorInfo]] = {}
        self._sizes: dict[int, int] = {}

    def begin(self, fd: int, tensors: Sequence[TensorInfo]) -> None:
        """Write one file's header."""
        header: dict[str, object] = {"__metadata__": {"format": "pt"}}
        starts, end = [], 0
        # The format allows no gaps, so only the widest dtypes first keeps every tensor aligned.
        for info in sorted(tensors, key=lambda info: -info.dtype.itemsize):
            offsets = [end, end := end + info.nbytes]
            code = _CODES[info.dtype]
            header[info.name] = {"dtype": code, "shape": info.shape, "data_offsets": offsets}
            starts.append((offsets[0], info))
        text = json.dumps(header, separators=(",", ":")).encode()
        text += b" " * (-len(text) % 8)
        _write_at(fd, memoryview(len(text).to_bytes(8, "little") + text), 0)
        for start, info in starts:
            self._places[info.name] = fd, 8 + len(text) + start, info
        self._sizes[fd] = 8 + len(text) + end

    def reserve(self) -> None:
        """Allocate each file at once, which spares the file system doing so for every page.

        A refusal is harmless. os.posix_fallocate would answer one by writing to every block.
        """
        if allocate := getattr(ctypes.CDLL(None), "fallocate", None):
            for fd, size in self._sizes.items():
                allocate(fd, 0, ctypes.c_long(0), ctypes.c_long(size))

    def write(self, name: str, start: int, values: Array) -> None:
        """Store values, already of the tensor's dtype, from flat index `start` on."""
        fd, offset, info = self._places[name]
        if values.dtype != info.dtype or start + values.size > info.size:
            raise ValueError(f"{values.size} {values.dtype} values at {start} do not fit {info}")
        data = np.ascontiguousarray(values).reshape(-1).view(np.uint8).data
        _write_at(fd, data, offset + start * info.dtype.itemsize)


@contextmanager
def write_shards(
    folder: Path, tensors: Sequence[TensorInfo], max_size: int = MAX_SHARD_SIZE
) -> Iterator[ShardWriter]:
    """Create the files for these tensors in a folder that exists; the caller fills them all.

    One shard is `model.safetensors`; several get an index.
    """
    shards, writer = plan_shards(tensors, max_size), ShardWriter()
    with ExitStack() as files:
        for name, infos in shards.items():
            writer.begin(files.enter_context(open(folder / name, "wb")).fileno(), infos)
        yield writer
    if len(shards) > 1:
        index = {
            "metadata": {"total_size": sum(info.nbytes for info in tensors)},
            "weight_map": {info.name: name for name, infos in shards.items() for info in infos},
        }
        (folder / "model.safetensors.index.json").write_text(json.dumps(index, indent=2) + "\n")


def _write_at(fd: int, data: memoryview, offset: int) -> None:
    while data:
        count = os.pwrite(fd, data, offset)
        data, offset = data[count:], offset + count
