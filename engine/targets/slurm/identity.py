"""Tells which cluster a shell's Slurm commands reach, as several clusters may share a home."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Mapping
from contextlib import suppress

from gpudeck.common.files import write_atomic
from gpudeck.engine.home import DeckFolder
from gpudeck.engine.jobs.folder import read_json
from gpudeck.engine.targets.slurm.client import SlurmError, call, client_variables

ASK_AGAIN = 20.0  # seconds, after Slurm has not answered
# Many sites keep the name `cluster`, so the first controller counts too.
_NAMES = r"(?m)^ClusterName *= *(\S+)", r"(?m)^SlurmctldHost\[0\] *= *([^\s(]+)"


def cluster_name(deck: DeckFolder, environment: Mapping[str, str]) -> str | None:
    """Return the cluster's name, or None if Slurm does not say. It is asked once for a host."""
    path, variables = deck.runtime("cluster-name.json"), client_variables(environment)
    key = [variables.get(name) for name in ("SLURM_CONF", "SLURM_CONF_SERVER")]
    known_key, name, asked_at = read_json(path) or (None, None, 0)
    if known_key == key and (name or time.time() < asked_at + ASK_AGAIN):
        return str(name) if name else None
    try:
        config = call(["scontrol", "show", "config"], variables, timeout=5)
    except SlurmError:
        config = ""
    name = "@".join(found[1] for pattern in _NAMES if (found := re.search(pattern, config)))
    with suppress(OSError):
        write_atomic(path, json.dumps([key, name, time.time()]))
    return name or None
