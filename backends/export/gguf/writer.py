"""Streams tensors into a GGUF file. The gguf package quantises all but `q8_0`."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type

from gpudeck.backends.export.gguf.header import ALIGNMENT, Placed, new_header
from gpudeck.backends.export.gguf.layout import EMBEDDING, HEAD, Reader, Tensor
from gpudeck.backends.protocol.events import emit
from gpudeck.backends.weights.dtypes import BFLOAT16, FLOAT16, FLOAT32, cast, convert
from gpudeck.backends.weights.tensors import Array, Span, spans
from gpudeck.backends.weights.thread_pool import NestedThreadPool

_FLOATS = {Type.F32: FLOAT32, Type.F16: FLOAT16, Type.BF16: BFLOAT16}
_Q8_BLOCK = np.dtype([("scale", np.float16), ("values", "V32")])
_ALMOST_HALF = np.nextafter(np.float32(0.5), np.float32(0)).view(np.uint32)


def choose_types(tensors: Sequence[Tensor], quant: str) -> list[Type]:
    """Return the type to store each tensor in: `quant`, or a wider one where it needs that."""
    wanted = Type[quant.upper()]
    head = HEAD if any(tensor.name == HEAD for tensor in tensors) else EMBEDDING

    def type_of(tensor: Tensor) -> Type:
        if len(tensor.shape) == 1 or tensor.name == "position_embd.weight":
            return Type.F32  # llama.cpp adds and scales with these in no other type
        if tensor.shape[-1] % gguf.GGML_QUANT_SIZES[wanted][0]:
            return Type.F16
        # Errors in the head reach the logits undiluted.
        return Type.Q8_0 if tensor.name == head and wanted not in _FLOATS else wanted

    return [type_of(tensor) for tensor in tensors]


def stored_size(tensor: Tensor, kind: Type) -> int:
    """Return the tensor's size in bytes when it is stored as `kind`."""
    values, size = gguf.GGML_QUANT_SIZES[kind]
    return math.prod(tensor.shape) // values * size


def write_gguf(
    path: Path, values: Mapping[str, Any], tensors: Sequence[Tensor], quant: str
) -> None:
    """Write a GGUF file, and report progress as events, in MiB."""
    planned = list(zip(tensors, choose_types(tensors, quant), strict=True))
    placed, total = [], 0
    for tensor, kind in planned:
        placed.append(Placed(tensor.name, tensor.shape, kind, total))
        total += stored_size(tensor, kind)
        total += -total % ALIGNMENT
    file_type = gguf.LlamaFileType["ALL_F32" if quant == "f32" else f"MOSTLY_{quant.upper()}"]
    described = {
        "general.file_type": int(file_type),
        "general.quantization_version": gguf.GGML_QUANT_VERSION,
    }
    with path.open("wb") as file, NestedThreadPool() as pool:
        start = file.write(new_header({**values, **described}, placed))
        file.truncate(start + total)
        for (tensor, kind), place in zip(planned, placed, strict=True):
            write = partial(_write_slice, file.fileno(), start, place, tensor.open())
            pool.map(write, spans(math.prod(tensor.shape), multiple=tensor.multiple))
            done = place.offset + stored_size(tensor, kind)
            emit(step=-(-done >> 20), total=-(-total >> 20))


def _write_slice(descriptor: int, start: int, place: Placed, read: Reader, span: Span) -> None:
    kind = Type(place.kind)
    values, size = gguf.GGML_QUANT_SIZES[kind]
    offset = start + place.offset + span[0] // values * size
    data = _encode(place.name, read, kind, span)
    while data:
        written = os.pwrite(descriptor, data, offset)
        data, offset = data[written:], offset + written


def _encode(name: str, read: Reader, kind: Type, span: Span) -> memoryview:
    if kind == Type.Q8_0:
        return _eight_bits(name, cast(read(*span), FLOAT32)).view(np.uint8).data
    values = convert(read(*span), _FLOATS.get(kind, FLOAT32), name)
    if kind not in _FLOATS:
        convert(np.abs(values).max(keepdims=True), FLOAT16, name)  # a block's scale is a float16
        with np.errstate(over="ignore", invalid="ignore"):  # from blocks that are all but zero
            # As one row, since the package works through sixteen rows at a time.
            values = gguf.quantize(values.reshape(1, -1), kind)
    return values.reshape(-1).view(np.uint8).data


def _eight_bits(name: str, values: Array) -> Array:
    """Return `q8_0` blocks with the bytes that llama.cpp makes, in few passes over the values."""
    # As integers, the magnitudes keep their order, and a NaN is the largest.
    bits = values.view(np.uint32) & np.uint32(0x7FFFFFFF)
    largest = np.maximum.reduceat(bits, np.arange(0, bits.size, 32)).view(np.float32)
    convert(largest.view(np.uint32).max(keepdims=True).view(np.float32), FLOAT16, name)
    scales = largest / np.float32(127)
    with np.errstate(divide="ignore", over="ignore"):
        inverses = 1 / scales
    inverses[np.isinf(inverses)] = 0
    scaled = np.repeat(inverses, 32)
    scaled *= values
    # Adding almost a half with the value's sign, and cutting, rounds ties away from zero.
    np.bitwise_and(scaled.view(np.uint32), np.uint32(0x80000000), out=bits)
    bits |= _ALMOST_HALF
    scaled += bits.view(np.float32)
    blocks = np.empty(scales.size, _Q8_BLOCK)
    blocks["scale"] = scales
    blocks["values"] = scaled.astype(np.int8).view(_Q8_BLOCK["values"])
    return blocks
