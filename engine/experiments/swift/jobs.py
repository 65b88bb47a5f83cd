"""Turns ms-swift experiments into jobs: one for each, and one more to evaluate it."""

from __future__ import annotations

import glob
import os
import sys
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from gpudeck.common.errors import UserError
from gpudeck.common.scalars import resolve_scalars, with_usual_exponents
from gpudeck.common.secrets import Secrets, masked_variables
from gpudeck.common.words import as_word
from gpudeck.engine.experiments.discovery import folder_of
from gpudeck.engine.experiments.plan import (
    PlannedDependency,
    PlannedJob,
    default_output,
    digest,
    folder_name,
    job_key,
)
from gpudeck.engine.experiments.swift import records
from gpudeck.engine.experiments.swift.arguments import (
    PATH_ARGUMENTS,
    command_words,
    local_part,
    values_of,
)
from gpudeck.engine.experiments.swift.files import KINDS, SwiftExperiment, requirement
from gpudeck.engine.jobs import venvs
from gpudeck.engine.jobs.commands import which
from gpudeck.engine.model.draft import Draft
from gpudeck.engine.model.experiment import ExperimentFacts, SwiftTask
from gpudeck.engine.submission.intake import Intake, absolute
from gpudeck.engine.submission.text_budget import TextBudget, stored_size

# Behind `env`, so that the job's provenance is that of swift's Python, not of ours.
_RUNNER = ("/usr/bin/env", sys.executable, "-m", "gpudeck.engine.experiments.swift")
_SECRET_ARGUMENTS = ("hub_token", "api_key", "eval_token", "swanlab_token", "swanlab_secret")


def swift_jobs(
    experiments: Sequence[SwiftExperiment],
    intake: Intake,
    save_dir: str | None,
    gpus_given: Callable[[Mapping[str, Any]], int],
    budget: TextBudget,
) -> list[PlannedJob]:
    """Plan the experiments, those with the fewest GPUs first, and then their evaluations."""
    save_dir = save_dir and absolute(os.fspath(save_dir), os.getcwd())
    if save_dir and os.path.exists(save_dir) and not os.path.isdir(save_dir):
        raise UserError(f"--save-dir: {save_dir} is a file, not a folder.")
    old = _is_before_version_3(_find_swift(intake, experiments[0]))
    outputs = Counter(as_word(experiment.args.get("output_dir")) for experiment in experiments)
    first, then = [], []
    for experiment in experiments:
        alone = outputs[as_word(experiment.args.get("output_dir"))] == 1
        planner = _Planner(experiment, intake, save_dir, alone, budget)
        first.append(planner.main(old, gpus_given))
        if experiment.eval_dataset and experiment.cmd != "eval":
            then.append(planner.evaluation(first[-1]))
    return sorted(first, key=lambda job: gpus_given({"gpus": job.draft.options["gpus"]})) + then


def _find_swift(intake: Intake, first: SwiftExperiment) -> str:
    environment, named = intake.submitter.environment, intake.settings.venvs
    venv = venvs.locate("swift", os.getcwd(), named, environment) if "swift" in named else None
    if found := which("swift", os.getcwd(), venvs.activated(environment, venv)):
        return found
    raise UserError(
        f"{first.entry.path} is an ms-swift file, and there is no `swift` command "
        f"{f'in {venv}' if venv else 'on the PATH'}. Install ms-swift in an environment of its "
        "own, and name that in the settings, like: venvs: {swift: ~/venvs/swift}",
        cause="missing_module",
    )


def _is_before_version_3(program: str) -> bool:
    """Say whether this `swift` is version 1 or 2, whose export has no `--output_dir`."""
    prefix = glob.escape(os.path.dirname(os.path.dirname(os.path.realpath(program))))
    return bool(glob.glob(f"{prefix}/lib/python*/site-packages/ms_swift-[12].*"))


