"""Finds the user's reward functions for GRPO, and checks that TRL can call them."""

from __future__ import annotations

import ast
import importlib
import importlib.util
import inspect
import os
import sys
from collections.abc import Callable, Collection
from contextlib import redirect_stdout
from functools import cache
from types import ModuleType
from typing import Any

from gpudeck.common.errors import UserError, suggest
from gpudeck.common.files import read_text

# What TRL passes by name, beside a list for each of the data's other columns.
_PASSED = ("prompts", "completions", "completion_ids", "trainer_state", "log_extra", "log_metric")
_TRLS_OWN = ("accuracy_reward", "reasoning_accuracy_reward", "think_format_reward")
_OVERLONG = "get_soft_overlong_punishment"
_FORM = "Write it like: def reward(completions, **kwargs)"


def split_name(spec: str) -> tuple[str, str]:
    """Return the file or module, and the function's name. TRL's own functions have a module too."""
    if spec in (*_TRLS_OWN, _OVERLONG):
        return "trl.rewards", spec
    where, _, name = spec.rpartition(":" if ":" in spec else ".")
    if not where or not name.isidentifier() or spec.endswith(".py"):
        hint = suggest(spec, _TRLS_OWN)
        raise UserError(
            f"--reward: write '{spec}' as FILE.py:FUNCTION.{hint if hint.endswith('?') else ''}",
            key="reward",
        )
    return where, name


def file_of(spec: str) -> str | None:
    """Return the path of the function's file, as it was given, or None if it is in a module."""
    where, _ = split_name(spec)
    return os.path.expanduser(where) if where.endswith(".py") or "/" in where else None


def check_in_source(spec: str, path: str, columns: Collection[str] | None) -> bool:
    """Check a function without running its file. Return False if only running that can tell."""
    name = split_name(spec)[1]
    try:
        module = ast.parse(read_text(path), path)
    except SyntaxError as error:
        raise UserError(f"{path}:{error.lineno}: {error.msg}.", key="reward") from None
    functions = {
        node.name: node
        for node in module.body
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
    }
    if (function := functions.get(name)) is None or function.decorator_list:
        return False
    given, kind = function.args, inspect.Parameter
    positional = [*given.posonlyargs, *given.args]
    required = {a.arg for a in positional[: len(positional) - len(given.defaults)]}
    required |= {a.arg for a, d in zip(given.kwonlyargs, given.kw_defaults, strict=True) if not d}
    parameters = [
        kind(argument.arg, how, default=kind.empty if argument.arg in required else None)
        for arguments, how in (
            (given.posonlyargs, kind.POSITIONAL_ONLY),
            ([*given.args, *given.kwonlyargs], kind.KEYWORD_ONLY),
        )
        for argument in arguments
    ]
    parameters += [kind(given.kwarg.arg, kind.VAR_KEYWORD)] if given.kwarg else []
    _require_callable(f"{path}:{function.lineno}: {name}", parameters, columns)
    return True


def load_reward(spec: str, columns: Collection[str] | None) -> Callable[..., Any]:
    """Import a function, and check it. `columns` are the data's, if they are known."""
    where, name = split_name(spec)
    with redirect_stdout(sys.stderr):
        module = _imported(where, file_of(spec))
    if not callable(function := getattr(module, name, None)):
        defined = [key for key, value in vars(module).items() if inspect.isfunction(value)]
        raise UserError(f"{where} has no function '{name}'.{suggest(name, defined)}", key="reward")
    if (where, name) == ("trl.rewards", _OVERLONG):  # with the lengths that TRL's script gives it
        function = function(max_completion_len=1280, soft_punish_cache=256)
    _require_callable(f"{where}: {name}", inspect.signature(function).parameters.values(), columns)
    found: Callable[..., Any] = function
    return found


@cache
def _imported_file(path: str, stamp: int) -> ModuleType:
    """Run a file once, however many of its functions are used, until its `stamp` changes."""
    sys.path.append(os.path.dirname(path))  # for its neighbours, which must not hide a library
    stem = os.path.splitext(os.path.basename(path))[0]
    name = f"reward_{stem}" if stem in sys.modules else stem
    spec = importlib.util.spec_from_file_location(name, path)
    if not (spec and spec.loader):
        raise ImportError("its name does not end in .py")
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _imported(where: str, path: str | None) -> ModuleType:
    try:
        if path:
            return _imported_file(os.path.abspath(path), os.stat(path).st_mtime_ns)
        sys.path.append(os.getcwd())
        return importlib.import_module(where)
    except Exception as error:  # it is the user's own code
        reason = f"{type(error).__name__}: {error}"
        raise UserError(f"Cannot import {where} for --reward ({reason}).", key="reward") from None


def _require_callable(
    what: str, parameters: Collection[inspect.Parameter], columns: Collection[str] | None
) -> None:
    passed = {*_PASSED, *(columns or ())} - {"prompt", "completion"}
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        raise UserError(
            f"{what} must take **kwargs, as TRL passes it every column by name. {_FORM}",
            key="reward",
        )
    for parameter in parameters:
        is_plain = parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
        if not is_plain or parameter.default is not parameter.empty:
            continue
        never = parameter.name in ("prompt", "completion")
        if parameter.kind is parameter.POSITIONAL_ONLY:
            raise UserError(f"{what} must take '{parameter.name}' by name. {_FORM}", key="reward")
        if parameter.name not in passed and (columns is not None or never):
            raise UserError(
                f"{what} needs '{parameter.name}', which is neither passed by TRL nor a column "
                f"of the data.{suggest(parameter.name, sorted(passed))}",
                key="reward",
            )
