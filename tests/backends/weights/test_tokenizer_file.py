import json
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpudeck.backends.weights import tokenizer_file
from gpudeck.backends.weights.tokenizer_file import append_added_tokens
from gpudeck.backends.weights.vocabulary import read_vocabulary
from gpudeck.common.errors import UserError

AWKWARD = st.lists(st.sampled_from([*',"\\{}[]: a😀', '"vocab":{', '"added_tokens":['])).map(
    "".join
)


@pytest.fixture(scope="module", autouse=True)
def small_pieces():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tokenizer_file, "_PIECE", 7)
        yield


@settings(max_examples=150)
@given(
    words=st.lists(AWKWARD, unique=True, max_size=12),
    special=st.integers(0, 2),
    unigram=st.booleans(),
    reverse=st.booleans(),
    indent=st.sampled_from([None, 2]),
    encoding=st.sampled_from(["utf-8", "utf-8", "utf-8-sig", "utf-16"]),
)
def test_pieces_read_and_extend_what_a_whole_parse_would(
    tmp_path_factory, words, special, unigram, reverse, indent, encoding
):
    ids = {word: index for index, word in enumerate(words)}
    added = [{"id": ids[word], "content": word} for word in words[:special]]
    model = {"vocab": [[word, -1.5] for word in words] if unigram else ids, "merges": [["a", "b"]]}
    parts = [("added_tokens", added), ("model", model)]
    text = json.dumps(dict(parts[:: -1 if reverse else 1]), indent=indent, ensure_ascii=False)
    path = tmp_path_factory.getbasetemp() / "pieces" / "tokenizer.json"
    path.parent.mkdir(exist_ok=True)
    path.write_text(text, encoding=encoding, newline="\r\n")
    assert read_vocabulary(path.parent) == ids

    new = [{"id": 50, "content": "ж"}, {"id": 51, "content": '"'}]
    append_added_tokens(path, iter(new))
    assert json.loads(path.read_bytes()) == {"added_tokens": added + new, "model": model}


@pytest.mark.parametrize(
    "rest",
    ['{"a": 0, "bbbbbbb": 1', '{"a": 0, "b', '{"a": -1}}}', '{"a": 1e3}}}', '{"a": 4294967296}}}'],
)
def test_a_broken_vocabulary_is_refused(tmp_path, rest):
    (tmp_path / "tokenizer.json").write_text('{"added_tokens": [], "model": {"vocab": ' + rest)
    with pytest.raises(UserError, match="malformed"):
        read_vocabulary(tmp_path)


def test_many_added_tokens_are_read_in_little_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(tokenizer_file, "_PIECE", 1 << 12)
    added = [{"id": n, "content": f"😀{n}", "special": False} for n in range(20_000)]
    path = tmp_path / "tokenizer.json"
    path.write_text(json.dumps({"added_tokens": added, "model": {"vocab": {}}}, ensure_ascii=False))
    tracemalloc.start()
    try:
        assert sum(1 for _ in tokenizer_file.added_tokens(path)) == len(added)
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 2
    finally:
        tracemalloc.stop()
