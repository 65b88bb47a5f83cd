"""Works out which input tensors make each output tensor, and the config that describes them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from gpudeck.backends.merge.fields import Warn
from gpudeck.backends.merge.inputs import Input
from gpudeck.backends.merge.recipe import Model, Recipe, Slice, Source
from gpudeck.backends.merge.tensor_names import (
    main_stack,
    natural_order,
    pattern_of,
    place,
    stack_depths,
)
from gpudeck.common.errors import UserError
from gpudeck.common.units import plural

_BEFORE_THE_LAYERS = re.compile(r"embed(?!_out)|(^|\.)(wte|wpe|shared)\.")
_DEPTH_KEYS = ("num_hidden_layers", "n_layer", "n_layers", "num_layers")


class OutputSlot(NamedTuple):
    """One output tensor, and where in the sources it comes from."""

    name: str
    part: Slice
    depth: float  # where its layer lies in the slice, from 0 to 1
    origins: tuple[str, ...]  # its name in each of the slice's sources


def lay_out(recipe: Recipe, inputs: Mapping[Model, Input], warn: Warn) -> list[OutputSlot]:
    """Return a slot for each output tensor, in the model's order."""
    stack = main_stack(inputs[recipe.primary].infos.values())
    first, last = recipe.slices[0], recipe.slices[-1]
    slots = [slot for slot in _unsliced(first, inputs, stack) if _comes_first(slot.name)]
    start = 0
    for part in recipe.slices:
        if part.sources[0].layers:
            slots += _sliced(part, inputs, stack, start)
            start += len(part.sources[0].layers)
        else:
            _check_whole(part, inputs, warn)
    slots += [slot for slot in _unsliced(last, inputs, stack) if not _comes_first(slot.name)]
    _check_stacking(slots, inputs, recipe.primary)
    return slots


def sliced_config(recipe: Recipe, inputs: Mapping[Model, Input]) -> dict[str, Any]:
    """Return the primary model's config, with the depth and the per-layer lists of the slices."""
    primary = inputs[recipe.primary]
    leaders = [leading_source(part) for part in recipe.slices]
    layers = [(inputs[source.model], index) for source in leaders for index in source.layers or ()]
    depth = stack_depths(primary.tensors).get(main_stack(primary.infos.values()) or "", 0)
    if not layers or [index for _, index in layers] == list(range(depth)):
        return primary.config
    text = dict(_text_part(primary.config))
    keys = [key for key in _DEPTH_KEYS if text.get(key) == depth]
    if not keys or text.get("is_encoder_decoder"):
        raise UserError(
            f"Slices that move layers are not supported for {primary.model}: its config.json "
            f"does not give one count for its {depth} layers. Use 'models'."
        )
    for key, value in text.items():
        if isinstance(value, list) and len(value) == depth and "layer" in key:
            lists = [(_text_part(entry.config).get(key) or value, i) for entry, i in layers]
            text[key] = [values[index % len(values)] for values, index in lists]
        elif isinstance(value, list) and value and re.search("layer_(ids|ind)|_layers$", key):
            raise UserError(
                f"Slices that move layers are not supported for {primary.model}: '{key}' in its "
                "config.json names layers by number."
            )
    text |= dict.fromkeys(keys, len(layers))
    return {**primary.config, "text_config": text} if "text_config" in primary.config else text


def leading_source(part: Slice) -> Source:
    """Return the source whose tensors the slice has: the base, or else the first."""
    return next((source for source in part.sources if source.model == part.base), part.sources[0])


def _text_part(config: dict[str, Any]) -> dict[str, Any]:
    return config.get("text_config") or config


def _comes_first(name: str) -> bool:
    return bool(_BEFORE_THE_LAYERS.search(name))


def _unsliced(
    part: Slice, inputs: Mapping[Model, Input], stack: str | None
) -> Iterator[OutputSlot]:
    """Yield the tensors that no layer range applies to. Each other stack has its own gradient."""
    names = sorted(inputs[leading_source(part).model].tensors, key=natural_order)
    depths = stack_depths(names)
    for name in names:
        at = place(name)
        if not (at and at.stack == stack and part.sources[0].layers):
            depth = _depth(at.layer, depths[at.stack]) if at else 0.0
            yield OutputSlot(name, part, depth, (name,) * len(part.sources))


def _sliced(
    part: Slice, inputs: Mapping[Model, Input], stack: str | None, start: int
) -> Iterator[OutputSlot]:
    ranges = [source.layers or range(0) for source in part.sources]
    for source, layers in zip(part.sources, ranges, strict=True):
        depth = stack_depths(inputs[source.model].tensors).get(stack or "", 0)
        if layers.stop > depth:
            raise UserError(
                f"The layer_range [{layers.start}, {layers.stop}] does not fit {source.model}, "
                f"which has {plural(depth, 'layer')}."
            )
    own = ranges[part.sources.index(leading_source(part))]
    for name in sorted(inputs[leading_source(part).model].tensors, key=natural_order):
        if (at := place(name)) and at.stack == stack and at.layer in own:
            index = at.layer - own.start
            origins = tuple(at.name(layers[index]) for layers in ranges)
            yield OutputSlot(at.name(start + index), part, _depth(index, len(own)), origins)


def _depth(index: int, count: int) -> float:
    return index / (count - 1) if count > 1 else 1.0


def _check_stacking(slots: list[OutputSlot], inputs: Mapping[Model, Input], primary: Model) -> None:
    """Raise unless the slices of other models fit the primary one's config."""
    known = {(pattern_of(name), info.shape) for name, info in inputs[primary].infos.items()}
    for slot in slots:
        if (source := leading_source(slot.part)).model != primary:
            info = inputs[source.model].tensors[slot.origins[slot.part.sources.index(source)]].info
            if (pattern_of(info.name), info.shape) not in known:
                raise UserError(
                    f"{source.model} has {info.name} as {list(info.shape)}, and {primary} has "
                    "nothing like it. Stack slices of one architecture and width."
                )


def _check_whole(part: Slice, inputs: Mapping[Model, Input], warn: Warn) -> None:
    ours = inputs[leading_source(part).model]
    depths = stack_depths(ours.tensors)
    for other in (inputs[source.model] for source in part.sources):
        for stack, depth in stack_depths(other.tensors).items():
            if depth != depths.get(stack, depth):
                raise UserError(
                    f"{other.model} has {plural(depth, 'layer')} in {stack}*, and {ours.model} "
                    f"has {depths[stack]}. Use 'slices' to say which layers go together."
                )
        if extra := [name for name in other.tensors if name not in ours.tensors]:
            warn(
                f"{other.model} has {plural(len(extra), 'tensor')}, such as {extra[0]}, "
                f"that {ours.model} lacks. The result will lack them too."
            )
