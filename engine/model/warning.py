"""What seems wrong with a job that has not failed."""

from collections.abc import Iterable
from typing import NamedTuple

# Each kind of warning with its words in a list, the gravest first.
WARNING_WORDS = {
    "gpu_fault": "GPU fault",
    "hung": "hung",
    "wrong_gpu": "wrong GPU",
    "disk": "disk filling",
    "memory_growth": "memory growing",
    "unused_gpu": "unused GPU",
    "starved": "GPU starved",
    "loss_spike": "loss spike",
    "slowdown": "slowdown",
}
SILENT = "silent and idle"  # how the reason of a job begins that holds a GPU and does nothing
NOT_WATCHED = "not watched for, as no step counter has been seen to rise"


class JobWarning(NamedTuple):
    """One warning about a job. Its text gives the evidence, and what to try."""

    kind: str  # a key of WARNING_WORDS
    text: str


def warning_words(warnings: Iterable[JobWarning]) -> str:
    """Name warnings in a few words, the gravest first."""
    kinds = {warning.kind for warning in warnings}
    known = [words for kind, words in WARNING_WORDS.items() if kind in kinds]
    return ", ".join([*known, *sorted(kinds - WARNING_WORDS.keys())])
