"""A comparison, drawn. Each plot is saved under its `stem` in every one of `FORMATS`."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import matplotlib
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fedtutor.comparison.intervals import Estimate, Row
from fedtutor.comparison.results import ModelResult
from fedtutor.reporting.plots import COLOURS, GREY, styled_figure
from fedtutor_server.training.results import Validation

MARKS = {"alone": (COLOURS[1], "s"), "federated": (COLOURS[0], "o"), "pooled": (COLOURS[2], "D")}
SPACING = 0.24
LINES = ("solid", "dashed", "dotted")
FORMATS = ("png", "pdf", "svg")


def draw_aucs(rows: Sequence[tuple[str, Row]], heading: str, title: str, stem: Path) -> None:
    """Each arm's AUC on the left, and the gain from federating on the right."""
    arms = [arm for arm in MARKS if arm in rows[0][1].estimates]
    with styled_figure(8.5, 1.5 + 0.4 * len(rows)) as figure:
        left, right = figure.subplots(1, 2, sharey=True, width_ratios=(3, 2))
        for place, (_, row) in enumerate(rows):
            for order, arm in enumerate(arms):
                offset = SPACING * (order - (len(arms) - 1) / 2)
                _mark(left, row.estimates[arm], place + offset, *MARKS[arm])
            _mark(right, row.estimates["gain"], place, *MARKS["federated"])
            for axes in (left, right) if place % 2 else ():
                axes.axhspan(place - 0.5, place + 0.5, color=GREY, alpha=0.07, linewidth=0)
        for arm in arms:
            colour, marker = MARKS[arm]
            left.plot([], [], color=colour, marker=marker, markersize=4, label=arm.capitalize())
        left.set_yticks(range(len(rows)), [f"{name} ({row.students:,})" for name, row in rows])
        left.set(ylim=(len(rows) - 0.5, -0.5), xlabel="AUC, with 95% intervals")
        left.set_ylabel("Students tested" if len(rows) == 1 else f"{heading} (students tested)")
        right.axvline(0, color=GREY, linewidth=1)
        right.set_xlabel("Gain: federated less alone")
        for axes in left, right:
            axes.grid(False, axis="y")
            axes.grid(True, axis="x")
            axes.tick_params(axis="y", length=0)
        figure.suptitle(title)
        figure.legend(loc="outside lower center", ncols=len(arms))
        _save(figure, stem)


def draw_curves(models: Mapping[str, ModelResult], stem: Path) -> None:
    """Validation AUC and log loss by round: a column for each arm, and a line for each model."""
    arms = [arm for arm, curves in next(iter(models.values())).curves.items() if curves]
    with styled_figure(1.5 + 2.4 * len(arms), 4.6) as figure:
        panels = figure.subplots(2, len(arms), sharex=True, sharey="row", squeeze=False)
        for place, (name, result) in enumerate(models.items()):
            turn, colour = divmod(place, len(COLOURS))
            for row, metric in zip(panels, ("auc", "log_loss"), strict=True):
                for axes, arm in zip(row, arms, strict=True):
                    curve = _mean_curve(result.curves[arm], metric)
                    line = LINES[turn % len(LINES)]
                    axes.plot(curve, color=COLOURS[colour], linestyle=line, label=name)
        for top, bottom, arm in zip(*panels, arms, strict=True):
            top.set_title(arm.capitalize())
            bottom.set_xlabel("Round")
            bottom.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        panels[0, 0].set_ylabel("Validation AUC")
        panels[1, 0].set_ylabel("Validation log loss")
        lines = panels[0, 0].get_lines()
        figure.legend(lines, models, loc="outside lower center", ncols=min(len(models), 5))
        _save(figure, stem)


def _mean_curve(curves: Sequence[Sequence[Validation]], metric: str) -> "pd.Series[float]":
    """Over the trainings, from round 1. One that has stopped keeps its last score."""
    scores = [{point.round: getattr(point.metrics, metric) for point in each} for each in curves]
    by_round = pd.DataFrame(scores, dtype=float).T.sort_index()
    return by_round.drop(0, errors="ignore").ffill().mean(axis=1)


def _save(figure: Figure, stem: Path) -> None:
    with matplotlib.rc_context({"pdf.fonttype": 42}):  # Publishers refuse the default, Type 3.
        for kind in FORMATS:
            figure.savefig(stem.with_suffix(f".{kind}"))


def _mark(axes: Axes, estimate: Estimate, place: float, colour: str, marker: str) -> None:
    if estimate.interval:
        axes.plot(estimate.interval, (place, place), color=colour)
    if estimate.auc is not None:
        axes.plot(estimate.auc, place, color=colour, marker=marker, markersize=4)
