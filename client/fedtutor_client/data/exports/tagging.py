"""Reads and writes the file that gives each question its skills, for exports that have none."""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd

from fedtutor_client.data.drafts import column_conversion
from fedtutor_client.data.drafts.assembly import Draft
from fedtutor_client.data.exports.writing import escape_formulas
from fedtutor_client.data.formats import plain
from fedtutor_client.data.options import ReadOptions
from fedtutor_client.data.parsing import ids
from fedtutor_client.data.parsing.cells import categorical
from fedtutor_client.data.parsing.sheets import read_first_sheet
from fedtutor_client.data.parsing.sources import natural_order
from fedtutor_client.data.table import LOCAL_PREFIX, SKILL_SEPARATOR, Attempts
from fedtutor_common.errors import InputError
from fedtutor_common.runtime.files import write_atomically

_NAMES = {name: plain.NAMES[name] for name in ("assignment", "problem", "skills", "skill_names")}
_NAMES["skills"] += " subject_id subject"
EXACT_ID_PREFIX = "#"
"""In the skills file, this prefix marks a problem's exact id.

It also stops a spreadsheet from taking 007 for a number, or 1-2 for a date.
"""
QuizAndQuestion = tuple[str, str]
"""A quiz, which may be blank, and a question."""


def apply_skills_file(draft: Draft, path: Path, options: ReadOptions) -> None:
    """Set the skills of the draft's problems from the skills file at `path`.

    A problem that the file does not list keeps the skills that it has.
    """
    listed, names = _read(path, options)
    frame = draft.frame
    if "problem" not in frame:
        raise InputError(f"{draft.source} names no problems, so {path} cannot give them skills.")
    asked = frame.filter(["problem", "assignment"])
    codes = asked.groupby(list(asked), dropna=False, sort=False).ngroup().to_numpy()
    pairs = asked.drop_duplicates().astype("str").fillna("").itertuples(index=False)
    # A question may be listed by its text, which the table holds only as a digest.
    known = {(quiz, ids.hashed_text_id(text)): (quiz, text) for quiz, text in listed}
    known |= {(quiz, ids.hashed_text_id(text.casefold())): (quiz, text) for quiz, text in listed}
    known |= {entry: entry for entry in listed}
    # An exact id matches whatever its quiz is, since a spreadsheet may have turned the quiz's
    # name into a date.
    known |= {("", text): (quiz, text) for quiz, text in listed if text.startswith(EXACT_ID_PREFIX)}
    matches: dict[QuizAndQuestion, set[str]] = defaultdict(set)
    sets = []
    for problem, *quiz in pairs:
        spellings = (known.keys() & some for some in _spellings(problem, *quiz))
        entries = {known[one] for one in next(filter(None, spellings), ())}
        sets.append(ids.join_skill_ids([skill for entry in entries for skill in listed[entry]]))
        for entry in entries:
            matches[entry].add(problem)
    if listed and not matches:
        example = next(iter(frame["problem"].cat.categories), "").removeprefix(LOCAL_PREFIX)
        raise InputError(f"{path} lists none of the export's problems, such as {example!r}.")
    for (_, question), problems in matches.items():
        if len(problems) > 1 and min(problems).startswith(LOCAL_PREFIX):
            first, second = (one.removeprefix(LOCAL_PREFIX) for one in sorted(problems)[:2])
            raise InputError(
                f"{path}: {question!r} may be {first!r} or {second!r}; "
                "add a quiz column with each quiz's full name."
            )
    sets.append("")
    if "skills" in frame:
        own = frame["skills"].cat.codes.to_numpy(np.int32) + len(sets)
        # A row without skills has the code -1, which now points to the blank at the end of `sets`.
        codes = np.where((np.array(sets) == "")[codes], own, codes)
        sets += frame["skills"].cat.categories.tolist()
    frame["skills"] = categorical(pd.Series(sets, dtype="str"), codes)
    draft.skill_names |= names
    if unused := [entry for entry in listed if entry not in matches]:
        example = "/".join(filter(None, unused[0]))
        draft.notes.append(f"{len(unused)} questions of {path}, such as {example!r}, are not used.")


