"""Attempts as the models read them: plain arrays, with ids looked up in the catalogue."""

import logging
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from fedtutor_client.data.table import LOCAL_PREFIX, SKILL_SEPARATOR, Attempts
from fedtutor_client.data.wording import wording_ids
from fedtutor_common.protocol.arrays import Array
from fedtutor_common.protocol.catalogue import UNSEEN, Catalogue, Skill

NONE = -1
"""The index that means no program, no assignment, or no further skill in a set."""

QuestionIds = tuple[str | None, Sequence[str]]
"""A question: its problem's id as `shared_id` spells it, and its skills' ids."""


@dataclass(frozen=True)
class EncodedQuestions:
    """The problem and skills of each of N attempts, or of N questions that might be asked next."""

    problem: Array
    """[N] catalogue index."""
    skill_set: Array
    """[N] row of `skill_sets`."""
    skill_sets: Array
    """[sets, most skills in one] catalogue indices, padded with `NONE`."""
    at_school: "EncodedQuestions | None" = None
    """The same questions in the school's `Numbering`, if some ids are not in the catalogue."""

    def __len__(self) -> int:
        return len(self.problem)

    def take(self, rows: Array | slice) -> "EncodedQuestions":
        own = None if self.at_school is None else self.at_school.take(rows)
        return EncodedQuestions(self.problem[rows], self.skill_set[rows], self.skill_sets, own)

    @property
    def unseen_share(self) -> float:
        """The share of questions whose problem and skills are all missing from the catalogue."""
        unseen = (self.skill_sets.max(1)[self.skill_set] == UNSEEN) & (self.problem == UNSEEN)
        return np.count_nonzero(unseen) / max(len(self), 1)

    def each_skill(self) -> tuple[Array, Array]:
        """Return (position, skill) for every skill of every question, in order of position."""
        skills = self.skill_sets[self.skill_set]
        position, slot = np.nonzero(skills != NONE)
        return position, skills[position, slot]


@dataclass(frozen=True)
class Records:
    """N attempts. Student s has rows `starts[s]` to `starts[s + 1]`, in time order."""

    students: Sequence[str]
    starts: Array
    questions: EncodedQuestions
    correct: Array
    time: Array
    """[N] seconds since 1970. It is NaN where unknown, as are `score` and `compiled`."""
    score: Array
    compiled: Array
    program: Array
    """[N] index into `programs`, or `NONE`. No program is listed twice."""
    programs: Sequence[str] = ()
    language: str | None = None

    def __len__(self) -> int:
        return len(self.correct)

    @cached_property
    def student(self) -> Array:
        """[N] index into `students`."""
        return np.repeat(np.arange(len(self.students), dtype=np.int32), np.diff(self.starts))

    @cached_property
    def time_rank(self) -> Array:
        """[N] each attempt's position in the time order of all the school's attempts."""
        return time_ranks(self.student, self.time)

    def of_students(self, first: int, last: int) -> "Records":
        """Return the records of students `first` up to but not including `last`, as views."""
        starts = self.starts[first : last + 1]
        return self._subset(
            slice(starts[0], starts[-1]), self.students[first:last], starts - starts[0]
        )

    def take(self, rows: Array) -> "Records":
        """Return the records at `rows`, which must be in ascending order.

        Each attempt keeps its `turn`. Students with no remaining attempt are left out.
        """
        student = self.student[rows]
        starts = _starts(student)
        part = self._subset(rows, [self.students[s] for s in student[starts[:-1]].tolist()], starts)
        vars(part)["turn"] = self.time_rank[rows]
        return part

    def as_numbered_at_school(self) -> "Records":
        """Return the records in the school's `Numbering`, which has a number for every id."""
        own = self.questions.at_school
        return self if own is None else replace(self, questions=own)

    def _subset(self, rows: Array | slice, students: Sequence[str], starts: Array) -> "Records":
        names = ("correct", "time", "score", "compiled", "program")
        return replace(
            self,
            students=students,
            starts=starts,
            questions=self.questions.take(rows),
            **{name: getattr(self, name)[rows] for name in names},
        )


