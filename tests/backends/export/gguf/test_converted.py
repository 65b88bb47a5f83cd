"""The hand-over to llama.cpp's converter: first with a stand-in, then with the real one."""

import json
import shutil

import numpy as np
import pytest

from gpudeck.backends.export.gguf.header import Header
from gpudeck.common.errors import UserError
from tests.support.exports import CHATML, edit_json, export, save_adapter, save_family
from tests.support.hub_server import USER, hub  # noqa: F401
from tests.support.llama_cpp import (  # noqa: F401
    GEMMA3,
    SIZES,
    converter,
    embedding,
    logit_error,
    read_gguf,
    save_convertible,
    save_gemma_with_eyes,
    save_modules,
)
from tests.support.weights import load_weights

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

STAND_IN = """
import os, sys, gguf
folder, _, path, *flags = sys.argv[1:]
print("converting")
if "failing" in flags:
    raise ValueError("Can not map tensor 'x'")
file = gguf.GGUFWriter(path, "clip" if "--mmproj" in flags else "mamba")
file.add_array("files", sorted(os.listdir(folder)))
file.add_array("flags", flags)
file.add_add_bos_token(True)
file.add_eos_token_id(2)
file.add_token_list(["<s>", "one", "two"])
file.write_header_to_file(); file.write_kv_data_to_file(); file.close()
"""
IDS = list(range(280, 300))


def real(test):
    return pytest.mark.slow(pytest.mark.usefixtures("converter")(test))


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return save_family(tmp_path_factory.mktemp("llama"))


@pytest.fixture
def model(original, tmp_path):
    edit_json(shutil.copytree(original, tmp_path / "model") / "config.json", model_type="mamba")
    return tmp_path / "model"


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    """A converter that writes no tensors, where there is no llama.cpp to refuse its files."""
    monkeypatch.setenv("PATH", str(tmp_path))
    (tmp_path / "convert.py").write_text(STAND_IN)
    return tmp_path / "convert.py"


def logits(model):
    with torch.no_grad():
        return model(input_ids=torch.tensor([IDS])).logits.numpy()


def test_another_family_goes_through_the_converter(model, stand_in, tmp_path, capfd):
    export(model, tmp_path / "m.gguf", quant="q8_0", converter=stand_in)
    fields, _ = read_gguf(tmp_path / "m.gguf")
    assert {"config.json", "model.safetensors", "tokenizer.json"} < set(fields["files"])
    assert fields["flags"] == ["--outtype", "q8_0", "--model-name", "m"]
    with pytest.raises(UserError, match="status 1: ValueError: Can not map tensor 'x'"):
        export(model, tmp_path / "failing.gguf", converter=stand_in)
    assert not list(tmp_path.glob("*failing*"))
    said = capfd.readouterr()
    assert not said.out and "not load-tested" in said.err and "Traceback" not in said.err


def test_a_converted_file_and_its_modelfile_get_the_models_ways(model, stand_in, tmp_path):
    (model / "chat_template.jinja").write_text("{{ bos_token }}" + CHATML)
    edit_json(model / "generation_config.json", eos_token_id=[2, 1], top_k=7)
    fields, _ = read_gguf(export(model, tmp_path / "m.gguf", converter=stand_in)["path"])
    assert (fields["tokenizer.ggml.eot_token_id"], fields["general.sampling.top_k"]) == (1, 7)
    text = (tmp_path / "Modelfile").read_text()
    assert text.endswith('stop "<|im_start|>"\nPARAMETER top_k 7\n')
    assert "TEMPLATE" in text and "<s>" not in text


def test_the_stops_of_a_tokenizer_that_only_the_converter_reads_are_kept(model, stand_in, tmp_path):
    (model / "tokenizer.json").rename(model / "words.tiktoken")
    edit_json(model / "generation_config.json", eos_token_id=[2, 1])
    fields, _ = read_gguf(export(model, tmp_path / "m.gguf", converter=stand_in)["path"])
    assert fields["tokenizer.ggml.eot_token_id"] == 1
    assert (tmp_path / "Modelfile").read_text().endswith('stop "two"\nPARAMETER stop "one"\n')


