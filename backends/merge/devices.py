"""Where the arithmetic runs. Methods use only what numpy and torch spell alike, as `device.xp`."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from gpudeck.backends.weights.dtypes import BFLOAT16, DType, cast
from gpudeck.backends.weights.tensors import SLICE, Array
from gpudeck.common.errors import UserError
from gpudeck.common.units import plural

Values = Any  # a numpy array or a torch tensor


class Device:
    """Computes on the CPU, through numpy."""

    xp: Any = np
    slice_size = SLICE

    def put(self, values: Array, dtype: DType | None = None) -> Values:
        return values if dtype is None else cast(values, dtype)

    def get(self, values: Values) -> Array:
        return np.asarray(values)

    def result(self, values: Values, dtype: DType) -> Array:
        """Return the values for the writer, which rounds to `dtype` if this has not."""
        return np.asarray(values)

    def zero_negatives(self, values: Values) -> None:
        # numpy vectorises the maximum of two arrays, but not of an array and a number.
        np.maximum(
            values, _zeros(values.size.bit_length(), values.dtype)[: values.size], out=values
        )


class TorchDevice(Device):
    """Computes through torch, usually on a GPU."""

    slice_size = 1 << 22  # a kernel launch costs as much as a million values

    def __init__(self, name: str) -> None:
        import torch

        self.xp, self.name = torch, name

    def put(self, values: Array, dtype: DType | None = None) -> Values:
        if values.dtype == BFLOAT16:
            tensor = self.xp.from_numpy(values.view(np.int16)).view(self.xp.bfloat16)
        else:
            tensor = self.xp.from_numpy(values)
        tensor = tensor.to(self.name)
        return tensor if dtype is None else tensor.to(getattr(self.xp, dtype.name))

    def get(self, values: Values) -> Array:
        if values.dtype == self.xp.bfloat16:
            return self.get(values.view(self.xp.int16)).view(BFLOAT16)
        return np.asarray(values.cpu().numpy())

    def result(self, values: Values, dtype: DType) -> Array:
        rounded = values.to(getattr(self.xp, dtype.name))
        return self.get(rounded if rounded.isfinite().all() else values)

    def zero_negatives(self, values: Values) -> None:
        values.clamp_(min=0)


@cache
def _zeros(power: int, dtype: DType) -> Array:
    return np.zeros(1 << power, dtype)


def open_device(name: str) -> Device:
    """Return the device of this name, or raise if the job has no such GPU."""
    if name == "cpu":
        return Device()
    device = TorchDevice(name)
    if int(name.partition(":")[2] or 0) >= (count := device.xp.cuda.device_count()):
        fix = (
            "A job's GPUs are numbered from 0: use --device cuda, and choose one with --gpu-ids."
            if count
            else "Give the job a GPU with --gpus 1, or use --device cpu."
        )
        seen = plural(count, "GPU") if count else "no GPUs"
        raise UserError(f"There is no device {name}: torch sees {seen} here. {fix}", key="device")
    return device
