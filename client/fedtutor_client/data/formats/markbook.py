"""A teacher's own table: a row for each student, and a column of marks for each question."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from fedtutor_client.data.drafts import meanings
from fedtutor_client.data.drafts.assembly import Draft
from fedtutor_client.data.formats import plain
from fedtutor_client.data.formats.quizzes import IDENTITIES, NUMBER, PEOPLE, Wide, by_text
from fedtutor_client.data.options import ReadOptions
from fedtutor_client.data.parsing.cells import MISSING, Rows, as_marks, as_numbers, spaced
from fedtutor_client.data.parsing.sheets import Sheet
from fedtutor_common.errors import InputError
from fedtutor_common.protocol.arrays import Array

NAMES = PEOPLE | {meaning: plain.NAMES[meaning] for meaning in ("student", "assignment")}
NAMES |= {"number": "id sid id_number candidate_number", "time": "timestamp date_time date"}
# As in "Q1 /5", "Q1/5", "Q1 (5)" and "Q1 [5 marks]".
_MOST = r"(?i)(^q\d+\w?(?=/)|.+?(?= )) ?[/(\[]+ ?(?:max )?(\d{1,3}(?:[.,]\d+)?)[ a-z]*[)\]]?"
_NO_QUESTION = (
    r"(?i)(.*\b)?((sub)?totals?|sum|average|mean|percent(age)?|rank)\b.*|.*%.*|unnamed: \d+|"
    r"((final|current|raw) )?(score|points|marks?|grade|result)|no\.?|#|age|year|gender|sex|"
)
_FULL_MARKS = r"(?i)(out of|(max(imum)?|full)( (marks?|points))?|\w+ (possible|available)):?"
_ABSENT = ("abs", "absent", "ex", "excused")
_REMEDY = (
    "state full marks in a row named 'Out of' or in headers such as 'Q1 /5', or give "
    "--max-score highest or --max-score N; --questions picks the columns that hold marks"
)


def read(sheet: Sheet, options: ReadOptions) -> Draft:
    known, header = plain.locate(sheet, NAMES, options), sheet.header
    free = [at for at in range(len(sheet.header)) if at not in known.values()]
    if not (chosen := _chosen(sheet, options, free)):
        raise plain.unrecognised(sheet, options)
    stated = {at: re.fullmatch(_MOST, sheet.header[at][:400]) for at in chosen}
    questions = [by_text(h[1], n, h[2]) if h else by_text(header[n], n) for n, h in stated.items()]
    # Where no header names the student, all that stands before the marks does.
    before = {f"lead {at}": at for at in free if at < chosen[0] and not known.keys() & IDENTITIES}

    def prepare(rows: Rows) -> Array | None:
        most = None
        if before:
            rows.columns["known_as"] = spaced(rows.some(*before))
            meanings.drop_totals(rows, "known_as")
        labels = (one.cells(one.texts.str.fullmatch(_FULL_MARKS)) for one in rows.some(*IDENTITIES))
        if (row := next(filter(np.any, labels), None)) is not None:
            most = as_numbers(rows["marks"].texts)[rows["marks"].codes[row][0]]
            rows.drop(row, "full marks")
        marks = rows["marks"].mapped(lambda cell: "" if cell.lower() in _ABSENT else cell)
        rows.columns["marks"] = meanings.settle_minus_one(marks, options.minus_one)
        if not (names := rows.some(*IDENTITIES)):  # Row numbers would shift with each removal.
            hashes = pd.util.hash_array(marks.texts.to_numpy(object))[marks.codes]
            same = pd.util.hash_pandas_object(pd.DataFrame(hashes), index=False).astype("str")
            ids = f"{sheet.title}/" + same + "-" + same.groupby(same).cumcount().astype("str")
            rows.columns["student"] = replace(marks, texts=ids).at(np.arange(len(ids)), "student")
        elif (twice := (rows.earlier(*IDENTITIES, "assignment") > 0) & ~names[0].blank).any():
            # With no numbered questions, a row is more likely one answer.
            if not (options.questions or any(re.search(r"\d", header[n]) for n in chosen)):
                raise InputError(*plain.unrecognised(sheet, options).args)
            if not rows.some("student", "number", "time"):
                names[0].refuse_cells(twice, "is there twice; name ids by --column student=NAME")
        return most

    unread = sorted({*free} - {*chosen, *before.values()})
    described = Wide("markbook", NAMES, questions, before, prepare, remedy=_REMEDY, unread=unread)
    return described(sheet, options)


def _chosen(sheet: Sheet, options: ReadOptions, free: list[int]) -> list[int]:
    """The columns that are questions."""
    header, given = sheet.header, [re.escape(one).replace(r"\*", ".*") for one in options.questions]
    if given:
        if not (chosen := [at for at in free if re.fullmatch("|".join(given), header[at])]):
            raise sheet.lacks(f"that fits --questions {options.questions[0]!r}", "check the name")
        return chosen
    named = [at for at in free if not re.fullmatch(_NO_QUESTION, header[at][:200])]
    numbered = [at for at in named if re.search(r"\d", header[at])]
    likely = numbered if 2 * len(numbered) >= max(len(named), 3) else named
    if len(likely) < 2 or plain.names_a_problem(sheet, options):
        return []

    def guess() -> list[str]:
        cells = sheet.load({"cells": likely}, most=1000)["cells"]
        values = as_marks(cells.texts.str.replace(rf" ?/ ?{NUMBER}$", "", regex=True))
        words = np.isnan(values) & ~cells.texts.str.lower().isin([*MISSING, *_ABSENT]).to_numpy()
        other = cells.cells(words).sum(0) > cells.cells(~np.isnan(values)).sum(0)
        marks = cells.cells(np.nan_to_num(values)) * ~other
        # A total, in any language, is the sum of the others.
        total = np.isclose(2 * marks, marks.sum(1, keepdims=True)).all(0) & (marks > 1).any(0)
        return [header[at] for at in np.array(likely)[other | (total & (sum(~other) > 2))]]

    other = set(sheet.choices.choose("columns without marks", guess, []))
    chosen = [at for at in likely if header[at] not in other]
    return chosen if len(chosen) > 1 else []
