"""A question's listed options, and which of them a response chooses."""

import re
from collections.abc import Sequence
from functools import lru_cache

from fedtutor_client.data.bank.markup import one_line, safe_html
from fedtutor_client.data.drafts.marking import normalise_response
from fedtutor_client.data.table import OPTION_SEPARATOR
from fedtutor_common.protocol.catalogue import BankQuestion

_PARTS = re.compile(r";|\[,\]")
"""Separates the parts of a response: `;` in Moodle, Google Forms and Microsoft Forms, and `[,]` in
xAPI."""
_LETTERS = re.compile(r"[A-H]{1,8}|[A-Ha-h]([\s,;&+]+[A-Ha-h])*")


@lru_cache(2**14)
def question_from_wording(wording: str) -> BankQuestion:
    """Return a question built from an export's wording, which may list options after the stem."""
    stem, *options = wording.split(OPTION_SEPARATOR)
    return BankQuestion.model_construct(wording=stem, options=tuple(options))


@lru_cache(2**14)
def with_exported_wording(listed: BankQuestion, exported: BankQuestion) -> BankQuestion:
    """Return the curriculum's question, with the export's wording if that has additional words.

    Otherwise the curriculum's wording is kept, since a platform's export loses tables and pictures.

    Args:
        listed: The question as the curriculum has it.
        exported: The question as the school's export has it.
    """
    known = {*re.findall(r"\w+", question_as_wording(listed).casefold())}
    if known.issuperset(re.findall(r"\w+", exported.wording.casefold())):
        return listed
    wording = safe_html(exported.wording, is_html=False) if listed.html else exported.wording
    return listed.model_copy(update={"wording": wording})


def question_as_wording(question: BankQuestion) -> str:
    """Return the question as an export words it: the stem and then the options, in plain text."""
    stem = one_line(question.wording, is_html=question.html)
    return OPTION_SEPARATOR.join([stem, *option_texts(question)])


@lru_cache(2**14)
def option_texts(question: BankQuestion) -> tuple[str, ...]:
    return tuple(one_line(option, is_html=question.html) for option in question.options)


def letter(place: int) -> str:
    return chr(ord("A") + place)


def options_from_letters(response: str) -> tuple[int, ...]:
    """Return the indices of the options in a response of letters, such as `B` or `d, a`.

    The result is empty for any other response.
    """
    if not _LETTERS.fullmatch(response):
        return ()
    places = [ord(each) - ord("A") for each in response.upper() if each.isalpha()]
    return tuple(sorted(places)) if len({*places}) == len(places) else ()


def chosen_options(response: str, options: Sequence[str]) -> tuple[int, ...]:
    """Return the indices of the `options` that the response names, by text or else by letter.

    The result is empty unless every part of the response is an option.
    """
    places = {normalise_response(option): place for place, option in enumerate(options)}
    for parts in [response], _PARTS.split(response), response.split(","):
        texts = {normalise_response(part.strip()) for part in parts if part.strip()}
        if texts and texts <= places.keys():
            return tuple(sorted(places[text] for text in texts))
    found = options_from_letters(response)
    return found if found and found[-1] < len(options) else ()


@lru_cache(2**17)
def canonical_response(response: str, options: tuple[str, ...] = ()) -> tuple[int, ...] | str:
    """Return a value that is the same for equivalent responses.

    The value is the indices of the chosen options, or else a normalised text. Letter case, spacing,
    the way that a number is written and the order of parts make no difference.
    """
    if places := chosen_options(response, options) if options else options_from_letters(response):
        return places
    return "; ".join(
        sorted(filter(None, (normalise_response(one.strip()) for one in _PARTS.split(response))))
    )


def with_key(question: BankQuestion, key: str | None) -> BankQuestion:
    """Return the question with the key that its answers were marked against.

    The question is returned unchanged if `key` is None or does not fit the question.
    """
    if key is None or (question.key and not question.options):
        return question
    if not question.options:
        if key.casefold() in ("true", "false"):
            return question.model_copy(update={"options": ("True", "False"), "key": (key.title(),)})
        # A key of several parts, such as pairs to match, is not something a student would type.
        return question if _PARTS.search(key) else question.model_copy(update={"key": (key,)})
    places = chosen_options(key, option_texts(question))
    if not places or {*places} == {*question.right_options}:
        return question
    right = tuple(question.options[place] for place in places)
    return question.model_copy(update={"key": right, "multiple": len(right) > 1})
