"""Which columns of a mark book are questions, and which say who the student is."""

import re
from collections.abc import Callable
from functools import cached_property

import numpy as np
import pandas as pd

from fedtutor_client.data.clarification import Alternative, Refusal
from fedtutor_client.data.drafts import column_conversion, marking
from fedtutor_client.data.formats import plain, unknown
from fedtutor_client.data.formats.markbook import roles, totals, words
from fedtutor_client.data.formats.markbook.book import MarkbookRows
from fedtutor_client.data.formats.markbook.heading import Cells, Heading
from fedtutor_client.data.formats.quizzes import (
    DATE,
    IDENTITY_MEANINGS,
    is_question_selected,
    number_duplicates,
)
from fedtutor_client.data.options import ReadOptions
from fedtutor_client.data.parsing import ids
from fedtutor_client.data.parsing.cells import Column
from fedtutor_common.protocol.arrays import Array

SAMPLE_ROWS = 1000
MOST_COLUMNS_IN_A_LONG_TABLE = 6
"""The most columns that a sheet of only numbers may have to be taken for one answer to a row."""
ABOVE_ANY_MARK = 10_000
"""A number this large is an id, a spreadsheet's date or a Unix time."""
_TIME = rf"{DATE}|\d+[./-]\d+[./-]\d+$|\d+:\d\d|\d+ ?(min|sec|hour)"


