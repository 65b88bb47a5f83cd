"""Finds the parameters in a command line."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from gpudeck.common.scalars import COMMIT, NAME_KEY
from gpudeck.common.secrets import is_secret_variable

_NAME = re.compile(r"[A-Za-z_][\w./@-]*")
_SHORT_FLAG = re.compile(r"-[A-Za-z]\w{0,30}")
_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")
_NO_NUMBER = re.compile(rf"0\d|{COMMIT}$")  # `007` and a commit such as `1234e567` are names
_WORDS = {"true": True, "false": False, "none": None, "null": None}
_SCRIPTS = (".py", ".sh")
_SHELLS = ("sh", "bash", "dash", "zsh", "fish", "ksh")
_OPERATORS = frozenset(("&&", "||", "|", ";", "&", ">", ">>", "<", "2>", "&>", "2>&1"))


def command_params(argv: Sequence[str]) -> dict[str, Any]:
    """Return the values of `key=value`, `--key=value`, `--key value` and `-k value`, typed.

    A flag's name gets `_` for `-`. A long flag with no value is true, and one with several is a
    list. Of a shell's `-c`, the arguments inside the string count. Short flags count only after the
    script, as those before it are Python's or a launcher's.
    """
    params: dict[str, Any] = {}
    flag: str | None = None
    values: list[Any] = []
    words = _words(argv)
    has_script = any(word.endswith(_SCRIPTS) or word == "-m" for word in words[1:])
    is_own = bool(words) and (words[0].endswith(_SCRIPTS) or not has_script)
    for previous, word in zip(("", *words), words, strict=False):
        is_own = word not in _OPERATORS and (is_own or word.endswith(_SCRIPTS) or previous == "-m")
        name, assigned, value = word.partition("=")
        if word.startswith("--") and _NAME.fullmatch(name[2:]):
            key = name[2:].replace("-", "_")
            params[key] = _typed(value, key) if assigned else True
            flag, values = None if assigned else key, []
        elif assigned and name.lstrip("+").startswith(("hydra.", "hydra/")):
            flag = None  # Hydra's own settings say where and how it runs
        elif assigned and _NAME.fullmatch(name.lstrip("+")):  # Hydra adds with + and ++
            params[name.lstrip("+")] = _typed(value, name.lstrip("+"))
            flag = None
        elif is_own and _SHORT_FLAG.fullmatch(word):
            flag, values = word[1:], []
        elif word in _OPERATORS or (word.startswith("-") and not _NUMBER.fullmatch(word)):
            flag = None
        elif flag and word.endswith(_SCRIPTS) and (values or flag == "standalone"):
            flag = None  # the script, after a launcher's own flags
        elif flag:
            values.append(_typed(word, flag))
            params[flag] = values[0] if len(values) == 1 else values
    return params


def variable_params(variables: Mapping[str, str]) -> dict[str, Any]:
    """Return the variables that were set for a job, typed, as scripts often read settings there."""
    return {
        name: _typed(text, name.lower())
        for name, text in variables.items()
        if not is_secret_variable(name, text)
    }


def _words(argv: Sequence[str]) -> Sequence[str]:
    if len(argv) < 3 or argv[1] not in ("-c", "-lc"):
        return argv
    if argv[0].rpartition("/")[2] not in _SHELLS:
        return argv[3:]  # the string is a program, or the name of a file
    return _split(argv[2])


@lru_cache(maxsize=1)  # a supervisor asks five times
def _split(line: str) -> Sequence[str]:
    import shlex

    try:
        return shlex.split(line.replace("\\\n", " ").replace(";", " ; "), comments=True)
    except ValueError:
        return ()


def _typed(text: str, key: str) -> Any:
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if len(text) > 30 or not _NUMBER.fullmatch(text) or _NO_NUMBER.match(text):
        return text
    number = int(text) if text.lstrip("+-").isdigit() else float(text)
    is_a_name = str(number) != text and re.fullmatch(NAME_KEY, key)  # revision 1.10 is not 1.1
    return text if is_a_name or not math.isfinite(number) else number
