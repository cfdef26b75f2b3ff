"""Columns of text cells, and their conversion to ids, numbers and outcomes.

Each conversion runs once for each distinct text, not once for each cell.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fedtutor_client.data.clarification import (
    MAX_EXAMPLE_CELLS,
    Alternative,
    Cell,
    Refusal,
    alternatives_for_code,
)
from fedtutor_client.data.parsing.choices import Choices
from fedtutor_client.data.parsing.limits import MAX_ID_LENGTH
from fedtutor_common.protocol.arrays import Array

FORMULA_START_PATTERN = r"'*[=+\-@]"
"""Matches the start of a cell that a spreadsheet would run as a formula.

Such a cell is saved with an apostrophe in front.
"""

MISSING_VALUE_TEXTS = (
    "",
    "-",
    "'-",
    ".",
    "na",
    "n/a",
    "#n/a",
    "<na>",
    "nan",
    "nat",
    "null",
    "none",
    "\\n",
)
_RIGHT = "true t yes y correct right pass passed success wahr vrai verdadero ja oui si sí sim ✓ ✔"
_WRONG = "false f no n incorrect wrong fail failed hint falsch faux falso nein nee non não ✗ ✘"
_OUTCOMES = dict.fromkeys(_RIGHT.split(), 1.0) | dict.fromkeys(_WRONG.split(), 0.0)
AlternativesForText = Callable[[str], Sequence[Alternative]]
"""A function that takes a cell's text and returns what that text may mean."""
_NUMBER = r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]{1,3})?"


