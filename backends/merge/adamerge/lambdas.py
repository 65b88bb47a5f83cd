"""The coefficients' file: a column per model, and a row for all, per layer or per tensor."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from gpudeck.backends.merge.fields import Context, Fields, Warn
from gpudeck.backends.merge.tensor_names import main_stack, place, stack_depths, translate
from gpudeck.backends.protocol.documents import load_section
from gpudeck.backends.weights.tensors import TensorInfo
from gpudeck.common.errors import UserError, suggest
from gpudeck.common.options import choice, integer, number, text
from gpudeck.common.units import plural

_ROW_NAMES = {"layer_wise": "layer_names", "parameter_wise": "param_names"}
_KEYS = ("lambdas", "merge_type", "model_names", "num_models", *_ROW_NAMES.values())


class Lambdas(NamedTuple):
    """AdaMerge coefficients, with a column for each model."""

    path: str
    kind: str  # task_wise, layer_wise or parameter_wise
    rows: list[list[float]]
    model_names: list[str]  # empty if the file gives none
    row_names: list[str]  # tensor names or layer prefixes; empty for layers in order

    def document(self) -> dict[str, Any]:
        named = {_ROW_NAMES[self.kind]: self.row_names} if self.row_names else {}
        head = {"lambdas": self.rows, "merge_type": self.kind, "model_names": self.model_names}
        return {**head, "num_models": len(self.model_names), **named}


def read_lambdas(path: str, context: Context) -> Lambdas:
    """Read and check a file of coefficients."""
    fields = Fields(load_section(path), context)
    for key in fields.values:  # other keys are passed over, as published files have many
        if key not in _KEYS and (meant := re.sub(r"[ -]", "_", key.strip().lower())) in _KEYS:
            raise fields.error(f"write '{key}' as '{meant}'.", key)
    rows: list[list[float]] = fields.need("lambdas", _matrix)
    models: list[str] = fields.get("model_names", _names, [])
    columns = len(rows[0])
    for key, count in (
        ("model_names", len(models) or columns),
        ("num_models", fields.get("num_models", integer, columns)),
    ):
        if count != columns:
            message = f"'{key}' gives {count}, but 'lambdas' has {plural(columns, 'column')}"
            raise fields.error(f"{message}. It needs one for each model.", key)
    names = {kind: fields.get(key, _names, []) for kind, key in _ROW_NAMES.items()}
    stated = fields.get("merge_type", _kind)
    fitting = ["task_wise"] if len(rows) == 1 else []
    fitting += [kind for kind in _ROW_NAMES if len(names[kind]) == len(rows)]
    if not fitting and not names["layer_wise"] and stated != "parameter_wise":
        fitting = ["layer_wise"]
    if not fitting or (stated and stated not in fitting):
        counts = [f"'{key}' has {len(names[kind])}" for kind, key in _ROW_NAMES.items()]
        claim = f"merge_type is {stated}, but " if stated else ""
        raise fields.error(
            f"{claim}'lambdas' has {plural(len(rows), 'row')}, while {' and '.join(counts)}. "
            "Give one row for all tensors, or one for each name.",
            "merge_type" if stated else "lambdas",
        )
    kind = stated or fitting[0]
    return Lambdas(path, kind, rows, models, names.get(kind, []))


def row_of_each(lambdas: Lambdas, tensors: Mapping[str, TensorInfo], warn: Warn) -> dict[str, int]:
    """Map each tensor to its row of coefficients. One without a row keeps the base's values."""
    if lambdas.kind == "task_wise":
        return dict.fromkeys(tensors, 0)
    if lambdas.kind == "parameter_wise":
        groups = [[name] for name in translate(lambdas.row_names, tensors).values()]
    else:
        groups = _layers(lambdas, tensors)
    rows: dict[str, int] = {}
    # A longer prefix is more specific, and so comes later and wins.
    for row, group in sorted(enumerate(groups), key=lambda entry: -len(entry[1])):
        if not group or group[0] not in tensors:
            name = lambdas.row_names[row]
            raise UserError(
                f"{lambdas.path}: the coefficient for '{name}' matches no tensor of the base."
                f"{suggest(name, tensors)}"
            )
        rows |= dict.fromkeys(group, row)
    if rest := [name for name in tensors if name not in rows]:
        warn(
            f"{lambdas.path} has no coefficient for {plural(len(rest), 'tensor')}, such as "
            f"{rest[0]}. They keep the base's values."
        )
    return rows


def layer_of(name: str) -> str:
    """Return the prefix of a tensor's layer, or for one outside the layers, of its module."""
    at = place(name)
    return f"{at.stack}{at.layer}" if at else name.rpartition(".")[0] or name


def _layers(lambdas: Lambdas, tensors: Mapping[str, TensorInfo]) -> list[list[str]]:
    prefixes: Collection[str] = [name.removesuffix(".") for name in lambdas.row_names]
    if not prefixes:
        stack = main_stack(tensors.values()) or ""
        if (depth := stack_depths(tensors).get(stack, 0)) != len(lambdas.rows):
            raise UserError(
                f"{lambdas.path}: 'lambdas' has {len(lambdas.rows)} rows, but the base has "
                f"{plural(depth, 'layer')} and {plural(len(tensors), 'tensor')}. "
                "Name the rows with 'layer_names' or 'param_names'."
            )
        prefixes = [f"{stack}{layer}" for layer in range(depth)]
    under = defaultdict(list)
    for name in tensors:
        parts = name.split(".")
        for length in range(len(parts)):
            under[".".join(parts[: length + 1])].append(name)
    ours = translate(prefixes, map(layer_of, tensors))
    return [under[prefix] or under[ours[prefix]] for prefix in prefixes]


def _matrix(value: object) -> list[list[float]]:
    if not isinstance(value, list) or not value:
        raise ValueError("expected a list of rows, each with a number per model")
    rows = value if isinstance(value[0], list) else [value]
    for index, row in enumerate(rows, 1):
        if not isinstance(row, list) or not row or len(row) != len(rows[0]):
            raise ValueError(f"row {index} does not have a number per model, as the first does")
    return [[number(item) for item in row] for row in rows]


def _names(value: object) -> list[str]:
    if not isinstance(value, list):
        raise ValueError("expected a list of names")
    names, seen = [text(item) for item in value], set()
    for name in names:
        if name in seen:
            raise ValueError(f"'{name}' is listed twice")
        seen.add(name)
    return names


def _kind(value: object) -> str:
    word = text(value).strip().lower().replace("-", "_").removesuffix("wise").removesuffix("_")
    return str(choice("task_wise", *_ROW_NAMES)(f"{word}_wise"))
