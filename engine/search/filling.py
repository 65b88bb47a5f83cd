"""Puts a trial's values into its command, its backend options and its variables."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from gpudeck.common.options import parse_values
from gpudeck.common.scalars import TypedScalar, resolve_options
from gpudeck.common.words import NULL, as_word
from gpudeck.engine.jobs import wandb_sweeps
from gpudeck.engine.jobs.record import Spec
from gpudeck.engine.jobs.substitution import fill, fill_all, fill_words, with_absent_flags
from gpudeck.engine.model.draft import Draft
from gpudeck.engine.model.experiment import ExperimentFacts
from gpudeck.engine.model.options import JobOptions
from gpudeck.engine.model.trial import Value

FILLED_OPTIONS = ("env", "resume_args")  # every other job option is settled when it is queued


class Filler:
    """Fills in one set of values, for a job with these facts."""

    def __init__(self, facts: ExperimentFacts, values: Mapping[str, Value]) -> None:
        assert facts.trial
        self._facts = facts._replace(trial=facts.trial._replace(values=values))
        self._params = {name: value for name, (_, value) in values.items()}
        self._typed = {name: _typed(*value) for name, value in values.items()}
        self._words = {}
        for name, (word, _) in values.items():
            choices = facts.trial.space.get(name, {}).get("choices", ())
            self._words[name] = with_absent_flags([word, *(each for each, _ in choices)])[0]

    def draft(self, draft: Draft) -> Draft:
        given = {key: draft.options.get(key) for key in FILLED_OPTIONS}
        command = draft.command
        if isinstance(command, str):
            command = self._shell(command)
        elif command:
            command = self._arguments(command)
        return draft._replace(
            command=command,
            options={
                **draft.options,
                **self._options(JobOptions(**parse_values(JobOptions, given))),
            },
            backend=self._backend(draft.kind, draft.backend),
            params={**draft.params, **self._params},
            experiment=self._facts,
        )

    def spec(self, spec: Spec) -> Spec:
        if spec.shell:
            command = [*spec.command[:-1], self._shell(spec.command[-1])]
        else:
            command = self._arguments(spec.command)
        return spec._replace(
            command=tuple(command),
            options=spec.options.replace(**self._options(spec.options)),
            backend=self._backend(spec.kind, spec.backend),
            params={**spec.params, **self._params},
            experiment=self._facts,
        )

    def _shell(self, text: str) -> str:
        return fill(text, self._words.get, shell=True, unescape=False)

    def _arguments(self, words: Sequence[str]) -> list[str]:
        if self._facts.wandb is not None:
            return wandb_sweeps.command(words, self._facts.wandb, self._params)
        return fill_words(words, self._words.get, unescape=False)

    def _options(self, options: JobOptions) -> dict[str, Any]:
        env = tuple(fill(entry, self._words.get, unescape=False) for entry in options.env)
        return {"env": env, "resume_args": options.resume_args and self._shell(options.resume_args)}

    def _backend(self, kind: str, given: Mapping[str, Any] | None) -> dict[str, Any] | None:
        if given is None:
            return None
        from gpudeck.backends.protocol.backend import options_class

        filled = fill_all(dict(given), self._typed.get, unescape=False)
        return resolve_options(options_class(kind), filled)


def _typed(word: str, value: Any) -> Any:
    """Return a value as a parsed file would hold it, so that an option for text gets its text."""
    if value is None:
        return NULL
    is_respelled = isinstance(value, int | float) and word != as_word(value)
    return TypedScalar(word, value) if is_respelled else value
