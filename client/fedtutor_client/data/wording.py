"""Derives a question's id from its wording, so that schools can match it on any platform.

Markup, case, spacing, punctuation, a leading number and the order of options make no difference. A
wrong match would mislead, whereas a missed match only loses a benefit. So generic wording, such as
"Which of these is true?" or "Homework 3", gives no id.
"""

import html
import re
from collections import defaultdict
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple
from unicodedata import normalize

from fedtutor_client.data.split import stable_hash
from fedtutor_client.data.table import LOCAL_PREFIX, quiz_of

PREFIX = "wording/"
FEWEST_TERMS = 3
"""The fewest distinctive terms that wording needs if it has no question mark or equals sign."""
_GENERIC_TEXT = """
    a about above all an and answer answers apply are assignment below best calculate chapter
    choose correct diagram exam exercise false figure final following for homework in incorrect is
    item lab midterm module not of one option options part picture points problem project pts
    question quiz see select shown solve statement statements task test that the these this to
    true unit week what which your
"""
_GENERIC_WORDS = frozenset(_GENERIC_TEXT.split())
_PICTURE = re.compile(r"""<img\b[^>]*?\bsrc=["']?(?:[^"'\s>]*/)?([^"'\s>/?]+)[^>]*>""")
_LIST_ITEM = re.compile(r"<li\b[^<>]*>")
_BREAK = re.compile(r"</?(?:br|p|div|tr|td|ol|ul|li)\b[^<>]*>")
_TAG = re.compile(r"</?[a-z][a-z\d]*(?:\s[^<>]*=[^<>]*)?\s?/?>")
_NUMBER = re.compile(r"^\W*(?:(?:q|question)\.? ?\d+[a-z]?\b[.:)]?|\d{1,3}[.)](?=\s))")
_LETTERED = re.compile(r"(?:^|\s)\(?[a-h][.)]\s|\n\s*[•*-]\s")
_AFTER_A_COLON = re.compile(r"(?s)(.*?[?.!:]\s*|[^;]*):\s([^;]+(?:;[^;]+)+)")
"""Moodle's reports write "What is 1/2 + 1/4?: 3/4; 1/8"."""
_TERM = re.compile(r"\d+(?:[.,]\d+)*|[\u3040-\u30ff\u3400-\u9fff]|[^\W\d_]+|[-+\u00d7÷/=<>≤≥≠^%√]")


class _ParsedWording(NamedTuple):
    stem: str
    options: tuple[str, ...]
    """The multiple-choice options, sorted."""
    stem_is_enough: bool


def wording_ids(wording: Mapping[str, str]) -> dict[str, str]:
    """Return an id for each problem whose wording distinguishes it from other questions.

    Some platforms export a question's options and some do not, so the id is made from the stem
    alone where that is enough. The stem is not enough if the school has it with other options too.

    Args:
        wording: Each question's text, by problem id. The result is also by problem id.

    Example:
        >>> ids = wording_ids({"a": "<p>What is 7 + 8?</p>", "b": "2. WHAT is 7+8? a) 14 b) 15"})
        >>> ids["a"] == ids["b"], wording_ids({"c": "Which of these is true?"})
        (True, {})
    """
    parts = {problem: _parse_wording(text) for problem, text in wording.items()}
    options_of = defaultdict[str, set[tuple[str, ...]]](set)
    for each in parts.values():
        options_of[each.stem] |= {each.options} - {()}
    by_quiz = defaultdict(list)
    for problem, (stem, options, stem_is_enough) in parts.items():
        is_enough = stem_is_enough and len(options_of[stem]) <= 1
        if is_enough or (
            _is_distinctive(" ".join([stem, *options]).split(), asks=False) and options
        ):
            text = stem if is_enough else " | ".join([stem, *options])
            quiz = quiz_of(problem) if problem.startswith(LOCAL_PREFIX) else problem
            by_quiz[quiz, text].append(problem)
    # Two questions of one quiz with the same wording differ in something else, such as a picture.
    return {
        problems[0]: f"{PREFIX}{stable_hash(text):016x}"
        for (_, text), problems in by_quiz.items()
        if len(problems) == 1
    }


@lru_cache(maxsize=2**16)
def _parse_wording(wording: str) -> _ParsedWording:
    text = _LIST_ITEM.sub("\n• ", _PICTURE.sub(r" \1 ", wording.casefold()))
    text = normalize("NFKC", html.unescape(_TAG.sub("", _BREAK.sub("\n", text)))).casefold()
    text = _NUMBER.sub("", text.replace("\u2212", "-"))
    stem, *options = _LETTERED.split(text)
    if len(options) < 2:
        found = _AFTER_A_COLON.fullmatch(text)
        stem, options = (found[1], found[2].split(";")) if found else (text, [])
    terms, asks = _TERM.findall(stem), "?" in stem or "=" in stem
    listed = sorted(" ".join(_TERM.findall(option)) for option in options)
    return _ParsedWording(" ".join(terms), tuple(listed), _is_distinctive(terms, asks=asks))


def _is_distinctive(terms: list[str], *, asks: bool) -> bool:
    own = [term for term in terms if term not in _GENERIC_WORDS]
    has_a_word = any(not term[0].isdigit() for term in own)
    return bool(own) if asks else len(own) >= FEWEST_TERMS and has_a_word
