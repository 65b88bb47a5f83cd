import os

import numpy as np
import pytest
from safetensors.numpy import save_file

from gpudeck.backends.weights.checkpoint import open_checkpoint
from gpudeck.backends.weights.dtypes import FLOAT32, cast
from gpudeck.backends.weights.tensors import read_tensor
from gpudeck.common.errors import UserError
from tests.support.weights import HEAD, NORM, random_weights, save_model, write_json

WEIGHTS = random_weights()


@pytest.fixture
def folder(tmp_path):
    save_model(tmp_path, WEIGHTS)
    return tmp_path


def test_slices_and_rows_read_what_the_safetensors_package_wrote(folder):
    model = open_checkpoint(folder)
    assert {n: i.shape for n, i in model.tensors.items()} == {
        n: w.shape for n, w in WEIGHTS.items()
    }
    np.testing.assert_array_equal(model.read(HEAD, 7, 99), WEIGHTS[HEAD].ravel()[7:99])
    np.testing.assert_array_equal(read_tensor(model, HEAD)[3:5], WEIGHTS[HEAD][3:5])


def test_shards_read_as_one_model_and_a_missing_one_is_named(tmp_path):
    homes = {HEAD: "a.safetensors", NORM: "b.safetensors"}
    for name, home in homes.items():
        save_file({name: WEIGHTS[name]}, tmp_path / home)
    write_json(tmp_path / "model.safetensors.index.json", {"weight_map": homes})
    assert set(open_checkpoint(tmp_path).tensors) == set(homes)
    (tmp_path / "b.safetensors").unlink()
    with pytest.raises(UserError, match=r"b\.safetensors is missing"):
        open_checkpoint(tmp_path)


def test_an_index_cannot_lead_out_of_its_folder(folder):
    (inner := folder / "inner").mkdir()
    index = {"weight_map": {HEAD: "../model.safetensors"}}
    write_json(inner / "model.safetensors.index.json", index)
    with pytest.raises(UserError, match="a file beside it"):
        open_checkpoint(inner)


@pytest.mark.parametrize("size", [0, 5, 100, 20_000])
def test_a_truncated_file_is_refused(folder, size):
    os.truncate(folder / "model.safetensors", size)
    with pytest.raises(UserError, match="is cut short"):
        open_checkpoint(folder)


def test_a_file_that_shrinks_while_open_is_an_error(folder):
    model = open_checkpoint(folder)
    os.truncate(folder / "model.safetensors", 100)
    with pytest.raises(UserError, match="became shorter"):
        read_tensor(model, HEAD)


def test_an_lfs_pointer_says_how_to_get_the_weights(folder):
    (folder / "model.safetensors").write_text(
        "version https://git-lfs.github.com/spec/v1\nsize 9\n"
    )
    with pytest.raises(UserError, match="git lfs pull"):
        open_checkpoint(folder)


@pytest.mark.parametrize(
    ("weights", "config"),
    [
        (WEIGHTS, {"quantization_config": {"quant_method": "gptq"}}),
        ({"up.qweight": np.zeros((2, 2), np.int32)}, {}),
        ({"up.weight": np.zeros((2, 2), np.int8)}, {}),
    ],
)
def test_quantised_weights_are_refused(tmp_path, weights, config):
    save_model(tmp_path, weights, config=config)
    with pytest.raises(UserError, match="is quantised"):
        open_checkpoint(tmp_path)


def test_buffers_that_models_now_compute_are_left_out(tmp_path):
    kept = {"h.0.attn.c_attn.bias": np.ones(3, FLOAT32)}
    old = {"h.0.attn.bias": np.ones((1, 1, 2, 2), bool), "h.0.attn.masked_bias": np.array(-np.inf)}
    save_model(tmp_path, kept | old, config={})
    assert list(open_checkpoint(tmp_path).tensors) == list(kept)


@pytest.mark.slow
@pytest.mark.parametrize("zipped", [True, False])
def test_pickled_weights_read_like_safetensors(tmp_path, zipped):
    torch = pytest.importorskip("torch")
    state = {"a": torch.randn(3, 4).bfloat16().T, "b": torch.tensor(7)}
    torch.save(state, tmp_path / "pytorch_model.bin", _use_new_zipfile_serialization=zipped)
    model = open_checkpoint(tmp_path)
    np.testing.assert_array_equal(cast(read_tensor(model, "a"), FLOAT32), state["a"].float())
    assert read_tensor(model, "b") == 7


@pytest.mark.slow
def test_code_in_a_pickle_does_not_run(tmp_path):
    torch = pytest.importorskip("torch")

    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"a": MakesAFolder()}, tmp_path / "pytorch_model.bin")
    with pytest.raises(UserError, match="unsafe"):
        open_checkpoint(tmp_path)
    assert not (tmp_path / "ran").exists()
