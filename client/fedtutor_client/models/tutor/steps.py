"""Students' steps as `tutor` reads them. A step is an answer, or a question to be predicted."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path

import numpy as np

from fedtutor_client.code.distance import token_strings
from fedtutor_client.code.programs import read_programs
from fedtutor_client.data.records import NONE, Records
from fedtutor_client.estimation.evidence import Answers, answer_rows, answers_in, previous_in_group
from fedtutor_common.protocol.arrays import Array

RESULT = np.dtype([(name, "f4") for name in ("correct", "score", "compiled")])
"""The dtype of a step's result. A field is NaN where it is unknown."""
CHUNK_ANSWERS = 40_000
CHUNK_PROGRAMS = 4_000
"""A site's answers are processed in chunks of about this many, which bounds the memory.
`CHUNK_PROGRAMS` applies if the site has programs, and `CHUNK_ANSWERS` otherwise."""


@dataclass(frozen=True, slots=True, eq=False)
class Program:
    tokens: str
    """The program's tokens, as `token_strings` encodes them."""
    phrases: Array
    """The distinct trigrams of normalised tokens, each packed into one integer."""
    is_broken: bool
    """Whether it has a syntax error."""


@dataclass(frozen=True)
class Steps:
    """N steps of some students. Skills and problems go by the school's own numbering."""

    answers: Answers
    results: Array
    """[N] of `RESULT`."""
    programs: Array
    """[N] of `Program`, or None where there are fewer than three tokens to read."""

    @classmethod
    def of(cls, records: Records, cache: Path | None = None) -> "tuple[Steps, set[int]]":
        """Return the steps of `records`, and the programs that did not parse.

        Those programs are indices into `records.programs`. `cache` is a folder for parsed programs.
        """
        results = np.empty(len(records), RESULT)
        for name in RESULT.names or ():
            results[name] = getattr(records, name)
        used = np.unique(records.program[records.program != NONE]).tolist()
        read, unparsed = np.full(len(used) + 1, None), set[int]()
        if used:
            texts = [records.programs[index] for index in used]
            programs = read_programs(texts, records.language, cache=cache)
            tokens, strings = programs.tokens(), token_strings(programs)
            for place, index in enumerate(used):
                own = tokens[place].astype(np.int64) + 1
                if len(own) >= 3:
                    phrases = np.unique((own[:-2] << 34) + (own[1:-1] << 17) + own[2:])
                    read[place] = Program(strings[place], phrases, programs.broken[place])
                unparsed.update([] if programs.parsed[place] else [index])
        place_of = np.where(records.program == NONE, NONE, np.searchsorted(used, records.program))
        return cls(answers_in(records), results, read[place_of]), unparsed

    @classmethod
    def of_students(cls, students: Sequence[Sequence["Steps"]], skill_sets: Array) -> "Steps":
        """Concatenate the steps of several students.

        Args:
            students: For each student, the parts of their history in order.
            skill_sets: The table of sets of skills. Every part must number its sets by this table.
        """
        parts = [part for own in students for part in own]
        lengths = [sum(map(len, own)) for own in students]
        rows = np.concatenate([part.answers.rows for part in parts])
        student = np.repeat(np.arange(len(students)), lengths)
        rows = answer_rows(student, rows["question"], rows["skill_set"], rows["mark"], rows["time"])
        return cls(
            Answers(rows, np.cumsum([0, *lengths]), skill_sets),
            np.concatenate([part.results for part in parts]),
            np.concatenate([part.programs for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.results)

    def __getitem__(self, rows: slice) -> "Steps":
        """Return a slice of the steps, which must all belong to one student."""
        own = self.answers.rows[rows]
        answers = Answers(own, np.array([0, len(own)]), self.answers.skill_sets)
        return Steps(answers, self.results[rows], self.programs[rows])

    @cached_property
    def student(self) -> Array:
        starts = self.answers.starts
        return np.repeat(np.arange(len(starts) - 1), np.diff(starts))

    @cached_property
    def question(self) -> Array:
        question: Array = self.answers.rows["question"].astype(np.int64)
        return question

    @cached_property
    def is_answer(self) -> Array:
        is_answer: Array = ~np.isnan(self.answers.rows["mark"])
        return is_answer

    @cached_property
    def has_program(self) -> Array:
        return self.programs.astype(bool)

    def previous(self, group: Array) -> Array:
        """[N] the row of the student's latest earlier answer in the same group, or `NONE`."""
        return previous_in_group(self.student, group, self.is_answer)


def student_chunks(records: Records) -> Iterator[tuple[slice, Records]]:
    """Split `records` into chunks of whole students. Yield each with its slice of the students."""
    size = CHUNK_PROGRAMS if len(records.programs) else CHUNK_ANSWERS
    marks = np.searchsorted(records.starts, np.arange(0, len(records), size))
    for first, last in pairwise(np.unique([*marks, len(records.students)]).tolist()):
        yield slice(first, last), records.of_students(first, last)
