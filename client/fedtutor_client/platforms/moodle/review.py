"""The marks, wording and responses in Moodle's review of one sitting.

Moodle gives no id for a question, only its slot, which a random question fills differently for each
student. So a question is known by what it shows, apart from the order of its options.
"""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from bs4 import BeautifulSoup, Tag

from fedtutor_client.data.formats.statements import plain_text
from fedtutor_client.data.table import OPTION_SEPARATOR
from fedtutor_client.platforms.moodle.coderunner import SubmittedPrograms, programs_in
from fedtutor_client.platforms.moodle.service import MissingCapability, MoodleRefused, Service

BLANK_PLACEHOLDER = "___"
"""Marks a blank to fill in, within a question's wording."""

_VARIED_NUMBERS = re.compile("calculated.*|varnumeric.*|formulas|stack|.*wiris")
"""The types of question that give each student other numbers."""
_NUMBER = re.compile(r"-?\d+([.,]\d+)?([eE][-+]?\d+)?")
_SECTION = re.compile(r'<div class="(formulation|outcome|comment|history)\b')
_QUESTION_FILE_URL = re.compile(r"(?:/|%2F)question(?:/|%2F)\w+(?:(?:/|%2F)\d+){2}(.*)")
"""Matches the URL of a question's file. The URL has the sitting and the slot, and then the id of
the question or option. Only the part from that id on is captured."""
_BEFORE_A_PAIR = re.compile(r", (?=(?:(?!, ).)* → )")
"""Splits a matching question's key into pairs, which come in a different order for each student."""
_NOT_THE_QUESTION = {
    *("accesshide", "sr-only", "visually-hidden", "answernumber", "prompt", "icon"),
    *("specificfeedback", "feedbacktrigger", "feedbackspan", "im-controls", "validationerror"),
}
_BLOCKS = "p", "div", "br", "li", "td", "th", "h1", "h2", "h3", "h4", "h5", "h6", "pre"


class ReviewedQuestion(NamedTuple):
    """One question in Moodle's review of a sitting."""

    slot: int
    identity: str
    """Text that identifies the question. It is the same for every student who was set this
    question, and unique within the sitting."""
    wording: str
    response: str
    key: str
    mark: float | None
    """From 0 to 1. None if it awaits grading, or the question is worth no marks."""
    programs: SubmittedPrograms | None = None


def review_of(service: Service, sitting: int) -> Mapping[str, Any]:
    try:
        review: Mapping[str, Any] = service.call("mod_quiz_get_attempt_review", attemptid=sitting)
    except MoodleRefused as refusal:
        if refusal.code == "noreviewattempt":
            raise MissingCapability("moodle/site:accessallgroups") from None
        raise
    return review


def questions_in(review: Mapping[str, Any]) -> list[ReviewedQuestion]:
    """Return a finished sitting's questions.

    Raises `MissingCapability` if Moodle has withheld the marks.
    """
    found, seen = [], Counter[str]()
    for question in sorted(review["questions"], key=lambda each: each["slot"]):
        if question["type"] != "description":
            parts = _SECTION.split(question["html"])
            sections = dict(zip(parts[-2:0:-2], parts[:0:-2], strict=True))
            identity, wording, response = _read_formulation(
                sections["formulation"], question["type"]
            )
            seen[identity] += 1
            identity, key = f"{identity} {seen[identity]}", _key(sections.get("outcome", ""))
            each = ReviewedQuestion(
                question["slot"], identity, wording, response, key, _mark(question)
            )
            is_program = question["type"] == "coderunner" and each.mark is not None
            found.append(_as_program(each, question) if is_program else each)
    return found


def _as_program(reviewed: ReviewedQuestion, question: Mapping[str, Any]) -> ReviewedQuestion:
    """Add a CodeRunner question's programs, and mark it by the outcome of the last try.

    Moodle's own mark is that of the best try, less penalties.
    """
    programs, state, mark = programs_in(question), question.get("state"), reviewed.mark
    if state == "gradedright" or (state == "gradedwrong" and programs.earlier):
        mark = float(state == "gradedright")
    wording = reviewed.wording.partition(f" {BLANK_PLACEHOLDER}")[0]
    return reviewed._replace(wording=wording, response="", key="", mark=mark, programs=programs)


def _mark(question: Mapping[str, Any]) -> float | None:
    """Return the question's mark from 0 to 1, or None if it has none.

    Moodle rounds the mark as the quiz shows it, so the question's state is used to tell a partial
    mark from full or no marks.
    """
    if "mark" not in question or "maxmark" not in question:
        raise MissingCapability("moodle/grade:viewhidden")
    most, state, shown = float(question["maxmark"]), question.get("state"), question["mark"]
    if most <= 0 or shown in ("", None):
        return 0.0 if most > 0 and state == "gaveup" else None
    digits = re.fullmatch(r"(-?\d+)(?:\D(\d+))?", str(shown))  # Some languages write a comma.
    if digits is None:
        raise ValueError("A mark is not a number.")
    mark, error = float(f"{digits[1]}.{digits[2] or 0}"), 0.5 / 10 ** len(digits[2] or "")
    # In adaptive mode the state is that of the last try, and the mark that of the best.
    is_adaptive = re.search(r'class="que [^"]*adaptive', question["html"])
    is_partial = state in ("gradedpartial", "mangrpartial") and not is_adaptive
    if not is_partial and mark + error >= most and (mark or state in ("gradedright", "mangrright")):
        return 1.0
    if is_partial and not 0 < mark < most and -error < mark < most + error:
        mark = (max(mark - error, 0) + min(mark + error, most)) / 2
    return min(max(mark / most, 0), 1)


