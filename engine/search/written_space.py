"""Reads a parameter's range or choices, as an experiment file, wandb or a flag writes them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from gpudeck.common import options as o
from gpudeck.common.errors import suggest
from gpudeck.common.scalars import parse_scalar, parsed_value, resolve_parameters
from gpudeck.common.words import as_word
from gpudeck.engine.jobs.substitution import with_absent_flags
from gpudeck.engine.search.space import Dimension

_RANGE = ("min", "max")
# The keys that each of wandb's distributions takes. Those with `q_` in front take `q` too.
DISTRIBUTIONS = {
    "constant": ("value",),
    "categorical": ("values", "probabilities"),
    "categorical_w_probabilities": ("values", "probabilities"),
    "int_uniform": _RANGE,
    "uniform": _RANGE,
    "q_uniform": (*_RANGE, "q"),
    "log_uniform": _RANGE,
    "q_log_uniform": (*_RANGE, "q"),
    "log_uniform_values": _RANGE,
    "q_log_uniform_values": (*_RANGE, "q"),
    "inv_log_uniform": _RANGE,
    "inv_log_uniform_values": _RANGE,
    "normal": ("mu", "sigma"),
    "q_normal": ("mu", "sigma", "q"),
    "log_normal": ("mu", "sigma"),
    "q_log_normal": ("mu", "sigma", "q"),
    "beta": ("a", "b"),
    "q_beta": ("a", "b", "q"),
}
_LARGEST_EXPONENT = 700  # e to a higher power is more than a float holds


def read_dimension(name: str, written: Any) -> Dimension:
    """Read one parameter of a space, or raise ValueError."""
    if isinstance(written, list | tuple):
        return _choices(name, list(written))
    if not isinstance(written, Mapping):
        raise ValueError("write a list like [8, 16], or a range like {min: 0.1, max: 0.5}")
    kind = parsed_value(written.get("distribution"))
    if kind is None:
        kind = "constant" if "value" in written else "categorical" if "values" in written else None
    elif not (isinstance(kind, str) and kind in DISTRIBUTIONS):
        raise ValueError(f"unknown distribution '{kind}'.{suggest(kind, DISTRIBUTIONS)}")
    known = (*(DISTRIBUTIONS[kind] if kind else (*_RANGE, "log", "step")), "distribution")
    if unknown := [key for key in written if key not in known]:
        raise ValueError(
            f"{kind or 'a range'} takes no '{unknown[0]}'.{suggest(unknown[0], known)}"
        )
    if kind is None:
        return _plain_range(written)
    if kind == "constant":
        return _choices(name, [written.get("value")])
    if kind.startswith("categorical"):
        return _weighted(_choices(name, written.get("values")), written.get("probabilities"))
    multiple = _positive(written, "q", 1) if kind.startswith("q_") else None
    return _distribution(kind.removeprefix("q_"), written)._replace(multiple=multiple)


def _choices(name: str, values: Any) -> Dimension:
    if not (isinstance(values, list) and values):
        raise ValueError("it has no values. List them, like [8, 16]")
    choices = [[as_word(v), resolve_parameters(v, name)] for v in with_absent_flags(values)]
    if len({word for word, _ in choices}) < len(choices):
        raise ValueError("it has the same value twice")
    return Dimension(choices)


def _weighted(plain: Dimension, written: Any) -> Dimension:
    if written is None:
        return plain
    if not (isinstance(written, Sequence) and len(written) == len(plain.choices)):
        raise ValueError("probabilities needs one number for each value")
    weights = [o.number(weight) for weight in written]
    if min(weights) < 0 or not math.isclose(sum(weights), 1, abs_tol=1e-3):
        raise ValueError("probabilities must be 0 or more, and add up to 1")
    return plain._replace(weights=weights)


def _plain_range(written: Mapping[str, Any]) -> Dimension:
    log = bool(o.flag(parsed_value(written.get("log", False))))
    low, high = _ends(written, log=log)
    step = _positive(written, "step") if "step" in written else None
    if step and log:
        raise ValueError("a log scale has no step. Keep one of them")
    if step and step > high - low:
        raise ValueError(f"a step of {step:g} is longer than the range")
    whole = all(isinstance(number, int) for number in (low, high, step or 1))
    return Dimension(low=low, high=high, log=log, whole=whole, step=step)


def _distribution(kind: str, written: Mapping[str, Any]) -> Dimension:
    if kind == "beta":
        return Dimension(beta=[_positive(written, "a", 1), _positive(written, "b", 1)])
    if kind.endswith("normal"):
        mean, deviation = _number(written, "mu", 0), _positive(written, "sigma", 1)
        if kind == "log_normal" and abs(mean) + 4 * deviation > _LARGEST_EXPONENT:
            raise ValueError("mu and sigma are of the value's logarithm, and these are too large")
        return Dimension(normal=[mean, deviation], log=kind == "log_normal")
    low, high = _ends(written, log=kind.endswith("values"))
    if kind.endswith("log_uniform"):
        if max(-low, high) > _LARGEST_EXPONENT:
            raise ValueError(f"the ends of {kind} are logarithms. For values, use {kind}_values")
        low, high = map(math.exp, (-high, -low) if kind.startswith("inv") else (low, high))
    if kind == "int_uniform":
        return Dimension(low=o.integer(low), high=o.integer(high), whole=True)
    return Dimension(low=low, high=high, log="log" in kind)


def _ends(written: Mapping[str, Any], *, log: bool) -> tuple[float, float]:
    low, high = _number(written, "min"), _number(written, "max")
    if low >= high:
        raise ValueError(
            f"the range from {written['min']} to {written['max']} is empty. Make min less than max"
        )
    if log and low <= 0:
        raise ValueError(f"a log scale cannot reach or cross zero, and min is {written['min']}")
    return low, high


def _number(written: Mapping[str, Any], key: str, default: float | None = None) -> float:
    """Return a number of the mapping's, which is an int if it was written as one."""
    if (value := parsed_value(written.get(key, default))) is None:
        raise ValueError(f"it has no {key}")
    value = parsed_value(parse_scalar(value)) if isinstance(value, str) else value
    try:
        return o.integer(value) if type(value) is int else o.number(value)
    except ValueError as error:
        raise ValueError(f"{key}: {error}") from None


def _positive(written: Mapping[str, Any], key: str, default: float | None = None) -> float:
    if (value := _number(written, key, default)) <= 0:
        raise ValueError(f"{key} must be more than 0, not {written[key]}")
    return value
