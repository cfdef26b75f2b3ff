"""The teacher's pages, which the service and a saved report both render, with different links."""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Protocol

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from fedtutor_client.answers.edit_log import Edit
from fedtutor_client.data.parsing.sources import natural_order
from fedtutor_client.tutoring.classes.attention import Attention
from fedtutor_client.tutoring.classes.classroom import Classroom, class_title
from fedtutor_client.tutoring.classes.lesson import Lesson
from fedtutor_client.tutoring.classes.notes import notes_with_results
from fedtutor_client.tutoring.phrases import abridged, format_date, percent, prefix_if_number
from fedtutor_client.tutoring.programs.distances import Closeness
from fedtutor_client.tutoring.programs.mistakes import Mistake
from fedtutor_client.tutoring.questions.other_schools import OtherSchools, SkillAssessment
from fedtutor_client.tutoring.questions.quizzes import QuizReport, results
from fedtutor_client.tutoring.questions.short_quiz import MAX_QUIZ_LENGTH, usable_problems
from fedtutor_client.tutoring.questions.statistics import QuestionReport
from fedtutor_client.tutoring.school import DEFAULT_RECOMMENDATION_COUNT, School
from fedtutor_client.tutoring.types import Level, Mastery
from fedtutor_client.web import cells, question_views
from fedtutor_client.web.trajectory import Trajectory
from fedtutor_common.documents.phrases import count_of, join_names
from fedtutor_common.durations import DAY_SECONDS

STYLESHEET = Path(__file__).parent / "static" / "teacher.css"
SCRIPT = STYLESHEET.with_suffix(".js")
STUDENTS_PER_PAGE = 50
"""The number of students on one page of a class."""
SKILLS_PER_GRID = 14
"""The number of skills that fit across a printed page. Further skills go into further grids."""
MOST_COLUMNS = 4 * SKILLS_PER_GRID
MOST_QUESTIONS_SHOWN = 300
MOST_ASSIGNMENTS = 60
RETRIED_MEAN_TRIES = 1.05
"""A question counts as retried from this mean number of tries. Below it, the final results are
almost the same as the first tries'."""

_COLUMN_PRIORITY = {
    Level.STRUGGLING: 100,
    Level.PRACTISING: 20,
    Level.MASTERED: 10,
    Level.TOO_LITTLE_EVIDENCE: 1,
}
"""What a student at each level adds to a skill's priority. If there are too many skills, those with
the highest priority get a column."""
_templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
    optimized=False,  # Folding constants takes longer than it saves.
)
_templates.globals.update(
    Level=Level,
    marks=cells.MARKS,
    cells=cells,
    prefix_if_number=prefix_if_number,
    retried=RETRIED_MEAN_TRIES,
    join_names=join_names,
    most_columns=MOST_COLUMNS,
)
_templates.filters.update(
    chance=percent,
    percent=lambda share: f"{share:.0%}",
    count_of=count_of,
    abridged=abridged,
    number="{:,}".format,
    day=lambda moment: format_date(moment.timestamp()),
    moment=lambda seconds: time.strftime("%d %b %Y, %H:%M", time.localtime(seconds)).lstrip("0"),
    sentence=lambda text: text[:1].upper() + text[1:],
)


class PageLinks(Protocol):
    """Makes the addresses that pages link to. A method returns None if there is no such link."""

    def home(self) -> str: ...
    def classroom(self, name: str, page: int = 1) -> str: ...
    def lesson(self, classroom: str, assignment: str | None = None) -> str: ...
    def questions(self, classroom: str) -> str: ...
    def question(self, classroom: str, problem: str) -> str | None: ...
    def quiz(self, classroom: str, assignment: str) -> str: ...
    def quiz_csv(self, classroom: str, assignment: str) -> str: ...
    def short_quiz(self, classroom: str, skills: Sequence[str] = ()) -> str | None: ...
    def student(self, classroom: str, student: str) -> str: ...
    def csv(self, classroom: str) -> str: ...
    def toggle_names(self) -> str | None: ...
    def seen(self, classroom: str, student: str, *, seen: bool) -> str | None: ...
    def editing(self, path: str, classroom: str | None, **query: str) -> str | None: ...
    def school_page(self) -> str | None: ...
    def just_done(self) -> Sequence[Edit]: ...
    def notes(self, classroom: str, student: str) -> Sequence[Edit]: ...


def page_count(room: Classroom) -> int:
    return max(1, math.ceil(len(room.labels) / STUDENTS_PER_PAGE))


