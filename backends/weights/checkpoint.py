"""A model's folder as one set of tensors, whichever files they are spread over."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gpudeck.backends.weights.dtypes import is_float
from gpudeck.backends.weights.json_files import read_optional_json
from gpudeck.backends.weights.safetensors_file import SafetensorsFile, quantised_error
from gpudeck.backends.weights.tensors import Array, TensorInfo, TensorSource
from gpudeck.common.errors import UserError

_NAMES = ("model.safetensors", "pytorch_model.bin")  # in transformers' order of preference
_PACKED = (".qweight", ".weight_packed", ".absmax", ".SCB")
_RECOMPUTED = re.compile(r"rotary_emb\.inv_freq$|(attn|attention)\.masked_bias$")
_CAUSAL_MASK = re.compile(r"(attn|attention)\.bias$")


class Checkpoint:
    """A `TensorSource` over weights files, with the `folder` and parsed `config` beside them."""

    def __init__(self, files: Sequence[Path], config: dict[str, Any]) -> None:
        self.folder = files[0].parent
        self.config = config
        self.tensors: dict[str, TensorInfo] = {}
        self._homes: dict[str, TensorSource] = {}
        for path in files:
            file = open_file(path)
            for name, info in file.tensors.items():
                if is_recomputed(info):
                    continue
                if name in self.tensors:
                    raise UserError(f"{path} holds {name}, and so does another shard beside it.")
                packed = name.endswith(".weight") and len(info.shape) > 1
                if name.endswith(_PACKED) or (packed and not is_float(info.dtype)):
                    raise quantised_error(self.folder, f"{name} is stored as {info.dtype.name}")
                self.tensors[name], self._homes[name] = info, file

    def read(self, name: str, start: int, stop: int) -> Array:
        return self._homes[name].read(name, start, stop)


def open_checkpoint(path: Path) -> Checkpoint:
    """Open a model's folder, or one weights file, reading only headers.

    A missing, truncated, malformed or quantised file, or a Git LFS pointer, is a UserError.
    Files close when the checkpoint is dropped. Without a config.json, `config` is empty.
    """
    config = read_config(path if path.is_dir() else path.parent)
    checkpoint = Checkpoint(weight_files(path), config)
    if not checkpoint.tensors:
        raise UserError(f"{path} holds no tensors.")
    return checkpoint


def read_config(folder: Path) -> dict[str, Any]:
    """Return a folder's config.json, empty if it has none. Raise for a quantised model."""
    config = read_optional_json(folder / "config.json")
    if config.get("quantization_config"):
        raise quantised_error(folder, "its config.json has a quantization_config")
    return config


def is_recomputed(info: TensorInfo) -> bool:
    """Say whether a tensor is a buffer that can be left out.

    Old checkpoints store buffers, some holding -inf, that models now compute for themselves.
    """
    mask = len(info.shape) == 4 and _CAUSAL_MASK.search(info.name)
    return bool(mask or _RECOMPUTED.search(info.name))


def open_file(path: Path) -> TensorSource:
    """Open one safetensors or pickled file alone, such as an adapter's."""
    if path.suffix == ".safetensors":
        return SafetensorsFile(path)
    from gpudeck.backends.weights.torch_file import TorchFile

    return TorchFile(path)


def weight_files(path: Path) -> list[Path]:
    """Return the files that hold the weights of a model's folder."""
    if not path.is_dir():
        return [path]
    for name in _NAMES:
        if (path / name).exists():
            return [path / name]
        if (index := path / f"{name}.index.json").exists():
            return _shards(index)
    if len(others := list(path.glob("*.safetensors"))) == 1 and "-of-" not in others[0].name:
        return others
    raise UserError(
        f"{path} has no weights: expected {' or '.join(_NAMES)}, or shards with their index.",
        cause="missing_file",
    )


def _shards(index: Path) -> list[Path]:
    homes = read_optional_json(index).get("weight_map")
    names = list(homes.values()) if isinstance(homes, dict) else []
    if not names or not all(isinstance(name, str) and Path(name).name == name for name in names):
        raise UserError(f"{index}: 'weight_map' must name, for each tensor, a file beside it.")
    return [index.parent / name for name in sorted(set(names))]
