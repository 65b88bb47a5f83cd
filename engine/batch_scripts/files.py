"""Tells a batch script from other files, and reads one."""

from __future__ import annotations

import os
import re

from gpudeck.common.errors import UserError
from gpudeck.common.files import explain_read_errors, open_regular

SUFFIXES = (".sbatch", ".slurm")
LARGEST = 4 << 20  # Slurm's default max_script_size
_DOCUMENTS = (".yaml", ".yml", ".json")


def has_directives(path: str) -> bool:
    """Say whether a file has an `#SBATCH` line before its first command."""
    for line in _beginning(path).replace(b"\0", b"").splitlines():  # NULs, as in UTF-16
        if line.startswith(b"#SBATCH"):
            return True
        if line.strip(b" \t\xef\xbb\xbf\xff\xfe")[:1] not in (b"", b"#"):
            break
    return False


def is_script(path: str) -> bool:
    """Say whether a file that is submitted is meant for sbatch, and is no experiment file."""
    if path.lower().endswith(_DOCUMENTS):
        return False
    named = path.lower().endswith((*SUFFIXES, ".sh")) and not os.path.isdir(path)
    return named or _beginning(path).startswith(b"#!") or has_directives(path)


def read_script(path: str) -> str:
    """Return a script's text. Bytes that are not UTF-8 reach the job as they are."""
    with explain_read_errors(path), open_regular(path) as file:
        data = file.read(LARGEST + 1)
    if len(data) > LARGEST:
        raise UserError(f"{path} is over 4M, which is too large for a batch script.", key="command")
    return os.fsdecode(data)


def check_text(path: str, text: str) -> None:
    """Raise for a text that sbatch refuses, whatever it asks for."""
    problem = None
    if not text.strip():
        problem = "is empty."
    elif "\0" in text:
        problem = "has NUL bytes, as UTF-16 and programs do. Save the script as UTF-8."
    elif text.startswith("\ufeff"):
        problem = "starts with a byte order mark. Save it as UTF-8 without one."
    elif "\r\n" in text:
        problem = "has DOS line breaks. Convert them, as with dos2unix."
    elif "\r" in text.partition("\n")[0]:
        problem = "has carriage returns for line breaks. Convert them, as with mac2unix."
    elif not re.match(r"#![ \t]*\S", text):
        problem = "does not start with an interpreter. Make its first line #!/bin/bash."
    if problem:
        raise UserError(f"{path} {problem}", key="command")


def interpreter(text: str) -> list[str]:
    """Return the words that a script's first line puts before its path, as Linux splits them."""
    return text.partition("\n")[0][2:].strip().split(None, 1)


def _beginning(path: str) -> bytes:
    try:
        with open_regular(path) as file:
            return file.read(1 << 16)
    except (OSError, ValueError, UserError):
        return b""
