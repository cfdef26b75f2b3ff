"""The figures of fairness in plain words, the same in a terminal and on a printed page."""

from collections.abc import Sequence

from fedtutor_common.documents.document import Block, TableBlock
from fedtutor_common.documents.phrases import join_names
from fedtutor_common.scoring.fairness import MEASURES, GroupEstimate, GroupFigures

TOO_FEW = "too few to tell"
GROUPS_PRINTED = 6
FINDINGS_PRINTED = 3

_HEADINGS = [
    ("Group", ""),
    ("Students", "in the test"),
    ("Ranking score", "higher is better"),
    ("Overrated by", "points; 0 is best"),
    ("Struggling students missed", "lower is better"),
]
RANKING_SCORE = (
    "Take one right and one wrong answer. The ranking score, or AUC, is how often the model gave "
    "the right one the higher chance beforehand: 50% is a coin toss, and 100% is perfect."
)

_FINDINGS = {
    ("auc", "lower"): "predicts less well",
    ("auc", "higher"): "predicts better",
    ("overestimate", "lower"): "is more pessimistic",
    ("overestimate", "higher"): "is more optimistic",
    ("missed", "lower"): "misses fewer struggling students",
    ("missed", "higher"): "misses more struggling students",
}


def group_cells(group: GroupFigures) -> list[str]:
    """The students who were scored, and then each of `MEASURES` with its interval."""
    students = f"{group.students:,}" if group.students else "too few"
    return [students, _share(group.auc), _points(group.overestimate), _share(group.missed)]


def fairness_blocks(groups: Sequence[GroupFigures]) -> list[Block]:
    """For a document. Of many groups, those that differ come first, and then the largest."""
    ranked = sorted(groups, key=lambda group: (not group.differs, -(group.students or 0)))
    shown = [group for group in groups if group in ranked[:GROUPS_PRINTED]]
    others, found = [group.name for group in ranked[GROUPS_PRINTED:]], fairness_findings(groups)
    more = len(found) - FINDINGS_PRINTED
    return [
        " ".join(found[:FINDINGS_PRINTED]) + f" {more} more groups differ too." * (more > 0),
        TableBlock(_HEADINGS, [[group.name, *group_cells(group)] for group in shown]),
        f"There is no room here for {join_names(others)}; --json gives every group." * bool(others),
        "The true figure very likely (95%) lies in the range in brackets. A group is “overrated” "
        "by 2 points if the model expects 62% of its answers to be right and 60% are; below 0, it "
        "is underrated. “Struggling students” ended in their school's bottom fifth on later work. "
        "They were “missed” if they would not have been on the teacher's attention list two fifths "
        "of the way through. That list is kept short, so it misses many in every group. The model "
        "is never told a student's group.",
    ]


def fairness_findings(groups: Sequence[GroupFigures]) -> list[str]:
    """A sentence for each group that is unlike the rest, or one that says that none is."""
    if len(groups) == 2 and groups[0].differs:  # Each gap is told once, of whoever fares worse.
        return [_gap(groups, measure) for measure in MEASURES if measure in groups[0].differs]
    found = [
        f"For “{group.name}”, the model "
        + " and ".join(_FINDINGS[gap] for gap in group.differs.items())
        + " than for the other groups."
        for group in groups
        if group.differs
    ]
    known = [sum(getattr(group, m) is not None for group in groups) for m in MEASURES]
    if max(known, default=0) < 2:
        return found or ["There are too few students to tell whether the groups fare differently."]
    return found or [
        "No difference between the groups is larger than chance could explain. "
        "A smaller one cannot be ruled out."
    ]


def _gap(pair: Sequence[GroupFigures], measure: str) -> str:
    def standing(group: GroupFigures) -> float:
        value: float = getattr(group, measure).value
        return {"auc": value, "overestimate": -abs(value), "missed": -value}[measure]

    worse, other = sorted(pair, key=standing)
    (words,) = (_FINDINGS[gap] for gap in worse.differs.items() if gap[0] == measure)
    return f"For “{worse.name}”, the model {words} than for “{other.name}”."


def _share(figure: GroupEstimate | None) -> str:
    if figure is None:
        return TOO_FEW
    return f"{figure.value:.0%} ({100 * figure.low:.0f} to {100 * figure.high:.0f})"


def _points(figure: GroupEstimate | None) -> str:
    if figure is None:
        return TOO_FEW
    value, low, high = (round(100 * x) for x in (figure.value, figure.low, figure.high))
    return f"{value:+} ({low:+} to {high:+})".replace("+0", "0")
