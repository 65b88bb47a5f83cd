"""Exports a GGUF file and its Modelfile, by our own writer or by llama.cpp's converter."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

from gpudeck.backends.export import formats
from gpudeck.backends.export.declared_options import ExportOptions
from gpudeck.backends.export.gguf.added_tokens import AddedTokens
from gpudeck.backends.export.gguf.chat import read_chat
from gpudeck.backends.export.gguf.converted import Converter, has_encoder
from gpudeck.backends.export.gguf.direct import DirectWriter
from gpudeck.backends.export.gguf.known_settings import Unsupported
from gpudeck.backends.export.gguf.modelfile import modelfile
from gpudeck.backends.export.model import Model
from gpudeck.backends.export.programs import find_converter, find_program, run_program
from gpudeck.backends.export.verify.loading import (
    check_encoder_decoder_loads,
    check_loads,
    working_program,
)
from gpudeck.backends.outputs.upload_files import projector_beside
from gpudeck.backends.protocol.stages import stage
from gpudeck.backends.weights.model_config import generates
from gpudeck.common.errors import UserError


class GgufExporter:
    """An `Exporter` that writes a GGUF file, one more for any encoder, and their Modelfile."""

    def __init__(self, model: Model, options: ExportOptions) -> None:
        if model.tokenizer is None:
            raise UserError(
                f"A GGUF file holds its tokenizer, and {model.folders[0]} has none. "
                "Copy the base model's tokenizer files there.",
                cause="missing_file",
            )
        self._model, self._options = model, options
        self._chat, added = read_chat(model), AddedTokens(model.tokenizer)
        added.check_template(self._chat)
        parts = model, model.tokenizer, self._chat, added, options.title
        self._maker: DirectWriter | Converter
        self._unknown = ""  # why our own writer will not do
        try:
            self._maker = DirectWriter(*parts)
        except Unsupported as error:
            self._unknown = str(error)
            self._maker = Converter(find_converter(options.converter, self._unknown), *parts)
            print(f"{error} Using llama.cpp's converter.", file=sys.stderr)

        quant = self.precision = options.gguf_type
        direct = quant in self._maker.types
        half = "bf16" if model.dtype.name == "bfloat16" else "f16"
        self._written_type = quant if direct else half  # what is written before any llama-quantize
        self._quantizer = None if direct else find_program("llama-quantize")
        self._name = Path(options.output or "").name if options.one_file else f"model-{quant}.gguf"
        self.facts: dict[str, Any] = {"format": "gguf", "quant": quant}
        if self._unknown and has_encoder(model):
            if options.text_only:
                print("The image or audio encoder is left out, as asked.", file=sys.stderr)
            else:
                self.facts["projector"] = projector_beside(Path(self._name)).name
        self.tags = ["gguf"]
        self.size = self._maker.size(quant if direct else "q8_0")
        self.scratch_size = 0 if direct else self._maker.size(self._written_type)
        if self._unknown and model.changed:
            self.scratch_size += sum(info.nbytes for info in model.tensors.values())

    def write(self, folder: Path, scratch: Path) -> Path:
        file = folder / self._name
        projector = folder / self.facts["projector"] if "projector" in self.facts else None
        first = scratch / "unquantised.gguf" if self._quantizer else file
        if isinstance(self._maker, Converter):
            self._maker.write(first, self._written_type, scratch, projector)
            self._check_conversion(first, embeds=bool(self._maker.pooling))
        else:
            self._maker.write(first, self._written_type)
        if self._quantizer:
            stage("quantising")
            run_program("llama-quantize", [self._quantizer, first, file, self.precision.upper()])
            first.unlink()
        if self._model.config.get("is_encoder_decoder"):
            check_encoder_decoder_loads(file)
        else:
            check_loads(file, projector)
        files = [path.name for path in (file, projector) if path]
        text = modelfile(files, self._chat, self._maker.metadata)
        (folder / "Modelfile").write_text(text, encoding="utf-8")
        if projector:
            print(f"The encoder is in {projector.name}, for --mmproj.", file=sys.stderr)
        return file

    def _check_conversion(self, file: Path, *, embeds: bool) -> None:
        """Verify a model of one of our families that was handed over.

        The converter takes any model of a family that it knows, and passes over a setting that it
        does not, so only a comparison shows whether the setting was honoured.
        """
        config = self._model.config
        if config.get("model_type") not in formats.GGUF_FAMILIES or self._options.verify:
            return
        if not (embeds or generates(config, if_unnamed=True)):
            return
        if not working_program("llama-server"):
            print(
                "Warning: The converter passes over what it does not know, so the file may not be "
                "the same model. With llama-server on the path, the two are compared.",
                file=sys.stderr,
            )
            return
        from gpudeck.backends.export.verify.verifier import Verifier

        stage("comparing with the source")
        try:
            Verifier(self._model, gguf=True).check(file, self._written_type)
        except UserError as error:
            raise UserError(
                f"{error}\nThe model went to the converter for this reason: {self._unknown} "
                "If that can be done without, take it out of the model's files.",
                cause=error.cause,
            ) from None
