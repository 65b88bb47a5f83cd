import sys

import pytest

from tests.support.decks import wait_until

pytestmark = pytest.mark.slow
BURN = "import time\nkept = b'x' * (300 << 20)\nwhile time.process_time() < 3: pass"


def test_jobs_under_srun_and_plain_jobs_are_sized_from_slurms_accounts(slurm, deck, tmp_path):
    (tmp_path / "burn.py").write_text(BURN)
    command = f"srun {sys.executable} burn.py"
    own = deck.run(command, name="own", gpus=0, cpus=4, memory="2G", time="1h")
    asked = ("--parsable", "-J", "plain", "-c", "4", "--mem=2G", "-t", "60")
    plain = slurm.call("sbatch", *asked, "--wrap", command).strip()
    deck.wait([own, f"slurm:{plain}"], timeout=120)

    def sized():
        deck._listing.accounts._asked.clear()
        advice = {each.name: each for each in deck.digest("1h").advice if each.cpus}
        return advice if {"own", "plain"} <= advice.keys() else None

    advice = wait_until(sized, interval=1)
    for name in ("own", "plain"):
        assert advice[name][2:5] == (300, 512 << 20, 1)
    job = deck.job(own)
    assert 2.5 < job.usage.cpu_cores * (job.ended_at - job.started_at) < 6
