"""Turns exports into named sites: one site for each export, or one export divided by student."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from unicodedata import category

import numpy as np
import pandas as pd

from fedtutor_client.data.exports.reading import read
from fedtutor_client.data.formats import plain
from fedtutor_client.data.options import ReadOptions
from fedtutor_client.data.parsing import ids
from fedtutor_client.data.parsing.sheets import read_first_sheet
from fedtutor_client.data.parsing.sources import natural_order
from fedtutor_client.data.split import Role, Split, stable_hash
from fedtutor_client.data.table import Attempts, drop_unused_categories
from fedtutor_common.errors import InputError

MIN_STUDENTS = 10
"""The fewest students that a value of `site_column` needs to become a site."""

_PUNCTUATION = " .'&()-"
_SPLIT_NAMES = {"student": plain.NAMES["student"], "role": "split role set", "site": "site"}
_ROLES = {role.name.lower(): role for role in Role} | {
    "training": Role.TRAIN,
    "valid": Role.VALIDATION,
    "val": Role.VALIDATION,
    "dev": Role.VALIDATION,
}


def into_sites(
    paths: Sequence[Path | str],
    *,
    sites: int | None = None,
    site_column: str | None = None,
    split_file: Path | str | None = None,
    language: str | None = None,
    options: ReadOptions | None = None,
) -> tuple[dict[str, Attempts], Split]:
    """Read the exports, and return each site's attempts by its name, and the students' roles.

    Summed over the sites, `dropped` and `students_dropped` count all that was left out.

    Args:
        paths: One export for each site, or a single export to divide.
        sites: Divide the export at random into this many sites.
        site_column: Divide the export by the column with this header.
        split_file: A table that gives each student a role, a site or both.
        language: The language of the programs, which overrides `options.language`.
        options: How to read the exports.
    """
    options = options or ReadOptions()
    if language:
        options = ReadOptions.checked({**dict(options), "language": language}, "--language")
    split, site_of = read_split(Path(split_file), options) if split_file else (Split(), {})
    cuts = (sites is not None) + bool(site_column)
    if cuts + bool(site_of) > 1:
        raise InputError("Give only one of --sites, --site-column and a split file with sites.")
    if not paths or (cuts and len(paths) > 1):
        raise InputError("Give one DATA for each site, or one DATA with --sites or --site-column.")
    if len({Path(path).resolve() for path in paths}) < len(paths):
        raise InputError("The same DATA is given twice; use --sites to cut one file into several.")

    tables = [read(path, options, site_column=site_column) for path in paths]
    if split.fixed is not None:
        tables = [_keep_students(table, split.fixed, "not in the split file") for table in tables]
    if sites is not None:
        return into_random_sites(tables[0], sites), split
    if site_column:
        return _by_column(tables[0], site_column), split
    if site_of and len(tables) == 1:
        return cut_by_student(tables[0], site_of), split
    return dict(zip(site_names(_labels(paths)), tables, strict=True)), split


def into_random_sites(attempts: Attempts, sites: int) -> dict[str, Attempts]:
    """Divide the students into `sites` sites of equal size, by a hash of their ids.

    The hash is different from the one that assigns roles.
    """
    students = sorted(attempts.ids("student"), key=lambda student: stable_hash(f"site\0{student}"))
    if not 1 <= sites <= len(students):
        raise InputError(f"--sites must be from 1 to {len(students)}, the number of students.")
    return cut_by_student(
        attempts, {name: f"site-{at % sites + 1}" for at, name in enumerate(students)}
    )


def read_split(path: Path, options: ReadOptions) -> tuple[Split, dict[str, str]]:
    """Return the roles and each student's site from a split file. Either column may be absent."""
    sheet = read_first_sheet(path, _SPLIT_NAMES.values(), options.encoding)
    at = plain.locate_columns(sheet, _SPLIT_NAMES)
    if "student" not in at or len(at) < 2:
        raise sheet.missing_column_error(
            "for the student, split or site", "name them student_id, split and site"
        )
    rows = sheet.load(at)
    found = {meaning: column.cleaned() for meaning, column in rows.columns.items()}
    found["student"] = ids.normalise_student_ids(found["student"])
    for column in found.values():
        column.refuse(column.texts == "", "is blank; fill it in or remove the row")
    if role := found.get("role"):
        found["role"] = role = role.mapped(str.lower)
        role.refuse(~role.texts.isin(_ROLES), "is not train, validation or test")
    table = pd.DataFrame({meaning: column.strings() for meaning, column in found.items()})
    clash = table.duplicated("student") & ~table.duplicated()
    found["student"].refuse_cells(clash.to_numpy(), "is listed twice, differently; keep one row")
    given = {name: dict(zip(table["student"], table[name], strict=True)) for name in found}
    roles = {student: _ROLES[name] for student, name in given.get("role", {}).items()}
    return Split(fixed=roles if role else None), given.get("site", {})


