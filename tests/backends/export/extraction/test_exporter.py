"""Extracted adapters, as PEFT loads them and as they fold back."""

import json
import subprocess
import sys
import warnings

import pytest

from gpudeck.backends import launch
from gpudeck.common.errors import UserError
from tests.support.architectures import (
    ARCHITECTURES,
    adapt,
    assert_same_answers,
    edit_weights,
    save_architecture,
)
from tests.support.exports import check, edit_json, export, new_tokenizer
from tests.support.random_models import load_whole

torch = pytest.importorskip("torch")
peft = pytest.importorskip("peft")


def train(base, folder, *, only="", rows=None, as_loaded=False):
    """Change every parameter, and each matrix by one of rank 2."""
    model = load_whole(base)
    torch.manual_seed(2)
    if rows:
        model.resize_token_embeddings(rows, mean_resizing=False)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if only not in name:
                continue
            if weight.ndim in (2, 3):
                left = torch.randn(*weight.shape[:-1], 2)
                weight += 0.03 * left @ torch.randn(*weight.shape[:-2], 2, weight.shape[-1])
            else:
                weight += 0.05 * torch.randn_like(weight)
    model.save_pretrained(folder, save_original_format=not as_loaded)
    return model


def extract(folder, **options):
    values = {"extract_lora": True, "base": folder / "base", "rank": 2, **options}
    return export(folder / "tuned", folder / "adapter", **values)


def in_peft(folder, rows=None):
    base = load_whole(folder / "base")
    if rows:
        base.resize_token_embeddings(rows, mean_resizing=False)
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        model = peft.PeftModel.from_pretrained(base, folder / "adapter")
    assert not [warning for warning in said if "missing" in str(warning.message)]
    return model.eval()


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_a_change_of_low_rank_is_held_whole(name, tmp_path):
    tuned = train(save_architecture(name, tmp_path / "base"), tmp_path / "tuned")
    assert extract(tmp_path)["kept"] == pytest.approx(1, abs=1e-4)
    adapted = in_peft(tmp_path)
    assert_same_answers(adapted, tuned)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        merged = adapted.merge_and_unload().state_dict()
    torch.testing.assert_close(dict(merged), dict(tuned.state_dict()), atol=1e-4, rtol=1e-4)
    export(tmp_path / "adapter", tmp_path / "out")
    again = load_whole(tmp_path / "out").state_dict()
    torch.testing.assert_close(again, tuned.state_dict(), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", ["mixtral", "vit"])
def test_the_model_may_be_stored_otherwise_than_its_base(name, tmp_path):
    tuned = train(save_architecture(name, tmp_path / "base"), tmp_path / "tuned", as_loaded=True)
    extract(tmp_path)
    assert_same_answers(in_peft(tmp_path), tuned)


def test_a_base_that_was_saved_without_its_prefix_gets_it(tmp_path):
    tuned = train(save_architecture("gpt2", tmp_path / "base"), tmp_path / "tuned")
    edit_weights(
        tmp_path / "base", lambda all_: {n.removeprefix("transformer."): t for n, t in all_.items()}
    )
    extract(tmp_path)
    assert_same_answers(in_peft(tmp_path), tuned)


@pytest.mark.parametrize(
    ("name", "only"),
    [
        ("llama", "norm"),
        ("llama", "bias"),
        ("qwen3", "layers.1.mlp"),
        ("qwen3_moe", "experts.down"),
        ("deepseek", "shared_experts.up"),
        ("bert", "predictions.bias"),
    ],
)
def test_only_what_changed_is_saved(name, only, tmp_path):
    tuned = train(save_architecture(name, tmp_path / "base"), tmp_path / "tuned", only=only)
    extract(tmp_path)
    assert_same_answers(in_peft(tmp_path), tuned)
    saved = peft.load_peft_weights(str(tmp_path / "adapter"))
    assert not any("embed_tokens" in key or "layers.0.mlp.up_proj" in key for key in saved)


@pytest.mark.parametrize("name", ["llama", "qwen3"])
def test_new_tokens_come_with_their_tokenizer(name, tmp_path):
    tokenizer = new_tokenizer()
    base = save_architecture(name, tmp_path / "base")
    tuned = train(base, tmp_path / "tuned", rows=len(tokenizer))
    tokenizer.save_pretrained(tmp_path / "tuned")
    extract(tmp_path)
    assert not (tmp_path / "adapter" / "config.json").exists()
    assert_same_answers(peft.AutoPeftModelForCausalLM.from_pretrained(tmp_path / "adapter"), tuned)
    export(tmp_path / "adapter", tmp_path / "out")
    assert_same_answers(load_whole(tmp_path / "out"), tuned)


def test_kept_is_the_share_of_the_squared_difference_that_peft_restores(tmp_path):
    tuned = train(save_architecture("qwen3_moe", tmp_path / "base"), tmp_path / "tuned")
    result = extract(tmp_path, rank=1)

    def distance(model):
        ours = model.state_dict()
        return sum(float((ours[n] - t).square().sum()) for n, t in tuned.state_dict().items())

    lost = distance(in_peft(tmp_path).merge_and_unload()) / distance(load_whole(tmp_path / "base"))
    assert lost > 0.1 and result["kept"] == pytest.approx(1 - lost, abs=1e-4)


def test_an_adapter_can_be_cut_to_a_rank_that_its_layers_bound(tmp_path):
    base = save_architecture("llama", tmp_path / "base")
    adapted = adapt(base, tmp_path / "tuned", target_modules=["k_proj"], use_dora=True)
    assert extract(tmp_path, rank=1000)["rank"] == 16
    assert_same_answers(in_peft(tmp_path), adapted)


def test_it_runs_without_torch(tmp_path):
    train(save_architecture("llama", tmp_path / "base"), tmp_path / "tuned")
    options = {"model": "tuned", "base": "base", "extract_lora": True, "output": "adapter"}
    command = [sys.executable, "-X", "importtime", launch.__file__, "export", json.dumps(options)]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert " numpy\n" in done.stderr and " torch\n" not in done.stderr
    assert "library_name: peft" in (tmp_path / "adapter" / "README.md").read_text().replace('"', "")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"num_attention_heads": 2}, "num_attention_heads is 2 in the model and 4 in its base"),
        ({"rope_parameters": None, "rope_theta": 5.0}, "rope_theta is 5.0"),
        ({"rope_parameters": {"rope_type": "yarn", "rope_theta": 1e4}}, "rope_type is 'yarn'"),
        ({"architectures": ["LlamaModel"]}, "architectures is"),
        ({"model_type": "newer"}, "model type 'newer' are not known"),
        ({"architectures": None}, "lacks 'architectures'"),
    ],
)
def test_settings_that_an_adapter_cannot_hold_are_refused(changes, message, tmp_path):
    train(save_architecture("llama", tmp_path / "base"), tmp_path / "tuned")
    edit_json(tmp_path / "tuned" / "config.json", **changes)
    with pytest.raises(UserError, match=message):
        extract(tmp_path)
    assert not (tmp_path / "adapter").exists()


