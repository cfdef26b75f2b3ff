"""How to read an export, where the file itself cannot say."""

import codecs
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, field_validator

from fedtutor_common.schema import Schema

Meaning = Literal[
    "student",
    "name",
    "correct",
    "problem",
    "skills",
    "skill_names",
    "answer",
    "order",
    "time",
    "score",
    "max_score",
    "assignment",
    "class",
    "group",
    "code",
    "compiled",
    "error",
]

Choice = bool | int | str | list[str] | dict[str, float]


class ReadOptions(Schema):
    """Most exports need none of these."""

    columns: dict[Meaning, str] = {}
    """The header of the column that has each meaning. An empty header means "there is none"."""
    skills_file: Path | None = None
    """A table that gives each question its skills."""
    skill_separator: str | None = Field(default=None, min_length=1)
    sheet: str | None = None
    """The one sheet of a workbook to read."""
    questions: list[str] = []
    """The headers of a mark book's questions. `*` stands for any text."""
    max_score: Annotated[float, Field(gt=0)] | Literal["highest"] | None = None
    """Full marks, where the export does not state them."""
    repeats: Literal["merge", "keep"] | None = None
    """Whether rows that differ only in their skill are one answer."""
    minus_one: Literal["wrong", "blank"] | None = None
    """What an outcome of -1 means in a plain table."""
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    encoding: str | None = None
    language: Literal["java", "python", "c"] | None = None
    fixed: dict[str, Choice] | None = None
    """What is otherwise decided from all students' rows together; see `Attempts.choices`."""

    @field_validator("encoding")
    @classmethod
    def _is_known(cls, encoding: str | None) -> str | None:
        try:
            "a".encode(encoding or "utf-8")
        except (LookupError, ValueError):
            raise ValueError("not an encoding; try utf-8, cp1252 or cp1251") from None
        return encoding and codecs.lookup(encoding).name
