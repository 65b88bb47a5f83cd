"""Lines up the rows of every model's embeddings by token, so that no unrelated rows are merged."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpudeck.backends.merge.fields import Warn
from gpudeck.backends.merge.inputs import Input
from gpudeck.backends.merge.modules import is_language
from gpudeck.backends.merge.recipe import Model, Recipe, TokenRule
from gpudeck.backends.merge.step import StoredTensor
from gpudeck.backends.merge.tensor_names import place
from gpudeck.backends.merge.tokens.rows import ABSENT, AlignedRows
from gpudeck.backends.merge.tokens.vocabularies import (
    Vocabulary,
    compare_tokenizers,
    read_vocabularies,
)
from gpudeck.backends.weights.tensors import Array
from gpudeck.backends.weights.vocabulary import find_tokens, input_embedding
from gpudeck.common.errors import UserError
from gpudeck.common.units import plural

_HEAD = re.compile(r"lm_head\.(weight|bias)|embed_out|proj_out|predictions\.(bias|decoder)|vocab_")
_DRAFT_TABLE = re.compile(r"\d\.(embed_tokens|shared_head\.head)\.weight$")


class Alignment(NamedTuple):
    """The models with their token rows lined up, and the tokenizer that goes with them."""

    inputs: Mapping[Model, Input]  # with their tables of tokens in the result's order
    tokenizer: Path | None  # the folder whose tokenizer the result gets
    added: Mapping[str, tuple[int, Path]] = {}  # tokens on top of it: their id and their home
    rows: int | None = None  # if the tables were rebuilt

    def ids_of(self, tokens: Sequence[str]) -> dict[str, int]:
        """Map those of these tokens that the result has to their ids."""
        found = find_tokens(self.tokenizer, tokens) if self.tokenizer and tokens else {}
        return found | {token: self.added[token][0] for token in tokens if token in self.added}


def align(recipe: Recipe, inputs: Mapping[Model, Input], warn: Warn) -> Alignment:
    """Choose the result's vocabulary, and reorder each model's token rows to match it."""
    choice = recipe.tokenizer
    owner = inputs[choice.source if choice and choice.source else recipe.primary]
    home = owner.tokenizer or next(filter(None, (e.tokenizer for e in inputs.values())), None)
    sizes = {m: e.shape[0] for m, entry in inputs.items() if (e := input_embedding(entry.infos))}
    if home and not choice:
        others = {entry.tokenizer for entry in inputs.values() if entry.tokenizer} - {home}
        highest, agree = compare_tokenizers(home, others)
        if highest >= sizes.get(owner.model, highest + 1):
            # Not an error: BART is published with this flaw, and merging makes it no worse.
            warn(
                f"The tokenizer in {home} has ids up to {highest}, but the embedding has only "
                f"{sizes[owner.model]} rows. To add the others, set tokenizer_source to base."
            )
    if not choice and len(set(sizes.values())) <= 1 and (not home or agree):
        return Alignment(inputs, home)

    vocabularies = read_vocabularies(inputs, sizes, owner)
    tokens = vocabularies[owner.model]
    added: dict[str, tuple[int, Path]] = {}
    assert home
    if not choice:
        _warn_of_dropped(vocabularies, owner.model, warn)
        size = rows = sizes[owner.model]
    else:
        tokens, added = _extended(
            home, () if choice.source else vocabularies.values(), choice.rules
        )
        size = int(tokens.ids.max()) + 1
        rows = -(-size // choice.pad_to) * choice.pad_to

    models = list(inputs)
    own = np.array([_own_rows(tokens, vocabularies[m], size, sizes[m]) for m in models])
    rules = {
        tokens.id_of(token): (_rule_picks(token, rule, models, vocabularies, sizes), rule.force)
        for token, rule in (choice.rules if choice else {}).items()
    }
    base = models.index(recipe.primary) if recipe.slices[0].base else None
    picks = [_picks(own, index, base, rules) for index in range(len(models))]
    unknown = (picks[0] == ABSENT).all(axis=0)
    unknown[list(rules)] = False
    if lost := tokens.where(unknown[tokens.ids]):
        warn(
            f"No model has a row for {plural(len(lost), 'token')} of {home}, {_such_as(lost)}, "
            "so the result has zeros there. To choose a source, use 'tokenizer: tokens:'."
        )
    entries = list(inputs.values())
    aligned = {
        entry.model: _aligned(entry, entries, sizes[entry.model], picks[index], rows)
        for index, entry in enumerate(entries)
    }
    return Alignment(aligned, home, added, rows)


def _extended(
    home: Path, donors: Iterable[Vocabulary], named: Iterable[str]
) -> tuple[Vocabulary, dict[str, tuple[int, Path]]]:
    """Return the tokens of `home`, followed by the donors' and the named ones that it lacks."""
    if not (tokens := Vocabulary.read(home)):
        raise UserError(f"The tokenizer in {home} cannot be read. Choose another source.")
    added: dict[str, tuple[int, Path]] = {}

    def add(texts: list[str], folder: Path) -> Vocabulary:
        new = {token: index for index, token in enumerate(texts, int(tokens.ids.max()) + 1)}
        added.update((token, (index, folder)) for token, index in new.items())
        return tokens.plus([new])

    for donor in donors:
        tokens = add(donor.without(tokens).texts(), donor.folder)
    return add([token for token in named if tokens.id_of(token) == ABSENT], home), added


