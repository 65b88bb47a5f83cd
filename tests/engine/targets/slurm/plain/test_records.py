import pytest

from gpudeck.engine.targets.slurm.plain.records import record_of, status_of, with_blocked
from gpudeck.engine.targets.slurm.queries import SlurmJob

RAN = {"nodes": "n1", "started_at": 10, "ended_at": 20}


@pytest.mark.parametrize(
    ("job", "state", "cause"),
    [
        (SlurmJob("1", "PENDING", "JobHeldAdmin"), "held", None),
        (SlurmJob("1", "PENDING", "launch failed requeued held"), "held", None),
        (SlurmJob("1", "PENDING", "DependencyNeverSatisfied"), "blocked", None),
        (SlurmJob("1", "REQUEUED", **RAN), "queued", None),
        (SlurmJob("1", "SUSPENDED", **RAN), "paused", None),
        (SlurmJob("1", "EXPEDITING"), "queued", None),
        (SlurmJob("1", "COMPLETING", **RAN), "running", None),
        (SlurmJob("1", "TIMEOUT", exit_code=0, **RAN), "failed", "time_limit"),
        (SlurmJob("1", "OUT_OF_MEMORY", **RAN), "failed", "host_oom"),
        (SlurmJob("1", "PREEMPTED", exit_code=0, **RAN), "lost", None),
    ],
)
def test_slurms_states_map_to_ours(job, state, cause):
    diagnosis = status_of(job).summary.diagnosis
    assert (record_of(job, 30).state, diagnosis and diagnosis.cause) == (state, cause)


@pytest.mark.parametrize("gpus", [4, 3])
def test_the_gpus_of_all_nodes_add_up(gpus):
    options = record_of(SlurmJob("1", "RUNNING", gpus=gpus, node_count=2), 30).spec.options
    assert options.gpus * options.nodes == gpus


@pytest.mark.parametrize(
    ("dependency", "state"),
    [
        ("afterok:2(unfulfilled)", "blocked"),
        ("afterok:8(unfulfilled),afterany:1_*(unfulfilled)", "blocked"),
        ("afterok:2(unfulfilled)?afterok:1_0(unfulfilled)", "blocked"),
        ("afterok:2(unfulfilled)?afterok:8(unfulfilled)", "queued"),
        ("afterok:1_1(unfulfilled)", "queued"),
        ("afterok:22(unfulfilled)", "queued"),
    ],
)
def test_a_job_behind_a_blocked_one_is_blocked(dependency, state):
    jobs = {
        "1_0": SlurmJob("1_0", "PENDING", "DependencyNeverSatisfied"),
        "2": SlurmJob("2", "PENDING", "Dependency", dependency="afterany:1_0(unfulfilled)"),
        "30": SlurmJob("30", "PENDING", "Dependency", dependency=dependency),
    }
    records = with_blocked({name: record_of(job, 30) for name, job in jobs.items()}, jobs)
    assert records["30"].state == state
