"""Prepares the model to be trained: whole, or frozen beneath an adapter."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from gpudeck.backends.inference.loading import load_model, load_tokenizer
from gpudeck.backends.sources.locating import hub_id
from gpudeck.backends.train.options import Options
from gpudeck.common.errors import UserError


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

            # FSDP shards only floating-point storage.
            storage = options.bnb_4bit_quant_storage or (half if args.fsdp else torch.uint8)
            arguments["device_map"] = {"": args.device}
            arguments["quantization_config"] = BitsAndBytesConfig(
                load_in_4bit=True,
                bnb_4bit_quant_type=options.bnb_4bit_quant_type,
                bnb_4bit_use_double_quant=options.use_bnb_nested_quant,
                bnb_4bit_compute_dtype=half,
                bnb_4bit_quant_storage=storage,
            )
        extra = dict(getattr(args, "model_init_kwargs", None) or {})
        if "torch_dtype" in extra:
            extra["dtype"] = extra.pop("torch_dtype")
        return load_model(
            self.folders,
            options,
            speech=options.task == "asr",
            keep_adapter=options.adapts,
            reward=options.task == "reward",
            **arguments | extra,
        )

    def new_tokens(self, tokenizer: Any) -> list[int]:
        """Return the ids of the tokens that a borrowed chat template has added."""
        if not self.options.chat_template_path:
            return []
        before = len(load_tokenizer(self.folders, self.options, speech=False))
        return list(range(before, len(tokenizer)))

    def make_room_for(self, model: Any, tokenizer: Any) -> None:
        """Give the model a row for each new token, which is the same in every copy of it."""
        if (
            self.new_tokens(tokenizer)
            and len(tokenizer) > model.get_input_embeddings().num_embeddings
        ):
            with torch.random.fork_rng():
                torch.manual_seed(0)
                model.resize_token_embeddings(len(tokenizer))

    def new_adapter(self, model: Any, new_tokens: Sequence[int] = ()) -> Any:
        """Return the config of the adapter to add, or None if none is to be."""
        options = self.options
        if not options.adapts:
            return None
        if len(self.folders) > 1:
            self._require_same_adapter(model.peft_config["default"], new_tokens)
            return None
        from peft import LoraConfig

        targets = _names(options.lora_target_modules) or ["all-linear"]
        is_pattern = len(targets) == 1 and not re.fullmatch(r"[\w.]+", targets[0])
        config = LoraConfig(
            task_type={"asr": None, "reward": "SEQ_CLS"}.get(options.task, "CAUSAL_LM"),
            r=options.rank,
            lora_alpha=2 * options.rank if options.lora_alpha is None else options.lora_alpha,
            lora_dropout=options.lora_dropout,
            # "usual" leaves the choice to PEFT, which knows a few layers of each architecture.
            target_modules=None if targets == ["usual"] else targets[0] if is_pattern else targets,
            target_parameters=_names(options.lora_target_parameters) or None,
            modules_to_save=_names(options.lora_modules_to_save) or None,
            use_rslora=options.use_rslora,
            use_dora=options.use_dora,
        )
        if new_tokens:
            _train_token_tables(config, model, new_tokens)
        return config

    def _require_same_adapter(self, config: Any, new_tokens: Sequence[int]) -> None:
        """Raise if the options describe another adapter than the one that is trained further."""
        given, fix = self.options.params(), "To start a new adapter, export this one first."
        if new_tokens:
            raise UserError(f"{self.folders[0]} cannot learn the template's new tokens. {fix}")
        fields = {"lora_r": "r", "lora_target_modules": "target_modules"}
        fields |= {"lora_modules_to_save": "modules_to_save"}
        fields |= {"lora_target_parameters": "target_parameters"}
        fields |= {key: key for key in ("lora_alpha", "lora_dropout", "use_dora", "use_rslora")}
        for key, field in fields.items():
            wanted, has = given.get(key), getattr(config, field, None)
            if isinstance(wanted, list):
                names = set(_names(tuple(wanted))) - {"all-linear", "usual"}
                if all(name in str(has) for name in names):
                    continue
            if wanted is not None and wanted != has:
                raise UserError(
                    f"{self.folders[0]} is trained further with its own {key}, {has}, so leave "
                    f"that option out. {fix}",
                    key=key,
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


def _train_token_tables(config: Any, model: Any, new_tokens: Sequence[int]) -> None:
    """Have an adapter learn to read and to write new tokens."""
    names = {module: name.rpartition(".")[2] for name, module in model.named_modules()}
    embedding, head = model.get_input_embeddings(), model.get_output_embeddings()
    whole = set(config.modules_to_save or ())
    if head is not None and head.weight is embedding.weight:
        whole.add(names[embedding])
        config.ensure_weight_tying = True
    else:
        whole |= set() if head is None else {names[head]}
        if names[embedding] not in whole:
            config.trainable_token_indices = {names[embedding]: list(new_tokens)}
    config.modules_to_save = sorted(whole) or None


def _names(values: tuple[str, ...]) -> list[str]:
    return " ".join(values).replace(",", " ").split()
