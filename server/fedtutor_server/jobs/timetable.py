"""When scheduled runs are due, and what they train."""

import re
from datetime import datetime, time, timedelta
from typing import Self

from pydantic import Field

from fedtutor_common.durations import DAY_SECONDS
from fedtutor_common.errors import Fault, InputError
from fedtutor_common.protocol.catalogue import Catalogue
from fedtutor_common.schema import Schema
from fedtutor_common.settings.run import RunSettings

WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_UNITS = {"week": 7 * DAY_SECONDS, "day": DAY_SECONDS, "hour": 3600, "minute": 60, "second": 1}
_PERIOD = re.compile(r"(?P<count>\d{1,6})?\s*(?P<unit>[a-z]+)")
LONGEST_PERIOD_DAYS = 366


class Timetable(Schema):
    """A repeating time. Whole days follow local time, so 02:00 stays 02:00 in summer."""

    first: float
    seconds: int = Field(ge=1)
    clock: time | None = None
    """The time of day that was asked for. `first` has another if summer time skipped it."""

    @classmethod
    def parse(cls, every: str, at: str | None, now: float) -> Self:
        """Without a weekday or a time of day, the first turn is `now`.

        Args:
            every: A weekday, or a period such as "week", "day", "2 weeks" or "12h".
            at: The time of day, such as "02:00". On a weekday, the default is midnight.
            now: In seconds since 1970.

        Example:
            >>> Timetable.parse("2 weeks", None, now=0).seconds
            1209600
        """
        parts = _PERIOD.fullmatch(every.strip().lower())
        unit, count = (parts["unit"], int(parts["count"] or 1)) if parts else ("", 0)
        units = [size for name, size in _UNITS.items() if f"{name}s".startswith(unit)]
        days = [number for number, name in enumerate(WEEKDAYS) if f"{name}s".startswith(unit)]
        weekday = days[0] if days and len(unit) >= 3 else None
        seconds = count * (7 * DAY_SECONDS if weekday is not None else units[0] if units else 0)
        may_mean_months = parts and parts["count"] and "months".startswith(unit)
        if may_mean_months or not 0 < seconds <= LONGEST_PERIOD_DAYS * DAY_SECONDS:
            raise InputError(
                f"--every is '{every}'; give a weekday, or a period of up to a year such as "
                "week, day, '2 weeks', 12h or 30min."
            )
        if at is None and weekday is None:
            return cls(first=now, seconds=seconds)
        try:
            clock = datetime.strptime(at or "00:00", "%H:%M").time()
        except ValueError:
            raise InputError(f"--at is '{at}'; give a time of day such as 02:00.") from None
        first = datetime.combine(datetime.fromtimestamp(now), clock)
        while first.timestamp() < now or weekday not in (None, first.weekday()):
            first += timedelta(days=1)
        return cls(first=first.timestamp(), seconds=seconds, clock=clock)

    def turn_after(self, now: float) -> float:
        """The first scheduled time that is later than `now`."""
        count = max(int((now - self.first) // self.seconds), 0)
        while (turn := self._turn(count)) <= now:
            count += 1
        return turn

    def __str__(self) -> str:
        unit, size = next((name, size) for name, size in _UNITS.items() if not self.seconds % size)
        first, count = self._first_on_the_clock(), self.seconds // size
        period = unit if count == 1 else f"{count} {unit}s"
        day = f" on {WEEKDAYS[first.weekday()].title()}" if unit == "week" else ""
        return f"every {period}{day}" + (f" at {first:%H:%M}" if size >= DAY_SECONDS else "")

    def _turn(self, count: int) -> float:
        if self.seconds % DAY_SECONDS:
            return self.first + count * self.seconds
        return (self._first_on_the_clock() + timedelta(seconds=count * self.seconds)).timestamp()

    def _first_on_the_clock(self) -> datetime:
        first = datetime.fromtimestamp(self.first)
        return first if self.clock is None else datetime.combine(first, self.clock)


class RetrainingSchedule(Schema):
    timetable: Timetable
    settings: RunSettings
    curriculum: Catalogue | None = None
    next_turn: float
    last_turn: float | None = None
    status: str = ""
    """What came of the last turn, or what the one that is due waits for."""
    sitting_out: dict[str, Fault] = {}
    """The schools that could not have taken part at the last turn, if it was skipped."""
