"""Reads the YAML and JSON files that people write, with the line of every key.

Scalars follow YAML 1.2: `1e-5` is a number, while `no`, `01:30:00` and dates stay text.
With `as_written`, one whose text would be lost is a `TypedScalar`, for the caller to resolve.
"""

from __future__ import annotations

import json
import re
from typing import Any, NamedTuple

import yaml

from gpudeck.common.errors import UserError
from gpudeck.common.files import MAX_TEXT, StrPath, not_text, read_text
from gpudeck.common.scalars import parse_scalar, parsed_value, resolve_scalars
from gpudeck.common.units import format_size

# These, and MAX_TEXT, hold with aliases expanded.
MAX_DEPTH = 64
MAX_VALUES = 250_000

_COMMENT = re.compile(r"(?:^|[,{\[] +|^[ \t]+)/[/*]", re.MULTILINE)
_JSON_PART = re.compile(r'("(?:[^"\\]|\\.)*")|\s+')
_TOO_DEEP = f"values are nested more than {MAX_DEPTH} deep."
_Loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


class Section(dict[str, Any]):
    """A mapping that remembers where it was written."""

    def __init__(self, path: str = "", line: int = 1) -> None:
        self.path = path
        self.line = line
        self.lines: dict[str, int] = {}

    def place(self, key: str | None = None) -> str:
        """Return the `file:line` of a key, or of the mapping itself."""
        return f"{self.path}:{self.lines.get(key or '', self.line)}"

    def error(self, message: str, key: str | None = None) -> UserError:
        """Return an error whose message begins with the place of a key."""
        return UserError(f"{self.place(key)}: {message}")


def load(path: StrPath, *, as_written: bool = False) -> Any:
    """Return a file's one document, with a `Section` for each mapping."""
    return parse(read_text(path), str(path), as_written=as_written)


def load_section(path: StrPath, *, as_written: bool = False) -> Section:
    """Return the mapping that a file must hold. An empty file is an empty one."""
    document = load(path, as_written=as_written)
    if document is None:
        return Section(str(path))
    if not isinstance(document, Section):
        raise UserError(f"{path}:1: expected 'key: value' lines at the top level.")
    return document


def parse(text: str, path: str, *, as_written: bool = False) -> Any:
    """Return the one document in a text. `path` is what messages call it."""
    document = _document(text, path)
    return document if as_written else resolve_scalars(document)


def _document(text: str, path: str) -> Any:
    try:
        return _Builder(text, path).document()
    except UnicodeEncodeError as error:  # stray bytes in a command's argument
        raise not_text(path, text.count("\n", 0, error.start) + 1) from None
    except yaml.YAMLError as error:
        if text.lstrip().startswith(("{", "[")):  # YAML rejects a little of JSON
            try:
                return _Builder(_as_yaml(text), path).document()
            except (ValueError, RecursionError, yaml.YAMLError):
                pass
        raise _syntax_error(error, text, path) from None


def _as_yaml(text: str) -> str:
    """Write the strings and spaces of JSON anew, and leave its numbers as they are."""
    json.loads(text)
    return _JSON_PART.sub(
        lambda part: json.dumps(json.loads(part[1]), ensure_ascii=False) if part[1] else " ", text
    )


def _syntax_error(error: yaml.YAMLError, text: str, path: str) -> UserError:
    if isinstance(error, yaml.reader.ReaderError):
        code = error.character
        number = text.count("\n", 0, text.find(chr(code))) + 1
        if not code:  # as in UTF-16 with no byte order mark
            return not_text(path, number)
        return UserError(f"{path}:{number}: remove the control character U+{code:04X}.")
    if not isinstance(error, yaml.MarkedYAMLError) or error.problem_mark is None:
        return UserError(f"{path}: this is not a YAML or JSON text file.")
    number = error.problem_mark.line
    line = "".join(text.split("\n")[number : number + 1])
    if "nesting depth" in str(error.problem):  # libyaml looks ahead, and has a limit of its own
        return UserError(f"{path}:{number + 1}: {_TOO_DEEP}")
    if line.startswith("```"):
        fix = "Remove the ``` lines, which are Markdown's."
    elif "\xa0" in text:
        first = text.count("\n", 0, text.index("\xa0")) + 1
        fix = f"Line {first} has a non-breaking space, as pasted text may. Type a plain one."
    elif comment := _COMMENT.search(text):
        first = text.count("\n", 0, comment.end()) + 1
        fix = f"Line {first} has a comment. Start it with #, or remove it."
    elif "\t" in line:
        fix = "Indent with spaces, not tabs."
    elif "${" in line:
        fix = 'Put quotes around a value that holds ${...}, like "${lr}".'
    else:
        fix = "Check the indentation, brackets and quotes here and just above."
    return UserError(f"{path}:{number + 1}: {error.problem}. {fix}")


