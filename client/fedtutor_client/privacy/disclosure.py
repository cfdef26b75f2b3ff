"""Decides which scores may leave unmasked, so that no small group's score can be worked out.

Scored answers are divided into cells, by assignment and by first or repeated attempt. Each score
covers whole cells. The released scores divide the cells into blocks, and adding or subtracting
scores cannot isolate anything smaller than a block. So a score is released only if every block
then still has enough students.
"""

from collections.abc import Collection, Mapping

import pandas as pd

from fedtutor_client.data.parsing.ids import shared_title
from fedtutor_client.data.records import category_codes
from fedtutor_client.training.local_trainer import Contribution, LocalTrainer
from fedtutor_common.protocol.messages import MAX_ASSIGNMENTS, ScoreBreakdown, SiteReport, SiteScore

ScoreCell = tuple[str | None, bool]
"""An assignment, if any, and whether the answers are first attempts."""
StudentsByCell = Mapping[ScoreCell, Collection[int]]
"""The students behind each cell that has any."""


def disclosed(part: Contribution, trainer: LocalTrainer, *, min_group: int) -> SiteReport:
    """What may leave of `part.report`."""
    frame, report = trainer.frame, part.report
    exact = not trainer.setup.settings.noised
    names = list(frame["assignment"].cat.categories) if "assignment" in frame else []
    labels = [*map(shared_title, names), None]
    if exact and report.personalised is not None and len(names) <= MAX_ASSIGNMENTS:
        # The final report names every assignment, so it does not show which were attempted.
        every = {
            label: report.assignments.get(label, ScoreBreakdown()) for label in labels if label
        }
        report = report.model_copy(update={"assignments": every})
    cells: dict[ScoreCell, list[int]] = {}
    if report.quality.all_attempts:
        rows = part.scored["tally"].rows
        columns = (
            category_codes(frame, "assignment"),
            trainer.scorer.is_first,
            category_codes(frame, "student"),
        )
        scored = pd.DataFrame({index: column[rows] for index, column in enumerate(columns)})
        for assignment, first, student in scored.drop_duplicates().itertuples(index=False):
            cells.setdefault((labels[assignment], first), []).append(student)
    return withhold(report, cells, min_group=min_group)


def withhold(report: SiteReport, cells: StudentsByCell, *, min_group: int) -> SiteReport:
    """`report`, with None for each score that must stay. Overall scores are considered first.

    Args:
        report: The site's scores.
        cells: The students in each cell.
        min_group: The fewest students that a block may have.
    """
    block_of = dict.fromkeys(cells, 0)
    blocks = [set(cells)]

    def large_enough(group: Collection[ScoreCell]) -> bool:
        students: set[int] = set()
        for cell in group:
            students.update(cells[cell])
            if len(students) >= min_group:
                return True
        return not group

    def release(figure: SiteScore | None, covered: set[ScoreCell]) -> SiteScore | None:
        if figure is None or not covered or figure.students < min_group:
            return None
        cuts = {index: covered & blocks[index] for index in {block_of[cell] for cell in covered}}
        if not all(large_enough(c) and large_enough(blocks[i] - c) for i, c in cuts.items()):
            return None
        for index, cut in cuts.items():
            blocks[index] -= cut
            block_of.update(dict.fromkeys(cut, len(blocks)))
            blocks.append(cut)
        return figure

    def breakdown(figures: ScoreBreakdown, covered: set[ScoreCell]) -> ScoreBreakdown:
        return ScoreBreakdown(
            all_attempts=release(figures.all_attempts, covered),
            first_attempts=release(figures.first_attempts, {c for c in covered if c[1]}),
        )

    quality = breakdown(report.quality, set(cells))
    assignments = {
        name: breakdown(figures, {cell for cell in cells if cell[0] == name})
        for name, figures in report.assignments.items()
    }
    return report.model_copy(update={"quality": quality, "assignments": assignments})
