"""How to read an export, where the file itself cannot say."""

import codecs
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from fedtutor_common.schema import Schema

ColumnMeaning = Literal[
    "student",
    "name",
    "correct",
    "problem",
    "wording",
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
    "response",
    "key",
    "version",
]

RowMeaning = Literal["student", "key", "full-marks", "ignore"]
STUDENT_FROM_FILE_NAME = "@file"
"""Given in place of a header, this means that each file holds one student's answers, and that the
file's name is the student's id.
"""
STUDENT_FROM_NAME = "@name"
"""Given in place of a header, this means that the students of a quiz or a mark book are identified
by their names.
"""

Choice = bool | int | str | list[str] | dict[str, float]


class ReadOptions(Schema):
    """Options for reading an export. Most exports need none of them."""

    columns: dict[ColumnMeaning, str] = {}
    """The header of the column that has each meaning. An empty header means "there is none"."""
    skills_file: Path | None = None
    """A table that gives each question its skills."""
    key_file: Path | None = None
    """A table that gives each question its right answer."""
    skill_separator: str | None = Field(default=None, min_length=1)
    sheet: str | None = None
    """The one sheet of a workbook to read."""
    header_row: int | None = Field(default=None, ge=0)
    """The row that has the headers. With 0 there is none, and the columns are A, B, C and so on."""
    questions: list[str] = []
    """The only questions to read, by their headers. `*` stands for any text."""
    rows: dict[str, RowMeaning] = {}
    """What a row of a mark book is, by its label or its number."""
    codes: dict[str, str] = {}
    """What a cell in place of a mark means: `blank`, `wrong`, `right`, or a mark."""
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
    """Fixed values for the decisions that are otherwise made from all students' rows together.

    See `Attempts.choices`.
    """

    @field_validator("codes")
    @classmethod
    def _are_meanings(cls, codes: dict[str, str]) -> dict[str, str]:
        if not all(re.fullmatch(r"blank|wrong|right|\d+(\.\d+)?%?", one) for one in codes.values()):
            raise ValueError("a code means blank, wrong, right, or a mark such as 3 or 50%")
        return codes

    @field_validator("encoding")
    @classmethod
    def _is_known(cls, encoding: str | None) -> str | None:
        try:
            "a".encode(encoding or "utf-8")
        except (LookupError, ValueError):
            raise ValueError("not an encoding; try utf-8, cp1252 or cp1251") from None
        return encoding and codecs.lookup(encoding).name

    def side_files(self) -> dict[str, Path]:
        """Return the files that are read beside the export, by the option that names each."""
        named = {"skills_file": self.skills_file, "key_file": self.key_file}
        return {option: path for option, path in named.items() if path}


def command_line_flags(options: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Return the command-line flags that give these options, as (flag, value) pairs."""
    pairs: list[tuple[str, str]] = []
    for name, value in options.items():
        flag = "--" + name.replace("_", "-")
        if isinstance(value, dict):
            pairs += [(flag.removesuffix("s"), f"{key}={one}") for key, one in value.items()]
        else:
            pairs += [(flag, str(one)) for one in (value if isinstance(value, list) else [value])]
    return pairs
