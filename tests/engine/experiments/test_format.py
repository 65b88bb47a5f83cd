import json
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gpudeck import UserError
from gpudeck.engine.experiments.submitting import submit
from tests.support.decks import log_of, write_settings
from tests.support.experiments import planned, refusal, run, write
from tests.support.forms import FORMS
from tests.support.weights import random_weights, save_model


def words(deck, text, **options):
    return {name: s.command[1:] for name, s in planned(deck, write(text), **options).items()}


def test_a_job_runs_in_its_files_folder_and_writes_under_runs(deck, tmp_path):
    write("jobs: {one: {run: 'pwd > ${output}/where'}}", "my study/tldr.yaml")
    run(deck, "my study/tldr.yaml")
    job = deck.job("one")
    assert (job.group, job.output) == ("tldr", f"{tmp_path}/my study/runs/tldr/one")
    assert Path(job.output, "where").read_text() == f"{tmp_path}/my study\n"


def test_names_are_filled_in_and_the_rest_passes_through(deck, tmp_path, monkeypatch):
    monkeypatch.setenv("DATA", "/data")
    text = """
        vars: {file: "${env.DATA}/${kind}.txt", kind: news, lr: 1e-5, none: null, on: true}
        jobs:
          a: {run: [echo, "${file}", "${lr}", "x=${none}", "${on}", "${now:%H}", "$${HOME}"]}
          b: {run: [echo, "${output}", "${gpus}", "${python}"]}
    """
    assert words(deck, text) == {
        "a": ("/data/news.txt", "1e-5", "x=null", "true", "${now:%H}", "${HOME}"),
        "b": (f"{tmp_path}/runs/study/b", "0", sys.executable),
    }


@pytest.mark.parametrize("form", ["${v}", '"${v}"', "'${v}'", '"$(printf %s ${v})"'])
def test_a_value_stays_one_word_in_a_shell_string(deck, form):
    value = """two  words; $(touch made) 'q' "d" *"""
    job = {"run": f"printf '[%s]' {form}"}
    Path("study.json").write_text(json.dumps({"vars": {"v": value}, "jobs": {"a": job}}))
    run(deck, "study.json")
    assert log_of(deck, "a") == f"[{value}]"


def test_gpus_is_the_count_that_the_job_gets(deck, gpus):
    gpus("4x24GiB")
    text = "jobs: {a: {run: [echo, '${gpus}']}, b: {run: [echo, '${gpus}'], gpus: '3'}}"
    assert words(deck, text) == {"a": ("1",), "b": ("3",)}


def test_defaults_apply_unless_overridden_and_env_adds_up(deck):
    text = """
        defaults: {retries: 2, env: {A: 1, B: 2}, after: prepare}
        jobs:
          a: {run: "true", retries: 0, env: {B: 3}, resume-args: "--from ${checkpoint}"}
          prepare: {run: "true"}
    """
    prepare, a = deck.submit(write(text))
    assert (prepare.options["retries"], a.options.get("retries", 0)) == (2, 0)
    assert dict(entry.split("=") for entry in a.options["env"]) == {"A": "1", "B": "3"}
    assert (prepare.after, a.after) == ((), (prepare.id,))
    assert a.options["resume_args"] == "--from ${checkpoint}"


def test_a_sweep_is_a_grid_or_a_list_of_points(deck):
    text = """
        jobs:
          grid: {run: [echo, "${lr}", "${r}"], sweep: {lr: [1e-5, 0.1], r: [8, 16]}}
          list: {run: [echo, "${m}"], sweep: [{m: org/a}, {m: b}]}
    """
    assert words(deck, text) == {
        "grid-lr1e-05-r8": ("1e-5", "8"),
        "grid-lr1e-05-r16": ("1e-5", "16"),
        "grid-lr0.1-r8": ("0.1", "8"),
        "grid-lr0.1-r16": ("0.1", "16"),
        "list-morg_a": ("org/a",),
        "list-mb": ("b",),
    }


def test_points_never_share_an_output_or_get_too_long_a_name(deck, tmp_path):
    text = f"""
        jobs:
          a: {{run: "echo ${{n}}", output: out, sweep: {{n: [1, {"x" * 300}, {"x" * 301}]}}}}
          b: {{run: "true", output: "own ${{n}}", sweep: {{n: [1]}}}}
    """
    outputs = [spec.options.output for spec in planned(deck, write(text)).values()]
    assert (outputs[0], outputs[3]) == (f"{tmp_path}/out/a-n1", f"{tmp_path}/own 1")
    assert len(set(outputs)) == 4 and max(len(os.path.basename(o)) for o in outputs) <= 120


