"""The rows of a data set that the `datasets` library holds: a saved one, or one on the Hub."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any

from gpudeck.backends.data.files import Row
from gpudeck.backends.data.folders import choose_split
from gpudeck.backends.data.source import DataSource
from gpudeck.common.errors import UserError


def hosted_rows(source: DataSource) -> Iterator[Row]:
    """Yield the rows of the wanted split, with any audio left undecoded."""
    from datasets import Audio

    dataset = open_hosted(source)
    for name, feature in dataset.features.items():
        if isinstance(feature, Audio):  # decoding there would need FFmpeg
            dataset = dataset.cast_column(name, Audio(decode=False))
    for number, values in enumerate(dataset, 1):
        yield Row(f"{source.name}, row {number}", values, source.name)


def open_hosted(source: DataSource) -> Any:
    """Return the wanted split, as a `Dataset`."""
    import datasets

    name, _, revision = source.name.partition("@")
    try:
        if os.path.isdir(source.name):
            loaded = datasets.load_from_disk(source.name)
        else:
            sliced = source.splits[0] if {"[", "+"} & set(source.splits[0]) else None
            loaded = datasets.load_dataset(
                name, source.config, split=sliced, revision=revision or None
            )
            if sliced:
                return loaded
    except (OSError, ValueError, RuntimeError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise UserError(
            f"Cannot load the data set {source.name}: {reason}", cause="missing_file"
        ) from None
    split = choose_split(source, list(loaded) if isinstance(loaded, dict) else ())
    return loaded if split is None else loaded[split]
