"""The HTTP API's routes about a class: attention, questions, mistakes and the next lesson."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Request
from pydantic import Field

from fedtutor_client.answers.types import Id
from fedtutor_client.tutoring.classes.attention import Attention
from fedtutor_client.tutoring.classes.classroom import Classroom, student_labels
from fedtutor_client.tutoring.classes.lesson import Lesson, suggest_lesson
from fedtutor_client.tutoring.programs.distances import Distance
from fedtutor_client.tutoring.programs.mistakes import Mistakes
from fedtutor_client.tutoring.questions.other_schools import OtherSchools
from fedtutor_client.tutoring.questions.quizzes import QuizReport
from fedtutor_client.tutoring.questions.short_quiz import DEFAULT_QUIZ_LENGTH, QuizQuestion
from fedtutor_client.tutoring.questions.statistics import QuestionReport
from fedtutor_client.tutoring.school import School
from fedtutor_client.web import access
from fedtutor_client.web.api import new_router
from fedtutor_common.schema import Schema

ClassName = Annotated[str, Query(alias="class")]
QuizSkills = Annotated[tuple[Id, ...], Query(max_length=1000)]
AnyClass = Annotated[str | None, Query(alias="class", description="By default, all.")]


class SeenMark(Schema, defer_build=False):
    """A mark that a teacher has seen a student. Without `class`, it applies to each of the
    student's classes that the token may read."""

    student: Id
    class_name: str | None = Field(default=None, alias="class")
    seen: bool = True


@dataclass(frozen=True)
class Questions:
    """Reports on questions and quizzes. `skills` has a comparison for each skill on which other
    schools have set the same questions."""

    questions: list[QuestionReport]
    quizzes: list[QuizReport]
    skills: dict[str, OtherSchools]


def classes_for(school: School, request: Request, name: str | None) -> dict[str, list[str]]:
    """Return the students by class: of class `name`, or if None of all that the caller may read."""
    classes = access.visible_classes(school, request.state.grant)
    if name is not None and name not in classes:
        raise HTTPException(404, "There is no such class, or your link is not for it.")
    return classes if name is None else {name: classes[name]}


def visible_classroom(
    school: School, request: Request, name: str, *, hide_names: bool = False
) -> Classroom:
    """Return the class called `name`, or raise a 404 error if the caller may not read it."""
    students = classes_for(school, request, name)[name]
    return Classroom(school, name, student_labels(school, students, hide_names=hide_names))


def question_number_in(room: Classroom, problem: str) -> int:
    """Return the problem's key in `room.questions`, or raise a 404 error if it has none."""
    if (number := room.number_of(problem)) is None:
        raise HTTPException(404, "Nobody in this class has answered that question.")
    return number


def routes(school: School) -> APIRouter:
    router = new_router()

    @router.get("/attention")
    def attention(request: Request, name: AnyClass = None) -> dict[str, list[Attention]]:
        """`students` has every student, the highest risk first. `listed` is true for those whom the
        teacher should talk to."""
        return {"students": school.attention(classes_for(school, request, name))}

    @router.post("/attention/seen", status_code=204)
    def mark_as_seen(request: Request, mark: SeenMark) -> None:
        """Mark a student as seen for a week, or take that back. A teacher's token may do this."""
        student, classes = (
            school.record_id(mark.student),
            classes_for(school, request, mark.class_name),
        )
        if not (own := [name for name, students in classes.items() if student in students]):
            raise HTTPException(404, "That student is in no class that this token may read.")
        for name in own:
            school.seen.mark(student, name, seen=mark.seen)

    @router.get("/questions")
    def questions(request: Request, name: AnyClass = None) -> Questions:
        """How each question and quiz is doing, in the order of the course."""
        students = [each for own in classes_for(school, request, name).values() for each in own]
        return Questions(
            school.questions(students), school.quizzes(students), school.other_schools(students)
        )

    @router.get("/short-quiz")
    def short_quiz(
        request: Request, name: ClassName, skill: QuizSkills = (), count: int = DEFAULT_QUIZ_LENGTH
    ) -> dict[str, list[QuizQuestion]]:
        """`questions` has the questions that would tell most about the class, with their keys."""
        students = classes_for(school, request, name)[name]
        return {"questions": school.short_quiz(students, skill, count)}

    @router.get("/mistakes")
    def mistakes(
        request: Request, name: ClassName, problem: Id, hide_names: bool = False
    ) -> Mistakes:
        """The failing submissions to a programming exercise, in groups."""
        room = visible_classroom(school, request, name)
        if not room.questions[number := question_number_in(room, problem)].is_program:
            raise HTTPException(404, "That question has no programs.")
        return room.mistakes(number, hide_names=hide_names)

    @router.get("/distances")
    def distances(request: Request, name: ClassName, problem: Id) -> dict[str, list[Distance]]:
        """`students` says how far each student who has not solved an exercise is from a
        solution."""
        room = visible_classroom(school, request, name)
        return {"students": list(room.distances(question_number_in(room, problem)).values())}

    @router.get("/lesson")
    def next_lesson(request: Request, name: ClassName, assignment: str | None = None) -> Lesson:
        """What changed in the latest week or in one assignment, and what to do about it."""
        return suggest_lesson(visible_classroom(school, request, name), assignment)

    return router
