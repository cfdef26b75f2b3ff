"""Parses the date part of a written time, in any language whose month names Babel has."""

import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from functools import cache

import numpy as np
from babel import Locale, localedata
from babel.core import get_global
from dateutil import parser

from fedtutor_client.data.parsing.choices import Choices
from fedtutor_common.protocol.arrays import Array

NUMERIC_DATE = re.compile(r"(\d\d?)([./-]) ?(\d\d?)\2 ?(\d\d|\d{4})\.?")
_YEAR_FIRST = re.compile(r"(\d{4})\D+(\d\d?)\D+(\d\d?)\D*")
_USUAL_YEARS = 8


def detect_date_order(days: Iterable[str]) -> str:
    """Return the order of day and month that these numeric dates show.

    The result is `dmy` or `mdy` if a date such as 31/03/2025 settles it, `?` if the year may come
    first, and blank if the order is unknown. Dates with dots start with the day.
    """
    dates = [date for day in days if (date := NUMERIC_DATE.fullmatch(day))]
    short = [(int(d[1]), int(d[4])) for d in dates if d[2] != "." and len(d[4]) == 2]
    if short and np.ptp(short, axis=0)[0] <= _USUAL_YEARS < np.ptp(short, axis=0)[1]:
        return "?"
    if any(int(date[1]) > 12 or date[2] == "." for date in dates):
        return "dmy"
    return "mdy" if any(int(date[3]) > 12 for date in dates) else ""


def dates_to_seconds(days: list[str], order: str, choices: Choices) -> Array:
    """Return the start of each date, in seconds since 1970.

    Parsing stops at the first text that is not a date. That value and all later ones are NaN.

    Args:
        days: The dates, without times of day.
        order: The order of a numeric date's parts: `dmy`, `mdy`, `ymd`, or blank if unknown.
        choices: Decides in which language month names are tried first.
    """

    def guess() -> str:
        foreign = [day for day in days[:1000] if np.isnan(_parse_numeric_or_english(day, order))]
        return next(
            (one for one in _languages() if all(_parse_in_language(day, one) for day in foreign)),
            "",
        )

    values = np.full(len(days), np.nan)
    for at, day in enumerate(days):
        values[at] = _parse_numeric_or_english(day, order)
        if np.isnan(values[at]):  # A few names, such as "listopad", differ between languages.
            languages = [choices.choose("language of the months", guess, ""), *_languages()]
            found = next(
                filter(None, (one and _parse_in_language(day, one) for one in languages)), None
            )
            if not found:
                break
            values[at] = _seconds(*found)
    return values


def half_of_day(day: str) -> int:
    """Return 1 if the text has a word for a.m., 2 if for p.m., and 0 otherwise.

    This is for languages such as Korean and Greek, whose words for these are not ASCII.
    """
    words = set() if day.isascii() else set(re.findall(r"[^\s\d,]+", day))
    halves = (_am_pm_words(language) for language in ("zh", "ja", "ko", "ar", "el") if words)
    return next((half[word] for half in halves for word in words & half.keys()), 0)


def _parse_numeric_or_english(day: str, order: str) -> float:
    """Return the seconds since 1970 of a date in numbers or in English, or else NaN."""
    if date := NUMERIC_DATE.fullmatch(day):
        order = order or detect_date_order([day]) or "dmy"
        part = dict(zip(order, map(int, date.group(1, 3, 4)), strict=True))
        return _seconds(part["y"], part["m"], part["d"])
    if date := _YEAR_FIRST.fullmatch(day):
        return _seconds(*map(int, date.groups()))
    with suppress(ValueError, ArithmeticError):  # If the two results differ, a part is missing.
        moment = parser.parse(day, default=datetime(2000, 1, 1), ignoretz=True)
        if moment == parser.parse(day, default=datetime(2004, 3, 3), ignoretz=True):
            return (moment - datetime(1970, 1, 1)).total_seconds()
    return np.nan


def _parse_in_language(day: str, language: str) -> tuple[int, int, int] | None:
    """Return the year, month and day, or None unless the month is named in `language`."""
    day = re.sub(r"^\D+(?=\d\d?\W+[^\W\d])", "", day.casefold())  # A weekday may look like a month.
    pattern, months = _months(language)
    numbers = re.findall(r"\d+", pattern.sub(" ", day, count=1))
    if len(numbers) != 2 or not (name := pattern.search(day)):
        return None
    number, year = numbers[::-1] if len(numbers[0]) == 4 else numbers
    return int(year), months[name[0]], int(number)


def _seconds(year: int, month: int, day: int) -> float:
    year += 0 if year > 99 else 2000 if year < 70 else 1900
    with suppress(ValueError, OverflowError):
        return (datetime(year, month, day) - datetime(1970, 1, 1)).total_seconds()
    return np.nan


@cache
def _languages() -> list[str]:
    """Return the languages that are official somewhere, the most widely spoken first."""
    spoken = Counter[str]()
    for languages in get_global("territory_languages").values():
        for language, facts in languages.items():
            if facts["official_status"]:
                spoken[language] += facts["population_percent"]
    return [language for language, _ in spoken.most_common() if localedata.exists(language)]


@cache
def _months(language: str) -> tuple[re.Pattern[str], dict[str, int]]:
    """Return a pattern for the language's month names, and the number of each month by name.

    The pattern lets a long name have a grammatical ending, as in Basque.
    """
    forms = Locale.parse(language).months.values()
    lists = [form[width] for form in forms for width in ("abbreviated", "wide")]
    months = {name.casefold().rstrip("."): n for names in lists for n, name in names.items()}
    names = sorted(months, key=len, reverse=True)
    ends = (re.escape(name) + (r"(?!\d)" if len(name) > 5 else r"(?!\w)") for name in names)
    return re.compile(rf"(?<![^\W\d])(?:{'|'.join(ends)})"), months


@cache
def _am_pm_words(language: str) -> dict[str, int]:
    words = Locale.parse(language).day_periods["format"]["abbreviated"]
    return {words["am"]: 1, words["pm"]: 2}
