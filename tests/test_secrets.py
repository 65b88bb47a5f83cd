"""No token of a job's shows in any output. All tokens here are made up."""

import json
import sys
from pathlib import Path

from gpudeck.console.main import main
from gpudeck.console.tui.logs.source import LogSource, Request
from tests.support.decks import wait_until, write_settings
from tests.support.weights import random_weights, save_model

MARK = "Zq7"  # in every token, at both ends, so that half of one is found too
INHERITED, GIVEN, FLAG, IN_URL, PASTED, RENEWED = (f"{MARK}made{n}up0000{MARK}" for n in range(6))
BY_SHAPE = f"hf_{MARK}{'a1' * 14}{MARK}"
CARELESS = """
import os, sys, gpudeck
names = "HF_TOKEN", "WANDB_API_KEY", "INDEX_URL", "OPENAI_API_KEY"
told = " ".join([*(repr(os.environ.get(name)) for name in names), *sys.argv[1:]])
print(told)
gpudeck.log(step=1, total=2, loss=0.5, stage=os.environ["WANDB_API_KEY"])
print("wandb: View run at https://wandb.ai/lab/p/runs/" + os.environ["WANDB_API_KEY"])
start = "RuntimeError: " + told
raise RuntimeError(told + "." * (490 - len(start)) + os.environ["WANDB_API_KEY"] * 2)
"""


def test_no_token_shows_in_any_output(deck, monkeypatch, capfd):
    outputs = {}

    def keep(*arguments, code=0):
        words = list(map(str, arguments))
        assert main(words) == code
        outputs[" ".join(words)] = "".join(capfd.readouterr())

    write_settings(notify="cat >> told")
    Path("careless.py").write_text(CARELESS)
    monkeypatch.setenv("HF_TOKEN", INHERITED)
    monkeypatch.setenv("INDEX_URL", f"https://me:{IN_URL}@index.invalid/simple")
    monkeypatch.setenv("OPENAI_API_KEY", f"{PASTED}\r")  # from a file saved on Windows
    command = [sys.executable, "careless.py", "--hub-token", FLAG, f"auth={BY_SHAPE}"]
    given = "--env", f"WANDB_API_KEY={GIVEN}"

    keep("run", "--json", "--follow", *given, "--", *command, code=1)
    wait_until(lambda: Path("told").exists() and Path("told").read_text().endswith("\n"))
    job = deck.job(1)
    assert job.diagnosis.cause == "exception" and "***" in job.reason
    assert GIVEN in Path(job.log).read_text()  # the job itself got the real ones
    for looking in (["ls"], ["show", 1], ["logs", 1], ["metrics", 1], ["inspect", job.log]):
        keep(*looking)
        keep(*looking, "--json")
    keep("import", job.log, "--json")
    keep("logs", 2)
    for form in ("table", "md", "csv", "json"):
        keep("report", "--format", form)
    outputs["notify"] = Path("told").read_text()
    outputs["the console's queue and details"] = repr((deck.rows(), deck.usage(1), job))
    outputs["the console's form"] = repr(deck.preview(command, env=[given[1]]))

    # The first attempt's log must stay masked once the job has other tokens.
    keep("edit", 1, "--json", "--env", f"WANDB_API_KEY={RENEWED}")
    monkeypatch.delenv("HF_TOKEN")
    deck.wait(deck.retry(1, fresh=True))
    keep("logs", 1, "--attempt", 1)
    outputs["the log pane"] = repr(LogSource(deck).answer(Request("1", 1), lambda: False))
    assert "RuntimeError" in outputs["the log pane"]

    experiment = {"jobs": {"a": {"run": command, "env": {"WANDB_API_KEY": GIVEN}}}}
    Path("study.yaml").write_text(json.dumps(experiment))
    keep("submit", "study.yaml", "--dry-run")
    keep("submit", "study.yaml", "--dry-run", "--json")
    Path("rows.jsonl").write_text('{"text": "a"}\n')
    model = save_model("model", random_weights())
    train = "--model", model, "--dataset", "rows.jsonl", "--run-name", GIVEN
    keep("train", "--dry-run", *given, *train)
    keep("run", "--json", "--hold", "--sweep", f"token={FLAG}", "--", "true", "--token=${token}")
    keep("run", "--", f"HF_TOKEN={INHERITED}", "true", code=2)
    keep("run", "--env", BY_SHAPE, "--", "true", code=2)
    keep("run", "--resume-args", f"--token {FLAG} '", "--", "true", code=2)

    assert all(outputs.values())
    assert [name for name, text in outputs.items() if MARK in text] == []
    home = Path(deck.folder.path)
    holders = [p for p in home.rglob("*") if p.is_file() and MARK.encode() in p.read_bytes()]
    assert {p.stat().st_mode & 0o777 for p in (home, *(p.parent for p in holders))} == {0o700}
    ours = [p for p in holders if p.name not in ("log", "events")]  # the job writes those two
    assert {p.stat().st_mode & 0o777 for p in ours} == {0o600}
