"""A site's scores: its part of the federation's sums, and its own figures."""

import heapq
from collections.abc import Mapping
from functools import cached_property

import numpy as np
import pandas as pd

from fedtutor_client.data.parsing.ids import shared_title
from fedtutor_client.data.records import NONE, category_codes
from fedtutor_client.scoring.predictions import Predictions, losses
from fedtutor_common.protocol.arrays import Array, Arrays
from fedtutor_common.protocol.messages import MAX_ASSIGNMENTS, ScoreBreakdown, SiteScore
from fedtutor_common.scoring.metrics import measure, tally
from fedtutor_common.scoring.verdicts import LossDifference, difference_sums

MUCH_WORSE = 0.01
"""A site objects to a model that has clearly this much more log loss than the earlier one."""


class Scorer:
    """Turns predictions of one site's answers into tallies and scores."""

    def __init__(self, frame: pd.DataFrame, weights: Array | None = None) -> None:
        """`weights` say what each answer counts for. By default, 1."""
        self._frame, self._student = frame, category_codes(frame, "student")
        self._weights = np.broadcast_to(1.0, len(frame)) if weights is None else weights

    def tally(self, scored: Predictions) -> Array:
        rows = scored.rows
        return tally(scored.chances, scored.labels, self._student[rows], self._weights[rows])

    def sums(self, scored: Mapping[str, Predictions]) -> Arrays:
        """A tally for each. With an `earlier_tally`, also the other arrays of `Compare`."""
        sums = {name: self.tally(each) for name, each in scored.items()}
        if "earlier_tally" in scored:
            rows, extra = (
                scored["tally"].rows,
                losses(scored["tally"]) - losses(scored["earlier_tally"]),
            )
            sums["gap"] = difference_sums(self._student[rows], extra, self._weights[rows])
            objects = (gap := LossDifference.of(sums["gap"])) and gap.loss > max(
                gap.margin, MUCH_WORSE
            )
            sums["objecting"] = np.array(self._weights[rows].sum() if objects else 0)
        return sums

    @cached_property
    def is_first(self) -> Array:
        """[N] whether the problem (or, without one, the set of skills) is new to the student."""
        problem = category_codes(self._frame, "problem")
        asked = np.where(problem == NONE, NONE - category_codes(self._frame, "skills") - 1, problem)
        return ~pd.DataFrame({"student": self._student, "asked": asked}).duplicated().to_numpy()

    def site_score(
        self, scored: Predictions, keep: Array | slice = slice(None)
    ) -> SiteScore | None:
        metrics = measure(self.tally(scored.take(keep)))
        students = len(np.unique(self._student[scored.rows[keep]]))
        return SiteScore(metrics=metrics, students=students) if metrics else None

    def breakdown(self, scored: Predictions, keep: Array) -> ScoreBreakdown:
        """`keep` indexes the predictions."""
        return ScoreBreakdown(
            all_attempts=self.site_score(scored, keep),
            first_attempts=self.site_score(scored, keep[self.is_first[scored.rows[keep]]]),
        )

    def by_assignment(self, scored: Predictions) -> dict[str, ScoreBreakdown]:
        if "assignment" not in self._frame:
            return {}
        assignment = self._frame["assignment"].iloc[scored.rows]
        groups = assignment.groupby(assignment.array).indices
        largest = set(heapq.nlargest(MAX_ASSIGNMENTS, groups, key=lambda name: len(groups[name])))
        return {
            shared_title(str(name)): self.breakdown(scored, np.asarray(keep))
            for name, keep in groups.items()
            if name in largest
        }
