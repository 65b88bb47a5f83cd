"""Defines what a model in training says to a sample prompt."""

from typing import NamedTuple


class Answer(NamedTuple):
    """The answer to one prompt after some step."""

    step: int
    number: int  # the prompt's place in its file
    prompt: str
    text: str
