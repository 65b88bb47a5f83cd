import json
import shlex
from pathlib import Path

import pytest

from gpudeck import UserError
from gpudeck.console.cli.typed_command import read_typed
from gpudeck.console.tui.forms.experiment_file import save_experiment
from gpudeck.console.tui.forms.fields import all_fields, declared_fields
from gpudeck.console.tui.forms.filled import Filled, Start, start_from_job
from gpudeck.console.tui.forms.next_steps import next_step
from gpudeck.console.tui.forms.outlook import plan_rows, when_and_where
from gpudeck.console.tui.forms.values import pieces, text_of
from gpudeck.engine.model.job import Preview
from gpudeck.engine.model.options import JobOptions
from tests.support.decks import log_of
from tests.support.screens import gpu, row


@pytest.fixture
def models(deck):
    """Writes two models of one tensor each, and some data."""
    import numpy
    from safetensors.numpy import save_file

    for name, value in (("a", 1.0), ("b", 3.0), ("c,d", 5.0)):
        Path(name).mkdir()
        Path(name, "config.json").write_text(json.dumps({"model_type": "gpt2"}))
        save_file({"w": numpy.full((2, 2), value, "float32")}, f"{name}/model.safetensors")
    for name in ("train", "held"):
        Path(f"{name}.jsonl").write_text(json.dumps({"text": name}) + "\n")


def new(kind, **texts):
    return Filled(Start(kind), {"hold": "true", **texts})


def changed(start, **texts):
    return Filled(start, {**start.texts, **texts})


@pytest.mark.parametrize(
    ("name", "text", "values"),
    [
        ("lora_r", "8, 16,", ["8", "16"]),
        ("dataset_train_split", "train[:10,5]", ["train[:10,5]"]),
        ("dataset", '"a,b.csv",c.csv', ["a,b.csv", "c.csv"]),
        ("gpu_ids", "0,1", ["0,1"]),
        ("gpu_ids", "0,1 | 2,3", ["0,1", "2,3"]),
        ("env", "A=0,1 B='x | y'", ["A=0,1 B='x | y'"]),
        ("lora_target_modules", "q_proj,v_proj", ["q_proj,v_proj"]),
        ("chat_template", "{{ a | trim }}, b", ["{{ a | trim }}, b"]),
        ("model", "c,d", ["c,d"]),
    ],
)
def test_only_a_comma_between_values_makes_a_sweep(models, name, text, values):
    field = declared_fields("train")[name]
    assert pieces(field, text, ".") == values
    if not field.repeat:
        assert pieces(field, text_of(field, values[0]), "/") == values[:1]


def test_a_thousands_separator_is_no_sweep():
    with pytest.raises(UserError, match="Write 10000"):
        pieces(declared_fields("train")["max_steps"], "10,000", ".")


TRAIN = {"model": "a", "dataset": "train.jsonl"}
FORMS = [
    ("command", {"command": "echo ${HOME} {a,b} | cat", "env": "A=0,1", "output": "out"}),
    (
        "command",
        {"command": "echo ${v} ${output}", "sweep": "v=3.10,[1,2]", "priority": "1,2", "gpus": "0"},
    ),
    ("command", {"command": "gpudeck run --sweep n=1,2 --output o -- echo '${n}'", "name": "x"}),
    ("merge", {"model": "a b", "weight": "0.3 0.7 | 1 1", "out_dtype": "float16,float32"}),
    ("export", {"model": '"c,d",a', "output": "ship", "env": "A=1,2 | A=3", "cwd": "."}),
    ("eval", {"model": "a", "dataset": "train.jsonl held.jsonl", "output": "scores"}),
    ("train", {**TRAIN, "learning_rate": "1e-5,3e-4", "lora": "true,false", "max_steps": "2"}),
    ("train", {**TRAIN, "optim_args": "a=1,b=2", "label_names": "x y", "seed": "-1"}),
]


@pytest.mark.parametrize(("kind", "texts"), FORMS)
def test_the_command_line_and_the_file_give_the_jobs_that_enter_does(deck, models, kind, texts):
    def described(jobs):
        found = [
            (job.command_line.replace(f"{job.cwd}/", "") if job.kind == "run" else job.params)
            for job in jobs
        ]
        found += [job.options for job in jobs]
        deck.cancel(jobs)
        return found

    form = new(kind, group="g", **texts)
    line = form.command_line(deck)
    save_experiment(deck, form, "studies/s.yaml")
    by_enter = described(form.send(deck))
    assert described(read_typed(deck, line).queue(deck)) == by_enter
    assert described(deck.submit("studies/s.yaml")) == by_enter