class Numbering:
    """Gives a number to each of a school's skill and problem ids.

    An id in the catalogue has the catalogue's number. Other ids get the numbers after those, in the
    order in which they are first seen. An id keeps its number however many answers follow.
    """

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._problems: dict[str, int] = {}
        self._skills: dict[str, int] = {}

    @property
    def skills(self) -> list[str]:
        """The skill id that each number stands for."""
        return ["", *self._catalogue.skills, *self._skills]

    @property
    def problems(self) -> list[str]:
        """The problem id that each number stands for."""
        return ["", *self._catalogue.problems, *self._problems]

    def reserve(self, skills: Iterable[str], problems: Iterable[str]) -> None:
        """Give these ids their numbers now, although no student here has answered them."""
        for skill in skills:
            _number_for_id(skill, self._catalogue.skill_index, self._skills, True)
        for problem in problems:
            _number_for_id(problem, self._catalogue.problem_index, self._problems, True)

    def questions(
        self, asked: Sequence[QuestionIds], *, answered: bool = False
    ) -> EncodedQuestions:
        """Return the questions with their ids replaced by numbers.

        Args:
            asked: Each question's problem id and skill ids. A new id gets the next free number.
            answered: Whether new ids keep their numbers for later calls.
        """
        known = self._catalogue
        problems, skills = [], []
        for problem, tags in asked:
            # A problem without skills is used as its own skill, unless the catalogue lists it
            # only as a problem.
            alone = problem in known.skills or problem not in known.problems
            names = known.problems.get(problem or "") or tags or [problem or ""] * alone
            skills.append(
                {_number_for_id(n, known.skill_index, self._skills, answered) for n in names}
            )
            problems.append(_number_for_id(problem, known.problem_index, self._problems, answered))
        own, problem_rows, skill_rows = (
            _questions(problems, skills),
            known.problem_rows,
            known.skill_rows,
        )
        if (own.problem < problem_rows).all() and (own.skill_sets < skill_rows).all():
            return own
        shared = _questions(
            [number * (number < problem_rows) for number in problems],
            [{number * (number < skill_rows) for number in each} for each in skills],
        )
        return replace(shared, at_school=own)


def time_ranks(student: Array, time: Array) -> Array:
    """Return [N] each answer's position in time order, keeping each student's own order.

    Answers with the same time, or with no time, are interleaved: every student's first answer, then
    every student's second, and so on.

    Args:
        student: [N] each answer's student. A student's answers are adjacent.
        time: [N] seconds since 1970, or NaN where unknown.
    """
    if len(student) < 2:
        return np.arange(len(student))
    starts = _starts(student)
    run = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
    _, moment = np.unique(np.where(np.isnan(time), -np.inf, time), return_inverse=True)
    moment = np.maximum.accumulate(moment + run * len(run)) - run * len(run)
    turn = np.empty(len(run), np.int64)
    turn[np.lexsort((np.arange(len(run)) - starts[run], moment))] = np.arange(len(run))
    return turn


def site_catalogue(attempts: Attempts, site: str) -> Catalogue:
    """Return the skill and problem ids that a site contributes to the catalogue.

    If the attempts have no skills, each problem is also used as a skill.
    """
    names, by_wording = attempts.skill_names, wording_ids(attempts.wording)
    worded = [id for problem, id in by_wording.items() if problem.startswith(LOCAL_PREFIX)]
    known = Catalogue(problems=dict.fromkeys(worded, ()))
    problems = shared_ids(attempts, site, known).values()
    skills = {skill: Skill(name=names.get(skill)) for skill in attempts.skills or problems}
    return Catalogue.union([Catalogue(skills=skills, problems=dict.fromkeys(problems, ()))])


def shared_id(problem: str, site: str, catalogue: Catalogue, by_wording: str = "") -> str:
    """Return the id that a site's problem has in the catalogue.

    That is the problem's own id if the catalogue has it, or else `by_wording` if the catalogue has
    that. If it has neither, a local id gets the site's name in front, and any other id is
    unchanged.

    Args:
        problem: The problem's id in `Attempts`.
        site: The site's name.
        catalogue: The catalogue in which to look.
        by_wording: The id that `wording_ids` gives the problem, if any.
    """
    plain = problem.removeprefix(LOCAL_PREFIX)
    if plain not in catalogue.problems and by_wording in catalogue.problems:
        return by_wording
    return plain if plain == problem or plain in catalogue.problems else f"{site}/{plain}"


def shared_ids(attempts: Attempts, site: str, catalogue: Catalogue) -> dict[str, str]:
    """Return the `shared_id` of each problem in the attempts, by the problem's own id."""
    by_wording = wording_ids(attempts.wording)
    return {
        problem: shared_id(problem, site, catalogue, by_wording.get(problem, ""))
        for problem in attempts.ids("problem")
    }


def ledger_ids(
    shared: Mapping[str, str], by_wording: Mapping[str, str]
) -> dict[str, tuple[str, ...]]:
    """Return, for each shared id, the ids under which the ledger may have its problems.

    Args:
        shared: Each problem's shared id, as `shared_ids` returns them.
        by_wording: The problems' ids from their wording, as `wording_ids` returns them.
    """
    found = dict[str, tuple[str, ...]]()
    for problem, name in shared.items():
        ids = *found.get(name, ()), problem.removeprefix(LOCAL_PREFIX), by_wording.get(problem)
        found[name] = tuple(dict.fromkeys(filter(None, ids)))
    return found


def infer_site_name(catalogue: Catalogue, attempts: Attempts, name: str) -> str:
    """Return the site name under which the catalogue has most of the attempts' local problems.

    `name` is returned if there is a tie with it, or if the catalogue has none of them.
    """
    own = {p.removeprefix(LOCAL_PREFIX) for p in attempts.ids("problem") if p[0] == LOCAL_PREFIX}
    parts = (problem.partition("/") for problem in catalogue.problems)
    found = Counter(site for site, _, problem in parts if problem in own)
    return max([name, *found], key=found.__getitem__)


