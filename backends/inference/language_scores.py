"""Language-model scores. Every token counts once, so batching and padding change nothing."""

from __future__ import annotations

import inspect
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from gpudeck.backends.data.encoder import IGNORED

_CHUNK = 1 << 24  # logits turned to float32 at a time


def token_sums(logits: Any, labels: Any) -> Any:
    """Return four numbers that add across batches: tokens, their nll, entropy and right guesses."""
    return _sums(logits, labels[:, 1:])


def batch_sums(model: Any, batch: dict[str, Any], most: int) -> Any:
    """Return a batch's `token_sums`, holding the logits of about `most` tokens at a time.

    Those of one long example can be larger than the model. So its body runs once, and the rest of
    its forward pass, which may scale or cap the logits, runs on a span of positions at a time.
    """
    import torch

    inputs = {key: value.to(model.device) for key, value in batch.items()}
    labels, inputs["use_cache"] = inputs.pop("labels"), False
    if (
        labels.numel() <= most
        or "logits_to_keep" not in inspect.signature(model.forward).parameters
    ):
        return token_sums(model(**inputs).logits, labels).cpu()
    targets = labels[:, 1:].cpu()
    positions = (targets != IGNORED).any(0).nonzero()[:, 0]
    sums = torch.zeros(4, dtype=torch.float64)
    with _running_once(model):
        for span in positions.split(max(1, most // len(labels))):
            sums += _sums(model(**inputs, logits_to_keep=span).logits, targets[:, span]).cpu()
    return sums


@contextmanager
def _running_once(model: Any) -> Iterator[None]:
    """Have the model's body answer every call as it did the first."""
    body = model.base_model
    if body is model:
        yield
        return
    forward = body.forward
    answers: list[Any] = []

    def remembering(*args: Any, **kwargs: Any) -> Any:
        if not answers:
            answers.append(forward(*args, **kwargs))
        return answers[0]

    body.forward = remembering
    try:
        yield
    finally:
        body.forward = forward


def _sums(logits: Any, labels: Any) -> Any:
    """Sum over logits and the labels that they predict, which stand at the same positions."""
    import torch

    sums = torch.zeros(4, dtype=torch.float64, device=logits.device)
    labels = labels.to(logits.device)
    scored = (labels != IGNORED).nonzero()
    for chunk in scored.split(max(1, _CHUNK // logits.shape[-1])):
        rows, positions = chunk.unbind(1)
        log_p, targets = logits[rows, positions].float().log_softmax(-1), labels[rows, positions]
        per_token = (
            torch.ones_like(targets),
            -log_p.gather(1, targets[:, None]),
            torch.special.entr(log_p.exp()).sum(-1),
            log_p.argmax(-1) == targets,
        )
        sums += torch.stack([values.sum(dtype=torch.float64) for values in per_token])
    return sums


def language_scores(sums: Any) -> dict[str, float]:
    """Turn `token_sums` into loss, perplexity, entropy and accuracy."""
    tokens, *totals = sums.tolist()
    nll, entropy, accuracy = (total / tokens if tokens else math.nan for total in totals)
    return {
        "loss": nll,
        "nll": nll,
        "ppl": math.inf if nll > 709 else math.exp(nll),
        "bpd": nll / math.log(2),
        "entropy": entropy,
        "mean_token_accuracy": accuracy,
    }
