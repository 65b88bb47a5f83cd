"""Makes NVML calls so that each can be missing or fail alone."""

from __future__ import annotations

from typing import Any

import pynvml as nvml

# These are no failure of one reading, but of the whole GPU. The words follow "GPU 3 ".
FAULTS = {
    nvml.NVML_ERROR_GPU_IS_LOST: "has fallen off the bus",
    nvml.NVML_ERROR_RESET_REQUIRED: "needs a reset",
}
UNSUPPORTED = (nvml.NVML_ERROR_NOT_SUPPORTED, nvml.NVML_ERROR_FUNCTION_NOT_FOUND)


def ask(function: str, *arguments: object) -> Any:
    """Call pynvml's function of this name, and return None where it cannot say.

    A fault of the GPU itself is raised, as an `NVMLError` whose value is in `FAULTS`.
    """
    return try_call(function, *arguments)[0]


def try_call(function: str, *arguments: object) -> tuple[Any, int]:
    """Do as `ask` does, and return NVML's error code as well, which is 0 for success."""
    if (call := getattr(nvml, function, None)) is None:  # an older pynvml
        return None, nvml.NVML_ERROR_FUNCTION_NOT_FOUND
    try:
        return call(*arguments), nvml.NVML_SUCCESS
    except nvml.NVMLError as error:
        if error.value in FAULTS:
            raise
        return None, error.value
    except nvml.NVMLLibraryMismatchError:  # an older driver
        return None, nvml.NVML_ERROR_FUNCTION_NOT_FOUND
    except UnicodeDecodeError:  # some drivers return garbage for a name
        return None, nvml.NVML_ERROR_UNKNOWN
