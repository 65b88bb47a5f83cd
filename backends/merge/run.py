"""Starts a merge job."""

from __future__ import annotations

import gc
import os
import sys
from typing import Any

from gpudeck.backends.merge.declared_options import MergeOptions


def run(options: MergeOptions) -> dict[str, Any]:
    """Set up the process before numpy loads, and run the merge."""
    if not options.learn:
        # Read when numpy loads. BLAS's own threads would spin beside ours, and add in an order
        # that depends on how many there are.
        os.environ.update(OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
    if starting := "numpy" not in sys.modules:
        gc.disable()  # searching modules for garbage, now and at exit, is a sixth of start-up
    from gpudeck.backends.merge.job import run_job

    if starting:
        gc.freeze()
        gc.enable()
    if options.wants_gpu():
        from gpudeck.backends.inference.gpu_check import require_gpu

        require_gpu()
    return run_job(options)
