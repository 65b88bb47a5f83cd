"""Turns the texts of a form into what they ask for. Calls that take a deck may block."""

from __future__ import annotations

import os
import shlex
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from gpudeck.backends.protocol.backend import KINDS
from gpudeck.common.errors import UserError
from gpudeck.common.options import declared, parse_values
from gpudeck.common.secrets import MASK, Secrets
from gpudeck.console.cli.command_lines import flag_words
from gpudeck.console.cli.typed_command import Files, NewJobs, read_typed
from gpudeck.console.tui.forms.fields import FIRST, Fields, Part, all_fields, field_name
from gpudeck.console.tui.forms.values import axis_word, pieces, text_of, value_of
from gpudeck.engine.model.draft import Draft
from gpudeck.engine.model.job import Job
from gpudeck.engine.model.options import JobOptions
from gpudeck.engine.model.state import WAITING

if TYPE_CHECKING:
    from gpudeck.engine.deck import Deck

_AXIS_NAMES = {"gpus": "gpu_count"}  # in a file, `${gpus}` is taken
_DEFAULT_FOLDER = "runs"


class Start(NamedTuple):
    """Says which form opens, and with what in it."""

    kind: str
    texts: Mapping[str, str] = {}
    original: Job | None = None  # the job that is edited or copied
    runs: tuple[str, ...] = ()  # the refs of the runs that it goes on from

    @property
    def edits(self) -> bool:
        """Whether the form changes its job, as it does one that waits. Any other is copied."""
        return self.original is not None and self.original.state in WAITING

    @property
    def first_fields(self) -> tuple[str, ...]:
        """The fields that are not folded away. A waiting job has a turn, and makes no sweep."""
        first = FIRST[self.kind]
        return (*(name for name in first if name != "sweep"), "priority") if self.edits else first

    @property
    def identity(self) -> tuple[object, ...]:
        """What is the same when this form is opened again."""
        return self.kind, self.original and self.original.ref, self.runs


def start_from_job(deck: Deck, ref: str) -> Start:
    """Return the form that edits or copies a job, with its secrets masked."""
    job = deck.job(ref)
    kind = job.kind if job.kind in KINDS else "command"
    texts = {"command": job.command_line}
    if kind != "command":
        texts = argument_texts(deck, job)
    start = Start(kind, {**texts, **option_texts(job)}, job)
    if kind == "command" or start.edits:
        return start
    return start._replace(texts={**start.texts, "output": ""})  # a copy gets one of its own


def argument_texts(deck: Deck, job: Job) -> dict[str, str]:
    """Return the texts of a backend job's own options."""
    given = deck.secrets(job.ref).mask(dict(deck.edit_draft(job.ref).backend or {}))
    values = {field_name(job.kind, key): value for key, value in given.items()}
    fields = all_fields(deck, job.kind, {"task": str(values.get("task"))})
    return {name: text_of(fields[name], v) for name, v in values.items() if v is not None}


def option_texts(job: Job) -> dict[str, str]:
    """Return the texts of a job's options."""
    options = declared(JobOptions)
    return {name: options[name].to_text(value) for name, value in job.options.items()}


class _Values(NamedTuple):
    """Holds the values of a form by what they set. None takes one away from a copy or an edit."""

    by_part: dict[Part, dict[str, Any]]
    swept: set[str]

    @property
    def backend(self) -> dict[str, Any]:
        return {**self.by_part["backend"], **self.by_part["extra"]}


