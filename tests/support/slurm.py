"""A real two-node Slurm on loopback, and a deck that uses it."""

import getpass
import os
import re
import shutil
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.support.decks import RIGS, wait_until, write_settings

COMMANDS = ("sbatch", "squeue", "sinfo", "sacct", "sacctmgr", "scancel", "scontrol")
# It changes nothing until a test adds partitions of different tiers.
PREEMPTION = "PreemptType=preempt/partition_prio\nPreemptMode=REQUEUE"


class Sandbox:
    def __init__(self, folder, accounting, extra):
        self.folder, self._qos = folder, []
        flags = ["--accounting"] if accounting else []
        lines = self.control("up", *flags, SLURM_SANDBOX_EXTRA=extra).splitlines()
        exported = dict(line.removeprefix("export ").split("=", 1) for line in lines)
        self.variables = {k: v.replace("$PATH", os.environ["PATH"]) for k, v in exported.items()}
        self._conf = Path(self.variables["SLURM_CONF"])
        self._usual_conf = self._conf.read_text()

    def control(self, action, *flags, **variables):
        command = [RIGS / "slurm-sandbox", action, self.folder, *flags]
        return subprocess.check_output(command, text=True, env={**os.environ, **variables})

    def call(self, *command):
        program = shutil.which(command[0], path=os.defpath)
        environment = {**os.environ, **self.variables}
        return subprocess.check_output([program, *command[1:]], env=environment, text=True).strip()

    def field(self, slurm_id, name):
        return self.call("squeue", "-h", "-r", "-t", "all", "-j", slurm_id, "-O", f"{name}:")

    def reconfigure(self, *lines):
        """Add these lines to slurm.conf, for this test."""
        self._conf.write_text(self._usual_conf + "".join(f"{line}\n" for line in lines))
        self.call("scontrol", "reconfigure")

    def restart_soon(self, slurm_id):
        """Wait until a job is requeued, and spare it most of the six seconds that Slurm adds."""
        wait_until(lambda: self.field(slurm_id, "RestartCnt") == "1", interval=0.1)
        wait_until(lambda: self.field(slurm_id, "State") != "COMPLETING", interval=0.1)
        time.sleep(1)  # a node refuses a job in the second in which it ended it
        with suppress(subprocess.CalledProcessError):  # it has started by itself
            self.call("scontrol", "update", f"JobId={slurm_id}", "StartTime=now")

    @contextmanager
    def controller_down(self):
        """Stop the controller. Meanwhile, commands give up after one second and not ten."""
        self.control("stop-controller")
        self._conf.write_text(f"{self._usual_conf}MessageTimeout=1\n")
        yield
        self._conf.write_text(self._usual_conf)
        self.control("start-controller")

    def add_qos(self, name, *limits):
        """Give the user a QOS with the likes of `MaxSubmitJobsPerUser=2`, for this test."""
        self.call("sacctmgr", "-i", "add", "qos", name, *limits)
        self._qos.append(name)
        self.call("sacctmgr", "-i", "modify", "user", getpass.getuser(), "set", f"qos+={name}")

    def reset(self):
        """Undo what a test did. Its ended jobs stay in `squeue --states=all` and in sacct."""
        self.control("start-controller")
        self.call("scancel", f"--user={getpass.getuser()}")
        for node in self.call("sinfo", "-h", "-N", "-t", "down,drain", "-o", "%N").split():
            self.call("scontrol", "update", f"NodeName={node}", "State=RESUME")
        wait_until(lambda: not self.call("squeue", "-h"), interval=0.1)
        while self._qos:
            self.call("sacctmgr", "-i", "delete", "qos", self._qos.pop())
        # Slurm 22.05 may keep the GPU of a job that ran through a restart of the controller.
        leaked = re.search(r"fake:[1-9]", self.call("sinfo", "-h", "-N", "-O", "GresUsed:80"))
        if leaked or self._conf.read_text() != self._usual_conf:
            self.reconfigure()
        states = ("sinfo", "-h", "-N", "-o", "%t")
        wait_until(lambda: set(self.call(*states).split()) == {"idle"}, interval=0.1)


@contextmanager
def sandbox(accounting=False, extra=""):
    """A cluster of its own, with `extra` added to its slurm.conf."""
    with tempfile.TemporaryDirectory(prefix="slurm-", dir="/tmp") as folder:
        os.chmod(folder, 0o755)
        cluster = Sandbox(folder, accounting, extra)
        try:
            yield cluster
        finally:
            cluster.control("down")


def sbatch(cluster, command, *options):
    """Submit a plain job, and return its id."""
    return cluster.call("sbatch", "--parsable", *options, "--wrap", command)


def count_calls(folder):
    """Stand-ins that note each call and pass it on. Put `folder` first on the PATH."""
    folder.mkdir()
    for name in COMMANDS:
        real = shutil.which(name, path=os.defpath)
        hook = f'[ ! -e "$0.hook" ] || {{ real={real}; . "$0.hook"; }}'
        (folder / name).write_text(
            f'#!/bin/sh\necho "{name} $*" >> {folder}/calls\n{hook}\nexec {real} "$@"\n'
        )
        (folder / name).chmod(0o755)
    (folder / "calls").touch()


@pytest.fixture(scope="session")
def slurm_cluster():
    """The one cluster that all tests share, with accounting."""
    path = f"{os.environ['PATH']}:/usr/sbin"
    daemons = "slurmctld", "slurmd", "munged", "slurmdbd", "mariadbd"
    if not all(shutil.which(name, path=path) for name in daemons):
        pytest.skip("Slurm is not installed (Debian: slurm-wlm, munge, slurmdbd, mariadb-server)")
    # The workers' clusters share this machine, where a job's processes are known by its id.
    first = 1000 + 2000 * int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    with sandbox(accounting=True, extra=f"{PREEMPTION}\nFirstJobId={first}") as cluster:
        yield cluster


@pytest.fixture
def slurm(slurm_cluster, own_environment, tmp_path_factory, monkeypatch):
    """Ask for it before `deck`. The deck's path has a space and a `%`, as users' may."""
    shims = tmp_path_factory.mktemp("slurm") / "bin"
    count_calls(shims)
    for name, value in slurm_cluster.variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("PATH", f"{shims}:{os.environ['PATH']}")
    monkeypatch.setenv("GPUDECK_HOME", f"{os.environ['GPUDECK_HOME']} 100%j")

    def configure(**target):
        write_settings(
            target="cluster", targets={"cluster": {"type": "slurm", "poll": 1, **target}}
        )

    def calls(name):
        lines = Path(shims, "calls").read_text().split("\n")
        return [line for line in lines if line.startswith(name) and "--test-only" not in line]

    configure()
    slurm_cluster.configure, slurm_cluster.calls, slurm_cluster.shims = configure, calls, shims
    yield slurm_cluster
    slurm_cluster.reset()
