"""A reader of the journal: every student's history as of one position, and the news since."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from fedtutor_client.answers import merging
from fedtutor_client.answers.export import Export
from fedtutor_client.answers.journal import Journal, Position
from fedtutor_client.answers.rows import Entries, Label, Question, Recorded, Row
from fedtutor_client.data.table import LOCAL_PREFIX, SKILL_SEPARATOR, Attempts

BACKLOG_ANSWERS = 20_000


class News(NamedTuple):
    """What the journal has gained, up to `position`."""

    position: Position
    added: list[Row]
    """The answers that are certainly new, in the order of their arrival."""
    rewritten: set[str]
    """The students whose history is not just the old one and `added`, in time order. One of their
    answers was corrected or deleted, may be a copy of an exported row, or came late to an export
    without times."""
    users: set[str]
    """The students who have used a resource."""
    questions: Counter[Question]
    erasures: bool
    names: dict[str, str]
    """Students' names that a platform has given."""


class Histories:
    """The export and the journal as one. It reads the journal on demand and holds no copy of it.

    Args:
        journal: What to follow, from where it stands now.
        attempts: The export. Erased students are taken out of it.
        site: The school's name, which the catalogue puts before the ids of its own quizzes.

    Example:
        >>> if news := histories.news():
        ...     histories.advance(news)
        ...     print(len(news.added), "new answers")
    """

    def __init__(self, journal: Journal, attempts: Attempts, site: str) -> None:
        self.journal, self.site, self.position = journal, site, journal.position()
        self.export = Export(attempts)
        self.questions = self.export.questions.copy()
        """The number of answers to each, exported or recorded."""
        self.skills: set[str] = set()
        self.problems: set[str] = set()
        self.orphans: set[str] = set()
        """Skills and problems that were seen here to belong to erased students alone."""
        self.student_names: dict[str, str] = {}
        """The export's, or else those that a platform has given."""
        self._latest: dict[str, float] = {}
        self.drop_erased()

    def of(self, student: str) -> list[Row]:
        return merging.history(self.export, student, self.entries(student))

    def entries(self, student: str) -> Entries:
        return self.journal.of(student, self.position)

    def answers(self, student: str) -> list[merging.Merged]:
        """Like `of`, but each answer has an id, and deleted ones are listed."""
        exported = merging.with_ids(self.export.rows(student))
        return merging.merge(self.export, exported, self.entries(student))

    def news(self) -> News | None:
        """None if there is none. Give it to `advance` before asking again."""
        start, end = self.position, self.journal.position()
        if start == end:
            return None
        return self._news(self.journal.between(start, end), end, end.erased > start.erased)

    def backlog(self) -> Iterator[News]:
        """All that the journal held when this reader began, for some students at a time. That
        bounds the memory, and the time for which other threads wait."""
        students = sorted(self.journal.students("answers", "revisions", "uses"))
        parts = min(self.position.answers // BACKLOG_ANSWERS + 1, len(students))
        for part in range(parts):
            by_kind = zip(*map(self.entries, students[part::parts]), strict=True)
            entries = Entries._make([*chain.from_iterable(each)] for each in by_kind)
            yield self._news(entries, self.position, erasures=False)

    def _news(self, entries: Entries, end: Position, erasures: bool) -> News:
        export = self.export
        export.take_wording(entries.labels)  # They decide how the answers' problems are spelt.
        added, rewritten = [], {revision.student for revision in entries.revisions}
        questions = Counter[Question]()
        for each in entries.answers:
            row, late = export.conform(each), not export.timed and self._is_late(each)
            questions[row.problem, row.skills] += 1
            if not (doubtful := export.may_have(each)):
                added.append(row)
            if late or doubtful:
                rewritten.add(row.student)
        users = {use.student for use in entries.uses}
        names = self._names_from(entries.labels)
        return News(end, added, rewritten, users, questions, erasures, names)

    def advance(self, news: News) -> None:
        self.position = news.position
        if news.names:  # An earlier snapshot keeps the names that it has.
            self.student_names = self.student_names | news.names
        self._note(news.questions)

    def drop_erased(self) -> None:
        """Take erased students out of the export, and count the questions afresh."""
        before, labels = self.names(), self.journal.labels(self.position)
        self.export.forget_wording()
        if erased := self.journal.erased(self.export.spans):
            self.export = Export(merging.without(self.export.attempts, erased))
        self.export.take_wording(labels)
        self.student_names = self._names_from(labels) | self.export.attempts.student_names
        self.questions, self.skills, self.problems = Counter(), set(), set()
        self._note(self.export.questions)
        for problem, skills, answers in self.journal.questions(self.position):
            self._note({self.export.question(problem, skills): answers})
        self.orphans |= before - self.names()
        self._latest.clear()

    def names(self) -> set[str]:
        """The skills and problems in use, in each spelling that a catalogue may have."""
        return self._names_in(self.questions)

    def names_only_of(self, student: str) -> set[str]:
        """Those of `names` that no other student has used."""
        rows = [
            *self.export.rows(student),
            *map(self.export.conform, self.entries(student).answers),
        ]
        own = Counter((row.problem, row.skills) for row in rows)
        return self._names_in(own) - self._names_in(self.questions - own)

    def _names_from(self, labels: Sequence[Label]) -> dict[str, str]:
        exported = self.export.attempts.student_names
        return {who: text for who, _, text in labels if who and who not in exported}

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
            latest = max(exported, self.journal.latest(student, self.position))
        self._latest[student] = max(latest, moment)
        return moment < latest
