"""Matches the students and questions of an uploaded file to those that the school already has."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import PurePath

import numpy as np
import pandas as pd

from fedtutor_client.answers.edit_log import Edit
from fedtutor_client.answers.uploads import combine
from fedtutor_client.data.formats.quizzes import without_copy_mark
from fedtutor_client.data.parsing import ids
from fedtutor_client.data.parsing.sources import natural_order
from fedtutor_client.data.records import category_codes
from fedtutor_client.data.table import (
    LOCAL_PREFIX,
    Attempts,
    drop_unused_categories,
    quiz_of,
    typed,
)
from fedtutor_client.folder.export_files import no_answers
from fedtutor_client.tutoring.classes.editor import ClassEditor
from fedtutor_client.tutoring.classes.student_matching import StudentIdMatches
from fedtutor_client.tutoring.course.skills import Course
from fedtutor_common.documents.phrases import count_of, join_names
from fedtutor_common.errors import InputError
from fedtutor_common.schema import Schema

MOST_ANSWERS = 1_000_000


class MatchingChoices(Schema):
    """A person's choices on how to match a file. For None, the likeliest choice is made.

    Args:
        quiz: The curriculum's quiz that the file has results for, if any.
        same_students: Whether ids that another class also has mean the same students.
        same_questions: Whether a quiz of the same name in another class is the same quiz.
    """

    quiz: str = ""
    same_students: bool | None = None
    same_questions: bool | None = None


@dataclass(frozen=True)
class MatchedUpload:
    """An uploaded file as it would be stored.

    Args:
        edit: The upload, not yet stored.
        same_questions: Whether the file's quiz is taken to be one that another class has. None if
            no class of the caller's has such a quiz.
        replaces: The earlier uploads whose answers this file replaces, each with how many.
        changed: How many marks differ from the marks that they replace.
        missing: How many of the replaced answers are not in this file.
    """

    edit: Edit
    answers: Attempts
    students: StudentIdMatches
    same_questions: bool | None
    replaces: list[tuple[Edit, int]]
    changed: int
    missing: int
    notes: list[str]


def quiz_title_for_file(editor: ClassEditor, name: str) -> str:
    """Return the quiz title for the file `name`.

    A second download such as `Week 3 (1)` gives `Week 3`, if the class already has that title.
    """
    title = PurePath(name.removesuffix(".gz")).stem
    earlier = {e.title for e in editor.log.edits("upload") if e.classroom == editor.classroom}
    original = without_copy_mark(title)
    return original if original in earlier and title not in earlier else title


def curriculum_quizzes(course: Course) -> dict[str, list[str]]:
    """Return the problem ids of each of the curriculum's quizzes. They look like
    `quiz/question`."""
    quizzes: dict[str, list[str]] = {}
    is_model_catalogue = course.sources.curriculum is None
    for problem, skills in course.plan.problems.items():
        quiz = quiz_of(problem)
        # A model also lists schools' own questions, which have neither skills nor wording there.
        if (
            quiz
            and "://" not in quiz
            and (skills or problem in course.plan.questions or not is_model_catalogue)
        ):
            quizzes.setdefault(quiz, []).append(problem)
    return dict(sorted(quizzes.items(), key=lambda pair: natural_order(pair[0])))


def match_upload(
    editor: ClassEditor, read: Attempts, name: str, title: str, to: MatchingChoices
) -> MatchedUpload:
    """Match a file's students and questions to the school's, and return what would be stored.

    It changes nothing.

    Args:
        editor: The caller, and the class.
        read: The answers that were read from the file.
        name: The file's name.
        title: The title of the file's quiz.
        to: The person's choices on how to match the file.
    """
    if len(read.frame) > MOST_ANSWERS:
        raise InputError(f"{name} has over {MOST_ANSWERS:,} answers; export a shorter period.")
    answers, notes = _restrict_to_class(read, editor.classroom)
    written = {id: answers.student_names.get(id, "") for id in answers.ids("student")}
    students = StudentIdMatches(editor, written, same_students=to.same_students)
    if not students.ids:
        raise InputError(f"No student of {name} is left. {' '.join(students.notes)}")
    answers = answers.where(answers.frame["student"].isin(students.ids).to_numpy())
    names = {id: name for id, name in students.names.items() if name}
    answers = replace(_renamed(answers, "student", students.ids), student_names=names)
    same_questions = None
    if to.quiz:
        answers = _as_quiz(answers, to.quiz, editor.school.course, notes)
    elif editor.classroom:
        answers, same_questions = _rename_clashing_questions(editor, answers, to.same_questions)
    if not editor.by_school:
        answers = _protect_shared_questions(editor, answers)
    edit = editor.draft(
        "upload",
        students=students.names,
        joined=students.joined,
        problems=[each for each in answers.ids("problem") if each.startswith(LOCAL_PREFIX)],
        text=name,
        title=title,
    )
    replaced = _replacement_counts(editor, edit, answers)
    return MatchedUpload(edit, answers, students, same_questions, *replaced, notes + students.notes)


def _restrict_to_class(answers: Attempts, classroom: str) -> tuple[Attempts, list[str]]:
    """Drop the class column from a file for one class. Returns the answers, and notes on them.

    If the column names `classroom`, the rows of other classes are dropped too.
    """
    if not classroom or "class" not in answers.frame:
        return answers, []
    notes, named = [], answers.ids("class")
    others = [each for each in named if each.casefold() != classroom.casefold()]
    if others and len(others) < len(named):
        answers = answers.where(~answers.frame["class"].isin(others).to_numpy())
        notes.append(f"Left out: the students of {join_names(others)}.")
    elif len(others) > 1:
        notes.append(f"The file's classes, {join_names(others)}, all go into {classroom}.")
    return replace(answers, frame=answers.frame.drop(columns="class")), notes


def _renamed(answers: Attempts, column: str, names: Mapping[str, str]) -> Attempts:
    if not names:
        return answers
    new = np.array([*(names.get(id, id) for id in answers.ids(column)), None], object)
    frame = typed(
        answers.frame.assign(
            **{column: pd.array(new[category_codes(answers.frame, column)], "str")}
        )
    )
    wording = {names.get(id, id): text for id, text in answers.wording.items()}
    return replace(
        answers, frame=frame, wording=wording if column == "problem" else answers.wording
    )


def _as_quiz(answers: Attempts, quiz: str, course: Course, notes: list[str]) -> Attempts:
    """Give the file's questions the ids of the curriculum's `quiz`.

    They are matched by number or name, or else by their order.
    """
    if not (planned := curriculum_quizzes(course).get(quiz)):
        raise InputError(f"The curriculum has no quiz {quiz!r}.")
    if len(answers.ids("assignment")) > 1 or "problem" not in answers.frame:
        raise InputError("Only a file with the questions of one quiz can be the curriculum's quiz.")

    def label(problem: str) -> str:
        question = problem.rpartition("/")[2]
        return (ids.normalise_question_number(question, bare=True) or question).casefold()

    by_label = {label(problem): problem for problem in planned}
    fullest = answers.frame["student"] == answers.frame["student"].mode()[0]
    in_order = answers.frame.loc[fullest, "problem"].dropna()
    own = [*dict.fromkeys([*in_order, *answers.ids("problem")])]
    if len({*map(label, own)}) == len(own) and all(label(each) in by_label for each in own):
        pairs = {each: by_label[label(each)] for each in own}
    elif len(own) == len(planned) == in_order.nunique():
        pairs = dict(zip(own, planned, strict=True))
        notes.append(f"The questions are taken to be in the same order as those of {quiz}.")
    else:
        raise InputError(
            f"The file has {count_of(len(own), 'question')}, which do not match the "
            f"{len(planned)} of the curriculum's {quiz}. Head its columns as the curriculum does: "
            f"{join_names([each.rpartition('/')[2] for each in planned], most=5)}."
        )
    answers = _renamed(answers, "problem", {a: LOCAL_PREFIX + b for a, b in pairs.items()})
    return replace(answers, frame=typed(answers.frame.assign(assignment=quiz)))


def _rename_clashing_questions(
    editor: ClassEditor, answers: Attempts, is_same: bool | None
) -> tuple[Attempts, bool | None]:
    """Add the class's name to a quiz and its questions if another class has a quiz of that name.

    Two teachers may each have a `Week 1`. The later teacher's is renamed.
    Returns the answers, and the value of `MatchedUpload.same_questions`.
    """
    room, local = editor.classroom, [p for p in answers.ids("problem") if p[0] == LOCAL_PREFIX]
    apart = {p: "{0} ({3}){1}{2}".format(*p.rpartition("/"), room) for p in local}
    quizzes = _quizzes_of(local)

    def kept_apart() -> Attempts:
        renamed = _renamed(answers, "problem", apart)
        return _renamed(
            renamed, "assignment", {a: f"{a} ({room})" for a in answers.ids("assignment")}
        )

    uploads, students = editor.log.edits("upload"), editor.school.students()
    own = {problem for each in uploads if each.classroom == room for problem in each.problems}
    if _quizzes_of(own) & _quizzes_of(apart.values()):
        return kept_apart(), None
    own |= editor.problems_of(editor.members)
    planned = {
        LOCAL_PREFIX + p for ps in curriculum_quizzes(editor.school.course).values() for p in ps
    }
    others = {problem for each in uploads for problem in each.problems}
    others |= editor.problems_of(students)
    if quizzes & _quizzes_of(own) or not quizzes & _quizzes_of(others) or planned >= {*local}:
        return answers, None
    unseen = {
        p for each in uploads if not editor.grant.covers([each.classroom]) for p in each.problems
    }
    if quizzes & _quizzes_of(unseen | editor.problems_of_others()):
        return kept_apart(), None
    if is_same is None:
        is_same = {each for each in others if quiz_of(each) in quizzes} == {*local}
    return (answers if is_same else kept_apart()), is_same


def _quizzes_of(problems: Iterable[str]) -> set[str]:
    """Return the part of each problem's id that names its quiz."""
    return {quiz_of(problem) for problem in problems}


