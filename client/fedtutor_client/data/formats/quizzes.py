"""The two shapes of a quiz's export: a column for each question, or a row for each answer.

A format's module describes its export by building a `WideLayout` or a `LongLayout`.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fedtutor_client.data.drafts import column_conversion, marking
from fedtutor_client.data.drafts.assembly import Draft
from fedtutor_client.data.formats import plain
from fedtutor_client.data.options import ReadOptions
from fedtutor_client.data.parsing import ids, times
from fedtutor_client.data.parsing.cells import (
    Column,
    Rows,
    as_numbers,
    categorical,
    first_filled,
    join_columns,
)
from fedtutor_client.data.parsing.sheets import Sheet
from fedtutor_client.data.parsing.sources import natural_order
from fedtutor_common.errors import InputError
from fedtutor_common.protocol.arrays import Array

NUMBER = r"\d{1,9}(?:[.,]\d+)?"
EMAIL_PATTERN = r"[^\s@]+@[^\s@]+\.\w+$"
DATE = r"(.*\d{4}|\d+[./-]\d+[./-]\d).*\d:\d\d"
NAME_AND_CLASS_HEADERS = {
    meaning: plain.NAMES[meaning] for meaning in ("name", "first_name", "surname", "class")
}
IDENTITY_MEANINGS = ("student", "username", "number", "known_as", "name", "first_name", "surname")
_FOR_EACH_QUESTION = ("marks", "most", "times", "response", "key")
_IN_A_LONG_TABLE = ("problem", "correct", "score", "max_score", "response", "key")


class QuestionColumn(NamedTuple):
    """One question of a sheet that has a column for each question."""

    id: str
    """The question's id, which has a meaning only within its quiz."""
    position: int
    """The position of the column that holds the question's marks."""
    most: str = ""
    """Full marks, if the header states them."""
    wording: str = ""


def question_from_text(text: str, position: int, most: str = "") -> QuestionColumn:
    """Return a `QuestionColumn` whose id is derived from its text.

    The id is the question's number if the text is one, such as `Q3`. Otherwise it is the text if
    that is a one-word name, or else a digest of the text.

    Args:
        text: The question's header or wording.
        position: The position of the column that holds the question's marks.
        most: The question's full marks as written, or blank if they are not stated.
    """
    if number := ids.normalise_question_number(text := ids.normalise_id(text), bare=True):
        return QuestionColumn(number, position, most)
    is_name = ids.hash_if_question_text(text, words=1) == text and "/" not in text
    return QuestionColumn(
        text if is_name else ids.hashed_text_id(text.casefold()), position, most, text
    )


def is_question_selected(sheet: Sheet, options: ReadOptions, *names: str) -> bool:
    """Return whether `--questions` matches any of a question's `names`, or was not given."""
    patterns = {one: re.escape(one).replace(r"\*", ".*") for one in options.questions}
    fitting = [
        one for one, to in patterns.items() if any(re.fullmatch(to, n, re.DOTALL) for n in names)
    ]
    sheet.choices.applied.update(f"questions {one}" for one in fitting)
    return bool(fitting or not patterns)


def without_copy_mark(title: str) -> str:
    """Remove the suffix that a browser or a file manager adds to a copy, such as ` (1)`."""
    return re.sub(r"(?i)( ?\(\d+\)|( -)? [ck]op(y|ie|ia)( \d+)?)+$", "", title)


