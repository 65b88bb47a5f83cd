"""A progress bar for work in the foreground, drawn from the events that the work emits."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, redirect_stderr
from typing import Any

from gpudeck.backends.protocol.events import listeners

_OWN_BARS = ("train", "eval")  # the Trainer's, and the scorer's
_FORMAT = "{desc} {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"


@contextmanager
def progress_bar(kind: str) -> Iterator[None]:
    """Draw a bar for each stage that counts its steps, if stderr is a terminal."""
    if kind in _OWN_BARS or not sys.stderr.isatty():
        yield
        return
    bars = _Bars(kind)
    listeners.append(bars.on_event)
    try:
        yield
    finally:
        listeners.remove(bars.on_event)
        bars.close()


class _Bars:
    """Listens to events, and keeps one bar open for the current stage."""

    def __init__(self, stage: str) -> None:
        self._stage = stage
        self._bar: Any = None
        self._open = ExitStack()

    def on_event(self, event: Mapping[str, Any]) -> None:
        if "stage" in event:
            self.close()
            self._stage = event["stage"]
        elif "step" in event and event.get("total"):
            if self._bar is None:
                self._begin(event["step"], event["total"])
            self._bar.update(event["step"] - self._bar.n)

    def close(self) -> None:
        self._open.close()
        self._bar = None

    def _begin(self, step: int, total: int) -> None:
        # Whatever has huggingface_hub has tqdm.
        from tqdm import contrib, tqdm  # type: ignore[import-untyped]

        bar = tqdm(
            desc=self._stage, initial=step, total=total, bar_format=_FORMAT, dynamic_ncols=True
        )
        self._bar = self._open.enter_context(bar)
        # A message then takes a line above the bar, instead of running into it.
        self._open.enter_context(redirect_stderr(contrib.DummyTqdmFile(sys.stderr)))
