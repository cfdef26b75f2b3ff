"""The teacher's pages as a folder of files, to open without a server."""

import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from fedtutor_client.tutoring.classes.classroom import Classroom, mastery_csv
from fedtutor_client.tutoring.classes.lesson import Lesson, suggest_lesson
from fedtutor_client.tutoring.school import School
from fedtutor_client.web.pages import (
    MOST_QUESTIONS_SHOWN,
    SCRIPT,
    STYLESHEET,
    Pages,
    assignments_shown,
    page_count,
    questions_shown,
    quizzes_shown,
)
from fedtutor_common.errors import InputError
from fedtutor_common.runtime.files import write_atomically

INDEX = "index.html"
CONTENTS = "report.json"
FORMAT = 1
QUESTION_PAGES_PER_REPORT = 600
"""The number of question pages that a report divides among its classes. A page for every question
of every class would take most of a large school's report time, and few would be opened."""
_REPORT_FILE_NAME = re.compile(
    r"(index|(class|lesson|question|quiz)-\d+-\d+|(student|questions)-\d+)\.html"
    r"|(class|quiz-\d+)-\d+\.csv|teacher\.(css|js)|report\.json"
)


@dataclass(frozen=True)
class _ReportLinks:
    """The `PageLinks` of a saved report. Files are numbered, so no path holds an id or a name."""

    rooms: dict[str, int]
    students: dict[tuple[str, str], int]
    assignments: dict[tuple[str, str | None], int]
    problems: dict[tuple[str, str], int]

    def home(self) -> str:
        return INDEX

    def classroom(self, name: str, page: int = 1) -> str:
        return INDEX if len(self.rooms) == page == 1 else f"class-{self.rooms[name]}-{page}.html"

    def lesson(self, classroom: str, assignment: str | None = None) -> str:
        number = self.assignments.get((classroom, assignment), 0)
        return f"lesson-{self.rooms[classroom]}-{number}.html"

    def questions(self, classroom: str) -> str:
        return f"questions-{self.rooms[classroom]}.html"

    def question(self, classroom: str, problem: str) -> str | None:
        number = self.problems.get((classroom, problem))
        return f"question-{self.rooms[classroom]}-{number}.html" if number else None

    def quiz(self, classroom: str, assignment: str) -> str:
        """Return the quiz's page, or the page of questions for a quiz too old to have its own."""
        if (number := self.assignments.get((classroom, assignment), 0)) or not assignment:
            return f"quiz-{self.rooms[classroom]}-{number}.html"
        return self.questions(classroom)

    def quiz_csv(self, classroom: str, assignment: str) -> str:
        return self.quiz(classroom, assignment).replace(".html", ".csv")

    def short_quiz(self, classroom: str, skills: Sequence[str] = ()) -> None:
        return None

    def seen(self, classroom: str, student: str, *, seen: bool) -> None:
        return None

    def student(self, classroom: str, student: str) -> str:
        return f"student-{self.students[classroom, student]}.html"

    def csv(self, classroom: str) -> str:
        return f"class-{self.rooms[classroom]}.csv"

    def toggle_names(self) -> None:
        return None

    def editing(self, path: str, classroom: str | None, **query: str) -> None:
        return None

    def school_page(self) -> None:
        return None

    def just_done(self) -> tuple[()]:
        return ()

    def notes(self, classroom: str, student: str) -> tuple[()]:
        """Return no notes, because erasing a student could not remove them from a saved report."""
        return ()