@dataclass(frozen=True)
class WideLayout:
    """Reads a sheet with a row for each sitting, and a column of marks for each question.

    >>> Wide("mine", {"student": "Email"}, [Question("Q. 1", position=3, most="2")])
    """

    format: str
    names: plain.HeadersByMeaning
    questions: Sequence[QuestionColumn]
    more: Mapping[str, Any] = field(default_factory=dict)
    """Where to find each meaning that `names` does not find by its header.

    A value is a column's position, a list of positions, or a regular expression. An expression is
    matched against each row's cells in the columns listed under `lead`, and the last match is used.

    These meanings take a list with one position for each question: `most` (full marks), `times`,
    `response` and `key`.
    """
    prepare: Callable[[Rows], Array | None] = lambda _: None
    """Called with the loaded rows. It may drop rows, change `rows["marks"]`, and return each
    question's full marks."""
    quiz: str = ""
    """The quiz's name. If blank, the sheet's title is used."""
    scope: str = ""
    """If given, the questions' ids start with this text instead of the quiz's name."""
    unread: Sequence[int] = ()
    """The positions of columns that look like marks, but are not read as questions."""
    takes_highest: bool = False
    """True if the platform never states full marks, so that a question's highest mark is used."""
    is_whole: bool = False
    """True if the export holds each student's only mark for each question, so that a later download
    replaces the mark."""
    hint: str = ""
    """Advice for the user on how to state full marks, shown if the file lacks them."""

    def __call__(self, sheet: Sheet, options: ReadOptions) -> Draft:
        """Read the sheet. The draft has one row for each mark, and counts dropped rows in marks."""
        rows, quiz = self._load(sheet, options), self.quiz or sheet.title
        labels = number_duplicates(question.id for question in self.questions)
        most, notes = self._full_marks(self.prepare(rows)), _identify_students(sheet, rows)
        order = self._wanted_questions(sheet, options, labels)
        labels, width = [labels[at] for at in order], len(order)
        per_question = {
            one: rows.columns.pop(one).select_columns(order)
            for one in _FOR_EACH_QUESTION
            if one in rows
        }
        most = per_question["most"].numbers() if "most" in per_question else most[order]
        score = self._shares_of_full_marks(
            per_question["marks"], most, options, labels, notes
        ).ravel()
        scopes = self._id_prefixes(
            rows,
            rows.columns.setdefault("assignment", per_question["marks"].filled_with(quiz)),
            quiz,
        )
        draft = column_conversion.build_draft(sheet, rows, options, self.format)
        problems = pd.Series(
            [ids.make_local_problem_id(one, label) for one in scopes.texts for label in labels],
            dtype="str",
        )
        places = scopes.codes.astype(np.int32)[:, None] * width + np.arange(width, dtype=np.int32)
        columns = {name: cells.array.repeat(width) for name, cells in draft.frame.items()}
        columns |= {
            "problem": categorical(problems, places.ravel()),
            "correct": score,
            "score": score,
        }
        columns |= {
            one: column_conversion.responses_as_written(per_question[one].flat())
            for one in ("response", "key")
            if one in per_question
        }
        if "times" in per_question and "time" not in options.columns:
            columns["time"] = times.parse_timestamps(
                per_question["times"].flat(), options.date_order
            )
        frame = pd.DataFrame(columns, copy=False)
        texts = [self.questions[at].wording for at in order] * len(scopes.texts)
        draft.wording = {id: text for id, text in zip(problems, texts, strict=True) if text}
        if unread := [sheet.header[at][:40] for at in self.unread if sheet.header[at]]:
            notes.append(f"These columns are not read as questions: {unread[:20]}.")
        draft.dropped = Counter({why: count * width for why, count in rows.dropped.items()})
        frame = frame.assign(is_whole=1.0) if self.is_whole else frame
        return replace(draft, frame=frame, notes=draft.notes + notes)

    def _load(self, sheet: Sheet, options: ReadOptions) -> Rows:
        plain.refuse_column_options(sheet, options, *_IN_A_LONG_TABLE)
        at = plain.locate_columns(sheet, self.names, options)
        named = {*at, *options.columns} - {*_FOR_EACH_QUESTION}
        more = {k: v for k, v in self.more.items() if k not in named and v != []}
        places = {name: where for name, where in more.items() if not isinstance(where, str)}
        marks = [one.position for one in self.questions]
        rows = plain.load(sheet, {**at, **places, "marks": marks}, options)
        for name, pattern in more.items():
            if isinstance(pattern, str) and "lead" in rows:
                lead = rows["lead"]
                lead = lead.with_cells_blanked(~lead.per_cell(lead.texts.str.match(pattern)))
                last = lead.codes.shape[1] - 1 - lead.blank[:, ::-1].argmin(1)
                rows.columns[name] = lead.with_codes(lead.codes[np.arange(len(last)), last], name)
        column_conversion.drop_totals(rows, *IDENTITY_MEANINGS)
        return rows

    def _wanted_questions(self, sheet: Sheet, options: ReadOptions, labels: list[str]) -> list[int]:
        """Return the indices of the questions to read, sorted by number if they all have one."""
        order = [
            at
            for at, one in enumerate(self.questions)
            if is_question_selected(sheet, options, sheet.header[one.position], one.id, one.wording)
        ]
        if not order:
            listed = [one.wording[:30] or one.id for one in self.questions[:15]]
            raise InputError(
                f"{sheet.name} has no question that fits --questions; it has {listed}."
            )
        numbered = all(label.startswith("Q. ") for label in labels)
        return sorted(order, key=lambda at: natural_order(labels[at])) if numbered else order

    def _id_prefixes(self, rows: Rows, quizzes: Column, quiz: str) -> Column:
        """Return each row's prefix for question ids. Each version of a test has its own prefix."""

        def scope(name: str, version: str = "") -> str:
            return (self.scope or name or quiz) + (version and f" (version {version})")

        return join_columns(
            [one.as_optional_ids() for one in (quizzes, *rows.present_columns("version"))], scope
        )

    def _full_marks(self, found: Array | None) -> Array:
        most = as_numbers(pd.Series([question.most for question in self.questions], dtype="str"))
        return most if found is None else np.where(found >= 0, found, most)

    def _shares_of_full_marks(
        self, marks: Column, most: Array, options: ReadOptions, labels: list[str], notes: list[str]
    ) -> Array:
        """Return each mark as a share of full marks. `most` is NaN where those are not stated."""
        given, choices = (
            options.max_score or ("highest" if self.takes_highest else None),
            marks.choices,
        )
        if not (unstated := np.isnan(most)).any():
            return marking.shares_of_full_marks(marks, most, wide=True)
        choices.applied.add("max_score")
        if given == "highest":
            points = np.where(marking.needs_full_marks(marks.texts), as_numbers(marks.texts), 0)
            highest = dict(
                zip(labels, marks.per_cell(points).max(0, initial=0).tolist(), strict=True)
            )
            unusual = {label: top for label, top in highest.items() if top not in (0, 1)}
            highest_marks = choices.choose(f"full marks in {choices.place}", lambda: unusual, {})
            notes.append("Where full marks are not stated, a question's highest mark is taken.")
            most = np.where(unstated, [highest_marks.get(label, 1) for label in labels], most)
        elif given:
            most = np.where(unstated, given, most)
        return marking.shares_of_full_marks(
            marks, most, wide=True, strict=given != "highest", hint=self.hint
        )


