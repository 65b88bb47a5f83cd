import re

import numpy as np
import pytest
import yaml

from gpudeck.backends.merge.config import parse_config
from gpudeck.backends.merge.fields import Context
from gpudeck.backends.merge.parameters import look_up, parse_setting
from gpudeck.backends.merge.recipe import Model
from gpudeck.common.errors import UserError
from tests.support.merging import merge
from tests.support.weights import (
    EMBEDDING,
    HEAD,
    NORM,
    nudged,
    random_weights,
    read_json,
    save_model,
    write_json,
)

UP = "model.layers.{}.mlp.up_proj.weight"


def test_a_gradient_is_piecewise_linear():
    setting = parse_setting([0, 1, "0.5"])
    assert [setting("x", depth) for depth in (0, 0.25, 0.5, 0.75, 1)] == [0, 0.5, 1, 0.75, 0.5]


def test_the_first_matching_filter_wins_and_no_match_falls_to_the_next_scope():
    rules = [{"filter": "mlp.up", "value": 0}, {"filter": "mlp", "value": 2}]
    scopes = [{"t": parse_setting(rules)}, {}, {"t": parse_setting(3)}]
    assert [look_up("t", scopes, name, 0) for name in ("a.mlp.up", "a.mlp", "a")] == [0, 2, 3]


def test_tensors_outside_the_layers_take_a_gradients_first_value(family, out):
    result = merge(out, method="passthrough", model=family.a, scale=[2, 4])
    factors = {EMBEDDING: 2, UP.format(0): 2, UP.format(1): 3, UP.format(2): 4, NORM: 2, HEAD: 2}
    for name, factor in factors.items():
        np.testing.assert_array_equal(result[name], family.weights.a[name] * factor)


def test_a_filter_that_matches_no_tensor_is_warned_of(family, out, tmp_path, capsys):
    scale = [{"filter": "MLP", "value": 2}, {"filter": "self_attn", "value": 3}]
    config = {"merge_method": "passthrough", "models": [{"model": str(family.a)}]}
    write_json(tmp_path / "config.json", {**config, "parameters": {"scale": scale}})
    merge(out, config=tmp_path / "config.json")
    assert re.findall(r"The filter '(\w+)'", capsys.readouterr().err) == ["MLP"]


def slices(*parts):
    return [{"sources": [{"model": model, "layer_range": layers}]} for model, layers in parts]


def test_stacked_slices_are_renumbered_and_the_config_follows(tmp_path, family, out):
    first = save_model(tmp_path / "first", family.weights.a)
    config = read_json(tmp_path / "first" / "config.json")
    write_json(tmp_path / "first" / "config.json", {**config, "layer_types": ["x", "y", "z"]})
    result = merge(
        out, merge_method="passthrough", slices=slices((first, [0, 2]), (family.b, [1, 3]))
    )
    a, b = family.weights.a, family.weights.b
    for name, expected in (
        (EMBEDDING, a[EMBEDDING]),
        (UP.format(2), b[UP.format(1)]),
        (HEAD, b[HEAD]),
    ):
        np.testing.assert_array_equal(result[name], expected)
    config = read_json(out / "config.json")
    assert (config["num_hidden_layers"], config["layer_types"]) == (
        4,
        ["x", "y", *["full_attention"] * 2],
    )


def test_slices_that_cannot_work_are_refused(tmp_path, family, out):
    with pytest.raises(UserError, match=r"\[1, 4\] does not fit .*3 layers"):
        merge(out, merge_method="passthrough", slices=slices((family.a, [1, 4])))
    wider = save_model(tmp_path / "wider", random_weights(inner=32))
    with pytest.raises(UserError, match="one architecture and width"):
        merge(out, merge_method="passthrough", slices=slices((family.a, [0, 1]), (wider, [1, 2])))


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("org/name@v2+org/lora@main", Model("org/name@v2", "org/lora@main")),
        ({"model": {"path": "org/name", "revision": "v2"}, "lora": "l"}, Model("org/name@v2", "l")),
        ("c++", Model("{}/c++")),
    ],
)
def test_model_names(tmp_path, given, expected):
    (tmp_path / "c++").mkdir()
    model = Context((str(tmp_path),), print).model(given)
    assert model == expected._replace(name=expected.name.format(tmp_path))


