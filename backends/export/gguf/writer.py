"""Streams tensors into a GGUF file. The gguf package writes the header and quantises."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type

from gpudeck.backends.export.gguf.layout import EMBEDDING, HEAD, Reader, Tensor
from gpudeck.backends.protocol.events import emit
from gpudeck.backends.weights.dtypes import BFLOAT16, FLOAT16, FLOAT32, convert
from gpudeck.backends.weights.tensors import Span, spans
from gpudeck.backends.weights.thread_pool import NestedThreadPool

_FLOATS = {Type.F32: FLOAT32, Type.F16: FLOAT16, Type.BF16: BFLOAT16}
_BATCH = 16  # slices that are made side by side before they are written in order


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
    path: Path, architecture: str, values: Mapping[str, Any], tensors: Sequence[Tensor], quant: str
) -> None:
    """Write a GGUF file, and report progress as events, in MiB."""
    planned = list(zip(tensors, choose_types(tensors, quant), strict=True))
    header = gguf.GGUFWriter(path, architecture)
    header.add_file_type(
        gguf.LlamaFileType["ALL_F32" if quant == "f32" else f"MOSTLY_{quant.upper()}"]
    )
    header.add_quantization_version(gguf.GGML_QUANT_VERSION)
    for key, value in values.items():
        if type(value) is int:
            header.add_uint32(key, value)
        elif value != []:
            header.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for tensor, kind in planned:
        header.add_tensor_info(tensor.name, tensor.shape, FLOAT32, stored_size(tensor, kind), kind)
    try:
        header.write_header_to_file()
        header.write_kv_data_to_file()
        header.write_ti_data_to_file()
    finally:
        header.close()

    total, done = sum(stored_size(*entry) for entry in planned), 0
    with path.open("ab") as file, NestedThreadPool() as pool:
        for tensor, kind in planned:
            header.write_padding(file, file.tell())
            encode = partial(_encode, tensor.name, tensor.open(), kind)
            slices = spans(math.prod(tensor.shape), multiple=tensor.multiple)
            for first in range(0, len(slices), _BATCH):
                file.writelines(pool.map(encode, slices[first : first + _BATCH]))
            done += stored_size(tensor, kind)
            emit(step=-(-done >> 20), total=-(-total >> 20))
        header.write_padding(file, file.tell())


def _encode(name: str, read: Reader, kind: Type, span: Span) -> memoryview:
    values = convert(read(*span), _FLOATS.get(kind, FLOAT32), name)
    if kind not in _FLOATS:
        convert(np.abs(values).max(keepdims=True), FLOAT16, name)  # a block's scale is a float16
        with np.errstate(over="ignore", invalid="ignore"):  # from blocks that are all but zero
            # As one row, since the package works through sixteen rows at a time.
            values = gguf.quantize(values.reshape(1, -1), kind)
    return values.reshape(-1).view(np.uint8).data
