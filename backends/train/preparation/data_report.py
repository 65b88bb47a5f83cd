"""Gathers the facts about prepared data that a dry run, the log and the result show."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import accumulate, groupby
from typing import Any

from gpudeck.backends.data.encoder import IGNORED
from gpudeck.backends.data.tally import Tally
from gpudeck.backends.train.preparation.row_maker import Outcome, Row

SHOWN_EXAMPLES = 3


@dataclass
class DataReport(Tally):
    """A tally that also knows the rows' lengths, and how many were cut."""

    lengths: Counter[int] = field(default_factory=Counter)
    cut_rows: int = 0
    cut_tokens: int = 0
    notes: dict[str, None] = field(default_factory=dict)
    is_chat: bool = False

    def count(self, outcome: Outcome) -> None:
        if outcome.length:
            self.lengths[outcome.length] += 1
        if outcome.dropped:
            self.dropped[outcome.dropped] += 1
        elif outcome.cut:
            self.cut_rows += 1
            self.cut_tokens += outcome.cut

    def add(self, other: DataReport) -> None:
        """Take in the report of another part of a mixture."""
        for name in ("rows", "dropped", "lengths", "cut_rows", "cut_tokens"):
            setattr(self, name, getattr(self, name) + getattr(other, name))
        for name in ("columns", "unused", "notes", "is_chat"):
            setattr(self, name, getattr(self, name) | getattr(other, name))
        self.first_fault = self.first_fault or other.first_fault

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> DataReport:
        """Return the report whose `vars` were written as JSON."""
        lengths = Counter({int(length): count for length, count in stored["lengths"].items()})
        report = cls(**stored)
        report.dropped, report.lengths = Counter(stored["dropped"]), lengths
        return report

    def facts(self, names: Iterable[str], max_length: int | None) -> dict[str, Any]:
        """Return the report as it stands in JSON output."""
        return {
            "sources": list(dict.fromkeys(names)),
            "rows": self.rows,
            "used": self.used,
            "dropped": dict(self.dropped),
            "first_bad_row": self.first_fault or None,
            "max_length": max_length,
            "cut": self.cut_rows,
            "cut_tokens": self.cut_tokens,
            "lengths": self._spread(),
            "columns": self.columns,
            "unused_columns": [name for name in self.unused if name not in self.columns],
            "notes": list(self.notes),
        }

    def _spread(self) -> dict[str, int] | None:
        if not (ordered := sorted(self.lengths)):
            return None
        reached = list(accumulate(self.lengths[length] for length in ordered))
        shares = {"min": 0, "median": 0.5, "p95": 0.95, "max": 1}
        return {name: ordered[bisect_left(reached, s * reached[-1])] for name, s in shares.items()}


def shown_examples(rows: Iterable[Row], tokenizer: Any) -> dict[str, Any]:
    """Return rows as text under `examples`, and under `marked` as pieces with or without loss."""

    def decoded(ids: Iterable[int]) -> str:
        return str(tokenizer.decode(list(ids), clean_up_tokenization_spaces=False))

    examples: list[dict[str, Any]] = []
    marked: list[list[tuple[str, bool]]] = []
    for row in rows:
        if "audio" in row:
            examples.append({"audio": row["audio"]["path"], "text": row["text"]})
            examples[-1]["trained"] = row["text"]
            marked.append([(row["text"], True)])
        elif "labels" in row:
            ids, labels = row["input_ids"], [IGNORED, *row["labels"][1:]]
            runs = groupby(zip(ids, labels, strict=True), lambda pair: pair[1] != IGNORED)
            marked.append([(decoded(token for token, _ in run), loss) for loss, run in runs])
            trained = decoded(label for label in labels if label != IGNORED)
            examples.append({"text": decoded(ids), "trained": trained})
        else:
            parts = {name: row.get(f"{name}_ids") for name in ("prompt", "chosen", "rejected")}
            if len(answers := row.get("answers", ())) == 2:
                parts["chosen"], parts["rejected"] = answers
            examples.append({name: decoded(ids) for name, ids in parts.items() if ids is not None})
            if len(answers) == 1:
                prompt, answer = examples[-1]["prompt"], decoded(answers[0])
                examples[-1] |= {"completion": answer, "label": row["label"][0]}
                examples[-1] |= {"text": decoded(row["prompt_ids"] + answers[0]), "trained": answer}
                marked.append([(prompt, False), (answer, True)])
    return {"examples": examples, "marked": marked}
