import json
from pathlib import Path

import pytest
from jsonschema import Draft7Validator

from gpudeck.backends.protocol.documents import load, parse
from gpudeck.engine.experiments.schema import experiment_schema

ROOT = Path(__file__).parents[3]
FILES = [*sorted(ROOT.glob("examples/*.yaml")), ROOT / "backends/demo/experiment.yaml"]


def test_the_published_schema_is_current():
    published = json.loads((ROOT / "docs/experiment.schema.json").read_text())
    assert published == experiment_schema(), (
        "python -m gpudeck.engine.experiments.schema > docs/experiment.schema.json"
    )
    Draft7Validator.check_schema(published)


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_it_accepts_the_examples(path):
    assert list(Draft7Validator(experiment_schema()).iter_errors(load(path))) == []


@pytest.mark.parametrize(
    ("job", "valid"),
    [
        ("{run: ls, env: {A: 1}, after: [x], gpu_ids: [0], gpu-memory: 2G, sweep: [{n: 1}]}", True),
        ("{merge: soup.yml, sweep: {n: [1]}, prune: {keep: 0.3}}", True),
        ("{run: ls, retrys: 1}", False),
        ("{run: ls, eval: {model: m}}", False),
        ("{gpus: 1}", False),
        ("{export: {modle: m}}", False),
        ("{run: ls, sweep: {n: 1}}", False),
    ],
)
def test_it_tells_a_job_from_a_mistake(job, valid):
    document = parse(f"jobs: {{a: {job}}}", "study.yaml")
    assert Draft7Validator(experiment_schema()).is_valid(document) == valid
