"""The folders that the converter reads, with what transformers 5 changed on saving put back."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from gpudeck.backends.export.model import Model
from gpudeck.backends.weights.stream import write_model
from gpudeck.backends.weights.tensors import Array
from gpudeck.backends.weights.vocabulary import read_vocabulary

_PIECES = "tokenizer.model"
_TOWERS = ("siglip_vision_model", "clip_vision_model")
_FLAT_TOWER = re.compile(r"^(model\.)?vision_tower\.(?!vision_model\.)")


@contextmanager
def model_folder(model: Model, scratch: Path) -> Iterator[Path]:
    """Yield the model as a folder, with its base's SentencePiece file if it has none.

    transformers no longer saves that file, and the converter needs it for Gemma 3.
    """
    with model.as_folder(scratch) as plain:
        if (plain / _PIECES).exists() or not (pieces := _pieces_below(model)):
            yield plain
            return
        with _linked([*plain.iterdir(), pieces], scratch) as folder:
            yield folder


@contextmanager
def encoder_folder(model: Model, plain: Path, scratch: Path) -> Iterator[Path]:
    """Yield the folder to convert the encoder from, given that of the whole model.

    transformers saves a SigLIP or CLIP tower without the `vision_model` that the converter expects.
    """
    tower = (model.config.get("vision_config") or {}).get("model_type")
    if tower not in _TOWERS or not any(map(_FLAT_TOWER.match, model.tensors)):
        yield plain
        return
    configs = [path for path in plain.glob("*.json") if not path.name.endswith(".index.json")]
    with _linked(configs, scratch) as folder:
        write_model(_Encoder(model), folder)
        yield folder


class _Encoder:
    """A `TensorSource` of all but the language model, under the names of the published models."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._stored = {
            _FLAT_TOWER.sub(r"\g<0>vision_model.", name): name
            for name in model.tensors
            if "language_model." not in name
        }
        self.tensors = {
            name: model.tensors[stored]._replace(name=name) for name, stored in self._stored.items()
        }

    def read(self, name: str, start: int, stop: int) -> Array:
        return self._model.read(self._stored[name], start, stop)


def _pieces_below(model: Model) -> Path | None:
    """Return the first SentencePiece file, if the model's tokenizer only adds tokens to it."""
    folder = next((folder for folder in model.folders if (folder / _PIECES).exists()), None)
    if not folder or not model.tokenizer:
        return None
    same = read_vocabulary(folder).items() <= read_vocabulary(model.tokenizer).items()
    return folder / _PIECES if same else None


@contextmanager
def _linked(paths: Iterable[Path], scratch: Path) -> Iterator[Path]:
    with TemporaryDirectory(dir=scratch) as name:
        for path in paths:
            Path(name, path.name).symlink_to(path.absolute())
        yield Path(name)
