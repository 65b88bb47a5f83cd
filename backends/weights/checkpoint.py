"""A model's folder as one set of tensors, whichever files they are spread over."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gpudeck.backends.weights.dtypes import FLOAT8, FLOATS, is_float, main_dtype
from gpudeck.backends.weights.float8 import (
    RUNTIME_SCALES,
    SCALE_ENDINGS,
    ScaledTensor,
    block_sizes,
    is_plain_float8,
)
from gpudeck.backends.weights.json_files import read_optional_json
from gpudeck.backends.weights.safetensors_file import SafetensorsFile, quantised_error
from gpudeck.backends.weights.tensors import Array, TensorInfo, TensorSource
from gpudeck.common.errors import UserError

_NAMES = ("model.safetensors", "pytorch_model.bin")  # in transformers' order of preference
_QUANTISATION = ("quantization_config", "compression_config")
_OF_QUANTISERS = (
    *(".qweight", ".weight_packed", ".absmax", ".SCB", "_scale_inv", ".weight_scale"),
    *(".weight_scale_2", ".weight_zero_point", ".pre_quant_scale", ".weight_g_idx"),
)
_INDICES = ("_ids", "_index", "indices")
_RECOMPUTED = re.compile(r"rotary_emb\.inv_freq$|(attn|attention)\.masked_bias$")
_NEVER_READ = "EncDecAttention.relative_attention_bias.weight"  # in the first published T5s
_CAUSAL_MASK = re.compile(r"(attn|attention)\.bias$")


class Checkpoint:
    """A `TensorSource` over weights files, with the `folder` and parsed `config` beside them.

    FP8 weights are shown in the model's floating dtype, without their scales, and are read as
    float32. `dequantised` says whether there are any.
    """

    def __init__(self, files: Sequence[Path], config: dict[str, Any]) -> None:
        self.folder = files[0].parent
        self.config = _unquantised(config)
        self.tensors: dict[str, TensorInfo] = {}
        self._homes: dict[str, TensorSource] = {}
        self._scaled: dict[str, ScaledTensor] = {}
        for path in files:
            file = open_file(path, float8=True)
            for name, info in file.tensors.items():
                if is_recomputed(info):
                    continue
                if name in self.tensors:
                    raise UserError(f"{path} holds {name}, and so does another shard beside it.")
                self.tensors[name], self._homes[name] = info, file
        self._attach_scales(block_sizes(_quantisation(config) or {}))
        self.dequantised = bool(self._scaled)
        for info in self.tensors.values():
            if not _is_plain(info):
                raise quantised_error(self.folder, f"{info.name} is stored as {info.dtype.name}")

    def read(self, name: str, start: int, stop: int) -> Array:
        if name in self._scaled:
            return self._scaled[name].read(start, stop)
        return self._homes[name].read(name, start, stop)

    def _attach_scales(self, blocks: list[tuple[int, int]]) -> None:
        for info in [info for info in self.tensors.values() if info.dtype in FLOAT8.values()]:
            names = [info.name + end for end in SCALE_ENDINGS if info.name + end in self.tensors]
            if len(names) != 1:
                raise quantised_error(self.folder, f"{info.name} is FP8, and has no known scale")
            scales = self._homes[names[0]], self.tensors.pop(names[0])
            values = self._homes[info.name], info
            self._scaled[info.name] = ScaledTensor(self.folder, values, scales, blocks)
        if not self._scaled:
            return
        self.tensors = {n: i for n, i in self.tensors.items() if not n.endswith(RUNTIME_SCALES)}
        stated = FLOATS.get(str(self.config.get("dtype") or self.config.get("torch_dtype")))
        dtype = main_dtype(self.tensors.values()) if stated is None else stated
        self.tensors |= {name: self.tensors[name]._replace(dtype=dtype) for name in self._scaled}


def open_checkpoint(path: Path) -> Checkpoint:
    """Open a model's folder, or one weights file, reading only headers.

    A missing, truncated, malformed or quantised file, or a Git LFS pointer, is a UserError.
    FP8 with its scales does not count as quantised.
    Files close when the checkpoint is dropped. Without a config.json, `config` is empty.
    """
    config = _stored_config(path if path.is_dir() else path.parent)
    checkpoint = Checkpoint(weight_files(path), config)
    if not checkpoint.tensors:
        raise UserError(f"{path} holds no tensors.")
    return checkpoint


def read_config(folder: Path) -> dict[str, Any]:
    """Return a folder's config.json, empty if it has none, as it is for unquantised weights.

    Raise for a model that is quantised to other than FP8.
    """
    return _unquantised(_stored_config(folder))


def _stored_config(folder: Path) -> dict[str, Any]:
    config = read_optional_json(folder / "config.json")
    if (settings := _quantisation(config)) and not is_plain_float8(settings):
        raise quantised_error(folder, "its config.json has a quantization_config")
    return config


def _quantisation(config: dict[str, Any]) -> Any:
    """Return a config's settings of quantisation, which may be in those of its text part."""
    text = config.get("text_config")
    parts = (config, text) if isinstance(text, dict) else (config,)
    return next(filter(None, (part.get(key) for part in parts for key in _QUANTISATION)), None)


def _unquantised(config: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _unquantised(value) if key == "text_config" and isinstance(value, dict) else value
        for key, value in config.items()
        if key not in _QUANTISATION
    }


def _is_plain(info: TensorInfo) -> bool:
    """Say whether a tensor holds weights as numbers, or else indices, counts or a mask."""
    if info.name.endswith(_OF_QUANTISERS):
        return False
    if is_float(info.dtype):
        return True
    if info.name.endswith(".weight") and len(info.shape) > 1:
        return False
    indices = info.dtype.name == "int32" and (len(info.shape) < 2 or info.name.endswith(_INDICES))
    return indices or info.dtype.name in ("int64", "bool")


def is_recomputed(info: TensorInfo) -> bool:
    """Say whether a tensor is a buffer that can be left out.

    Old checkpoints store buffers, some holding -inf, that models now compute for themselves.
    """
    mask = len(info.shape) == 4 and _CAUSAL_MASK.search(info.name)
    return bool(mask or _RECOMPUTED.search(info.name) or info.name.endswith(_NEVER_READ))


def open_file(path: Path, *, float8: bool = False) -> TensorSource:
    """Open one safetensors or pickled file alone, such as an adapter's."""
    if path.suffix == ".safetensors":
        return SafetensorsFile(path, float8=float8)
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
