"""Reads rows from Arrow's tables: Parquet and Arrow files, and those of the `datasets` library."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from gpudeck.common.errors import UserError
from gpudeck.common.files import explain_read_errors, open_regular

BATCH = 256


def rows_in(batches: Iterable[Any]) -> Iterator[dict[str, Any]]:
    """Yield the rows of Arrow's batches as they were before they became a table.

    A table gives every nested object the keys of all others, as nulls, so those are left out.
    """
    from pyarrow import types  # type: ignore[import-untyped]

    for batch in batches:
        nested = [field.name for field in batch.schema if types.is_nested(field.type)]
        for start in range(0, batch.num_rows, BATCH):
            for row in batch.slice(start, BATCH).to_pylist(maps_as_pydicts="lossy"):
                yield row | {name: _without_nulls(row[name]) for name in nested}


def parquet_rows(path: str) -> Iterator[dict[str, Any]]:
    from pyarrow import ArrowException, parquet

    with explain_read_errors(path):
        open_regular(path).close()  # Arrow would wait on a pipe
    try:
        file = parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False)
        yield from rows_in(file.iter_batches(batch_size=BATCH))
    except (ArrowException, OSError) as error:
        raise UserError(f"{path}: this is not a whole Parquet file ({error})") from None


def arrow_rows(path: str) -> Iterator[dict[str, Any]]:
    """Yield the rows of an Arrow file, in either of its two layouts."""
    from pyarrow import ArrowException, ipc, memory_map

    with explain_read_errors(path), open_regular(path) as file:
        has_index = file.read(6) == b"ARROW1"
    try:
        with memory_map(path) as mapped:
            if has_index:
                reader = ipc.open_file(mapped)
                yield from rows_in(map(reader.get_batch, range(reader.num_record_batches)))
            else:
                yield from rows_in(ipc.open_stream(mapped))
    except (ArrowException, OSError) as error:
        raise UserError(f"{path}: this is not a whole Arrow file ({error})") from None


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value
