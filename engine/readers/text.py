"""Makes a run's own text safe to keep and to show."""

import re

from gpudeck.common.secrets import without_secrets

_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\)?|[@-~]?)|\x08+")


def holds_any(text: str, words: tuple[str, ...]) -> bool:
    """Return whether a text holds any of the words.

    Every line of a log is asked, and this is several times quicker than a regular expression.
    """
    for word in words:  # noqa: SIM110
        if word in text:
            return True
    return False


def without_escapes(text: str) -> str:
    """Remove a terminal's escape sequences and backspaces."""
    return _ESCAPE.sub("", text) if "\x1b" in text or "\x08" in text else text


def printable(text: str, limit: int) -> str:
    """Return one line of at most `limit` characters, with no control character or credential."""
    text = without_secrets(without_escapes(text[: limit * 2]))
    text = "".join(c if c.isprintable() else " " for c in text).strip()
    return text if len(text) <= limit else text[: limit - 3] + "..."