@dataclass(frozen=True)
class Column:
    """A dictionary-encoded column of text: cell i holds `texts[codes[i]]`.

    Every text is used by some cell, but a text may be listed twice.
    """

    texts: "pd.Series[str]"
    codes: Array
    """[rows], or [rows, columns] for several columns that are read alike."""
    names: tuple[str, ...]
    """The header of each column."""
    source: str
    """The name of the file or sheet, for messages."""
    rows: Array
    """Each cell's row, as a spreadsheet numbers it."""
    choices: Choices
    unit: str = "row"
    """The word that messages use for a row: "row" or "line"."""

    @property
    def name(self) -> str:
        return self.names[0]

    def choose(self, what: str, guess: Callable[[], Any]) -> bool:
        """Return whether the whole column has some unusual property, through `Choices.choose`.

        Args:
            what: The property, such as "is numeric". With the header in front, it names the choice.
            guess: Decides from the data. It is not called if the choices are fixed.
        """
        return self.choices.choose(f"{self.name} {what}", lambda: bool(guess()), False)

    def with_codes(self, codes: Array, name: str) -> Self:
        """Return a column with the header `name`, whose cells are `codes` into the same texts."""
        return replace(self, codes=codes, names=(name,)).select_rows(..., self.rows)

    def flat(self) -> Self:
        """Return the cells of several columns as one column, row after row."""
        rows = self.rows.repeat(len(self.names))
        return replace(self, codes=self.codes.ravel(), names=self.names[:1], rows=rows)

    def select_columns(self, columns: Sequence[int]) -> Self:
        """Return only the columns at these positions."""
        names = tuple(self.names[at] for at in columns)
        return replace(self, codes=self.codes[:, columns], names=names).select_rows(..., self.rows)

    def with_cells_from(self, cells: Array, other: "Column") -> Self:
        """Return a copy in which the cells where the mask `cells` is true come from `other`."""
        texts = pd.concat([self.texts, other.texts], ignore_index=True)
        codes = np.where(cells, other.codes + np.int32(len(self.texts)), self.codes)
        return replace(self, texts=texts, codes=codes).select_rows(..., self.rows)

    def with_cells_blanked(self, cells: Array) -> Self:
        """Return a copy in which the cells where the mask `cells` is true are blank."""
        blank = replace(self, texts=pd.Series([""], dtype="str"), codes=np.zeros((), np.int8))
        return self.with_cells_from(cells, blank)

    def select_rows(self, keep: Any, rows: Array) -> Self:
        """Return some of the rows, without the texts that are then unused.

        Args:
            keep: A NumPy index of the rows to keep, or `...` for all of them.
            rows: The spreadsheet's numbers for the rows that are kept.
        """
        codes = self.codes[keep]
        used = np.zeros(len(self.texts), bool)
        used[codes] = True
        codes = (np.cumsum(used) - 1).astype(smallest_code_dtype(len(used)))[codes]
        return replace(self, texts=self.texts[used].reset_index(drop=True), codes=codes, rows=rows)

    def per_cell(self, by_text: Any) -> Array:
        """Return a value for each cell, given `by_text`, which has a value for each of `texts`."""
        return np.asarray(by_text) if self._codes_are_identity else np.asarray(by_text)[self.codes]

    @cached_property
    def _codes_are_identity(self) -> bool:
        """Whether cell i holds text i, so that no look-up is needed."""
        codes = self.codes
        return self.texts.shape == codes.shape and bool((codes[1:] > codes[:-1]).all())

    @property
    def blank(self) -> Array:
        blank = self.texts == ""
        return self.per_cell(blank) if blank.any() else np.zeros(self.codes.shape, bool)

    def is_one_of(self, *words: str) -> Array:
        """Return whether each cell, in lower case, is one of `words`."""
        return self.per_cell(self.texts.str.lower().isin(words))

    def refuse(self, bad: Any, cause: str, alternatives: AlternativesForText | None = None) -> None:
        """Raise an error for the first cell that has a bad text, if there is one.

        Args:
            bad: For each of `texts`, whether it is bad.
            cause: The rest of the message after the cell's text, such as "is not a number".
            alternatives: Returns the possible meanings of that text, to offer to the user.
        """
        if np.any(bad):
            self.refuse_cells(self.per_cell(bad), cause, alternatives)

    def refuse_cells(
        self, bad: Array, cause: str, alternatives: AlternativesForText | None = None
    ) -> None:
        """Do the same as `refuse`, where `bad` has a value for each cell and not each text."""
        if bad.any():
            shown, text = self.example_cells(bad), self.texts[self.codes.flat[bad.argmax()]]
            offered = alternatives(text) if alternatives else ()
            raise Refusal(self.source, f"{shown[0].text!r} {cause}", shown, offered, self.unit)

    def example_cells(self, cells: Array) -> list[Cell]:
        """Return the first few cells where the mask `cells` is true, to show in an error."""
        found = []
        for at in np.flatnonzero(cells)[:MAX_EXAMPLE_CELLS].tolist():
            (row, column), text = divmod(at, len(self.names)), self.texts[self.codes.flat[at]]
            text = text if len(text) <= 60 else text[:57] + "..."
            found.append(Cell(row=int(self.rows[row]), column=self.names[column], text=text))
        return found

    def distinct(self) -> Self:
        """Return the same column with no text listed twice."""
        codes, texts = pd.factorize(self.texts)
        if len(texts) == len(self.texts):
            return self
        codes = self.per_cell(codes.astype(smallest_code_dtype(len(texts))))
        return replace(self, texts=pd.Series(texts), codes=codes)

    def cleaned(self) -> Self:
        """Return the column with its texts normalised as ids. They stay text, so 007 is not 7."""
        column = self.distinct()
        texts = column.texts
        column.refuse(
            texts.str.contains(r"\n.*[,;\t].*[,;\t]") & texts.str.contains(r"^.*[,;\t]"),
            "runs over several rows; look for a stray quotation mark",
        )
        column.refuse(
            texts.str.fullmatch(r"\d[.,]\d+E\+\d\d"),
            "is an id that a spreadsheet has rounded; export again, with the column as text",
        )
        texts = texts.str.replace(r"[\x00-\x1f\x7f]+", " ", regex=True).str.strip()
        if not texts.str.isascii().all():
            texts = texts.str.normalize("NFC").str.replace("\xa0", " ")
        return replace(column, texts=texts).without_spreadsheet_artefacts()

    def without_spreadsheet_artefacts(self) -> Self:
        """Return the column without apostrophes that escape formulas, and with 7.0 as 7.

        The ending .0 is removed only if every filled cell has it.
        """
        texts = self.texts
        if texts.str.startswith("'").any():
            texts = texts.str.replace(f"^'({FORMULA_START_PATTERN})", r"\1", regex=True)
        ending = (part.str.fullmatch(r"(\d+[.,]0)?").all() for part in (texts[:100], texts))
        if self.choose("ends in .0", lambda: all(ending) and (texts != "").any()):
            texts = texts.str.replace(r"^(\d+)[.,]0$", r"\1", regex=True)
        return replace(self, texts=texts)

    def as_optional_ids(self) -> Self:
        """Return the column as ids that may be missing. Among numbers, NA or NULL becomes blank."""
        column = self.cleaned()
        missing, numeric = (
            column.texts.str.lower().isin(MISSING_VALUE_TEXTS),
            column.texts.str.match(r"\d"),
        )
        if self.choose("is numeric", lambda: numeric.any() and (missing | numeric).all()):
            return replace(column, texts=column.texts.mask(missing, ""))
        return column

    def filled_with(self, text: str) -> Self:
        """Return a column of the same length in which every cell has `text`."""
        texts, codes = pd.Series([text], dtype="str"), np.zeros(len(self.codes), np.int8)
        return replace(self, texts=texts[: len(codes)], codes=codes, names=("quiz",))

    def mapped(self, convert: Callable[[str], str]) -> Self:
        """Return the column with `convert` applied to each text that is not blank."""
        texts = [convert(text) if text else "" for text in self.texts.tolist()]
        return replace(self, texts=pd.Series(texts, dtype="str"))

    def ids(self) -> "pd.Categorical[str]":
        """Return the cells as a categorical, and refuse a text that is too long for an id."""
        cause = f"is too long for an id (over {MAX_ID_LENGTH} characters); check the column"
        self.refuse(self.texts.str.len() > MAX_ID_LENGTH, cause)
        return self.categories()

    def categories(self) -> "pd.Categorical[str]":
        """Return the cells as a categorical, in which a blank cell is a missing value."""
        return categorical(self.texts, self.codes)

    def strings(self) -> Any:
        """Return the cells as a pandas string array, in which a blank cell is a missing value."""
        texts = blanks_to_missing(self.texts).array
        return texts if self._codes_are_identity else texts.take(self.codes)

    def to_list(self) -> list[str]:
        return self.texts.take(self.codes).tolist()

    def numbers(self) -> Array:
        """Return the cells as numbers, with NaN where missing. A comma is a decimal comma."""
        values = as_numbers(self.texts)
        self.refuse_unparsed(values, "is not a number")
        return self.per_cell(values)

    def order_numbers(self) -> Array:
        """Return the cells as numbers to sort by. Whole numbers may be written as 1,234."""
        if (numbers := whole_numbers(pa.array(self.texts))) is not None:
            return self.per_cell(numbers)
        whole = self.texts.str.fullmatch("[0-9]*|[0-9]{1,3}([,.' \xa0\u202f][0-9]{3})+")
        if self.choose("has decimals", lambda: not whole.all()):
            return self.numbers()
        digits = self.texts.str.replace(r"\D", "", regex=True)
        return replace(self, texts=digits.where(whole, self.texts)).numbers()

    def outcomes(self) -> Array:
        """Return each cell's mark: 1 if right, 0 if wrong, partial credit, or NaN if missing."""
        column = self.distinct()
        values = as_marks(column.texts)
        values[(values < 0) | (values > 1)] = np.nan
        column.refuse_unparsed(
            values,
            "is neither right nor wrong",
            lambda text: alternatives_for_code(text, "blank", "wrong", "right"),
        )
        return column.per_cell(values.astype(np.float32))

    def refuse_unparsed(
        self, values: Array, cause: str, alternatives: AlternativesForText | None = None
    ) -> None:
        """Refuse a text that could not be parsed, unless it is a way to write a missing value.

        Args:
            values: The parsed value of each of `texts`, which is NaN where parsing failed.
            cause: As for `refuse`.
            alternatives: As for `refuse`.
        """
        unread = np.isnan(values)
        if unread.any():
            unread[unread] = ~self.texts[unread].str.lower().isin(MISSING_VALUE_TEXTS).to_numpy()
        self.refuse(unread, cause, alternatives)


