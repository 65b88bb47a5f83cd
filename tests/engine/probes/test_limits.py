"""What we were given inside a container or an allocation."""

import os

import pytest

from gpudeck.common.memory import system_memory
from gpudeck.engine.probes.limits import oom_kills, usable_cpus

G = 1 << 30
V2 = {
    "proc/self/cgroup": "0::/slurm/job/step\n",
    "sys/fs/cgroup/slurm/job/step/memory.max": "max",
    "sys/fs/cgroup/slurm/job/step/memory.events": "oom 3\noom_kill 2\n",
    "sys/fs/cgroup/slurm/job/step/cpu.max": "max 100000",
    "sys/fs/cgroup/slurm/job/memory.max": 8 * G,
    "sys/fs/cgroup/slurm/job/memory.current": 5 * G,
    "sys/fs/cgroup/slurm/job/memory.stat": f"inactive_file {2 * G}\n",
    "sys/fs/cgroup/slurm/job/cpu.max": "250000 100000",
    "sys/fs/cgroup/slurm/memory.max": 32 * G,
}
V1 = {  # as in Docker, where the path is the host's and only the root is mounted
    "proc/self/cgroup": "4:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc\n",
    "sys/fs/cgroup/memory/memory.stat": (
        f"hierarchical_memory_limit {8 * G}\ntotal_inactive_file {2 * G}\n"
    ),
    "sys/fs/cgroup/memory/memory.usage_in_bytes": 5 * G,
    "sys/fs/cgroup/memory/memory.oom_control": "oom_kill_disable 0\noom_kill 2\n",
    "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": 250000,
    "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": 100000,
}


@pytest.mark.parametrize("files", [V1, V2], ids=["v1", "v2"])
def test_the_tightest_cgroup_limit_counts(tmp_path, monkeypatch, files):
    meminfo = f"MemTotal: {64 << 20} kB\nMemAvailable: {60 << 20} kB\n"
    for name, content in {**files, "proc/meminfo": meminfo}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(str(content))
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64))
    memory = system_memory(str(tmp_path))
    assert (memory.total, memory.available, memory.limited) == (8 * G, 5 * G, True)
    assert (usable_cpus(str(tmp_path)), oom_kills(str(tmp_path))) == (3, 2)
