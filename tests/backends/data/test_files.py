import bz2
import gzip
import json
import lzma

import pytest

from gpudeck.backends.data.examples import read_examples
from gpudeck.backends.data.source import DataSource
from gpudeck.common.errors import UserError

ROWS = [{"prompt": "007", "completion": "NA"}, {"prompt": "é", "completion": "b"}]
LINES = "".join(json.dumps(row) + "\n" for row in ROWS).encode()


def read(path):
    return [found.example for found in read_examples(DataSource(str(path)))]


def zstd(content):
    import pyarrow

    return pyarrow.compress(content, "zstd", asbytes=True)


PACKERS = {"gz": gzip.compress, "BZ2": bz2.compress, "xz": lzma.compress, "zst": zstd}


@pytest.mark.parametrize("ending", PACKERS)
def test_a_compressed_file_reads_like_a_plain_one(tmp_path, ending):
    table = "prompt,completion\n007,NA\né,b\n".encode("utf-16")
    for name, content in (("jsonl", LINES), ("json", json.dumps(ROWS).encode()), ("csv", table)):
        (path := tmp_path / f"a.{name}.{ending}").write_bytes(PACKERS[ending](content))
        assert read(path) == ROWS
    path.write_bytes(path.read_bytes()[:-6])
    with pytest.raises(UserError, match="damaged or cut short"):
        read(path)


@pytest.mark.parametrize("layout", ["new_file", "new_stream"])
def test_an_arrow_file_is_read_in_either_layout(tmp_path, layout):
    import pyarrow

    table = pyarrow.Table.from_pylist(ROWS)
    with getattr(pyarrow.ipc, layout)(str(tmp_path / "a.arrow"), table.schema) as writer:
        writer.write_table(table)
    assert read(tmp_path / "a.arrow") == ROWS


def test_a_json_array_is_read_in_pieces_with_its_lines_counted(tmp_path):
    rows = [{"text": f"{n} " + "x" * size} for n, size in enumerate([9, 3_000_000, *[700] * 4000])]
    (path := tmp_path / "a.json").write_text(json.dumps(rows, indent=1))
    found = list(read_examples(DataSource(str(path))))
    assert [each.example for each in found] == rows
    assert found[-1].place == f"{path}:{3 * len(rows) - 1}"
    path.write_text(path.read_text().replace('"4000 ', "4000 "))
    with pytest.raises(UserError, match=rf"a.json:{3 * 4000 + 3}: this is not valid JSON"):
        read(path)


@pytest.mark.parametrize(
    ("body", "cells"),
    [
        ('a\t"b\nc\td"\n', [("a", '"b'), ("c", 'd"')]),
        ('"a\tb\nc\td\ne"\tf\n', [('"a', "b"), ("c", "d"), ('e"', "f")]),
        (
            'a\t"Yes," he said\nc\t5" nail\ne\t"f\n',
            [("a", '"Yes," he said'), ("c", '5" nail'), ("e", '"f')],
        ),
        ('a\t"b\n""c"""\n"d\ne"\tf\n', [("a", 'b\n"c"'), ("d\ne", "f")]),
    ],
    ids=["lone quotes", "in the first cell", "speech", "as a spreadsheet quotes"],
)
def test_a_quote_in_a_tsv_file_joins_no_rows(tmp_path, body, cells):
    (tmp_path / "a.tsv").write_text("prompt\tcompletion\n" + body)
    assert [tuple(row.values()) for row in read(tmp_path / "a.tsv")] == cells
