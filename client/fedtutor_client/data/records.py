"""Attempts as the models read them: plain arrays, with ids looked up in the catalogue."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from fedtutor_client.data.table import LOCAL_PREFIX, SKILL_SEPARATOR, Attempts
from fedtutor_common.protocol.arrays import Array
from fedtutor_common.protocol.catalogue import UNSEEN, Catalogue, Skill

NONE = -1
"""No program, no assignment, or no further skill in a set."""


@dataclass(frozen=True)
class Questions:
    """What is asked, at each of N attempts or of N things that a student might try next."""

    problem: Array
    """[N] catalogue index."""
    skill_set: Array
    """[N] row of `skill_sets`."""
    skill_sets: Array
    """[sets, most skills in one] catalogue indices, padded with `NONE`."""

    def __len__(self) -> int:
        return len(self.problem)

    def take(self, rows: Array | slice) -> "Questions":
        return Questions(self.problem[rows], self.skill_set[rows], self.skill_sets)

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

    def of_students(self, first: int, last: int) -> "Records":
        """Those of students `first` up to but not including `last`, as views."""
        starts = self.starts[first : last + 1]
        rows = slice(starts[0], starts[-1])
        names = ("correct", "time", "score", "compiled", "program")
        return replace(
            self,
            students=self.students[first:last],
            starts=starts - starts[0],
            questions=self.questions.take(rows),
            **{name: getattr(self, name)[rows] for name in names},
        )


def declare(attempts: Attempts, site: str) -> Catalogue:
    """The ids that a site brings to the catalogue. Without skills, problems stand for them."""
    empty, names = Catalogue(), attempts.skill_names
    problems = [shared_id(problem, site, empty) for problem in attempts.ids("problem")]
    skills = {skill: Skill(name=names.get(skill)) for skill in attempts.skills or problems}
    return Catalogue.union([Catalogue(skills=skills, problems=dict.fromkeys(problems, ()))])


def shared_id(problem: str, site: str, catalogue: Catalogue) -> str:
    """A local id gets its site's name in front, unless the curriculum knows it as it is."""
    plain = problem.removeprefix(LOCAL_PREFIX)
    return plain if plain == problem or plain in catalogue.problems else f"{site}/{plain}"


def site_in(catalogue: Catalogue, attempts: Attempts, name: str) -> str:
    """The site under whose name the catalogue has most of these local ids. `name` wins a tie."""
    own = {p.removeprefix(LOCAL_PREFIX) for p in attempts.ids("problem") if p[0] == LOCAL_PREFIX}
    parts = (problem.partition("/") for problem in catalogue.problems)
    found = Counter(site for site, _, problem in parts if problem in own)
    return max([name, *found], key=found.__getitem__)


def warn_if_strange(attempts: Attempts, catalogue: Catalogue, site: str, what: str) -> None:
    """Ids that are all unknown are more likely misspelt than new."""
    problems, skills = attempts.ids("problem"), attempts.skills
    shared = (shared_id(problem, site, catalogue) for problem in problems)
    known = any(skill in catalogue.skills for skill in skills) or any(
        problem in catalogue.problems or problem in catalogue.skills for problem in shared
    )
    if not known and (examples := [*skills[:1], *problems[:1]]):
        named = " and ".join(repr(example.removeprefix(LOCAL_PREFIX)) for example in examples)
        message = "%s has none of the skills or problems of %s, such as %s."
        logging.getLogger(__name__).warning(message, what, site or "the export", named)


def look_up(asked: Sequence[tuple[str | None, Sequence[str]]], catalogue: Catalogue) -> Questions:
    """Questions from (shared problem id, skill ids). The curriculum's skills win over tags."""
    sets: dict[tuple[int, ...], int] = {}
    problems, rows = [], []
    for problem, tags in asked:
        stand_in = (problem,) if problem in catalogue.skills else ()
        skills = catalogue.problems.get(problem or "") or tags or stand_in
        indices = {catalogue.skill_index.get(skill or "", UNSEEN) for skill in skills}
        rows.append(sets.setdefault(tuple(sorted(indices)) or (UNSEEN,), len(sets)))
        problems.append(catalogue.problem_index.get(problem or "", UNSEEN))
    skill_sets = np.full((len(sets), max(map(len, sets), default=1)), NONE, np.int32)
    for members, row in sets.items():
        skill_sets[row, : len(members)] = members
    return Questions(np.array(problems, np.int32), np.array(rows, np.int32), skill_sets)


def encode(attempts: Attempts, catalogue: Catalogue, site: str) -> Records:
    frame = attempts.frame
    student = codes(frame, "student")
    starts = np.flatnonzero(np.diff(student, prepend=NONE, append=NONE))
    return Records(
        students=frame["student"].cat.categories[student[starts[:-1]]].tolist(),
        starts=starts,
        questions=_questions(attempts, catalogue, site),
        correct=frame["correct"].to_numpy(bool),
        time=_numbers(frame, "time", "float64"),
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


def _questions(attempts: Attempts, catalogue: Catalogue, site: str) -> Questions:
    """Each distinct (problem, skills) is looked up once."""
    frame = attempts.frame
    problems = [None, *(shared_id(name, site, catalogue) for name in attempts.ids("problem"))]
    tags = [[], *(joined.split(SKILL_SEPARATOR) for joined in attempts.ids("skills"))]
    keys = (codes(frame, "problem") + np.int64(1)) * len(tags) + codes(frame, "skills") + 1
    kind, distinct = pd.factorize(keys)
    asked = [(problems[key // len(tags)], tags[key % len(tags)]) for key in distinct.tolist()]
    return look_up(asked, catalogue).take(kind)


def _numbers(frame: pd.DataFrame, column: str, dtype: str) -> Array:
    if column not in frame:
        return np.broadcast_to(np.array(np.nan, dtype), len(frame))
    return frame[column].to_numpy(dtype, na_value=np.nan)