def questions_shown(room: Classroom, most: int = MOST_QUESTIONS_SHOWN) -> dict[int, QuestionReport]:
    """Return the reports of at most `most` of the class's questions, by question number.

    Questions with a flag are chosen first, and then those that the most students got wrong.
    """

    def interest(item: int) -> tuple[bool, float]:
        report = room.questions[item]
        return not report.flags, -report.students * (1 - report.success)

    chosen = set(sorted(room.questions, key=interest)[:most])
    return {item: report for item, report in room.questions.items() if item in chosen}


def assignments_shown(room: Classroom) -> Sequence[str]:
    return room.assignments[-MOST_ASSIGNMENTS:]


def quizzes_shown(room: Classroom) -> list[QuizReport]:
    return [room.quizzes[each] for each in (*assignments_shown(room), "") if each in room.quizzes]


@dataclass(frozen=True)
class Pages:
    school: School
    links: PageLinks
    classes: Sequence[str]
    """The classes that the reader may see."""
    hide_names: bool

    def notice(self, title: str, text: str, *, refresh: bool = False) -> str:
        return self.render("notice", title=title, text=text, refresh=refresh)

    def home(self, ranked: Iterable[Attention]) -> str:
        """Render the list of classes. `ranked` has every student of every class."""
        everyone: dict[str, list[Attention]] = {name: [] for name in self.classes}
        for each in ranked:
            everyone[each.classroom].append(each)
        return self.render("home", everyone=everyone)

    def classroom(self, room: Classroom, page: int, plan: Lesson | None) -> str:
        """Render one page of a class. `page` counts from 1, and only page 1 has a lesson `plan`."""
        members = room.members[(page - 1) * STUDENTS_PER_PAGE : page * STUDENTS_PER_PAGE]
        interest = Counter[str]()
        for member in members:
            interest.update(
                {skill: _COLUMN_PRIORITY[m.level] for skill, m in member.skills.items()}
            )
        chosen = dict(interest.most_common(MOST_COLUMNS))
        skills = [skill for skill in room.skills if skill in chosen]
        thin = [skill for skill in skills if _has_too_little_evidence(room.skills[skill])]
        return self.render(
            "class",
            tallies={m.student: Counter(s.level for s in m.skills.values()) for m in members},
            weakest={m.student: _struggling(m.skills.values()) for m in members},
            room=room,
            uncounted=self.school.uncounted(room.labels),
            lesson=plan,
            members=members,
            grids=_in_grids([skill for skill in skills if skill not in thin]),
            thin_grids=_in_grids(thin),
            left_out=len(interest) - len(skills),
            page=page,
            pages=page_count(room),
            hypotheses=[h for h in room.snapshot.hypotheses if h.skill in room.skills],
        )

    def lesson(self, room: Classroom, assignment: str | None, plan: Lesson) -> str:
        mistakes: dict[str, list[Mistake]] = {}
        for report in plan.go_over:
            if report.is_program and (item := room.number_of(report.problem)) is not None:
                mistakes[report.problem] = room.mistakes(item, hide_names=self.hide_names).groups
        questions = room.questions_in(plan.assignment) if plan.assignment else {}
        return self.render(
            "lesson",
            room=room,
            lesson=plan,
            asked=assignment,
            assignments=assignments_shown(room),
            mistakes=mistakes,
            questions=questions,
            results=results(room.answers, questions, room.labels) if questions else {},
            compared=_other_schools_by_skill(room, [change.skill for change in plan.changes]),
        )

    def questions(self, room: Classroom) -> str:
        shown = sorted(questions_shown(room).values(), key=lambda report: not report.flags)
        compared = _other_schools_by_skill(room, room.other_schools)
        return self.render(
            "questions", room=room, shown=shown, quizzes=quizzes_shown(room), compared=compared
        )

    def quiz(self, room: Classroom, assignment: str) -> str:
        questions = room.questions_in(assignment)
        return self.render(
            "quiz",
            room=room,
            quiz=room.quizzes[assignment],
            questions=dict(islice(questions.items(), MOST_QUESTIONS_SHOWN)),
            results=results(room.answers, questions, room.labels),
        )

    def short_quiz(self, room: Classroom, skills: Sequence[str], count: int) -> str:
        """Render a short quiz of `count` questions on `skills`."""
        course, questions = room.course, self.school.short_quiz(room.labels, skills, count)
        on = (course.problems[number].skills for number in usable_problems(room.snapshot).tolist())
        offered = {skill for own in on for skill in own} - course.stand_ins
        return self.render(
            "short_quiz",
            room=room,
            questions=[(each, question_views.wording(each.question, None)) for each in questions],
            offered=sorted(offered, key=lambda skill: natural_order(course.skill_name(skill))),
            chosen={course.skill_id(skill) for skill in skills},
            count=count,
            longest=MAX_QUIZ_LENGTH,
        )

    def question(self, room: Classroom, item: int) -> str:
        """Render the page of the question whose key in `room.questions` is `item`."""
        report = room.questions[item]
        tries = room.unsolved.by_problem.get(item, {})
        unsolved = sorted(filter(tries.__contains__, room.labels), key=lambda each: -tries[each])
        by_closeness = {closeness.value: list[Markup]() for closeness in Closeness}
        for each in room.distances(item).values():
            by_closeness[each.closeness].append(self._student_link(room, each.student, each.tries))
        return self.render(
            "question",
            by_closeness=by_closeness,
            room=room,
            question=report,
            wording=question_views.wording(room.course.bank_question(item), report.key),
            responses=question_views.response_rows(room, item, hide_names=self.hide_names),
            still_counts=room.snapshot.suspicions.is_unflagged[item],
            unsolved=[self._student_link(room, each, tries[each]) for each in unsolved],
            mistakes=report.is_program and room.mistakes(item, hide_names=self.hide_names),
        )

    def student(self, room: Classroom, student: str) -> str:
        known = room.students[student]
        advice, practised = room.advice[student], known.practised.values()
        notes = self.links.notes(room.name, student)
        pairs = room.unsolved.by_student.get(student, {}).items()
        return self.render(
            "student",
            room=room,
            student=student,
            label=room.labels[student],
            notes=notes_with_results(self.school, notes, student, room.answers) if notes else [],
            attention=room.attention[student],
            practised=sorted(
                practised, key=lambda m: (m.level == Level.TOO_LITTLE_EVIDENCE, m.chance)
            ),
            mastered=sum(each.level == Level.MASTERED for each in practised),
            alerts=advice.alerts(),
            steps=advice.steps(DEFAULT_RECOMMENDATION_COUNT),
            trajectory=Trajectory.of(known),
            stops=None if self.hide_names else room.compile_failures_by_student.get(student),
            unsolved=[
                (room.questions[n], tries)
                for n, tries in pairs
                if room.course.is_program[n] and n in room.questions
            ],
        )

    def render(self, template: str, **values: object) -> str:
        return _templates.get_template(f"{template}.html").render(self._context | values)

    @cached_property
    def _student_link(self) -> Callable[..., Markup]:
        """A cached function that makes a link to a student, as the same links are on most pages."""

        @cache
        def link(room: Classroom, student: str, tries: int = 1) -> Markup:
            note = f' <span class="quiet">({tries} tries)</span>' if tries > 1 else ""
            address = self.links.student(room.name, student)
            return Markup(f'<a href="{{}}">{{}}</a>{note}').format(address, room.labels[student])

        return link

    @cached_property
    def _context(self) -> dict[str, object]:
        """The template variables that every page is given."""
        snapshot = self.school.snapshot
        model = snapshot.setting.model
        return vars(self) | {
            "refresh": False,
            "class_title": partial(class_title, classes=self.classes),
            "student_link": self._student_link,
            "course": snapshot.course,
            "unit": snapshot.course.word_for_skill,
            "model": model,
            "model_age": model and model.trained_at and _age(model.trained_at),
        }


