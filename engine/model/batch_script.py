"""What a job keeps of the batch script that it runs, whose path is its command's first word."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from gpudeck.engine.model.run import from_fields


class ArrayTask(NamedTuple):
    """One task of a script's `--array`, with what it may ask about the whole."""

    task_id: int
    size: int
    lowest: int
    highest: int
    step: int = 1
    limit: int | None = None  # on the tasks that run at once, from `%N`
    array: str = ""  # tells its array from every other
    first_job: int = 0  # the id of the first of the tasks that were queued together


class BatchScript(NamedTuple):
    """Marks a job as a batch script's. The text is stored with the submitter's environment."""

    path: str = ""  # absolute
    folder: str = ""  # where it was submitted from
    job_name: str | None = None  # replaces its `--job-name`
    task: ArrayTask | None = None
    derived: Mapping[str, Any] = {}  # the job options that only show what its directives ask for

    def chosen(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """Return those of a job's options that the user set, which override the directives."""
        return {k: v for k, v in options.items() if k not in self.derived or v != self.derived[k]}

    def to_json(self) -> dict[str, Any]:
        return {**self._asdict(), "task": self.task and self.task._asdict()}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "BatchScript":
        script: BatchScript = from_fields(cls, data)
        return script._replace(task=from_fields(ArrayTask, data.get("task")))
