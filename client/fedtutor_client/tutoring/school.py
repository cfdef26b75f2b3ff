"""A school's model and records, asked about one student at a time. This is the Python API."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Self

from fedtutor_client.answers import intake
from fedtutor_client.answers.rows import Entries, Row, Use
from fedtutor_client.answers.types import Answer, Erased, Mark, Refused
from fedtutor_client.data.exports import partition
from fedtutor_client.data.options import ReadOptions
from fedtutor_client.data.parsing import ids
from fedtutor_client.data.parsing.sources import natural_order
from fedtutor_client.data.records import site_in
from fedtutor_client.data.table import SKILL_SEPARATOR, Attempts
from fedtutor_client.folder import CONFIG_FILE
from fedtutor_client.tutoring.attention import Attention, Names, attention
from fedtutor_client.tutoring.course import Course
from fedtutor_client.tutoring.gradebook import Gradebook
from fedtutor_client.tutoring.keeper import Keeper, groups
from fedtutor_client.tutoring.lists import Lists
from fedtutor_client.tutoring.prerequisites import Hypothesis
from fedtutor_client.tutoring.questions import QuestionReport, reports
from fedtutor_client.tutoring.seen import Seen
from fedtutor_client.tutoring.survey import Survey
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
        self.keeper = Keeper(model, attempts, lists or Lists(), folder=folder, site=self.name)
        self.seen = Seen(self.keeper.journal)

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
            curriculum: A TOML file of skills, prerequisites and problems.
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
        self.keeper.close()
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
        return self.keeper.write(lambda histories: intake.answers(histories, answers))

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
        student = ids.student(student)
        with self.keeper.reading() as book:
            use = Use(student, resource, book.pupil(student).progress.answers)
            if resource not in book.library:
                raise Refused(f"The school lists no resource '{resource}'.")
        self.keeper.write(lambda _: Entries(uses=[use]))

    def erase(self, student: str) -> bool:
        """Forget the student for good, in later exports too. The export's file is not changed.

        Returns False if the school has nothing under this id, which may then be misspelt. Raises
        `ErasureUnfinished` if a file could not be cleaned yet.
        """
        self.seen.forget(ids.student(student))
        return self.keeper.erase(ids.student(student))

    def mastery(self, student: str) -> list[Mastery]:
        """The student's chance and level on every skill."""
        with self.keeper.reading() as book:
            standing = book.standing(ids.student(student))
            return list(map(standing.mastery, book.course.skills))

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
        with self.keeper.reading() as book:
            moment = time.timestamp() if time else None
            return book.problem_chances(
                ids.student(student), problems or book.course.problems, moment, tags
            )

    def recommend(self, student: str, count: int = STEPS) -> list[Step]:
        """Up to `count` next steps for the student, the best first."""
        student = ids.student(student)
        with self.keeper.reading() as book:
            pupil, ranked = book.pupil(student), book.library.ranked
            return [
                replace(step, resources=ranked(step.skill, pupil.progress, pupil.trials))
                for step in book.standing(student).steps(count)
            ]

    def overview(self, student: str) -> tuple[list[Mastery], list[Alert]]:
        """The skills that the student has practised, in the order they began, and their alerts."""
        student = ids.student(student)
        with self.keeper.reading() as book:
            standing, practised = book.standing(student), book.pupil(student).progress.skills
            return list(map(standing.mastery, practised)), standing.alerts()

    def alerts(self, student: str) -> list[Alert]:
        """Where the student is stuck, the recent ones first."""
        with self.keeper.reading() as book:
            return book.standing(ids.student(student)).alerts()

    def attention(self, classes: Mapping[str, Sequence[str]] | None = None) -> list[Attention]:
        """Each student of each class, the highest risk first. Those to talk to are `listed`.

        `classes` gives the students of each by its name, and is by default all of the school's.

        Example:
            >>> [each.student for each in school.attention() if each.listed]  # doctest: +SKIP
        """
        classes = self.classes() if classes is None else classes
        survey, course = self.survey(), self.course
        seen = {name: self.seen.among(students, name) for name, students in classes.items()}
        found = [
            replace(each, seen=when) if (when := seen[each.classroom].get(each.student)) else each
            for each in attention(survey, classes, Names(course.name, course.problem_name))
        ]
        return sorted(found, key=lambda each: -each.risk)

    def questions(self, students: Iterable[str] | None = None) -> list[QuestionReport]:
        """How each question is doing among `students`, or else the whole school."""
        work = (survey := self.survey()).work
        chosen = work.efforts if students is None else work.among(work.efforts, students)
        return list(reports(survey, chosen, self.course.problem_name).values())

    def survey(self) -> Survey:
        """How easy each question is, brought up to date. No reader waits while that is done."""
        self.keeper.settled()
        with self.keeper.reading() as book:
            due = (estimates := book.estimates).due()
        survey = due[0]() if due else None
        with self.keeper.reading() as book:
            if survey and due:
                estimates.adopt(survey, due[1])
            return book.survey

    def hypotheses(self) -> list[Hypothesis]:
        """Inferred prerequisites, the strongest first. None where the curriculum states some."""
        with self.keeper.reading() as book:
            return book.course.hypotheses

    def answers(self, student: str) -> list[PastAnswer]:
        """The student's answers that count, in time order."""
        if self.is_erased(student):
            raise Erased
        with self.keeper.reading() as book:
            merged = book.histories.answers(ids.student(student))
        return [PastAnswer.of(each.row) for each in merged if not each.deleted]

    def history(self, student: str) -> list[Row]:
        """The same answers as whole rows of the table of attempts."""
        with self.keeper.reading() as book:
            return book.histories.of(ids.student(student))

    def students(self) -> dict[str, frozenset[str]]:
        """Every student, with the classes that they are in now."""
        self.keeper.settled()
        with self.keeper.reading() as book:
            return book.register.classes()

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
        student = ids.student(student)
        with self.keeper.reading() as book:
            book.settle(student)
            return book.register.classes_of(student)

    def each(self, students: Iterable[str]) -> Iterator[str]:
        """The same students, loaded in groups on the way, which is faster than one by one.

        Their estimates are first brought up to date with all that their classmates have answered.

        Example:
            >>> [school.alerts(s) for s in school.each(school.students())]  # doctest: +SKIP
        """
        self.survey()
        for group in groups(students):
            with self.keeper.reading() as book:
                book.prepare(list(map(ids.student, group)))
            yield from group

    def is_erased(self, student: str) -> bool:
        return self.keeper.journal.is_erased(ids.student(student))

    def pseudonym(self, student: str, purpose: str) -> str:
        """A stand-in for the student's id, another for each short word in `purpose`. Nobody can
        match it to the id without the site's folder."""
        return self.keeper.journal.pseudonym(student, purpose)

    def model_in_use(self) -> ModelInfo:
        """The run, settings and catalogue of the model behind every chance."""
        if (info := self.book.model) is None:
            raise NoModelYet
        return info

    def take_up(self, model: ModelFile | None, attempts: Attempts | None, lists: Lists) -> None:
        """Move to a new model, export or lists. The old ones answer until all is loaded anew."""
        self.keeper.take_up(model, attempts, lists)

    @property
    def course(self) -> Course:
        return self.book.course

    @property
    def book(self) -> Gradebook:
        return self.keeper.book

    def _revise(self, student: str, answer: str, mark: Mark | None) -> None:
        if self.is_erased(student):
            raise Erased
        student, answer = ids.student(student), ids.as_read(answer)
        self.keeper.write(lambda histories: intake.revision(histories, student, answer, mark))
