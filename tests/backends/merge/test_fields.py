"""A merge's config, coefficients and model config, however they were saved or damaged."""

import json

import pytest
import yaml

from gpudeck.backends.merge.adamerge.lambdas import read_lambdas
from gpudeck.backends.merge.adamerge.model_list import read_model_config
from gpudeck.backends.merge.config import parse_config
from gpudeck.backends.merge.fields import Context
from gpudeck.backends.protocol.documents import load_section
from gpudeck.common.errors import UserError
from tests.support.forms import FORMS
from tests.support.mutations import fuzz

CONTEXT = Context((), len)
CONFIG = """\
merge_method: ties
base_model: base
slices:
  - sources:
      - {model: {model: {path: a, revision: r}, lora: l}, layer_range: [0, 2]}
      - {model: base, layer_range: [0, 2]}
    parameters:
      weight: [{filter: mlp, value: [0.25, 0.75]}, {value: 1}]
parameters: {density: 0.5, normalize: true}
dtype: bfloat16
chat_template: chatml
tokenizer:
  source: union
  pad_to_multiple_of: 8
  tokens:
    x: {source: a, force: true}
    y: {source: {kind: model_token, model: a, token_id: 3}}
"""
LAMBDAS = {
    "lambdas": [[1.5, 0.25], [0, -1]],
    "merge_type": "layer_wise",
    "model_names": ["math", "code"],
    "layer_names": ["layers.0", "layers.1"],
    "num_models": 2,
}
MODEL_LIST = "base_model: base\nmodels:\n  math: a\n  code: {path: b}\n"


def config_facts(path):
    recipe = parse_config(load_section(path), CONTEXT)
    [part] = recipe.slices
    values = [setting("mlp", 1) for setting in (*part.scope.values(), *recipe.scope.values())]
    return [source.layers for source in part.sources], values


FORMATS = {
    "config": (CONFIG, config_facts, ([range(2), range(2)], [0.75, 0.5, 1])),
    "lambdas": (
        json.dumps(LAMBDAS, indent=1),
        lambda path: read_lambdas(path, CONTEXT)[1:4],
        ("layer_wise", [[1.5, 0.25], [0, -1]], ["math", "code"]),
    ),
    "model_list": (
        MODEL_LIST,
        lambda path: read_model_config(path, CONTEXT),
        ("base", [("math", "a"), ("code", "b")]),
    ),
}


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize("form", FORMS)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, kind, form):
    text, read, expected = FORMATS[kind]
    (tmp_path / "f").write_bytes(FORMS[form](text))
    assert read(str(tmp_path / "f")) == expected


@pytest.mark.parametrize(
    ("kind", "old", "new", "message"),
    [
        ("lambdas", "model_names", "Model Names", r"f:\d+: write 'Model Names' as 'model_names'"),
        ("lambdas", "1.5", '"1,5"', "'1,5' is not a number"),
        ("model_list", "math: a", "math:", "f:3: 'math' has no model"),
    ],
)
def test_a_slip_that_would_change_the_merge_is_refused(tmp_path, kind, old, new, message):
    text, read, _ = FORMATS[kind]
    (tmp_path / "f").write_text(text.replace(old, new))
    with pytest.raises(UserError, match=message):
        read(str(tmp_path / "f"))


@pytest.mark.parametrize(
    ("density", "warns"),
    [("1", False), ("50", True), ("[0.5, '50']", True), ("[{filter: a, value: [1, 50]}]", True)],
)
def test_a_density_above_one_is_warned_of(tmp_path, density, warns):
    (path := tmp_path / "f").write_text(CONFIG.replace("density: 0.5", f"density: {density}"))
    parse_config(load_section(path), Context((), (warnings := []).append))
    warning = f"{path}:9: 'density' is a share from 0 to 1, so 50 keeps everything."
    assert warnings == [warning] * warns


@pytest.mark.parametrize("kind", FORMATS)
def test_a_mutated_file_is_read_or_refused(tmp_path, kind):
    text, read, _ = FORMATS[kind]
    if kind == "config":
        read = lambda path: parse_config(load_section(path), CONTEXT)  # noqa: E731
    fuzz(yaml.safe_load(text), tmp_path / "f", read, 400)
