"""Finds a mark book's header row, and reads the rows directly above and below it.

Those rows may hold more of the columns' names, full marks or the answer key.
"""

import re
from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import accumulate

import numpy as np
import pandas as pd

from fedtutor_client.data.formats.markbook import words
from fedtutor_client.data.formats.quizzes import IDENTITY_MEANINGS
from fedtutor_client.data.options import ReadOptions
from fedtutor_client.data.parsing.cells import as_numbers
from fedtutor_client.data.parsing.sheets import Sheet, header_key
from fedtutor_common.protocol.arrays import Array

_IDENTITY_KEYS = {
    header_key(name) for one in IDENTITY_MEANINGS for name in words.NAMES.get(one, "").split()
}
Cells = dict[int, str]
"""Some cells of one row, by position."""


@dataclass(frozen=True)
class Heading:
    sheet: Sheet
    """The sheet, with a header of several rows joined into one row."""
    is_missing: bool = False
    """True if there is no header, so that the columns are named by their letters."""
    full_marks: Cells = field(default_factory=dict)
    key: Cells = field(default_factory=dict)


class _FirstRows:
    """The sheet's first rows, as arrays of [rows, columns]. Rows are counted from 0."""

    def __init__(self, sheet: Sheet) -> None:
        width = max(map(len, sheet.top))
        self.cells = np.array([row + [""] * (width - len(row)) for row in sheet.top], object)
        flat, distinct = pd.factorize(self.cells.ravel())
        codes, texts = flat.reshape(self.cells.shape), pd.Series(distinct, dtype="str")
        values, is_word = words.parse_marks_and_words(texts)
        self.filled, self.numbers = self.cells != "", as_numbers(texts)[codes]
        self.is_mark, self.is_word = ~np.isnan(values)[codes], is_word[codes]
        self.is_option = np.asarray(texts.str.fullmatch(words.OPTION + "|(?i:t|true|false)"))[codes]
        self.is_identity = np.array([header_key(text) in _IDENTITY_KEYS for text in distinct])[
            codes
        ]

    def at(self, row: int, where: Array) -> Cells:
        """Return the filled cells of the row in the columns of the mask `where`."""
        return {int(at): self.cells[row, at] for at in np.flatnonzero(where & self.filled[row])}

    def says(self, row: int, label: str) -> bool:
        """Return whether any cell of the row matches the regular expression `label`."""
        return any(re.fullmatch(label, " ".join(cell.split())) for cell in self.cells[row] if cell)


def find(sheet: Sheet, options: ReadOptions) -> Heading:
    """Return the mark book's header, with any full marks and key that are stated next to it."""
    if not sheet.top or options.header_row == 0:
        return Heading(sheet, is_missing=bool(sheet.top))
    top, choose = _FirstRows(sheet), sheet.choices.choose
    row, is_missing = (sheet.header_row - 1, False) if options.header_row else _find_header_row(top)
    row = choose("row of the mark book's header", lambda: row + 1, sheet.header_row) - 1
    if choose("has no header", lambda: is_missing, False):
        return Heading(replace(sheet.headed_by(0), header_row=row), is_missing=True)
    return _read_stacked_rows(sheet, top, min(row, len(sheet.top) - 1), options)


def _find_header_row(top: _FirstRows) -> tuple[int, bool]:
    """Return the header's row and False.

    If there is no header, return the first row of marks and True.
    """
    filled = top.filled.sum(1)
    # A title row may contain "Name" too. Unlike a header, it has few cells, and the next row does
    # not continue it.
    continued = (top.is_identity[:-1] & ~top.filled[1:]).any(1) * filled[1:]
    width = np.maximum(filled, np.append(continued, 0) * (filled > 2))
    if (has_identity_header := top.is_identity.any(1) & (2 * width >= filled.max())).any():
        return int(np.argmax(has_identity_header * width)), False
    is_lettered = top.is_option.sum() > top.is_mark.sum()
    is_answer = top.is_mark | (top.is_option & is_lettered)
    is_name = top.is_word & ~is_answer
    columns = is_answer.any(0) & (is_answer.sum(0) >= is_name.sum(0))
    is_names_row = [
        2 * len(names) >= columns.sum() and len({*names}) >= min(2, columns.sum())
        for names in (cells[columns & is_name[row]] for row, cells in enumerate(top.cells))
    ]
    is_answers_row = 2 * is_answer[:, columns].sum(1) > columns.sum()
    is_answers_row[:-1] &= ~np.array(
        is_names_row[1:], bool
    )  # Above names, it is a key or full marks.
    if not is_answers_row.any():
        return int(np.argmax([len({*cells} - {""}) for cells in top.cells])), False
    first = int(is_answers_row.argmax())
    if any(is_names_row[:first]):
        return int(np.flatnonzero(is_names_row[:first])[-1]), False
    mixed = top.filled[:first, columns].mean(1) > 0.75  # As in "1, 2, 3, Total, Grade".
    if (mixed := mixed & is_name[:first, columns].any(1)).any():
        return int(np.flatnonzero(mixed)[-1]), False
    return first, not _has_question_numbers(top.numbers[first:, columns & top.is_mark[first]])


def _has_question_numbers(rows: Array) -> bool:
    """Return whether the first row holds question numbers, which increase or are unlike marks."""
    numbers, highest = rows[0], np.fmax.reduce(rows[1:], initial=0)
    if len(numbers) > 2 and (np.diff(numbers) > 0).all():
        return True
    are_distinct = len({*numbers}) == len(numbers) > 1 and numbers.min() >= 1
    return bool(are_distinct and len(rows) > 1 and (numbers > highest).all())


