import json

import numpy as np
import pytest
import yaml

from gpudeck.common.errors import UserError
from tests.support.merging import merge
from tests.support.weights import llama_shapes, random_weights, read_json, save_model, write_json

NAMES = list(llama_shapes(layers=3))
PUBLISHED = {
    "lambdas": [[1.009, -0.397]],
    "merge_type": "task_wise",
    "model_names": ["math", "code"],
    "num_models": 2,
    "num_params": len(NAMES),
    "param_names": NAMES,
}


@pytest.fixture
def apply(tmp_path, family, out):
    def run(lambdas, **options):
        models = options or {"base": family.base, "model": [f"code={family.b}", f"math={family.a}"]}
        return merge(out, lambdas_path=write_json(tmp_path / "l.json", lambdas), **models)

    return run


def assert_merged(result, family, row_for):
    for name, base in family.weights.base.items():
        first, second = row_for(name)
        a, b = family.weights.a[name], family.weights.b[name]
        np.testing.assert_array_equal(
            result[name], base + (first * (a - base) + second * (b - base))
        )


def test_one_row_is_task_wise_though_tensors_are_named_and_is_never_clamped(
    tmp_path, apply, family, out
):
    assert_merged(apply(PUBLISHED), family, lambda name: (1.009, -0.397))
    assert (out / "learned_lambdas.json").read_bytes() == (tmp_path / "l.json").read_bytes()


def test_a_row_per_tensor_goes_by_name_whatever_the_order_and_prefix(apply, family):
    rows = {name: [index / 10, 2] for index, name in enumerate(reversed(NAMES))}
    lambdas = {"lambdas": list(rows.values()), "param_names": [f"module.{n}" for n in rows]}
    assert_merged(apply({**lambdas, "model_names": ["math", "code"]}), family, rows.get)


@pytest.mark.parametrize("prefix", [None, "model.layers.{}", "layers.{}."])
def test_a_row_per_layer_leaves_the_other_tensors_at_the_base(apply, family, prefix, capsys):
    lambdas = {"lambdas": [[1, 0], [0, 1], [2, 3]], "model_names": ["math", "code"]}
    names = {"layer_names": [prefix.format(n) for n in range(3)]} if prefix else {}

    def row_for(name):
        return lambdas["lambdas"][int(name.split(".")[2])] if "layers" in name else (0, 0)

    assert_merged(apply(lambdas | names), family, row_for)
    assert "no coefficient for 3 tensors" in capsys.readouterr().err


def test_layer_1_is_not_a_prefix_of_layer_10(tmp_path, apply):
    weights = [random_weights(seed, layers=11) for seed in range(2)]
    base, model = (save_model(tmp_path / str(n), w) for n, w in enumerate(weights))
    lambdas = {"lambdas": [[1], [1]], "layer_names": ["model.layers.1", "model.layers.2"]}
    name = "model.layers.10.mlp.up_proj.weight"
    np.testing.assert_array_equal(apply(lambdas, base=base, model=model)[name], weights[0][name])


@pytest.mark.parametrize(
    "models",
    [
        {"code": "b", "math": "a"},
        ["a", "b"],
        [{"name": "code", "path": "b"}, {"name": "math", "model": "a"}],
    ],
)
def test_each_form_of_model_config(tmp_path, apply, family, out, models):
    for name in ("base", "a", "b"):
        (tmp_path / name).symlink_to(getattr(family, name))
    (path := tmp_path / "m.yaml").write_text(
        yaml.safe_dump({"base_model": "base", "models": models})
    )
    result = apply(PUBLISHED, model_config=path, model_name="Two skills")
    assert_merged(result, family, lambda name: (1.009, -0.397))
    assert "\n# Two skills\n" in (out / "README.md").read_text()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"merge_type": "parameter_wise"}, "merge_type is parameter_wise, but 'lambdas' has 1 row"),
        ({"lambdas": [[1, 2, 3]]}, "'model_names' gives 2, but 'lambdas' has 3 columns"),
        ({"lambdas": [[1, 2], [3]]}, "row 2 does not have a number per model"),
        ({"lambdas": [[1, float("nan")]]}, "'NaN' is not a number"),
        ({"model_names": ["math", "coding"]}, "no coefficients for a model named 'code'"),
        ({"lambdas": [[1]], "model_names": ["m"], "num_models": 1}, r"1 model \(m\), but .* has 2"),
        ({"lambdas": [[1, 2]] * 5, "merge_type": None}, "5 rows, but the base has 3 layers"),
        (
            {"lambdas": [[1, 2]] * 2, "merge_type": None, "param_names": [NAMES[0], "gone.weight"]},
            "'gone.weight' matches no tensor",
        ),
        (
            {"lambdas": [[1, 2]], "merge_type": "layer_wise", "layer_names": ["model.layers.9"]},
            "'model.layers.9' matches no tensor",
        ),
    ],
)
def test_coefficients_that_do_not_fit_are_named(apply, changes, message):
    with pytest.raises(UserError, match=message):
        apply(PUBLISHED | changes)