def site_names(labels: Iterable[str]) -> list[str]:
    """Return a valid `SiteName` for each label.

    The names are distinct even on a disk that ignores letter case.
    """
    names, taken = [], set()
    for label in labels:
        allowed = "".join(
            character if _is_allowed_in_name(character) else "-" for character in label
        )
        name = stem = allowed.lstrip(_PUNCTUATION)[:56].rstrip(" .-")
        name, copy = name or "site", 1
        while name.casefold() in taken:
            copy += 1
            name = f"{stem or 'site'}-{copy}"
        taken.add(name.casefold())
        names.append(name)
    return names


def _is_allowed_in_name(character: str) -> bool:
    return (
        character.isalpha()
        or character in _PUNCTUATION
        or category(character) in ("Nd", "Mn", "Mc", "Pc")
    )


def _labels(paths: Sequence[Path | str]) -> list[str]:
    """Return each file's name, or its folder's where the name does not tell the files apart."""
    whole = [Path(path).absolute() for path in paths]
    whole = [path.resolve() if path.name == ".." else path for path in whole]
    stems = [p.name if p.is_dir() else Path(p.name.removesuffix(".gz")).stem for p in whole]
    times = Counter(stems)
    return [
        path.parent.name if times[stem] > 1 or stem.lower() == "maintable" else stem
        for path, stem in zip(whole, stems, strict=True)
    ]


def _by_column(attempts: Attempts, column: str) -> dict[str, Attempts]:
    """Divide the attempts into sites by their `site` column, whose header was `column`.

    All of a student's answers go to the site that most of those answers name.
    """
    frame, site_of = attempts.frame, pd.Series(dtype="str")
    if "site" in frame:
        answers = frame.groupby(["student", "site"], observed=True).size()
        pairs = answers.sort_values(ascending=False, kind="stable").index.to_frame(index=False)
        site_of = pairs.astype("str").drop_duplicates("student").set_index("student")["site"]
    large = site_of[site_of.map(site_of.value_counts()) >= MIN_STUDENTS]
    if large.empty:
        raise InputError(f"No value of {column!r} has {MIN_STUDENTS} students; try another column.")
    attempts = _keep_students(attempts, site_of.index, f"student has no {column}")
    attempts = _keep_students(attempts, large.index, f"site has under {MIN_STUDENTS} students")
    attempts = replace(attempts, frame=attempts.frame.drop(columns="site"))
    return cut_by_student(attempts, dict(zip(large.index, large, strict=True)))


def _keep_students(attempts: Attempts, students: Iterable[str], reason: str) -> Attempts:
    """Return the attempts of `students`, and count the other rows as dropped for `reason`."""
    keep = attempts.frame["student"].isin(list(students)).to_numpy()
    if keep.all():
        return attempts
    if not keep.any():
        raise InputError("The split file lists none of the students; check that the ids agree.")
    kept = attempts.where(keep)
    gone = len(attempts.ids("student")) - len(kept.ids("student"))
    return replace(
        kept,
        dropped=dict(Counter(attempts.dropped) + Counter({reason: int((~keep).sum())})),
        students_dropped=attempts.students_dropped + gone,
    )


def cut_by_student(attempts: Attempts, site_of: dict[str, str]) -> dict[str, Attempts]:
    """Divide the attempts into sites, where `site_of` gives each student's site.

    The first site gets the whole file's notes and its counts of dropped rows and students.
    """
    attempts = _keep_students(attempts, site_of, "not in the split file")
    student_sites = [site_of[student] for student in attempts.ids("student")]
    labels = sorted(set(student_sites), key=natural_order)
    site = pd.Index(labels).get_indexer(pd.Index(student_sites))[
        attempts.frame["student"].cat.codes
    ]
    groups = np.split(np.argsort(site, kind="stable"), np.cumsum(np.bincount(site))[:-1])
    sites = {}
    for name, rows in zip(site_names(labels), groups, strict=True):
        frame = drop_unused_categories(attempts.frame.take(rows).reset_index(drop=True))
        sites[name] = replace(attempts, frame=frame)
        attempts = replace(attempts, dropped={}, students_dropped=0, notes=())
    return sites
