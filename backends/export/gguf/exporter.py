"""Exports one GGUF file and its Modelfile, by our own writer or by llama.cpp's converter."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

from gpudeck.backends.export import formats
from gpudeck.backends.export.declared_options import ExportOptions
from gpudeck.backends.export.gguf.layout import EMBEDDING, lay_out
from gpudeck.backends.export.gguf.modelfile import modelfile
from gpudeck.backends.export.gguf.settings import Unsupported, read_settings
from gpudeck.backends.export.gguf.vocabulary import read_tokenizer
from gpudeck.backends.export.gguf.writer import choose_types, stored_size, write_gguf
from gpudeck.backends.export.model import Model
from gpudeck.backends.export.programs import find_converter, find_program, run_program
from gpudeck.backends.protocol.stages import stage
from gpudeck.backends.weights.companion_files import chat_template, template_above
from gpudeck.backends.weights.json_files import read_optional_json
from gpudeck.backends.weights.stop_tokens import special_token
from gpudeck.common.errors import UserError

_BY_CONVERTER = ("f32", "f16", "bf16", "q8_0")


class GgufExporter:
    """An `Exporter` that writes one GGUF file and its Modelfile."""

    def __init__(self, model: Model, options: ExportOptions) -> None:
        if model.tokenizer is None:
            raise UserError(
                f"A GGUF file holds its tokenizer, and {model.folders[0]} has none. "
                "Copy the base model's tokenizer files there.",
                cause="missing_file",
            )
        self._model, self._tokenizer, self._title = model, model.tokenizer, options.title
        self._template = template_above(model.folders, model.tokenizer) or chat_template(
            model.tokenizer
        )
        generations = (
            read_optional_json(folder / "generation_config.json") for folder in model.folders
        )
        self._generation: dict[str, Any] = next(filter(None, generations), {})
        self._tokens = {
            f"{role}_token": special_token(model.tokenizer, role) or "" for role in ("bos", "eos")
        }
        self._stops = [stop] if (stop := self._tokens["eos_token"]) else []
        self._converter: list[str] = []
        try:
            self._plan()
        except Unsupported as error:
            self._converter = find_converter(options.converter, str(error))
            print(f"{error} Using llama.cpp's converter.", file=sys.stderr)

        quant = self.precision = options.gguf_type
        direct = quant in (_BY_CONVERTER if self._converter else formats.GGUF_DIRECT)
        half = "bf16" if model.dtype.name == "bfloat16" else "f16"
        self._written_type = quant if direct else half  # what is written before any llama-quantize
        self._name = Path(options.output or "").name if options.one_file else f"model-{quant}.gguf"
        self.facts = {"format": "gguf", "quant": quant}
        self.tags = ["gguf"]
        self.size = self._size(quant if direct else "q8_0")
        self.scratch_size = 0 if direct else self._size(self._written_type)
        if self._converter and model.changed:
            self.scratch_size += sum(info.nbytes for info in model.tensors.values())

    def write(self, folder: Path, scratch: Path) -> Path:
        file, quant = folder / self._name, self.precision
        quantizer = None if self._written_type == quant else find_program("llama-quantize")
        first = scratch / "unquantised.gguf" if quantizer else file
        if self._converter:
            with self._model.as_folder(scratch) as plain:
                flags = ["--outtype", self._written_type, "--model-name", self._title]
                run_program("The converter", [*self._converter, plain, "--outfile", first, *flags])
            if not first.is_file():
                raise UserError("The converter wrote no file.", cause="exception")
        else:
            write_gguf(first, self._architecture, self._values, self._tensors, self._written_type)
        if quantizer:
            stage("quantising")
            run_program("llama-quantize", [quantizer, first, file, quant.upper()])
            first.unlink()
        text = modelfile(file.name, self._template, self._tokens, self._stops, self._generation)
        (folder / "Modelfile").write_text(text, encoding="utf-8")
        return file

    def _plan(self) -> None:
        config = self._model.config
        if config.get("model_type") not in formats.GGUF_FAMILIES:
            raise Unsupported(formats.unknown_family(config.get("model_type")))
        settings = read_settings(config)
        self._architecture, self._tensors = settings.architecture, lay_out(self._model, settings)
        rows = next(tensor.shape[0] for tensor in self._tensors if tensor.name == EMBEDDING)
        vocabulary = read_tokenizer(self._tokenizer, rows, [self._generation, config])
        self._stops = vocabulary.stops
        if vocabulary.values["add_bos_token"]:
            self._tokens["added_bos"] = self._tokens["bos_token"]
        self._values = {
            "general.type": "model",
            "general.name": self._title,
            f"{settings.architecture}.vocab_size": rows,
            **{f"{settings.architecture}.{key}": v for key, v in settings.values.items()},
            **{f"tokenizer.ggml.{key}": v for key, v in vocabulary.values.items()},
            **({"tokenizer.chat_template": self._template} if self._template else {}),
        }

    def _size(self, quant: str) -> int:
        if self._converter:
            width = {"f32": 4, "q8_0": 1.1}.get(quant, 2)
            return int(width * sum(info.size for info in self._model.tensors.values()))
        return sum(map(stored_size, self._tensors, choose_types(self._tensors, quant)))
