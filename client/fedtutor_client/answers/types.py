"""What a source of answers sends, and the reasons for which it can be refused."""

import re
import time
from collections.abc import Iterable
from typing import Annotated, Self

from pydantic import (
    AfterValidator,
    AwareDatetime,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationError,
    field_validator,
    model_validator,
)

from fedtutor_client.data.parsing import ids
from fedtutor_common.durations import DAY_SECONDS
from fedtutor_common.errors import InputError
from fedtutor_common.schema import Schema

MOST_ID_CHARACTERS = 512
MOST_SKILLS = 32
MOST_CODE_CHARACTERS = 200_000
MOST_ERROR_CHARACTERS = 10_000
MOST_RESPONSE_CHARACTERS = 1000
CLOCK_SKEW_SECONDS = DAY_SECONDS

_EMAIL = re.compile(ids.EMAIL)


def _normalised_id(given: str) -> str:
    spelt = ids.normalise_id(given)
    if not 0 < len(spelt) <= MOST_ID_CHARACTERS:  # Normalising can change the length.
        raise ValueError(f"an id has from 1 to {MOST_ID_CHARACTERS} characters")
    return spelt


Id = Annotated[
    str,
    StringConstraints(
        strip_whitespace=True,
        min_length=1,
        max_length=MOST_ID_CHARACTERS,
        pattern=r"^[^\x00-\x1f]*$",
    ),
    AfterValidator(_normalised_id),
]
"""An id, normalised in the same way as the ids that are read from an export."""


class Refused(InputError):
    """A request was refused, and nothing was stored.

    `index` is the position of the faulty answer in its batch, counting from 0.
    """

    def __init__(self, reason: str, index: int | None = None) -> None:
        super().__init__(reason)
        self.index = index

    @staticmethod
    def of(error: ValidationError, index: int) -> "Refused":
        first = error.errors(include_input=False)[0]
        return Refused(format_validation_error(first["loc"], first["msg"]), index)


def format_validation_error(place: Iterable[object], message: str) -> str:
    """Format a pydantic error as one line that does not repeat the value that was sent.

    Args:
        place: The error's `loc`, which is the path to the field.
        message: The error's `msg`.
    """
    where = ".".join(map(str, place))[:100].encode(errors="backslashreplace").decode()
    cause = message.removeprefix("Value error, ")
    return f"{where}: {cause}." if where else f"{cause[:1].upper()}{cause[1:]}."


class Erased(Refused):
    def __init__(self, index: int | None = None) -> None:
        super().__init__("This student was erased, and nothing more is kept about them.", index)


class Conflict(Refused):
    """The id belongs to a different answer."""


class NoSuchAnswer(Refused):
    def __init__(self) -> None:
        super().__init__("The student has no answer with this id.")


class Mark(Schema):
    """The outcome of an answer. It needs `correct`, `score`, or both."""

    model_config = ConfigDict(defer_build=False, use_attribute_docstrings=True)

    correct: bool | None = None
    """By default, whether the score is full marks, as in an export."""
    score: float | None = Field(default=None, ge=0, le=1)

    @property
    def is_right(self) -> bool:
        return self.score == 1 if self.correct is None else self.correct

    @model_validator(mode="after")
    def _has_an_outcome(self) -> Self:
        if self.correct is None and self.score is None:
            raise ValueError("give `correct`, `score`, or both")
        return self


class Answer(Mark):
    """One answer or submission. It needs `correct` or `score`, and `problem` or `skills`.

    Example:
        >>> Answer(id="e-1", student="4711", problem="area-03", score=0.5).is_right
        False
    """

    model_config = ConfigDict(coerce_numbers_to_str=True, validate_by_name=True)

    id: Id
    """The answer's id, unique among the student's answers. Sending the same answer again changes
    nothing. If the export has an id for the answer, use that id."""
    student: Annotated[Id, AfterValidator(ids.normalise_student_id)]
    problem: Id | None = None
    skills: tuple[Id, ...] = Field(default=(), max_length=MOST_SKILLS, fail_fast=True)
    """The skills' ids, or the names that the export gives them."""
    time: AwareDatetime | None = None
    """By default, now."""
    assignment: Id | None = None
    class_name: Id | None = Field(default=None, alias="class")
    code: str | None = Field(default=None, max_length=MOST_CODE_CHARACTERS)
    compiled: bool | None = None
    error: str | None = Field(default=None, max_length=MOST_ERROR_CHARACTERS)
    """The compiler's first message."""
    response: str | None = Field(default=None, max_length=MOST_RESPONSE_CHARACTERS)
    """What the student chose or wrote."""
    key: str | None = Field(default=None, max_length=MOST_RESPONSE_CHARACTERS)
    """The right answer."""

    @field_validator("skills", mode="before")
    @classmethod
    def _accept_a_single_skill(cls, given: object) -> object:
        return [given] if isinstance(given, str) else given

    @model_validator(mode="after")
    def _is_possible(self) -> Self:
        if not (self.problem or self.skills):
            raise ValueError("give the answer's problem, its skills, or both")
        if any(map(_EMAIL.search, (self.problem or "", *self.skills))):
            raise ValueError("problem and skill ids are shared, so none may hold an e-mail address")
        if self.time and not 0 < self.time.timestamp() < time.time() + CLOCK_SKEW_SECONDS:
            raise ValueError("the answer's time is in the future or before 1970")
        return self
