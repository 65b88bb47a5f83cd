"""A safetensors header is read as the format's own library reads it, or refused by name."""

import json
import random
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import load, save

from gpudeck.backends.protocol.backend import options_class
from gpudeck.backends.weights.checkpoint import open_checkpoint, open_file
from gpudeck.backends.weights.dtypes import FLOAT32, cast
from gpudeck.backends.weights.safetensors_file import SafetensorsFile
from gpudeck.common.errors import UserError
from tests.support.mutations import mutated

TENSORS = {"a": np.arange(6, dtype="f2").reshape(2, 3), "b": np.arange(3, dtype="i4")}


def test_a_header_is_taken_only_if_the_library_reads_the_same_tensors(tmp_path):
    whole, path, taken = save(TENSORS), tmp_path / "model.safetensors", 0
    end = 8 + int.from_bytes(whole[:8], "little")
    for seed in range(2000):
        header = json.dumps(mutated(json.loads(whole[8:end]), random.Random(seed))).encode()
        path.write_bytes(len(header).to_bytes(8, "little") + header + whole[end:])
        try:
            file = SafetensorsFile(path)
        except UserError:
            continue
        expected = load(path.read_bytes())
        assert file.tensors.keys() == expected.keys(), header
        for name, info in file.tensors.items():
            assert info.shape == expected[name].shape, header
            assert file.read(name, 0, info.size).tobytes() == expected[name].tobytes(), header
        taken += 1
    assert 0 < taken < 2000


def reads_whole_or_is_refused(path, data):
    path.write_bytes(data)
    try:
        file = open_file(path)
    except UserError as error:
        assert str(path) in str(error)
    else:
        read = sum(file.read(name, 0, info.size).nbytes for name, info in file.tensors.items())
        assert read == len(data) - 8 - int.from_bytes(data[:8], "little")


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=5,
)
NUMBERS = st.lists(st.sampled_from([0, 1, 2, 4, 8, -1, 1 << 40, 1 << 64]), max_size=3)
ENTRY = st.fixed_dictionaries(
    {
        "dtype": st.sampled_from(["F32", "BF16", "U8", "F8_E4M3"]) | JSON,
        "shape": NUMBERS | JSON,
        "data_offsets": st.just([0, 8]) | NUMBERS | JSON,
    }
)


@settings(max_examples=200)
@given(st.dictionaries(st.text(max_size=3), ENTRY | JSON, max_size=2) | JSON)
def test_any_header_reads_whole_or_is_refused(tmp_path_factory, header):
    text = json.dumps(header).encode()
    data = len(text).to_bytes(8, "little") + text + bytes(8)
    reads_whole_or_is_refused(tmp_path_factory.getbasetemp() / "fuzzed.safetensors", data)


def test_any_one_damaged_byte_reads_whole_or_is_refused(tmp_path):
    whole = save({"a": np.ones((2, 3), np.float16), "b": np.ones(1, np.int64)})
    for index in range(len(whole)):
        for byte in b'\x00\xff9"[-':
            damaged = whole[:index] + bytes([byte]) + whole[index + 1 :]
            reads_whole_or_is_refused(tmp_path / "damaged.safetensors", damaged)


def test_deep_nesting_in_a_header_is_refused(tmp_path):
    (tmp_path / "model.safetensors").write_bytes((10**6).to_bytes(8, "little") + b"[" * 10**6)
    with pytest.raises(UserError, match="not a JSON object"):
        open_checkpoint(tmp_path)


def write_one_tensor(folder, dtype, count, data):
    entry = {"dtype": dtype, "shape": [count], "data_offsets": [0, len(data)]}
    header = json.dumps({"a": entry}).encode()
    path = folder / "model.safetensors"
    path.write_bytes(len(header).to_bytes(8, "little") + header + data)
    return path


def test_bfloat16_is_read_though_numpy_lacks_it(tmp_path):
    file = SafetensorsFile(write_one_tensor(tmp_path, "BF16", 2, b"\x80\x3f\x00\xc0"))
    assert cast(file.read("a", 0, 2), FLOAT32).tolist() == [1, -2]


@pytest.mark.parametrize("dtype", ["F8_E4M3", "F8_E5M2", "F8_NEWER"])
def test_fp8_is_refused_as_quantised_whether_or_not_the_library_knows_it(tmp_path, dtype):
    with pytest.raises(UserError, match=f"model.safetensors is quantised .*{dtype}.* Use the"):
        SafetensorsFile(write_one_tensor(tmp_path, dtype, 2, bytes(2)))


def test_a_header_cannot_put_control_characters_in_a_message(tmp_path):
    with pytest.raises(UserError, match="Download or copy it again") as caught:
        SafetensorsFile(write_one_tensor(tmp_path, "\x1b[2J" * 500, 2, bytes(2)))
    assert str(caught.value).isprintable() and len(str(caught.value)) < 600


def test_a_file_too_large_for_the_address_space_is_named_with_the_fix(tmp_path):
    with open(path := tmp_path / "model.safetensors", "wb") as file:
        file.truncate(8 << 30)
    code = (
        "import pathlib, resource, sys;"
        "from gpudeck.backends.weights.safetensors_file import SafetensorsFile;"
        "resource.setrlimit(resource.RLIMIT_AS, (8 << 30, 8 << 30));"
        "SafetensorsFile(pathlib.Path(sys.argv[1]))"
    )
    done = subprocess.run([sys.executable, "-c", code, path], capture_output=True, text=True)
    message = done.stderr.splitlines()[-1]
    assert f"UserError: Cannot map {path}" in message and "ulimit -v" in message


@pytest.mark.parametrize("kind", ["merge", "export"])
def test_a_jobs_own_environment_is_asked_for_the_library(kind):
    assert options_class(kind)().requirements()["safetensors"] == ""
