"""A reader of the journal: every student's history as of one position, and the news since."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from fedtutor_client.answers import merging
from fedtutor_client.answers.edit_log import Edit
from fedtutor_client.answers.export import Export
from fedtutor_client.answers.journal import Journal, Position
from fedtutor_client.answers.people import People, students_in
from fedtutor_client.answers.question_edits import QuestionEdits
from fedtutor_client.answers.routes import route_of
from fedtutor_client.answers.row_ids import with_ids
from fedtutor_client.answers.rows import Entries, Question, Recorded, Row
from fedtutor_client.data.table import LOCAL_PREFIX, SKILL_SEPARATOR, Attempts

BACKLOG_ANSWERS = 20_000


class News(NamedTuple):
    """What the journal has gained, up to `position`."""

    position: Position
    added: list[Row]
    """The answers that are certainly new, in the order of their arrival."""
    rewritten: set[str]
    """The students whose history is not just the old one and `added`, in time order. One of their
    answers was corrected or deleted, may have come by another route too, or came late to an export
    without times. Or their ids were linked."""
    users: set[str]
    """The students who have used a resource."""
    questions: Counter[Question]
    erasures: bool = False


class Histories:
    """The export and the journal as one. It reads the journal on demand and holds no copy of it.

    Args:
        journal: What to follow, from where it stands now.
        attempts: The export. Erased students are taken out of it.
        site: The school's name, which the catalogue puts before the ids of its own quizzes.
        edits: The teachers', of those in force. `of` and the news have them applied.

    Example:
        >>> if news := histories.advance():
        ...     print(len(news.added), "new answers")
    """

    def __init__(
        self, journal: Journal, attempts: Attempts, site: str, edits: Sequence[Edit] = ()
    ) -> None:
        self.edits = edits
        self.journal, self.site, self.position = journal, site, journal.position()
        self._exported = merging.without(attempts, journal.erased(attempts.ids("student")))
        self.people = self._people_at(self.position)
        self.export = self._export_of(self.people)
        self.questions = self.export.questions.copy()
        """The number of answers to each, exported or recorded."""
        self.skills: set[str] = set()
        self.problems: set[str] = set()
        self.orphans: set[str] = set()
        """Skills and problems that were seen here to belong to erased students alone."""
        self._latest: dict[str, float] = {}
        self._count_afresh()
        if self._exported is not attempts:
            self.orphans = self._names_in(Export(attempts).questions) - self.names()

    def of(self, student: str) -> list[Row]:
        return self.export.edits.rows(merging.history(self.export, student, self.entries(student)))

    def entries(self, student: str) -> Entries:
        """There are none for an id whose record goes by another."""
        ids = self.people.links.ids(student)
        return self.people.entries(self.journal.of(ids * (ids[0] == student), self.position))

    def holder(self, student: str, answer: str) -> str:
        """The one of the student's ids under which `answer` was recorded, or else `student`."""
        ids = self.people.links.groups.get(student, ())
        return next((id for id in ids if self.journal.has(Row(id, False, answer=answer))), student)

    def answers(self, student: str) -> list[merging.Merged]:
        """Like `of`, but each answer has an id, and deleted ones are listed."""
        entries = self.entries(student)
        exported = with_ids(self.export.rows(student), entries.revisions)
        return merging.merge(self.export, exported, entries)

    def advance(self) -> News | None:
        """Move on to where the journal stands now. None if it has gained nothing."""
        start, end = self.position, self.journal.position()
        if start == end:
            return None
        entries, relinked = self.journal.between(start, end), set[str]()
        erasures = end.erased > start.erased
        if erasures:
            erased = self.journal.erased(self._exported.ids("student"))
            self._exported = merging.without(self._exported, erased)
        if erasures or end.rosters > start.rosters or not all(e.problem for e in entries.labels):
            relinked = self._link_afresh(end, erasures)
        self.export.take_wording(entries.labels)  # They decide how the answers' problems are spelt.
        news = self._news(self.people.entries(entries), end)
        self.position = end
        self._note(news.questions)
        if erasures:
            self._count_afresh()
        return news._replace(
            rewritten=news.rewritten | relinked, users=news.users | relinked, erasures=erasures
        )

    def backlog(self) -> Iterator[News]:
        """All that the journal held when this reader began, for some students at a time. That
        bounds the memory, and the time for which other threads wait."""
        ids = self.journal.students("answers", "revisions", "uses")
        students = sorted(set(map(self.people.links.student, ids)))
        parts = min(self.position.answers // BACKLOG_ANSWERS + 1, len(students))
        for part in range(parts):
            by_kind = zip(*map(self.entries, students[part::parts]), strict=True)
            entries = Entries._make([*chain.from_iterable(each)] for each in by_kind)
            yield self._news(entries, self.position, are_all=True)

    def _news(self, entries: Entries, end: Position, *, are_all: bool = False) -> News:
        """`are_all` says that the students of `entries` have no others."""
        export = self.export
        added, rewritten = [], {revision.student for revision in entries.revisions}
        questions, routes = Counter[Question](), dict[str, object]()
        for each in entries.answers:
            row, late = export.conform(each), not export.timed and self._is_late(each)
            questions[row.problem, row.skills] += 1
            if not (doubtful := export.may_have(each)):
                added.append(row)
            if route := route_of(row):
                is_only_route = are_all and routes.setdefault(row.student, route) == route
                doubtful = doubtful or not is_only_route or row.student in export.spans
            if late or doubtful:
                rewritten.add(row.student)
        users = {use.student for use in entries.uses}
        return News(end, export.edits.rows(added), rewritten, users, questions)

    def _export_of(self, people: People) -> Export:
        return Export(people.table(self._exported), QuestionEdits(self.edits, people.links))

    def _people_at(self, position: Position) -> People:
        labels = self.journal.labels(position)
        return People(self.journal.rosters(), labels, students_in(self._exported))

    def _link_afresh(self, end: Position, erasures: bool) -> set[str]:
        """Returns the students whose records have gained or lost an id."""
        before, after = self.people, self._people_at(end)
        moved = before.differences(after)
        if erasures or not moved.isdisjoint(self._exported.ids("student")):
            export = self._export_of(after)
            export.take_wording(self.journal.labels(end))
            self.export = export
        self.people = after
        self._latest.clear()
        return {people.links.student(id) for id in moved for people in (before, after)}

    def _count_afresh(self) -> None:
        before = self.names()
        self.export.take_wording(self.journal.labels(self.position))
        self.questions, self.skills, self.problems = Counter(), set(), set()
        self._note(self.export.questions)
        for problem, skills, answers in self.journal.questions(self.position):
            self._note({self.export.question(problem, skills): answers})
        self.orphans |= before - self.names()

    def names(self) -> set[str]:
        """The skills and problems in use, in each spelling that a catalogue may have."""
        return self._names_in([*self.questions, *self.export.edits.tags.items()])

    def names_only_of(self, student: str) -> set[str]:
        """Those of `names` that no other student has used."""
        rows = [
            *self.export.rows(student),
            *map(self.export.conform, self.entries(student).answers),
        ]
        own = Counter((row.problem, row.skills) for row in rows)
        return self._names_in(own) - self._names_in(self.questions - own)

    def _note(self, questions: dict[Question, int]) -> None:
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

    def _is_late(self, recorded: Recorded) -> bool:
        """Whether it is dated before another of the student's answers."""
        student, moment = recorded.row.student, recorded.time
        if (latest := self._latest.get(student)) is None:
            exported, _ = self.export.reach(student)
            ids = self.people.links.ids(student)
            latest = max(exported, *(self.journal.latest(id, self.position) for id in ids))
        self._latest[student] = max(latest, moment)
        return moment < latest
