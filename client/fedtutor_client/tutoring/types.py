"""The result types of the Python API and the HTTP API."""

from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum
from typing import Self

from fedtutor_client.answers.rows import AttemptRow
from fedtutor_client.data.table import LOCAL_PREFIX, SKILL_SEPARATOR
from fedtutor_common.documents.phrases import count_of
from fedtutor_common.errors import FedtutorError


class NoModelYet(FedtutorError):
    """The school has not received a model. Until it does, advice comes from its own answers."""

    def __init__(self) -> None:
        super().__init__("This school has no model yet; it gets one when a run finishes.")


@dataclass(frozen=True, slots=True)
class PastAnswer:
    """An answer that counts, recorded or exported, with the id by which to correct or delete it."""

    id: str
    problem: str | None
    skills: tuple[str, ...]
    correct: bool
    score: float | None
    time: datetime | None

    @classmethod
    def of(cls, row: AttemptRow) -> Self:
        return cls(
            row.answer or "",
            row.problem and row.problem.removeprefix(LOCAL_PREFIX),
            tuple(row.skills.split(SKILL_SEPARATOR)) if row.skills else (),
            row.correct,
            row.score and round(row.score, 6),  # The table holds it in single precision.
            None if row.time is None else datetime.fromtimestamp(row.time, UTC),
        )


class Level(StrEnum):
    NOT_STARTED = "not started"
    TOO_LITTLE_EVIDENCE = "too little evidence"
    STRUGGLING = "struggling"
    PRACTISING = "practising"
    MASTERED = "mastered"


@dataclass(slots=True)  # It is not frozen, since that takes five times as long to construct.
class Mastery:
    """A student's chance on a question of the skill's usual difficulty, and the evidence for it.

    `low` and `high` are the ends of an 80% interval. Where the questions are programming exercises,
    `chance` is that of solving one in the end, `exercises` counts those that the student tried, and
    `solved` those that they solved. Where questions give partial marks, `mark` is the student's
    mean mark from 0 to 1, `chance` is their expected mark, and `right` counts full marks.
    `last_answered` is an ISO date.
    """

    skill: str
    name: str
    chance: float
    level: Level
    answers: int
    right: int
    low: float
    high: float
    exercises: int = 0
    solved: int = 0
    mark: float | None = None
    last_answered: str | None = None

    @property
    def results_text(self) -> str:
        """The student's results in words, such as "3 of 5 right"."""
        if self.exercises:
            return f"{self.solved} of {self.exercises} solved"
        if self.mark is not None:
            return f"{self.mark:.0%} of the marks in {count_of(self.answers, 'answer')}"
        return f"{self.right} of {self.answers} right"


@dataclass(frozen=True, slots=True)
class ProblemChance:
    """A student's chance of a right answer to one problem.

    `answers` counts the student's answers to this problem, and `skill_answers` counts their answers
    on its skills.
    """

    problem: str
    skills: tuple[str, ...]
    chance: float
    answers: int
    skill_answers: int
    known_to_model: bool


class Flag(StrEnum):
    """What looks wrong with a question."""

    MISKEYED = "miskeyed"
    BROKEN = "broken"
    TOO_HARD = "too hard"


@dataclass(frozen=True, slots=True)
class Gap:
    """A prerequisite that may explain why a student struggles with a skill.

    `hypothesis` is true if the prerequisite was inferred from answers, not stated in a curriculum.
    """

    skill: str
    name: str
    hypothesis: bool
    reason: str


class Signal(StrEnum):
    STUCK = "stuck"
    SAME_ERROR = "same error"
    NO_PROGRESS = "no progress"


@dataclass(frozen=True, slots=True)
class Alert:
    """A warning that a student is stuck on a skill or a problem.

    `subject` is the id of a skill if `signal` is "stuck", and otherwise the id of a problem.
    `recent` is true if one of the student's last ten answers was on the subject. `error` is the
    compiler's message, which may quote names from the student's program.
    """

    signal: Signal
    subject: str
    name: str
    reason: str
    recent: bool
    gap: Gap | None = None
    error: str | None = None


@dataclass(frozen=True, slots=True)
class Resource:
    """A learning resource for a skill, such as a video.

    `tried` counts the similar students who used it. `helped` counts those of them who then got most
    of their next three answers right.
    """

    id: str
    skill: str
    title: str
    url: str | None = None
    tried: int = 0
    helped: int = 0
    used_before: bool = False


class Move(StrEnum):
    PREREQUISITE = "prerequisite"
    RETURN = "return"
    ALTERNATIVE = "alternative"
    EXPLAIN_AGAIN = "explain again"
    PRACTISE = "practise"
    START = "start"
    REVIEW = "review"


@dataclass(frozen=True, slots=True)
class Step:
    """A skill to work on next. `hypothesis` is true if an inferred prerequisite is the reason."""

    move: Move
    skill: str
    name: str
    chance: float
    reason: str
    hypothesis: bool = False
    resources: tuple[Resource, ...] = ()
