import pytest

from gpudeck.engine.model.stack import Stack
from gpudeck.engine.probes import ranks
from tests.support.watches import process

SLURM = {"SLURM_PROCID": "1"}


# Each process is its parent, its variables (None if it is no Python), and its role and rank.
@pytest.mark.parametrize(
    "tree",
    [
        pytest.param(
            [
                (0, SLURM, ("launcher", None, None)),
                (1, {**SLURM, "RANK": "8", "LOCAL_RANK": "0"}, ("rank", 8, None)),
                (1, None, None),
                (3, {**SLURM, "RANK": "9", "LOCAL_RANK": "1"}, ("rank", 9, None)),
                (4, {**SLURM, "RANK": "9", "LOCAL_RANK": "1"}, ("worker", None, 9)),
            ],
            id="torchrun under srun",
        ),
        pytest.param(
            [
                (0, {}, ("rank", 0, None)),
                (1, {"LOCAL_RANK": "1"}, ("rank", 1, None)),
                (1, {"LOCAL_RANK": "0"}, ("worker", None, 0)),
            ],
            id="Lightning",
        ),
        pytest.param(
            [(0, {"OMPI_COMM_WORLD_RANK": "3"}, ("rank", 3, None)), (1, {}, ("worker", None, 3))],
            id="mpirun, and a worker whose title replaced its variables",
        ),
        pytest.param([(0, {"RANK": "high"}, ("process", None, None))], id="no rank"),
    ],
)
def test_roles(monkeypatch, tree):
    monkeypatch.setattr(ranks, "variable_of", lambda pid, name: tree[pid - 1][1].get(name))
    names = ["pt_data_worker" if each[2] == ("worker", None, 0) else "python" for each in tree]
    members = [process(pid, names[pid - 1], parent=each[0]) for pid, each in enumerate(tree, 1)]
    stacks = [Stack(pid) for pid, each in enumerate(tree, 1) if each[2]]
    found = [(s.role, s.rank, s.worker_of) for s in ranks.with_roles(stacks, members)]
    assert found == [each[2] for each in tree if each[2]]
