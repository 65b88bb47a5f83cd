import sys

import pytest

from gpudeck.backends.export.options import Options
from gpudeck.backends.protocol.backend import CheckContext
from gpudeck.common.errors import UserError
from gpudeck.common.options import build
from tests.support.exports import check, edit_json
from tests.support.weights import random_weights, save_model


@pytest.fixture
def model(tmp_path):
    return save_model(tmp_path / "model", random_weights())


@pytest.mark.parametrize(
    ("values", "key", "message"),
    [
        ({"model": None}, "model", "Name the model"),
        ({"model": "./modle"}, "model", "Did you mean"),
        ({"quant": "q4_z"}, "quant", "q8_0.*q4_k_m"),
        ({"quant": "awq"}, "quant", "--quant-method awq"),
        ({"dtype": "int8"}, "dtype", "float32, float16, bfloat16"),
        ({"quant": "q8_0", "format": "safetensors"}, "quant", "is for GGUF"),
        ({"quant": "q8_0", "dtype": "bf16"}, "dtype", "Keep one"),
        ({"output": "m.gguf", "format": "safetensors"}, "output", "folder"),
        ({"format": "gguf", "quant_method": "bnb"}, "quant_method", "--quant"),
        ({"quant_bits": 4}, "quant_bits", "bnb, gptq, awq, fp8"),
        ({"quant_method": "fp8", "quant_bits": 4}, "quant_bits", "8 bits, not 4"),
        ({"quant_method": "gptq"}, "quant_method", "--dataset"),
        ({"quant_method": "awq", "dataset": "./none.jsonl"}, "dataset", "none.jsonl"),
        ({"base": "model"}, "base", "is not one"),
        ({"output": "model", "overwrite": True}, "output", "holds the input"),
    ],
)
def test_a_mistake_is_caught_at_submit_with_its_key(values, key, message, model, tmp_path):
    with pytest.raises(UserError, match=message) as caught:
        check(tmp_path, **{"model": "model", "output": "out", **values})
    assert caught.value.key == key


def test_an_unknown_family_is_refused_at_submit_unless_there_is_a_converter(model, tmp_path):
    edit_json(f"{model}/config.json", model_type="mamba")
    with pytest.raises(UserError, match=r"'mamba'.*qwen3.*--converter"):
        check(tmp_path, model=model, format="gguf")
    with pytest.raises(UserError, match=r"convert_hf_to_gguf\.py is missing"):
        check(tmp_path, model=model, format="gguf", converter=".")
    (tmp_path / "convert_hf_to_gguf.py").touch()
    assert check(tmp_path, model=model, format="gguf", converter=".") == []


def test_a_model_that_is_not_causal_is_refused_at_submit_except_by_bnb(model, tmp_path):
    edit_json(f"{model}/config.json", architectures=["BertModel"])
    with pytest.raises(UserError, match="not BertModel"):
        check(tmp_path, model=model, quant_method="fp8")
    assert check(tmp_path, model=model, quant_method="bnb") == []


def test_a_missing_quantizer_is_a_warning_at_submit(model, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    [warning] = check(tmp_path, model=model, quant="Q4_K_M")
    assert "llama-quantize" in warning


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ({"output": "/m.GGUF"}, "f16"),
        ({"quant": "Q4_K"}, "q4_k_m"),
        ({"format": "gguf", "torch_dtype": "torch.bfloat16"}, "bf16"),
    ],
)
def test_gguf_and_its_type_follow_from_what_was_said(values, kind):
    options = build(Options, values)
    assert (options.gguf, options.gguf_type) == (True, kind)


def test_only_calibration_asks_for_a_gpu_and_streaming_needs_no_torch():
    methods = [
        m for m in (None, "bnb", "gptq", "awq", "fp8") if Options(quant_method=m).wants_gpu()
    ]
    assert methods == ["gptq", "awq"]
    assert "torch" not in Options(format="gguf").requirements()
    assert Options(quant_method="fp8").requirements()["llmcompressor"] == "quant"


def test_a_dry_run_gives_the_size_and_writes_nothing(model, tmp_path):
    facts = Options(model="model", dtype="float16").explain(
        CheckContext(str(tmp_path), sys.executable)
    )
    values = sum(weight.size for weight in random_weights().values())
    assert (facts["parameters"], facts["size"]) == (values, f"about {values / 512:.1f}K")
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
