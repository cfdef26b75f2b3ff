"""A student's chance on a usual question of each skill, and the level that follows from it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fedtutor_client.data.records import NONE
from fedtutor_client.estimation.evidence import (
    ANSWER,
    Answers,
    Evidence,
    as_matrix,
    clip_to_feasible,
)
from fedtutor_client.estimation.filter import add_evidence, estimate
from fedtutor_client.estimation.parameters import LEVEL_PARAMETERS
from fedtutor_client.tutoring.answer_table import AnswerTable
from fedtutor_client.tutoring.course.skills import Course
from fedtutor_client.tutoring.questions.flags import FEWEST_STUDENTS_TO_FLAG, suspicions
from fedtutor_client.tutoring.snapshot import Snapshot
from fedtutor_client.tutoring.types import Level
from fedtutor_common.protocol.arrays import Array

MASTERED = 0.8
STRUGGLING = 0.5
INTERVAL = 1.2816
"""Standard deviations on each side of an 80% interval."""
FEWEST_ANSWERS = 2.5
"""For a level. Answers count by their weight, so this is three, of which one may be in doubt."""
FEWEST_LOST_MARKS = 1.5
"""For the level `STRUGGLING`. So a right answer never brings that level, nor does one slip."""
UNSEEN_ANSWERS = 2.5
"""A chance is kept between what the student's recent marks would be after so many more wrong
answers, and after so many more right ones. So it never contradicts the marks that stand beside it,
as it could after a few very easy or very hard questions."""
LEVELS = (Level.TOO_LITTLE_EVIDENCE, Level.STRUGGLING, Level.PRACTISING, Level.MASTERED)


class Levels(NamedTuple):
    """Arrays over some pairs of a skill and a moment. `level` indexes `LEVELS`."""

    chance: Array
    low: Array
    high: Array
    level: Array

    def take(self, rows: Array | slice) -> "Levels":
        return Levels(*(column[rows] for column in self))


def levels(snapshot: Snapshot, own: AnswerTable, skills: Array, places: Array) -> Levels:
    """One student's level on each of `skills`, after so many of their answers as `places` says.

    The places must not fall. The questions are calibrated and judged without this student, so a
    further right answer changes nothing but the last step, and cannot lower a level.
    """
    others = snapshot.totals.outcomes.copy()
    add_evidence(others, own.outcomes, -1.0)
    federation, course = snapshot.federation_outcomes, snapshot.course
    weights = suspicions(others, federation, course, FEWEST_STUDENTS_TO_FLAG - 1).weights
    _leave_out_of_skills(others, 1 - weights, snapshot)

    def read(outcomes: Array, asked: Array, after: Array) -> Array:
        answers = _with_questions(outcomes, asked, after, course)
        found = estimate(
            answers, others, federation, weights=weights, parameters=LEVEL_PARAMETERS
        ).predictions
        rows = as_matrix(found)[np.isnan(answers.rows["mark"])]
        return np.asarray(rows.view(found.dtype)[:, 0])

    known = read(own.outcomes.rows, skills, own.outcome_rows.searchsorted(places))
    chance, now = _chance(known), places == len(own)
    for earlier in _before_late_solutions(own):
        before = read(earlier, skills[now], np.full(now.sum(), len(earlier)))
        chance[now] = np.maximum(chance[now], _chance(before))
    reach = np.exp(INTERVAL * np.sqrt(known["level_variance"]))
    low, high = (chance / (chance + (1 - chance) * odds) for odds in (reach, 1 / reach))
    level = 1 + (chance >= STRUGGLING) + (chance >= MASTERED)
    has_failed = known["lost_marks"] > FEWEST_LOST_MARKS
    level *= np.where(chance < STRUGGLING, has_failed, known["answers"] >= FEWEST_ANSWERS)
    if course.stand_ins:  # Once such a problem is solved, no doubt is left.
        solved_at, (row, skill) = np.full(len(course.skills), len(own)), own.skill_links
        np.minimum.at(solved_at, skill, own.solved_at[row])
        is_solved = course.is_stand_in[skills] & (solved_at[skills] < places)
        chance[is_solved] = low[is_solved] = high[is_solved] = 1
        level[is_solved] = LEVELS.index(Level.MASTERED)
    return Levels(chance, low, high, level)


def _with_questions(outcomes: Array, skills: Array, after: Array, course: Course) -> Answers:
    """One student's `outcomes`, and a usual question on each of `skills` `after` so many."""
    asked = after + np.arange(len(after))
    is_answer = np.ones(len(outcomes) + len(asked), bool)
    is_answer[asked] = False
    rows = np.zeros(len(is_answer), ANSWER)
    rows["mark"], rows["time"], rows["retry"] = np.nan, np.nan, NONE
    rows["skill_set"][asked] = skills
    # Copied as plain bytes, which is ten times as fast as field by field.
    rows.view(f"V{ANSWER.itemsize}")[is_answer] = outcomes.view(f"V{ANSWER.itemsize}")
    return Answers(rows, np.array([0, len(rows)]), course.skill_sets)


def _chance(known: Array) -> Array:
    room, marks = known["recent_answers"] + UNSEEN_ANSWERS, known["recent_marks"]
    chance = 1 / (1 + np.exp(-known["ease"] - known["level"]))
    return np.asarray(chance.clip(marks / room, (marks + UNSEEN_ANSWERS) / room))


def _before_late_solutions(own: AnswerTable) -> Iterator[Array]:
    """The student's outcomes as they were before each program that they have solved at a retry,
    since their last wrong answer.

    Such a solution changes an earlier outcome, and so how all later ones are read. That must not
    lower a level.
    """
    if not own.is_program.any():
        return
    since = np.flatnonzero(own.mark < 1).max(initial=NONE)
    is_late = own.is_program & (own.solved_at == own.place) & (own.first_try < own.place)
    for place in np.flatnonzero(is_late & (own.place > since)).tolist():
        kept = own.outcome_rows[own.outcome_rows < place]
        outcomes = own.outcomes.rows[: len(kept)].copy()
        outcomes["mark"][(own.is_program & (own.solved_at >= place))[kept]] = 0
        yield outcomes


def _leave_out_of_skills(evidence: Evidence, shares: Array, snapshot: Snapshot) -> None:
    """A faulty question must not make its skill's usual question look hard."""
    if not shares.any():
        return
    problem, skill = snapshot.course.links
    chosen, sums = shares[problem] > 0, as_matrix(evidence.questions)
    problem, skill = problem[chosen], skill[chosen]
    np.subtract.at(as_matrix(evidence.skills), skill, shares[problem, None] * sums[problem])
    clip_to_feasible(evidence.skills)