def test_a_sweep_of_lists_gives_each_job_its_list(deck, models):
    from safetensors.numpy import load_file

    jobs = deck.wait(new("merge", model="a b", weight="1 3 | 1 1", hold="").send(deck))
    assert [load_file(f"{job.output}/model.safetensors")["w"][0, 0] for job in jobs] == [2.5, 2.0]


def test_points_that_write_one_gguf_file_each_keep_the_ending(deck, models):
    form = new("export", model="a,b", output="ship.gguf")
    outputs = [point.options["output"] for point in form.request(deck).points(deck)]
    assert outputs == ["ship/ship-modela.gguf", "ship/ship-modelb.gguf"]


def test_a_file_is_never_replaced_and_holds_no_secret(deck):
    Path("s.yaml").write_text("mine")
    with pytest.raises(UserError, match="exists already"):
        save_experiment(deck, new("command", command="true"), "s.yaml")
    secret = new("command", command="true", env="HF_TOKEN=hf_secret1")
    with pytest.raises(UserError, match="holds a secret"):
        save_experiment(deck, secret, "t.yaml")
    assert (Path("s.yaml").read_text(), Path("t.yaml").exists()) == ("mine", False)


def test_a_copy_does_not_give_away_a_secret_of_its_jobs_environment(deck, monkeypatch):
    monkeypatch.setenv("MY_API_KEY", "opensesame1")
    deck.cancel(deck.run("echo opensesame1", hold=True))
    monkeypatch.delenv("MY_API_KEY")
    copy = changed(start_from_job(deck, "1"))
    assert copy.command_line(deck).endswith("'echo ***'")
    with pytest.raises(UserError, match="holds a secret"):
        save_experiment(deck, copy, "s.yaml")


def test_a_search_is_saved_as_one(deck):
    form = new("command", command="echo ${x}", search="x=1:9", trials="3", name="tune")
    save_experiment(deck, form, "s.yaml")
    assert [job.name for job in deck.submit("s.yaml")] == [job.name for job in form.send(deck)]


def test_the_trainers_arguments_are_fields_with_their_help_and_our_defaults(deck):
    fields = all_fields(deck, "train", {"task": "dpo"})
    assert (fields["logging_steps"].default, fields["bf16"].default) == ("10", "")
    assert "cosine" in fields["lr_scheduler_type"].completer
    assert "reference model" in fields["beta"].help
    assert "beta" not in all_fields(deck, "train", {})


def test_a_copy_of_a_point_gets_a_name_an_output_and_parameters_of_its_own(deck, models):
    first, _ = new("train", **TRAIN, learning_rate="1e-3,1e-2", max_steps="2").send(deck)
    deck.cancel(first)
    start = start_from_job(deck, "1")
    (copy,) = changed(start, learning_rate="0.5", max_steps="").send(deck)
    assert copy.name == "train-learning_rate0.5"
    assert copy.output == str(Path("runs/train/train-learning_rate0.5").absolute())
    assert (copy.params["learning_rate"], "max_steps" in copy.params) == (0.5, False)
    points = changed(start, learning_rate="0.1,0.2").send(deck)
    assert [job.params["learning_rate"] for job in points] == [0.1, 0.2]
    assert len({job.output for job in deck.jobs()}) == 5


def test_a_waiting_backend_job_is_edited_in_place_and_a_copy_spares_its_output(deck, models):
    (job,) = new("merge", model="a b").send(deck)
    (edited,) = changed(start_from_job(deck, "1"), weight="1 3", priority="2").send(deck)
    assert (edited.id, edited.output, edited.priority) == (1, job.output, 2)
    assert edited.params["weight"] == [1, 3]
    with pytest.raises(UserError, match="cannot make a sweep"):
        changed(start_from_job(deck, "1"), seed="1,2").send(deck)
    deck.wait(deck.release(job))
    (copy,) = changed(start_from_job(deck, "1")).send(deck)
    assert copy.output == f"{job.output}-2"


TRAINS = """
    mkdir -p out/checkpoint-1 out/checkpoint-2
    cp a/* out/checkpoint-1; cp b/* out/checkpoint-2
    echo "step 1 eval_loss 1.0"; echo "step 2 eval_loss 2.0"
"""


