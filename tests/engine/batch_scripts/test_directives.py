import pytest

from gpudeck import UserError
from gpudeck.engine.batch_scripts.arrays import array_tasks, array_text
from gpudeck.engine.batch_scripts.directives import Directives, directive, unread_lines
from gpudeck.engine.batch_scripts.request import node_request

G = 2**30


def directives(*lines, environment=(), extra=()):
    text = "\n".join(["#!/bin/bash", *(f"#SBATCH {line}" for line in lines), "true"])
    return Directives("job.sbatch", text, dict(environment), extra)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("--gres=gpu:a100:2,tmp:9 -c4", {"gpus": 2, "cpus_per_task": 4}),
        ("--gres gpu  # one", {"gpus": 1}),
        ("-N2 -G v100:8 --ntasks-per-node=4", {"nodes": 2, "gpus": 4, "tasks": 4}),
        ("--ntasks=8 --tasks-per-node=4 --gpus-per-task=1", {"nodes": 2, "gpus": 4}),
        ("--nodes=2-4 --mem=16gb", {"nodes": 2, "memory": 16 * G}),
        ("-n2 --cpus-per-t 2 --mem-per-cpu=1024", {"memory": 4 * G}),
        ("--mem=0 -t UNLIMITED", {"memory": None, "time": None}),
        ("-t 30", {"time": 1800}),
        ("-t 30:15", {"time": 1815}),
        ("--time=1-12", {"time": 36 * 3600}),
        ("--a-sites-own-option value", {"gpus": 0}),
    ],
)
def test_a_request_is_read_in_each_of_slurms_spellings(line, expected):
    asked = node_request(directives(line), {})._asdict()
    assert {name: asked[name] for name in expected} == expected


def test_variables_override_lines_and_extra_options_override_both():
    variables = {"SBATCH_PARTITION": "b", "SBATCH_QOS": "b", "SBATCH_MEM_PER_CPU": "1G"}
    found = directives("-p a -q a -A a --mem=9G", environment=variables, extra=["qos=c"])
    assert [found.get(name) for name in ("account", "partition", "qos")] == ["a", "b", "c"]
    assert node_request(found, {}).memory == G


def test_lines_that_sbatch_ignores_are_ignored_and_found():
    text = "#!/bin/sh\n##SBATCH -c 2\n #SBATCH -c 3\nset -e\n#SBATCH -c 4\ncat <<E\n#SBATCH -c 5\nE"
    assert "cpus-per-task" not in Directives("job", text, {})
    assert unread_lines(text) == [3, 5]


def test_a_written_directive_reads_back_the_same():
    flags = directives(r"""--comment='a "b" #c' -J x\#y --exclusive""").lines
    assert [flag.value for flag in flags] == ['a "b" #c', "x#y", None]
    assert directives(directive(flags).removeprefix("#SBATCH ")).lines == flags


def test_an_array_is_listed_with_its_limit_and_written_back():
    tasks = array_tasks(directives("-a 9,1-7:3,2%2"), 100)
    assert {(task.size, task.lowest, task.highest, task.limit) for task in tasks} == {(5, 1, 9, 2)}
    assert array_text([task.task_id for task in tasks], 2) == "1-2,4,7,9%2"


@pytest.mark.parametrize("value", ["3-1", "a", "1-4%", "1-9:0", "0-999999999"])
def test_a_wrong_or_huge_array_is_refused_with_its_line(value):
    with pytest.raises(UserError, match=r"job\.sbatch:2: --array"):
        array_tasks(directives(f"--array={value}"), 100)


@pytest.mark.parametrize(
    ("more", "name"), [("", "old"), ("#SBATCH -J new", "new"), ("#SBATCH --ignore-pbs", "job.sh")]
)
def test_a_script_from_pbs_keeps_its_name(more, name):
    assert Directives("job.sh", f"#!/bin/sh\n#PBS -N old\n{more}\n", {}).job_name == name
