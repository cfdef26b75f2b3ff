"""Every student's standing under one model and one export, kept up with the journal."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain

from fedtutor_client.answers import erasure
from fedtutor_client.answers.histories import Histories, News
from fedtutor_client.answers.rows import Row
from fedtutor_client.answers.types import Erased
from fedtutor_client.tutoring.advice import Standing
from fedtutor_client.tutoring.course import Course
from fedtutor_client.tutoring.estimates import Estimates
from fedtutor_client.tutoring.lists import Lists
from fedtutor_client.tutoring.live_model import LiveModel
from fedtutor_client.tutoring.pupil import Pupil
from fedtutor_client.tutoring.register import Register
from fedtutor_client.tutoring.resources import Library
from fedtutor_client.tutoring.survey import Survey
from fedtutor_client.tutoring.types import ProblemChance, Resource
from fedtutor_client.tutoring.work import Worklog
from fedtutor_common.protocol.modelfile import ModelFile

FAR_BEHIND = 100
"""Answers since a student was last asked about, at which `overdue` lists them."""

log = logging.getLogger(__name__)


class Gradebook:
    """A new answer costs the same in any order: a history that has to be read again is only
    marked, and is read when its student is next asked about. One thread at a time may use it.

    Args:
        histories: The school's answers.
        lists: Its curriculum, resources and roster.
        stored: Its model, if it has one yet.
    """

    def __init__(self, histories: Histories, lists: Lists, stored: ModelFile | None) -> None:
        self.histories, self.model = histories, stored.info if stored else None
        self._curriculum, journal, table = lists.curriculum, histories.journal, histories.table()
        self.register = Register(table)
        self.take_roster(lists)
        self._worklog = Worklog(table, histories.export.attempts)
        self._live: LiveModel | None = None
        if stored:
            from fedtutor_client.models.building import restore  # Only a model needs torch.

            model = restore(erasure.with_names_back(stored, journal, self.names_in_use()))
            self._live = LiveModel(model, histories.site, table)
        self._plan_course()
        self.library = Library(_by_skill_id(lists.resources, self.course))
        self._pupils: dict[str, Pupil] = {}
        self.rewritten: set[str] = set()
        """The students whose history has to be read again."""
        self._behind = Counter[str]()
        self._users = journal.students("uses")
        for student in self._users:  # Their results rank the resources for everyone.
            self._load(student)
        lists.warn_if_strange(histories.export.spans)

    @property
    def survey(self) -> Survey:
        return self.estimates.survey

    def names_in_use(self) -> set[str]:
        plan = self._curriculum
        return self.histories.names().union(*((plan.skills, plan.problems) if plan else ()))

    def take_roster(self, lists: Lists) -> None:
        self.names, self._listed_names = self.histories.student_names | lists.names, lists.names
        self.register.take_roster(lists.classes)
        for student in self.histories.journal.erased(lists.students):
            self.names.pop(student, None)
            self.register.forget(student)

    def take_in(self, news: News) -> None:
        self.histories.advance(news)
        self.rewritten |= news.rewritten
        self._worklog.add(news.added)
        self.course.meet(news.questions)
        if self._live:
            self._live.add(news.added)
        self._behind.update(row.student for row in news.added)
        for row in news.added:
            if row.student not in self.rewritten:
                self.register.add(row)
                if pupil := self._pupils.get(row.student):
                    self._count(pupil, [row])
        self._users |= news.users
        for student in news.users:
            self._load(student)
        self.names.update({s: n for s, n in news.names.items() if s not in self._listed_names})
        if news.erasures:
            self._forget_erased()

    def settle(self, student: str) -> None:
        """Read the student's history again, if that is due."""
        if student in self.rewritten:
            rows = self.histories.of(student)
            self._worklog.replace(student, rows)
            self._load(student, rows)
            if self._live:
                self._live.replace(student, rows)
            self.rewritten.remove(student)

    def overdue(self) -> list[str]:
        """The students to `prepare` in a quiet moment, so that no reader has to wait long."""
        far = (student for student, answers in self._behind.items() if answers >= FAR_BEHIND)
        return list(self.rewritten.union(far))

    def prepare(self, students: Sequence[str]) -> None:
        """Bring these students up to date together, which is faster than one by one."""
        for student in students:
            self.settle(student)
        known = [student for student in students if student in self.register]
        for student in known:
            self.estimates.catch_up(self.pupil(student), afresh=True)
        if self._live and known:
            self._live.chances(known, [(None, ())])

    def pupil(self, student: str) -> Pupil:
        """One without answers is a new student. Raises `Erased`."""
        self.settle(student)
        self._behind.pop(student, None)
        if student not in self._pupils:
            if self.histories.journal.is_erased(student):
                raise Erased
            self._load(student)
        return self._pupils.get(student) or Pupil()

    def standing(self, student: str, *, afresh: bool = False) -> Standing:
        """See `Estimates.catch_up` for `afresh`."""
        self.estimates.catch_up(pupil := self.pupil(student), afresh=afresh)
        return Standing(self.course, self.survey, pupil)

    def problem_chances(
        self, student: str, problems: Sequence[str], time: float | None, tags: str | None = None
    ) -> list[ProblemChance]:
        pupil, course = self.pupil(student), self.course
        cells = [course.question(problem, tags) for problem in problems]
        if self._live:
            questions = [course.asked(*each) for each in cells]
            chances = self._live.chances([student], questions, time)[0].tolist()
        else:
            self.estimates.catch_up(pupil)
            chances = [self.estimates.chance(pupil, each) for each in cells]
        found, practice = [], pupil.progress.skills
        for name, each, chance in zip(problems, cells, chances, strict=True):
            skills, own = tuple(course.skills_of(*each)), pupil.tried[each[0]]
            evidence = sum(len(practice[skill].outcomes) for skill in skills if skill in practice)
            found.append(ProblemChance(name, skills, chance, own, evidence, course.knows(each)))
        return found

    def _load(self, student: str, rows: list[Row] | None = None) -> None:
        """All that needs no model. `rows` is the student's history, if it has just been read."""
        self._unload(student)
        pupil, rows, start = Pupil(), rows or self.histories.of(student), 0
        uses = self.histories.entries(student).uses if student in self._users else ()
        for use in sorted(uses, key=lambda use: use.after):
            self._count(pupil, rows[start : use.after])
            pupil.trials[use.resource] = self.library.begin(use.resource, pupil.progress)
            pupil.unsettled += pupil.trials[use.resource]
            start = use.after
        self._count(pupil, rows[start:])
        if uses or student in self.rewritten:
            self.register.replace(student, rows, has_used=bool(uses))
        if rows or uses:
            self._pupils[student] = pupil

    def _unload(self, student: str) -> None:
        if pupil := self._pupils.pop(student, None):
            for trial in chain.from_iterable(pupil.trials.values()):
                self.library.settle(trial, pupil.progress, weight=-1)

    def _count(self, pupil: Pupil, rows: Sequence[Row]) -> None:
        for row in rows:
            pupil.observations.append(seen := self.estimates.observation(row))
            pupil.progress.add(row, seen.skills, is_program=seen.is_program)
            pupil.tried[row.problem] += 1
        pupil.answered_at = self._worklog.changes
        if pupil.unsettled:
            settle = self.library.settle
            pupil.unsettled = [t for t in pupil.unsettled if not settle(t, pupil.progress)]

    def _forget_erased(self) -> None:
        known = {*self.register, *self.names, *self.rewritten}
        for student in self.histories.journal.erased(known):
            self._unload(student)
            self.register.forget(student)
            self.rewritten.discard(student)
            self._users.discard(student)
            self._behind.pop(student, None)
            self.names.pop(student, None)
            self._worklog.forget(student)
            if self._live:
                self._live.forget(student)
        self.histories.drop_erased()
        self._plan_course()

    def _plan_course(self) -> None:
        histories, model, hidden = (
            self.histories,
            self._live.model if self._live else None,
            set[str](),
        )
        if model:
            hidden = erasure.hidden_names(histories.journal, model.catalogue, histories.orphans)
        hidden = hidden and hidden - self.names_in_use()
        self.course = Course(model, histories, self._worklog, self._curriculum, hidden)
        self.estimates = Estimates(self.course, self._worklog)


def _by_skill_id(resources: Iterable[Resource], course: Course) -> Iterator[Resource]:
    """A teacher may list a resource under the skill's name."""
    ids = {course.name(skill).casefold(): skill for skill in course.skills}
    for resource in resources:
        if resource.skill in course.skills:
            yield resource
        elif skill := ids.get(resource.skill.casefold()):
            yield replace(resource, skill=skill)
        else:
            log.warning(
                "The resource %r is listed under %r, which is not the id or name of a skill.",
                resource.title,
                resource.skill,
            )
            yield resource
