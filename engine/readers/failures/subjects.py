"""Finds what a failure is about: the module, the file, the flag, the port or the signal."""

from __future__ import annotations

import re

_QUOTED = r"""['"`]([^'"`]{1,500})['"`]"""
# For each cause, the first pattern that fits the evidence gives its subject.
_SUBJECTS = {
    "missing_module": (
        r"No module named '?([\w.]+)",
        r"cannot import name '(\w+)'",
        r"No package metadata was found for ([\w.-]+)",
        r"([\w.+-]+\.so[\d.]*): (?:cannot open|undefined symbol)",
        r"requires (?:the |you to have )?`?([\w.-]+)`? (?:library|package|installed)",
    ),
    "missing_file": (
        rf"(?:No such file or directory:|can't open file|cannot find the \w+ specified:) {_QUOTED}",
        r"([^\s:]+): (?:command not found|not found|No such file or directory)$",
        r"([^\s:]+) is not a local folder",
        r"file named ([\w.-]*\w)",
        _QUOTED,
    ),
    "bad_arguments": (
        r"(?:arguments:|required:|error: argument|[Nn]o such option:?) (?:-\w/)?([\w.-]+)",
        r"(?:keyword argument|override|HfArgumentParser: \[|remaining_argv: \[) ?'([\w.-]+)",
    ),
    "port_in_use": (r"port:? (\d{2,5})\b", r"[\]\d]:(\d{4,5})\b"),
    "auth": (r"huggingface\.co/(?:api/\w+/|datasets/)?([\w.-]+/[\w.-]*\w)", rf"denied: {_QUOTED}"),
    "disk_full": (rf"(?:on device|exceeded): {_QUOTED}",),
    "signal": (r"\b(SIG[A-Z]{3,6}\d?)\b",),
}
_LONGEST = 60


def subject_of(cause: str, evidence: str) -> str | None:
    """Return the thing that a failure's evidence names, if it names one."""
    for pattern in _SUBJECTS.get(cause, ()):
        if match := re.search(pattern, evidence):
            found = match[1]
            # A long path is known by its last part. Nothing is cut within a word: it may be secret.
            found = found.rstrip("/").rpartition("/")[2] if len(found) > _LONGEST else found
            return found if 0 < len(found) <= _LONGEST else None
    return None
