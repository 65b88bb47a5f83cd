import json
import sys
import tracemalloc
from pathlib import Path

import pytest

from gpudeck.backends.protocol.backend import KINDS, options_class
from gpudeck.backends.protocol.documents import parse
from gpudeck.backends.train.signatures import trainer_arguments
from gpudeck.common.scalars import parse_scalar, resolve_options, resolve_scalars
from gpudeck.console.cli.arguments import parse as parse_flags
from gpudeck.console.cli.backend_command import drafts
from gpudeck.console.cli.commands import load
from gpudeck.console.cli.typed_command import read_typed
from gpudeck.engine.experiments.reading import read_jobs
from gpudeck.engine.settings.config_file import load_settings
from tests.support.decks import gpudeck_json
from tests.support.experiments import planned, refusal, run, write

WORDS = ["12.10", "8471e23", "1_000", "+5", "-0", "1e-5", "2E5", ".5", "True", "~", "null", ""]


@pytest.mark.parametrize("word", WORDS)
def test_a_value_reaches_commands_and_variables_as_typed(deck, word):
    text = f"""
        vars:
          v: {word}
        jobs:
          a:
            run:
              - echo
              - {word}
              - ${{v}}
              - x${{v}}
              - ${{s}}
            env:
              A: {word}
              B: ${{v}}
            sweep:
              s:
                - {word}
    """
    [spec] = planned(deck, write(text)).values()
    assert spec.command[1:] == (word, word, f"x{word}", word)
    assert spec.options.variables() == {"A": word, "B": word}


def test_names_and_folders_keep_their_text(deck, tmp_path):
    text = """
        group: 1.10
        output: 2.50
        jobs:
          a: {run: ls, name: 3.10, lock: 1_000, time: 1_000, hold: True, gpus: ~, cwd: ~}
          b: {run: ls, output: 4.0e1, group: True, after: 3.10, sweep: ~, env: ~}
    """
    a, b = (spec.options for spec in planned(deck, write(text)).values())
    assert (a.output, a.lock, a.time, a.hold) == (
        f"{tmp_path}/2.50/1.10/3.10",
        ("1_000",),
        1e3,
        True,
    )
    assert (a.cwd, b.output, b.group) == (str(Path.home()), f"{tmp_path}/4.0e1", "True")


def test_a_list_is_as_typed_and_a_mapping_stays_json(deck):
    text = """
        vars: {l: [1.10, +5, True, a], m: {x: [1e-6, 1_000], y: False}}
        jobs: {a: {run: [echo, "${l}", "${m}"]}}
    """
    found = planned(deck, write(text))["a"].command[1:]
    assert found == ('[1.10,+5,True,"a"]', '{"x":[1e-6,1000],"y":false}')


def test_points_are_named_as_typed_but_for_negative_exponents(deck):
    points = {"v3.1": 3.1, "v3.10": 3.1, "v1e-05": 1e-5, "v0.0003": 3e-4, "v8471e23": "8471e23"}
    text = """
        jobs:
          a: {run: [echo, "${v}"], sweep: {v: &all [3.1, 3.10, 1e-5, 3e-4, 8471e23]}, hold: true}
          b: {run: [echo, "${a.output}", "${v}"], sweep: {v: *all}}
    """
    jobs = deck.submit(write(text))
    assert [job.command[1] for job in jobs[5:]] == [job.output for job in jobs[:5]]
    line = "gpudeck run --hold --name a --sweep v=3.1,3.10,1e-5,3e-4,8471e23 echo '${v}'"
    for found in (jobs[:5], read_typed(deck, line).queue(deck)):
        assert {job.name[2:]: job.params["v"] for job in found} == points
        assert [job.command[1] for job in found] == ["3.1", "3.10", "1e-5", "3e-4", "8471e23"]


def test_set_keeps_its_text(deck):
    write("jobs: {a: {run: [echo, '${v}', '${s}'], sweep: {s: [1]}}}")
    values = ("--set=v=12.10", "--set=s=[1.50]", "--set=a.env.X=+5", "--set=a.hold=True")
    [job] = gpudeck_json("submit", "study.yaml", *values)
    assert (job["name"], job["command"][1:]) == ("a-s1.50", ["12.10", "1.50"])
    assert list(deck.job("1").options["env"]) == ["X=+5"]


def test_a_backend_gets_text_for_text_and_numbers_for_numbers(deck):
    text = """
        vars: {v: 1.10, lr: 1e-5}
        jobs:
          a:
            train:
              model_revision: ${v}
              language: 1.0e1
              run_name: ${v}
              learning_rate: ${lr}
              lora_r: +8
              model_init_kwargs: {revision: 2.50, dropout: 0.10}
              dataset_kwargs: {skip_prepare_dataset: False}
    """
    [job] = read_jobs(deck.intake(), [write(text)], {}, None)
    assert json.loads(json.dumps(job.draft.backend)) == {
        "model_revision": "1.10",
        "language": "1.0e1",
        "run_name": "1.10",
        "learning_rate": 1e-5,
        "lora_r": 8,
        "model_init_kwargs": {"revision": "2.50", "dropout": 0.1},
        "dataset_kwargs": {"skip_prepare_dataset": False},
    }


