"""Tries a request to the Hub again when it fails for a passing reason."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from http.client import responses
from typing import Any, TypeVar

T = TypeVar("T")

WAITS: tuple[float, ...] = (1, 2, 4, 8, 16, 32)  # seconds before each further try
_LONGEST_WAIT = 300  # the Hub counts requests in windows of five minutes
_TRIES_UNREACHED = 3  # a machine with no network should soon be told so
# Errors are known by name, as each version of the Hub's client has another HTTP library.
_UNREACHED = {"ConnectError", "ConnectTimeout", "ConnectionRefusedError", "gaierror"}
_DROPPED = {"NetworkError", "RemoteProtocolError", "ConnectionError", "IncompleteRead"}
_SILENT = {"TimeoutException", "TimeoutError"}


def with_retries(work: Callable[[], T]) -> T:
    """Return `work()`, calling it again after a 429, a 5xx or a connection that failed.

    Any other error is raised at once, and the last passing one after about a minute, unchanged.
    `passing_fault` words it for a message.
    """
    for tries, wait in enumerate(WAITS, 1):
        try:
            return work()
        except Exception as error:  # the client's network errors have no common base class
            fault = passing_fault(error)
            if not fault or (tries >= _TRIES_UNREACHED and _kinds(error) & _UNREACHED):
                raise
            pause = max(wait, _wait_asked_for(error))
        print(f"Trying again in {pause:g} s, as {fault}.", file=sys.stderr, flush=True)
        time.sleep(pause)
    return work()


def passing_fault(error: BaseException) -> str | None:
    """Return a clause that says what went wrong, if trying again may help, or else None."""
    kinds = _kinds(error)
    if "OfflineModeIsEnabled" in kinds:
        return None
    if (response := _response(error)) is not None:
        status = response.status_code
        passing = status in (408, 429) or status >= 500
        return f"the Hub answered {status} {responses.get(status, '')}".strip() if passing else None
    if kinds & _UNREACHED:
        return "the Hub could not be reached"
    if kinds & _SILENT:
        return "the Hub did not answer in time"
    return "the connection to the Hub was dropped" if kinds & _DROPPED else None


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    """Yield the error and those behind it, as the libraries wrap the one that tells."""
    seen = set()
    while error is not None and id(error) not in seen:
        yield error
        seen.add(id(error))
        error = error.__cause__ if error.__suppress_context__ else error.__context__


def _kinds(error: BaseException) -> set[str]:
    return {kind.__name__ for link in _chain(error) for kind in type(link).__mro__}


def _response(error: BaseException) -> Any:
    found = (getattr(link, "response", None) for link in _chain(error))
    return next((response for response in found if hasattr(response, "status_code")), None)


def _wait_asked_for(error: BaseException) -> int:
    seconds = getattr(_response(error), "headers", {}).get("Retry-After", "")
    return min(int(seconds), _LONGEST_WAIT) if seconds.isdecimal() else 0
