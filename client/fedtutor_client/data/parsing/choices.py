"""What a reader decides from a whole file, and so from more than one student's rows.

Every such decision goes through `Choices.choose`. Once they are fixed, how one student is read
depends on nobody else, which a privacy budget relies on.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar, cast

from fedtutor_client.data.options import Choice
from fedtutor_common.errors import InputError

T = TypeVar("T", bound=Choice)


@dataclass(frozen=True)
class Choices:
    fixed: Mapping[str, Choice] | None = None
    """As `ReadOptions.fixed`. With None, each choice is made from the data."""
    place: str = ""
    """The file or sheet that is being read."""
    made: dict[str, dict[str, tuple[Any, Any]]] = field(default_factory=dict)
    """By choice and place, the value and the usual one."""
    applied: set[str] = field(default_factory=set)
    """The names of the options that some part of the export called for, whether given or not."""

    def within(self, place: str) -> Self:
        return replace(self, place=place)

    def choose(self, what: str, guess: Callable[[], T], usual: Choice) -> T:
        """The fixed value of `what`, or `usual` if it was not fixed with the others, or `guess()`.

        `usual` must not depend on any student's rows.
        """
        if self.fixed is None:
            places = self.made.setdefault(what, {})
            if self.place not in places:
                places[self.place] = guess(), usual
            return cast(T, places[self.place][0])
        value = self.fixed.get(f"{self.place}: {what}", self.fixed.get(what, usual))
        if type(value) is not type(usual):
            raise InputError(f"The fixed choice {what!r} is {value!r}; write it like {usual!r}.")
        return cast(T, value)

    def to_fix(self) -> dict[str, Choice]:
        """A choice that all files agree on names no file, so it holds for next week's too."""
        fixed = dict(self.fixed or {})
        for what, places in self.made.items():
            values = [value for value, _ in places.values()]
            agreed = values.count(values[0]) == len(values)
            for place, (value, usual) in places.items():
                if value != usual:
                    fixed[what if agreed else f"{place}: {what}"] = value
        return fixed
