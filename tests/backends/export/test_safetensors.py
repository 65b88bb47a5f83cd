import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from gpudeck.backends import launch
from gpudeck.common.errors import UserError
from tests.support.exports import edit_json, export, save_adapter, save_family
from tests.support.hub_server import USER, hub  # noqa: F401
from tests.support.tiny import read_events
from tests.support.weights import (
    BFLOAT16,
    EMBEDDING,
    HEAD,
    NORM,
    TEMPLATE,
    WORDS,
    load_weights,
    random_weights,
    read_json,
    save_model,
    save_tokenizer,
    write_json,
)

WEIGHTS = random_weights()
Q = "model.layers.0.self_attn.q_proj"


@pytest.fixture
def model(tmp_path):
    return Path(save_model(tmp_path / "model", WEIGHTS))


@pytest.fixture
def adapter(model, tmp_path):
    parts = {"A": np.ones((2, 16), "f4"), "B": np.ones((16, 2), "f4")}
    weights = {f"base_model.model.{Q}.lora_{part}.weight": w for part, w in parts.items()}
    folder = Path(save_model(tmp_path / "lora", weights, config={}, words=None))
    (folder / "model.safetensors").rename(folder / "adapter_model.safetensors")
    config = {"peft_type": "LORA", "r": 2, "lora_alpha": 3, "base_model_name_or_path": str(model)}
    write_json(folder / "adapter_config.json", config)
    write_json(folder / "config.json", {"quantization_config": {"load_in_4bit": True}})
    return folder


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_casts_and_shards_and_carries_all_but_the_optimizer(model, tmp_path):
    (model / "optimizer.pt").touch()
    edit_json(model / "config.json", _name_or_path="/home/u1/base")
    before, out = contents(model), tmp_path / "out"
    result = export(model, out, dtype="bf16", max_shard_size="5KB")

    expected = {name: weight.astype(BFLOAT16) for name, weight in WEIGHTS.items()}
    np.testing.assert_equal(load_weights(out), expected)
    sizes = [shard.stat().st_size for shard in out.glob("*.safetensors")]
    assert len(sizes) > 2 and max(sizes) <= 5000
    config = read_json(out / "config.json")
    assert (config["dtype"], config["_name_or_path"]) == ("bfloat16", "base")
    assert (out / "chat_template.jinja").read_text() == TEMPLATE
    assert {"generation_config.json", "tokenizer.json", "README.md"} < set(contents(out))
    assert "optimizer.pt" not in contents(out)
    assert (result["path"], result["dtype"], contents(model)) == (str(out), "bfloat16", before)


def test_an_adapter_is_folded_by_a_process_that_never_loads_torch(adapter, tmp_path, monkeypatch):
    monkeypatch.setenv("GPUDECK_EVENTS", str(tmp_path / "events"))
    options = json.dumps({"model": str(adapter), "output": str(tmp_path / "out")})
    command = [sys.executable, "-X", "importtime", launch.__file__, "export", options, "--json"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)

    assert " numpy\n" in done.stderr and " torch\n" not in done.stderr
    assert json.loads(done.stdout)["source"] == str(adapter)
    folded = load_weights(tmp_path / "out")[f"{Q}.weight"]
    np.testing.assert_allclose(folded, WEIGHTS[f"{Q}.weight"] + 3)
    assert "quantization_config" not in read_json(tmp_path / "out" / "config.json")
    events = read_events(tmp_path / "events")
    assert [event["stage"] for event in events if "memory" in event] == ["planning", "writing"]
    assert any(event.get("step", 0) == event.get("total") for event in events)


def test_an_adapters_own_end_of_turn_stops_generation(adapter, tmp_path):
    save_tokenizer(adapter, WORDS, template="new")
    edit_json(adapter / "tokenizer_config.json", eos_token="w4")
    export(adapter, tmp_path / "out")
    assert read_json(tmp_path / "out" / "generation_config.json")["eos_token_id"] == [7, 2]
    assert (tmp_path / "out" / "chat_template.jinja").read_text() == "new"


def test_new_tokens_whose_rows_were_not_saved_are_refused(adapter, tmp_path):
    save_tokenizer(adapter, [*WORDS, "<new>"])
    with pytest.raises(UserError, match=r"ids up to 40.*save_embedding_layers"):
        export(adapter, tmp_path / "out")