def counting(step, starts):
    return [" ".join(f"w{(start + step * n) % 37}" for n in range(8)) for start in starts]


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    """A tiny base, two real fine-tunes of it that count by 1 and by 5, and a held-out loss."""
    torch = pytest.importorskip("torch")
    from transformers import AutoModelForCausalLM, AutoTokenizer

    folder = tmp_path_factory.mktemp("tuned")
    base = save_model(folder / "base", random_weights(layers=2, hidden=32, tied=True))
    tokenizer = AutoTokenizer.from_pretrained(base)

    def loss(model, texts):
        ids = torch.tensor([tokenizer.encode(f"{text} </s>") for text in texts])
        return model(ids, labels=ids).loss

    for step in (1, 5):
        model, texts = AutoModelForCausalLM.from_pretrained(base), counting(step, range(0, 37, 2))
        optimizer = torch.optim.Adam(model.parameters(), 3e-3)
        for _ in range(40):
            loss(model, texts).backward()
            optimizer.step()
            optimizer.zero_grad()
        model.save_pretrained(folder / f"by{step}")
        lines = "\n".join(json.dumps({"text": text}) for text in texts)
        (folder / f"by{step}.jsonl").write_text(lines)

    def score(path, starts=range(1, 37, 2)):
        texts = counting(1, starts) + counting(5, starts)
        return loss(AutoModelForCausalLM.from_pretrained(path), texts).item()

    models = [folder / "by1", folder / "by5"]
    return {"base": base, "model": models}, [m.with_suffix(".jsonl") for m in models], score


def metrics(path):
    events = map(json.loads, path.read_text().splitlines())
    return [event["metrics"] for event in events if "metrics" in event]


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "rows"), [("task", 1), ("layer", 4), ("parameter", 20)])
def test_learned_coefficients_beat_the_uniform_start_on_held_out_data(
    tmp_path, tuned, out, kind, rows
):
    models, data, score = tuned
    merge(tmp_path / "uniform", method="task_arithmetic", weight=0.3, **models)
    result = merge(out, learn=kind, dataset=data, **models)
    assert score(out) < score(tmp_path / "uniform") - 0.02
    learned = read_json(out / "learned_lambdas.json")
    assert (learned["merge_type"], np.shape(learned["lambdas"])) == (f"{kind}_wise", (rows, 2))
    saved = {
        "lambdas_path": out / "learned_lambdas.json",
        "model_config": out / "model_config.yaml",
    }
    np.testing.assert_equal(merge(tmp_path / "again", **saved), result)


@pytest.mark.slow
def test_learning_sees_the_loss_and_the_slope_of_the_model_that_gets_written(
    tmp_path, tuned, out, monkeypatch
):
    import torch

    models, data, score = tuned

    def loss(*weight):
        merge(out, method="task_arithmetic", weight=weight, **models)
        return score(out, range(0, 37, 2))

    slopes = []
    monkeypatch.setattr(torch.optim.Adam, "step", lambda o: slopes.append(o.param_groups[0]))
    expected = [loss(0.5, 0.5), (loss(0.51, 0.5) - loss(0.49, 0.5)) / 0.02]
    monkeypatch.setenv("GPUDECK_EVENTS", str(tmp_path / "events"))
    merge(out, learn="task", dataset=data, epochs=1, batch_size=19, initial_lambda=0.5, **models)
    [reported] = metrics(tmp_path / "events")
    found = [reported["loss"], slopes[0]["params"][0].grad[0, 0].item()]
    assert found == pytest.approx(expected, rel=2e-3)
    assert reported["lambda_by1"] == 0.5


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_entropy_falls_on_a_share_of_the_data(tmp_path, tuned, out, monkeypatch, device):
    models, data, _ = tuned
    monkeypatch.setenv("GPUDECK_EVENTS", str(tmp_path / "events"))
    options = {"objective": "entropy", "data_fraction": "20%", "epochs": 8, "device": device}
    merge(out, learn="layer", dataset=data, **options, **models)
    losses = [step["loss"] for step in metrics(tmp_path / "events")]
    assert len(losses) == 8 and losses[-1] < losses[0]
