"""Merges a job's options with what its user has asked of sbatch in Slurm's own words.

From the weakest, these count: our defaults, `SBATCH_*` variables, the target's keys, the target's
`sbatch` list, the job's options, and the job's `--sbatch`. What cannot be obeyed is refused.
"""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache

from gpudeck.common.errors import UserError
from gpudeck.common.words import split
from gpudeck.engine.batch_scripts.flags import SBATCH, Flag, last_values
from gpudeck.engine.model.options import JobOptions
from gpudeck.engine.model.time_limits import for_sbatch
from gpudeck.engine.settings.targets import SlurmConfig

GPU_VARIABLES = {
    "SBATCH_GRES": "gres",
    "SBATCH_GPUS": "gpus",
    "SBATCH_GPUS_PER_NODE": "gpus-per-node",
    "SBATCH_GPUS_PER_SOCKET": "gpus-per-socket",
    "SBATCH_GPUS_PER_TASK": "gpus-per-task",
}
# sbatch reads its other variables itself, and none of them meets an option of ours.
_VARIABLES = {
    **GPU_VARIABLES,
    "SBATCH_ARRAY_INX": "array",
    "SBATCH_CLUSTERS": "clusters",
    "SLURM_CLUSTERS": "clusters",
    "SBATCH_ERROR": "error",
    "SBATCH_INPUT": "input",
    "SBATCH_JOB_NAME": "job-name",
    "SBATCH_NO_REQUEUE": "no-requeue",
    "SBATCH_OUTPUT": "output",
    "SBATCH_REQUEUE": "requeue",
    "SBATCH_WAIT": "wait",
}
_SWITCHES = ("no-requeue", "requeue", "wait")
_LOG = "gpudeck keeps the job's output; see `gpudeck logs`, or submit a batch script."
_NO_JOB = "sbatch would queue no job."
_REFUSED = {
    "array": "Use --sweep, which makes an array, or submit a batch script.",
    "chdir": "Use --cwd.",
    "clusters": "A deck follows one cluster, so queue the job on that cluster's login node.",
    "error": _LOG,
    "output": _LOG,
    "open-mode": _LOG,
    "input": "Use --shell with `< FILE`.",
    "wait": "Use `gpudeck wait`.",
    "wrap": "Give the command to gpudeck, with --shell.",
    **dict.fromkeys(("test-only", "help", "usage", "version"), _NO_JOB),
}
# Options that ask for one thing in different ways, so that a stronger one displaces the others.
_SUBJECTS = {
    **dict.fromkeys(("gpus-per-node", "gpus-per-socket", "gpus-per-task"), "gpus"),
    **dict.fromkeys(("mem-per-cpu", "mem-per-gpu"), "mem"),
    "cpus-per-gpu": "cpus-per-task",
    "no-requeue": "requeue",
}
_OUR_NAMES = {"cpus-per-task": "cpus", "mem": "memory"}
_SPREADING = ("ntasks", "gpus", "nodelist", "nodefile")  # these may take several nodes
_GPU = re.compile(r"(gres[:/])?gpu([:=]|$)")


def merged(options: JobOptions, config: SlurmConfig, environment: Mapping[str, str]) -> list[Flag]:
    """Return the options that a job and its target give to sbatch, each subject once."""
    usual, own = _defaults(config, environment), read_all(options.sbatch)
    stronger = _job_flags(options)
    # The count may have come from the defaults, which can say more, such as the GPUs' type.
    as_usual = not options.gpu_type and _gpus_per_node(usual, options.nodes) == options.gpus
    if config.gres != "none" and not as_usual:
        usual = [flag for flag in usual if _subject(flag) != "gpus"]
        stronger += _gpu_flags(options, config)
    flags = _over(_over(usual, stronger), own)
    spreads = any(flag.name in _SPREADING for flag in (*usual, *own))
    flags = flags if spreads else _over([Flag("nodes", "1")], flags)
    gres = ",".join(flag.value or "" for flag in flags if flag.name == "gres")
    return [flag for flag in flags if flag.name != "gres"] + [Flag("gres", gres)] * bool(gres)


def gpus_asked(
    options: JobOptions, config: SlurmConfig, environment: Mapping[str, str]
) -> int | None:
    """Return the GPUs per node that are asked for in Slurm's words, if any are."""
    flags = _over(_defaults(config, environment), read_all(options.sbatch))
    return _gpus_per_node(flags, options.nodes)


def refuse_conflicts(
    options: JobOptions, config: SlurmConfig, environment: Mapping[str, str], *, waits: bool
) -> None:
    """Raise for an option that would otherwise be dropped. `waits` says that it has --after."""
    for variable, name in _VARIABLES.items():
        if name in _REFUSED and environment.get(variable):
            problem = f"{variable} is set, and --{name} cannot be used. {_REFUSED[name]}"
            raise UserError(f"{problem} Unset the variable for this command.", key="sbatch")
    for texts, whose in ((config.sbatch, "The target's "), (options.sbatch, "sbatch's ")):
        for flag in (flag for text in texts for flag in _read(text)):
            if advice := _REFUSED.get(flag.name):
                raise UserError(f"{whose}--{flag.name} cannot be used. {advice}", key="sbatch")
            if waits and flag.name == "dependency" and "?" in (flag.value or ""):
                problem = f"{whose}{flag} cannot be joined with --after, as it has a `?`."
                raise UserError(problem, key="sbatch")
    own = read_all(options.sbatch)
    ours = {flag.name: _OUR_NAMES.get(flag.name, flag.name) for flag in _job_flags(options)}
    if options.gpu_type:
        ours["gpus"] = "gpu-type"
    elif options.gpus not in (None, gpus_asked(options, config, environment)):
        ours["gpus"] = f"gpus {options.gpus}"
    for flag in own:
        if config.gres == "none" and _subject(flag) == "gpus":
            continue  # the target gives no GPU option of its own
        if rival := ours.get(_subject(flag)):
            problem = f"--sbatch={flag} and --{rival} ask for the same thing. Keep one."
            raise UserError(problem, key="sbatch")


