"""A site's answers as `tutor` trains on them, in two views.

In use, a question may be long known or set for the first time this week. The settled view gives an
answer the counts of all the other training students. The fresh view gives it only what this school
knew of the question at the time. Each window of a history is trained on in one of the two.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from fedtutor_client.data.cohort import Cohort
from fedtutor_client.data.split import Role
from fedtutor_client.models.contract import Examples
from fedtutor_client.models.sequences import runs
from fedtutor_client.models.tutor import features
from fedtutor_client.models.tutor.counting import Additions, Counter, by_students, by_turns
from fedtutor_client.models.tutor.features import Reader
from fedtutor_client.models.tutor.knowledge import Knowledge, weighed
from fedtutor_client.models.tutor.network import Network, TutorBatch
from fedtutor_common.protocol.arrays import Array, Arrays
from fedtutor_common.protocol.catalogue import UNSEEN

WINDOWS_IN_A_BATCH, SHORTEST_WINDOW = 64, 16
"""Long windows teach a long memory, but a batch of few windows gives a noisy gradient."""
FRESH_SHARE = 0.3
HIDDEN_PROBLEMS = 0.03
"""The share of training answers whose problem is hidden, so that a bare skill can be asked."""
BLANKING = 1.0
MOST_BLANKED = 0.3
"""Training blanks `BLANKING` over the fourth root of the federation's answers, as a share of the
inputs, and at most this."""


@dataclass(frozen=True)
class Views:
    """[N, features] each, packed."""

    settled: Array
    fresh: Array
    """Filled in for the training students only."""
    unparsed: int


class Windows(Examples):
    """A student's first answer is trained on, so that new students are learned, but not scored.

    Args:
        model: The network that will read the batches.
        cohort: The site's answers.
        prior: The counts of the other schools.
    """

    def __init__(self, model: Network, cohort: Cohort, prior: Arrays) -> None:
        self._model, self._cohort, self._prior = model, cohort, weighed(prior, model.settings)
        self._lengths = np.diff(cohort.records.starts)
        self._predictions = self._lengths - (cohort.roles != Role.TRAIN)
        self.programs = len(cohort.records.programs), self.views.unparsed
        others = max((prior[n][:, 2].sum() for n in ("skill", "problem") if n in prior), default=0)
        self._answers = max(others + self.size(Role.TRAIN), 1)
        self._blanked = round(256 * min(BLANKING / self._answers**0.25, MOST_BLANKED))
        own = ("skill", "student")
        self._about_the_problem = np.array([not n.startswith(own) for n in features.names()])

    def students(self, role: Role) -> Array:
        return np.flatnonzero((self._cohort.roles == role) & (self._predictions > 0))

    def size(self, role: Role) -> int:
        return int(self._predictions[self._cohort.roles == role].sum())

    def release(self) -> None:
        vars(self).pop("views", None)

    def batches(
        self, role: Role, *, rng: np.random.Generator | None = None, students: Array | None = None
    ) -> Iterator[TutorBatch]:
        model, records = self._model, self._cohort.records
        chosen = self.students(role) if students is None else students
        first, size = records.starts[chosen], model.batch_size(self.size(role), model.options.steps)
        window = max(size // WINDOWS_IN_A_BATCH, SHORTEST_WINDOW)
        for rows, mask in runs(first, self._lengths[chosen], rng, size=size, window=window):
            packed, questions, scales = self.views.settled[rows], records.questions.take(rows), None
            if rng is not None:
                fresh = np.repeat(rng.random(len(mask)) < FRESH_SHARE, mask.sum(1))
                hidden = rng.random(len(rows)) < HIDDEN_PROBLEMS
                packed[fresh] = self.views.fresh[rows[fresh]]
                packed[np.ix_(hidden, self._about_the_problem)] = 0
                problem = np.where(fresh | hidden, UNSEEN, questions.problem)
                questions = replace(questions, problem=problem)
                kept = rng.integers(256, size=packed.shape, dtype=np.uint8) >= self._blanked
                scales = kept * np.float32(256 / (256 - self._blanked))
            predicted = np.flatnonzero((role == Role.TRAIN) | (mask.nonzero()[1] > 0))
            yield TutorBatch(
                rows[predicted],
                model.tensor(records.correct[rows[predicted]]).float(),
                model.inputs(packed, questions, scales),
                model.tensor(mask),
                model.tensor(predicted),
                self._answers,
            )

    @cached_property
    def views(self) -> Views:
        cohort, records = self._cohort, self._cohort.records
        shape, knowledge = (len(records), len(features.names())), Knowledge(self._prior)
        settled, unparsed = np.empty(shape, np.int8), set[int]()
        fresh, counted = settled, Counter()
        if not (cohort.isolated or knowledge.frozen):
            fresh, trains = np.zeros(shape, np.int8), cohort.roles == Role.TRAIN
            early = Knowledge({name: self._prior[name] for name in self._prior.keys() & {"skill"}})
            reader = Reader(early, cohort.cache)
            for rows, part in by_turns(records, np.flatnonzero(trains[records.student])):
                learn = partial(early.learn, turn=part.turn)
                fresh[rows] = reader.read(part, records.student[rows], learn)
            knowledge.own, counted = early.own, reader.counter
        for students, part in by_students(records):
            reader, start = Reader(knowledge, cohort.cache), records.starts[students.start]
            settled[start : start + len(part)] = reader.read(
                part, students.start + part.student, partial(_settled_counts, knowledge, counted)
            )
            unparsed |= reader.unparsed
        return Views(settled, fresh, len(unparsed))


def _settled_counts(knowledge: Knowledge, counted: Counter, added: Additions) -> Array:
    """Of a student's own answers, only the earlier ones are in them."""
    cells = added.members.cell
    counts = knowledge.prior.at(cells)
    if not knowledge.frozen:
        counts += knowledge.own.at(cells) - counted.added.at(added.keys) + added.earlier
    return counts
