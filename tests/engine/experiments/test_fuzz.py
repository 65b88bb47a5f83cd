"""Seeded mutations of valid files. Each is planned, or refused with a message."""

import os
from pathlib import Path

import pytest
import yaml

from gpudeck.engine.settings.config_file import read_settings
from tests.support.experiments import planned
from tests.support.mutations import fuzz
from tests.support.weights import random_weights, save_model

EXPERIMENT = """
group: g
output: out
vars: {n: 1, flags: [a, "${n}"], base: m}
defaults: {retries: 1, env: {A: "${n}"}, time: 1h, gpus: 0, snapshot: false}
jobs:
  fit:
    run: echo ${lr} ${output} ${gpus} ${env.PATH}
    sweep: {lr: [0.1, 0.2]}
    prune: {warmup: 10, keep: 0.5, metric: "loss:min"}
    select: eval_loss:min
    resume_args: --from ${checkpoint}
    memory: 1G
  test:
    run: [echo, "${fit.output}", "${flags}"]
    sweep: [{lr: 0.1}]
    name: t-${lr}
    output: own/${lr}
    env: [B=1]
    cwd: .
    lock: [a]
  soup:
    merge:
      merge_method: linear
      models: [{model: "${fit.best}"}, {model: "${base}", parameters: {weight: [1, 2]}}]
      parameters: {weight: 0.5}
    after_any: ["t*"]
    priority: 2
  ship: {export: {model: "${soup.output}", output_dir: shipped}, after: fit, hold: true}
"""
SWIFT = """
cmd: sft
requirements: {gpu: "0", ddp: "1"}
eval_requirements: {gpu: 0}
eval_dataset: [arc]
eval_args: {eval_limit: 2}
env: {A: 1}
args: {model: m, dataset: "a.jsonl#5 b", hub_token: abcdefghijk}
experiment: [{name: a, args: {output_dir: o}}, {name: b, env: {B: 2}, requirements: {ddp: 2}}]
"""
SETTINGS = """
gpus: [0, 1-2]
notify: "true"
venvs: {swift: v}
backends: {export: {dtype: float16}}
target: big
targets: {big: {partition: gpu, poll: 30, time: "1:00:00", setup: [a], max_jobs: 2}}
patterns: ['step (?P<step>\\d+) (?P<x>\\S+)']
grace: 10s
busy_memory: 1G
cpu_jobs: 2
keys: {quit: q}
"""
ROUNDS = 300


@pytest.mark.parametrize("text", [EXPERIMENT, SWIFT], ids=["experiment", "swift"])
def test_a_mutated_experiment_is_planned_or_refused(deck, gpus, tmp_path, monkeypatch, text):
    gpus("2x24GiB")
    save_model(tmp_path / "m", random_weights())
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    Path("swift").touch(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    fuzz(yaml.safe_load(text), "study.json", lambda path: planned(deck, path, warn=len), ROUNDS)


def test_mutated_settings_are_read_or_refused(tmp_path):
    fuzz(yaml.safe_load(SETTINGS), tmp_path / "config.yaml", read_settings, ROUNDS)
