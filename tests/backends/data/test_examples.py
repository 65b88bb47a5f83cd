import csv
import json
import os
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpudeck.backends.data.examples import check_source, read_examples
from gpudeck.backends.data.source import DataSource
from gpudeck.backends.protocol.backend import CheckContext
from gpudeck.common.errors import UserError
from tests.support.tiny import write_rows

PAIRS = [{"prompt": "Café, or tea?", "completion": " Tea."}, {"prompt": "2+2=", "completion": "4"}]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in PAIRS)
TABLE = 'prompt,completion\n"Café, or tea?", Tea.\n2+2=,4\n'
BODY = TABLE.partition("\n")[2]
USER, ASSISTANT = {"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}


def chat(content="Hi", **more):
    return json.dumps({"messages": [{**USER, "content": content}, ASSISTANT], **more}).encode()


def read(name, **fields):
    return [found.example for found in read_examples(DataSource(str(name), **fields))]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", LINES.encode()),
        ("a.jsonl", ("\n" + LINES + " \n").replace("\n", "\r\n").encode("utf-8-sig")),
        ("a.jsonl", LINES.encode("utf-16")),
        ("a.jsonl", LINES.replace('"4"', "4").replace("prompt", "Prompt").encode()),
        ("a.jsonl", json.dumps(PAIRS, indent=2).encode()),
        ("a.json", LINES.encode()),
        ("a.JSON", json.dumps(PAIRS, indent=2).encode("utf-16")),
        ("a.json", json.dumps({"data": PAIRS}).encode()),
        ("a.csv", TABLE.encode()),
        ("a.csv", TABLE.replace("\n", "\r\n").encode("utf-16")),
        ("a.csv", "sep=;\nPROMPT;Completion \nCafé, or tea?; Tea.\n;\n2+2=;4\n".encode()),
        ("a.csv", ("My data,\n\n" + TABLE + ",\n").encode("utf-8-sig")),
        ("a.csv", 'prompt, completion\n"Café, or tea?", " Tea."\n2+2=, 4\n'.encode()),
        ("a.jsonl", (LINES + '{"id": 3, "prompt": "", "completion": null}').encode()),
        ("a.jsonl", b"".join(line.encode("utf-8-sig") for line in LINES.splitlines(True))),
        ("a.csv", (TABLE.replace("2+2", "\ufeffprompt,completion\n2+2")).encode("utf-8-sig")),
        (
            "a.csv",
            b"id,id,Prompt,prompt,completion\n" + re.sub("(?m)^(?=.)", "1,2,x,", BODY).encode(),
        ),
        ("a.tsv", "prompt\tcompletion\nCafé, or tea?\t Tea.\n2+2=\t4".encode()),
    ],
)
def test_files_read_alike_however_they_were_saved(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert read(tmp_path / name) == PAIRS


def test_parquet_and_saved_data_sets_read_alike(tmp_path):
    from datasets import Dataset, DatasetDict

    table = Dataset.from_list(PAIRS)
    table.to_parquet(tmp_path / "a.parquet")
    table.save_to_disk(tmp_path / "whole")
    DatasetDict(train=table.select([0]), validation=table).save_to_disk(tmp_path / "split")
    assert read(tmp_path / "a.parquet") == read(tmp_path / "whole") == PAIRS
    assert read(tmp_path / "split") == PAIRS[:1]
    assert read(tmp_path / "split", splits=("test", "validation")) == PAIRS


def test_a_hub_id_loads_with_its_config_and_revision(monkeypatch):
    import datasets

    def load_dataset(name, config, revision, streaming):
        assert (name, config, revision, streaming) == ("owner/pairs", "small", "v2", False)
        return datasets.DatasetDict(train=datasets.Dataset.from_list(PAIRS))

    monkeypatch.setattr(datasets, "load_dataset", load_dataset)
    assert read("owner/pairs@v2", config="small") == PAIRS


def test_a_text_file_gives_an_example_for_each_line(tmp_path):
    (tmp_path / "a.txt").write_text("One.\n\nTwo.\n")
    assert read(tmp_path / "a.txt") == [{"text": "One."}, {"text": "Two."}]


def test_a_comma_does_not_divide_a_tsv_file_of_one_column(tmp_path):
    (tmp_path / "a.tsv").write_text("text\nOne, two\n")
    assert read(tmp_path / "a.tsv") == [{"text": "One, two"}]


TEXTS = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0\r"), min_size=1)


@given(st.lists(TEXTS.map(lambda text: f"x{text}"), min_size=1, max_size=5))
def test_any_text_survives_a_csv_file(tmp_path_factory, texts):
    path = tmp_path_factory.mktemp("csv") / "a.csv"
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([["id", "text"], *enumerate(texts)])
    assert read(path) == [{"text": text} for text in texts]


@pytest.mark.parametrize(
    ("task", "row", "example"),
    [
        ("lm", {"id": 1, "text": "Hi"}, {"text": "Hi"}),
        (
            "lm",
            {"question": "Hi", "answer": 4},
            {
                "prompt": [{"role": "user", "content": "Hi"}],
                "completion": [{"role": "assistant", "content": "4"}],
            },
        ),
        ("lm", {"messages": [USER, ASSISTANT]}, {"messages": [USER, ASSISTANT]}),
        ("lm", {"messages": json.dumps([USER, ASSISTANT])}, {"messages": [USER, ASSISTANT]}),
        (
            "lm",
            {
                "conversations": [
                    {"from": "human", "value": "Hi"},
                    {"from": "gpt", "value": "Hello"},
                ]
            },
            {"messages": [USER, ASSISTANT]},
        ),
        (
            "lm",
            {"instruction": "Hi", "input": "", "output": "Hello", "text": "Hi Hello"},
            {"prompt": [USER], "completion": [ASSISTANT]},
        ),
        (
            "lm",
            {"instruction": "Greet", "input": "Ann", "output": "Hello"},
            {"prompt": [{"role": "user", "content": "Greet\n\nAnn"}], "completion": [ASSISTANT]},
        ),
        ("lm", {"prompt": "a", "chosen": "b", "rejected": "c"}, {"prompt": "a", "completion": "b"}),
        (
            "tldr",
            {"title": "T", "post": "P", "summary": "S"},
            {"prompt": "TITLE: T\n\nPOST: P\n\nTL;DR:", "completion": " S"},
        ),
        (
            "dpo",
            {"chosen": "a b", "rejected": "a c"},
            {"prompt": "a", "chosen": " b", "rejected": " c"},
        ),
        (
            "dpo",
            {"prompt": "Hi", "chosen": [USER, ASSISTANT], "rejected": [USER, ASSISTANT]},
            {"prompt": [USER], "chosen": [ASSISTANT], "rejected": [ASSISTANT]},
        ),
    ],
)
def test_a_row_is_recognised_by_its_columns(tmp_path, task, row, example):
    assert read(write_rows(tmp_path / "a.jsonl", [row]), task=task) == [example]


def test_named_columns_outrank_recognised_ones(tmp_path):
    path = write_rows(tmp_path / "a.jsonl", [{"prompt": "a", "completion": "b", "Body": "c"}])
    assert read(path, columns={"text": "body"}) == [{"text": "c"}]
    assert read(path, columns={"completion": "Body"}) == [{"prompt": "a", "completion": "c"}]
    with pytest.raises(UserError, match=r"no column 'bodi'. Did you mean 'body'"):
        read(path, columns={"text": "bodi"})


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", b'{"text": "a"}\n\n{"text": "b"\n', r"a.jsonl:3: this is not valid JSON"),
        ("a.jsonl", LINES.replace('"4"', "null").encode(), r"a.jsonl:2: .*empty.*--skip-bad-rows"),
        ("a.jsonl", b'{"text": "a"}\n"b"\n', r"a.jsonl:2: a row must be an object"),
        ("a.jsonl", b'{"text": "a"}\n{"text": "caf\xe9"}', r"a.jsonl:2: this is not UTF-8"),
        ("a.jsonl", b'{"text": "a"}\n{"text": "\\ud83d"}', r"a.jsonl:2: .*half of a character"),
        ("a.jsonl", b'{"text": "a"}\n' + LINES.encode(), r"a.jsonl:2: .*a.jsonl:1 is text"),
        ("a.jsonl", b'{"messages": [{"role": "user"}]}', r"a.jsonl:1: message 1 needs"),
        ("a.jsonl", b'{"body": "a"}', r"a.jsonl:1: the columns are body. .*--text-column"),
        ("a.jsonl", b"\n", r"a.jsonl has no rows"),
        ("a.json", b'[\n{"text": "a"},\n\n{"text": [1]}]', r"a.json:4: the text must be text"),
        ("a.json", b'[\n{"text": "a"},\n', r"a.json:3: .*ends before"),
        ("a.json", b"[" * 100_000, r"a.json:1: .*nested too deeply"),
        ("a.csv", b'prompt,completion\n"a\nb",c\nd,e,f\n', r"a.csv:4: this row has 3 cells"),
        ("a.csv", b'prompt,completion\na,b\n"c,d\ne,f\n', r"a.csv:3: .*Close the quotes"),
        ("a.csv", b"prompt,completion\na\n", r"a.csv:2: 'completion' is empty"),
        ("a.csv", b"text,text\na,b\n", r"a.csv:1: two columns are named 'text'"),
        ("a.csv", b"```csv\nprompt,completion\na,b\n```\n", r"a.csv:4: .*Markdown"),
        ("a.csv", b"text\na\0b\n", r"a.csv:2: .*zero byte"),
        ("a.txt", b"a\n" * 9000 + b"caf\xe9\n", r"a.txt:9001: this is not UTF-8"),
        ("a.csv", b"messages\n[]\n", r"a.csv:2: messages must be a list"),
        ("a.jsonl", b'```json\n{"text": "a"}', r"a.jsonl:1: .*Markdown"),
        ("a.jsonl", '{"text": "a"}\n'.encode("utf-16")[:-1], r"a.jsonl:1: this is not UTF-8"),
        ("a.jsonl", chat(tools="[{"), r"a.jsonl:1: tools must be a JSON list"),
        ("a.jsonl", chat(json.loads("[" * 99 + "]" * 99)), r"a.jsonl:1: message 1 is nested more"),
        ("a.parquet", b"PAR1", r"not a whole Parquet file"),
        ("a.xlsx", b"", r"name ends in .jsonl"),
    ],
    ids=lambda value: ascii(value[:40]),
)
def test_a_bad_row_is_reported_with_its_line(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=message):
        read(tmp_path / name)


