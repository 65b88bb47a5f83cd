"""Makes a GGUF file with our own writer, for a model of which it knows every part."""

from __future__ import annotations

from pathlib import Path

from gpudeck.backends.export import formats
from gpudeck.backends.export.gguf.added_tokens import AddedTokens
from gpudeck.backends.export.gguf.chat import Chat
from gpudeck.backends.export.gguf.known_settings import Unsupported
from gpudeck.backends.export.gguf.layout import EMBEDDING, lay_out
from gpudeck.backends.export.gguf.settings import read_settings
from gpudeck.backends.export.gguf.vocabulary import read_tokenizer
from gpudeck.backends.export.gguf.writer import choose_types, stored_size, write_gguf
from gpudeck.backends.export.model import Model
from gpudeck.backends.weights.model_config import generates
from gpudeck.backends.weights.sentence_modules import modules_home


class DirectWriter:
    """Plans a file from the model's headers, and raises Unsupported for what it does not know."""

    types: tuple[str, ...] = formats.GGUF_DIRECT

    def __init__(
        self, model: Model, tokenizer: Path, chat: Chat, added: AddedTokens, title: str
    ) -> None:
        config = model.config
        if config.get("model_type") not in formats.GGUF_FAMILIES:
            raise Unsupported(formats.unknown_family(config.get("model_type")))
        if modules_home(model.folders):
            raise Unsupported("This is an embedding model, whose pooling GGUF export cannot write.")
        if not generates(config, if_unnamed=True):
            raise Unsupported(
                "GGUF export supports causal language models, not embedding models or other "
                f"heads such as that of {config['architectures'][0]}."
            )
        settings = read_settings(config)
        self._tensors = lay_out(model, settings, tied=config.get("tie_word_embeddings"))
        if difference := added.difference():
            raise Unsupported(difference)
        rows = next(tensor.shape[0] for tensor in self._tensors if tensor.name == EMBEDDING)
        vocabulary = read_tokenizer(tokenizer, rows, added, chat, config)
        self.metadata = {
            "general.architecture": settings.architecture,
            "general.type": "model",
            "general.name": added.model_name(title),
            f"{settings.architecture}.vocab_size": rows,
            **{f"{settings.architecture}.{key}": v for key, v in settings.values.items()},
            **{f"tokenizer.ggml.{key}": value for key, value in vocabulary.items()},
        }
        self.metadata |= chat.metadata(self.metadata)

    def size(self, kind: str) -> int:
        """Return the size of the file in one of `types`."""
        return sum(map(stored_size, self._tensors, choose_types(self._tensors, kind)))

    def write(self, file: Path, kind: str) -> None:
        """Write the file in one of `types`."""
        write_gguf(file, self.metadata, self._tensors, kind)