def smallest_code_dtype(count: int) -> "np.dtype[Any]":
    """Return the smallest integer dtype that pandas would use for `count` categories.

    On millions of rows, most of the time is spent on memory, so a smaller dtype is faster.
    """
    return np.min_scalar_type(-count - 2)


def blanks_to_missing(texts: "pd.Series[str]") -> "pd.Series[str]":
    """Return the texts with each blank replaced by a missing value."""
    return texts.mask(blank) if (blank := texts == "").any() else texts


def try_cast(texts: Any, kind: Any) -> Any:
    """Cast the Arrow array `texts` to the Arrow type `kind`, or return None if any text fails.

    This is much faster than the general parsers. A blank becomes null.
    """
    try:
        for part in (texts[:100], texts):  # Try a sample first: a long cast is slow to fail.
            blank = pc.equal(part, "")
            result = (pc.if_else(blank, None, part) if pc.any(blank).as_py() else part).cast(kind)
    except pa.ArrowInvalid:
        return None
    return result


def whole_numbers(texts: Any) -> Array | None:
    """Return the Arrow array `texts` as floats, or None if that could lose information.

    Every text must be a whole number with no sign, no leading zero and at most 15 digits.
    """
    if (whole := try_cast(texts, pa.uint64())) is None:
        return None
    length = pc.binary_length(texts)
    padded = pc.and_(pc.starts_with(texts, "0"), pc.greater(length, 1))
    if pc.any(padded).as_py() or (pc.max(length).as_py() or 0) > 15:
        return None
    return np.asarray(whole, float)


