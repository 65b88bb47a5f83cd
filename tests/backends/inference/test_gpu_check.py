"""A backend that was given a real GPU never falls back to the CPU."""

import subprocess
import sys
import warnings
from types import SimpleNamespace

import pytest

from gpudeck import Deck, UserError
from gpudeck.backends.inference import gpu_check
from tests.support.decks import gpudeck_json


def refusal(monkeypatch, build, driver, card, *, available=False, error=None):
    def is_available():
        warnings.warn(
            "CUDA initialization: Error 802 (Triggered internally at x.cpp)", stacklevel=1
        )
        return available

    def ones(*shape, device):
        raise RuntimeError(error)

    cuda = SimpleNamespace(is_available=is_available, device_count=lambda: 1)
    cuda.get_device_name, cuda.get_device_capability = lambda n: "card", lambda n: card
    torch = SimpleNamespace(
        __version__="2", version=SimpleNamespace(cuda=build), cuda=cuda, ones=ones
    )
    monkeypatch.setitem(sys.modules, "torch", torch)
    monkeypatch.setattr(gpu_check, "_drivers_cuda", lambda: driver)
    monkeypatch.setattr(gpu_check, "_own_card", lambda: card)
    with pytest.raises(UserError) as raised:
        gpu_check.try_gpu(0)
    return raised.value.cause, str(raised.value)


@pytest.mark.parametrize(
    ("build", "driver", "card", "words", "wheels"),
    [
        (None, (13, 0), (9, 0), "built without CUDA", "cu130"),
        ("13.0", (12, 4), (9, 0), "needs CUDA 13.0, and the driver has 12.4", "cu126"),
        ("12.6", (11, 4), (7, 0), "the driver has 11.4", "cu118"),
        ("13.0", (13, 0), (7, 0), "no code for the card", "cu126"),
        ("12.6", (12, 8), (12, 0), "no code for the card", "cu128"),
    ],
)
def test_the_cause_comes_with_the_build_that_suits(monkeypatch, build, driver, card, words, wheels):
    found = {"available": "no code" in words, "error": "CUDA error: no kernel image is available"}
    cause, message = refusal(monkeypatch, build, driver, card, **found)
    assert cause == "no_cuda" and words in message and f"/whl/{wheels}\n" in message


@pytest.mark.parametrize(
    ("visible", "wheels"), [("0", "cu126"), ("1,0", "cu130"), ("GPU-new", "cu130")]
)
def test_the_build_suits_the_jobs_own_card(nvml, monkeypatch, visible, wheels):
    nvml("system cuda=13000", "gpu cc=61 display=1", "gpu cc=120 uuid=GPU-new")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    code = f"""import sys, {gpu_check.__name__} as check
from types import SimpleNamespace
sys.modules["torch"] = SimpleNamespace(__version__="2", version=SimpleNamespace(cuda=None))
check.try_gpu(0)"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert f"/whl/{wheels}\n" in done.stderr


def test_a_driver_that_does_not_start_is_not_blamed_on_the_build(monkeypatch):
    cause, message = refusal(monkeypatch, "12.8", (12, 4), (9, 0))
    assert cause == "cuda_error" and "Error 802. Try" in message


@pytest.mark.parametrize(("count", "warned"), [(1, True), (None, False)])
def test_a_gpu_that_an_export_would_not_use_is_mentioned(deck, gpus, count, warned, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    gpus("1x24GiB")
    parent, said = deck.run(["true"], output="model", hold=True), []
    with Deck(warn=said.append) as warning:
        warning.backend("export", {"model": "model"}, output="out", gpus=count, after=[parent.id])
    assert any("its GPU will idle" in message for message in said) == warned


@pytest.mark.slow
def test_training_and_doctor_refuse_a_torch_without_cuda(nvml, deck, tmp_path, monkeypatch):
    if pytest.importorskip("torch").version.cuda:
        pytest.skip("this torch has CUDA")
    from tests.support.tiny import tiny_model

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    nvml("system cuda=12040", "gpu")
    (tmp_path / "data.jsonl").write_text('{"text": "one example"}\n')
    arguments = {"model": str(tiny_model(tmp_path / "model")), "dataset": "data.jsonl"}
    (job,) = deck.wait(deck.backend("train", arguments, output="out", retries=2))
    assert (job.state, job.diagnosis.cause, len(job.attempts)) == ("failed", "no_cuda", 1)
    assert "whl/cu126" in job.diagnosis.evidence
    found = [f for f in gpudeck_json("doctor", code=1) if f["check"] == "torch"]
    assert "built without CUDA" in found[-1]["detail"] and "whl/cu126" in found[-1]["fix"]
