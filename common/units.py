"""Sizes, durations and means, as people type and read them."""

import math
import re

_SIZE = r"(\d+(?:\.\d*)?|\.\d+)\s*(?:([kmgt])(i?)b?|b)?"
_LONGEST = 40  # characters; many more digits would overflow a float
_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}


def parse_size(value: object, *, decimal: bool = False) -> int:
    """Return the bytes in `20G`, `20GB`, `20GiB` or `512m`.

    With `decimal`, only `GiB` is binary.
    """
    match = re.fullmatch(_SIZE, str(value).strip().lower())
    if not match or len(match[1]) > _LONGEST:
        raise ValueError(f"'{value}' is not a size; write it like 20G or 512M")
    amount, prefix, binary = match.groups()
    base = 1000 if decimal and not binary else 1024
    return int(float(amount) * base ** ("kmgt".index(prefix) + 1 if prefix else 0))


def parse_duration(value: object) -> float:
    """Return the seconds in `90`, `90s`, `1h30m`, `2d`, `HH:MM:SS` or `D-HH:MM:SS`."""
    text = str(value).lower().replace(" ", "")
    if len(text) > _LONGEST:
        raise ValueError(f"'{text[:_LONGEST]}…' is too long for a duration")
    if re.fullmatch(r"\d+(\.\d*)?", text):
        return float(text)
    if clock := re.fullmatch(r"(?:(\d+)-)?(\d+):([0-5]\d):([0-5]\d)", text):
        parts = zip(clock.groups("0"), _SECONDS.values(), strict=True)
        return float(sum(int(amount) * unit for amount, unit in parts))
    if re.fullmatch(r"(\d+(\.\d+)?[dhms])+", text):
        return sum(float(n) * _SECONDS[unit] for n, unit in re.findall(r"([\d.]+)(\w)", text))
    raise ValueError(f"'{value}' is not a duration; write it like 90s, 1h30m, 2d or 01:30:00")


def format_size(size: float) -> str:
    """Write a size like `12.9G` or `512M`: binary units, at most three digits."""
    power = 0
    while abs(size) >= 999.5 and power < 4:
        size, power = size / 1024, power + 1
    digits = f"{size:.1f}".removesuffix(".0") if abs(size) < 99.95 else f"{size:.0f}"
    return digits + "BKMGT"[power]


def format_duration(seconds: float) -> str:
    """Write a duration like `45s`, `31m`, `2h05m` or `3d4h`."""
    if not math.isfinite(seconds):
        return "forever"
    minutes, whole = divmod(max(0, round(seconds)), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return f"{days}d{hours}h"
    if hours:
        return f"{hours}h{minutes:02}m"
    if minutes:
        return f"{minutes}m{whole:02}s" if minutes < 10 and whole else f"{minutes}m"
    return f"{whole}s"


def plural(count: int, noun: str) -> str:
    """Write a count with its noun, like `1 GPU` or `2 GPUs`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_spread(mean: float, std: float | None) -> str:
    """Write a mean and its deviation to the same place, like `0.912 ± 0.034`."""
    if std is None or not math.isfinite(mean + std):
        return f"{mean:.4g}"
    if std == 0:
        return f"{mean:.4g} ± 0"
    size = max(abs(mean), std)
    if not 1e-3 <= size < 1e6:
        return f"{mean:.2e} ± {std:.1e}"
    power = math.floor(math.log10(size))
    places = max(0, 2 - power if power < 0 else 3 - power)  # alike for most of a column
    places = max(places, min(places + 3, -math.floor(math.log10(std))))
    return f"{mean:.{places}f} ± {std:.{places}f}"
