"""The export backend as the engine sees it: its options, with their checks and dry run."""

from __future__ import annotations

from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpudeck.backends.data.examples import check_source
from gpudeck.backends.export import formats
from gpudeck.backends.export.declared_options import ExportOptions
from gpudeck.backends.export.programs import find_converter, find_program
from gpudeck.backends.outputs.destination import check_output
from gpudeck.backends.protocol.backend import CheckContext
from gpudeck.backends.sources.locating import adapter_base, cached_model, check_model, is_adapter
from gpudeck.backends.sources.unquantised_bases import naming_the_way_out, published_original
from gpudeck.backends.weights.json_files import read_json
from gpudeck.common.errors import UserError


class Options(ExportOptions):
    """Checks and explains an export. The planner loads numpy, so only a dry run imports it."""

    def check(self, context: CheckContext) -> None:
        self.check_combination()
        super().check(context)
        folder = self._local_folder(str(self.model), context)
        inputs: list[Any] = [*self.inputs, *filter(None, [folder])]
        if folder and is_adapter(folder):
            named = self.adapter_base or str(adapter_base(folder))
            original = None if self.adapter_base else published_original(named)
            with naming_the_way_out(named) if original else nullcontext():
                folder = self._local_folder(original or named, context)
            inputs += filter(None, [folder])
        elif folder and self.adapter_base:
            raise UserError(
                f"--base is for an adapter, and {folder} is not one. To make one, add "
                "--extract-lora.",
                key="base",
            )
        if self.extract_lora:
            inputs += filter(None, [self._local_folder(str(self.base), context)])
        check_output(self, context, "export", inputs=inputs, file=self.one_file)
        if source := self.calibration():
            check_source(context, source, "dataset")
        elif self.dataset:
            context.warn("Only gptq and awq are calibrated, so the data set is not used.")
        config = None
        if folder and (self.gguf or self.quant_method) and (folder / "config.json").exists():
            config = read_json(folder / "config.json")
            self.check_architecture(config)
        if not self.gguf:
            return
        if config is not None and (family := config.get("model_type")) not in formats.GGUF_FAMILIES:
            converter = self.converter and context.path(self.converter)
            find_converter(converter, formats.unknown_family(family))
        for program in self.programs():
            try:
                find_program(program, context.python)
            except UserError as error:  # the job may yet have another PATH
                context.warn(str(error))

    def explain(self, context: CheckContext) -> dict[str, Any]:
        from gpudeck.backends.export.plan import describe_local

        stored = "gguf" if self.gguf else "safetensors"
        facts = {**self.params(), "format": "lora" if self.extract_lora else stored}
        converter = self.converter and context.path(self.converter)
        located = replace(self, converter=converter)
        return facts | describe_local(located, lambda name: self._local_folder(name, context))

    def _local_folder(self, name: str, context: CheckContext) -> Path | None:
        """Check a model, and return its folder unless that must be downloaded or made first."""
        key = "base" if name == self.base else "model"
        folder = check_model(name, context, key=key, base=self.adapter_base)
        return folder or (None if context.pending(name) else cached_model(name))
