"""The experts of a mixture, which a file holds either fused into stacks or each apart.

transformers always loads them fused: `experts.gate_up_proj` holds each expert's gate above its up
projection. Families that are not listed here are left as they are stored.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from gpudeck.backends.weights.loaded_names import model_types, name_loader
from gpudeck.backends.weights.tensors import ConfiguredSource, TensorInfo
from gpudeck.backends.weights.views import Pieces, Rearranged, Transposed, renamed

# From the name of each fused stack to the names of the matrices that one expert has in it.
Scheme = Mapping[str, tuple[str, ...]]

_SCHEMES: tuple[Scheme, ...] = (
    {"gate_up_proj": ("gate_proj", "up_proj"), "down_proj": ("down_proj",)},
    {"gate_up_proj": ("w1", "w3"), "down_proj": ("w2",)},
    {"up_proj": ("up_proj",), "down_proj": ("down_proj",)},
)
_REGROUPED = {
    *("afmoe", "cohere2_moe", "deepseek_v2", "deepseek_v3", "deepseek_v32", "dots1"),
    *("ernie4_5_moe", "exaone_moe", "flex_olmo", "glm4_moe", "glm4_moe_lite", "glm4v_moe"),
    *("glm_moe_dsa", "hunyuan_v1_moe", "jamba", "lfm2_moe", "mellum", "minimax", "minimax_m2"),
    *("mixtral", "nemotron_h", "olmoe", "phimoe", "qwen2_moe", "qwen3_5_moe_text", "qwen3_moe"),
    *("qwen3_next", "qwen3_omni_moe", "qwen3_vl_moe", "solar_open"),
}
_ONLY_FUSED = {"gemma4_text", "granitemoe", "granitemoehybrid", "granitemoeshared", "llama4_text"}
_MARKED_TRANSPOSED = {"aria_text", "gpt_oss"}
_APART = re.compile(r"(.*\bexperts)\.(\d+)\.(\w+)\.weight")
_NUMBER = re.compile(r"(?<![^.])\d+(?![^.])")


def with_experts_as(source: ConfiguredSource, other: ConfiguredSource) -> ConfiguredSource:
    """Present a model's experts as another model of its architecture stores them.

    They become fused or apart, and take the other's names, as do routers and any other tensors
    that transformers renames. What has no counterpart in the other model stays as it is.
    """
    kind = _name_kinds(other.config)
    schemes = {kind(block): scheme for block, (scheme, _) in _apart_blocks(other).items()}
    stacks = {kind(name.rpartition(".")[0]) for name in other.tensors if _is_stack(other, name)}
    shown = source
    if schemes or stacks:
        to_fuse = {
            block
            for block, (scheme, _) in _apart_blocks(source).items()
            if kind(block) in stacks or schemes.get(kind(block), scheme) != scheme
        }
        shown = _fused(source, to_fuse)
        ours = _transposed_stacks(shown)
        theirs = {kind(name) for name in _transposed_stacks(other)}
        names = (name for name in shown.tensors if _is_stack(shown, name))
        shown = Transposed(shown, [n for n in names if (n in ours) != (kind(n) in theirs)])
        shown = _apart(shown, lambda block: schemes.get(kind(block)))
    return _spelt_as(shown, other, kind)


def fused_experts(source: ConfiguredSource) -> ConfiguredSource:
    """Present a model's experts as transformers holds them once they are loaded."""
    fused = _fused(source, _apart_blocks(source))
    return Transposed(fused, _transposed_stacks(fused))


def experts_named_in(source: ConfiguredSource, names: Iterable[str]) -> ConfiguredSource:
    """Present a model's experts apart if some of these names are of single experts, else fused."""
    parts = {match[3] for match in map(_APART.fullmatch, names) if match}
    if not parts:
        return fused_experts(source)
    if not any(_is_stack(source, name) for name in source.tensors):
        return source
    fused = fused_experts(source)

    def scheme_for(block: str) -> Scheme | None:
        fitting = (s for s in _SCHEMES if all(f"{block}.{stack}" in fused.tensors for stack in s))
        return next((scheme for scheme in fitting if parts <= _parts(scheme)), None)

    return _apart(fused, scheme_for)


def marked_transposed(config: Mapping[str, Any]) -> bool | None:
    """Say whether a family tells PEFT that its stacks are input by output, or None if unknown."""
    kinds = model_types(config)
    if kinds & _MARKED_TRANSPOSED:
        return True
    return False if kinds & (_REGROUPED | _ONLY_FUSED) else None


