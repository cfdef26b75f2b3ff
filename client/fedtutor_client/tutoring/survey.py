"""How easy each question is at this school, and which look faulty.

It is a Rasch model of each student's first answers: the log-odds of success are the student's
ability plus the question's ease. A question starts from what the federation's model says of it, or
else from the other questions on its skill, and the school's answers take it from there. Nothing is
random, so the same answers give the same survey in whatever order they came.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import expit

from fedtutor_client.tutoring.faults import Evidence, faults
from fedtutor_client.tutoring.syllabus import Syllabus
from fedtutor_client.tutoring.types import Flag
from fedtutor_client.tutoring.work import Work
from fedtutor_common.protocol.arrays import Array

# Variances in log-odds, before any answer is seen.
ABILITY = 0.6
SCHOOL = 0.25
SKILL = 0.3
QUESTION = 1.0
KNOWN_QUESTION = 0.5
FORM = 0.4
"""Of a student over a few questions in a row, about their ability."""
SKILLS_ALONE = 0.05
"""Answers that name no problem are on usual questions of their skills."""
USUAL_EASE = 0.5
"""Of a question that nothing is known about: a chance of 62%."""
ROUNDS = 5
NEARBY = np.array([0.25, 0.35, 0.5, 0.7, 1, 0, 1, 0.7, 0.5, 0.35, 0.25])
"""What the questions before and after one say about the student's form on it."""


