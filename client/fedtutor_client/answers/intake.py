"""Converts what a source sends into journal entries, and refuses answers that would not count."""

from collections.abc import Iterable, Mapping

from fedtutor_client.answers.export import SAME_DAY_SECONDS, Export
from fedtutor_client.answers.histories import Histories
from fedtutor_client.answers.merging import is_same_answer
from fedtutor_client.answers.row_ids import describe, with_ids
from fedtutor_client.answers.rows import AttemptRow, Entries, Label, Revision
from fedtutor_client.answers.types import (
    MOST_SKILLS,
    Answer,
    Conflict,
    Mark,
    NoSuchAnswer,
    Refused,
)
from fedtutor_client.data.parsing import ids
from fedtutor_client.data.table import SKILL_SEPARATOR
from fedtutor_common.protocol.catalogue import MAX_PROBLEMS, MAX_SKILLS

SCORE_ROUNDING = 0.01
MOST_LABEL_CHARACTERS = 1000


def answer_entries(histories: Histories, sent: Iterable[Answer]) -> Entries:
    """Return the journal entries for a batch of answers.

    Raises `Refused` for the first answer that could not be loaded again, or would be lost.
    """
    export, recorded = histories.export, []
    skills, problems = set[str](), set[str]()
    for index, row in enumerate(map(_row, sent)):
        problem, tags = question = export.question(row.problem, row.skills)
        if question not in histories.questions:
            listed = tags.split(SKILL_SEPARATOR) if tags else []
            skills.update(skill for skill in listed if skill not in histories.skills)
            problems.update([problem] if problem and problem not in histories.problems else [])
            if fault := _reason_to_refuse(
                histories, problem, len(listed), len(skills), len(problems)
            ):
                raise Refused(fault, index)
        kept = row._replace(student=histories.student_id_of_answer(row.student, row.answer or ""))
        row = row._replace(student=histories.people.links.student(row.student))
        exported = export.row_with_id_of(row)
        if exported and not histories.journal.has(kept):  # The journal checks retries.
            if not _is_copy(export, exported, row):
                raise Conflict(
                    "The export has a different answer of this student with this id; use a new "
                    "id, or correct that answer.",
                    index,
                )
            row = row._replace(time=row.time or exported.time)
        recorded.append(export.with_export_position(row)._replace(row=kept._replace(time=row.time)))
    return Entries(answers=recorded)


def revision_entries(histories: Histories, student: str, answer: str, mark: Mark | None) -> Entries:
    """Return the journal entries that correct or delete one answer. Raises `NoSuchAnswer`.

    Args:
        histories: The school's current answers.
        student: Any of the student's ids.
        answer: The answer's id, as recorded or as exported.
        mark: The new mark, or None to delete the answer.
    """
    student = histories.people.links.student(student)
    named = (m for m in histories.answers(student) if answer in (m.row.answer, m.exported_as))
    found = next(named, None)
    if found is None or (found.deleted and mark):
        raise NoSuchAnswer
    outcome: tuple[bool | None, float | None] = None, None
    if mark:  # An old score would contradict the new outcome.
        implied = None if found.row.score is None else float(mark.is_right)
        outcome = mark.is_right, implied if mark.score is None else mark.score
    known_as = sorted(filter(None, {found.row.answer, found.exported_as}))
    exported, earlier = histories.export.rows(student), histories.entries(student).revisions
    described = {each.answer: each.row for each in earlier if each.row}
    keys = {each.answer: each.key for each in earlier}
    for at, row in enumerate(with_ids(exported, earlier)):
        if row.answer in known_as and not exported[at].answer:
            described[row.answer] = describe(exported, at)
    return Entries(
        revisions=[
            Revision(
                histories.student_id_of_answer(student, id),
                id,
                *outcome,
                described.get(id),
                keys.get(id),
            )
            for id in known_as
        ]
    )


def new_name_labels(histories: Histories, given: Mapping[str, str]) -> list[Label]:
    """Return labels for the student names that the school does not have yet.

    Args:
        histories: The school's current answers and students.
        given: The names that a source sent, by student id.
    """
    people, exported = histories.people, histories.export.attempts.student_names
    short = {who: name[:MOST_LABEL_CHARACTERS] for who, name in given.items() if name != who}
    new = {
        who
        for who, name in short.items()
        if name
        and name != people.given_names.get(who)
        and people.links.student(who) not in exported
    }
    return [Label(who, "", short[who]) for who in sorted(new - histories.journal.erased(new))]


def _reason_to_refuse(
    histories: Histories, problem: str | None, tags: int, new_skills: int, new_problems: int
) -> str | None:
    if not (problem or histories.export.takes_skills):
        return "This school's export has problems and no skills; give the problem."
    if not (problem or tags):
        return "The skills stand for 'no skill'; give the problem, or a skill's id."
    if tags > MOST_SKILLS:
        return f"An answer may have up to {MOST_SKILLS} skills."
    skills = len(histories.skills) + new_skills
    most_problems = MAX_PROBLEMS if skills else MAX_SKILLS  # Problems then stand for skills.
    if new_skills and skills > MAX_SKILLS:
        return f"A school may have up to {MAX_SKILLS:,} skills; use the ids that it has."
    if new_problems and len(histories.problems) + new_problems > most_problems:
        return f"This school may have up to {most_problems:,} problems; use the ids that it has."
    return None


def _is_copy(export: Export, exported: AttemptRow, sent: AttemptRow) -> bool:
    """Whether the exported row agrees with the sent answer, so that merging them loses nothing."""

    def agree(one: float | None, other: float | None, within: float) -> bool:
        return one is None or other is None or abs(one - other) <= within

    return (
        is_same_answer(export, exported, sent)
        and exported.correct == sent.correct
        and agree(exported.score, sent.score, SCORE_ROUNDING)
        and agree(exported.time, sent.time, SAME_DAY_SECONDS)
    )


def _row(answer: Answer) -> AttemptRow:
    return AttemptRow(
        student=answer.student,
        correct=answer.is_right,
        problem=answer.problem,
        skills=ids.join_skill_ids([*answer.skills]) or None,
        answer=answer.id,
        time=answer.time.timestamp() if answer.time else None,
        score=answer.score,
        assignment=answer.assignment,
        class_=answer.class_name,
        code=answer.code or None,
        compiled=answer.compiled,
        error=answer.error or None,
        response=answer.response or None,
        key=answer.key or None,
    )
