"""Reads a table with one answer to a row, such as ASSISTments. Other formats use its helpers.

A "meaning" is what a column holds, such as `student` or `score`. The keys of `NAMES` are meanings.
"""

import re
from collections.abc import Callable, Mapping

from fedtutor_client.data.clarification import Alternative, Refusal
from fedtutor_client.data.drafts import column_conversion, marking
from fedtutor_client.data.drafts.assembly import Draft
from fedtutor_client.data.options import STUDENT_FROM_FILE_NAME, STUDENT_FROM_NAME, ReadOptions
from fedtutor_client.data.parsing import ids
from fedtutor_client.data.parsing.cells import Rows, as_marks
from fedtutor_client.data.parsing.sheets import Sheet, header_key

Reader = Callable[[Sheet, ReadOptions], Draft]
HeadersByMeaning = Mapping[str, str]
"""For each meaning, the headers that such a column may have: space-separated, preferred first."""

NAMES: HeadersByMeaning = {
    "student": "student_id user_id anon_student_id learner_id pupil_id subject_id student_number "
    "student user learner pupil uid username email email_address anon_id student_name",
    "name": "student_name full_name learner_name pupil_name name",
    "first_name": "first_name given_name forename",
    "surname": "last_name surname family_name",
    "correct": "correct is_correct answered_correctly correctness correct_first_attempt outcome "
    "success result",
    "problem": "problem_id question_id item_id exercise_id task_id content_id problem question "
    "item exercise task problem_name question_number question_text",
    "local_problem": "local_problem_id",
    "wording": "wording question_text question_wording problem_text",
    "skills": "skill_id skill_ids kc_id concept_id topic_id skills skill kcs kc "
    "knowledge_component concepts concept skill_name skill_names topics topic tags standard",
    "skill_names": "skill_name skill_names kc_name concept_name topic_name skill",
    "answer": "order_id event_id log_id problem_log_id interaction_id answer_id",
    "order": "fixed_order order order_id log_id problem_log_id sequence_number",
    "time": "timestamp date_time answered_at submitted_at time_stamp start_time created_at "
    "completed_at submitted date_answered date time attempted_at event_time time_done",
    "score": "score points points_earned mark marks grade",
    "max_score": "max_score points_possible max_points max_mark max_marks out_of",
    "response": "response chosen user_answer student_answer student_response chosen_option "
    "selected_answer",
    "key": "key correct_answer right_answer answer_key correct_option correct_response",
    "assignment": "assignment_id assignment quiz_id quiz quiz_name",
    "class": "class_id student_class_id class section_id section class_name",
    "group": "fedtutor_group",  # The header that `write` uses. No other is read as a group.
    "code": "source_code code",
    "compiled": "compiled",
    "error": "compiler_error",
    "failed": "failed_tests",
    "language": "code_language",
    "generated": "generated",
}
# In ASSISTments, answer_id is the option that was chosen, so it does not identify an answer.
# The 2015 data set has no skills, so its sequence ids are used as skills.
_ASSISTMENTS = {**NAMES, "answer": "order_id log_id problem_log_id"}
_ASSISTMENTS["skills"] = "skill_id skill sequence_id"
_REQUIRED_COLUMNS = {
    "for the student, such as student_id": ["student"],
    "for the outcome, such as correct or score": ["correct", "score", "response"],
    "for the problem or the skill, such as problem_id": ["problem", "local_problem", "skills"],
}


class UnrecognisedLayout(Refusal):
    """A sheet has no answers in any known layout."""


class ReportWithoutMarks(Refusal):
    """Raised for a platform's report that has no marks.

    The report is skipped if the export also has a report with marks.
    """


def has_one_answer_per_row(sheet: Sheet, options: ReadOptions) -> bool:
    """Return whether the sheet has one answer to a row: an outcome, and a problem or a skill.

    The student's column is not checked here. `read` requires it later.
    """
    return not options.questions and set(missing_columns(sheet, options).values()) <= {"student"}


