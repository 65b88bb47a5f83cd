"""What users type and call. Names may be added; none listed here may go or change its meaning."""

import inspect
import json
from typing import get_args

import pytest

import gpudeck
from gpudeck import Deck, Job
from gpudeck.common.options import declared
from gpudeck.console.cli.arguments import parse
from gpudeck.console.cli.commands import COMMAND_NAMES, load
from gpudeck.engine.model.run import CAUSE_WORDS
from gpudeck.engine.model.state import State
from gpudeck.engine.model.warning import WARNING_WORDS
from gpudeck.engine.settings.config_file import Settings
from gpudeck.engine.settings.notifications import EVENTS, Notifications
from gpudeck.engine.settings.targets import SlurmConfig
from tests.support.decks import log_of

# `name=` takes a value, `name` is a switch, and `a|b` are two names for one flag.
PLACE = """name= group= priority= gpus= gpu-memory= gpu-type= gpu-ids= cpus= memory= time= after=
    after-any= lock= hold env= cwd= output|output-dir= venv= snapshot select= target= partition=
    sbatch="""
JOB = f"""{PLACE} retries= preemptible resume-args= stall-timeout= hang-timeout= nodes=
    continuations= pack= over="""
PICK = "group= state= tag= where= json"
SEARCH = "search= trials= parallel= search-method= search-seed= prune"
QUEUE = f"{JOB} {SEARCH} sweep= follow|f json"
BACKEND = f"""{QUEUE} now dry-run overwrite dataset= dataset-config|dataset-config-name=
    text-column|dataset-text-field|text-column-name= prompt-column= completion-column=
    messages-column= chosen-column= rejected-column= audio-column|audio-column-name=
    label-column= ignore-columns= skip-bad-rows"""
HUB = "push-to-hub hub-repo-id|hub-model-id= hub-revision|hub-model-revision= private"
MODEL = """model|model-name|model-name-or-path= dtype|torch-dtype= attn-implementation=
    trust-remote-code language= normalizer|normaliser="""
FLAGS = {
    "digest": "since= json",
    "demo": "headless dir= venv= json",
    "run": f"{QUEUE} shell each=",
    "shell": PLACE,
    "submit": f"{QUEUE} dry-run force only= set= save-dir=",
    "train": f"""{BACKEND} {HUB} {MODEL} dataset|dataset-name|train-file= task|task-type=
        model-revision= eval-dataset|validation-file= dataset-train-split|train-split-name=
        dataset-eval-split|dataset-test-split|eval-split-name= eval-fraction= max-train-samples=
        max-eval-samples= lora|use-peft qlora|load-in-4bit lora-r|lora-rank= lora-alpha=
        lora-dropout= lora-target-modules= lora-modules-to-save= use-rslora use-dora
        processes|nproc-per-node= config= assumed-task eval-rows= datasets= eval-datasets=
        mixture-seed= chat-template-path= chat-template= sample-prompts= sample-tokens=
        reward|reward-funcs= reward-model|reward-model-name-or-path= lora-target-parameters=
        bnb-4bit-quant-type= bnb-4bit-quant-storage= use-bnb-nested-quant""",
    "merge": f"""{BACKEND} {HUB} config= method|merge-method= base|base-model= model= weight=
        density= dtype= out-dtype= model-name= max-shard-size= device= threads= seed|random-seed=
        debug lambdas-path= model-config= learn= objective= epochs|num-train-epochs=
        learning-rate|lr= initial-lambda= data-fraction= batch-size= max-length=""",
    "export": f"""{BACKEND} {HUB} model|ckpt-dir= base= format= dtype|torch-dtype= max-shard-size=
        quant= converter= text-only quant-method= quant-bits=
        calibration-samples|quant-n-samples= max-length= verify extract-lora rank=""",
    "eval": f"""{BACKEND} {MODEL} dataset|dataset-name= split|dataset-split= task= tasks=
        num-fewshot= include-path= limit|max-samples= batch-size|per-device-eval-batch-size=
        max-length|max-seq-length=""",
    "ls": f"{PICK} all|a since=",
    "attach": "",
    "logs": f"{PICK} follow|f lines|n|tail= attempt=",
    "stack": f"{PICK} attempt=",
    "metrics": f"{PICK} csv",
    "gpus": "cluster set-aside= reason= put-back= json",
    "wait": f"{PICK} timeout=",
    **dict.fromkeys(["show", "cancel", "hold", "release", "pause", "resume"], PICK),
    **dict.fromkeys(["rm", "priority"], PICK),
    "tag": f"{PICK} add= remove=",
    "note": PICK,
    "du": PICK,
    "trim": f"{PICK} dry-run yes|y",
    "retry": f"{PICK} fresh stale same-code",
    "edit": f"{JOB} {PICK}",
    "limit": "gpus= group= json",
    "inspect": "select= explain json",
    "import": "group= json",
    "report": f"{PICK} format= select= wide all over= metric=",
    "plot": "group= state= tag= where= metric= output|o= over= log title= all",
    "gc": "older-than= dry-run json",
    **dict.fromkeys(["status", "daemon"], "json"),
    "doctor": "notify json",
    "completion": "next line=",
}
JOB_FIELDS = """id name group kind state reason priority attempt after request gpus target remote_id
    pid command cwd log output submitted_at started_at ended_at exit_code signal progress metrics
    best peak diagnosis params provenance host sweep command_line options attempts links result
    simulated warnings managed script usage has_counter code stale tags note origins ref ended
    to_json"""


