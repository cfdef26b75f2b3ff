"""The responses that students gave at their first try, with equal responses grouped."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from fedtutor_client.data.bank.options import canonical_response, letter, option_texts
from fedtutor_client.data.records import NONE
from fedtutor_client.tutoring.answer_table import AnswerTable
from fedtutor_client.tutoring.course.skills import Course
from fedtutor_common.protocol.arrays import Array
from fedtutor_common.protocol.catalogue import UNSEEN

CanonicalResponse = tuple[int, ...] | str
"""A response in a form that can be compared: the indices of the chosen options, or normalised
text."""


@dataclass
class ResponseGroup:
    """Equal responses to one question that were all marked right, or all not."""

    canonical: CanonicalResponse
    is_right: bool
    spelling: str
    """The commonest way in which the response was written."""
    efforts: list[Array] = field(default_factory=list)

    @property
    def rows(self) -> Array:
        """The positions of these responses in `AnswerTable.student_problem_rows`."""
        return np.concatenate(self.efforts)

    @property
    def students(self) -> int:
        return sum(map(len, self.efforts))


def group_responses(table: AnswerTable) -> dict[int, list[ResponseGroup]]:
    """Return each problem's groups of equal responses, by problem number, the largest first."""
    found: dict[int, dict[tuple[CanonicalResponse, bool], ResponseGroup]] = defaultdict(dict)
    for number, text, is_right, rows in _spellings(table, "response"):
        canonical_form = canonical_response(text, option_texts(table.course.bank_question(number)))
        group = found[number].setdefault(
            (canonical_form, is_right), ResponseGroup(canonical_form, is_right, text)
        )
        group.efforts.append(rows)
    return {
        number: sorted(groups.values(), key=lambda each: (-each.students, each.spelling))
        for number, groups in found.items()
    }


def stated_keys(table: AnswerTable) -> dict[int, list[str]]:
    """Return the distinct keys that answers were marked by, by problem number, the commonest first.

    A problem has several if its key was changed, or if its id covers several questions, as in a
    quiz that draws questions at random.
    """
    found: dict[int, dict[CanonicalResponse, str]] = defaultdict(dict)
    for number, text, _, _ in _spellings(table, "key"):
        options = option_texts(table.course.bank_question(number))
        found[number].setdefault(canonical_response(text, options), text)
    return {number: [*keys.values()] for number, keys in found.items()}


def bank_key(course: Course, number: int) -> str | None:
    """Return the key that the curriculum gives for the problem with this number, if any."""
    question = course.bank_question(number)
    options = option_texts(question)
    right = [options[place] for place in question.right_options] if options else question.key
    return ("; " if question.multiple else " or ").join(right) or None


def response_text(same: CanonicalResponse, options: tuple[str, ...]) -> str:
    """Return a canonical response as text.

    Chosen options are written in words if `options` gives their texts, and otherwise as letters.
    """
    if isinstance(same, str):
        return same
    return "; ".join(options[at] for at in same) if options else "".join(map(letter, same))


def _spellings(table: AnswerTable, column: str) -> list[tuple[int, str, bool, Array]]:
    """Group the first tries by problem, text in `column` and correctness, the largest group first.

    Each item is (problem number, text, whether marked right, positions in `table.efforts`).
    """
    efforts = table.student_problem_rows
    code, texts = pd.factorize(table[column][efforts.index], sort=True)
    question = efforts["question"].to_numpy(np.int64)
    is_given = (code != NONE) & (question != UNSEEN) & ~table.course.is_program[question]
    if not len(given := np.flatnonzero(is_given)):
        return []
    keys = (2 * (question * len(texts) + code) + efforts["first"].to_numpy())[given]
    keys, rows = np.sort(keys), given[keys.argsort(kind="stable")]
    starts = np.flatnonzero(np.diff(keys, prepend=NONE))
    found = [
        (key // 2 // len(texts), texts[key // 2 % len(texts)], bool(key % 2), own)
        for key, own in zip(keys[starts].tolist(), np.split(rows, starts[1:]), strict=True)
    ]
    return sorted((each for each in found if each[1].strip()), key=lambda each: -len(each[3]))
