"""The question-to-skill file, for exports that have no skills."""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd

from fedtutor_client.data.formats import plain
from fedtutor_client.data.formats.assembly import Draft
from fedtutor_client.data.options import ReadOptions
from fedtutor_client.data.parsing import ids
from fedtutor_client.data.parsing.cells import categorical
from fedtutor_client.data.parsing.sheets import only_sheet
from fedtutor_client.data.table import LOCAL_PREFIX, SKILL_SEPARATOR
from fedtutor_common.errors import InputError

_NAMES = {name: plain.NAMES[name] for name in ("assignment", "problem", "skills", "skill_names")}
_NAMES["skills"] += " subject_id subject"
Entry = tuple[str, str]
"""A quiz, which may be blank, and a question."""


def tag(draft: Draft, path: Path, options: ReadOptions) -> None:
    """Each problem that the file lists gets its skills from there. Others keep their own."""
    listed, names = _read(path, options)
    frame = draft.frame
    if "problem" not in frame:
        raise InputError(f"{draft.source} names no problems, so {path} cannot give them skills.")
    problem = frame["problem"].cat.codes.to_numpy()
    quizzes = _quizzes(frame)
    problems = frame["problem"].cat.categories.tolist()
    # A question may be listed by its text, which the table holds only as a digest.
    known = {(quiz, ids.digest(text)): (quiz, text) for quiz, text in listed}
    known |= {entry: entry for entry in listed}
    matches: dict[Entry, list[int]] = defaultdict(list)
    for index, name in enumerate(problems):
        for spellings in _spellings(name, quizzes.get(index, "")):
            if entries := {known[spelling] for spelling in spellings if spelling in known}:
                for entry in entries:
                    matches[entry].append(index)
                break
    if not matches:
        example = next(iter(problems), "").removeprefix(LOCAL_PREFIX)
        raise InputError(f"{path} lists none of the export's problems, such as {example!r}.")

    sets = [""] * (len(problems) + 1)
    for (quiz, question), found in matches.items():
        if len(found) > 1 and problems[found[0]].startswith(LOCAL_PREFIX):
            first, second = (problems[index].removeprefix(LOCAL_PREFIX) for index in found[:2])
            raise InputError(
                f"{path}: {question!r} may be {first!r} or {second!r}; "
                "add a quiz column with each quiz's full name."
            )
        for index in found:
            sets[index] = ids.skill_set(
                [*sets[index].split(SKILL_SEPARATOR), *listed[quiz, question]]
            )
    codes = np.where(problem < 0, len(problems), problem.astype(np.int32))
    if "skills" in frame:
        own = frame["skills"].cat.codes.to_numpy(np.int32) + len(sets)
        codes = np.where((np.array(sets) == "")[codes], own, codes)  # Own -1 is the last blank.
        sets += frame["skills"].cat.categories.tolist()
    frame["skills"] = categorical(pd.Series(sets, dtype="str"), codes)
    draft.skill_names |= names
    if unused := [entry for entry in listed if entry not in matches]:
        example = "/".join(filter(None, unused[0]))
        draft.notes.append(f"{len(unused)} questions of {path}, such as {example!r}, are not used.")


def _read(path: Path, options: ReadOptions) -> tuple[dict[Entry, list[str]], dict[str, str]]:
    sheet = only_sheet(path, _NAMES.values(), options.encoding)
    at = plain.locate(sheet, _NAMES)
    for meaning, header in ("problem", "question"), ("skills", "skill"):
        if meaning not in at:
            raise sheet.lacks(f"for the {header}", f"name it {header}")
    rows = sheet.load(at)
    rows["problem"].refuse(rows["problem"].texts == "", "is blank; name the question")
    sets, names = plain.skills(rows, options)
    questions = rows["problem"].cleaned().strings()
    quizzes = rows["assignment"].cleaned().strings().fillna("") if "assignment" in rows else None
    listed: dict[Entry, list[str]] = defaultdict(list)
    for index, (question, skills) in enumerate(zip(questions, sets, strict=True)):
        if isinstance(skills, str):
            quiz = "" if quizzes is None else quizzes[index].casefold()
            listed[quiz, _canonical(question)] += skills.split(SKILL_SEPARATOR)
    return dict(listed), names


def _canonical(question: str) -> str:
    """A header such as Moodle's `Q. 1 /2.00` or Canvas's `123: What is...` may be pasted whole."""
    if header := re.fullmatch(r"(\d+): .*|(Q\. \d+) /[\d.,]+", question):
        question = header[1] or header[2]
    return ids.numbered(question) or question


def _quizzes(frame: pd.DataFrame) -> dict[int, str]:
    if "assignment" not in frame:
        return {}
    pairs = frame[["problem", "assignment"]].dropna().drop_duplicates("problem")
    return dict(zip(pairs["problem"].cat.codes, pairs["assignment"], strict=True))


def _spellings(problem: str, quiz: str) -> list[list[Entry]]:
    """How the file may name this problem, for each way to name its quiz, most exact first."""
    whole = problem.removeprefix(LOCAL_PREFIX)
    questions = [_canonical(whole)]
    if whole != problem:
        scope, _, question = whole.rpartition("/")
        quiz, questions = quiz or scope, [whole, question, question.removeprefix("Q. ")]
    # Moodle puts the course before the quiz's name, and a folder may come before that.
    tails = [quiz[cut.end() :].casefold() for cut in re.finditer("^|[-/]", quiz)]
    return [[(tail, question) for question in questions] for tail in [*tails, ""]]