def test_an_encoder_goes_with_a_lone_file_unless_it_is_declined(model, stand_in, tmp_path, request):
    from safetensors.numpy import save_file

    weights = load_weights(model) | {"visual.proj.weight": np.ones((2, 2), np.float32)}
    save_file(weights, model / "model.safetensors")
    server = request.getfixturevalue("hub")
    result = export(model, tmp_path / "a.gguf", converter=stand_in, push_to_hub=True)
    assert Header(tmp_path / result["projector"])["general.architecture"] == "clip"
    assert "FROM ./a.gguf\nFROM ./mmproj-a.gguf\n" in (tmp_path / "Modelfile").read_text()
    assert set(server.repos[f"{USER}/a"]) == {"a.gguf", "mmproj-a.gguf", "README.md"}
    with pytest.raises(UserError, match="--text-only"):
        export(model, tmp_path / "failing.gguf", converter=stand_in)
    export(model, tmp_path / "text", format="gguf", converter=stand_in, text_only=True)
    assert [path.name for path in (tmp_path / "text").glob("*.gguf")] == ["model-f16.gguf"]


def test_a_setting_that_cannot_be_checked_is_told(model, stand_in, tmp_path, capfd):
    yarn = {"rope_type": "yarn", "factor": 4.0, "truncate": False}
    edit_json(model / "config.json", model_type="llama", rope_parameters=yarn)
    export(model, tmp_path / "m.gguf", converter=stand_in)
    said = capfd.readouterr().err
    assert "does not read YaRN's truncate" in said and "may not be the same model" in said


def test_a_package_that_the_converter_lacks_is_named_with_its_command(model, tmp_path, monkeypatch):
    monkeypatch.setattr("gpudeck.backends.export.programs.CONVERTER_MODULES", ("absent_module",))
    (tmp_path / "convert.py").write_text("import absent_module")
    with pytest.raises(UserError, match=r"(?s)needs absent_module.*install"):
        export(model, tmp_path / "m.gguf", converter=tmp_path / "convert.py")


@pytest.mark.parametrize(
    ("pooling", "more", "message"),
    [
        ("max_tokens", [], "the pooling max,"),
        ("mean_tokens", ["LayerNorm"], "the modules Pooling, LayerNorm"),
        ("mean_tokens", [np.ones((8, 64), np.float32)], "the Dense module 2_Dense"),
    ],
)
def test_an_embedding_that_llama_cpp_cannot_compute_is_refused(
    pooling, more, message, model, stand_in, tmp_path
):
    save_modules(model, pooling, *more)
    with pytest.raises(UserError, match=message):
        export(model, tmp_path / "m.gguf", converter=stand_in)


def test_layers_in_an_order_that_the_file_cannot_hold_fail_the_job(model, stand_in, tmp_path):
    usual = ["sliding_attention"] * 2
    edit_json(model / "config.json", model_type="gemma3_text", rope_parameters=None)
    edit_json(model / "config.json", layer_types=usual)
    export(model, tmp_path / "usual.gguf", converter=stand_in)
    edit_json(model / "config.json", layer_types=["full_attention", "sliding_attention"])
    with pytest.raises(UserError, match="layer_types give another"):
        export(model, tmp_path / "moved.gguf", converter=stand_in)
    assert [path.name for path in tmp_path.glob("*.gguf")] == ["usual.gguf"]


def test_a_head_that_the_converter_drops_fails_the_job(model, stand_in, tmp_path):
    edit_json(model / "config.json", architectures=["BertForSequenceClassification"])
    with pytest.raises(UserError, match="lacks part of its head"):
        export(model, tmp_path / "m.gguf", converter=stand_in)


@real
def test_a_converted_file_that_does_not_load_fails_the_job(model, tmp_path):
    (tmp_path / "convert.py").write_text(STAND_IN)
    with pytest.raises(UserError, match=r"cannot run the file"):
        export(model, tmp_path / "m.gguf", converter=tmp_path / "convert.py")
    assert not list(tmp_path.glob("*.gguf"))


@real
def test_an_adapter_of_a_vision_model_keeps_its_encoder_and_its_new_tokens(tmp_path):
    save_gemma_with_eyes(base := tmp_path / "base")
    settings = {"head": "ImageTextToText", "target_modules": ["q_proj"]}
    tuned = save_adapter(str(base), tmp_path / "adapter", **settings)
    tokenizer = transformers.AutoTokenizer.from_pretrained(base)
    tokenizer.save_pretrained(tmp_path / "adapter")
    (tmp_path / "adapter/tokenizer.model").unlink(missing_ok=True)
    result = export(tmp_path / "adapter", tmp_path / "out", quant="f32")
    assert logit_error(result["path"], IDS, logits(tuned)) < 0.005
    tokens = Header(tmp_path / "out/model-f32.gguf")["tokenizer.ggml.tokens"]
    assert tokens[tokenizer.convert_tokens_to_ids("<|im_end|>")] == "<|im_end|>"
    stored = load_weights(base)
    wanted = next(stored[n] for n in stored if "vision" in n and "1.self_attn.k_proj.weight" in n)
    _, tensors = read_gguf(tmp_path / "out" / result["projector"])
    np.testing.assert_array_equal(tensors["v.blk.1.attn_k.weight"].data, wanted)


