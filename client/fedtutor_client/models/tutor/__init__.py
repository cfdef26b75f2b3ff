"""The default model: the estimator's chance, corrected by a small network.

Evidence on questions adds up exactly across sites, whereas averaging a learned table of problems
would lose information. The evidence also keeps growing at the school between runs, so a new
question is learned from its first answers.
"""

from collections.abc import Sequence

import numpy as np

from fedtutor_client.data.cohort import Cohort
from fedtutor_client.estimation import federation
from fedtutor_client.estimation.evidence import Evidence
from fedtutor_client.models.tutor import distances
from fedtutor_client.models.tutor.correction_weight import HistoryLengthCounts
from fedtutor_client.models.tutor.examples import TutorExamples
from fedtutor_client.models.tutor.history import problem_block_of
from fedtutor_client.models.tutor.network import Network
from fedtutor_client.models.tutor.tracker import SchoolTracker
from fedtutor_client.models.weight_transfer import NO_EARLIER_ROW, earlier_rows
from fedtutor_client.statistics.contract import Statistic
from fedtutor_common.protocol.arrays import Array, Arrays
from fedtutor_common.protocol.catalogue import Catalogue
from fedtutor_common.protocol.modelfile import ModelFile
from fedtutor_common.protocol.syncs import QUESTIONS


class Tutor(Network):
    @classmethod
    def upgraded(cls, stored: ModelFile) -> ModelFile:
        """Upgrade version 3, which lacked `distances.FEATURES`, by giving those zero weights."""
        widened = {
            name: np.pad(weights, [(0, 0), (0, len(distances.FEATURES))])
            for name, weights in stored.weights.items()
            if name in ("input.weight", "output.weight")
        }
        settings = stored.info.settings.changed(model_version=4)
        info = stored.info.model_copy(update={"settings": settings})
        return ModelFile(info, stored.weights | widened, stored.statistics)

    def moves_from(self, earlier: Catalogue, parameter: str) -> tuple[Array, int] | None:
        """Also map the rows of `neighbours`, each of which is for a block of neighbouring problems.

        New problems shift the blocks. So each block takes the earlier row of its middle problem,
        among those that the earlier catalogue had.
        """
        if parameter != "neighbours.weight":
            return super().moves_from(earlier, parameter)
        before = earlier_rows(self.catalogue.problem_index, earlier.problem_index)
        known, rows = (
            np.flatnonzero(before != NO_EARLIER_ROW),
            np.full(self.neighbours.num_embeddings, NO_EARLIER_ROW),
        )
        found, first, size = np.unique(
            problem_block_of(known, "far neighbours"), True, return_counts=True
        )
        rows[found] = problem_block_of(before[known[first + size // 2]], "far neighbours")
        return rows, problem_block_of(len(earlier.problems), "far neighbours") + 1

    def needed_statistics(self) -> Sequence[Statistic]:
        return [federation.SharedEvidence(self.catalogue), HistoryLengthCounts()]

    def kept_statistics(self, cohort: Cohort) -> Arrays:
        """The other schools' evidence. The school adds its own from its current answers."""
        if cohort.bounded_part:
            others = federation.without_own_part(self.statistics, cohort.bounded_part)
            questions = federation.shrink_noisy_rows(others[QUESTIONS], federation.BUDGET_NOISE)
            return others | {QUESTIONS: questions}
        holds_own = any(cohort.counted) or self.answers_until is not None
        if not holds_own or cohort.isolated:
            return self.statistics
        own = federation.SharedEvidence(self.catalogue).count(cohort, {})
        return federation.without_own_part(self.statistics, own)

    def examples(self, cohort: Cohort) -> TutorExamples:
        return TutorExamples(self, cohort, self._evidence(self.kept_statistics(cohort)))

    def tracker(self) -> SchoolTracker:
        return SchoolTracker(self, self._evidence(self.statistics))

    def _evidence(self, statistics: Arrays) -> Evidence:
        return federation.federation_evidence(statistics, noised=self.settings.noised)
