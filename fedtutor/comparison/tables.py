"""A comparison's tables: for the terminal, a spreadsheet and a paper."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from fedtutor.comparison.intervals import Estimate, Estimates, Row
from fedtutor.comparison.results import ModelResult
from fedtutor_common.runtime.spreadsheet import to_csv

Cells = list[list[str]]
"""The headings, and then the rows."""

ON_PAIRS = "*"
"""Marks a model that was tested on other data than the rest."""

_METRICS = ("log_loss", "accuracy", "f1", "calibration_error", "predictions")
_LATEX = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
}


def auc_cells(heading: str, rows: Sequence[tuple[str, Row]], arms: Iterable[str]) -> Cells:
    """Each row's AUC in each of the `arms`, and its gain from federating."""
    cells = [[heading, "Students", *map(str.capitalize, arms), "Gain", "95% interval"]]
    for name, row in rows:
        gain, aucs = row.estimates["gain"], (_auc(row.estimates[arm]) for arm in arms)
        cells.append([name, f"{row.students:,}", *aucs, _signed(gain), _interval(gain)])
    return cells


def difference_cells(first: str, differences: Mapping[str, Estimates]) -> Cells:
    """Each model's AUC less the `first` model's, in each arm."""
    rows = {name: each.overall.estimates for name, each in differences.items()}
    arms = next(iter(rows.values()))
    return [
        [f"Less {first}", *map(str.capitalize, arms)],
        *(
            [name, *(f"{_signed(own[arm])} ({_interval(own[arm])})" for arm in arms)]
            for name, own in rows.items()
        ),
    ]


def as_csv(models: Mapping[str, ModelResult], differences: Mapping[str, Estimates]) -> bytes:
    """A row for each model and arm, over all sites."""

    def rows() -> Iterator[list[object]]:
        for name, result in models.items():
            overall = result.estimates.overall
            ahead = differences[name].overall.estimates if name in differences else {}
            for arm, estimate in overall.estimates.items():
                test = result.arms[arm].result.test if arm in result.arms else None
                yield [
                    *(name, arm, overall.students, *_numbers(estimate), estimate.seed_sd),
                    *_numbers(ahead.get(arm, Estimate(None, None))),
                    *(test and getattr(test, metric) for metric in _METRICS),
                ]

    header = [
        *("model", "training", "students", "auc", "auc_low", "auc_high", "auc_seed_sd"),
        *("difference", "difference_low", "difference_high", *_METRICS),
    ]
    return to_csv(header, rows())


def curves_as_csv(models: Mapping[str, ModelResult]) -> bytes:
    """Trainings are numbered by seed, then by fold, and for `alone` then by site."""
    rows = (
        (name, arm, number, point.round, point.metrics.auc, point.metrics.log_loss)
        for name, result in models.items()
        for arm, curves in result.curves.items()
        for number, curve in enumerate(curves, start=1)
        for point in curve
    )
    return to_csv(("model", "training", "run", "round", "auc", "log_loss"), rows)


def as_latex(tables: Sequence[Cells], caption: str) -> str:
    """One float with each of the `tables`. It needs the package booktabs."""
    lines = [r"% \usepackage{booktabs}", r"\begin{table}", r"\centering", r"\small"]
    lines.append(rf"\caption{{{_escaped(caption)}}}")
    for place, (headings, *rows) in enumerate(tables):
        lines += [r"\par\medskip"] * bool(place)
        lines += [rf"\begin{{tabular}}{{l{'r' * (len(headings) - 1)}}}", r"\toprule"]
        lines += [_latex_row(headings), r"\midrule", *map(_latex_row, rows)]
        lines += [r"\bottomrule", r"\end{tabular}"]
    return "\n".join([*lines, r"\end{table}", ""])


def _latex_row(cells: Sequence[str]) -> str:
    """The name is in braces, or a bracket or a star at its start would belong to the line above."""
    name, *figures = map(_escaped, cells)
    signed = (re.sub(r"[-+](?=\d)", r"$\g<0>$", figure) for figure in figures)
    return " & ".join([f"{{{name}}}", *signed]) + r" \\"


def _escaped(text: str) -> str:
    return " ".join(text.split()).translate(str.maketrans(_LATEX))


def _auc(estimate: Estimate) -> str:
    spread = "" if estimate.seed_sd is None else f" ± {estimate.seed_sd:.3f}"
    return "-" if estimate.auc is None else f"{estimate.auc:.3f}{spread}"


def _signed(estimate: Estimate) -> str:
    return "-" if estimate.auc is None else f"{estimate.auc:+.3f}"


def _interval(estimate: Estimate) -> str:
    return "{:+.3f} to {:+.3f}".format(*estimate.interval) if estimate.interval else "-"


def _numbers(estimate: Estimate) -> tuple[float | None, ...]:
    return estimate.auc, *(estimate.interval or (None, None))
