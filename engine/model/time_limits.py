"""Reads a job's time limit, in our forms and in Slurm's."""

import math
import re

from gpudeck.common.units import parse_duration

NO_LIMIT = 0.0  # as in Slurm. It overrules a default limit, which None does not
UNLIMITED = "unlimited"


def parse_time_limit(value: object) -> float:
    """Return the seconds in a duration, or in Slurm's `MM:SS`, `D-HH`, `D-HH:MM` or `UNLIMITED`."""
    if is_unlimited(value):
        return NO_LIMIT
    pattern = r"(?:(\d{1,9})-)?(\d{1,9})(?::(\d\d?))?(?::(\d\d?))?"
    found = re.fullmatch(pattern, str(value).strip())
    if not found or not (found[1] or found[3]):
        return parse_duration(value)
    days, *clock = map(int, found.groups("0"))
    hours, minutes, seconds = (0, *clock[:2]) if has_two_parts(value) else clock
    return days * 86400.0 + hours * 3600 + minutes * 60 + seconds


def is_unlimited(value: object) -> bool:
    """Say whether a limit is one of Slurm's words for none."""
    return str(value).strip().lower() in (UNLIMITED, "infinite")


def for_sbatch(limit: float | None) -> int | str | None:
    """Return a limit as the value of sbatch's `--time`, which is in whole minutes."""
    return None if limit is None else math.ceil(limit / 60) or "UNLIMITED"


def has_two_parts(value: object) -> bool:
    """Say whether a limit is like `1:30`, which only Slurm's users are sure to mean as 90 s."""
    return bool(re.fullmatch(r"\d+:\d+", str(value).strip()))


def is_bare_number(value: object) -> bool:
    """Say whether a limit was written with no unit. A float is one that was already read."""
    return type(value) is not float and bool(re.fullmatch(r"\d+(\.\d*)?", str(value).strip()))


def minutes_or_seconds(value: object) -> str:
    """Explain why a bare number is refused on Slurm."""
    return f"{value} is minutes to Slurm and seconds to gpudeck. Write {value}m or {value}s."
