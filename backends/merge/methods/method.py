"""Defines what each merge method declares."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gpudeck.backends.merge.operands import Kernel, Operands
    from gpudeck.backends.merge.step import Step


class BaseRole(Enum):
    """What a method does with the base model."""

    REQUIRED = auto()
    OPTIONAL = auto()
    ORDINARY = auto()  # one more model
    UNUSED = auto()  # gives only the config and the tokenizer

    @property
    def is_apart(self) -> bool:
        return self in (BaseRole.REQUIRED, BaseRole.OPTIONAL)


@dataclass(frozen=True)
class Method:
    """A merge method: its arithmetic, its parameters and how many models it takes."""

    name: str
    # Makes any passes that it needs over a whole tensor, and returns what computes a slice.
    prepare: Callable[[Operands], Kernel]
    base: BaseRole = BaseRole.REQUIRED
    # Parameters with their defaults; None where one is required.
    each: Mapping[str, float | None] = field(default_factory=dict)
    shared: Mapping[str, float | None] = field(default_factory=dict)
    least: int = 1  # models, besides a base that is apart
    most: int | None = None
    # Raises ValueError, while planning, for parameters that cannot work.
    check: Callable[[Step], None] = lambda step: None
