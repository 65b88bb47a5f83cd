import pytest

from gpudeck.common.redaction import redacted


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("/home/u1/my runs/sft/", "sft"),
        ("~/data/train.jsonl", "train.jsonl"),
        ("../up/model", "model"),
        ("/a/runs/sft/checkpoint-20", "sft/checkpoint-20"),
        ("/a/base+/a/lora", "base+lora"),
        ("--config=/etc/site/ds.json --fast", "--config=ds.json --fast"),
        ("file:///home/u1/x.csv", "x.csv"),
        ("https://u1:pw@example.com/d.csv?sig=abc", "https://example.com/d.csv"),
        ("Bearer hf_" + "a" * 34, "Bearer ***"),
    ],
)
def test_paths_and_secrets_are_cut(text, shown):
    assert redacted({"value": [text]}) == {"value": [shown]}


@pytest.mark.parametrize("text", ["lab/tiny@v1", "</s>", "[/INST]", "a / b", "1/2", "cosine"])
def test_other_text_is_left_alone(text):
    assert redacted(text) == text


def test_secret_arguments_go_and_a_tokenizers_stay():
    secret = dict.fromkeys(("hub_token", "token", "wandb_api_key", "password"), "x")
    plain = {"eos_token": "</s>", "max_tokens": 5, "tokenizer_source": "union"}
    assert redacted({"deep": secret | plain}) == {"deep": plain}


def test_a_secret_of_the_environment_is_masked_under_any_name(monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", "0123456789abcdef")
    assert redacted({"run_name": "a-0123456789abcdef"}) == {"run_name": "a-***"}
