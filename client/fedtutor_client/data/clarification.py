"""The questions that a reader has about an unclear file.

They are data, so that either a terminal or a web page can ask the user.
"""

import shlex
from collections.abc import Sequence
from typing import Any, Literal

from fedtutor_client.data.options import ReadOptions, command_line_flags
from fedtutor_common.errors import InputError
from fedtutor_common.schema import Schema, overlay

MAX_EXAMPLE_CELLS = 5
"""The most cells that an error shows as examples."""
_PLACEHOLDERS = {"max_score": "N", "key_file": "FILE", "encoding": "NAME"}


class Cell(Schema):
    row: int
    """The row's number, as a spreadsheet shows it."""
    column: str
    text: str


class Alternative(Schema):
    """One thing that the cells may mean, and the options with which the file is then read."""

    condition: str
    """A clause that follows "if", such as "the day comes first"."""
    options: dict[str, Any] = {}
    needs: Literal["max_score", "key_file", "encoding"] | None = None
    """An option whose value the person has to supply."""

    def applied_to(self, options: ReadOptions, value: object = None) -> ReadOptions:
        """Return `options` with this alternative's options added.

        Args:
            options: The options with which the file was refused.
            value: The value of the option that `needs` names, if it names one.
        """
        if self.needs and value is None:
            raise InputError(f"This answer needs a value for {self.needs}.")
        answer = self.options | ({self.needs: value} if self.needs else {})
        return ReadOptions.checked(overlay(options.model_dump(), answer), "The answer")

    def __str__(self) -> str:
        given = self.options | ({self.needs: _PLACEHOLDERS[self.needs]} if self.needs else {})
        words = (word for pair in command_line_flags(given) for word in pair)
        return f"{shlex.join(words)} if {self.condition}"


class Clarification(Schema):
    source: str
    """The file, and the sheet."""
    problem: str
    """What is wrong or unclear, with what to do about it if there are no `alternatives`."""
    cells: list[Cell] = []
    """The first few cells that are at fault."""
    alternatives: list[Alternative] = []
    """What the cells may mean, the likeliest first."""


class Refusal(InputError):
    """The error for a file that cannot be read without a correction or a further option.

    `clarification` has the details as data, and the message gives them in one line.
    """

    def __init__(
        self,
        source: str,
        problem: str,
        cells: Sequence[Cell] = (),
        alternatives: Sequence[Alternative] = (),
        unit: str = "row",
    ) -> None:
        self.clarification = Clarification(
            source=source,
            problem=problem,
            cells=[*cells[:MAX_EXAMPLE_CELLS]],
            alternatives=[*alternatives],
        )
        place = f", {unit} {cells[0].row}, column {cells[0].column[:60]!r}" if cells else ""
        advice = (
            ("; or give " if "; " in problem else "; give ") + ", or ".join(map(str, alternatives))
            if alternatives
            else ""
        )
        said = f"{source}{place}: {problem}"
        said = source + problem.removeprefix("it") if problem.startswith("it ") else said
        super().__init__(f"{said}{advice}.")

    def __reduce__(self) -> tuple[Any, ...]:
        asked = self.clarification
        return type(self), (asked.source, asked.problem, asked.cells, asked.alternatives)


def alternatives_for_code(code: str, *meanings: str) -> list[Alternative]:
    """Return alternatives for a cell that is not a mark.

    Args:
        code: The cell's text.
        meanings: What to offer that it may mean, each of which is `blank`, `wrong` or `right`.
    """
    conditions = {"blank": "no answer, as for an absence", "wrong": "a wrong answer"}
    conditions["right"] = "a right answer"
    return [
        Alternative(condition=f"it means {conditions[one]}", options={"codes": {code: one}})
        for one in meanings
    ]
