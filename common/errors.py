"""The one error type for what a user can fix."""

from collections.abc import Iterable

FOLDER_GONE = "The current folder has been deleted. Change to another."


class UserError(Exception):
    """A fault that the user can fix, shown as one message with no traceback.

    Say what is wrong, where, and what to do.

    `key` names the option at fault, so that whoever read it from a file can add the line.
    `cause` is the diagnosis that a job gets when it fails with this error.
    """

    def __init__(self, message: str, *, key: str | None = None, cause: str = "bad_arguments"):
        super().__init__(message)
        self.key = key
        self.cause = cause


def suggest(name: object, choices: Iterable[str]) -> str:
    """Return a sentence, with a leading space, that offers the nearest choice, or all of a few."""
    from difflib import get_close_matches

    known = list(choices)
    if close := get_close_matches(str(name).lower(), known, n=1):
        return f" Did you mean '{close[0]}'?"
    return f" Choose from: {', '.join(known)}." if 0 < len(known) <= 24 else ""