class Filled(NamedTuple):
    """Holds a form with the texts that it has now."""

    start: Start
    texts: Mapping[str, str]

    @property
    def is_blank(self) -> bool:
        """Whether nothing says yet what to run."""
        names = FIRST[self.start.kind][0], "config", "model_config", "models", "slices"
        return not (
            any(self.texts.get(name, "").strip() for name in names)
            or (self.start.original and self.start.kind != "command")
        )

    def changed(self) -> dict[str, str]:
        """Return the texts that differ from those that the form opened with."""
        before = self.start.texts
        return {name: text for name, text in self.texts.items() if text != before.get(name, "")}

    def request(self, deck: Deck) -> NewJobs | Files:
        """Return what the form asks for. For an edit, that is the job as it would be."""
        kind, values = self.start.kind, self._values(deck)
        given, options, flags = (values.by_part[part] for part in ("command", "job", "flag"))
        first = FIRST[kind][0]
        if kind not in KINDS and self.is_blank:
            raise UserError(f"A job needs a {first}.", key=first)
        if self.start.original:
            return NewJobs([self._changed_draft(deck, self.start.original, values)], flags)
        if kind == "command":
            return read_typed(deck, given["command"], options, flags)
        if kind == "file":
            rest = ["--", *given["arguments"]] if "arguments" in given else []
            return Files([*given["path"], *flag_words({**flags, **options}), *rest])
        if not ("output" in options or kind == "eval" or self._has_recipe(values)):
            name = options.get("name", kind).replace("/", "_")
            options["output"] = deck.fresh_output(f"{_DEFAULT_FOLDER}/{name}", self._cwd)
        if "name" not in options and (name := _name_for(options.get("output", ""))):
            options["name"] = name
        return NewJobs([Draft(None, options, kind, values.backend)], flags)

    def send(self, deck: Deck) -> list[Job]:
        """Queue, copy or edit, and return the jobs that result."""
        request, job = self.request(deck), self.start.original
        if not (job and self.start.edits):
            return request.queue(deck)
        changes = self._changes(self._values(deck))
        return deck.edit(job.ref, **changes) if self.changed() else [job]

    def command_line(self, deck: Deck) -> str:
        """Return the command that does what sending the form does, with its secrets masked."""
        line = self._unmasked_line(deck)
        return self.secrets(deck, line).mask(line)

    def secrets(self, deck: Deck, text: str) -> Secrets:
        """Return the secrets of the console, of the form's job, and of a text made from it."""
        job = self.start.original
        return Secrets(os.environ, texts=[text], known=deck.secrets(job.ref).values if job else ())

    def _unmasked_line(self, deck: Deck) -> str:
        request, job = self.request(deck), self.start.original
        if not (job and self.start.edits):
            return request.command_line()
        values = self._values(deck)
        options = values.by_part["job"]
        if values.backend or values.by_part["command"] or None in options.values():
            raise UserError("No command line makes this edit; `gpudeck edit` sets job options.")
        return shlex.join(["gpudeck", "edit", job.ref, *flag_words(options)])

    @property
    def _cwd(self) -> str:
        return os.path.expanduser(self.texts.get("cwd", "").strip(" ") or ".")

    def _has_recipe(self, values: _Values) -> bool:
        is_one = not {"sweep", "search"} & set(values.by_part["flag"])
        return self.start.kind == "train" and "config" in values.backend and is_one

    def _values(self, deck: Deck) -> _Values:
        """Read the fields; of a job, only the changed ones, so that no masked secret is sent."""
        start, fields = self.start, all_fields(deck, self.start.kind, self.texts)
        parts: tuple[Part, ...] = "command", "job", "backend", "extra", "flag"
        values, axes = _Values({part: {} for part in parts}, set()), []
        for name, text in (self.changed() if start.original else self.texts).items():
            if MASK in text and MASK in start.texts.get(name, ""):
                raise UserError(f"{MASK} stands for a secret. Type the secret again.", key=name)
            field = fields[name]
            found, into = pieces(field, text, self._cwd), values.by_part[field.part]
            if len(found) > 1:
                key = _AXIS_NAMES.get(name, name)
                axes.append(f"{key}={','.join(axis_word(field, piece) for piece in found)}")
                into[name] = f"${{{key}}}"
                values.swept.add(name)
            elif found:
                into[name] = value_of(field, found[0])
            elif start.original and field.part != "flag":
                into[name] = None
        flags = values.by_part["flag"]
        if axes:
            flags["sweep"] = [*axes, *flags.get("sweep", ())]
        if start.edits and flags:
            name = min(values.swept or flags)
            raise UserError("An edit changes one job, so it cannot make a sweep.", key=name)
        self._check_job_options(fields, values)
        return values

    def _check_job_options(self, fields: Fields, values: _Values) -> None:
        """Find a mistake in a job option even while other fields are still empty."""
        for name, value in values.by_part["job"].items():
            swept = (
                pieces(fields[name], self.texts[name], self._cwd) if name in values.swept else ()
            )
            for each in [value_of(fields[name], piece) for piece in swept] or [value]:
                if "${" not in str(each):
                    parse_values(JobOptions, {name: each})

    def _changes(self, values: _Values) -> dict[str, Any]:
        own = {"arguments": values.backend} if self.start.kind in KINDS else {}
        return {**values.by_part["command"], **values.by_part["job"], **own}

    def _changed_draft(self, deck: Deck, job: Job, values: _Values) -> Draft:
        changes = self._changes(values)
        # What a sweep has yet to fill in cannot be parsed as an option.
        later = {k: changes.pop(k) for k, v in values.by_part["job"].items() if _is_open(k, v)}
        if self.start.edits:
            return deck.edit_draft(job.ref, **changes, **later)
        if {"sweep", "search"} & set(values.by_part["flag"]):
            changes.setdefault("name", job.sweep or job.name)
            if job.output and self.start.kind in KINDS and "output" not in changes:
                beside = os.path.dirname(job.output) if job.sweep else job.output
                changes["output"] = deck.fresh_output(beside)
        draft = deck.copy_draft(job.ref, **changes)
        return draft._replace(options={**draft.options, **later})


def _is_open(name: str, value: object) -> bool:
    return name not in ("name", "output") and isinstance(value, str) and "${" in value


def _name_for(output: str) -> str | None:
    """Name a job after its output, if that can be a name."""
    name = os.path.basename(output.rstrip("/")).removesuffix(".gguf")
    return name if name.isprintable() and "${" not in name and name.strip("0123456789.") else None