class Columns:
    """Classifies a mark book's columns, which are identified by their positions in the sheet.

    Every decision that depends on the cells is made through `Choices`.

    Attributes:
        known: The columns whose headers have a known meaning, such as the student, by meaning.
        free: All other columns.
        named: The free columns whose headers could be questions, or that `--questions` picks.
        of_marks: The named columns that hold marks.
        of_options: The named columns that hold letters of chosen options.
        lead: The free columns before the first likely question.
        after_lead: The named columns from the first likely question on.
    """

    def __init__(self, head: Heading, options: ReadOptions) -> None:
        self.head, self.sheet, self.options = head, head.sheet, options
        sheet, header = head.sheet, head.sheet.header
        self.known = plain.locate_columns(
            sheet, {} if head.is_missing else words.NAMES | words.VERSION_HEADERS, options
        )
        self.free = [at for at in range(len(header)) if at not in self.known.values()]
        if options.questions:
            self.named = [
                at for at in self.free if is_question_selected(sheet, options, header[at])
            ]
        else:
            self.named = [at for at in self.free if not words.is_non_question_header(header[at])]
        several = sum(bool(re.match(r"(?i)q\W*\d", header[at])) for at in self.named) > 2
        is_long = plain.has_problem_column(sheet, options) or (sheet.has("correct") and not several)
        if not options.questions and (not self._are_enough_questions(self.named) or is_long):
            raise self.unrecognised_error()
        if not self.named:
            raise sheet.missing_column_error(
                f"that fits --questions {options.questions[0]!r}", "check the name"
            )
        self.rows = sheet.load({**self.known, "cells": [*range(len(header))]})
        self.cells = marking.with_mark_codes_replaced(self.rows["cells"], options)
        self.values, self.is_word = words.parse_marks_and_words(self.cells.texts)
        self.is_option = np.asarray(self.cells.texts.str.fullmatch(words.OPTION))
        other = (
            [] if options.questions else self._choose("columns without marks", self._without_marks)
        )
        self.of_marks = [at for at in self.named if at not in other]
        self.of_options = self._choose("columns of options", self._columns_of_options)
        starts = [at for at in self.named if at in {*self.of_marks, *self.of_options}]
        starts += [at for at in self.named if re.search(r"\d", header[at])]
        self.has_identity = bool(self.known.keys() & IDENTITY_MEANINGS)
        # With no other sign, the first column is taken to name the students.
        first = min(starts or self.named[0 if self.has_identity else 1 :] or self.named)
        self.lead = [at for at in self.free if at < first]
        self.after_lead = [at for at in self.named if at >= first]

    def unrecognised_error(self) -> plain.UnrecognisedLayout:
        return unknown.unrecognised_layout_error(
            self.sheet, self.options, has_header=not self.head.is_missing
        )

    def _choose(self, what: str, guess: Callable[[], list[int]]) -> list[int]:
        """Choose columns. They are stored by name, so the choice survives an inserted column."""
        names = number_duplicates(self.sheet.header)
        chosen = {*self.sheet.choices.choose(what, lambda: [names[at] for at in guess()], [])}
        return [at for at, name in enumerate(names) if name in chosen]

    @cached_property
    def _sample(self) -> Array:
        return self.cells.codes[:SAMPLE_ROWS]

    def _count(self, by_text: "Array | pd.Series[bool]") -> Array:
        """Return for each column how many sampled cells have a text for which `by_text` is true."""
        return np.asarray(np.asarray(by_text)[self._sample].sum(0))

    def _without_marks(self) -> list[int]:
        """Return the columns of words or times, and those of ids or serial numbers before marks."""
        small = self._count(np.abs(self.values) < ABOVE_ANY_MARK)
        other = self._count(self.is_word | (self.values >= ABOVE_ANY_MARK)) > small
        other |= (self._count(self.is_option) > 0) & (self._count(self.is_word) > 0) & (small == 0)
        for at in self.named:
            if not other[at]:
                later = [one for one in self.named if one > at and not other[one]]
                other[at] = not self._has_question_name(at) and self._holds_row_ids(at, later)
            if not other[at]:
                break
        return [at for at in self.named if other[at]]

    def _holds_row_ids(self, at: int, later: list[int]) -> bool:
        values = self.values[self._sample[:, at]]
        values = values[~np.isnan(values)]
        if len(values) < 3 or len({*values}) < 0.9 * len(values) or (values % 1).any():
            return False
        usual = (
            np.nanquantile(np.nan_to_num(self.values[self._sample[:, later]]), 0.9) if later else 0
        )
        return bool((np.diff(values) == 1).mean() > 0.7 or values.min() > 2 * usual)

    def _columns_of_options(self) -> list[int]:
        """Return the columns that hold letters such as A to E."""
        lettered = 2 * self._count(self.is_option) > self._count(self.cells.texts != "")
        lettered &= self._count(self.is_option & self.is_word) > 0
        return [at for at in self.named if lettered[at]]

    def _column(self, at: int) -> Column:
        return self.rows["cells"].with_codes(self.rows["cells"].codes[:, at], self.sheet.header[at])

    @cached_property
    def _book(self) -> MarkbookRows:
        identities = [
            *self.rows.present_columns("student", "number"),
            column_conversion.full_names(self.rows),
        ]
        lead, cells = [*map(self._column, self.lead)], self.cells.select_columns(self.after_lead)
        if not self.has_identity:
            return MarkbookRows(lead[:2], lead[2:], cells)
        return MarkbookRows([*filter(None, identities)], lead, cells)

    def row_roles(self) -> Array:
        """Return each row's `RowMeaning`."""
        choose, header = self.sheet.choices.choose, self.sheet.header
        if not self.options.questions and choose(
            "has one answer to a row", self._is_long_table, False
        ):
            raise self.unrecognised_error()
        stated = [
            *self.head.full_marks,
            *(words.split_full_marks(header[at])[1] for at in self.after_lead),
        ]
        return roles.classify_rows(self._book, self.options, states_full_marks=any(stated))

    def _is_long_table(self) -> bool:
        """Return whether a row is probably one answer: students recur, and no column is like Q1."""
        sample = self._sample
        if any(map(self._has_question_name, self.after_lead)) or "assignment" in self.known:
            return False
        if known := [self.known[one] for one in IDENTITY_MEANINGS if one in self.known]:
            return 2 * len(np.unique(sample[:, known], axis=0)) <= len(sample) > 3
        people = [at for at in self.lead if self._is_text[at] and not self._is_time[at]]
        binary = np.isin(np.nan_to_num(self.values[sample[:, self.of_marks]]), (0, 1)).all(0)
        if (
            not people
            and np.count_nonzero(binary) == 1
            and 2 < len(self.named) <= MOST_COLUMNS_IN_A_LONG_TABLE
        ):
            people = self.after_lead[:1]
        shares = [len({*sample[:, at]}) / len(sample) for at in people if len(sample) > 3]
        return bool(shares) and min(shares) <= 0.5 and max(shares) < 0.8

    def _has_question_name(self, at: int) -> bool:
        return not self.head.is_missing and words.is_named_like_question(self.sheet.header[at])

    @cached_property
    def _is_text(self) -> Array:
        return 2 * self._count(~np.isnan(self.values)) < self._count(self.cells.texts != "")

    @cached_property
    def _is_time(self) -> Array:
        return 2 * self._count(self.cells.texts.str.match(_TIME)) > len(self._sample)

    def cells_of(self, rows: Array) -> list[Cells]:
        """Return the filled cells of each row in the mask `rows`, without the row's label."""
        cells, texts = self.rows["cells"], self.rows["cells"].texts.tolist()
        places = self.named if self.has_identity else self.after_lead
        found = [{at: texts[codes[at]] for at in places} for codes in cells.codes[rows]]

        def is_label(at: int, text: str) -> bool:
            return at in self.lead and bool(re.fullmatch(words.KEY, text))

        return [
            {at: text for at, text in row.items() if text and not is_label(at, text)}
            for row in found
        ]

    def key_without_score(self, key: Cells) -> Cells:
        """Return a key's cells without the score that a scanner also gives the key's row.

        The score is removed only if most of the key is letters.
        """
        letters = len(key.keys() & self.of_options)
        if 2 * letters <= len(key):
            return key
        scores = {str(letters), str(len(key) - 1), "100", "100%"}
        return {
            at: cell
            for at, cell in key.items()
            if cell not in scores or self._has_question_name(at)
        }

    def questions(self, students: Array, keyed: set[int], stated: set[int]) -> list[int]:
        """Return the positions of the columns that are questions.

        Args:
            students: A mask of the rows that are students.
            keyed: The columns that have a right answer in the key.
            stated: The columns whose full marks are stated.
        """
        header = self.sheet.header
        if not keyed:
            self._require_no_responses(students)
        if self.options.questions:
            return self.named
        marks = [at for at in self.of_marks if at not in keyed and at not in self.lead]
        if keyed:  # With a key, other columns count only if they are clearly questions.
            marks = [at for at in marks if at in stated or re.match(r"(?i)q\w*\W*\d", header[at])]

        def derived() -> list[int]:
            values = self.values[self.cells.codes[students][:SAMPLE_ROWS, marks]]
            names = [
                "Q1" if self.head.is_missing and at != marks[-1] else header[at] for at in marks
            ]
            return [marks[at] for at in totals.find_total_columns(values, names)]

        total_columns = self._choose("totals", derived)
        left = sorted({*marks, *(keyed & {*self.named})} - {*total_columns})
        likely = {at for at in left if at in stated or words.is_named_like_question(header[at])}
        if any("midterm" in name for name in self.sheet.keys):  # Otherwise it may be the total.
            likely |= {at for at in left if self.sheet.keys[at] == "final"}
        # Columns that are not named like questions are kept only if they are the majority of the
        # columns before the final totals, or if at most one column is named like a question.
        skipped = [*total_columns, *(at for at in self.free if at not in self.named)]
        end = min(
            (at for at in skipped if at > max(likely, default=len(header))), default=len(header)
        )
        if len(likely) > 1 and 2 * len(likely) >= sum(at < end for at in left):
            left = sorted(likely)
        if not self._are_enough_questions(left):
            raise self.unrecognised_error()
        if not (stated or keyed or self.options.max_score):
            self._require_no_times(left)
        return left

    def _are_enough_questions(self, places: list[int]) -> bool:
        """Return whether there are enough questions: several, or one with a header like `Q1`."""
        return len(places) > 1 or any(
            ids.normalise_question_number(self.sheet.header[at]) for at in places
        )

    def _require_no_times(self, questions: list[int]) -> None:
        """Raise `Refusal` if each column of 0 and 1 is paired with one that may hold times."""
        series: dict[str, list[int]] = {}
        for at in questions:
            series.setdefault(totals.stem_of(self.sheet.header[at]), []).append(at)
        if len(series) != 2 or len({*map(len, series.values())}) != 1 or len(questions) < 4:
            return
        above_one = self.cells.per_cell(self.values > 1)
        above_one[:, [at for at in range(above_one.shape[1]) if at not in questions]] = False
        binary = [stem for stem, places in series.items() if not above_one[:, places].any()]
        if len(binary) == 1:
            only = {"questions": [binary[0].replace("#", "*")]}
            raise Refusal(
                self.sheet.name,
                "each column of 0 and 1 has a twin with larger numbers, which may be times",
                self.cells.example_cells(above_one),
                [
                    Alternative(condition="they are no marks", options=only),
                    marking.HIGHEST_MARK_ALTERNATIVE,
                ],
            )

    def _require_no_responses(self, students: Array) -> None:
        """Raise `Refusal` if the cells are letters or a form's responses, which need a key."""
        numeric = self._count(marking.needs_full_marks(self.cells.texts)) > 0
        of_numbers = [at for at in self.of_marks if numeric[at]]
        lettered = [at for at in self.of_options if at >= self.after_lead[0]]
        if unknown.is_linked_to_a_form(self.sheet):
            raise self.unrecognised_error()
        numbered = [at for at in lettered if self.head.is_missing or self._has_question_name(at)]
        only_words = len(of_numbers) == 0 or self.options.questions
        if not (len(lettered) > max(len(of_numbers), 1) or (numbered and only_words)):
            return
        first = int(students.argmax())
        student_given = "student" in self.options.rows.values()
        if (
            not student_given
            and self._book.has_unusual_identity(students)[first]
            and self._book.is_option[first].any()
        ):
            raise self._book.ask_about_row(first, "may be the key", "key", "student")
        at_fault = np.zeros(self.cells.codes.shape, bool)
        at_fault[first : first + 1, lettered] = True
        as_key = (
            [self._book.alternative(first, "key")] if students.any() and not student_given else []
        )
        raise Refusal(
            self.sheet.name,
            "the cells look like chosen options, and there is no key; add a row named KEY with "
            "the right answers (for letter grades, say what each is worth, as in --code A=100%)",
            self.cells.example_cells(at_fault),
            [marking.KEY_FILE_ALTERNATIVE, *as_key],
        )

    def identity_columns(self, students: Array, questions: list[int]) -> list[int]:
        """Return the columns before the questions that identify the student, if no header does.

        Args:
            students: A mask of the rows that are students.
            questions: The positions of the questions, in order.
        """
        before = [at for at in self.free if at < questions[0]]
        if self.has_identity or self.options.columns.get("student") == "":
            return []

        def others() -> list[int]:
            sample = self.cells.codes[students][:SAMPLE_ROWS]
            varies = [len(sample) < 2 or len({*sample[:, at]}) > 1 for at in range(sample.shape[1])]
            fit = [at for at in before if varies[at] and not self._is_time[at]]
            worded = [at for at in fit if self._is_text[at]]
            numbers = [at for at in fit if at not in worded]
            enough = len(np.unique(sample[:, worded], axis=0)) == len(sample) and worded
            ids = [at for at in numbers if len({*sample[:, at]}) == len(sample)]
            keep = worded + ([] if enough else ids[:1])
            return [at for at in before if at not in keep]

        passed_over = self._choose("columns that name nobody", others)
        return [at for at in before if at not in passed_over]

    def possible_id_headers(self, students: Array) -> list[str]:
        """Return the headers of columns that could be ids for the rows in the mask `students`."""
        places = sorted({*self.lead, *self.known.values(), *self.named} - {*self.of_marks})
        filled = students & ~self.cells.blank.all(1)
        cells = (self._column(at).select_rows(filled, self.rows.numbers[filled]) for at in places)
        return [one.name for one in cells if one.name and len(one.texts) == len(one.codes)]
