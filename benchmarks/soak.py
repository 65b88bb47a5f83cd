"""10,000 mixed jobs on 8 simulated GPUs and a real Slurm, with the console open and random cancels.

The daemon is killed at random in the first half, and one GPU goes bad in it. One daemon then serves
the whole second half, which is where growth would show.
"""

import os
import random
import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.support.job_mix import Mix
from benchmarks.support.probe import Probe
from benchmarks.support.scratch import scratch_deck
from benchmarks.table import Row
from gpudeck import Deck, UserError
from gpudeck.engine import wake
from tests.support.decks import GPUDECK
from tests.support.slurm import Sandbox, sandbox

JOBS = 10_000
BACKLOG = 100  # more are queued whenever fewer than this are unfinished
SWEEPS_EVERY = 500  # jobs between one search and one pack, and the next
SWEEP = 16
PATIENCE = 120  # seconds in which some job must end
FLAT = 0.1  # the most that memory may grow over the second half
SETTINGS = {"target": "local", "targets": {"cluster": {"type": "slurm", "poll": 1}}}


class Held(NamedTuple):
    memory: int
    files: int

    @classmethod
    def by(cls, process: psutil.Process) -> "Held":
        return cls(process.memory_info().rss, process.num_fds())


class Outcome(NamedTuple):
    faults: list[str]
    kills: int
    cancels: int
    seconds: float
    held: dict[str, list[Held]]  # over the second half


def soak(count: int, cluster: Sandbox, seed: int = 0) -> Outcome:
    chance, start, kills = random.Random(seed), time.monotonic(), 0
    held: dict[str, list[Held]] = {"daemon": [], "launcher": [], "console": []}
    with (
        scratch_deck(SETTINGS, GPUDECK_SIMULATE="8x24GiB", **cluster.variables) as (deck, folder),
        Probe(GPUDECK, (200, 50)) as console,
    ):
        mix, ended, ended_at, sweeps = Mix(deck, folder, seed), 0, start, 0
        while (unfinished := deck.rows(state="queued,running")) or len(mix.kinds) < count:
            if (now := len(mix.kinds) - len(unfinished)) > ended:
                ended, ended_at = now, time.monotonic()
            elif time.monotonic() - ended_at > PATIENCE:
                raise TimeoutError(f"The queue is stuck: {unfinished[:5]}")
            if len(unfinished) < BACKLOG and len(mix.kinds) < count:
                if len(mix.kinds) >= sweeps * SWEEPS_EVERY:
                    mix.add_search(SWEEP)
                    mix.add_pack(SWEEP)
                    sweeps += 1
                mix.add(min(BACKLOG, count - len(mix.kinds)))
            if ended >= count / 4:
                mix.spoil_a_gpu()
            if unfinished and chance.random() < 0.5:
                running = [row for row in unfinished if row.state == "running"]
                victim = chance.choice(chance.choice([running or unfinished, unfinished]))
                with suppress(UserError):  # it has just ended
                    mix.cancelled.update(job.id for job in deck.cancel(victim))
            if daemon := wake.running_daemon(deck.folder):
                if ended >= count / 2:
                    _sample(held, daemon.pid, console)
                elif chance.random() < 0.25:
                    daemon.send(signal.SIGKILL)
                    kills += 1
            console.press(chance.choice(["j", "k", "g", "g", "G", "\t"]))
            console.bytes_during(chance.uniform(0.1, 0.5))
        console.press("?")
        console.seconds_until("Zoom the panel")  # it still answers
        faults = [*mix.faults(), *_leftovers(deck, folder)]
    return Outcome(faults, kills, len(mix.cancelled), time.monotonic() - start, held)


def _sample(held: dict[str, list[Held]], pid: int, console: Probe) -> None:
    with suppress(psutil.NoSuchProcess):  # the last one to be killed
        daemon = psutil.Process(pid)
        for launcher in (child for child in daemon.children() if child.name() == "gpudeck-launch"):
            for samples, process in zip(
                held.values(), (daemon, launcher, console.process), strict=True
            ):
                samples.append(Held.by(process))


def _leftovers(deck: Deck, folder: Path) -> list[str]:
    found = [
        f"process {process.pid} outlived its job"
        for process in psutil.process_iter(["cwd"])
        if process.info["cwd"] == os.path.realpath(folder)
    ]
    log = Path(deck.folder.daemon_log).read_text()
    return found + [f"the daemon's log holds a traceback:\n{log}"] * ("Traceback" in log)


def measure() -> list[Row]:
    with sandbox() as cluster:
        outcome = soak(JOBS, cluster)
    what = f"{JOBS:,} jobs, {outcome.kills} daemon kills, {outcome.cancels} cancels"
    found = "; ".join(outcome.faults[:5]) or f"None lost or run twice, in {outcome.seconds:.0f} s"
    rows = [Row(what, found, "", "None", not outcome.faults)]
    for name, samples in outcome.held.items():
        # The least of a tenth of the samples, as a pass holds some things for a moment.
        tenth = len(samples) // 10
        first, last = (
            Held(*map(min, *part)) for part in (samples[tenth : 2 * tenth], samples[-tenth:])
        )
        memory = f"{first.memory / 1e6:.1f} to {last.memory / 1e6:.1f} MB"
        flat = last.memory <= first.memory * (1 + FLAT) and last.files <= first.files
        figure = f"{memory}, {first.files} to {last.files} open files"
        rows.append(
            Row(f"The {name}, over the second half", figure, "", f"Within {FLAT:.0%}", flat)
        )
    return rows
