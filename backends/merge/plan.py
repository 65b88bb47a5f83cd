"""Plans a merge from the models' headers, and checks it before a byte is written."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from gpudeck.backends.merge.agreement import agreed_config
from gpudeck.backends.merge.embedding_models import choose_modules
from gpudeck.backends.merge.fields import Warn
from gpudeck.backends.merge.inputs import Input
from gpudeck.backends.merge.layout import OutputSlot, lay_out, leading_source, sliced_config
from gpudeck.backends.merge.methods import COPY
from gpudeck.backends.merge.methods.method import Method
from gpudeck.backends.merge.parameters import look_up
from gpudeck.backends.merge.recipe import Model, Recipe, Source
from gpudeck.backends.merge.step import Step, StoredTensor
from gpudeck.backends.merge.tokens.alignment import Alignment, align
from gpudeck.backends.merge.tokens.chat import Chat, plan_chat
from gpudeck.backends.merge.tokens.settings import with_token_settings
from gpudeck.backends.weights.dtypes import FLOAT32, FLOAT64, DType, is_float
from gpudeck.backends.weights.tensors import TensorInfo
from gpudeck.common.errors import UserError


class Plan(NamedTuple):
    """Every output tensor of a merge with the method that makes it, and the output's config."""

    recipe: Recipe
    inputs: Mapping[Model, Input]
    steps: dict[str, tuple[Method, Step]]
    config: dict[str, Any]
    alignment: Alignment
    chat: Chat
    modules_home: Path | None  # the folder whose sentence-transformers modules the result gets

    @property
    def tensors(self) -> list[TensorInfo]:
        return [step.output for _, step in self.steps.values()]

    @property
    def size(self) -> int:
        return sum(info.nbytes for info in self.tensors)

    def tensors_by_folder(self) -> dict[str, list[TensorInfo]]:
        """Map each subfolder, like `2_Dense/`, to its tensors. The model's own come last."""
        found: dict[str, list[TensorInfo]] = {}
        for info in self.tensors:
            name = info.name.rpartition("/")[2]
            found.setdefault(info.name.removesuffix(name), []).append(info._replace(name=name))
        return dict(sorted(found.items(), reverse=True))


def make_plan(recipe: Recipe, inputs: Mapping[Model, Input], warn: Warn) -> Plan:
    """Plan a merge from its models' headers, or raise if they do not fit the recipe."""
    alignment = align(recipe, inputs, warn)
    inputs = alignment.inputs
    steps = {slot.name: _step(slot, recipe, inputs) for slot in lay_out(recipe, inputs, warn)}
    for part in sorted(recipe.filters()):
        if not any(part in name for name in steps):
            warn(f"The filter '{part}' is in no tensor's name, so its value is not used.")
    config = sliced_config(recipe, inputs, agreed_config(recipe, inputs, warn))
    config = with_token_settings(config, recipe, alignment)
    chat, modules = plan_chat(recipe, alignment, warn), choose_modules(recipe, inputs, warn)
    return Plan(recipe, inputs, steps, config, alignment, chat, modules)


def _step(slot: OutputSlot, recipe: Recipe, inputs: Mapping[Model, Input]) -> tuple[Method, Step]:
    part, method, first = slot.part, recipe.method, leading_source(slot.part)
    origins = dict(zip((source.model for source in part.sources), slot.origins, strict=True))
    ours = inputs[first.model].tensors[origins[first.model]]
    output = ours.info._replace(name=slot.name)
    if not is_float(output.dtype):  # positions and counters: an average of them means nothing
        return COPY, Step(output, None, (ours,), {}, {}, None)
    # A model that lacks a whole optional part, such as a draft head, leaves that part as it is.
    optional = inputs[first.model].optional_part(origins[first.model])
    lacking = {m for m in origins if optional and optional not in inputs[m].optional_parts}
    found = {
        model: ours if model in lacking else _matching(inputs[model], name, ours.info, first.model)
        for model, name in origins.items()
    }
    dtype = (
        recipe.out_dtype or recipe.dtype or _common_dtype({s.info.dtype for s in found.values()})
    )
    output = output._replace(dtype=dtype)
    has_base = part.base is not None and method.base.is_apart
    merged = [source for source in part.sources if not (has_base and source is first)]
    if not merged or part.is_copy or (lacking and len(lacking) == len(origins) - 1):
        return COPY, Step(output, None, (ours,), {}, {}, recipe.dtype)

    def value(key: str, default: float | None, source: Source | None) -> float:
        scopes = [source.scope if source else {}, part.scope, recipe.scope]
        given = look_up(key, scopes, slot.name, slot.depth)
        if (given := default if given is None else given) is None:
            whose = f" of {source.model}" if source else ""
            raise UserError(
                f"No filter gives '{key}'{whose} a value for {slot.name}. "
                "End the list with an entry that has a value and no filter."
            )
        return given

    step = Step(
        output,
        ours if has_base else None,
        tuple(found[source.model] for source in merged),
        {key: [value(key, default, s) for s in merged] for key, default in method.each.items()},
        {key: value(key, default, None) for key, default in method.shared.items()},
        recipe.dtype,
    )
    try:
        method.check(step)
    except ValueError as error:
        raise UserError(f"Cannot merge {slot.name} with {method.name}: {error}.") from None
    return method, step


def _common_dtype(dtypes: set[DType]) -> DType:
    """Return the narrowest dtype that loses nothing of any of these."""
    if len(dtypes) == 1:
        return dtypes.pop()
    return FLOAT64 if FLOAT64 in dtypes else FLOAT32


def _matching(entry: Input, name: str, wanted: TensorInfo, first: Model) -> StoredTensor:
    fix = "Merge models of one architecture and size."
    if name not in entry.tensors:
        raise UserError(f"{entry.model} has no tensor {name}, which {first} has. {fix}")
    found = entry.tensors[name]
    if found.info.shape != wanted.shape or not is_float(found.info.dtype):
        raise UserError(
            f"{name} is {found.info.dtype.name} {list(found.info.shape)} in {entry.model}, but "
            f"{wanted.dtype.name} {list(wanted.shape)} in {first}. {fix}"
        )
    return found
