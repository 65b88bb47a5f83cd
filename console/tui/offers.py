"""Works out the texts that a field could be given. It may block, so a thread calls it."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import NamedTuple

from gpudeck.common.options import Completer
from gpudeck.console.tui.typed_value import Syntax, readings
from gpudeck.engine.model.suggestion import Query, Suggestion

Suggest = Callable[[Query], list[Suggestion]]


class Offer(NamedTuple):
    """Holds a suggestion, and the field's text and cursor once it is taken."""

    suggestion: Suggestion
    text: str
    cursor: int


class Asking(NamedTuple):
    """Holds a field as it was typed, and the texts of the rest of its form."""

    completer: Completer
    repeat: bool
    text: str
    cursor: int
    form: Mapping[str, str]
    earlier: bool = False  # whole commands are wanted, and not the path at the cursor
    unbidden: bool = False  # the user is only typing, and has not asked for a list

    def offers(self, suggest: Suggest) -> list[Offer]:
        """List the suggestions for the first reading of the text that has any."""
        if self.earlier:
            commands = suggest(Query("command", self.text))
            return [Offer(each, each.value, len(each.value)) for each in commands]
        is_command = self.completer == "command"
        syntax: Syntax = "shell" if is_command else "words" if self.repeat else "plain"
        query = Query(
            "path" if is_command else self.completer,
            cwd=self.form.get("cwd", "").strip(),
            datasets=self._datasets(),
            dataset_config=self.form.get("dataset_config", "").strip(),
        )
        for typed in readings(self.text, self.cursor, syntax):
            if self.unbidden and not typed.start:
                break
            found = suggest(query._replace(typed=typed.start))
            values = [each.value for each in found]
            if not self.unbidden and typed.start in values and self._is_a_list():
                found = suggest(query)  # whoever opens a list on a whole value wants another
            if found:
                offers = [Offer(each, *typed.written(each.value)) for each in found]
                return [] if self.unbidden and values == [typed.start] else offers
        return []

    def _is_a_list(self) -> bool:
        return self.completer not in ("command", "path", "folder")

    def _datasets(self) -> tuple[str, ...]:
        """Return every name that the form's data fields may hold: one, several or a sweep's."""
        names = []
        for text in (self.form.get(name, "").strip() for name in ("dataset", "datasets")):
            names += [text, *text.split(",")]
            with suppress(ValueError):
                names += shlex.split(text)
        return tuple(dict.fromkeys(filter(None, map(str.strip, names))))
