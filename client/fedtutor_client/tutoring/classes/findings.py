"""Sentences for a teacher about what a class has in common."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np

from fedtutor_client.tutoring.answer_table import AnswerTable
from fedtutor_client.tutoring.course.skills import Course
from fedtutor_client.tutoring.phrases import abridged
from fedtutor_client.tutoring.programs.compile_failures import compile_failure_causes
from fedtutor_client.tutoring.programs.messages import normalise_error
from fedtutor_client.tutoring.questions.other_schools import OtherSchools, SkillAssessment
from fedtutor_client.tutoring.questions.statistics import QuestionReport
from fedtutor_client.tutoring.snapshot import Snapshot
from fedtutor_client.tutoring.types import Alert, Level, Mastery

FEWEST_STUDENTS_IN_FINDING = 3
"""A compiler message is reported only if this many students got it, so that its text identifies
nobody. An exercise is reported only if this many have not solved it."""
MOST_MESSAGES = 3
UNSOLVED_SHARE = 0.25


class About(StrEnum):
    QUESTION = "question"
    MESSAGE = "compiler message"
    SKILL = "skill"
    EXERCISE = "exercise"
    OTHER_SCHOOLS = "other schools"


@dataclass(frozen=True)
class Finding:
    """A difficulty that students of one class have with `subject`.

    `students` is how many have it, and `share` is their share of the class.
    """

    subject: str
    name: str
    students: int
    share: float
    gap: str | None
    gap_students: int
    hypothesis: bool
    text: str
    about: About


def question_findings(questions: Iterable[QuestionReport], size: int) -> Iterator[Finding]:
    """Yield findings on flagged questions, and on exercises that many students have not solved.

    `size` is the number of students in the class.
    """
    for each in questions:
        wrong = round(each.students * (1 - each.success))
        if each.flags:
            about, text = (
                About.QUESTION,
                f"{abridged(each.name)} looks {each.flags[0]}. {each.note}",
            )
        elif each.is_program and wrong >= max(
            FEWEST_STUDENTS_IN_FINDING, UNSOLVED_SHARE * each.students
        ):
            about = About.EXERCISE
            text = f"{wrong} of the {each.students} who tried {each.name} have not solved it."
        else:
            continue
        yield Finding(each.problem, each.name, wrong, wrong / size, None, 0, False, text, about)


def other_school_gap_findings(
    course: Course, skills: Mapping[str, OtherSchools], size: int
) -> Iterator[Finding]:
    """Yield findings on the skills where the class does worse than similar students elsewhere.

    `size` is the number of students in the class.
    """
    for skill, each in skills.items():
        if each.verdict == SkillAssessment.GAP and skill not in course.stand_ins:
            name, about = course.skill_name(skill), About.OTHER_SCHOOLS
            text = (
                f"{name} is a gap in this class: it got {each.mark:.0%}, where students like them "
                f"at other schools get about {each.expected:.0%}."
            )
            yield Finding(
                skill, name, each.students, each.students / size, None, 0, False, text, about
            )


@dataclass(slots=True)
class CompileFailures:
    """How many submissions did not compile, in `total` and for each of the `causes`."""

    total: int = 0
    causes: Counter[str] = field(default_factory=Counter)


def count_compile_failures(snapshot: Snapshot, table: AnswerTable) -> dict[str, CompileFailures]:
    """Return each student's compile failures.

    A failure's cause is the compiler's message or, without one, a fault found in the code itself.
    """
    found, rows = (
        defaultdict[str, CompileFailures](CompileFailures),
        np.flatnonzero(table.is_program),
    )
    rows = rows[table["error"][rows].astype(bool) | (table["compiled"][rows] == 0)]
    columns = table.student[rows].tolist(), table["code"][rows], table["error"][rows]
    for number, code, error in zip(*columns, strict=True):
        (own := found[table.students[number]]).total += 1
        if error:
            own.causes[normalise_error(error)] += 1
        elif code:
            own.causes.update(
                each.replace("`", "") for each in compile_failure_causes(snapshot, code)
            )
    return dict(found)


def compiler_message_findings(stopped: Collection[CompileFailures], size: int) -> Iterator[Finding]:
    """Yield findings on the commonest causes of compile failures, over all exercises.

    Args:
        stopped: The failures of each student.
        size: The number of students in the class.
    """
    counts = sum((own.causes for own in stopped), Counter[str]())
    students = Counter(cause for own in stopped for cause in own.causes)
    shared = [
        pair for pair in counts.most_common() if students[pair[0]] >= FEWEST_STUDENTS_IN_FINDING
    ]
    total = sum(own.total for own in stopped)
    for cause, count in shared[:MOST_MESSAGES]:
        text = (
            f"“{cause}” stopped {count:,} of the {total:,} submissions that did not compile, "
            f"from {(met := students[cause])} students."
        )
        yield Finding(cause, cause, met, met / size, None, 0, False, text, About.MESSAGE)


def struggling_skill_findings(
    skills: Mapping[str, Sequence[Mastery]], alerts: Iterable[Alert], size: int
) -> Iterator[Finding]:
    """Yield a finding for each skill that any student struggles with.

    Args:
        skills: By skill, the mastery of each student who began it.
        alerts: All the students' alerts, which name the likely gaps in prerequisites.
        size: The number of students in the class.
    """
    gaps = defaultdict[str, Counter[tuple[str | None, bool]]](Counter)
    for alert in alerts:
        if alert.gap:
            gaps[alert.subject][alert.gap.name, alert.gap.hypothesis] += 1
    for skill, masteries in skills.items():
        if not (count := sum(each.level == Level.STRUGGLING for each in masteries)):
            continue
        name, share = masteries[0].name, count / size
        percent, verb = (
            f"{share:.0%}" if share >= 0.01 else "Under 1%",
            "are" if count > 1 else "is",
        )
        text = f"{percent} ({count} of {size}) {verb} struggling with {name}"
        (gap, guess), sharing = next(iter(gaps[skill].most_common(1)), ((None, False), 0))
        if gap:
            text += f"; the commonest gap {'may be' if guess else 'is'} {gap} ({sharing} of them)"
        yield Finding(skill, name, count, share, gap, sharing, guess, f"{text}.", About.SKILL)