class ReleasedDeck:
    def __init__(self, home=None, *, warn=None): ...
    def __enter__(self): ...
    def close(self): ...
    def run(self, command, **options): ...
    def backend(self, kind, arguments, **options): ...
    def submit(self, *paths, force=False, only=None, set=None, save_dir=None): ...
    def queue(self, drafts): ...
    def search(self, draft, space, **options): ...
    def pruned(self, drafts): ...
    def preview(self, command, **options): ...
    def preview_draft(self, draft): ...
    def copy(self, job, command=None, **changes): ...
    def import_runs(self, *paths, group=None): ...
    def intake(self, submitter=None, warn=None): ...
    def job(self, job): ...
    def jobs(
        self,
        *jobs,
        state=None,
        group=None,
        tag=None,
        where=None,
        recent=False,
        other_hosts=False,
        since=None,
    ): ...
    def iter_jobs(self, *jobs, state=None, group=None, tag=None, where=None, since=None): ...
    def counts(self, within, *, state=None): ...
    def digest(self, since="12h"): ...
    def log(self, job, attempt=None): ...
    def answers(self, job): ...
    def attach(self, job, command=None): ...
    def shell(self, command, **options): ...
    def inspect(self, path, *, select=None): ...
    def rows(self, *jobs, state=None, group=None, recent=False, other_hosts=False): ...
    def watch(self): ...
    def metrics(self, job): ...
    def report(
        self, *jobs, state=None, group=None, tag=None, where=None, select=None, all=False, over=None
    ): ...
    def curves(self, *jobs, metric=None, over=None): ...
    def plot(self, *jobs, output, metric=None, over=None, log=False, title=None): ...
    def usage(self, job, attempt=None): ...
    def stack(self, job, attempt=None): ...
    def chosen(self, *jobs, state=None, group=None, tag=None, where=None): ...
    def tag(self, *jobs, add=None, remove=None): ...
    def note(self, jobs, text): ...
    def disk_use(self, *jobs, timeout=None): ...
    def plan_trim(self, *jobs): ...
    def trim(self, plan): ...
    def checkpoints(self, job): ...
    def diff(self, first, second): ...
    def failing_line(self, job): ...
    def plan_mend(self, *jobs): ...
    def mend(self, plan): ...
    def secrets(self, job): ...
    def gpus(self): ...
    def gpu_report(self, *, fresh=False): ...
    def uses_slurm(self): ...
    def cluster(self, *, wait=0): ...
    def node(self, job): ...
    def memory(self): ...
    def problem(self): ...
    def check_store(self): ...
    def gpu_activity(self, report=None, *, sensors=False, tree=False): ...
    def signal_process(self, process, signal="TERM"): ...
    def doctor(self, *, notify=False): ...
    def send_test_notification(self): ...
    def keep_group_open(self, group): ...
    def start_daemon(self): ...
    def stop_daemon(self): ...
    def daemon_pid(self): ...
    def install_daemon(self): ...
    def catch_up(self): ...
    def wait(self, jobs=None, *, timeout=None): ...
    def wait_rows(self, jobs=None, *, timeout=None): ...
    def cancel(self, *jobs): ...
    def hold(self, *jobs): ...
    def release(self, *jobs): ...
    def pause(self, *jobs): ...
    def resume(self, *jobs): ...
    def retry(self, *jobs, fresh=False, same_code=False): ...
    def stale(self, *jobs): ...
    def set_priority(self, priority, *jobs): ...
    def edit(self, *jobs, command=None, **changes): ...
    def remove(self, *jobs): ...
    def collect_garbage(self, older_than, *, dry_run=False): ...
    def limit(self, gpus, group=None): ...
    def limits(self): ...
    def set_gpu_aside(self, gpu, reason=None): ...
    def put_gpu_back(self, gpu): ...


