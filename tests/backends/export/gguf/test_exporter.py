"""What is in the files, read back by the gguf package. No llama.cpp is needed."""

import json
import shutil
from functools import reduce
from operator import getitem

import gguf
import numpy as np
import pytest
from safetensors.numpy import save_file

from gpudeck.common.errors import UserError
from tests.support.exports import CHATML, ROWS, edit_json, export, new_tokenizer, save_family
from tests.support.hub_server import USER, hub  # noqa: F401
from tests.support.llama_cpp import read_gguf
from tests.support.weights import load_weights

pytest.importorskip("transformers")

YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return save_family(tmp_path_factory.mktemp("llama"), intermediate_size=80)


@pytest.fixture
def model(original, tmp_path):
    return shutil.copytree(original, tmp_path / "model")


@pytest.mark.parametrize(("quant", "error"), [("f16", 3e-4), ("bf16", 2e-3), ("q8_0", 3e-3)])
def test_weights_come_back_within_their_types_rounding(quant, error, model, tmp_path):
    _, tensors = read_gguf(export(model, tmp_path / "out", quant=quant)["path"])
    stored = tensors["blk.1.ffn_up.weight"]
    assert stored.tensor_type.name == quant.upper()
    source = load_weights(model)["model.layers.1.mlp.up_proj.weight"]
    np.testing.assert_allclose(gguf.dequantize(stored.data, stored.tensor_type), source, atol=error)


def test_norms_the_head_and_rows_of_odd_width_keep_more_bits(model, tmp_path):
    _, tensors = read_gguf(export(model, tmp_path / "out", quant="q4_0")["path"])
    names = "output_norm", "blk.0.ffn_down", "output", "blk.0.ffn_up"
    kinds = [tensors[f"{name}.weight"].tensor_type.name for name in names]
    assert kinds == ["F32", "F16", "Q8_0", "Q4_0"]


@pytest.mark.parametrize("family", ["llama", "gpt_neox", "gpt2"])
def test_the_bytes_do_not_depend_on_how_tensors_are_sliced(family, tmp_path, monkeypatch):
    model, file = save_family(tmp_path / "model", family), tmp_path / "m.gguf"
    export(model, file, quant="q8_0")
    whole = file.read_bytes()
    monkeypatch.setattr("gpudeck.backends.weights.tensors.spans.__kwdefaults__", {"step": 100})
    export(model, file, quant="q8_0")
    assert file.read_bytes() == whole


def test_the_tokenizer_fills_every_row_and_keeps_each_end_of_turn(model, tmp_path):
    edit_json(model / "generation_config.json", eos_token_id=[0, 2], temperature=0.6)
    fields, _ = read_gguf(export(model, tmp_path / "out", format="gguf")["path"])
    assert len(fields["tokenizer.ggml.tokens"]) == ROWS
    assert fields["tokenizer.ggml.token_type"][-1] == gguf.TokenType.UNUSED
    assert [fields[f"tokenizer.ggml.{end}_token_id"] for end in ("eos", "eot")] == [2, 0]
    assert fields["tokenizer.chat_template"] == CHATML
    lines = (tmp_path / "out" / "Modelfile").read_text().splitlines()
    assert lines[-3:] == [
        f"PARAMETER {p}" for p in ('stop "<|im_end|>"', 'stop "<s>"', "temperature 0.6")
    ]


def test_a_tokenizer_saved_the_old_way_is_converted(model, tmp_path):
    tokenizer = new_tokenizer().backend_tokenizer
    tokenizer.model.save(str(model))
    (model / "tokenizer.json").unlink()
    edit_json(model / "tokenizer_config.json", tokenizer_class="GPT2Tokenizer")
    fields, _ = read_gguf(export(model, tmp_path / "m.gguf")["path"])
    assert fields["tokenizer.ggml.tokens"][300] == tokenizer.id_to_token(300)


def test_a_lone_file_never_replaces_its_neighbours(model, tmp_path):
    (tmp_path / "README.md").write_text("mine")
    for name in "a.gguf", "b.gguf", "a.gguf":
        export(model, tmp_path / name)
    assert "FROM ./a.gguf\n" in (tmp_path / "Modelfile").read_text()
    assert "FROM ./b.gguf\n" in (tmp_path / "b.gguf.Modelfile").read_text()
    assert (tmp_path / "README.md").read_text() == "mine"
    assert "quant: f16" in (tmp_path / "a.gguf.md").read_text()
    assert not (tmp_path / "a.gguf.Modelfile").exists()


def test_an_edited_modelfile_is_kept_when_its_model_is_exported_again(model, tmp_path):
    export(model, tmp_path / "a.gguf")
    written = (tmp_path / "Modelfile").read_text()
    (tmp_path / "Modelfile").write_text(edited := f"{written}SYSTEM Be brief.\n")
    for _ in range(2):
        export(model, tmp_path / "a.gguf")
        assert (tmp_path / "Modelfile.old").read_text() == edited
        assert (tmp_path / "Modelfile").read_text() == written


