"""Whisper on recorded speech: the card names in Debian's pocketsphinx-testdata."""

import re
from pathlib import Path

import pytest

from gpudeck.backends.data.source import DataSource
from gpudeck.backends.inference.speech import read_clips
from gpudeck.common.errors import UserError
from tests.support.tiny import read_events, run_backend, write_rows

soundfile = pytest.importorskip("soundfile")
CARDS = Path("/usr/share/pocketsphinx/test/data/cards")


@pytest.mark.slow
@pytest.mark.parametrize("extra", [{"learning_rate": 5e-5}, {"lora": True, "learning_rate": 1e-3}])
def test_whisper_learns_to_spell_out_numbers(tmp_path, events, extra):
    if not CARDS.is_dir():
        pytest.skip("install pocketsphinx-testdata")
    lines = re.findall(r"<s> (.*?) +</s> \((\d+)\)", (CARDS / "cards.transcription").read_text())
    rows = [{"audio": str(CARDS / f"{name}.wav"), "sentence": text} for text, name in lines]
    held_out, output = write_rows(tmp_path / "test.jsonl", rows[2:4]), tmp_path / "out"
    result = run_backend(
        "train",
        model="openai/whisper-tiny",
        task="asr",
        language="english",
        normalizer="basic",
        dataset=write_rows(tmp_path / "train.jsonl", [rows[0], rows[1], rows[4]]),
        eval_dataset=held_out,
        output=output,
        max_steps=3,
        eval_steps=3,
        per_device_train_batch_size=1,
        **extra,
    )
    told = read_events(events)
    rates = [e["metrics"]["eval_wer"] for e in told if "eval_wer" in e.get("metrics", {})]
    assert len(rates) == 2 and rates[1] < rates[0]
    assert [e["select"] for e in told if "select" in e] == ["eval_wer:min"]
    assert (result["best"]["metric"], result["best"]["value"]) == ("eval_wer", rates[1])
    scored = run_backend(
        "eval", model=output, dataset=held_out, task="asr", language="en", normalizer="basic"
    )
    assert scored["wer"] == rates[1]


@pytest.mark.parametrize(("seconds", "message"), [(31, "lasts 31.0 s"), (None, "cannot be read")])
def test_a_clip_that_whisper_cannot_hear_is_named(tmp_path, seconds, message):
    if seconds:
        soundfile.write(tmp_path / "a.wav", [0.0] * 100 * seconds, 100)
    else:
        (tmp_path / "a.wav").write_text("not sound")
    path = write_rows(tmp_path / "metadata.jsonl", [{"file_name": "a.wav", "text": "hm"}])
    with pytest.raises(UserError, match=f"metadata.jsonl:1: .*{message}"):
        list(read_clips(DataSource(path, task="asr"), None))


def test_a_saved_data_set_gives_its_audio_without_ffmpeg(tmp_path):
    from datasets import Audio, Dataset

    soundfile.write(tmp_path / "a.flac", [[0.1, 0.3]] * 441, 44100)
    clip = {"bytes": (tmp_path / "a.flac").read_bytes(), "path": None}
    table = Dataset.from_list([{"audio": clip, "text": "hm"}]).cast_column("audio", Audio())
    table.save_to_disk(tmp_path / "saved")
    source = DataSource(str(tmp_path / "saved"), task="asr")
    assert next(read_clips(source, None)).example == {"audio": clip, "text": "hm"}


@pytest.mark.slow
def test_a_float32_head_transcribes_over_a_bfloat16_model(tmp_path):
    import numpy as np
    from transformers import (
        AutoConfig,
        AutoProcessor,
        GenerationConfig,
        WhisperForConditionalGeneration,
    )

    name, model = "openai/whisper-tiny", tmp_path / "model"
    sizes = {"layers": 1, "attention_heads": 1, "ffn_dim": 8}
    small = {f"{side}_{key}": n for side in ("encoder", "decoder") for key, n in sizes.items()}
    config = AutoConfig.from_pretrained(name, d_model=8, **small)
    WhisperForConditionalGeneration(config).save_pretrained(model)
    for part in (AutoProcessor, GenerationConfig):
        part.from_pretrained(name).save_pretrained(model)
    soundfile.write(tmp_path / "clip.wav", np.zeros(1600), 16000)
    data = write_rows(tmp_path / "data.jsonl", [{"audio": "clip.wav", "text": "one"}])
    result = run_backend(
        "train",
        model=model,
        task="asr",
        language="en",
        dataset=data,
        eval_dataset=data,
        output=tmp_path / "out",
        max_steps=1,
        generation_max_length=8,
        lora=True,
        lora_modules_to_save="proj_out",
        bf16=True,
        dtype="bfloat16",
    )
    assert result["metrics"]["eval_wer"] >= 100
