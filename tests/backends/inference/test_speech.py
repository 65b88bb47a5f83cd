"""Segments, long transcripts, unspaced languages, and the language that an adapter keeps."""

import json
from types import SimpleNamespace

import pytest

from gpudeck.backends.data.source import DataSource
from gpudeck.backends.inference import speech
from gpudeck.backends.inference.loading import load_model, load_tokenizer, model_folders
from gpudeck.backends.inference.model_options import ModelOptions
from gpudeck.common.errors import UserError
from tests.support.tiny import run_backend, write_rows

soundfile = pytest.importorskip("soundfile")
POSITIONS = 16


@pytest.fixture(scope="module")
def whisper(tmp_path_factory):
    """A multilingual Whisper with random weights, and a token for each byte."""
    import transformers
    from tokenizers.pre_tokenizers import ByteLevel
    from transformers.models.whisper.tokenization_whisper import LANGUAGES

    folder = tmp_path_factory.mktemp("whisper")
    marks = ["startoftranscript", *LANGUAGES, "translate", "transcribe", "notimestamps"]
    marks = [f"<|{name}|>" for name in marks]
    words = [*sorted(ByteLevel.alphabet()), "<|endoftext|>", *marks]
    ids = {word: number for number, word in enumerate(words)}
    tokenizer = transformers.WhisperTokenizer(vocab=ids, merges=[], pad_token="<|endoftext|>")
    tokenizer.add_tokens(marks, special_tokens=True)
    extractor = transformers.WhisperFeatureExtractor()
    transformers.WhisperProcessor(extractor, tokenizer).save_pretrained(folder)
    sizes = {"layers": 1, "attention_heads": 1, "ffn_dim": 8}
    small = {f"{side}_{key}": n for side in ("encoder", "decoder") for key, n in sizes.items()}
    ends = {f"{role}_token_id": ids["<|endoftext|>"] for role in ("bos", "eos", "pad")}
    ends["decoder_start_token_id"] = ids[marks[0]]
    config = transformers.WhisperConfig(
        vocab_size=len(ids), d_model=8, max_target_positions=POSITIONS, **small, **ends
    )
    transformers.WhisperForConditionalGeneration(config).save_pretrained(folder)
    transformers.GenerationConfig(
        is_multilingual=True,
        lang_to_id={mark: ids[mark] for mark in marks[1:-3]},
        task_to_id={"transcribe": ids["<|transcribe|>"]},
        no_timestamps_token_id=ids["<|notimestamps|>"],
        max_length=8,
        **ends,
    ).save_pretrained(folder)
    return folder


def clips(folder, *texts):
    soundfile.write(folder / "a.wav", [0.0] * 1600, 16000)
    return write_rows(folder / "rows.jsonl", [{"audio": "a.wav", "text": text} for text in texts])


@pytest.mark.parametrize("kind", ["eval", "train"])
def test_a_transcript_longer_than_the_model_writes_is_a_bad_row(whisper, tmp_path, kind, capsys):
    data = clips(tmp_path, "x" * (POSITIONS - 5), "x" * (POSITIONS - 4))
    job = {"model": whisper, "task": "asr", "language": "de", "dataset": data}
    job |= {"output": tmp_path / "out", "max_steps": 1} if kind == "train" else {}
    with pytest.raises(UserError, match=r"rows.jsonl:2: the transcript takes 17 tokens"):
        run_backend(kind, **job)
    run_backend(kind, **job, skip_bad_rows=True)
    said = {"eval": "Left out 1 bad row", "train": "Left out 1 row: bad row"}[kind]
    assert said in capsys.readouterr().err


def test_an_adapter_keeps_its_language_beside_other_generation_settings(whisper, tmp_path):
    (tmp_path / "beams.json").write_text(json.dumps({"num_beams": 2}))
    job = {"task": "asr", "dataset": clips(tmp_path, "ja"), "output": tmp_path / "out"}
    job |= {"generation_config": tmp_path / "beams.json", "max_steps": 1}
    run_backend("train", model=whisper, language="hindi", lora=True, **job)
    folders = model_folders(str(tmp_path / "out"))
    model = load_model(folders, ModelOptions(), speech=True)
    processor = load_tokenizer(folders, ModelOptions(), speech=True)
    assert speech.set_language(model, processor, None) == "hi"
    assert model.generation_config.num_beams == 2


@pytest.fixture
def validate(tmp_path, monkeypatch):
    """Check a segment of a file of 60 s in which each sample is its own time, and return it."""
    soundfile.write(tmp_path / "a.wav", [n / 100 for n in range(6000)], 100, subtype="FLOAT")
    monkeypatch.setattr(speech, "read_examples", lambda source, limit, validate, _: validate)

    def run(**segment):
        example = {"audio": {"path": tmp_path / "a.wav", "bytes": None, **segment}, "text": "hm"}
        speech.read_clips(DataSource("", task="asr"), None)(example)
        return example

    return run


@pytest.mark.parametrize(
    ("offset", "duration", "start", "seconds"),
    [(40.5, 2, 40.5, 2), (None, 3, 0, 3), (45, None, 45, 15), (59, 1.04, 59, 1)],
)
def test_only_a_rows_segment_is_heard(validate, offset, duration, start, seconds):
    heard = speech._waveform(validate(offset=offset, duration=duration), 100)
    assert (heard[0], len(heard)) == (start, seconds * 100)


@pytest.mark.parametrize(
    ("segment", "message"),
    [
        ({"offset": 10}, "lasts 50.0 s"),
        ({"duration": 0}, "lasts 0.0 s"),
        ({"offset": 55, "duration": 10}, "does not cover offset 55 and duration 10"),
        ({"offset": 61}, "does not cover offset 61"),
        ({"offset": -1, "duration": 2}, "does not cover"),
    ],
)
def test_a_segment_that_is_too_long_or_outside_its_file_is_bad(validate, segment, message):
    with pytest.raises(ValueError, match=message):
        validate(**segment)


@pytest.mark.parametrize(
    ("language", "said", "heard", "percent"),
    [
        ("zh", "今天天气好。", "今天 天汽好", 20),
        ("th", "สวัสดี", "สวัสดา", 100 / 6),
        (None, "これは pen", "これわ pen", 25),
        ("ko", "오늘 날씨", "오늘 날시", 50),
    ],
)
def test_languages_without_spaces_count_characters(language, said, heard, percent):
    normalize = speech.normalizer(ModelOptions(), None, language)
    assert speech.word_error_rate([said], [heard], normalize) == pytest.approx(percent)


def test_an_english_model_refuses_another_language():
    model = SimpleNamespace(generation_config=SimpleNamespace(is_multilingual=False))
    with pytest.raises(UserError, match="only English"):
        speech.set_language(model, None, "hindi")