@dataclass(frozen=True)
class LongLayout:
    """Reads a sheet with a row for each answer.

    A question is identified by its text, since its number may differ if questions are shuffled.

    >>> Long("mine", {"student": "User", "problem": "No.", "wording": "Text", "score": "Mark"})
    """

    format: str
    names: plain.HeadersByMeaning
    """The headers for each meaning. The meanings are the keys of `plain.NAMES`, and also `username`
    and `number`. `_` matches a space in a header."""
    prepare: Callable[[Rows], None] = lambda _: None
    """Called with the loaded rows. It may drop rows and change columns. If the platform gives
    questions their own ids, it puts them in the column `made_problem`."""
    quiz: str = ""
    """The quiz's name. If blank, the sheet's title is used."""
    across: Mapping[str, list[int]] = field(default_factory=dict)
    """If one row holds several answers side by side, the positions of each meaning's columns."""
    is_whole: bool = False
    """As in `WideLayout`."""

    def __call__(self, sheet: Sheet, options: ReadOptions) -> Draft:
        plain.refuse_column_options(sheet, options, "version")
        rows = plain.load(
            sheet, plain.locate_columns(sheet, self.names, options) | {**self.across}, options
        )
        rows.numbers = np.repeat(rows.numbers, width := len(self.across.get("score", [0])))
        for meaning, column in rows.columns.items():
            codes = column.codes.ravel() if meaning in self.across else column.codes.repeat(width)
            rows.columns[meaning] = replace(column, rows=rows.numbers).with_codes(
                codes, column.name
            )
        notes = _identify_students(sheet, rows)
        plain.require_answer_columns(sheet, rows.columns, options)
        self.prepare(rows)
        if options.questions:
            wanted = join_columns(
                rows.present_columns("problem", "wording"),
                lambda *names: "yes" * is_question_selected(sheet, options, *names),
            )
            rows.drop(wanted.blank, "not among --questions")
        quiz, text = self.quiz or sheet.title, rows.columns.get("wording") or rows["problem"]
        rows.columns.setdefault("assignment", text.filled_with(quiz))
        if "made_problem" not in rows:
            asked = first_filled([text, rows["problem"]])
            rows.columns["asked"] = asked = asked.mapped(
                lambda cell: question_from_text(cell, 0).id
            )
            earlier = rows.count_earlier_duplicates("student", "order", "asked")
            counts = pd.Series(range(earlier.max(initial=0) + 1)).astype("str")
            rows.columns["made_problem"] = join_columns(
                [asked, replace(asked, texts=counts, codes=earlier)],
                lambda id, count: (
                    id and ids.make_local_problem_id(quiz, _with_repeat_number(id, count))
                ),
            )
        draft = column_conversion.build_draft(sheet, rows, options, self.format)
        frame = draft.frame.assign(is_whole=1.0) if self.is_whole else draft.frame
        return replace(draft, frame=frame, notes=draft.notes + notes)


def _identify_students(sheet: Sheet, rows: Rows) -> list[str]:
    """Fill the `student` column, and return notes for the user.

    A student is identified by the first of these that their row has: id, username, number, name.
    """
    known, notes = rows.present_columns("student", "username", "number"), []
    lacking = not known or np.logical_and.reduce([column.blank for column in known]).any()
    if lacking and (name := rows.columns.get("known_as") or column_conversion.full_names(rows)):
        notes.append("A student without an id is known by name, so two of one name count as one.")
        known.append(name)
    if not known or (len(rows.numbers) and all(column.blank.all() for column in known)):
        remedy = "name it by --column student=NAME (an anonymous quiz has none)"
        raise sheet.missing_column_error("that tells students apart", remedy)
    rows.columns["student"] = first_filled(known)
    column_conversion.drop_rows_without_student(rows)
    return notes


def number_duplicates(names: Iterable[str]) -> list[str]:
    """Return the names with repeats made distinct: the second `Q1` becomes `Q1 (2)`."""
    listed = pd.Series([*names], dtype="str")
    return [*map(_with_repeat_number, listed, listed.groupby(listed).cumcount())]


def _with_repeat_number(id: str, earlier: int | str) -> str:
    """Add a suffix to an id that occurred `earlier` times before, as a quiz may repeat one."""
    return f"{id} ({int(earlier) + 1})" if int(earlier) else id
