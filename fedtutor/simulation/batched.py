"""The backend for a simulation of hundreds or thousands of sites."""

from collections.abc import Mapping, Sequence

import numpy as np

from fedtutor.simulation.in_process import InProcess, sites_of, tested
from fedtutor.simulation.stacked import StackedSites
from fedtutor_client.data.cohort import Cohort
from fedtutor_client.data.records import NONE, Questions, Records, encode
from fedtutor_client.data.split import Role, Split
from fedtutor_client.data.table import Attempts
from fedtutor_client.models.building import build
from fedtutor_client.models.recommender import Recommender
from fedtutor_client.statistics.contract import count_stage
from fedtutor_client.training.loop import Predictions
from fedtutor_common.protocol.catalogue import Catalogue
from fedtutor_common.protocol.messages import (
    Compare,
    Count,
    Finish,
    Setup,
    SiteReport,
    Task,
    Train,
    Validate,
)
from fedtutor_common.settings.plugins import MODELS
from fedtutor_server.aggregation.backend import Total


class Batched(InProcess):
    """Stacks the sites of a model that allows it. Any other run goes site by site, as does one that
    personalises or anneals."""

    def __init__(self, data: Mapping[str, Attempts], split: Split, device: str) -> None:
        super().__init__(sites_of(data, split, device))
        self._data, self._split, self._device = {n: data[n] for n in self.sites}, split, device
        self._pooled: tuple[Catalogue, Records] | None = None
        self._stacked: tuple[Setup, StackedSites] | None = None

    def add_up(self, sites: Sequence[str], setup: Setup, task: Task, *, quorum: int) -> Total:
        if self._stacked and self._stacked[0] is not setup:
            self._stacked = None
        if not self.stacks(setup, task):
            return super().add_up(sites, setup, task, quorum=quorum)
        if isinstance(task, Count):
            # Counts add up over students, so those of the pooled table are the sites' sum.
            model, cohort = self._model(setup)
            needed, stage = model.needed_statistics(), len(setup.counts)
            tables = count_stage(needed, stage, cohort, setup.statistics)
            return Total(tables, dict.fromkeys(sites, SiteReport()))
        self._stacked = self._stacked or (setup, self._gathered(setup))
        stacked = self._stacked[1]
        if isinstance(task, Finish):
            stacked.start_from(task.weights, task.round)
            return tested(self._data, self.test_predictions())
        assert isinstance(task, Train | Validate)
        return stacked.answer(sites, task)

    def stacks(self, setup: Setup, task: Task) -> bool:
        settings = setup.settings
        plain = settings.personalize == "none" and not settings.anneal
        return MODELS[settings.model].stackable and plain and not isinstance(task, Compare)

    def test_predictions(self) -> dict[str, Predictions]:
        if self._stacked is None:
            return super().test_predictions()
        scored = self._stacked[1].predict(Role.TEST)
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
        model = build(setup.settings, setup.catalogue, records.students).to(self._device)
        assert isinstance(model, Recommender)
        model.statistics = setup.statistics
        return model, Cohort(records, self._split, (True,) * len(setup.counts))

    def _gathered(self, setup: Setup) -> StackedSites:
        model, cohort = self._model(setup)
        students = [len(attempts.ids("student")) for attempts in self._data.values()]
        return StackedSites(
            model, model.examples(cohort), list(self._data), np.cumsum([0, *students])
        )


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
