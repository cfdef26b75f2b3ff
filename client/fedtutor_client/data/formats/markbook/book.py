"""The rows under a mark book's header, and tests that help to tell students from other rows."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fedtutor_client.data.clarification import Alternative, Refusal
from fedtutor_client.data.formats.markbook import words
from fedtutor_client.data.options import RowMeaning
from fedtutor_client.data.parsing.cells import Column, as_numbers, join_with_spaces
from fedtutor_common.protocol.arrays import Array

SHARE_WITH_EXTRA_CREDIT = 0.02
"""The largest share of marks that may exceed a row of full marks."""
SHARE_WITH_EXTRA_CREDIT_IF_NAMED = 0.25
"""The same limit for a row whose label suggests full marks."""
_CONDITIONS = {
    "student": "it is a student",
    "key": "that row has the right answers",
    "full-marks": "it states full marks",
    "ignore": "it is a total or a note",
}


@dataclass(frozen=True)
class MarkbookRows:
    identities: list[Column]
    """The columns that identify each row. A first name and a surname are joined into one column."""
    remarks: list[Column]
    """The other columns before the marks."""
    cells: Column
    """The cells of the columns that may be questions, as [rows, columns]."""

    @cached_property
    def labels(self) -> Array:
        """Each row's name for `--row`: the text that identifies the row, or else its number."""
        numbers = self.cells.rows.astype(str).astype(object)
        if not self.identities:
            return numbers
        whole = join_with_spaces(self.identities)
        texts = whole.texts.str.replace(r"^(\d+)$", r"id \1", regex=True)
        return np.where(whole.blank, numbers, whole.per_cell(texts))

    @cached_property
    def marks(self) -> Array:
        return self.cells.per_cell(words.parse_marks_and_words(self.cells.texts)[0])

    @cached_property
    def is_number(self) -> Array:
        return self.cells.per_cell(~np.isnan(as_numbers(self.cells.texts)))

    @cached_property
    def is_option(self) -> Array:
        return self.cells.per_cell(self.cells.texts.str.fullmatch(words.OPTION))

    @cached_property
    def filled(self) -> Array:
        return ~self.cells.blank

    @cached_property
    def is_nameless(self) -> Array:
        """Whether each row's identity is blank. All False if the sheet has no identity columns."""
        blanks = [column.blank for column in self.identities]
        return np.all(blanks, 0) if blanks else np.zeros(len(self.labels), bool)

    def has_label(self, label: str, *, anywhere: bool = False) -> Array:
        """Return for each row whether one of its identity cells matches `label`.

        Args:
            label: A regular expression that must match the whole cell.
            anywhere: Whether to search the remarks too.
        """
        found = np.zeros(len(self.cells.rows), bool)
        for column in self._single_spaced[: None if anywhere else len(self.identities)]:
            found |= column.per_cell(column.texts.str.fullmatch(label))
        return found

    @cached_property
    def _single_spaced(self) -> list[Column]:
        """The identities and then the remarks, with one plain space between words."""
        return [
            replace(one, texts=one.texts.str.replace("[\\s\xa0\u202f\u3000]+", " ", regex=True))
            for one in self.identities + self.remarks
        ]

    def has_unusual_identity(self, among: Array) -> Array:
        """Return for each row whether its identity is unlike those of the rows in the mask `among`.

        A row is unlike them if it lacks what most of them have (an id, a name, a digit, or a second
        word), or has a placeholder id such as 000 or 99999.
        """
        odd = self.has_label("0{3,}|9{5,}")
        for column in self.identities:
            for pattern in r"\S", r"\d", r"\S\s+\S":
                has = column.per_cell(column.texts.str.contains(pattern))
                odd |= ~has & (2 * (has & among).sum() > among.sum())
        return odd

    def has_unique_remark(self, row: int) -> bool:
        """Return whether the row has words in a column that every other row leaves blank."""
        worded = self.filled[:, np.isnan(self.marks[row])].T
        filled = [*worded, *(~column.blank for column in self.remarks)]
        return any(cells[row] and cells.sum() == 1 for cells in filled)

    def could_be_full_marks(self, row: int, among: Array, *, is_named_so: bool = False) -> bool:
        """Return whether the row could state full marks: few marks are higher, and it is no sum.

        Args:
            row: The index of the row.
            among: A mask of the rows to compare it with.
            is_named_so: Whether the row's label suggests full marks. If so, the row may contain
                zeros, and more marks may exceed it.
        """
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
        """Return the option that tells the reader that this row has this meaning."""
        return Alternative(
            condition=_CONDITIONS[meaning], options={"rows": {self.labels[row]: meaning}}
        )

    def ask_about_row(self, row: int, problem: str, *meanings: RowMeaning) -> Refusal:
        """Return an error that asks the user what a row is.

        Args:
            row: The index of the row.
            problem: The end of the message, which says why the row is in doubt.
            *meanings: The answers to offer, in order.
        """
        label, cells = self.labels[row], np.zeros_like(self.filled)
        cells[row] = self.filled[row]
        shown = self.cells.example_cells(cells)
        listed = ", ".join(
            [cell.text for cell in shown] + ["..."] * (len(shown) < int(cells.sum()))
        )
        name = "this row" if label.isdigit() else f"the row {label[:60]!r}"
        alternatives = [self.alternative(row, meaning) for meaning in meanings]
        return Refusal(self.cells.source, f"{name} has {listed} and {problem}", shown, alternatives)
