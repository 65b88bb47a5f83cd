import json

import numpy as np

from gpudeck.backends.weights.checkpoint import open_checkpoint
from gpudeck.backends.weights.dtypes import BFLOAT16
from gpudeck.backends.weights.stream import write_model
from gpudeck.backends.weights.tensors import SLICE
from tests.support import weights
from tests.support.weights import load_weights, random_weights, read_json, save_model


def test_shards_keep_to_their_limit_and_their_index_finds_every_tensor(tmp_path):
    original = random_weights()
    save_model(tmp_path / "in", original)
    write_model(open_checkpoint(tmp_path / "in"), tmp_path, max_shard_size=8000)
    sizes = [path.stat().st_size for path in tmp_path.glob("*.safetensors")]
    assert len(sizes) > 3 and max(sizes) <= 8000
    np.testing.assert_equal(load_weights(tmp_path), original)
    index = read_json(tmp_path / "model.safetensors.index.json")
    assert index["metadata"]["total_size"] == sum(w.nbytes for w in original.values())
    assert set(open_checkpoint(tmp_path).tensors) == set(index["weight_map"]) == set(original)


def test_only_floats_change_dtype_whatever_their_shape(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUDECK_EVENTS", str(tmp_path / "events"))
    floats = {
        "many": np.random.default_rng(0).normal(size=(SLICE // 100 + 7, 301)).astype("f4"),
        "scalar": np.array(0.1, "f4"),
        "none": np.ones((0, 3), "f4"),
    }
    others = {"odd": np.ones(3, bool), "ids": np.arange(5) + 2**40}
    save_model(tmp_path / "in", floats | others, config={})
    write_model(open_checkpoint(tmp_path / "in"), tmp_path, dtype=BFLOAT16)
    expected = {name: w.astype(weights.BFLOAT16) for name, w in floats.items()} | others
    for name, values in load_weights(tmp_path).items():
        np.testing.assert_array_equal(values, expected.pop(name), strict=True)
    assert not expected
    last = json.loads((tmp_path / "events").read_text().splitlines()[-1])
    assert last["step"] == last["total"] == 3
