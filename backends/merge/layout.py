"""Works out which input tensors make each output tensor, and the config that describes them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from gpudeck.backends.merge.fields import Warn
from gpudeck.backends.merge.inputs import Input
from gpudeck.backends.merge.layer_settings import settings_by_layer, with_moved_layers
from gpudeck.backends.merge.modules import TEXT, defines_the_task
from gpudeck.backends.merge.recipe import Model, Recipe, Slice, Source
from gpudeck.backends.merge.tensor_names import natural_order, pattern_of, place
from gpudeck.backends.weights.model_config import depth_of
from gpudeck.common.errors import UserError
from gpudeck.common.units import plural

_BEFORE_THE_LAYERS = re.compile(r"^(?!mtp\.|.*\.\d+\.).*(embed(?!_out)|(^|\.)(wte|wpe|shared)\.)")


class OutputSlot(NamedTuple):
    """One output tensor, and where in the sources it comes from."""

    name: str
    part: Slice
    depth: float  # where its layer lies in the slice, from 0 to 1
    origins: tuple[str, ...]  # its name in each of the slice's sources


def lay_out(recipe: Recipe, inputs: Mapping[Model, Input], warn: Warn) -> list[OutputSlot]:
    """Return a slot for each output tensor, module by module and in the model's order."""
    slots = []
    for module, parts in _slices_by_module(recipe, inputs).items():
        stack = inputs[leading_source(parts[0]).model].stack_of(module)
        slots += [s for s in _unsliced(parts[0], inputs, module, stack) if _comes_first(s.name)]
        start = 0
        for part in parts:
            if part.sources[0].layers:
                slots += _sliced(part, inputs, stack, start)
                start += len(part.sources[0].layers)
            else:
                _check_depths(part, inputs, module)
        rest = _unsliced(parts[-1], inputs, module, stack, start)
        slots += [slot for slot in rest if not _comes_first(slot.name)]
    _check_stacking(slots, inputs, recipe.primary)
    _warn_of_left_out(recipe, inputs, slots, warn)
    return slots


def sliced_config(
    recipe: Recipe, inputs: Mapping[Model, Input], config: dict[str, Any]
) -> dict[str, Any]:
    """Return the config with the depth of the slices, and each layer's settings in its place."""
    primary = inputs[recipe.primary]
    for module, parts in _slices_by_module(recipe, inputs).items():
        leaders = map(leading_source, parts)
        layers = [(inputs[s.model].config, index) for s in leaders for index in s.layers or ()]
        stay = list(range(primary.depth_of(primary.stack_of(module))))
        own = settings_by_layer(config) if module == TEXT else None
        sources = {id(each): each for each, _ in layers}.values()
        are_alike = own is None or all(settings_by_layer(each) == own for each in sources)
        if not layers or ([index for _, index in layers] == stay and are_alike):
            continue
        try:
            if module != TEXT:
                raise ValueError(f"those of its {module} must stay in their places")
            if depth_of(config) != len(stay):
                raise ValueError(f"its config.json does not give one count for all {len(stay)}")
            config = with_moved_layers(config, layers, any_family=recipe.moves_any_layers)
        except ValueError as error:
            raise UserError(f"The layers of {primary.model} cannot move so: {error}.") from None
    return config


def leading_source(part: Slice) -> Source:
    """Return the source whose tensors the slice has: the base, or else the first."""
    return next((source for source in part.sources if source.model == part.base), part.sources[0])


