"""Learns the coefficients by gradient descent, with every weight of the models fixed."""

from __future__ import annotations

import math
import random
import sys
from collections.abc import Callable, Iterator, Sequence
from itertools import cycle, islice
from typing import Any

import torch
from transformers import AutoTokenizer

from gpudeck.backends.data.encoder import IGNORED, Encoded
from gpudeck.backends.data.tokens import batches, encode_all
from gpudeck.backends.merge.adamerge.blend import Blend
from gpudeck.backends.merge.adamerge.lambdas import Lambdas, layer_of
from gpudeck.backends.merge.declared_options import MergeOptions
from gpudeck.backends.merge.devices import TorchDevice
from gpudeck.backends.merge.plan import Plan
from gpudeck.backends.protocol.events import emit
from gpudeck.backends.protocol.stages import stage
from gpudeck.common.errors import UserError

Batch = dict[str, Any]

# Tensors for which these give the same name share their coefficients.
_GROUPS: dict[str, Callable[[str], str]] = {
    "task": lambda _: "",
    "layer": layer_of,
    "parameter": str,
}


def learn(options: MergeOptions, plan: Plan, names: list[str]) -> Lambdas:
    """Learn the coefficients. Each step takes one batch of every data set, and their mean loss."""
    stage("reading data")
    tasks = _read_tasks(options, plan)
    stage("loading models")
    device = options.device or ("cuda" if torch.cuda.is_available() else "cpu")
    blend = Blend(plan, TorchDevice(device))
    group_of = _GROUPS[str(options.learn)]
    groups = {group: row for row, group in enumerate(dict.fromkeys(map(group_of, blend.names)))}
    rows = torch.tensor([groups[group_of(name)] for name in blend.names])
    lambdas = torch.full((len(groups), len(names)), options.initial_lambda)
    optimizer = torch.optim.Adam([lambdas], lr=options.learning_rate)

    stage("learning")
    objective = _entropy if options.objective == "entropy" else _cross_entropy
    steps = list(_steps(tasks, options))
    for step, examples in enumerate(steps, 1):
        blend.set(lambdas[rows])
        loss = 0.0
        for chosen in examples:
            batch = {key: v.to(device) for key, v in next(batches(chosen, len(chosen))).items()}
            part = objective(blend.model, batch) / len(tasks)
            part.backward()
            loss += part.item()
        lambdas.grad = torch.zeros_like(lambdas).index_add_(0, rows, blend.take_gradient())
        if not (math.isfinite(loss) and lambdas.grad.isfinite().all()):
            raise UserError(
                f"The loss or its gradient is not finite at step {step}. "
                "Lower --learning-rate or --initial-lambda.",
                cause="diverged",
            )
        optimizer.step()
        means = zip(names, lambdas.mean(0).tolist(), strict=True)
        _report(step, len(steps), {"loss": loss, **{f"lambda_{n}": value for n, value in means}})
    row_names = [] if options.learn == "task" else list(groups)
    return Lambdas(
        "learned_lambdas.json", f"{options.learn}_wise", lambdas.tolist(), names, row_names
    )


def _read_tasks(options: MergeOptions, plan: Plan) -> list[list[Encoded]]:
    if plan.alignment.tokenizer is None:
        raise UserError(f"{plan.recipe.primary} has no tokenizer, which learning needs.")
    tokenizer = AutoTokenizer.from_pretrained(plan.alignment.tokenizer)
    generator, tasks = random.Random(options.seed), []
    positions = plan.config.get("max_position_embeddings") or plan.config.get("n_positions")
    max_length = min(options.max_length, positions or options.max_length)
    for source in options.data_sources():
        examples = encode_all(tokenizer, source, max_length=max_length)
        tasks.append(generator.sample(examples, math.ceil(len(examples) * options.data_fraction)))
    return tasks


def _steps(tasks: Sequence[list[Encoded]], options: MergeOptions) -> Iterator[list[list[Encoded]]]:
    """Yield each step's batches. An epoch is one pass over the largest data set; others repeat."""
    generator, size = random.Random(options.seed), options.batch_size
    longest = max(map(len, tasks))
    for _ in range(options.epochs):
        orders = [list(islice(cycle(generator.sample(t, len(t))), longest)) for t in tasks]
        for start in range(0, longest, size):
            yield [order[start : start + size] for order in orders]


def _cross_entropy(model: Any, batch: Batch) -> Any:
    return model(**batch, use_cache=False).loss


def _entropy(model: Any, batch: Batch) -> Any:
    scored = batch.pop("labels")[:, 1:] != IGNORED
    logits = model(**batch, use_cache=False).logits[:, :-1][scored]
    log_chances = logits.float().log_softmax(-1)
    return -(log_chances.exp() * log_chances).sum(-1).mean()


def _report(step: int, total: int, metrics: dict[str, float]) -> None:
    emit(step=step, total=total, metrics=metrics)
    if step in (1, total) or step % max(total // 20, 1) == 0:
        values = ", ".join(f"{name} {value:.4f}" for name, value in metrics.items())
        print(f"step {step}/{total}: {values}", file=sys.stderr, flush=True)