def _protect_shared_questions(editor: ClassEditor, answers: Attempts) -> Attempts:
    """Stop a teacher's file from changing another class's question: its skills, quiz or wording."""
    course = editor.school.course
    shared = {cell.removeprefix(LOCAL_PREFIX) for cell in editor.problems_of_others()}
    known = {
        cell: course.problems[course.number_of(cell)]
        for cell in answers.ids("problem")
        if cell.removeprefix(LOCAL_PREFIX) in shared
    }
    names = {id: name for id, name in answers.skill_names.items() if id not in course.skill_numbers}
    if not known:
        return replace(answers, skill_names=names)
    columns = dict.fromkeys([*answers.frame, "skills", "assignment"])
    frame = answers.frame.reindex(columns=[*columns])
    problem = frame["problem"].astype("str")
    for column, field in ("skills", "tags"), ("assignment", "assignment"):
        cells = problem.map({cell: getattr(each, field) for cell, each in known.items()})
        frame[column] = frame[column].astype("str").mask(problem.isin(known), cells).astype("str")
    is_no_program = problem.isin([cell for cell, each in known.items() if not each.is_program])
    for column in frame.columns.intersection(["code", "compiled", "error"]):
        frame[column] = frame[column].mask(is_no_program)
    wording = {cell: text for cell, text in answers.wording.items() if cell not in known}
    frame = drop_unused_categories(typed(frame.dropna(axis="columns", how="all")))
    answers = replace(answers, frame=frame, wording=wording, skill_names=names)
    return _renamed(answers, "problem", {cell: each.cell for cell, each in known.items()})


