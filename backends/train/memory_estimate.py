"""Estimates the GPU memory that a run needs, from its model's config and its settings.

The figure is for one GPU at the peak of a step in which every example has the full length.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

_OVERHEAD = 1 << 30  # CUDA's context, kernels and workspaces
_FRAGMENTATION = 1.1  # what the allocator reserves for each byte of activations
_NF4 = 0.53  # bytes for each weight, with its share of the scales
_LOGIT_ROWS = 1024  # TRL computes the logits of a long batch in pieces
_PAIRED = ("dpo", "reward")  # these put two texts through the model for each row


@dataclass(frozen=True)
class ModelSize:
    """The dimensions of a decoder."""

    width: int
    layers: int
    vocabulary: int
    attention: int  # the weights of one layer's attention
    feed_forward: int  # the width that a token passes through in one layer
    all_feed_forward: int  # the same, with every expert
    experts: int
    keys: int  # the width of one layer's keys
    tied: bool
    gated: bool
    context: int | None

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> ModelSize | None:
        """Read a config.json, or return None if it does not describe a decoder."""
        values = {**config, **(config.get("text_config") or {})}

        def size(*keys: str) -> int:
            return next((values[key] for key in keys if isinstance(values.get(key), int)), 0)

        width, layers = size("hidden_size", "n_embd"), size("num_hidden_layers", "n_layer")
        heads, vocabulary = size("num_attention_heads", "n_head"), size("vocab_size")
        if min(width, layers, heads, vocabulary) <= 0 or values.get("is_encoder_decoder"):
            return None
        head = size("head_dim") or width // heads
        keys = head * (size("num_key_value_heads") or heads)
        inner = size("intermediate_size", "n_inner", "ffn_dim") or 4 * width
        active = every = inner
        if experts := size("num_local_experts", "num_experts", "n_routed_experts"):
            expert = size("moe_intermediate_size") or inner
            shared = size("shared_expert_intermediate_size") + expert * size("n_shared_experts")
            active = expert * (size("num_experts_per_tok") or 2) + shared
            every = expert * experts + shared
        is_old = values.get("model_type") in ("gpt2", "gpt_neox", "opt", "phi", "starcoder2")
        return cls(
            width,
            layers,
            vocabulary,
            attention=2 * width * (head * heads + keys),
            feed_forward=active,
            all_feed_forward=every,
            experts=experts or 1,
            keys=keys,
            tied=values.get("tie_word_embeddings", True),
            gated=not is_old,
            context=size("max_position_embeddings", "n_positions") or None,
        )

    @property
    def embeddings(self) -> int:
        return self.vocabulary * self.width * (1 if self.tied else 2)

    @property
    def linear(self) -> int:
        """Return the number of weights in the layers."""
        matrices = 3 if self.gated else 2
        return self.layers * (self.attention + matrices * self.width * self.all_feed_forward)

    def adapter(self, rank: int) -> int:
        """Return the number of weights in a LoRA on all linear layers."""
        around_attention = 6 * self.width + 2 * self.keys
        around_the_rest = 3 * (self.width * self.experts + self.all_feed_forward)
        return self.layers * rank * (around_attention + around_the_rest)


@dataclass(frozen=True)
class RunSize:
    """The settings of a run that decide its memory."""

    method: str
    weights: str  # full, lora or qlora
    batch: int
    length: int
    rank: int = 16
    bytes_each: int = 4  # of a weight that is not quantised
    optimizer_bytes: float = 2  # of its state, for each byte of a trained weight
    checkpoints_activations: bool = True
    has_reference: bool = False
    gpus: int = 1
    sharding: int = 0  # ZeRO's stage; FSDP is like its third
    generated: int = 0  # the texts that GRPO writes at a time


def estimate(model: ModelSize, run: RunSize) -> int:
    """Return the bytes that one GPU needs."""

    def share(stage: int) -> float:
        return 1 / run.gpus if run.sharding >= stage else 1

    count = model.linear + model.embeddings
    held = model.linear * (_NF4 if run.weights == "qlora" else run.bytes_each)
    held += model.embeddings * run.bytes_each
    trained = count * run.bytes_each if run.weights == "full" else 4 * model.adapter(run.rank)
    weights = held * (2 if run.has_reference else 1) + (0 if run.weights == "full" else trained)
    state = trained * share(2) + trained * run.optimizer_bytes * share(1)

    tokens = run.batch * run.length * (2 if run.method in _PAIRED else 1)
    one_layer = 2 * tokens * (12 * model.width + 2 * model.keys + 4 * model.feed_forward)
    if run.checkpoints_activations:  # each layer's input, and one layer with its gradients
        activations = model.layers * tokens * model.width * run.bytes_each + 2 * one_layer
    else:
        activations = model.layers * one_layer
    logits = 0 if run.method == "reward" else 12 * min(tokens, _LOGIT_ROWS) * model.vocabulary
    cache = 4 * run.generated * run.length * model.layers * model.keys
    working = _FRAGMENTATION * max(activations + logits, cache)
    return int(_OVERHEAD + weights * share(3) + state + working)


def ways_to_fit(model: ModelSize, run: RunSize, memory: int) -> list[str]:
    """Return the options, alone or together, with which the estimate is within `memory`."""
    found = []
    for options, changed in _alternatives(run):
        for more, smaller in _smaller_batches(changed):
            if (options or more) and estimate(model, smaller) <= memory:
                found.append(" ".join(filter(None, (options, more))))
                break
    return found[:3]


def _alternatives(run: RunSize) -> Iterator[tuple[str, RunSize]]:
    """Yield changes to a run, those that alter its result least first."""
    yield "", run
    if not run.checkpoints_activations:
        yield "--activation-checkpointing", replace(run, checkpoints_activations=True)
    if run.gpus > 1 and run.sharding < 3:
        yield "--fsdp", replace(run, sharding=3)
    adapted = replace(run, bytes_each=2, has_reference=False)
    if run.weights == "full":
        yield "--lora", replace(adapted, weights="lora")
    if run.weights != "qlora":
        yield "--qlora", replace(adapted, weights="qlora")
    shorter = run.length // 2
    if shorter >= 256 and run.method != "grpo":
        yield f"--max-length {shorter}", replace(run, length=shorter)


def _smaller_batches(run: RunSize) -> Iterator[tuple[str, RunSize]]:
    yield "", run
    for batch in range(run.batch // 2, 1 if run.method == "kto" else 0, -1):
        if run.batch % batch == 0:
            yield f"--per-device-train-batch-size {batch}", replace(run, batch=batch)
