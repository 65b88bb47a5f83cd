"""Turns what a user asks for into checked specs, refusing what can be known to be wrong now."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from gpudeck.common.errors import FOLDER_GONE, UserError
from gpudeck.common.options import parse_values
from gpudeck.engine.jobs import commands, venvs
from gpudeck.engine.jobs.record import Record, Spec
from gpudeck.engine.jobs.shell_environment import ShellEnvironment
from gpudeck.engine.model.draft import Dependency, Draft
from gpudeck.engine.model.options import JobOptions
from gpudeck.engine.settings.config_file import Settings
from gpudeck.engine.settings.notifications import missing_apprise
from gpudeck.engine.store.adopted_settings import adopt_settings
from gpudeck.engine.store.store import Store
from gpudeck.engine.store.writes import Transaction
from gpudeck.engine.submission import runnable
from gpudeck.engine.submission.best_references import new_references
from gpudeck.engine.submission.script_commands import marked_if_script
from gpudeck.engine.submission.seeds import swept_seed
from gpudeck.engine.submission.target_choice import check_time_limit, default_target
from gpudeck.engine.targets.base import Checker, Target
from gpudeck.engine.targets.table import TARGETS, target_named
from gpudeck.engine.wake import ensure_daemon, replace_limited_daemon

if TYPE_CHECKING:
    from gpudeck.engine.submission.scripts import Scripts
    from gpudeck.engine.submission.upstream import Upstream

NAME_MAX = 255


class Intake:
    """Checks and stores the jobs of one submission, making each slow check once for them all."""

    def __init__(
        self,
        store: Store,
        settings: Settings,
        warn: Callable[[str], None],
        submitter: ShellEnvironment | None = None,
    ) -> None:
        self.store, self.settings = store, settings
        self.submitter = submitter or ShellEnvironment.current()
        self._warn = warn
        self.memo: dict[Any, Any] = {}
        self.names_target = False
        self._checkers: dict[Target, Checker] = {}

    def warn(self, message: str) -> None:
        """Show a warning, once for the whole submission."""
        self.once(("warning", message), lambda: self._warn(message))

    def with_tasks(self, drafts: Sequence[Draft]) -> list[Draft]:
        """Return the drafts with batch scripts marked, and with one for each task of an array."""
        found: list[Draft] = []
        for draft in drafts:
            try:
                draft = draft if draft.script else marked_if_script(draft, self)
                found += self._scripts.tasks(draft) if draft.script else [draft]
            except UserError as error:
                raise self._fit_to_show(error, draft) from None
            if len(found) > self.settings.max_jobs >= len(drafts):
                advice = "Raise max_jobs in the settings if you mean it."
                raise UserError(f"That is over {self.settings.max_jobs:,} jobs. {advice}")
        return found

    def check(self, drafts: Sequence[Draft]) -> list[Spec]:
        """Return a spec for each draft, or raise for the first that is wrong."""
        if len(drafts) > self.settings.max_jobs:
            raise UserError(
                f"That is {len(drafts):,} jobs, and the limit is {self.settings.max_jobs:,}. "
                "Raise max_jobs in the settings if you mean it."
            )
        specs: list[Spec] = []
        for draft in drafts:
            try:
                specs.append(self._check(draft, specs))
            except UserError as error:
                raise self._fit_to_show(error, draft) from None
        return specs

    def other_targets_hint(self) -> str | None:
        """Return the first hint that a target has for the submitter's shell."""
        hints = (target.hint(self.submitter.environment) for target in TARGETS.values())
        hint: str | None = self.once("hint", lambda: next(filter(None, hints), None))
        return hint

    def queue(self, specs: Sequence[Spec]) -> list[Record]:
        """Store the jobs, all or none, and wake the daemon."""
        specs = self.with_snapshots(specs)
        self.ensure_daemon_limits()
        records = self.store.write(lambda store: store.add(self.admit(store, specs)))
        ensure_daemon(self.store.deck)
        return records

    def admit(self, store: Transaction, specs: Sequence[Spec]) -> list[Spec]:
        """Store what the jobs share, in the transaction that stores them."""
        for target in {spec.options.target for spec in specs}:
            self._checker(target).admit(store)
        adopt_settings(store, self.warn)
        if self.settings.notifications.urls and (problem := missing_apprise()):
            self.warn(problem)
        name = self.submitter.save(store.deck)
        return [spec._replace(submitter=name) for spec in specs]

    def with_snapshots(self, specs: Sequence[Spec]) -> list[Spec]:
        """Return the specs, each with a snapshot if it wants one and can have it."""
        if all(spec.snapshot or not spec.wants_snapshot for spec in specs):
            return list(specs)
        from gpudeck.engine.submission.freezing import attach_snapshots

        return attach_snapshots(specs, self.store.deck, self.settings, self.warn)

    def ensure_daemon_limits(self) -> None:
        """Replace a daemon that cannot give jobs our ulimits. Call it before storing them."""
        replace_limited_daemon(
            self.store.deck, lambda: self.store.read(lambda store: store.any("state = 'queued'"))
        )

    def environment(self, options: JobOptions) -> dict[str, str]:
        """Return the variables that a job with these options would get."""
        return {**venvs.activated(self.submitter.environment, options.venv), **options.variables()}

    def _check(self, draft: Draft, batch: Sequence[Spec]) -> Spec:
        if (trial := draft.experiment.trial) and trial.values is None:
            from gpudeck.engine.submission.trials import check_undrawn

            return check_undrawn(draft, lambda example: self._check(example, batch), self.once)
        if draft.script:
            draft, values = self._scripts.resolve(draft)
        else:
            values = parse_values(JobOptions, draft.options)
        needs = draft.needs + self._needs(values) + self._best_needs(draft)
        self._resolve_paths(draft, values)
        if draft.sweep and "over" in values:
            values["over"] = swept_seed(values["over"], draft.params)
        self.names_target = "target" in values
        if not self.names_target:
            values["target"] = default_target(values, self.settings)
        check_time_limit(draft.options.get("time"), values["target"])
        expected = self._upstream.may_write(needs, batch) if needs else lambda path: False
        if values.keys() & {"after", "after_any"}:  # a job outside the deck may write anywhere
            expected = _is_missing
        cwd = values["cwd"]
        if not (self.once(cwd, lambda: os.path.isdir(cwd)) or expected(cwd)):
            raise UserError(f"There is no folder {cwd}.", key="cwd")
        spec = Spec(
            draft.kind,
            JobOptions(**values),
            needs=needs,
            visible=self._visible(values),
            sweep=draft.sweep,
            params=draft.params,
            key=draft.key,
            experiment=draft.experiment,
            script=draft.script,
        )
        if draft.script:
            spec, wants_gpu = spec._replace(command=tuple(draft.command or ())), False
        elif draft.backend is None:
            spec, wants_gpu = self._with_command(spec, draft.command, expected), True
            values.setdefault("name", commands.default_name(spec.command, spec.shell))
        else:
            from gpudeck.engine.submission.backends import check_backend

            python = f"{values['venv']}/bin/python" if "venv" in values else sys.executable
            spec = spec._replace(backend=draft.backend, python=python)
            spec, wants_gpu = check_backend(spec, self.settings, expected, self.warn, self.memo)
            values["output"], values["env"] = spec.options.output, spec.options.env
            spec = spec._replace(visible=self._visible(values))
            values.setdefault("name", draft.kind)
        runnable.check_lengths(commands.argv(spec), spec.options.env)
        spec = spec._replace(options=JobOptions(**values))
        if spec.is_local and (deck := self.store.deck).visitor:
            raise UserError(
                f"'{spec.options.name}' would run on {deck.host} itself. Log in there.",
                key="target",
            )
        checker = self._checker(spec.options.target)
        spec = checker.check(spec, wants_gpu)
        if spec.backend is not None and spec.options.gpus and (memory := checker.gpu_memory(spec)):
            from gpudeck.engine.submission.backends import check_gpu_memory

            check_gpu_memory(spec, memory, self.warn, self.memo)
        return spec

    def _checker(self, name: str | None) -> Checker:
        if (target := target_named(name)) not in self._checkers:
            self._checkers[target] = target.checker(self)
        return self._checkers[target]

    def _fit_to_show(self, error: UserError, draft: Draft) -> UserError:
        """Return the error with secrets masked, and with the draft's file and line."""
        from gpudeck.common.secrets import Secrets

        words = [draft.command] if isinstance(draft.command, str) else draft.command or ()
        typed = map(str, (*words, *draft.options.values()))
        error.args = (Secrets(self.submitter.environment, texts=typed).mask(str(error)),)
        return draft.locate(error) if draft.locate else error

    def _resolve_paths(self, draft: Draft, values: dict[str, Any]) -> None:
        folder = draft.folder or self.once("cwd", _working_folder)
        cwd = values["cwd"] = absolute(values.get("cwd", "."), folder)
        if "output" in values:
            values["output"] = output_path(values["output"], cwd)
            parent = os.path.dirname(values["output"])
            creatable = self.once(("writable", parent), lambda: _can_create_in(parent))
            if not (creatable or os.access(values["output"], os.W_OK)):
                raise UserError(f"The output cannot be created in {parent}.", key="output")
        if draft.backend is not None and "backends" in self.settings.venvs:
            values.setdefault("venv", "backends")
        if name := values.get("venv"):
            where = folder, self.settings.venvs, self.submitter.environment
            values["venv"] = self.once(("venv", name, folder), lambda: venvs.locate(name, *where))

    def _visible(self, values: Mapping[str, Any]) -> tuple[str, ...] | None:
        name = "CUDA_VISIBLE_DEVICES"
        given = [entry.partition("=") for entry in values.get("env", ())]
        value = {k: v for k, _, v in given}.get(name, self.submitter.environment.get(name))
        if value is None or value == "all":
            return None
        return tuple(word.strip() for word in value.split(",")) if value.strip() else ()

    def _needs(self, values: dict[str, Any]) -> tuple[Dependency, ...]:
        """Take the awaited jobs of this deck out of the options. Those outside it stay there."""
        needs = []
        for key in ("after", "after_any"):
            if refs := values.pop(key, ()):
                ids, outside = self._upstream.find(refs, key)
                needs += [Dependency("done" if key == "after" else "ended", ids)] if ids else []
                values.update({key: outside} if outside else {})
        return tuple(needs)

    def _best_needs(self, draft: Draft) -> tuple[Dependency, ...]:
        """Wait for each job whose best checkpoint the draft names by that job's id."""
        needs = []
        for placeholder, job in new_references(draft).items():
            ids, outside = self._upstream.find((job,), placeholder)
            if outside:
                raise UserError(f"{placeholder} is of another host's deck. Give its path.")
            needs.append(Dependency("best", ids, placeholder))
        return tuple(needs)

    @cached_property
    def _upstream(self) -> "Upstream":
        from gpudeck.engine.submission.upstream import Upstream

        return Upstream(self.store)

    @cached_property
    def _scripts(self) -> "Scripts":
        from gpudeck.engine.submission.scripts import Scripts

        return Scripts(self)

    def _with_command(
        self, spec: Spec, command: str | Sequence[str] | None, expected: Callable[[str], bool]
    ) -> Spec:
        options = spec.options
        shell = None
        if isinstance(command, str):
            shell = self.once("shell", lambda: runnable.users_shell(self.submitter.environment))
            command = [shell, "-c", command] if command.strip() else []
        words = runnable.words_of(command or ())
        cwd, leading = options.cwd or "/", runnable.leading_words(words, bool(shell))
        if options.resume_args:
            from gpudeck.engine.shell import resuming

            runnable.check_resume_args(options.resume_args)
            resuming.check(words, bool(shell), cwd, options.resume_args)

        def pending(word: str) -> bool:
            path = "/" in word or word.endswith((".py", ".sh"))
            return "${" in word or (path and expected(absolute(word, cwd)))

        def check() -> None:
            runnable.check_runnable(leading, shell, cwd, self.environment(options), pending)

        if self._checker(options.target).shares_our_programs(options):
            self.once((leading, shell, cwd, options.venv, options.env, spec.needs), check)
        return spec._replace(command=words, shell=bool(shell))

    def once(self, key: object, work: Callable[[], Any]) -> Any:
        """Return what the work gives, doing it only the first time that the key is seen."""
        if key not in self.memo:
            self.memo[key] = work()
        return self.memo[key]


def absolute(path: str, folder: str) -> str:
    """Return a path as seen from a folder, with `~` expanded."""
    return os.path.normpath(os.path.join(folder, os.path.expanduser(path)))


def output_path(path: str, folder: str) -> str:
    """Return an output's absolute path, or raise if a name in it is too long."""
    path = absolute(path, folder)
    if max(map(len, os.fsencode(path).split(b"/"))) > NAME_MAX:
        raise UserError(f"A name in the output is over {NAME_MAX} bytes long.", key="output")
    return path


def _is_missing(path: str) -> bool:
    return not os.path.exists(path)


def _can_create_in(folder: str) -> bool:
    while not os.path.lexists(folder):
        folder = os.path.dirname(folder)
    return os.path.isdir(folder) and os.access(folder, os.W_OK)


def _working_folder() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        raise UserError(FOLDER_GONE) from None
