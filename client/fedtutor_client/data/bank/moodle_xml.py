"""Moodle XML, in which Moodle exports and imports a question bank."""

import re
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from mimetypes import guess_type
from pathlib import Path
from typing import Any
from urllib.parse import unquote
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from fedtutor_client.data.bank.markup import safe_html
from fedtutor_common.errors import InputError
from fedtutor_common.protocol.catalogue import BankQuestion

CLOZE_GAP = "_____"
MOST_NAME_CHARACTERS = 100
_GAPS = re.compile(r"\{\d*:[A-Z_]+:(?:\\.|[^\\}])*\}|\[\[\d+\]\]")
"""Matches the gaps of a cloze question, whose text has the answers between braces."""
_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_NUMBER = re.compile(r"[+-]?\d*\.?\d+")


def read(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each question's ID number or else its name, and its fields for a `BankQuestion`.

    A question's skills are its tags, or else its category.
    """
    try:
        root = ElementTree.parse(path).getroot()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise InputError(f"{path} is not XML: {error}.") from None
    category: list[str] = []
    for entry in root.iterfind("question"):
        if entry.get("type") == "category":
            # The path is like "$course$/top/Algebra". A slash within a name is doubled.
            last = re.split(r"(?<!/)/(?!/)", _text(entry, "category"))[-1].replace("//", "/")
            category = [] if re.fullmatch(r"top|\$\w+\$|Default for .*|", last) else [last]
        elif entry.get("type") not in ("description", "random"):
            tags = [_text(tag, ".") for tag in entry.iterfind("tags/tag")]
            name = (entry.findtext("idnumber") or "").strip() or _text(entry, "name")
            name = _GAPS.sub(CLOZE_GAP, name)[:MOST_NAME_CHARACTERS]
            try:
                yield name, _fields(entry) | {"skills": [*filter(None, tags)] or category}
            except ValueError:
                raise InputError(f"{path}: a mark or tolerance of {name!r} is no number.") from None


def _fields(entry: Element) -> dict[str, Any]:
    kind, answers = entry.get("type"), entry.findall("answer")
    wording = _GAPS.sub(CLOZE_GAP, _html(entry.find("questiontext")))
    fields: dict[str, Any] = {"explanation": _html(entry.find("generalfeedback")), "html": True}
    marks = [float(answer.get("fraction") or 0) for answer in answers]
    multiple = kind == "multichoice" and entry.findtext("single", "").strip() in ("false", "0")
    right = [n for n, mark in enumerate(marks) if mark >= 100 or (multiple and mark > 0)]
    if kind in ("multichoice", "truefalse"):
        options = [_html(answer) for answer in answers]
        options = [each.capitalize() for each in options] if kind == "truefalse" else options
        feedback = [_html(answer.find("feedback")) for answer in answers]
        fields |= {"options": options, "key": [options[at] for at in right], "multiple": multiple}
        fields["feedback"] = feedback if any(feedback) else []
    elif kind in ("shortanswer", "numerical"):
        fields["key"] = [_text(answers[at], ".") for at in right]
        fields["tolerance"] = (
            abs(float(answers[right[0]].findtext("tolerance") or 0)) if right else 0
        )
    elif pairs := entry.findall("subquestion"):
        left = filter(None, map(_html, pairs))
        right_side = sorted({escape(_text(pair, "answer")) for pair in pairs})
        rows = "".join(f"<li>{each}</li>" for each in left)
        wording += f"<ul>{rows}</ul><p>{'; '.join(right_side)}</p>"
    return fields | {"wording": wording}


def _text(entry: Element, part: str) -> str:
    return (entry.findtext(f"{part}/text") or "").strip()


def _html(part: Element | None) -> str:
    """Return the element's text as HTML, with its attached pictures embedded as `data:` URLs."""
    if part is None:
        return ""
    text = _text(part, ".")
    if part.get("format") in ("plain_text", "markdown"):
        return safe_html(text, is_html=False)
    files = {
        f"{file.get('path', '/')}{file.get('name')}": "".join((file.text or "").split())
        for file in part.iterfind("file")
    }

    def embedded(found: re.Match[str]) -> str:
        name = unquote(found[1].partition("?")[0])
        return f"data:{guess_type(name)[0]};base64,{files[name]}" if name in files else found[0]

    return re.sub(r"""@@PLUGINFILE@@([^"'>]+)""", embedded, text)


def write(questions: Iterable[tuple[str, BankQuestion, Sequence[str]]]) -> bytes:
    """Return a Moodle XML file. A question without a key becomes an essay.

    Args:
        questions: Each question's name, content and skills.
    """
    root = Element("quiz")
    for name, question, skills in questions:
        entry = SubElement(root, "question", type=_kind(question))
        _add(entry, "name", name[:MOST_NAME_CHARACTERS])
        _add_html(entry, "questiontext", question.wording or name, question)
        _add_html(entry, "generalfeedback", question.explanation, question)
        SubElement(entry, "defaultgrade").text = "1"
        if question.options and question.key:
            _add_options(entry, question)
        for key in () if question.options else question.key:
            answer = _add(entry, "answer", key, fraction="100")
            if entry.get("type") == "numerical":
                SubElement(answer, "tolerance").text = str(question.tolerance)
        tags = SubElement(entry, "tags")
        for skill in skills:
            _add(tags, "tag", skill)
    ElementTree.indent(root)
    content: bytes = ElementTree.tostring(root, "UTF-8", xml_declaration=True)
    return content


def _kind(question: BankQuestion) -> str:
    if not question.key:
        return "essay"
    if question.options:
        return "multichoice"
    return "numerical" if all(map(_NUMBER.fullmatch, question.key)) else "shortanswer"


def _add_options(entry: Element, question: BankQuestion) -> None:
    """Add a multiple-choice question's options.

    If several must be ticked, they share the mark equally, and each wrong one deducts one share.
    """
    right = question.right_options
    SubElement(entry, "single").text = "false" if question.multiple else "true"
    SubElement(entry, "shuffleanswers").text = "false"  # An option may be "both of the above".
    SubElement(entry, "answernumbering").text = "ABCD"
    share = 100 / len(right) if question.multiple else 100
    for place, option in enumerate(question.options):
        mark = share if place in right else -share if question.multiple else 0
        answer = _add_html(entry, "answer", option, question)
        answer.set("fraction", f"{mark:.5f}")
        if place < len(question.feedback):
            _add_html(answer, "feedback", question.feedback[place], question)


def _add(parent: Element, tag: str, text: str, **attributes: str) -> Element:
    part = SubElement(parent, tag, attributes)
    SubElement(part, "text").text = _NOT_IN_XML.sub(" ", text)
    return part


def _add_html(parent: Element, tag: str, text: str, question: BankQuestion) -> Element:
    """Add the text as safe HTML only, since Moodle runs any script that a question contains."""
    return _add(parent, tag, safe_html(text, is_html=question.html), format="html")
