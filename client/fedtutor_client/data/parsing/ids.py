"""Normalises student, problem and skill ids.

Problem and skill ids go into the shared catalogue, so they must not contain a person's details or a
question's text.
"""

import json
import re
from contextlib import suppress
from dataclasses import replace
from typing import Any
from unicodedata import category, normalize

import pandas as pd
import pyarrow as pa

from fedtutor_client.data.parsing.cells import Column, join_columns, whole_numbers
from fedtutor_client.data.parsing.limits import MAX_ID_LENGTH, MAX_SKILLS_PER_ANSWER
from fedtutor_client.data.split import stable_hash
from fedtutor_client.data.table import LOCAL_PREFIX, SKILL_SEPARATOR

EMAIL = r"[\w.+-](@|%40)[\w-]+\.[A-Za-z]{2}"
_NAME = re.compile(r"[\w .:/#&,'()-]{1,120}")
_NUMBERED = re.compile(r"(?:q|question)[ ._#-]*0*(\d{1,2}[a-z]?)", re.IGNORECASE)
# Thai, Lao, Burmese, Khmer, Japanese and Chinese put no spaces between words.
_UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")
_CHARACTERS_PER_WORD = 3
_NO_SKILL = (".", "-", "-1", "noskill", "no skill", "no_skill")


def normalise_id(id: str) -> str:
    """Return an id that a person or a program gave, spelt as reading an export would spell it."""
    return normalize("NFC", str(id)).replace("\xa0", " ").strip()


def normalise_student_id(name: str) -> str:
    """Return a student's normalised id. An e-mail address is put in lower case."""
    name = normalise_id(name)
    return name.lower() if "@" in name else name


def normalise_student_ids(column: Column) -> Column:
    """Return the column with every student id normalised, as `student` does for one."""
    column = column.cleaned()
    if not (addresses := column.texts.str.contains("@", regex=False)).any():
        return column
    quick = replace(column, texts=column.texts.mask(addresses, column.texts.str.lower()))
    return (
        quick
        if column.texts[addresses].str.isascii().all()
        else column.mapped(normalise_student_id)
    )


def anonymous_student_ids(title: str, digests: "pd.Series[int]") -> "pd.Series[str]":
    """Return ids for students whom the export does not name, made from hashes of their answers.

    Row numbers would not do, since they would shift whenever a student is removed.

    Args:
        title: The sheet's title, with which each id starts.
        digests: A hash of each student's answers.
    """
    same = digests.astype("str")
    return f"{title}/" + same + "-" + same.groupby(same).cumcount().astype("str")


def parse_answer_ids(column: Column) -> Any:
    """Return the answer ids: as numbers if that loses nothing, since numbers sort far faster."""
    numbers = whole_numbers(pa.array(column.texts))
    return (
        column.without_spreadsheet_artefacts().strings()
        if numbers is None
        else column.per_cell(numbers)
    )


def count_words(text: str) -> int:
    """Return the number of words, which is estimated for scripts that have no spaces."""
    return len(text.split()) + len(_UNSPACED.findall(text)) // _CHARACTERS_PER_WORD


def hashed_text_id(text: str) -> str:
    """Return an id made from a hash of the text. It is the same at every school."""
    return f"text-{stable_hash(' '.join(text.split())):016x}"


def hash_if_question_text(cell: str, *, words: int) -> str:
    """Return the cell if it is a short name, and its `digest` if it may be a question's text.

    Args:
        cell: The text that identifies a problem in the export. A question or a sum is always
            hashed.
        words: The most words that a name may have.
    """
    letters = cell if cell.isascii() else "".join(c for c in cell if category(c)[0] != "M")
    name = _NAME.fullmatch(letters) and count_words(letters) <= words
    return cell if name or _NUMBERED.fullmatch(cell) else hashed_text_id(cell)


def normalise_question_number(question: str, *, bare: bool = False) -> str | None:
    """Return a question number such as `Q1` or `Question 01` as `Q. 1`, or None for other text.

    Every quiz has a question 1, so such a number does not identify a problem by itself.

    Args:
        question: The question's label in the export.
        bare: Whether a number alone, such as `1`, also counts.
    """
    found = _NUMBERED.fullmatch(f"Q{question}" if bare and question[:1].isdigit() else question)
    return found and f"Q. {found[1].lower()}"


def shared_title(quiz: str) -> str:
    """Return a quiz's or an assignment's name in a form that may leave the school.

    A name that is very long or has an e-mail address is replaced by its `digest`.
    """
    return (
        hashed_text_id(quiz) if re.search(EMAIL, quiz) or len(quiz) > MAX_ID_LENGTH // 2 else quiz
    )


