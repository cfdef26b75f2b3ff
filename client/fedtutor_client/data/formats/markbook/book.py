"""The rows under a mark book's header, and what can be seen in them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fedtutor_client.data.clarification import Alternative, Refusal
from fedtutor_client.data.formats.markbook import words
from fedtutor_client.data.options import RowMeaning
from fedtutor_client.data.parsing.cells import Column, as_numbers, spaced
from fedtutor_common.protocol.arrays import Array

SHARE_WITH_EXTRA_CREDIT = 0.02
SHARE_WITH_EXTRA_CREDIT_IF_NAMED = 0.25
"""Of marks, those that may be above a row that is named like full marks."""
_CONDITIONS = {
    "student": "it is a student",
    "key": "that row has the right answers",
    "full-marks": "it states full marks",
    "ignore": "it is a total or a note",
}


@dataclass(frozen=True)
class Book:
    identities: list[Column]
    """The cells that say whose a row is. A name in two columns is one."""
    remarks: list[Column]
    """Other cells before the marks."""
    cells: Column
    """[rows, columns that may be questions]"""

    @cached_property
    def labels(self) -> Array:
        """What `--row` calls each row: the text that says whose it is, or else its number."""
        numbers = self.cells.rows.astype(str).astype(object)
        if not self.identities:
            return numbers
        whole = spaced(self.identities)
        texts = whole.texts.str.replace(r"^(\d+)$", r"id \1", regex=True)
        return np.where(whole.blank, numbers, whole.cells(texts))

    @cached_property
    def marks(self) -> Array:
        return self.cells.cells(words.values_and_words(self.cells.texts)[0])

    @cached_property
    def is_number(self) -> Array:
        return self.cells.cells(~np.isnan(as_numbers(self.cells.texts)))

    @cached_property
    def is_option(self) -> Array:
        return self.cells.cells(self.cells.texts.str.fullmatch(words.OPTION))

    @cached_property
    def filled(self) -> Array:
        return ~self.cells.blank

    @cached_property
    def is_nameless(self) -> Array:
        """In a bare matrix, no row counts as such."""
        blanks = [column.blank for column in self.identities]
        return np.all(blanks, 0) if blanks else np.zeros(len(self.labels), bool)

    def says(self, label: str, *, anywhere: bool = False) -> Array:
        """The rows that have this label among their identities, or `anywhere` before the marks."""
        found = np.zeros(len(self.cells.rows), bool)
        for column in self._single_spaced[: None if anywhere else len(self.identities)]:
            found |= column.cells(column.texts.str.fullmatch(label))
        return found

    @cached_property
    def _single_spaced(self) -> list[Column]:
        """The identities and then the remarks, with one plain space between words."""
        return [
            replace(one, texts=one.texts.str.replace("[\\s\xa0\u202f\u3000]+", " ", regex=True))
            for one in self.identities + self.remarks
        ]

    def is_odd(self, among: Array) -> Array:
        """Rows that lack what most of those have: an id, a name, a digit, or a second word."""
        odd = self.says("0{3,}|9{5,}")
        for column in self.identities:
            for pattern in r"\S", r"\d", r"\S\s+\S":
                has = column.cells(column.texts.str.contains(pattern))
                odd |= ~has & (2 * (has & among).sum() > among.sum())
        return odd

    def has_only_remark(self, row: int) -> bool:
        """Whether it has words in a column that every other row leaves blank."""
        worded = self.filled[:, np.isnan(self.marks[row])].T
        filled = [*worded, *(~column.blank for column in self.remarks)]
        return any(cells[row] and cells.sum() == 1 for cells in filled)

    def tops(self, row: int, among: Array, *, is_named_so: bool = False) -> bool:
        """Whether it could state their full marks: few are higher, and it is not their sum."""
        others = among & (np.arange(len(among)) != row)
        own, marks = self.marks[row], self.marks[others]
        stated = self.is_number[row] & (own > 0)
        if not others.any() or 2 * stated.sum() <= np.isfinite(marks).any(0).sum():
            return False
        own, marks = own[stated], marks[:, stated]
        is_sum = np.allclose(own, np.nansum(marks, 0)) and (own > np.fmax.reduce(marks)).any()
        has_zero = (self.marks[row] == 0).any()
        allowed = SHARE_WITH_EXTRA_CREDIT_IF_NAMED if is_named_so else SHARE_WITH_EXTRA_CREDIT
        return not (is_sum or (has_zero and not is_named_so) or (marks > own).mean() > allowed)

    def alternative(self, row: int, meaning: RowMeaning) -> Alternative:
        return Alternative(
            condition=_CONDITIONS[meaning], options={"rows": {self.labels[row]: meaning}}
        )

    def ask(self, row: int, problem: str, *meanings: RowMeaning) -> Refusal:
        label, cells = self.labels[row], np.zeros_like(self.filled)
        cells[row] = self.filled[row]
        shown = self.cells.shown(cells)
        listed = ", ".join(
            [cell.text for cell in shown] + ["..."] * (len(shown) < int(cells.sum()))
        )
        name = "this row" if label.isdigit() else f"the row {label[:60]!r}"
        alternatives = [self.alternative(row, meaning) for meaning in meanings]
        return Refusal(self.cells.source, f"{name} has {listed} and {problem}", shown, alternatives)
