"""Finds the rows of a mark book that are not students: full marks, keys, and footers.

A row's role is a `RowMeaning`. Until it is known, it is `UNKNOWN` or `TOTAL_OR_FULL_MARKS`.
"""

import re
import warnings
from functools import cache, partial

import numpy as np
import pandas as pd

from fedtutor_client.data.formats.markbook import words
from fedtutor_client.data.formats.markbook.book import MarkbookRows
from fedtutor_client.data.formats.markbook.totals import rounding_tolerance
from fedtutor_client.data.options import ReadOptions
from fedtutor_common.protocol.arrays import Array

UNKNOWN, TOTAL_OR_FULL_MARKS = "", "total"
MOST_FOOTERS = 30
MOST_COLUMNS_COMPARED = 20
FEWEST_IN_A_CLASS = 5
"""Fewer rows than this after a total are more likely footers than the next class."""
SIGNS_TO_ASK, SIGNS_TO_LEAVE_OUT = 2, 3
"""How many signs of a footer a row needs for the user to be asked, and for it to be left out."""
_CHOICES = {"key": "rows of keys", "full-marks": "rows of full marks", "ignore": "footers"}
_LOWEST = r"(?i)(min(imum|\.)?|lowest) ?(marks?|points?|pts|score)?\W*"
_HIGHEST = r"(?i)max(imum|\.)? ?(marks?|points?|pts|score)?\W*"


def classify_rows(book: MarkbookRows, options: ReadOptions, *, states_full_marks: bool) -> Array:
    """Return each row's role, decided by the user's options, else its label, else its numbers.

    Args:
        book: The rows under the header.
        options: `options.rows` has the roles that the user gave.
        states_full_marks: Whether the header states full marks.
    """
    roles, choices = _by_label(book), book.cells.choices
    labels = pd.Series(book.labels, dtype="str")
    for label, meaning in options.rows.items():
        found = (labels.str.casefold() == label.casefold()) | (book.cells.rows.astype(str) == label)
        if found.any():
            choices.applied.add(f"rows {label}")
            roles[found] = meaning
    is_open = np.isin(roles, (UNKNOWN, TOTAL_OR_FULL_MARKS))
    knows_full_marks = states_full_marks or "full-marks" in roles or bool(options.max_score)
    guessed = cache(partial(_by_numbers, book, roles.copy(), knows_full_marks))

    def guess(role: str) -> list[str]:
        return [*labels[is_open & (guessed() == role)]]

    for role, what in _CHOICES.items():
        roles[is_open & labels.isin(choices.choose(what, partial(guess, role), []))] = role
    roles[roles == TOTAL_OR_FULL_MARKS] = "ignore"
    roles[roles == UNKNOWN] = "student"
    return roles


def _by_label(book: MarkbookRows) -> Array:
    roles = np.full(len(book.labels), UNKNOWN, object)
    roles[book.has_label(words.SUMMARY)] = "ignore"
    roles[book.has_label(words.MAYBE_FULL_MARKS) & (roles == "ignore")] = TOTAL_OR_FULL_MARKS
    roles[stated := book.has_label(words.FULL_MARKS, anywhere=True)] = "full-marks"
    roles[keys := book.has_label(words.KEY, anywhere=True)] = "key"
    # Below the students, "Correct answers" may be a count of right answers instead of the key, and
    # "Max score" may be the highest mark instead of full marks.
    below, counts = np.cumsum(roles == UNKNOWN) > 1, (book.is_number == book.filled).all(1)
    roles[below & keys & counts & ~book.has_label("(?i).*key.*", anywhere=True)] = "ignore"
    roles[below & stated & book.has_label(_HIGHEST)] = TOTAL_OR_FULL_MARKS
    return roles


def _by_numbers(book: MarkbookRows, roles: Array, knows_full_marks: bool) -> Array:
    """Decide the remaining roles from the cells. This modifies `roles`.

    Raises `Refusal`, which asks the user, for a row that may or may not be a student.
    """
    if not _possible_students(book, roles).any():
        return roles
    is_unusual = book.has_unusual_identity(_possible_students(book, roles))
    _find_notes(book, roles, is_unusual)
    _find_first_rows(book, roles, is_unusual, knows_full_marks)
    _find_footers(book, roles, is_unusual)
    if not book.has_label(_LOWEST).any():
        for row in np.flatnonzero(
            (roles == TOTAL_OR_FULL_MARKS) & book.has_label(_HIGHEST)
        ).tolist():
            roles[row] = (
                "full-marks"
                if book.could_be_full_marks(row, _possible_students(book, roles))
                else "ignore"
            )
    return np.where(roles == TOTAL_OR_FULL_MARKS, "ignore", roles)


def _possible_students(book: MarkbookRows, roles: Array) -> Array:
    """Return a mask of the rows that may still be students.

    Rows with no name or no marks are left out, since they give no answers in any case.
    """
    maybe = (roles == UNKNOWN) | (roles == "student")
    return np.asarray(maybe & book.filled.any(1) & ~book.is_nameless)


def _find_notes(book: MarkbookRows, roles: Array, is_unusual: Array) -> None:
    """Ignore rows with only words where students have numbers, such as topics or a signature."""
    if 2 * book.is_number.sum() > book.filled.sum():
        is_word = book.cells.per_cell(words.parse_marks_and_words(book.cells.texts)[1])
        only_words = _possible_students(book, roles) & (is_word == book.filled).all(1)
        roles[only_words & is_unusual & (roles == UNKNOWN)] = "ignore"


