"""The backend for a simulation of hundreds or thousands of sites."""

from collections.abc import Mapping, Sequence

import numpy as np

from fedtutor.crowd import Crowd
from fedtutor.in_process import InProcess, sites_of, tested
from fedtutor_client import models
from fedtutor_client.data.table import Attempts
from fedtutor_client.models.contract import Cohort
from fedtutor_client.models.recommender import Recommender
from fedtutor_client.records import NONE, Questions, Records, encode
from fedtutor_client.split import Role, Split
from fedtutor_client.training import Predictions
from fedtutor_common.catalogue import Catalogue
from fedtutor_common.messages import Count, Finish, Setup, SiteReport, Task
from fedtutor_server.backend import Total


class Batched(InProcess):
    """Trains `recommender` as one `Crowd`. Any other run goes site by site, as does one that
    personalises or anneals."""

    def __init__(self, data: Mapping[str, Attempts], split: Split, device: str) -> None:
        super().__init__(sites_of(data, split, device))
        self._data, self._split, self._device = {n: data[n] for n in self.sites}, split, device
        self._pooled: tuple[Catalogue, Records] | None = None
        self._crowd: tuple[Setup, Crowd] | None = None

    def add_up(self, sites: Sequence[str], setup: Setup, task: Task, *, quorum: int) -> Total:
        if self._crowd and self._crowd[0] is not setup:
            self._crowd = None
        settings = setup.settings
        if settings.model != "recommender" or settings.personalize != "none" or settings.anneal:
            return super().add_up(sites, setup, task, quorum=quorum)
        if isinstance(task, Count):
            # Counts add up over students, so those of the pooled table are the sites' sum.
            model, cohort = self._model(setup)
            return Total(model.count(len(setup.counts), cohort), dict.fromkeys(sites, SiteReport()))
        self._crowd = self._crowd or (setup, self._gathered(setup))
        crowd = self._crowd[1]
        if isinstance(task, Finish):
            crowd.start_from(task.weights, task.round)
            return tested(self._data, self.test_predictions())
        return crowd.answer(sites, task)

    def test_predictions(self) -> dict[str, Predictions]:
        if self._crowd is None:
            return super().test_predictions()
        scored = self._crowd[1].predict(Role.TEST)
        starts = np.cumsum([0, *(len(attempts.frame) for attempts in self._data.values())])
        site = np.searchsorted(starts, scored.rows, side="right") - 1
        cuts = np.searchsorted(site, np.arange(1, len(self._data)))
        columns = scored.rows - starts[site], scored.chances, scored.labels
        parts = map(Predictions, *(np.split(column, cuts) for column in columns))
        return dict(zip(self._data, parts, strict=True))

    def _model(self, setup: Setup) -> tuple[Recommender, Cohort]:
        if self._pooled is None or self._pooled[0] is not setup.catalogue:
            parts = [encode(table, setup.catalogue, site) for site, table in self._data.items()]
            self._pooled = setup.catalogue, _end_to_end(parts)
        records = self._pooled[1]
        model = models.build(setup.settings, setup.catalogue, records.students).to(self._device)
        assert isinstance(model, Recommender)
        model.statistics = setup.statistics
        return model, Cohort(records, self._split, (True,) * len(setup.counts))

    def _gathered(self, setup: Setup) -> Crowd:
        model, cohort = self._model(setup)
        students = [len(attempts.ids("student")) for attempts in self._data.values()]
        return Crowd(model, model.examples(cohort), list(self._data), np.cumsum([0, *students]))


def _end_to_end(parts: Sequence[Records]) -> Records:
    """The sites' students, one after another, with the columns that `recommender` reads."""
    sets = [part.questions.skill_sets for part in parts]
    first_set = np.cumsum([0, *map(len, sets)])
    skill_sets = np.full((first_set[-1], max(table.shape[1] for table in sets)), NONE, np.int32)
    for first, table in zip(first_set, sets, strict=False):
        skill_sets[first : first + len(table), : table.shape[1]] = table
    skill_set = [p.questions.skill_set + first for p, first in zip(parts, first_set, strict=False)]
    correct = np.concatenate([part.correct for part in parts])
    unknown, absent = (np.broadcast_to(value, len(correct)) for value in (np.nan, NONE))
    return Records(
        students=[student for part in parts for student in part.students],
        starts=np.r_[0, np.concatenate([np.diff(part.starts) for part in parts]).cumsum()],
        questions=Questions(absent, np.concatenate(skill_set), skill_sets),
        correct=correct,
        time=unknown,
        score=unknown,
        compiled=unknown,
        program=absent,
    )
