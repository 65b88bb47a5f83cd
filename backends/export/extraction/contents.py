"""Decides how an adapter holds each changed tensor, and under which name PEFT looks for it."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection
from typing import Any, NamedTuple

from gpudeck.backends.export.extraction.loaded_model import LoadedModel
from gpudeck.backends.weights.adapters.parameters import DECLARED_ORDER
from gpudeck.backends.weights.dtypes import DType, is_float
from gpudeck.backends.weights.experts import marked_transposed
from gpudeck.backends.weights.tensors import TensorInfo

_PREFIX = "base_model.model."
# In the known families, a matrix of one of these names belongs to a linear layer.
_LINEAR = re.compile(
    r"\.(\w+_proj(_with_mqa)?|in_proj(_\w+)?|proj|qkv|[qkvo]|[qkv]_lin|out_lin|(fc|lin|w)[123]"
    r"|dense(_h_to_4h|_4h_to_h)?|query|key|value|query_key_value|c_attn|q_attn|c_fc|fc_in|fc_out"
    r"|wi(_[01])?|wo|Wqkv|Wi|Wo|linear(_\w+)?|input_linear|output_linear|merger\.mlp\.\d"
    r"|per_layer_(input_gate|(model_)?projection)|merging_layer|projection_layer|ffn(_output)?"
    r")\.weight$"
)
_NEVER_CALLED = ".head.attention.out_proj.weight"  # torch's own attention reads the weight itself
_STACKS = (".experts.gate_up_proj", ".experts.up_proj", ".experts.down_proj")
_INPUTS_FIRST = ("gpt2",)  # its linear layers are stored input by output


class Lora(NamedTuple):
    """The two factors of one tensor, which holds `matrices` matrices.

    Where it is `transposed`, each matrix changes by the transpose of B·A.
    """

    name: str
    matrices: int
    transposed: bool
    down: TensorInfo
    up: TensorInfo


def takes_lora(model: LoadedModel, name: str) -> bool:
    """Say whether a tensor is the weight of a linear layer, or a stack of experts."""
    shape, dtype = model.tensors[name][1:]
    if not is_float(dtype) or name in model.tables or name.endswith(_NEVER_CALLED):
        return False
    if len(shape) == 3:
        return name.endswith(_STACKS) and marked_transposed(model.config) is not None
    return len(shape) == 2 and bool(_LINEAR.search(name))


class Contents:
    """What an adapter holds: `loras`, and in `whole` each saved name with the model's own.

    A layer that is kept whole is one of PEFT's `modules_to_save`. A parameter that is no layer's
    own, such as a class token, is saved under its name, and PEFT loads it into the base.
    """

    def __init__(
        self, model: LoadedModel, changed: Collection[str], rank: int, dtype: DType
    ) -> None:
        self._model = model
        self._members: dict[str, list[str]] = defaultdict(list)
        for name in model.tensors:
            self._members[_module(name)].append(name)
        linear = [name for name in model.tensors if takes_lora(model, name)]
        # PEFT saves a linear layer's bias with its LoRA, and loads no adapter that lacks a LoRA.
        adapted = [
            n for n in linear if n in changed or n.removesuffix("weight") + "bias" in changed
        ]
        adapted = adapted or linear[:1]
        self.rank = min(rank, max((min(model.tensors[n].shape[-2:]) for n in adapted), default=1))
        self._wrapped: dict[str, list[str]] = defaultdict(list)
        for name in sorted(adapted, key=_declared):
            self._wrapped[_module(name)].append(name)
        self.loras = [self._lora(name, dtype) for name in adapted]
        others = set(changed).difference(adapted)
        self._saved_modules = self._layers({_module(name) for name in others})
        others.update(name for module in self._saved_modules for name in self._members[module])
        self.whole = {self._saved_name(name): name for name in model.tensors if name in others}

    def settings(self) -> dict[str, Any]:
        """Return the part of adapter_config.json that says where the tensors go."""
        layers = [lora for lora in self.loras if lora.name.endswith(".weight")]
        biases = any(saved.endswith(".base_layer.bias") for saved in self.whole)
        return {
            "r": self.rank,
            "lora_alpha": self.rank,
            "target_modules": [_module(lora.name) for lora in layers],
            "target_parameters": [lora.name for lora in self.loras if lora not in layers] or None,
            "modules_to_save": self._saved_modules or None,
            "bias": "lora_only" if biases else "none",
            "fan_in_fan_out": any(lora.transposed for lora in layers),
        }

    def _lora(self, name: str, dtype: DType) -> Lora:
        *stack, outputs, inputs = self._model.tensors[name].shape
        config, matrices = self._model.config, stack[0] if stack else 1
        transposed = marked_transposed(config) if stack else config["model_type"] in _INPUTS_FIRST
        transposed = bool(transposed) and (bool(stack) or ".c_" in name or ".q_attn." in name)
        if transposed:
            outputs, inputs = inputs, outputs
        siblings = self._wrapped[_module(name)]
        module = _PREFIX + _module(name) + ".base_layer" * siblings[::-1].index(name)
        down = TensorInfo(f"{module}.lora_A.weight", (matrices * self.rank, inputs), dtype)
        up = TensorInfo(f"{module}.lora_B.weight", (outputs, self.rank * matrices), dtype)
        return Lora(name, matrices, transposed, down, up)

    def _layers(self, modules: Collection[str]) -> list[str]:
        """Choose the modules that are single layers, and that PEFT can mistake for no other."""
        paths = [f".{module}." for module in self._members]
        return sorted(
            module
            for module in modules
            if f"{module}.weight" in self._model.tensors
            and module not in self._wrapped
            and sum(f".{module}." in path for path in paths) == 1
        )

    def _saved_name(self, name: str) -> str:
        module, dot, leaf = name.rpartition(".")
        wrappers = ".base_layer" * len(self._wrapped.get(module, ()))
        return f"{_PREFIX}{module}{wrappers}{dot}{leaf}"


def _module(name: str) -> str:
    return name.rpartition(".")[0]


def _declared(name: str) -> int:
    leaf = name.rpartition(".")[2]
    return DECLARED_ORDER.index(leaf) if leaf in DECLARED_ORDER else 0
