"""Plans a wandb sweep file as a grid or a search, which needs no server."""

from __future__ import annotations

import itertools
import math
import os
import re
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import yaml

from gpudeck.backends.protocol.documents import Section
from gpudeck.common import options as o
from gpudeck.common.errors import UserError, suggest
from gpudeck.common.files import read_text
from gpudeck.common.scalars import parsed_value, resolve_options, resolve_scalars
from gpudeck.common.words import as_word
from gpudeck.engine.experiments.definitions import NOT_DEFAULTS, expect_keys, mapping_under
from gpudeck.engine.experiments.discovery import folder_of, stem_of
from gpudeck.engine.experiments.fingerprints import fingerprint
from gpudeck.engine.experiments.plan import PlannedJob, default_output, job_key
from gpudeck.engine.experiments.searches import dimension_in
from gpudeck.engine.jobs import wandb_sweeps
from gpudeck.engine.model.draft import Draft
from gpudeck.engine.model.experiment import ExperimentFacts
from gpudeck.engine.model.options import JobOptions
from gpudeck.engine.search.settings import Search, SearchOptions
from gpudeck.engine.search.space import Dimension
from gpudeck.engine.submission.intake import Intake, absolute
from gpudeck.engine.submission.sweeps import point_name, require_within

_USED = ("program", "method", "metric", "parameters", "command", "run_cap", "early_terminate")
_FOR_THE_SERVER = ("description", "project", "entity", "controller", "apiVersion", "kind")
_METHODS = {"grid": "grid", "random": "random", "bayes": "tpe"}
_GOALS = {"minimize": "min", "maximize": "max"}
_USUAL_COMMAND = ("${env}", "${interpreter}", "${program}", "${args}")


def take_wandbs_booleans(top: Section) -> None:
    """Make an unquoted `yes` or `off` among the parameters a truth value, as wandb's YAML does."""

    def take(ours: Any, theirs: Any) -> Any:
        if isinstance(ours, Section) and isinstance(theirs, dict):
            ours.update({key: take(ours[key], theirs[key]) for key in ours if key in theirs})
        elif isinstance(ours, list) and isinstance(theirs, list):
            return list(map(take, ours, theirs))
        return theirs if isinstance(theirs, bool) else ours

    try:
        take(top.get("parameters"), yaml.safe_load(read_text(top.path)).get("parameters"))
    except (yaml.YAMLError, ValueError):  # it is JSON, or YAML that only our reader mends
        return


def wandb_jobs(top: Section, intake: Intake, trials: int | None) -> list[PlannedJob]:
    """Plan the runs of a sweep file. `trials` takes the place of its `run_cap`."""
    expect_keys(top, top, (*_USED, "name", "defaults", *_FOR_THE_SERVER))
    method = _one_of(top, "method", _METHODS)
    found = list(_parameters(top, intake))
    paths = {".".join(path): path for path, _, _ in found}
    space = {".".join(path): dimension for path, _, dimension in found}
    if trials is None and parsed_value(top.get("run_cap")) is not None:
        trials = _read(top, "run_cap", o.at_least(1))
    select, target = _metric(top, method)
    shared = _shared_draft(top, intake, select, paths)
    name, planned = str(shared.sweep), []

    def add(own_name: str, draft: Draft, *decisive: object) -> None:
        root = absolute("runs", str(shared.folder))
        output = default_output(root, shared.options["group"], own_name)
        draft = draft._replace(options={**draft.options, "name": own_name, "output": output})
        # A run may read its parameters from `wandb.config` alone.
        work = draft._replace(command=[*(draft.command or ()), repr(decisive)])
        stamp = fingerprint(work, str(shared.folder))
        planned.append(PlannedJob(job_key(output, own_name), draft, stamp, family=name))

    if method == "grid":
        if target is not None:
            intake.warn(f"{top.place('metric')}: a grid runs every point, whatever its target.")
        axes = {".".join(path): _axis(section, path[-1], d) for path, section, d in found}
        count = min(math.prod(map(len, axes.values())), trials or math.inf)
        _refuse_too_many(top, intake, int(count))
        for values in itertools.islice(itertools.product(*axes.values()), int(count)):
            params = dict(zip(axes, values, strict=True))
            varied = {key: value for key, value in params.items() if len(axes[key]) > 1}
            command = wandb_sweeps.command(list(shared.command or ()), paths, params)
            add(point_name(name, varied), shared._replace(command=command, params=params), params)
        return planned

    size = math.prod(each.size for each in space.values())
    if trials is None and size == math.inf:
        raise top.error("this sweep would never end. Give --trials N, or set run_cap.", "method")
    search = Search(SearchOptions(trials=trials or int(size), method=method, target=target), space)
    _refuse_too_many(top, intake, search.trials)
    for warning in search.warnings():
        intake.warn(f"{top.place('parameters')}: {warning}")
    constants = {key: each.choices[0][1] for key, each in space.items() if len(each.choices) == 1}
    for number in range(1, search.trials + 1):
        facts = shared.experiment._replace(trial=search.trial(top.path, number, select))
        add(f"{name}-{number}", shared._replace(experiment=facts), sorted(space), constants)
    return planned


