"""Works out what a run is doing, from a progress bar's label or a line that announces it."""

from __future__ import annotations

import re
from functools import lru_cache

from gpudeck.engine.readers.text import holds_any

TRAIN = "train"
EVALUATING = "evaluating"
SAVING = "saving"
LOADING = "loading"
PREPARING = "preparing data"

# In order: "Tokenizing eval dataset" is no evaluation, and "Validation DataLoader 0" no loading.
_LABELS = [
    (stage, re.compile(pattern))
    for stage, pattern in (
        (SAVING, r"\b(?:writing|saving|uploading|pushing)\b"),
        (LOADING, r"\b(?:pre|down)?load(?:ing)?\b|\bfetch|\.(?:safetensors|bin|json|pth?|gz)\b"),
        (
            PREPARING,
            r"data ?set|\bsplit\b|\bdata files|^(?:map|filter)\b|tokeni[sz]|process|prepar"
            r"|\bcach|\bscann|\bextract|\bformatt|\bpacking|\bresolving|\bcaptur|\bfinding"
            r"|\bcompiling",
        ),
        (
            EVALUATING,
            r"(?<![a-z])(?:eval|val(?:id[a-z]*)?\b|test|predict|sanity|infer|sampl(?:ing|er)\b"
            r"|generating)",
        ),
        (TRAIN, r"train|\bepochs?|\bsteps?\b|\biter|\bbatch|\bfit|\bfine-?tun|\bloss\b|\bep\b"),
    )
]
_PAUSE = re.compile(r"eval|valid|sav(?:e|ing)|checkpoint|upload|push|compiling", re.IGNORECASE)
_ANNOUNCEMENT = re.compile(
    r"(?:^|[-:\]*>] *|info +)(?:"
    r"(?P<saving>saving\b|writing (?:the )?(?:model|checkpoint))"
    r"|(?P<evaluating>(?:(?:running|starting|start|begin) (?:the )?(?:evaluation|validation|eval"
    r"|prediction)|evaluating|validating)\b)"
    r"|(?P<compiling>(?:re)?compiling\b)"
    r"|(?P<over>(?:successfully|finished|done) sav|(?:checkpoint|model) saved|saved\b))"
)
_CUES = ("sav", "writing", "eval", "validat", "predict", "compiling")
OVER = "over"


@lru_cache(maxsize=256)
def stage_of_label(label: str) -> str | None:
    lowered = label.lower()
    return next((stage for stage, pattern in _LABELS if pattern.search(lowered)), None)


def announced_stage(lowered: str) -> str | None:
    """Return what a line announces: a stage that is a pause, or `OVER` for the end of a save."""
    match = holds_any(lowered, _CUES) and _ANNOUNCEMENT.search(lowered, 0, 500)
    return match.lastgroup if match else None


def is_pause(stage: str | None) -> bool:
    """Return whether the steps stand still in this stage for a good reason."""
    return bool(stage and _PAUSE.search(stage))
