"""Whose and which a file's students and questions are, at a school that already has others."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import PurePath

import numpy as np
import pandas as pd

from fedtutor_client.answers.class_ids import (
    as_written,
    class_id,
    is_class_id,
    is_personal,
    may_be_one_name,
)
from fedtutor_client.answers.edit_log import Edit
from fedtutor_client.answers.uploads import combine
from fedtutor_client.data.formats.quizzes import without_copy_mark
from fedtutor_client.data.parsing import ids
from fedtutor_client.data.parsing.sources import natural_order
from fedtutor_client.data.records import codes
from fedtutor_client.data.table import LOCAL_PREFIX, Attempts, compact, typed
from fedtutor_client.folder.export_files import no_answers
from fedtutor_client.tutoring.classes.editor import Editor
from fedtutor_client.tutoring.course.skills import Course
from fedtutor_client.tutoring.types import counted, listing
from fedtutor_common.errors import InputError
from fedtutor_common.schema import Schema

MOST_ANSWERS = 1_000_000
MOST_STUDENTS = 2000
"""Of a teacher's file or list. The school's have no limit of their own."""


class Destination(Schema):
    """What a person has said about where a file belongs. None leaves it to the likeliest.

    Args:
        quiz: The curriculum's quiz that the file is, if any.
        same_students: Whether ids that another class has mean the same students.
        same_questions: Whether a quiz of the same name in another class is the same quiz.
    """

    quiz: str = ""
    same_students: bool | None = None
    same_questions: bool | None = None


class StudentPlaces:
    """The id under which each student of a file or a list is kept.

    One who is in the class keeps their record. A teacher's file reaches no other record, and is
    treated alike whether or not the school has the id, so it cannot tell them who exists.

    Args:
        editor: The caller, and the class.
        written: The names of the file's students, which may be blank, by their ids there.
        same_students: See `Destination`. It is heeded only for the school.
        is_list: It is a class list, which brings back those who were taken off.
    """

    def __init__(
        self,
        editor: Editor,
        written: Mapping[str, str],
        *,
        same_students: bool | None = None,
        is_list: bool = False,
    ) -> None:
        if not editor.by_school and len(written) > MOST_STUDENTS:
            raise InputError(f"A class's file may have up to {MOST_STUDENTS:,} students.")
        school, room, snapshot = editor.school, editor.classroom, editor.school.snapshot
        journal, members = school.store.journal, set(editor.members)
        known = self._spellings(editor, members)
        erased = journal.erased(id for each in written for id in (each, class_id(room, each)))
        # An erased student's name must not be taken for that of a classmate.
        found = {
            id: None if class_id(room, id) in erased else known.get(id) or known.get(id.lower())
            for id in written
        }
        everyone = school.students() if editor.by_school and room else {}
        self.in_other_classes = [
            id for id in written if not found[id] and everyone.get(school.record_id(id))
        ]
        self.same_students = same_students
        if same_students is None:
            self.same_students = all(
                may_be_one_name(written[id], snapshot.name_of(school.record_id(id)))
                and (is_personal(id) or " " in id or bool(written[id]))
                for id in self.in_other_classes
            )
        apart = set(() if self.same_students else self.in_other_classes)
        own = {id: class_id(room, id) for id in written}
        self.ids = {
            id: found[id] or (id if editor.by_school and id not in apart else own[id])
            for id in written
        }
        """By the id in the file. It lacks those who are left out."""
        removed = set() if is_list else self._taken_off(editor)
        gone = {id for id in written if not found[id] and erased & {id, own[id]}}
        off = {id for id in written if not found[id] and id.lower() in removed} - gone
        self.ids = {id: kept for id, kept in self.ids.items() if id not in gone | off}
        edits = editor.log.in_force("upload", "enrolment")
        earlier = {id: name for each in edits for id, name in each.students.items()}

        def name(id: str, kept: str) -> str:
            if is_class_id(kept):
                return written[id] or earlier.get(kept) or id
            is_own = all(editor.grant.covers([each]) for each in school.classes_of(kept))
            return written[id] if editor.by_school or (is_list and is_own) else ""

        self.names = {kept: name(id, kept) for id, kept in self.ids.items()}
        """By the id that is kept."""
        self.newcomers = [written[id] or id for id in self.ids if not found[id]] if members else []
        in_class = snapshot.membership.stated_classes_of
        self.joined = [
            kept
            for id, kept in self.ids.items()
            if room
            and (editor.by_school or is_class_id(kept))
            and (room not in in_class(school.record_id(kept)) or (is_list and not found[id]))
        ]
        """Those whom the file itself puts in the class."""
        reasons = ("whom the school has erased", gone), ("taken off the class list", off)
        self.notes = [f"Left out: {counted(len(s), 'student')} {why}." for why, s in reasons if s]

    @staticmethod
    def _spellings(editor: Editor, members: set[str]) -> dict[str, str]:
        """The members by each of their ids, and by each name or lower-case id that only one has."""
        links, name_of = editor.school.store.histories.people.links, editor.school.snapshot.name_of
        exact = {id: id for student in members for id in links.ids(student)}
        loose = [(as_written(id), id) for id in exact]
        named = [(name.lower(), each) for each in members if (name := name_of(each))]
        found: dict[str, str] = {}
        for pairs in named, loose:
            holders = Counter(text for text, _ in {(t, links.student(id)) for t, id in pairs})
            found |= {text: id for text, id in pairs if holders[text] == 1}
        return found | exact

    @staticmethod
    def _taken_off(editor: Editor) -> set[str]:
        """The ids and names, in lower case, of those who were taken off the class list."""
        school = editor.school
        links, removed = school.store.histories.people.links, school.snapshot.setting.class_lists
        students = [each for each, own in removed.removed.items() if editor.classroom in own]
        names = {(school.snapshot.name_of(each) or "").lower() for each in students}
        return names | {as_written(id) for each in students for id in links.ids(each)}


@dataclass(frozen=True)
class Placed:
    """A file as it would be kept.

    Args:
        edit: The upload, not yet stored.
        same_questions: Whether its quiz is taken to be one that another class has. None if no
            class of the caller's has such a quiz.
        replaces: The earlier uploads that it takes answers from, each with their number.
        changed: How many marks differ from those that it replaces.
        missing: How many of the answers that it replaces it does not have itself.
    """

    edit: Edit
    answers: Attempts
    students: StudentPlaces
    same_questions: bool | None
    replaces: list[tuple[Edit, int]]
    changed: int
    missing: int
    notes: list[str]


def title_for(editor: Editor, name: str) -> str:
    """The name of a file's quiz. `Week 3 (1)` is `Week 3` again, if the class has had that."""
    title = PurePath(name.removesuffix(".gz")).stem
    earlier = {e.title for e in editor.log.edits("upload") if e.classroom == editor.classroom}
    original = without_copy_mark(title)
    return original if original in earlier and title not in earlier else title


