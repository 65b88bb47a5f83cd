"""Asks a backend a question in the interpreter and the folder that its job would have."""

from __future__ import annotations

import json
import subprocess
from typing import Any

from gpudeck.backends.protocol.backend import CheckContext
from gpudeck.backends.protocol.paths import LAUNCHER
from gpudeck.common.errors import UserError


def ask(context: CheckContext, kind: str, question: dict[str, Any]) -> dict[str, Any]:
    """Return what `answer` in the backend's `questions` module gives, or raise what it raises."""
    memo_key = ("asked", context.python, context.cwd, kind, json.dumps(question))
    if memo_key not in context.memo:
        done = subprocess.run(
            [context.python, LAUNCHER, "--ask", kind, memo_key[-1]],
            cwd=context.cwd,
            env=context.environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
        if done.returncode:
            last = done.stderr.strip().rpartition("\n")[2] or f"status {done.returncode}"
            raise UserError(f"{context.python} could not check the job. It said: {last}")
        context.memo[memo_key] = json.loads(done.stdout)
    reply: dict[str, Any] = context.memo[memo_key]
    if "error" in reply:
        raise UserError(reply["error"], key=reply["key"], cause=reply["cause"])
    return reply
