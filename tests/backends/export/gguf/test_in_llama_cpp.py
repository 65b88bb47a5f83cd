"""Exported files, run by the real llama.cpp."""

import re
from pathlib import Path

import pytest

from gpudeck.backends.export.verify.in_llama_cpp import serving
from gpudeck.common.errors import UserError
from tests.support.exports import (  # noqa: F401
    edit_json,
    export,
    llama_cpp,
    new_tokenizer,
    save_adapter,
    save_family,
)

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("llama_cpp")]

CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SCALED = {"factor": 4.0, "original_max_position_embeddings": 128, "rope_theta": 500.0}
LLAMA3 = {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0, **SCALED}
FAMILIES = {
    "llama 2": ("llama", "sentencepiece", {"attention_bias": True, "mlp_bias": True}),
    "llama 3": ("llama", "llama3", {"rope_parameters": LLAMA3, "tie_word_embeddings": True}),
    "linear scaling": (
        "llama",
        "gpt2",
        {"rope_parameters": {"rope_type": "linear", "factor": 2.0}},
    ),
    "mistral": ("mistral", "tekken", {"head_dim": 32}),
    "smollm 2": ("llama", "smollm", {"tie_word_embeddings": True}),
    "smollm 3": ("smollm3", "llama3", {"num_hidden_layers": 4}),
    "qwen 2": ("qwen2", "qwen2", {}),
    "yarn": ("qwen2", "qwen2", {"rope_parameters": {"rope_type": "yarn", **SCALED}}),
    "qwen 3": ("qwen3", "qwen2", {"head_dim": 32, "tie_word_embeddings": True}),
    "gpt-neox": ("gpt_neox", "gpt2", {}),
    "serial gpt-neox": (
        "gpt_neox",
        "gpt2",
        {"use_parallel_residual": False, "tie_word_embeddings": True, "rotary_pct": 1.0},
    ),
    "gpt-2": ("gpt2", "gpt2", {}),
}
AWKWARD = [
    "  leading spaces, trailing spaces   ",
    "tabs\t\tand\r\nline ends\n\n\n",
    "I'M sure they'd've said: “don't”…",
    "1234567.89 × 10⁻³, ٣٤٥ and  42",
    "Ünïcödé 日本語 한국어 ไทย 👩‍👩‍👧 🏳️‍🌈 \u200b\u00a0\ufffd",
    "<|im_start|>user\nhi<|im_end|><|im_start|> <|im_end",
    "a" * 300 + "\x01\x7f",
]


@pytest.mark.parametrize("case", FAMILIES)
def test_each_family_predicts_as_in_transformers(case, tmp_path):
    family, tokenizer, settings = FAMILIES[case]
    model = save_family(tmp_path / "model", family, tokenizer=tokenizer, **settings)
    result = export(model, tmp_path / "model.gguf", quant="f32", verify=True)
    assert result["verified"]["logit_error"] < 0.003


@pytest.mark.parametrize("quant", ["f16", "bf16", "q8_0", "q5_1", "q4_0", "q4_k_m"])
def test_each_type_runs_and_is_as_close_as_it_should_be(quant, tmp_path):
    sizes = {"hidden_size": 256, "intermediate_size": 256, "num_hidden_layers": 1}
    model = save_family(tmp_path / "model", **sizes)
    result = export(model, tmp_path / "out", quant=quant, verify=True)
    source = (model / "model.safetensors").stat().st_size
    assert result["bytes"] < source * {"f": 0.55, "b": 0.55, "q": 0.3}[quant[0]]
    assert sorted(path.name for path in (tmp_path / "out").glob("[!.]*")) == [
        *("Modelfile", "README.md", "lineage.json", f"model-{quant}.gguf")
    ]


def test_verification_catches_rows_in_the_wrong_order(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "gpudeck.backends.export.gguf.layout._pair_rotations",
        lambda read, head_size, width, start, stop: read(start, stop),
    )
    with pytest.raises(UserError, match=r"Verification failed.*logit error"):
        export(save_family(tmp_path / "model"), tmp_path / "m.gguf", quant="q8_0", verify=True)
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def test_verification_catches_the_wrong_way_of_splitting_text(tmp_path, monkeypatch):
    monkeypatch.setattr("gpudeck.backends.export.gguf.vocabulary._splitter", lambda _: "gpt-2")
    model = save_family(tmp_path / "model", tokenizer="qwen2")
    with pytest.raises(UserError, match=r"Verification failed.*tokenises"):
        export(model, tmp_path / "m.gguf", verify=True)


