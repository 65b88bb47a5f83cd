"""One pickled PyTorch file, such as `pytorch_model.bin`. The only reader that needs torch."""

from __future__ import annotations

import os
import zipfile
from pathlib import Path

from gpudeck.backends.protocol.requirements import require
from gpudeck.backends.weights.dtypes import STORED
from gpudeck.backends.weights.safetensors_file import open_weights, quantised_error
from gpudeck.backends.weights.tensors import Array, TensorInfo
from gpudeck.common.errors import UserError


class TorchFile:
    """A `TensorSource` over one pickled file.

    It is loaded with `weights_only`, so no code in the file runs.
    """

    def __init__(self, path: Path) -> None:
        os.close(open_weights(path))
        require(f"{path.suffix}-reading", {"torch": "ml"})
        import torch

        try:  # only the zip format can be mapped; the one before PyTorch 1.6 is loaded whole
            state = torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
        except Exception as error:  # a damaged pickle can raise anything
            raise UserError(
                f"{path} is cut short, or holds more than plain tensors and so is unsafe to "
                "load. Download it again, or use the model's safetensors files."
            ) from error
        if not isinstance(state, dict) or not all(map(torch.is_tensor, state.values())):
            raise UserError(f"{path} is not a state dict: it must map names to tensors.")
        dtypes = {f"torch.{dtype.name}": dtype for dtype in STORED.values()}
        self.tensors: dict[str, TensorInfo] = {}
        self._bytes: dict[str, Array] = {}
        for name, tensor in state.items():
            if str(tensor.dtype) not in dtypes:
                raise quantised_error(path, f"{name} is stored as {tensor.dtype}")
            self.tensors[name] = TensorInfo(name, tuple(tensor.shape), dtypes[str(tensor.dtype)])
            self._bytes[name] = tensor.detach().contiguous().view(-1).view(torch.uint8).numpy()

    def read(self, name: str, start: int, stop: int) -> Array:
        return self._bytes[name].view(self.tensors[name].dtype)[start:stop].copy()
