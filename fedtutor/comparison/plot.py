"""A comparison, drawn: each arm's AUC on the left, and the gain from federating on the right."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.axes import Axes

from fedtutor.comparison.intervals import Estimate, Row
from fedtutor.reporting.plots import COLOURS, GREY, drawing

MARKS = {"alone": (COLOURS[1], "s"), "federated": (COLOURS[0], "o"), "pooled": (COLOURS[2], "D")}
SPACING = 0.24


def draw(rows: Sequence[tuple[str, Row]], title: str, path: Path) -> None:
    arms = [arm for arm in MARKS if arm in rows[0][1].estimates]
    with drawing(8.5, 1.5 + 0.4 * len(rows)) as figure:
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
        left.set_ylabel("Students tested" if len(rows) == 1 else "Site (students tested)")
        right.axvline(0, color=GREY, linewidth=1)
        right.set_xlabel("Gain: federated less alone")
        for axes in left, right:
            axes.grid(False, axis="y")
            axes.grid(True, axis="x")
            axes.tick_params(axis="y", length=0)
        figure.suptitle(title)
        figure.legend(loc="outside lower center", ncols=len(arms))
        figure.savefig(path)


def _mark(axes: Axes, estimate: Estimate, place: float, colour: str, marker: str) -> None:
    if estimate.interval:
        axes.plot(estimate.interval, (place, place), color=colour)
    if estimate.auc is not None:
        axes.plot(estimate.auc, place, color=colour, marker=marker, markersize=4)
