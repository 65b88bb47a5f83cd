"""The rows of a data set that the `datasets` library holds: a saved one, or one on the Hub."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any

from gpudeck.backends.data.arrow_rows import BATCH, rows_in
from gpudeck.backends.data.files import Row
from gpudeck.backends.data.source import DataSource
from gpudeck.backends.data.splits import choose_split
from gpudeck.backends.protocol.hub_retries import passing_fault, with_retries
from gpudeck.common.errors import UserError


def hosted_rows(source: DataSource) -> Iterator[Row]:
    """Yield the rows of the wanted split as they are stored.

    The library's own decoding would need FFmpeg for audio, and would round numbers in JSON.
    """
    batches = open_hosted(source).with_format("arrow").iter(BATCH)
    for number, values in enumerate(rows_in(batches), 1):
        yield Row(f"{source.name}, row {number}", values, source.name)


def open_hosted(source: DataSource) -> Any:
    """Return the wanted split, as a `Dataset` or, if it is streamed, an `IterableDataset`."""
    import datasets

    name, _, revision = source.name.partition("@")
    if source.config and os.path.isdir(source.name):
        raise UserError(f"{source.name} holds one data set, so leave out --dataset-config.")
    try:
        if os.path.isdir(source.name):
            loaded = datasets.load_from_disk(source.name)
        else:
            how = {"revision": revision or None, "streaming": source.streamed}
            loaded = with_retries(lambda: datasets.load_dataset(name, source.config, **how))
    except Exception as error:  # the Hub client's errors have no common base class
        reason = passing_fault(error) or str(error).strip().partition("\n")[0]
        raise UserError(
            f"Cannot load the data set {source.name}: {reason}", cause="missing_file"
        ) from None
    split = choose_split(source, list(loaded) if isinstance(loaded, dict) else ())
    return loaded if split is None else loaded[split]
