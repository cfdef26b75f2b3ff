"""From answers and counts to the network's inputs, for a whole site or one answer at a time."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np

from fedtutor_client.data.records import EncodedQuestions, Records, look_up
from fedtutor_client.models.legacy_tutor import difficulty, history, plain
from fedtutor_client.models.legacy_tutor.code import Code
from fedtutor_client.models.legacy_tutor.counting import Additions, Counter
from fedtutor_client.models.legacy_tutor.groups import Grouping, groupings, hashed
from fedtutor_client.models.legacy_tutor.history import History
from fedtutor_client.models.legacy_tutor.knowledge import Knowledge
from fedtutor_common.protocol.arrays import Array, Arrays
from fedtutor_common.protocol.catalogue import Catalogue

STEPS_PER_UNIT = 24


class Reader:
    """Follows some students through their answers. Each has a number of the caller's choice.

    Args:
        knowledge: What the school knows of the questions.
        cache: A folder for parsed programs.
    """

    def __init__(self, knowledge: Knowledge, cache: Path | None = None) -> None:
        self.knowledge, self.counter, self._history = knowledge, Counter(), History()
        self._cache = cache
        self.unparsed: set[int] = set()
        """The programs that did not parse, as indices into `Records.programs`."""

    def read(
        self, records: Records, student: Array, counts_for: Callable[[Additions], Array]
    ) -> Array:
        """[N, features] packed: what was known before each answer.

        Args:
            records: The students' next answers.
            student: [N] each answer's student.
            counts_for: From what the answers add, the [M, COLUMNS] counts that they are to meet.
        """
        records = records if self.knowledge.frozen else records.as_numbered_at_school()
        questions, sizes = records.questions, self.knowledge.hashed_groups
        groups, code = groupings(questions), Code.read(records, sizes["code"], self._cache)
        self.unparsed.update(code.unparsed.tolist())
        situation = self._situation(questions, self.counter.last_results(records, student))
        added = self.counter.count(records, student, groups | situation | {"code": code.phrases})
        counts = added.members.by_table(counts_for(added))
        known = _known(groups, counts, added.again)
        ease = difficulty.logit(difficulty.PRIOR_RATE) + (
            (known["skill ease"] + known["problem ease"]) / 1.5
        )
        facts = code.facts(counts["code"], ease) | {"signature": code.signature}
        facts |= {"expected": difficulty.expected(known), "typical": plain.typical_chance(known)}
        met = self._history.advance(records, student, groups, facts)
        found = _features(known, met, counts["situation"], questions, records.time)
        evidence = plain.evidence_on_discrimination(found, records.correct, added.again)
        added = self.counter.count_given(
            {"discrimination": groups["problem"]}, student, evidence, added.again
        )
        sums = added.members.by_table(counts_for(added))["discrimination"]
        return packed(found | plain.discrimination(found, sums, added.again))

    def ask(self, questions: EncodedQuestions, student: Array, time: Array) -> Arrays:
        """The features of each of N questions, were it its student's next at its time."""
        if questions.at_school is not None and not self.knowledge.frozen:
            questions = questions.at_school
        groups = groupings(questions)
        met = self._history.recall(student, groups)
        situation, again = (
            self._situation(questions, met["problem"]["last result"]),
            history.tried(met["problem"]),
        )
        counts = self.knowledge.now(groups | situation | {"discrimination": groups["problem"]})
        found = _features(_known(groups, counts, again), met, counts["situation"], questions, time)
        return found | plain.discrimination(found, counts["discrimination"], again)

    def forget(self, student: int) -> None:
        self._history.forget(student)
        self.knowledge.unlearn(*self.counter.forget(student))

    def _situation(self, questions: EncodedQuestions, last_results: Array) -> dict[str, Grouping]:
        rows = self.knowledge.hashed_groups["situation"]
        return {"situation": Grouping.one_each(hashed(questions.problem, last_results, rows))}


@cache
def names() -> tuple[str, ...]:
    """Of the features, in their order."""
    anything = look_up([(None, ())], Catalogue())
    return tuple(Reader(Knowledge({})).ask(anything, np.zeros(1, int), np.zeros(1)))


def packed(features: Arrays) -> Array:
    """[N, features] in a byte each, which is how a site holds millions of answers."""
    steps = STEPS_PER_UNIT * np.array(list(features.values()), np.float32)
    matrix: Array = np.rint(steps).clip(-127, 127).astype(np.int8).T
    return matrix


def _known(groups: dict[str, Grouping], counts: Arrays, again: Array) -> Arrays:
    means = {name: each.mean(counts[name]) for name, each in groups.items()}
    return difficulty.describe(means, again) | plain.ease(means, again)


def _features(
    known: Arrays,
    met: dict[str, Arrays],
    situation: Array,
    questions: EncodedQuestions,
    time: Array,
) -> Arrays:
    return (
        known
        | difficulty.describe_situation(situation, difficulty.expected(known))
        | history.describe(met, questions.problem, time)
    )
