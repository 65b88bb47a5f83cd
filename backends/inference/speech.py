"""Speech for Whisper: clips as batches, and the word error rate of what it hears."""

from __future__ import annotations

import io
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpudeck.backends.data.encoder import IGNORED
from gpudeck.backends.data.examples import LocatedExample, read_examples
from gpudeck.backends.data.shapes import Example
from gpudeck.backends.data.source import DataSource
from gpudeck.backends.data.tally import Tally
from gpudeck.backends.inference.loading import load_tokenizer
from gpudeck.backends.inference.model_options import ModelOptions
from gpudeck.backends.weights.json_files import read_optional_json
from gpudeck.common.errors import UserError, suggest

MAX_SECONDS = 30  # Whisper hears no more of a clip
_ROUNDING = 0.1  # the seconds by which a manifest's segment may overrun its file
# These languages are written without spaces, in these scripts.
_UNSPACED = ("zh", "yue", "ja", "th", "lo", "my", "km")
_UNSPACED_LETTER = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005-\u3007\u3040-\u30ff\u3400-\u9fff"
    "\uf900-\ufaff\U00020000-\U000323af]"
)


def read_clips(
    source: DataSource,
    limit: int | None,
    check_transcript: Callable[[str], None] | None = None,
    tally: Tally | None = None,
) -> Iterator[LocatedExample]:
    """Yield examples whose sound is known to be readable and short enough.

    With the result of `transcript_check`, so is each transcript.
    """
    import soundfile  # type: ignore[import-untyped]

    def validate(example: Example) -> None:
        try:
            whole = soundfile.info(_sound_file(example)).duration
        except soundfile.SoundFileError:
            raise ValueError("the audio cannot be read as WAV, FLAC, MP3 or Ogg") from None
        start, length = _segment(example)
        seconds = whole - start if length is None else length
        if start < 0 or (start and start >= whole) or start + seconds > whole + _ROUNDING:
            span = f"offset {start:g}" + ("" if length is None else f" and duration {length:g}")
            raise ValueError(f"the audio lasts {whole:.1f} s, which does not cover {span}")
        if not 0 < seconds <= MAX_SECONDS:
            raise ValueError(f"the clip lasts {seconds:.1f} s; Whisper hears up to {MAX_SECONDS} s")
        if check_transcript:
            check_transcript(example["text"])

    return read_examples(source, limit, validate, tally)


def transcript_check(folders: list[Path], options: ModelOptions) -> Callable[[str], None]:
    """Return a function that raises ValueError for a transcript too long for this model."""
    tokenizer = load_tokenizer(folders, options, speech=True).tokenizer
    positions = read_optional_json(folders[-1] / "config.json").get("max_target_positions", 448)
    generation = read_optional_json(folders[-1] / "generation_config.json")
    # Beside the text stand its end, "no timestamps" and, with several languages, one and the task.
    marks = 4 if generation.get("is_multilingual", True) else 2

    def check(text: str) -> None:
        count = marks + len(tokenizer(f" {text}", add_special_tokens=False).input_ids)
        if count > positions:
            raise ValueError(_too_long(count, positions))

    return check


def language_code(name: str) -> str:
    """Return Whisper's code for a language, given its name or its code."""
    from transformers.models.whisper.tokenization_whisper import LANGUAGES, TO_LANGUAGE_CODE

    word = name.lower().strip("<|>")  # a generation config may hold the token, like <|en|>
    code: str = TO_LANGUAGE_CODE.get(word, word)
    if code not in LANGUAGES:
        raise UserError(
            f"Whisper knows no language '{name}'.{suggest(name, TO_LANGUAGE_CODE)}", key="language"
        )
    return code


def set_language(model: Any, processor: Any, language: str | None) -> str | None:
    """Have labels and generation use one language, and return its code.

    Without one, it is that of an earlier fine-tuning; failing that, the model detects it.
    """
    generation = model.generation_config
    if not getattr(generation, "is_multilingual", True):
        if language and language_code(language) != "en":
            raise UserError(
                f"This Whisper knows only English. For {language}, use a multilingual one.",
                key="language",
            )
        return "en"
    if not (language := language or getattr(generation, "language", None)):
        return None
    code = language_code(language)
    processor.tokenizer.set_prefix_tokens(language=code, task="transcribe")
    generation.language, generation.task, generation.forced_decoder_ids = code, "transcribe", None
    return code


