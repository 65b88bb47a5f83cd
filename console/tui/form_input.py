"""Turns the text in the job form into a preview or a job. Calls that take a deck may block."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from gpudeck.common.errors import UserError
from gpudeck.common.options import by_section, parse_values
from gpudeck.common.secrets import MASK
from gpudeck.console.cli.typed_command import queue_typed
from gpudeck.engine.model.job import Job
from gpudeck.engine.model.options import JobOptions
from gpudeck.engine.model.state import WAITING
from gpudeck.widgets.preview import JobPreview

if TYPE_CHECKING:
    from gpudeck.engine.deck import Deck

# The form's fields, section by section.
OPTIONS = {
    name: option for section in by_section(JobOptions).values() for name, option in section.items()
}


def texts_of(job: Job | None) -> dict[str, str]:
    """Return the text that each field starts with."""
    options = job.options if job else {}
    texts = {name: option.to_text(options.get(name)) for name, option in OPTIONS.items()}
    return {"command": job.command_line if job else "", **texts}


def is_edit(original: Job | None) -> bool:
    """Tell whether the form changes this job, as it does one that waits. Any other is copied."""
    return original is not None and original.state in WAITING


class FormInput(NamedTuple):
    """Holds the text of every field, and the job that the form was opened on, if any."""

    original: Job | None
    texts: Mapping[str, str]

    def changes(self) -> dict[str, Any]:
        """Return only the values that the user changed, so that a masked secret is never sent."""
        before = texts_of(self.original)
        changed = {
            name: text.strip(" ") for name, text in self.texts.items() if text != before[name]
        }
        for name, text in changed.items():
            if MASK in text and MASK in before[name]:
                raise UserError(f"{MASK} stands for a secret. Type the secret again.", key=name)
        return {name: _value(name, text) for name, text in changed.items()}

    def check(self, deck: Deck) -> JobPreview | None:
        """Preview the job, or return None while there is no command.

        It raises the UserError that sending the form would.
        """
        changes, job = self.changes(), self.original
        command = changes.pop("command", None)
        parse_values(JobOptions, changes)
        if not self.texts["command"].strip():
            return None
        if job is None:
            preview = queue_typed(deck, command, changes, dry_run=True)
            return JobPreview(*preview, _variables(changes))
        waits_for = ("after", "after_any")  # those jobs may have been removed since
        kept = {name: value for name, value in job.options.items() if name not in waits_for}
        options = {"cwd": job.cwd, **kept, **changes}
        # An unchanged command was checked against the job's own PATH, which this one need not be.
        if job.script:
            preview = deck.preview_copy(job.ref, command, **changes)
        else:
            preview = deck.preview(command or "true", **options)
        own = _variables(options)
        if not is_edit(job):
            return JobPreview(*preview, own)
        variables = {name: value for name, value in preview.environment.items() if name in own}
        note = f"{'and the rest ' if own else ''}as it was when #{job.ref} was queued"
        return JobPreview(preview.cwd, preview.gpus, variables, preview.warnings, own, note)

    def send(self, deck: Deck) -> list[Job]:
        """Queue, copy or edit the job, and return the jobs that result."""
        if not self.texts["command"].strip():
            raise UserError("A job needs a command.", key="command")
        changes = self.changes()
        if self.original is None:
            return queue_typed(deck, changes.pop("command"), changes)
        if not is_edit(self.original):
            return [deck.copy(self.original.ref, **changes)]
        return deck.edit(self.original.ref, **changes) if changes else [self.original]


def _variables(options: Mapping[str, Any]) -> list[str]:
    return [assignment.partition("=")[0] for assignment in options.get("env") or ()]


def _value(name: str, text: str) -> Any:
    if name == "command" or not OPTIONS[name].repeat:
        return text or None
    try:
        return shlex.split(text) or None
    except ValueError as error:
        raise UserError(f"{name}: {str(error).lower()}.", key=name) from None
