"""What a school may add to its export: a curriculum, its own resources, and a roster of names."""

import logging
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from fedtutor_client.data.bank.reading import read_curriculum
from fedtutor_client.data.formats import plain
from fedtutor_client.data.formats.markbook import words
from fedtutor_client.data.parsing import ids
from fedtutor_client.data.parsing.sheets import Sheet, header_key, read_first_sheet
from fedtutor_client.data.table import Attempts
from fedtutor_client.tutoring.types import Resource
from fedtutor_common.errors import InputError
from fedtutor_common.protocol.catalogue import Catalogue

_RESOURCE_HEADERS = {
    "skill": "skill_id skill skill_name topic",
    "title": "title name resource",
    "url": "url link",
    "id": "resource_id id",
}
_ROSTER_HEADERS = {
    "student": f"{plain.NAMES['student'].removesuffix('student_name')} {words.NAMES['number']} "
    "sis_user_id sis_login_id login login_id",
    "name": f"{words.NAMES['name']} name_surname name_and_surname student pupil learner",
    "first": "first_name given_name forename",
    "last": "last_name surname family_name",
    "class": f"{plain.NAMES['class']} form group groups tutor_group",
    "email": "email email_address e_mail",
    "other": "other_id",
}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SchoolLists:
    """A school's curriculum, resources and roster. The last three fields come from the roster."""

    curriculum: Catalogue | None = None
    resources: tuple[Resource, ...] = ()
    names: dict[str, str] = field(default_factory=dict)
    classes: tuple[tuple[str, str], ...] = ()
    """(student, class) pairs. If there are any, the classes that the answers name are ignored."""
    other_ids: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """By student, the ids that platforms may know them by."""

    @property
    def students(self) -> set[str]:
        """The ids of the students on the roster."""
        return self.names.keys() | {student for student, _ in self.classes}

    def without_students(self, erased: Collection[str]) -> Self:
        names = {student: name for student, name in self.names.items() if student not in erased}
        classes = tuple(pair for pair in self.classes if pair[0] not in erased)
        return replace(self, names=names, classes=classes)

    def warn_if_roster_mismatches(self, exported: Collection[str]) -> None:
        """Log a warning if the roster does not match `exported`, the export's student ids."""
        if (listed := self.students) and exported and listed.isdisjoint(exported):
            log.warning("The roster has none of the export's students; check its column of ids.")
        elif self.classes and (left := set(exported) - {student for student, _ in self.classes}):
            log.warning(
                "The roster gives no class to %d of the export's students; no teacher sees them.",
                len(left),
            )

    @classmethod
    def read(
        cls,
        export: Attempts | None = None,
        *,
        curriculum: Path | str | None = None,
        resources: Path | str | None = None,
        roster: Path | str | None = None,
        encoding: str | None = None,
    ) -> Self:
        """Read the files that are given. `School.open` describes them.

        The student ids in `export` are used to find the roster's column of ids.
        """
        students = export.ids("student") if export else []
        people = list(_roster_rows(Path(roster), encoding, students)) if roster else []
        names = {row["student"]: row["name"] for row in people if row["name"]}
        spelt = _commonest_spellings(row["class"] for row in people)
        classes = tuple(
            (row["student"], spelt[row["class"].casefold()]) for row in people if row["class"]
        )
        if roster and not (names or classes):
            raise InputError(f"{roster} gives no names or classes; add a column 'name' or 'class'.")
        return cls(
            read_curriculum([Path(curriculum)], encoding) if curriculum else None,
            tuple(dict.fromkeys(_resources(Path(resources), encoding))) if resources else (),
            names,
            classes,
            _other_ids(people),
        )


def _commonest_spellings(names: Iterable[str]) -> dict[str, str]:
    """Map each case-folded name to its commonest spelling."""
    return {name.casefold(): name for name, _ in reversed(Counter(names).most_common())}


