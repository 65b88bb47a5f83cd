import pytest

from gpudeck.backends.data.examples import read_examples
from gpudeck.backends.data.folders import describe_files
from gpudeck.backends.data.source import DataSource
from gpudeck.common.errors import UserError
from tests.support.tiny import write_rows


@pytest.fixture
def read(tmp_path):
    def texts(*names, split="train", path=tmp_path, **fields):
        for name in names:
            write_rows(tmp_path / name, [{"text": name}])
        source = DataSource(str(path), (split,), strict=split != "train", **fields)
        return [found.example["text"] for found in read_examples(source)]

    return texts


@pytest.mark.parametrize(
    "name",
    [
        "test1",
        "testSet",
        "MyTestData",
        "testset",
        "gsm8ktest",
        "valsplit",
        "held_out",
        "holdout-2",
        "Testing/a",
        "val2017",
        "evaluation",
    ],
)
def test_a_file_that_looks_held_out_is_not_trained_on(read, tmp_path, name):
    assert read("latest.jsonl", "contest.jsonl", f"{name}.jsonl") == [
        "contest.jsonl",
        "latest.jsonl",
    ]
    assert read(path=tmp_path / f"{name}.jsonl") == [f"{name}.jsonl"]


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ("more.jsonl", "more.jsonl lies beside train.jsonl"),
        ("more.txt", "more.txt lies beside"),
        ("train2.xlsx", "train2.xlsx cannot be read"),
        ("train.json", "may hold the same rows"),
        ("train/test.jsonl", "names two splits"),
    ],
)
def test_no_data_file_is_passed_over_in_silence(read, other, message):
    with pytest.raises(UserError, match=message):
        read("train.jsonl", other)


def test_a_split_is_the_file_of_that_very_name_and_the_others_are_named(read, tmp_path):
    assert read("train.jsonl", "test.jsonl", "holdout.jsonl", split="holdout") == ["holdout.jsonl"]
    assert read(split="train+test") == ["train.jsonl", "test.jsonl"]
    said = describe_files(DataSource(str(tmp_path)))
    assert said == "Files: train.jsonl. Not read: holdout.jsonl, test.jsonl."


def test_a_split_may_have_a_name_of_its_own(read):
    names = ("train_sft-00.jsonl", "train_gen-00.jsonl", "dataset_info.json")
    assert read(*names, split="train_sft") == ["train_sft-00.jsonl"]


def test_a_split_that_is_not_there_does_not_fall_back(read, tmp_path):
    for path in (tmp_path, tmp_path / "train.jsonl"):
        with pytest.raises(UserError, match="has no 'trian' split"):
            read("train.jsonl", split="trian", path=path)


@pytest.mark.parametrize(
    "split",
    [
        "train[:2]",
        "train[7:]",
        "train[-3:]",
        "train[:25%]",
        "train[35%:-10%]",
        "train[:1]+train[5:6]",
    ],
)
def test_a_slice_of_a_file_is_what_the_datasets_library_would_give(read, tmp_path, split):
    from datasets.arrow_reader import ReadInstruction

    path = write_rows(tmp_path / "all.jsonl", [{"text": str(n)} for n in range(10)])
    ranges = ReadInstruction.from_spec(split).to_absolute({"train": 10})
    assert read(split=split, path=path) == [str(n) for r in ranges for n in range(r.from_, r.to)]


def test_a_config_chooses_a_folder(read, tmp_path):
    assert read("main/train.jsonl", "other/train.jsonl", config="other") == ["other/train.jsonl"]
    with pytest.raises(UserError, match=r"no folder 'mian'. Did you mean 'main'"):
        read(config="mian")
    with pytest.raises(UserError, match="leave out --dataset-config"):
        read(path=tmp_path / "main/train.jsonl", config="main")


def test_the_card_of_a_copy_from_the_hub_says_which_files_belong_together(read, tmp_path):
    entry = "- config_name: {}\n  data_files:\n  - split: train\n    path: {}/*\n"
    card = (
        "---\nconfigs:\n" + entry.format("easy", "a") + entry.format("hard", "b") + "---\n# Title"
    )
    (tmp_path / "README.md").write_text(card)
    assert read("a/1.jsonl", "b/1.jsonl", config="hard") == ["b/1.jsonl"]
    with pytest.raises(UserError, match=r"lists easy, hard. Choose one"):
        read()


def test_common_voice_and_manifests_with_segments_are_read(tmp_path):
    (tmp_path / "clips").mkdir()
    (tmp_path / "clips/a.mp3").touch()
    for name in ("train", "validated", "clip_durations"):
        (tmp_path / f"{name}.tsv").write_text('path\tsentence\na.mp3\t"Hi," she said\n')
    clip = {"path": str(tmp_path / "clips/a.mp3"), "bytes": None}
    (found,) = read_examples(DataSource(str(tmp_path), task="asr"))
    assert found.example == {"audio": clip, "text": '"Hi," she said'}
    row = {"audio_filepath": "clips/a.mp3", "offset": 1.5, "duration": 2, "text": "Hi"}
    (found,) = read_examples(DataSource(write_rows(tmp_path / "m.json", [row]), task="asr"))
    assert found.example["audio"] == {**clip, "offset": 1.5, "duration": 2}
