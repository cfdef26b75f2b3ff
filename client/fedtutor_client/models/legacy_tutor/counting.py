"""What each answer adds to the counts of its groups."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np

from fedtutor_client.data.records import Records
from fedtutor_client.models.legacy_tutor import history
from fedtutor_client.models.legacy_tutor.difficulty import COLUMNS
from fedtutor_client.models.legacy_tutor.groups import MOST_GROUPS, SPANS, Grouping, keys_of
from fedtutor_client.models.legacy_tutor.traces import Traces
from fedtutor_common.protocol.arrays import Array, Arrays
from fedtutor_common.protocol.catalogue import UNSEEN

TABLES = ("skill", *SPANS, "situation", "code", "discrimination")
CHUNK_ANSWERS = 40_000
CHUNK_PROGRAMS = 4_000
"""A site is worked through in parts of about this size, which bounds the memory."""


def cell(table: str, group: Array) -> Array:
    """One number for a group of any table."""
    cells: Array = group + np.int64(TABLES.index(table) * MOST_GROUPS)
    return cells


@dataclass(frozen=True)
class Members:
    """The groups of N questions in several tables, end to end. `UNSEEN` groups are left out."""

    groups: Mapping[str, Grouping]
    places: Array
    """[M] among all the memberships of `groups`."""
    question: Array
    cell: Array

    @classmethod
    def of(cls, groups: Mapping[str, Grouping]) -> "Members":
        cells = np.concatenate([cell(name, each.group) for name, each in groups.items()])
        places = (cells % MOST_GROUPS != UNSEEN).nonzero()[0]
        question = np.concatenate([each.question for each in groups.values()])
        return cls(groups, places, question[places], cells[places])

    def keys(self, student: Array) -> Array:
        """[M] one number for each (student, cell), from each question's student."""
        return Grouping(self.question, self.cell).keys(student)

    def by_table(self, counts: Array) -> Arrays:
        """From [M, COLUMNS], a row for each membership of each grouping."""
        edges = [0, *accumulate(len(each.group) for each in self.groups.values())]
        whole = np.zeros((edges[-1], COLUMNS), np.float32)
        whole[self.places] = counts
        return {name: whole[a:b] for name, (a, b) in zip(self.groups, pairwise(edges), strict=True)}


@dataclass(frozen=True)
class Additions:
    """What N answers add, for each of their M memberships."""

    members: Members
    keys: Array
    """[M] one number for each (student, cell)."""
    counts: Array
    """[M, COLUMNS]"""
    earlier: Array
    """[M, COLUMNS] what the same student had added to the same cell before."""
    again: Array
    """[N] whether the student had tried the problem before."""


class Counter:
    """Follows some students through their answers. Each has a number of the caller's choice."""

    def __init__(self) -> None:
        self.added = Traces(COLUMNS)
        """What each student has added to each cell."""
        self._form, self._results = Traces(2), Traces(1)

    def last_results(self, records: Records, student: Array) -> Array:
        """[N] the result of the student's last try at the same problem. Call it once an answer."""
        add = history.results(records)[:, None]
        keys = Grouping.one_each(records.questions.problem).keys(student)
        return self._results.update(keys, 0 * add, add)[:, 0]

    def count(self, records: Records, student: Array, groups: Mapping[str, Grouping]) -> Additions:
        """`groups` has at least the skills and problems."""
        members, form = Members.of(groups), self._form_at(records, student, groups["skill"])
        keys = members.keys(student)
        first, table = self.added.is_new(keys), members.cell // MOST_GROUPS
        # A run of problems is the sum of its problems' rows, so it takes their first tries.
        first_try, problems = np.zeros(len(records), bool), table == TABLES.index("problem")
        first_try[members.question[problems]] = first[problems]
        first = np.where((table > 0) & (table < len(SPANS)), first_try[members.question], first)
        right = records.correct[members.question]
        counts = np.ones((len(keys), COLUMNS), np.float32)
        counts[:, 0], counts[:, 1], counts[:, 3] = first, first & right, right
        counts[:, 4] = form[members.question]
        again = ~first_try & (records.questions.problem != UNSEEN)
        return Additions(members, keys, counts, self.added.add(keys, counts), again)

    def count_given(
        self, groups: Mapping[str, Grouping], student: Array, counts: Array, again: Array
    ) -> Additions:
        """For tables whose [N, COLUMNS] `counts` the caller has worked out."""
        members = Members.of(groups)
        keys, counts = members.keys(student), counts[members.question]
        return Additions(members, keys, counts, self.added.add(keys, counts), again)

    def forget(self, student: int) -> tuple[Array, Array]:
        """Returns the cells that the student had added to, and what."""
        for traces in self._form, self._results:
            traces.clear(*keys_of(student))
        keys, counts = self.added.clear(*keys_of(student))
        return keys - keys_of(student)[0], counts

    def _form_at(self, records: Records, student: Array, skills: Grouping) -> Array:
        """[N] a rough chance of success from the student's earlier answers alone."""
        whole = Grouping.one_each(np.full(len(records), MOST_GROUPS))
        keys = np.concatenate([whole.keys(student), skills.keys(student)])
        add, decay = np.ones((len(keys), 2), np.float32), np.full((len(keys), 1), 0.7, np.float32)
        add[:, 0] = records.correct[np.concatenate([whole.question, skills.question])]
        decay[: len(records)] = 0.95
        recent = self._form.update(keys, decay, add)
        right, answers = recent[: len(records)].T
        overall = (right + 2) / (answers + 3)
        right, answers = skills.mean(recent[len(records) :]).T
        form: Array = (right + 2 * overall) / (answers + 2)
        return form


def by_students(records: Records) -> Iterator[tuple[slice, Records]]:
    """Parts that each hold whole students."""
    marks = np.searchsorted(records.starts, np.arange(0, len(records), _chunk_size(records)))
    for first, last in pairwise(np.unique([*marks, len(records.students)]).tolist()):
        yield slice(first, last), records.of_students(first, last)


def by_turns(records: Records, rows: Array) -> Iterator[tuple[Array, Records]]:
    """`rows` in parts that follow one another in time."""
    ordered, size = rows[records.time_rank[rows].argsort()], _chunk_size(records)
    for start in range(0, len(rows), size):
        part = np.sort(ordered[start : start + size])
        yield part, records if len(part) == len(records) else records.take(part)


def _chunk_size(records: Records) -> int:
    return CHUNK_PROGRAMS if len(records.programs) else CHUNK_ANSWERS
