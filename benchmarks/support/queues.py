"""gpudeck, pueue and task-spooler behind one interface, each with one slot and its own state."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil

TOOLS = Path(__file__).parents[2] / ".tools"


class Queue:
    name: str
    environment: dict[str, str]

    def call(self, *command: str, **options) -> str:
        done = subprocess.run(
            command,
            env=self.environment,
            cwd=self.folder,
            capture_output=True,
            text=True,
            **options,
        )
        assert done.returncode == 0, (command, done.stderr)
        return done.stdout

    def add_many(self, lines: list[str]) -> None:
        for line in lines:
            self.add(line)

    def processes(self) -> list[psutil.Process]:
        """Its resident processes, found by the state folder in their environment."""
        found = []
        for process in psutil.process_iter(["environ", "name"]):
            ours = (process.info["environ"] or {}).get("BENCHMARK_STATE") == str(self.folder)
            if ours and process.info["name"] not in ("sh", "bash", "sleep"):
                found.append(process)
        return found


class Gpudeck(Queue):
    name = "gpudeck"

    def __init__(self, folder: Path, program: str = "", **variables: str) -> None:
        self.folder = folder
        self.program = program or str(Path(sys.executable).with_name("gpudeck"))
        self.environment = {
            **os.environ,
            "BENCHMARK_STATE": str(folder),
            "GPUDECK_HOME": str(folder / "state"),
            "GPUDECK_CONFIG": str(folder / "config.yaml"),
            "SHELL": "/bin/sh",
            **(variables or {"GPUDECK_SIMULATE": "1x24G"}),
        }
        self.call(self.program, "daemon", "start")

    def add(self, line: str) -> None:
        self.call(self.program, "run", "--shell", line)

    def add_many(self, lines: list[str]) -> None:
        self.call(self.program, "run", "--each", "-", input="\n".join(lines))

    def close(self) -> None:
        for states in ("queued", "running"):
            self.call(self.program, "cancel", "--state", states)
        subprocess.run([self.program, "wait"], env=self.environment, capture_output=True)
        self.call(self.program, "daemon", "stop")


class Pueue(Queue):
    name = "pueue"
    program = shutil.which("pueue", path=f"{TOOLS}/pueue/bin:{os.environ['PATH']}")

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        own = ("HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_RUNTIME_DIR", "BENCHMARK_STATE")
        self.environment = {**os.environ, **dict.fromkeys(own, str(folder))}
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self.daemon = subprocess.Popen([f"{self.program}d"], env=self.environment, **quiet)
        while subprocess.run([self.program, "status"], env=self.environment, **quiet).returncode:
            assert self.daemon.poll() is None
            time.sleep(0.05)

    def add(self, line: str) -> None:
        self.call(self.program, "add", "--", line)

    def close(self) -> None:
        self.call(self.program, "shutdown")
        self.daemon.wait()


class TaskSpooler(Queue):
    name = "task-spooler"
    program = shutil.which("tsp")

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.environment = {
            **os.environ,
            "BENCHMARK_STATE": str(folder),
            "TMPDIR": str(folder),
            "TS_SOCKET": str(folder / "socket"),
        }

    def add(self, line: str) -> None:
        # Each queued job is a waiting client, so it stops taking them near 1,000: -B says so.
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        command = [self.program, "-B", "sh", "-c", line]
        subprocess.run(command, env=self.environment, cwd=self.folder, **quiet)

    def close(self) -> None:
        self.call(self.program, "-K")
