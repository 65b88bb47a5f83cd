"""Turns a mergekit config into a recipe."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from gpudeck.backends.merge.fields import Context, Fields
from gpudeck.backends.merge.methods import METHODS
from gpudeck.backends.merge.methods.method import BaseRole, Method
from gpudeck.backends.merge.modules import NAMES, module_named
from gpudeck.backends.merge.parameters import Scope, parse_setting
from gpudeck.backends.merge.recipe import Model, Recipe, Slice, Source, Tokenizer, TokenRule
from gpudeck.backends.merge.tokens.templates import parse_template
from gpudeck.backends.weights.dtypes import FLOATS, DType
from gpudeck.common.errors import suggest
from gpudeck.common.options import at_least, choice, flag, integer, text
from gpudeck.common.units import plural

KEYS = (
    *("merge_method", "base_model", "models", "slices", "modules", "parameters"),
    *("dtype", "out_dtype", "tokenizer", "tokenizer_source", "chat_template"),
    *("config_source", "move_any_layers", "name", "stages"),
)
_SHARES = ("density", "select_topk")
_DTYPE_ALIASES = {"bf16": "bfloat16", "fp16": "float16", "half": "float16", "fp32": "float32"}


def parse_config(document: Mapping[str, Any], context: Context) -> Recipe:
    """Check a mergekit config, and return its recipe."""
    top = Fields(document, context)
    top.expect(KEYS)
    method = top.need("merge_method", _method)
    base = top.get("base_model", context.model)
    scope = _scope(top, method, [*method.each, *method.shared])
    if "modules" in top.values:
        slices = _modules(top, method, base, scope)
    else:
        slices = _slices(top, method, base, {}, scope)
    return Recipe(
        method=method,
        slices=tuple(slices),
        scope=scope,
        dtype=top.get("dtype", parse_dtype),
        out_dtype=top.get("out_dtype", parse_dtype),
        tokenizer=_tokenizer(top, slices[0].base or slices[0].sources[0].model),
        chat_template=top.get("chat_template", parse_template),
        config_source=top.get("config_source", context.model),
        moves_any_layers=top.get("move_any_layers", flag, False),
        document=document,
    )


def parse_dtype(value: object) -> DType:
    name = text(value).strip().lower().removeprefix("torch.")
    return FLOATS[choice(*FLOATS)(_DTYPE_ALIASES.get(name, name))]


def _modules(top: Fields, method: Method, base: Model | None, outer: Scope) -> list[Slice]:
    """Return the slices of every module, the language model's first."""
    if top.values.keys() & {"models", "slices"}:
        raise top.error("with 'modules', put 'models' or 'slices' under each module.", "modules")
    modules, found = top.mapping("modules"), {}
    for key in modules.values:
        if not (name := module_named(key)):
            raise modules.error(f"there is no module '{key}'.{suggest(key, NAMES)}", key)
        if name in found:
            raise modules.error(f"'{key}' is the {name}, which is named twice. Keep one.", key)
        (fields := modules.mapping(key)).expect(("models", "slices", "parameters"))
        own = _scope(fields, method, [*method.each, *method.shared])
        found[name] = [
            part._replace(module=name) for part in _slices(fields, method, base, own, outer)
        ]
    if not found:
        raise top.error("'modules' takes at least one module.", "modules")
    return [part for name in sorted(found, key=NAMES.index) for part in found[name]]


def _slices(
    fields: Fields, method: Method, base: Model | None, shared: Scope, outer: Scope
) -> list[Slice]:
    """Return the slices that `models` or `slices` give. `shared` are their module's parameters."""
    if ("models" in fields.values) == ("slices" in fields.values):
        raise fields.error("give either 'models' or 'slices', to say what to merge.", "models")
    if "models" in fields.values:
        return [_slice(fields, "models", method, base, shared, outer)]
    slices = []
    for part in fields.entries("slices"):
        part.expect(("sources", "base_model", "parameters"))
        own_base = part.get("base_model", fields.context.model, base)
        own = {**shared, **_scope(part, method, [*method.each, *method.shared])}
        slices.append(_slice(part, "sources", method, own_base, own, outer))
    return slices


def _method(value: object) -> Method:
    if (name := text(value).strip().lower()) not in METHODS:
        raise ValueError(f"there is no method '{value}'.{suggest(name, METHODS)}".rstrip("."))
    return METHODS[name]


def _scope(fields: Fields, method: Method, used: Collection[str]) -> Scope:
    parameters = fields.mapping("parameters")
    for key in parameters.values:
        if key in method.shared and key not in used:
            parameters.warn(f"'{key}' is ignored on one model. Set it for the whole merge.", key)
        elif key not in used:
            parameters.refuse_misspelt(key, used)
            parameters.warn(f"{method.name} does not use '{key}'.{suggest(key, used)}", key)
    scope = {key: parameters.get(key, parse_setting) for key in used if key in parameters.values}
    for key in scope.keys() & _SHARES:
        if (most := _largest(parameters.values[key])) > 1:  # mergekit runs it, so we do
            parameters.warn(f"'{key}' is a share from 0 to 1, so {most:g} keeps everything.", key)
    return scope


