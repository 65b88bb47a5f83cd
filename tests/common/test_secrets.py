import pytest

from gpudeck.common.secrets import Secrets, masked_code, masked_variables

MADE_UP = "0123abcd4567"


@pytest.mark.parametrize(
    "typed",
    [
        "train.py --fast --hub-token {}",
        "train.py '--api_key={}'",
        "train.py wandb.api_key={} lr=1",
        "export WANDB_API_KEY='{}'; train.py",
        "curl -H 'Authorization: Bearer {}'",
        'train.py --init \'{{"token": "{}"}}\'',
        "eval.py --model_args pretrained=a/b,token={},dtype=auto",
        "git clone https://me:{}@host.invalid/x",
    ],
)
def test_a_secret_is_found_in_what_was_typed(typed):
    assert Secrets(texts=[typed.format(MADE_UP)]).mask(f"a {MADE_UP}") == "a ***"


@pytest.mark.parametrize(
    "url", ["ntfy://{}", "tgram://1:{}/2", "https://hooks.slack.com/services/{}"]
)
def test_a_notifications_url_is_masked_in_a_diff(url):
    masked = masked_code(f"+  urls: [{url.format(MADE_UP)}, https://example.invalid/data]")
    assert MADE_UP not in masked and masked.endswith("***, https://example.invalid/data]")


@pytest.mark.parametrize(
    "typed",
    [
        "python hf_finetune_whisper_large_v3.py",
        "train.py --eos_token <|endoftext|> --max-tokens 100000000 text_key=question",
        "HF_TOKEN=$OTHER_VARIABLE train.py --token --verbosity --credentials /keys/lab.json",
    ],
)
def test_ordinary_words_are_not_taken_for_secrets(typed):
    assert Secrets(texts=[typed]).values == []


def test_variables_that_count_tokens_or_name_a_file_stay_readable():
    plain = {"MAX_TOKENS": "4096", "TOKENIZERS_PARALLELISM": "false", "HF_TOKEN_PATH": "/t"}
    assert masked_variables({**plain, "API_TOKENS": "a,b"}) == {**plain, "API_TOKENS": "***"}
