"""A student's answers as plain counts, kept up one at a time."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field

from fedtutor_client.answers.rows import Row
from fedtutor_client.data.table import LOCAL_PREFIX
from fedtutor_client.tutoring.messages import gist
from fedtutor_client.tutoring.types import Alert, Signal, titled

BREAK_ANSWERS = 5
"""This many answers on other skills end a sitting."""
RECENT_ANSWERS = 10
SAME_ERRORS = 3
FRUITLESS_SUBMISSIONS = 3


@dataclass(slots=True)
class Practice:
    """One student on one skill. Positions count all of the student's answers, from 0."""

    last: int = 0
    outcomes: bytearray = field(default_factory=bytearray)
    right: int = 0
    sitting: int = 0
    """The latest answers that came without a break."""
    exercises: int = 0
    """The programs tried, of which `solved` have passed."""
    solved: int = 0

    def add(self, correct: bool, position: int) -> None:
        self.sitting = 1 + self.sitting * (position - self.last <= BREAK_ANSWERS)
        self.last = position
        self.outcomes.append(correct)
        self.right += correct


@dataclass(slots=True)
class _Unsolved:
    """One student's submissions to one programming problem, which they have yet to solve."""

    best: tuple[float, bool] = (-1, False)
    fruitless: int = 0
    error: str | None = None
    same_errors: int = 0
    last: int = 0

    def add(self, row: Row, position: int) -> None:
        self.last = position
        result = row.score or 0.0, row.compiled is not False
        self.fruitless = (self.fruitless + 1) * (result <= self.best)
        self.best = max(self.best, result)
        error = (row.error and gist(row.error)) or None
        self.same_errors = 0 if error is None else 1 + self.same_errors * (error == self.error)
        self.error = error


@dataclass(slots=True)
class Progress:
    """Adding an answer costs the same however many came before it."""

    answers: int = 0
    skills: dict[str, Practice] = field(default_factory=dict)
    _unsolved: dict[str, _Unsolved] = field(default_factory=dict)
    _solved: set[str] = field(default_factory=set)

    def add(self, row: Row, skills: Sequence[str], *, is_program: bool) -> None:
        is_new = is_solved = False
        if row.problem and is_program and row.problem not in self._solved:
            work = self._unsolved.pop(row.problem, None)
            is_new, is_solved = work is None, row.correct
            if is_solved:
                self._solved.add(row.problem)
            else:
                work = self._unsolved[row.problem] = work or _Unsolved()
                work.add(row, self.answers)
        for skill in skills:
            if (practice := self.skills.get(skill)) is None:
                practice = self.skills[skill] = Practice()
            practice.add(row.correct, self.answers)
            practice.exercises += is_new
            practice.solved += is_solved
        self.answers += 1

    def is_recent(self, position: int) -> bool:
        return self.answers - position <= RECENT_ANSWERS

    def programming_alerts(self, excused: Container[str]) -> Iterator[Alert]:
        """The latest first. `excused` are the problems for which no student is blamed."""
        for problem, work in reversed(self._unsolved.items()):
            if problem in excused:
                continue
            subject, recent = problem.removeprefix(LOCAL_PREFIX), self.is_recent(work.last)
            name = titled("Problem", subject)
            if work.error and work.same_errors >= SAME_ERRORS:
                reason = f"The same error in the last {work.same_errors} submissions."
                yield Alert(Signal.SAME_ERROR, subject, name, reason, recent, error=work.error)
            elif work.fruitless >= FRUITLESS_SUBMISSIONS:
                score, compiled = work.best
                best = f"best score {score:.0%}" if score else "none has passed"
                reason = (
                    f"{work.fruitless} resubmissions without a better result "
                    f"({best if compiled else 'none has compiled'})."
                )
                yield Alert(Signal.NO_PROGRESS, subject, name, reason, recent)
