"""The ways in which training ends early and can go on."""

STOPPED_STATUS = 143  # as after death by SIGTERM: the job is not done


class Stopped(Exception):
    """Raised when a run that was told to stop has saved what it had."""


class OutOfMemory(Exception):
    """Raised when a batch does not fit on the GPU.

    Its arguments are the batch settings that were tried, and whether it was evaluating.
    """