def _find_first_rows(
    book: MarkbookRows, roles: Array, is_unusual: Array, knows_full_marks: bool
) -> None:
    """Find full marks and a key in the rows above the students, whatever their labels are."""
    students, is_lettered = (
        _possible_students(book, roles),
        2 * book.is_option.sum() > book.filled.sum(),
    )
    named_so = book.has_label(words.MAYBE_FULL_MARKS, anywhere=True)
    is_open = np.isin(roles, (UNKNOWN, TOTAL_OR_FULL_MARKS)) & book.filled.any(1)
    for row in np.flatnonzero(is_open[: students.argmax() + 1]).tolist():
        if book.is_nameless[row] and is_lettered and book.is_option[row].any():
            roles[row] = roles[row] if "key" in roles else "key"
        elif not book.could_be_full_marks(row, students & ~is_unusual, is_named_so=named_so[row]):
            is_student = not named_so[row] or book.labels[row].lower() == "max"
            roles[row] = roles[row] if is_student else "ignore"
        elif named_so[row] or book.is_nameless[row]:
            roles[row], knows_full_marks = "full-marks", True
        elif is_unusual[row] or (not knows_full_marks and book.has_unique_remark(row)):
            raise book.ask_about_row(row, "nobody has more", "full-marks", "student")
        elif (
            not (knows_full_marks or re.search(r"[\d@]", book.labels[row]))
            and (book.marks[row] > 1).any()
        ):
            raise book.ask_about_row(row, "nobody has more", "student", "full-marks")


def _find_footers(book: MarkbookRows, roles: Array, is_unusual: Array) -> None:
    """Find footers by counting signs of one, since a student's row may show one by chance."""
    students, extreme = (
        _possible_students(book, roles),
        book.has_label(_LOWEST) | book.has_label(_HIGHEST),
    )
    rows = np.flatnonzero(students & (roles == UNKNOWN))
    for row in np.union1d(rows[-MOST_FOOTERS:], rows[is_unusual[rows]][:MOST_FOOTERS]).tolist():
        if not len(above := np.flatnonzero(students[:row])):
            continue
        is_odd, is_last = (
            bool(is_unusual[row] or extreme[row]),
            (rows >= row).sum() < FEWEST_IN_A_CLASS,
        )
        after_gap = book.cells.rows[row] > book.cells.rows[row - 1] + 1
        after_total = np.isin(roles[above[-1] : row], ("ignore", TOTAL_OR_FULL_MARKS)).any()
        signs = (
            int(is_unusual[row])
            + int(extreme[row])
            + is_last * int(2 if after_total else after_gap)
        )
        signs += _signs_in_marks(book, row, above, is_odd) if is_odd or is_last else 0
        could_be_full_marks = is_odd and is_last and book.could_be_full_marks(row, students)
        if signs >= SIGNS_TO_LEAVE_OUT:
            roles[row], students[row] = TOTAL_OR_FULL_MARKS if extreme[row] else "ignore", False
        elif could_be_full_marks:
            raise book.ask_about_row(row, "nobody has more", "full-marks", "ignore", "student")
        elif signs >= SIGNS_TO_ASK:
            raise book.ask_about_row(row, "may be no student", "ignore", "student")


def _signs_in_marks(book: MarkbookRows, row: int, above: Array, is_odd: bool) -> int:
    """Count the signs of a footer in a row's marks.

    The signs are marks that no student has, and marks that are a statistic of the rows `above`.
    """
    columns = np.flatnonzero(book.is_number[row])[:MOST_COLUMNS_COMPARED]
    if not len(columns := columns[2 * book.filled[np.ix_(above, columns)].sum(0) > len(above)]):
        return 0
    cells = np.ix_(above, columns)
    lettered = 2 * book.is_number[cells].sum(0) < book.filled[cells].sum(0)
    if 2 * lettered.sum() > min(book.filled[row].sum(), MOST_COLUMNS_COMPARED):
        return SIGNS_TO_ASK  # Numbers, where students have options or ticks.
    own, marks = book.marks[row, columns], book.marks[cells]
    highest, tolerance = np.fmax.reduce(marks, initial=0), rounding_tolerance(own)
    is_finer = len(above) > 1 and tolerance < 0.5 and tolerance < rounding_tolerance(marks)
    is_higher = len(above) > 1 and bool(2 * (own > highest).sum() > len(own))
    is_far = len(above) >= FEWEST_IN_A_CLASS - 1 and bool((own > 2 * max(*highest, 1)).all())

    def equals(statistic: Array) -> bool:
        return len(own) > 1 and np.mean(np.abs(own - statistic) <= tolerance) >= 0.8

    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # An empty column.
        sums, means = np.nansum(marks, 0), np.nanmean(marks, 0)
        if (is_higher and equals(sums)) or (is_finer and equals(means)):
            return SIGNS_TO_ASK + (len(above) > 3 and len(own) > 2)
        if not (is_odd or is_finer or is_higher):
            return 0
        others = [np.nanmin(marks, 0), highest, np.nanmedian(marks, 0), np.isfinite(marks).sum(0)]
        others += [np.nanstd(marks, 0), np.nanstd(marks, 0, ddof=1)]
    return (is_finer or is_higher) + (is_far or any(map(equals, [sums, means, *others])))
