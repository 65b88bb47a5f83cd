"""Makes a GGUF file with llama.cpp's converter, and adds what the converter leaves out."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from gguf import ExpertGatingFuncType, PoolingType, TokenType

from gpudeck.backends.export.gguf.added_tokens import AddedTokens
from gpudeck.backends.export.gguf.chat import Chat
from gpudeck.backends.export.gguf.converter_input import encoder_folder, model_folder
from gpudeck.backends.export.gguf.header import Header
from gpudeck.backends.export.gguf.layer_order import check_layer_order
from gpudeck.backends.export.gguf.vocabulary import wrapping_of
from gpudeck.backends.export.model import Model
from gpudeck.backends.export.programs import run_converter
from gpudeck.backends.export.verify.pooling import read_pooling
from gpudeck.backends.weights.dtypes import is_float
from gpudeck.backends.weights.model_config import generates
from gpudeck.common.errors import UserError

# The converter passes over tensors with such names in silence, unless it is given --mmproj.
_ENCODER = re.compile(r"vision|visual|audio|sound_|speech_|projector|(^|\.)(vit|vpm|siglip2)\.")
_POOLINGS = {"mean": PoolingType.MEAN, "cls": PoolingType.CLS, "lasttoken": PoolingType.LAST}


def has_encoder(model: Model) -> bool:
    """Say whether the model has weights that read images or sound."""
    return any(map(_ENCODER.search, model.tensors))


class Converter:
    """Runs the converter on a model. Making one refuses what the converter is known to spoil."""

    types: tuple[str, ...] = ("f32", "f16", "bf16", "q8_0")

    def __init__(
        self,
        command: list[str],
        model: Model,
        tokenizer: Path,
        chat: Chat,
        added: AddedTokens,
        title: str,
    ) -> None:
        self._command, self._model, self._tokenizer = command, model, tokenizer
        self._chat, self._added, self._name = chat, added, added.model_name(title)
        self._text_config = model.config.get("text_config") or model.config
        self.pooling = read_pooling(model)
        self.metadata: Mapping[str, Any] = {}  # of the file, once it is written

    def size(self, kind: str) -> int:
        """Return about the size of the files in one of `types`."""
        width = {"f32": 4, "q8_0": 1.1}.get(kind, 2)
        return int(width * sum(info.size for info in self._model.tensors.values()))

    def write(self, file: Path, kind: str, scratch: Path, projector: Path | None) -> None:
        """Write the file in one of `types`, and the encoder to `projector` if that is given."""
        with model_folder(self._model, scratch) as folder:
            if projector:  # first, since it is the quicker and the likelier to fail
                with encoder_folder(self._model, folder, scratch) as encoder:
                    self._write_projector(encoder, projector, "f16" if kind == "q8_0" else kind)
            dense = self.pooling and self.pooling.projections
            self._run(folder, file, kind, *["--sentence-transformers-dense-modules"] * bool(dense))
        self.metadata = header = Header(file)
        self._check_tensors(header)
        check_layer_order(self._text_config, header)
        values = self._chat.metadata(header) | self._token_values(header)
        if self.pooling:
            key = f"{header.get('general.architecture')}.pooling_type"
            values[key] = int(_POOLINGS[self.pooling.mode])
        if self._model.config.get("model_type") == "deepseek_v3":
            # transformers has no other way to score these experts, so its config need not say so.
            values["deepseek2.expert_gating_func"] = int(ExpertGatingFuncType.SIGMOID)
        header.amend(values)
        for difference in filter(None, self._differences()):
            print(f"Warning: {difference}", file=sys.stderr)

    def _run(self, folder: Path, file: Path, kind: str, *flags: str) -> None:
        # The converter takes braces in a name for a pattern, so it gets a plain one.
        plain = file.with_name("converting.gguf")
        options = ["--outtype", kind, "--model-name", self._name, *flags]
        run_converter([*self._command, folder, "--outfile", plain, *options])
        if not plain.is_file():
            raise UserError("The converter wrote no file.", cause="exception")
        plain.rename(file)

    def _write_projector(self, folder: Path, file: Path, kind: str) -> None:
        try:
            self._run(folder, file, kind, "--mmproj")
        except UserError as error:
            if error.cause == "missing_module":
                raise
            raise UserError(
                f"{error}\nIt was writing the image or audio encoder, which needs the processor's "
                "config beside the model. To leave the encoder out, pass --text-only.",
                cause=error.cause,
            ) from None

    def _check_tensors(self, header: Header) -> None:
        """Fail if a projection or a head is missing, which the converter drops without a word."""
        written = [tensor.name for tensor in header.tensors]
        if self.pooling:
            if sum(name.startswith("dense_") for name in written) < len(self.pooling.projections):
                raise UserError(
                    "The converter left out the embedding model's Dense modules, so the file "
                    "would give other embeddings. Update the converter, or export safetensors.",
                    cause="exception",
                )
            return
        kind = str(next(iter(self._model.config.get("architectures") or ()), ""))
        stored = sum(is_float(info.dtype) for info in self._model.tensors.values())
        if re.search("For[A-Z]", kind) and not generates(self._model.config, if_unnamed=True):
            if len(written) < stored:
                raise UserError(
                    f"The converter kept {len(written)} of the {stored} tensors of this {kind}, so "
                    "the file lacks part of its head. Export safetensors instead.",
                    cause="exception",
                )
        elif not generates(self._model.config, if_unnamed=True):
            print(
                "Warning: The model has no head and no modules.json, so the file does not say how "
                "to pool its states. Tell llama.cpp with --pooling.",
                file=sys.stderr,
            )

    def _token_values(self, header: Header) -> dict[str, Any]:
        """Return what the file must say to start a text rightly and to know each added token."""
        values: dict[str, Any] = {}
        adds_first = "tokenizer.ggml.add_bos_token"
        if adds_first not in header and (around := wrapping_of(self._tokenizer)):
            values[adds_first] = bool(around[0])
        # From a SentencePiece file, the converter misses those that only tokenizer.json has.
        tokens, types = (header.get(f"tokenizer.ggml.{k}", []) for k in ("tokens", "token_type"))
        for index, token in self._added.by_id.items():
            if index < min(len(tokens), len(types)) and tokens[index] == f"[PAD{index}]":
                kind = TokenType.CONTROL if token.get("special") else TokenType.USER_DEFINED
                tokens[index], types[index] = token["content"], int(kind)
                values |= {"tokenizer.ggml.tokens": tokens, "tokenizer.ggml.token_type": types}
        return values

    def _differences(self) -> Iterator[str | None]:
        """Yield a sentence for each way in which llama.cpp is known to run the file differently."""
        yield self._added.difference()
        rope = self._text_config.get("rope_scaling") or self._text_config.get("rope_parameters")
        if isinstance(rope, dict) and rope.get("truncate") is False:
            yield (
                "llama.cpp does not read YaRN's truncate=False, so some rotary frequencies differ "
                "a little from the source's."
            )
        if self.pooling and self.pooling.prompts:
            prompts = ", ".join(f"{name}: {text!r}" for name, text in self.pooling.prompts.items())
            yield f"GGUF has no place for prompts. Put them before your texts yourself: {prompts}."
