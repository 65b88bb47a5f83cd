"""Finds the commands and pipelines in shell text, with their places in it.

tree-sitter reads the words, quotes and blocks. It binds redirections and pipes in another order
than a shell does, so each chain of commands is flattened here and grouped again.
"""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from tree_sitter import Node, Tree

_CHAINS = ("list", "pipeline", "redirected_statement", "negated_command", "heredoc_redirect")
_PIPES, _LINKS = ("|", "|&"), ("&&", "||")
_BRANCHES = ("if_statement", "elif_clause", "while_statement")


class Word(NamedTuple):
    text: str  # without its quotes; as it was written if the shell would expand it
    start: int  # places count bytes
    end: int


class Stage(NamedTuple):
    """One command of a pipeline. A block or a loop has no words."""

    words: tuple[Word, ...]
    start: int
    end: int  # after its redirections

    @property
    def texts(self) -> list[str]:
        return [word.text for word in self.words]


class Context(NamedTuple):
    tested: bool = False  # `if`, `while`, `!` or `||` takes its failure into account
    substituted: bool = False  # inside `$(...)` or `<(...)`
    background: bool = False


class Pipeline(NamedTuple):
    """Commands joined by `|`. A lone command is a pipeline of one."""

    stages: tuple[Stage, ...]
    link: str  # the `&&` or `||` that follows it, if any
    context: Context


class Edit(NamedTuple):
    start: int
    end: int
    text: str


def pipelines(text: str) -> list[Pipeline]:
    """Return the pipelines in the order written, without any that could not be understood."""
    found = _pipelines_in(_parse(text).root_node, Context())
    return sorted(found, key=lambda pipeline: pipeline.stages[0].start)


def assignments(text: str, name: str) -> list[int]:
    """Return where each value starts that the text gives to this variable."""
    places, pending, prefix = [], [_parse(text).root_node], f"{name}=".encode()
    while pending:
        node = pending.pop()
        pending += node.children
        if node.type == "variable_assignment" and (node.text or b"").startswith(prefix):
            places.append(node.start_byte + len(prefix))
    for stage in (stage for pipeline in pipelines(text) for stage in pipeline.stages):
        if stage.texts[:1] == ["env"]:
            source = os.fsencode(text)
            places += [
                w.start + len(prefix) for w in stage.words if source.startswith(prefix, w.start)
            ]
    return places


def edited(text: str, edits: Iterable[Edit]) -> str:
    """Apply edits that do not overlap. Those at one place go in the order given."""
    source, parts, done = os.fsencode(text), [], 0
    for edit in sorted(edits, key=lambda edit: edit.start):
        parts += [source[done : edit.start], os.fsencode(edit.text)]
        done = edit.end
    return os.fsdecode(b"".join([*parts, source[done:]]))


@lru_cache(maxsize=4)
def _parse(text: str) -> Tree:
    import tree_sitter_bash
    from tree_sitter import Language, Parser

    # A reference such as `${fit.best}` is not shell syntax, so a variable of its length stands in.
    source = re.sub(
        rb"(?<=\$\{)[\w.+=@-]+\.best(?=\})", lambda found: b"x" * len(found[0]), os.fsencode(text)
    )
    return Parser(Language(tree_sitter_bash.language())).parse(source)


def _pipelines_in(node: Node, context: Context) -> Iterator[Pipeline]:
    if node.type in ("command_substitution", "process_substitution"):
        if node.children[0].type == "`":  # text that we added would need other quoting there
            return
        context = context._replace(substituted=True)
    in_condition = node.type in _BRANCHES
    for child in node.children:
        in_condition = in_condition and child.type not in ("then", "do_group")
        after = child.next_sibling
        inner = context._replace(
            tested=context.tested or in_condition,
            background=context.background or (after is not None and after.type == "&"),
        )
        if child.type in (*_CHAINS, "command"):
            yield from () if child.has_error else _chain(list(_flattened(child)), inner)
        elif not child.is_error:
            yield from _pipelines_in(child, inner)


def _flattened(node: Node) -> Iterator[Node]:
    if node.type in _CHAINS:
        for child in node.children:
            yield from _flattened(child)
    elif node.type not in ("comment", "heredoc_body", "heredoc_end"):
        yield node


def _chain(parts: list[Node], context: Context) -> Iterator[Pipeline]:
    """Group commands, redirections and operators as a shell does."""
    last_or = max((n for n, part in enumerate(parts) if part.type == "||"), default=-1)
    stages: list[Stage] = []
    negated, starts_stage = False, True
    for index, part in enumerate(parts):
        own = context._replace(tested=context.tested or negated or index <= last_or)
        if part.type in _LINKS:
            yield Pipeline(tuple(stages), part.type, own)
            stages, negated, starts_stage = [], False, True
        elif part.type in _PIPES:
            starts_stage = True
        elif part.type == "!":
            negated = True
        else:
            if starts_stage:
                stages.append(Stage((), part.start_byte, part.end_byte))
            words = (*stages[-1].words, *map(_word, _arguments(part)))
            stages[-1], starts_stage = Stage(words, stages[-1].start, part.end_byte), False
            yield from _pipelines_in(part, own)
    yield Pipeline(tuple(stages), "", context._replace(tested=context.tested or negated))


def _arguments(part: Node) -> list[Node]:
    if part.type == "command":
        return [*part.children_by_field_name("name"), *part.children_by_field_name("argument")]
    return part.children_by_field_name("destination")[1:]  # as in `train > log --lr 1`


def _word(node: Node) -> Word:
    text = os.fsdecode(node.text or b"")
    if not re.search(r"[$`(]", text) or (text[0] == "'" == text[-1] and text.count("'") == 2):
        text = " ".join(shlex.split(text))
    return Word(text, node.start_byte, node.end_byte)
