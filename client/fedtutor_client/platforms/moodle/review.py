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
from fedtutor_client.platforms.moodle.coderunner import Programs, programs_in
from fedtutor_client.platforms.moodle.service import Lacking, MoodleRefused, Service

GAP = "___"

_VARIED_NUMBERS = re.compile("calculated.*|varnumeric.*|formulas|stack|.*wiris")
"""The types of question that give each student other numbers."""
_NUMBER = re.compile(r"-?\d+([.,]\d+)?([eE][-+]?\d+)?")
_SECTION = re.compile(r'<div class="(formulation|outcome|comment|history)\b')
_QUESTIONS_FILE = re.compile(r"(?:/|%2F)question(?:/|%2F)\w+(?:(?:/|%2F)\d+){2}(.*)")
"""Its address has the sitting and the slot, and then the id of the question or option."""
_BEFORE_A_PAIR = re.compile(r", (?=(?:(?!, ).)* → )")
"""The key of a matching question lists its pairs in another order for each student."""
_NOT_THE_QUESTION = {
    *("accesshide", "sr-only", "visually-hidden", "answernumber", "prompt", "icon"),
    *("specificfeedback", "feedbacktrigger", "feedbackspan", "im-controls", "validationerror"),
}
_BLOCKS = "p", "div", "br", "li", "td", "th", "h1", "h2", "h3", "h4", "h5", "h6", "pre"


class Reviewed(NamedTuple):
    slot: int
    identity: str
    """The same for every student who was set this question, and unique within the sitting."""
    wording: str
    response: str
    key: str
    mark: float | None
    """From 0 to 1. None if it awaits grading, or the question is worth no marks."""
    programs: Programs | None = None


def review_of(service: Service, sitting: int) -> Mapping[str, Any]:
    try:
        review: Mapping[str, Any] = service.call("mod_quiz_get_attempt_review", attemptid=sitting)
    except MoodleRefused as refusal:
        if refusal.code == "noreviewattempt":
            raise Lacking("moodle/site:accessallgroups") from None
        raise
    return review


def questions_in(review: Mapping[str, Any]) -> list[Reviewed]:
    """Of a finished sitting. Raises `Lacking` if Moodle has withheld the marks."""
    found, seen = [], Counter[str]()
    for question in sorted(review["questions"], key=lambda each: each["slot"]):
        if question["type"] != "description":
            parts = _SECTION.split(question["html"])
            sections = dict(zip(parts[-2:0:-2], parts[:0:-2], strict=True))
            identity, wording, response = _shown(sections["formulation"], question["type"])
            seen[identity] += 1
            identity, key = f"{identity} {seen[identity]}", _key(sections.get("outcome", ""))
            each = Reviewed(question["slot"], identity, wording, response, key, _mark(question))
            is_program = question["type"] == "coderunner" and each.mark is not None
            found.append(_as_program(each, question) if is_program else each)
    return found


def _as_program(reviewed: Reviewed, question: Mapping[str, Any]) -> Reviewed:
    """Moodle's mark is the best try's, less penalties. Here the last try counts as it went."""
    programs, state, mark = programs_in(question), question.get("state"), reviewed.mark
    if state == "gradedright" or (state == "gradedwrong" and programs.earlier):
        mark = float(state == "gradedright")
    wording = reviewed.wording.partition(f" {GAP}")[0]
    return reviewed._replace(wording=wording, response="", key="", mark=mark, programs=programs)


def _mark(question: Mapping[str, Any]) -> float | None:
    """Moodle rounds a mark as the quiz shows it. Its state says what that may have hidden."""
    if "mark" not in question or "maxmark" not in question:
        raise Lacking("moodle/grade:viewhidden")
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


def _shown(section: str, kind: str) -> tuple[str, str, str]:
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
    """Like the next three, it takes its controls out of the page, adds what the student put to
    `responses`, and returns the options."""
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
        gap.replace_with(f" {GAP} ")
    return options


def _take_dragged(page: Tag, responses: list[str]) -> list[str]:
    """Each place has a hidden field with the number of the word, within the place's group."""
    words = {
        (_numbered(each, "group"), _numbered(each, "choice")): _text(each)
        for each in page.find_all(class_="draghome")
    }
    for field in page.find_all("input", class_="placeinput"):
        responses.append(words.get((_numbered(field, "group"), str(field.get("value"))), ""))
    for place in page.find_all(class_="drop"):
        place.replace_with(f" {GAP} ")
    return list(words.values())


def _key(section: str) -> str:
    """It follows a lead such as "The correct answer is:", or is in quotes, in any language."""
    found = _parsed(section).find(class_="rightanswer") if "rightanswer" in section else None
    key = re.search(r"[:\uff1a]\s*(.+)|['\"«„“](.+)['\"»“”]", _text(found) if found else "")
    pairs = _BEFORE_A_PAIR.split((key[1] or key[2]).strip() if key else "")
    return "; ".join(sorted(pairs)).replace(" → ", " -> ") if len(pairs) > 1 else pairs[0]


def _parsed(section: str) -> Tag:
    """`section` begins inside its first tag."""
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
    """Questions with the same words may differ in a picture or a recording."""
    addresses = (str(each["src"]) for each in part.find_all(src=True))
    return [own[1] if (own := _QUESTIONS_FILE.search(each)) else each for each in addresses]


def _selected(menu: Tag) -> str:
    """The first option asks the student to choose."""
    return "".join(_text(o) for o in menu.find_all("option")[1:] if o.has_attr("selected"))


def _numbered(part: Tag, prefix: str) -> str:
    names = part.get_attribute_list("class")
    return next((n.removeprefix(prefix) for n in names if re.fullmatch(rf"{prefix}\d+", n)), "")
