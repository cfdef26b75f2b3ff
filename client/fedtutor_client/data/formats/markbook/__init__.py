"""Reads a teacher's own table: a row for each student, and a column for each question.

The cells are marks, or responses if there is a key. This package works out what each row and column
holds, and then describes the sheet as a `WideLayout`.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from fedtutor_client.data.clarification import Alternative, Refusal, alternatives_for_code
from fedtutor_client.data.drafts import column_conversion, marking
from fedtutor_client.data.drafts.assembly import Draft
from fedtutor_client.data.formats.markbook import heading, words
from fedtutor_client.data.formats.markbook.columns import Columns
from fedtutor_client.data.formats.markbook.heading import Cells, Heading
from fedtutor_client.data.formats.quizzes import (
    IDENTITY_MEANINGS,
    QuestionColumn,
    WideLayout,
    question_from_text,
)
from fedtutor_client.data.options import ReadOptions
from fedtutor_client.data.parsing import ids
from fedtutor_client.data.parsing.cells import (
    Column,
    Rows,
    as_numbers,
    first_filled,
    join_with_spaces,
)
from fedtutor_client.data.parsing.sheets import Sheet
from fedtutor_common.protocol.arrays import Array

_REASONS = {
    "key": "the key",
    "full-marks": "full marks",
    "ignore": column_conversion.TOTAL_ROW_REASON,
}
_HINT = "add a row named 'Out of' with them (or one named KEY, if the numbers are chosen options)"
KeysByVersion = dict[str, Cells]
"""The right answers for each version of a test. A test without versions has the version ''."""


def read(sheet: Sheet, options: ReadOptions) -> Draft:
    head = heading.find(sheet, options)
    columns = Columns(head, options)
    sheet, role = head.sheet, columns.row_roles()
    keys = {
        name: columns.key_without_score(row) for name, row in _keys(head, columns, role).items()
    }
    full_marks = {at: words.split_full_marks(name)[1] for at, name in enumerate(sheet.header)}
    for cells in [*columns.cells_of(role == "full-marks")[:1], head.full_marks]:
        found = {at: words.FULL_MARKS_CELL.fullmatch(cell) for at, cell in cells.items()}
        full_marks |= {at: number[1] for at, number in found.items() if number}
    keyed = {at for cells in keys.values() for at in cells}
    question_columns = columns.questions(
        role == "student", keyed, {at for at in full_marks if full_marks[at]}
    )
    questions = [
        _question(head, at, number, full_marks[at]) for number, at in enumerate(question_columns, 1)
    ]
    keys = keys if keyed & {*question_columns} else {}
    name_columns = {
        f"lead {at}": at for at in columns.identity_columns(role == "student", question_columns)
    }
    notes = [f"{sheet.name} seems to have no header; --header-row names one."] * head.is_missing
    for meaning, reason in _REASONS.items():
        if numbers := columns.rows.numbers[role == meaning].tolist():
            notes.append(f"Read as {reason}, and not as students: rows {numbers[:20]}.")

    def prepare(rows: Rows) -> None:
        for meaning, reason in _REASONS.items():
            rows.drop(np.isin(rows.numbers, columns.rows.numbers[role == meaning]), reason)
        if name_columns:
            rows.columns["known_as"] = join_with_spaces(rows.present_columns(*name_columns))
        _resolve_codes(
            rows, options, np.array([at not in keyed for at in question_columns]), questions
        )
        if not rows.present_columns(*IDENTITY_MEANINGS):
            marks = rows["marks"]
            hashes = pd.util.hash_array(marks.texts.to_numpy(object))[marks.codes]
            same = pd.util.hash_pandas_object(pd.DataFrame(hashes), index=False)
            names = ids.anonymous_student_ids(sheet.title, same)
            rows.columns["student"] = replace(marks, texts=names).with_codes(
                np.arange(len(names)), "student"
            )
        elif options.repeats != "keep":
            _require_one_row_each(rows, columns, role == "student")
        if keys:
            _mark_responses(rows, keys, question_columns, options)

    more = name_columns | ({"response": question_columns} if keys else {})
    unread = sorted({*columns.free} - {*question_columns, *name_columns.values()})
    names = words.NAMES | (words.VERSION_HEADERS if keys else words.KEY_VERSION_HEADERS)
    draft = WideLayout("markbook", names, questions, more, prepare, unread=unread, hint=_HINT)(
        sheet, options
    )
    return replace(draft, notes=draft.notes + notes)


def _question(head: Heading, at: int, number: int, most: str) -> QuestionColumn:
    name = words.split_full_marks(head.sheet.header[at])[0]
    return question_from_text(f"Q{number}" if head.is_missing else name, at, most)


def _keys(head: Heading, columns: Columns, role: Array) -> KeysByVersion:
    """Return the answer keys from the sheet's own rows, or else from another file."""
    sheet, keys = head.sheet, KeysByVersion()
    rows = columns.cells_of(role == "key")
    versions = columns.rows["version"].to_list() if "version" in columns.rows else [""] * len(role)
    for row, cells in zip(np.flatnonzero(role == "key"), rows, strict=True):
        if keys.setdefault(versions[row], cells) != cells:
            raise Refusal(
                sheet.name,
                f"row {columns.rows.numbers[row]} is a second key; if the test has versions, give "
                "each key and each student theirs in a column named Version",
            )
    if keys or head.key:
        return keys or {"": head.key}
    listed = sheet.answer_key(sheet.title)
    names = {at: words.split_full_marks(sheet.header[at])[0] for at in columns.named}
    if head.is_missing:
        names = {at: str(number) for number, at in enumerate(columns.after_lead, 1)}
    found = {at: listed.get(marking.normalise_question_label(name)) for at, name in names.items()}
    cells = {at: answer for at, answer in found.items() if answer}
    if cells:
        sheet.choices.applied.add("key_file")
    return {"": cells} if cells else {}


