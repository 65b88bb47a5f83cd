"""Says where this copy of the backends is, so that any Python can run them by path."""

import os

# The folder that holds `backends` and `common`: the installed package, or the root of a clone.
PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
LAUNCHER = f"{PACKAGE}/backends/launch.py"
