"""A job's files as a supervisor sees them, for tests of the readers."""

import io
import json
import zipfile
from pathlib import Path

from gpudeck.common import strict_json
from gpudeck.engine.readers.summary.history import HistoryTail
from gpudeck.engine.readers.summary.run_reader import RunReader

RECORDED = Path(__file__).parents[1] / "engine" / "readers" / "recorded"


class Run:
    """Each call that writes also polls, `after` seconds later."""

    def __init__(self, folder, name="attempt", *, select=None, **options):
        self.log, self.events, self.history = (
            folder / f"{name}.{kind}" for kind in ("log", "events", "history")
        )
        self.output = folder / "out"
        self.output.mkdir(exist_ok=True)
        self.now = 1000.0
        self.reader = RunReader(
            log=str(self.log),
            events=str(self.events),
            output=str(self.output),
            cwd=str(folder),
            history=str(self.history),
            select=select,
            **options,
        )

    def poll(self, after=1):
        self.now += after
        self.changed = self.reader.poll(self.now)
        return self.reader.summary

    def write(self, data, after=1):
        with self.log.open("ab") as file:
            file.write(data.encode() if isinstance(data, str) else data)
        return self.poll(after)

    def emit(self, after=1, **event):
        with self.events.open("a") as file:
            file.write(strict_json.dumps({"time": self.now + after, **event}) + "\n")
        return self.poll(after)

    def finish(self, exit_code=0, signal=None, **ending):
        self.reader.finish(exit_code=exit_code, signal=signal, **ending)
        return self.reader.summary

    def series(self, name):
        rows = read_history([str(self.history)])
        return {row["step"]: row[name] for row in rows if name in row}


def read_history(paths):
    tail = HistoryTail(paths)
    tail.poll()
    return tail.rows


def torch_file():
    """The bytes of a file in `torch.save`'s container."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("archive/data.pkl", bytes(4000))
    return buffer.getvalue()


def trainer_state(history, **fields):
    step = history[-1]["step"]
    state = {"global_step": step, "max_steps": 100, "log_history": history, **fields}
    return json.dumps(state, indent=2, sort_keys=True) + "\n"


def trainer_checkpoint(output, step, history=None, *, whole=True, **fields):
    folder = output / f"checkpoint-{step}"
    folder.mkdir(exist_ok=True)
    for name in ("pytorch_model.bin", "training_args.bin"):
        (folder / name).write_bytes(torch_file())
    if whole:
        state = trainer_state(history or [{"step": step, "loss": 1.0}], **fields)
        (folder / "trainer_state.json").write_text(state)
    return folder
