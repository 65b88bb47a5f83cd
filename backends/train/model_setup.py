"""Prepares the model to be trained: whole, or frozen beneath an adapter."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from gpudeck.backends.inference.loading import load_model
from gpudeck.backends.sources.locating import hub_id
from gpudeck.backends.train.options import Options


@dataclass(frozen=True)
class ModelSetup:
    """Loads the model to train, and decides its precision and its adapter."""

    options: Options
    folders: list[Path]
    args: Any  # the Trainer's

    def load(self) -> Any:
        """Load the starting model. With LoRA, an adapter that it already has is trained further."""
        options, args = self.options, self.args
        half = torch.bfloat16 if args.bf16 and not args.use_cpu else torch.float32
        # Weights that are updated stay in float32, or small updates would be rounded away.
        arguments: dict[str, Any] = {
            "dtype": options.dtype or (half if options.adapts else "float32")
        }
        if options.qlora:
            from transformers import BitsAndBytesConfig

            arguments["device_map"] = {"": args.device}
            arguments["quantization_config"] = BitsAndBytesConfig(
                load_in_4bit=True,
                bnb_4bit_quant_type="nf4",
                bnb_4bit_use_double_quant=True,
                bnb_4bit_compute_dtype=half,
                # FSDP shards only floating-point storage.
                bnb_4bit_quant_storage=half if args.fsdp else torch.uint8,
            )
        extra = dict(getattr(args, "model_init_kwargs", None) or {})
        if "torch_dtype" in extra:
            extra["dtype"] = extra.pop("torch_dtype")
        return load_model(
            self.folders,
            options,
            speech=options.task == "asr",
            keep_adapter=options.adapts,
            **arguments | extra,
        )

    def new_adapter(self) -> Any:
        """Return the config of the adapter to add, or None if none is to be."""
        options = self.options
        if not options.adapts or len(self.folders) > 1:
            return None
        from peft import LoraConfig

        targets = _names(options.lora_target_modules) or ["all-linear"]
        is_pattern = len(targets) == 1 and not re.fullmatch(r"[\w.]+", targets[0])
        return LoraConfig(
            task_type=None if options.task == "asr" else "CAUSAL_LM",
            r=options.lora_r,
            lora_alpha=2 * options.lora_r if options.lora_alpha is None else options.lora_alpha,
            lora_dropout=options.lora_dropout,
            target_modules=targets[0] if is_pattern else targets,
            modules_to_save=_names(options.lora_modules_to_save) or None,
            use_rslora=options.use_rslora,
            use_dora=options.use_dora,
        )

    def widen_trained(self, model: Any) -> None:
        """Undo TRL's and PEFT's half precision for a QLoRA adapter and for `modules_to_save`.

        Only mixed precision can compute with both widths. FSDP wants one dtype in a shard, and
        DeepSpeed keeps a float32 copy of its own.
        """
        args = self.args
        if self.options.adapts and (args.bf16 or args.fp16) and not (args.fsdp or args.deepspeed):
            for weight in model.parameters():
                if weight.requires_grad:
                    weight.data = weight.data.float()

    def name_base(self, model: Any) -> None:
        """Have a new adapter name a Hub base by its id, and not by this machine's cache."""
        name = self.options.model_name
        repo = None if os.path.exists(os.path.expanduser(name)) else hub_id(name)
        if repo and self.options.adapts and len(self.folders) == 1:
            for config in model.peft_config.values():
                config.base_model_name_or_path, config.revision = repo


def _names(values: tuple[str, ...]) -> list[str]:
    return " ".join(values).replace(",", " ").split()
