"""Draws curves with matplotlib, as a figure for a paper."""

from __future__ import annotations

import io
import math
import os
import warnings
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import numpy as np

from gpudeck.common.errors import UserError
from gpudeck.common.files import write_atomic
from gpudeck.engine.model.seed_report import FIGURE_FORMATS, Series

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Okabe and Ito's colours, which colour-blind readers can tell apart, without their pale yellow.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_DASHES = ("-", "--", ":", "-.")
_MARKERS = "osD^vP*"
_MOST_LABELLED = len(_COLOURS) * len(_DASHES)
_MOST_INSIDE = 5  # entries of a legend that still fits between the lines
_FEW_POINTS = 25  # up to this many are marked, to show where the metric was measured
_MOST_BAND_POINTS = 2000
_MOST_ACROSS = 3  # panels
_SIZE, _PANEL_SIZE = (4.4, 2.9), (3.2, 2.5)  # inches
_STYLE: dict[Any, Any] = {
    "font.size": 9,
    "legend.fontsize": 8,
    "legend.title_fontsize": 8,
    "legend.edgecolor": "none",
    "legend.framealpha": 0.9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "axes.xmargin": 0.02,
    "grid.color": "0.9",
    "grid.linewidth": 0.6,
    "savefig.dpi": 300,
    "savefig.bbox": "tight",
    "pdf.fonttype": 42,  # publishers refuse matplotlib's usual Type 3 fonts
    "svg.fonttype": "none",  # text stays text, to be searched and edited
    "svg.hashsalt": "gpudeck",
}
_UNDATED: dict[str, dict[str, Any]] = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}


def check_output(path: str) -> str:
    """Return the format that a figure's path asks for, or raise if it cannot be drawn there."""
    form = os.path.splitext(path)[1][1:].lower()
    if form not in FIGURE_FORMATS:
        raise UserError(f"{path} must end in .png, .svg or .pdf.", key="output")
    if not find_spec("matplotlib"):
        from gpudeck.backends.protocol.install_command import install_command

        command = install_command({"matplotlib": "plot"})
        raise UserError(f"Plots need matplotlib, from the extra gpudeck[plot]. Run:\n  {command}")
    return form


def draw(
    lines: Sequence[Series],
    path: str,
    *,
    over: str | None,
    log: bool,
    title: str | None,
    warn: Callable[[str], None],
) -> None:
    """Write the figure to a file, whole or not at all. The same curves give the same bytes."""
    form, data = check_output(path), io.BytesIO()
    import matplotlib

    for metric in dict.fromkeys(line.metric for line in lines) if log else ():
        if not any(v > 0 for line in lines if line.metric == metric for v in line.values):
            raise UserError(f"{metric} has no positive value to put on a log scale.")
    if (count := len({line.label for line in lines})) > _MOST_LABELLED:
        warn(f"{count} lines are too many for a legend. Name fewer jobs, or pass --over.")
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        figure(lines, over, log, title).savefig(data, format=form, metadata=_UNDATED.get(form))
    if form != "svg" and any("missing from" in str(each.message) for each in caught):
        warn("The font lacks some characters of the labels. Set font.family in a matplotlibrc.")
    try:
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        write_atomic(os.path.realpath(path), data.getvalue())
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}.", key="output") from None


def figure(lines: Sequence[Series], over: str | None, log: bool, title: str | None) -> Figure:
    """Lay out the figure. It uses no pyplot, so it needs no display and any thread may call it."""
    from matplotlib.figure import Figure

    metrics = list(dict.fromkeys(line.metric for line in lines))
    places = {label: at for at, label in enumerate(dict.fromkeys(line.label for line in lines))}
    across = min(len(metrics), _MOST_ACROSS)
    down = math.ceil(len(metrics) / across)
    width, height = _SIZE if len(metrics) == 1 else _PANEL_SIZE
    drawn = Figure((width * across, height * down), layout="constrained")
    entries: dict[str, tuple[Any, Series]] = {}
    for at, metric in enumerate(metrics, 1):
        axes = drawn.add_subplot(down, across, at)
        own = [line for line in lines if line.metric == metric]
        _label_axes(axes, own, log)
        for line in own:
            entries.setdefault(line.label, (_add(axes, line, places[line.label]), line))
    if title:
        drawn.suptitle(_plain(title), parse_math=False, fontsize=10)
    if len(entries) <= _MOST_LABELLED and (len(entries) > 1 or over or "(" in lines[0].label):
        _add_legend(drawn, list(entries.values()), over)
    return drawn


