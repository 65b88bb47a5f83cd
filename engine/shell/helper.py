"""Does for a running script what only then can be known, in a process that its checks start."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import suppress

from gpudeck.engine.probes import programs
from gpudeck.engine.shell import killed
from gpudeck.engine.shell.scope import Scope


def main(
    duty: str, root: str, key: str, words: list[str], environment: Mapping[str, str]
) -> list[str]:
    """Return the words to run or print. If this raises, they stay as the script gave them."""
    with suppress(OSError), open("/proc/self/comm", "w") as file:
        file.write("gpudeck-helper")  # so that nothing takes it for one of the job's Pythons
    if duty == "ask":
        if not killed.is_killed(root, *words):
            raise LookupError("The script did not end it.")
        return []
    if duty == "kill":
        killed.note(root, ["kill", *words[1:]], jobs=words[0])
        return []
    if key == "-":
        return _noting_kills(root, words)

    from gpudeck.engine.shell.adapting import Adapter

    adapter, scope = Adapter(root, environment, None), Scope.load(root, key)
    if duty == "source":
        words = [adapter.sourced(words[0], scope)]
    elif duty == "eval":
        words = [adapter.evaluated(" ".join(words), scope)]
    else:
        words = adapter.inner_command(words, scope)
    adapter.keep_warnings()
    return words


def _noting_kills(root: str, words: list[str]) -> list[str]:
    """Note whom a program is about to signal, or have that done for each `kill` of `xargs`."""
    at = programs.command_index(words)
    if at == 0:
        killed.note(root, words)
    elif os.path.basename(words[at]) in killed.KILLERS:
        return [*words[:at], *Scope(root, root, "").helper("run"), *words[at:]]
    return words
