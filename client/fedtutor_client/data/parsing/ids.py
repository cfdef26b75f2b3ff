"""Problem and skill ids. They go into the shared catalogue, so no person or question is in them."""

import json
import re
from contextlib import suppress
from dataclasses import replace
from typing import Any
from unicodedata import category, normalize

import pandas as pd
import pyarrow as pa

from fedtutor_client.data.parsing.cells import Column, joined, whole_numbers
from fedtutor_client.data.parsing.limits import MAX_ID_LENGTH, MAX_SKILLS
from fedtutor_client.data.split import stable_hash
from fedtutor_client.data.table import LOCAL_PREFIX, SKILL_SEPARATOR

EMAIL = r"[\w.+-](@|%40)[\w-]+\.[A-Za-z]{2}"
_NAME = re.compile(r"[\w .:/#&,'()-]{1,120}")
_NUMBERED = re.compile(r"(?:q|question)[ ._#-]*0*(\d{1,2}[a-z]?)", re.IGNORECASE)
# Thai, Lao, Burmese, Khmer, Japanese and Chinese put no spaces between words.
_UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")
_SIGNS_IN_A_WORD = 3
_NO_SKILL = (".", "-", "-1", "noskill", "no skill", "no_skill")


def as_read(id: str) -> str:
    """An id that a person or a program gave, spelt as it would be after reading an export."""
    return normalize("NFC", str(id)).replace("\xa0", " ").strip()


def student(name: str) -> str:
    """Letter case in an e-mail address does not make another person."""
    name = as_read(name)
    return name.lower() if "@" in name else name


def students(column: Column) -> Column:
    column = column.cleaned()
    if not (addresses := column.texts.str.contains("@", regex=False)).any():
        return column
    quick = replace(column, texts=column.texts.mask(addresses, column.texts.str.lower()))
    return quick if column.texts[addresses].str.isascii().all() else column.mapped(student)


def anonymous(title: str, digests: "pd.Series[int]") -> "pd.Series[str]":
    """Ids for students who have only their answers. Row numbers would shift with each removal."""
    same = digests.astype("str")
    return f"{title}/" + same + "-" + same.groupby(same).cumcount().astype("str")


def answers(column: Column) -> Any:
    """As numbers if that loses nothing, since those sort far faster than text."""
    numbers = whole_numbers(pa.array(column.texts))
    return column.restored().strings() if numbers is None else column.cells(numbers)


def words_in(text: str) -> int:
    return len(text.split()) + len(_UNSPACED.findall(text)) // _SIGNS_IN_A_WORD


def digest(text: str) -> str:
    """The same for the same text at every school."""
    return f"text-{stable_hash(' '.join(text.split())):016x}"


def without_text(cell: str, *, words: int) -> str:
    """A name stays. More than so many words, a question or a sum gives way to its digest."""
    letters = cell if cell.isascii() else "".join(c for c in cell if category(c)[0] != "M")
    name = _NAME.fullmatch(letters) and words_in(letters) <= words
    return cell if name or _NUMBERED.fullmatch(cell) else digest(cell)


def numbered(question: str, *, bare: bool = False) -> str | None:
    """`Q. 1` for each way to write it, and if `bare` for `1`. Every quiz has one."""
    found = _NUMBERED.fullmatch(f"Q{question}" if bare and question[:1].isdigit() else question)
    return found and f"Q. {found[1].lower()}"


def shared_title(quiz: str) -> str:
    """A quiz's or an assignment's name as it may leave the school."""
    return digest(quiz) if re.search(EMAIL, quiz) or len(quiz) > MAX_ID_LENGTH // 2 else quiz


def local(quiz: str, question: str) -> str:
    return f"{LOCAL_PREFIX}{shared_title(quiz)}/{question}"


def shareable(column: Column) -> Column:
    column = column.labels()
    column.refuse(
        column.texts.str.contains(EMAIL.replace("(", "(?:")),
        "has an e-mail address, and problem and skill ids are shared; check the column",
    )
    return column


def split_list(cell: str, separator: str | None) -> list[str]:
    """A JSON or Python list, numbers between spaces, or items between `~~`, `;` or `|`.

    A comma is part of a name.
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
    """A cell that `split_list` turns into these items."""
    plain = ";".join(items)
    return (
        plain
        if split_list(plain, None) == items or not items
        else json.dumps(items, ensure_ascii=False)
    )


def skills_in(cell: str, separator: str | None) -> list[str]:
    """A mark for no skill gives a blank."""
    return ["" if tag.lower() in _NO_SKILL else _short(tag) for tag in split_list(cell, separator)]


def skill_sets(
    ids: Column, names: Column | None, separator: str | None
) -> tuple["pd.Categorical[str]", dict[str, str]]:
    """The table's `skills` column, and the name of each skill that has one."""
    ids, titles = shareable(ids), dict[str, str]()
    ids.refuse(ids.texts.str.len() > MAX_SKILLS * MAX_ID_LENGTH, "is too long for a list of skills")
    lists = {cell: skills_in(cell, separator) for cell in ids.texts.tolist()}
    many = [len(lists[cell]) > MAX_SKILLS for cell in ids.texts.tolist()]
    ids.refuse(many, f"has over {MAX_SKILLS} skills; keep those that the question practises")

    def note_names(cell: str, name: str) -> str:
        skills = lists[cell]
        found = [name] if len(skills) == 1 else split_list(name, separator)
        if len(found) == len(skills):
            for skill, title in zip(skills, found, strict=True):
                if skill and title not in ("", "NA", skill):
                    titles.setdefault(skill, title[:MAX_ID_LENGTH])
        return ""

    if names is not None:
        joined([ids, shareable(names)], note_names)
    sets = [skill_set(lists[cell]) for cell in ids.texts.tolist()]
    return replace(ids, texts=pd.Series(sets, dtype="str")).categories(), titles


def _short(skill: str) -> str:
    """Some tutors name a skill by listing its rules."""
    return skill if len(skill) <= MAX_ID_LENGTH else f"{skill[:80]}... {digest(skill)}"


def skill_set(skills: list[str]) -> str:
    return SKILL_SEPARATOR.join(sorted(set(skills) - {""}))
