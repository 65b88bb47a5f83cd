import json
import os
import subprocess
from pathlib import Path

import pytest

from gpudeck.common.errors import UserError
from tests.support.exports import QUANT_PYTHON, export, save_adapter, save_family
from tests.support.tiny import QUIET, TRAIN_ROWS, write_rows
from tests.support.weights import random_weights, read_json, save_model

# One process for all, as importing the quantisers takes longer than running them.
DRIVER = """
import json, runpy, sys
launch = runpy.run_path(sys.argv[1])
launch["_import_own_package"]()
for options in sys.argv[2:]:
    if launch["main"](["export", options, "--json"]):
        print("null")
"""
CASES = {
    "bnb4": ("lora", "bnb", 4),
    "bnb8": ("llama", "bnb", 8),
    "fp8": ("neox", "fp8", 8),
    "gptq4": ("llama", "gptq", 4),
    "gptq8": ("lora", "gptq", 8),
    "awq4": ("llama", "awq", 4),
    "awq4-neox": ("neox", "awq", 4),
}


@pytest.fixture(scope="module")
def quantised(tmp_path_factory):
    """Each case's result, and the log. The adapter is saved by PEFT, and folded without it."""
    if not QUANT_PYTHON.exists():
        pytest.skip("the quantisers are absent; run scripts/tools/quant")
    from gpudeck.backends import launch

    folder = tmp_path_factory.mktemp("quantised")
    sizes = {"hidden_size": 128, "intermediate_size": 384, "num_hidden_layers": 1}
    save_family(folder / "neox", "gpt_neox", **sizes)
    base = save_family(folder / "llama", tie_word_embeddings=True, **sizes)
    save_adapter(base, folder / "lora", target_modules=["v_proj"])
    shared = {"dataset": write_rows(folder / "rows.jsonl", TRAIN_ROWS), "calibration_samples": 4}
    jobs = [
        {"model": model, "output": str(folder / name), "quant_method": method, "quant_bits": bits}
        | {"verify": True, "dtype": "bfloat16", **shared}
        for name, (model, method, bits) in CASES.items()
    ]
    command = [QUANT_PYTHON, "-c", DRIVER, launch.__file__, *map(json.dumps, jobs)]
    done = subprocess.run(
        command, cwd=folder, env=os.environ | QUIET, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return dict(zip(CASES, map(json.loads, done.stdout.splitlines()), strict=True)), done.stderr


@pytest.mark.slow
def test_each_method_loads_in_transformers_and_awq_refuses_what_it_does_not_know(quantised):
    results, log = quantised
    assert results.pop("awq4-neox") is None
    assert "awq does not support GPTNeoXForCausalLM" in log
    for name, result in results.items():
        assert result, log
        output = Path(result["output"])
        assert result["verified"]["logit_error"] > 0, name
        method = read_json(output / "config.json")["quantization_config"]["quant_method"]
        assert method == ("bitsandbytes" if "bnb" in name else "compressed-tensors")
        assert (output / "chat_template.jinja").exists()
        assert str(output.parent) not in "".join(p.read_text() for p in output.glob("[!m.]*"))
    sizes = {name: result["bytes"] for name, result in results.items()}
    assert max(sizes["bnb4"], sizes["gptq4"], sizes["awq4"]) < min(sizes["bnb8"], sizes["gptq8"])


@pytest.mark.parametrize(
    ("classes", "message"),
    [(["GPT2LMHeadModel"], "not GPT2LMHeadModel"), (["LlamaForCausalLM"], "multiples of 32")],
)
def test_a_model_that_cannot_be_packed_is_refused_before_writing(classes, message, tmp_path):
    model = save_model(tmp_path / "model", random_weights(), config={"architectures": classes})
    with pytest.raises(UserError, match=message):
        export(model, tmp_path / "out", quant_method="gptq", dataset="rows.jsonl")
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
