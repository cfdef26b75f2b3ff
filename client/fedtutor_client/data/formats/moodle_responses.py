"""Moodle's Responses report. It has no marks, so it is read together with the Grades report.

Both reports have the same columns up to the grade. After the grade, this report has up to three
columns for each question: its text, the student's response and the right answer.
"""

import re
from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fedtutor_client.data.formats.quizzes import DATE
from fedtutor_client.data.parsing.cells import Column, Rows
from fedtutor_client.data.parsing.sheets import Sheet
from fedtutor_client.data.table import OPTION_SEPARATOR
from fedtutor_common.protocol.arrays import Array

_ENGLISH = {"question": "wording", "response": "response", "rightanswer": "key"}


def is_report(sheet: Sheet, grade: int) -> bool:
    """Return whether the sheet is a Responses report, in any language.

    Such a report has headers like `Response 1` after the grade, whose column is at position
    `grade`.
    """
    if sheet.has("First name") and (sheet.has("Response 1") or sheet.has("Right answer 1")):
        return True
    last, below = sheet.header[grade + 1 :], sheet.top[sheet.header_row : sheet.header_row + 1]
    numbered = grade >= 6 and last and all(re.fullmatch(r"\D{4,40} \d+", name) for name in last)
    has_times = any(sum(bool(re.match(DATE, cell)) for cell in row[:grade]) > 1 for row in below)
    return bool(numbered and has_times)


@dataclass(frozen=True)
class ResponsesReport:
    sittings: list[tuple[str, ...]]
    """Each row's cells, from the first name to the grade."""
    columns: dict[str, Column]
    """Whichever of `wording`, `response` and `key` the report has, each as [rows, questions]."""

    @classmethod
    def read(cls, sheet: Sheet, grade: int, questions: int) -> "ResponsesReport | None":
        """Read the report. Returns None if its columns do not fit the number of questions.

        Args:
            sheet: The Responses report.
            grade: The position of the grade's column.
            questions: How many questions the Grades report has.
        """
        numbered = [
            at for at, name in enumerate(sheet.header) if at > grade and re.search(r" \d", name)
        ]
        per_question, left_over = divmod(len(numbered), questions)
        if left_over or not 1 <= per_question <= len(_ENGLISH):
            return None
        places = {str(n): numbered[n::per_question] for n in range(per_question)}
        rows = sheet.load({"lead": [*range(1, grade)], "grade": grade, **places})
        columns = [rows[name] for name in places]
        words = [re.match(r"\D*", sheet.keys[at[0]])[0] for at in places.values()]  # type: ignore[index]
        meanings = [_ENGLISH.get(word, "") for word in words]
        meanings = meanings if all(meanings) else _guess_meanings(columns)
        return cls(_sittings(rows), dict(zip(meanings, columns, strict=True)))

    def wording(self, question: int) -> str:
        """Return the text of the question at this index.

        The text is blank if students were asked different questions there, as with random ones.
        """
        if "wording" not in self.columns:
            return ""
        texts = sorted(
            {*self.columns["wording"].select_columns([question]).texts} - {"", "-", "'-"}
        )
        # Moodle lists the options in the order that each student saw them.
        versions = {tuple(sorted(re.findall(r"\w+", text))) for text in texts}
        if len(versions) != 1:
            return ""
        given = (
            self.columns[each].select_columns([question])
            for each in self.columns.keys() - {"wording"}
        )
        return _with_options(texts[0], [text for each in given for text in each.texts])

    def add_responses_to(self, rows: Rows) -> int:
        """Add responses and keys to the Grades report's `rows`.

        Returns how many of those rows have no matching sitting in this report.
        """
        source = _match_sittings(_sittings(rows), self.sittings)
        for meaning in self.columns.keys() & {"response", "key"}:
            column = self.columns[meaning]
            blank = np.full((1, len(column.names)), len(column.texts))
            texts = pd.concat([column.texts, pd.Series([""], dtype="str")], ignore_index=True)
            padded = replace(column, texts=texts, codes=np.vstack([column.codes, blank]))
            rows.columns[meaning] = padded.select_rows(source, rows.numbers)
        return int((source < 0).sum())


def _with_options(text: str, responses: list[str]) -> str:
    """Split Moodle's `stem: option; option` into the stem and the options.

    The text is returned unchanged unless every response is one of the options.
    """
    given = {part.strip() for each in responses for part in each.split("; ")} - {"", "-", "'-"}
    for colon in reversed([*re.finditer(": ", text)]):
        options = sorted(part.strip() for part in text[colon.end() :].split("; "))
        if len(options) > 1 and given and {each.lstrip("'") for each in given} <= {*options}:
            return OPTION_SEPARATOR.join([text[: colon.start()].strip(), *options])
    return text


def _guess_meanings(columns: list[Column]) -> list[str]:
    """Guess what each question's columns hold, for headers that are not in English.

    If there are two, the second is taken for the key if it is the same for all students on at least
    half of the questions.
    """
    if len(columns) != 2:
        return ["response"] if len(columns) == 1 else [*_ENGLISH.values()]
    codes = columns[1].distinct().codes
    is_key = (codes == codes[:1]).all(0).mean() >= 0.5
    return ["response", "key"] if is_key else ["wording", "response"]


def _sittings(rows: Rows) -> list[tuple[str, ...]]:
    cells = [column.per_cell(column.texts) for column in rows.present_columns("lead", "grade")]
    return [*map(tuple, np.column_stack(cells).tolist())]


def _match_sittings(wanted: list[tuple[str, ...]], sittings: list[tuple[str, ...]]) -> Array:
    """Return the index in `sittings` of each sitting in `wanted`, or -1 if it is not there.

    The grade is compared only to choose between sittings of the same student and minute, since a
    sitting may have been graded between the two downloads.
    """
    places, found = defaultdict(list), []
    for place, sitting in enumerate(sittings):
        places[sitting[:-1]].append(place)
    for sitting in wanted:
        left = places[sitting[:-1]]
        same = [at for at, place in enumerate(left) if sittings[place] == sitting]
        found.append(left.pop(same[0] if same else 0) if left else -1)
    return np.array(found, np.int64)