def test_every_edit_of_a_side_file_is_kept_and_an_unedited_one_is_replaced(model, tmp_path):
    export(model, tmp_path / "a.gguf")
    export(model, tmp_path / "a.gguf", quant="f32")
    assert not list(tmp_path.glob("*.old*"))
    for edit in "first", "second":
        (tmp_path / "a.gguf.md").write_text(edit)
        export(model, tmp_path / "a.gguf")
    assert [path.read_text() for path in sorted(tmp_path.glob("*.old*"))] == ["first", "second"]


def test_a_lone_file_is_uploaded_with_its_card(model, tmp_path, request):
    server = request.getfixturevalue("hub")
    export(model, tmp_path / "a.gguf", push_to_hub=True)
    files = {"a.gguf": tmp_path / "a.gguf", "README.md": tmp_path / "a.gguf.md"}
    assert server.repos[f"{USER}/a"] == {name: path.read_bytes() for name, path in files.items()}


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_type": "mamba"}, "'mamba'.*gpt_neox"),
        ({"hidden_act": "relu"}, "hidden_act=relu.*silu"),
        ({"rope_scaling": {"type": "dynamic", "factor": 2}}, "'dynamic'.*yarn"),
        ({"logit_scale": 0.5}, "the setting logit_scale.*gpudeck-install-converter"),
        ({"is_causal": False}, "the setting is_causal"),
        ({"rope_interleaved": True}, "the setting rope_interleaved"),
        ({"auto_map": {"AutoModel": "own.Model"}}, "the setting auto_map"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor=0.5"),
        ({"layer_types": ["full_attention", "linear_attention"]}, "linear_attention"),
        ({"rope_parameters": {**YARN, "truncate": False}}, "truncate=False"),
        ({"rope_parameters": {**YARN, "mscale_all_dim": 1}}, "mscale_all_dim=1"),
        ({"rope_parameters": {**YARN, "factor": None}}, "only with its factor"),
        ({"rope_parameters": {"mrope_section": [2, 3, 3]}}, "mrope_section"),
        ({"architectures": ["LlamaModel"]}, "not embedding models"),
        ({"num_hidden_layers": 1}, "no place for the tensor model.layers.1"),
        ({"num_hidden_layers": 3}, "3 layers"),
        ({"num_attention_heads": 6, "head_dim": None}, "heads"),
        ({"hidden_size": "wide"}, "malformed"),
    ],
)
def test_what_llama_cpp_would_run_wrongly_is_refused(config, message, model, tmp_path):
    edit_json(model / "config.json", **config)
    with pytest.raises(UserError, match=message):
        export(model, tmp_path / "m.gguf")
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def test_a_tokenizer_that_llama_cpp_lacks_or_the_model_cannot_hold_is_refused(model, tmp_path):
    new_tokenizer("unknown").save_pretrained(model)
    with pytest.raises(UserError, match="how this tokenizer splits"):
        export(model, tmp_path / "m.gguf")
    tokenizer = new_tokenizer()
    tokenizer.add_tokens([f"<{number}>" for number in range(ROWS)])
    tokenizer.save_pretrained(model)
    with pytest.raises(UserError, match=f"only {ROWS} rows"):
        export(model, tmp_path / "m.gguf")


def test_settings_that_cannot_matter_stay_with_our_writer(model, tmp_path):
    harmless = {"unsloth_version": "1", "rope_interleaved": False, "new": None, "top_k": 50}
    edit_json(model / "config.json", **harmless, rope_parameters={**YARN, "truncate": True})
    fields, _ = read_gguf(export(model, tmp_path / "m.gguf")["path"])
    assert fields["llama.rope.scaling.type"] == "yarn"


def test_an_untied_model_without_its_head_is_refused(model, tmp_path):
    weights = load_weights(model)
    del weights["lm_head.weight"]
    save_file(weights, model / "model.safetensors")
    with pytest.raises(UserError, match="has no head"):
        export(model, tmp_path / "m.gguf")