def _warn_of_dropped(vocabularies: Mapping[Model, Vocabulary], owner: Model, warn: Warn) -> None:
    for model, vocabulary in vocabularies.items():
        if extra := vocabulary.without(vocabularies[owner]):
            warn(
                f"The result has the vocabulary of {owner}, without {plural(len(extra), 'token')} "
                f"of {model}, {_such_as(extra)}. To keep them, set tokenizer_source to union."
            )


def _such_as(tokens: Vocabulary) -> str:
    return f"such as {tokens.texts(1)[0]!r}"


def _own_rows(tokens: Vocabulary, vocabulary: Vocabulary, size: int, have: int) -> Array:
    """Return the model's row for each output row's token. Unused rows match by position."""
    unused = np.ones(max(size, have), bool)
    unused[vocabulary.ids] = False
    unused[have:] = False
    rows = np.where(unused[:size], np.arange(size), ABSENT).astype(np.int32)
    rows[tokens.ids] = vocabulary.find(tokens.keys)
    return rows


def _rule_picks(
    token: str,
    rule: TokenRule,
    models: list[Model],
    vocabularies: Mapping[Model, Vocabulary],
    sizes: Mapping[Model, int],
) -> Array:
    picks = np.full(len(models), ABSENT)
    if rule.model:
        theirs = rule.token
        row = theirs if isinstance(theirs, int) else vocabularies[rule.model].id_of(theirs)
        if row == ABSENT or row >= sizes[rule.model]:
            raise UserError(
                f"{rule.model} has no token {theirs!r}, the source given for {token!r}."
            )
        picks[models.index(rule.model)] = row
    return picks


def _picks(
    own: Array, index: int, base: int | None, rules: Mapping[int, tuple[Array, bool]]
) -> Array:
    """Choose each token's rows: the model's own, or else the base's, or else all that exist."""
    picks = own.copy()
    for preferred in [index] if base is None else [base, index]:
        present = own[preferred] != ABSENT
        picks[:, present] = ABSENT
        picks[preferred, present] = own[preferred, present]
    for row, (chosen, force) in rules.items():
        if force or own[index, row] == ABSENT:
            picks[:, row] = chosen
    return picks


def _aligned(entry: Input, entries: list[Input], have: int, picks: Array, rows: int) -> Input:
    tensors, embedding = dict(entry.tensors), input_embedding(entry.infos)
    assert embedding
    for name, stored in entry.tensors.items():
        shape = stored.info.shape
        # Where the vocabulary is as large as the hidden size, only the name can tell.
        by_token = name == embedding.name or _HEAD.search(name) or have != embedding.row_size
        is_inner = "/" in name or not is_language(entry.module_of(name)) or bool(place(name))
        if _DRAFT_TABLE.search(name):
            by_token, is_inner = True, False
        if is_inner or have not in shape or not by_token or re.search("pos|wpe", name):
            continue
        widths = {other.tensors[name].info.shape[1:] for other in entries if name in other.tensors}
        if shape[0] == have and len(widths) > 1:
            raise UserError(
                f"The rows of {name} differ in width between the models. "
                "Merge models of one architecture and size."
            )
        if shape[0] != have and stored.info.size != have:
            raise UserError(
                f"The tokens of {name} in {entry.model} cannot be put in another order."
            )
        flat = shape[0] != have  # BART's bias is one row with a value per token
        tables = [other.tensors.get(name) for other in entries]
        reader = AlignedRows(tables, picks, stored.info.size // have)
        resized = (*shape[:-1], rows) if flat else (rows, *shape[1:])
        tensors[name] = StoredTensor(stored.info._replace(shape=resized), reader.read)
    return replace(entry, tensors=tensors)
