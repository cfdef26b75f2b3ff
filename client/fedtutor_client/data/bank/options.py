"""A question's listed options, and which of them a response chooses."""

import re
from collections.abc import Sequence
from functools import lru_cache

from fedtutor_client.data.bank.markup import one_line, safe_html
from fedtutor_client.data.drafts.marking import comparable
from fedtutor_client.data.table import OPTION_SEPARATOR
from fedtutor_common.protocol.catalogue import BankQuestion

_PARTS = re.compile(r";|\[,\]")
"""Moodle and both Forms put the first between the parts of a response, and xAPI the second."""
_LETTERS = re.compile(r"[A-H]{1,8}|[A-Ha-h]([\s,;&+]+[A-Ha-h])*")


@lru_cache(2**14)
def from_wording(wording: str) -> BankQuestion:
    """Of an export's wording, which may list options."""
    stem, *options = wording.split(OPTION_SEPARATOR)
    return BankQuestion.model_construct(wording=stem, options=tuple(options))


@lru_cache(2**14)
def in_own_words(listed: BankQuestion, exported: BankQuestion) -> BankQuestion:
    """A curriculum's question. The school's own wording takes its place only if it has other words,
    since a platform's export loses tables and pictures."""
    known = {*re.findall(r"\w+", as_wording(listed).casefold())}
    if known.issuperset(re.findall(r"\w+", exported.wording.casefold())):
        return listed
    wording = safe_html(exported.wording, is_html=False) if listed.html else exported.wording
    return listed.model_copy(update={"wording": wording})


def as_wording(question: BankQuestion) -> str:
    """As an export has it."""
    stem = one_line(question.wording, is_html=question.html)
    return OPTION_SEPARATOR.join([stem, *option_texts(question)])


@lru_cache(2**14)
def option_texts(question: BankQuestion) -> tuple[str, ...]:
    return tuple(one_line(option, is_html=question.html) for option in question.options)


def letter(place: int) -> str:
    return chr(ord("A") + place)


def lettered(response: str) -> tuple[int, ...]:
    """The places of the options in a response such as `B` or `d, a`. Any other has none."""
    if not _LETTERS.fullmatch(response):
        return ()
    places = [ord(each) - ord("A") for each in response.upper() if each.isalpha()]
    return tuple(sorted(places)) if len({*places}) == len(places) else ()


def chosen(response: str, options: Sequence[str]) -> tuple[int, ...]:
    """The places of the `options` that the response names, by their text or else their letters.
    There are none unless all of it is options."""
    places = {comparable(option): place for place, option in enumerate(options)}
    for parts in [response], _PARTS.split(response), response.split(","):
        texts = {comparable(part.strip()) for part in parts if part.strip()}
        if texts and texts <= places.keys():
            return tuple(sorted(places[text] for text in texts))
    found = lettered(response)
    return found if found and found[-1] < len(options) else ()


@lru_cache(2**17)
def canonical(response: str, options: tuple[str, ...] = ()) -> tuple[int, ...] | str:
    """Equal responses give the same: the places of their options, or else a text. Letter case,
    spacing, the way to write a number and the order of parts make no difference."""
    if places := chosen(response, options) if options else lettered(response):
        return places
    return "; ".join(
        sorted(filter(None, (comparable(one.strip()) for one in _PARTS.split(response))))
    )


def with_key(question: BankQuestion, key: str | None) -> BankQuestion:
    """With the key that its answers were marked by, where the question can hold that."""
    if key is None or (question.key and not question.options):
        return question
    if not question.options:
        if key.casefold() in ("true", "false"):
            return question.model_copy(update={"options": ("True", "False"), "key": (key.title(),)})
        # One of several parts, such as pairs to match, is no answer that a student would type.
        return question if _PARTS.search(key) else question.model_copy(update={"key": (key,)})
    places = chosen(key, option_texts(question))
    if not places or {*places} == {*question.right_options}:
        return question
    right = tuple(question.options[place] for place in places)
    return question.model_copy(update={"key": right, "multiple": len(right) > 1})
