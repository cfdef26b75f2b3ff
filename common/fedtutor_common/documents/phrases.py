"""Dates, counts and lists of names, as they are written in a sentence."""

import time
from collections.abc import Sequence


def long_date(seconds: float) -> str:
    """Such as "2 January 2027", from seconds since 1970."""
    return time.strftime("%d %B %Y", time.localtime(seconds)).lstrip("0")


def count_of(number: int, noun: str) -> str:
    """Such as "1 school" or "1,200 schools"."""
    return f"{number:,} {noun}{'s' * (number != 1)}"


def join_names(names: Sequence[str], *, most: int = 4, more: str = "more") -> str:
    """Such as "a, b and c", or "a, b, c and 40 more".

    Args:
        names: In the order in which to show them.
        most: The most items to write. In a longer list, the last item counts the rest.
        more: The words that follow that count.
    """
    if len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1:,} {more}"]
    return " and ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))
