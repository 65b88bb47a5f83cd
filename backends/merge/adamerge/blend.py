"""A live model whose weights are base + Σ λ·(task vector), and the loss's gradient in λ."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM
from transformers.initialization import no_init_weights

from gpudeck.backends.merge.devices import TorchDevice
from gpudeck.backends.merge.operands import Operands
from gpudeck.backends.merge.plan import Plan
from gpudeck.backends.merge.tensor_names import translate
from gpudeck.backends.weights.thread_pool import NestedThreadPool
from gpudeck.backends.weights.tied_embeddings import find_token_tables
from gpudeck.common.errors import UserError


class Blend:
    """Holds the base and each task vector once, beside the model.

    The gradient in λ is the inner product of a weight's gradient with the task vector. It is
    taken as soon as that gradient exists, which is then dropped.
    """

    def __init__(self, plan: Plan, device: TorchDevice) -> None:
        self.model = _empty_model(plan, device.name)
        parameters = dict(self.model.named_parameters())
        stored = translate(parameters, plan.steps)
        tables = find_token_tables({info.name: info for info in plan.tensors}, plan.config)
        if (
            tables and "lm_head.weight" in stored
        ):  # transformers renames some heads as it loads them
            stored["lm_head.weight"] = tables.head
        self.names = list(stored.values())
        self._parts: list[tuple[Any, Any, Any]] = []
        for index, (name, parameter) in enumerate(parameters.items()):
            found = plan.steps.get(stored[name])
            if not found or found[1].output.shape != parameter.shape:
                raise UserError(
                    f"Cannot learn coefficients for {plan.recipe.primary}: transformers' "
                    f"parameter {name} is not one of the tensors in its files."
                )
            with NestedThreadPool(1) as pool:
                base, vectors = _load(Operands(found[1], device, pool, 0), parameter)
            self._parts.append((parameter, base, vectors))
            parameter.register_post_accumulate_grad_hook(partial(self._collect, index))
        self._gradient = torch.zeros(len(self._parts), len(vectors), device=device.name)

    def set(self, lambdas: Any) -> None:
        """Set the model's weights from `lambdas`, which has a row for each of `names`."""
        with torch.no_grad():
            for (parameter, base, vectors), row in zip(self._parts, lambdas.tolist(), strict=True):
                total = base.to(torch.float32, copy=True)
                for vector, factor in zip(vectors, row, strict=True):
                    total.add_(vector, alpha=factor)
                parameter.copy_(total.view_as(parameter))

    def take_gradient(self) -> Any:
        """Return the gradient in λ that has added up since the last call, and reset it."""
        gradient, self._gradient = self._gradient, torch.zeros_like(self._gradient)
        return gradient.cpu()

    def _collect(self, index: int, parameter: Any) -> None:
        gradient = parameter.grad.reshape(-1).float()
        for column, vector in enumerate(self._parts[index][2]):
            self._gradient[index, column] += vector.float() @ gradient
        parameter.grad = None


def _empty_model(plan: Plan, device: str) -> Any:
    """Build the base's architecture with the merge's config. `Blend.set` fills in its weights."""
    config = dict(plan.config)
    # `is_bf16_supported` also counts the slow emulation on older GPUs.
    native = device != "cpu" and torch.cuda.get_device_capability(device)[0] >= 8
    dtype = torch.bfloat16 if native else torch.float32
    try:
        described = AutoConfig.for_model(config.pop("model_type", None), **config)
        with torch.device(device), no_init_weights():
            model = AutoModelForCausalLM.from_config(described, dtype=dtype)
    except ValueError:
        raise UserError(
            f"Learning needs a causal language model that transformers knows, which "
            f"{plan.recipe.primary} ({plan.config.get('model_type')}) is not."
        ) from None
    model.tie_weights()
    return model.eval()


def _load(operands: Operands, parameter: Any) -> tuple[Any, Any]:
    base = parameter.new_empty(operands.size)
    vectors = parameter.new_empty(len(operands.indices), operands.size)
    for span in operands.spans:
        base[slice(*span)] = values = operands.base(span)
        for index, delta in enumerate(operands.deltas(span, values)):
            vectors[index, slice(*span)] = delta
    return base, vectors
