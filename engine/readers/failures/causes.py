"""Lists the messages by which each cause of failure is known."""

from __future__ import annotations

import re
from enum import IntEnum
from typing import NamedTuple


class Weight(IntEnum):
    """How far a message explains a failure. The heaviest in a log is its diagnosis."""

    SUMMARY = 1  # a launcher says that a worker died
    HINT = 2  # a line that calls itself an error
    FOLLOW_ON = 3  # what the other ranks say once one has gone
    KILLED = 4  # a process was stopped from outside
    ERROR = 5
    RESOURCE = 6  # whatever else goes wrong after this is its consequence
    VERDICT = 7  # the scheduler or the kernel says why it ended the job


class Sign(NamedTuple):
    """A pattern that points to a cause of failure."""

    cause: str
    weight: Weight
    pattern: re.Pattern[str]
    alone: bool  # it counts outside an exception too


def _raised(cause: str, weight: Weight, pattern: str) -> Sign:
    """Make a sign that counts only in the message of an exception."""
    return Sign(cause, weight, re.compile(pattern), alone=False)


def _anywhere(cause: str, weight: Weight, pattern: str) -> Sign:
    """Make a sign that counts on any line."""
    return Sign(cause, weight, re.compile(pattern), alone=True)


# Matched against the line in lower case. The first that fits decides.
SIGNS = (
    _anywhere(
        "time_limit",
        Weight.VERDICT,
        r"due to time limit|job killed: walltime|term_runlimit",
    ),
    _anywhere(
        "preempted",
        Weight.VERDICT,
        r"cancelled at \S+ due to preemption|term_preempt",
    ),
    _anywhere(
        "host_oom",
        Weight.VERDICT,
        r"detected \d+ oom[-_]kill|exceeded (?:job |virtual )?memory limit|oomkilled"
        r"|out of memory: kill"
        r"|task \d+: out of memory|term_memlimit",
    ),
    _anywhere(
        "signal",
        Weight.KILLED,
        r"\*\*\* (?:job|step) \S+ on \S+ cancelled at|main process received sig"
        r"|received (?:signals\.sig\w+|\d+) death signal|^keyboardinterrupt|signalexception: "
        r"|detected keyboardinterrupt",
    ),
    _anywhere(
        "host_oom",
        Weight.RESOURCE,
        r"defaultcpuallocator: (?:can't allocate|not enough) memory|std::bad_alloc"
        r"|node (?:was )?running low on memory|insufficient shared memory",
    ),
    _anywhere(
        "cuda_oom",
        Weight.RESOURCE,
        r"(?:cuda|hip) out of memory|(?:cuda|hip) (?:error|failure)[: \d']*out of memory"
        r"|cuda_error_out_of_memory|cudaerrormemoryallocation|cu(?:blas|dnn)_status_alloc_failed"
        r"|oom when allocating|resource_exhausted: out of memory",
    ),
    _raised(
        "cuda_oom",
        Weight.RESOURCE,
        r"^(?:torch\.(?:cuda\.)?)?outofmemoryerror|no available memory for the cache blocks"
        r"|free memory on device .{0,80} is less than",
    ),
    _raised(
        "host_oom",
        Weight.RESOURCE,
        r"^[\w.]*memoryerror|cannot allocate memory",
    ),
    _anywhere(
        "disk_full",
        Weight.RESOURCE,
        r"no space left on device|disk quota exceeded",
    ),
    _raised(
        "disk_full",
        Weight.RESOURCE,
        r"pytorchstreamwriter failed writing|unexpected pos \d+ vs \d+"
        r"|not enough (?:free )?disk space",
    ),
    _raised(
        "port_in_use",
        Weight.ERROR,
        r"address already in use|eaddrinuse",
    ),
    _anywhere(
        "cuda_error",
        Weight.RESOURCE,
        r"cuda error: |device-side assert|illegal memory access|uncorrectable ecc"
        r"|cu(?:blas|dnn)_status_(?!success)",
    ),
    _raised(
        "cuda_error",
        Weight.ERROR,
        r"no cuda gpus are available|found no nvidia driver|not compiled with cuda"
        r"|nvidia driver on your system is too old|cuda (?:driver|unknown error)"
        r"|invalid device ordinal|cudnn error",
    ),
    _anywhere(
        "nccl",
        Weight.FOLLOW_ON,
        r"watchdog caught collective"
        r"|nccl (?:error|watchdog thread terminated|communicator was aborted)"
        r"|nccl(?:system|internal|remote|unhandledcuda)error|ncclinvalidusage",
    ),
    _raised(
        "nccl",
        Weight.FOLLOW_ON,
        r"dist(?:backend|network|store)error"
        r"|gloo.{0,200}(?:connection (?:closed|reset)|timed out)|connection closed by peer"
        r"|rendezvous\w+error|\bnccl\b",
    ),
    _raised(
        "diverged",
        Weight.ERROR,
        r"\bloss (?:is|became|was|=) ?(?:nan|inf\b|not finite)"
        r"|\b(?:nan|non-finite) (?:in (?:the )?(?:local forward )?)?loss"
        r"|loss scale already at minimum|minimum loss scale reached|returned nan values"
        r"|gradients.{0,40} is non-finite|\bdiverged\b",
    ),
    _anywhere(
        "diverged",
        Weight.ERROR,
        r"^loss is (?:nan|inf), stopping|invalid loss, terminating training",
    ),
    _anywhere(
        "missing_module",
        Weight.ERROR,
        r"python[\d.]*: no module named |error while finding module specification"
        r"|error while loading shared libraries",
    ),
    _raised(
        "missing_module",
        Weight.ERROR,
        r"^(?:modulenotfound|import|[\w.]*packagenotfound)error|no module named ",
    ),
    _raised(
        "auth",
        Weight.ERROR,
        r"gatedrepoerror|gated repo|\b40[13] (?:client error|forbidden|unauthorized)"
        r"|http error 40[13]|error code: 401"
        r"|invalid (?:user token|credentials|username or password|api key)"
        r"|api[_ ]key (?:not|must be) |no api key configured|localtokennotfound"
        r"|authenticationerror|nocredentialserror|accessdenied|^permissionerror|not logged in",
    ),
    _anywhere(
        "bad_arguments",
        Weight.ERROR,
        r": error: (?:unrecognized arguments|the following arguments|argument |ambiguous option"
        r"|one of the arguments|no such option)"
        r"|^(?:│ |error: )(?:no such (?:option|command)|missing (?:option|argument)"
        r"|invalid value for|got unexpected extra)"
        r"|^error: could not consume arg|^could not override '|flags parsing error"
        r"|^(?:│ )?unrecognized (?:options|arguments)",
    ),
    _raised(
        "bad_arguments",
        Weight.ERROR,
        r"remaining_argv: |arguments are not used by the hfargumentparser"
        r"|some keys are not used by the hfargumentparser"
        r"|(?:arguments|config)\.__init__\(\) got an unexpected keyword"
        r"|configcompositionexception|overrideparseexception|(?<!invalid)argumenterror: "
        r"|unrecognizedflagerror",
    ),
    _anywhere(
        "missing_file",
        Weight.ERROR,
        r"can't open file '|: command not found$"
        r"|^(?:/\S+/)?(?:ba|da|z)?sh: .{0,300}: (?:not found|no such file or directory)$"
        r"|: line \d+: .{0,300}: no such file or directory$",
    ),
    _raised(
        "missing_file",
        Weight.ERROR,
        r"^[\w.]*(?:file|repository|entry|dataset|revision)notfounderror"
        r"|no such file or directory|is not a local folder and is not a valid"
        r"|does not appear to have a file named|no file named |can't find a valid checkpoint"
        r"|repo id must be in the form",
    ),
    _raised(
        "signal",
        Weight.KILLED,
        r"dataloader worker \(pid.{0,40} is killed by signal",
    ),
    _raised(
        "exception",
        Weight.FOLLOW_ON,
        r"dataloader worker \(pid.{0,60} exited unexpectedly"
        r"|^(?:brokenpipe|connectionreset|eof)error",
    ),
    _anywhere(
        "signal",
        Weight.FOLLOW_ON,
        r"^fatal python error: (?:segm|abort|bus|illegal)"
        r"|` is detected by the operating system|\*\*\* sig[a-z]+ (?:\(@\w+\) )?received "
        r"|(?:^|\d )(?:segmentation fault|bus error|illegal instruction|aborted"
        r"|killed|terminated)(?: \(core dumped\)|$| {2})",
    ),
    _anywhere(
        "signal",
        Weight.HINT,
        r"signal \d+ \(sig(?!term)\w+\) received by pid|exits with return code = -\d"
        r"|(?:terminated with signal|died with <signals\.) ?sig",
    ),
    _raised(
        "exception",
        Weight.SUMMARY,
        r"childfailederror|calledprocesserror|processraisedexception|processexitedexception",
    ),
    _anywhere(
        "exception",
        Weight.SUMMARY,
        r"exits with return code = [1-9]|srun: error: .{0,80}exited with exit code",
    ),
)


def sign_in(lowered: str, *, raised: bool) -> Sign | None:
    """Return the first sign that fits a line. `raised` says that the line is an exception's."""
    return next((s for s in SIGNS if (raised or s.alone) and s.pattern.search(lowered)), None)
