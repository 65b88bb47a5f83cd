import os
import pwd
import subprocess
import sys

import psutil

from gpudeck.engine.probes import processes
from tests.support.decks import wait_until


def test_a_process_is_described_until_it_has_ended():
    command = [sys.executable, "-c", "print(flush=True); input()", "two words"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env={**os.environ, "A": "b=c"}, **pipes) as child:
        child.stdout.readline()
        pid = child.pid
        assert processes.command_of(pid) == command
        assert (processes.variable_of(pid, "A"), processes.variable_of(pid, "a")) == ("b=c", None)
        assert processes.user_of(pid) == pwd.getpwuid(os.getuid()).pw_name
        assert processes.has_memory(pid)
        child.communicate(b"\n")
    assert (processes.command_of(pid), processes.bytes_moved(pid)) == ([], 0)
    assert processes.user_of(pid) is processes.variable_of(pid, "A") is None
    assert not processes.has_memory(pid)


def test_run_ls_and_status_load_neither_psutil_nor_protobuf(deck):
    for words in (["run", "true"], ["ls"], ["status"]):
        command = [sys.executable, "-X", "importtime", "-m", "gpudeck", *words]
        imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        assert "gpudeck" in imports and "psutil" not in imports and "protobuf" not in imports


def test_supervisors_inherit_psutil_from_the_launcher(deck):
    job = deck.run("sleep 60")
    supervisor = psutil.Process(wait_until(lambda: deck.job(job.id).pid)).parent()
    launcher = supervisor.parent()
    assert launcher.name() == "gpudeck-launch"
    assert any("psutil" in mapped.path for mapped in launcher.memory_maps())
