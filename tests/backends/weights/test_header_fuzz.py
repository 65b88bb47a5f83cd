"""Mutated safetensors headers, with the format's own library as the judge."""

import json
import random

import numpy as np
from safetensors.numpy import load, save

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
