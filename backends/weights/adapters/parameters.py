"""Works out which parameter each LoRA of `target_parameters` is on, and which way round.

PEFT wraps a module once for each such parameter, the first one innermost, and saves the factors
under the module's name alone.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from gpudeck.backends.weights.adapters.adapter import Adapter, Edit
from gpudeck.backends.weights.experts import marked_transposed
from gpudeck.backends.weights.tensors import TensorInfo
from gpudeck.common.errors import UserError

# The order in which modules of experts declare their parameters.
DECLARED_ORDER = (
    *("gate_up_proj", "gate_up_proj_bias", "gate_proj", "up_proj"),
    *("down_proj", "down_proj_bias"),
)
_WRAPPERS = re.compile(r"(\.base_layer)+$")
# PEFT took every stack for input by output until this version, which read a family's mark the
# wrong way round. Later ones follow the mark.
_TURNING_POINT = (0, 19, 0)
_AROUND_IT = re.compile(r"0\.(18\.[2-9]|19\.[01])\.dev")

Shape = tuple[int, ...]


def name_parameters(
    adapter: Adapter, config: Mapping[str, Any], find: Callable[[str], TensorInfo | None]
) -> dict[str, Edit]:
    """Return the adapter's edits, each under the loaded name of the tensor that it changes.

    `find` describes the base's tensor of a loaded name, if it has one.
    """
    targets = adapter.config.get("target_parameters") or []
    if not isinstance(targets, list) or not all(isinstance(name, str) for name in targets):
        raise UserError(f"{adapter.folder}/adapter_config.json: 'target_parameters' must be names.")
    edits, wrappers = dict(adapter.edits), defaultdict(list)
    for name in sorted(edits, key=len, reverse=True):  # the innermost first
        if edits[name].up:
            wrappers[_WRAPPERS.sub("", edits[name].module)].append(name)
    for module, names in wrappers.items():
        leaves = {target.rpartition(".")[2] for target in targets}
        chosen = [
            leaf
            for leaf in leaves
            if any(f".{module}.{leaf}".endswith(f".{target}") for target in targets)
        ]
        if not (shapes := {leaf: i.shape for leaf in chosen if (i := find(f"{module}.{leaf}"))}):
            continue
        loras = [edits[name] for name in names]
        for name in names:
            edits[name] = replace(edits[name], up=None, down=None)
            if edits[name] == Edit(edits[name].module):
                del edits[name]
        order, transposed = _arrangement(adapter, config, module, loras, shapes)
        for leaf, lora in zip(order, loras, strict=True):
            name = f"{module}.{leaf}"
            edit = replace(edits.get(name, Edit(module)), up=lora.up, down=lora.down)
            edits[name] = replace(edit, parameter=name, transposed=transposed)
    return edits


def _arrangement(
    adapter: Adapter,
    config: Mapping[str, Any],
    module: str,
    loras: Sequence[Edit],
    shapes: Mapping[str, Shape],
) -> tuple[list[str], bool]:
    """Return the parameters in the order of their LoRAs, and whether stacks take B·A transposed."""
    orders = [sorted(shapes)]  # PEFT's order for a module whose parameters are quantised
    if set(shapes) <= set(DECLARED_ORDER):
        orders.insert(0, sorted(shapes, key=DECLARED_ORDER.index))
    elif len(shapes) > 1:
        raise _unknown(adapter, f"the order of {module}'s parameters")
    for order in orders if len(loras) == len(shapes) else ():
        pairs = [(lora, shapes[leaf]) for lora, leaf in zip(loras, order, strict=True)]
        ways = [way for way in (False, True) if all(_fits(adapter, *pair, way) for pair in pairs)]
        if len(ways) == 2 and any(len(shape) == 3 for shape in shapes.values()):
            return order, _square_stack_is_transposed(adapter, config, module)
        if ways:
            return order, ways[0]
    sizes = ", ".join(f"{leaf} {list(shape)}" for leaf, shape in sorted(shapes.items()))
    raise UserError(
        f"The adapter in {adapter.folder} does not fit its base: there, {module} has {sizes}. "
        "Name the model that it was trained on as its base."
    )


def _fits(adapter: Adapter, lora: Edit, shape: Shape, transposed: bool) -> bool:
    up, down = (adapter.file.tensors[str(name)].shape for name in (lora.up, lora.down))
    if len(up) != 2 or len(down) != 2 or up[1] != down[0] or len(shape) not in (2, 3):
        return False
    product = up[0], down[1]
    return shape[-2:] == (product[::-1] if transposed and len(shape) == 3 else product)


def _square_stack_is_transposed(adapter: Adapter, config: Mapping[str, Any], module: str) -> bool:
    """Decide by the family and by PEFT's version, since shapes cannot."""
    stated = str(adapter.config.get("peft_version"))
    version, unreleased = tuple(map(int, re.findall(r"\d+", stated)[:3])), _AROUND_IT.match(stated)
    if version < _TURNING_POINT and not unreleased:
        return True
    if unreleased or (marked := marked_transposed(config)) is None:
        raise _unknown(adapter, f"which axis of {module}'s square matrices is the input")
    return marked != (version == _TURNING_POINT)


def _unknown(adapter: Adapter, what: str) -> UserError:
    return UserError(
        f"Cannot fold the adapter in {adapter.folder}: it has target_parameters, and {what} is "
        "not known. Merge it with PEFT's merge_and_unload, and use its output."
    )
