"""Works out the step and the metrics of each row of a table, whatever its columns are called."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any

from gpudeck.engine.readers.metrics.names import is_held_out, is_score, words
from gpudeck.engine.readers.metrics.records import Reading, as_count, read_record

# Of a table's columns, the first in this list counts its steps. A batch counts beside an epoch.
_STEPS = (
    *("global_step", "current_steps", "step", "steps", "iteration", "iter", "itr", "it"),
    *("update", "updates", "num_updates", "total_timesteps", "timestep", "timesteps"),
    *("episode", "round", "generation", "batch", "batch_idx"),
)
_EPOCHS = ("epoch", "epochs", "ep")
_OWNERS = ("train", "trainer", "training", "time")  # as in `train/step`
_SPLIT_COLUMNS = ("split", "phase", "mode", "stage", "set", "subset", "type", "dataset")
_NAME_COLUMNS = ("name", "metric", "metric_name", "key", "tag")
_RUN_COLUMNS = ("fold", "run", "run_id", "seed", "trial", "trial_id", "model")
_WRAPPERS = ("metrics", "data", "values", "scalars", "logs", "stats")


@lru_cache(maxsize=1024)
def _plain(name: str) -> str:
    parts = words(name)
    return "_".join(parts[1:] if len(parts) > 1 and parts[0] in _OWNERS else parts)


def has_counter(names: Iterable[str]) -> bool:
    """Say whether a table with these columns counts steps or epochs."""
    return any(_plain(name) in (*_STEPS, *_EPOCHS) for name in names)


class TableRows:
    """Reads the rows of one file in order. A row of a table by epochs has an epoch and no step."""

    def __init__(self, path: str = "") -> None:
        stem = os.path.splitext(os.path.basename(path))[0]
        splits = [word for word in words(stem) if is_held_out(word)]
        only_one = len(splits) == 1 and not {"train", "training"} & set(words(stem))
        # `val.csv` holds one split. `test_run_3.csv` may hold anything.
        self._split = splits[0] if only_one and (splits[0] != "test" or stem == "test") else ""
        self._step_column: str | None = None
        self._count = _StepCount()
        self._run: Mapping[str, object] = {}
        self._place: int | None = None  # the last row's step, or else its epoch
        self._earlier_runs = 0  # their steps, which the count goes on from
        self.other_run: str | None = None  # a column that has shown the table to hold several

    def has_step(self, row: Mapping[str, Any]) -> bool:
        return self._step_in({_plain(name): name for name in row}, row) is not None

    def read(self, row: Mapping[str, Any]) -> Reading | None:
        """Return what a row reports, or None if it is no report."""
        row = dict(_flattened(row))
        columns = {_plain(name): name for name in row}
        epoch = next((columns[name] for name in _EPOCHS if name in columns), None)
        named = {"step": self._step_in(columns, row), "epoch": epoch}
        counters = {name: row.pop(column) for name, column in named.items() if column}
        if as_count(counters.get("step", 0)) is None:
            return None
        run = {name: row.pop(columns[name]) for name in _RUN_COLUMNS if name in columns}
        split = self._split_of(columns, row)
        if "value" in columns and (key := _first_text(_NAME_COLUMNS, columns, row)):
            row = {key: row[columns["value"]]}
        reading = read_record({**row, **counters})
        if split:
            metrics = {_in_split(name, split): value for name, value in reading.metrics.items()}
            reading = reading._replace(metrics=metrics)
        return self._placed(reading, run)

    def _step_in(self, columns: Mapping[str, str], row: Mapping[str, Any]) -> str | None:
        """Return the column that counts steps, which stays the same once one has been found."""
        if self._step_column is None:
            usable = _STEPS if not columns.keys().isdisjoint(_EPOCHS) else _STEPS[:-2]
            counts = (n for n in usable if n in columns and as_count(row[columns[n]]) is not None)
            self._step_column = next(counts, None)
        return columns.get(self._step_column or "")

    def _split_of(self, columns: Mapping[str, str], row: Mapping[str, Any]) -> str:
        named = (row.get(columns.get(name, "")) for name in _SPLIT_COLUMNS)
        for text in (each for each in named if isinstance(each, str) and len(each) < 30):
            if is_held_out(text):
                return "_".join(words(text))
            if "train" in text.lower():
                return ""
        return self._split if self._split and not any(map(is_held_out, row)) else ""

    def _placed(self, reading: Reading, run: Mapping[str, object]) -> Reading | None:
        """Count a reading's step, or else its epoch, from the start of the file's first run."""
        changed = next((name for name in run if self._run.get(name, run[name]) != run[name]), None)
        self._run = run or self._run
        count = _StepCount() if changed else self._count
        step = count.overall(reading)
        place = step if count.has_begun else as_count(reading.epoch)
        if place is None:
            return None
        if changed and self._place is not None and place <= self._place:
            self._earlier_runs += self._place + (place == 0)
            self.other_run = changed
        self._count, self._place = count, place
        if step is None:
            return reading._replace(epoch=self._earlier_runs + place)
        step += self._earlier_runs
        return reading._replace(step=step, total=reading.total if step == reading.step else None)


class _StepCount:
    """Counts one run's steps from its start, though it may count them afresh in each epoch."""

    def __init__(self) -> None:
        self._step: int | None = None  # of the last row of training
        self._epoch: int | None = None
        self._before = 0  # the steps of earlier epochs

    @property
    def has_begun(self) -> bool:
        return self._step is not None

    def overall(self, reading: Reading) -> int | None:
        step, epoch, last = reading.step, as_count(reading.epoch), self._step
        if step is None:  # as in the line that ends an epoch
            has_score = any(map(is_score, reading.metrics))
            return self._before + last if last is not None and has_score else None
        trains = is_training(reading)
        if last is not None and epoch is not None and self._epoch is not None:
            if epoch == self._epoch and not trains and (step < last or self._before):
                return self._before + last  # an evaluation that counts its own batches
            if epoch > self._epoch and (step < last or (step == last and trains)):
                self._before += last + (step == 0)
            elif epoch < self._epoch:
                self._before = 0
        self._step, self._epoch = step, epoch
        return self._before + step


def is_training(reading: Reading) -> bool:
    """Say whether a reading tells of training, and not only of an evaluation."""
    names = reading.metrics.keys() - {"epoch"}
    held_out = set(filter(is_held_out, names))
    return not held_out or any(map(is_score, names - held_out))


def _flattened(row: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in row.items():
        if not isinstance(value, dict):
            yield name, value
        elif name in _WRAPPERS:
            yield from value.items()
        elif name in _OWNERS or is_held_out(name) or is_score(name):
            yield from ((f"{name}/{inner}", each) for inner, each in value.items())


def _first_text(names: Iterable[str], columns: Mapping[str, str], row: Mapping[str, Any]) -> str:
    values = (row.get(columns.get(name, "")) for name in names)
    return next((value for value in values if isinstance(value, str)), "")


def _in_split(name: str, split: str) -> str:
    return name if name == "epoch" or is_held_out(name) else f"{split}_{name}"