def warn_if_all_ids_unknown(attempts: Attempts, catalogue: Catalogue, site: str, what: str) -> None:
    """Log a warning if the catalogue has none of the attempts' skills or problems.

    Ids that are all unknown are more likely misspelt than new.

    Args:
        attempts: The site's answers.
        catalogue: The catalogue in which to look.
        site: The site's name.
        what: How the warning names the catalogue's owner, such as "The model".
    """
    problems, skills = attempts.ids("problem"), attempts.skills
    shared = shared_ids(attempts, site, catalogue).values()
    known = any(skill in catalogue.skills for skill in skills) or any(
        problem in catalogue.problems or problem in catalogue.skills for problem in shared
    )
    if not known and (examples := [*skills[:1], *problems[:1]]):
        named = " and ".join(repr(example.removeprefix(LOCAL_PREFIX)) for example in examples)
        message = "%s has none of the skills or problems of %s, such as %s."
        logging.getLogger(__name__).warning(message, what, site or "the export", named)


def look_up(asked: Sequence[QuestionIds], catalogue: Catalogue) -> EncodedQuestions:
    """Return the questions with their ids replaced by the catalogue's numbers.

    If a curriculum gives a problem skills, they replace the skills in `asked`.
    """
    return Numbering(catalogue).questions(asked)


def encode(
    attempts: Attempts, catalogue: Catalogue, site: str, numbering: Numbering | None = None
) -> Records:
    """Return the attempts as `Records`, with their ids replaced by numbers.

    Args:
        attempts: The site's answers.
        catalogue: The catalogue whose numbers are used.
        site: The site's name, for its local problem ids.
        numbering: A new `Numbering` of the catalogue. It is filled in, so that the caller can
            afterwards look up the id of each number.
    """
    frame = attempts.frame
    student, time = category_codes(frame, "student"), _numeric_column(frame, "time", "float64")
    starts, (asked, question_of_row) = (
        _starts(student),
        _distinct_questions(attempts, catalogue, site),
    )
    problems, skills = catalogue.problems, catalogue.skills
    if not all(p in problems and tags and all(t in skills for t in tags) for p, tags in asked):
        # The school's own problems are numbered in the order of their ids.
        order = np.array(sorted(range(len(asked)), key=lambda each: asked[each][0] or ""))
        asked, question_of_row = (
            [asked[each] for each in order.tolist()],
            order.argsort()[question_of_row],
        )
    questions = (numbering or Numbering(catalogue)).questions(asked, answered=True)
    return Records(
        students=frame["student"].cat.categories[student[starts[:-1]]].tolist(),
        starts=starts,
        questions=questions.take(question_of_row),
        correct=frame["correct"].to_numpy(bool),
        time=time,
        score=_numeric_column(frame, "score", "float32"),
        compiled=_numeric_column(frame, "compiled", "float32"),
        program=category_codes(frame, "code"),
        programs=attempts.ids("code"),
        language=attempts.language,
    )


def category_codes(frame: pd.DataFrame, column: str) -> Array:
    """Return each row's category code, or `NONE` where the cell or the whole column is missing."""
    if column not in frame:
        return np.broadcast_to(np.int32(NONE), len(frame))
    return frame[column].cat.codes.to_numpy(np.int32)


def _starts(student: Array) -> Array:
    return np.flatnonzero(np.diff(student, prepend=NONE, append=NONE))


def _number_for_id(
    name: str | None, known: Mapping[str, int], own: dict[str, int], keep: bool
) -> int:
    if not name:
        return UNSEEN
    free = len(known) + len(own) + 1
    return known.get(name) or (own.setdefault(name, free) if keep else own.get(name, free))


def _questions(problems: Sequence[int], skills: Sequence[set[int]]) -> EncodedQuestions:
    sets: dict[tuple[int, ...], int] = {}
    rows = [sets.setdefault(tuple(sorted(each)) or (UNSEEN,), len(sets)) for each in skills]
    skill_sets = np.full((len(sets), max(map(len, sets), default=1)), NONE, np.int32)
    for members, row in sets.items():
        skill_sets[row, : len(members)] = members
    return EncodedQuestions(np.array(problems, np.int32), np.array(rows, np.int32), skill_sets)


def _distinct_questions(
    attempts: Attempts, catalogue: Catalogue, site: str
) -> tuple[list[QuestionIds], Array]:
    """Return the distinct questions, and each row's index into them."""
    frame = attempts.frame
    problems = [None, *shared_ids(attempts, site, catalogue).values()]
    tags = [[], *(joined.split(SKILL_SEPARATOR) for joined in attempts.ids("skills"))]
    keys = (
        (category_codes(frame, "problem") + np.int64(1)) * len(tags)
        + category_codes(frame, "skills")
        + 1
    )
    question_of_row, distinct = pd.factorize(keys)
    return [
        (problems[key // len(tags)], tags[key % len(tags)]) for key in distinct.tolist()
    ], question_of_row


def _numeric_column(frame: pd.DataFrame, column: str, dtype: str) -> Array:
    if column not in frame:
        return np.broadcast_to(np.array(np.nan, dtype), len(frame))
    return frame[column].to_numpy(dtype, na_value=np.nan)
