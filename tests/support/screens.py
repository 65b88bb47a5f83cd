"""Made-up jobs, GPUs and metrics at a fixed time, and ways to read what a screen shows."""

import asyncio
import math
import time

from textual.app import App

from gpudeck.common.memory import SystemMemory
from gpudeck.console.tui.themes import DARK
from gpudeck.engine.model.gpu import Gpu, GpuProcess, GpuReport
from gpudeck.engine.model.job import Attempt, Job, JobRow, Peak, Request
from gpudeck.engine.model.run import Best, Progress
from gpudeck.engine.model.usage import Sample, StagePeak, Usage
from gpudeck.widgets.drawing.text import fit, plain

NOW = 1_767_604_800.0
G = 2**30
SYSTEM = SystemMemory(212 * G, 147 * G, 8 * G, G, limited=False)


def row(id, state="queued", **fields):
    started = state not in ("queued", "held", "blocked")
    ended = started and state not in ("running", "paused")
    defaults = dict.fromkeys(JobRow._fields) | {
        **JobRow._field_defaults,
        "name": f"job-{id}",
        "kind": "run",
        "priority": 0,
        "attempt": int(started),
        "gpus": (),
        "submitted_at": NOW - 7200,
        "started_at": NOW - 3600 if started else None,
        "ended_at": NOW - 1800 + id if ended else None,
    }
    return JobRow(**defaults | {"id": id, "state": state} | fields)


def job(id=12, state="running", **fields):
    listed = row(id, state)._asdict()
    attempt = Attempt(1, state, None, (0,), NOW - 3600, listed["ended_at"], None, None, "/deck/log")
    listed = Job._field_defaults | listed
    defaults = {name: listed.get(name) for name in Job._fields} | {
        "after": (),
        "request": Request(1),
        "target": "local",
        "command": ("python", "train.py"),
        "command_line": "python train.py",
        "cwd": "/data/tldr",
        "peak": Peak(),
        "attempts": (attempt,) * listed["attempt"],
        "simulated": False,
        **{name: {} for name in ("metrics", "params", "options", "links")},
    }
    return Job(**defaults | fields)


def busy_queue():
    sweep = {"group": "tldr", "sweep": "sft"}
    return [
        row(9, "done", name="tokenize", group="tldr"),
        row(11, "failed", name="sft-lr1e-04", reason="CUDA out of memory", **sweep),
        row(
            12,
            "running",
            name="sft-lr3e-06",
            gpus=(0, 1),
            progress=Progress(1000, 2554, 1840.0, "train"),
            loss=1.912,
            **sweep,
        ),
        row(13, "running", name="whisper", gpus=(2,), progress=Progress(600, 960, 540), loss=0.002),
        row(14, name="soup", group="tldr", reason="after #12"),
        row(15, "held", name="ablation", priority=2),
    ]


def gpu(index, **fields):
    """GPUs take turns at being ours, someone else's, and free."""
    ours = {
        "jobs": (12,),
        "reserved": 80 * G,
        "processes": (GpuProcess(4242, 61 * G, "me", "python", 12),),
        "memory_used": 61 * G,
        "utilization": 97,
    }
    theirs = {
        "processes": (GpuProcess(4411, 41 * G, "u1041", "vllm"),),
        "memory_used": 41 * G,
        "utilization": 55,
    }
    free = {"available": True, "memory_used": 0, "utilization": 0}
    sensors = {"memory_total": 80 * G, "temperature": 61, "power": 312.4, "power_limit": 400.0}
    use = (ours, theirs, free)[index % 3]
    return Gpu(index, f"GPU-{index}", "NVIDIA A100-SXM4-80GB", **sensors | use | fields)


def gpu_report(count):
    return GpuReport(NOW, tuple(map(gpu, range(count))), "550.54.15")


def usage():
    plan = [("load", 20, 10), ("train", 38, 70), ("save", 64, 8), ("eval", 30, 12)]
    samples, stages = [], []
    for stage, peak, length in plan:
        start = NOW + len(samples) * 10
        stages.append(StagePeak(stage, start, peak * G, None))
        samples += [
            Sample(start + n * 10, int(peak * G * min(1, 0.6 + n / 10)), None, stage)
            for n in range(length)
        ]
    return Usage(tuple(samples), tuple(stages), 13 * G, 25 * G, 80 * G, 900 * G, 3500 * G)


def history(rate=1.0):
    records = []
    for step in range(10, 1001, 10):
        loss = 1.5 + 1.5 * math.exp(-rate * step / 200) + 0.06 * math.sin(step * step)
        records.append({"step": step, "loss": loss, "grad_norm": 1 + math.cos(step) / 2})
        if step % 200 == 0:
            records[-1]["eval_loss"] = 1.7 + ((step - 800) / 1000) ** 2
    return records


BEST = Best("eval_loss", 1.7, 800, "/data/tldr/checkpoint-800", "min")


class Stage(App):
    """Shows one widget."""

    def __init__(self, widget):
        super().__init__()
        self.widget = widget
        self.register_theme(DARK)
        self.theme = DARK.name

    def compose(self):
        yield self.widget


def text_of(widget):
    """What a canvas shows."""
    width, height = widget.outer_size
    return "\n".join(plain(fit(line, width)) for line in widget.draw(width, height))


def screen_text(app):
    """What the terminal would show: every widget, after the app's filters."""
    return "\n".join(strip.text for strip in app.screen._compositor.render_strips())


async def until(condition, timeout=30):
    """Lets the app run until the condition holds."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        await asyncio.sleep(0.02)
    return result


async def shown(app, *texts, timeout=30):
    try:
        await until(lambda: all(text in screen_text(app) for text in texts), timeout)
    except AssertionError:
        raise AssertionError(f"{texts} did not show in:\n{screen_text(app)}") from None
