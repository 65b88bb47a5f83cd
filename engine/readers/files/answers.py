"""Reads the answers to sample prompts from the events of a job's attempts."""

from __future__ import annotations

from contextlib import suppress

from gpudeck.engine.model.answer import Answer
from gpudeck.engine.readers.metrics.records import as_count, json_record


class AnswerReader:
    """Follows the events of some attempts, and reads only what was added since its last look."""

    def __init__(self, paths: tuple[str, ...]) -> None:
        self._offsets = dict.fromkeys(paths, 0)
        self._answers: dict[tuple[int, int], Answer] = {}

    def read(self) -> list[Answer]:
        """Return the answers in order. Of a step that was repeated, the newest count."""
        for path, offset in self._offsets.items():
            with suppress(OSError), open(path, "rb") as file:
                file.seek(offset)
                for line in file:
                    if not line.endswith(b"\n"):
                        break
                    self._offsets[path] += len(line)
                    if b'"answer"' in line:
                        self._take(json_record(line).get("answer"))
        return sorted(self._answers.values())

    def _take(self, fields: object) -> None:
        if not isinstance(fields, dict):
            return
        step, number = as_count(fields.get("step")), as_count(fields.get("number"))
        if step is not None and number is not None:
            prompt, text = str(fields.get("prompt")), str(fields.get("text"))
            self._answers[step, number] = Answer(step, number, prompt, text)
