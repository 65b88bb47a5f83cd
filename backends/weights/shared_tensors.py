"""The tensors that a loaded model has under several names, and that its file may hold once."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from gpudeck.backends.weights.families import is_known
from gpudeck.backends.weights.model_config import with_language_settings
from gpudeck.backends.weights.tensors import ConfiguredSource
from gpudeck.backends.weights.tied_embeddings import find_token_tables, same_values
from gpudeck.backends.weights.vocabulary import input_embedding

# The head of an encoder that predicts tokens, and the other name of that head's bias.
_ENCODER_HEADS = {
    "albert": ("predictions.decoder", "predictions.bias"),
    "bert": ("cls.predictions.decoder", "cls.predictions.bias"),
    "distilbert": ("vocab_projector", None),
    "electra": ("generator_lm_head", None),
    "modernbert": ("decoder", None),
    **dict.fromkeys(
        ("camembert", "mpnet", "roberta", "xlm-roberta"), ("lm_head.decoder", "lm_head.bias")
    ),
}
_PREDICTORS = ("ForMaskedLM", "ForPreTraining", "ForCausalLM", "LMHeadModel")
# transformers ties these whatever the config says, and reads the setting as a scale of the logits.
_ALWAYS_TIED = ("t5", "mt5", "umt5", "longt5", "udop", "pop2piano")


class SharedTensors(NamedTuple):
    """A language model's tables with a row per token, and which of them are one tensor.

    `aliases` maps each further name of a tensor to its stored one. Where `known` is false, a head
    is likely to share the embedding, and its name is a guess.
    """

    embedding: str
    tables: tuple[str, ...]
    aliases: dict[str, str]
    known: bool


def find_shared(model: ConfiguredSource, *, head: bool = True) -> SharedTensors | None:
    """Describe a model's token tables, if it has any. Without `head`, the head is left out."""
    tensors, config = model.tensors, model.config
    if not (found := input_embedding(tensors)):
        return None
    embedding = next((n for n in ("shared.weight", "model.shared.weight") if n in tensors), None)
    others: dict[str, str] = {}
    if embedding:
        for stack in (embedding.replace("shared.weight", end) for end in ("encoder.", "decoder.")):
            if any(name.startswith(stack) for name in tensors):
                others[f"{stack}embed_tokens.weight"] = embedding
    embedding, known, biases = embedding or found.name, is_known(config), []
    kind, classes = str(config.get("model_type")), config.get("architectures") or ()
    predicts = head and any(str(name).endswith(_PREDICTORS) for name in classes)
    name = None
    if predicts and kind in _ENCODER_HEADS:
        module, bias = _ENCODER_HEADS[kind]
        name = f"{module}.weight" if {bias, f"{module}.bias"} & set(tensors) else None
        if name and bias in tensors:
            others[f"{module}.bias"] = str(bias)
            biases.append(str(bias))
    elif head and (tables := find_token_tables(tensors, config)):
        name = tables.head
    elif predicts and config.get("tie_word_embeddings") is not False:
        name, known = "lm_head.weight", False
    if name:
        others[name] = embedding
        biases += [name.removesuffix("weight") + "bias"]
    ties = config.get("tie_word_embeddings") is True or kind in _ALWAYS_TIED
    ties |= kind in _ENCODER_HEADS and config.get("tie_word_embeddings") is None
    aliases = {
        alias: stored
        for alias, stored in others.items()
        if alias not in tensors or (ties and same_values(model, stored, alias))
    }
    return SharedTensors(embedding, (embedding, *others, *biases), aliases, known)


def untying(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return the config changes for a model whose token tables are all stored, and differ."""
    if config.get("model_type") in _ALWAYS_TIED:
        return {}
    untied = {"tie_word_embeddings": False}
    return with_language_settings(config, untied) | untied  # a multimodal model may tie by default