def _replacement_counts(
    editor: ClassEditor, edit: Edit, new: Attempts
) -> tuple[list[tuple[Edit, int]], int, int]:
    """Return `replaces`, `changed` and `missing` for `MatchedUpload`, from earlier files."""
    problems = {*new.ids("problem")}
    earlier = [
        (each, table)
        for each, table in editor.log.uploads()
        if each.classroom == edit.classroom
        and (each.title == edit.title or not problems.isdisjoint(table.ids("problem")))
    ]
    if not earlier:
        return [], 0, 0
    before, after = (combine(no_answers(), some) for some in (earlier, [*earlier, (edit, new)]))
    lost = before.counted - after.counted

    def marks(uncorrected: Attempts) -> "pd.Series[float]":
        table = editor.school.course.sources.export.edits.table(uncorrected)
        frame = table.frame.reindex(columns=["student", "problem", "skills", "time"]).astype("str")
        keys = pd.util.hash_pandas_object(frame, index=False)
        score = table.frame.get("score", table.frame["correct"]).astype(float)
        return score.fillna(table.frame["correct"].astype(float)).set_axis(
            pd.MultiIndex.from_arrays([keys, keys.groupby(keys).cumcount()])
        )

    old = marks(before.attempts)
    now = marks(after.attempts).reindex(old.index)
    replaces = [(each, lost[each.id]) for each, _ in earlier if lost[each.id]]
    return replaces, int(((old - now).abs() > 1e-6).sum()), int(now.isna().sum())
