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
"""No program, no assignment, or no further skill in a set."""

Asked = tuple[str | None, Sequence[str]]
"""A question: its problem's id as `shared_id` spells it, and its skills' ids."""


@dataclass(frozen=True)
class Questions:
    """What is asked, at each of N attempts or of N things that a student might try next."""

    problem: Array
    """[N] catalogue index."""
    skill_set: Array
    """[N] row of `skill_sets`."""
    skill_sets: Array
    """[sets, most skills in one] catalogue indices, padded with `NONE`."""
    at_school: "Questions | None" = None
    """The same by the school's `Numbering`, if it has ids that the catalogue lacks."""

    def __len__(self) -> int:
        return len(self.problem)

    def take(self, rows: Array | slice) -> "Questions":
        own = None if self.at_school is None else self.at_school.take(rows)
        return Questions(self.problem[rows], self.skill_set[rows], self.skill_sets, own)

    @property
    def unseen_share(self) -> float:
        """Of the questions, those of which the catalogue has neither the problem nor a skill."""
        unseen = (self.skill_sets.max(1)[self.skill_set] == UNSEEN) & (self.problem == UNSEEN)
        return np.count_nonzero(unseen) / max(len(self), 1)

    def each_skill(self) -> tuple[Array, Array]:
        """(position, skill) for every skill of every question, in order of position."""
        skills = self.skill_sets[self.skill_set]
        position, slot = np.nonzero(skills != NONE)
        return position, skills[position, slot]


@dataclass(frozen=True)
class Records:
    """N attempts. Student s has rows `starts[s]` to `starts[s + 1]`, in time order."""

    students: Sequence[str]
    starts: Array
    questions: Questions
    correct: Array
    time: Array
    """Like `score` and `compiled`, NaN where unknown."""
    score: Array
    compiled: Array
    program: Array
    """Index into `programs`, which are distinct, or `NONE`."""
    programs: Sequence[str] = ()
    language: str | None = None

    def __len__(self) -> int:
        return len(self.correct)

    @cached_property
    def student(self) -> Array:
        """[N] index into `students`."""
        return np.repeat(np.arange(len(self.students), dtype=np.int32), np.diff(self.starts))

    @cached_property
    def turn(self) -> Array:
        """[N] each attempt's place in the order in which the school got them."""
        return turns(self.student, self.time)

    def of_students(self, first: int, last: int) -> "Records":
        """Those of students `first` up to but not including `last`, as views."""
        starts = self.starts[first : last + 1]
        return self._part(
            slice(starts[0], starts[-1]), self.students[first:last], starts - starts[0]
        )

    def take(self, rows: Array) -> "Records":
        """Those at `rows`, which rise. They keep their turns. Students without any are left out."""
        student = self.student[rows]
        starts = _starts(student)
        part = self._part(rows, [self.students[s] for s in student[starts[:-1]].tolist()], starts)
        vars(part)["turn"] = self.turn[rows]
        return part

    def as_numbered_at_school(self) -> "Records":
        """With a number for every id, also those that the catalogue lacks."""
        own = self.questions.at_school
        return self if own is None else replace(self, questions=own)

    def _part(self, rows: Array | slice, students: Sequence[str], starts: Array) -> "Records":
        names = ("correct", "time", "score", "compiled", "program")
        return replace(
            self,
            students=students,
            starts=starts,
            questions=self.questions.take(rows),
            **{name: getattr(self, name)[rows] for name in names},
        )


