"""Lists the fields of each kind of form, from the options' declarations."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from textwrap import shorten
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from gpudeck.backends.protocol.backend import KINDS, options_class
from gpudeck.common.errors import UserError
from gpudeck.common.options import Completer, Option, declared, flag, spellings
from gpudeck.console.cli.arguments import Flag
from gpudeck.console.cli.commands import load
from gpudeck.console.cli.queuing import QUEUE_FLAGS
from gpudeck.console.cli.typed_command import SWEEP_FLAGS
from gpudeck.engine.model.options import JobOptions

if TYPE_CHECKING:
    from gpudeck.engine.deck import Deck

# The fields that each form opens with. The rest are folded away.
FIRST = {
    "command": ("command", "name", "gpus", "output", "sweep"),
    "train": ("model", "dataset", "lora", "learning_rate", "num_train_epochs", "output"),
    "merge": ("model", "method", "base", "weight", "output"),
    "export": ("model", "format", "quant", "dtype", "output"),
    "eval": ("model", "dataset", "tasks", "limit", "name"),
    "file": ("path", "set", "only", "force", "arguments"),
}
FOR_SLURM = tuple(
    name for name, o in declared(JobOptions).items() if o.section == "Target" and name != "target"
)
_NEVER_SWEPT = ("name", "group", "output", "resume_args", "chat_template")
_WITH_COMMAS = ("gpu_ids", "partition")
_TEXT_WITH_COMMAS = ("_args", "_token", "_template", "_prompt")  # the ends of Trainer arguments
_HELD_OUT = ("eval_dataset", "eval_datasets", "dataset_eval_split", "eval_fraction", "eval_rows")
_COMMAND = "For your shell, or gpudeck train, merge, export, eval or submit"
_PATH = "An experiment file, a batch script, a mergekit config, a TRL recipe or a folder"

# What a field sets. A backend passes on an "extra" without declaring it.
Part = Literal["command", "job", "backend", "extra", "flag"]


class FormField(NamedTuple):
    """Describes one field of a form."""

    name: str
    part: Part
    help: str
    example: str = ""  # shown while it is empty: the default, or else the form of a value
    default: str = ""
    completer: Completer = ()
    repeat: bool = False  # it takes several words
    switch: bool = False
    separator: Literal[",", "|", ""] = ""  # what stands between the values of a sweep

    @property
    def starts_in_cwd(self) -> bool:
        """Whether a path in it starts in the job's folder, and not in the console's."""
        return (self.part, self.name) not in (("job", "cwd"), ("command", "path"))

    def about(self, room: int) -> str:
        """Return the help, cut to leave room for the default and how to give several values."""
        sweep = {",": "a,b makes a sweep", "|": "a | b makes a sweep", "": ""}[self.separator]
        choices = self.completer if isinstance(self.completer, tuple) else ()
        notes = (
            f"Default: {self.default}" if self.default else "",
            "→ lists the choices" if choices else "",
            "Several, with spaces between" if self.repeat else "",
            sweep,
        )
        ending = "".join(f" {note}." for note in notes if note)
        help = f"{self.help.rstrip('.')}."
        return shorten(help, max(40, room - len(ending)), placeholder="…") + ending


class Fields(dict[str, FormField]):
    """Holds a form's fields by name. Any other name is one that the backend passes on."""

    def __missing__(self, name: str) -> FormField:
        return FormField(name, "extra", "Passed on as it is", separator=",")


@cache
def declared_fields(kind: str) -> Fields:
    """Return the fields that are known without a look at the job's environment."""
    fields = [*_own(kind), *_of_class(JobOptions, "job")]
    if kind != "file":
        fields += [_of_flag(each) for each in QUEUE_FLAGS if each.name in SWEEP_FLAGS]
    found = Fields({field.name: field for field in fields})
    if kind == "file":
        found.update({name: field._replace(separator="") for name, field in found.items()})
    elif kind in KINDS:
        del found["resume_args"]
        if kind != "eval":
            found["output"] = found["output"]._replace(example="a fresh folder")
    return found


def passes_on(kind: str) -> bool:
    """Say whether this kind of job takes options that it does not declare."""
    return kind in KINDS and any(option.rest for option in declared(options_class(kind)).values())


