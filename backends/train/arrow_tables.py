"""A run's examples as Arrow tables on disk, so that their size is no burden on memory."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from datasets import Dataset, Features, Json, List, Value
from datasets.exceptions import DatasetGenerationError

from gpudeck.backends.data.examples import read_examples
from gpudeck.backends.data.shapes import Example
from gpudeck.backends.data.source import DataSource
from gpudeck.backends.inference.loading import model_folders
from gpudeck.backends.inference.speech import read_clips, transcript_check
from gpudeck.backends.train.options import Options
from gpudeck.backends.train.reporting import say
from gpudeck.common.errors import UserError
from gpudeck.common.units import plural


def load_tables(options: Options, scratch: str, seed: int) -> tuple[Any, Any]:
    """Return a table to train on, and one to evaluate on or None. Their files go in `scratch`."""
    read: Callable[..., Any] = read_examples
    if options.task == "asr":
        check = transcript_check(model_folders(options.model_name), options)
        read = partial(read_clips, check_transcript=check)
    train = _table(read, options.train_source(), options.max_train_samples, f"{scratch}/train")
    if source := options.eval_source():
        return train, _table(read, source, options.max_eval_samples, f"{scratch}/eval")
    if not options.eval_fraction:
        return train, None
    held_out = max(1, round(len(train) * options.eval_fraction))
    if held_out >= len(train):
        raise UserError(f"{options.dataset} has too few rows to hold any out.", key="eval_fraction")
    parts = train.train_test_split(test_size=held_out, seed=seed)
    return parts["train"], parts["test"].take(min(held_out, options.max_eval_samples or held_out))


def _table(read: Callable[..., Any], source: DataSource, limit: int | None, folder: str) -> Any:
    def rows() -> Iterator[Example]:
        for _, example, _ in read(source, limit):
            yield {"tools": None, **example} if "messages" in example else example

    features = Features({role: _feature(value) for role, value in next(rows()).items()})
    try:
        table = Dataset.from_generator(
            rows, features, cache_dir=folder, fingerprint=os.path.basename(folder)
        )
    except DatasetGenerationError as error:
        if isinstance(error.__cause__, UserError):
            raise error.__cause__ from None
        raise
    columns = next(read(source, limit)).columns.items()
    named = ", ".join(name if name == role else f"{name} as {role}" for role, name in columns)
    say(f"Read {plural(len(table), 'example')} from {source.name}: {named}.")
    return table


def _feature(value: object) -> Any:
    if isinstance(value, dict):
        return {"path": Value("string"), "bytes": Value("large_binary")}
    # Turns are kept as JSON, since some have keys, such as tool calls, that others lack.
    return List(Json()) if isinstance(value, list) else Value("large_string")