def make_local_problem_id(quiz: str, question: str) -> str:
    """Return the id of a problem that is known only by its quiz and its label, at this site."""
    return f"{LOCAL_PREFIX}{shared_title(quiz)}/{question}"


def checked_shareable_ids(column: Column) -> Column:
    """Return the column as ids that may leave the school. An e-mail address is refused."""
    column = column.as_optional_ids()
    column.refuse(
        column.texts.str.contains(EMAIL.replace("(", "(?:")),
        "has an e-mail address, and problem and skill ids are shared; check the column",
    )
    return column


def split_list(cell: str, separator: str | None) -> list[str]:
    """Return the items of a cell that holds a list.

    Unless a `separator` is given, the cell may be a JSON or Python list, numbers separated by
    spaces, or items separated by `~~`, `;` or `|`. A comma counts as part of an item.
    """
    items: list[object] = [cell]
    if separator:
        items = [*cell.split(separator)]
    elif re.fullmatch(r"\d+( \d+)+", cell):
        items = [*cell.split()]
    elif "~~" in cell and not cell.startswith('["'):
        items = [*cell.split("~~")]
    elif cell.count("|") != 2 or not re.search(r"(^|\s)\|\S", cell):  # Not an absolute value.
        items = [*re.split("[;|]", cell)]
    if cell.startswith("[") and cell.endswith("]"):
        with suppress(ValueError, RecursionError):
            listed = json.loads(cell if '"' in cell else cell.replace("'", '"'))
            # Escapes may hide an address, or characters that cannot be stored.
            unsafe = re.search(f"{EMAIL}|[\0\ud800-\udfff]", " ".join(map(str, listed)))
            items = items if unsafe else listed
    return [" ".join(str(item).split()) for item in items if item is not None]


def join_list(items: list[str]) -> str:
    """Return a cell that `split_list` turns into these items."""
    plain = ";".join(items)
    return (
        plain
        if split_list(plain, None) == items or not items
        else json.dumps(items, ensure_ascii=False)
    )


def skills_in(cell: str, separator: str | None) -> list[str]:
    """Return the skill ids that a cell lists. A placeholder such as "no skill" gives a blank."""
    return [
        "" if tag.lower() in _NO_SKILL else _shortened(tag) for tag in split_list(cell, separator)
    ]


def parse_skills_column(
    ids: Column, names: Column | None, separator: str | None
) -> tuple["pd.Categorical[str]", dict[str, str]]:
    """Return the table's `skills` column, and the name of each skill that has one.

    Args:
        ids: Each row's list of skill ids.
        names: Each row's list of skill names in the same order, if the export has them.
        separator: The text between a list's items, or None to detect it.
    """
    ids, titles = checked_shareable_ids(ids), dict[str, str]()
    ids.refuse(
        ids.texts.str.len() > MAX_SKILLS_PER_ANSWER * MAX_ID_LENGTH,
        "is too long for a list of skills",
    )
    lists = {cell: skills_in(cell, separator) for cell in ids.texts.tolist()}
    many = [len(lists[cell]) > MAX_SKILLS_PER_ANSWER for cell in ids.texts.tolist()]
    ids.refuse(
        many, f"has over {MAX_SKILLS_PER_ANSWER} skills; keep those that the question practises"
    )

    def note_names(cell: str, name: str) -> str:
        skills = lists[cell]
        found = [name] if len(skills) == 1 else split_list(name, separator)
        if len(found) == len(skills):
            for skill, title in zip(skills, found, strict=True):
                if skill and title not in ("", "NA", skill):
                    titles.setdefault(skill, title[:MAX_ID_LENGTH])
        return ""

    if names is not None:
        join_columns([ids, checked_shareable_ids(names)], note_names)
    sets = [join_skill_ids(lists[cell]) for cell in ids.texts.tolist()]
    return replace(ids, texts=pd.Series(sets, dtype="str")).categories(), titles


def _shortened(skill: str) -> str:
    """Shorten a very long skill id. Some tutors name a skill by listing all its rules."""
    return skill if len(skill) <= MAX_ID_LENGTH else f"{skill[:80]}... {hashed_text_id(skill)}"


def join_skill_ids(skills: list[str]) -> str:
    """Return the skill ids as one cell of the table's `skills` column."""
    return SKILL_SEPARATOR.join(sorted(set(skills) - {""}))
