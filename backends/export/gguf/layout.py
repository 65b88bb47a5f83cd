"""A model's tensors under llama.cpp's names, with their rows in the order that it expects."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import gguf
import numpy as np

from gpudeck.backends.export.gguf.known_settings import Unsupported
from gpudeck.backends.export.gguf.settings import Settings
from gpudeck.backends.weights.tensors import Array, TensorSource, read_tensor
from gpudeck.common.errors import UserError

Reader = Callable[[int, int], Array]

EMBEDDING, HEAD = "token_embd.weight", "output.weight"
_PREFIXES = ("", "model.", "gpt_neox.")  # a model saved without its head has none


class Tensor(NamedTuple):
    """One tensor of a GGUF file, with a way to read its values."""

    name: str
    shape: tuple[int, ...]
    open: Callable[[], Reader]
    multiple: int  # a reader's slices start and end at multiples of this many values


def lay_out(model: TensorSource, settings: Settings, *, tied: bool | None) -> list[Tensor]:
    """Return the model's tensors as llama.cpp names and orders them. `tied` is as in its config."""
    family, layers = settings.architecture, settings.values["block_count"]
    kind = next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == family)
    names = gguf.get_tensor_name_map(kind, layers)
    tensors: dict[str, Tensor] = {}
    for stored in model.tensors:
        found = (names.get_name(prefix + stored, (".weight", ".bias")) for prefix in _PREFIXES)
        if (name := next(filter(None, found), None)) is None or name in tensors:
            raise Unsupported(
                f"GGUF export has no place for the tensor {stored} in a {family} model. "
                "It supports causal language models, not classifiers or other heads."
            )
        tensors[name] = _arrange(model, stored, name, settings)
    if EMBEDDING not in tensors:
        raise Unsupported("GGUF export found no token embeddings in the model.")
    if f"blk.{layers - 1}.attn_norm.weight" not in tensors:
        raise UserError(f"The model's config.json gives it {layers} layers, and it has fewer.")
    if tied is False and HEAD not in tensors:  # llama.cpp would take the embedding for it
        raise UserError(
            "The model has no head, and its config.json says that the head is not its embedding. "
            "Save it as a causal language model, or correct tie_word_embeddings."
        )
    if family == "gptneox" and HEAD not in tensors:  # the one family that llama.cpp cannot tie
        tensors[HEAD] = tensors[EMBEDDING]._replace(name=HEAD)
    if (factors := settings.rope_factors) is not None:
        name = "rope_freqs.weight"
        tensors[name] = Tensor(name, factors.shape, partial(_from_memory, lambda: factors), 1)
    return list(tensors.values())


def _arrange(model: TensorSource, stored: str, name: str, settings: Settings) -> Tensor:
    info, family, part = model.tensors[stored], settings.architecture, name.split(".")[-2]
    plain, head = partial(model.read, stored), settings.head_size * info.row_size
    read: Reader
    if family == "gpt2" and name.startswith("blk.") and len(info.shape) == 2:
        # Stored input by output. No GPT-2 has a matrix too large to turn in memory.
        turned = partial(_from_memory, lambda: read_tensor(model, stored).T)
        return Tensor(name, info.shape[::-1], turned, info.shape[0])
    if family in ("llama", "smollm3") and part in ("attn_q", "attn_k"):
        read, multiple = partial(_pair_rotations, plain, settings.head_size, info.row_size), head
    elif family == "gptneox" and part == "attn_qkv":
        read, multiple = partial(_group_qkv, plain, head, info.size // (3 * head)), head
    else:
        read, multiple = plain, info.row_size
    if info.size % multiple:
        raise UserError(f"The heads in the model's config.json do not fit the tensor {stored}.")
    return Tensor(name, info.shape, lambda: read, multiple)


def _pair_rotations(read: Reader, head_size: int, width: int, start: int, stop: int) -> Array:
    """Read a slice with the rows that rotate together side by side.

    transformers rotates a head's row i with row i + half; llama.cpp, with its neighbour.
    """
    return read(start, stop).reshape(-1, 2, head_size // 2, width).swapaxes(1, 2).reshape(-1)


def _group_qkv(read: Reader, block: int, heads: int, start: int, stop: int) -> Array:
    """Read a slice of a fused q, k and v matrix in llama.cpp's order.

    transformers stores q, k and v head by head; llama.cpp, all of q, then k, then v.
    """
    wanted = range(start // block, stop // block)
    places = [(index % heads * 3 + index // heads) * block for index in wanted]
    return np.concatenate([read(place, place + block) for place in places])


def _from_memory(load: Callable[[], Array]) -> Reader:
    values = load().reshape(-1)
    return lambda start, stop: values[start:stop]