def _slices_by_module(recipe: Recipe, inputs: Mapping[Model, Input]) -> dict[str, list[Slice]]:
    """Return the slices that make each module.

    Without `modules`, the layer ranges are those of the largest one, and the others come whole
    from the first slice. With it, a module that is not named is copied.
    """
    primary, first = inputs[recipe.primary], recipe.slices[0]
    present = dict.fromkeys(map(primary.module_of, primary.tensors))
    if first.module is None:
        whole = first._replace(sources=tuple(s._replace(layers=None) for s in first.sources))
        main = primary.module_of(f"{primary.stack_of(None)}0.")
        return {each: list(recipe.slices) if each == main else [whole] for each in present}
    if absent := [part.module for part in recipe.slices if part.module not in present]:
        raise UserError(f"{primary.model} has no module {absent[0]}. It has: {', '.join(present)}.")
    copy = Slice((Source(primary.model, None, {}),), None, {}, is_copy=True)
    return {each: [p for p in recipe.slices if p.module == each] or [copy] for each in present}


def _comes_first(name: str) -> bool:
    return bool(_BEFORE_THE_LAYERS.search(name))


def _unsliced(
    part: Slice, inputs: Mapping[Model, Input], module: str, stack: str | None, count: int = 0
) -> Iterator[OutputSlot]:
    """Yield the tensors that no layer range applies to. Each other stack has its own gradient.

    Layers that draft tokens follow the `count` layers that the slices have made.
    """
    entry = inputs[leading_source(part).model]
    for name in sorted(entry.tensors, key=natural_order):
        if entry.module_of(name) != module:
            continue
        at, origins = place(name), (name,) * len(part.sources)
        if not at or not entry.depth_of(at.stack):
            yield OutputSlot(name, part, 0.0, origins)
        elif (past := at.layer - entry.depth_of(at.stack)) >= 0:
            origins = tuple(
                at.name(inputs[s.model].depth_of(at.stack) + past) for s in part.sources
            )
            if count or not part.sources[0].layers:
                yield OutputSlot(at.name(count + past) if count else name, part, 1.0, origins)
        elif not (at.stack == stack and part.sources[0].layers):
            yield OutputSlot(name, part, _depth(at.layer, entry.depth_of(at.stack)), origins)


def _sliced(
    part: Slice, inputs: Mapping[Model, Input], stack: str | None, start: int
) -> Iterator[OutputSlot]:
    ranges = [source.layers or range(0) for source in part.sources]
    for source, layers in zip(part.sources, ranges, strict=True):
        if layers.stop > (depth := inputs[source.model].depth_of(stack)):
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


def _check_depths(part: Slice, inputs: Mapping[Model, Input], module: str) -> None:
    ours = inputs[leading_source(part).model]
    for stack in (stack for stack in ours.depths if ours.module_of(f"{stack}0.") == module):
        for other in (inputs[source.model] for source in part.sources):
            if (depth := other.depth_of(stack)) not in (0, ours.depth_of(stack)):
                raise UserError(
                    f"{other.model} has {plural(depth, 'layer')} in {stack}*, and {ours.model} "
                    f"has {ours.depth_of(stack)}. Use 'slices' to say which layers go together."
                )


def _warn_of_left_out(
    recipe: Recipe, inputs: Mapping[Model, Input], slots: list[OutputSlot], warn: Warn
) -> None:
    """Name what the merged models have and the result lacks, or raise if they all rest on it."""
    kept, primary = {pattern_of(slot.name) for slot in slots}, inputs[recipe.primary]
    kept |= set(map(pattern_of, primary.tensors))
    merged = dict.fromkeys(source.model for part in recipe.slices for source in part.sources)
    merged.pop(primary.model, None)
    extras = {
        m: [name for name in inputs[m].tensors if pattern_of(name) not in kept] for m in merged
    }
    defining = [next(filter(defines_the_task, names), None) for names in extras.values()]
    if recipe.slices[0].base and defining and all(defining):
        raise UserError(
            f"The models have {defining[0]}, and their base, {primary.model}, does not, so the "
            "result could not do what they do. Choose a base that has it, or a method that needs "
            "none."
        )
    for model, extra in extras.items():
        if extra:
            warn(
                f"{model} has {plural(len(extra), 'tensor')}, such as {extra[0]}, "
                f"that {primary.model} lacks. The result will lack them too."
            )
