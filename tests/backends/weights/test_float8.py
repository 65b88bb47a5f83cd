"""FP8 checkpoints, against torch's own values; and the other quantised layouts, refused."""

import json

import numpy as np
import pytest

from gpudeck.backends.weights.checkpoint import open_checkpoint
from gpudeck.backends.weights.dtypes import BFLOAT16
from gpudeck.backends.weights.tensors import read_tensor
from gpudeck.common.errors import UserError
from tests.support.architectures import (
    adapt,
    assert_same_answers,
    edit_weights,
    save_architecture,
)
from tests.support.exports import edit_json, export
from tests.support.random_models import load_whole

torch = pytest.importorskip("torch")

BLOCKS = {"quant_method": "fp8", "weight_block_size": [8, 4]}
E4M3 = torch.ones(20, 10).to(torch.float8_e4m3fn)


def compressed(**weights):
    group = {"weights": {"type": "float", "num_bits": 8, **weights}}
    settings = {"quant_method": "compressed-tensors", "format": "float-quantized"}
    return {**settings, "config_groups": {"group_0": group}}


def save(folder, tensors, settings):
    from safetensors.torch import save_file

    save_file(tensors, folder / "model.safetensors")
    config = {"dtype": "bfloat16", "quantization_config": settings}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2])
def test_every_code_has_torchs_value(dtype, tmp_path):
    codes = torch.arange(256, dtype=torch.uint8).view(dtype).reshape(16, 16)
    save(tmp_path, {"a.weight": codes, "a.weight_scale": torch.tensor(1.0)}, None)
    np.testing.assert_array_equal(read_tensor(open_checkpoint(tmp_path), "a.weight"), codes.float())


@pytest.mark.parametrize(
    ("shape", "ending", "grid", "block", "settings"),
    [
        ((20, 10), "_scale_inv", (3, 3), (8, 4), BLOCKS),
        ((2, 20, 10), "_scale_inv", (2, 3, 3), (8, 4), BLOCKS),
        ((2, 20, 10), "_scale_inv", (2, 1, 1), (20, 10), {"quant_method": "fp8"}),
        ((20, 10), "_scale", (3, 3), (8, 4), compressed(block_structure=[8, 4])),
        ((20, 10), "_scale", (20, 2), (1, 5), compressed(group_size=5)),
        ((20, 10), "_scale", (20, 1), (1, 10), compressed()),
        ((20, 10), "_scale", (20, 1), (1, 10), {"quant_method": "fbgemm_fp8"}),
        ((20, 10), "_scale", (1, 1), (20, 10), {"quant_method": "fp8"}),
    ],
)
def test_values_are_read_with_their_scales(shape, ending, grid, block, settings, tmp_path):
    codes, scales = torch.randn(shape).to(torch.float8_e4m3fn), torch.rand(grid).bfloat16()
    tensors = {"a.weight": codes, f"a.weight{ending}": scales, "a.input_scale": torch.ones(1)}
    model = open_checkpoint(save(tmp_path, tensors, settings))
    assert list(model.tensors.values()) == [("a.weight", shape, BFLOAT16)]
    assert model.config == {"dtype": "bfloat16"}
    spread = scales.float().repeat_interleave(block[0], -2).repeat_interleave(block[1], -1)
    expected = (codes.float() * spread[..., :20, :10]).ravel()
    for start, stop in (0, len(expected)), (85, 97), (133, len(expected) - 1):
        np.testing.assert_array_equal(model.read("a.weight", start, stop), expected[start:stop])


@pytest.mark.parametrize(
    ("tensors", "settings"),
    [
        ({"a.weight": E4M3}, BLOCKS),
        ({"a.weight": E4M3, "a.weight_scale_inv": torch.ones(2, 2)}, None),
        ({"a.weight": E4M3, "a.weight_scale_inv": torch.ones(3, 3).byte()}, BLOCKS),
        ({"a.weight": E4M3.float(), "a.weight_scale_inv": torch.ones(3, 3)}, None),
        ({"a.weight": E4M3, "a.weight_scale": torch.ones(1)}, compressed(type="int")),
        (
            {"a.weight": E4M3, "a.weight_scale": torch.ones(1)},
            {**compressed(), "transform_config": {"config_groups": {"R1": {}}}},
        ),
        ({"experts.down_proj_blocks": torch.ones(2, 4, 1, 16).byte()}, None),
        ({"a.W_q": torch.ones(4, 4).int()}, None),
        ({"a.codes": torch.ones(4, 4).short()}, None),
    ],
)
def test_any_other_layout_is_refused(tensors, settings, tmp_path):
    with pytest.raises(UserError, match="is quantised"):
        open_checkpoint(save(tmp_path, tensors, settings))


def test_an_adapter_on_experts_folds_into_an_fp8_base(tmp_path):
    def rounded(tensors):
        return {
            n: (4 * t).to(torch.float8_e4m3fn) if "_proj" in n else t for n, t in tensors.items()
        }

    def with_scales(tensors):
        grids = {n: (-(-len(t) // 8), t.shape[1] // 4) for n, t in tensors.items() if "_proj" in n}
        return rounded(tensors) | {f"{n}_scale_inv": torch.full(g, 0.25) for n, g in grids.items()}

    plain = save_architecture("qwen3_moe", tmp_path / "plain")
    edit_weights(
        plain, lambda all_: {n: t.float() / 4 ** ("_proj" in n) for n, t in rounded(all_).items()}
    )
    edit_weights(fp8 := save_architecture("qwen3_moe", tmp_path / "fp8"), with_scales)
    edit_json(fp8 / "config.json", quantization_config=BLOCKS)
    adapted = adapt(plain, tmp_path / "adapter", target_modules="all-linear")
    edit_json(tmp_path / "adapter" / "adapter_config.json", base_model_name_or_path=str(fp8))
    export(tmp_path / "adapter", tmp_path / "out")
    assert_same_answers(load_whole(tmp_path / "out"), adapted)
