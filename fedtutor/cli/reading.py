"""The flags that say how to read an export, for every command that reads one."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, get_args

import typer

from fedtutor.cli.options import Language, flag_group
from fedtutor_common.errors import InputError

if TYPE_CHECKING:
    from fedtutor_client.data.options import ReadOptions


def _options(
    *,
    column: Annotated[
        list[str] | None,
        typer.Option(
            metavar="MEANING=HEADER",
            help="Name a column, as in student=Pupil, or ignore one, as in time=. May be repeated.",
        ),
    ] = None,
    skills_file: Annotated[
        Path | None, typer.Option(help="A table that gives each question its skills.")
    ] = None,
    skill_separator: Annotated[
        str | None, typer.Option(help="What stands between skills in a cell, if not ; | or ~~.")
    ] = None,
    sheet: Annotated[str | None, typer.Option(help="The one sheet of a workbook to read.")] = None,
    questions: Annotated[
        list[str] | None,
        typer.Option(
            metavar="HEADER", help="A mark book's column of marks, such as 'Q*'. May be repeated."
        ),
    ] = None,
    max_score: Annotated[
        str | None, typer.Option(metavar="N", help="Full marks, if not 1; or highest.")
    ] = None,
    repeats: Annotated[
        str | None, typer.Option(help="merge or keep the rows that differ only in their skill.")
    ] = None,
    minus_one: Annotated[
        str | None, typer.Option(help="wrong or blank: what an outcome of -1 means.")
    ] = None,
    date_order: Annotated[
        str | None, typer.Option(help="dmy, mdy or ymd, for dates such as 01/02/03.")
    ] = None,
    encoding: Annotated[
        str | None, typer.Option(help="Of the text, if not UTF-8, UTF-16 or Windows-1252.")
    ] = None,
    language: Language = None,
) -> "ReadOptions":
    from fedtutor_client.data.options import Meaning, ReadOptions

    columns, meanings = {}, get_args(Meaning)
    for pair in column or ():
        meaning, equals, header = pair.partition("=")
        meaning = "skills" if meaning == "skill" else meaning
        if not equals or meaning not in meanings:
            raise InputError(
                f"--column {pair!r}: write MEANING=HEADER, with one of {', '.join(meanings)}."
            )
        columns[meaning] = header
    given = {
        "columns": columns,
        "skills_file": skills_file and skills_file.absolute(),
        "skill_separator": skill_separator,
        "sheet": sheet,
        "questions": questions or [],
        "max_score": max_score,
        "repeats": repeats,
        "minus_one": minus_one,
        "date_order": date_order,
        "encoding": encoding,
        "language": language and language.lower(),
    }
    return ReadOptions.checked(given, "The options")


def as_flags(reading: "ReadOptions") -> list[str]:
    """For a command that is suggested to the user."""
    given = reading.model_dump(exclude_defaults=True, exclude={"fixed"})
    columns = [f"--column={meaning}={name}" for meaning, name in given.pop("columns", {}).items()]
    columns += [f"--questions={header}" for header in given.pop("questions", ())]
    return [*columns, *(f"--{name.replace('_', '-')}={value}" for name, value in given.items())]


with_read_options = flag_group("reading", _options)
"""Gives a command the flags above, in place of its parameter `reading: "ReadOptions"`."""
