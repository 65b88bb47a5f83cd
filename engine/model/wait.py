"""What a job waits for."""

from typing import Literal, NamedTuple


class Wait(NamedTuple):
    """Names jobs that must be done, or have ended, or have given a best, before another starts."""

    mode: Literal["done", "ended", "best"]
    refs: tuple[str, ...]
