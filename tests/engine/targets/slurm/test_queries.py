"""The forms in which Slurm's versions answer, of which the sandbox has only one."""

import pytest

from gpudeck.engine.targets.slurm import queries


def lines(*rows):
    return "".join(
        row.replace("|", queries.FIELD) + f"{queries.FIELD}{queries.RECORD}\n" for row in rows
    )


def queued(**fields):
    said = {
        "JobID": "14",
        **{name.replace("tres_", "tres-").replace("per_", "per-"): v for name, v in fields.items()},
    }
    row = "|".join(said.get(name, "N/A") for name in queries.SQUEUE_FIELDS)
    (job,) = queries.parse_squeue(lines(row)).values()
    return job


@pytest.mark.parametrize("status", ["768", "3:0"])
def test_a_task_is_known_by_its_array_and_its_own_number(status):
    job = queued(
        ArrayJobID="12",
        ArrayTaskID="3",
        exit_code=status,
        StartTime="110",
        Comment="(null)",
        Name="two\nlines",
    )
    assert (job.id, job.number, job.exit_code, job.signal) == ("12_3", 14, 3, None)
    assert (job.started_at, job.ended_at, job.comment, job.name) == (110, None, "", "two\nlines")


@pytest.mark.parametrize("two", ["gpu:2", "gres:gpu:2", "gres/gpu:a100:2", "gres/gpu=2"])
def test_gpus_are_counted_however_they_were_asked_for(two):
    nodes = {"tres_alloc": "cpu=6,mem=1.50G,node=2", "NumTasks": "3"}
    assert queued(tres_per_job=two, **nodes).gpus == 2
    assert queued(tres_per_node=two, **nodes).gpus == 4
    assert queued(tres_per_task=two, **nodes).gpus == 6
    job = queued(tres_alloc="cpu=6,mem=1.50G,gres/gpu=3,gres/gpu:a100=3,gres/gpumem=40G")
    assert (job.gpus, job.cpus, job.memory) == (3, 6, 3 << 29)


def test_lists_of_tasks_are_read_and_written():
    assert queries.tasks_in("14_[1-2,5-9:2%2]") == ["14_1", "14_2", "14_5", "14_7", "14_9"]
    assert queries.task_ranges([8, 0, 1, 2, 10, 11]) == "0-2,8,10-11"


def test_sacct():
    output = (
        "12|CANCELLED by 1041|0:15|200\n13|OUT_OF_MEMORY|0:125|201\n"
        "14_[1-2,5%2]|CANCELLED+|0:0|None\n"
    )
    jobs = queries.parse_sacct(output)
    assert list(jobs) == ["12", "13", "14_1", "14_2", "14_5"]
    assert [jobs[job][1:5:3] for job in ("12", "13")] == [
        ("CANCELLED", 15),
        ("OUT_OF_MEMORY", None),
    ]
    assert jobs["14_5"].state == "CANCELLED"


def test_idle_gpus_are_free_only_on_a_working_node_with_cpus_and_memory_left():
    room = "4/4/0/8|1000|500"
    output = lines(
        f"a1|gpu*|mixed|gpu:a100:4(S:0-1),gpu:1g.10gb:7(S:0),shard:8|gpu:a100:3(IDX:0,2-3),gpu:1g.10gb:0(IDX:N/A)|{room}|none",
        f"a2|gpu*|draining|gpu:8|gpu:(null):2(IDX:0-1)|{room}|bad fan",
        f"a3|gpu*|idle*|gpu:v100:2|gpu:v100:0|{room}|Not responding",
        "a4|gpu*|allocated|gpu:4|gpu:1|8/0/0/8|1000|500|none",
        "a5|gpu*|mixed|gpu:4|gpu:1|4/4/0/8|1000|1000|none",
        f"c1|cpu|idle|(null)|gpu:0|{room}|none",
    )
    assert [tuple(stock[1:]) for stock in queries.parse_sinfo(output)] == [
        ("a1", "a100", 1, 3, 0, None, 0),
        ("a1", "1g.10gb", 7, 0, 0, None, 0),
        ("a2", "", 0, 2, 6, "draining: bad fan", 0),
        ("a3", "v100", 0, 0, 2, "idle: Not responding", 0),
        ("a4", "", 0, 1, 0, "no CPU left", 3),
        ("a5", "", 0, 1, 0, "no memory left", 3),
    ]
