"""What seems wrong with a job that has not failed."""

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


class JobWarning(NamedTuple):
    """One warning about a job. Its text gives the evidence, and what to try."""

    kind: str  # a key of WARNING_WORDS
    text: str