def test_a_step_after_an_unfinished_run_takes_its_best_checkpoint_at_its_end(deck, models):
    from safetensors.numpy import load_file

    run = deck.run(TRAINS, name="mine", output="out", hold=True)
    start = next_step(deck, "export", ["1"], sound_only=False)
    assert start.texts == {"model": "${1.best}", "output": "runs/mine-export"}
    save_experiment(deck, changed(start), "s.yaml")
    (export,) = changed(start).send(deck)
    assert (export.after, export.reason) == ((1,), "after #1")
    assert next_step(deck, "export", ["1"], sound_only=False).texts["output"].endswith("export-2")
    deck.release(run)
    assert deck.wait(export)[0].state == "done", log_of(deck, export)
    assert load_file("runs/mine-export/model.safetensors")["w"][0, 0] == 1.0
    assert next_step(deck, "eval", ["1"], sound_only=False).texts["model"] == "out/checkpoint-1"
    assert deck.submit_files(["s.yaml"], dry_run=True).preview([]).after == (1,)


def test_an_edit_that_drops_a_runs_checkpoint_stops_waiting_for_it(deck, models):
    deck.run("true", hold=True)
    new("export", model="${1.best}").send(deck)
    assert changed(start_from_job(deck, "2"), model="a").send(deck)[0].after == ()


def test_further_training_and_evaluation_carry_over_what_suits_them(deck, models):
    own = {"eval_dataset": "held.jsonl", "lora": "true", "lora_r": "4", "max_steps": "2"}
    new("train", **TRAIN, **own, learning_rate="1e-3,1e-2", group="g").send(deck)
    further = next_step(deck, "train", ["1", "2"], sound_only=False)
    assert {"lora", "max_steps", "dataset", "group"} <= set(further.texts)
    assert not {"lora_r", "learning_rate", "hold"} & set(further.texts)
    assert [job.after for job in changed(further, hold="true").send(deck)] == [(1,), (2,)]
    scored = changed(next_step(deck, "eval", ["1", "2"], sound_only=False)).send(deck)
    assert [(job.after, job.params["dataset"]) for job in scored] == [
        ((1,), ["held.jsonl"]),
        ((2,), ["held.jsonl"]),
    ]


def test_an_evaluation_takes_test_data_and_never_the_training_data(deck, models):
    new("train", **TRAIN).send(deck)
    assert "dataset" not in next_step(deck, "eval", ["1"], sound_only=False).texts
    Path("held.jsonl").rename("test.jsonl")
    assert next_step(deck, "eval", ["1"], sound_only=False).texts["dataset"] == "test.jsonl"


def test_a_heading_passes_over_failed_runs_and_a_run_without_weights_is_refused(deck, models):
    deck.wait([deck.run("false", output="b"), deck.run("true", output="a"), deck.run("true")])
    assert shlex.split(next_step(deck, "merge", ["1", "2"], sound_only=True).texts["model"]) == [
        "a"
    ]
    with pytest.raises(UserError, match="no checkpoint and no output"):
        next_step(deck, "merge", ["2", "3"], sound_only=False)


def test_the_dry_runs_give_sizes(deck, models):
    for form in (new("merge", model="a b"), new("export", model="a")):
        (plan,) = deck.explain(form.request(deck).points(deck))
        assert dict(plan_rows(plan))["size"].startswith("about 16")


@pytest.mark.parametrize(
    ("gpus", "options", "after", "rows", "said"),
    [
        (1, {}, (), [], "now, here on 1 GPU"),
        (2, {}, (), [], "when 2 GPUs are free here; 1 now"),
        (1, {}, (), [row(1), row(2, priority=-1)], "here on 1 GPU, with 1 waiting job ahead of it"),
        (0, {}, (1, 2), [row(1, "done"), row(2)], "after #2, here on the CPU"),
        (
            1,
            {"target": "slurm", "partition": "a"},
            (),
            [],
            "when Slurm starts it, in slurm a on 1 GPU",
        ),
    ],
)
def test_the_start_is_told_from_the_queue_and_the_gpus(gpus, options, after, rows, said):
    preview = Preview("/", gpus, {}, (), ("x",), JobOptions(**options), after)
    assert when_and_where(preview, rows, [gpu(n) for n in range(3)], None) == said


@pytest.mark.parametrize(
    ("options", "said"),
    [({}, "when 1 GPU is free"), ({"gpu_ids": ("GPU-sm",)}, "now"), ({"gpu_memory": 1}, "now")],
)
def test_a_card_for_the_screen_counts_only_for_a_job_that_would_get_it(options, said):
    small = gpu(0)._replace(uuid="GPU-small", available=True, for_the_screen=True)
    preview = Preview("/", 1, {}, (), ("x",), JobOptions(**options), ())
    gpus = [small, gpu(1)._replace(available=False)]
    assert when_and_where(preview, [], gpus, None).startswith(said)
