"""Finds the paths that an attempt's command, log and events name, and say that it saved."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import islice, takewhile

from gpudeck.engine.jobs.folder import AttemptFolder
from gpudeck.engine.jobs.record import Record
from gpudeck.engine.readers.files.checkpoints import is_checkpoint_name
from gpudeck.engine.readers.files.named_paths import NamedPaths
from gpudeck.engine.readers.params import command_params

UNNAMED, NAMED, SAVED = range(3)  # how strongly a log claims a path
_OUTPUT_ARGUMENTS = ("output_dir", "out_dir", "logdir", "log_dir")
_HEAD_SEARCHED, _TAIL_SEARCHED = 256 << 10, 4 << 20
_LONGEST_ANNOUNCEMENT = 16 << 10
_MOST_MENTIONS = 2000
_END_OF_NAME = r"(?![\w=-]|\.\w)"
_SEPARATOR = re.compile(r"[\s'\"`,;:()\[\]{}<>|&]|(?<!\S)[-+\w.]+=")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_SAVING = re.compile(r"\b(sav(e|ed|ing)|writ(ing|ten)|wrote|dump(ed|ing))\b", re.I)
_ABOUT_TO_SAVE = re.compile(r"\b(save|saving|writing|dumping)\b", re.I)


def output_of(record: Record) -> str | None:
    """Return the job's output, or else where its arguments tell an unmodified script to write."""
    options = record.spec.options
    if options.output:
        return options.output
    params = command_params(record.spec.command) if record.spec.command else {}
    named = next((params[key] for key in _OUTPUT_ARGUMENTS if key in params), None)
    if not isinstance(named, str):
        return None
    return os.path.normpath(os.path.join(options.cwd or "/", named))


class PathClaims:
    """Says which paths one attempt's command, log and events name."""

    def __init__(self, folder: AttemptFolder, record: Record) -> None:
        self.folder, self.files = folder, (folder.log, folder.file("events"))
        self._cwd, self._output = record.spec.options.cwd or "/", output_of(record)
        self._command = " ".join((*record.spec.command, *record.spec.options.variables().values()))
        self._words = record.spec.command
        self._searched: dict[tuple[str, str, bool], tuple[int, int, int]] = {}  # from, to, claim

    def may_write_to(self, path: str) -> bool:
        """Say whether this is its output, or a path that it names."""
        real = os.path.realpath(path)
        if self._output and os.path.realpath(self._output) == real:
            return True
        if real == os.path.realpath(self._cwd):  # any job may name its own working folder
            return False
        return bool(self._claim_in(self._command, path, writes_there=False) or self.claim(path))

    def names(self, path: str, *, in_script: bool = True) -> bool:
        """Say whether its script names a path, or it does itself, if only by the last parts."""
        in_command = (self._claim_in(self._command, p) for p in (path, os.path.splitext(path)[0]))
        return (in_script and path in self._named) or self.may_write_to(path) or any(in_command)

    def may_have_written(self, places: Iterable[str], cwd: str) -> bool:
        """Say whether it runs a script in this folder, or names one of these places."""
        if os.path.realpath(self._cwd) == os.path.realpath(cwd) and (
            self._named.has_script or "python" in self._command
        ):
            return True
        return any(path in self._named or self.may_write_to(path) for path in places)

    @cached_property
    def _named(self) -> NamedPaths:
        return NamedPaths(self._words, self._cwd)

    def may_write_in(self, output: str) -> bool:
        """Say whether anything ties it to another job's output, without touching that disk."""
        if self._output and os.path.commonpath([output, self._output]) in (output, self._output):
            return True
        texts = [self._command, self._output or ""]
        for file in self.files:
            with suppress(OSError):
                texts.append(_text_between(file, 0, os.path.getsize(file)))
        return any(any(_mentions(text, os.path.basename(output), or_inside=True)) for text in texts)

    def claim(self, path: str, *, writes_there: bool = False) -> int:
        """Return how strongly its log or events claim a path, anywhere in them."""
        return max(self._claim_from(file, 0, path, writes_there) for file in self.files)

    def claim_to_save(self, file: str, path: str, saved: int, saved_before: int) -> int:
        """Return how strongly one of its files claims one save of a path, as against earlier ones.

        `saved` is the size that the file had at that save, and `saved_before` at the one before.
        """
        claim = self._claim_from(file, saved, path, True)
        if claim == NAMED and self.claim(path, writes_there=True) == SAVED:
            claim = UNNAMED  # it says so when it saves, so this is something else
        with suppress(OSError):
            if claim < SAVED and file == self.folder.log and saved_before < saved:
                start = max(saved_before, saved - _LONGEST_ANNOUNCEMENT)
                lines = filter(str.strip, reversed(_text_between(file, start, saved).splitlines()))
                last_words = filter(_ABOUT_TO_SAVE.search, takewhile(_SAVING.search, lines))
                claim = max(claim, self._claim_in("\n".join(last_words), path))
        return claim

    def _claim_from(self, file: str, start: int, path: str, writes_there: bool) -> int:
        """Return the claim that a file makes from an offset on, reading only what is new."""
        known = self._searched.get(key := (file, path, writes_there))
        _, done, claim = known if known and known[0] == start else (start, start, UNNAMED)
        with suppress(OSError):
            if claim < SAVED and (size := os.path.getsize(file)) > done:
                text = _text_between(file, max(start, done - 4096), size)
                claim = max(claim, self._claim_in(text, path, writes_there=writes_there))
                claim = SAVED if claim and file != self.folder.log else claim
                self._searched[key] = start, size, claim
        return claim

    def _claim_in(self, text: str, path: str, *, writes_there: bool = True) -> int:
        """Return how strongly a text claims a path. With `writes_there`, its last parts will do."""
        name, real = os.path.basename(path), os.path.realpath(path)
        strongest = UNNAMED
        or_inside = is_checkpoint_name(name, folder=True)
        for word, claim in set(_mentions(text, name, or_inside=or_inside)):
            meant = os.path.realpath(os.path.join(self._cwd, os.path.expanduser(word)))
            if meant == real or (writes_there and not os.path.exists(meant)):
                strongest = max(strongest, claim)
        return strongest


def _text_between(path: str, start: int, end: int) -> str:
    """Return that part of a file, without the middle if it is long."""
    with open(path, "rb") as file:
        file.seek(start)
        head = file.read(min(end - start, _HEAD_SEARCHED))
        file.seek(max(file.tell(), end - _TAIL_SEARCHED))
        return os.fsdecode(head + file.read(end - file.tell()))


def _mentions(text: str, name: str, *, or_inside: bool) -> Iterator[tuple[str, int]]:
    """Yield each path in a text whose last part is this name, with the claim that its line makes.

    The path of a file directly in it counts if that is being saved, and with `or_inside` any does.
    """
    for found in islice(re.finditer(re.escape(name) + _END_OF_NAME, text), _MOST_MENTIONS):
        before = text[max(0, found.start() - 1000) : found.start()]
        before = _COLOUR.sub("", before[max(before.rfind("\n"), before.rfind("\r")) + 1 :])
        after = text[found.end() : found.end() + 200].partition("\n")[0]
        folder = _SEPARATOR.split(before)[-1]
        claim = SAVED if _SAVING.search(f"{before} {after}") else NAMED
        depth = len(re.findall(r"/[\w.]", _SEPARATOR.split(after)[0]))
        is_meant = or_inside or depth == 0 or (depth == 1 and claim == SAVED)
        if is_meant and folder[-1:] in ("", "/") and "\0" not in folder:
            yield folder + name, claim
