"""Shows what a run would train on, from the first rows of its data and without its weights."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from gpudeck.backends.data.examples import LocatedExample
from gpudeck.backends.data.values import strings_in
from gpudeck.backends.inference.loading import model_folders
from gpudeck.backends.inference.speech import read_clips, transcript_check
from gpudeck.backends.train.mixtures import Part
from gpudeck.backends.train.options import Options
from gpudeck.backends.train.preparation.data_report import (
    SHOWN_EXAMPLES,
    DataReport,
    shown_examples,
)
from gpudeck.backends.train.preparation.making import speech_rows, text_rows, with_fitting_loss
from gpudeck.backends.train.preparation.row_maker import Row, RowMaker
from gpudeck.backends.train.preparation.text_setup import Encoding, encoding_of, training_tokenizer
from gpudeck.common.errors import UserError

# The sample ends at whichever of these it reaches first.
SAMPLE_ROWS = 2000
SAMPLE_TEXT = 1 << 19  # characters


class _Sample:
    """The first rows of the data to train on, or to evaluate on."""

    def __init__(
        self, options: Options, folders: list[Path], tokenizer: Any, encoding: Encoding
    ) -> None:
        self._options, self._folders = options, folders
        self._tokenizer, self._encoding = tokenizer, encoding
        self.report, self.is_partial = DataReport(), False
        self.rows: list[Row] = []

    def read(self, parts: list[Part], limit: int | None) -> dict[str, Any]:
        """Read an equal share of the sample from each part, and return the facts."""
        for part in parts:
            with_fitting_loss(partial(self._add, part, limit, len(parts)), self._encoding)
        facts = self.report.facts((part.source.name for part in parts), self._encoding.max_length)
        return facts | {"sample": self.is_partial}

    def _add(self, part: Part, limit: int | None, among: int, encoding: Encoding) -> None:
        """Add a part's share, or nothing if reading it raises."""
        report = DataReport()
        source, most, size = replace(part.source, streamed=True), SAMPLE_ROWS // among, 0

        def enough(found: LocatedExample) -> bool:
            nonlocal size
            size += sum(map(len, strings_in(found.example)))
            is_full = report.rows >= most or size * among >= SAMPLE_TEXT
            stops = is_full and report.used >= SHOWN_EXAMPLES
            self.is_partial |= stops
            return stops

        if encoding.method == "asr":
            check = transcript_check(self._folders, self._options)
            rows = list(speech_rows(read_clips(source, min(limit or most, most), check, report)))
            self.is_partial |= report.used == most
        else:
            maker = RowMaker(self._tokenizer, encoding)
            rows = list(text_rows(source, limit, maker, report, enough=enough))
        self.rows += rows
        self.report.add(report)


def preview(options: Options) -> dict[str, Any]:
    """Return the facts under `data` and `eval_data`, or under `no_data` why there are none."""
    given = options.arguments()
    try:
        return _preview(options, given, model_folders(options.model_name, weights=False))
    except UserError as error:
        if error.cause != "missing_file":
            raise
        return {"no_data": str(error)}  # as on a login node with no network


def _preview(options: Options, given: Mapping[str, Any], folders: list[Path]) -> dict[str, Any]:
    tokenizer = training_tokenizer(options, given, folders)

    def sample(*, held_out: bool) -> _Sample:
        encoding = encoding_of(options, given, folders, held_out=held_out)
        return _Sample(options, folders, tokenizer, encoding)

    train = sample(held_out=False)
    about = train.read(options.train_parts(), options.max_train_samples)
    options.confirm_task(train.report)
    facts = {"data": about | shown_examples(train.rows[:SHOWN_EXAMPLES], tokenizer)}
    if parts := options.eval_parts():
        held_out = sample(held_out=True)
        facts["eval_data"] = held_out.read(parts, options.max_eval_samples)
        trained = {row["key"] for row in train.rows}
        shared = [row for row in held_out.rows if row["key"] in trained]
        first = shown_examples(shared[:1], tokenizer)["examples"]
        facts["data"]["overlap"] = {"rows": len(shared), "of": len(held_out.rows), "first": first}
    return facts