class _Planner:
    """Plans one experiment's jobs. `alone` says that no other has the same `output_dir`."""

    def __init__(
        self,
        experiment: SwiftExperiment,
        intake: Intake,
        save_dir: str | None,
        alone: bool,
        budget: TextBudget,
    ) -> None:
        """`alone`: no other experiment has the same `output_dir`."""
        self.experiment, self.intake, self.budget = experiment, intake, budget
        self.kind, self.cwd = KINDS[experiment.cmd], self._working_folder()
        self.root = f"{folder_of(experiment.entry)}/runs"
        self.output = default_output(self.root, experiment.group, experiment.name)
        if (own := experiment.args.get("output_dir")) and alone and self.kind == "train":
            self.output = absolute(as_word(own), self.cwd)
        self.saved = save_dir and f"{save_dir}/{folder_name(experiment.name)}.json"
        self.env = {key: as_word(value) for key, value in experiment.env.items()}

    def main(self, old: bool, gpus_given: Callable[[Mapping[str, Any]], int]) -> PlannedJob:
        experiment, args = self.experiment, dict(self.experiment.args)
        if self.kind == "eval":
            args = self._eval_args(args, self.output)
            needs = experiment.eval_requirements or experiment.requirements
            return self._job("eval", args, {"gpus": requirement(needs, "gpu")})
        gpus, ddp = (requirement(experiment.requirements, key) for key in ("gpu", "ddp"))
        options: dict[str, Any] = {"gpus": gpus}
        if ddp and ddp > 1:
            options = {"gpus": ddp * gpus_given({}) if gpus is None else gpus}
            options["env"] = {"NPROC_PER_NODE": str(ddp)}
        if self.kind == "train":
            args.setdefault("output_dir", self.output)
            options["resume_args"] = "--resume_from_checkpoint ${checkpoint}"
        else:
            options["lock"] = "swift-export"
            if not old or args.get("quant_bits"):  # swift refuses a folder that exists
                key = "quant_output_dir" if old else "output_dir"
                args.setdefault(key, f"{self.output}/{records.EXPORT_FOLDER}")
        return self._job(experiment.cmd, args, options)

    def evaluation(self, run: PlannedJob) -> PlannedJob:
        experiment = self.experiment
        name = f"{experiment.name}-eval"
        output = default_output(self.root, experiment.group, name)
        gpus = requirement(experiment.eval_requirements, "gpu")
        options = {"name": name, "output": output, "gpus": gpus, "priority": 1}
        job = self._job("eval", self._eval_args({}, output), options)
        return job._replace(links=(PlannedDependency("done", (run.key,)),))

    def _eval_args(self, args: Mapping[str, Any], output: str) -> dict[str, Any]:
        datasets = self.experiment.eval_dataset or None
        return {"eval_dataset": datasets, "eval_output_dir": output} | {
            **args,
            **self.experiment.eval_args,
        }

    def _job(self, cmd: str, args: Mapping[str, Any], given: Mapping[str, Any]) -> PlannedJob:
        experiment = self.experiment
        command = ["swift", cmd, *command_words(args, self.cwd)]
        # As variables of the job, they are masked wherever its command is shown.
        tokens = {f"SWIFT_{k.upper()}": as_word(args[k]) for k in _SECRET_ARGUMENTS if args.get(k)}
        about = resolve_scalars(
            {k: value for k, value in experiment._asdict().items() if k != "entry"}
        )
        about["env"] = masked_variables(self.env)
        about = Secrets(self.intake.submitter.environment, self.env, tokens).mask(about)
        task = SwiftTask(about, f"{self.output}/{records.RECORD_FILE}", self.saved)
        own = {"name": experiment.name, "group": experiment.group, "output": self.output}
        options: dict[str, Any] = {**own, **given, "cwd": self.cwd}
        options["env"] = {**given.get("env", {}), **self.env, **tokens}
        if "swift" in self.intake.settings.venvs:
            options["venv"] = "swift"
        draft = Draft([*_RUNNER, *command], options, KINDS[cmd])
        draft = draft._replace(experiment=ExperimentFacts(swift=task), locate=experiment.locate)
        try:
            self.budget.add(stored_size(draft))
        except UserError as error:
            raise experiment.locate(error) from None
        recorded = (
            partial(records.is_recorded, self.saved, scores=cmd == "eval") if self.saved else None
        )
        key = job_key(options["output"], options["name"])
        words = command_words(with_usual_exponents(dict(sorted(args.items()))), self.cwd)
        env = {name: as_word(with_usual_exponents(v)) for name, v in experiment.env.items()}
        stamp = digest(cmd, words, env)
        return PlannedJob(key, draft, stamp, (), experiment.name, recorded)

    def _working_folder(self) -> str:
        """Return the current folder, or the file's if the experiment's inputs are only there."""
        here, beside, args = os.getcwd(), folder_of(self.experiment.entry), self.experiment.args
        for key in PATH_ARGUMENTS:
            for folder in (here, beside):
                paths = [local_part(word) for word in values_of(key, args.get(key), folder)]
                there = [path for path in paths if os.path.exists(os.path.join(folder, path))]
                if any(not os.path.isabs(path) for path in there):
                    return folder
                if there:
                    break
            else:
                for path in paths:
                    if path.startswith(("/", ".")) or path.endswith((".jsonl", ".json", ".csv")):
                        self.intake.warn(f"{args.place(key)}: {key}: there is no {path} yet.")
        return here
