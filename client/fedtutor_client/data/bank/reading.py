"""Reads a curriculum from its own TOML file, from Moodle XML or from spreadsheets."""

from collections.abc import Sequence
from pathlib import Path

from fedtutor_client.data.bank import moodle_xml, spreadsheet
from fedtutor_client.data.formats.quizzes import number_duplicates
from fedtutor_client.data.parsing.sheets import SUFFIXES
from fedtutor_common.errors import InputError
from fedtutor_common.protocol.catalogue import Catalogue


def read_curriculum(paths: Sequence[Path], encoding: str | None = None) -> Catalogue:
    """Read one or several files into one curriculum.

    Args:
        paths: The files. If two define the same skill or question, a TOML file is preferred, and
            then the earlier file.
        encoding: The encoding of spreadsheets that are text files, such as CSV.
    """
    tables = [path for path in paths if path.suffix.lower() in SUFFIXES]
    banks = [path for path in paths if path.suffix.lower() == ".xml"]
    written = [Catalogue.from_toml(path) for path in paths if path not in tables + banks]
    if not tables + banks:
        return written[0] if len(written) == 1 else Catalogue.union(written)
    source = ", ".join(map(str, tables + banks))
    found = [*spreadsheet.read(tables, encoding), *(e for p in banks for e in moodle_xml.read(p))]
    if not (found := [(name, fields) for name, fields in found if name]):
        raise InputError(f"{source} has no questions.")
    names = number_duplicates(name for name, _ in found)
    questions = dict(zip(names, (fields for _, fields in found), strict=True))
    skills: dict[str, object] = {s: {} for fields in questions.values() for s in fields["skills"]}
    made = Catalogue.checked({"skills": skills, "questions": questions}, source)
    return Catalogue.union([*written, made])
