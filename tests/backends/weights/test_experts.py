"""One model's experts in another's layout, against what transformers itself saves."""

import numpy as np
import pytest

from gpudeck.backends.weights.checkpoint import open_checkpoint
from gpudeck.backends.weights.experts import with_experts_as
from gpudeck.backends.weights.tensors import read_tensor
from tests.support.architectures import edit_weights, save_architecture, transpose_experts

pytest.importorskip("transformers")


def assert_same(shown, stored):
    assert dict(shown.tensors) == stored.tensors
    for name, info in stored.tensors.items():
        assert read_tensor(shown, name).tobytes() == read_tensor(stored, name).tobytes()
        span = info.size // 3, info.size - 1
        assert shown.read(name, *span).tobytes() == stored.read(name, *span).tobytes()


@pytest.mark.parametrize("name", ["qwen3_moe", "mixtral", "deepseek", "granitemoe", "qwen3_vl_moe"])
def test_either_layout_is_shown_as_the_other(name, tmp_path):
    folders = [save_architecture(name, tmp_path / str(way), as_loaded=way) for way in (False, True)]
    for folder in folders:
        edit_weights(folder, lambda all_: {n: tensor.bfloat16() for n, tensor in all_.items()})
    if name == "qwen3_vl_moe":
        transpose_experts(folders[0])
    published, loaded = map(open_checkpoint, folders)
    assert published.tensors != loaded.tensors
    for source in published, loaded:
        for other in published, loaded:
            assert_same(with_experts_as(source, other), other)


def test_layers_that_the_other_model_lacks_follow_its_layout(tmp_path):
    deep = [
        open_checkpoint(
            save_architecture("mixtral", tmp_path / str(way), as_loaded=way, num_hidden_layers=3)
        )
        for way in (True, False)
    ]
    shallow = open_checkpoint(save_architecture("mixtral", tmp_path / "shallow"))
    assert_same(with_experts_as(deep[0], shallow), deep[1])


def test_the_experts_of_an_unknown_family_stay_as_they_are(tmp_path):
    apart = open_checkpoint(save_architecture("qwen3_moe", tmp_path / "apart"))
    fused = open_checkpoint(save_architecture("qwen3_moe", tmp_path / "fused", as_loaded=True))
    apart.config["model_type"] = fused.config["model_type"] = "newer"
    shown = with_experts_as(apart, fused)
    assert_same(shown, apart)
    assert np.ndim(read_tensor(shown, "model.layers.0.mlp.experts.0.up_proj.weight")) == 2
