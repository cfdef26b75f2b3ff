"""A school's model and records, asked about one student at a time. This is the Python API."""

import logging
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import Self

import pandas as pd

from fedtutor_client.answers import erasure
from fedtutor_client.answers.journal import Journal, Use
from fedtutor_client.answers.merging import Export, Row, replace_students
from fedtutor_client.data.exports import partition
from fedtutor_client.data.options import ReadOptions
from fedtutor_client.data.parsing import ids
from fedtutor_client.data.records import look_up, site_in
from fedtutor_client.data.table import Attempts, typed
from fedtutor_client.folder import CONFIG_FILE
from fedtutor_client.models.building import restore
from fedtutor_client.tutoring.course import Course
from fedtutor_client.tutoring.gradebook import Gradebook, Pupil
from fedtutor_client.tutoring.lists import Lists
from fedtutor_client.tutoring.prerequisites import Hypothesis
from fedtutor_client.tutoring.types import (
    Alert,
    Answer,
    Conflict,
    Erased,
    Mastery,
    ProblemChance,
    Step,
)
from fedtutor_common.errors import InputError
from fedtutor_common.protocol.modelfile import ModelFile

STEPS = 3
LOADED_TOGETHER = 100

log = logging.getLogger(__name__)


class School(AbstractContextManager["School"]):
    """Any student may be asked about: one without answers gets the predictions for a new one.

    With a site's `folder`, what is recorded is kept there for its next training run. Without one,
    it lasts as long as this object. Methods may be called from several threads.
    """

    def __init__(
        self,
        model: ModelFile | None,
        attempts: Attempts | None = None,
        lists: Lists | None = None,
        *,
        folder: Path | None = None,
        name: str = "",
    ) -> None:
        self.name = name or (model and model.info.site) or ""
        self._folder, self._journal, self._lock = folder, Journal(folder), threading.RLock()
        self._changed: set[str] = set()
        self._book = self._new_book(model, attempts, lists or Lists())

    @classmethod
    def open(
        cls,
        model: Path | str,
        export: Path | str | None = None,
        *,
        curriculum: Path | str | None = None,
        resources: Path | str | None = None,
        roster: Path | str | None = None,
        options: ReadOptions | None = None,
    ) -> Self:
        """From files. A model in a site's folder brings its recorded answers and erasures."""
        stored = ModelFile.load(Path(model))
        sites = partition.into_sites([export], options=options)[0] if export else {}
        name, attempts = next(iter(sites.items()), ("", None))
        near = Path(model).absolute().parents[:2] if stored.info.site else ()
        folder = next((place for place in near if (place / CONFIG_FILE).exists()), None)
        encoding = options.encoding if options else None
        lists = Lists.read(
            attempts, curriculum=curriculum, resources=resources, roster=roster, encoding=encoding
        )
        name = stored.info.site or (
            site_in(stored.info.catalogue, attempts, name) if attempts else ""
        )
        return cls(stored, attempts, lists, folder=folder, name=name)

    def close(self) -> None:
        with self._lock:
            self._journal.close()

    def __exit__(self, *_: object) -> None:
        self.close()

    def record(self, answer: Answer) -> bool:
        """Store an answer, and only then return. False if it was there already."""
        row = _row(answer)
        with self._lock:
            self._refuse_erased(row.student)
            book = self._book
            if not (row.problem or book.export.takes_skills):
                raise InputError(
                    "This school's export has problems and no skills; give the problem."
                )
            earlier = self._journal.add(book.export.placed(row))
            if earlier:
                if earlier != (row if answer.time else row._replace(time=earlier.time)):
                    raise Conflict("The student has a different answer with this id; use a new id.")
                return False
            self._changed.add(row.student)
            book.enrol([(row.student, row.class_)])
            if not book.append(row):
                self._load(book, [row.student])
            return True

    def record_use(self, student: str, resource: str) -> None:
        """The student has used one of the school's resources. Their next answers judge it."""
        student = ids.student(student)
        with self._lock:
            self._refuse_erased(student)
            if resource not in self._book.library:
                raise InputError(f"The school lists no resource '{resource}'.")
            pupil = self._pupil(student)
            self._journal.add_use(student, Use(resource, pupil.progress.answers))
            self._changed.add(student)
            self._book.enrol([(student, None)])
            self._book.use(pupil, resource)

    def erase(self, student: str) -> bool:
        """Forget the student for good, in later exports too. The export's file is not changed.

        False if the school has nothing under this id, which may then be misspelt.
        """
        student = ids.student(student)
        with self._lock:
            book = self._book
            trained = book.model is not None and student in book.model.students
            known = trained or student in book.classes or self.is_erased(student)
            self._journal.erase(student)
            self._changed.add(student)
            self._forget(book, student)
        if self._folder:
            erasure.forget_programs(self._folder)
            erasure.forget_in_models(self._folder, self.is_erased)
        return known

    def forget_erased(self) -> None:
        """Follow the erasures of another process."""
        for student in filter(self.is_erased, self.students()):
            with self._lock:
                self._forget(self._book, student)
        if self._folder:  # A run that was under way at the time still ends with their row in it.
            erasure.forget_in_models(self._folder, self.is_erased)

    def mastery(self, student: str) -> list[Mastery]:
        """On every skill."""
        with self._lock:
            standing = self._book.standing(self._pupil(student), every_skill=True)
            return list(map(standing.mastery, self.course.skills))

    def problem_chances(
        self, student: str, problems: Sequence[str] = (), *, time: datetime | None = None
    ) -> list[ProblemChance]:
        """On the given problems, or else on all that are known; by default, at the last answer."""
        with self._lock:
            pupil, course, export = self._pupil(student), self.course, self._book.export
            tried = Counter(row.problem for row in self.history(student))
            problems = [problems] if isinstance(problems, str) else problems or course.problems
            rows = [export.conform(Row(student, False, problem)) for problem in problems]
            asked = look_up(
                [course.asked(r.problem, r.skills) for r in rows], course.model.catalogue
            )
            moment = time.timestamp() if time else pupil.time
            chances = course.model.chances(pupil.state, asked, time=moment) if rows else ()
            found, practice = [], pupil.progress.skills
            for name, row, chance, known in zip(
                problems, rows, chances, asked.problem, strict=True
            ):
                skills = tuple(course.skills_of(row.problem, row.skills))
                evidence = sum(len(practice[s].outcomes) for s in skills if s in practice)
                own = tried[row.problem]
                found.append(ProblemChance(name, skills, float(chance), own, evidence, bool(known)))
            return found

    def recommend(self, student: str, count: int = STEPS) -> list[Step]:
        """The best next step first."""
        with self._lock:
            pupil, ranked = self._pupil(student), self._book.library.ranked
            return [
                replace(step, resources=ranked(step.skill, pupil.progress, pupil.trials))
                for step in self._book.standing(pupil).steps(count)
            ]

    def overview(self, student: str) -> tuple[list[Mastery], list[Alert]]:
        """The skills that the student has practised, in the order they began, and their alerts."""
        with self._lock:
            pupil = self._pupil(student)
            standing = self._book.standing(pupil)
            return list(map(standing.mastery, pupil.progress.skills)), standing.alerts()

    def alerts(self, student: str) -> list[Alert]:
        with self._lock:
            return self._book.standing(self._pupil(student)).alerts()

    def hypotheses(self) -> list[Hypothesis]:
        """Inferred prerequisites, the strongest first. None where the curriculum states some."""
        return self.course.hypotheses

    def each(self, students: Iterable[str]) -> Iterator[str]:
        """The same students, loaded in groups on the way, which is faster than one by one."""
        for group in _groups(students):
            with self._lock:
                self._load(
                    self._book, [s for s in map(ids.student, group) if s not in self._book.pupils]
                )
            yield from group

    def students(self) -> dict[str, frozenset[str]]:
        """Each student's classes."""
        with self._lock:
            return {student: frozenset(own) for student, own in self._book.classes.items()}

    def classes_of(self, student: str) -> frozenset[str]:
        with self._lock:
            return frozenset(self._book.classes.get(ids.student(student), ()))

    def history(self, student: str) -> list[Row]:
        with self._lock:
            export, student = self._book.export, ids.student(student)
            return export.merge(export.rows(student), self._journal.answers(student))

    def is_erased(self, student: str) -> bool:
        with self._lock:
            return self._journal.is_erased(ids.student(student))

    @property
    def course(self) -> Course:
        return self._book.course

    @property
    def book(self) -> Gradebook:
        return self._book

    def written_elsewhere(self) -> int:
        """A number that changes when another process writes to the site's journal."""
        with self._lock:
            return self._journal.version()

    def take_up(self, model: ModelFile | None, attempts: Attempts, lists: Lists) -> None:
        """Move to a new model or export. The old one answers until every student is loaded anew."""
        with self._lock:
            self._changed = set()
        book = self._new_book(model, attempts, lists)
        self._load(book, list(book.classes))
        if book.model:  # Worked out now, so that no request waits for it.
            for pupil in book.pupils.values():
                book.standing(pupil)
            book.standing(Pupil()).steps(1)
        self._catch_up(book)  # Most of what arrived meanwhile, without holding anyone up.
        with self._lock:
            self._catch_up(book)
            self._book = book

    def _new_book(
        self, model: ModelFile | None, attempts: Attempts | None, lists: Lists
    ) -> Gradebook:
        attempts = attempts or Attempts(typed(pd.DataFrame(columns=["student", "correct"])))
        export = Export(attempts)
        if erased := list(filter(self.is_erased, export.spans)):
            export = Export(replace_students(attempts, erased, []))
            if self._folder:  # A run that began before the erasure may have cached them again.
                erasure.forget_programs(self._folder, but=export.attempts.ids("code"))
        course = Course(restore(model), export, lists.curriculum, self.name) if model else None
        book = Gradebook(export, course, lists, model.info if model else None)
        with self._lock:
            members, users = self._journal.members(), self._journal.users()
        book.enrol(members)
        listed = lists.names.keys() | {student for student, _ in lists.classes}
        if listed and export.spans and listed.isdisjoint(export.spans):
            log.warning("The roster has none of the export's students; check its column of ids.")
        book.enrol(entry for entry in lists.classes if not self.is_erased(entry[0]))
        self._load(book, users)  # Their results rank the resources for everyone.
        return book

    def _catch_up(self, book: Gradebook) -> None:
        with self._lock:
            changed, self._changed = self._changed, set()
        for student in changed:
            if self.is_erased(student):
                self._forget(book, student)
            else:
                self._load(book, [student])

    def _load(self, book: Gradebook, students: Iterable[str]) -> None:
        for group in _groups(students):
            with self._lock:
                noted = {s: (self._journal.answers(s), self._journal.uses(s)) for s in group}
            book.load(noted)

    def _forget(self, book: Gradebook, student: str) -> None:
        book.unload(student)
        book.classes.pop(student, None)
        book.export.spans.pop(student, None)

    def _pupil(self, student: str) -> Pupil:
        student = ids.student(student)
        if student not in self._book.pupils:
            self._refuse_erased(student)
            self._load(self._book, [student])
        return self._book.pupils.get(student) or Pupil()

    def _refuse_erased(self, student: str) -> None:
        if self._journal.is_erased(student):
            raise Erased("This student was erased, and nothing more is kept about them.")


def _groups(students: Iterable[str]) -> Iterator[list[str]]:
    rest = iter(students)
    while group := list(islice(rest, LOADED_TOGETHER)):
        yield group


def _row(answer: Answer) -> Row:
    return Row(
        student=answer.student,
        correct=answer.correct,
        problem=answer.problem,
        skills=ids.skill_set([*answer.skills]) or None,
        answer=answer.id,
        time=(answer.time or datetime.now(UTC)).timestamp(),
        score=answer.score,
        assignment=answer.assignment,
        class_=answer.class_name,
        code=answer.code or None,
        compiled=answer.compiled,
        error=answer.error or None,
    )
