import json
import threading
import weakref

import numpy as np
import pytest

from gpudeck.backends.weights.checkpoint import open_checkpoint
from gpudeck.backends.weights.dtypes import BFLOAT16
from gpudeck.backends.weights.stream import write_model
from gpudeck.backends.weights.tensors import SLICE
from gpudeck.backends.weights.thread_pool import NestedThreadPool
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


def test_idle_threads_help_with_the_slices_of_the_last_tensor():
    together = threading.Barrier(3, timeout=60)
    with NestedThreadPool(3) as crew:
        [seats] = crew.map(lambda _: crew.map(lambda _: together.wait(), range(3)), [0])
    assert sorted(seats) == [0, 1, 2]


def test_nested_work_keeps_its_order_when_every_thread_is_busy():
    with NestedThreadPool(4) as crew:
        table = crew.map(lambda row: crew.map(lambda n: row * n, range(50)), range(50))
    assert table == np.outer(range(50), range(50)).tolist()


def test_finished_work_is_freed_while_the_other_threads_are_still_busy():
    together = threading.Barrier(2, timeout=60)

    def tensor(_):
        together.wait()
        statistics = np.zeros(2)
        crew.map(statistics.item, range(2))
        alive = weakref.ref(statistics)
        del statistics
        freed = alive() is None
        together.wait()
        return freed

    with NestedThreadPool(2) as crew:
        assert crew.map(tensor, range(2)) == [True, True]


def test_the_first_error_is_the_one_raised_and_ends_the_work():
    done = []

    def work(number):
        done.append(1 / (number - 5))

    with NestedThreadPool(2) as crew, pytest.raises(ZeroDivisionError):
        crew.map(lambda _: crew.map(work, range(10**6)), range(8))
    assert len(done) < 2 * 10**6
