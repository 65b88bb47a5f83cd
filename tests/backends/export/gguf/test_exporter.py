"""What is in the files, read back by the gguf package. No llama.cpp is needed."""

import json
import shutil

import gguf
import numpy as np
import pytest

from gpudeck.common.errors import UserError
from tests.support.exports import CHATML, ROWS, edit_json, export, new_tokenizer, save_family
from tests.support.hub_server import USER, hub  # noqa: F401
from tests.support.weights import load_weights

pytest.importorskip("transformers")

CONVERTER = """
import json, os, sys
folder, _, file, *flags = sys.argv[1:]
print("converting")
if "failing" in flags:
    sys.exit("Model MambaForCausalLM is not supported")
json.dump([sorted(os.listdir(folder)), flags], open(file, "w"))
"""


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return save_family(tmp_path_factory.mktemp("llama"), intermediate_size=80)


@pytest.fixture
def model(original, tmp_path):
    return shutil.copytree(original, tmp_path / "model")


def read(path):
    reader = gguf.GGUFReader(path)
    fields = {key: field.contents() for key, field in reader.fields.items()}
    return fields, {tensor.name: tensor for tensor in reader.tensors}


@pytest.mark.parametrize(("quant", "error"), [("f16", 3e-4), ("bf16", 2e-3), ("q8_0", 3e-3)])
def test_weights_come_back_within_their_types_rounding(quant, error, model, tmp_path):
    _, tensors = read(export(model, tmp_path / "out", quant=quant)["path"])
    stored = tensors["blk.1.ffn_up.weight"]
    assert stored.tensor_type.name == quant.upper()
    source = load_weights(model)["model.layers.1.mlp.up_proj.weight"]
    np.testing.assert_allclose(gguf.dequantize(stored.data, stored.tensor_type), source, atol=error)


def test_norms_the_head_and_rows_of_odd_width_keep_more_bits(model, tmp_path):
    _, tensors = read(export(model, tmp_path / "out", quant="q4_0")["path"])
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
    fields, _ = read(export(model, tmp_path / "out", format="gguf")["path"])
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
    fields, _ = read(export(model, tmp_path / "m.gguf")["path"])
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


def test_a_k_quant_without_the_quantizer_is_refused(model, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UserError, match=r"needs llama-quantize.*q8_0"):
        export(model, tmp_path / "m.gguf", quant="q4_k_m")


def test_another_family_goes_through_the_converter(model, tmp_path, capfd):
    edit_json(model / "config.json", model_type="mamba", tie_word_embeddings=True)
    (script := tmp_path / "convert.py").write_text(CONVERTER)
    export(model, tmp_path / "m.gguf", quant="q8_0", converter=script)
    files, flags = json.loads((tmp_path / "m.gguf").read_text())
    assert {"config.json", "model.safetensors", "tokenizer.json"} < set(files)
    assert flags == ["--outtype", "q8_0", "--model-name", "m"]
    assert (tmp_path / "Modelfile").exists() and not capfd.readouterr().out
    with pytest.raises(UserError, match="status 1: Model MambaForCausalLM is not supported"):
        export(model, tmp_path / "failing.gguf", converter=script)
    assert not list(tmp_path.glob("*failing*"))
