import shlex

import pytest

from gpudeck.engine.readers.params import command_params


@pytest.mark.parametrize(
    ("command", "params"),
    [
        (
            "python t.py --lr 3e-6 --batch-size=8 --bf16",
            {"lr": 3e-6, "batch_size": 8, "bf16": True},
        ),
        (
            "python t.py optim.lr=0.1 +tag=a=b eval=False",
            {"optim.lr": 0.1, "tag": "a=b", "eval": False},
        ),
        ("t --layer -2 --sizes 1 2 --x None -v", {"layer": -2, "sizes": [1, 2], "x": None}),
        ("python -W ignore t.py -b 32 -lr 0.1 -e", {"b": 32, "lr": 0.1}),
        ("srun -n 4 python -u -m pkg.train -b 32", {"b": 32}),
        ("sh -c 'train -b 32 | tail -n 5'", {"b": 32}),
        ("torchrun --nproc_per_node 2 t.py --cfg c.py", {"nproc_per_node": 2, "cfg": "c.py"}),
        ("torchrun --standalone t.py", {"standalone": True}),
        ("t --id 007 --commit 1234e567 --v nan", {"id": "007", "commit": "1234e567", "v": "nan"}),
        ("sh -c 'python t.py --name \"a b\" > log; echo done'", {"name": "a b"}),
        (
            "t --at 8471e23 --revision 1.10 --p 0.10",
            {"at": "8471e23", "revision": "1.10", "p": 0.1},
        ),
        ("python -c 'x=1'", {}),
        ("sh -c 'echo \"unclosed'", {}),
    ],
)
def test_a_commands_arguments_become_typed_parameters(command, params):
    found = command_params(shlex.split(command))
    assert found == params and list(map(type, found.values())) == list(map(type, params.values()))
