"""Builds the tables to train and to evaluate on, as Arrow files that are no burden on memory."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from datasets import Dataset, concatenate_datasets

from gpudeck.backends import data
from gpudeck.backends.data.digests import content_digest
from gpudeck.backends.data.source import DataSource
from gpudeck.backends.inference.speech import read_clips, transcript_check
from gpudeck.backends.train.mixtures import Part, rows_to_draw
from gpudeck.backends.train.options import Options
from gpudeck.backends.train.preparation.data_report import (
    SHOWN_EXAMPLES,
    DataReport,
    shown_examples,
)
from gpudeck.backends.train.preparation.making import speech_rows, text_rows, with_fitting_loss
from gpudeck.backends.train.preparation.row_maker import Row, RowMaker
from gpudeck.backends.train.preparation.text_setup import Encoding, encoding_of, training_tokenizer
from gpudeck.backends.train.preparation.token_cache import cached_table, shared_folder
from gpudeck.common.errors import UserError
from gpudeck.common.units import plural

_TOKENIZER_FILES = ("*token*", "vocab*", "merges.txt", "*.model", "*.jinja", "tekken.json")


class PreparedData(NamedTuple):
    """A run's tables, with the tokenizer that made them and the facts about them."""

    train: Any
    held_out: Any  # None if there is nothing to evaluate on
    tokenizer: Any
    max_length: int | None
    is_chat: bool
    facts: dict[str, Any]  # `data`, and `eval_data` if that has a source of its own


def prepare(
    options: Options, given: Mapping[str, Any], folders: list[Path], scratch: Path, seed: int
) -> PreparedData:
    """Return the run's tables. What the trainer derives from them goes in `scratch`."""
    tokenizer = training_tokenizer(options, given, folders)
    builder = _TableBuilder(options, given, folders, scratch, tokenizer)
    encoding = encoding_of(options, given, folders)
    train, report, about = builder.mixed(
        options.train_parts(), options.max_train_samples, encoding, seed
    )
    options.confirm_task(report)
    about |= shown_examples(map(train.__getitem__, range(len(train))[:SHOWN_EXAMPLES]), tokenizer)
    facts, held_out = {"data": about}, None
    if parts := options.eval_parts():
        for_scores = encoding_of(options, given, folders, held_out=True)
        held_out, _, facts["eval_data"] = builder.mixed(
            parts, options.max_eval_samples, for_scores, seed
        )
    elif options.evaluates:
        train, held_out = _hold_out(train, options, seed)
        about["held_out"] = len(held_out)
    if held_out is not None:
        shared = np.flatnonzero(np.isin(_keys(held_out), _keys(train)))
        first = shown_examples(map(held_out.__getitem__, shared[:1].tolist()), tokenizer)
        about["overlap"] = {"rows": len(shared), "of": len(held_out), "first": first["examples"]}
        held_out = held_out.remove_columns("key")
    train = train.remove_columns("key")
    return PreparedData(train, held_out, tokenizer, encoding.max_length, report.is_chat, facts)


class _TableBuilder:
    """Builds the tables of one run."""

    def __init__(
        self,
        options: Options,
        given: Mapping[str, Any],
        folders: list[Path],
        scratch: Path,
        tokenizer: Any,
    ) -> None:
        self._options, self._folders, self._scratch = options, folders, scratch
        self._tokenizer, self._processes = tokenizer, given.get("dataset_num_proc") or 1

    def mixed(
        self, parts: list[Part], limit: int | None, encoding: Encoding, seed: int
    ) -> tuple[Any, DataReport, dict[str, Any]]:
        """Return the table that these parts make, its report, and that as facts."""
        each = limit if len(parts) == 1 else None
        built = [
            with_fitting_loss(partial(self._table, part.source, each), encoding) for part in parts
        ]
        report, tables = DataReport(), []
        counts = rows_to_draw(parts, [len(table) for table, _, _ in built])
        for part, (table, own, _), count in zip(parts, built, counts, strict=True):
            report.add(own)
            if count < len(table):
                drawn = table.shuffle(seed, keep_in_memory=True) if part.weight else table
                table = drawn.select(range(count), keep_in_memory=True)
            tables += [table] if count else []
        if not tables:
            raise UserError("The mixture's weights leave no row to train on.", key="datasets")
        whole = concatenate_datasets(tables) if len(tables) > 1 else tables[0]
        if limit and limit < len(whole):
            whole = whole.shuffle(seed, keep_in_memory=True).select(
                range(limit), keep_in_memory=True
            )
        if left_out := report.used - len(whole):
            report.dropped["not drawn for the mixture"] = left_out
        facts = report.facts((part.source.name for part in parts), encoding.max_length)
        return whole, report, facts | {"reused": all(reused for _, _, reused in built)}

    def _table(
        self, source: DataSource, limit: int | None, encoding: Encoding
    ) -> tuple[Any, DataReport, bool]:
        is_speech = encoding.method == "asr"
        content = "" if is_speech else content_digest(source)

        def rows(report: DataReport) -> Iterator[Row]:
            if is_speech:
                check = transcript_check(self._folders, self._options)
                yield from speech_rows(read_clips(source, limit, check, report))
                return
            maker = RowMaker(self._tokenizer, encoding)
            yield from text_rows(source, limit, maker, report, processes=self._processes)
            if content_digest(source) != content:
                raise UserError(f"{source.name} changed while it was read. Try again.")

        key = _digest(source, limit, encoding, content, "" if is_speech else self._what_encodes())
        # Clips are not copied, so their table is cheap and would not notice that they changed.
        folder = self._scratch if is_speech else shared_folder() or self._scratch
        path, report, reused = cached_table(folder, key, rows)
        # The library writes what it derives from a table beside it, which must not be the cache.
        with suppress(FileExistsError):
            (self._scratch / path.name).symlink_to(path)
        return Dataset.from_file(str(self._scratch / path.name)), report, reused and not is_speech

    def _what_encodes(self) -> str:
        """Return a digest of the tokenizer, and of the code that uses it."""
        tokenizer = self._tokenizer
        home = Path(tokenizer.name_or_path)
        files = {path for pattern in _TOKENIZER_FILES for path in home.glob(pattern)}
        files |= {*Path(data.__file__).parent.glob("*.py"), *Path(__file__).parent.glob("*.py")}
        contents = [_digest(path.read_bytes()) for path in sorted(files) if path.is_file()]
        changes = tokenizer.chat_template, tokenizer.eos_token, tokenizer.get_added_vocab()
        libraries = [version(name) for name in ("transformers", "tokenizers", "trl")]
        return _digest(type(tokenizer).__name__, contents, changes, libraries)


def _hold_out(table: Any, options: Options, seed: int) -> tuple[Any, Any]:
    count = options.eval_rows or max(1, round(len(table) * options.eval_fraction))
    if count >= len(table):
        raise UserError(
            f"The data has {plural(len(table), 'row')}, which is too few to hold out {count:,}.",
            key="eval_rows" if options.eval_rows else "eval_fraction",
        )
    order = np.random.default_rng(seed).permutation(len(table))
    train, held_out = order[count:], order[:count][: options.max_eval_samples]
    return table.select(train, keep_in_memory=True), table.select(held_out, keep_in_memory=True)


def _keys(table: Any) -> Any:
    return table.select_columns("key").with_format("arrow")[:]["key"].to_numpy()


def _digest(*parts: object) -> str:
    hashed = hashlib.sha256()
    for part in parts:
        hashed.update(part if isinstance(part, bytes) else os.fsencode(ascii(part)))
    return hashed.hexdigest()[:32]
