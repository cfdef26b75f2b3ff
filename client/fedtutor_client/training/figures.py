"""A site's own quality figures: overall and by assignment, for all attempts and for first ones."""

import heapq
from functools import cached_property

import numpy as np
import pandas as pd

from fedtutor_client.data.parsing.ids import shared_title
from fedtutor_client.data.records import NONE, codes
from fedtutor_client.training.loop import Predictions
from fedtutor_common.protocol.arrays import Array
from fedtutor_common.protocol.messages import Breakdown, Figure
from fedtutor_common.protocol.metrics import measure, tally

MAX_ASSIGNMENTS = 10_000
"""What a `SiteReport` holds. Past it, a run must not fail at its very end."""


class Figures:
    def __init__(self, frame: pd.DataFrame) -> None:
        self._frame, self._student = frame, codes(frame, "student")

    @cached_property
    def is_first(self) -> Array:
        """[N] whether the problem (or, without one, the set of skills) is new to the student."""
        problem = codes(self._frame, "problem")
        asked = np.where(problem == NONE, NONE - codes(self._frame, "skills") - 1, problem)
        return ~pd.DataFrame({"student": self._student, "asked": asked}).duplicated().to_numpy()

    def figure(self, scored: Predictions, keep: Array | slice = slice(None)) -> Figure | None:
        metrics = measure(tally(scored.chances[keep], scored.labels[keep]))
        students = len(np.unique(self._student[scored.rows[keep]]))
        return Figure(metrics=metrics, students=students) if metrics else None

    def breakdown(self, scored: Predictions, keep: Array) -> Breakdown:
        """`keep` indexes the predictions."""
        return Breakdown(
            all_attempts=self.figure(scored, keep),
            first_attempts=self.figure(scored, keep[self.is_first[scored.rows[keep]]]),
        )

    def by_assignment(self, scored: Predictions) -> dict[str, Breakdown]:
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
