"""Draws what a job would get if the form were sent now, or why it would be refused."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gpudeck.widgets.drawing.text import Line, fit, paragraph
from gpudeck.widgets.panel import Panel

_LISTED_FIRST = (
    "VIRTUAL_ENV",
    "CONDA_DEFAULT_ENV",
    "PYTHONPATH",
    "HF_",
    "CUDA_",
    "NCCL_",
    "WANDB_",
)


class JobPreview(NamedTuple):
    """Holds the folder, GPUs and environment that a job would get."""

    cwd: str
    gpus: int
    environment: Mapping[str, str]
    warnings: Sequence[str] = ()
    own: Sequence[str] = ()  # the variables that the form sets
    note: str = ""  # on where the rest of the environment comes from


class PreviewPanel(Panel, can_focus=False):
    """Shows a job's preview, or the error that keeps it from being queued."""

    preview: JobPreview | None = None
    error: str | None = None

    def show(self, preview: JobPreview | None, error: str | None = None) -> None:
        self.preview, self.error, self.top = preview, error, 0
        self.redraw()

    def content(self, width: int, height: int) -> list[Line]:
        if self.error:
            return paragraph(f"✗ {self.error}", width, "error")
        if self.preview is None:
            return paragraph("Type a command to see.", width, "muted")
        cwd, gpus, environment, warnings, own, note = self.preview
        names = sorted(
            environment, key=lambda n: (n not in own, not n.startswith(_LISTED_FIRST), n)
        )
        variables: list[Line] = [[(n, "secondary"), (f"={environment[n]}", "")] for n in names]
        if note:
            variables.append([(note, "muted")])
        return [
            *(row for warning in warnings for row in paragraph(f"! {warning}", width, "warning")),
            _labelled("folder", [(cwd, "")]),
            _labelled("GPUs", [(str(gpus), "")]),
            *(_labelled("" if y else "environment", row) for y, row in enumerate(variables)),
        ]

    def status(self) -> Line:
        return [("✓ ready", "success")] if self.preview and not self.error else []

    def footnote(self, width: int) -> Line:
        return [("PgDn for more", "muted")] if self.extent else []


def _labelled(label: str, value: Line) -> Line:
    return [*fit([(label, "muted")], 13), *value]