@real
@pytest.mark.parametrize(
    ("kind", "pooling"), [("Qwen3Model", "lasttoken"), ("LlamaModel", "mean_tokens")]
)
def test_an_embedding_model_pools_as_its_modules_say(kind, pooling, tmp_path, capfd):
    model = save_convertible(tmp_path / "m", kind, **SIZES, head_dim=16, tie_word_embeddings=True)
    save_modules(tmp_path / "m", pooling, "Normalize", prompts={"query": "Find: "})
    file = export(tmp_path / "m", tmp_path / "m.gguf", quant="f32")["path"]
    with torch.no_grad():
        states = model(input_ids=torch.tensor([IDS]))[0][0].numpy()
    wanted = states[-1] if pooling == "lasttoken" else states.mean(0)
    np.testing.assert_allclose(embedding(file, IDS), wanted / np.linalg.norm(wanted), atol=1e-4)
    said = capfd.readouterr().err
    assert "query: 'Find: '" in said and "is verified" in said


@real
def test_the_dense_modules_of_embedding_gemma_are_written(tmp_path):
    save_convertible(tmp_path / "m", "Gemma3TextModel", **GEMMA3, use_bidirectional_attention=True)
    wider, back = np.random.default_rng(0).standard_normal((2, 128, 64), np.float32)
    save_modules(tmp_path / "m", "mean_tokens", wider, back.T.copy(), "Normalize")
    result = export(tmp_path / "m", tmp_path / "m.gguf", quant="f32", verify=True)
    assert result["verified"]["embedding_error"] < 0.005


@real
def test_a_setting_that_the_converter_passes_over_fails_the_job(tmp_path):
    yarn = {"rope_type": "yarn", "factor": 8.0, "original_max_position_embeddings": 64}
    rope = {**yarn, "rope_theta": 1e4, "truncate": False}
    save_convertible(tmp_path / "m", "LlamaForCausalLM", **SIZES, rope_parameters=rope)
    with pytest.raises(UserError, match=r"(?s)logit error.*truncate=False"):
        export(tmp_path / "m", tmp_path / "m.gguf", quant="f32")
    edit_json(tmp_path / "m/config.json", rope_parameters=yarn | {"rope_theta": 1e4}, lab="ours")
    export(tmp_path / "m", tmp_path / "m.gguf", quant="q4_0")
    assert Header(tmp_path / "m.gguf")["llama.rope.scaling.type"] == "yarn"


@real
def test_verification_catches_a_token_that_strips_spaces(tmp_path):
    save_convertible(tmp_path / "m", "MixtralForCausalLM", **SIZES, num_local_experts=4)
    document = json.loads((tmp_path / "m/tokenizer.json").read_text())
    document["added_tokens"][-1]["lstrip"] = True
    (tmp_path / "m/tokenizer.json").write_text(json.dumps(document))
    with pytest.raises(UserError, match=r"tokenises 'a  <extra"):
        export(tmp_path / "m", tmp_path / "m.gguf", verify=True)


@real
def test_deepseeks_experts_are_scored_as_in_transformers(tmp_path):
    sizes = {**SIZES, "num_key_value_heads": 4, "kv_lora_rank": 32, "q_lora_rank": 32}
    sizes |= dict.fromkeys(("qk_rope_head_dim", "qk_nope_head_dim", "v_head_dim"), 16)
    sizes |= {"n_routed_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
    sizes |= {"n_group": 1, "topk_group": 1, "first_k_dense_replace": 1}
    model = save_convertible(tmp_path / "m", "DeepseekV3ForCausalLM", **sizes)
    file = export(tmp_path / "m", tmp_path / "m.gguf", quant="f32")["path"]
    assert logit_error(file, IDS, logits(model)) < 0.005


@real
def test_an_encoder_decoder_is_load_tested_too(tmp_path, capfd):
    sizes = {"d_model": 32, "d_ff": 32, "d_kv": 16, "num_layers": 1, "num_heads": 2}
    save_convertible(
        tmp_path / "m", "T5ForConditionalGeneration", **sizes, decoder_start_token_id=0
    )
    export(tmp_path / "m", tmp_path / "m.gguf")
    assert "llama.cpp loads the file" in capfd.readouterr().err