def has_problem_column(sheet: Sheet, options: ReadOptions) -> bool:
    return "problem" not in missing_columns(sheet, options).values()


def missing_columns(sheet: Sheet, options: ReadOptions) -> dict[str, str]:
    """Return the columns that the sheet lacks to be a table with one answer to a row.

    The result maps a description for the user to the column's meaning.
    """
    given = dict[str, str](options.columns.items())

    def has(meaning: str) -> bool:
        names = [given[meaning]] if meaning in given else NAMES[meaning].split()
        return STUDENT_FROM_FILE_NAME in names or any(map(sheet.has, names))

    return {
        what: accepted[0]
        for what, accepted in _REQUIRED_COLUMNS.items()
        if not any(map(has, accepted))
    }


def read(sheet: Sheet, options: ReadOptions) -> Draft:
    pairs = ("skill_id", "order_id"), ("skill_id", "skill_name"), ("log_id", "sequence_id")
    assistments = any(sheet.has("user_id", "correct", *pair) for pair in pairs)
    at = locate_columns(sheet, _ASSISTMENTS if assistments else NAMES, options)
    require_answer_columns(sheet, at, options)
    refuse_column_options(sheet, options, "version")
    if "time" in at and sheet.keys[at["time"]] == "date" and "time" not in options.columns:
        at |= locate_columns(sheet, {"clock": "time"})
    programs = options.language or "language" in at or "code" in options.columns
    if "code" in at and sheet.keys[at["code"]] == "code" and not programs:
        del at["code"]  # More likely a course's code than a program.
    graded = "score" in at and sheet.keys[at["score"]] == "grade"
    if graded and "correct" in at and "score" not in options.columns:
        del at["score"]  # More likely the school year than a mark.
    stamps = [place for place, name in enumerate(sheet.keys) if name.startswith("timestamp")]
    if stamps and "time" not in {*at, *options.columns}:
        at["time"] = stamps[0]  # Such as "Timestamp (UTC)".
    choice = sheet.find("option", "option_id", "choice", "choice_id")
    if choice is not None and (
        chosen := locate_columns(sheet, {"chosen": "selected is_selected checked chosen"})
    ):
        at |= chosen | ({} if "response" in options.columns else {"response": choice})
    rows = load(sheet, at, options)
    for flag in rows.present_columns("chosen"):
        rows.drop(flag.per_cell(as_marks(flag.texts) == 0), "an option that was not chosen")
    if not rows.present_columns("correct", "score"):
        _mark_responses(sheet, rows, options)
    outcome = "correct" if "correct" in rows else "score"
    rows.columns[outcome] = marking.replace_minus_one(rows[outcome], options.minus_one)
    if assistments and "skills" in rows:
        rows.columns["skills"] = ids.checked_shareable_ids(rows["skills"]).mapped(
            _split_joined_skill_ids
        )
    return column_conversion.build_draft(
        sheet, rows, options, "assistments" if assistments else "table"
    )


def _mark_responses(sheet: Sheet, rows: Rows, options: ReadOptions) -> None:
    """Mark the responses against the table's key column, or else against a separate key file."""
    responses, problems = rows["response"], rows.present_columns("problem", "local_problem")
    if "key" not in rows and problems and (listed := sheet.answer_key(sheet.title)):
        keys = problems[0].mapped(
            lambda name: listed.get(marking.normalise_question_label(name), "")
        )
        if not keys.blank.all():
            rows.columns["key"] = keys
            sheet.choices.applied.add("key_file")
    if "key" not in rows and len(rows.numbers):
        alternatives = [marking.KEY_FILE_ALTERNATIVE]
        if {*as_marks(responses.texts[responses.texts != ""])} <= {-1, 0, 1}:
            outcomes = {"columns": {"correct": responses.name}}
            alternatives.insert(
                0, Alternative(condition="it says right or wrong", options=outcomes)
            )
        problem = (
            "there is no column for the outcome, such as correct or score, and none for the key"
        )
        raise UnrecognisedLayout(
            sheet.name, problem, responses.example_cells(~responses.blank), alternatives
        )
    keys = rows.columns.get("key") or responses
    rows.columns["correct"] = marking.mark_responses(responses, keys, options)