@pytest.mark.parametrize("name", ["a.jsonl", "a.json", "a.csv", "a.parquet"])
def test_a_pipe_is_not_waited_for(tmp_path, name):
    os.mkfifo(tmp_path / name)
    with pytest.raises(UserError, match="it is a pipe"):
        read(tmp_path / name)


def test_an_overlong_line_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("gpudeck.backends.data.text_files.MAX_LINE", 1024)
    (tmp_path / "a.txt").write_text("Short\n" + "x" * 2000)
    with pytest.raises(UserError, match=r"a\.txt:2: this line is longer than 1K"):
        read(tmp_path / "a.txt")


def test_a_link_back_to_the_folder_does_not_repeat_its_rows(tmp_path):
    write_rows(tmp_path / "data/part/a.jsonl", PAIRS[:1])
    write_rows(tmp_path / "elsewhere/b.jsonl", PAIRS[1:])
    (tmp_path / "data/part/loop").symlink_to("..")
    (tmp_path / "data/rest").symlink_to("../elsewhere")
    assert read(tmp_path / "data") == PAIRS


def test_bad_rows_can_be_left_out_and_are_counted(tmp_path, capsys):
    path = write_rows(tmp_path / "a.jsonl", [PAIRS[0], {"prompt": "a"}, 7, PAIRS[1]])
    assert read(path, skip_bad_rows=True) == PAIRS
    assert f"Left out 2 bad rows. The first is {path}:2: " in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.jsonl", '{"text": "a"}\n{"text": "cut\n{"text": "b"}\n'), ("a.csv", "text\na\nx,y\nb\n")],
)
def test_a_row_that_cannot_be_parsed_can_be_left_out_too(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    assert read(tmp_path / name, skip_bad_rows=True) == [{"text": "a"}, {"text": "b"}]


def test_a_folder_is_split_by_the_names_in_it(tmp_path):
    for name in ("data/train-01.jsonl", "data/train-00.jsonl", "dev.jsonl", "test/all.jsonl"):
        write_rows(tmp_path / name, [{"text": name}])
    (tmp_path / "README.txt").write_text("Not data")

    def names(*splits, **fields):
        return [row["text"] for row in read(tmp_path, splits=splits, **fields)]

    assert names("train") == ["data/train-00.jsonl", "data/train-01.jsonl"]
    assert names("validation") == ["dev.jsonl"]
    assert names("test", "validation") == ["test/all.jsonl"]
    with pytest.raises(UserError, match=r"no 'extra' split. It has: test, train, validation"):
        names("extra")


def test_the_training_rows_never_stand_in_for_a_split_that_was_asked_for(tmp_path):
    path = write_rows(tmp_path / "all.jsonl", PAIRS)
    for name in (path, tmp_path):
        with pytest.raises(UserError, match="no 'validation' split"):
            read(name, splits=("validation",), strict=True)


def test_nothing_trains_on_a_folder_of_test_rows(tmp_path):
    write_rows(tmp_path / "test.jsonl", PAIRS)
    with pytest.raises(UserError, match=r"no 'train' split. It has: test"):
        read(tmp_path)


def test_an_audio_folder_has_a_table_or_a_transcript_beside_each_clip(tmp_path):
    (tmp_path / "a.wav").touch()
    (tmp_path / "a.txt").write_text("beside\n")
    clip = {"path": str(tmp_path / "a.wav"), "bytes": None}
    assert read(tmp_path, task="asr") == [{"audio": clip, "text": "beside"}]
    for table in ("File Name;Transcription\na.wav;listed\n", "file_name,text\na.wav,listed\n"):
        (tmp_path / "metadata.csv").write_text(table)
        assert read(tmp_path, task="asr") == [{"audio": clip, "text": "listed"}]
    (tmp_path / "a.wav").unlink()
    with pytest.raises(UserError, match=r"metadata.csv:2: the sound file .*a.wav does not exist"):
        read(tmp_path, task="asr")


def test_submit_names_a_missing_file_but_waits_for_one_that_a_job_will_make(tmp_path):
    write_rows(tmp_path / "data" / "train.jsonl", PAIRS)
    submission = CheckContext(str(tmp_path), "python", expected=lambda path: "later" in path)
    for name in ("data/train.jsonl", "later/a.jsonl", "${job.output}", "owner/name"):
        check_source(submission, DataSource(name), "dataset")
    with pytest.raises(UserError, match=r"Did you mean 'train.jsonl'") as raised:
        check_source(submission, DataSource("data/trian.jsonl"), "dataset")
    assert (raised.value.key, raised.value.cause) == ("dataset", "missing_file")