def write(
    school: School,
    rooms: Sequence[Classroom],
    folder: Path,
    *,
    hide_names: bool,
    every_class: bool = True,
    force: bool = False,
) -> Path:
    """Save the pages of `rooms` in `folder`, and return the path of the page to open.

    An earlier report in the folder is replaced if it has the same school, classes and `hide_names`,
    and none of its files has been edited.

    Args:
        school: The school that the classes belong to.
        rooms: The classes to report on.
        folder: Where to save the pages. It is created if necessary.
        hide_names: Whether the pages hide the students' names.
        every_class: Whether `rooms` are all the school's classes. Two such reports count as having
            the same classes.
        force: Replace an earlier report even if it is a different one or has been edited.
    """
    classes = None if every_class else [room.name for room in rooms]
    subject = {"school": school.name, "classes": classes, "hide_names": hide_names}
    earlier = sorted(path for path in folder.glob("*") if _REPORT_FILE_NAME.fullmatch(path.name))
    if not force:
        _require_same_report(folder, earlier, subject)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for path in earlier:
        path.unlink()
    digests = {}
    try:
        for name, page in _pages(school, rooms, hide_names):
            content = page.encode() if isinstance(page, str) else page
            with open(folder / name, "wb", opener=partial(os.open, mode=0o600)) as file:
                file.write(content)
            digests[name] = _digest(content)
    finally:
        contents = {"format": FORMAT, "of": subject, "files": digests}
        write_atomically(folder / CONTENTS, json.dumps(contents).encode())
    return folder / INDEX


def _pages(
    school: School, rooms: Sequence[Classroom], hide_names: bool
) -> Iterator[tuple[str, str | bytes]]:
    places = [(room.name, member.student) for room in rooms for member in room.members]
    files = _ReportLinks(
        {room.name: number for number, room in enumerate(rooms, start=1)},
        {place: number for number, place in enumerate(places, start=1)},
        {(r.name, a): n for r in rooms for n, a in enumerate(assignments_shown(r), start=1)},
        {},
    )
    pages = Pages(school, files, list(files.rooms), hide_names)
    yield from ((each.name, each.read_bytes()) for each in (STYLESHEET, SCRIPT))
    if len(rooms) != 1:  # With a single class, that class's page is the index.
        yield INDEX, pages.home(each for room in rooms for each in room.attention.values())
    for room in rooms:
        plans = {each: suggest_lesson(room, each) for each in (None, *assignments_shown(room))}
        items = _worth_a_page(room, plans.values(), QUESTION_PAGES_PER_REPORT // len(rooms))
        for number, item in enumerate(items, start=1):
            files.problems[room.name, room.questions[item].problem] = number
        yield files.csv(room.name), mastery_csv(room, hide_names=hide_names)
        for page in range(1, page_count(room) + 1):
            plan = plans[None] if page == 1 else None
            yield files.classroom(room.name, page), pages.classroom(room, page, plan)
        for assignment, plan in plans.items():
            yield files.lesson(room.name, assignment), pages.lesson(room, assignment, plan)
        yield files.questions(room.name), pages.questions(room)
        for title in (quiz.assignment for quiz in quizzes_shown(room)):
            yield files.quiz(room.name, title), pages.quiz(room, title)
            yield files.quiz_csv(room.name, title), room.quiz_csv(title, hide_names=hide_names)
        for item in items:
            if name := files.question(room.name, room.questions[item].problem):
                yield name, pages.question(room, item)
        for member in room.members:
            yield files.student(room.name, member.student), pages.student(room, member.student)


def _worth_a_page(room: Classroom, plans: Iterable[Lesson], share: int) -> list[int]:
    """Return the numbers of the questions that get a page of their own.

    These are the `share` questions that `questions_shown` prefers, and any that is a programming
    exercise, has a flag, or is to be gone over in one of the lesson `plans`.
    """
    named = {report.problem for plan in plans for report in plan.go_over}
    chosen = {n for n, q in questions_shown(room).items() if q.is_program or q.flags}
    chosen.update(questions_shown(room, min(share, MOST_QUESTIONS_SHOWN)))
    return [n for n, report in room.questions.items() if n in chosen or report.problem in named]


def _require_same_report(folder: Path, earlier: list[Path], subject: object) -> None:
    try:
        stated = json.loads((folder / CONTENTS).read_bytes())
        made = stated["files"] if stated["of"] == subject else {}
    except (OSError, ValueError, KeyError, TypeError):
        made = {}
    for path in earlier:
        if not made or (
            path.name != CONTENTS and made.get(path.name) != _digest(path.read_bytes())
        ):
            raise InputError(
                f"{path} is not from an earlier run of this same report; "
                "choose another --out, or add --force to replace it."
            )


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
