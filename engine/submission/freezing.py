"""Gives the jobs of one submission their snapshots, one for each git work tree."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import cache

from gpudeck.common.errors import UserError
from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs.record import Spec
from gpudeck.engine.probes import git
from gpudeck.engine.settings.config_file import Settings
from gpudeck.engine.snapshots import copies

# With frozen code, `git checkout ${commit} && python train.py` would run the same at each point.
_EDITS_CODE = re.compile(
    r"\bgit\s+(checkout|switch|pull|reset|restore|apply|cherry-pick|merge|rebase)\b|\bpatch\s+-p"
    r"|\b(sed|perl)\s+-\w*i\b[^\n]*\.py\b|(>|\btee)\s*\S+\.py\b"
    r"|\b(cp|mv|ln)\s[^\n;&|]*\s\S+\.py[\"']?\s*($|[;&|])",
    re.MULTILINE,
)


def frozen(
    specs: Sequence[Spec], deck: DeckFolder, settings: Settings, warn: Callable[[str], None]
) -> list[Spec]:
    """Return the specs, each with a snapshot if it wants one and can have it."""
    root_of, edits_code = cache(git.root_of), cache(_script_edits_code)
    roots: dict[int, str] = {}
    named: dict[str, set[str]] = {}
    for index, spec in enumerate(specs):
        if spec.snapshot or not spec.wants_snapshot:
            continue
        asked, cwd = spec.options.snapshot, spec.options.cwd or "/"
        if (root := root_of(cwd)) is None:
            if asked:
                raise UserError(f"A snapshot needs a git work tree, and {cwd} is not in one.")
            continue
        paths = git.named_files(spec.command, cwd)
        if not asked and (
            _EDITS_CODE.search(" ".join(spec.command)) or any(map(edits_code, paths))
        ):
            warn("The sweep's command changes code itself, so its code is live and not frozen.")
            continue
        roots[index] = root
        named.setdefault(root, set()).update(paths)

    taken = {}
    for root, paths in named.items():
        try:
            taken[root] = root, copies.take(deck, root, paths, settings)
        except UserError as error:
            if any(specs[index].options.snapshot for index in roots if roots[index] == root):
                raise
            warn(f"{error} The sweep runs from the live code instead.")
    return [
        spec._replace(snapshot=taken.get(roots[index])) if index in roots else spec
        for index, spec in enumerate(specs)
    ]


def _script_edits_code(path: str) -> bool:
    if not path.endswith(git.SHELL_SCRIPTS):
        return False
    with open(path, errors="replace") as script:
        return bool(_EDITS_CODE.search(re.sub(r"(?m)^\s*#.*", "", script.read(1 << 20))))
