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
INTERVAL_Z_SCORE = 1.2816
"""The number of standard deviations on each side of an 80% interval."""
FEWEST_ANSWERS = 2.5
"""The answers that a student needs to be given a level. Answers are weighted, so this means three
answers, one of which may be to a suspect question."""
FEWEST_LOST_MARKS = 1.5
"""A student must have lost more marks than this to be given the level `STRUGGLING`. So neither a
right answer nor a single slip can lead to that level."""
CHANCE_BOUND_PSEUDO_ANSWERS = 2.5
"""A chance is clipped to lie between two values: the student's recent mean mark after this many
more wrong answers, and after this many more right ones. Otherwise, after a few very easy or very
hard questions, the chance could contradict the marks that are shown next to it."""
LEVELS = (Level.TOO_LITTLE_EVIDENCE, Level.STRUGGLING, Level.PRACTISING, Level.MASTERED)


class Levels(NamedTuple):
    """A student's mastery estimates, with one entry for each requested pair of skill and moment.

    `low` and `high` are the ends of an 80% interval for `chance`. `level` is an index into
    `LEVELS`.
    """

    chance: Array
    low: Array
    high: Array
    level: Array

    def take(self, rows: Array | slice) -> "Levels":
        return Levels(*(column[rows] for column in self))


def estimate_levels(snapshot: Snapshot, own: AnswerTable, skills: Array, places: Array) -> Levels:
    """Return one student's level on each of `skills`, at the moments that `places` gives.

    The questions are calibrated and checked for faults without this student's answers. So a further
    right answer changes only the estimator's last update, and cannot lower a level.

    Args:
        snapshot: The school's current state.
        own: The answers of that one student.
        skills: [N] the course's skill numbers, which may repeat.
        places: [N] how many of the student's answers come before each estimate. The values must not
            decrease.
    """
    others = snapshot.totals.outcomes.copy()
    add_evidence(others, own.outcomes, -1.0)
    federation, course = snapshot.federation_outcomes, snapshot.course
    weights = suspicions(others, federation, course, FEWEST_STUDENTS_TO_FLAG - 1).weights
    _subtract_from_skill_evidence(others, 1 - weights, snapshot)

    def predict(outcomes: Array, asked: Array, after: Array) -> Array:
        answers = _with_usual_questions(outcomes, asked, after, course)
        found = estimate(
            answers, others, federation, weights=weights, parameters=LEVEL_PARAMETERS
        ).predictions
        rows = as_matrix(found)[np.isnan(answers.rows["mark"])]
        return np.asarray(rows.view(found.dtype)[:, 0])

    known = predict(own.outcomes.rows, skills, own.outcome_rows.searchsorted(places))
    chance, now = _chance(known), places == len(own)
    for earlier in _outcomes_before_solved_retries(own):
        before = predict(earlier, skills[now], np.full(now.sum(), len(earlier)))
        chance[now] = np.maximum(chance[now], _chance(before))
    odds_ratio = np.exp(INTERVAL_Z_SCORE * np.sqrt(known["level_variance"]))
    low, high = (chance / (chance + (1 - chance) * odds) for odds in (odds_ratio, 1 / odds_ratio))
    level = 1 + (chance >= STRUGGLING) + (chance >= MASTERED)
    has_failed = known["lost_marks"] > FEWEST_LOST_MARKS
    level *= np.where(chance < STRUGGLING, has_failed, known["answers"] >= FEWEST_ANSWERS)
    # A problem that is treated as its own skill is fully mastered once it is solved.
    if course.stand_ins:
        solved_at, (row, skill) = np.full(len(course.skills), len(own)), own.skill_links
        np.minimum.at(solved_at, skill, own.solved_at[row])
        is_solved = course.is_stand_in[skills] & (solved_at[skills] < places)
        chance[is_solved] = low[is_solved] = high[is_solved] = 1
        level[is_solved] = LEVELS.index(Level.MASTERED)
    return Levels(chance, low, high, level)


def _with_usual_questions(outcomes: Array, skills: Array, after: Array, course: Course) -> Answers:
    """Return one student's `outcomes` with an unanswered usual question inserted for each of
    `skills`. `after` says how many outcomes come before each inserted question."""
    asked = after + np.arange(len(after))
    is_answer = np.ones(len(outcomes) + len(asked), bool)
    is_answer[asked] = False
    rows = np.zeros(len(is_answer), ANSWER)
    rows["mark"], rows["time"], rows["retry"] = np.nan, np.nan, NONE
    rows["skill_set"][asked] = skills
    # Copying plain bytes is ten times as fast as copying field by field.
    rows.view(f"V{ANSWER.itemsize}")[is_answer] = outcomes.view(f"V{ANSWER.itemsize}")
    return Answers(rows, np.array([0, len(rows)]), course.skill_sets)


def _chance(known: Array) -> Array:
    total_answers, marks = (
        known["recent_answers"] + CHANCE_BOUND_PSEUDO_ANSWERS,
        known["recent_marks"],
    )
    chance = 1 / (1 + np.exp(-known["ease"] - known["level"]))
    return np.asarray(
        chance.clip(marks / total_answers, (marks + CHANCE_BOUND_PSEUDO_ANSWERS) / total_answers)
    )


def _outcomes_before_solved_retries(own: AnswerTable) -> Iterator[Array]:
    """Yield the student's outcomes as they were just before each program was solved at a retry.

    Only solutions since the student's last wrong answer are considered. Such a solution changes an
    earlier outcome, which changes how the estimator reads all later ones. The caller uses these
    outcomes to keep that from lowering a level.
    """
    if not own.is_program.any():
        return
    since = np.flatnonzero(own.mark < 1).max(initial=NONE)
    is_late = (
        own.is_program
        & (own.solved_at == own.earlier_answer_count)
        & (own.first_try < own.earlier_answer_count)
    )
    for place in np.flatnonzero(is_late & (own.earlier_answer_count > since)).tolist():
        kept = own.outcome_rows[own.outcome_rows < place]
        outcomes = own.outcomes.rows[: len(kept)].copy()
        outcomes["mark"][(own.is_program & (own.solved_at >= place))[kept]] = 0
        yield outcomes


def _subtract_from_skill_evidence(evidence: Evidence, shares: Array, snapshot: Snapshot) -> None:
    """Subtract the given share of each question's evidence from its skills' evidence, in place.

    This keeps a faulty question from making its skill's usual question look hard.
    """
    if not shares.any():
        return
    problem, skill = snapshot.course.problem_skill_pairs
    chosen, sums = shares[problem] > 0, as_matrix(evidence.questions)
    problem, skill = problem[chosen], skill[chosen]
    np.subtract.at(as_matrix(evidence.skills), skill, shares[problem, None] * sums[problem])
    clip_to_feasible(evidence.skills)
