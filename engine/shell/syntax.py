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
_ASSIGNING = ("command", "declaration_command", "variable_assignments", "c_style_for_statement")
_SIMPLE = (*_ASSIGNING[:3], "variable_assignment", "test_command", "unset_command")
_NO_SEQUEL = ("comment", "elif_clause", "else_clause", "case_item")
_SUBSTITUTIONS = ("command_substitution", "process_substitution")
# What the parser cannot read: a reference such as `${fit.best}`, and a pattern such as `!(a|b)`.
_FOREIGN = re.compile(rb"(?<=\$\{)[\w.+=@-]+\.best(?=\})|(?<![$\\])[!@+*?]\([\w.*?|/,-]+\)")


class Word(NamedTuple):
    """A word is a command's name or one of its arguments."""

    text: str  # without its quotes; as it was written if the shell would expand it
    start: int  # places count bytes
    end: int


class Stage(NamedTuple):
    """A stage is one command of a pipeline. A block, a test or an assignment has no words."""

    words: tuple[Word, ...]
    start: int
    end: int  # after its redirections
    is_block: bool = False  # it holds other commands, as a loop does

    @property
    def texts(self) -> list[str]:
        return [word.text for word in self.words]

    @property
    def waits_by_pid(self) -> bool:
        """Say whether it is a `wait` with arguments, which returns the status of one process."""
        return len(self.words) > 1 and self.words[0].text == "wait"


class Context(NamedTuple):
    """A context says what surrounds a pipeline."""

    tested: bool = False  # `if`, `while`, `!` or `||` takes its failure into account
    substituted: bool = False  # inside `$(...)` or `<(...)`
    background: bool = False
    function: str = ""  # the one in whose body it is
    is_result: bool = False  # its status is what that function returns


class Pipeline(NamedTuple):
    """A pipeline is commands joined by `|`. A lone command is a pipeline of one."""

    stages: tuple[Stage, ...]
    link: str  # the `&&` or `||` that follows it, if any
    context: Context

    @property
    def start(self) -> int:
        return self.stages[0].start

    @property
    def end(self) -> int:
        return self.stages[-1].end


class Launch(NamedTuple):
    """A launch is what one `&` starts in the background."""

    start: int
    end: int
    after: int  # the place that follows the `&`


class Edit(NamedTuple):
    """An edit puts its text in place of the bytes from `start` to `end`."""

    start: int
    end: int
    text: str


def pipelines(text: str) -> list[Pipeline]:
    """Return the pipelines in the order written, without any that could not be understood."""
    found = _pipelines_in(_parse(text).root_node, Context())
    return sorted(found, key=lambda pipeline: pipeline.start)


def launches(text: str) -> list[Launch]:
    """Return what the text starts in the background."""
    return [
        Launch(before.start_byte, before.end_byte, node.end_byte)
        for node in _nodes(text)
        if node.type == "&" and (before := node.prev_sibling) and not before.has_error
        if node.parent and node.parent.type not in ("binary_expression", "ERROR")
    ]


def subshells(text: str) -> list[tuple[int, int]]:
    """Return the places of the two brackets of each subshell."""
    found = (node for node in _nodes(text) if node.type == "subshell" and not node.has_error)
    return [(node.start_byte, node.end_byte - 1) for node in found]


def expansions(text: str) -> list[Word]:
    """Return the uses of variables, without those that quotes keep the shell from expanding."""
    found = (node for node in _nodes(text) if node.type in ("expansion", "simple_expansion"))
    return [Word(os.fsdecode(node.text or b""), node.start_byte, node.end_byte) for node in found]


def ends_cleanly(text: str) -> bool:
    """Say whether a line after the text would be a command, and not part of a here-document."""
    found = pipelines(f"{text}\n\n: end\n")
    return bool(found) and found[-1].start == len(os.fsencode(text)) + 2


def unparsed_parts(text: str) -> list[tuple[int, str]]:
    """Return the line number and the text of each part whose commands `pipelines` leaves out."""
    return [
        (node.start_point[0] + 1, os.fsdecode(node.text or b""))
        for node in _nodes(text)
        if node.is_error or _is_backquoted(node) or (node.type in _CHAINS and node.has_error)
    ]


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

    source = _FOREIGN.sub(lambda found: b"x" * len(found[0]), os.fsencode(text))
    return Parser(Language(tree_sitter_bash.language())).parse(source)


def _nodes(text: str) -> Iterator[Node]:
    pending = [_parse(text).root_node]
    while pending:
        yield (node := pending.pop())
        pending += reversed(node.children)


def _is_backquoted(node: Node) -> bool:
    return node.type == "command_substitution" and node.children[0].type == "`"


def _pipelines_in(node: Node, context: Context) -> Iterator[Pipeline]:
    if _is_backquoted(node):  # text that we added would need other quoting there
        return
    if node.type in _SUBSTITUTIONS:
        context = context._replace(substituted=True, is_result=False)
    elif node.type == "function_definition" and (name := node.child_by_field_name("name")):
        context = Context(function=os.fsdecode(name.text or b""), is_result=True)
    in_condition = node.type in _BRANCHES
    steps = [child for child in node.named_children if child.type not in _NO_SEQUEL]
    last_start = steps[-1].start_byte if steps else 0
    for child in node.children:
        in_condition = in_condition and child.type not in ("then", "do_group")
        after = child.next_sibling
        is_last = child.start_byte >= last_start and child.type != "do_group"
        inner = context._replace(
            tested=context.tested or in_condition,
            background=context.background or (after is not None and after.type == "&"),
            is_result=context.is_result and is_last,
        )
        if child.type in (*_CHAINS, *_SIMPLE) and node.type not in _ASSIGNING:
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
                is_block = part.type not in _SIMPLE and not (part.text or b"").startswith(b"((")
                stages.append(Stage((), part.start_byte, part.end_byte, is_block))
            words = (*stages[-1].words, *map(_word, _arguments(part)))
            stages[-1], starts_stage = stages[-1]._replace(words=words, end=part.end_byte), False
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
