"""Collects the errors in a log, and picks the one that caused the others."""

from __future__ import annotations

import re
from typing import NamedTuple

from gpudeck.engine.readers.failures.causes import Weight, sign_in
from gpudeck.engine.readers.metrics.source_metrics import Line
from gpudeck.engine.readers.text import holds_any

# Every sign that counts outside an exception holds one of these, which spares most lines the rest.
_ERROR_WORDS = (
    *("error", "exception", "traceback", "fatal", "memory", "oom ", "alloc", "kill", "signal"),
    *("received", "cancelled", "limit", "space left", "quota", "interrupt", "assert", "_status_"),
    *("nccl", "watchdog", "fault", "abort", "terminat", "illegal", "not found", "no such"),
    *("no module", "can't open", "return code", "stopping", "override", "unrecognized"),
    *("missing ", "invalid value", "unexpected extra", "preempt"),
)
RANK = re.compile(r"(?:\[(?:rank|default)\d+\]: ?|\d{1,3}: |\(\w+ pid=\d+\) )+")
_EXCEPTION = re.compile(
    r"(?:\w+\.){0,12}(?:[A-Z_]\w{0,80})?(?:Error|Exception|Interrupt)(?::(?: |$)|$)"
)
_ANY_EXCEPTION = re.compile(r"(?:\w+\.){0,12}[A-Z]\w{0,80}(?:: |$)")
_HARMLESS = re.compile(r"warn|retry|\bskip|fall(?:ing)? ?back|reducing|ignor|\binfo\b|\bif you\b")
_CALLS_ITSELF_AN_ERROR = re.compile(r"(?:^|[\s\[:])(?:error|fatal|critical)(?:[:\]]| - )")
CHAIN = ("during handling of the above exception", "the above exception was the direct cause")
_NOT_FATAL = ("exception ignored", "--- logging error ---")
# The Hub answers 401 for a repository that does not exist, and a missing file raises on the way.
_VAGUE = ("exception", "missing_file")
_MOST_FINDINGS = 64
_STEPS_TO_RECOVER = 3  # other ranks may log a step or two after one has failed
# After so many lines of ordinary output, a new error is no consequence of an old one. It takes
# more where the old one is another process's or a stop from outside, as the rest may work on.
_LINES_TO_MOVE_ON = 20
_LINES_TO_OUTLIVE = 100
_AFTERMATH = (" ", "\t", "frame #", "wandb:")  # how lines start that a dying process prints


class Finding(NamedTuple):
    """One error in a log, and the cause that it points to."""

    cause: str
    weight: Weight
    line: Line
    rank: str = ""  # the label of its process, if that is one of several
    output: int = 0  # the ordinary lines that had been counted before it