def _shared_draft(
    top: Section, intake: Intake, select: str | None, paths: wandb_sweeps.Paths
) -> Draft:
    """Return what the runs have in common. They run where the agent would, or beside the file."""
    written = as_word(top["name"]) if parsed_value(top.get("name")) else stem_of(top)
    name = re.sub(r"[^\w.+=@-]+", "-", written).strip("-.") or "sweep"
    name = f"sweep-{name}" if name.isdecimal() else name
    folder, program = os.getcwd(), as_word(top.get("program") or "")
    if not os.path.exists(program) and os.path.isfile(os.path.join(folder_of(top), program)):
        folder = folder_of(top)
    defaults = mapping_under(top, "defaults")
    if own := next((key for key in NOT_DEFAULTS if key in defaults), None):
        raise defaults.error(f"'{own}' cannot be a default: each job needs its own.", own)
    options = {"group": name, **({"select": select} if select else {})}
    options.update(resolve_options(JobOptions, defaults))
    return Draft(
        _command(top, intake.submitter.environment),
        options,
        folder=folder,
        sweep=name,
        experiment=ExperimentFacts(
            prune=_pruning(top, select), file=os.path.realpath(top.path), wandb=paths
        ),
        locate=partial(_locate, top),
    )


def _parameters(
    parent: Section, intake: Intake, path: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], Section, Dimension]]:
    """Yield each parameter's keys, the mapping that holds it, and its values."""
    if not (section := mapping_under(parent, "parameters")):
        raise parent.error("there are no parameters. List them under 'parameters'.", "parameters")
    for name, written in section.items():
        if not isinstance(written, Section):
            raise section.error(f"'{name}' needs value, values, or min and max under it.", name)
        if "parameters" in written:
            yield from _parameters(written, intake, (*path, name))
            continue
        dimension = dimension_in(section, name)
        kind = str(written.get("distribution"))
        if (
            kind in ("log_uniform", "q_log_uniform")
            and 1 < dimension.low < dimension.high <= math.e
        ):
            intake.warn(
                f"{section.place(name)}: the ends of {kind} are logarithms, so '{name}' lies "
                f"between {dimension.low:.4g} and {dimension.high:.4g}. See {kind}_values."
            )
        yield (*path, name), section, dimension


def _axis(section: Section, name: str, dimension: Dimension) -> Any:
    """Return the values that a grid gives to a parameter. A `q_uniform` stops short of its max."""
    if dimension.choices and not dimension.weights:
        return [value for _, value in dimension.choices]
    low, high, step = dimension.low, dimension.high, dimension.multiple or dimension.step
    if dimension.is_range and not dimension.log and dimension.size <= 1e6:
        if dimension.whole:
            return range(int(low), int(high) + 1, int(step or 1))
        if step:
            count = math.ceil((high - low) / step - 1e-9) if dimension.multiple else dimension.size
            return [round(low + index * step, 12) for index in range(int(count))]
    raise section.error(f"a grid cannot list all of '{name}'. Give it values, or use random.", name)