class Numbering:
    """A number for each of a school's ids: the catalogue's own, and after those the others in the
    order in which they are given. An id keeps its number however many answers follow."""

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._problems: dict[str, int] = {}
        self._skills: dict[str, int] = {}

    @property
    def skills(self) -> list[str]:
        """The id of each number, like `problems`."""
        return ["", *self._catalogue.skills, *self._skills]

    @property
    def problems(self) -> list[str]:
        return ["", *self._catalogue.problems, *self._problems]

    def reserve(self, skills: Iterable[str], problems: Iterable[str]) -> None:
        """Give these ids their numbers now, though nobody here has answered them."""
        for skill in skills:
            _number(skill, self._catalogue.skill_index, self._skills, True)
        for problem in problems:
            _number(problem, self._catalogue.problem_index, self._problems, True)

    def questions(self, asked: Sequence[Asked], *, answered: bool = False) -> Questions:
        """A new id gets the next free number, and keeps it if the questions were `answered`."""
        known = self._catalogue
        problems, skills = [], []
        for problem, tags in asked:
            # A problem without skills stands for one, unless it is known as a problem only.
            alone = problem in known.skills or problem not in known.problems
            names = known.problems.get(problem or "") or tags or [problem or ""] * alone
            skills.append({_number(n, known.skill_index, self._skills, answered) for n in names})
            problems.append(_number(problem, known.problem_index, self._problems, answered))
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


def turns(student: Array, time: Array) -> Array:
    """[N] each answer's place by time, which keeps each student's own order. Answers of one time,
    or of none, take turns: everyone's first, then everyone's second."""
    if len(student) < 2:
        return np.arange(len(student))
    starts = _starts(student)
    run = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
    _, moment = np.unique(np.where(np.isnan(time), -np.inf, time), return_inverse=True)
    moment = np.maximum.accumulate(moment + run * len(run)) - run * len(run)
    turn = np.empty(len(run), np.int64)
    turn[np.lexsort((np.arange(len(run)) - starts[run], moment))] = np.arange(len(run))
    return turn


def declare(attempts: Attempts, site: str) -> Catalogue:
    """The ids that a site brings to the catalogue. Without skills, problems stand for them."""
    names, by_wording = attempts.skill_names, wording_ids(attempts.wording)
    worded = [id for problem, id in by_wording.items() if problem.startswith(LOCAL_PREFIX)]
    known = Catalogue(problems=dict.fromkeys(worded, ()))
    problems = shared_ids(attempts, site, known).values()
    skills = {skill: Skill(name=names.get(skill)) for skill in attempts.skills or problems}
    return Catalogue.union([Catalogue(skills=skills, problems=dict.fromkeys(problems, ()))])


def shared_id(problem: str, site: str, catalogue: Catalogue, by_wording: str = "") -> str:
    """The problem's id in the `catalogue`: its own, or else the one that it has `by_wording`.
    If neither is there, a local id gets its site's name in front."""
    plain = problem.removeprefix(LOCAL_PREFIX)
    if plain not in catalogue.problems and by_wording in catalogue.problems:
        return by_wording
    return plain if plain == problem or plain in catalogue.problems else f"{site}/{plain}"


def shared_ids(attempts: Attempts, site: str, catalogue: Catalogue) -> dict[str, str]:
    """The `shared_id` of each of the problems."""
    by_wording = wording_ids(attempts.wording)
    return {
        problem: shared_id(problem, site, catalogue, by_wording.get(problem, ""))
        for problem in attempts.ids("problem")
    }


def ledger_ids(
    shared: Mapping[str, str], by_wording: Mapping[str, str]
) -> dict[str, tuple[str, ...]]:
    """By each of the `shared_ids`, those that the ledger may have for its problems."""
    found = dict[str, tuple[str, ...]]()
    for problem, name in shared.items():
        ids = *found.get(name, ()), problem.removeprefix(LOCAL_PREFIX), by_wording.get(problem)
        found[name] = tuple(dict.fromkeys(filter(None, ids)))
    return found


def site_in(catalogue: Catalogue, attempts: Attempts, name: str) -> str:
    """The site under whose name the catalogue has most of these local ids. `name` wins a tie."""
    own = {p.removeprefix(LOCAL_PREFIX) for p in attempts.ids("problem") if p[0] == LOCAL_PREFIX}
    parts = (problem.partition("/") for problem in catalogue.problems)
    found = Counter(site for site, _, problem in parts if problem in own)
    return max([name, *found], key=found.__getitem__)