def curriculum_quizzes(course: Course) -> dict[str, list[str]]:
    """The problems of each quiz. Their ids are the quiz's name, a slash and a question."""
    quizzes: dict[str, list[str]] = {}
    is_models = course.sources.curriculum is None
    for problem, skills in course.plan.problems.items():
        quiz = problem.rpartition("/")[0]
        # A model also lists schools' own questions, which have neither skills nor wording there.
        if (
            quiz
            and "://" not in quiz
            and (skills or problem in course.plan.questions or not is_models)
        ):
            quizzes.setdefault(quiz, []).append(problem)
    return dict(sorted(quizzes.items(), key=lambda pair: natural_order(pair[0])))


def place(editor: Editor, read: Attempts, name: str, title: str, to: Destination) -> Placed:
    """What would be kept of the table that was `read` from the file `name`. It changes nothing."""
    if len(read.frame) > MOST_ANSWERS:
        raise InputError(f"{name} has over {MOST_ANSWERS:,} answers; export a shorter period.")
    answers, notes = _of_the_class(read, editor.classroom)
    written = {id: answers.student_names.get(id, "") for id in answers.ids("student")}
    students = StudentPlaces(editor, written, same_students=to.same_students)
    if not students.ids:
        raise InputError(f"No student of {name} is left. {' '.join(students.notes)}")
    answers = answers.where(answers.frame["student"].isin(students.ids).to_numpy())
    names = {id: name for id, name in students.names.items() if name}
    answers = replace(_renamed(answers, "student", students.ids), student_names=names)
    same_questions = None
    if to.quiz:
        answers = _as_quiz(answers, to.quiz, editor.school.course, notes)
    elif editor.classroom:
        answers, same_questions = _apart_from_other_classes(editor, answers, to.same_questions)
    if not editor.by_school:
        answers = _leaving_shared_questions(editor, answers)
    edit = editor.draft(
        "upload",
        students=students.names,
        joined=students.joined,
        problems=[each for each in answers.ids("problem") if each.startswith(LOCAL_PREFIX)],
        text=name,
        title=title,
    )
    replaced = _replaced(editor, edit, answers)
    return Placed(edit, answers, students, same_questions, *replaced, notes + students.notes)


def _of_the_class(answers: Attempts, classroom: str) -> tuple[Attempts, list[str]]:
    """A file for one class loses its own column of classes. If that names the class, the other
    classes' rows go too."""
    if not classroom or "class" not in answers.frame:
        return answers, []
    notes, named = [], answers.ids("class")
    others = [each for each in named if each.casefold() != classroom.casefold()]
    if others and len(others) < len(named):
        answers = answers.where(~answers.frame["class"].isin(others).to_numpy())
        notes.append(f"Left out: the students of {listing(others)}.")
    elif len(others) > 1:
        notes.append(f"The file's classes, {listing(others)}, all go into {classroom}.")
    return replace(answers, frame=answers.frame.drop(columns="class")), notes


