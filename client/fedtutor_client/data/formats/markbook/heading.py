"""The top of a mark book: which row is the header, and what the rows stacked on it say."""

import re
from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import accumulate

import numpy as np
import pandas as pd

from fedtutor_client.data.formats.markbook import words
from fedtutor_client.data.formats.quizzes import IDENTITIES
from fedtutor_client.data.options import ReadOptions
from fedtutor_client.data.parsing.cells import as_numbers
from fedtutor_client.data.parsing.sheets import Sheet, key
from fedtutor_common.protocol.arrays import Array

_IDENTITY_KEYS = {key(name) for one in IDENTITIES for name in words.NAMES.get(one, "").split()}
Cells = dict[int, str]
"""Some cells of one row, by position."""


@dataclass(frozen=True)
class Heading:
    sheet: Sheet
    """With the stacked rows joined into one header."""
    is_missing: bool = False
    """There is no header, so the columns go by their letters."""
    full_marks: Cells = field(default_factory=dict)
    key: Cells = field(default_factory=dict)


class _Top:
    """The first rows, as arrays of [rows, columns]. Here rows count from 0."""

    def __init__(self, sheet: Sheet) -> None:
        width = max(map(len, sheet.top))
        self.cells = np.array([row + [""] * (width - len(row)) for row in sheet.top], object)
        flat, distinct = pd.factorize(self.cells.ravel())
        codes, texts = flat.reshape(self.cells.shape), pd.Series(distinct, dtype="str")
        values, is_word = words.values_and_words(texts)
        self.filled, self.numbers = self.cells != "", as_numbers(texts)[codes]
        self.is_mark, self.is_word = ~np.isnan(values)[codes], is_word[codes]
        self.is_option = np.asarray(texts.str.fullmatch(words.OPTION + "|(?i:t|true|false)"))[codes]
        self.is_identity = np.array([key(text) in _IDENTITY_KEYS for text in distinct])[codes]

    def at(self, row: int, where: Array) -> Cells:
        return {int(at): self.cells[row, at] for at in np.flatnonzero(where & self.filled[row])}

    def says(self, row: int, label: str) -> bool:
        return any(re.fullmatch(label, " ".join(cell.split())) for cell in self.cells[row] if cell)


def find(sheet: Sheet, options: ReadOptions) -> Heading:
    if not sheet.top or options.header_row == 0:
        return Heading(sheet, is_missing=bool(sheet.top))
    top, choose = _Top(sheet), sheet.choices.choose
    row, is_missing = (sheet.header_row - 1, False) if options.header_row else _header(top)
    row = choose("row of the mark book's header", lambda: row + 1, sheet.header_row) - 1
    if choose("has no header", lambda: is_missing, False):
        return Heading(replace(sheet.headed_by(0), header_row=row), is_missing=True)
    return _stacked(sheet, top, min(row, len(sheet.top) - 1), options)


def _header(top: _Top) -> tuple[int, bool]:
    """The header's row. If there is none, the first row of marks, and True."""
    filled = top.filled.sum(1)
    # A title may have the word "Name" too, but it is short and no row continues it.
    continued = (top.is_identity[:-1] & ~top.filled[1:]).any(1) * filled[1:]
    width = np.maximum(filled, np.append(continued, 0) * (filled > 2))
    if (naming := top.is_identity.any(1) & (2 * width >= filled.max())).any():
        return int(np.argmax(naming * width)), False
    is_lettered = top.is_option.sum() > top.is_mark.sum()
    is_answer = top.is_mark | (top.is_option & is_lettered)
    is_name = top.is_word & ~is_answer
    columns = is_answer.any(0) & (is_answer.sum(0) >= is_name.sum(0))
    of_names = [
        2 * len(names) >= columns.sum() and len({*names}) >= min(2, columns.sum())
        for names in (cells[columns & is_name[row]] for row, cells in enumerate(top.cells))
    ]
    of_answers = 2 * is_answer[:, columns].sum(1) > columns.sum()
    of_answers[:-1] &= ~np.array(of_names[1:], bool)  # Such a row is a key or full marks.
    if not of_answers.any():
        return int(np.argmax([len({*cells} - {""}) for cells in top.cells])), False
    first = int(of_answers.argmax())
    if any(of_names[:first]):
        return int(np.flatnonzero(of_names[:first])[-1]), False
    mixed = top.filled[:first, columns].mean(1) > 0.75  # As in "1, 2, 3, Total, Grade".
    if (mixed := mixed & is_name[:first, columns].any(1)).any():
        return int(np.flatnonzero(mixed)[-1]), False
    return first, not _numbers_questions(top.numbers[first:, columns & top.is_mark[first]])


def _numbers_questions(rows: Array) -> bool:
    """Whether the first row has questions' numbers, which count up or are unlike marks."""
    numbers, highest = rows[0], np.fmax.reduce(rows[1:], initial=0)
    if len(numbers) > 2 and (np.diff(numbers) > 0).all():
        return True
    are_distinct = len({*numbers}) == len(numbers) > 1 and numbers.min() >= 1
    return bool(are_distinct and len(rows) > 1 and (numbers > highest).all())


