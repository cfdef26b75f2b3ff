"""From records and the federation's counts to the network's inputs, in a batch or one at a time."""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise

import numpy as np

from fedtutor_client.data.cohort import Cohort
from fedtutor_client.data.records import Questions, Records
from fedtutor_client.data.split import Role
from fedtutor_client.models.tutor import difficulty, history
from fedtutor_client.models.tutor.code import Code
from fedtutor_client.models.tutor.difficulty import Shares
from fedtutor_client.models.tutor.groups import Grouping, groupings, hashed, table_rows
from fedtutor_client.models.tutor.history import History
from fedtutor_client.statistics.contract import Statistic
from fedtutor_common.aggregation.statistics import Table
from fedtutor_common.protocol.arrays import Array, Arrays
from fedtutor_common.protocol.catalogue import Catalogue

CHUNK_ANSWERS = 40_000
CHUNK_PROGRAMS = 4_000
"""A site is worked through in parts of about this size, which bounds the memory."""
STEPS_PER_UNIT = 24


class Difficulty(Statistic):
    """How the training students did in each group that a question can belong to."""

    def __init__(self, catalogue: Catalogue) -> None:
        self._rows = table_rows(catalogue)

    def tables(self) -> dict[str, Table]:
        bounds = {
            "skill": difficulty.bound(answers=16, norm=0.5),
            "chapter": difficulty.bound(answers=12, norm=0.4),
        }
        return {
            name: Table((rows, difficulty.COLUMNS), student_column=0, bound=bounds.get(name))
            for name, rows in self._rows.items()
        }

    def count(self, cohort: Cohort, earlier: Arrays) -> Arrays:
        tables = {name: np.zeros(table.shape) for name, table in self.tables().items()}
        for students, records in _chunks(cohort.records):
            code = Code.read(records, len(tables["code"]), cohort.cache)
            for name, shares in _shares(tables, records, code).items():
                shares.add_to(tables[name], cohort.roles[students] == Role.TRAIN)
        return tables


def of_cohort(tables: Arrays, cohort: Cohort, width: int) -> tuple[Array, int]:
    """Each answer's packed features, and the number of programs that did not parse.

    A student who is in the counts sees them without their own answers, as a new student would.
    """
    matrix, unparsed = np.empty((len(cohort.records), width), np.int8), set()
    counted = (cohort.roles == Role.TRAIN) & any(cohort.counted)
    for students, records in _chunks(cohort.records):
        code = Code.read(records, len(tables["code"]), cohort.cache)
        unparsed |= set(code.unparsed.tolist())
        counts = {
            name: shares.others(tables[name], counted[students])
            for name, shares in _shares(tables, records, code).items()
        }
        groups = groupings(records.questions)
        known = _known(groups, counts)
        met, _ = _advance(history.blank(), records, groups, known, code, counts["code"])
        features = _features(known, met, counts["situation"], records.questions, records.time)
        matrix[cohort.records.starts[students.start] :][: len(records)] = packed(features)
    return matrix, len(unparsed)


def observe(tables: Arrays, state: History, records: Records) -> History:
    groups, code = groupings(records.questions), Code.read(records, len(tables["code"]))
    known = _known(groups, {name: tables[name][each.group] for name, each in groups.items()})
    return _advance(state, records, groups, known, code, tables["code"][code.phrases.group])[1]


def observe_each(tables: Arrays, records: Records) -> Iterator[History]:
    for _, part in _chunks(records):
        yield from history.apart(observe(tables, history.blank(), part), len(part.students))


def of_next(tables: Arrays, state: History, questions: Questions, times: Array) -> Arrays:
    """All the questions for the first student in `state`, then for the next. Each has a time."""
    student, asked = np.divmod(np.arange(len(times) * len(questions)), len(questions) or 1)
    questions = questions.take(asked)
    groups = groupings(questions)
    known = _known(groups, {name: tables[name][each.group] for name, each in groups.items()})
    met = history.recall(state, groups, student)
    situation = hashed(questions.problem, met["problem"]["last result"], len(tables["situation"]))
    return _features(known, met, tables["situation"][situation], questions, times[student])


def packed(features: Arrays) -> Array:
    """[N, features] in a byte each, which is how a site holds millions of answers."""
    steps = STEPS_PER_UNIT * np.array(list(features.values()), np.float32)
    matrix: Array = np.rint(steps).clip(-127, 127).astype(np.int8).T
    return matrix


def _shares(tables: Arrays, records: Records, code: Code) -> dict[str, Shares]:
    groups = groupings(records.questions)
    results = history.last_results(records, groups["problem"])
    situation = hashed(records.questions.problem, results, len(tables["situation"]))
    groups |= {"situation": Grouping.one_each(situation), "code": code.phrases}
    form = difficulty.form_of(records, groups["skill"])
    return {name: Shares.of(grouping, records, form) for name, grouping in groups.items()}


def _known(groups: dict[str, Grouping], counts: Arrays) -> Arrays:
    return difficulty.describe({name: each.mean(counts[name]) for name, each in groups.items()})


def _advance(
    state: History,
    records: Records,
    groups: dict[str, Grouping],
    known: Arrays,
    code: Code,
    phrase_counts: Array,
) -> tuple[dict[str, Arrays], History]:
    ease = (
        difficulty.logit(difficulty.PRIOR_RATE)
        + (known["skill ease"] + known["problem ease"]) / 1.5
    )
    facts = code.facts(phrase_counts, ease) | {"signature": code.signature}
    return history.advance(state, records, groups, facts, partial(difficulty.expected, known))


def _features(
    known: Arrays, met: dict[str, Arrays], situation: Array, questions: Questions, time: Array
) -> Arrays:
    again = history.tried(met["problem"])
    this_try = np.where(again, known["problem ease again"], known["problem ease at first"])
    return (
        known
        | {"problem ease now": this_try}
        | difficulty.describe_situation(situation, difficulty.expected(known, again))
        | history.describe(met, questions.problem, time)
    )


def _chunks(records: Records) -> Iterator[tuple[slice, Records]]:
    size = CHUNK_PROGRAMS if len(records.programs) else CHUNK_ANSWERS
    marks = np.searchsorted(records.starts, np.arange(0, len(records), size))
    for first, last in pairwise(np.unique([*marks, len(records.students)]).tolist()):
        yield slice(first, last), records.of_students(first, last)
