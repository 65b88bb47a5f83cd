"""Runs lm-evaluation-harness tasks on a loaded model."""

from __future__ import annotations

import sys
from contextlib import redirect_stdout
from typing import Any

from gpudeck.backends.eval.options import Options
from gpudeck.common.errors import UserError, suggest


class Harness:
    """Finds the tasks that were asked for, and scores a model on them.

    Make it before the model is loaded, so that a misspelt task costs no time.
    """

    def __init__(self, options: Options) -> None:
        from lm_eval.tasks import TaskManager  # type: ignore[import-not-found]

        self._options = options
        self._index = TaskManager(include_path=options.include_path)
        self._tasks: list[str] = []
        for name in filter(None, map(str.strip, ",".join(options.tasks).split(","))):
            if not (matching := self._index.match_tasks([name])):
                hint = suggest(name, self._index.all_tasks)
                raise UserError(f"lm-evaluation-harness has no task '{name}'.{hint}", key="tasks")
            self._tasks += matching

    def scores(self, model: Any, tokenizer: Any, batch_size: int) -> dict[str, dict[str, float]]:
        """Return each task's metrics, by name."""
        from lm_eval import simple_evaluate  # type: ignore[import-not-found]
        from lm_eval.models.huggingface import HFLM  # type: ignore[import-not-found]

        with redirect_stdout(sys.stderr):
            outcome = simple_evaluate(
                HFLM(model, tokenizer=tokenizer, batch_size=batch_size),
                tasks=self._tasks,
                num_fewshot=self._options.num_fewshot,
                limit=self._options.limit,
                task_manager=self._index,
                log_samples=False,
            )
        # The harness names each number "metric,filter".
        return {
            task: {
                key.removesuffix(",none").replace(",", "_"): float(value)
                for key, value in values.items()
                if "," in key and isinstance(value, int | float)
            }
            for task, values in outcome["results"].items()
        }
