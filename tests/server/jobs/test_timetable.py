import time
from datetime import datetime

import pytest

from fedtutor_common.errors import InputError
from fedtutor_server.jobs.timetable import Timetable


@pytest.fixture
def london(monkeypatch):
    """The clocks go forward on Sunday 28 March 2027."""
    monkeypatch.setenv("TZ", "GMT0BST,M3.5.0/1,M10.5.0")
    time.tzset()
    yield datetime(2027, 3, 17, 12).timestamp()  # A Wednesday.
    monkeypatch.undo()
    time.tzset()


@pytest.mark.parametrize(
    ("every", "at", "words", "turns"),
    [
        ("Sunday", "03:00", "every week on Sunday at 03:00", ["21 03:00", "28 03:00", "04 03:00"]),
        ("wed", None, "every week on Wednesday at 00:00", ["24 00:00", "31 00:00", "07 00:00"]),
        ("2 weeks", None, "every 2 weeks on Wednesday at 12:00", ["17 12:00", "31 12:00"]),
        ("day", "9:30", "every day at 09:30", ["18 09:30", "19 09:30"]),
        ("12h", None, "every 12 hours", ["17 12:00", "18 00:00"]),
    ],
)
def test_turns_keep_to_the_clock_on_the_wall(london, every, at, words, turns):
    timetable = Timetable.parse(every, at, london)
    found = [timetable.first]
    while len(found) < len(turns):
        found.append(timetable.turn_after(found[-1]))
    assert [f"{datetime.fromtimestamp(turn):%d %H:%M}" for turn in found] == turns
    assert str(timetable) == words


def test_a_first_turn_in_the_hour_that_summer_time_skips_does_not_move_the_later_ones(london):
    timetable = Timetable.parse("sunday", "01:30", london + 7 * 86_400)
    stored = Timetable.model_validate_json(timetable.model_dump_json())
    turns = map(datetime.fromtimestamp, (stored.first, stored.turn_after(stored.first)))
    assert [f"{turn:%d %H:%M}" for turn in turns] == ["28 02:30", "04 01:30"]
    assert str(stored) == "every week on Sunday at 01:30"


@pytest.mark.parametrize("every", ["3mon", "3 mo", "1M", "2 months"])
def test_what_may_mean_months_is_refused(every):
    with pytest.raises(InputError, match="give a weekday"):
        Timetable.parse(every, None, 0)
    assert Timetable.parse("3 mondays", None, 0).seconds == 21 * 86_400


def test_missed_turns_are_not_made_up():
    assert Timetable(first=100, seconds=10).turn_after(1005) == 1010


@pytest.mark.parametrize(
    ("every", "at"), [("month", None), ("0d", None), ("99 weeks", None), ("", None), ("day", "2pm")]
)
def test_a_timetable_that_cannot_be_read_is_refused(every, at):
    with pytest.raises(InputError, match="give a"):
        Timetable.parse(every, at, 0)