def _parts(scheme: Scheme) -> set[str]:
    return {part for parts in scheme.values() for part in parts}


def _is_stack(source: ConfiguredSource, name: str) -> bool:
    stack = name.endswith((".experts.gate_up_proj", ".experts.up_proj", ".experts.down_proj"))
    regrouped = stack and bool(model_types(source.config) & _REGROUPED)
    return regrouped and len(source.tensors[name].shape) == 3


def _apart_blocks(source: ConfiguredSource) -> dict[str, tuple[Scheme, int]]:
    """Return the scheme and the count of each whole, even set of experts that is stored apart."""
    if not model_types(source.config) & _REGROUPED:
        return {}
    found: dict[str, dict[tuple[int, str], tuple[int, ...]]] = defaultdict(dict)
    for name, info in source.tensors.items():
        if (match := _APART.fullmatch(name)) and len(info.shape) == 2:
            found[match[1]][int(match[2]), match[3]] = info.shape
    blocks = {}
    for block, shapes in found.items():
        for scheme in _SCHEMES:
            count = len(shapes) // len(_parts(scheme))
            whole = set(shapes) == {(n, part) for n in range(count) for part in _parts(scheme)}
            if whole and all(
                len({shapes[n, part] for n in range(count) for part in parts}) == 1
                for parts in scheme.values()
            ):
                blocks[block] = scheme, count
    return blocks


def _fused(source: ConfiguredSource, blocks: Iterable[str]) -> ConfiguredSource:
    changes: dict[str, list[Pieces]] = {}
    known = _apart_blocks(source)
    for block in blocks:
        scheme, count = known[block]
        for stack, parts in scheme.items():
            names = [f"{block}.{n}.{part}.weight" for n in range(count) for part in parts]
            _, (rows, columns), dtype = source.tensors[names[0]]
            info = TensorInfo(f"{block}.{stack}", (count, rows * len(parts), columns), dtype)
            changes |= {name: [] for name in names} | {names[0]: [Pieces(info, names)]}
    return Rearranged(source, changes)


def _apart(
    source: ConfiguredSource, scheme_for: Callable[[str], Scheme | None]
) -> ConfiguredSource:
    changes: dict[str, list[Pieces]] = {}
    for name, info in source.tensors.items():
        block, _, stack = name.rpartition(".")
        if not _is_stack(source, name) or not (parts := (scheme_for(block) or {}).get(stack)):
            continue
        count, rows, columns = info.shape
        if rows % len(parts):
            continue
        shape = rows // len(parts), columns
        names = [f"{block}.{n}.{part}.weight" for n in range(count) for part in parts]
        changes[name] = [
            Pieces(TensorInfo(new, shape, info.dtype), [name], index * shape[0] * columns)
            for index, new in enumerate(names)
        ]
    return Rearranged(source, changes)


def _transposed_stacks(source: ConfiguredSource) -> list[str]:
    """Name the stacks that transformers transposes as it loads them.

    Qwen3-VL was published input by output. transformers goes by the shape, and so leaves a square
    matrix as it is.
    """
    if "qwen3_vl_moe" not in model_types(source.config):
        return []
    names = []
    for name, info in source.tensors.items():
        down = source.tensors.get(name.removesuffix("gate_up_proj") + "down_proj")
        if down and len(down.shape) == 3 and info.shape[1:] == (down.shape[2], 2 * down.shape[1]):
            names += [stack.name for stack in (info, down) if stack.shape[1] != stack.shape[2]]
    return names


def _name_kinds(config: Mapping[str, Any]) -> Callable[[str], str]:
    """Return a function that gives one text for all spellings and all layers of a name."""
    loaded = name_loader(config)

    def kind(name: str) -> str:
        parts = _NUMBER.sub("#", loaded(name)).split(".")
        return ".".join(part for part in parts if part not in ("model", "language_model"))

    return kind


def _spelt_as(
    source: ConfiguredSource, other: ConfiguredSource, kind: Callable[[str], str]
) -> ConfiguredSource:
    theirs = {_NUMBER.sub("#", name): name for name in other.tensors}
    spellings = defaultdict(list)
    for pattern, name in theirs.items():
        spellings[kind(name)].append(pattern)
    names = {}
    for name in source.tensors:
        if _NUMBER.sub("#", name) not in theirs and len(found := spellings[kind(name)]) == 1:
            names[name] = found[0].replace("#", "{}").format(*_NUMBER.findall(name))
    clash = len({names.get(name, name) for name in source.tensors}) < len(source.tensors)
    return source if clash else renamed(source, names)
