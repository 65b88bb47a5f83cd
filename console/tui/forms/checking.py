"""Checks a form as it is typed in, and makes its dry run, each on a thread of its own."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from textual.message_pump import MessagePump

from gpudeck.console.cli.typed_command import Files
from gpudeck.console.tui.background import EXPECTED_ERRORS, Feed
from gpudeck.console.tui.forms.fields import Fields, all_fields
from gpudeck.console.tui.forms.filled import Filled
from gpudeck.engine.model.draft import Draft
from gpudeck.engine.model.job import Preview

if TYPE_CHECKING:
    from gpudeck.engine.deck import Deck

_PAUSE_BEFORE_CHECK = 0.1  # seconds without a change
_PAUSE_BEFORE_DRY_RUN = 0.6
_ONE_DRY_RUN = threading.Lock()  # among all forms, as a closed one's may still be running
_PLAN_OPTIONS = ("cwd", "venv", "env", "gpus", "nodes")


class Checked(NamedTuple):
    """Holds what was found out about a form's texts."""

    filled: Filled
    fields: Fields
    preview: Preview | None = None
    error: Exception | None = None
    first: Draft | None = None  # the first of its jobs


class Checker:
    """Calls `changed` on the UI thread when there is news of the form's present texts."""

    def __init__(
        self, owner: MessagePump, deck: Deck, filled: Filled, changed: Callable[[Checked], object]
    ) -> None:
        self._deck, self._filled, self._changed = deck, filled, changed
        self._checked: Checked | None = None
        self._changed_at = 0.0
        self._wanted: Draft | None = None  # whose dry run
        self._plans: dict[str, Mapping[str, Any] | Exception] = {}
        self._checks = Feed(owner, self._check, self._take_check, None)
        self._dry_runs = Feed(owner, self._dry_run, self._take_plan, None)

    def start(self) -> None:
        self._checks.start()
        self._dry_runs.start()

    def stop(self) -> None:
        self._wanted = None
        self._checks.stop()
        self._dry_runs.stop()

    def update(self, filled: Filled) -> None:
        """Check these texts, unless they are the last ones."""
        if filled.texts != self._filled.texts:
            self._filled, self._changed_at, self._wanted = filled, time.monotonic(), None
            self._checks.poke()

    @property
    def has_dry_run(self) -> bool:
        return self._wanted is not None

    @property
    def plan(self) -> Mapping[str, Any] | Exception | None:
        """The dry run's outcome, once there is one."""
        return self._plans.get(_plan_key(self._wanted)) if self._wanted else None

    def _wait_for_a_pause(self, seconds: float) -> None:
        while (left := self._changed_at + seconds - time.monotonic()) > 0:
            time.sleep(left)

    def _check(self) -> Checked | None:
        self._wait_for_a_pause(_PAUSE_BEFORE_CHECK)
        deck, filled = self._deck, self._filled
        if self._checked and self._checked.filled is filled:
            return None
        checked = Checked(filled, all_fields(deck, filled.start.kind, filled.texts))
        try:
            with deck.collected_warnings() as warnings:
                preview, first = _preview(deck, filled)
            preview = preview._replace(warnings=(*warnings, *preview.warnings))
            self._checked = checked._replace(preview=preview, first=first)
        except EXPECTED_ERRORS as error:
            self._checked = checked._replace(error=error)
        return self._checked

    def _take_check(self, checked: Checked) -> None:
        if checked.filled is self._filled:
            first = checked.first
            has_plan = first and first.kind in ("train", "merge", "export")
            self._wanted = first if first and has_plan and not first.experiment.trial else None
            self._dry_runs.poke()
            self._changed(checked)

    def _dry_run(self) -> bool | None:
        self._wait_for_a_pause(_PAUSE_BEFORE_DRY_RUN)
        with _ONE_DRY_RUN, self._deck.collected_warnings():  # the check has shown them
            if (draft := self._wanted) is None or (key := _plan_key(draft)) in self._plans:
                return None
            try:
                self._plans[key] = self._deck.explain([draft])[0]
            except EXPECTED_ERRORS as error:
                self._plans[key] = error
        return True

    def _take_plan(self, _: bool) -> None:
        if self._checked and self._checked.filled is self._filled:
            self._changed(self._checked)


def _preview(deck: Deck, filled: Filled) -> tuple[Preview, Draft | None]:
    request = filled.request(deck)
    if isinstance(request, Files):
        return request.preview(deck), None
    first, *others = request.points(deck)
    is_command = first.backend is None and not first.script
    if filled.start.edits and is_command and "command" not in filled.changed():
        first = first._replace(command="true")  # it was checked against the job's own PATH
    return deck.preview_draft(first, *others), first


def _plan_key(draft: Draft) -> str:
    """Return what a dry run depends on, so that a new name or learning rate starts no other."""
    own = {key: value for key, value in (draft.backend or {}).items() if key != "learning_rate"}
    one_file = str(draft.options.get("output")).endswith(".gguf")
    return repr((draft.kind, own, one_file, [draft.options.get(name) for name in _PLAN_OPTIONS]))
