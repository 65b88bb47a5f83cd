"""Tells from the words of one of Slurm's errors whether trying again can help."""

from __future__ import annotations

import re

# Slurm's own words, from 20.11 to 25.11. A site's filter may say anything before them.
_UNREACHABLE = re.compile(
    r"Socket timed out|Unable to contact slurm controller|Zero Bytes were transmitted"
    r"|Connection (refused|reset|timed out)|Transport endpoint is not connected"
    r"|Resource temporarily unavailable|in standby mode|Protocol authentication error"
    r"|Communication (connection|shutdown) failure|Message (send|receive) failure"
    r"|Rate limit exceeded|Unexpected (message received|missing socket)"
)
_FULL = re.compile(r"MaxSubmit|GrpSubmit")
_TURNED_AWAY = re.compile(
    r"Rate limit exceeded|in standby mode|System submissions disabled|Unable to create job record"
    r"|cannot run sbatch|configuration (source|file)"
)
_FINAL = re.compile(
    r"[Ii]nvalid(?! (authentication|job credential|user|group))|specification|nrecognized option"
    r"|is ambiguous|requires an argument|mutually exclusive|must be|too long|dependency problem"
    r"|[Pp]ermission denied|Access denied|not permitted|than permitted|Unspecified error"
    r"|node configuration is not available|not in this partition|No partition specified"
    r"|Memory required by task|violates accounting/QOS policy|not supported|unsupported"
    r"|presently disabled|Circular job dependency|does not look like a batch script"
    r"|DOS line breaks|already (complet|started|finished)|no longer pending|Job is not "
)
_FROM_CONTROLLER = re.compile(r"submission failed|allocation failure")


def is_full(message: str) -> bool:
    """Say whether the user has as many jobs queued as a QoS or an account allows."""
    return bool(_FULL.search(message))


def did_nothing(message: str) -> bool:
    """Say whether an error that may pass is known to have left no job behind."""
    return is_full(message) or bool(_TURNED_AWAY.search(message))


def is_final(message: str) -> bool:
    """Say whether the same request is known to fail again. Any other error may pass."""
    verdict = message.rpartition("; ")[2] if is_from_controller(message) else message
    return not is_full(message) and bool(_FINAL.search(verdict))


def is_from_controller(message: str) -> bool:
    """Say whether sbatch got as far as asking the controller."""
    return bool(_FROM_CONTROLLER.search(message))


def lacks_accounting(message: str) -> bool:
    """Say whether sacct has failed because the site keeps no accounts."""
    return "accounting storage is disabled" in message


def is_unreachable(stderr: str) -> bool:
    """Say whether a command's last words are that it had no proper answer from the controller."""
    return bool(_UNREACHABLE.search(stderr.strip().rpartition("\n")[2]))
