"""`fedtutor data check | skills | split | generate`."""

from collections import Counter
from collections.abc import Mapping
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedtutor.cli import options
from fedtutor.cli.reading import with_read_options
from fedtutor_common.errors import InputError

if TYPE_CHECKING:
    from fedtutor_client.data.options import ReadOptions
    from fedtutor_client.data.table import Attempts

app = typer.Typer(help="Check, tag, cut up or generate data.", no_args_is_help=True)

Data = Annotated[Path, typer.Argument(help="An export: a file, a folder or a zip.")]
Folder = Annotated[Path, typer.Option(help="A new or empty folder for the files.")]


class GeneratedKind(StrEnum):
    SCHOOLS = "schools"
    COURSE = "course"


@app.command()
@with_read_options
def check(data: Data, json: options.Json = False, *, reading: "ReadOptions") -> None:
    """Show what is read from an export, and what is left out."""
    from fedtutor_client.data.clarification import Refusal
    from fedtutor_client.data.exports.reading import check

    try:
        summary = check(data, reading)
    except Refusal as refusal:
        if json:
            options.print_json({"clarification": refusal.clarification.model_dump()})
        raise
    if json:
        options.print_json(summary.model_dump())
    else:
        print(summary)


@app.command()
@with_read_options
def skills(
    data: Data,
    out: Annotated[Path, typer.Option(help="The CSV file to write.")] = Path("skills.csv"),
    force: options.Force = False,
    json: options.Json = False,
    *,
    reading: "ReadOptions",
) -> None:
    """Write a table of the export's questions, for a teacher to fill in their skills."""
    from fedtutor_client.data import read, write_skills
    from fedtutor_common.runtime.files import require_absent

    if out.suffix.lower() != ".csv" or out.is_dir():
        raise InputError(f"--out {out}: name a file that ends in .csv.")
    is_skills_file = reading.skills_file and reading.skills_file.resolve() == out.resolve()
    if out.resolve().is_relative_to(data.resolve()) and not is_skills_file:
        raise InputError(f"{out} would be part of the export; choose another --out.")
    require_absent([] if force else [out])
    questions = write_skills(read(data, reading), out, reading)
    if json:
        options.print_json({"path": str(out), "questions": questions})
    else:
        print(f"{out}: {questions:,} questions")
        print("Fill in the skill column, with ; between several. Rows may stay empty.")
        print(f"Then give --skills-file {out} to any command that reads this export.")


@app.command()
@with_read_options
def split(
    data: Data,
    out: Folder = Path("sites"),
    sites: options.Sites = None,
    site_column: options.SiteColumn = None,
    split: options.Split = None,
    json: options.Json = False,
    *,
    reading: "ReadOptions",
) -> None:
    """Cut an export into one file for each site. A student stays whole."""
    from fedtutor_client.data.exports.partition import into_sites

    if sites is None and not site_column and not split:
        raise InputError("Say how to cut it: --sites N, --site-column NAME or --split FILE.")
    _require_empty(out)
    parts, _ = into_sites(
        [data], sites=sites, site_column=site_column, split_file=split, options=reading
    )
    dropped = sum((Counter(part.dropped) for part in parts.values()), Counter[str]())
    students = sum(part.students_dropped for part in parts.values())
    written = _write(parts, out, quiet=json)
    if json:
        options.print_json({"sites": written, "dropped": dropped, "students_dropped": students})
        return
    for reason, rows in dropped.items():
        print(f"Left out: {rows:,} rows ({reason}).")
    if students:
        print(f"{students:,} students are in no site.")


@app.command()
def bank(
    files: Annotated[
        list[Path],
        typer.Argument(help="Spreadsheets of questions, Moodle XML, or a curriculum to add to."),
    ],
    out: Annotated[Path, typer.Option(help="The file to write.")] = Path("curriculum.toml"),
    encoding: Annotated[str | None, typer.Option(help="Of CSV files, such as cp1252.")] = None,
    force: options.Force = False,
    json: options.Json = False,
) -> None:
    """Make a curriculum with each question's wording, options, key and skills."""
    from fedtutor_client.data.bank.reading import read_curriculum
    from fedtutor_client.data.exports.writing import write_curriculum
    from fedtutor_common.runtime.files import require_absent

    if out.suffix.lower() != ".toml" or out.is_dir():
        raise InputError(f"--out {out}: name a file that ends in .toml.")
    require_absent([] if force else [out])
    made = read_curriculum(files, encoding)
    write_curriculum(made, out, comment="It has the questions' keys, so keep it from students.")
    questions, skills = len(made.questions), len(made.skills)
    keyed = sum(bool(each.key) for each in made.questions.values())
    if json:
        counts = {"questions": questions, "with_key": keyed, "skills": skills}
        options.print_json({"path": str(out)} | counts)
    else:
        print(f"{out}: {questions:,} questions, {keyed:,} with a key, and {skills:,} skills")
        print(f"Give --curriculum {out} to any command for teachers, or to a run.")


@app.command()
def generate(
    out: Folder = Path("generated"),
    kind: Annotated[
        GeneratedKind,
        typer.Option(help="Schools that practise mathematics, or a Java course's semesters."),
    ] = GeneratedKind.SCHOOLS,
    sites: Annotated[int, typer.Option(min=1, help="How many schools or semesters.")] = 3,
    students: Annotated[
        int | None, typer.Option(min=1, help="At each site. By default, sizes differ.")
    ] = None,
    seed: Annotated[int, typer.Option(help="The same seed gives the same files.")] = 0,
    json: options.Json = False,
) -> None:
    """Write generated data, and the curriculum that was planted in it."""
    from fedtutor_client.data import generate
    from fedtutor_client.data.exports.writing import write_curriculum

    _require_empty(out)
    make = generate.course if kind is GeneratedKind.COURSE else generate.schools
    made, curriculum = make(sites, seed=seed, students=students), out / "curriculum.toml"
    write_curriculum(made.curriculum, curriculum, comment="Generated by `fedtutor data generate`.")
    written = _write(made.sites, out, quiet=json)
    if json:
        options.print_json({"generated": True, "sites": written, "curriculum": str(curriculum)})
    else:
        print(f"{curriculum}: the planted prerequisites")
        print("This data is generated; nobody in it is real.")


def _require_empty(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is in use; give --out a new or empty folder.")


def _write(sites: Mapping[str, "Attempts"], folder: Path, *, quiet: bool) -> dict[str, object]:
    from fedtutor_client.data.exports.writing import write_sites

    written: dict[str, object] = {}
    for name, path in write_sites(sites, folder).items():
        students, attempts = len(sites[name].ids("student")), len(sites[name].frame)
        written[name] = {"path": str(path), "students": students, "attempts": attempts}
        if not quiet:
            print(f"{path}: {students:,} students, {attempts:,} attempts")
    return written
