import numpy as np
import pytest

from gpudeck.backends.merge.tokens.templates import NAMED
from gpudeck.backends.weights.vocabulary import read_vocabulary
from gpudeck.common.errors import UserError
from tests.support.merging import merge
from tests.support.weights import EMBEDDING, HEAD, random_weights, read_json, save_model

COMMON = ["<unk>", "<s>", "</s>"]


@pytest.fixture
def model(tmp_path):
    def save(name, *, spare=0, **values):
        """A model in whose tables each token's row is filled with its value."""
        column = np.array([0] * len(COMMON) + [*values.values()] + [-1] * spare, "f4")
        table = np.repeat(column[:, None], 16, axis=1)
        weights = {**random_weights(), EMBEDDING: table, HEAD: table}
        words = [*COMMON, *values]
        return save_model(tmp_path / name, weights, words=words, template=f"{{{{ {name[0]} }}}}")

    return save


def by_token(out, **options):
    result = merge(out, **options)
    np.testing.assert_array_equal(result[HEAD], result[EMBEDDING])
    assert read_json(out / "config.json")["vocab_size"] == len(result[HEAD])
    return {t: result[HEAD][i, 0] for t, i in read_vocabulary(out).items() if t not in COMMON}


def test_rows_are_matched_by_token_when_only_their_order_differs(model, out):
    models = [model("a", cat=1, dog=10), model("b", dog=30, cat=3)]
    assert by_token(out, model=models) == {"cat": 2, "dog": 20}


def test_by_default_the_result_has_the_bases_tokens_and_warns_of_the_rest(model, out, capsys):
    base, tuned = model("base", cat=1, dog=10), model("tuned", new=7, cat=3, more=8)
    result = by_token(out, method="task_arithmetic", base=base, model=tuned)
    assert result == {"cat": 3, "dog": 10}
    assert "without 2 tokens" in capsys.readouterr().err


def test_padding_rows_never_meet_a_real_token(model, out):
    result = merge(out, model=[model("a", cat=1, spare=2), model("b", cat=3, new=99, spare=3)])
    assert result[HEAD][3:, 0].tolist() == [2, -1, -1]


def test_a_union_fills_a_missing_row_from_the_base_or_else_the_mean(model, out):
    models = [model("a", own=5, two=10, old=4), model("b", two=20), model("c", other=1)]
    options = {"base": model("base", old=0), "tokenizer_source": "union"}
    result = by_token(out, method="task_arithmetic", model=models, **options)
    assert result == {"old": 4, "own": 5, "two": 15, "other": 1}


def test_token_rules_and_padding(model, out):
    a, b = model("a", cat=1, dog=10, eel=4), model("b", cat=3, fox=40)
    tokens = {
        "cat": {"source": b, "force": True},
        "dog": {"source": {"kind": "zero"}},
        "<new>": {"source": {"kind": "model_token", "model": b, "token": "fox"}},
    }
    tokenizer = {"source": a, "tokens": tokens, "pad_to_multiple_of": 8}
    result = by_token(out, model=[a, b], tokenizer=tokenizer)
    assert result == {"cat": 3, "dog": 5, "eel": 4, "<new>": 40}
    assert read_json(out / "config.json")["vocab_size"] == 8


def test_tables_that_differ_and_cannot_be_matched_are_refused(tmp_path, family, out):
    bare = save_model(tmp_path / "bare", random_weights(rows=50), words=None)
    with pytest.raises(UserError, match=r"matched by token, but .*bare has no tokenizer"):
        merge(out, model=[family.a, bare])


def test_tokens_without_a_row_are_warned_of_and_the_advice_mends_that(tmp_path, out, capsys):
    short = save_model(tmp_path / "short", random_weights(rows=30))
    assert len(merge(out, model=short)[HEAD]) == 30
    assert "ids up to 39" in capsys.readouterr().err
    assert len(merge(out, model=short, tokenizer_source="base")[HEAD]) == 40


@pytest.mark.parametrize(
    ("asked", "expected"),
    [(None, "{{ a }}"), ("auto", "{{ b }}"), ("{{ x }}", "{{ x }}"), ("chatml", NAMED["chatml"])],
    ids=["own", "auto", "literal", "named"],
)
def test_the_chat_template_is_in_both_of_its_places(model, out, asked, expected):
    merge(out, model=[model(name, cat=1) for name in ("a", "b1", "b2")], chat_template=asked)
    assert (out / "chat_template.jinja").read_text() == expected
    assert read_json(out / "tokenizer_config.json")["chat_template"] == expected


@pytest.mark.slow
@pytest.mark.parametrize("template", NAMED)
def test_transformers_loads_a_union_and_chats_with_it(model, out, template):
    transformers = pytest.importorskip("transformers")
    models = [model("a", cat=1), model("b", dog=2, **{"<tool>": 3})]
    merge(out, model=models, tokenizer_source="union", chat_template=template)
    tokenizer = transformers.AutoTokenizer.from_pretrained(out)
    table = transformers.AutoModelForCausalLM.from_pretrained(out).lm_head.weight
    assert table[tokenizer.encode("cat dog <tool>"), 0].tolist() == [1, 2, 3]
    assert tokenizer.decode(tokenizer.encode("dog <tool>"), skip_special_tokens=True) == "dog"
    turns = [{"role": r, "content": f"#{n}"} for n, r in enumerate(["system", "user", "assistant"])]
    text = tokenizer.apply_chat_template(turns, tokenize=False)
    assert text.index("#0") < text.index("#1") < text.index("#2")
