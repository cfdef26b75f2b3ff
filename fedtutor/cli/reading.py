"""The flags that say how to read an export, for every command that reads one."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fedtutor.cli.options import Language
from fedtutor_common.errors import InputError

if TYPE_CHECKING:
    from fedtutor_client.data import ReadOptions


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
    max_score: Annotated[float | None, typer.Option(help="Full marks, if not 1.")] = None,
    date_order: Annotated[
        str | None, typer.Option(help="dmy, mdy or ymd, for dates such as 01/02/03.")
    ] = None,
    encoding: Annotated[
        str | None, typer.Option(help="Of text that is not UTF-8, UTF-16 or Windows-1252.")
    ] = None,
    language: Language = None,
) -> "ReadOptions":
    from fedtutor_client.data import ReadOptions

    columns = {}
    for pair in column or ():
        meaning, equals, header = pair.partition("=")
        if not equals:
            raise InputError(f"--column {pair!r}: write MEANING=HEADER, as in student=Pupil.")
        columns["skills" if meaning == "skill" else meaning] = header
    given = {
        "columns": columns,
        "skills_file": skills_file and skills_file.absolute(),
        "skill_separator": skill_separator,
        "max_score": max_score,
        "date_order": date_order,
        "encoding": encoding,
        "language": language and language.lower(),
    }
    return ReadOptions.checked(given, "The options")


def with_read_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the flags above, in place of its parameter `reading: "ReadOptions"`."""
    flags, own = inspect.signature(_options).parameters, inspect.signature(command).parameters
    parameters = [*(own[name] for name in own if name != "reading"), *flags.values()]

    @functools.wraps(command)
    def run(**given: Any) -> None:
        reading = _options(**{name: given.pop(name) for name in flags})
        command(**given, reading=reading)

    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run