def _is_stage(document: Any) -> bool:
    """Say whether a document is meant as a merge, though it may lack its method."""
    keys = ("merge_method", "models", "slices", "modules")
    return isinstance(document, Section) and any(key in document for key in keys)


def _with_stages(merges: list[Section]) -> Section:
    """Return the final merge of mergekit's multi-stage file, with the others as its `stages`."""
    for merge in merges:
        if "merge_method" not in merge:
            raise merge.error("the key 'merge_method' is missing from this stage. Add it.")
    final = next((merge for merge in reversed(merges) if "name" not in merge), merges[-1])
    final["stages"] = [merge for merge in merges if merge is not final]
    return final


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


class _Anchor(NamedTuple):
    """An anchored value, and what each alias of it counts towards the limits."""

    value: Any
    values: int
    characters: int
    height: int


class _Builder:
    """Builds values from parser events, so that the limits hold before anything large exists."""

    def __init__(self, text: str, path: str) -> None:
        self._events = yaml.parse(text, _Loader)
        self._path = path
        self._anchors: dict[str, _Anchor] = {}
        self._values = self._characters = 0
        self._deepest = 0  # within the value that is being built

    def document(self) -> Any:
        found: list[Any] = []
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                if parsed_value(value := self._value(event, 0)) is None:
                    continue
                if found and not (_is_stage(found[0]) and _is_stage(value)):
                    raise self._error(event, "a second document starts here; keep one per file.")
                found.append(value)
        return _with_stages(found) if len(found) > 1 else next(iter(found), None)

    def _value(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            if (anchor := self._anchors.get(event.anchor or "")) is None:
                raise self._error(event, f"'*{event.anchor}' names no anchor. Quote it if text.")
            self._count(event, anchor.values, anchor.characters, depth + anchor.height)
            return anchor.value
        values, characters, deepest = self._values, self._characters, self._deepest
        self._deepest = 0
        self._count(event, 1, len(getattr(event, "value", "")), depth)
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            value = event.value if event.style or event.tag else parse_scalar(event.value)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._value(item, depth + 1) for item in self._until_end()]
        else:
            value = self._section(event, depth)
        if event.anchor:
            size = self._values - values, self._characters - characters, self._deepest - depth
            self._anchors[event.anchor] = _Anchor(value, *size)
        self._deepest = max(self._deepest, deepest)
        return value

    def _count(self, event: Any, values: int, characters: int, depth: int) -> None:
        self._values += values
        self._characters += characters
        self._deepest = max(self._deepest, depth)
        if depth > MAX_DEPTH:
            raise self._error(event, _TOO_DEEP)
        if self._values > MAX_VALUES:
            raise self._error(event, f"the file expands to more than {MAX_VALUES:,} values.")
        if self._characters > MAX_TEXT:
            raise self._error(event, f"the file expands to more than {format_size(MAX_TEXT)}.")

    def _section(self, start: Any, depth: int) -> Section:
        section = Section(self._path, _line(start))
        inherited: list[Any] = []
        for event in self._until_end():
            if not isinstance(event, yaml.ScalarEvent):
                raise self._error(event, "a key must be plain text. Quote values with braces.")
            key, value = event.value, self._value(next(self._events), depth + 1)
            self._characters += len(key)
            if key == "<<":
                inherited += value if isinstance(value, list) else [value]
            elif key in section:
                raise self._error(event, f"'{key}' is already set on line {section.lines[key]}.")
            else:
                section[key], section.lines[key] = value, _line(event)
        for source in inherited:
            if not isinstance(source, Section):
                raise self._error(start, "'<<' takes a mapping, or a list of them.")
            for key in source:
                if key not in section:
                    section[key], section.lines[key] = source[key], source.lines[key]
        return section

    def _until_end(self) -> Any:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _error(self, event: Any, message: str) -> UserError:
        return UserError(f"{self._path}:{_line(event)}: {message}")
