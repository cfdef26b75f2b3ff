"""A class as its teacher sees it: every student's standing, and what they have in common."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import pandas as pd

from fedtutor_client.answers.types import Erased
from fedtutor_client.data.parsing.sources import natural_order
from fedtutor_client.tutoring import findings, questions
from fedtutor_client.tutoring.attention import Attention
from fedtutor_client.tutoring.findings import About, Finding
from fedtutor_client.tutoring.mistakes import MOST_STUDENTS, Mistakes, exercise, mistakes
from fedtutor_client.tutoring.questions import QuestionReport
from fedtutor_client.tutoring.school import School
from fedtutor_client.tutoring.types import Alert, Mastery, titled
from fedtutor_common.runtime.spreadsheet import to_csv


@dataclass(frozen=True)
class Member:
    student: str
    label: str
    """Their name, their id, or with names hidden a number."""
    skills: dict[str, Mastery]
    alerts: list[Alert]


class Unsolved(NamedTuple):
    """The tries that each student has made at each question that they have yet to get right."""

    by_item: dict[int, dict[str, int]]
    by_student: dict[str, dict[int, int]]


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
    """Each part is worked out when it is first asked for. `labels` are by student."""

    def __init__(self, school: School, name: str, labels: dict[str, str]) -> None:
        self.school, self.name, self.labels = school, name, labels
        self.peers: Collection[str] = labels
        """Those whose programs are grouped together. Classes that share them share the cost."""
        self.survey = school.survey()
        self._language = school.book.histories.export.attempts.language
        self.efforts = self.survey.work.among(self.survey.work.efforts, labels)

    @cached_property
    def members(self) -> list[Member]:
        members = []
        for student, label in self.labels.items():
            # They may have been erased since the class was listed.
            with suppress(Erased), self.school.keeper.reading() as book:
                standing = book.standing(student, afresh=True)
                skills = {s: standing.mastery(s) for s in book.pupil(student).progress.skills}
                members.append(Member(student, label, skills, standing.alerts()))
        return members

    @cached_property
    def attention(self) -> dict[str, Attention]:
        """By student, the highest risk first."""
        ranked = self.school.attention({self.name: list(self.labels)})
        return {each.student: each for each in ranked}

    @cached_property
    def listed(self) -> list[Attention]:
        return [each for each in self.attention.values() if each.listed]

    @cached_property
    def skills(self) -> dict[str, list[Mastery]]:
        """The standing of those who began each skill: in the course's order, but rare ones last."""
        standings, order = defaultdict(list), self.survey.syllabus.order
        for member in self.members:
            for skill, mastery in member.skills.items():
                standings[skill].append(mastery)
        few = len(self.members) / 10
        places = {s: (len(own) < few, order.get(s, len(order))) for s, own in standings.items()}
        return {skill: standings[skill] for skill in sorted(places, key=places.__getitem__)}

    @cached_property
    def excused_skills(self) -> set[str]:
        """The problems that stand for their own skill and have a flag."""
        flagged = (skill for item in self.survey.flags for skill in self.survey.skills[item])
        return set(filter(self.school.course.is_problem, flagged))

    @cached_property
    def questions(self) -> dict[int, QuestionReport]:
        """By item, in the order of the course."""
        return questions.reports(self.survey, self.efforts, self.school.course.problem_name)

    @cached_property
    def spans(self) -> dict[str, tuple[float, float]]:
        """By student, the times of their first and last answers, or NaN."""
        work = self.survey.work
        times = work.among(work.answers, self.labels).groupby("student")["time"]
        ends = pd.DataFrame({"first": times.min(), "last": times.max()})
        return {work.students[number]: (first, last) for number, first, last in ends.itertuples()}

    @cached_property
    def unsolved(self) -> Unsolved:
        found, left = Unsolved({}, {}), self.efforts[~self.efforts["solved"]]
        columns = (left[name].tolist() for name in ("student", "item", "tries"))
        for number, item, tries in zip(*columns, strict=True):
            student = self.survey.work.students[number]
            found.by_item.setdefault(item, {})[student] = tries
            found.by_student.setdefault(student, {})[item] = tries
        return found

    @cached_property
    def assignments(self) -> Sequence[str]:
        return questions.assignments(self.survey, self.efforts)

    def item(self, problem: str) -> int | None:
        """Of a problem that somebody in the class has answered."""
        return self._items.get(problem)

    def mistakes(self, item: int, *, hide_names: bool) -> Mistakes:
        whole = exercise(self.survey.work, item, self.peers, self._language)
        return mistakes(whole, self.labels, hide_names=hide_names)

    @cached_property
    def stops(self) -> dict[str, findings.Stops]:
        """By student, why their programs did not compile."""
        return findings.stops(self.survey.work, self.labels, self._language)

    @cached_property
    def messages(self) -> list[Finding]:
        return list(findings.on_messages(self.stops.values(), len(self.labels)))

    @cached_property
    def findings(self) -> list[Finding]:
        """Questions with a flag come first, and then the most widely shared trouble."""
        size, alerts = len(self.labels), (a for member in self.members for a in member.alerts)
        # Only a program or a question with a flag makes a finding.
        telling = (self.survey.is_program | ~self.survey.fair)[self.efforts["item"].to_numpy()]
        reports = self.questions if telling.any() else {}
        found = [*findings.on_questions(reports.values(), size), *self.messages]
        named = {finding.name for finding in found}
        found += (f for f in findings.on_skills(self.skills, alerts, size) if f.name not in named)
        return sorted(found, key=lambda f: (f.about != About.QUESTION, -f.students, f.name))

    @cached_property
    def _items(self) -> dict[str, int]:
        return {report.problem: item for item, report in self.questions.items()}


def classrooms(
    school: School, classes: Mapping[str, Sequence[str]], *, hide_names: bool
) -> list[Classroom]:
    """Several at once, which is faster than one by one. `classes` gives the students of each."""
    rooms = {
        name: Classroom(school, name, labels(school, students, hide_names=hide_names))
        for name, students in classes.items()
    }
    peers = set[str]()
    for room in rooms.values():
        if len(peers) + len(room.labels) > MOST_STUDENTS:
            peers = set()
        peers.update(room.labels)
        room.peers, room.attention = peers, {}
    for each in school.attention(classes):
        rooms[each.classroom].attention[each.student] = each
    return list(rooms.values())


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
                    _cut(mastery.chance),
                    mastery.answers,
                    mastery.right,
                    gap and gap.name + " (hypothesis)" * gap.hypothesis,
                    _cut(mastery.low),
                    _cut(mastery.high),
                )

    header = "class student name skill skill_name level chance answers right likely_gap low high"
    return to_csv(header.split(), rows())


def _cut(chance: float) -> float:
    """Rounded down, so that it stays on the same side of a level's limit."""
    return int(1000 * chance) / 1000
