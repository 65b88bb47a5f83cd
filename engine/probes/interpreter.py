"""Starts one of our own modules in a new interpreter, whatever the working folder holds."""

import os
import sys

# Not `import gpudeck`, whose public names lead to the whole engine.
_PACKAGE_FILE = os.path.abspath(str(sys.modules["gpudeck"].__file__))
_IMPORTED_FROM = os.path.dirname(os.path.dirname(_PACKAGE_FILE))

# `-m` would put the working folder on the path, where a user's `json.py` could shadow ours.
_BOOTSTRAP = (
    "import sys,importlib;sys.path[:]=[*filter(None,sys.path),sys.argv.pop(1)];"
    "importlib.import_module(sys.argv.pop(1)).main()"
)


def module_command(module: str, *arguments: str) -> list[str]:
    """Return a command that calls the module's `main()`, with the arguments in `sys.argv[1:]`."""
    return [sys.executable, "-c", _BOOTSTRAP, _IMPORTED_FROM, module, *arguments]
