"""A school's side of a sync: the answers that it has not sent, counted and noised once."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from fedtutor_client.data.cohort import Cohort
from fedtutor_client.data.records import Records
from fedtutor_client.privacy.sent_answers import AnswerHashes, SentAnswers
from fedtutor_client.privacy.sync_log import SentBatch
from fedtutor_client.statistics.contract import Statistic
from fedtutor_client.training.own_ids import shared_part
from fedtutor_common.aggregation import noise
from fedtutor_common.aggregation.ledger_rows import LedgerTable
from fedtutor_common.aggregation.statistics import ANSWER_NOISE, Table
from fedtutor_common.errors import Fault, SiteError
from fedtutor_common.protocol.arrays import Array, Arrays
from fedtutor_common.protocol.catalogue import UNSEEN
from fedtutor_common.protocol.messages import CountNewStudents, Setup, Sync


@dataclass(frozen=True)
class LedgerContribution:
    """Computes a school's part of the next sum of statistics that `setup` lacks."""

    setup: Setup
    statistics: Sequence[Statistic]
    earlier: Arrays
    """The federation's totals from the stages before."""
    answers: Callable[[], tuple[Cohort, AnswerHashes]] | None
    """None for a school that sends no answers. It still adds its part of the others' noise."""
    sent: SentAnswers
    secret: bytes
    share: float
    """The part of the noise's variance that this site adds."""

    def part(self, task: CountNewStudents | Sync) -> Arrays:
        if isinstance(task, CountNewStudents):
            return {name: self._new_students(name) for name in task.layout(self.setup)}
        return {name: self._batch(name, np.array(rows)) for name, rows in task.rows.items()}

    def _new_students(self, name: str) -> Array:
        students = self._counted(name, self._unsent(name))[:, self._tables[name][1].student_column]
        draws = self._draws(students.shape, "census", name, self.share)
        noised: Array = students + ANSWER_NOISE * math.sqrt(self.share) * draws
        return noised

    def _batch(self, name: str, rows: Array) -> Array:
        """[rows, width] the school's noised part of table `name`.

        It is stored before it is sent. A repeated sync gets the stored part, with more noise if
        fewer schools now share the noise.
        """
        table, stored = self._tables[name][1], LedgerTable.of(self.setup, name)
        if rows.max() >= len(stored.ids):
            raise SiteError(Fault.BAD_MESSAGE)
        batch = self.sent.log.batch(stored.key, self.setup.sync_name)
        if batch is None:
            chosen = self._within(table, rows, self._unsent(name))
            keys = self._answers[1].at(chosen) if self.answers else np.empty(0, np.uint64)
            exact = stored.named(rows, self._counted(name, chosen)[rows])
            batch = SentBatch(self.setup.sync_name, stored.key, keys, exact, share=0)
        values: Array = stored.total([batch.rows]).reshape(len(stored.ids), -1)[rows]
        # Other schools rely on this noise, also in rows that an earlier attempt did not have.
        is_noised = pd.Index(stored.ids)[rows].isin(batch.rows.ids)
        if (lacking := (self.share - batch.share * is_noised).clip(min=0)).any():
            blur = (
                table.blur
                if isinstance(table.blur, np.ndarray)
                else table.blur * np.eye(stored.width)
            )
            draws = self._draws((len(rows), len(blur)), "sync", name, self.share, batch.share)
            values += ANSWER_NOISE * np.sqrt(lacking)[:, None] * (draws @ blur)
            if table.variance_column is not None:
                values[:, table.variance_column] += lacking
            share = max(self.share, batch.share)
            self.sent.log.add_batch(batch._replace(rows=stored.named(rows, values), share=share))
        return values

    def _unsent(self, name: str) -> Array:
        """The rows of the answers that could go into table `name` now."""
        if not self.answers:
            return np.empty(0, np.int64)
        (cohort, keys), stored = self._answers, LedgerTable.of(self.setup, name)
        rows = np.flatnonzero(self.sent.unsent(stored, keys, but=self.setup.sync_name))
        return rows[self._tables[name][0].ready(cohort.only(rows))] if len(rows) else rows

    def _within(self, table: Table, open_rows: Array, answers: Array) -> Array:
        """The `answers` that add only to requested rows of `table`. The others wait for a later
        sync."""
        if table.by is None or not len(answers):
            return answers
        answer, row = _rows_of(self._answers[0].records, answers, table)
        shared = (
            self.setup.catalogue.skill_rows
            if table.by == "skill"
            else self.setup.catalogue.problem_rows
        )
        is_open = np.isin(row, open_rows)
        is_closed = ~is_open & (row != UNSEEN) & (row < shared)
        opened, closed = (np.bincount(answer, each, len(answers)) for each in (is_open, is_closed))
        chosen: Array = answers[(opened > 0) & (closed == 0)]
        return chosen

    def _counted(self, name: str, answers: Array) -> Array:
        """[rows, width] the shared part of table `name`, over these answers alone."""
        shape, rows = self.setup.blueprint.tables[name], self.setup.blueprint.rows_in(name)
        if not len(answers):
            return np.zeros(shape).reshape(rows, -1)
        tables = self._tables[name][0].count(self._answers[0].only(answers), self.earlier)
        return shared_part(tables, {name: shape})[name].reshape(rows, -1).astype(np.float64)

    def _draws(self, shape: tuple[int, ...], *purpose: object) -> Array:
        seed = noise.seed_for(self.secret, self.setup.sync_name, *purpose)
        return noise.gaussian(*shape, seed=seed)

    @cached_property
    def _tables(self) -> Mapping[str, tuple[Statistic, Table]]:
        return {n: (each, table) for each in self.statistics for n, table in each.tables().items()}

    @cached_property
    def _answers(self) -> tuple[Cohort, AnswerHashes]:
        assert self.answers
        return self.answers()


def _rows_of(records: Records, answers: Array, table: Table) -> tuple[Array, Array]:
    """(place in `answers`, row of `table`) for each row that each of them adds to."""
    questions = records.questions.take(answers)
    if table.by == "skill":
        return questions.each_skill()
    return np.arange(len(answers)), questions.problem
