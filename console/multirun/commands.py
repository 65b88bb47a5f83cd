"""Builds the command of one point: the user's own, with that point's overrides for the sweep's."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Collection, Mapping, Sequence

from hydra.core.override_parser.types import Quote, QuotedString

from gpudeck.common.errors import UserError
from gpudeck.console.multirun.point import Point

CALLBACK = "hydra.callbacks.gpudeck"
_MULTIRUN = re.compile(r"-m|--m(u(l(t(i(r(un?)?)?)?)?)?)?")  # argparse takes any beginning
_PLAIN = re.compile(r"[-/.\w]+", re.ASCII)
_PYTHON_FLAG = re.compile(r"-[A-Za-z]*?([cmWX])(.*)", re.DOTALL)  # one that takes a value


def program(overrides: Collection[str], cwd: str) -> list[str]:
    """Return Python's arguments for this program, without `--multirun` and these overrides.

    They come from `sys.orig_argv`, as a program may take its own flags out of `sys.argv`.
    """
    words, at = sys.orig_argv[1:], 0
    while at < len(words) and words[at].startswith("-") and words[at] != "-":
        flag = _PYTHON_FLAG.fullmatch(words[at])
        at += 2 if flag and not flag[2] else 1
        if flag and flag[1] in "cm":
            start = words[:at]
            break
    else:
        if at >= len(words) or words[at] == "-":
            raise UserError("The gpudeck launcher needs a program that is a file or a module.")
        start, at = [*words[:at], _script(words[at], cwd)], at + 1
    return start + [w for w in words[at:] if w not in overrides and not _MULTIRUN.fullmatch(w)]


def point_overrides(number: int, folder: str, times: Mapping[Sequence[str], str]) -> list[str]:
    """Return the overrides that make a single run this point. `times` are those of `${now:}`."""
    now = ",".join(f"[{_quoted(form[0])},{_quoted(text)}]" for form, text in times.items())
    target = f"{Point.__module__}.{Point.__name__}"
    return [
        "hydra.mode=RUN",
        f"+{CALLBACK}={{_target_:{target},num:{number},now:[{now}]}}",
        f"+{CALLBACK}.dir={folder if _PLAIN.fullmatch(folder) else _quoted(folder)}",
    ]


def _script(typed: str, cwd: str) -> str:
    """Return the script as it was typed, unless that does not lead to it from the job's folder."""
    path = getattr(sys.modules["__main__"], "__file__", None) or typed
    is_found = os.path.realpath(os.path.join(cwd, typed)) == os.path.realpath(path)
    return typed if is_found else os.path.abspath(path)


def _quoted(text: str) -> str:
    return QuotedString(text.replace("${", r"\${"), Quote.double).with_quotes()