VALID = """\
merge_method: ties
base_model: base
models:
  - model: a
    parameters: {weight: 1, density: 0.5}
"""


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("ties", "teis", r":1: .*no method 'teis'. Did you mean 'ties'"),
        ("base_model: base\n", "", r":2: ties needs a base"),
        ("weight: 1, ", "", r":3: ties needs 'weight' for \S*a\."),
        ("0.5", "half", r":5: .*'density'.*'half' is not a number"),
        ("0.5", "[]", r":5: .*at least one number"),
        ("0.5", "[{filtr: mlp, value: 1}]", r":5: .*may have a 'filter'"),
        ("0.5", "-1", r"density is a share from 0 to 1"),
        ("weight: 1", "weight: [{filter: mlp, value: 1}]", r"No filter gives 'weight' of"),
        ("models:", "modules:", r":3: 'modules' takes 'name: value' lines"),
        ("models:", "dtype: int8\nmodels:", r":3: .*'int8' is not one of"),
        ("models:", "chat_template: vicuna\nmodels:", r":3: .*'vicuna' is not auto"),
        ("models:", "slices: []\nmodels:", r"either 'models' or 'slices'"),
        ("ties", "model_stock", r"at least 2 models besides the base, not 1"),
        ("model: a", "model: {model: a, override_architecture: X}", "'override_architecture' is"),
        ("model: a", "model: a\n    layer_range: [0, 2]", ":5: 'layer_range' belongs under"),
    ],
)
def test_a_fault_is_named_with_its_line(tmp_path, family, out, old, new, message):
    for name in ("base", "a"):
        (tmp_path / name).symlink_to(getattr(family, name))
    (tmp_path / "merge.yml").write_text(VALID.replace(old, new))
    with pytest.raises(UserError, match=message):
        merge(out, config=tmp_path / "merge.yml")


def test_keys_that_mergekit_would_ignore_in_silence_are_warned_of():
    warnings = []
    text = VALID.replace("density: 0.5", "density: 0.5, normalize: no") + "author: me"
    parse_config(yaml.safe_load(text), Context((), warnings.append))
    assert len(warnings) == 2
    for part in ("unknown key 'author'", "'normalize' is"):
        assert part in "".join(warnings)


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        (VALID.replace("density", "densty"), "density"),
        (VALID + "tokeniser_source: union", "tokenizer_source"),
    ],
)
def test_a_misspelt_key_is_refused(text, meant):
    with pytest.raises(UserError, match=f"Did you mean '{meant}'"):
        parse_config(yaml.safe_load(text), Context((), print))


def test_a_density_that_task_arithmetic_would_ignore_is_warned_of():
    warnings = []
    config = yaml.safe_load(VALID.replace("ties", "task_arithmetic"))
    parse_config(config, Context((), warnings.append))
    assert "task_arithmetic does not use 'density'" in "".join(warnings)


def test_options_override_a_config_and_the_saved_config_repeats_the_merge(tmp_path, family, out):
    (tmp_path / "m.yml").write_text(VALID.replace(": base", ": x").replace(": a", f": {family.a}"))
    result = merge(out, config=tmp_path / "m.yml", base=family.base, dtype="fp16", **{"lambda": 0})
    np.testing.assert_array_equal(result[HEAD], family.weights.base[HEAD].astype("f2"), strict=True)
    np.testing.assert_equal(merge(tmp_path / "again", config=out / "mergekit_config.yml"), result)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Say what to merge"),
        ({"model": ["a", "b"], "ouput": "x"}, "Unknown option 'ouput'. Did you mean 'output'"),
        ({"model": ["a", "b"], "weight": [1, 2, 3]}, "3 values of --weight for 2 models"),
        ({"model": ["a", "b"], "epochs": 2}, "'epochs' is only for --learn"),
        ({"model": "a", "base": "b", "method": "slerp"}, "slerp needs 't'.*--t"),
        ({"model": ["a", "a"]}, "listed twice"),
        ({"model": "a", "config": "c.yml"}, "cannot be added to a config"),
    ],
)
def test_flags_that_do_not_go_together_are_refused(out, options, message):
    with pytest.raises(UserError, match=message):
        merge(out, **options)


@pytest.mark.slow
def test_published_configs_run_with_tiny_models(tmp_path, samples):
    base, refused = random_weights(layers=81, hidden=2, inner=2), {}
    paths = sorted((samples / "mergekit").glob("*.yml"))
    for path in paths:
        text = path.read_text()
        for seed, name in enumerate(set(re.findall(r'model: "?([^"\n]+)', text))):
            tiny = save_model(tmp_path / f"model{seed}", nudged(base, seed))
            text = re.sub(rf'(model: "?){re.escape(name)}(?="?$)', rf"\1{tiny}", text, flags=re.M)
        (tmp_path / path.name).write_text(text)
        try:
            result = merge(tmp_path / path.stem, config=tmp_path / path.name)
        except UserError as error:
            refused[path.stem] = str(error)
        else:
            layers = read_json(tmp_path / path.stem / "config.json")["num_hidden_layers"]
            assert len(result) == 3 + 9 * layers
    # That one gives slerp's parameters to task_arithmetic, and mergekit refuses it too.
    assert "needs 'weight'" in refused.pop("task_arithmetic_a")
    assert not refused and len(paths) > 1
