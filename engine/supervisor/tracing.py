"""Has each Python of a job let its supervisor read its stack, where Yama would forbid that.

With `ptrace_scope=1`, a process may be read by its ancestors, and by the one process that it names
with `PR_SET_PTRACER` and that one's descendants. A py-spy that the supervisor starts is no
ancestor. The naming does not pass to a child, so each Python does it, and again after a fork.
"""

from __future__ import annotations

import os

from gpudeck.engine.probes.processes import read_process
from gpudeck.engine.probes.py_spy import yama_scope

# It names the supervisor only if that pid is still it, which on another node, or in a container,
# it is not. `ctypes` would import modules that the user may have their own of.
_CODE = """\
def name_tracer():
    try:
        with open("/proc/{pid}/stat", "rb") as file:
            start = int(file.read().rpartition(b") ")[2].split()[19])
        if (os.uname()[1], start) == ({host!a}, {start}):
            import _ctypes
            prctl = _ctypes.dlsym(_ctypes.dlopen(None), "prctl")
            _ctypes.call_function(prctl, (0x59616D61, {pid}, 0, 0, 0))  # PR_SET_PTRACER
    except Exception:
        pass  # the job matters more than its stacks
name_tracer()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=name_tracer)
"""


def naming_code() -> str:
    """Return the Python that names this process as the tracer, or none where that has no effect."""
    if yama_scope() != 1 or not (supervisor := read_process(os.getpid())):
        return ""
    return _CODE.format(pid=supervisor.pid, host=os.uname().nodename, start=supervisor.start)
