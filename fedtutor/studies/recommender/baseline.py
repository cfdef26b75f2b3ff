"""XGBoost on the pooled pairs, with the library's defaults, as in the paper."""

from collections.abc import Iterator

import numpy as np
import xgboost

from fedtutor.studies.recommender.protocol import Cohort
from fedtutor_client.data.split import Role
from fedtutor_common.protocol.arrays import Array

INPUTS = (
    "user_id",
    "skill_id",
    "user_mean_correct",
    "user_interaction_count",
    "skill_mean_correct",
)


class Boosted:
    def __init__(
        self, cohort: Cohort, features: Array, roles: Array, *, rounds: int, seed: int
    ) -> None:
        self._inputs = np.c_[cohort.pairs.student, cohort.pairs.skill, features]
        self._roles, self._rounds = roles, rounds
        trains = roles == Role.TRAIN
        self._model = xgboost.XGBClassifier(n_estimators=rounds, random_state=seed, n_jobs=1)
        self._model.fit(self._inputs[trains], cohort.labels[trains])

    def chances(self, role: Role) -> Iterator[Array]:
        """For the pairs in `role`, after each boosting round."""
        inputs = self._inputs[self._roles == role]
        for trees in range(1, self._rounds + 1):
            yield self._model.predict_proba(inputs, iteration_range=(0, trees))[:, 1]

    def importance(self) -> dict[str, float]:
        """Each input's mean gain in a split, as a share of all."""
        return dict(zip(INPUTS, self._model.feature_importances_.tolist(), strict=True))