def as_numbers(texts: "pd.Series[str]") -> Array:
    """Return each text as a number, or NaN if it is not one. "50%" gives 0.5."""
    if (tidy := try_cast(pa.array(texts), pa.float64())) is not None:
        values = np.asarray(tidy, float)
    else:
        scale = np.where(texts.str.endswith("%"), 100, 1)
        texts = texts.str.normalize("NFKC").str.lower().str.replace(",", ".")
        texts = texts.str.replace("\u2212", "-").str.lstrip("'+").str.rstrip("% ")
        numbers = pa.array(texts.where(texts.str.fullmatch(_NUMBER)))
        values = np.asarray(numbers.cast(pa.float64()), float) / scale
    return np.where(np.isinf(values), np.nan, values)


def as_marks(texts: "pd.Series[str]") -> Array:
    """Return each text as a number. A word or symbol for right gives 1, and for wrong 0."""
    words = texts.str.lower().map(_OUTCOMES).to_numpy(float)
    return np.where(np.isnan(words), as_numbers(texts), words)


def categorical(texts: "pd.Series[str]", codes: Array) -> "pd.Categorical[str]":
    """Return `texts[codes]` with sorted, distinct categories. A blank is a missing value."""
    merged, names = pd.factorize(blanks_to_missing(texts), sort=True)
    cells = merged.astype(smallest_code_dtype(len(names)))[codes]
    return pd.Categorical.from_codes(cells, pd.Index(names, dtype="str"), validate=False)