def _read_stacked_rows(sheet: Sheet, top: _FirstRows, row: int, options: ReadOptions) -> Heading:
    """Join the header at `row` with the rows around it, and take out full marks and the key."""
    is_label_column = top.is_identity[row].copy()
    first = int(top.filled[row:].any(0).argmax())
    is_label_column[first] |= not words.is_named_like_question(top.cells[row, first])
    last = row
    while last + 1 < len(top.cells) and _continues_header(top, last + 1, is_label_column):
        last += 1
    names = [top.cells[at] for at in range(last, row - 1, -1)]
    highest = np.fmax.reduce(top.numbers[last + 1 :], initial=0)
    is_option_column = top.is_option[last + 1 :].sum(0) > np.isfinite(top.numbers[last + 1 :]).sum(
        0
    )
    full_marks, answers = Cells(), Cells()
    for above in reversed(np.flatnonzero(top.filled[:row].any(1)).tolist()):
        cells, numbers = top.at(above, ~is_label_column), top.numbers[above]
        user_meaning = options.rows.get(str(above + 1))
        sheet.choices.applied.add(f"rows {above + 1}")
        is_bare = (
            not user_meaning and len(cells) > 1 and not top.filled[above, is_label_column].any()
        )
        over_options = {at: cell for at, cell in cells.items() if is_option_column[at]}
        are_options = (
            2 * len(over_options) > len(cells) and top.is_option[above, [*over_options]].all()
        )
        is_named = len(cells) > 1 and not user_meaning and top.says(above, words.KEY)
        if user_meaning == "key" or is_named:
            answers = answers or cells
        elif is_bare and are_options:
            answers = answers or over_options
        elif user_meaning == "full-marks" or (
            not user_meaning and _states_full_marks(top, above, highest, is_bare)
        ):
            full_marks = full_marks or top.at(above, ~np.isnan(numbers))
        elif not user_meaning:
            names.append(top.cells[above])
    if len(names) > 1 and (stated := _full_marks_under_names(names[0], names[1])):
        full_marks, names[0] = (
            stated,
            np.where(np.isin(range(len(is_label_column)), [*stated]), "", names[0]),
        )
    header = _join_header_rows(names)[: max(len(sheet.top[at]) for at in range(row, last + 1))]
    return Heading(replace(sheet, header=header, header_row=last + 1), False, full_marks, answers)


def _continues_header(top: _FirstRows, row: int, is_label_column: Array) -> bool:
    """Return whether the row is a further line of the header.

    Such a row has no student. It names columns in words, or by numbers under a shared name.
    """
    cells = top.filled[row] & ~is_label_column
    if cells.sum() < 2 or (top.filled[row] & is_label_column & ~top.is_identity[row]).any():
        return False
    if top.says(row, words.KEY) or top.says(row, words.FULL_MARKS):
        return False
    named = top.is_word[row] & ~top.is_option[row]
    if 2 * named[cells].sum() > cells.sum():
        return not (top.cells[row] == top.cells[row - 1]).all()
    return bool(
        is_label_column.any()
        and not top.filled[row - 1, cells].all()
        and _look_like_question_numbers(top.numbers[row, cells])
    )


def _look_like_question_numbers(numbers: Array) -> bool:
    """Return whether the numbers run like question numbers: 1, 2, 3, 1, 2, or 4, 7, 12."""
    steps = np.diff(numbers)
    return bool(
        (steps > 0).all() or ((steps == 1).any() and ((steps == 1) | (numbers[1:] == 1)).all())
    )


def _states_full_marks(top: _FirstRows, row: int, highest: Array, is_bare: bool) -> bool:
    numeric = ~np.isnan(top.numbers[row])
    if numeric.sum() < 2 or (top.filled[row] & ~numeric).sum() > (not is_bare):
        return False
    if top.says(row, words.FULL_MARKS):
        return True
    numbers = top.numbers[row, numeric]
    named = top.says(row, words.MAYBE_FULL_MARKS) or (
        is_bare and not _look_like_question_numbers(numbers)
    )
    return named and 2 * (numbers >= highest[numeric]).sum() > len(numbers)


def _full_marks_under_names(lowest: Array, above: Array) -> Cells:
    """Return the full marks that the header's last row states, if it does.

    Numbers that run like question numbers are not taken for full marks, unless the names above them
    are already numbered.
    """
    found = {at: words.FULL_MARKS_CELL.fullmatch(cell) for at, cell in enumerate(lowest)}
    stated = {at: number[1] for at, number in found.items() if number}
    if len(stated) < 2 or not all(above[at] for at in stated):
        return {}
    numbers = as_numbers(pd.Series(lowest[[*stated]], dtype="str"))
    is_named = all(re.search(r"\d", above[at]) for at in stated)
    return stated if is_named or not _look_like_question_numbers(numbers) else {}


def _join_header_rows(stack: list[Array]) -> list[str]:
    """Join the header's rows, given from the bottom up, into one name for each column.

    A group's name is put before names that would otherwise recur. A merged cell has its text at its
    top left, so a blank is filled from above or from the left.
    """
    header: list[str] = stack[0].tolist()
    for cells in stack[1:]:
        start = next((at for at, name in enumerate(header) if name), 0)
        groups: list[str] = [*accumulate(cells, lambda left, cell: cell or left)]
        name_counts = Counter(header)
        filled, grouped = [], []
        for at, (name, cell) in enumerate(zip(header, cells, strict=True)):
            filled.append(name or cell * (at > start or header_key(cell) in _IDENTITY_KEYS))
            in_group = name and (name_counts[name] > 1 or words.is_named_like_question(name))
            grouped.append(f"{groups[at]} {name}".strip() if in_group else filled[-1])
        header = grouped if len({*grouped}) > len({*filled}) else filled
    return header
