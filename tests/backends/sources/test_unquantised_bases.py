"""Following an adapter from a 4-bit base, which bitsandbytes itself made, to the original."""

import shutil

import pytest

from gpudeck.backends.sources.unquantised_bases import foldable_base
from gpudeck.common.errors import UserError
from tests.support.architectures import adapt, assert_same_answers, save_architecture
from tests.support.exports import edit_json, export
from tests.support.random_models import load_whole
from tests.support.weights import write_json


def adapter_on(folder, base):
    folder.mkdir()
    write_json(folder / "adapter_config.json", {"base_model_name_or_path": str(base)})
    return folder


@pytest.fixture(params=[{"bnb_4bit_quant_type": "nf4", "bnb_4bit_use_double_quant": True}, {}])
def copy(request, tmp_path):
    """A 4-bit copy of the model in `llama` beside it."""
    pytest.importorskip("bitsandbytes")
    import transformers

    settings = transformers.BitsAndBytesConfig(load_in_4bit=True, **request.param)
    model = transformers.AutoModelForCausalLM.from_pretrained(
        save_architecture("llama", tmp_path / "llama"), quantization_config=settings
    )
    model.save_pretrained(tmp_path / "llama-bnb-4bit")
    return tmp_path / "llama-bnb-4bit"


def test_an_export_folds_into_the_model_that_was_quantised(copy, tmp_path):
    adapted = adapt(tmp_path / "llama", tmp_path / "adapter", target_modules=["q_proj"])
    edit_json(tmp_path / "adapter" / "adapter_config.json", base_model_name_or_path=str(copy))
    assert export(tmp_path / "adapter", tmp_path / "out")["base"] == str(tmp_path / "llama")
    assert_same_answers(load_whole(tmp_path / "out"), adapted)


def test_a_card_is_believed_only_if_the_values_agree(copy, tmp_path):
    adapt(tmp_path / "llama", tmp_path / "small change", target_modules=["q_proj"], lora_alpha=0.2)
    export(tmp_path / "small change", tmp_path / "relative")
    original = shutil.move(tmp_path / "llama", tmp_path / "original")
    adapter = adapter_on(tmp_path / "adapter", copy)
    (copy / "README.md").write_text(f"---\nbase_model:\n- {original}\n---\n")
    assert foldable_base(adapter) == str(original)
    (copy / "README.md").write_text(f"---\nbase_model: {tmp_path / 'relative'}\n---\n")
    with pytest.raises(UserError, match=r"--base MODEL.*MODEL\+ADAPTER"):
        foldable_base(adapter)


@pytest.mark.parametrize("ending", ["-bnb-4bit", "-unsloth-bnb-4bit"])
def test_unsloths_copies_are_followed_without_being_downloaded(ending, tmp_path):
    adapter = adapter_on(tmp_path / "adapter", f"unsloth/Qwen3-8B{ending}")
    fetched = []
    assert foldable_base(adapter, fetch=fetched.append) == "unsloth/Qwen3-8B"
    assert fetched == ["unsloth/Qwen3-8B"]


def test_an_original_that_cannot_be_had_is_explained(tmp_path):
    def fetch(name):
        raise UserError(f"Cannot find {name}.")

    with pytest.raises(UserError, match=r"16-bit original\. Cannot find unsloth/a\. .* --base"):
        foldable_base(adapter_on(tmp_path / "adapter", "unsloth/a-bnb-4bit"), fetch)


def test_a_base_of_another_method_is_refused_with_the_way_out(tmp_path):
    write_json(tmp_path / "config.json", {"quantization_config": {"quant_method": "gptq"}})
    with pytest.raises(UserError, match="--base"):
        foldable_base(adapter_on(tmp_path / "adapter", tmp_path), fetch=lambda _: tmp_path)
