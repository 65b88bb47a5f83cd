"""Reads a command, and the shell scripts that it runs, for the files that they run and write."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache

from gpudeck.common.files import open_regular
from gpudeck.engine.probes import git, programs
from gpudeck.engine.snapshots.rewrites import rewrites_tree

_UNKNOWN = "*"
_DEEPEST = 4
_MOST_FOLLOWED = 200  # then only source tells the points of a large sweep apart
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)(?::?[-=]([^}]*))?\}|\{[^}]*\})")
_SUBSTITUTION = re.compile(r"\$\([^()]*\)|`[^`]*`")
_KEYWORDS = ("if", "then", "else", "elif", "do", "while", "until", "!", "{", "export", "local")
_REDIRECTION = re.compile(r"&?[<>]+[&|]?")
_WRITING = (">", ">>", ">|", "&>", "&>>")


class ShellFiles:
    """Gathers what the commands of one submission do to files, as far as their text shows."""

    def __init__(self) -> None:
        self.scripts: set[str] = set()  # the real paths that a shell or Python is told to run
        self.written: set[str] = set()  # real paths, with * for what only the running job knows
        self.copied: set[str] = set()  # real paths that are copied to somewhere else
        self._followed: dict[tuple[object, ...], bool] = {}

    def add(self, words: Sequence[str], cwd: str, variables: Mapping[str, str]) -> bool:
        """Take in a command, and say whether it rewrites the work tree, as `git checkout` does."""
        return self._command(words, cwd, variables, 0)

    def _text(self, text: str, cwd: str, variables: Mapping[str, str], depth: int) -> bool:
        known, rewrites = dict(variables), rewrites_tree(_without_comments(text))
        for command in _commands(text):
            words: list[str] = []
            redirection = None
            for word in (_expanded(word, known) for word in command):
                if redirection:
                    if redirection[0] in _WRITING:
                        self._write(word, cwd)
                    redirection = None
                elif redirection := _REDIRECTION.fullmatch(word):
                    words = words[:-1] if words[-1:] in (["1"], ["2"]) else words
                elif words or word not in _KEYWORDS:
                    if assigned := re.fullmatch(r"(\w+)=(.*)", word):
                        known[assigned[1]] = assigned[2]
                    words.append(word)
            if words[:1] == ["cd"]:
                cwd = _path(words[-1], cwd)
            elif words[:1] == ["for"] and len(words) > 3:
                known[words[1]] = words[3] if len(words) == 4 else _UNKNOWN
            elif words:
                rewrites |= self._command(words, cwd, known, depth)
        return rewrites

    def _command(
        self, words: Sequence[str], cwd: str, variables: Mapping[str, str], depth: int
    ) -> bool:
        start, program = programs.program_index(words), programs.program(words)
        files = [word for word in words[start + 1 :] if not word.startswith("-")]
        call = programs.shell_call(words)
        if call and call.inline:
            arguments = {str(n): word for n, word in enumerate(words[call.position + 1 :])}
            return self._text(words[call.position], cwd, {**variables, **arguments}, depth)
        if call:
            self.scripts.add(_path(words[call.position], cwd))
            return self._script(words[call.position :], cwd, variables, depth)
        if programs.is_python(program):
            if files and not {"-c", "-m"} & set(words[start : words.index(files[0], start)]):
                self.scripts.add(_path(files[0], cwd))
        elif program in ("cp", "mv", "ln") and len(files) > 1:
            self._write(files[-1], cwd)
            for source in files[:-1]:
                self.copied.add(_path(source, cwd))
                if _UNKNOWN not in files[-1]:
                    self._write(f"{files[-1]}/{os.path.basename(source)}", cwd)
        elif program == "tee" or (program in ("sed", "perl") and any(map(_is_in_place, words))):
            for file in files:
                self._write(file, cwd)
        # A script may also follow a wrapper, as in `timeout 2h bash job.sh` and `source job.sh`.
        for index, word in enumerate(words):
            if word.endswith(git.SHELL_SCRIPTS) or (index == start and "/" in word):
                return self._script(words[index:], cwd, variables, depth)
        return rewrites_tree(" ".join(words))

    def _script(
        self, words: Sequence[str], cwd: str, variables: Mapping[str, str], depth: int
    ) -> bool:
        """Follow a script once for all points that name the same files to it."""
        given = {**variables, **{str(n): word for n, word in enumerate(words)}}
        telling = r"/|\.[a-z]\w*$" if len(self._followed) < _MOST_FOLLOWED else r"\.py$"
        known = {name: value for name, value in given.items() if re.search(telling, value)}
        key = (path := _path(words[0], cwd), cwd, *known.items())
        if key not in self._followed and depth < _DEEPEST:
            self._followed[key] = self._text(_shell_text(path), cwd, known, depth + 1)
        return self._followed.get(key, False)

    def _write(self, word: str, cwd: str) -> None:
        """Note a file that is written. Only for source is a guess worth more than a mark."""
        if _UNKNOWN not in (path := _path(word, cwd)) or path.endswith(".py"):
            self.written.add(path)


def _path(word: str, cwd: str) -> str:
    path = word if word.startswith(_UNKNOWN + "/") else os.path.join(cwd, os.path.expanduser(word))
    if _UNKNOWN in path:
        return re.sub(r"(?<=\*)(/\.\.?)+(?=/|$)", "", path)
    return os.path.realpath(path.replace("\0", ""))


def _is_in_place(option: str) -> bool:
    return bool(re.match(r"-[a-zA-Z]*i|--in-place", option))


def _expanded(word: str, variables: Mapping[str, str]) -> str:
    return _VARIABLE.sub(
        lambda found: variables.get(found[1] or found[2]) or found[3] or _UNKNOWN, word
    )


def _without_comments(text: str) -> str:
    return re.sub(r"(?m)^\s*#.*", "", text)


def _shell_text(path: str) -> str:
    """Return the text of a shell script, and none for any other file."""
    with suppress(OSError), open_regular(path) as file:
        first = file.readline(256)
        if b"\0" not in first and (not first.startswith(b"#!") or re.search(rb"sh\b", first)):
            return os.fsdecode(first + file.read(1 << 20))
    return ""


@lru_cache(maxsize=64)
def _commands(text: str) -> list[list[str]]:
    """Split shell text into simple commands, each with its redirections among its words."""
    commands: list[list[str]] = []
    for line in _SUBSTITUTION.sub(_UNKNOWN, text.replace("\\\n", " ")).splitlines():
        reader = shlex.shlex(re.sub(r"(^|\s)#.*", "", line), posix=True, punctuation_chars=True)
        reader.whitespace_split, reader.commenters = True, ""
        commands.append([])
        with suppress(ValueError):  # a quote goes on in the next line
            for word in reader:
                if word.strip(";&|()"):
                    commands[-1].append(word)
                elif word:
                    commands.append([])
    return commands
