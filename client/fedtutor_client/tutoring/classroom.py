"""A class as its teacher sees it: every student's standing, and what they have in common."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

from fedtutor_client.answers.types import Erased
from fedtutor_client.data.parsing.sources import natural_order
from fedtutor_client.tutoring.school import School
from fedtutor_client.tutoring.types import Alert, Mastery, Signal, titled
from fedtutor_common.runtime.spreadsheet import to_csv

NO_CLASS = ""


@dataclass(frozen=True)
class Member:
    student: str
    label: str
    """Their name, their id, or with names hidden a number."""
    skills: dict[str, Mastery]
    alerts: list[Alert]


@dataclass(frozen=True)
class Finding:
    """Students of one class who have trouble with one skill or programming problem."""

    subject: str
    name: str
    students: int
    share: float
    gap: str | None
    gap_students: int
    hypothesis: bool
    text: str


def classes_in(school: School) -> dict[str, list[str]]:
    """The students of each class. Those who have none come last, under `NO_CLASS`."""
    classes = defaultdict(list)
    for student, own in school.students().items():
        for name in own or [NO_CLASS]:
            classes[name].append(student)
    order = sorted(classes, key=lambda name: (name == NO_CLASS, natural_order(name)))
    return {name: classes[name] for name in order}


def class_title(name: str, classes: Collection[str]) -> str:
    return titled("Class", name) or ("No class" if len(classes) > 1 else "All students")


def labels(school: School, students: Iterable[str], *, hide_names: bool) -> dict[str, str]:
    """In the order to show them. Hidden ones are shuffled: the alphabet would give them away."""
    if hide_names:
        shuffled = sorted(students, key=lambda student: school.pseudonym(student, "order"))
        return {student: f"Student {number}" for number, student in enumerate(shuffled, start=1)}
    named = {student: school.book.names.get(student, student) for student in students}
    return dict(sorted(named.items(), key=lambda pair: natural_order(pair[1])))


class Classroom:
    def __init__(self, school: School, name: str, labels: dict[str, str]) -> None:
        self.name, self.members = name, []
        for student in school.each(labels):
            with suppress(Erased):  # Since the class was listed.
                practised, alerts = school.overview(student)
                skills = {mastery.skill: mastery for mastery in practised}
                self.members.append(Member(student, labels[student], skills, alerts))

    @cached_property
    def flagged(self) -> list[Member]:
        """Those who are stuck in their latest work. The most alerts, old or new, come first."""
        stuck = (m for m in self.members if any(alert.recent for alert in m.alerts))
        return sorted(stuck, key=lambda member: -len(member.alerts))

    @cached_property
    def skills(self) -> dict[str, list[Mastery]]:
        """The standing of those who began each skill: in the order met, but rare ones last."""
        standings, places = defaultdict(list), defaultdict(list)
        for member in self.members:
            for place, mastery in enumerate(member.skills.values()):
                standings[mastery.skill].append(mastery)
                places[mastery.skill].append(place)
        few = len(self.members) / 4
        order = sorted(places, key=lambda skill: (len(places[skill]) < few, fmean(places[skill])))
        return {skill: standings[skill] for skill in order}

    @cached_property
    def findings(self) -> list[Finding]:
        """The most widely shared trouble first."""
        alike = defaultdict(list)
        for member in self.members:
            for alert in member.alerts:
                alike[alert.name].append(alert)
        found = (_finding(alerts, len(self.members)) for alerts in alike.values())
        return sorted(found, key=lambda finding: (-finding.students, finding.name))


def as_csv(room: Classroom, *, hide_names: bool) -> bytes:
    """One row for each student and skill that they have practised."""

    def rows() -> Iterator[tuple[object, ...]]:
        for member in room.members:
            gaps = {alert.subject: alert.gap for alert in member.alerts if alert.gap}
            for skill, mastery in member.skills.items():
                gap = gaps.get(skill)
                yield (
                    room.name,
                    None if hide_names else member.student,
                    member.label,
                    skill,
                    mastery.name,
                    mastery.level.value,
                    round(mastery.chance, 3),
                    mastery.answers,
                    mastery.right,
                    gap and gap.name + " (hypothesis)" * gap.hypothesis,
                )

    header = "class student name skill skill_name level chance answers right likely_gap"
    return to_csv(header.split(), rows())


def _finding(alerts: list[Alert], size: int) -> Finding:
    first, share = alerts[0], len(alerts) / size
    stuck = any(alert.signal == Signal.STUCK for alert in alerts)
    trouble = "struggling with" if stuck else "resubmitting without progress on"
    percent = f"{share:.0%}" if share >= 0.01 else "Under 1%"
    verb = "is" if len(alerts) == 1 else "are"
    text = f"{percent} ({len(alerts)} of {size}) {verb} {trouble} {first.name}"
    gaps = Counter((alert.gap.name, alert.gap.hypothesis) for alert in alerts if alert.gap)
    (gap, hypothesis), sharing = gaps.most_common(1)[0] if gaps else ((None, False), 0)
    if gap:
        text += f"; the commonest gap {'may be' if hypothesis else 'is'} {gap} ({sharing} of them)"
    return Finding(
        first.subject, first.name, len(alerts), share, gap, sharing, hypothesis, f"{text}."
    )