def _mark_responses(
    rows: Rows, keys: KeysByVersion, question_columns: list[int], options: ReadOptions
) -> None:
    """Mark the responses against the keys. A question that has no key keeps its cells as marks."""
    responses, version_index = rows["response"], np.zeros(len(rows.numbers), np.int32)
    if len(question_columns) == 1:
        responses.refuse(
            responses.texts.str.fullmatch(words.WHOLE_TEST_RESPONSES).to_numpy(),
            "seems to be the answers to a whole test; give each question a column of its own",
        )
    if (version := rows.columns.get("version")) and len({*version.texts} | {*keys} - {""}) > 1:
        same = Alternative(condition="all have one key", options={"columns": {"version": ""}})
        version_index = version.per_cell(pd.Index([*keys]).get_indexer(pd.Index(version.texts)))
        cause = "is a version that has no key; add a row KEY for it"
        version.refuse_cells((version_index < 0) & ~responses.blank.all(1), cause, lambda _: [same])
    texts = pd.Series(
        [cells.get(at, "") for cells in keys.values() for at in question_columns], dtype="str"
    )
    codes = version_index.clip(0)[:, None] * len(question_columns) + np.arange(
        len(question_columns)
    )
    rows.columns["key"] = key = replace(responses, texts=texts, codes=codes).select_rows(
        ..., rows.numbers
    )
    rows.columns["response"] = responses.with_cells_blanked(key.blank)
    rows.columns["marks"] = marking.mark_responses(responses, key, options).with_cells_from(
        key.blank, rows["marks"]
    )


def _resolve_codes(
    rows: Rows, options: ReadOptions, is_mark: Array, questions: list[QuestionColumn]
) -> None:
    """Blank the codes for absence, and ask about numbers such as -1 or 99 that are often codes."""
    has_grades = "b" in map(str.lower, options.codes)
    absent = [code for code in words.ABSENT if code != "a" or not has_grades]
    marks = rows["marks"].mapped(lambda cell: "" if cell.lower() in absent else cell)
    rows.columns["marks"] = marks
    if not is_mark.all():
        marks = marks.with_cells_blanked(np.broadcast_to(~is_mark, marks.codes.shape))
    settled = marking.replace_minus_one(marks, options.minus_one)
    rows.columns["marks"] = (
        settled if is_mark.all() else settled.with_cells_from(~is_mark, rows["marks"])
    )
    values, nines = as_numbers(marks.texts), marks.texts.str.fullmatch(r"-?9+([.,]0+)?").to_numpy()
    unstated = options.max_score in (None, "highest") and not any(one.most for one in questions)
    far = unstated & (
        values > marking.MAX_MULTIPLE_OF_FULL_MARKS * np.nanmax(values[~nines], initial=1)
    )
    same = Alternative(condition="every question is out of N", needs="max_score")
    marks.refuse(
        nines & ((values < 0) | far),
        "is far from the other marks, and may be a code",
        lambda text: [*alternatives_for_code(text, "blank", "wrong"), *[same] * (text[0] != "-")],
    )


def _require_one_row_each(rows: Rows, columns: Columns, students: Array) -> None:
    """Raise `Refusal` if two rows with the same identity may be two different students.

    Two rows with one id are accepted as two sittings, unless they have different names. If the only
    identity is a name, they are accepted only if the sheet also has times.
    """
    name = rows.columns.get("known_as") or column_conversion.full_names(rows)
    known: list[Column] = [*rows.present_columns("student", "number"), *filter(None, [name])]
    who = Rows({**rows.columns, "id": first_filled(known)}, rows.numbers)
    again, all_same = (
        who.count_earlier_duplicates("id", "assignment"),
        who.count_earlier_duplicates(*IDENTITY_MEANINGS, "assignment"),
    )
    has_id = who["id"].per_cell(who["id"].texts.str.contains(r"[\d@]")) & bool(
        rows.present_columns("student", "number")
    )
    is_sitting = (again == all_same) & (has_id | ("time" in rows))
    if not (twice := (again > 0) & ~who["id"].blank & ~is_sitting).any():
        return
    rows["marks"].choices.applied.add("repeats")
    alternatives = [
        Alternative(condition="that column tells them apart", options={"columns": {"student": one}})
        for one in columns.possible_id_headers(students)[:2]
    ]
    if "known_as" in rows and 2 * twice.sum() > len(twice):
        nobody = {"columns": {"student": ""}}
        alternatives.append(Alternative(condition="each row is another student", options=nobody))
    alternatives.append(Alternative(condition="it is one student", options={"repeats": "keep"}))
    who["id"].refuse_cells(twice, "is there twice, and may be two students", lambda _: alternatives)
