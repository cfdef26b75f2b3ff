"""A table with one answer to a row. ASSISTments is one, and other layouts reduce to one."""

import re
from collections.abc import Callable, Mapping

from fedtutor_client.data.drafts import meanings
from fedtutor_client.data.drafts.assembly import Draft
from fedtutor_client.data.options import ReadOptions
from fedtutor_client.data.parsing import ids
from fedtutor_client.data.parsing.cells import as_marks
from fedtutor_client.data.parsing.sheets import Sheet, key
from fedtutor_common.errors import InputError

Reader = Callable[[Sheet, ReadOptions], Draft]
Names = Mapping[str, str]
"""For each meaning, the headers that have it, best first and between spaces."""

NAMES: Names = {
    "student": "student_id user_id anon_student_id learner_id pupil_id subject_id student_number "
    "student user learner pupil uid username email email_address student_name",
    "name": "student_name full_name learner_name pupil_name name",
    "first_name": "first_name given_name forename",
    "surname": "last_name surname family_name",
    "correct": "correct is_correct answered_correctly correctness correct_first_attempt outcome "
    "success result",
    "problem": "problem_id question_id item_id exercise_id task_id content_id problem question "
    "item exercise task problem_name question_number question_text",
    "local_problem": "local_problem_id",
    "skills": "skill_id skill_ids kc_id concept_id topic_id skills skill kcs kc "
    "knowledge_component concepts concept skill_name skill_names topics topic tags standard",
    "skill_names": "skill_name skill_names kc_name concept_name topic_name skill",
    "answer": "order_id event_id log_id problem_log_id interaction_id answer_id",
    "order": "fixed_order order order_id log_id problem_log_id sequence_number",
    "time": "timestamp date_time answered_at submitted_at time_stamp start_time created_at "
    "completed_at submitted date_answered date time attempted_at event_time time_done",
    "score": "score points points_earned mark marks grade",
    "max_score": "max_score points_possible max_points max_mark max_marks out_of",
    "assignment": "assignment_id assignment quiz_id quiz quiz_name",
    "class": "class_id student_class_id class section_id section class_name",
    "group": "fedtutor_group",  # As `write` heads it. No other header is taken for a group.
    "code": "source_code code",
    "compiled": "compiled",
    "error": "compiler_error",
    "failed": "failed_tests",
    "language": "code_language",
    "generated": "generated",
}
# There, answer_id is the option that was chosen. The 2015 set has only sequences for skills.
_ASSISTMENTS = {**NAMES, "answer": "order_id log_id problem_log_id"}
_ASSISTMENTS["skills"] = "skill_id skill sequence_id"
_NEEDED = {
    "for the student, such as student_id": ["student"],
    "for the outcome, such as correct or score": ["correct", "score"],
    "for the problem or the skill, such as problem_id": ["problem", "local_problem", "skills"],
}


class Unrecognised(InputError):
    """A sheet has no answers in any known layout."""


def has_answers(sheet: Sheet, options: ReadOptions) -> bool:
    """Whether a row has an outcome and what was asked. Then the student must be found too."""
    return not options.questions and set(_lacking(sheet, options).values()) <= {"student"}


def names_a_problem(sheet: Sheet, options: ReadOptions) -> bool:
    return "problem" not in _lacking(sheet, options).values() or sheet.has("correct")


def _lacking(sheet: Sheet, options: ReadOptions) -> dict[str, str]:
    given = dict[str, str](options.columns.items())

    def has(meaning: str) -> bool:
        return any(map(sheet.has, [given[meaning]] if meaning in given else NAMES[meaning].split()))

    return {what: either[0] for what, either in _NEEDED.items() if not any(map(has, either))}


def unrecognised(sheet: Sheet, options: ReadOptions) -> Unrecognised:
    """Says what a table with one answer to a row would need."""
    if sheet.keys[:1] == ["timestamp"] and sheet.has("Score") and not options.columns:
        return Unrecognised(
            f"{sheet.name} looks like the spreadsheet that is linked to a Google Form, which has "
            "no mark for each question; in the form, choose Download responses (.csv)."
        )
    what, meaning = next(iter(_lacking(sheet, options).items()), ("of marks", "score"))
    if header := dict[str, str](options.columns.items()).get(meaning):
        return Unrecognised(*sheet.lacks(repr(header), "check the name").args)
    remedy = f"name it by --column {meaning}=NAME if a row is one answer"
    remedy += ", or give --questions HEADER for each column that holds a question's marks"
    return Unrecognised(*sheet.lacks(what, remedy).args)


def read(sheet: Sheet, options: ReadOptions) -> Draft:
    pairs = ("skill_id", "order_id"), ("skill_id", "skill_name"), ("log_id", "sequence_id")
    assistments = any(sheet.has("user_id", "correct", *pair) for pair in pairs)
    at = locate(sheet, _ASSISTMENTS if assistments else NAMES, options)
    require_answers(sheet, at)
    if "time" in at and sheet.keys[at["time"]] == "date" and "time" not in options.columns:
        at |= locate(sheet, {"clock": "time"})
    programs = options.language or "language" in at or "code" in options.columns
    if "code" in at and sheet.keys[at["code"]] == "code" and not programs:
        del at["code"]  # More likely a course's code than a program.
    graded = "score" in at and sheet.keys[at["score"]] == "grade"
    if graded and "correct" in at and "score" not in options.columns:
        del at["score"]  # More likely the school year than a mark.
    stamps = [place for place, name in enumerate(sheet.keys) if name.startswith("timestamp")]
    if stamps and "time" not in {*at, *options.columns}:
        at["time"] = stamps[0]  # Such as "Timestamp (UTC)".
    if any(map(sheet.has, ("option", "option_id", "choice", "choice_id"))):
        at |= locate(sheet, {"chosen": "selected is_selected checked chosen"})
    rows = sheet.load(at)
    for chosen in rows.some("chosen"):
        rows.drop(chosen.cells(as_marks(chosen.texts) == 0), "an option that was not chosen")
    outcome = "correct" if "correct" in rows else "score"
    rows.columns[outcome] = meanings.settle_minus_one(rows[outcome], options.minus_one)
    if assistments and "skills" in rows:
        rows.columns["skills"] = ids.shareable(rows["skills"]).mapped(_uncollapsed)
    return meanings.draft(sheet, rows, options, "assistments" if assistments else "table")


def _uncollapsed(cell: str) -> str:
    return re.sub("[_,]", "~~", cell) if re.fullmatch(r"\d+([_,]\d+)+", cell) else cell


def locate(sheet: Sheet, names: Names, options: ReadOptions | None = None) -> dict[str, int]:
    """The column for each meaning: the one that the user named, or else one with a usual name."""
    given = dict[str, str](options.columns.items() if options else ())
    at = {meaning: sheet.require(header) for meaning, header in given.items() if header}
    taken = {sheet.keys[position] for position in at.values()}
    for meaning, usual in names.items():
        found = sheet.find(*(name for name in usual.split() if key(name) not in taken))
        if meaning not in given and found is not None:
            at[meaning] = found
    return at


def require_answers(sheet: Sheet, at: Mapping[str, object]) -> None:
    for what, either in _NEEDED.items():
        if not at.keys() & either:
            raise sheet.lacks(what, f"name it by --column {either[0]}=NAME")