def _read_formulation(section: str, kind: str) -> tuple[str, str, str]:
    """A question's identity, its wording, and the student's response."""
    page = _parsed(section)
    responses = [_text(each.extract()) for each in page.find_all(class_="qtype_essay_response")]
    for each in page.find_all(class_="attachments"):
        each.extract()
    for each in page.find_all(class_=_NOT_THE_QUESTION.__contains__):
        each.extract()
    listed = [_text(box.parent) for box in _boxes(page) if box.parent and kind == "multichoice"]
    options = _take_choices(page, responses) + _take_pairs(page, responses, kind)
    options += _take_gaps(page, responses) + _take_dragged(page, responses)
    stem = page.find(class_="qtext") or page
    wording = _text(stem)
    identity = " | ".join([wording, *_files(stem), *sorted(options)])
    return (
        _NUMBER.sub("#", identity) if _VARIED_NUMBERS.fullmatch(kind) else identity,
        OPTION_SEPARATOR.join([wording, *listed]) if all(listed) else wording,
        "; ".join(filter(None, responses)),
    )


def _boxes(page: Tag) -> list[Tag]:
    return page.find_all("input", type=["radio", "checkbox"])


def _take_choices(page: Tag, responses: list[str]) -> list[str]:
    """Remove radio buttons and checkboxes from the page, and return their options.

    What the student chose is appended to `responses`. The other `_take_` functions do the same for
    other kinds of control.
    """
    options, chosen = [], []
    for box in _boxes(page):
        if row := box.parent:
            options.append(" ".join([text := _text(row), *_files(row)]))
            chosen += [text] * box.has_attr("checked")
            row.extract()
    responses += sorted(chosen)
    return options


def _take_pairs(page: Tag, responses: list[str], kind: str) -> list[str]:
    options, pairs = [], []
    for table in page.find_all("table", class_="answer"):
        for row in table.find_all("tr"):
            if (left := row.find(class_="text")) and (menu := row.find("select")):
                options.append(" ".join([_text(left), *_files(left)]))
                pairs += [f"{_text(left)} -> {_selected(menu)}"] * bool(_selected(menu))
                menu.extract()
    responses += sorted(pairs)
    return [] if kind == "randomsamatch" else options  # That type draws its pairs at random.


def _take_gaps(page: Tag, responses: list[str]) -> list[str]:
    options: list[str] = []
    for gap in page.find_all(["select", "input", "textarea"]):
        if gap.name == "select":
            options += map(_text, gap.find_all("option")[1:])
            responses.append(_selected(gap))
        elif gap.name == "textarea" or gap.get("type") == "text":
            responses.append(plain_text(gap.get("value") or gap.get_text()))
        else:
            continue
        gap.replace_with(f" {BLANK_PLACEHOLDER} ")
    return options


def _take_dragged(page: Tag, responses: list[str]) -> list[str]:
    """Read a drag-and-drop question, as `_take_choices` reads a multiple-choice one.

    Each drop zone has a hidden field with the number of the chosen word within the zone's group.
    """
    words = {
        (_number_in_class_name(each, "group"), _number_in_class_name(each, "choice")): _text(each)
        for each in page.find_all(class_="draghome")
    }
    for field in page.find_all("input", class_="placeinput"):
        responses.append(
            words.get((_number_in_class_name(field, "group"), str(field.get("value"))), "")
        )
    for place in page.find_all(class_="drop"):
        place.replace_with(f" {BLANK_PLACEHOLDER} ")
    return list(words.values())


def _key(section: str) -> str:
    """Return the right answer from the feedback section, or a blank.

    In any language, it follows a phrase such as "The correct answer is:", or is in quotes.
    """
    found = _parsed(section).find(class_="rightanswer") if "rightanswer" in section else None
    key = re.search(r"[:\uff1a]\s*(.+)|['\"«„“](.+)['\"»“”]", _text(found) if found else "")
    pairs = _BEFORE_A_PAIR.split((key[1] or key[2]).strip() if key else "")
    return "; ".join(sorted(pairs)).replace(" → ", " -> ") if len(pairs) > 1 else pairs[0]


def _parsed(section: str) -> Tag:
    """Parse a section of a question's HTML. `section` begins inside its first tag."""
    page = BeautifulSoup(section.partition(">")[2].partition("<script")[0], "html.parser")
    for block in page.find_all(_BLOCKS):
        block.insert(0, " ")
        block.append(" ")
    for power in page.find_all("sup"):
        power.insert(0, "^")
    for picture in page.find_all("img", alt=True):
        picture.append(f" {picture['alt']} ")
    return page


def _text(part: Tag) -> str:
    return " ".join(plain_text(part.get_text()).split())


def _files(part: Tag) -> list[str]:
    """Return the media files in `part`. Questions with the same words may differ only in these."""
    addresses = (str(each["src"]) for each in part.find_all(src=True))
    return [own[1] if (own := _QUESTION_FILE_URL.search(each)) else each for each in addresses]


def _selected(menu: Tag) -> str:
    """Return the text of the selected option. The first option is only a prompt, and is ignored."""
    return "".join(_text(o) for o in menu.find_all("option")[1:] if o.has_attr("selected"))


def _number_in_class_name(part: Tag, prefix: str) -> str:
    names = part.get_attribute_list("class")
    return next((n.removeprefix(prefix) for n in names if re.fullmatch(rf"{prefix}\d+", n)), "")