@pytest.mark.parametrize(
    ("style", "path", "value", "message"),
    [
        ("gpt2", ("added_tokens", 3, "lstrip"), True, "lstrip for the token <unk>"),
        ("gpt2", ("added_tokens", 1, "rstrip"), True, "rstrip for the token"),
        ("gpt2", ("added_tokens", 1, "single_word"), True, "single_word for the token"),
        ("gpt2", ("added_tokens", 2, "rstrip"), True, "every prompt would differ"),
        ("gpt2", ("model", "end_of_word_suffix"), "</w>", "end_of_word_suffix"),
        ("gpt2", ("model", "ignore_merges"), True, "ignore_merges=True"),
        ("gpt2", ("model", "new"), 1, "new=1"),
        ("gpt2", ("post_processor",), {"type": "RobertaProcessing"}, "RobertaProcessing step"),
        ("qwen2", ("pre_tokenizer", "pretokenizers", 0, "behavior"), "Removed", "splits text"),
        ("llama3", ("post_processor", "special_tokens", "<s>", "ids"), [0, 1], "one token before"),
        ("sentencepiece", ("normalizer",), {"type": "Lowercase"}, "Lowercase step"),
    ],
)
def test_a_feature_of_a_tokenizer_that_gguf_lacks_is_not_passed_over(
    style, path, value, message, model, tmp_path
):
    new_tokenizer(style).save_pretrained(model)
    document = json.loads((model / "tokenizer.json").read_text())
    reduce(getitem, path[:-1], document)[path[-1]] = value
    (model / "tokenizer.json").write_text(json.dumps(document))
    with pytest.raises(UserError, match=message):
        export(model, tmp_path / "m.gguf")


def test_the_right_token_is_appended_and_the_end_token_still_stops(model, tmp_path):
    from tokenizers.processors import TemplateProcessing

    tokenizer = new_tokenizer()
    tokenizer.backend_tokenizer.post_processor = TemplateProcessing(
        "$A <unk>", None, [("<unk>", 3)]
    )
    tokenizer.save_pretrained(model)
    fields, _ = read_gguf(export(model, tmp_path / "m.gguf")["path"])
    assert fields["tokenizer.ggml.add_eos_token"]
    assert [fields[f"tokenizer.ggml.{end}_token_id"] for end in ("eos", "eot")] == [3, 2]


def test_more_stops_than_a_file_can_hold_are_refused(model, tmp_path):
    edit_json(model / "generation_config.json", eos_token_id=list(range(7)))
    with pytest.raises(UserError, match=r"7 stop tokens.*room for 6"):
        export(model, tmp_path / "m.gguf")


@pytest.mark.parametrize("saved", ["in files", "in the config"])
def test_named_templates_are_kept(saved, model, tmp_path):
    if saved == "in files":
        (model / "additional_chat_templates").mkdir()
        (model / "additional_chat_templates/tool_use.jinja").write_text("tools")
    else:
        (model / "chat_template.jinja").unlink()
        named = [{"name": "default", "template": CHATML}, {"name": "tool_use", "template": "tools"}]
        edit_json(model / "tokenizer_config.json", chat_template=named)
    fields, _ = read_gguf(export(model, tmp_path / "m.gguf")["path"])
    assert fields["tokenizer.chat_template"] == CHATML
    assert fields["tokenizer.chat_template.tool_use"] == "tools"
    assert fields["tokenizer.chat_templates"] == ["tool_use"]


def test_a_model_that_does_not_sample_is_greedy_in_both_runtimes(model, tmp_path):
    edit_json(model / "generation_config.json", do_sample=False, stop_strings=["User:"])
    fields, _ = read_gguf(export(model, tmp_path / "m.gguf")["path"])
    assert fields["general.sampling.temp"] == 0
    lines = (tmp_path / "Modelfile").read_text().splitlines()
    assert lines[-2:] == ['PARAMETER stop "User:"', "PARAMETER temperature 0.0"]


def test_a_k_quant_without_the_quantizer_is_refused(model, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UserError, match=r"needs llama-quantize.*q8_0"):
        export(model, tmp_path / "m.gguf", quant="q4_k_m")


def test_eight_bit_blocks_have_the_bytes_of_the_gguf_package(model, tmp_path):
    weights, name = load_weights(model), "model.layers.1.mlp.up_proj.weight"
    weights[name][0] = 0
    weights[name][1, :32] = [127, *np.arange(-15, 16) + 0.5]  # ties
    weights[name][2, :32] = [127, *[np.nextafter(np.float32(0.5), np.float32(0))] * 31]
    save_file(weights, model / "model.safetensors")
    _, tensors = read_gguf(export(model, tmp_path / "out", quant="q8_0")["path"])
    wanted = gguf.quantize(weights[name], gguf.GGMLQuantizationType.Q8_0)
    assert tensors["blk.1.ffn_up.weight"].data.tobytes() == wanted.tobytes()


@pytest.mark.parametrize(("value", "message"), [(np.nan, "NaN"), (-1e9, "overflows")])
def test_a_value_that_eight_bits_cannot_hold_fails_the_job(value, message, model, tmp_path):
    weights = load_weights(model)
    weights["model.layers.1.mlp.up_proj.weight"][3, 5] = value
    save_file(weights, model / "model.safetensors")
    with pytest.raises(UserError, match=f"blk.1.ffn_up.weight .*{message}"):
        export(model, tmp_path / "out", quant="q8_0")