def field_name(kind: str, key: str) -> str:
    """Return the name of the field for an option, under any of its spellings."""
    key = key.replace("-", "_")
    own = spellings(options_class(kind)) if kind in KINDS else {}
    return own.get(key) or spellings(JobOptions).get(key, key)


def all_fields(deck: Deck, kind: str, texts: Mapping[str, str]) -> Fields:
    """Add the arguments of the Trainer that the job would use. This reads files, and may block."""
    fields = Fields(declared_fields(kind))
    if kind == "train":
        extras = _of_trainer(_python(deck, texts.get("venv", "").strip()), texts)
        taken = {*spellings(options_class(kind)), *spellings(JobOptions), *fields}
        fields.update({field.name: field for field in extras if field.name not in taken})
    return fields


def _own(kind: str) -> Iterator[FormField]:
    if kind == "command":
        yield FormField("command", "command", _COMMAND, "python train.py", completer="command")
    elif kind == "file":
        yield FormField("path", "command", _PATH, "study.yaml", completer="path", repeat=True)
        yield FormField("arguments", "command", "What a batch script is called with", repeat=True)
        unfit = ("dry_run", "follow", "json")
        yield from (_of_flag(each) for each in load("submit").flags if each.name not in unfit)
    else:
        yield from _of_class(options_class(kind), "backend")


def _of_class(cls: Any, part: Part) -> Iterator[FormField]:
    for name, option in declared(cls).items():
        if not option.rest:
            yield _of_option(name, option, option.to_text(getattr(cls, name)), part)


def _of_option(name: str, option: Option, default: str, part: Part) -> FormField:
    has_commas = option.repeat or name in _WITH_COMMAS
    choices = option.completer if isinstance(option.completer, tuple) else ()
    return FormField(
        name,
        part,
        option.help,
        default or "|".join(choices[:6]) + "|…" * (len(choices) > 6) or _shape(option.metavar),
        default,
        option.completer,
        option.repeat,
        option.parse is flag,
        "" if name in _NEVER_SWEPT else "|" if has_commas else ",",
    )


def _shape(metavar: str) -> str:
    """Return how a value is written. A mere word, such as `dir`, would pass for the default."""
    return "" if metavar.isalpha() else metavar.lower()


def _of_flag(given: Flag) -> FormField:
    switch = not given.metavar
    completer = ("true", "false") if switch else given.completer
    example = "false" if switch else _shape(given.metavar)
    return FormField(given.name, "flag", given.help, example, "", completer, given.repeat, switch)


def _python(deck: Deck, venv: str) -> str:
    """Return the interpreter that would train. The job's own check reports a bad environment."""
    if venv or "backends" in deck.settings.venvs:
        with suppress(UserError):
            return f"{_training_venv(deck, venv)}/bin/python"
    return sys.executable


@cache
def _training_venv(deck: Deck, name: str) -> str | None:
    return deck.training_venv(name or None)


def _of_trainer(python: str, texts: Mapping[str, str]) -> Iterator[FormField]:
    from gpudeck.backends.train.settings import Hardware, settings
    from gpudeck.backends.train.signatures import trainer_arguments

    task = texts.get("task", "").strip().lower()
    task = task if task in ("dpo", "kto", "reward", "grpo", "asr") else "sft"
    evaluates = any(texts.get(name) for name in _HELD_OUT)
    ours, on_cpu = (
        settings({}, task=task, evaluates=evaluates, hardware=Hardware(has_gpu, has_gpu))
        for has_gpu in (True, False)
    )
    for name, argument in (trainer_arguments(python, task) or {}).items():
        value = ours.get(name, argument.default)
        is_known = isinstance(value, str | int | float) and value == on_cpu.get(name, value)
        default = (str(value).lower() if type(value) is bool else str(value)) if is_known else ""
        switch = argument.types <= {"bool", "None"}
        has_commas = argument.types & {"list", "dict"} or name.endswith(_TEXT_WITH_COMMAS)
        yield FormField(
            name,
            "extra",
            argument.help or "An argument of the Trainer",
            default,
            default,
            ("true", "false") if switch else argument.choices,
            "list" in argument.types and "dict" not in argument.types,
            separator="|" if has_commas else ",",
        )
