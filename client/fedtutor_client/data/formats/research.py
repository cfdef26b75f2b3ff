"""The files of two research tools that are not tables: DKT's three lines, and py-irt's JSON."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, dropwhile
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from fedtutor_client.data.drafts import column_conversion, marking
from fedtutor_client.data.drafts.assembly import Draft
from fedtutor_client.data.options import ReadOptions
from fedtutor_client.data.parsing import ids
from fedtutor_client.data.parsing.cells import Rows
from fedtutor_client.data.parsing.choices import Choices
from fedtutor_client.data.parsing.sheets import Sheet, rows_to_columns
from fedtutor_client.data.parsing.sources import File
from fedtutor_client.data.split import stable_hash
from fedtutor_common.errors import InputError

_CELL = re.compile(r"""[^\s,;|"]+""")
_NUMBER = re.compile(r"-?[\d.]+")
_THREE_LINES = "a student has three lines: how many answers, their skills, and 1 or 0 for each"


def is_three_lines(sheet: Sheet) -> bool:
    """Return whether the sheet looks like DKT's format of three lines for each student.

    That is a short line, two lines with equally many numbers, and soon another short line. Variants
    with more lines also match, so that they are refused instead of being read as marks.
    """
    lines = [cells for _, cells in _lines(map(" ".join, sheet.top))]
    if len(lines) < 3 or not all(_NUMBER.fullmatch(cell) for cell in chain(*lines[:3])):
        return False
    first, asked, outcomes, *later = map(len, lines[:7])
    counts = first == 1 and lines[0][0] == str(asked)
    return asked == outcomes and (counts or (first <= 2 and first < asked and first in later))


def _lines(text: Iterable[str]) -> Iterator[tuple[int, list[str]]]:
    """Yield each line's number and cells, skipping blank lines and any title."""
    numbered = enumerate(map(_CELL.findall, text), start=1)
    filled = ((number, cells) for number, cells in numbered if cells)
    return dropwhile(lambda line: not _NUMBER.fullmatch(line[1][0]), filled)


def read_three_lines(file: File, sheet: Sheet, options: ReadOptions) -> Draft:
    """Read DKT's format. It has no student ids, so a student's id is a digest of their answers.

    A student's first line is not used, since some copies have the student's number there in place
    of the number of answers.
    """
    lines = _lines(file.text(sheet.encoding))
    skills, outcomes, numbers, digests = [], [], [], []
    for start, count in lines:
        (_, asked), (number, right) = next(lines, (0, [])), next(lines, (0, []))
        if len(count) > 1 or len(right) != len(asked) or not asked:
            remedy = "write other layouts as a table with one answer to a row"
            raise InputError(f"{file.name}, from line {start}: {_THREE_LINES}; {remedy}.")
        skills.append(pa.array(asked))
        outcomes.append(pa.array(right))
        numbers.append(number)
        digests.append(stable_hash(" ".join(asked + right)))
    lengths = [*map(len, skills)]
    students = pa.array(ids.anonymous_student_ids(sheet.title, pd.Series(digests, dtype="uint64")))
    students = students.take(np.repeat(np.arange(len(lengths)), lengths))
    grid = [pa.chunked_array(students), pa.chunked_array(skills), pa.chunked_array(outcomes)]
    table = replace(
        sheet, header=["student", "skills", "outcomes"], header_row=0, grid=lambda _: grid
    )
    rows = table.load({"student": 0, "skills": 1, "correct": 2})
    rows.renumber(np.repeat(numbers, lengths)[rows.numbers - 1], "line")
    return _draft(table, rows, options, "three-line")


def is_py_irt(file: File) -> bool:
    if file.suffix not in (".jsonl", ".jsonlines"):
        return False
    with file.open() as stream:
        return b'"subject_id"' in stream.read(1000)


def read_py_irt(file: File, options: ReadOptions, choices: Choices) -> Draft:
    """Each line is like `{"subject_id": "ann", "responses": {"q1": 1, "q2": 0}}`."""
    answers, numbers = list[tuple[Any, ...]](), list[int]()
    for number, line in enumerate(file.text(file.encoding(options.encoding, choices)), start=1):
        try:
            if line.strip():
                subject = json.loads(line)
                answers += [(subject["subject_id"], *one) for one in subject["responses"].items()]
                numbers += [number] * len(subject["responses"])
                # This raises if a JSON escape is an unpaired surrogate.
                json.dumps(subject, ensure_ascii=False).encode()
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            raise InputError(
                f"{file.name}, line {number}: not a subject_id with responses."
            ) from None
    title, grid = str(file.path_without_gz.with_suffix("")), partial(rows_to_columns, answers, 0)
    table = Sheet(
        file.name, title, ["subject_id", "item_id", "response"], 0, grid, choices.within(title)
    )
    rows = table.load({"student": 0, "problem": 1, "correct": 2})
    rows.renumber(np.array(numbers, np.int32)[rows.numbers - 1], "line")
    return _draft(table, rows, options, "py-irt")


def _draft(table: Sheet, rows: Rows, options: ReadOptions, format: str) -> Draft:
    marking.replace_mark_codes(rows, options)
    rows.columns["correct"] = marking.replace_minus_one(rows["correct"], options.minus_one)
    return replace(column_conversion.build_draft(table, rows, options, format), notes=[])