def test_a_sweep_follows_the_matching_points_of_another(deck, tmp_path):
    text = """
        jobs:
          fit: {run: "echo ${n}", sweep: {n: [1, 2]}}
          test: {run: [echo, "${fit.output}", "${n}"], sweep: {n: [2]}}
    """
    _, second, test = deck.submit(write(text))
    assert (test.after, test.command[1]) == ((second.id,), second.output)


def test_best_is_the_best_run_that_is_done(deck):
    text = """
        jobs:
          pick: {run: "echo ${fit.best}"}
          fit:
            run: echo "step 1 eval_accuracy=${score}"; test ${score} != 0.9
            sweep: {score: [0.2, 0.7, 0.9, 0.4]}
            select: eval_accuracy:max
    """
    run(deck, write(text, "a b/study.yaml"))
    assert deck.job("fit-score0.9").state == "failed"
    assert log_of(deck, "pick").strip() == deck.job("fit-score0.7").output


def test_a_backends_own_output_is_the_one_that_others_get(deck, tmp_path):
    save_model(tmp_path / "m", random_weights())
    text = """
        jobs:
          ship: {export: {model: m, output_dir: "my models/x"}}
          look: {run: [ls, "${ship.output}"]}
    """
    run(deck, write(text))
    assert deck.job("ship").output == f"{tmp_path}/my models/x"
    assert "model.safetensors" in log_of(deck, "look")


def test_set_changes_a_var_a_sweep_or_any_key(deck):
    text = """
        vars: {n: 1}
        jobs:
          a: {run: [echo, "${n}", "${lr}"], sweep: {lr: [1, 2]}, env: &shared {X: 1}}
          b: {run: [echo, "${undeclared}"], env: *shared}
    """
    values = {"n": 5, "lr": 3, "undeclared": "u", "a.env.X": 2, "defaults.retries": 4}
    specs = planned(deck, write(text), values=values)
    found = {name: (s.command[1:], s.options.env, s.options.retries) for name, s in specs.items()}
    assert found == {"a-lr3": (("5", "3"), ("X=2",), 4), "b": (("u",), ("X=1",), 4)}
    assert "nothing is named 'lrr'. Did you mean 'lr'?" in refusal(
        deck, "study.yaml", set={"lrr": 1}
    )


MISTAKES = {
    "job:\n  a: {run: ls}": "1: unknown key 'job'. Did you mean 'jobs'?",
    "jobs:\n  a:\n    run: ls\n    retrys: 1": "4: unknown key 'retrys'. Did you mean 'retries'?",
    "jobs:\n  a:\n    run: ls\n    gpus: two": "4: in 'a': gpus: 'two' is not a number",
    "defaults:\n  time: soon\njobs:\n  a: {run: ls}": "2: in 'a': time: 'soon' is not a duration",
    "jobs:\n  a: {run: ls}\n  a: {run: ls}": "3: 'a' is already set on line 2",
    "jobs:\n  a: {gpus: 0}": "2: 'a' does nothing",
    "jobs:\n  a: {run: ls, eval: {}}": "2: 'a' has both run and eval",
    "jobs:\n  ../a: {run: ls}": "2: '../a' cannot be a job's name",
    "jobs:\n  a:\n    gpus: 0\n    run: pyhton x": "4: in 'a': There is no command 'pyhton'",
    "jobs:\n  a:\n    run: sh trian.sh": "3: in 'a': There is no trian.sh",
    "vars: {rate: 1}\njobs:\n  a:\n    run: echo ${rat}": (
        "4: in 'a': Unknown name in ${rat}. Did you mean 'rate'? For a literal ${, write $${."
    ),
    "jobs:\n  a:\n    run: echo ${PATH}": "3: in 'a': Unknown name in ${PATH}. Did you mean 'env.",
    "jobs:\n  a:\n    run: echo ${env.NOT_SET}": "3: in 'a': ${env.NOT_SET}: NOT_SET is not set",
    "jobs:\n  sft: {run: ls}\n  a:\n    run: ls ${stf.output}": "Did you mean 'sft.output'?",
    "jobs:\n  sft: {run: ls}\n  a:\n    run: ls\n    after: sf": (
        "5: in 'a': after: there is no job 'sf'. Did you mean 'sft'?"
    ),
    "jobs:\n  a: {run: ls, after: b}\n  b: {run: 'ls ${a.output}'}": (
        "2: in 'a': These jobs wait for each other in a cycle: a -> b -> a."
    ),
    "jobs:\n  a: {run: 'ls ${a.best}'}": "in a cycle: a -> a.",
    "jobs:\n  a: {run: ls, output: '${output}/x'}": "2: in 'a': Its output is defined by itself",
    "vars: {x: '${y}', y: '${x}'}\njobs:\n  a: {run: 'ls ${x}'}": "cycle: x -> y -> x",
    "jobs:\n  s: {run: 'ls ${n}', sweep: {n: [1, 2]}}\n  a:\n    run: ls ${s.output}": (
        "4: in 'a': 's' is a sweep, with an output for each point. Write ${s.best}"
    ),
    "jobs:\n  a:\n    run: ls ${n}\n    sweep: {n: [1, 1]}": "4: in 'a': Two jobs would be named",
    "jobs:\n  a:\n    run: ls ${n}\n    sweep: {n: []}": "4: sweep: 'n' needs a list of values",
    "jobs:\n  a:\n    run: ls\n    prune: true": "4: 'prune' compares the runs of a sweep",
    "jobs:\n  a:\n    run: ls ${n}\n    sweep: {n: [1]}\n    prune:\n      kep: 0.5": (
        "6: in 'a': Unknown option 'kep'. Did you mean 'keep'?"
    ),
    "jobs:\n  a:\n    export:\n      model: ./absent": "4: in 'a': ",
    "jobs:\n  a:\n    export:\n      model: m\n      dtyp: float16": (
        "5: in 'a': Unknown option 'dtyp'. Did you mean 'dtype'?"
    ),
    "jobs:\n  a: {export: m, output: o}\n  b: {export: m, output: o}": "3: in 'b': Another job",
    "": "1: there are no jobs",
    "- a": "1: expected 'key: value' lines",
}


