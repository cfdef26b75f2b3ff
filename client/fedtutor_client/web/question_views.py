"""What the templates need to show a question's wording and its responses."""

from typing import NamedTuple

from markupsafe import Markup

from fedtutor_client.data.bank.markup import safe_html
from fedtutor_client.data.bank.options import (
    canonical_response,
    chosen_options,
    letter,
    option_texts,
)
from fedtutor_client.tutoring.classes.classroom import Classroom
from fedtutor_client.tutoring.questions.responses import ResponseGroup
from fedtutor_client.tutoring.questions.statistics import MAX_REPORTED_RESPONSES, Response
from fedtutor_common.protocol.catalogue import BankQuestion

FEWEST_TO_QUOTE = 3
"""With names hidden, a response in words is left out if fewer students than this wrote it, because
it could identify them."""
LONGEST_HEADING = 160


class Option(NamedTuple):
    letter: str
    text: Markup
    is_key: bool


class Wording(NamedTuple):
    stem: Markup
    options: list[Option]
    explanation: Markup
    is_plain: bool
    """The stem is one short line, which a heading can show whole."""


class ResponseRow(NamedTuple):
    response: Response
    students: list[str]
    mark: float
    feedback: Markup
    equals_key: bool
    """Whether the response matches the key but was not marked right."""


def wording(question: BankQuestion, key: str | None) -> Wording:
    """Return a question's stem, options and explanation as safe HTML.

    Args:
        question: The question as the bank has it.
        key: The right answer, whose options get `is_key`. If it is None or names no option, the
            question's own key is used.
    """
    right = (key and chosen_options(key, option_texts(question))) or question.right_options
    options = [
        Option(letter(place), _safe(text, question), place in right)
        for place, text in enumerate(question.options)
    ]
    stem = _safe(question.wording, question)
    inner = stem.removeprefix("<p>").removesuffix("</p>")
    is_plain = "<" not in str(inner) and len(inner) <= LONGEST_HEADING
    return Wording(stem, options, _safe(question.explanation, question), is_plain)


def response_rows(room: Classroom, number: int, *, hide_names: bool) -> list[ResponseRow]:
    """Return a row for each response to a question, the commonest first.

    Options that only students at other schools chose come last.

    Args:
        room: The class.
        number: The question's key in `room.questions`.
        hide_names: Whether to leave out responses that could identify a student.
    """
    report, question = room.questions[number], room.course.bank_question(number)
    groups, options = (
        room.responses.get(number, [])[:MAX_REPORTED_RESPONSES],
        option_texts(question),
    )
    student, mark = (
        room.answers.student_problem_rows[name].to_numpy() for name in ("student", "credit")
    )
    key = report.key and canonical_response(report.key, options)

    def row(response: Response, group: ResponseGroup | None) -> ResponseRow:
        same = canonical_response(response.response, options)
        own = {room.answers.students[each] for each in student[group.rows]} if group else set()
        places = () if isinstance(same, str) else same
        feedback = (question.feedback[at] for at in places if at < len(question.feedback))
        return ResponseRow(
            response,
            [each for each in room.labels if each in own],
            float(mark[group.rows].mean()) if group else 0,
            Markup(" ").join(_safe(each, question) for each in feedback if each),
            same == key and not response.is_right and ";" not in response.response,
        )

    return [
        row(response, groups[place] if place < len(groups) else None)
        for place, response in enumerate(report.responses)
        if not hide_names or is_impersonal(response, options)
    ]


def is_impersonal(response: Response, options: tuple[str, ...]) -> bool:
    """Whether a response may be shown with names hidden. `options` are the question's options."""
    is_option = not isinstance(canonical_response(response.response, options), str)
    has_words = any(map(str.isalpha, response.response))
    return is_option or not has_words or response.students >= FEWEST_TO_QUOTE


def _safe(text: str, question: BankQuestion) -> Markup:
    return Markup(safe_html(text, is_html=question.html))
