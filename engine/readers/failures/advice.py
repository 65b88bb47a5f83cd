"""Says what to do about each cause of failure."""

from __future__ import annotations

import os
import re

_GENERAL = {
    "cuda_oom": "Lower the batch size and raise gradient accumulation, shorten the sequences, "
    "turn on activation checkpointing, or ask for a GPU with more memory.",
    "host_oom": "Ask for more memory with --memory, use fewer data loader workers, or stream the "
    "data instead of loading it whole.",
    "cuda_error": "Run again with CUDA_LAUNCH_BLOCKING=1 to find the failing call. If it fails "
    "on one GPU only, suspect that GPU.",
    "no_cuda": "Install a build of torch that suits this GPU and its driver, and retry.",
    "nccl": "One process stopped answering the others. Check that every rank runs the same "
    "collectives, and run again with NCCL_DEBUG=INFO. If one rank evaluates or saves alone for "
    "long, raise the timeout.",
    "port_in_use": "Take the fixed port out of the command: each job gets a free one in "
    "MASTER_PORT.",
    "disk_full": "Free some space or write to another disk, and keep fewer checkpoints.",
    "missing_module": "Install what is missing in the job's environment, or choose another with "
    "--venv.",
    "missing_file": "Check the name and the path. A relative path starts at the job's folder, "
    "which --cwd sets.",
    "bad_arguments": "Correct the arguments. A retry would fail in the same way.",
    "auth": "Check the name, then log in or give the job a token that has access. A gated model "
    "needs its terms accepted first.",
    "diverged": "Lower the learning rate, add warm-up or gradient clipping, or use bf16 in place "
    "of fp16. Do not resume from a checkpoint that was saved after this point.",
    "time_limit": "Ask for more time with --time, or resume from the last checkpoint.",
    "stalled": "Look for a deadlock between ranks or a hung data loader. If the job is meant to "
    "be silent this long, raise --stall-timeout.",
    "left_running": "Take the & off the command that does the work, or end the script with "
    "`wait`. Have the script end any helper that it starts.",
    "preempted": "The scheduler gave its place to another job. Resume from the last checkpoint.",
    "signal": "A person, a scheduler or a shutdown stopped it. Retry it when that is over.",
    "exception": "Read the log above this line, correct the error and retry.",
}
# Where the evidence holds the pattern, there is something more exact to say.
_PARTICULAR = (
    ("host_oom", r"shared memory", "Enlarge /dev/shm, or use fewer data loader workers."),
    (
        "cuda_error",
        r"device-side assert",
        "An index is probably out of range, such as a label or a token id. Run on the CPU, or "
        "with CUDA_LAUNCH_BLOCKING=1, to see which.",
    ),
    (
        "cuda_error",
        r"no cuda gpus|invalid device ordinal",
        "The job sees only its own GPUs, numbered from 0. Ask for enough with --gpus.",
    ),
    (
        "cuda_error",
        r"driver|not compiled with cuda|no kernel image",
        "Install a build of the framework that suits this GPU and its driver.",
    ),
    ("auth", r"^permissionerror", "Check the owner and the permissions of that path."),
    (
        "missing_module",
        r"cannot import name|undefined symbol",
        "The installed version is not the one that the code expects. Install a matching one, or "
        "choose another environment with --venv.",
    ),
    (
        "signal",
        r"sigsegv|sigbus|sigill|sigabrt|sigfpe|segmentation|bus error|illegal instr|aborted",
        "Native code crashed. Run with PYTHONFAULTHANDLER=1 to see where, and check that compiled "
        "packages match the installed framework.",
    ),
    (
        "signal",
        r"\bsigkill\b|killed|code = -9",
        "It was killed outright, which is often for lack of RAM. Compare its peak memory with "
        "the limit.",
    ),
)
_MODULE = re.compile(r"No module named '?([\w.]+)")
_PACKAGES = {
    "PIL": "pillow",
    "cv2": "opencv-python",
    "dotenv": "python-dotenv",
    "hydra": "hydra-core",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "swift": "ms-swift",
    "yaml": "pyyaml",
}
_USUALLY_LOCAL = frozenset(
    "src utils util models model data lib config configs common core scripts tools train".split()  # noqa: SIM905
)
_REQUIRED = re.compile(r"arguments are required: (.{1,200})")
_FLAG = re.compile(r"(?<![\w-])--?[A-Za-z][\w.-]*")
_KEYWORD = re.compile(r"(?:keyword argument|override|HfArgumentParser: \[) ?'([\w.]+)'")


def advice_for(cause: str, evidence: str = "", cwd: str | None = None) -> str:
    """Return the most exact advice that the cause and its evidence allow."""
    if cause == "missing_module" and (module := _MODULE.search(evidence)):
        return _about_module(module[1], cwd)
    if cause == "bad_arguments" and (advice := _about_arguments(evidence)):
        return advice
    for known, pattern, advice in _PARTICULAR:
        if known == cause and re.search(pattern, evidence.lower()):
            return advice
    return _GENERAL[cause]


def _about_module(name: str, cwd: str | None) -> str:
    top = name.partition(".")[0]
    here = cwd and any(os.path.exists(os.path.join(cwd, top + end)) for end in ("", ".py"))
    if here or top in _USUALLY_LOCAL:
        return (
            f"'{name}' looks like part of the project. Check that it exists, and run from the "
            "project's root with --cwd or add the root to PYTHONPATH."
        )
    if top != name:  # Python names the first part that it could not find
        return (
            f"'{top}' is there but has no '{name}'. Check its version, and that no folder hides it."
        )
    return (
        f"Install it in the job's environment (probably: pip install {_PACKAGES.get(top, top)}), "
        "or choose another environment with --venv."
    )


def _about_arguments(evidence: str) -> str | None:
    if required := _REQUIRED.search(evidence):
        return f"Add {required[1]} to the command."
    message = evidence.partition(" could match ")[0].partition(" (choose from")[0]
    if single := re.search(r"error: argument (\S+):", message):
        return f"Correct the value of {single[1]}."
    names = ", ".join(list(dict.fromkeys(_FLAG.findall(message) or _KEYWORD.findall(message)))[:8])
    if not names:
        return None
    if "remaining_argv" in evidence:
        return (
            f"This version of swift rejects {names}. Rename or remove it, or use the version "
            "that the arguments were written for."
        )
    return f"The program rejects {names}. Check the spelling, and that this version has it."
