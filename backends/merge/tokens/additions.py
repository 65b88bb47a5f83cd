"""Adds tokens to a saved tokenizer, in the files where transformers looks for them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from gpudeck.backends.weights.json_files import read_optional_json, write_json
from gpudeck.backends.weights.tokenizer_file import added_tokens, append_added_tokens

_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")


def add_tokens(folder: Path, added: Mapping[str, tuple[int, Path]]) -> None:
    """Add tokens to a saved tokenizer, each with its id and the flags of its home folder."""
    homes = {home: _added_tokens(home) for home in {home for _, home in added.values()}}

    def entries() -> Iterator[tuple[int, dict[str, Any]]]:
        for token, (index, home) in added.items():
            flags = homes[home].get(token, {})
            yield index, {"content": token, **{key: flags.get(key, False) for key in _FLAGS}}

    if fast := (folder / "tokenizer.json").exists():
        append_added_tokens(folder / "tokenizer.json", ({"id": i, **e} for i, e in entries()))
    if (known := read_optional_json(folder / "added_tokens.json")) or not fast:
        write_json(folder / "added_tokens.json", known | {t: i for t, (i, _) in added.items()})
    config = read_optional_json(folder / "tokenizer_config.json")
    if "added_tokens_decoder" in config:
        config["added_tokens_decoder"] |= {str(index): entry for index, entry in entries()}
        write_json(folder / "tokenizer_config.json", config)


def _added_tokens(folder: Path) -> dict[str, dict[str, Any]]:
    decoder = read_optional_json(folder / "tokenizer_config.json").get("added_tokens_decoder", {})
    entries = [*decoder.values(), *added_tokens(folder / "tokenizer.json")]
    return {entry["content"]: entry for entry in entries}