def test_the_trainers_arguments_are_text_where_it_says_so():
    if not (known := trainer_arguments(sys.executable, "sft")):
        pytest.skip("TRL is not installed")
    text = {key for key in known if resolve_scalars(parse_scalar("1.10"), key) == "1.10"}
    assert {"run_name", "hub_revision", "project", "dataset_text_field", "eos_token"} <= text
    assert not [key for key in text if known[key].types & {"int", "float"}]


@pytest.mark.parametrize("kind", KINDS)
def test_a_default_from_the_settings_keeps_its_text(kind):
    given = dict.fromkeys(
        ("dataset_config", "hub_repo_id", "model", "output"), parse_scalar("1.10")
    )
    assert (
        resolve_scalars(given)
        == resolve_options(options_class(kind), given)
        == dict.fromkeys(given, "1.10")
    )


def test_settings_keep_their_text_through_the_cache(tmp_path):
    path, cache = tmp_path / "settings.yaml", str(tmp_path / "cache")
    path.write_text("{venvs: {py: 3.10}, targets: {x: {account: 1_000}}, grace: 1_000, theme: ~}")
    for settings in (load_settings(str(path), cache), load_settings(str(path), cache)):
        assert (settings.venvs, settings.targets) == ({"py": "3.10"}, {"x": {"account": "1_000"}})
        assert (settings.grace, settings.theme) == (1000, None)


def test_a_merge_config_keeps_names_as_text_and_weights_as_numbers():
    entry = {"model": {"path": "2.0e1", "revision": "1.10"}, "parameters": {"weight": 0.5}}
    text = "models: [{model: {path: 2.0e1, revision: 1.10}, parameters: {weight: 0.50}}]"
    assert parse(text, "f") == {"models": [entry]}


def test_json_that_yaml_rejects_keeps_its_numbers():
    assert str(parse('{"a":"\\ud83d\\ude00",\n"b"\n:1.10}', "f", as_written=True)["b"]) == "1.10"


def test_other_text_is_a_change_and_another_spelling_of_an_exponent_is_none(deck):
    text = "jobs: {a: {run: [echo, %s], env: {V: %s}}}"
    assert run(deck, write(text % ("1e-05", "12.1"))) == ["a"]
    assert run(deck, write(text % ("1e-5", "12.1"))) == []
    assert run(deck, write(text % ("1e-5", "12.10"))) == ["a"]
    assert run(deck, write(text % ("2e-5", "12.10"))) == ["a"]


def test_jobs_that_the_deck_has_under_the_usual_exponents_keep_their_folders(deck):
    text = """
        jobs:
          a: {run: "true", name: "a${lr}", output: "out/${lr}", sweep: {lr: [%s]}}
          b: {run: [ls, "${a%s.output}"]}
    """
    assert list(planned(deck, write(text % ("1e-5", "1e-5")))) == ["a1e-5", "b"]
    assert run(deck, write(text % ("1e-05", "1e-05"))) == ["a1e-05", "b"]
    assert run(deck, write(text % ("1e-5", "1e-05"))) == []


@pytest.mark.parametrize(
    "job",
    [
        {"run": ["echo", "${big}"]},
        {"run": "ls", "env": {"A": "${big}"}},
        {"run": "ls", "output": "${big}"},
        {"run": "ls", "sweep": {"n": [*range(9000)], "m": ["${big}"]}, "name": "a${n}"},
        {"run": "ls", "sweep": {"n": [*range(9000)], "m": ["x" * 90_000]}},
        {"export": {"model": "${big}"}},
    ],
    ids=["command", "env", "output", "params", "axis", "backend"],
)
def test_too_much_text_once_filled_in_is_refused_before_it_is_all_made(deck, job):
    jobs = {"first": {"run": "ls ${a.best}"}, "a": {"sweep": {"n": [*range(9000)]}, **job}}
    write(json.dumps({"vars": {"big": "${part}" * 9, "part": "x" * 10_000}, "jobs": jobs}))
    tracemalloc.start()
    try:
        assert "over 64M of text" in refusal(deck, "study.yaml")
        assert tracemalloc.get_traced_memory()[1] < 200 << 20
    finally:
        tracemalloc.stop()


def test_a_backend_on_the_command_line_gets_text_and_numbers_too(deck):
    line = "--output o --run_name 1.10 --learning_rate 1e-5 --language ${v} --seed ${v}"
    arguments = parse_flags("train", load("train"), [*line.split(), "--sweep=v=+5"])
    [draft] = drafts(deck, arguments)
    assert draft.backend == {"run_name": "1.10", "learning_rate": 1e-5, "language": "+5", "seed": 5}