def warn_if_strange(attempts: Attempts, catalogue: Catalogue, site: str, what: str) -> None:
    """Ids that are all unknown are more likely misspelt than new."""
    problems, skills = attempts.ids("problem"), attempts.skills
    shared = shared_ids(attempts, site, catalogue).values()
    known = any(skill in catalogue.skills for skill in skills) or any(
        problem in catalogue.problems or problem in catalogue.skills for problem in shared
    )
    if not known and (examples := [*skills[:1], *problems[:1]]):
        named = " and ".join(repr(example.removeprefix(LOCAL_PREFIX)) for example in examples)
        message = "%s has none of the skills or problems of %s, such as %s."
        logging.getLogger(__name__).warning(message, what, site or "the export", named)


def look_up(asked: Sequence[Asked], catalogue: Catalogue) -> Questions:
    """The curriculum's skills win over the ones that a question is asked with."""
    return Numbering(catalogue).questions(asked)


def encode(
    attempts: Attempts, catalogue: Catalogue, site: str, numbering: Numbering | None = None
) -> Records:
    """A new `numbering` of the `catalogue`, if one is given, afterwards has the ids by number."""
    frame = attempts.frame
    student, time = codes(frame, "student"), _numbers(frame, "time", "float64")
    starts, (asked, kind) = _starts(student), _asked(attempts, catalogue, site)
    problems, skills = catalogue.problems, catalogue.skills
    if not all(p in problems and tags and all(t in skills for t in tags) for p, tags in asked):
        # The school's own problems are numbered in the order of their ids.
        order = np.array(sorted(range(len(asked)), key=lambda each: asked[each][0] or ""))
        asked, kind = [asked[each] for each in order.tolist()], order.argsort()[kind]
    questions = (numbering or Numbering(catalogue)).questions(asked, answered=True)
    return Records(
        students=frame["student"].cat.categories[student[starts[:-1]]].tolist(),
        starts=starts,
        questions=questions.take(kind),
        correct=frame["correct"].to_numpy(bool),
        time=time,
        score=_numbers(frame, "score", "float32"),
        compiled=_numbers(frame, "compiled", "float32"),
        program=codes(frame, "code"),
        programs=attempts.ids("code"),
        language=attempts.language,
    )


def codes(frame: pd.DataFrame, column: str) -> Array:
    """Each row's category, or `NONE` where the cell or the whole column is missing."""
    if column not in frame:
        return np.broadcast_to(np.int32(NONE), len(frame))
    return frame[column].cat.codes.to_numpy(np.int32)


def _starts(student: Array) -> Array:
    return np.flatnonzero(np.diff(student, prepend=NONE, append=NONE))


def _number(name: str | None, known: Mapping[str, int], own: dict[str, int], keep: bool) -> int:
    if not name:
        return UNSEEN
    free = len(known) + len(own) + 1
    return known.get(name) or (own.setdefault(name, free) if keep else own.get(name, free))


def _questions(problems: Sequence[int], skills: Sequence[set[int]]) -> Questions:
    sets: dict[tuple[int, ...], int] = {}
    rows = [sets.setdefault(tuple(sorted(each)) or (UNSEEN,), len(sets)) for each in skills]
    skill_sets = np.full((len(sets), max(map(len, sets), default=1)), NONE, np.int32)
    for members, row in sets.items():
        skill_sets[row, : len(members)] = members
    return Questions(np.array(problems, np.int32), np.array(rows, np.int32), skill_sets)


def _asked(attempts: Attempts, catalogue: Catalogue, site: str) -> tuple[list[Asked], Array]:
    """The distinct questions, and which of them each row has."""
    frame = attempts.frame
    problems = [None, *shared_ids(attempts, site, catalogue).values()]
    tags = [[], *(joined.split(SKILL_SEPARATOR) for joined in attempts.ids("skills"))]
    keys = (codes(frame, "problem") + np.int64(1)) * len(tags) + codes(frame, "skills") + 1
    kind, distinct = pd.factorize(keys)
    return [(problems[key // len(tags)], tags[key % len(tags)]) for key in distinct.tolist()], kind


def _numbers(frame: pd.DataFrame, column: str, dtype: str) -> Array:
    if column not in frame:
        return np.broadcast_to(np.array(np.nan, dtype), len(frame))
    return frame[column].to_numpy(dtype, na_value=np.nan)
