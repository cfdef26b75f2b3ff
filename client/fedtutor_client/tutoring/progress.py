"""What a student's answers show, kept up one at a time, and when that calls for a warning."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from fedtutor_client.answers.rows import Row
from fedtutor_client.data.table import LOCAL_PREFIX
from fedtutor_client.tutoring.messages import gist
from fedtutor_client.tutoring.types import Alert, Level, Signal, titled

IN_A_ROW = 3
"""Right answers that master a skill. Where a problem stands for its own skill, one does."""
FEWEST_ANSWERS = 3
FEWEST_MISTAKES = 2
"""One slip neither raises a flag nor takes mastery away."""
MODEL_WEIGHT = 8.0
"""The model's chance counts as this many answers beside the student's own."""
RISK_LIMIT = 0.6
"""This and `MODEL_WEIGHT` were chosen on validation students: see benchmarks/early_warning.py."""
BREAK_ANSWERS = 5
"""This many answers on other skills end a sitting."""
RECENT_ANSWERS = 10
SAME_ERRORS = 3
FRUITLESS_SUBMISSIONS = 3


@dataclass(slots=True)
class Practice:
    """One student on one skill. Positions count all of the student's answers, from 0."""

    goal: int
    """The streak that masters it."""
    first: int
    last: int = 0
    outcomes: bytearray = field(default_factory=bytearray)
    right: int = 0
    streak: int = 0
    reached: bool = False
    """Whether the goal has ever been met."""
    began: int = 0
    """The position of the first of `tries`."""
    tries: int = 0
    """Answers since the goal was last met, of which `mistakes` were wrong."""
    mistakes: int = 0
    sitting: int = 0
    """Those of `tries` that came without a break."""

    def add(self, correct: bool, position: int) -> None:
        if not self.tries:
            self.began = position
        self.sitting = 1 + self.sitting * (position - self.last <= BREAK_ANSWERS)
        self.last = position
        self.outcomes.append(correct)
        self.right += correct
        self.streak = (self.streak + 1) * correct
        self.tries += 1
        self.mistakes += not correct
        if self.streak >= self.goal:
            self.reached, self.tries, self.mistakes, self.sitting = True, 0, 0, 0

    @property
    def mastered(self) -> bool:
        return self.reached and self.mistakes < FEWEST_MISTAKES

    def risk(self, chance: float) -> float:
        """The chance of missing the goal: three in a row within ten tries, or one within four.

        Past that limit, it is the chance of missing it again in as few tries as could meet it.
        """
        if self.tries < FEWEST_ANSWERS or self.mistakes < FEWEST_MISTAKES:
            return 0.0
        success = (MODEL_WEIGHT * chance + self.tries - self.mistakes) / (MODEL_WEIGHT + self.tries)
        at_streak = [float(length == self.streak) for length in range(self.goal)]
        for _ in range(max(3 * self.goal + 1 - self.tries, self.goal)):
            at_streak = [sum(at_streak) * (1 - success), *(p * success for p in at_streak[:-1])]
        return sum(at_streak)

    def level(self, chance: float) -> Level:
        if self.mastered:
            return Level.MASTERED
        if len(self.outcomes) < FEWEST_ANSWERS:
            return Level.TOO_LITTLE_EVIDENCE
        return Level.STRUGGLING if self.risk(chance) >= RISK_LIMIT else Level.PRACTISING


@dataclass(slots=True)
class _Unsolved:
    """One student's submissions to one programming problem, since they last solved it."""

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

    def add(self, row: Row, goals: Iterable[tuple[str, int]]) -> None:
        """`goals` are the answer's skills, each with the streak that masters it."""
        for skill, goal in goals:
            if skill not in self.skills:
                self.skills[skill] = Practice(goal, self.answers)
            self.skills[skill].add(row.correct, self.answers)
        if row.problem and (row.code or row.error or row.compiled is not None):
            work = self._unsolved.pop(row.problem, None) or _Unsolved()
            if not row.correct:
                work.add(row, self.answers)
                self._unsolved[row.problem] = work
        elif row.problem and row.correct:
            self._unsolved.pop(row.problem, None)
        self.answers += 1

    def is_recent(self, position: int) -> bool:
        return self.answers - position <= RECENT_ANSWERS

    def programming_alerts(self) -> Iterator[Alert]:
        """The latest first."""
        for problem, work in reversed(self._unsolved.items()):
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