def _split_joined_skill_ids(cell: str) -> str:
    """Turn ASSISTments' joined skill ids, such as `10_12` or `10,12`, into `10~~12`."""
    return re.sub("[_,]", "~~", cell) if re.fullmatch(r"\d+([_,]\d+)+", cell) else cell


def locate_columns(
    sheet: Sheet, names: HeadersByMeaning, options: ReadOptions | None = None
) -> dict[str, int]:
    """Return the position of the column for each meaning that the sheet has.

    Args:
        sheet: The sheet whose header is searched.
        names: The usual headers for each meaning.
        options: A column that the user named in `options.columns` is preferred to a usual header.
    """
    given = dict[str, str](options.columns.items() if options else ())
    headers = {
        to: name
        for to, name in given.items()
        if name not in ("", STUDENT_FROM_FILE_NAME, STUDENT_FROM_NAME)
    }
    at = {meaning: sheet.require(header) for meaning, header in headers.items()}
    if options:
        sheet.choices.applied.add("columns")
    taken = {sheet.keys[position] for position in at.values()}
    for meaning, usual in names.items():
        found = sheet.find(*(name for name in usual.split() if header_key(name) not in taken))
        if meaning not in given and found is not None:
            at[meaning] = found
    return at


def load(
    sheet: Sheet, at: Mapping[str, int | list[int]], options: ReadOptions, *, quoted: bool = True
) -> Rows:
    """Load columns with `Sheet.load`, and apply the user's options for codes and student ids.

    Args:
        sheet: The sheet to load from.
        at: For each meaning, the position of its column, or a list of positions.
        options: May say what codes stand for, and that the file's name or the student's name serves
            as the student's id.
        quoted: If False, a tab ends a cell even within quotation marks.
    """
    rows, student = sheet.load(at, quoted=quoted), options.columns.get("student")
    marking.replace_mark_codes(rows, options)
    if student == STUDENT_FROM_FILE_NAME:
        name = sheet.title.rpartition("/")[2]
        rows.columns["student"] = next(iter(rows.columns.values())).filled_with(name)
    elif student == STUDENT_FROM_NAME:
        if (names := column_conversion.full_names(rows)) is None:
            raise sheet.missing_column_error(
                "for the students' names", "name it by --column name=NAME"
            )
        rows.columns["student"] = names
    return rows


def require_answer_columns(sheet: Sheet, at: Mapping[str, object], options: ReadOptions) -> None:
    """Raise `Refusal` unless there is a column for the student, the outcome and the problem.

    A column of skills may take the place of the problem's.

    Args:
        sheet: The sheet that the message names.
        at: The columns that were found, by meaning. Only the keys are used.
        options: The meanings in `options.columns` count as found.
    """
    given = {*at, *(meaning for meaning, header in options.columns.items() if header)}
    for what, accepted in _REQUIRED_COLUMNS.items():
        if given & {*accepted}:
            continue
        if accepted != ["student"]:
            raise sheet.missing_column_error(what, f"name it by --column {accepted[0]}=NAME")
        named = STUDENT_FROM_NAME if at.keys() & {"name", "surname"} else STUDENT_FROM_FILE_NAME
        condition = (
            "no two have one name" if named == STUDENT_FROM_NAME else "each file is one student's"
        )
        alternative = Alternative(condition=condition, options={"columns": {"student": named}})
        problem = sheet.missing_column_message(what, "name it by --column student=NAME")
        raise Refusal(sheet.name, problem, alternatives=[alternative])


def refuse_column_options(sheet: Sheet, options: ReadOptions, *meanings: str) -> None:
    """Raise `Refusal` if the user named a column for any of `meanings`, which the layout lacks."""
    for meaning, header in options.columns.items():
        if header and meaning in meanings:
            raise Refusal(
                sheet.name, f"its layout has no {meaning} column; remove --column {meaning}"
            )
