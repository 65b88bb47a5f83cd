"""Finds out whether another job may need a checkpoint."""

from __future__ import annotations

import json
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cache
from glob import iglob
from itertools import islice

from gpudeck.common.errors import UserError
from gpudeck.common.files import open_regular
from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs.path_claims import output_of
from gpudeck.engine.jobs.shell_environment import ShellEnvironment
from gpudeck.engine.model.state import STARTED
from gpudeck.engine.targets.job_source import FoundJob

_WORD = re.compile(r"[\w~./+@=-]+")
_QUOTED = re.compile(r"""(?<=["'])[^"'\n]+(?=["'])""")
_PATTERN = re.compile(r"[\w~./+@*?-]*[*?][\w./+@*?-]*")
_VARIABLE = re.compile(r"\$\w+|\$?\{[^{}]*\}")
_TEXTS = (".py", ".sh", ".bash", ".sbatch", ".slurm", ".yaml", ".yml", ".toml", ".json", ".txt")
_LONGEST_TEXT, _MOST_TEXTS, _LONGEST_PATH = 1 << 18, 16, 1024
_WHERE_THE_SHELL_WAS = ("PWD", "OLDPWD", "HOME")


class Users:
    """Knows the paths that unfinished jobs name: in their commands, variables, scripts and logs."""

    def __init__(self, unfinished: Iterable[FoundJob]) -> None:
        self._waiters: dict[str, str] = {}  # each value is the name of a job
        self._paths: dict[str, str] = {}
        self._holders: dict[str, str] = {}  # the folders that those paths are in
        self._unresolved: dict[str, str] = {}  # the parts of paths that lead nowhere from here
        self._patterns: dict[str, str] = {}
        self._logs: list[tuple[str, str]] = []
        self._user = ""  # the job that is being read
        self._read = cache(self._take)  # the points of a sweep name the same things
        self._submitted = cache(_submitted_texts)
        for job in unfinished:
            self._add(job)

    def of_run(self, job: FoundJob) -> str | None:
        """Return the name of a job that waits for this one, and so may take any of its results."""
        return self._waiters.get(f"{job.deck.host}:{job.record.id}")

    def of(self, path: str, output: str) -> str | None:
        """Return the name of a job that names a checkpoint, or a folder of the output above it."""
        folders, top = [os.path.realpath(path)], os.path.realpath(output)
        while folders[-1].startswith(f"{top}/"):
            folders.append(os.path.dirname(folders[-1]))
        ending = re.compile(re.escape("/".join(path.split("/")[-2:])) + r"(?!\d)")
        users = (
            self._holders.get(folders[0]),
            *map(self._paths.get, folders),
            self._unresolved.get(os.path.basename(path)),
            *(job for glob, job in self._patterns.items() if _fits(glob, folders)),
            *(job for job, log in self._logs if ending.search(log)),
        )
        return next(filter(None, users), None)

    def _add(self, job: FoundJob) -> None:
        record, spec, name = job.record, job.record.spec, job.name
        for parent in (*(f"{job.deck.host}:{id}" for id in spec.parents), *spec.outside_parents):
            self._waiters.setdefault(parent, name)
        options, cwd = spec.options, spec.options.cwd or "/"
        own = spec.command, spec.backend, spec.params, options.variables(), options.resume_args
        texts = list(_strings([*own, cwd, output_of(record)]))
        for text in texts:
            for glob in _PATTERN.findall(_VARIABLE.sub("*", text)):
                if re.search(r"\w", glob):  # a lone variable could be anything at all
                    start = os.path.join(cwd, os.path.expanduser(glob))
                    self._patterns.setdefault(os.path.realpath(start), name)
        if spec.submitter:
            texts += self._submitted(job.deck, spec.submitter)
        self._user = name
        files = list(dict.fromkeys(file for text in texts for file in self._read(text, cwd)))
        for file in islice(files, _MOST_TEXTS):  # which grows as they name others
            files += [f for f in self._read(_ends_of(file), cwd) if f not in files]
        if record.state in STARTED and record.attempts:
            self._logs += [(name, _ends_of(log)) for log in job.log_paths(len(record.attempts))]

    def _take(self, text: str, cwd: str) -> list[str]:
        """Note the paths in a text, and return those that are scripts or configs."""
        files = []
        for word in _words(text):
            path = os.path.realpath(os.path.join(cwd, os.path.expanduser(word)))
            if not os.path.exists(path):  # it may follow a variable, or a change of folder
                self._unresolved |= dict.fromkeys(word.split("/"), self._user)
                continue
            self._paths.setdefault(path, self._user)
            if path.endswith(_TEXTS):
                files.append(path)
            elif os.path.isfile(adapter := f"{path}/adapter_config.json"):  # it names its base
                files.append(adapter)
            while (path := os.path.dirname(path)) != "/":
                self._holders.setdefault(path, self._user)
        return files


