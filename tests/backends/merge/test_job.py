"""A merge as a job: checked at submit, explained, and run as its own process."""

import json
import os
import shutil
import signal
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from gpudeck.backends.merge.options import Options
from gpudeck.backends.protocol.backend import CheckContext
from gpudeck.backends.protocol.paths import LAUNCHER
from gpudeck.common.errors import UserError
from gpudeck.common.options import build
from tests.support.merging import merge
from tests.support.weights import load_weights, random_weights, read_json, save_adapter, save_model


def launch(*flags, **options):
    command = [
        sys.executable,
        *flags,
        LAUNCHER,
        "merge",
        json.dumps(options, default=str),
        "--json",
    ]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def test_a_job_reports_its_stages_and_result_and_never_imports_torch(
    tmp_path, family, out, monkeypatch
):
    monkeypatch.setenv("GPUDECK_EVENTS", str(tmp_path / "events"))
    options = {"method": "ties", "base": family.base, "model": [family.a, family.b], "density": 0.5}
    job = launch("-X", "importtime", output=out, debug=True, max_shard_size="20KB", **options)
    stdout, log = job.communicate()
    assert job.returncode == 0, log
    assert " torch\n" not in log and " numpy\n" in log
    assert "lm_head.weight [40, 16] float32 ties weight=1,1 density=0.5,0.5" in log
    assert json.loads(stdout)["size"] == sum(w.nbytes for w in load_weights(out).values())
    events = [json.loads(line) for line in (tmp_path / "events").read_text().splitlines()]
    stages = [e["stage"] for e in events if {"stage", "memory", "memory_available"} <= set(e)]
    assert stages == ["planning", "merging", "saving"]
    assert len(set(read_json(out / "model.safetensors.index.json")["weight_map"].values())) == 2
    assert read_json(out / "generation_config.json")["max_length"] == 33
    assert "merge_method: ties" in (out / "README.md").read_text()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_killed_merge_leaves_no_half_written_model(tmp_path, out, number):
    # The job cannot finish: it logs more of its tensors than the unread pipe will hold.
    weights = {f"{'long' * 500}.{n}.w": np.ones(4, "f4") for n in range(200)}
    model = save_model(tmp_path / "model", weights, config={})
    with launch(output=out, model=model, debug=True, threads=1) as job:
        next(line for line in job.stderr if line.startswith("long"))
        job.send_signal(number)
        job.communicate()
    assert job.returncode != 0 and not out.exists()
    assert len(merge(out, model=model)) == 200
    assert sorted(os.listdir(tmp_path)) == ["model", "out"]


def test_an_overflow_names_its_tensor_and_keeps_the_earlier_result(family, out):
    earlier = merge(out, model=family.a)
    with pytest.raises(UserError, match=r"Tensor \S+weight overflows float16"):
        merge(out, model=family.a, weight=1e5, normalize=False, out_dtype="float16")
    np.testing.assert_equal(load_weights(out), earlier)


def submitted(tmp_path, expected=lambda path: False, **options):
    return build(Options, options), CheckContext(str(tmp_path), sys.executable, expected)


def test_submit_checks_the_headers_of_local_models(tmp_path, family):
    save_model(tmp_path / "cut", random_weights())
    os.truncate(tmp_path / "cut" / "model.safetensors", 9000)
    options, submission = submitted(tmp_path, model=[family.a, "cut"])
    with pytest.raises(UserError, match="cut short"):
        options.check(submission)


def test_submit_names_the_option_that_has_a_missing_model(tmp_path, family):
    options, submission = submitted(tmp_path, model=family.a, base="./gone", method="ties")
    with pytest.raises(UserError, match="Cannot find the model") as caught:
        options.check(submission)
    assert caught.value.key == "base"


@pytest.mark.parametrize("held", ["base", "config"])
def test_an_output_that_holds_an_adapters_base_or_the_config_is_refused(
    tmp_path, family, out, held
):
    earlier = merge(out, model=family.a)
    save_adapter(tmp_path / "lora", out)
    given = {"config": str(out / "mergekit_config.yml"), "overwrite": True}
    given = given if held == "config" else {"model": str(tmp_path / "lora")}
    options, submission = submitted(tmp_path, output="out", **given)
    with pytest.raises(UserError, match="holds the input"):
        options.check(submission)
    with pytest.raises(UserError, match="holds the input"):
        merge(out, **given)
    np.testing.assert_equal(load_weights(out), earlier)


def test_an_adapter_after_a_plus_does_not_need_the_base_that_it_names(tmp_path, family):
    save_adapter(tmp_path / "lora", "/moved/away")
    options, submission = submitted(tmp_path, model=f"{family.a}+lora")
    options.check(submission)
    assert options.explain(submission)["tensors"] == {"linear": 30}


def test_submit_checks_the_free_space(tmp_path, family, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1000))
    options, submission = submitted(tmp_path, model=family.a, output="out")
    with pytest.raises(UserError, match=r"needs 30\.9K"):
        options.check(submission)


def test_models_that_earlier_jobs_will_make_are_taken_on_trust(tmp_path):
    models = [{"model": "${sft.best}"}, {"model": "runs/lr1e+03"}]
    config = {"merge_method": "linear", "models": models, "parameters": {"weight": 0.5}}
    options, submission = submitted(tmp_path, lambda path: path.endswith("+03"), **config)
    options.check(submission)
    assert "comes from an earlier job" in options.explain(submission)["plan"]


def test_a_dry_run_gives_the_size_that_is_then_written(tmp_path, family, out):
    given = {"model": [family.a, family.b], "out_dtype": "bfloat16"}
    options, submission = submitted(tmp_path, **given)
    facts = options.explain(submission)
    assert not list(tmp_path.iterdir())
    assert facts["output_size"] == sum(w.nbytes for w in merge(out, **given).values())
    assert facts["tensors"] == {"linear": 30} and facts["estimated_memory"] > 0


@pytest.mark.parametrize(
    ("options", "wanted"),
    [({}, False), ({"device": "cuda:1"}, True), ({"learn": "task"}, True)],
)
def test_only_learning_and_cuda_ask_for_a_gpu_and_for_torch(options, wanted):
    assert build(Options, options).wants_gpu() is wanted
    assert ("torch" in build(Options, options).requirements()) is wanted


@pytest.mark.slow
def test_a_gpu_that_is_not_there_is_a_plain_error(family, out):
    pytest.importorskip("torch")
    with pytest.raises(UserError, match="There is no device cuda:99"):
        merge(out, model=family.a, device="cuda:99")


@pytest.mark.slow
def test_a_pickled_model_merges_with_a_safetensors_one(tmp_path, family, out):
    torch = pytest.importorskip("torch")
    shutil.copytree(family.b, tmp_path / "b", ignore=shutil.ignore_patterns("*.safetensors"))
    state = {name: torch.from_numpy(values) for name, values in family.weights.b.items()}
    torch.save(state, tmp_path / "b" / "pytorch_model.bin")
    np.testing.assert_equal(*(merge(out, model=[family.a, b]) for b in (tmp_path / "b", family.b)))


@pytest.mark.slow
def test_a_dry_run_plans_a_hub_model_without_downloading_its_weights(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    options, submission = submitted(tmp_path, model="HuggingFaceTB/SmolLM2-135M-Instruct")
    facts = options.explain(submission)
    if "plan" in facts:
        pytest.skip("the Hub cannot be reached")
    assert (facts["parameters"], facts["dtype"]) == (134_515_008, "bfloat16")
    assert list(tmp_path.rglob("config.json")) and not list(tmp_path.rglob("*.safetensors"))
