"""Tells when a job that is in Slurm would have to be submitted differently.

A job whose checksum changes is withdrawn, and loses its place in the queue. Waiting jobs have it
stored, so the text that is summed must never change, even where the flags that we send do.
"""

from __future__ import annotations

import math
import shlex
import zlib

from gpudeck.engine.jobs.record import Record
from gpudeck.engine.model.draft import Dependency
from gpudeck.engine.model.options import JobOptions
from gpudeck.engine.model.time_limits import for_sbatch
from gpudeck.engine.settings.targets import SlurmConfig


def submission_digest(record: Record, config: SlurmConfig) -> str:
    """Return a checksum of all that decides how a job is submitted."""
    spec = record.spec
    facts: tuple[object, ...]
    facts = spec.options.target, _request(spec.options, config), spec.needs, spec.submitter
    if script := spec.script:
        facts += script.path, script.job_name, script.folder, spec.options.cwd
    if spec.options.pack:
        facts = facts, spec.options.pack
    text = ascii(facts).replace(f"{Dependency.__name__}(", "Need(")
    return f"{zlib.crc32(text.encode()):08x}"


def _request(options: JobOptions, config: SlurmConfig) -> list[str]:
    count = options.gpus or 0
    named = {
        "nodes": options.nodes,
        "ntasks-per-node": 1,
        "partition": options.partition or config.partition,
        "account": config.account,
        "qos": config.qos,
        "constraint": config.constraint,
        "cpus-per-task": options.cpus,
        "mem": options.memory and f"{math.ceil(options.memory / 2**20)}M",
        "time": for_sbatch(options.time) or for_sbatch(config.time),
    }
    if count and config.gres != "none":
        kind = f"{options.gpu_type.strip('*')}:" if options.gpu_type else ""
        count *= options.nodes if config.gres == "gpus" else 1
        named[config.gres] = f"{'gpu:' if config.gres == 'gres' else ''}{kind}{count}"
    words = [f"--{name}={value}" for name, value in named.items() if value]
    for text in (*config.sbatch, *options.sbatch):
        try:
            words += shlex.split(text if text.startswith("-") else f"--{text}")
        except ValueError:
            words.append(text)
    return words