def released_log(*, step=None, total=None, stage=None, **metrics): ...


def missing(names, present):
    return [name for name in names.split() if name not in present]


def assert_takes_the_same_calls(released, present):
    def described(function):
        parameters = inspect.signature(function).parameters.values()
        return [p.replace(annotation=p.empty) for p in parameters]

    old, new = described(released), described(present)
    assert [p for p in old if p not in new] == [], released.__name__
    positional = [p for p in old if p.kind <= p.VAR_POSITIONAL]
    assert new[: len(positional)] == positional, released.__name__
    required = [p for p in new if p.default is p.empty and "*" not in str(p)]
    assert [p for p in required if p not in old] == [], released.__name__


@pytest.mark.parametrize("command", FLAGS)
def test_a_command_keeps_its_flags(command):
    present = {
        name.replace("_", "-"): flag
        for flag in load(command).all_flags()
        for name in (flag.name, flag.short, *flag.aliases)
    }
    for entry in f"{FLAGS[command]} help|h".split():
        (flag,) = {present[name] for name in entry.rstrip("=").split("|")}
        assert bool(flag.metavar) == entry.endswith("="), entry


@pytest.mark.parametrize("command", COMMAND_NAMES)
def test_a_new_flag_is_listed_here_too(command):
    listed = FLAGS[command].replace("|", " ").replace("=", "").replace("-", "_").split()
    assert {flag.name for flag in load(command).all_flags()} - {"help", *listed} == set()


def test_a_long_flag_takes_underscores_and_a_switch_can_be_turned_off():
    flags = parse("run", load("run"), ["--gpu_memory", "20G", "--no-snapshot", "--", "x"]).flags
    assert flags == {"gpu_memory": "20G", "snapshot": False}


def test_the_settings_keep_their_keys():
    keys = """gpus target targets notify venvs backends patterns grace checkpoint_grace cooldown
        notifications
        busy_memory cpu_jobs stall_warning hang_warning snapshot_file_limit snapshot_limit max_jobs
        theme keys"""
    assert missing(keys, declared(Settings)) == []
    keys = "type partition account qos constraint gres time setup sbatch max_jobs poll warning"
    assert missing(f"{keys} prefetch", declared(SlurmConfig)) == []
    assert missing("urls events", declared(Notifications)) == []
    assert missing("failed hung group_ended done started warning", EVENTS) == []


def test_states_and_causes_keep_their_names():
    states = "queued held blocked running paused done failed cancelled pruned lost"
    assert missing(states, get_args(State)) == []
    causes = """cuda_oom host_oom cuda_error nccl port_in_use disk_full missing_module missing_file
        no_cuda left_running preempted
        bad_arguments auth diverged time_limit stalled signal exception"""
    assert missing(causes, CAUSE_WORDS) == []
    kinds = "hung unused_gpu wrong_gpu gpu_fault starved slowdown loss_spike memory_growth disk"
    assert missing(kinds, WARNING_WORDS) == []


