"""The arguments that an environment's Trainer takes, read from its sources.

Importing TRL takes seconds, and it may be installed only in the environment that the job runs in.
"""

from __future__ import annotations

import ast
import json
import os
import re
import subprocess
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

_COMMON = ("transformers/trainer_utils.py", "transformers/training_args.py")
# For each task: its config class, and the files that may define that and its ancestors.
_CONFIGS = {
    "sft": ("SFTConfig", ("trl/trainer/base_config.py", "trl/trainer/sft_config.py")),
    "dpo": ("DPOConfig", ("trl/trainer/base_config.py", "trl/trainer/dpo_config.py")),
    "kto": ("KTOConfig", ("trl/trainer/base_config.py", "trl/trainer/kto_config.py")),
    "reward": ("RewardConfig", ("trl/trainer/base_config.py", "trl/trainer/reward_config.py")),
    "grpo": ("GRPOConfig", ("trl/trainer/base_config.py", "trl/trainer/grpo_config.py")),
    "asr": ("Seq2SeqTrainingArguments", ("transformers/training_args_seq2seq.py",)),
}
_PACKAGES = ("transformers", "trl")
_LOCATE = (
    "import sys; del sys.path[0]; import importlib.util as u, json; "
    f"print(json.dumps({{n: s.origin for n in {_PACKAGES} if (s := u.find_spec(n))}}))"
)


class Argument(NamedTuple):
    """The values that one Trainer argument takes."""

    types: frozenset[str]  # the outermost names in its annotation, like {"list", "None"}
    choices: tuple[str, ...]  # where it is an enumeration
    default: Any = None  # where it is a plain value
    help: str = ""


@cache
def trainer_arguments(python: str, task: str) -> dict[str, Argument] | None:
    """Return the arguments of a task's Trainer, by name.

    Return None if that interpreter lacks the libraries, or lays them out in another way.
    """
    name, files = _CONFIGS[task]
    classes: dict[str, ast.ClassDef] = {}
    for file in (*_COMMON, *files):
        package, _, inside = file.partition("/")
        if origin := _origins(python).get(package):
            classes |= _classes(os.path.join(os.path.dirname(origin), inside))
    lineage = []
    while name in classes:
        lineage.append(classes[name])
        name = ast.unparse(classes[name].bases[0]) if classes[name].bases else ""
    if not lineage or lineage[-1].name != "TrainingArguments":
        return None
    return {
        node.target.id: _argument(node, classes)
        for definition in reversed(lineage)
        for node in definition.body
        if isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name)
    }


@cache
def trainer_knows(python: str, task: str, word: str) -> bool:
    """Say whether TRL's code for a task has this word as a value. If it cannot be read, it may."""
    try:
        folder = Path(_origins(python).get("trl") or "").parent / "trainer"
        source = b"".join(
            (folder / f"{task}_{part}.py").read_bytes() for part in ("trainer", "config")
        )
    except OSError:
        return True
    return os.fsencode(f'"{word}"') in source


@cache
def _origins(python: str) -> dict[str, str | None]:
    if python == sys.executable:
        return {name: spec.origin for name in _PACKAGES if (spec := find_spec(name))}
    try:
        found = subprocess.run([python, "-c", _LOCATE], capture_output=True, timeout=30)
        return dict(json.loads(found.stdout.splitlines()[-1]))
    except (OSError, ValueError, IndexError, subprocess.TimeoutExpired):
        return {}


def _classes(path: str) -> dict[str, ast.ClassDef]:
    try:
        with open(path, "rb") as file:
            module = ast.parse(file.read())
    except (OSError, SyntaxError):
        return {}
    return {node.name: node for node in module.body if isinstance(node, ast.ClassDef)}


def _argument(field: ast.AnnAssign, classes: dict[str, ast.ClassDef]) -> Argument:
    annotation = ast.unparse(field.annotation)
    types = frozenset(re.findall(r"\w+", re.sub(r"\[[^\]]*\]", "", annotation)))
    choices = tuple(
        node.value.value
        for name in sorted(types & classes.keys())
        if any("Enum" in ast.unparse(base) for base in classes[name].bases)
        for node in classes[name].body
        if isinstance(node, ast.Assign)
        and isinstance(node.value, ast.Constant)
        and isinstance(node.value.value, str)
    )
    value, metadata = field.value, None
    if isinstance(value, ast.Call):
        keywords = {word.arg: word.value for word in value.keywords}
        value, metadata = keywords.get("default"), keywords.get("metadata")
    default = value.value if isinstance(value, ast.Constant) else None
    return Argument(types, choices, default, _help(metadata))


def _help(metadata: ast.expr | None) -> str:
    entries = zip(metadata.keys, metadata.values, strict=True) if type(metadata) is ast.Dict else ()
    for key, value in entries:
        if getattr(key, "value", None) == "help" and isinstance(value, ast.Constant):
            return " ".join(str(value.value).split())
    return ""
