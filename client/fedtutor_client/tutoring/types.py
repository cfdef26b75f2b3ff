"""What a platform sends, and what it and a teacher get back. The HTTP API uses the same."""

import re
import time
from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, Self

from pydantic import (
    AfterValidator,
    AwareDatetime,
    ConfigDict,
    Field,
    StringConstraints,
    field_validator,
    model_validator,
)

from fedtutor_client.data.parsing import ids
from fedtutor_common.errors import FedtutorError, InputError
from fedtutor_common.schema import Schema

Id = Annotated[
    str,
    StringConstraints(
        strip_whitespace=True, min_length=1, max_length=512, pattern=r"^[^\x00-\x1f]*$"
    ),
    AfterValidator(ids.as_read),
]
"""Spelt as it would be after reading an export."""
MOST_CODE_CHARACTERS = 200_000
CLOCK_SKEW_SECONDS = 86_400


class NoModelYet(FedtutorError):
    """The school has not received a model. Answers can be recorded meanwhile."""


class Erased(InputError):
    """The student was erased, and nothing more is kept about them."""


class Conflict(InputError):
    """The id belongs to a different answer."""


class Answer(Schema):
    """One answer or submission. It needs a problem, skills, or both."""

    model_config = ConfigDict(
        defer_build=False,
        coerce_numbers_to_str=True,
        validate_by_name=True,
        use_attribute_docstrings=True,
    )

    id: Id
    """Unique among the student's answers. Sending it again changes nothing. Use the export's own
    id for the answer, where it has one."""
    student: Annotated[Id, AfterValidator(ids.student)]
    correct: bool
    problem: Id | None = None
    skills: tuple[Id, ...] = Field(default=(), max_length=32)
    """Ids, or the names that the export gives them."""
    time: AwareDatetime | None = None
    """By default, now."""
    score: float | None = Field(default=None, ge=0, le=1)
    assignment: Id | None = None
    class_name: Id | None = Field(default=None, alias="class")
    code: str | None = Field(default=None, max_length=MOST_CODE_CHARACTERS)
    compiled: bool | None = None
    error: str | None = Field(default=None, max_length=10_000)
    """The compiler's first message."""

    @field_validator("skills", mode="before")
    @classmethod
    def _may_be_one(cls, given: object) -> object:
        return [given] if isinstance(given, str) else given

    @model_validator(mode="after")
    def _is_possible(self) -> Self:
        if not (self.problem or self.skills):
            raise ValueError("give the answer's problem, its skills, or both")
        if any(re.search(ids.EMAIL, shared) for shared in (self.problem or "", *self.skills)):
            raise ValueError("problem and skill ids are shared, so none may hold an e-mail address")
        if self.time and not 0 < self.time.timestamp() < time.time() + CLOCK_SKEW_SECONDS:
            raise ValueError("the answer's time is in the future or before 1970")
        return self


class Level(StrEnum):
    NOT_STARTED = "not started"
    TOO_LITTLE_EVIDENCE = "too little evidence"
    STRUGGLING = "struggling"
    PRACTISING = "practising"
    MASTERED = "mastered"


@dataclass(frozen=True, slots=True)
class Mastery:
    """A student's chance of getting the next answer on a skill right, and the evidence for it."""

    skill: str
    name: str
    chance: float
    level: Level
    answers: int
    right: int


@dataclass(frozen=True, slots=True)
class ProblemChance:
    """`answers` are the student's on this problem, and `skill_answers` those on its skills."""

    problem: str
    skills: tuple[str, ...]
    chance: float
    answers: int
    skill_answers: int
    known_to_model: bool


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


def titled(kind: str, name: str) -> str:
    """A bare number reads badly in a sentence, so 7 becomes "Problem 7"."""
    return f"{kind} {name}" if name.isdecimal() else name