def _read(
    path: Path, options: ReadOptions
) -> tuple[dict[QuizAndQuestion, list[str]], dict[str, str]]:
    sheet = read_first_sheet(path, _NAMES.values(), options.encoding)
    at = plain.locate_columns(sheet, _NAMES)
    for meaning, header in ("problem", "question"), ("skills", "skill"):
        if meaning not in at:
            raise sheet.missing_column_error(f"for the {header}", f"name it {header}")
    rows = sheet.load(at)
    rows.drop(rows["skills"].blank, "not filled in")
    rows["problem"].refuse(rows["problem"].texts == "", "is blank; name the question")
    sets, names = column_conversion.read_skills_column(rows, options)
    quizzes = rows.columns.get("assignment") or rows["problem"].filled_with("")
    entries = zip(quizzes.cleaned().to_list(), rows["problem"].cleaned().to_list(), strict=True)
    listed: dict[QuizAndQuestion, list[str]] = defaultdict(list)
    for (quiz, question), skills in zip(entries, sets, strict=True):
        if isinstance(skills, str):
            listed[quiz.casefold(), _canonical(question)] += skills.split(SKILL_SEPARATOR)
    return dict(listed), names


def _canonical(question: str) -> str:
    """Return a question's label in normal form.

    A header such as Moodle's `Q. 1 /2.00` or Canvas's `123: What is...` may be pasted whole.
    """
    if header := re.fullmatch(r"(\d+): .*|(Q\. \d+) /[\d.,]+", question):
        question = header[1] or header[2]
    return ids.normalise_question_number(question) or question


def _spellings(problem: str, quiz: str = "") -> list[list[QuizAndQuestion]]:
    """Return the entries by which the skills file may name this problem.

    There is one list for each way to name its quiz, the most exact first.
    """
    whole = problem.removeprefix(LOCAL_PREFIX)
    questions = [_canonical(whole)]
    if whole != problem:
        scope, _, question = whole.rpartition("/")
        quiz, questions = quiz or scope, [whole, question, question.removeprefix("Q. ")]
    # Moodle puts the course before the quiz's name, and a folder may come before that.
    tails = [quiz[cut.end() :].casefold() for cut in re.finditer("^|[-/]", quiz)]
    named = [[(tail, question) for question in questions] for tail in [*tails, ""]]
    return [[("", EXACT_ID_PREFIX + whole)], *named] if problem else []


def write_skills(attempts: Attempts, path: Path, options: ReadOptions) -> int:
    """Write a skills file with a row for each question, and return the number of rows.

    Args:
        attempts: The export. The skills that its questions already have are filled in.
        path: The CSV file to write.
        options: The options with which the export is read, since they apply to this file too.
    """
    asked = attempts.frame.filter(["assignment", "problem", "skills"]).drop_duplicates()
    asked = asked.reindex(columns=["assignment", "problem", "skills"]).astype("str").fillna("")
    if not len(questions := asked[asked["problem"] != ""].groupby("problem", sort=False)):
        raise InputError("The export names no questions, so there are none to give skills to.")
    rows, join = [], options.skill_separator.join if options.skill_separator else ids.join_list
    merged = questions.agg({"assignment": "first", "skills": SKILL_SEPARATOR.join})
    for problem, quiz, skills in merged.itertuples():
        tags = join(sorted(set(skills.split(SKILL_SEPARATOR)) - {""}))
        wording = attempts.wording.get(problem, "")
        rows.append([quiz, EXACT_ID_PREFIX + problem.removeprefix(LOCAL_PREFIX), wording, tags])
    # Hashed ids have no meaningful order, so they stay in the order in which they first occur.
    rows.sort(key=lambda row: [natural_order(re.sub("text-.*", "~", cell)) for cell in row[:2]])
    cells = pd.DataFrame(rows, columns=["quiz", "question", "wording", "skill"])
    text = cells.apply(escape_formulas).to_csv(index=False, lineterminator="\r\n")
    # Without a byte-order mark, Excel does not take a file for UTF-8.
    write_atomically(path, text.encode("utf-8-sig"))
    return len(rows)
