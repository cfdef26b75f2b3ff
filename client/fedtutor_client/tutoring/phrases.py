"""Chances, dates and names, as the advice writes them in a sentence."""

import math
from datetime import UTC, datetime
from functools import lru_cache

from fedtutor_common.durations import DAY_SECONDS


def percent(chance: float) -> int:
    """Return a chance as a whole percentage, at least 1.

    It is rounded down, so that it stays on the same side of a level's threshold and only certainty
    gives 100.
    """
    return int(100 * chance) or 1


def abridged(name: str, most: int = 120) -> str:
    """Shorten `name` to about `most` characters by cutting out its middle.

    The end is kept because it has what a question asks, and several questions may begin alike.
    """
    if len(name) <= most:
        return name
    start, end = name[: most // 4], name[most // 4 - most :]
    return f"{start.rpartition(' ')[0] or start} … {end.partition(' ')[2] or end}"


def format_date(time: float) -> str:
    """Format Unix seconds as a UTC date, such as "3 Mar 2026"."""
    return _format_day(time // DAY_SECONDS, "%d %b %Y").lstrip("0")


def format_iso_date(time: float) -> str | None:
    """Format Unix seconds as a UTC date, such as "2026-03-03". NaN gives None."""
    return None if math.isnan(time) else _format_day(time // DAY_SECONDS, "%Y-%m-%d")


def end_sentence_with_date(evidence: str, time: float) -> str:
    """End the sentence `evidence` with the date of its latest answer, unless `time` is NaN."""
    return f"{evidence}." if math.isnan(time) else f"{evidence}, up to {format_date(time)}."


@lru_cache(maxsize=4096)
def _format_day(days: float, form: str) -> str:
    return datetime.fromtimestamp(days * DAY_SECONDS, UTC).strftime(form)


def prefix_if_number(kind: str, name: str) -> str:
    """Put `kind` before a name that is a bare number, so that "7" becomes "Problem 7"."""
    return f"{kind} {name}" if name.isdecimal() else name