@pytest.mark.parametrize("text", MISTAKES, ids=range(len(MISTAKES)))
def test_a_mistake_is_named_with_its_line_and_nothing_is_queued(deck, text):
    good = write("jobs: {fine: {run: ls}}", "good.yaml")
    message = refusal(deck, good, write(text))
    assert message.startswith("study.yaml:") and message.count("study.yaml") == 1
    assert MISTAKES[text] in message


def test_a_missing_data_file_is_refused_unless_an_earlier_job_writes_it(deck, tmp_path):
    save_model(tmp_path / "m", random_weights())
    text = """
        jobs:
          make: {run: "true"}
          score:
            eval:
              model: m
              dataset: %s/test.jsonl
    """
    assert "study.yaml:6: in 'score'" in refusal(deck, write(text % "data"))
    assert list(planned(deck, write(text % "${make.output}"))) == ["make", "score"]


def test_a_sweep_key_that_nothing_uses_warns(deck):
    warnings = []
    planned(deck, write("jobs:\n  a: {run: ls, sweep: {lr: [1, 2]}}"), warn=warnings.append)
    assert "study.yaml:2: in 'a': The sweep sets 'lr', but nothing uses ${lr}." in warnings


def test_too_many_jobs_are_refused_before_any_is_expanded(deck):
    axes = {key: list(range(100)) for key in "abcdefgh"}
    write(json.dumps({"jobs": {"a": {"run": "ls", "sweep": axes}}}))
    assert "10,000,000,000,000,000 jobs in all, and the limit is 10,000" in refusal(
        deck, "study.yaml"
    )
    write("jobs: {a: {run: 'ls ${n}', sweep: {n: [1, 2]}}, b: {run: ls}}")
    write_settings(max_jobs=2)
    assert "Raise max_jobs" in refusal(deck, "study.yaml")
    write_settings(max_jobs=3)
    assert len(planned(deck, "study.yaml")) == 3


@pytest.mark.parametrize("double", ["${v%d}${v%d}", ["${v%d}", "${v%d}"]])
def test_variables_cannot_multiply_without_end(deck, double):
    variables = {f"v{n}": json.loads(json.dumps(double) % (n + 1, n + 1)) for n in range(30)}
    write(json.dumps({"vars": {**variables, "v30": "x"}, "jobs": {"a": {"run": "echo ${v0}"}}}))
    assert "characters long" in refusal(deck, "study.yaml")


def chain(count, link, end):
    return {f"v{n}": link(f"v{n + 1}") for n in range(count)} | {f"v{count}": end}