def _label_axes(axes: Axes, lines: Sequence[Series], log: bool) -> None:
    from matplotlib.ticker import EngFormatter, MaxNLocator

    axes.set_xlabel("step")
    axes.set_ylabel(_plain(lines[0].metric), parse_math=False)
    axes.xaxis.set_major_locator(MaxNLocator(7, integer=True, steps=[1, 2, 5, 10]))
    if max(line.steps[-1] for line in lines) >= 10_000:
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    if log:
        _log_scale(axes, lines)


def _log_scale(axes: Axes, lines: Sequence[Series]) -> None:
    from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

    axes.set_yscale("log", nonpositive="mask")
    values = [value for line in lines for value in line.values if 0 < value < math.inf]
    if values and 4 < max(values) / min(values) < 1000:  # too few powers of ten to read it by
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        axes.yaxis.set_minor_formatter(NullFormatter())


def _add(axes: Axes, line: Series, place: int) -> Any:
    colour = _COLOURS[place % len(_COLOURS)]
    steps, values = np.array(line.steps), np.array(line.values)
    if line.std is not None:
        std, each = np.array(line.std), slice(None, None, 1 + len(steps) // _MOST_BAND_POINTS)
        with np.errstate(all="ignore"):
            low, high = (values - std)[each], (values + std)[each]
        if axes.get_yscale() == "log" and (values > 0).any():
            low = np.where(low > 0, low, values[values > 0].min())
        axes.fill_between(steps[each], low, high, color=colour, alpha=0.18, linewidth=0)
        if len(steps) == 1:  # a band would have no width
            axes.vlines(steps, low, high, color=colour, linewidth=1)
    return axes.plot(
        steps,
        values,
        color=colour,
        linestyle=_DASHES[place // len(_COLOURS) % len(_DASHES)],
        linewidth=1.4 if len(steps) < 500 else 0.8,
        marker=_MARKERS[place % len(_MARKERS)] if len(steps) <= _FEW_POINTS else "",
        markersize=3,
    )[0]


def _add_legend(drawn: Figure, entries: Sequence[tuple[Any, Series]], over: str | None) -> None:
    """Put a short legend between the lines, and a long one beside them."""
    handles, lines = zip(*entries, strict=True)
    labels, heading = [line.label for line in lines], None
    counts = {len(line.jobs) for line in lines}
    if over and len(counts) > 1:
        labels = [f"{line.label} (n={len(line.jobs)})" for line in lines]
        heading = f"mean ± s.d. over {over}"
    elif over:
        heading = f"mean ± s.d. over {over}, n={min(counts)}" if min(counts) > 1 else "n=1"
    inside = len(lines) <= _MOST_INSIDE and max(map(len, labels)) <= 32 and len(drawn.axes) == 1
    place: Any = {"loc": "best"} if inside else {"loc": "center left", "bbox_to_anchor": (1, 0.55)}
    legend = (drawn.axes[0] if inside else drawn).legend(
        handles,
        [_plain(label) for label in labels],
        title=heading and _plain(heading),
        alignment="left",
        ncols=1 + (len(lines) > 14),
        **place,
    )
    for line in legend.get_lines():
        line.set_linewidth(1.4)
    for text in (*legend.get_texts(), legend.get_title()):
        text.set_parse_math(False)


def _plain(text: str) -> str:
    """Spell out the characters that an SVG may not hold."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
