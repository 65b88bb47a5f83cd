"""Lists every key, from the bindings themselves, as the settings have remapped them."""

from __future__ import annotations

from textual.app import ComposeResult

from gpudeck.console.tui.completing_field import CompletingField
from gpudeck.console.tui.logs.pane import LogPane
from gpudeck.console.tui.screens.base import DeckScreen
from gpudeck.console.tui.screens.dashboard import Dashboard
from gpudeck.console.tui.screens.disk import TrimScreen
from gpudeck.console.tui.screens.failure_keys import FailureKeys
from gpudeck.console.tui.screens.form import JobForm
from gpudeck.console.tui.screens.gpu_pane import GpuPane
from gpudeck.console.tui.screens.job_actions import JobActionsScreen
from gpudeck.console.tui.screens.kind_menu import KindMenu
from gpudeck.console.tui.screens.metrics import MetricsScreen
from gpudeck.console.tui.screens.output_keys import OutputKeys
from gpudeck.console.tui.screens.outputs import CheckpointsScreen
from gpudeck.console.tui.screens.pipeline import PipelineScreen
from gpudeck.console.tui.screens.queue_pane import QueuePane
from gpudeck.console.tui.screens.tiles import TilesScreen
from gpudeck.widgets.answers import AnswersPanel
from gpudeck.widgets.gpus.panel import GpuPanel
from gpudeck.widgets.help import HelpPanel
from gpudeck.widgets.keys import declared_by, labels
from gpudeck.widgets.log.view import LogView
from gpudeck.widgets.metrics.differences import DifferencesPanel
from gpudeck.widgets.metrics.panel import MetricsPanel
from gpudeck.widgets.panel import Panel
from gpudeck.widgets.pipeline.panel import PipelinePanel
from gpudeck.widgets.queue.panel import QueuePanel
from gpudeck.widgets.run_diff import DiffPanel

TOPICS = {
    "Jobs": declared_by(JobActionsScreen, FailureKeys, OutputKeys),
    "Dashboard": declared_by(Dashboard),
    "Queue": declared_by(QueuePanel, QueuePane),
    "Pipeline": declared_by(PipelinePanel, PipelineScreen),
    "GPUs": declared_by(GpuPanel, GpuPane),
    "Log": declared_by(LogView, LogPane),
    "Tiled logs": declared_by(TilesScreen),
    "Metrics": declared_by(MetricsPanel, DifferencesPanel, MetricsScreen),
    "Answers": declared_by(AnswersPanel),
    "Checkpoints and differences": declared_by(CheckpointsScreen, DiffPanel),
    "Deleting checkpoints": declared_by(TrimScreen),
    "Kinds of job, for a new one or for using a run": declared_by(KindMenu),
    "Forms": declared_by(JobForm),
    "Fields of a form": declared_by(CompletingField),
    "Everywhere": declared_by(Panel, DeckScreen),
}


def binding_ids() -> list[str]:
    """Return the name of every action that the settings may give a key to."""
    return [binding.id for bindings in TOPICS.values() for binding in bindings if binding.id]


class HelpScreen(DeckScreen):
    """Lists the keys by topic."""

    def panels(self) -> ComposeResult:
        keymap = self.app.keymap
        topics = {
            title: [(" ".join(labels(each, keymap)), each.tooltip) for each in bindings if each.id]
            for title, bindings in TOPICS.items()
        }
        dashboard = self.app.screen_stack[0]
        assert isinstance(dashboard, Dashboard)
        keyless = [(c.command, c.name) for c in dashboard.palette_choices() if not c.key]
        palette = keymap.get("screen.palette", ":").split(",")[0]
        yield HelpPanel({**topics, f"After {palette} on the dashboard, by name": keyless})

    async def action_help(self) -> None:
        await self.action_leave()