def test_a_config_from_transformers_4_has_the_same_settings(tmp_path):
    tuned = train(save_architecture("qwen3", tmp_path / "base"), tmp_path / "tuned")
    older = {"rope_parameters": None, "rope_theta": 10000, "rope_scaling": None}
    edit_json(tmp_path / "base" / "config.json", **older, sliding_window=4096, use_cache=False)
    extract(tmp_path)
    assert_same_answers(in_peft(tmp_path), tuned)


UP = "model.layers.0.mlp.up_proj.weight"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda all_: all_, "nothing to extract"),
        (lambda all_: {**all_, "extra.weight": torch.ones(2)}, "its base has no extra.weight"),
        (lambda all_: {**all_, UP: all_[UP][:5]}, r"is \[5, 32\] in it"),
        (lambda all_: {**all_, UP: all_[UP] / 0}, "up_proj.weight holds NaN or infinite"),
    ],
)
def test_weights_that_give_no_adapter_are_refused(change, message, tmp_path):
    save_architecture("llama", tmp_path / "base")
    edit_weights(save_architecture("llama", tmp_path / "tuned"), change)
    with pytest.raises(UserError, match=message):
        extract(tmp_path)
    assert not (tmp_path / "adapter").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"extract_lora": True}, "--base MODEL"),
        ({"rank": 4}, "--rank is for --extract-lora"),
        ({"extract_lora": True, "base": "base", "quant": "q8_0"}, "Leave out GGUF"),
        ({"extract_lora": True, "base": "./bsae"}, "Did you mean"),
    ],
)
def test_options_are_checked_at_submit(options, message, tmp_path):
    save_architecture("llama", tmp_path / "base")
    with pytest.raises(UserError, match=message):
        check(tmp_path, model="base", output="out", **options)