class NeededLater:
    """Knows the very checkpoints that ended jobs need: an adapter's base, and a retry's input."""

    def __init__(self, ended: Iterable[FoundJob]) -> None:
        self._reasons: dict[str, dict[int, str]] = {}  # by path, and then by job
        for job in ended:
            spec = job.record.spec
            if job.record.state in ("failed", "lost"):
                for text in _strings([spec.command, spec.backend, spec.options.variables()]):
                    self._add(job, _words(text), f"a retry of {job.name} needs it")
            if (output := output_of(job.record)) and (base := _base_of_adapter(output)):
                self._add(job, [base], f"the adapter of {job.name} is built on it")

    def reason(self, real_path: str, owner: FoundJob) -> str | None:
        """Say why another job than its owner needs a checkpoint, if one does."""
        reasons = self._reasons.get(real_path, {})
        return next((why for job, why in reasons.items() if job != owner.record.id), None)

    def _add(self, job: FoundJob, words: Iterable[str], why: str) -> None:
        for word in words:
            path = os.path.join(job.record.spec.options.cwd or "/", os.path.expanduser(word))
            path = os.path.realpath(path) if os.path.exists(path) else "/"
            while path != "/":
                self._reasons.setdefault(path, {})[job.record.id] = why
                path = os.path.dirname(path)


def _base_of_adapter(output: str) -> str | None:
    """Return the model that an adapter in this folder, or in one just below it, is applied to."""
    for pattern in ("adapter_config.json", "*/adapter_config.json"):
        for name in iglob(pattern, root_dir=output):
            with suppress(ValueError, KeyError, TypeError):
                return str(json.loads(_ends_of(f"{output}/{name}"))["base_model_name_or_path"])
    return None


def _words(text: str) -> set[str]:
    """Return all in a text that may be a path, such as the value of `--resume=…`."""
    words = {text, *_WORD.findall(text), *_QUOTED.findall(text)}
    words.update(line.partition(": ")[2].strip() for line in text.splitlines())
    if len(text) < 4 * _LONGEST_PATH:
        with suppress(ValueError):
            words.update(shlex.split(text))
    words.update([word.partition("=")[2] for word in words])
    words.update([f"{module.replace('.', '/')}.py" for module in words if "/" not in module])
    return {word for word in words if 0 < len(word) < _LONGEST_PATH and word.isprintable()}


def _fits(glob: str, folders: list[str]) -> bool:
    """Say whether a glob names one of these folders, or something in the first."""
    parts = glob.split("/")
    for folder in folders:
        names = folder.split("/")
        long_enough = len(parts) == len(names) or (folder is folders[0] and len(parts) > len(names))
        if long_enough and all(map(fnmatchcase, names, parts)):
            return True
    return False


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _strings(item)


def _submitted_texts(deck: DeckFolder, submitter: str) -> list[str]:
    """Return the variables of the shell that queued a job, and its batch scripts."""
    with suppress(UserError):
        shell = ShellEnvironment.load(deck, submitter)
        values = (v for name, v in shell.environment.items() if name not in _WHERE_THE_SHELL_WAS)
        return [*values, *shell.scripts.values()]
    return []


def _ends_of(path: str) -> str:
    """Return a file's text, without the middle if it is long."""
    with suppress(OSError), open_regular(path) as file:
        head = file.read(_LONGEST_TEXT)
        file.seek(max(file.tell(), os.fstat(file.fileno()).st_size - _LONGEST_TEXT))
        return os.fsdecode(head + file.read(_LONGEST_TEXT))
    return ""