def _defaults(config: SlurmConfig, environment: Mapping[str, str]) -> list[Flag]:
    """Return what the submitter's variables and the target ask for."""
    variables = [
        part
        for variable, name in _VARIABLES.items()
        if (value := environment.get(variable)) and name not in _REFUSED
        for part in _parts(Flag(name, None if name in _SWITCHES else value))
    ]
    keys = _given(
        partition=config.partition,
        account=config.account,
        qos=config.qos,
        constraint=config.constraint,
        time=for_sbatch(config.time),
    )
    return _over(variables + keys, read_all(config.sbatch))


def _job_flags(options: JobOptions) -> list[Flag]:
    return _given(
        nodes=options.nodes > 1 and options.nodes,
        partition=options.partition,
        cpus_per_task=options.cpus,
        mem=options.memory and f"{math.ceil(options.memory / 2**20)}M",
        time=for_sbatch(options.time),
    )


def _gpu_flags(options: JobOptions, config: SlurmConfig) -> list[Flag]:
    count = (options.gpus or 0) * (options.nodes if config.gres == "gpus" else 1)
    kind = f"{options.gpu_type.strip('*')}:" if options.gpu_type else ""
    prefix = "gpu:" if config.gres == "gres" else ""
    return [Flag(config.gres, f"{prefix}{kind}{count}")] if count else []


def _given(**values: object) -> list[Flag]:
    return [Flag(name.replace("_", "-"), str(value)) for name, value in values.items() if value]


def _over(weaker: Sequence[Flag], stronger: Sequence[Flag]) -> list[Flag]:
    subjects = set(map(_subject, stronger))
    return [*(flag for flag in weaker if _subject(flag) not in subjects), *stronger]


def _subject(flag: Flag) -> str:
    if flag.name in ("gres", "tres-per-task") and any(map(_GPU.match, _items(flag))):
        return "gpus"
    return _SUBJECTS.get(flag.name, flag.name)


def _gpus_per_node(flags: Sequence[Flag], nodes: int) -> int | None:
    values = last_values(flags)

    def number(name: str, default: int) -> int:
        found = re.match(r"[1-9]\d*", values.get(name, ""))
        return int(found[0]) if found else default

    nodes = nodes if nodes > 1 else number("nodes", 1)
    tasks = number("ntasks-per-node", 0) or number("ntasks", nodes) / nodes
    factors = {"gpus": 1 / nodes, "gpus-per-socket": number("sockets-per-node", 1)}
    factors |= dict.fromkeys(("gpus-per-task", "tres-per-task"), tasks)
    counts: dict[str, float] = {}
    for flag in (flag for flag in flags if _subject(flag) == "gpus"):
        items = [i for i in _items(flag) if flag.name.startswith("gpus") or _GPU.match(i)]
        ends = [re.split("[:=]", item)[-1] for item in items]
        count = sum(int(end) if end.isdecimal() else 1 for end in ends) * factors.get(flag.name, 1)
        counts[flag.name] = count + (counts.get("gres", 0) if flag.name == "gres" else 0)
    return math.ceil(round(max(counts.values()), 6)) if counts else None


def _items(flag: Flag) -> list[str]:
    return (flag.value or "").split(",")


def _parts(flag: Flag) -> list[Flag]:
    """Take `--gres` apart, so that asking for a scratch disk does not take the GPUs away."""
    return [Flag("gres", item) for item in _items(flag)] if flag.name == "gres" else [flag]


def read_all(texts: Sequence[str]) -> list[Flag]:
    """Read these options. The settings may have changed, so a bad one is left to sbatch."""
    flags: list[Flag] = []
    for text in texts:
        try:
            flags += _read(text)
        except UserError:
            flags.append(Flag("unreadable", text))
    return flags


@lru_cache(maxsize=256)
def _read(text: str) -> tuple[Flag, ...]:
    words = split(text if text.startswith("-") else f"--{text}", key="sbatch")
    flags: list[Flag] = []
    while words:
        try:
            found, words = SBATCH.read(words)
        except ValueError as error:
            raise UserError(f"sbatch's {error}.", key="sbatch") from None
        if words and (not found or found[-1].value is not None):
            raise UserError(f"'{words[0]}' is not an option of sbatch, in: {text}", key="sbatch")
        if words:  # the value of an option that the site has added
            found[-1] = found[-1]._replace(value=words.pop(0))
        flags += found
    return tuple(part for flag in flags for part in _parts(flag))
