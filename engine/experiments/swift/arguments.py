"""Turns an experiment's `args` into the words of a command."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from gpudeck.common.scalars import parsed_value
from gpudeck.common.words import as_word

# ms-swift's own runner pastes values into a shell, so its files write a list as "a b c".
_TAKES_A_LIST = re.compile(
    r".*(modules(_to_save)?|datasets?|dataset_path|adapters|parameters|plugins?|layers|weights"
    r"|funcs|words|tokens)|report_to|callbacks|model_name|model_author|device_max_memory"
    r"|custom_(register_path|dataset_info)|interleave_prob|loss_type|train_dataset_mix_ds"
)
PATH_ARGUMENTS = ("model", "model_id_or_path", "ckpt_dir", "adapters", "dataset", "val_dataset")


def command_words(args: Mapping[str, Any], cwd: str) -> list[str]:
    """Return the flags and values for these arguments, leaving out those with no value."""
    given = {key: values_of(key, value, cwd) for key, value in args.items()}
    return [word for key, values in given.items() if values for word in (f"--{key}", *values)]


def values_of(key: str, value: Any, cwd: str) -> list[str]:
    """Return the words that follow an argument's flag."""
    if parsed_value(value) is None or isinstance(value, list):
        return [as_word(item) for item in value or ()]
    word = as_word(value)
    if isinstance(value, str) and not os.path.exists(os.path.join(cwd, local_part(word))):
        quoted = len(word) > 1 and word[0] == word[-1] and word[0] in "'\""
        if quoted or _TAKES_A_LIST.fullmatch(key):
            with suppress(ValueError):
                return [_expanded(part) for part in shlex.split(word)]
    return [_expanded(word)]


def local_part(name: str) -> str:
    """Return the path in a data set's name, without a row count as in `data.jsonl#500`."""
    return os.path.expanduser(re.sub(r"#\d+$", "", name))


def _expanded(word: str) -> str:
    return os.path.expanduser(word) if word.startswith("~/") else word
