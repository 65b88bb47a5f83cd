import subprocess
import sys

from gpudeck.backends.protocol.paths import LAUNCHER


def test_a_backend_launches_where_gpudeck_is_not_installed(tmp_path):
    (tmp_path / "json.py").write_text("raise SystemExit('shadowed')")
    command = [sys.executable, "-S", LAUNCHER, "export", '{"model": "m", "output": "o"}']
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, "This export job needs" in done.stderr) == (2, True), done.stderr