def _largest(setting: object) -> float:
    """Return the largest of a valid setting's numbers, under any filter and at any depth."""
    if isinstance(setting, Mapping):
        return _largest(setting["value"])
    if isinstance(setting, list):
        return max(map(_largest, setting))
    return parse_setting(setting)("", 0) or 0


def _slice(
    fields: Fields, key: str, method: Method, base: Model | None, scope: Scope, outer: Scope
) -> Slice:
    entries = fields.entries(key)
    sources = [_source(entry, method, ranged=key == "sources") for entry in entries]
    models = [source.model for source in sources]
    for index, (entry, source) in enumerate(zip(entries, sources, strict=True)):
        if source.model in models[:index]:
            raise entry.error(f"{source.model} is listed twice. Keep one.", "model")
        if len(source.layers or ()) != len(sources[0].layers or ()):
            raise entry.error("all sources of a slice need as many layers.", "layer_range")
    if base and base not in models and key == "models" and method.base is not BaseRole.UNUSED:
        sources.append(Source(base, None, {}))
    elif base and base not in models and method.base.is_apart:
        raise fields.error(f"the base, {base}, must be among the sources of each slice.", key)
    if method.base is BaseRole.REQUIRED and not base:
        raise fields.error(f"{method.name} needs a base. Give 'base_model', or --base.", key)
    merged = [s for s in sources if s.model != base or not method.base.is_apart]
    if merged or key == "models":  # a slice of the base alone is copied
        _check_count(fields, key, method, len(merged))
    for name, default in (*method.each.items(), *method.shared.items()):
        lacking = [s.model for s in merged if name not in {**outer, **scope, **s.scope}]
        if default is None and lacking:
            whose = f" for {lacking[0]}" if name in method.each else ""
            fix = f"Add it under 'parameters', or give --{name}."
            raise fields.error(f"{method.name} needs '{name}'{whose}. {fix}", key)
    return Slice(tuple(sources), base, scope)


def _check_count(fields: Fields, key: str, method: Method, count: int) -> None:
    if count < method.least or count > (method.most or count):
        amount = ("exactly " if method.most else "at least ") + plural(method.least, "model")
        besides = " besides the base" if method.base.is_apart else ""
        raise fields.error(f"{method.name} takes {amount}{besides}, not {count}.", key)


def _source(entry: Fields, method: Method, *, ranged: bool) -> Source:
    if "layer_range" in entry.values and not ranged:
        raise entry.error("'layer_range' belongs under 'slices', not 'models'.", "layer_range")
    entry.expect(("model", "layer_range", "parameters"))
    return Source(
        entry.need("model", entry.context.model),
        entry.need("layer_range", _layers) if ranged else None,
        _scope(entry, method, method.each),
    )


def _layers(value: object) -> range:
    ends = [integer(end) for end in value] if isinstance(value, list) else []
    if len(ends) != 2 or not 0 <= ends[0] < ends[1]:
        raise ValueError("write the first layer and the one after the last, like [0, 32]")
    return range(*ends)


def _tokenizer(top: Fields, primary: Model) -> Tokenizer | None:
    def source(value: object) -> Model | None:
        if value == "union":
            return None
        return primary if value == "base" else top.context.model(value)

    if "tokenizer_source" in top.values:
        if "tokenizer" in top.values:
            raise top.error("give 'tokenizer' or 'tokenizer_source', not both.", "tokenizer")
        return Tokenizer(top.get("tokenizer_source", source), {}, 1)
    if "tokenizer" not in top.values:
        return None
    fields = top.mapping("tokenizer")
    fields.expect(("source", "tokens", "pad_to_multiple_of"))
    tokens = fields.mapping("tokens")
    return Tokenizer(
        fields.get("source", source),
        {token: _token_rule(token, tokens.mapping(token)) for token in tokens.values},
        fields.get("pad_to_multiple_of", at_least(1), 1),
    )


def _token_rule(token: str, fields: Fields) -> TokenRule:
    fields.expect(("source", "force"))
    force = fields.get("force", flag, False)
    given = fields.values.get("source")
    if not isinstance(given, Mapping) or "kind" not in given:
        return TokenRule(fields.need("source", fields.context.model), token, force)
    source = fields.mapping("source")
    source.expect(("kind", "model", "token", "token_id"))
    if source.need("kind", choice("model_token", "zero")) == "zero":
        return TokenRule(None, token, force)
    theirs = source.get("token_id", at_least(0), source.get("token", text, token))
    return TokenRule(source.need("model", fields.context.model), theirs, force)
