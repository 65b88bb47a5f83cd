"""Decides, from the jobs that failed there and elsewhere, whether a GPU is at fault."""

from __future__ import annotations

import re
import signal
from collections.abc import Collection, Sequence
from typing import NamedTuple

from gpudeck.engine.jobs.outcome import Status

# No GPU brings these about.
OWN_CAUSES = frozenset(
    (
        *("missing_module", "missing_file", "bad_arguments", "auth", "disk_full"),
        *("host_oom", "port_in_use", "time_limit", "left_running", "no_cuda"),
    )
)
_HARDWARE = re.compile(
    r"uncorrectable|\becc error|fallen off the bus|gpu is lost|nvrm: xid|are busy or unavailable"
    r"|cuda unknown error|cuda error: unknown error|cuda_error_unknown|gpu requires reset"
)
_PROGRAM = re.compile(
    r"device-side assert|invalid (?:device ordinal|argument|configuration)|not compiled with"
    r"|no kernel image|too old|_not_supported|_invalid_value|_bad_param|forked subprocess"
    r"|invalidusage|duplicate gpu"
)
_CUDA_CALL = re.compile(r"\bcuda[ _]?(?:error|runtime|[a-z]+\()|\bcuda_error_")
_CRASHES = (signal.SIGSEGV, signal.SIGBUS)
_GPU_WORD = re.compile(r"\b(?:gpus?|cuda|cudnn|cublas|nvidia|nvml)(?![a-z:])")
IN_A_ROW = 3  # like failures that cast suspicion, where the message does not name the hardware


class Strike(NamedTuple):
    """One failed attempt that its GPUs may have caused."""

    job: int
    attempt: int
    uuids: Sequence[str]
    symptom: str
    program: str
    time: float
    seconds: float  # how long it ran
    may_restart: bool
    excused: bool = False  # a GPU has been blamed for it
    disproved: bool = False  # the job failed likewise on another GPU
    unexplained: bool = False  # only the same job passing elsewhere can blame the GPU for it

    @property
    def names_hardware(self) -> bool:
        """Whether its message is one that no mistake in a program gives."""
        return bool(_HARDWARE.search(self.symptom))


def symptom_of(result: Status) -> str | None:
    """Return words that like failures share, or None if this one says nothing about the GPU."""
    cause, words = _cause_and_words(result)
    if cause in OWN_CAUSES or cause == "cuda_oom" or _PROGRAM.search(words):
        return None
    if cause in ("cuda_error", "nccl") or _HARDWARE.search(words) or _CUDA_CALL.search(words):
        return words or cause
    # A shell reports its command's signal as 128 more.
    if result.signal in _CRASHES or (result.exit_code or 0) - 128 in _CRASHES:
        return "crash"
    return cause if cause == "stalled" else None


def unexplained_symptom(result: Status) -> str | None:
    """Return words for a failure that gives no cause, or only mentions a GPU."""
    cause, words = _cause_and_words(result)
    if cause == "exception" and _GPU_WORD.search(words) and not _PROGRAM.search(words):
        return words
    if signal.SIGABRT in (result.signal, (result.exit_code or 0) - 128):
        return "abort" if cause in (None, "signal") else None
    return f"exit code {result.exit_code}" if cause is None and result.exit_code else None


def _cause_and_words(result: Status) -> tuple[str | None, str]:
    diagnosis = result.summary.diagnosis
    cause, evidence = (diagnosis.cause, diagnosis.evidence or "") if diagnosis else (None, "")
    return cause, re.sub(r"^\[rank\d+\]: *|0x[0-9a-f]+|\d+", "", evidence.lower().strip())[:160]


def suspect(new: Strike, strikes: Sequence[Strike], doubted: Collection[str]) -> str | None:
    """Return the one GPU on which enough jobs have failed like this. `strikes` holds `new` too.

    `doubted` are the GPUs of which the driver has told something bad.
    """
    alike = [strike for strike in strikes if strike.symptom == new.symptom]
    if any(strike.disproved for strike in alike):
        return None
    open_ = [strike for strike in alike if strike.unexplained or not strike.excused]
    counts = {uuid: sum(uuid in strike.uuids for strike in open_) for uuid in new.uuids}
    if new.names_hardware and len(known := [uuid for uuid in counts if uuid in doubted]) == 1:
        return known[0]
    enough = 2 if new.names_hardware else IN_A_ROW
    found = [uuid for uuid, count in counts.items() if count >= enough]
    return found[0] if len(found) == 1 else None


def is_guilty(
    uuid: str, new: Strike, strikes: Sequence[Strike], sound: Collection[str], gpus: int
) -> bool:
    """Say whether the failures are the suspect's doing, rather than the jobs' own.

    `sound` are the GPUs where the same program works, and `gpus` counts all that jobs may use.
    """
    alike = [strike for strike in strikes if strike.symptom == new.symptom]
    elsewhere = {u for strike in alike if uuid not in strike.uuids for u in strike.uuids}
    if new.names_hardware:
        return not elsewhere or len(elsewhere) + 1 < gpus
    if len(set(sound) - elsewhere - {uuid}) > len(elsewhere):
        return True
    return gpus > 1 and not elsewhere and len({strike.program for strike in alike}) > 1


def is_cleared(
    uuid: str, new: Strike, strikes: Sequence[Strike], sound: Collection[str], gpus: int
) -> bool:
    """Say whether a new failure elsewhere clears the GPU that was blamed for its like."""
    if uuid in new.uuids:
        return False
    earlier = [s for s in strikes if s.symptom == new.symptom and s is not new]
    came_from_it = any(s.job == new.job and s.excused and uuid in s.uuids for s in earlier)
    first_here = not any(set(s.uuids) & set(new.uuids) for s in earlier)
    if came_from_it and first_here and not new.names_hardware:
        return True
    return not is_guilty(uuid, new, strikes, sound, gpus)
