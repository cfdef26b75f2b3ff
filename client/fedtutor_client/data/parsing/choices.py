"""Decisions that a reader makes from a whole file, and so from several students' rows.

Every such decision goes through `Choices.choose`. Once the decisions are fixed, how one student's
rows are read depends on no other student, which a privacy budget relies on.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar, cast

from fedtutor_client.data.options import Choice
from fedtutor_common.errors import InputError

T = TypeVar("T", bound=Choice)


@dataclass(frozen=True)
class Choices:
    """Makes and records the decisions about one export, or looks up the fixed ones."""

    fixed: Mapping[str, Choice] | None = None
    """The value of `ReadOptions.fixed`. If it is None, each choice is made from the data."""
    place: str = ""
    """The file or sheet that is being read."""
    made: dict[str, dict[str, tuple[Any, Any]]] = field(default_factory=dict)
    """For each choice and each place, the chosen value and the default value."""
    applied: set[str] = field(default_factory=set)
    """The names of the options that were relevant to this export, whether given or not."""

    def within(self, place: str) -> Self:
        """Return a view for the file or sheet `place`, which shares `made` and `applied`."""
        return replace(self, place=place)

    def choose(self, what: str, guess: Callable[[], T], usual: Choice) -> T:
        """Return the value of one choice: the fixed value if choices are fixed, or else a guess.

        Args:
            what: The choice's name.
            guess: Decides from the data. It is called at most once for each place.
            usual: The default, used if choices are fixed and this one is not among them. It must
                not depend on any student's rows.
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

    def as_fixed_options(self) -> dict[str, Choice]:
        """Return the choices that differ from their defaults, in the form of `ReadOptions.fixed`.

        A choice on which all files agree is stored without a file name, so it also applies to files
        that are added later.
        """
        fixed = dict(self.fixed or {})
        for what, places in self.made.items():
            values = [value for value, _ in places.values()]
            agreed = values.count(values[0]) == len(values)
            for place, (value, usual) in places.items():
                if value != usual:
                    fixed[what if agreed else f"{place}: {what}"] = value
        return fixed
