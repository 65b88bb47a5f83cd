"""Speech for Whisper: clips as batches, and the word error rate of what it hears."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from gpudeck.backends.data.examples import LocatedExample, read_examples
from gpudeck.backends.data.shapes import Example
from gpudeck.backends.data.source import DataSource
from gpudeck.backends.data.tokens import IGNORED
from gpudeck.backends.inference.model_options import ModelOptions
from gpudeck.common.errors import UserError, suggest

MAX_SECONDS = 30  # Whisper hears no more of a clip


def read_clips(source: DataSource, limit: int | None) -> Iterator[LocatedExample]:
    """Yield examples whose sound is known to be readable and short enough."""
    import soundfile  # type: ignore[import-untyped]

    def validate(example: Example) -> None:
        try:
            seconds = soundfile.info(_sound_file(example)).duration
        except soundfile.SoundFileError:
            raise ValueError("the audio cannot be read as WAV, FLAC, MP3 or Ogg") from None
        if not 0 < seconds <= MAX_SECONDS:
            raise ValueError(f"the clip lasts {seconds:.1f} s; Whisper hears up to {MAX_SECONDS} s")

    return read_examples(source, limit, validate)


def language_code(name: str) -> str:
    """Return Whisper's code for a language, given its name or its code."""
    from transformers.models.whisper.tokenization_whisper import LANGUAGES, TO_LANGUAGE_CODE

    code: str = TO_LANGUAGE_CODE.get(name.lower(), name.lower())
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
            truncation=True,
            max_length=self.max_tokens,
            return_tensors="pt",
        )
        labels = said.input_ids.masked_fill(said.attention_mask == 0, IGNORED)
        return {
            "input_features": heard.input_features.to(self.dtype),
            "attention_mask": heard.attention_mask,
            "labels": labels[:, 1:],  # the model adds the start token itself
        }


def normalizer(options: ModelOptions, processor: Any, code: str | None) -> Callable[[str], str]:
    """Return the function that normalises a transcript before words are compared."""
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


def _sound_file(example: Example) -> Any:
    clip = example["audio"]
    return io.BytesIO(clip["bytes"]) if clip["bytes"] else clip["path"]


def _waveform(example: Example, rate: int) -> Any:
    import soundfile
    import soxr  # type: ignore[import-untyped]

    channels, recorded_at = soundfile.read(_sound_file(example), dtype="float32", always_2d=True)
    mono = channels.mean(axis=1)
    return mono if recorded_at == rate else soxr.resample(mono, recorded_at, rate)
