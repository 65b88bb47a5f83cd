"""Finds the code, configs and data that a job uses, by reading its command and its scripts.

It runs nothing. A script leads to the modules that it imports and the files that it names, so an
edit to `plot.py` says nothing of a run of `train.py`.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice, pairwise
from typing import Any

from gpudeck.engine.probes import git
from gpudeck.engine.snapshots.copies import CONFIGS, looks_like_results
from gpudeck.engine.snapshots.rewrites import rewrites_tree
from gpudeck.engine.snapshots.sources import Role

_MOST_FILES, _MOST_IN_A_FOLDER, _MOST_NAMES, _MOST_TEXT = 1000, 100, 400, 512 << 10
_OTHER_CODE = (".cu", ".cuh", ".cpp", ".c", ".h", ".jl", ".R", ".lua", ".ipynb")
_NEVER_INPUTS = (".log", ".out", ".err", ".pyc", ".lock", ".pid", ".md", ".db", ".sqlite")
_SYSTEM = re.compile(r"^/(dev|proc|sys|bin|sbin|etc|usr/s?bin)/|/(site|dist)-packages/")
_WORD = re.compile(r">+|[\w./+@~${}-]+")
_BETWEEN_COMMANDS = re.compile(r"[;&|\n]")
_LITERAL = re.compile(r"""["']([\w./+@~-]{2,200})["']""")
_BETWEEN_PARTS = re.compile(r"""["'](?:, ?|\)? / )["']""")
_IMPORT = re.compile(
    r"\n[ \t]*(?:from[ \t]+([\w.]+)[ \t]+import[ \t]*(\([^)]*\)|.*)|import[ \t]+(.+))"
)
_IMPORTED_NAME = re.compile(r"(?:^|,)[\s(]*([\w.*]+)")
_COMMENT = re.compile(r"#.*")
_IMPORTS_BY_NAME = ("import_module(", "__import__(", "iter_modules(", "walk_packages(")
_DOTTED = re.compile(r"[A-Za-z_]\w*(\.\w+)+")
_WRITTEN = re.compile(
    r"^tee$|^-o$|(^|[\W_])(out|outdir|outfile|output|save|log|logdir|logging|dump|write|result"
    r"|report|cache|tmp|dest|resume)s?($|[\W_])",
    re.I,
)
_NOT_READING = frozenset(("touch", "rm", "mkdir", "test", "flock", "ls", "echo"))
_WRITES = re.compile(r"""["'][wax]b?\+?["']|save|dump|write|to_\w+\(|output|cache|exists""", re.I)
_REMARK = re.compile(r" #|help ?=")
_READING_CALL = re.compile(r"((read|load)\w*\(|data_files ?= ?)\[?r?$")
_INPUT = re.compile(r"data|corpus|input|train|val|test|read|load|open\(", re.I)
_READ_FOLDER = re.compile(r"data|corpus|input|conf|model|adapter|base|shard|teacher", re.I)


class SourceSearch:
    """Collects one job's files by their real paths. `copy_of` gives a file's frozen copy."""

    def __init__(
        self,
        cwd: str,
        output: str | None,
        environment: Mapping[str, str],
        copy_of: Callable[[str], str | None],
    ) -> None:
        self.found: dict[str, Role] = {}
        self.inputs: set[str] = set()  # those that it reads and, by all signs, does not write
        self.links: dict[str, str] = {}  # the name of each that it reaches through a link
        self._cwd, self._copy_of = os.path.realpath(cwd), copy_of
        self._output = os.path.realpath(output) if output else None
        self.root = git.root_of(cwd) or self._cwd
        given = filter(None, environment.get("PYTHONPATH", "").split(":"))
        paths = (os.path.realpath(os.path.join(cwd, path)) for path in given)
        own = [path for path in paths if f"{path}/".startswith(f"{self.root}/")]
        self._bases = dict.fromkeys((self._cwd, *own, self.root, f"{self.root}/src"))
        self._changes_code = False  # as `git checkout` does, so that what it runs is unknown
        self._written: set[str] = set()
        self._maybe_written: set[str] = set()
        self._unread: list[str] = []
        self._packages: dict[str, bool] = {}  # whether each module that was tried is a folder

    def add_command(self, command: Sequence[str]) -> None:
        """Add what a command or a shell script names, except what it seems to write."""
        text = " ".join(command)
        self._add_words(text, [self._cwd])
        if "-c" in command:
            self._add_imports(re.sub(r"""[;"']|-c """, "\n", text), self._cwd)

    def add_options(self, options: Mapping[str, Any]) -> None:
        """Add the files and folders that a backend's options name."""
        for key, value in options.items():
            for item in value if isinstance(value, list | tuple) else [value]:
                if isinstance(item, Mapping):
                    self.add_options(item)
                elif isinstance(item, str) and item and not _WRITTEN.search(str(key)):
                    self._add_name(item.partition(":")[0], [self._cwd], bool(_is_read(key, item)))
        self.inputs.update(self.found)

    def finish(self) -> dict[str, Role]:
        """Follow every script and config to the files that it leads to, and return them all."""
        for path in self._unread:
            text, folder = self._text(path), os.path.dirname(path)
            if path.endswith(".py"):
                self._add_imports(text, folder)
                self._add_literals(text, folder)
            else:
                self._add_words(re.sub(r"(?m)(^|\s)#.*", "", text), [self._cwd, folder])
        if self._changes_code:
            return {}
        self.inputs -= self._maybe_written
        return {path: role for path, role in self.found.items() if path not in self._written}

    def _add_words(self, text: str, folders: list[str]) -> None:
        self._changes_code |= rewrites_tree(text)
        for command in _BETWEEN_COMMANDS.split(text.replace("\\\n", " "))[:_MOST_NAMES]:
            if words := _WORD.findall(command)[:_MOST_NAMES]:
                if words[0] in ("cp", "mv", "ln") or (words[0] == "sed" and "-i" in words):
                    words.insert(-1, ">")
                self._add_arguments(words, folders)

    def _add_arguments(self, words: Sequence[str], folders: list[str]) -> None:
        for before, word in pairwise(("", *words)):
            name = word.rpartition("}/")[2] if "$" in word else word
            name = name.partition("/")[2] if name.startswith("$") else name.strip("{}")
            is_a_label = "/" not in before and not os.path.splitext(before)[1]
            if before == "cd":
                folders.insert(0, os.path.join(folders[0], name))
            elif before == "-m":
                self._add_module(f"{name}.__main__", [*folders, *self._bases])
            elif before[:1] == ">" or (is_a_label and _is_written(before, name)):
                self._written.add(os.path.realpath(os.path.join(folders[0], name)))
            elif name and name[0] != "-" and words[0] not in _NOT_READING:
                is_read = is_a_label and _is_read(before, name)
                is_input = is_a_label and bool(_INPUT.search(before))
                if not self._add_name(name, folders, is_read, is_input) and _DOTTED.fullmatch(name):
                    self._add_module(name, self._bases)  # as Hydra's `_target_` does

    def _add_literals(self, text: str, folder: str) -> None:
        # A path may also be written in parts, as in `os.path.join("data", "rows.txt")`.
        joins = (line for line in text.splitlines() if "join(" in line or " / " in line)
        text = "\n".join((*(_BETWEEN_PARTS.sub("/", line) for line in joins), text))
        for match in islice(_LITERAL.finditer(text), _MOST_NAMES * 5):
            start, end = text.rfind("\n", 0, match.start()) + 1, text.find("\n", match.end())
            name, before = match[1], text[max(start, match.start() - 300) : match.start()]
            is_hydra = "config_path" in before
            if not (is_hydra or "." in name or "/" in name) or before.lstrip().startswith("#"):
                continue
            after = _REMARK.split(text[match.end() : end if end > 0 else None][:300])[0]
            if _WRITES.search(f"{before} {name} {after}") and not _is_read_there(before, after):
                self._maybe_written.add(os.path.realpath(os.path.join(self._cwd, name)))
            elif not looks_like_results(name):
                is_read = is_hydra or bool(_READ_FOLDER.search(name))
                self._add_name(name, [self._cwd, folder], is_read, bool(_INPUT.search(before)))

    def _add_imports(self, text: str, folder: str) -> None:
        for module, names, plain in _IMPORT.findall(f"\n{text}"):
            dots = len(module) - len(module.lstrip("."))
            bases = [os.path.normpath(folder + "/.." * (dots - 1))] if dots else None
            listed = _IMPORTED_NAME.findall(_COMMENT.sub("", names or plain))
            for name in listed:
                self._add_module(f"{module}.{name}".strip("."), bases or [folder, *self._bases])
        if any(call in text for call in _IMPORTS_BY_NAME):  # any module near it may be meant
            for path in self._files_in(folder, _MOST_FILES):
                if path.endswith(".py"):
                    self._add_file(path)

    def _add_module(self, dotted: str, bases: Iterable[str]) -> None:
        for base in list(bases):
            for part in dotted.split("."):
                if (base := f"{base}/{part}") not in self._packages:
                    self._add_file(f"{base}.py")
                    self._packages[base] = os.path.isdir(base)
                    if self._packages[base]:
                        self._add_file(f"{base}/__init__.py")
                if not self._packages[base]:
                    break

    def _add_name(
        self, name: str, folders: Iterable[str], may_be_folder: bool, is_input: bool = False
    ) -> bool:
        for folder in folders:
            path = os.path.join(folder, os.path.expanduser(name))
            if self._add_file(path):
                if is_input:
                    self.inputs.add(os.path.realpath(path))
                if name.endswith(".py"):  # Python puts a script's folder on its path
                    self._bases.setdefault(os.path.dirname(os.path.realpath(path)))
                return True
            if may_be_folder and os.path.isdir(path):
                inside = f"{os.path.realpath(path).rstrip('/')}/"
                if not any(f"{own}/".startswith(inside) for own in (self._cwd, self._output)):
                    for file in self._files_in(path, _MOST_IN_A_FOLDER):
                        self._add_file(file)
                return True
        return False

    def _add_file(self, path: str) -> bool:
        if "\0" in path or not (
            os.path.isfile(path) or (path.endswith(".py") and self._copy_of(path))
        ):
            return False
        named, path = os.path.normpath(path), os.path.realpath(path)
        is_output = self._output != self._cwd and f"{path}/".startswith(f"{self._output}/")
        if path in self.found or is_output or len(self.found) >= _MOST_FILES:
            return True
        if _SYSTEM.search(path) or path.endswith(_NEVER_INPUTS):
            return True
        is_bare = not os.path.splitext(path)[1] or os.path.basename(path).startswith("python")
        start = self._text(path, 4) if is_bare else ""
        if start == "\x7fELF" or (is_bare and os.path.exists(f"{os.path.dirname(path)}/python")):
            return True  # a program of the environment
        is_script = path.endswith((".py", *git.SHELL_SCRIPTS)) or start.startswith("#!")
        is_config = path.endswith(CONFIGS) and os.path.getsize(path) < _MOST_TEXT // 8
        is_code = is_script or path.endswith(_OTHER_CODE)
        self.found[path] = "code" if is_code else "config" if is_config else "data"
        if not is_code and named != path and os.path.realpath(named) == path:
            self.links[path] = named
        if is_script or is_config:
            self._unread.append(path)
        return True

    def _files_in(self, folder: str, most: int) -> Iterator[str]:
        def walk() -> Iterator[str]:
            for place, folders, names in islice(os.walk(folder), _MOST_IN_A_FOLDER):
                folders[:] = sorted(name for name in folders if _may_hold_inputs(place, name))
                yield from (f"{place}/{name}" for name in sorted(names) if name[0] != ".")

        return islice(walk(), most)

    def _text(self, path: str, most: int = _MOST_TEXT) -> str:
        with suppress(OSError), open(self._copy_of(path) or path, errors="replace") as file:
            return file.read(most).removeprefix("\ufeff")
        return ""


def _is_written(label: str, name: str) -> bool:
    return bool(_WRITTEN.search(label)) and not name.endswith((".py", *git.SHELL_SCRIPTS))


def _is_read_there(before: str, after: str) -> bool:
    """Say whether a path between these texts is being read, whatever else its line does."""
    if before.endswith("open("):
        return after.startswith(")") or bool(re.match(r""", ?["']r[bt]?["']""", after))
    return bool(_READING_CALL.search(before))


def _is_read(label: str, name: str) -> bool:
    """Say whether a folder is an input, by its option's name or its own."""
    return bool(_READ_FOLDER.search(f"{label} {os.path.basename(name.rstrip('/'))}"))


def _may_hold_inputs(parent: str, name: str) -> bool:
    if name.startswith((".", "__")) or looks_like_results(f"{name}/"):
        return False
    return not os.path.exists(f"{parent}/{name}/pyvenv.cfg")
