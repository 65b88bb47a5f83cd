"""Describes which data to read, and declares the options with which a user says so."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from gpudeck.common.options import flag, option, text

ROLES = ("text", "prompt", "completion", "messages", "chosen", "rejected", "label", "audio")


@dataclass(frozen=True)
class DataSource:
    """A data set to read, with the split, the task and the columns that are wanted of it."""

    name: str  # a file, a folder, or a Hub id with an optional @revision
    splits: tuple[str, ...] = ("train",)  # the first that exists is read
    task: str = "lm"  # a key of `SHAPES`: it decides which shapes of row are wanted
    config: str | None = None  # one of several data sets in a repository or folder
    columns: Mapping[str, str] = field(default_factory=dict)  # by role
    # Whether the data must have the split. If not, data that has no splits is read whole.
    strict: bool = False
    skip_bad_rows: bool = False
    ignored: tuple[str, ...] = ()  # columns to treat as absent
    kept: tuple[str, ...] = ()  # if any are named, all others are treated as absent
    streamed: bool = False  # whether to fetch from the Hub only the rows that are read


@dataclass(frozen=True, kw_only=True)
class DataOptions:
    """The options that name a data set's columns, for each backend that reads data."""

    dataset_config: str | None = option(
        text,
        "Which of the data sets in a Hub repository or folder",
        aliases=("dataset_config_name",),
    )
    text_column: str | None = option(
        text,
        "The column of plain text, or of transcripts",
        aliases=("dataset_text_field", "text_column_name"),
        completer="column",
    )
    prompt_column: str | None = option(text, "The column of prompts", completer="column")
    completion_column: str | None = option(text, "The column of completions", completer="column")
    messages_column: str | None = option(text, "The column of chat messages", completer="column")
    chosen_column: str | None = option(text, "The column of preferred answers", completer="column")
    rejected_column: str | None = option(text, "The column of rejected answers", completer="column")
    label_column: str | None = option(
        text, "The column that marks answers as good or bad", completer="column"
    )
    audio_column: str | None = option(
        text, "The column of audio", aliases=("audio_column_name",), completer="column"
    )
    ignore_columns: tuple[str, ...] = option(
        text, "Columns to treat as absent", metavar="NAMES", repeat=True, completer="column"
    )
    skip_bad_rows: bool = option(flag, "Leave out rows that cannot be used, and count them", False)

    def source(
        self, name: str, splits: tuple[str, ...], task: str, *, strict: bool = False
    ) -> DataSource:
        columns = {role: column for role in ROLES if (column := getattr(self, f"{role}_column"))}
        ignored = tuple(name for names in self.ignore_columns for name in names.split(",") if name)
        config, skips = self.dataset_config, self.skip_bad_rows
        return DataSource(name, splits, task, config, columns, strict, skips, ignored)
