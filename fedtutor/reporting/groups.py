"""The figures of fairness, for a terminal."""

from collections.abc import Sequence

from fedtutor_common.documents.fairness_words import fairness_findings, group_cells
from fedtutor_common.scoring.fairness import GroupFigures

_HEADINGS = "Group", "Students", "AUC", "Overrated by (points)", "Missed by the list"


def group_lines(groups: Sequence[GroupFigures]) -> list[str]:
    """A table and what it shows. Nothing where there are no groups."""
    if not groups:
        return []
    rows = [_HEADINGS, *((group.name, *group_cells(group)) for group in groups)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    table = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return ["", *table, *fairness_findings(groups)]
