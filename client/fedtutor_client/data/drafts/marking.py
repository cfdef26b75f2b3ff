"""Turns cells into marks, by the meaning of a code or by comparing a response with its key."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from unicodedata import normalize

import numpy as np
import pandas as pd

from fedtutor_client.data.clarification import Alternative, alternatives_for_code
from fedtutor_client.data.options import ReadOptions
from fedtutor_client.data.parsing.cells import Column, Rows, as_marks, as_numbers, join_columns
from fedtutor_client.data.parsing.choices import Choices
from fedtutor_common.protocol.arrays import Array

RIGHT, WRONG = "100%", "0%"
MAX_MULTIPLE_OF_FULL_MARKS = 2
"""The highest mark that is accepted, as a multiple of full marks."""
NO_RESPONSE = ("", "-", "'-", ".", "_", "na", "n/a", "#n/a", "nan", "abs", "absent", "excused")
KEY_FILE_ALTERNATIVE = Alternative(condition="another file has the right answers", needs="key_file")
HIGHEST_MARK_ALTERNATIVE = Alternative(
    condition="somebody has full marks on each question", options={"max_score": "highest"}
)
_MARKS = {"blank": "", "wrong": WRONG, "right": RIGHT}
_OPTIONS = re.compile(r"[A-H]+|[A-Ha-h]([\s,;&+]+[A-Ha-h])+")


def replace_mark_codes(rows: Rows, options: ReadOptions) -> None:
    """In the columns of outcomes, replace each code by the mark that `options.codes` gives it."""
    for meaning in filter(rows.__contains__, ("marks", "score", "correct", "manual")):
        rows.columns[meaning] = with_mark_codes_replaced(rows[meaning], options)


def with_mark_codes_replaced(column: Column, options: ReadOptions) -> Column:
    """Return the column with each code replaced by the mark that `options.codes` gives it."""
    if not options.codes:
        return column
    mark_for = _marks_of_codes(options, column.choices)
    texts = [text if (mark := mark_for(text)) is None else mark for text in column.texts.tolist()]
    return replace(column, texts=pd.Series(texts, dtype="str"))


def _marks_of_codes(options: ReadOptions, choices: Choices) -> Callable[[str], str | None]:
    codes = {_normalised(code): code for code in options.codes}

    def mark_for(cell: str) -> str | None:
        if not codes or (code := codes.get(_normalised(cell))) is None:
            return None
        choices.applied.add(f"codes {code}")
        return _MARKS.get(options.codes[code], options.codes[code])

    return mark_for


def replace_minus_one(column: Column, meaning: str | None) -> Column:
    """Return the column with each -1 replaced by 0 or by a blank.

    Some platforms write -1 for a wrong answer, and others for a lecture or an ungraded run.

    Args:
        column: The outcomes.
        meaning: "wrong" or "blank". With None, a -1 is refused so that the user can decide.
    """
    if not (found := as_numbers(column.texts) == -1).any():
        return column
    column.choices.applied.add("minus_one")
    if meaning is None:
        alternatives = [
            Alternative(condition="it is a wrong answer", options={"minus_one": "wrong"}),
            Alternative(condition="it is no answer", options={"minus_one": "blank"}),
        ]
        column.refuse(found, "may be a wrong answer or none", lambda _: alternatives)
    return replace(column, texts=column.texts.mask(found, "0" if meaning == "wrong" else ""))


def mark_responses(responses: Column, keys: Column, options: ReadOptions) -> Column:
    """Return a column that marks each response as right or wrong, by the key in the same cell.

    The mark is blank if there is no response or no key. A key may list several answers, as `A|B`.
    """
    mark_for = _marks_of_codes(options, responses.choices)

    def mark(response: str, right: str) -> str:
        if not right:
            return ""
        if (given := mark_for(response)) is not None:
            return given
        if is_accepted(response, right):
            return RIGHT
        return "" if response.lower() in NO_RESPONSE else WRONG

    marks = join_columns([responses.flat(), keys.flat()], mark)
    return replace(responses, texts=marks.texts, codes=marks.codes.reshape(responses.codes.shape))


def is_accepted(response: str, key: str) -> bool:
    """Return whether the response equals the key, or one of several that it lists as `A|B`."""
    return normalise_response(response) in _accepted(key)


@lru_cache(4096)
def _accepted(key: str) -> set[str]:
    return {normalise_response(one) for one in (key, *re.split(r"(?<=\w)(?:\|| or )(?=\w)", key))}


def normalise_response(response: str) -> str:
    """Return a response in normal form, so that equivalent responses give the same text.

    `BD`, `d, b` and `D B` are the same choice of options, `T` is `TRUE`, and `.5` is `0,50`.
    """
    if _OPTIONS.fullmatch(response):
        return "".join(sorted(filter(str.isalpha, response.lower())))
    return {"true": "t", "false": "f"}.get(text := _normalised(response), text)


def _normalised(cell: str) -> str:
    """Return the cell with its letter case, spaces and number format normalised."""
    text = " ".join(normalize("NFKC", cell).replace("\u2212", "-").casefold().split())
    return str(float(text.replace(",", "."))) if re.fullmatch(r"[+-]?\d*[.,]?\d+", text) else text


def normalise_question_label(text: str) -> str:
    """Return a question's label in normal form, for matching a key to its question.

    `Q1`, `Question 01` and `1` give the same text.
    """
    number = re.fullmatch(r"(?i)(?:q|question|item)?[ ._#-]*0*(\d+[a-z]?)[.):]?", text)
    return number[1].lower() if number else _normalised(text)


def shares_of_full_marks(
    column: Column, most: Array, *, wide: bool, strict: bool = True, hint: str = ""
) -> Array:
    """Return each mark as a share of full marks, or NaN if the question carries no marks.

    Penalties and extra credit are clipped, so a share is from 0 to 1.

    Args:
        column: The marks.
        most: Full marks, as one number or one for each cell or column. It is NaN where not stated.
        wide: Whether the table has a column for each question.
        strict: Whether to refuse a mark that is far above full marks.
        hint: Tells the user how the file could state full marks, if they are needed and missing.
    """
    column = column.distinct().mapped(_as_percentage)
    values = as_marks(column.texts)
    column.refuse_unparsed(
        values, "is not a mark", lambda text: alternatives_for_code(text, "blank", "wrong", "right")
    )
    marks = column.per_cell(values.clip(-1e30, 1e30).astype(np.float32))
    most = np.asarray(np.clip(most, 0, 1e30), np.float32)
    is_share = ~needs_full_marks(column.texts) & ~np.isnan(values)
    if is_share.any():
        most = np.where(column.per_cell(is_share) & (most != 0), np.float32(1), most)
    column.refuse_cells(
        strict & (marks > np.where(most > 0, MAX_MULTIPLE_OF_FULL_MARKS * most, np.inf)),
        "is far above full marks; correct it or them, or end a percentage with %",
        lambda text: alternatives_for_code(text, "blank", "wrong"),
    )
    if np.isnan(most).any():
        column.refuse_cells(
            (marks > 1) & np.isnan(most),
            "is above 1, and the file does not state full marks" + (hint and f"; {hint}"),
            lambda text: _alternatives_for_missing_full_marks(text, values, wide),
        )
        most = np.nan_to_num(most, nan=1)
    return np.asarray(np.clip(marks / np.where(most > 0, most, np.nan), 0, 1), np.float32)


def needs_full_marks(texts: "pd.Series[str]") -> Array:
    """Return whether each text is a plain number, which only means something with full marks.

    A percentage, a fraction or a word such as "yes" does not need them.
    """
    return np.asarray(~np.isnan(as_numbers(texts)) & ~texts.str.endswith("%"))


def _alternatives_for_missing_full_marks(text: str, values: Array, wide: bool) -> list[Alternative]:
    """Return the alternatives to offer for a mark above 1 when full marks are not stated.

    If there is just one number besides 0 and 1, it may well be a code, such as for "don't know".
    """
    same = Alternative(condition="every question is out of N", needs="max_score")
    if (values == 1).any() and len(np.unique(values[values > 1])) == 1:
        return [*alternatives_for_code(text, "wrong", "blank"), same]
    return [HIGHEST_MARK_ALTERNATIVE, same] if wide else [same]


def _as_percentage(cell: str) -> str:
    """Return a fraction as a percentage: `3/4` gives 75%, and the unmarked `-- / 4` a blank."""
    found = re.fullmatch(r"(--|-?\d+(?:[.,]\d+)?) ?/ ?(\d+(?:[.,]\d+)?)", cell)
    if not found:
        return cell
    marks, most = (float(part.replace(",", ".").replace("--", "nan")) for part in found.groups())
    return f"{100 * (marks / most)}%" if most and marks == marks else ""
