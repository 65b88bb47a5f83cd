import gguf
import numpy as np
import pytest

from gpudeck.backends.export.gguf.header import Header
from gpudeck.common.errors import UserError
from tests.support.llama_cpp import read_gguf

WEIGHTS = np.arange(300, dtype=np.float32).reshape(3, 100)


@pytest.fixture
def file(tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "m.gguf", "llama")
    writer.add_custom_alignment(64)
    writer.add_string("note", "n" * 200)
    writer.add_uint64("wide", 1 << 40)
    writer.add_array("words", ["é", ""])
    writer.add_tensor("a", WEIGHTS)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return tmp_path / "m.gguf"


@pytest.mark.parametrize("length", [0, 200, 2000])
def test_amending_moves_the_data_and_keeps_all_else(length, file, monkeypatch):
    monkeypatch.setattr("gpudeck.backends.export.gguf.header._CHUNK", 250)
    new = {"note": "x" * length, "less": -1, "on": True, "half": 0.5, "ids": [1, 2]}
    Header(file).amend(new)
    fields, tensors = read_gguf(file)
    wanted = {**new, "wide": 1 << 40, "words": ["é", ""]}
    assert wanted.items() <= fields.items() and wanted.items() <= dict(Header(file)).items()
    np.testing.assert_array_equal(tensors["a"].data, WEIGHTS)


@pytest.mark.parametrize("kept", [0, 3, 30, 200])
def test_a_file_that_is_cut_short_is_named(kept, file):
    file.write_bytes(file.read_bytes()[:kept])
    with pytest.raises(UserError, match=r"m\.gguf is not a valid GGUF"):
        Header(file)
