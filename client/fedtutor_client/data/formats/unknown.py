"""What to tell a person whose sheet is in no known layout."""

import re
from contextlib import suppress

import numpy as np

from fedtutor_client.data.clarification import Alternative, Cell
from fedtutor_client.data.drafts import marking
from fedtutor_client.data.formats import plain
from fedtutor_client.data.formats.quizzes import DATE
from fedtutor_client.data.options import ReadOptions
from fedtutor_client.data.parsing.cells import as_marks
from fedtutor_client.data.parsing.sheets import Sheet
from fedtutor_common.errors import InputError

ROWS_SAMPLED_FOR_HINTS = 10_000
_ROLES = {"student": "a student", "problem": "a question", "correct": "right or wrong"}


def is_linked_to_a_form(sheet: Sheet) -> bool:
    """Return whether the sheet looks like the spreadsheet that is linked to a Google Form.

    Such a sheet's rows start with a time, and have a score such as `2 / 3` in column 2 or 3.
    """
    if sheet.keys[:1] == ["timestamp"] and "score" in sheet.keys[:3]:
        return True
    rows = [row for row in sheet.top[sheet.header_row :] if row and re.match(DATE, row[0])]
    scores = [
        [at for at, cell in enumerate(row) if re.fullmatch(r"[\d.,]+ / \d+", cell)] for row in rows
    ]
    return bool(rows) and all(found in ([1], [2]) for found in scores)


def unrecognised_layout_error(
    sheet: Sheet, options: ReadOptions, *, has_header: bool = True
) -> plain.UnrecognisedLayout:
    """Return the error for a sheet in no known layout.

    The error says which column a table with one answer to a row would need, and suggests columns.

    Args:
        sheet: The sheet that was not recognised.
        options: The options that the user gave.
        has_header: If False, the suggested options also say that the sheet has no header.
    """
    if is_linked_to_a_form(sheet):
        problem = (
            "this looks like the spreadsheet that is linked to a Google Form, which has responses "
            "but no marks; in the form, choose Download responses (.csv), or add a row named KEY"
        )
        return plain.UnrecognisedLayout(
            sheet.name, problem, alternatives=[marking.KEY_FILE_ALTERNATIVE]
        )
    lacking = plain.missing_columns(sheet, options)
    what, meaning = next(iter(lacking.items()), ("of marks", "score"))
    if header := dict[str, str](options.columns.items()).get(meaning):
        return plain.UnrecognisedLayout(
            sheet.name, sheet.missing_column_message(repr(header), "check the name")
        )
    with suppress(InputError):
        if found := _likely_columns(sheet, options, [*lacking.values()]):
            said = ", ".join(f"{cell.text!r} is {_ROLES[one]}" for one, cell in found.items())
            given = {"columns": {one: cell.column for one, cell in found.items()}}
            answer = Alternative(
                condition=said, options=given if has_header else {"header_row": 0} | given
            )
            problem = f"a row seems to be one answer, but there is no column {what}"
            return plain.UnrecognisedLayout(sheet.name, problem, [*found.values()], [answer])
    remedy = f"name it by --column {meaning}=NAME if a row is one answer"
    if len(sheet.header) == 1:
        remedy = "put commas, semicolons or tabs between the cells"
    elif [*lacking.values()] == ["student", "correct"]:
        remedy += ", or if each student has a column, transpose the sheet so that each has a row"
    else:
        remedy += ", or give --questions HEADER for each column that holds a question's marks"
    return plain.UnrecognisedLayout(sheet.name, sheet.missing_column_message(what, remedy))


def _likely_columns(sheet: Sheet, options: ReadOptions, meanings: list[str]) -> dict[str, Cell]:
    """Guess a column for each of `meanings`, and return one example cell of each.

    The outcome is the only column of 0 and 1. Columns whose values recur are taken for the student
    and the question, in that order. Returns nothing unless every meaning gets a column.
    """
    taken = plain.locate_columns(sheet, plain.NAMES, options)
    cells = sheet.load({"cells": [*range(len(sheet.header))]})["cells"]
    sample, values = cells.codes[:ROWS_SAMPLED_FOR_HINTS], as_marks(cells.texts)
    complete = np.flatnonzero(~cells.blank[:ROWS_SAMPLED_FOR_HINTS].any(1))
    free = [at for at, name in enumerate(sheet.header) if name and at not in taken.values()]
    outcomes = [at for at in free if {*values[sample[complete, at]]} == {0, 1}]
    ids = [at for at in free if at not in outcomes and 1 < len({*sample[:, at]}) <= len(sample) / 2]
    places = dict(zip([one for one in meanings if one != "correct"], ids, strict=False))
    places |= {"correct": outcomes[0]} if "correct" in meanings and len(outcomes) == 1 else {}
    if len(places) < len(meanings) or not len(complete):
        return {}
    row, number = sample[complete[0]], int(cells.rows[complete[0]])
    return {
        one: Cell(row=number, column=sheet.header[at], text=cells.texts[row[at]][:60])
        for one, at in places.items()
    }
