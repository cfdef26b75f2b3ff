"""A student's chance on given problems."""

from collections.abc import Sequence

import numpy as np

from fedtutor_client.estimation.evidence import Answers, answer_rows
from fedtutor_client.estimation.filter import estimate
from fedtutor_client.tutoring.live_model import LiveModel
from fedtutor_client.tutoring.students.student import StudentEstimates
from fedtutor_client.tutoring.types import ProblemChance
from fedtutor_common.protocol.arrays import Array


def predict_next_answers(
    student: StudentEstimates, problems: Array, skill_sets: Array, time: float = np.nan
) -> Array:
    """Return the estimator's `PREDICTION` for each problem, as if the student answered it next.

    Args:
        student: The student to predict for.
        problems: The course's number for each problem.
        skill_sets: The course's number for each problem's set of skills.
        time: When the student would answer, in Unix seconds. NaN means straight after their last
            answer.
    """
    snapshot, own = student.snapshot, student.answers.submissions.rows
    rows = answer_rows(
        np.zeros(len(own) + len(problems), np.int64),
        np.append(own["question"], problems),
        np.append(own["skill_set"], skill_sets),
        np.append(own["mark"], np.full(len(problems), np.nan)),
        np.append(own["time"], np.full(len(problems), time)),
    )
    answers = Answers(rows, np.array([0, len(rows)]), student.course.skill_sets)
    school, federation = snapshot.totals.submissions, snapshot.federation
    return estimate(answers, school, federation, counted=np.ones(1, bool)).predictions[len(own) :]


def problem_chances(
    student: StudentEstimates,
    model: LiveModel | None,
    problems: Sequence[str],
    time: float,
    tags: str | None,
) -> list[ProblemChance]:
    """Return the student's chance on each of `problems`. See `School.problem_chances`.

    Args:
        student: The student to predict for.
        model: The trained model that predicts. If None, the estimator predicts.
        problems: The problems' ids.
        time: When the student would answer, in Unix seconds. NaN means straight after their last
            answer.
        tags: Skills joined by `SKILL_SEPARATOR`, for a problem that has no answers at the school.
    """
    course, own = student.course, student.answers
    cells = [course.question_cells(problem, tags) for problem in problems]
    numbers = np.array([course.number_of(problem) for problem, _ in cells], np.int64)
    skills = [course.skills_of(*each) for each in cells]
    if model:
        chances = model.chances(
            student.id, [course.as_model_question(*each) for each in cells], time
        )
    else:
        skill_sets = np.array(list(map(course.skill_set_of, skills)), np.int64)
        chances = predict_next_answers(student, numbers, skill_sets, time)["full_marks"]
    tries = np.bincount(own.question, minlength=len(course.problems))[numbers] * (numbers > 0)
    on_skill = np.bincount(own.skill_links[1], minlength=len(course.skills)).tolist()
    return [
        ProblemChance(
            *(name, on, chance, answers),
            sum(on_skill[course.skill_numbers.get(skill, 0)] for skill in on),
            course.is_known_to_model(cell),
        )
        for name, (cell, _), on, chance, answers in zip(
            problems, cells, skills, chances.tolist(), tries.tolist(), strict=True
        )
    ]