class Survey:
    """It never changes once it is made, so it can be read without a lock.

    Args:
        work: The school's answers.
        skills: Those of each of its items.
        expected: For each item, the federation's log-odds of a right first answer, or NaN.
    """

    def __init__(self, work: Work, skills: Sequence[Sequence[str]], expected: Array) -> None:
        self.work, self.skills, self.expected = work, skills, expected
        efforts, items = work.efforts, work.items
        self._student, self._item = efforts["student"].to_numpy(), efforts["item"].to_numpy()
        self._credit = efforts["credit"].to_numpy(float)
        self.students = np.bincount(self._item, minlength=len(items))
        """How many have answered each item."""
        self.right = np.bincount(self._item, self._credit, len(items))
        self.is_program = is_program = np.array([item.is_program for item in items], bool)
        known = ~np.isnan(expected) & ~is_program
        self._start = np.where(known, expected, USUAL_EASE)
        self.is_problem = named = np.array([item.problem is not None for item in items], bool)
        self._spread = np.select([known, named], [KNOWN_QUESTION, QUESTION], SKILLS_ALONE)
        # One student's many answers on a skill must not decide how easy it is.
        self._say, rows = np.ones(len(efforts)), np.flatnonzero(~named[self._item])
        pairs = pd.factorize(self._student[rows] * np.int64(len(items)) + self._item[rows])[0]
        self._say[rows] = 1 / (0.8 + 0.2 * np.bincount(pairs)[pairs])
        self.group = pd.factorize(np.array([own[0] if own else "" for own in skills], object))[0]
        """A number for each item's first skill."""
        self.has_skill = np.array(list(map(bool, skills)), bool)
        self.ease, self.ability = self._start, np.zeros(len(work.students))
        self.counts = np.ones(len(items), bool)
        """False for an item whose answers say nothing about the student."""
        self.flags: dict[int, Flag] = {}
        for _ in range(2):  # The second time, no faulty question blurs who is strong.
            self._from_others = self._fit()
            evidence = Evidence.of(efforts, self._with_form(self._from_others), len(items))
            self.flags = faults(
                evidence, named=named, is_program=is_program, group=self.group, expected=expected
            )
            self.counts[:] = True
            self.counts[[n for n, flag in self.flags.items() if flag != Flag.TOO_HARD]] = False
        self.evidence = evidence
        self.fair = np.ones(len(items), bool)
        """False for an item that has any flag. No student is blamed for those."""
        self.fair[list(self.flags)] = False
        self.excused = {items[n].problem or "": flag for n, flag in self.flags.items()}
        """The same flags, by the problem's cell."""
        self.eases: list[float | None] = np.where(self.counts, self.ease, np.array(None)).tolist()
        """`ease` as plain numbers, with None where `counts` is false."""
        self.usual = self._usual()
        """The ease of each skill's usual question."""

    def _fit(self) -> Array:
        """Returns, for each effort, the student's ability as their other answers show it."""
        student, item, credit = self._student, self._item, self._credit
        weight, size = self.counts[item], (len(self.ease), len(self.ability))
        for _ in range(ROUNDS):
            chance = expit(self.ability[student] + self.ease[item])
            surprise = np.bincount(item, self._say * (credit - chance), size[0])
            information = np.bincount(item, self._say * chance * (1 - chance), size[0]) + 1e-9
            self.ease = self._shrunk(self.ease + _step(surprise / information), 1 / information)
            chance = expit(self.ability[student] + self.ease[item])
            surprises = weight * (credit - chance)
            precision = np.bincount(student, weight * chance * (1 - chance), size[1]) + 1 / ABILITY
            pull = np.bincount(student, surprises, size[1]) - self.ability / ABILITY
            self.ability = self.ability + _step(pull / precision)
        chance = expit(self.ability[student] + self.ease[item])
        others = precision[student] - weight * chance * (1 - chance)
        return np.asarray(self.ability[student] - weight * (credit - chance) / others.clip(1))

    def _with_form(self, ability: Array) -> Array:
        """Each effort's `ability`, moved by how the student did just before and just after it."""
        if not len(ability):
            return ability
        chance, weight = expit(ability + self.ease[self._item]), self.counts[self._item]
        line = np.zeros(self._in_line.max() + len(NEARBY))

        def nearby(values: Array) -> Array:
            line[self._in_line] = weight * values
            return np.convolve(line, NEARBY, "same")[self._in_line]

        precision = nearby(chance * (1 - chance)) + 1 / FORM
        return np.asarray(ability + nearby(self._credit - chance) / precision)

    @cached_property
    def _in_line(self) -> Array:
        """Each effort's place when all stand in a line, with a gap between students."""
        place = np.empty(len(self._student), int)
        place[np.argsort(self._student, kind="stable")] = np.arange(len(place))
        return np.asarray(place + len(NEARBY) // 2 * self._student.astype(int))

    def _shrunk(self, seen: Array, noise: Array) -> Array:
        """Each item's ease, drawn towards its start as moved by the school and by its skill."""
        weight, group = self.counts / (self._spread + noise), self.group
        total, pull = np.bincount(group, weight), np.bincount(group, weight * (seen - self._start))
        damping = 1 / (1 + SKILL * total)
        school = (pull * damping).sum() / ((total * damping).sum() + 1 / SCHOOL)
        centre = self._start + school + (SKILL * damping * (pull - school * total))[group]
        return np.asarray(centre + (seen - centre) * self._spread / (self._spread + noise))

    def _usual(self) -> dict[str, float]:
        """The ease at which a typical student has the mean chance of the skill's questions."""
        weights = (self.students * np.where(self.fair, 1, 1e-3) * self.counts).tolist()
        totals, sums = defaultdict[str, float](float), defaultdict[str, float](float)
        for own, weight, chance in zip(self.skills, weights, expit(self.ease), strict=True):
            for skill in own if weight else ():
                totals[skill] += weight
                sums[skill] += weight * chance
        return {
            skill: float(np.log(sums[skill] / (n - sums[skill]))) for skill, n in totals.items()
        }

    @cached_property
    def exercises(self) -> Counter[str]:
        """The number of programs without a flag on each skill."""
        items = zip(self.work.items, self.skills, self.fair & (self.students > 0), strict=True)
        return Counter(s for item, own, fair in items if item.is_program and fair for s in own)

    @cached_property
    def thirds(self) -> list[dict[int, float]]:
        """By item, the mean credit of the strongest third of its students, and of the weakest."""
        efforts = self.work.efforts
        rank = pd.Series(self._from_others, efforts.index).groupby(self._item).rank(pct=True)
        parts = efforts[rank > 2 / 3], efforts[rank <= 1 / 3]
        return [
            dict(part.groupby("item")["credit"].mean().reset_index().itertuples(index=False))
            for part in parts
        ]

    @cached_property
    def links(self) -> pd.DataFrame:
        """One row for each `item` and each `skill` of it."""
        pairs = [(item, skill) for item, own in enumerate(self.skills) for skill in own]
        kinds = {"item": "int32", "skill": "category"}
        return pd.DataFrame(pairs, columns=list(kinds)).astype(kinds)

    @cached_property
    def syllabus(self) -> Syllabus:
        return Syllabus(self.work.efforts, self.links)


def _step(size: Array) -> Array:
    """Newton's method can overshoot from far away."""
    return size.clip(-2, 2)