@dataclass
class SpeechBatcher:
    """Turns examples into a batch. Sound is decoded here, so that a data set holds only paths."""

    processor: Any
    max_tokens: int
    dtype: Any

    def __call__(self, examples: Sequence[Example]) -> dict[str, Any]:
        extractor = self.processor.feature_extractor
        rate = extractor.sampling_rate
        heard = extractor(
            [_waveform(example, rate) for example in examples],
            sampling_rate=rate,
            return_attention_mask=True,
            return_tensors="pt",
        )
        said = self.processor.tokenizer(
            # Whisper learned its transcripts with a space in front.
            [f" {example['text']}" for example in examples],
            padding=True,
            return_tensors="pt",
        )
        if (count := said.input_ids.shape[1] - 1) > self.max_tokens:
            raise UserError(f"In the data, {_too_long(count, self.max_tokens)}.")
        labels = said.input_ids.masked_fill(said.attention_mask == 0, IGNORED)
        return {
            "input_features": heard.input_features.to(self.dtype),
            "attention_mask": heard.attention_mask,
            "labels": labels[:, 1:],  # the model adds the start token itself
        }


def normalizer(options: ModelOptions, processor: Any, code: str | None) -> Callable[[str], str]:
    """Return the function that normalises a transcript before words are compared.

    In a language that is written without spaces, each character counts as a word. Where the
    language is not known, a transcript's script tells.
    """
    tidy = _tidier(options, processor, code)
    if code in _UNSPACED:
        return lambda text: " ".join("".join(tidy(text).split()))
    if code is None:
        return lambda text: " ".join(_UNSPACED_LETTER.sub(r" \g<0> ", tidy(text)).split())
    return tidy


def _tidier(options: ModelOptions, processor: Any, code: str | None) -> Callable[[str], str]:
    from transformers.models.whisper import english_normalizer as whisper

    name = options.normalizer or ("english" if code == "en" else "basic")
    if name == "none":
        return str.strip
    if name == "basic":
        return _basic
    spellings = getattr(processor.tokenizer, "english_spelling_normalizer", None)
    english: Callable[[str], str] = whisper.EnglishTextNormalizer(spellings or {})
    return english


def word_error_rate(said: list[str], heard: list[str], normalize: Callable[[str], str]) -> float:
    """Return the percentage of wrong words, skipping transcripts that normalise to none."""
    import jiwer

    pairs = [(normalize(a), normalize(b)) for a, b in zip(said, heard, strict=True)]
    pairs = [pair for pair in pairs if pair[0].strip()]
    if not pairs:
        raise UserError("No transcript has a word left after normalising. Try --normalizer none.")
    return 100 * float(jiwer.wer([a for a, _ in pairs], [b for _, b in pairs]))


def _basic(text: str) -> str:
    """Return the text in lower case, without punctuation.

    Whisper's own normaliser would also cut Indic words at each vowel.
    """
    import unicodedata

    letters = unicodedata.normalize("NFKC", text).lower()
    spaced = (" " if unicodedata.category(c)[0] in "PS" else c for c in letters)
    return " ".join("".join(spaced).split())


def _too_long(count: int, positions: int) -> str:
    return f"the transcript takes {count} tokens, and the model writes up to {positions}"


def _segment(example: Example) -> tuple[float, float | None]:
    """Return the second of its file at which a clip starts, and its length if that is given."""
    clip = example["audio"]
    return clip.get("offset") or 0.0, clip.get("duration")


def _sound_file(example: Example) -> Any:
    clip = example["audio"]
    return io.BytesIO(clip["bytes"]) if clip["bytes"] else clip["path"]


def _waveform(example: Example, rate: int) -> Any:
    import soundfile
    import soxr  # type: ignore[import-untyped]

    start, length = _segment(example)
    with soundfile.SoundFile(_sound_file(example)) as sound:
        recorded_at = sound.samplerate
        if start:
            sound.seek(int(start * recorded_at + 1e-6))
        frames = -1 if length is None else max(1, round(length * recorded_at))
        channels = sound.read(frames, dtype="float32", always_2d=True)
    mono = channels.mean(axis=1)
    return mono if recorded_at == rate else soxr.resample(mono, recorded_at, rate)