def _stacked(sheet: Sheet, top: _Top, row: int, options: ReadOptions) -> Heading:
    labels = top.is_identity[row].copy()
    first = int(top.filled[row:].any(0).argmax())
    labels[first] |= not words.names_work(top.cells[row, first])
    last = row
    while last + 1 < len(top.cells) and _continues_header(top, last + 1, labels):
        last += 1
    names = [top.cells[at] for at in range(last, row - 1, -1)]
    highest = np.fmax.reduce(top.numbers[last + 1 :], initial=0)
    chosen = top.is_option[last + 1 :].sum(0) > np.isfinite(top.numbers[last + 1 :]).sum(0)
    full_marks, answers = Cells(), Cells()
    for above in reversed(np.flatnonzero(top.filled[:row].any(1)).tolist()):
        cells, numbers = top.at(above, ~labels), top.numbers[above]
        told = options.rows.get(str(above + 1))
        sheet.choices.applied.add(f"rows {above + 1}")
        is_bare = not told and len(cells) > 1 and not top.filled[above, labels].any()
        over_options = {at: cell for at, cell in cells.items() if chosen[at]}
        are_options = (
            2 * len(over_options) > len(cells) and top.is_option[above, [*over_options]].all()
        )
        is_named = len(cells) > 1 and not told and top.says(above, words.KEY)
        if told == "key" or is_named:
            answers = answers or cells
        elif is_bare and are_options:
            answers = answers or over_options
        elif told == "full-marks" or (
            not told and _states_full_marks(top, above, highest, is_bare)
        ):
            full_marks = full_marks or top.at(above, ~np.isnan(numbers))
        elif not told:
            names.append(top.cells[above])
    if len(names) > 1 and (stated := _numbers_under_names(names[0], names[1])):
        full_marks, names[0] = (
            stated,
            np.where(np.isin(range(len(labels)), [*stated]), "", names[0]),
        )
    header = _joined(names)[: max(len(sheet.top[at]) for at in range(row, last + 1))]
    return Heading(replace(sheet, header=header, header_row=last + 1), False, full_marks, answers)


def _continues_header(top: _Top, row: int, labels: Array) -> bool:
    """It has no student, and names columns: in words, or by numbers under a shared name."""
    cells = top.filled[row] & ~labels
    if cells.sum() < 2 or (top.filled[row] & labels & ~top.is_identity[row]).any():
        return False
    if top.says(row, words.KEY) or top.says(row, words.FULL_MARKS):
        return False
    named = top.is_word[row] & ~top.is_option[row]
    if 2 * named[cells].sum() > cells.sum():
        return not (top.cells[row] == top.cells[row - 1]).all()
    return bool(
        labels.any() and not top.filled[row - 1, cells].all() and _counts(top.numbers[row, cells])
    )


def _counts(numbers: Array) -> bool:
    """As questions' numbers do: 1, 2, 3, 1, 2, or 4, 7, 12."""
    steps = np.diff(numbers)
    return bool(
        (steps > 0).all() or ((steps == 1).any() and ((steps == 1) | (numbers[1:] == 1)).all())
    )


def _states_full_marks(top: _Top, row: int, highest: Array, is_bare: bool) -> bool:
    numeric = ~np.isnan(top.numbers[row])
    if numeric.sum() < 2 or (top.filled[row] & ~numeric).sum() > (not is_bare):
        return False
    if top.says(row, words.FULL_MARKS):
        return True
    numbers = top.numbers[row, numeric]
    named = top.says(row, words.MAYBE_FULL_MARKS) or (is_bare and not _counts(numbers))
    return named and 2 * (numbers >= highest[numeric]).sum() > len(numbers)


def _numbers_under_names(lowest: Array, above: Array) -> Cells:
    """The header's last row may state full marks. Numbers that count are the questions' own."""
    found = {at: words.FULL_MARKS_CELL.fullmatch(cell) for at, cell in enumerate(lowest)}
    stated = {at: number[1] for at, number in found.items() if number}
    if len(stated) < 2 or not all(above[at] for at in stated):
        return {}
    numbers = as_numbers(pd.Series(lowest[[*stated]], dtype="str"))
    is_named = all(re.search(r"\d", above[at]) for at in stated)
    return stated if is_named or not _counts(numbers) else {}


def _joined(stack: list[Array]) -> list[str]:
    """`stack` goes upwards. A group's name is put before names that would otherwise recur.

    A merged cell has its text at its top left, so a blank is filled from above or from the left.
    """
    header: list[str] = stack[0].tolist()
    for cells in stack[1:]:
        start = next((at for at, name in enumerate(header) if name), 0)
        groups: list[str] = [*accumulate(cells, lambda left, cell: cell or left)]
        times = Counter(header)
        filled, grouped = [], []
        for at, (name, cell) in enumerate(zip(header, cells, strict=True)):
            filled.append(name or cell * (at > start or key(cell) in _IDENTITY_KEYS))
            in_group = name and (times[name] > 1 or words.names_work(name))
            grouped.append(f"{groups[at]} {name}".strip() if in_group else filled[-1])
        header = grouped if len({*grouped}) > len({*filled}) else filled
    return header
