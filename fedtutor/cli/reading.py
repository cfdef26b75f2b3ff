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
    key_file: Annotated[
        Path | None, typer.Option(help="A table that gives each question its right answer.")
    ] = None,
    skill_separator: Annotated[
        str | None, typer.Option(help="What stands between skills in a cell, if not ; | or ~~.")
    ] = None,
    sheet: Annotated[str | None, typer.Option(help="The one sheet of a workbook to read.")] = None,
    header_row: Annotated[
        int | None,
        typer.Option(metavar="N", help="The row of headers. With 0, columns are A, B and so on."),
    ] = None,
    questions: Annotated[
        list[str] | None,
        typer.Option(
            metavar="HEADER", help="Read only these questions, as in 'Q*'. May be repeated."
        ),
    ] = None,
    row: Annotated[
        list[str] | None,
        typer.Option(
            metavar="LABEL=MEANING",
            help="A mark book's row is a student, the key or full-marks, or to ignore. "
            "May be repeated.",
        ),
    ] = None,
    code: Annotated[
        list[str] | None,
        typer.Option(
            metavar="CELL=MEANING",
            help="A code means blank, wrong, right or a mark, as in DNS=blank. May be repeated.",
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
        str | None, typer.Option(help="Of the text, if not UTF-8, such as cp1252.")
    ] = None,
    language: Language = None,
) -> "ReadOptions":
    from fedtutor_client.data.options import ColumnMeaning, ReadOptions

    columns, meanings = {}, get_args(ColumnMeaning)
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
        "key_file": key_file and key_file.absolute(),
        "header_row": header_row,
        "rows": _meanings("--row", "LABEL", row),
        "codes": _meanings("--code", "CELL", code),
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


def _meanings(flag: str, what: str, pairs: list[str] | None) -> dict[str, str]:
    parts = [pair.rpartition("=") for pair in pairs or ()]
    if not all(equals for _, equals, _ in parts):
        raise InputError(f"{flag}: write {what}=MEANING.")
    return {name.strip(): meaning.strip().lower() for name, _, meaning in parts}


def as_flags(reading: "ReadOptions") -> list[str]:
    """For a command that is suggested to the user."""
    from fedtutor_client.data.options import command_line_flags

    given = reading.model_dump(exclude_defaults=True, exclude={"fixed"})
    return [f"{flag}={value}" for flag, value in command_line_flags(given)]


with_read_options = flag_group("reading", _options)
"""Gives a command the flags above, in place of its parameter `reading: "ReadOptions"`."""