def _other_schools_by_skill(room: Classroom, skills: Iterable[str]) -> dict[str, OtherSchools]:
    """Return the comparison with other schools for each skill that has one.

    Gaps come first, and then skills that are hard for everyone. A skill that only stands in for a
    quiz or a problem is left out, because its figures are shown elsewhere.
    """
    own, order = {*skills} - room.course.topics - room.course.stand_ins, [*SkillAssessment]
    found = [(skill, each) for skill, each in room.other_schools.items() if skill in own]
    found.sort(key=lambda pair: (order.index(pair[1].verdict), pair[1].mark - pair[1].expected))
    return dict(found[:MOST_QUESTIONS_SHOWN])


def _has_too_little_evidence(masteries: Sequence[Mastery]) -> bool:
    """Whether most of those who began a skill have no level on it yet."""
    return 2 * sum(each.level == Level.TOO_LITTLE_EVIDENCE for each in masteries) > len(masteries)


def _in_grids(skills: list[str]) -> list[list[str]]:
    """Split the skills into grids of about equal width, of at most `SKILLS_PER_GRID` each."""
    width = math.ceil(len(skills) / math.ceil(len(skills) / SKILLS_PER_GRID)) if skills else 1
    return [skills[start : start + width] for start in range(0, len(skills), width)]


def _struggling(masteries: Iterable[Mastery]) -> list[Mastery]:
    """Return the masteries at the struggling level, the weakest first."""
    return sorted((m for m in masteries if m.level == Level.STRUGGLING), key=lambda m: m.chance)


def _age(trained_at: float) -> str:
    days = int((time.time() - trained_at) // DAY_SECONDS)
    return f"{format_date(trained_at)}, {count_of(days, 'day') + ' ago' if days > 0 else 'today'}"
