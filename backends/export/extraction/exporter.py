"""Writes the difference between a model and its base as a PEFT adapter."""

from __future__ import annotations

import math
import os
import sys
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from gpudeck.backends.export.declared_options import ExportOptions
from gpudeck.backends.export.extraction import same_model
from gpudeck.backends.export.extraction.contents import Contents, Lora, takes_lora
from gpudeck.backends.export.extraction.differences import Differences
from gpudeck.backends.export.extraction.loaded_model import LoadedModel, class_name
from gpudeck.backends.export.extraction.low_rank import approximate
from gpudeck.backends.export.model import Model
from gpudeck.backends.protocol.events import emit
from gpudeck.backends.sources.checkpoints import ADAPTER_CONFIG
from gpudeck.backends.sources.locating import hub_id
from gpudeck.backends.weights.dtypes import FLOAT32, FLOATS, convert
from gpudeck.backends.weights.json_files import write_json
from gpudeck.backends.weights.shards import ShardWriter, write_shards
from gpudeck.backends.weights.stream import as_dtype
from gpudeck.backends.weights.tensors import TensorInfo, spans
from gpudeck.backends.weights.thread_pool import NestedThreadPool
from gpudeck.common.errors import UserError

_ROOM = 128 << 20  # bytes of differences that all threads together keep between passes
_PEFT_VERSION = "0.19.1"  # the first that reads a LoRA on experts as it is written here