def join_columns_vectorised(columns: Sequence[Column], join: Callable[..., Any]) -> Column:
    """Return one column made by joining the cells of `columns`, row by row.

    Args:
        columns: Columns of the same length.
        join: Takes one Series for each column, which together list the distinct combinations of
            cells, and returns a text for each combination.
    """
    columns = [column.distinct() for column in columns]
    codes = columns[0].codes
    for column in columns[1:]:
        pairs = np.multiply(codes, len(column.texts), dtype=np.int64)
        pairs += column.codes
        codes = pd.factorize(pairs, size_hint=len(column.texts) + 1)[0]
    example = np.zeros(codes.max(initial=-1) + 1, np.int32)
    example[codes] = np.arange(len(codes), dtype=np.int32)
    parts = [column.texts.take(column.codes[example]).reset_index(drop=True) for column in columns]
    texts = pd.Series(join(*parts), dtype="str")
    return replace(columns[0], texts=texts, codes=codes.astype(np.int32))


def join_columns(columns: Sequence[Column], join: Callable[..., str]) -> Column:
    """Do the same as `combined`, with a `join` that takes one text from each column."""
    return join_columns_vectorised(
        columns, lambda *parts: [*map(join, *(part.tolist() for part in parts))]
    )


def first_filled(columns: Sequence[Column]) -> Column:
    """Return a column that has, in each row, the first of the cells that is not blank."""
    return join_columns_vectorised(
        columns, lambda *parts: reduce(lambda a, b: a.where(a != "", b), parts)
    )


def join_with_spaces(columns: Sequence[Column]) -> Column:
    """Return a column that has, in each row, the cells joined with spaces."""
    space = pa.scalar(" ", pa.large_string())
    whole = join_columns_vectorised(
        columns, lambda *all: pc.binary_join_element_wise(*map(pa.array, all), space)
    )
    return replace(whole, texts=whole.texts.str.replace("  ", " ").str.strip())


@dataclass
class Rows:
    """Some columns of one sheet, keyed by their meaning, and counts of the dropped rows."""

    columns: dict[str, Column]
    numbers: Array
    """Each remaining row's number in the spreadsheet."""
    dropped: Counter[str] = field(default_factory=Counter)
    headers: dict[str, str] = field(default_factory=dict)

    def __contains__(self, meaning: str) -> bool:
        return meaning in self.columns

    def __getitem__(self, meaning: str) -> Column:
        return self.columns[meaning]

    def present_columns(self, *meanings: str) -> list[Column]:
        """Return the columns that have these meanings, skipping any that is absent."""
        return [self[meaning] for meaning in meanings if meaning in self]

    def drop(self, unwanted: Any, reason: str) -> None:
        """Remove the rows where the mask `unwanted` is true, and count them under `reason`."""
        if unwanted.any():
            self.dropped[reason] += int(unwanted.sum())
            self.numbers = self.numbers[keep := ~unwanted]
            for meaning, column in self.columns.items():
                self.columns[meaning] = column.select_rows(keep, self.numbers)

    def renumber(self, numbers: Array, unit: str) -> None:
        """Set the row numbers that messages show, for a source that is not laid out in rows.

        Args:
            numbers: Each row's position in the source.
            unit: What those numbers count, such as "line".
        """
        self.numbers = numbers
        self.columns = {
            to: replace(one, rows=numbers, unit=unit) for to, one in self.columns.items()
        }

    def count_earlier_duplicates(self, *meanings: str, by: Any = slice(None)) -> Array:
        """Return for each row how many earlier rows have the same cells.

        Args:
            meanings: The columns to compare.
            by: The rows' positions, in the order in which to count them. The default is file order.
        """
        keys = pd.DataFrame(
            dict(enumerate(one.distinct().codes for one in self.present_columns(*meanings)))
        )
        return np.asarray(keys.iloc[by].groupby(list(keys)).cumcount().sort_index())
