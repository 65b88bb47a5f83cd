import json
import sys
from dataclasses import replace

import pytest

from gpudeck.backends.protocol.backend import CheckContext
from gpudeck.backends.train.memory_estimate import ModelSize, RunSize, estimate, ways_to_fit
from gpudeck.backends.train.options import Options
from gpudeck.common.options import build

GIB = 1 << 30
LLAMA_8B = {
    "model_type": "llama",
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "max_position_embeddings": 8192,
    "tie_word_embeddings": False,
}


@pytest.mark.parametrize("family", ["llama", "qwen3", "qwen3_moe", "mixtral", "gemma2", "gpt2"])
def test_the_count_of_weights_is_that_of_the_real_model(family):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    config = AutoConfig.for_model(family)
    with torch.device("meta"):
        real = AutoModelForCausalLM.from_config(config).num_parameters()
    size = ModelSize.of(config.to_dict())
    assert size.linear + size.embeddings == pytest.approx(real, rel=0.01)


def test_each_way_to_fit_does_fit():
    model, run = ModelSize.of(LLAMA_8B), RunSize("sft", "full", batch=8, length=2048)
    assert estimate(model, run) > 16 * 8e9  # weights, gradients and two moments, in float32
    assert ways_to_fit(model, run, 80 * GIB) == ["--lora", "--qlora"]
    assert estimate(model, replace(run, weights="lora", bytes_each=2)) < 80 * GIB
    assert all(way.startswith("--qlora") for way in ways_to_fit(model, run, 12 * GIB))
    assert ways_to_fit(model, run, 4 * GIB) == []


@pytest.mark.parametrize(("more", "warns"), [({}, True), ({"qlora": True}, False)])
def test_a_job_that_cannot_fit_is_warned_of_with_its_fix(tmp_path, more, warns):
    (tmp_path / "config.json").write_text(json.dumps(LLAMA_8B))
    said = []
    options = build(Options, {"model": str(tmp_path), "dataset": "d", **more})
    options.check_gpu_memory(
        CheckContext(str(tmp_path), sys.executable, warn=said.append), 24 * GIB
    )
    assert len(said) == warns
    assert all("an estimated" in line and "--lora" in line for line in said)
