"""Finds duplicates when one sitting of a Moodle quiz arrives by more than one route.

The routes are Moodle's web services, its Grades report and its xAPI plug-in. Each names the
questions differently, so whole sittings are matched instead of single answers.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum

from fedtutor_client.answers.row_ids import MOST_CLOCK_SHIFT_SECONDS
from fedtutor_client.answers.rows import AttemptRow
from fedtutor_client.data.split import stable_hash
from fedtutor_client.data.table import LOCAL_PREFIX

TIME_ZONE_STEP_SECONDS = 900
SAME_MINUTE_SECONDS = 60
"""The Grades report gives the minute, in the time zone of whoever downloaded it."""
FEWEST_MARKS_TO_RECOGNISE = 3
MARK_ROUNDING = 0.02

_WEB_SERVICE_ANSWER_ID = re.compile(r"moodle-[0-9a-f]{8}\.\d+\.\d+\.[0-9a-f]{8}")
_PLUG_IN = re.compile(r"/question(/question\.php)?\?")


class MoodleRoute(IntEnum):
    """How a Moodle answer reached the school. A lower value gives more complete data."""

    WEB_SERVICE = 1
    REPORT = 2
    PLUG_IN = 3


def web_service_answer_id(platform: str, sitting: int, slot: int, problem: str) -> str:
    """Return the id for an answer that was read from Moodle's web services.

    Args:
        platform: The address of the Moodle site.
        sitting: Moodle's id for the quiz attempt.
        slot: The question's slot number in the quiz.
        problem: The problem's id.
    """
    home, question = (f"{stable_hash(text) % 2**32:08x}" for text in (platform, problem))
    return f"moodle-{home}.{sitting}.{slot}.{question}"


def route_of(row: AttemptRow) -> MoodleRoute | None:
    """Return the route that the row came by, judging by its ids, or None if it matches none."""
    if not (row.assignment and row.problem):
        return None
    if _WEB_SERVICE_ANSWER_ID.fullmatch(row.answer or ""):
        return MoodleRoute.WEB_SERVICE
    if row.problem.startswith(LOCAL_PREFIX) and "/Q. " in row.problem:
        return MoodleRoute.REPORT
    return MoodleRoute.PLUG_IN if _PLUG_IN.search(row.problem) else None


@dataclass
class _Sitting:
    route: MoodleRoute
    quiz: str
    time: float | None
    places: list[int] = field(default_factory=list)
    problems: set[str | None] = field(default_factory=set)
    marks: list[float] = field(default_factory=list)
    covers: set[MoodleRoute] = field(default_factory=set)
    """The other routes in which a copy of this sitting has been found."""

    def gap(self, time: float | None) -> float:
        return 0 if self.time is None or time is None else abs(self.time - time)

    def is_same_sitting(self, other: "_Sitting") -> bool:
        gap = self.gap(other.time)
        off = min(gap % TIME_ZONE_STEP_SECONDS, -gap % TIME_ZONE_STEP_SECONDS)
        if gap > MOST_CLOCK_SHIFT_SECONDS + SAME_MINUTE_SECONDS or off >= SAME_MINUTE_SECONDS:
            return False
        # Only the report has the course before the quiz's name.
        is_named_alike = self.quiz.endswith(other.quiz) or other.quiz.endswith(self.quiz)
        return is_named_alike or (
            other.route == MoodleRoute.REPORT and self._has_the_marks_of(other)
        )

    def _has_the_marks_of(self, other: "_Sitting") -> bool:
        """Whether the marks match. This identifies a report whose file or quiz was renamed."""
        if None in (self.time, other.time) or len(self.marks) != len(other.marks):
            return False
        pairs = zip(sorted(self.marks), sorted(other.marks), strict=True)
        return sum(abs(a - b) < MARK_ROUNDING for a, b in pairs) >= max(
            len(self.marks), FEWEST_MARKS_TO_RECOGNISE
        )


def duplicate_row_indices(rows: Sequence[AttemptRow]) -> set[int]:
    """Return the indices of the rows in a student's history that a more complete route also has."""
    routes = list(map(route_of, rows))
    if len(set(routes) - {None}) < 2:
        return set()
    sittings, latest = list[_Sitting](), dict[tuple[MoodleRoute, str], _Sitting]()
    for place, (row, route) in enumerate(zip(rows, routes, strict=True)):
        if route is None:
            continue
        quiz = row.assignment or ""
        own = latest.get((route, quiz))
        if not own or row.problem in own.problems or own.gap(row.time) >= SAME_MINUTE_SECONDS:
            sittings.append(own := _Sitting(route, _normalised_quiz_name(quiz), row.time))
            latest[route, quiz] = own
        own.places.append(place)
        own.problems.add(row.problem)
        own.marks.append(float(row.correct) if row.score is None else row.score)
    kept, places = list[_Sitting](), set[int]()
    for each in sorted(sittings, key=lambda sitting: sitting.route):
        better = (s for s in kept if s.route < each.route and each.route not in s.covers)
        if same := next((sitting for sitting in better if sitting.is_same_sitting(each)), None):
            same.covers.add(each.route)
            places.update(each.places)
        else:
            kept.append(each)
    return places


def _normalised_quiz_name(quiz: str) -> str:
    """Reduce a quiz's name to lower-case letters and digits, without a final part in brackets.

    A name taken from a file name lacks some punctuation, and a quiz read from the web services may
    have its course in brackets.
    """
    return "".join(filter(str.isalnum, re.sub(r"(?<=.) \(.*\)$", "", quiz).casefold())) or quiz
