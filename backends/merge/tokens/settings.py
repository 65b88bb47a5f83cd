"""Makes the vocabulary sizes and token ids in a config those of the result's tokenizer."""

from __future__ import annotations

import re
from typing import Any

from gpudeck.backends.merge.recipe import Recipe
from gpudeck.backends.merge.tokens.alignment import Alignment
from gpudeck.backends.weights.model_config import language_settings, with_language_settings
from gpudeck.backends.weights.vocabulary import find_tokens
from gpudeck.common.errors import UserError

ROLES = ("bos_token_id", "eos_token_id", "pad_token_id")
_TOKEN_ID = re.compile(r"_token_(id|index)$")


def with_token_settings(
    config: dict[str, Any], recipe: Recipe, aligned: Alignment
) -> dict[str, Any]:
    """Return the config for the tables and the tokenizer that the alignment has made."""
    if aligned.rows is None:
        return config
    primary, text = aligned.inputs[recipe.primary], language_settings(config)
    sizes = [key for key in text if key.startswith("vocab_size")]
    if odd := [key for key in sizes if text[key] not in (text.get("vocab_size"), 0, None)]:
        raise UserError(
            f"{primary.model} has a second table of tokens, of another size ({odd[0]}), whose "
            "rows cannot be matched. Merge models with one vocabulary, and no tokenizer_source."
        )
    changes: dict[str, Any] = dict.fromkeys(["vocab_size", *filter(text.get, sizes)], aligned.rows)
    if recipe.tokenizer and primary.tokenizer and aligned.tokenizer != primary.tokenizer:
        owner = next(e for e in aligned.inputs.values() if e.tokenizer == aligned.tokenizer)
        theirs = language_settings(owner.config)
        changes |= {key: theirs[key] for key in ROLES if key in theirs}
        for key, old in text.items():
            if _TOKEN_ID.search(key) and key not in ROLES and isinstance(old, int):
                for token in find_tokens(primary.tokenizer, [old]):
                    if token not in (found := aligned.ids_of([token])):
                        raise UserError(
                            f"{primary.model} needs the token {token!r} as its {key}, and the "
                            "chosen tokenizer lacks it. Set tokenizer_source to union."
                        )
                    changes[key] = found[token]
    return with_language_settings(config, changes)
