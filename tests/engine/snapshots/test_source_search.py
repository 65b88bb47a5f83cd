import os

import pytest

from gpudeck.engine.snapshots.source_search import SourceSearch
from tests.support.projects import write_files

FILES = {
    "train.py": """
        import os, nets.small as small
        from tools import (
            loading,  # the data
        )
        rows = open("data/rows.csv").read()
        open("notes.txt", "w").write("x")
    """,
    "nets/__init__.py": "",
    "nets/small.py": "from . import layers",
    "nets/layers.py": "",
    "nets/large.py": "",
    "tools/loading.py": "",
    "joined.py": 'ROWS = os.path.join("data", "rows.csv")',
    "divided.py": 'ROWS = Path("data") / "rows.csv"',
    "chained.py": 'X = pd.read_csv("data/rows.csv").to_numpy(); X.to_csv("notes.txt")',
    "helped.py": 'add_argument("--rows", default="data/rows.csv", help="inputs and outputs")',
    "plot.py": "import nets.large",
    "hydra_app.py": "@hydra.main(config_path='conf')\ndef main(): pass",
    "conf/model/big.yaml": "_target_: nets.large.Net",
    "plugins/load.py": "importlib.import_module(name)",
    "plugins/one.py": "",
    "src/pkg/__main__.py": "",
    "scripts/job.sh": "# not train.py\ncd tools && python loading.py | tee ../notes.txt",
    "base.yaml": "rows: data/rows.csv\noutput_file: notes.txt",
    "data/rows.csv": "1",
    "notes.txt": "",
    "runs/a/model.pt": "",
}
TRAIN = "train.py nets/__init__.py nets/small.py nets/layers.py tools/loading.py data/rows.csv"


@pytest.fixture
def search(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_files(FILES)
    return SourceSearch(str(tmp_path), "runs/a", {}, lambda path: None)


def names(search):
    return {os.path.relpath(path) for path in search.finish()}


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("python train.py --lr 1", TRAIN),
        ("torchrun --standalone -m train", TRAIN),
        ("python -c 'import train; train.main()'", TRAIN),
        ("python joined.py", "joined.py data/rows.csv"),
        ("python divided.py", "divided.py data/rows.csv"),
        ("python chained.py", "chained.py data/rows.csv"),
        ("python helped.py", "helped.py data/rows.csv"),
        ("python -m pkg", "src/pkg/__main__.py"),
        ("python hydra_app.py", "hydra_app.py conf/model/big.yaml nets/__init__.py nets/large.py"),
        ("python plugins/load.py", "plugins/load.py plugins/one.py"),
        ("bash scripts/job.sh", "scripts/job.sh tools/loading.py"),
        ("fit --config=base.yaml", "base.yaml data/rows.csv"),
        ("fit --data data --model runs/a --data-root .", "data/rows.csv"),
        ("fit --save-to notes.txt >>data/rows.csv", ""),
        ("sed -i s/1/2/ base.yaml; fit base.yaml", "data/rows.csv"),
        ("git checkout old && python train.py", ""),
        ("git restore --source old . && python train.py", ""),
        ("git merge-base a b && python joined.py", "joined.py data/rows.csv"),
    ],
)
def test_a_command_leads_to_what_it_reads_and_not_to_what_it_writes(search, command, expected):
    search.add_command(command.split(" "))
    assert names(search) == set(expected.split())


def test_a_backends_options_lead_to_its_data(search):
    search.add_options({"dataset": ["data/rows.csv"], "model": "org/name", "output": "notes.txt"})
    assert names(search) == {"data/rows.csv"}
