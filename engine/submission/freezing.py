"""Gives the jobs of one submission their snapshots, one for each git work tree."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from functools import cache

from gpudeck.common.errors import UserError
from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs.record import Spec
from gpudeck.engine.probes import git
from gpudeck.engine.settings.config_file import Settings
from gpudeck.engine.snapshots import copies
from gpudeck.engine.submission.shell_files import ShellFiles


def attach_snapshots(
    specs: Sequence[Spec], deck: DeckFolder, settings: Settings, warn: Callable[[str], None]
) -> list[Spec]:
    """Return the specs, each with a snapshot if it wants one and can have it."""
    root_of, shell = cache(git.root_of), ShellFiles()
    inherited = {name: value for name, value in os.environ.items() if value.endswith(".py")}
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
        variables = {**inherited, **spec.options.variables()}
        # With frozen code, `git checkout ${commit} && python train.py` would run one commit only.
        if spec.command and shell.add(spec.command, cwd, variables) and not asked:
            warn("The sweep's command changes code itself, so its code is live and not frozen.")
            continue
        roots[index] = root
        named.setdefault(root, set()).update(git.named_files(spec.command, cwd))

    taken = {}
    for root, paths in named.items():
        try:
            snapshot = copies.take_snapshot(
                deck,
                root,
                paths,
                settings,
                scripts=shell.scripts,
                written=shell.written,
                only_read=shell.copied,
            )
        except UserError as error:
            if any(specs[index].options.snapshot for index in roots if roots[index] == root):
                raise
            warn(f"{error} The sweep runs from the live code instead.")
            continue
        taken[root] = root, snapshot
        if live := sorted(n for n in copies.written_by_shell(snapshot) if n.endswith(".py")):
            names = ", ".join(live[:5]) + (" and others" if live[5:] else "")
            warn(f"The command writes {names}, so that code is live and not frozen.")
    return [
        spec._replace(snapshot=taken.get(roots[index])) if index in roots else spec
        for index, spec in enumerate(specs)
    ]