class AdapterExporter:
    """An `Exporter` of an adapter. Until it writes, its size assumes that every tensor changed."""

    scratch_size = 0

    def __init__(self, model: Model, base: Model, options: ExportOptions) -> None:
        same_model.require_known(base.config, str(options.base))
        same_model.require_known(model.config, str(options.model))
        same_model.require_same_settings(model.config, base.config)
        self._source, self._base_folder, self._base_name = model, base.base, str(options.base)
        self._model, self._base = LoadedModel(model), LoadedModel(base)
        same_model.require_same_tensors(self._model, self._base)
        self._differences = Differences(self._model, self._base)
        self._dtype = FLOATS[options.dtype] if options.dtype else None
        self._rank = options.lora_rank
        largest = self._contents(list(self._model.tensors))
        self.precision = (self._dtype or FLOAT32).name
        self.facts: dict[str, Any] = {
            "format": "lora",
            "rank": largest.rank,
            "base": str(base.base),
        }
        self.size = sum(info.nbytes for info in self._saved(largest))
        self.tags: list[str] = []

    def write(self, folder: Path, scratch: Path) -> Path:
        names = list(self._model.tensors)
        with NestedThreadPool() as pool:
            flags = pool.map(self._differences.changed, names)
            changed = {name for name, flag in zip(names, flags, strict=True) if flag}
            if not changed:
                raise UserError(
                    "The model has the weights of its base, so there is nothing to extract. Name "
                    "the model that it was trained from with --base.",
                    key="base",
                )
            if changed & self._model.tables:  # PEFT unties a table that it keeps whole
                changed |= (self._model.aliases | self._base.aliases) & self._model.tables
            contents = self._contents(sorted(changed))
            with write_shards(folder, self._saved(contents), sys.maxsize) as writer:
                kept, total = self._fill(contents, writer, pool)
        (folder / "model.safetensors").rename(folder / "adapter_model.safetensors")
        self._source.write_companions(folder, None)
        (folder / "config.json").unlink()  # with one, transformers would look for a whole model
        write_json(folder / ADAPTER_CONFIG, self._config(contents))
        self.facts |= {"rank": contents.rank, "kept": round(kept / total, 6) if total else 1.0}
        emit(metrics={"kept": self.facts["kept"]})
        self._report(contents)
        return folder

    def _contents(self, changed: list[str]) -> Contents:
        if not any(takes_lora(self._model, name) for name in self._model.tensors):
            raise UserError("The model has no linear layer for a LoRA. Export it whole instead.")
        return Contents(self._model, set(changed), self._rank, self._dtype or FLOAT32)

    def _saved(self, contents: Contents) -> list[TensorInfo]:
        whole = (self._model.tensors[n]._replace(name=saved) for saved, n in contents.whole.items())
        factors = (info for lora in contents.loras for info in (lora.down, lora.up))
        return [*factors, *as_dtype(whole, self._dtype)]

    def _fill(
        self, contents: Contents, writer: ShardWriter, pool: NestedThreadPool
    ) -> tuple[float, float]:
        """Write every tensor. Return the squared difference that they hold, and all of it."""
        saved = {info.name: info for info in self._saved(contents)}
        work: list[Lora | str] = [*contents.loras, *contents.whole]
        steps = count(1)

        def write_one(item: Lora | str) -> tuple[float, float]:
            if isinstance(item, Lora):
                sums = self._write_lora(item, contents.rank, writer, pool)
            else:
                sums = self._write_whole(contents.whole[item], saved[item], writer)
            emit(step=next(steps), total=len(work))
            return sums

        kept, total = zip(*pool.map(write_one, work), strict=True)
        return math.fsum(kept), math.fsum(total)

    def _write_whole(
        self, name: str, saved: TensorInfo, writer: ShardWriter
    ) -> tuple[float, float]:
        for start, stop in spans(saved.size):
            values = convert(self._model.read(name, start, stop), saved.dtype, name)
            writer.write(saved.name, start, values)
        squared = 0.0 if name in self._model.aliases else self._differences.squared(name)
        return squared, _finite(squared, name)

    def _write_lora(
        self, lora: Lora, rank: int, writer: ShardWriter, pool: NestedThreadPool
    ) -> tuple[float, float]:
        shape, dtype = self._model.tensors[lora.name].shape[-2:], lora.up.dtype
        ups = np.empty((lora.up.shape[0], rank, lora.matrices), dtype)  # PEFT interleaves experts

        def factor(index: int) -> tuple[float, float]:
            blocks = self._differences.matrix(lora.name, index, _ROOM // pool.threads)
            up, down, kept, total = approximate(blocks, shape, rank)
            if lora.transposed:
                up, down = down.T, up.T
            ups[:, :, index] = convert(up.flatten(), dtype, lora.name).reshape(up.shape)
            writer.write(lora.down.name, index * down.size, convert(down.ravel(), dtype, lora.name))
            return kept, _finite(total, lora.name)

        kept, total = zip(*pool.map(factor, range(lora.matrices)), strict=True)
        writer.write(lora.up.name, 0, ups.ravel())
        return math.fsum(kept), math.fsum(total)

    def _config(self, contents: Contents) -> dict[str, Any]:
        hosted = None if os.path.exists(self._base_name) else hub_id(self._base_name)
        name, revision = hosted or (str(self._base_folder), None)
        kind = class_name(self._base)
        causal = kind.endswith(("ForCausalLM", "LMHeadModel"))
        loader = {"base_model_class": kind, "parent_library": "transformers"}
        return {
            "peft_type": "LORA",
            "peft_version": _PEFT_VERSION,
            "base_model_name_or_path": name,
            "revision": revision,
            "task_type": "CAUSAL_LM" if causal else None,
            "auto_mapping": None if causal else loader,
            "inference_mode": True,
            "lora_dropout": 0.0,
            **contents.settings(),
        }

    def _report(self, contents: Contents) -> None:
        share = f"{self.facts['kept']:.1%} of the squared difference"
        print(f"The adapter has rank {contents.rank}, and holds {share}.", file=sys.stderr)
        for name in sorted(self._model.tables):
            if (rows := self._model.tensors[name].shape[0]) != self._base.tensors[name].shape[0]:
                fix = f"call resize_token_embeddings({rows}) on the base before PEFT loads it"
                print(f"Its vocabulary has another size: {fix}.", file=sys.stderr)
                return


def _finite(squared: float, name: str) -> float:
    if not math.isfinite(squared):
        raise UserError(
            f"Tensor {name} holds NaN or infinite values. Check the model and its base: a run that "
            "diverged saves such weights.",
            cause="diverged",
        )
    return squared
