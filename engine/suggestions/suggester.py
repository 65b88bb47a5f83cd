"""Answers a form's queries, each from the sources of its kind."""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable, Iterable
from functools import partial
from glob import escape, glob
from itertools import chain

from gpudeck.engine.context import DeckContext
from gpudeck.engine.jobs.venvs import conda_environments, is_environment
from gpudeck.engine.lookup.places import targets
from gpudeck.engine.model.suggestion import MOST, Query, Suggestion
from gpudeck.engine.suggestions import hub_cache, past_jobs, paths
from gpudeck.engine.suggestions.columns import columns_of, is_data_file


class Suggester:
    """Offers values while one field is typed in. It keeps what is slow to read, so use it briefly.

    Any call may block on a disk. None uses the network.
    """

    def __init__(self, context: DeckContext) -> None:
        self._context, self._store = context, context.store
        self._kept: dict[Hashable, list[Suggestion]] = {}

    def suggest(self, query: Query) -> list[Suggestion]:
        """List the values that fit the typed text, the likeliest first."""
        if "\0" in query.cwd + query.typed:
            return []
        cwd = os.path.abspath(os.path.expanduser(query.cwd))
        unique: dict[str, Suggestion] = {}
        for suggestion in self._found(query._replace(cwd=cwd)):
            unique.setdefault(suggestion.value, suggestion)
        return list(unique.values())[:MOST]

    def _found(self, query: Query) -> Iterable[Suggestion]:
        typed, cwd, store = query.typed, query.cwd, self._store
        folders = partial(paths.entries, typed, cwd, lambda _: False)
        match query.completer:
            case "path":
                return paths.entries(typed, cwd, lambda _: True)
            case "folder":
                return folders()
            case "model":
                ours = [*self._models(typed, cwd), *past_jobs.models_to_come(store)]
                return _mixed(typed, [*ours, *self._hub("models")], folders())
            case "dataset":
                files = paths.entries(typed, cwd, is_data_file)
                return [*files, *_fitting(typed, self._hub("datasets"))]
            case "column":
                each = ((name, query.dataset_config, cwd) for name in query.datasets)
                found = (self._keep(data, partial(columns_of, *data)) for data in each)
                return _fitting(typed, chain.from_iterable(found))
            case "venv":  # its path starts where the job is queued, and not where it runs
                here = os.getcwd()
                known = self._keep(("venv", cwd), partial(self._environments, cwd, here))
                on_disk = paths.entries(typed, here, lambda _: False) if "/" in typed else []
                return _mixed(typed, known, on_disk)
            case "command":
                earlier = self._keep("command", partial(past_jobs.commands, store))
                return (each for each in earlier if _holds(each, typed))
            case "job":
                return past_jobs.jobs(store, typed)
            case "group":
                return _fitting(typed, self._keep("group", partial(past_jobs.groups, store)))
            case "tag":
                return _fitting(typed, self._keep("tag", partial(past_jobs.tags, store)))
            case "target":
                return _fitting(typed, map(Suggestion, targets(self._context.settings)))
            case words:
                return _fitting(typed, map(Suggestion, words))

    def _keep(self, key: Hashable, find: Callable[[], Iterable[Suggestion]]) -> list[Suggestion]:
        if key not in self._kept:
            self._kept[key] = list(find())
        return self._kept[key]

    def _models(self, typed: str, cwd: str) -> list[Suggestion]:
        return [
            Suggestion(paths.shortened(path, cwd), note)
            for job in past_jobs.model_makers(self._store, typed)
            for path, note in self._keep(job.id, partial(past_jobs.models_of, self._store, job))
        ]

    def _hub(self, kind: hub_cache.Kind) -> list[Suggestion]:
        return self._keep(
            kind, lambda: (Suggestion(repo, "Hub cache") for repo in hub_cache.cached_ids(kind))
        )

    def _environments(self, cwd: str, here: str) -> list[Suggestion]:
        places = (f"{escape(cwd)}/*", f"{escape(cwd)}/.*", "~/.virtualenvs/*", "~/venvs/*")
        bins = (sorted(glob(f"{os.path.expanduser(place)}/bin")) for place in places)
        folders = [*map(os.path.dirname, chain.from_iterable(bins)), os.environ.get("VIRTUAL_ENV")]
        venvs = [folder for folder in folders if folder and is_environment(folder)]
        named = self._context.settings.venvs
        return [
            *(Suggestion(name, f"settings: {place}") for name, place in named.items()),
            *(Suggestion(paths.shortened(venv, here), "venv") for venv in venvs),
            *(Suggestion(name, "conda") for name in conda_environments(os.environ)),
        ]


def _holds(suggestion: Suggestion, typed: str) -> bool:
    """Say whether each typed word is in the value, or in the label of the job that it is from."""
    value, note = suggestion
    text = f"{value} {note if note.startswith('#') else ''}".casefold()
    return all(word in text for word in typed.casefold().split())


def _fitting(typed: str, known: Iterable[Suggestion]) -> list[Suggestion]:
    return _mixed(typed, known, [])


def _mixed(typed: str, known: Iterable[Suggestion], on_disk: list[Suggestion]) -> list[Suggestion]:
    """Put the values that begin with the text before the paths, and those that hold it after."""
    start, fitting = typed.casefold(), [each for each in known if _holds(each, typed)]
    found = [*fitting, *on_disk]
    return sorted(found, key=lambda each: not each.value.casefold().startswith(start))