def test_an_adapters_base_is_an_input_too(adapter, model):
    with pytest.raises(UserError, match="holds the input"):
        export(adapter, model, overwrite=True)


def test_an_adapter_that_is_its_own_base_is_refused(adapter, tmp_path):
    edit_json(adapter / "adapter_config.json", base_model_name_or_path=str(adapter))
    with pytest.raises(UserError, match="its own base"):
        export(adapter, tmp_path / "out")


def test_a_training_folder_gives_its_best_checkpoint_with_the_runs_tokenizer(model, tmp_path):
    for step in 1, 2:
        folder = save_model(model / f"checkpoint-{step}", random_weights(step), words=None)
        write_json(f"{folder}/trainer_state.json", {"best_model_checkpoint": "checkpoint-1"})
    result = export(model, model / "export")
    assert result["source"] == str(model / "checkpoint-1")
    np.testing.assert_equal(load_weights(model / "export"), random_weights(1))
    assert (model / "export" / "tokenizer.json").exists()


@pytest.mark.parametrize("apart", [True, False])
def test_a_head_that_the_config_ties_is_kept_only_if_it_differs(apart, tmp_path):
    model = save_model(tmp_path / "m", WEIGHTS if apart else {**WEIGHTS, HEAD: WEIGHTS[EMBEDDING]})
    edit_json(f"{model}/config.json", tie_word_embeddings=True)
    export(model, tmp_path / "out")
    assert (HEAD in load_weights(tmp_path / "out")) == apart
    assert read_json(tmp_path / "out" / "config.json")["tie_word_embeddings"] == (not apart)


def test_old_attention_masks_are_dropped_though_they_hold_infinity(tmp_path):
    mask = {"model.layers.0.attention.masked_bias": np.array(-np.inf, "f4")}
    export(save_model(tmp_path / "m", WEIGHTS | mask), tmp_path / "out")
    assert load_weights(tmp_path / "out").keys() == WEIGHTS.keys()


def test_an_overflow_names_the_tensor_and_leaves_nothing(tmp_path):
    model = save_model(tmp_path / "m", {**WEIGHTS, NORM: WEIGHTS[NORM] * 1e6})
    with pytest.raises(UserError, match=f"{NORM} overflows float16"):
        export(model, tmp_path / "out", dtype="float16")
    assert [path.name for path in tmp_path.iterdir()] == ["m"]


def test_converts_a_pickled_checkpoint(model, tmp_path):
    torch = pytest.importorskip("torch")
    (model / "model.safetensors").unlink()
    torch.save({name: torch.tensor(w) for name, w in WEIGHTS.items()}, model / "pytorch_model.bin")
    export(model, tmp_path / "out")
    np.testing.assert_equal(load_weights(tmp_path / "out"), WEIGHTS)


def test_a_retry_after_a_failed_upload_does_not_export_again(model, tmp_path, request):
    server, out = request.getfixturevalue("hub"), tmp_path / "out"
    server.refuse_commits = True
    with pytest.raises(UserError, match="only upload"):
        export(model, out, push_to_hub=True, hub_model_id="tiny")
    inode, server.refuse_commits = out.stat().st_ino, False
    export(model, out, push_to_hub=True, hub_model_id="tiny")
    uploaded = {name: data for name, data in contents(out).items() if name != ".gpudeck.json"}
    assert (server.repos[f"{USER}/tiny"], out.stat().st_ino) == (uploaded, inode)


def test_verification_passes_a_cast_and_fails_a_wrong_fold(tmp_path, monkeypatch):
    pytest.importorskip("peft")
    save_adapter(save_family(tmp_path / "base"), tmp_path / "lora", target_modules=["v_proj"])
    scores = export(tmp_path / "lora", tmp_path / "out", dtype="bf16", verify=True)["verified"]
    assert 0 < scores["logit_error"] < 0.03
    assert "logit_error" in (tmp_path / "out" / "README.md").read_text()

    before = contents(tmp_path / "out")
    monkeypatch.setattr("gpudeck.backends.weights.adapters.adapter.Adapter.scale", lambda *_: 1.0)
    with pytest.raises(UserError, match="Verification failed"):
        export(tmp_path / "lora", tmp_path / "out", verify=True)
    assert contents(tmp_path / "out") == before
