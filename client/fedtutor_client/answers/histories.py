"""Reads the journal: each student's history as of one position, and the changes since then."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from fedtutor_client.answers import merging
from fedtutor_client.answers.edit_log import Edit
from fedtutor_client.answers.export import Export
from fedtutor_client.answers.journal import Journal, Position
from fedtutor_client.answers.moodle_duplicates import route_of
from fedtutor_client.answers.people import StudentDirectory, student_names_by_id
from fedtutor_client.answers.question_edits import QuestionEdits
from fedtutor_client.answers.row_ids import with_ids
from fedtutor_client.answers.rows import AttemptRow, Entries, Question, RecordedAnswer
from fedtutor_client.data.table import LOCAL_PREFIX, SKILL_SEPARATOR, Attempts

BACKLOG_ANSWERS = 20_000


class JournalChanges(NamedTuple):
    """What has been added to the journal, up to `position`."""

    position: Position
    added: list[AttemptRow]
    """The answers that are certainly new, in the order of their arrival."""
    rewritten: set[str]
    """The students whose history cannot be updated by just appending `added` in time order.

    Either their ids were linked, or one of their answers was corrected or deleted, may also have
    come by another route, or arrived late while the export has no times.
    """
    users: set[str]
    """The students who have used a resource."""
    questions: Counter[Question]
    erasures: bool = False


class Histories:
    """Each student's answers, merged from the export and the journal.

    The journal is read on demand, and no copy of it is held.

    Args:
        journal: The journal to read, starting at its current position.
        attempts: The export. Erased students are taken out of it.
        site: The school's name, which the catalogue puts before the ids of its own quizzes.
        edits: The teachers' edits that are not undone. They are applied to the rows that `of`,
            `advance` and `backlog` return.

    Example:
        >>> if news := histories.advance():
        ...     print(len(news.added), "new answers")
    """

    def __init__(
        self, journal: Journal, attempts: Attempts, site: str, edits: Sequence[Edit] = ()
    ) -> None:
        self.edits = edits
        self.journal, self.site, self.position = journal, site, journal.position()
        self._exported = merging.without_students(attempts, journal.erased(attempts.ids("student")))
        self.people = self._people_at(self.position)
        self.export = self._export_of(self.people)
        self.questions = self.export.questions.copy()
        """The number of answers to each question, exported or recorded."""
        self.skills: set[str] = set()
        self.problems: set[str] = set()
        self.orphans: set[str] = set()
        """The skills and problems that this reader has found only erased students had."""
        self._latest: dict[str, float] = {}
        self._recount_questions()
        if self._exported is not attempts:
            self.orphans = self._names_in(Export(attempts).questions) - self.skill_and_problem_ids()

    def of(self, student: str) -> list[AttemptRow]:
        """Return the student's answers that count, in time order, with teachers' edits applied."""
        return self.export.edits.rows(merging.history(self.export, student, self.entries(student)))

    def entries(self, student: str) -> Entries:
        """Return the journal's entries under all of the student's ids.

        `student` must be the id of the student's record. Any other linked id gives no entries.
        """
        ids = self.people.links.ids(student)
        return self.people.entries(self.journal.of(ids * (ids[0] == student), self.position))

    def student_id_of_answer(self, student: str, answer: str) -> str:
        """Return the student's id under which the answer id was recorded, or else `student`."""
        ids = self.people.links.groups.get(student, ())
        return next(
            (id for id in ids if self.journal.has(AttemptRow(id, False, answer=answer))), student
        )

    def answers(self, student: str) -> list[merging.MergedAnswer]:
        """Return the student's answers, each with an id, including deleted ones.

        Unlike `of`, this does not apply teachers' edits.
        """
        entries = self.entries(student)
        exported = with_ids(self.export.rows(student), entries.revisions)
        return merging.merge(self.export, exported, entries)

    def advance(self) -> JournalChanges | None:
        """Move to the journal's current position. Returns the changes, or None if it has none."""
        start, end = self.position, self.journal.position()
        if start == end:
            return None
        entries, relinked = self.journal.between(start, end), set[str]()
        erasures = end.erased > start.erased
        if erasures:
            erased = self.journal.erased(self._exported.ids("student"))
            self._exported = merging.without_students(self._exported, erased)
        if erasures or end.rosters > start.rosters or not all(e.problem for e in entries.labels):
            relinked = self._relink_students(end, erasures)
        # The labels decide how the answers' problem ids are spelt.
        self.export.add_wordings(entries.labels)
        news = self._news(self.people.entries(entries), end)
        self.position = end
        self._add_question_counts(news.questions)
        if erasures:
            self._recount_questions()
        return news._replace(
            rewritten=news.rewritten | relinked, users=news.users | relinked, erasures=erasures
        )

    def backlog(self) -> Iterator[JournalChanges]:
        """Yield all that the journal held when this reader was created, some students at a time.

        Working in parts bounds the memory, and the time for which other threads wait.
        """
        ids = self.journal.students("answers", "revisions", "uses")
        students = sorted(set(map(self.people.links.student, ids)))
        parts = min(self.position.answers // BACKLOG_ANSWERS + 1, len(students))
        for part in range(parts):
            by_kind = zip(*map(self.entries, students[part::parts]), strict=True)
            entries = Entries._make([*chain.from_iterable(each)] for each in by_kind)
            yield self._news(entries, self.position, is_whole_history=True)

    def _news(
        self, entries: Entries, end: Position, *, is_whole_history: bool = False
    ) -> JournalChanges:
        """Summarise `entries`. `is_whole_history` means that their students have no others."""
        export = self.export
        added, rewritten = [], {revision.student for revision in entries.revisions}
        questions, routes = Counter[Question](), dict[str, object]()
        for each in entries.answers:
            row, late = export.to_export_row(each), not export.timed and self._is_late(each)
            questions[row.problem, row.skills] += 1
            if not (doubtful := export.may_have_copy(each)):
                added.append(row)
            if route := route_of(row):
                is_only_route = is_whole_history and routes.setdefault(row.student, route) == route
                doubtful = doubtful or not is_only_route or row.student in export.spans
            if late or doubtful:
                rewritten.add(row.student)
        users = {use.student for use in entries.uses}
        return JournalChanges(end, export.edits.rows(added), rewritten, users, questions)

    def _export_of(self, people: StudentDirectory) -> Export:
        return Export(people.table(self._exported), QuestionEdits(self.edits, people.links))

    def _people_at(self, position: Position) -> StudentDirectory:
        labels = self.journal.labels(position)
        return StudentDirectory(self.journal.rosters(), labels, student_names_by_id(self._exported))

    def _relink_students(self, end: Position, erasures: bool) -> set[str]:
        """Rebuild the id links. Returns the students whose records have gained or lost an id."""
        before, after = self.people, self._people_at(end)
        moved = before.ids_counted_differently(after)
        if erasures or not moved.isdisjoint(self._exported.ids("student")):
            export = self._export_of(after)
            export.add_wordings(self.journal.labels(end))
            self.export = export
        self.people = after
        self._latest.clear()
        return {people.links.student(id) for id in moved for people in (before, after)}

    def _recount_questions(self) -> None:
        before = self.skill_and_problem_ids()
        self.export.add_wordings(self.journal.labels(self.position))
        self.questions, self.skills, self.problems = Counter(), set(), set()
        self._add_question_counts(self.export.questions)
        for problem, skills, answers in self.journal.questions(self.position):
            self._add_question_counts({self.export.question(problem, skills): answers})
        self.orphans |= before - self.skill_and_problem_ids()

    def skill_and_problem_ids(self) -> set[str]:
        """Return the ids of the skills and problems in use, in each spelling a catalogue may
        have."""
        return self._names_in([*self.questions, *self.export.edits.tags.items()])

    def ids_used_only_by(self, student: str) -> set[str]:
        """Return the ids of the skills and problems that only this student has used."""
        rows = [
            *self.export.rows(student),
            *map(self.export.to_export_row, self.entries(student).answers),
        ]
        own = Counter((row.problem, row.skills) for row in rows)
        return self._names_in(own) - self._names_in(self.questions - own)

    def _add_question_counts(self, questions: dict[Question, int]) -> None:
        for (problem, tags), answers in questions.items():
            if (problem, tags) not in self.questions:
                self.skills.update(tags.split(SKILL_SEPARATOR) if tags else ())
                self.problems.update([problem] if problem else ())
            self.questions[problem, tags] += answers

    def _names_in(self, questions: Iterable[Question]) -> set[str]:
        names = set[str]()
        for problem, tags in questions:
            names.update(tags.split(SKILL_SEPARATOR) if tags else ())
            if problem:
                plain = problem.removeprefix(LOCAL_PREFIX)
                names.update([plain] if plain == problem else [plain, f"{self.site}/{plain}"])
        return names

    def _is_late(self, recorded: RecordedAnswer) -> bool:
        """Whether the answer is dated before another of the student's answers."""
        student, moment = recorded.row.student, recorded.time
        if (latest := self._latest.get(student)) is None:
            exported, _ = self.export.last_time_and_count(student)
            ids = self.people.links.ids(student)
            latest = max(
                exported, *(self.journal.latest_answer_time(id, self.position) for id in ids)
            )
        self._latest[student] = max(latest, moment)
        return moment < latest
