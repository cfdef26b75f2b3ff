"""What teachers write in a mark book: in its headers, beside its rows, and in place of a mark."""

import re

import numpy as np
import pandas as pd

from fedtutor_client.data.formats import plain
from fedtutor_client.data.formats.quizzes import NAME_AND_CLASS_HEADERS, NUMBER
from fedtutor_client.data.parsing.cells import MISSING_VALUE_TEXTS, as_marks
from fedtutor_common.protocol.arrays import Array

_NUMBERED_BY = "candidate roll admission adm registration reg register enrolment enrollment matric"
NAMES = NAME_AND_CLASS_HEADERS | {
    meaning: plain.NAMES[meaning] for meaning in ("student", "assignment")
}
NAMES["name"] += " name_of_student name_of_the_student students_name candidate_name"
NAMES["number"] = "id sid id_number id_no student_no "
NAMES["number"] += " ".join(f"{kind}_number {kind}_no" for kind in _NUMBERED_BY.split())
NAMES["number"] += " roll usn netid zipgrade_id matrikelnummer"
NAMES["time"] = "timestamp date_time date"
VERSION_HEADERS = {
    "version": "version key_version test_version exam_version test_form exam_form variant"
}
KEY_VERSION_HEADERS = {"version": "key_version"}
"""A scanner's column for the test's version. It is read even if the cells are marks, since the same
question number in two versions is not the same question."""

# "Sum" and "Mean" are left out of this list, because they can also be people's names.
_TOTALS = r"(sub)?totals?|totale|totaal|summe|gesamt\w*|averages?|avg|median|\w*durchschnitt|"
_TOTALS += r"mittelwert|moyenne|promedio|média|gemiddelde|percent(age)?|pct"
_NO_QUESTION = re.compile(
    rf"(?i)(.*\b)?({_TOTALS}|sum|suma|soma|mean|rank|overall|best|weighted|penalty|attendance|lateness)\b.*|"
    r"(.*[^\d ] ?)?%.*|unnamed: \d+|"
    r"((final|current|raw|letter) )?(score|points|marks?|grade|result)( obtained| earned)?|"
    r"(num(ber)?|no\.?|#|n) (of )?(correct|right|wrong|incorrect|questions|attempts)|"
    r"(earned|possible|max(imum)?) (points|marks|score)|correct|out of|(s[rl]?|serial)?[. ]*no\.?|"
    r"#|age|year|gender|sex|attempt|(key )?version|"
    r"(.* )?(time|date|duration|latency|elapsed|minutes|seconds)( .*|\d+)?|"
)
_MOST_WORDS_IN_A_NAME = 5
_WORK = re.compile(r"(?i)\d|\b(midterm|exam|test|quiz|project|essay|lab|homework|assignment)\b")
# As in "Q1 /5", "Q1/5", "Q1(5)", "Q1 [5 marks]", "Q1 (out of 5)" and "Q1 - 5 points".
_UNIT = r" ?(?:marks?|points?|pts?)"
_WITH_FULL_MARKS = re.compile(
    r"(?i)(^q\d+\w?(?=/)|.+?(?=[ (\[]))"
    rf"(?: ?[/(\[]+ ?(?:max\w*[.:]? ?|out of )?| out of | (?:- )?(?=[\d.,]+{_UNIT}$))"
    r"(\d{1,3}(?:[.,]\d+)?)[ a-z.]*[)\]]?"
)
_BRIGHTSPACE_ITEM = re.compile(rf"(.+) Points Grade <\w+ MaxPoints:({NUMBER})[^<>]*>")
FULL_MARKS_CELL = re.compile(
    rf"(?i)[/(\[]? ?(?:out of )?({NUMBER}(?:e\+?\d\d?)?)(?:{_UNIT})?[)\]]?"
)

OPTION = r"[A-Ha-h]|[A-H]{2,5}|[A-Ha-h]([,;|] ?[A-Ha-h])+"
WHOLE_TEST_RESPONSES = r"[A-E]{6,}"
"""Matches a scanner's answers to a whole test in one cell. The options chosen for one question have
no letter twice, so they are shorter."""
KEY = (
    r"(?i)\W*((the|answer|answers|exam|test|master|correct|right|scoring) )*"
    r"(keys?|answers?|answerkey|solutions?|gabarito|clave|lösung(en)?|corrigé)"
    r"( answer| key| \w)?\W*"
)
FULL_MARKS = (
    r"(?i)(\w+ )?(out of|(max(imum|\.)?|full) ?(marks?|points?|pts|score))( \w+)?\W*|"
    r"(\w+ ){1,2}(possible|available)\W*|(possible|available) \w+\W*"
)
MAYBE_FULL_MARKS = (
    r"(?i)(max(imum)?|total|(total )?(points|marks?|score|pts)|possible|value|worth|"
    r"(max\w*\.? ?)?(punkte|punktzahl|puntos|punten)|erreichbar|barème)\W*"
)
"""Labels that mean full marks only if the row is above the students and no mark is higher."""
SUMMARY = (
    rf"(?i)[^@]*(\b({_TOTALS}|"
    r"deviation|std|stdev|(no\.?|number) of|students|"
    r"attainment|highest|lowest|maximum|minimum|facility|difficulty|(pass|success) rate)\b|%)[^@]*|"
    r"((class|group|overall|grand) )?(mean|sum|count)( (marks?|score))?\W*|"
    r"(topics?|skills?|weight(s|ing|age)?|(due )?date|sd|mode|range)\W*"
)

ABSENT = ["a", "ab", "abs", "absent", "ex", "exc", "excused", "exempt", "missing", "not submitted"]
ABSENT += ["--", "\u2013", "\u2014"]


def is_non_question_header(header: str) -> bool:
    """Return whether the header alone shows that a column is not a question, such as `Total`.

    Returns False for a header that looks like a question's text, which may ask for a mean or total.
    """
    name = " ".join(split_full_marks(header)[0].replace("_", " ").split())
    name = re.sub(r"(?<=[a-z])(\.(?=[A-Za-z])|(?=[A-Z][a-z]))", " ", name)
    is_text = "?" in name or len(name.split()) > _MOST_WORDS_IN_A_NAME
    return not is_text and bool(_NO_QUESTION.fullmatch(name[:200]))


def is_named_like_question(header: str) -> bool:
    """Return whether the header names a piece of work: it has a digit, or a word such as "exam"."""
    return bool(_WORK.search(header))


def split_full_marks(header: str) -> tuple[str, str]:
    """Split a header into the question's name and its full marks, which are blank if not stated."""
    name = " ".join(header[:400].split())
    found = _BRIGHTSPACE_ITEM.fullmatch(name) or _WITH_FULL_MARKS.fullmatch(name)
    return (found[1], found[2]) if found else (header, "")


def parse_marks_and_words(texts: "pd.Series[str]") -> tuple[Array, Array]:
    """Return each text as a mark or NaN, and whether each text is a word.

    A word is any text that is neither a mark nor a code for a missing mark.
    """
    values = as_marks(texts.str.replace(rf" ?/ ?{NUMBER}$", "", regex=True))
    return values, np.isnan(values) & ~texts.str.lower().isin(
        [*MISSING_VALUE_TEXTS, *ABSENT]
    ).to_numpy()