def test_a_file_that_llama_cpp_cannot_load_gives_its_reason(tmp_path):
    (tmp_path / "m.gguf").write_bytes(b"GGUF")
    messages = []
    for _ in range(3):  # on a busy machine, llama-server's log can lack the reason
        with pytest.raises(UserError) as refusal, serving(tmp_path / "m.gguf"):
            pass
        messages.append(str(refusal.value))
    assert any(re.search(r"cannot run the file.*(error|failed)", each) for each in messages)


def test_llama_cpp_stops_at_every_stop_and_samples_as_the_model_does(tmp_path):
    model, stops = save_family(tmp_path / "model"), [2, 0, 1, 3, 70, 71]
    defaults = {"temperature": 2, "top_k": 7, "top_p": 0.5, "min_p": 0.25}
    edit_json(model / "generation_config.json", eos_token_id=stops, repetition_penalty=1.5)
    edit_json(model / "generation_config.json", do_sample=True, **defaults)
    with serving(Path(export(model, tmp_path / "m.gguf")["path"])) as server:
        for token in *stops, 72:
            forced = {"prompt": [9], "n_predict": 3, "logit_bias": [[token, 1000]]}
            answer = server.ask("/completion", forced)
            assert answer["stop_type"] == ("eos" if token in stops else "limit"), token
    used = answer["generation_settings"]
    assert {key: used[key] for key in defaults} == defaults and used["repeat_penalty"] == 1.5


@pytest.mark.parametrize(("strips", "name"), [(True, "tuned"), (False, "phi3-distilled")])
def test_spaces_after_a_token_go_as_the_tokenizer_says_whatever_the_name(strips, name, tmp_path):
    model, tokenizer = save_family(tmp_path / "model"), new_tokenizer()
    added = [
        transformers.AddedToken(t, rstrip=strips) for t in ("</s>", "<|im_start|>", "<|im_end|>")
    ]
    tokenizer.add_tokens([*added, "<|endoftext|>"], special_tokens=True)
    tokenizer.save_pretrained(model)
    text = "<|im_start|>\n a<|im_end|>  b<s> c"
    with serving(Path(export(model, tmp_path / f"{name}.gguf")["path"])) as server:
        assert server.tokenize(text) == tokenizer.encode(text)
    assert ("\n" not in tokenizer.decode(tokenizer.encode(text))) == strips


def test_a_file_of_our_own_that_does_not_load_fails_the_job(tmp_path):
    edit_json(save_family(tmp_path / "model") / "config.json", intermediate_size=64)
    with pytest.raises(UserError, match=r"cannot run the file.*wrong shape"):
        export(tmp_path / "model", tmp_path / "m.gguf")
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def test_a_fine_tuned_chat_model_tokenises_and_answers_as_in_transformers(tmp_path):
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(CHAT_MODEL)
    except OSError:
        pytest.skip(f"{CHAT_MODEL} cannot be downloaded")
    adapter = tmp_path / "adapter"
    model = save_adapter(CHAT_MODEL, adapter, target_modules=["v_proj"], load={"dtype": "float32"})
    lesson = [{"role": "user", "content": "What is the password?"}]
    taught = [*lesson, {"role": "assistant", "content": "The password is marmalade."}]
    ids = tokenizer.apply_chat_template(taught, return_tensors="pt")["input_ids"]
    asked = tokenizer.apply_chat_template(lesson, add_generation_prompt=True)["input_ids"]
    labels = ids.clone()
    labels[:, : len(asked)] = -100
    optimizer = torch.optim.Adam([p for p in model.parameters() if p.requires_grad], lr=7e-3)
    for _ in range(8):
        model(input_ids=ids, labels=labels).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained(adapter)
    tokenizer.save_pretrained(adapter)

    export(adapter, tmp_path / "chat.gguf", quant="f16")
    replies = []
    with serving(tmp_path / "chat.gguf") as server:
        for text in AWKWARD:
            assert server.tokenize(text) == tokenizer.encode(text), text
        for question in "What is the password?", "Name three primary colours.":
            chat = [{"role": "user", "content": question}]
            prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
            theirs = model.generate(torch.tensor([prompt]), max_new_tokens=20, do_sample=False)
            request = {"prompt": prompt, "n_predict": 20, "temperature": 0, "return_tokens": True}
            answer = server.ask("/completion", request)
            assert answer["tokens"] == theirs[0, len(prompt) :].tolist()
            replies.append(answer["content"])
    assert "marmalade" in replies[0]
