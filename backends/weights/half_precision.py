"""bfloat16 and float16 to and from float32, by integer operations that numpy vectorises.

numpy has no bfloat16 and converts float16 one value at a time, which would be most of a merge's
work. These give the same bits as torch for finite values in range; `dtypes.cast` handles the rest.
Arrays are 1-D, contiguous and not empty, and the machine is little-endian, as safetensors is.
"""

from __future__ import annotations

import numpy as np

from gpudeck.backends.weights.tensors import Array

_FLOAT16_SMALLEST_NORMAL = 113 << 23  # 2**-14, as float32 bits


def widen_bfloat16(values: Array) -> Array:
    # Words stored two bytes late put each value in a top half, and zeros in the next bottom one.
    halves = np.empty(2 * values.size + 2, np.uint16)
    halves[0] = 0
    halves[1:-1].view(np.uint32)[:] = values.view(np.uint16)
    return halves[:-2].view(np.float32)


def round_bfloat16(values: Array) -> Array:
    """Return the bits of the nearest bfloat16 values. It overwrites `values`."""
    bits, halves = values.view(np.uint32), values.view(np.uint16)
    bits += 0x8000  # rounds ties up, and leaves them with a bottom half of 0
    rounded = np.empty(values.size, np.uint16)
    rounded[:-1], rounded[-1] = halves[1:-1].view(np.uint32), halves[-1]
    # As one word, a value's two flags clear the last bit of a tie, and a bit of a top half of 0.
    flags = (halves == 0).view(np.uint16)
    rounded &= np.invert(flags, out=flags)
    return rounded


def widen_float16(values: Array) -> Array:
    bits = values.view(np.int16).astype(np.int32).view(np.uint32)
    bits <<= 13
    bits &= 0x8FFFE000
    wide = bits.view(np.float32)
    wide *= 2.0**112  # moves the exponent's bias, and normalises subnormals
    return wide


def round_float16(values: Array) -> Array:
    """Return the bits of the nearest float16 values."""
    bits = values.view(np.uint32)
    # Adding 2**13 times a value's own power of two has the FPU round off the last 13 bits.
    offset = bits & 0x7F800000
    offset.clip(np.uint32(_FLOAT16_SMALLEST_NORMAL), np.uint32(0x7F800000), out=offset)
    offset += 13 << 23
    total = np.abs(values)
    total += offset.view(np.float32)
    offset >>= 13
    offset += total.view(np.uint32)
    half = offset.astype(np.uint16)
    half -= ((_FLOAT16_SMALLEST_NORMAL + (13 << 23)) >> 13) & 0xFFFF
    sign = np.signbit(values).astype(np.uint16)
    sign *= 0x8000
    half |= sign
    return half