def _roster_rows(path: Path, encoding: str | None, students: list[str]) -> Iterator[dict[str, str]]:
    """Yield the roster's rows. `students` are the export's student ids.

    If several columns could hold the ids, the one with the usual header is taken, unless another
    matches far more of `students`. An id that differs from the export's only in letter case takes
    the export's spelling, unless either file has both spellings.
    """
    sheet = read_first_sheet(path, _ROSTER_HEADERS.values(), encoding)
    usual = [sheet.find(name) for name in _ROSTER_HEADERS["student"].split()]
    others = [
        at for at, name in enumerate(sheet.keys) if name != header_key(_ROSTER_HEADERS["other"])
    ]
    places = [at for at in dict.fromkeys([*usual, *others]) if at is not None] or [0]
    cells = sheet.load({"cells": places})["cells"].mapped(ids.normalise_student_id)
    times = Counter(map(str.casefold, students))
    exported = {student.casefold(): student for student in students}
    matches = cells.per_cell([text.casefold() in exported for text in cells.texts]).sum(0)
    best = places[int((2 * matches >= matches.max()).argmax())]
    id_at = best if best in usual or matches.any() else None
    at = plain.locate_columns(
        sheet, {to: names for to, names in _ROSTER_HEADERS.items() if to != "student"}
    )
    if at.get("name") == id_at and id_at in usual:
        names = (
            name for name in _ROSTER_HEADERS["name"].split() if header_key(name) != sheet.keys[best]
        )
        at = {to: at[to] for to in at if to != "name"} | plain.locate_columns(
            sheet, {"name": " ".join(names)}
        )
    at |= {} if id_at is None else {"student": id_at}
    people = [row for _, row in _rows(sheet, _ROSTER_HEADERS, at, "student")]
    listed = Counter(
        map(str.casefold, {ids.normalise_student_id(row["student"]) for row in people})
    )
    for row in people:
        student, whole = (
            ids.normalise_student_id(row["student"]),
            row["name"] * (row["last"] in row["name"]),
        )
        if times[folded := student.casefold()] == listed[folded] == 1:
            student = exported[folded]
        name = whole or f"{row['first'] or row['name']} {row['last']}".strip()
        yield row | {"student": student, "name": name}


def _other_ids(people: list[dict[str, str]]) -> dict[str, tuple[str, ...]]:
    found: dict[str, tuple[str, ...]] = {}
    for row in people:
        given = (
            ids.normalise_student_id(row[column]) for column in ("email", "other") if row[column]
        )
        found[row["student"]] = (*found.get(row["student"], ()), *given)
    return {student: own for student, own in found.items() if own}


def _resources(path: Path, encoding: str | None) -> Iterator[Resource]:
    sheet = read_first_sheet(path, _RESOURCE_HEADERS.values(), encoding)
    found = plain.locate_columns(sheet, _RESOURCE_HEADERS)
    for number, row in _rows(sheet, _RESOURCE_HEADERS, found, "skill", "title"):
        if row["url"] and not row["url"].lower().startswith(("https://", "http://")):
            raise InputError(f"{path}, row {number}: the link must start with https:// or http://.")
        yield Resource(row["id"] or row["title"], row["skill"], row["title"], row["url"] or None)


def _rows(
    sheet: Sheet, headers: Mapping[str, str], found: Mapping[str, int], *required: str
) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield each row's number and cells. A column that is absent reads as blank."""
    for meaning in required:
        if meaning not in found:
            raise sheet.missing_column_error(
                f"for the {meaning}", f"name it {headers[meaning].split()[0]}"
            )
    rows = sheet.load(found)
    columns = {meaning: column.cleaned() for meaning, column in rows.columns.items()}
    for meaning in required:
        columns[meaning].refuse(columns[meaning].texts == "", "is blank; fill it in")
    for meaning in columns.keys() & {"name", "title", "skill"}:  # Pasted text has odd spaces.
        columns[meaning] = columns[meaning].mapped(lambda cell: " ".join(cell.split()))
    cells = {meaning: column.per_cell(column.texts) for meaning, column in columns.items()}
    for place, number in enumerate(rows.numbers.tolist()):
        yield number, {name: cells[name][place] if name in cells else "" for name in headers}