class LogErrors:
    """Keeps the errors since a run last made progress, from the lines of its log."""

    def __init__(self) -> None:
        self._findings: list[Finding] = []
        self._in_traceback = False
        self._message_follows = False
        self._chained = False
        self._ignoring = False
        self._steps_since = 0
        self._output = self._count_until = 0  # ordinary lines, which matter only after an error
        self.count = 0  # of all the errors so far

    @property
    def pending(self) -> bool:
        """Whether there are errors that the run has not survived."""
        return bool(self._findings)

    @property
    def unfinished(self) -> bool:
        """Whether the next line may be part of an error, whatever it says."""
        return self._in_traceback or self._message_follows

    @property
    def counting(self) -> bool:
        """Whether each ordinary line still adds to the evidence that the run has moved on."""
        return self._output < self._count_until

    def see(self, line: Line, lowered: str) -> bool:
        """Take a line. Return True if it is part of an error, and so reports no metric."""
        if self._message_follows:
            self._finish_message(line.text)
        if not self._in_traceback and not holds_any(lowered, _ERROR_WORDS):
            if self._output < self._count_until:
                label = RANK.match(lowered)
                self._output += not lowered.startswith(_AFTERMATH, label.end() if label else 0)
            return False
        rank = RANK.match(lowered)
        start = rank.end() if rank else 0
        text = line.text[start : start + 2000]
        bare = lowered[start : start + 2000].strip()
        if "traceback (most recent call last)" in bare:
            self._in_traceback = True
            return True
        if bare.startswith(CHAIN):
            self._chained = True
            return True
        if bare.startswith(_NOT_FATAL):
            self._ignoring = True
            return True
        indented = text[:1] in " \t│╭╰"
        raised = bool(_EXCEPTION.match(text.strip()))
        if self._in_traceback and not raised:
            if indented:
                return True
            raised = bool(_ANY_EXCEPTION.match(text))
        self._in_traceback = False
        if raised and self._ignoring:
            self._ignoring = self._chained = False
            return True
        return self._classify(
            Line(text.strip(), line.offset), bare, raised, lowered[:start].strip()
        )

    def _classify(self, line: Line, bare: str, raised: bool, rank: str) -> bool:
        sign = sign_in(bare, raised=raised)
        if sign and (raised or sign.weight in (Weight.VERDICT, Weight.KILLED)):
            finding = Finding(sign.cause, sign.weight, line, rank)
        elif raised:
            finding = Finding("exception", Weight.ERROR, line, rank)
        elif _HARMLESS.search(bare) and not (sign and sign.cause == "bad_arguments"):
            return False
        elif sign:
            finding = Finding(sign.cause, sign.weight, line, rank)
        else:
            if _CALLS_ITSELF_AN_ERROR.search(bare):
                sign = sign_in(bare, raised=True)
                self._add(Finding(sign.cause if sign else "exception", Weight.HINT, line))
            return False
        if raised and self._chained and self._findings:
            finding = _end_of_chain(self._findings.pop(), finding)
        elif finding.weight >= Weight.ERROR:
            self._forget_what_is_behind(finding)
        self._chained &= not raised
        self._add(finding)
        self._message_follows = finding.weight == Weight.ERROR and finding.line.text.endswith(":")
        return True

    def _finish_message(self, text: str) -> None:
        """Append a message that begins on the line after its exception's name."""
        if text := RANK.sub("", text[:500], 1).strip():
            self._message_follows = False
            if self._findings and any(map(str.isalpha, text)):
                last = self._findings[-1]
                line = last.line._replace(text=f"{last.line.text} {text}")
                self._findings[-1] = last._replace(line=line)

    def _forget_what_is_behind(self, new: Finding) -> None:
        """Drop the errors of an earlier run in the same log, and those that this run survived."""
        kept: list[Finding] = []
        relaunched = False
        for old in reversed(self._findings):
            relaunched |= old.weight == Weight.SUMMARY
            is_own = old.rank == new.rank and old.weight not in (Weight.KILLED, Weight.VERDICT)
            needed = _LINES_TO_MOVE_ON if is_own or relaunched else _LINES_TO_OUTLIVE
            if self._output - old.output < needed:
                kept.append(old)
        self._findings = kept[::-1]

    def _add(self, finding: Finding) -> None:
        self._steps_since, self.count = 0, self.count + 1
        self._findings.append(finding._replace(output=self._output))
        if finding.weight != Weight.HINT:
            self._count_until = self._output + _LINES_TO_OUTLIVE
        if len(self._findings) > _MOST_FINDINGS:
            # Of each weight only the first few and the last few can ever be picked.
            groups = [[f for f in self._findings if f.weight == weight] for weight in Weight]
            kept = {id(f) for group in groups for f in (*group[:3], *group[-3:])}
            self._findings = [f for f in self._findings if id(f) in kept]

    def run_moved(self) -> None:
        """Count a step, and forget the errors that the run has survived by a few steps."""
        self._steps_since += 1
        if self._steps_since == _STEPS_TO_RECOVER:
            self._findings.clear()
            self._count_until = 0
            self._ignoring = self._chained = False

    def root(self) -> Finding | None:
        """Return the error that best explains the others."""
        if not self._findings:
            return None
        findings = self._findings
        # What the processes raise as they are being stopped is not why they were.
        for index, finding in enumerate(findings):
            if finding.weight == Weight.KILLED:
                later = [f for f in findings[index + 1 :] if f.weight == Weight.VERDICT]
                findings = [*findings[: index + 1], *later]
                break
        weight = max(finding.weight for finding in findings)
        heaviest = [finding for finding in findings if finding.weight == weight]
        if weight == Weight.ERROR:
            # Of several processes, the first to fail took the rest down. A single process
            # survived every error but its last.
            return next((finding for finding in heaviest if finding.rank), heaviest[-1])
        if weight == Weight.HINT:
            return next((f for f in reversed(heaviest) if f.cause != "exception"), heaviest[-1])
        if heaviest[0].cause == "cuda_oom":  # DataParallel's wrapper comes before the real message
            return next((f for f in heaviest if "ried to allocate" in f.line.text), heaviest[0])
        return heaviest[0]


def _end_of_chain(earlier: Finding, later: Finding) -> Finding:
    """Return whichever says more: an exception, or the one raised while handling it."""
    if later.weight == Weight.KILLED or earlier.cause == "exception":
        return later if later.weight > Weight.SUMMARY else earlier
    if earlier.weight > later.weight:
        return earlier
    return earlier if later.cause in _VAGUE and earlier.cause != later.cause else later
