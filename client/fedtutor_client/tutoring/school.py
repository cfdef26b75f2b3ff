"""The Python API of a school: record answers, and ask for mastery, advice and reports."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Self

from fedtutor_client.answers import intake
from fedtutor_client.answers.class_ids import other_records_of_student
from fedtutor_client.answers.erasure import ErasureUnfinished
from fedtutor_client.answers.rows import AttemptRow, Entries, FirstResourceUse
from fedtutor_client.answers.types import Answer, Erased, Mark, Refused
from fedtutor_client.answers.uncounted import Uncounted, uncounted
from fedtutor_client.data.exports import partition
from fedtutor_client.data.options import ReadOptions
from fedtutor_client.data.parsing import ids
from fedtutor_client.data.parsing.sources import natural_order
from fedtutor_client.data.records import infer_site_name
from fedtutor_client.data.table import SKILL_SEPARATOR, Attempts
from fedtutor_client.folder import CONFIG_FILE
from fedtutor_client.tutoring.answer_table import AnswerTable
from fedtutor_client.tutoring.classes.attention import Attention, rank_for_attention
from fedtutor_client.tutoring.classes.seen import SeenStudents
from fedtutor_client.tutoring.course.lists import SchoolLists
from fedtutor_client.tutoring.course.prerequisites import Hypothesis
from fedtutor_client.tutoring.course.skills import Course
from fedtutor_client.tutoring.questions.other_schools import OtherSchoolComparisons, OtherSchools
from fedtutor_client.tutoring.questions.quizzes import QuizReport, quiz_reports
from fedtutor_client.tutoring.questions.short_quiz import (
    DEFAULT_QUIZ_LENGTH,
    QuizQuestion,
    short_quiz,
)
from fedtutor_client.tutoring.questions.statistics import QuestionReport, question_reports
from fedtutor_client.tutoring.snapshot import Snapshot
from fedtutor_client.tutoring.store import Store
from fedtutor_client.tutoring.students.chances import problem_chances
from fedtutor_client.tutoring.students.next_problems import (
    NextProblem,
    Purpose,
    choose_check_problems,
    choose_practice_problems,
)
from fedtutor_client.tutoring.students.steps import Advice
from fedtutor_client.tutoring.students.student import StudentEstimates
from fedtutor_client.tutoring.types import (
    Alert,
    Mastery,
    NoModelYet,
    PastAnswer,
    ProblemChance,
    Step,
)
from fedtutor_common.protocol.modelfile import ModelFile, ModelInfo

DEFAULT_RECOMMENDATION_COUNT = 3
"""The default number of steps or problems to recommend."""
NO_CLASS = ""


class School(AbstractContextManager["School"]):
    """Records answers, and reports what they show. Methods may be called from several threads.

    Any student id is accepted. A student without answers gets the predictions for a new student.
    Asking about an erased student raises `Erased`.

    Args:
        model: The trained model. Without one, all results come from the school's own answers.
        attempts: The school's export.
        lists: The school's curriculum, resources and roster.
        folder: The site's folder. Recorded answers are kept there for the next training run, and
            answers that other processes record there are used too. Without a folder, everything is
            kept in memory only.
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
        lists: SchoolLists | None = None,
        *,
        folder: Path | None = None,
        name: str = "",
    ) -> None:
        self.name = name or (model and model.info.site) or ""
        self.store = Store(model, attempts, lists or SchoolLists(), folder=folder, site=self.name)
        self.seen = SeenStudents(self.store.journal)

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
            model: A model file, or None. If the file is in a site's folder, the answers and
                erasures recorded in that folder are used too.
            export: A file, folder or zip of the school's answers.
            curriculum: A TOML file of skills, prerequisites and questions, or a question bank in a
                spreadsheet or in Moodle XML.
            resources: A table with the columns `skill`, `title` and `url`.
            roster: A table with the columns `student_id`, `name` and `class`.
            options: How to read the export, where that cannot be detected.
        """
        stored = ModelFile.load(Path(model)) if model else None
        sites = partition.into_sites([export], options=options)[0] if export else {}
        name, attempts = next(iter(sites.items()), ("", None))
        near = Path(model).absolute().parents[:2] if model and stored and stored.info.site else ()
        folder = next((place for place in near if (place / CONFIG_FILE).exists()), None)
        encoding = options.encoding if options else None
        lists = SchoolLists.read(
            attempts, curriculum=curriculum, resources=resources, roster=roster, encoding=encoding
        )
        if stored:
            guess = infer_site_name(stored.info.catalogue, attempts, name) if attempts else ""
            name = stored.info.site or guess
        return cls(stored, attempts, lists, folder=folder, name=name)

    def close(self) -> None:
        self.store.close()
        self.seen.close()

    def __exit__(self, *_: object) -> None:
        self.close()

    def record(self, answer: Answer) -> bool:
        """Store `answer` before returning. Returns False if it was already stored."""
        return self.record_all([answer])[0]

    def record_all(self, answers: Iterable[Answer]) -> list[bool]:
        """Store all of `answers` or none. They may be in any order. Returns whether each is new.

        Raises `Refused`, whose `index` is the position of the answer at fault.
        """
        return self.store.write(lambda histories: intake.answer_entries(histories, answers))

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
        """Record that the student used the resource with this id. Their next answers on its skill
        decide whether it helped."""
        known = self._student(student)
        use = FirstResourceUse(known.id, resource, len(known.answers))
        if resource not in known.snapshot.library:
            raise Refused(f"The school lists no resource '{resource}'.")
        self.store.write(lambda _: Entries(uses=[use]))

    def erase(self, student: str) -> bool:
        """Forget the student for good, in later exports too. The export's file is not changed.

        Returns False if the school has nothing under this id, which may then be misspelt. Raises
        `ErasureUnfinished` if a file could not be cleaned yet.
        """
        known, unfinished = False, None
        for record in self.record_ids_of_same_person(student):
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

    def record_ids_of_same_person(self, student: str) -> list[str]:
        """Return this id, and then the ids of other records that teachers' files made for the same
        person."""
        student, snapshot = ids.normalise_student_id(student), self.snapshot
        links, edits = self.store.histories.people.links, self.store.edit_log.edits()
        if not edits:
            return [student]
        everyone = {id for each in snapshot.membership.classes for id in links.ids(each)}
        # Students who are only in a file that was removed are in no class.
        names = {id: name for e in edits for id, name in e.students.items()}
        names |= {id: snapshot.name_of(links.student(id)) or "" for id in everyone}
        from_files = {id for each in edits for id in each.joined}
        return [student, *other_records_of_student(student, links.ids(student), names, from_files)]

    def mastery(self, student: str) -> list[Mastery]:
        """Return the student's chance and level on every skill."""
        return self._student(student).masteries()

    def problem_chances(
        self,
        student: str,
        problems: Sequence[str] = (),
        *,
        time: datetime | None = None,
        skills: Sequence[str] = (),
    ) -> list[ProblemChance]:
        """Return the student's chance of a right answer to each problem.

        Args:
            student: The student's id.
            problems: The problems' ids. By default, all known problems.
            time: When the student would answer. By default, straight after their last answer.
            skills: The skills of every one of `problems`. Give them for a problem that the school
                has no answers to yet.
        """
        tags = SKILL_SEPARATOR.join([skills] if isinstance(skills, str) else skills) or None
        problems = [problems] if isinstance(problems, str) else problems
        snapshot, model = self.store.snapshot_and_model()
        chosen, moment = problems or [*snapshot.course.problem_numbers], time and time.timestamp()
        known = self._student(student, snapshot)
        return problem_chances(known, model, chosen, moment or math.nan, tags)

    def recommend(self, student: str, count: int = DEFAULT_RECOMMENDATION_COUNT) -> list[Step]:
        """Return up to `count` next steps for the student, the best first."""
        return Advice(self._student(student)).steps(count)

    def next_problems(
        self,
        student: str,
        count: int = DEFAULT_RECOMMENDATION_COUNT,
        skills: Sequence[str] = (),
        *,
        purpose: Purpose = "practice",
        among: Sequence[str] = (),
    ) -> list[NextProblem]:
        """Return up to `count` problems to show next, the best first.

        Args:
            student: The student's id.
            count: The largest number of problems to return.
            skills: Skill ids or names. The default is the recommended skills for practice, and all
                skills for a check.
            purpose: "practice" gives problems of a suitable difficulty. "check" gives the most
                informative problems, and says when enough is known.
            among: The problems to choose from. By default, all that the school knows.
        """
        if (
            choose := {"practice": choose_practice_problems, "check": choose_check_problems}.get(
                purpose
            )
        ) is None:
            raise Refused("The purpose is either practice or check.")
        skills, among = ([each] if isinstance(each, str) else [*each] for each in (skills, among))
        return choose(self._student(student), count, skills, among)

    def short_quiz(
        self, students: Iterable[str], skills: Sequence[str] = (), count: int = DEFAULT_QUIZ_LENGTH
    ) -> list[QuizQuestion]:
        """Return up to `count` questions that would tell most about `students`, the easiest first.

        The questions are spread evenly over `skills`, which are ids or names. The default is all
        skills.
        """
        return short_quiz(self.snapshot, sorted({*students}), skills, count)

    def overview(self, student: str) -> tuple[list[Mastery], list[Alert]]:
        """Return the student's mastery of each practised skill, in the order that they began them,
        and their alerts."""
        known = self._student(student)
        return list(known.practised.values()), Advice(known).alerts()

    def alerts(self, student: str) -> list[Alert]:
        """Return alerts on where the student is stuck, the recent ones first."""
        return Advice(self._student(student)).alerts()

    def attention(self, classes: Mapping[str, Sequence[str]] | None = None) -> list[Attention]:
        """Return an entry for each student of each class, the highest risk first.

        `listed` is true for the students whom a teacher should talk to.

        Args:
            classes: The students of each class, by its name. By default, all the school's classes.

        Example:
            >>> [each.student for each in school.attention() if each.listed]  # doctest: +SKIP
        """
        classes = self.classes() if classes is None else classes
        seen = {name: self.seen.among(students, name) for name, students in classes.items()}
        found = [
            replace(each, seen=when) if (when := seen[each.classroom].get(each.student)) else each
            for each in rank_for_attention(self.snapshot, classes)
        ]
        return sorted(found, key=lambda each: -each.risk)

    def questions(self, students: Iterable[str] | None = None) -> list[QuestionReport]:
        """Return each question's statistics among `students`, or by default the whole school."""
        return list(question_reports(*self._answers_of(students)).values())

    def quizzes(self, students: Iterable[str] | None = None) -> list[QuizReport]:
        """Return each quiz's results and reliability among `students`, or by default the whole
        school."""
        return list(quiz_reports(*self._answers_of(students)).values())

    def other_schools(self, students: Iterable[str] | None = None) -> dict[str, OtherSchools]:
        """Compare `students`, or by default the whole school, with similar students at other
        schools. The result is by skill."""
        return OtherSchoolComparisons(*self._answers_of(students)).skills

    def hypotheses(self) -> list[Hypothesis]:
        """Return inferred prerequisites, the strongest first. Empty if the curriculum has any."""
        return self.snapshot.hypotheses

    def answers(self, student: str) -> list[PastAnswer]:
        """Return the student's answers that count, in time order."""
        if self.is_erased(student):
            raise Erased
        merged = self.store.histories.answers(self.record_id(student))
        rows = self.store.histories.export.edits.rows(e.row for e in merged if not e.deleted)
        return list(map(PastAnswer.of, rows))

    def history(self, student: str) -> list[AttemptRow]:
        """Return the same answers as `answers`, as whole rows of the table of attempts."""
        return self.store.histories.of(self.record_id(student))

    def students(self) -> dict[str, frozenset[str]]:
        """Return every student's id, with the classes that they are in now."""
        return dict(self.snapshot.membership.classes)

    def classes(self) -> dict[str, list[str]]:
        """Return the students of each class. Students in no class come last, under `NO_CLASS`."""
        classes = defaultdict(list)
        for student, own in self.students().items():
            for name in own or [NO_CLASS]:
                classes[name].append(student)
        order = sorted(classes, key=lambda name: (name == NO_CLASS, natural_order(name)))
        return {name: classes[name] for name in order}

    def classes_of(self, student: str) -> frozenset[str]:
        """Return the student's current classes: those on the roster, or else their latest."""
        return self.snapshot.membership.classes_of(self.record_id(student))

    def each(self, students: Iterable[str]) -> Iterator[str]:
        """Iterate over `students` unchanged. Asking about them one by one is just as fast."""
        return iter(students)

    def record_id(self, student: str) -> str:
        """Return the id under which the student's record is kept, given any of their ids."""
        return self.store.histories.people.links.student(ids.normalise_student_id(student))

    def uncounted(self, students: Iterable[str]) -> Uncounted:
        """Return a summary of the data that arrived for these students and is not counted."""
        return uncounted(self.store.journal, self.store.histories.people, set(students))

    def is_erased(self, student: str) -> bool:
        return self.store.journal.is_erased(ids.normalise_student_id(student))

    def pseudonym(self, student: str, purpose: str) -> str:
        """Return a pseudonym for the student's id. Nobody can match the two without the site's
        folder. `purpose` is a short word, and each purpose gives a different pseudonym."""
        return self.store.journal.pseudonym(student, purpose)

    def model_in_use(self) -> ModelInfo:
        """Return the run, settings and catalogue of the model in use, or raise `NoModelYet`."""
        if (info := self.snapshot.setting.model) is None:
            raise NoModelYet
        return info

    def reload_with(
        self, model: ModelFile | None, attempts: Attempts | None, lists: SchoolLists
    ) -> None:
        """Switch to a new model, export or lists. The old ones are used until loading finishes."""
        self.store.reload_with(model, attempts, lists)

    @property
    def course(self) -> Course:
        return self.snapshot.course

    @property
    def snapshot(self) -> Snapshot:
        return self.store.snapshot

    def _student(self, student: str, snapshot: Snapshot | None = None) -> StudentEstimates:
        student, snapshot = self.record_id(student), snapshot or self.snapshot
        if student not in snapshot.tables and self.is_erased(student):
            raise Erased
        return StudentEstimates(snapshot, student)

    def _answers_of(self, students: Iterable[str] | None) -> tuple[Snapshot, AnswerTable]:
        snapshot = self.snapshot
        table = (
            snapshot.all_answers
            if students is None
            else snapshot.answers_of_students(sorted({*students}))
        )
        return snapshot, table

    def _revise(self, student: str, answer: str, mark: Mark | None) -> None:
        if self.is_erased(student):
            raise Erased
        student, answer = ids.normalise_student_id(student), ids.normalise_id(answer)
        self.store.write(
            lambda histories: intake.revision_entries(histories, student, answer, mark)
        )
