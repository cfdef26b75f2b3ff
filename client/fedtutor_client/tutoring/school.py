"""A school's model and records, asked about one student at a time. This is the Python API."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Self

from fedtutor_client.answers import intake
from fedtutor_client.answers.class_ids import same_person
from fedtutor_client.answers.erasure import ErasureUnfinished
from fedtutor_client.answers.rows import Entries, Row, Use
from fedtutor_client.answers.types import Answer, Erased, Mark, Refused
from fedtutor_client.answers.uncounted import Uncounted, uncounted
from fedtutor_client.data.exports import partition
from fedtutor_client.data.options import ReadOptions
from fedtutor_client.data.parsing import ids
from fedtutor_client.data.parsing.sources import natural_order
from fedtutor_client.data.records import site_in
from fedtutor_client.data.table import SKILL_SEPARATOR, Attempts
from fedtutor_client.folder import CONFIG_FILE
from fedtutor_client.tutoring.answer_table import AnswerTable
from fedtutor_client.tutoring.classes.attention import Attention, attention
from fedtutor_client.tutoring.classes.seen import Seen
from fedtutor_client.tutoring.course.lists import Lists
from fedtutor_client.tutoring.course.prerequisites import Hypothesis
from fedtutor_client.tutoring.course.skills import Course
from fedtutor_client.tutoring.questions.other_schools import Comparisons, OtherSchools
from fedtutor_client.tutoring.questions.quizzes import QuizReport, quiz_reports
from fedtutor_client.tutoring.questions.short_quiz import LENGTH, QuizQuestion, short_quiz
from fedtutor_client.tutoring.questions.statistics import QuestionReport, reports
from fedtutor_client.tutoring.snapshot import Snapshot
from fedtutor_client.tutoring.store import Store
from fedtutor_client.tutoring.students.chances import problem_chances
from fedtutor_client.tutoring.students.next_problems import (
    NextProblem,
    Purpose,
    for_a_check,
    for_practice,
)
from fedtutor_client.tutoring.students.steps import Advice
from fedtutor_client.tutoring.students.student import Student
from fedtutor_client.tutoring.types import (
    Alert,
    Mastery,
    NoModelYet,
    PastAnswer,
    ProblemChance,
    Step,
)
from fedtutor_common.protocol.modelfile import ModelFile, ModelInfo

STEPS = 3
NO_CLASS = ""


class School(AbstractContextManager["School"]):
    """Records answers, and says what they show. Methods may be called from several threads.

    Any student may be asked about: one without answers gets the predictions for a new one. One who
    was erased raises `Erased`.

    Args:
        model: The trained model. Without one, everything rests on the school's own answers.
        attempts: The school's export.
        lists: Its curriculum, resources and roster.
        folder: The site's folder. What is recorded is kept there for the next training run, and
            what other processes record there counts here. Without it, nothing outlasts this object.
        name: The school's name in the federation.

    Example:
        >>> with School.open("model.safetensors", "export.csv") as school:  # doctest: +SKIP
        ...     school.record(Answer(id="e-1", student="4711", problem="area-03", correct=False))
        ...     print(school.recommend("4711")[0].reason)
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
        self.store = Store(model, attempts, lists or Lists(), folder=folder, site=self.name)
        self.seen = Seen(self.store.journal)

    @classmethod
    def open(
        cls,
        model: Path | str | None,
        export: Path | str | None = None,
        *,
        curriculum: Path | str | None = None,
        resources: Path | str | None = None,
        roster: Path | str | None = None,
        options: ReadOptions | None = None,
    ) -> Self:
        """Open a school from its files.

        Args:
            model: A model file, or None. One in a site's folder brings its recorded answers and
                erasures.
            export: A file, folder or zip of the school's answers.
            curriculum: A TOML file of skills, prerequisites and questions, or a question bank
                in a spreadsheet or in Moodle XML.
            resources: A table with the columns `skill`, `title` and `url`.
            roster: A table with the columns `student_id`, `name` and `class`.
            options: How to read the export, where it cannot say.
        """
        stored = ModelFile.load(Path(model)) if model else None
        sites = partition.into_sites([export], options=options)[0] if export else {}
        name, attempts = next(iter(sites.items()), ("", None))
        near = Path(model).absolute().parents[:2] if model and stored and stored.info.site else ()
        folder = next((place for place in near if (place / CONFIG_FILE).exists()), None)
        encoding = options.encoding if options else None
        lists = Lists.read(
            attempts, curriculum=curriculum, resources=resources, roster=roster, encoding=encoding
        )
        if stored:
            guess = site_in(stored.info.catalogue, attempts, name) if attempts else ""
            name = stored.info.site or guess
        return cls(stored, attempts, lists, folder=folder, name=name)

    def close(self) -> None:
        self.store.close()
        self.seen.close()

    def __exit__(self, *_: object) -> None:
        self.close()

    def record(self, answer: Answer) -> bool:
        """Store `answer`, and only then return. False if it was there already."""
        return self.record_all([answer])[0]

    def record_all(self, answers: Iterable[Answer]) -> list[bool]:
        """Store all of `answers` or none, in any order. Says of each whether it is new.

        Raises `Refused`, whose `index` is the place of the answer at fault.
        """
        return self.store.write(lambda histories: intake.answers(histories, answers))

    def correct_answer(
        self, student: str, answer: str, *, correct: bool | None = None, score: float | None = None
    ) -> None:
        """Give a new mark to the student's answer with the id `answer`, recorded or exported.

        Example:
            >>> school.correct_answer("4711", "e-1", score=1.0)  # doctest: +SKIP
        """
        self._revise(student, answer, Mark.checked({"correct": correct, "score": score}, "Mark"))

    def delete_answer(self, student: str, answer: str) -> None:
        """Stop the student's answer with the id `answer` from counting, in later exports too."""
        self._revise(student, answer, None)

    def record_use(self, student: str, resource: str) -> None:
        """The student has used the resource with this id. Their next answers judge it."""
        known = self._student(student)
        use = Use(known.id, resource, len(known.answers))
        if resource not in known.snapshot.library:
            raise Refused(f"The school lists no resource '{resource}'.")
        self.store.write(lambda _: Entries(uses=[use]))

    def erase(self, student: str) -> bool:
        """Forget the student for good, in later exports too. The export's file is not changed.

        Returns False if the school has nothing under this id, which may then be misspelt. Raises
        `ErasureUnfinished` if a file could not be cleaned yet.
        """
        known, unfinished = False, None
        for record in self.records_of(student):
            for id in self.store.histories.people.links.ids(record):
                self.seen.forget(id)
            try:
                known |= self.store.erase(record)
            except ErasureUnfinished as error:
                known, unfinished = known or error.known, error
        if unfinished:
            unfinished.known = known
            raise unfinished
        return known

    def records_of(self, student: str) -> list[str]:
        """The id itself, and then any other records that teachers' files gave the same person."""
        student, snapshot = ids.student(student), self.snapshot
        links, edits = self.store.histories.people.links, self.store.edit_log.edits()
        if not edits:
            return [student]
        everyone = {id for each in snapshot.membership.classes for id in links.ids(each)}
        # Those who are only in a file that was removed are in no class.
        names = {id: name for e in edits for id, name in e.students.items()}
        names |= {id: snapshot.name_of(links.student(id)) or "" for id in everyone}
        from_files = {id for each in edits for id in each.joined}
        return [student, *same_person(student, links.ids(student), names, from_files)]

    def mastery(self, student: str) -> list[Mastery]:
        """The student's chance and level on every skill."""
        return self._student(student).masteries()

    def problem_chances(
        self,
        student: str,
        problems: Sequence[str] = (),
        *,
        time: datetime | None = None,
        skills: Sequence[str] = (),
    ) -> list[ProblemChance]:
        """The student's chance on each of `problems`, or else on all that are known.

        `time` is when they would answer. By default, that is straight after their last answer.
        `skills` are those of each of `problems`, for one that the school has no answers to yet.
        """
        tags = SKILL_SEPARATOR.join([skills] if isinstance(skills, str) else skills) or None
        problems = [problems] if isinstance(problems, str) else problems
        snapshot, model = self.store.with_model()
        chosen, moment = problems or [*snapshot.course.problem_numbers], time and time.timestamp()
        known = self._student(student, snapshot)
        return problem_chances(known, model, chosen, moment or math.nan, tags)

    def recommend(self, student: str, count: int = STEPS) -> list[Step]:
        """Up to `count` next steps for the student, the best first."""
        return Advice(self._student(student)).steps(count)

    def next_problems(
        self,
        student: str,
        count: int = STEPS,
        skills: Sequence[str] = (),
        *,
        purpose: Purpose = "practice",
        among: Sequence[str] = (),
    ) -> list[NextProblem]:
        """Up to `count` problems to show next, the best first.

        Args:
            student: Their id.
            count: At most so many are given.
            skills: Ids or names. By default, the recommended ones, or in a check all.
            purpose: "practice" gives problems of a fitting difficulty. "check" gives those that
                would tell most, and says when enough is known.
            among: The problems to choose from. By default, all that the school knows.
        """
        if (choose := {"practice": for_practice, "check": for_a_check}.get(purpose)) is None:
            raise Refused("The purpose is either practice or check.")
        skills, among = ([each] if isinstance(each, str) else [*each] for each in (skills, among))
        return choose(self._student(student), count, skills, among)

    def short_quiz(
        self, students: Iterable[str], skills: Sequence[str] = (), count: int = LENGTH
    ) -> list[QuizQuestion]:
        """Up to `count` questions that would tell most about `students`, the easiest first.

        They are spread evenly over `skills`, which are ids or names, and by default all.
        """
        return short_quiz(self.snapshot, sorted({*students}), skills, count)

    def overview(self, student: str) -> tuple[list[Mastery], list[Alert]]:
        """The skills that the student has practised, in the order they began, and their alerts."""
        known = self._student(student)
        return list(known.practised.values()), Advice(known).alerts()

    def alerts(self, student: str) -> list[Alert]:
        """Where the student is stuck, the recent ones first."""
        return Advice(self._student(student)).alerts()

    def attention(self, classes: Mapping[str, Sequence[str]] | None = None) -> list[Attention]:
        """Each student of each class, the highest risk first. Those to talk to are `listed`.

        `classes` gives the students of each by its name, and is by default all of the school's.

        Example:
            >>> [each.student for each in school.attention() if each.listed]  # doctest: +SKIP
        """
        classes = self.classes() if classes is None else classes
        seen = {name: self.seen.among(students, name) for name, students in classes.items()}
        found = [
            replace(each, seen=when) if (when := seen[each.classroom].get(each.student)) else each
            for each in attention(self.snapshot, classes)
        ]
        return sorted(found, key=lambda each: -each.risk)

    def questions(self, students: Iterable[str] | None = None) -> list[QuestionReport]:
        """How each question is doing among `students`, or else the whole school."""
        return list(reports(*self._answers_of(students)).values())

    def quizzes(self, students: Iterable[str] | None = None) -> list[QuizReport]:
        """How each quiz went among `students`, or else the whole school, and how reliable it is."""
        return list(quiz_reports(*self._answers_of(students)).values())

    def other_schools(self, students: Iterable[str] | None = None) -> dict[str, OtherSchools]:
        """By skill, how `students` or the whole school did beside students like them elsewhere."""
        return Comparisons(*self._answers_of(students)).skills

    def hypotheses(self) -> list[Hypothesis]:
        """Inferred prerequisites, the strongest first. None where the curriculum states some."""
        return self.snapshot.hypotheses

    def answers(self, student: str) -> list[PastAnswer]:
        """The student's answers that count, in time order."""
        if self.is_erased(student):
            raise Erased
        merged = self.store.histories.answers(self.record_id(student))
        rows = self.store.histories.export.edits.rows(e.row for e in merged if not e.deleted)
        return list(map(PastAnswer.of, rows))

    def history(self, student: str) -> list[Row]:
        """The same answers as whole rows of the table of attempts."""
        return self.store.histories.of(self.record_id(student))

    def students(self) -> dict[str, frozenset[str]]:
        """Every student, with the classes that they are in now."""
        return dict(self.snapshot.membership.classes)

    def classes(self) -> dict[str, list[str]]:
        """The students of each class. Those who have none come last, under `NO_CLASS`."""
        classes = defaultdict(list)
        for student, own in self.students().items():
            for name in own or [NO_CLASS]:
                classes[name].append(student)
        order = sorted(classes, key=lambda name: (name == NO_CLASS, natural_order(name)))
        return {name: classes[name] for name in order}

    def classes_of(self, student: str) -> frozenset[str]:
        """The classes that the student is in now: the roster's, or else their latest."""
        return self.snapshot.membership.classes_of(self.record_id(student))

    def each(self, students: Iterable[str]) -> Iterator[str]:
        """The same students. Asking about them one by one is just as fast."""
        return iter(students)

    def record_id(self, student: str) -> str:
        """The id that the student's record goes by, given any of their ids."""
        return self.store.histories.people.links.student(ids.student(student))

    def uncounted(self, students: Iterable[str]) -> Uncounted:
        """What has arrived for these students, and does not count."""
        return uncounted(self.store.journal, self.store.histories.people, set(students))

    def is_erased(self, student: str) -> bool:
        return self.store.journal.is_erased(ids.student(student))

    def pseudonym(self, student: str, purpose: str) -> str:
        """A stand-in for the student's id, another for each short word in `purpose`. Nobody can
        match it to the id without the site's folder."""
        return self.store.journal.pseudonym(student, purpose)

    def model_in_use(self) -> ModelInfo:
        """The run, settings and catalogue of the model behind every chance."""
        if (info := self.snapshot.setting.model) is None:
            raise NoModelYet
        return info

    def take_up(self, model: ModelFile | None, attempts: Attempts | None, lists: Lists) -> None:
        """Move to a new model, export or lists. The old ones answer until all is loaded anew."""
        self.store.take_up(model, attempts, lists)

    @property
    def course(self) -> Course:
        return self.snapshot.course

    @property
    def snapshot(self) -> Snapshot:
        return self.store.snapshot

    def _student(self, student: str, snapshot: Snapshot | None = None) -> Student:
        student, snapshot = self.record_id(student), snapshot or self.snapshot
        if student not in snapshot.tables and self.is_erased(student):
            raise Erased
        return Student(snapshot, student)

    def _answers_of(self, students: Iterable[str] | None) -> tuple[Snapshot, AnswerTable]:
        snapshot = self.snapshot
        table = snapshot.everyone if students is None else snapshot.table_of(sorted({*students}))
        return snapshot, table

    def _revise(self, student: str, answer: str, mark: Mark | None) -> None:
        if self.is_erased(student):
            raise Erased
        student, answer = ids.student(student), ids.as_read(answer)
        self.store.write(lambda histories: intake.revision(histories, student, answer, mark))
