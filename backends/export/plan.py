"""Chooses the format's exporter, which refuses what it cannot do before anything is written."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

from gpudeck.backends.export.declared_options import ExportOptions
from gpudeck.backends.export.model import Model, find_layers
from gpudeck.backends.sources.locating import fetch_model, is_adapter
from gpudeck.common.errors import UserError
from gpudeck.common.units import format_size


class Exporter(Protocol):
    """Writes a model in one format. Making one checks that it can."""

    facts: dict[str, Any]  # for the result and the dry run
    precision: str  # a key of `verify.agreement.LIMITS`
    size: int  # of the result, about
    scratch_size: int  # of the files that exist only on the way to it
    tags: list[str]

    def write(self, folder: Path, scratch: Path) -> Path:
        """Fill the folder, and return what a runtime is to load: the folder, or a file in it."""


def open_models(
    options: ExportOptions, fetch: Callable[[str], Path] = fetch_model
) -> tuple[Model, Model | None]:
    """Open the model to export and, for an extraction, the base to compare it with."""
    model = Model(find_layers(str(options.model), options.adapter_base, fetch))
    if not options.extract_lora:
        return model, None
    if is_adapter(folder := fetch(str(options.base))):
        raise UserError(
            f"PEFT loads an adapter onto a whole model, and {folder} is an adapter. Export it "
            "first, and name the result with --base.",
            key="base",
        )
    return model, Model({str(options.base): folder})


def choose_exporter(model: Model, options: ExportOptions, base: Model | None = None) -> Exporter:
    """Return the exporter for the format that the options ask for."""
    if base:
        from gpudeck.backends.export.extraction.exporter import AdapterExporter

        return AdapterExporter(model, base, options)
    if options.gguf:
        from gpudeck.backends.export.gguf.exporter import GgufExporter

        return GgufExporter(model, options)
    if options.quant_method:
        from gpudeck.backends.export.quantised import QuantisedExporter

        return QuantisedExporter(model, options)
    from gpudeck.backends.export.safetensors import SafetensorsExporter

    return SafetensorsExporter(model, options)


def describe(model: Model, exporter: Exporter) -> dict[str, Any]:
    """Return the facts about an export that both its result and its dry run show."""
    return {
        "source": str(next(iter(model.layers.values()))),
        "base": str(model.base) if model.adapters else None,
        "model_type": model.config.get("model_type"),
        "parameters": sum(info.size for info in model.tensors.values()),
        **exporter.facts,
    }


def describe_local(
    options: ExportOptions, find_folder: Callable[[str], Path | None]
) -> dict[str, Any]:
    """Describe an export for a dry run. Return nothing if a model must be downloaded first."""

    def local_folder(name: str) -> Path:
        if found := find_folder(name):
            return found
        raise LookupError

    try:
        model, base = open_models(options, local_folder)
    except LookupError:
        return {}
    exporter = choose_exporter(model, options, base)
    bound = "at most" if base else "about"
    return {**describe(model, exporter), "size": f"{bound} {format_size(exporter.size)}"}