@pytest.mark.parametrize(
    ("command", "name", "words"),
    [
        ("train", "task", "sft dpo kto reward grpo asr tldr"),
        ("eval", "task", "lm asr"),
        ("merge", "learn", "task layer parameter"),
        ("export", "format", "safetensors gguf"),
        ("export", "quant_method", "bnb gptq awq fp8"),
        ("report", "format", "table md latex csv json"),
        ("run", "search_method", "tpe random"),
    ],
)
def test_a_flag_keeps_its_choices(command, name, words):
    (flag,) = (flag for flag in load(command).all_flags() if flag.name == name)
    assert missing(words, flag.metavar.split("|")) == []


def test_the_python_api_takes_every_call_that_it_took():
    assert missing("Deck Job UserError log __version__", set(gpudeck.__all__ + dir(gpudeck))) == []
    assert missing("host settings __exit__", dir(Deck)) == missing(JOB_FIELDS, dir(Job)) == []
    assert_takes_the_same_calls(released_log, gpudeck.log)
    for name, method in inspect.getmembers(ReleasedDeck, inspect.isfunction):
        assert_takes_the_same_calls(method, getattr(Deck, name))


def test_a_job_keeps_its_variables(deck, gpus, tmp_path):
    gpus("2x24GiB")
    (job,) = deck.wait(deck.run("env; readlink /proc/self/fd/0", gpu_ids="1", output="out"))
    *lines, stdin = log_of(deck, job).splitlines()
    variables = dict(line.partition("=")[::2] for line in lines)
    expected = {
        "CUDA_VISIBLE_DEVICES": "1",
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
        "PYTHONUNBUFFERED": "1",
        "PET_MASTER_PORT": str(int(variables["MASTER_PORT"])),
        "GPUDECK_JOB_ID": "1",
        "GPUDECK_ATTEMPT": "1",
        "GPUDECK_GPUS": "1",
        "GPUDECK_OUTPUT": str(tmp_path / "out"),
    }
    assert {name: variables.get(name) for name in expected} == expected
    assert (variables["GPUDECK_EVENTS"].startswith("/"), stdin) == (True, "/dev/null")


def test_an_experiment_file_keeps_its_keys(deck, tmp_path):
    study = {
        "group": "g",
        "output": "results",
        "vars": {"word": "hi"},
        "defaults": {"hold": True, "stall_timeout": "1h"},
        "jobs": {
            "a": {"run": "echo ${lr} ${output}", "sweep": {"lr": [1, 2]}, "select": "loss:min"},
            "b": {"run": ["echo", "${word}", "${gpus}", "${a.best}"], "gpus": 0},
            "c": {"run": ["echo", "${b.output}", "${env.PATH}"]},
        },
    }
    (tmp_path / "study.yaml").write_text(json.dumps(study))
    jobs = deck.submit("study.yaml")
    assert {job.name: job.after for job in jobs} == {
        "a-lr1": (),
        "a-lr2": (),
        "b": (1, 2),
        "c": (3,),
    }
    assert (jobs[2].output, jobs[2].command[1:3]) == (str(tmp_path / "results/g/b"), ("hi", "0"))


def test_a_search_keeps_its_keys(deck, tmp_path):
    space = {"lr": {"min": 1e-5, "max": 1e-2, "log": True}, "rank": [8, 16]}
    search = {"trials": 3, "parallel": 2, "seed": 0, "method": "tpe", "target": 0.1, "space": space}
    tune = {"run": "echo ${lr} ${rank}", "select": "loss:min", "hold": True, "search": search}
    (tmp_path / "study.yaml").write_text(json.dumps({"jobs": {"tune": tune}}))
    trials = [(job.name, job.sweep) for job in deck.submit("study.yaml")]
    assert trials == [("tune-1", "tune"), ("tune-2", "tune"), ("tune-3", "tune")]
