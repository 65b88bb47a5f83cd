"""Runs one backend: `python launch.py KIND OPTIONS_JSON [--json]`.

It is started by path, so that it works in an environment where gpudeck is not installed, and
so that no module in the job's folder can shadow one that a backend imports.
"""

import importlib
import json
import os
import sys
import time
import types


def main(argv: list[str]) -> int:
    """Run a backend, or a request such as `--require`, and return the exit status."""
    from gpudeck.backends.protocol.backend import options_class
    from gpudeck.backends.protocol.events import emit
    from gpudeck.backends.protocol.progress_bar import progress_bar
    from gpudeck.backends.protocol.requirements import outdated, require
    from gpudeck.common import strict_json
    from gpudeck.common.errors import UserError
    from gpudeck.common.options import build

    if argv[0] == "--ask":
        return _answer(*argv[1:])
    if argv[0] == "--try-gpu":
        return _try_gpu(*argv[1:])
    if argv[0].startswith("--"):
        return _prepare(*argv)
    kind, started = argv[0], time.monotonic()
    try:
        options = build(options_class(kind), json.loads(argv[1]))
        require(kind, options.requirements())
        if warning := outdated(options.requirements()):
            print(f"warning: {warning}", file=sys.stderr)
        with progress_bar(kind):
            result = importlib.import_module(f"gpudeck.backends.{kind}.run").run(options)
    except UserError as error:
        emit(error={"cause": error.cause, "message": str(error)})
        print(f"gpudeck: {error}", file=sys.stderr)
        return 2 if error.cause in ("bad_arguments", "missing_file", "missing_module") else 1
    except KeyboardInterrupt:
        return 130
    result = {"kind": kind, **result, "seconds": round(time.monotonic() - started, 3)}
    emit(result=result)
    if "--json" in argv[2:] and os.environ.get("RANK", "0") == "0":
        print(strict_json.dumps(result), flush=True)
    return 0


def _prepare(request: str, kind: str, details: str) -> int:
    """Check a job's packages or download its inputs, as the engine asks while it queues the job."""
    from gpudeck.backends.protocol.requirements import require
    from gpudeck.common.errors import UserError

    try:
        if request == "--require":
            require(kind, json.loads(details))
        else:
            from gpudeck.backends.sources.prefetch import prefetch

            prefetch(json.loads(details))
    except UserError as error:
        print(error, file=sys.stderr)
        return 2
    return 0


def _try_gpu(how: str) -> int:
    """Print whether this interpreter's torch can use a GPU. Print nothing if it has no torch."""
    from importlib.util import find_spec

    from gpudeck.backends.inference.gpu_check import try_gpu
    from gpudeck.common.errors import UserError

    try:
        if find_spec("torch"):
            print("gpudeck:", try_gpu(0 if how == "compute" else None))
    except UserError as error:
        print("gpudeck:", error)
        return 2
    except RuntimeError as error:
        print(f"gpudeck: torch in {sys.executable} fails on a GPU:", str(error).split("\n")[0])
        return 2
    return 0


def _answer(kind: str, question: str) -> int:
    """Print a backend's answer as JSON, where nothing that its libraries print can mix with it."""
    from gpudeck.common.errors import UserError

    with os.fdopen(os.dup(1), "w") as replies:
        os.dup2(2, 1)
        try:
            questions = importlib.import_module(f"gpudeck.backends.{kind}.questions")
            json.dump(questions.answer(json.loads(question)), replies)
        except UserError as error:
            json.dump({"error": str(error), "key": error.key, "cause": error.cause}, replies)
    sys.stderr.flush()
    os._exit(0)  # unloading torch takes a second, and a data set's stream may never close


def _import_own_package() -> None:
    """Import gpudeck from around this file, without putting its neighbours on the path."""
    here = os.path.dirname(os.path.abspath(__file__))
    if sys.path and os.path.realpath(sys.path[0]) == os.path.realpath(here):
        del sys.path[0]
    sys.modules["gpudeck"] = package = types.ModuleType("gpudeck")
    package.__path__ = [os.path.dirname(here)]


if __name__ == "__main__":
    _import_own_package()
    sys.exit(main(sys.argv[1:]))
