"""Follows an adapter that was trained on a 4-bit model to the model that was quantised."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gpudeck.backends.sources.checkpoints import has_weights
from gpudeck.backends.sources.locating import adapter_base, fetch_model, hub_id, is_adapter
from gpudeck.backends.weights.json_files import read_optional_json
from gpudeck.common.errors import UserError
from gpudeck.common.files import read_text

_UNSLOTH = re.compile(r"(unsloth/[\w.-]+?)(?:-unsloth)?-bnb-4bit(?:@.*)?")
_SUFFIX = re.compile(r"([-_](unsloth|bnb|nf4|4-?bits?))+$", re.IGNORECASE)
_CARD_BASE = re.compile(r"^base_model:\s*(?:- |\[)?\s*[\"']?([\w./-]+)", re.MULTILINE)
_WAY_OUT = "Name the 16-bit base: for an export with --base MODEL, and in a merge as MODEL+ADAPTER."


def foldable_base(folder: Path, fetch: Callable[[str], Path] = fetch_model) -> str | None:
    """Name the model to fold an adapter into, or return None if the folder is no adapter.

    That is the base that it names, unless that is quantised to other than FP8. `fetch` gives a
    model's folder. If it leaves out the weights, as a dry run may, they are not compared.
    """
    from gpudeck.backends.weights.float8 import is_plain_float8

    if (name := adapter_base(folder)) is None:
        return None
    if original := published_original(name):
        with naming_the_way_out(name):
            fetch(original)
    else:
        base = fetch(name)
        settings = read_optional_json(base / "config.json").get("quantization_config")
        if is_adapter(base) or not settings or is_plain_float8(settings):
            return name
        bitsandbytes = isinstance(settings, dict) and settings.get("load_in_4bit")
        original = _proven_original(name, base, fetch) if bitsandbytes else None
    if not original:
        raise UserError(
            f"The adapter in {folder} was trained on {name}, which is quantised, and the model "
            f"that it was quantised from cannot be established. {_WAY_OUT}",
            key="base",
        )
    print(f"Using {original} as the base, since {name} is a 4-bit copy of it.", file=sys.stderr)
    return original


def published_original(name: str) -> str | None:
    """Name the 16-bit model of one of Unsloth's 4-bit copies, which it publishes in pairs."""
    match = None if os.path.exists(name) else _UNSLOTH.fullmatch(name)
    return match[1] if match else None


@contextmanager
def naming_the_way_out(quantised: str) -> Iterator[None]:
    """Explain a failure to find the original of this 4-bit model, which the user never named."""
    try:
        yield
    except UserError as error:
        problem = f"The adapter was trained on {quantised}, and needs its 16-bit original."
        raise UserError(f"{problem} {error} {_WAY_OUT}", key="base", cause=error.cause) from None


def _proven_original(name: str, folder: Path, fetch: Callable[[str], Path]) -> str | None:
    """Return the first likely original whose values bear it out. A card may name any ancestor."""
    from gpudeck.backends.sources.four_bit_copies import is_copy_of

    for guess in _guesses(name, folder):
        with suppress(UserError):  # a guess may be missing, gated or quantised itself
            original = fetch(guess)
            if not (has_weights(folder) and has_weights(original)) or is_copy_of(folder, original):
                return guess
    return None


def _guesses(name: str, folder: Path) -> list[str]:
    guesses = [read_optional_json(folder / "config.json").get("_name_or_path")]
    with suppress(UserError):
        guesses += _CARD_BASE.findall(read_text(folder / "README.md"))[:1]
    guesses.append(_SUFFIX.sub("", name.rstrip("/").partition("@")[0]))
    named = (guess for guess in guesses if isinstance(guess, str) and guess != name)
    return list(dict.fromkeys(g for g in named if os.path.isdir(g) or ("/" in g and hub_id(g))))
