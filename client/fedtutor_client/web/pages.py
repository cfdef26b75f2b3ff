"""The teacher's pages. The service and a saved report draw the same ones, with different links."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Protocol

from jinja2 import Environment, PackageLoader, StrictUndefined

from fedtutor_client.tutoring.classroom import Classroom, class_title
from fedtutor_client.tutoring.school import School
from fedtutor_client.tutoring.types import Level
from fedtutor_client.web.trajectory import Trajectory

STYLESHEET = Path(__file__).parent / "static" / "teacher.css"
ROWS = 50
COLUMNS = 14
"""As many as fit across a printed page. Further skills go into further grids."""
MOST_COLUMNS = 4 * COLUMNS

_MARKS = {
    Level.MASTERED: "✓",
    Level.PRACTISING: "○",
    Level.STRUGGLING: "▼",
    Level.TOO_LITTLE_EVIDENCE: "?",
    Level.NOT_STARTED: "·",
}
_templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals.update(Level=Level, marks=_MARKS)
_templates.filters.update(
    # Never 0 or 100: the model is not that sure.
    chance=lambda chance: min(max(round(100 * chance), 1), 99),
    percent=lambda share: f"{share:.0%}",
    counted=lambda count, noun: f"{count:,} {noun}{'s' * (count != 1)}",
    css=lambda level: level.name.lower().replace("_", "-"),
)


class Links(Protocol):
    def home(self) -> str: ...
    def classroom(self, name: str, page: int = 1) -> str: ...
    def student(self, classroom: str, student: str) -> str: ...
    def csv(self, classroom: str) -> str: ...
    def toggle_names(self) -> str | None: ...


def page_count(room: Classroom) -> int:
    return max(1, math.ceil(len(room.members) / ROWS))


@dataclass(frozen=True)
class Pages:
    school: School
    links: Links
    classes: Sequence[str]
    """Those that the reader may see."""
    hide_names: bool

    def notice(self, title: str, text: str, *, refresh: bool = False) -> str:
        return self._render("notice", title=title, text=text, refresh=refresh)

    def home(self, rooms: Sequence[Classroom]) -> str:
        return self._render("home", rooms=rooms)

    def classroom(self, room: Classroom, page: int) -> str:
        members = room.members[(page - 1) * ROWS : page * ROWS]
        practised = {s: sum(s in member.skills for member in members) for s in room.skills}
        commonest = set(sorted(practised, key=lambda skill: -practised[skill])[:MOST_COLUMNS])
        skills = [skill for skill in room.skills if skill in commonest and practised[skill]]
        width = math.ceil(len(skills) / math.ceil(len(skills) / COLUMNS)) if skills else 1
        return self._render(
            "class",
            room=room,
            members=members,
            grids=[skills[start : start + width] for start in range(0, len(skills), width)],
            left_out=sum(map(bool, practised.values())) - len(skills),
            page=page,
            pages=page_count(room),
            hypotheses=[h for h in self.school.hypotheses() if h.skill in room.skills],
        )

    def student(self, classroom: str, student: str, label: str) -> str:
        school = self.school
        (practised, alerts), rows = school.overview(student), school.history(student)
        return self._render(
            "student",
            classroom=classroom,
            label=label,
            practised=practised,
            alerts=alerts,
            steps=school.recommend(student),
            trajectory=Trajectory.of(rows, school.course) if rows else None,
        )

    def _render(self, template: str, **values: object) -> str:
        context = {
            "refresh": False,
            "class_title": partial(class_title, classes=self.classes),
            "unit": self.school.book.model and self.school.course.unit,
        }
        return _templates.get_template(f"{template}.html").render(context | vars(self) | values)
