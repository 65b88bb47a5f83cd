"""Takes local paths and secrets out of what will be published."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import Any

from gpudeck.common.secrets import is_secret_argument, without_secrets

_PATH = re.compile(r"""(?<![^\s=:,+"'(])(?:file://|~\w*|\.\.?)?(?:/[^\s/,+"')\]]+)+/?""")


def redacted(value: Any) -> Any:
    """Copy JSON-like data without its secrets, and with each local path cut to its last name."""
    if isinstance(value, Mapping):
        kept = ((str(key), item) for key, item in value.items())
        return {redacted(key): redacted(item) for key, item in kept if not is_secret_argument(key)}
    if isinstance(value, list | tuple):
        return [redacted(item) for item in value]
    if value is None or isinstance(value, int | float):
        return value
    text = without_secrets(str(value))
    if text.startswith(("/", "~/")) and not re.search(r"[\n+,]", text):
        return _last_name(text)
    if "/" in text and os.path.lexists(text):
        return _last_name(text)
    return _PATH.sub(lambda match: _last_name(match[0]), text)


def _last_name(path: str) -> str:
    """Return a path's last name.

    A checkpoint keeps its run's name, without which two of them would look alike.
    """
    parts = path.rstrip("/").split("/")
    return "/".join(parts[-2:]) if parts[-1].startswith("checkpoint-") else parts[-1]