def _renamed(answers: Attempts, column: str, names: Mapping[str, str]) -> Attempts:
    if not names:
        return answers
    new = np.array([*(names.get(id, id) for id in answers.ids(column)), None], object)
    frame = typed(
        answers.frame.assign(**{column: pd.array(new[codes(answers.frame, column)], "str")})
    )
    wording = {names.get(id, id): text for id, text in answers.wording.items()}
    return replace(
        answers, frame=frame, wording=wording if column == "problem" else answers.wording
    )


def _as_quiz(answers: Attempts, quiz: str, course: Course, notes: list[str]) -> Attempts:
    """Its questions take the curriculum's ids: by their numbers or names, or else in order."""
    if not (planned := curriculum_quizzes(course).get(quiz)):
        raise InputError(f"The curriculum has no quiz {quiz!r}.")
    if len(answers.ids("assignment")) > 1 or "problem" not in answers.frame:
        raise InputError("Only a file with the questions of one quiz can be the curriculum's quiz.")

    def label(problem: str) -> str:
        question = problem.rpartition("/")[2]
        return (ids.numbered(question, bare=True) or question).casefold()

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
            f"The file has {counted(len(own), 'question')}, which do not match the "
            f"{len(planned)} of the curriculum's {quiz}. Head its columns as the curriculum does: "
            f"{listing([each.rpartition('/')[2] for each in planned], 5)}."
        )
    answers = _renamed(answers, "problem", {a: LOCAL_PREFIX + b for a, b in pairs.items()})
    return replace(answers, frame=typed(answers.frame.assign(assignment=quiz)))


def _apart_from_other_classes(
    editor: Editor, answers: Attempts, is_same: bool | None
) -> tuple[Attempts, bool | None]:
    """Two teachers may each have a `Week 1` with a `Q1`. The later one's get their class's name."""
    room, local = editor.classroom, [p for p in answers.ids("problem") if p[0] == LOCAL_PREFIX]
    apart = {p: "{0} ({3}){1}{2}".format(*p.rpartition("/"), room) for p in local}
    uploads, students = editor.log.edits("upload"), editor.school.students()
    own = {problem for each in uploads if each.classroom == room for problem in each.problems}
    if not own.isdisjoint(apart.values()):
        return _renamed(answers, "problem", apart), None
    own |= editor.problems_of(editor.members)
    planned = {
        LOCAL_PREFIX + p for ps in curriculum_quizzes(editor.school.course).values() for p in ps
    }
    others = {problem for each in uploads for problem in each.problems}
    others |= editor.problems_of(students)
    if not own.isdisjoint(local) or others.isdisjoint(local) or planned.issuperset(local):
        return answers, None
    unseen = {
        p for each in uploads if not editor.grant.covers([each.classroom]) for p in each.problems
    }
    if not (unseen | editor.problems_of_others()).isdisjoint(local):
        return _renamed(answers, "problem", apart), None
    if is_same is None:
        quizzes = {problem.rpartition("/")[0] for problem in local}
        is_same = {each for each in others if each.rpartition("/")[0] in quizzes} == {*local}
    return (answers if is_same else _renamed(answers, "problem", apart)), is_same


def _leaving_shared_questions(editor: Editor, answers: Attempts) -> Attempts:
    """A teacher's file must not give skills, a quiz or wording to another class's question."""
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
    frame = answers.frame.reindex(columns=[*{*answers.frame, "skills", "assignment"}])
    problem = frame["problem"].astype("str")
    for column, field in ("skills", "tags"), ("assignment", "assignment"):
        cells = problem.map({cell: getattr(each, field) for cell, each in known.items()})
        frame[column] = frame[column].astype("str").mask(problem.isin(known), cells).astype("str")
    is_no_program = problem.isin([cell for cell, each in known.items() if not each.is_program])
    for column in frame.columns.intersection(["code", "compiled", "error"]):
        frame[column] = frame[column].mask(is_no_program)
    wording = {cell: text for cell, text in answers.wording.items() if cell not in known}
    frame = compact(typed(frame.dropna(axis="columns", how="all")))
    answers = replace(answers, frame=frame, wording=wording, skill_names=names)
    return _renamed(answers, "problem", {cell: each.cell for cell, each in known.items()})


def _replaced(editor: Editor, edit: Edit, new: Attempts) -> tuple[list[tuple[Edit, int]], int, int]:
    """The last three fields of `Placed`, among the class's own files."""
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

    def marks(table: Attempts) -> "pd.Series[float]":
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
