"""What a form asks about a half-typed value, and what it is offered."""

from typing import NamedTuple

from gpudeck.common.options import Completer

MOST = 100  # suggestions in one answer


class Query(NamedTuple):
    """Asks for the values of one kind that fit what has been typed."""

    completer: Completer
    typed: str = ""
    cwd: str = ""  # where relative paths start; by default, this process's folder
    datasets: tuple[str, ...] = ()  # those whose columns are wanted
    dataset_config: str = ""


class Suggestion(NamedTuple):
    """Holds a value that may be typed, and a few words that tell it from the others."""

    value: str
    note: str = ""
