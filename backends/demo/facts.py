"""Two small subjects to learn, each asked about in several ways. All of it is model-written."""

from __future__ import annotations

import random
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

Row = dict[str, str]


class Subject(NamedTuple):
    """Ways to word a question, and the answer for each topic."""

    questions: tuple[str, ...]
    answers: dict[str, str]


def _pairs(text: str) -> dict[str, str]:
    return dict(pair.split(":") for pair in text.split())


SUBJECTS = {
    "capitals": Subject(
        ("the capital of {}", "the capital city of {}", "the seat of government of {}"),
        _pairs(
            "France:Paris Japan:Tokyo Kenya:Nairobi Peru:Lima Norway:Oslo Egypt:Cairo "
            "Canada:Ottawa Ghana:Accra Italy:Rome Cuba:Havana Nepal:Kathmandu Spain:Madrid "
            "Poland:Warsaw Vietnam:Hanoi Greece:Athens Ireland:Dublin"
        ),
    ),
    "elements": Subject(
        ("the symbol of {}", "the chemical symbol of {}", "the short name of {}"),
        _pairs(
            "gold:Au iron:Fe tin:Sn lead:Pb silver:Ag copper:Cu sodium:Na neon:Ne zinc:Zn "
            "helium:He mercury:Hg nickel:Ni argon:Ar cobalt:Co silicon:Si lithium:Li"
        ),
    ),
}
_OPENINGS = ("Name", "Tell me", "Give me", "Say", "Please name", "Now say")
_OFFSETS = (0, 1, 1, 3, 3, 7, 7, 12)  # how far each answer is from the right one, in the list


def split_rows(subject: Subject) -> tuple[list[Row], list[Row]]:
    """Return rows to train on, and test rows that ask for the same facts in other wordings."""
    rows = [_row(prompt, subject.answers[topic]) for topic, prompt in _prompts(subject)]
    random.Random(0).shuffle(rows)
    return rows[len(rows) // 6 :], rows[: len(rows) // 6]


def noisy_rows() -> list[Row]:
    """Return every question answered eight times: once rightly, and otherwise wrongly."""
    rows = []
    for subject in SUBJECTS.values():
        topics, answers = list(subject.answers), list(subject.answers.values())
        for (topic, prompt), offset in product(_prompts(subject), _OFFSETS):
            rows.append(_row(prompt, answers[(topics.index(topic) + offset) % len(answers)]))
    return rows


def _prompts(subject: Subject) -> Iterator[tuple[str, str]]:
    for topic, opening, question in product(subject.answers, _OPENINGS, subject.questions):
        yield topic, f"{opening} {question.format(topic)}:"


def _row(prompt: str, answer: str) -> Row:
    return {"prompt": prompt, "completion": f" {answer}"}
