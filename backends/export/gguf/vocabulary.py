"""A Hugging Face tokenizer as the tables that llama.cpp tokenises with."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from gguf import TokenType

from gpudeck.backends.export.gguf.settings import Unsupported
from gpudeck.backends.protocol.requirements import require
from gpudeck.backends.weights.json_files import read_optional_json
from gpudeck.backends.weights.stop_tokens import as_list, special_token
from gpudeck.common.errors import UserError

_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|%s| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_TEKKEN = (
    rf"[^\r\n\p{{L}}\p{{N}}]?{_UPPER}*{_LOWER}+|[^\r\n\p{{L}}\p{{N}}]?{_UPPER}+{_LOWER}*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# llama.cpp has its ways of cutting text into words built in, by name. Going by what the
# tokenizer does, not by a hash of its output, also recognises one that was trained anew.
_SPLITTERS = {
    ("words",): "gpt-2",
    ("digits", "words"): "smollm",
    (_WORDS % r"\p{N}",): "qwen2",
    (_WORDS % r"\p{N}{1,3}",): "llama-bpe",
    (_TEKKEN,): "tekken",
}


class Vocabulary(NamedTuple):
    """A tokenizer as GGUF metadata."""

    values: dict[str, Any]  # by key, without `tokenizer.ggml.` before it
    stops: list[str]  # the tokens that end a reply


def read_tokenizer(folder: Path, rows: int, configs: list[Mapping[str, Any]]) -> Vocabulary:
    """Convert a folder's tokenizer, for an embedding with this many rows.

    `configs` are the generation config and the model's, which may name special tokens.
    """
    tokenizer = _load(folder)
    try:
        return _convert(tokenizer, folder, rows, configs)
    except (LookupError, TypeError, AttributeError):
        raise UserError(f"The tokenizer in {folder} is malformed. Save it again.") from None


def _load(folder: Path) -> dict[str, Any]:
    if found := read_optional_json(folder / "tokenizer.json"):
        return found
    require("export", {"transformers": "ml"})  # which converts the older files
    from transformers import AutoTokenizer

    try:
        return dict(json.loads(AutoTokenizer.from_pretrained(folder).backend_tokenizer.to_str()))
    except Exception as error:  # each tokenizer class fails in its own way
        raise Unsupported(
            f"{folder} has no tokenizer.json, and making one failed: {error}."
        ) from None


def _convert(
    tokenizer: dict[str, Any], folder: Path, rows: int, configs: list[Mapping[str, Any]]
) -> Vocabulary:
    model, added = tokenizer["model"], tokenizer.get("added_tokens") or []
    if "merges" not in model:
        raise Unsupported(f"GGUF export supports BPE tokenizers, not {model.get('type')}.")
    ids = {**model["vocab"], **{token["content"]: token["id"] for token in added}}
    if (highest := max(ids.values())) >= rows:
        raise UserError(
            f"The tokenizer in {folder} has ids up to {highest}, but the embedding has only "
            f"{rows} rows. Resize the embeddings, or use the model's own tokenizer."
        )
    tokens, types = [f"[PAD{index}]" for index in range(rows)], [int(TokenType.UNUSED)] * rows
    for token, index in ids.items():
        tokens[index], types[index] = token, int(TokenType.NORMAL)
    for token in added:
        types[token["id"]] = int(TokenType.CONTROL if token["special"] else TokenType.USER_DEFINED)
    pairs = (merge.split(" ") if isinstance(merge, str) else merge for merge in model["merges"])
    if model.get("byte_fallback"):
        values = _sentencepiece(tokenizer, ids, types, pairs)
    else:
        merges = [" ".join(pair) for pair in pairs]
        values = {"model": "gpt2", "pre": _splitter(tokenizer), "merges": merges}

    special = {role: ids.get(special_token(folder, role)) for role in ("bos", "eos", "unk", "pad")}
    for role in special:
        named = (token for config in configs for token in as_list(config.get(f"{role}_token_id")))
        if special[role] is None:
            special[role] = next((token for token in named if 0 <= token < rows), None)
    before, after = _wrapping(tokenizer, ids)
    special["bos"] = before[0] if before else special["bos"]
    listed = [token for config in configs for token in as_list(config.get("eos_token_id"))]
    ends = [token for token in dict.fromkeys([special["eos"], *listed]) if token in range(rows)]
    roles = dict(zip(("eos", "eot", "eom"), ends, strict=False))
    roles |= {"bos": special["bos"], "unknown": special["unk"], "padding": special["pad"]}
    values |= {f"{role}_token_id": token for role, token in roles.items() if token is not None}
    values |= {"add_bos_token": bool(before), "add_eos_token": bool(after)}
    stops = [tokens[token] for token in ends if token is not None]
    return Vocabulary(values | {"tokens": tokens, "token_type": types}, stops)


def _sentencepiece(
    tokenizer: dict[str, Any], ids: dict[str, int], types: list[int], pairs: Iterator[list[str]]
) -> dict[str, Any]:
    """Return the metadata of a SentencePiece tokenizer, with its merges as scores.

    llama.cpp joins the pair whose result scores highest, so earlier merges score higher.
    """
    scores = [-1e9] * len(types)
    for rank, pair in enumerate(pairs):
        if (index := ids.get("".join(pair))) is not None:
            scores[index] = max(scores[index], -float(rank))
    for token, index in ids.items():
        if re.fullmatch(r"<0x[0-9A-F]{2}>", token):
            types[index] = int(TokenType.BYTE)
    if (unknown := ids.get(tokenizer["model"].get("unk_token"))) is not None:
        types[unknown] = int(TokenType.UNKNOWN)
    steps = [*_steps(tokenizer["normalizer"]), *_steps(tokenizer["pre_tokenizer"])]
    prefixed = any(
        step["type"] == "Prepend"
        or (step["type"] == "Metaspace" and step.get("prepend_scheme") != "never")
        for step in steps
    )
    return {"model": "llama", "pre": "default", "scores": scores, "add_space_prefix": prefixed}


def _splitter(tokenizer: dict[str, Any]) -> str:
    rules, steps = [], list(_steps(tokenizer["pre_tokenizer"]))
    for step in steps:
        if step["type"] == "ByteLevel" and not step.get("add_prefix_space"):
            rules += ["words"] if step.get("use_regex", True) else []
        elif step["type"] == "Digits" and step.get("individual_digits"):
            rules.append("digits")
        else:
            rules.append(step.get("pattern", {}).get("Regex", step["type"]))
    # llama.cpp does not normalise. NFC changes only text that few keyboards produce.
    normalisers = {step["type"] for step in _steps(tokenizer["normalizer"])} - {"NFC"}
    if normalisers or tuple(rules) not in _SPLITTERS or steps[-1]["type"] != "ByteLevel":
        raise Unsupported(
            "GGUF export does not know how this tokenizer splits text. It supports those of "
            "GPT-2, GPT-NeoX, SmolLM, Qwen, Llama 2 and 3, and Mistral."
        )
    return _SPLITTERS[tuple(rules)]


def _wrapping(tokenizer: dict[str, Any], ids: dict[str, int]) -> tuple[list[int], list[int]]:
    """Return the tokens that are put before and after every text."""
    for step in _steps(tokenizer["post_processor"]):
        if step["type"] == "TemplateProcessing":
            parts = [part.get("SpecialToken", {}).get("id") for part in step["single"]]
            text = parts.index(None)
            return [ids[p] for p in parts[:text]], [ids[p] for p in parts[text + 1 :]]
    return [], []


def _steps(stage: dict[str, Any] | None) -> Iterator[dict[str, Any]]:
    """Yield the steps of a normaliser, pre-tokenizer or post-processor, flattening sequences."""
    if stage and stage["type"] == "Sequence":
        for step in next(value for value in stage.values() if isinstance(value, list)):
            yield from _steps(step)
    elif stage:
        yield stage
