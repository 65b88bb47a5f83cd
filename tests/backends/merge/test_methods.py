"""Each method against its definition, computed here on whole tensors in float64."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from gpudeck.backends.merge import job
from gpudeck.backends.merge.devices import Device, TorchDevice
from gpudeck.backends.merge.methods import METHODS, masks, ranking
from gpudeck.backends.merge.methods.ranking import cuts
from gpudeck.backends.merge.operands import Operands
from gpudeck.backends.merge.step import Step
from gpudeck.backends.weights.tensors import TensorInfo
from gpudeck.backends.weights.thread_pool import NestedThreadPool
from gpudeck.common.errors import UserError
from tests.support.merging import merge
from tests.support.weights import BFLOAT16, nudged, save_model

SHAPES = {"matrix": (60, 50), "vector": (50,), "experts": (4, 6, 50), "scalar": ()}
RANDOM = np.random.default_rng(0)
START = {name: RANDOM.normal(0, 0.1, shape).astype("f4") for name, shape in SHAPES.items()}
WEIGHTS = [START, nudged(START, 1), nudged(START, 2)]
BASE, A, B = (weights["matrix"].astype(float) for weights in WEIGHTS)
DA, DB = A - BASE, B - BASE
norm = np.linalg.norm


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return [save_model(tmp_path_factory.mktemp("m"), w, config={}, words=None) for w in WEIGHTS]


@pytest.fixture(autouse=True)
def many_slices(monkeypatch):
    for device in (Device, TorchDevice):
        monkeypatch.setattr(device, "slice_size", 400)


def merged(out, folders, method, **options):
    base, *models = folders
    described = METHODS[method]
    given = {"model": models[: described.most], "base": base if described.base.is_apart else None}
    if "weight" in described.each:
        given["weight"] = [0.6, 0.3]
    return merge(out, method=method, **given | options)


def arc(a, b, t, axis=None):
    lengths = norm(a, axis=axis, keepdims=True) * norm(b, axis=axis, keepdims=True)
    angle = np.arccos((a * b).sum(axis, keepdims=True) / lengths)
    return (np.sin((1 - t) * angle) * a + np.sin(t * angle) * b) / np.sin(angle)


def ranked(delta, start, stop, by=None):
    """The delta where its magnitude, or `by`, ranks from `start` to `stop` from the top."""
    rank = (-np.abs(delta if by is None else by)).ravel().argsort().argsort().reshape(delta.shape)
    return delta * ((start <= rank) & (rank < stop))


def elected(deltas, weights, votes=None):
    sign = np.sign(sum(d * v for d, v in zip(deltas, votes or weights, strict=True)))
    shares = [w * (np.sign(d) == sign) for d, w in zip(deltas, weights, strict=True)]
    return (deltas[0] * shares[0] + deltas[1] * shares[1]) / np.maximum(sum(shares), 1e-9)


def on_sphere(a, b, weight):
    direction = weight * a / norm(a) + (1 - weight) * b / norm(b)
    return direction / norm(direction) * (weight * norm(a) + (1 - weight) * norm(b))


def stock(axis=None):
    lengths = norm(DA, axis=axis, keepdims=True) * norm(DB, axis=axis, keepdims=True)
    cosine = (DA * DB).sum(axis, keepdims=True) / lengths
    return BASE + 2 * cosine / (1 + cosine) * (DA + DB) / 2


def sce():
    deltas = [ranked(delta, 0, 1500, by=DA - DB) for delta in (DA, DB)]
    return BASE + elected(deltas, [norm(delta) ** 2 for delta in deltas], votes=[1, 1])


def fusion():
    p, q = (np.exp(x) / np.exp(x).sum(1, keepdims=True) for x in (A, BASE))
    importance = np.abs(DA) * (p * np.log(p / q)).sum(1, keepdims=True)
    low, middle, high = np.quantile(importance, [0.25, 0.5, 0.75], method="lower")
    return np.where(importance >= middle + 1.5 * (high - low), A, BASE)


def ram(boost):
    a, b = np.abs(DA) > 0.02, np.abs(DB) > 0.02
    return BASE + np.where(a & b, (DA + DB) / 2, boost * (a * DA + b * DB))


TRIMMED = [ranked(delta, 0, 900) for delta in (DA, DB)]
BAND = [ranked(delta, 300, 1200) for delta in (DA, DB)]
BY_AXIS = {"nuslerp_flatten": False}
CASES = [
    ("linear", {}, (2 * A + B) / 3),
    ("linear", {"normalize": False}, 0.6 * A + 0.3 * B),
    ("passthrough", {"scale": 2}, 2 * A),
    ("task_arithmetic", {"lambda": 2}, BASE + 1.2 * DA + 0.6 * DB),
    ("slerp", {"t": 0.3}, arc(BASE, A, 0.3)),
    ("nuslerp", {}, BASE + arc(DA, DB, 1 / 3)),
    ("nuslerp", BY_AXIS, BASE + arc(DA, DB, 1 / 3, axis=1)),
    ("nuslerp", {**BY_AXIS, "nuslerp_row_wise": True}, BASE + arc(DA, DB, 1 / 3, axis=0)),
    ("multislerp", {}, BASE + on_sphere(DA, DB, 2 / 3)),
    ("karcher", {}, on_sphere(A, B, 0.5)),
    ("ties", {"density": 0.3}, BASE + elected(TRIMMED, [0.6, 0.3])),
    ("breadcrumbs", {"density": 0.3, "gamma": 0.1}, BASE + 0.6 * BAND[0] + 0.3 * BAND[1]),
    (
        "breadcrumbs_ties",
        {"density": 0.3, "gamma": 0.1, "normalize": True},
        BASE + elected(BAND, [0.6, 0.3]),
    ),
    ("sce", {"select_topk": 0.5}, sce()),
    ("model_stock", {}, stock()),
    ("model_stock", {"filter_wise": True}, stock(axis=1)),
    ("nearswap", {"t": 0.01}, np.where(np.abs(DA) < 0.01, A, BASE + 0.01 * np.sign(DA))),
    ("arcee_fusion", {}, fusion()),
    ("ram", {"epsilon": 0.02}, ram(1)),
    ("ramplus_tl", {"epsilon": 0.02}, ram(1.02)),
]
AT_RANDOM = ["dare_linear", "dare_ties", "della", "della_linear"]
EVERY = [case[:2] for case in CASES] + [(method, {"density": 0.4}) for method in AT_RANDOM]


def test_no_method_is_left_out_here():
    assert {method for method, _ in EVERY} == set(METHODS)


@pytest.mark.parametrize(("method", "options", "expected"), CASES, ids=[c[0] for c in CASES])
def test_slices_add_up_to_the_definition(out, folders, method, options, expected):
    np.testing.assert_allclose(merged(out, folders, method, **options)["matrix"], expected, 0, 2e-7)


@pytest.mark.parametrize(("method", "options"), EVERY, ids=[case[0] for case in EVERY])
def test_the_thread_count_does_not_change_a_byte(out, folders, method, options):
    np.testing.assert_equal(*(merged(out, folders, method, threads=n, **options) for n in (1, 5)))


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize(("method", "options"), EVERY, ids=[case[0] for case in EVERY])
def test_torch_computes_what_numpy_does(out, folders, monkeypatch, method, options, device):
    pytest.importorskip("torch")
    runs = [options, {**options, "dtype": "bfloat16"}] if method == "linear" else [options]
    expected = [merged(out, folders, method, **run) for run in runs]
    monkeypatch.setattr(job, "open_device", lambda name: TorchDevice(device))
    for run, weights in zip(runs, expected, strict=True):
        for name, values in merged(out, folders, method, **run).items():
            np.testing.assert_allclose(values.astype("f4"), weights[name].astype("f4"), 0, 3e-7)


@pytest.mark.parametrize("method", ["dare_linear", "della_linear"])
def test_random_drops_keep_their_share_and_the_l1_norm(out, folders, method):
    def change(seed):
        options = {"model": folders[1], "weight": 1, "density": 0.3, "seed": seed}
        return merged(out, folders, method, **options)["matrix"] - BASE

    first, large = change(0), np.abs(DA) > np.median(np.abs(DA))
    assert (first != 0).mean() == pytest.approx(0.3, abs=0.03)
    assert np.abs(first).sum() == pytest.approx(np.abs(DA).sum(), rel=1e-5)
    preference = (first[large] != 0).mean() - (first[~large] != 0).mean()
    assert preference == pytest.approx(0.15 if method == "della_linear" else 0, abs=0.05)
    assert ((first != 0) & (change(1) != 0)).mean() < 0.13


@pytest.mark.parametrize("density", [0.002, 0.998])
def test_a_density_finer_than_a_byte_is_kept_to(tmp_path, out, monkeypatch, density):
    monkeypatch.setattr(Device, "slice_size", 1 << 17)
    base, model = (
        save_model(tmp_path / str(n), {"w": np.full((1000, 1000), n, "f2")}, config={})
        for n in (0, 1)
    )
    result = merge(out, method="dare_linear", base=base, model=model, density=density)
    assert np.count_nonzero(result["w"]) == pytest.approx(density * 10**6, abs=200)


@pytest.mark.parametrize("density", [0, 0.07, 0.25, 0.3, 0.5, 0.53, 0.9])
def test_random_bits_have_their_chance_and_ignore_their_neighbours(density):
    bits = np.unpackbits(masks.random_bits(np.random.default_rng(0), 10**7, density))
    assert bits.mean() == pytest.approx(density, abs=6e-4)
    assert (bits[1:] & bits[:-1]).mean() == pytest.approx(density**2, abs=9e-4)


def test_sums_of_16_bit_inputs_are_rounded_only_once(tmp_path, out):
    models = [
        save_model(tmp_path / str(n), {"w": np.array([value], BFLOAT16)}, config={})
        for n, value in enumerate([256, 1, -256])
    ]
    result = merge(out, model=models, normalize=False)["w"]
    assert result.dtype == BFLOAT16 and result[0] == 1


def test_float64_keeps_its_precision(tmp_path, out):
    models = [save_model(tmp_path / n, {"w": np.array([1 + 1e-12])}, config={}) for n in "ab"]
    assert merge(out, model=models)["w"][0] == 1 + 1e-12


@pytest.mark.parametrize(("method", "options"), EVERY, ids=[case[0] for case in EVERY])
def test_a_nan_in_an_input_names_its_tensor(tmp_path, out, folders, method, options):
    broken = {**WEIGHTS[1], "matrix": A.astype("f4")}
    broken["matrix"][41, 3] = np.nan
    folders = [folders[0], save_model(tmp_path / "nan", broken, config={}), folders[2]]
    with pytest.raises(UserError, match=r"matrix.* NaN"):
        merged(out, folders, method, **options)
    assert [path.name for path in tmp_path.iterdir()] == ["nan"]


@settings(max_examples=40)
@example([1, -1, 1, -1, 0], 0.8)
@given(
    st.lists(
        st.sampled_from([0, 1e-42, 1, -1, 1.0000001, 1.001, -2, 3e38]), min_size=1, max_size=30
    ),
    st.floats(0, 1),
)
def test_a_cut_keeps_exactly_the_largest_and_of_equals_the_first(values, share):
    values, count = np.array(values, "f4"), round(share * len(values))
    device = Device()
    device.slice_size = 4
    step = Step(TensorInfo("t", (len(values), 1), values.dtype), None, (), {}, {}, None)
    with NestedThreadPool(1) as pool:
        operands = Operands(step, device, pool, 0)
        [[cut]] = cuts(operands, lambda span: [values[slice(*span)]], [[count]])
    kept = [cut.above(operands, span, np.abs(values[slice(*span)])) for span in operands.spans]
    expected = np.argsort(-np.abs(values), kind="stable")[:count]
    assert np.flatnonzero(np.concatenate(kept)).tolist() == sorted(expected)


@pytest.mark.parametrize("factor", [1, 1000, 0.001], ids=["fair", "too-high", "too-low"])
def test_a_cut_is_exact_however_the_sample_misleads(factor):
    values = np.random.default_rng(0).normal(size=20_000).astype("f4")
    values[:: ranking._STRIDE] *= factor
    step = Step(TensorInfo("t", (len(values), 1), values.dtype), None, (), {}, {}, None)
    with NestedThreadPool(1) as pool:
        operands = Operands(step, Device(), pool, 0)
        [[cut]] = cuts(operands, lambda span: [values[slice(*span)].copy()], [[7000]])
    assert cut.threshold == np.sort(np.abs(values))[-7000]


def test_masks_that_are_too_large_to_keep_are_drawn_again_alike(out, folders, monkeypatch):
    kept = merged(out, folders, "dare_ties", density=0.4, threads=1)
    monkeypatch.setattr("gpudeck.backends.merge.operands.BETWEEN_PASSES", 300)
    np.testing.assert_equal(merged(out, folders, "dare_ties", density=0.4, threads=1), kept)
