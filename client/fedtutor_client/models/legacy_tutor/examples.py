"""A site's answers, each with the counts of all the other training students."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from fedtutor_client.data.cohort import Cohort
from fedtutor_client.data.split import Role
from fedtutor_client.models.contract import Examples
from fedtutor_client.models.legacy_tutor import features
from fedtutor_client.models.legacy_tutor.counting import Additions, Counter, by_students, by_turns
from fedtutor_client.models.legacy_tutor.features import Reader
from fedtutor_client.models.legacy_tutor.knowledge import Knowledge, weighed
from fedtutor_client.models.legacy_tutor.network import Network, TutorBatch
from fedtutor_client.models.legacy_tutor.numbering import FirstAnswerOrder
from fedtutor_client.models.sequences import SCORING_STEPS, sequence_batches
from fedtutor_common.protocol.arrays import Array, Arrays


class Histories(Examples):
    """Every answer but a student's first is predicted. `prior` has the other schools' counts."""

    def __init__(self, model: Network, cohort: Cohort, prior: Arrays) -> None:
        cohort = replace(cohort, records=FirstAnswerOrder(model.catalogue).answered(cohort.records))
        self._model, self._cohort = model, cohort
        self._lengths = np.diff(cohort.records.starts)
        self._packed = _packed_features(cohort, weighed(prior, model.settings))

    def students(self, role: Role) -> Array:
        return np.flatnonzero((self._cohort.roles == role) & (self._lengths > 1))

    def size(self, role: Role) -> int:
        return int((self._lengths[self.students(role)] - 1).sum())

    def batches(
        self, role: Role, *, rng: np.random.Generator | None = None, students: Array | None = None
    ) -> Iterator[TutorBatch]:
        model, records = self._model, self._cohort.records
        chosen = self.students(role) if students is None else students
        first, lengths = records.starts[chosen], self._lengths[chosen]
        for rows, mask in sequence_batches(
            first, lengths, None, size=SCORING_STEPS, window=SCORING_STEPS
        ):
            predicted = np.flatnonzero(mask.nonzero()[1] > 0)
            yield TutorBatch(
                rows[predicted],
                model.tensor(records.correct[rows[predicted]]).float(),
                model.inputs(self._packed[rows], records.questions.take(rows)),
                model.tensor(mask),
                model.tensor(predicted),
            )


def _packed_features(cohort: Cohort, prior: Arrays) -> Array:
    records, knowledge, counted = cohort.records, Knowledge(prior), Counter()
    if not knowledge.frozen:
        # The evidence on discrimination was summed in time order, knowing only the skills.
        early = Knowledge({name: prior[name] for name in prior.keys() & {"skill"}})
        reader, trains = Reader(early, cohort.cache), cohort.roles == Role.TRAIN
        for rows, part in by_turns(records, np.flatnonzero(trains[records.student])):
            reader.read(part, records.student[rows], partial(early.learn, turn=part.time_rank))
        knowledge.own, counted = early.own, reader.counter
    packed = np.empty((len(records), len(features.names())), np.int8)
    for students, part in by_students(records):
        start = records.starts[students.start]
        packed[start : start + len(part)] = Reader(knowledge, cohort.cache).read(
            part, students.start + part.student, partial(_settled_counts, knowledge, counted)
        )
    return packed


def _settled_counts(knowledge: Knowledge, counted: Counter, added: Additions) -> Array:
    """Of a student's own answers, only the earlier ones are in them."""
    cells = added.members.cell
    counts = knowledge.prior.at(cells)
    if not knowledge.frozen:
        counts += knowledge.own.at(cells) - counted.added.at(added.keys) + added.earlier
    return counts