def _metric(top: Section, method: str) -> tuple[str | None, float | None]:
    """Return the metric as `select` takes it, and the value that ends the sweep."""
    metric = mapping_under(top, "metric")
    if not metric and method != "tpe":
        return None, None
    if not parsed_value(metric.get("name")):
        raise top.error("'metric' needs a name, like {name: val_loss, goal: minimize}.", "metric")
    mode = _one_of(metric, "goal", _GOALS) if "goal" in metric else "min"
    target = _read(metric, "target", o.number) if "target" in metric else None
    return f"{as_word(metric['name'])}:{mode}", target


def _pruning(top: Section, select: str | None) -> dict[str, Any] | None:
    """Translate Hyperband, whose first bracket counts the reports of the metric."""
    if not (rule := mapping_under(top, "early_terminate")):
        return None
    _one_of(rule, "type", {"hyperband": ""})
    if select is None:
        raise top.error("'early_terminate' needs a 'metric' to go by.", "early_terminate")
    if (eta := _read(rule, "eta", o.number) if "eta" in rule else 3) <= 1:
        raise rule.error("eta must be more than 1.", "eta")
    if "max_iter" in rule and "s" in rule:
        first = _read(rule, "max_iter", o.at_least(1))
        for _ in range(min(_read(rule, "s", o.at_least(1)), 1000)):
            first = first / eta if first >= eta else first
    elif "min_iter" in rule:
        first = _read(rule, "min_iter", o.at_least(1))
    else:
        raise top.error("'early_terminate' needs min_iter, or max_iter and s.", "early_terminate")
    return {"warmup": 0, "reports": int(first) + 1, "keep": 1 / eta}


def _command(top: Section, environment: Mapping[str, str]) -> list[str]:
    """Return the command with its macros filled in, but for those of the parameters."""
    written = parsed_value(top.get("command")) or list(_USUAL_COMMAND)
    if not isinstance(written, list):
        raise top.error("'command' takes a list, like [python, train.py, '${args}'].", "command")

    def variable(match: re.Match[str]) -> str:
        if match[1] not in environment:
            raise top.error(f"{match[0]}: {match[1]} is not set. Export it first.", "command")
        return environment[match[1]]

    words = [re.sub(r"\$\{envvar:(\w*)\}", variable, as_word(word)) for word in written]
    if words[0] == "${env}" and words[1:] and not re.match(r"-|\w+=", words[1]):
        del words[0]  # it only looks for the program, which the check at submit should see
    if "${program}" in words and not parsed_value(top.get("program")):
        raise top.error("there is no 'program'. Name the script, like 'program: train.py'.")
    own = {"env": "/usr/bin/env", "interpreter": "python", "program": as_word(top.get("program"))}
    for index, word in enumerate(words):
        if macro := re.fullmatch(r"\$\{(\w+)\}", word):
            if macro[1] not in (known := (*own, *wandb_sweeps.MACROS)):
                raise top.error(f"unknown macro {word}.{suggest(macro[1], known)}", "command")
            words[index] = own.get(macro[1], word)
    return words


def _one_of(section: Section, key: str, meanings: Mapping[str, str]) -> str:
    if key not in section:
        raise section.error(f"there is no '{key}'. Choose from: {', '.join(meanings)}.")
    return meanings[_read(section, key, o.choice(*meanings))]


def _read(section: Section, key: str, parse: o.Parser) -> Any:
    try:
        return parse(resolve_scalars(section[key]))
    except ValueError as error:
        raise section.error(f"{key}: {error}.", key) from None


def _refuse_too_many(top: Section, intake: Intake, count: int) -> None:
    try:
        require_within(intake.settings.max_jobs, count, "The sweep has {} runs")
    except UserError as error:
        raise top.error(str(error), "parameters") from None


def _locate(top: Section, error: UserError) -> UserError:
    key = error.key if error.key in top else "program" if error.key == "command" else None
    return UserError(f"{top.place(key)}: {error}", cause=error.cause)
