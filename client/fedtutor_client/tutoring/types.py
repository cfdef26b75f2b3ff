"""What a platform and a teacher get back. The HTTP API uses the same."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum
from functools import lru_cache
from typing import Self

from fedtutor_client.answers.rows import Row
from fedtutor_client.data.table import LOCAL_PREFIX, SKILL_SEPARATOR
from fedtutor_client.estimation.evidence import DAY_SECONDS
from fedtutor_common.errors import FedtutorError


class NoModelYet(FedtutorError):
    """The school has not received a model. Its own answers give the advice meanwhile."""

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
    def of(cls, row: Row) -> Self:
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


@dataclass(slots=True)  # A frozen one takes five times as long to make.
class Mastery:
    """A student's chance on a question of the skill's usual difficulty, and the evidence for it.

    `low` and `high` are the ends of an 80% interval. Where the questions are programs, the chance
    is of solving one in the end, and the student has `solved` so many of their `exercises`.
    Where questions give partial marks, `mark` is the student's mean mark from 0 to 1, the chance is
    their expected mark, and `right` counts full marks. `last_answered` is an ISO date.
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
    def tally(self) -> str:
        if self.exercises:
            return f"{self.solved} of {self.exercises} solved"
        if self.mark is not None:
            return f"{self.mark:.0%} of the marks in {counted(self.answers, 'answer')}"
        return f"{self.right} of {self.answers} right"


@dataclass(frozen=True, slots=True)
class ProblemChance:
    """`answers` are the student's on this problem, and `skill_answers` those on its skills."""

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
    """A prerequisite that may explain a struggle. A hypothesis rests on an inferred link."""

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
    """`subject` is the id of a skill when the student is stuck, and otherwise of a problem.

    It is `recent` if one of the student's last ten answers was on it, and otherwise left behind.
    `error` is the compiler's message, which may quote names from the student's program.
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
    """`helped` of the `tried` similar students who used it then got most of three answers right."""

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
    """A skill to work on next. A hypothesis rests on an inferred prerequisite."""

    move: Move
    skill: str
    name: str
    chance: float
    reason: str
    hypothesis: bool = False
    resources: tuple[Resource, ...] = ()


def percent(chance: float) -> int:
    """Rounded down, so that it is on the same side of a level's limit. Only certainty is 100."""
    return int(100 * chance) or 1


def abridged(name: str, most: int = 120) -> str:
    """A long question keeps its end. That is what it asks, and several may begin alike."""
    if len(name) <= most:
        return name
    start, end = name[: most // 4], name[most // 4 - most :]
    return f"{start.rpartition(' ')[0] or start} … {end.partition(' ')[2] or end}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listing(names: Sequence[str], most: int = 3) -> str:
    """Such as "A, B and C", or "A, B and 4 more"."""
    shown = [*names[: most - 1], f"{len(names) - most + 1} more"] if len(names) > most else names
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def day(time: float) -> str:
    """Such as "3 Mar 2026", in UTC."""
    return _spelt_day(time // DAY_SECONDS, "%d %b %Y").lstrip("0")


def iso_day(time: float) -> str | None:
    return None if math.isnan(time) else _spelt_day(time // DAY_SECONDS, "%Y-%m-%d")


def dated(evidence: str, time: float) -> str:
    """A whole sentence, with the day of the latest answer behind it if that is known."""
    return f"{evidence}." if math.isnan(time) else f"{evidence}, up to {day(time)}."


@lru_cache(maxsize=4096)
def _spelt_day(days: float, form: str) -> str:
    return datetime.fromtimestamp(days * DAY_SECONDS, UTC).strftime(form)


def titled(kind: str, name: str) -> str:
    """A bare number reads badly in a sentence, so 7 becomes "Problem 7"."""
    return f"{kind} {name}" if name.isdecimal() else name
