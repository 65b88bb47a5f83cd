import pytest

from gpudeck.engine.targets.slurm.plain.output_files import first_node, output_file
from gpudeck.engine.targets.slurm.queries import SlurmJob

TASK = SlurmJob(
    "12_13", "RUNNING", number=40, name="x", cwd="/w%j", nodes="g[07-09],h1", restarts=2
)


@pytest.mark.parametrize(
    ("pattern", "name"),
    [
        ("", "slurm-12_13.out"),
        ("/w%j/slurm-40.out", "slurm-12_13.out"),  # as squeue gives the default before 24.05
        ("/w%j/%x/%A_%3a.100%%.%j", "x/12_013.100%.40"),
        ("%b-%r-%J-%s-%n-%t-%N-%q", "3-2-40-batch-0-0-g07-%q"),
        ("%99j", "0000000040"),
        ("a\\%j", "a%j"),
    ],
)
def test_a_pattern_is_filled_in_as_slurm_does(pattern, name):
    assert output_file(TASK._replace(output=pattern)) == f"/w%j/{name}"


def test_a_job_with_no_file_has_no_log():
    assert output_file(TASK._replace(output="/dev/null")) == ""
    assert output_file(TASK._replace(batch=False)) == ""


def test_a_host_name_is_guessed_only_where_the_file_can_be_no_other_jobs(tmp_path):
    job = TASK._replace(cwd=str(tmp_path))
    for name in ("real-host.40", "real-host.log"):
        (tmp_path / name).touch()
    assert output_file(job._replace(output="%N.%j")) == f"{tmp_path}/real-host.40"
    assert output_file(job._replace(output="%N.log")) == f"{tmp_path}/g07.log"
    assert first_node("r[1-2]n[05,09],b") == "r1n05"
