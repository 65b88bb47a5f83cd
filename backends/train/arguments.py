"""Turns the Trainer arguments that a user gave, old or new, into those of the installed version."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

from gpudeck.backends.protocol.documents import parse
from gpudeck.backends.train.idle_arguments import PART_LIMITS, RETIRED, effective
from gpudeck.backends.train.signatures import Argument
from gpudeck.common.errors import UserError, suggest
from gpudeck.common.options import at_least, flag, integer, number, text

RENAMED = {
    "evaluation_strategy": "eval_strategy",
    "max_seq_length": "max_length",
    "gradient_checkpointing": "activation_checkpointing",
    "gradient_checkpointing_kwargs": "activation_checkpointing_kwargs",
    "no_cuda": "use_cpu",
    "per_gpu_train_batch_size": "per_device_train_batch_size",
    "per_gpu_eval_batch_size": "per_device_eval_batch_size",
    "preprocessing_num_workers": "dataset_num_proc",
    "include_tokens_per_second": "include_num_input_tokens_seen",
}
_REFUSED = {
    "hub_token": "A token in a job's options would be shown with them. Set HF_TOKEN instead.",
    "hub_private_repo": "Use --private.",
}


def translate(
    given: Mapping[str, Any],
    known: Mapping[str, Argument] | None,
    *,
    task: str,
    evaluates: bool,
    own: Iterable[str] = (),
    warn: Callable[[str], None] = lambda message: None,
) -> dict[str, Any]:
    """Return the arguments under their current names, with values of the right types.

    `known` is what the Trainer takes, if that could be found out. `own` are gpudeck's options,
    which a misspelt name may also have meant. An argument that would have no effect on this task,
    with held-out data or without as `evaluates` says, is refused or warned of.
    """
    arguments: dict[str, Any] = {}
    spelt: dict[str, str] = {}
    for key, value in given.items():
        if key in _REFUSED:
            raise UserError(f"{key}: {_REFUSED[key]}", key=key)
        if known is None:
            arguments[key] = value
            continue
        try:
            if key not in known and key in (*RETIRED, *PART_LIMITS):
                arguments[key] = _part_limit(value) if key in PART_LIMITS else value
                continue
            name, value = _modern(key, value, known)
            if name not in known:
                hint = suggest(key, [*known, *own, *RENAMED])
                raise UserError(f"Unknown training argument '{key}'.{hint}", key=key)
            value = _typed(value, known[name])
        except ValueError as error:
            ending = "" if str(error).endswith((".", "?")) else "."
            raise UserError(f"{key}: {error}{ending}", key=key) from None
        if name == "warmup_steps" and name in arguments:  # as ever, a count outranks a ratio
            value = max(value, arguments[name])
        elif name in arguments and arguments[name] != value:
            raise UserError(f"'{key}' and '{spelt[name]}' set the same thing. Keep one.", key=key)
        arguments[name], spelt[name] = value, key
    if known is None:  # the job judges them, once it has their types
        return arguments
    return effective(arguments, task=task, evaluates=evaluates, warn=warn)


def _part_limit(value: object) -> object:
    length = _typed(value, Argument(frozenset({"int", "None"}), ()))
    return at_least(1)(length) if isinstance(length, int) else length


def _modern(key: str, value: Any, known: Mapping[str, Argument]) -> tuple[str, Any]:
    if RENAMED.get(key) in known:
        return RENAMED[key], value
    if key in known:
        return key, value
    if key == "warmup_ratio":
        if not 0 <= number(value) < 1:
            raise ValueError("must be at least 0 and less than 1")
        return "warmup_steps", value
    if key == "group_by_length":
        return "train_sampling_strategy", key if flag(value) else "random"
    if key.startswith("no_"):  # --no_packing
        name, _ = _modern(key[3:], value, known)
        if name in known and "bool" in known[name].types:
            return name, not flag(value)
    return key, value


def _typed(value: Any, argument: Argument) -> Any:
    """Convert a value to the argument's type. Raise ValueError if the argument cannot take it."""
    types = argument.types
    if isinstance(value, str) and "${" in value:  # known only once an earlier job has ended
        return value
    if value is None or (value == "None" and "None" in types):
        if "None" not in types:
            raise ValueError("give it a value")
        return None
    if argument.choices:
        word = "no" if value is False else text(value).lower()
        if word not in argument.choices:
            raise ValueError(f"'{value}' is not known.{suggest(word, argument.choices)}")
        return word
    if isinstance(value, str) and value.startswith(("{", "[")) and types & {"dict", "list"}:
        return json.loads(value)
    if isinstance(value, str) and "," in value and "list" in types:
        return [parse(word.strip(), "the command line") for word in value.split(",")]
    if isinstance(value, list | tuple):
        if "list" in types:
            return list(value)
        if "str" in types:  # --fsdp full_shard auto_wrap
            return " ".join(map(text, value))
    if types <= {"list", "None"}:
        return [value]
    parsers = {"int": integer, "float": _float, "bool": flag}  # the first that fits wins
    for name in filter(types.__contains__, parsers):
        if types <= {name, "None"}:
            return parsers[name](value)
        with suppress(ValueError):
            return parsers[name](value)
    return text(value) if types <= {"str", "None"} and not isinstance(value, bool) else value


def _float(value: object) -> float:
    """Parse a number. A whole one stays an int, as steps are counted with such arguments."""
    result = number(value)
    return int(result) if result.is_integer() else result
