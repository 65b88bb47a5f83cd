"""A Hugging Face tokenizer as the tables that llama.cpp tokenises with."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gguf import TokenType

from gpudeck.backends.export.gguf.added_tokens import AddedTokens
from gpudeck.backends.export.gguf.chat import Chat
from gpudeck.backends.export.gguf.known_settings import Config, Unsupported, expect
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
_TAKE_WHOLE_WORDS = ("llama-bpe", "tekken")  # a word that is a token skips the merges
_BPE_KEYS = {
    *("type", "vocab", "merges", "unk_token", "fuse_unk", "byte_fallback", "ignore_merges"),
    *("dropout", "continuing_subword_prefix", "end_of_word_suffix"),
}
# The steps of a SentencePiece tokenizer that llama.cpp takes too, with the settings that matter.
_SPACE_STEPS: tuple[Config, ...] = (
    {"type": "Prepend", "prepend": "▁"},
    {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
    {"type": "Metaspace", "replacement": "▁", "split": False},
)

Wrapping = tuple[list[int], list[int]]  # the tokens that are put before and after every text


def read_tokenizer(
    folder: Path, rows: int, added: AddedTokens, chat: Chat, config: Config
) -> dict[str, Any]:
    """Convert a folder's tokenizer, for an embedding with this many rows.

    The result has GGUF's keys, without `tokenizer.ggml.` before them.
    """
    tokenizer = _load(folder)
    expect(read_optional_json(folder / "tokenizer_config.json"), split_special_tokens=(False,))
    try:
        for token in tokenizer.get("added_tokens") or ():  # of one that was saved the old way
            added.by_id.setdefault(token["id"], token)
        ids, values = _tables(tokenizer, added, folder, rows)
        return values | _roles(tokenizer, ids, folder, chat, config)
    except (LookupError, TypeError, AttributeError, ValueError):
        raise UserError(f"The tokenizer in {folder} is malformed. Save it again.") from None


def wrapping_of(folder: Path) -> Wrapping | None:
    """Return what a folder's tokenizer puts around every text, or None if that is not known."""
    try:
        return _wrapping(read_optional_json(folder / "tokenizer.json"))
    except (Unsupported, LookupError, TypeError, AttributeError, ValueError):
        return None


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


def _tables(
    tokenizer: dict[str, Any], added: AddedTokens, folder: Path, rows: int
) -> tuple[dict[str, int], dict[str, Any]]:
    """Return each token's id, and the metadata that says how text becomes tokens."""
    model = tokenizer["model"]
    if "merges" not in model:
        raise Unsupported(f"GGUF export supports BPE tokenizers, not {model.get('type')}.")
    expect(model, **dict.fromkeys(model.keys() - _BPE_KEYS, ()))
    expect(model, dropout=(0,), continuing_subword_prefix=("",), end_of_word_suffix=("",))
    ids = {**model["vocab"], **{token["content"]: index for index, token in added.by_id.items()}}
    if (highest := max(ids.values())) >= rows:
        raise UserError(
            f"The tokenizer in {folder} has ids up to {highest}, but the embedding has only "
            f"{rows} rows. Resize the embeddings, or use the model's own tokenizer."
        )
    tokens, types = [f"[PAD{index}]" for index in range(rows)], [int(TokenType.UNUSED)] * rows
    for text, index in ids.items():
        tokens[index], types[index] = text, int(TokenType.NORMAL)
    for index, token in added.by_id.items():
        types[index] = int(TokenType.CONTROL if token.get("special") else TokenType.USER_DEFINED)
    pairs = (merge.split(" ") if isinstance(merge, str) else merge for merge in model["merges"])
    if model.get("byte_fallback"):
        values = _sentencepiece(tokenizer, ids, types, pairs)
    else:
        merges = [" ".join(pair) for pair in pairs]
        values = {"model": "gpt2", "pre": _splitter(tokenizer), "merges": merges}
    whole_words = {"ignore_merges": bool(model.get("ignore_merges"))}
    expect(whole_words, ignore_merges=(values["pre"] in _TAKE_WHOLE_WORDS,))
    return ids, values | {"tokens": tokens, "token_type": types}


def _roles(
    tokenizer: dict[str, Any], ids: dict[str, int], folder: Path, chat: Chat, config: Config
) -> dict[str, Any]:
    """Return the metadata that names the special tokens, and says which go around every text."""
    before, after = _wrapping(tokenizer)
    if len(before) > 1 or len(after) > 1:
        raise Unsupported("GGUF export supports one token before every text, and one after it.")
    roles = {}
    for role, key in ("bos", "bos"), ("unk", "unknown"), ("pad", "padding"):
        named = [
            token for token in as_list(config.get(f"{role}_token_id")) if token in range(len(ids))
        ]
        roles[key] = ids.get(special_token(folder, role) or "", next(iter(named), None))
    # llama.cpp can add only these two roles. An end token that is displaced is still a stop.
    roles["bos"] = before[0] if before else roles["bos"]
    roles["eos"] = next(iter([*after, *chat.stops]), None)
    values = {f"{role}_token_id": token for role, token in roles.items() if token is not None}
    return values | {"add_bos_token": bool(before), "add_eos_token": bool(after)}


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
    for step in steps:
        if not any(known.items() <= step.items() for known in _SPACE_STEPS):
            raise Unsupported(f"GGUF export does not know this tokenizer's {step['type']} step.")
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
        elif (step.get("behavior"), step.get("invert")) in (("Isolated", False), ("Removed", True)):
            rules.append(step["pattern"].get("Regex"))
        else:
            rules.append(step["type"])
    # llama.cpp does not normalise. NFC changes only text that few keyboards produce.
    normalisers = {step["type"] for step in _steps(tokenizer["normalizer"])} - {"NFC"}
    if normalisers or tuple(rules) not in _SPLITTERS or steps[-1]["type"] != "ByteLevel":
        raise Unsupported(
            "GGUF export does not know how this tokenizer splits text. It supports those of "
            "GPT-2, GPT-NeoX, SmolLM, Qwen, Llama 2 and 3, and Mistral."
        )
    return _SPLITTERS[tuple(rules)]


def _wrapping(tokenizer: dict[str, Any]) -> Wrapping:
    before: list[int] = []
    after: list[int] = []
    for step in _steps(tokenizer["post_processor"]):
        if step["type"] == "TemplateProcessing":
            parts = [part.get("SpecialToken", {}).get("id") for part in step["single"]]
            text, table = parts.index(None), step["special_tokens"]
            before[:0] = [token for part in parts[:text] for token in table[part]["ids"]]
            after += [token for part in parts[text + 1 :] for token in table[part]["ids"]]
        elif step["type"] != "ByteLevel":  # which only moves offsets
            raise Unsupported(f"GGUF export does not know this tokenizer's {step['type']} step.")
    return before, after


def _steps(stage: dict[str, Any] | None) -> Iterator[dict[str, Any]]:
    """Yield the steps of a normaliser, pre-tokenizer or post-processor, flattening sequences."""
    if stage and stage["type"] == "Sequence":
        for step in next(value for value in stage.values() if isinstance(value, list)):
            yield from _steps(step)
    elif stage:
        yield stage
