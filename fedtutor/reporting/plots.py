"""The style that every plot shares."""

from collections.abc import Iterator
from contextlib import contextmanager

import matplotlib.style
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
"""From Okabe and Ito's palette, which readers with colour blindness can tell apart."""
GREY = "#6b7280"

_STYLE = {
    "text.parse_math": False,  # A name with dollar signs is text, not a formula.
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.edgecolor": GREY,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "grid.color": "#e5e7eb",
    "legend.frameon": False,
    "lines.linewidth": 1.4,
    "savefig.dpi": 160,
}


@contextmanager
def styled_figure(width: float, height: float) -> Iterator[Figure]:
    """A figure of that many inches, which needs no display. Save it inside the block."""
    with matplotlib.style.context(_STYLE, after_reset=True):
        yield Figure(figsize=(width, height), layout="constrained")