def doubling(name):
    return {"run": "ls", "output": f"${{{name}.output}}" * 2}


def nested(name):
    return json.loads("[" * 60 + f'"${{{name}}}"' + "]" * 60)


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ({"vars": chain(40, "${{{}}}".format, 1)}, "more than 32 deep"),
        ({"vars": chain(30, nested, 1)}, "lead through too many others"),
        ({"vars": {"v0": "x" * 90_000}}, "come to over 2,000,000 characters"),
        ({"jobs": chain(40, doubling, {"run": "ls"})}, "come to over 2,000,000 characters"),
        ({"jobs": {"a": {"run": "x" * 9000, "sweep": {"n": [*range(9000)]}}}}, "over 64M of text"),
        ({"vars": {"v0": 1}, "group": "é" * 200}, "over 255 bytes"),
    ],
    ids=["chain", "nesting", "length", "doubling", "sweep", "output"],
)
def test_what_is_past_a_limit_once_filled_in_is_refused(deck, document, message):
    write(json.dumps({"jobs": {"a": {"run": ["echo", *["${v0}"] * 30]}}, **document}))
    assert message in refusal(deck, "study.yaml")


def test_an_error_never_quotes_a_token(deck, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "hunter2hunter2")
    message = refusal(deck, write("jobs: {a: {run: ls, cwd: '${env.MY_TOKEN}'}}"))
    assert "There is no folder" in message and "hunter2" not in message


def test_a_file_is_the_same_experiment_however_it_was_saved(deck):
    text = "jobs:\n  a:\n    run: echo é ${n}\n    retries: 2\n    sweep: {n: [1, 0.5]}\n"
    assert run(deck, write(text)) == ["a-n1", "a-n0.5"]
    for save in FORMS.values():
        Path("study.yaml").write_bytes(save(text))
        assert deck.submit(".") == []


_KEYS = "run sweep prune after env name group output gpus cwd select resume_args a n".split()  # noqa: SIM905
_TEXTS = ["ls", "", "a", "*", "${n}", "${a.best}", "${b.output}", "${gpus}", "${", "${}", "\0"]
_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 2) | st.sampled_from(_TEXTS),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(_KEYS), inner),
    max_leaves=5,
)
_JOBS = st.builds(
    lambda action, rest: action | rest,
    st.just({"run": "ls"})
    | st.dictionaries(st.sampled_from(["run", "merge", "export"]), _VALUES, max_size=1),
    st.dictionaries(st.sampled_from(_KEYS[:-2]), _VALUES, max_size=2),
)


@settings(max_examples=150, suppress_health_check=list(HealthCheck))
@given(
    st.fixed_dictionaries(
        {"jobs": st.dictionaries(st.sampled_from("ab"), _JOBS, min_size=1)},
        optional={"vars": st.fixed_dictionaries({"n": _VALUES})},
    ),
    st.dictionaries(st.sampled_from(["defaults", "group", "output"]), _VALUES, max_size=1),
    st.dictionaries(st.sampled_from(["n", "a.sweep.n", "a.run.0", "vars"]), _VALUES, max_size=1),
)
def test_any_file_is_read_or_refused_with_a_message(deck, document, more, values):
    Path("study.json").write_text(json.dumps(document | more))
    with suppress(UserError):
        found = submit(deck.intake(warn=print), ["study.json"], values=values, dry_run=True)
        assert len(found.specs) >= len(document["jobs"])


def test_a_sweep_in_a_git_tree_runs_from_a_snapshot_and_reads_what_came_before(deck):
    subprocess.run(["git", "init", "-q"], check=True)
    write('cat "$1/made" > "$2/seen"; echo queued', "fit.sh")
    text = """
        jobs:
          make: {run: "echo data > ${output}/made", hold: true}
          fit: {run: "sh fit.sh ${make.output} ${output} ${n}", sweep: {n: [1]}}
    """
    make, fit = deck.submit(write(text))
    write("echo edited", "fit.sh")
    deck.release(make)
    deck.wait()
    note, *printed = log_of(deck, fit).splitlines()
    assert note.startswith("gpudeck: Edited since submit: fit.sh.")
    assert (printed, Path(fit.output, "seen").read_text()) == (["queued"], "data\n")
    run(deck, "study.yaml", set={"make.run": "echo new > ${output}/made", "make.hold": False})
    assert log_of(deck, "fit-n1") == "edited\n"
