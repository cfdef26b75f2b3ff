"""A class as its teacher sees it: every student's results, and the difficulties that they share."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from fedtutor_client.answers.class_ids import id_without_class, is_class_scoped_id
from fedtutor_client.data.parsing.sources import natural_order
from fedtutor_client.tutoring.classes import findings
from fedtutor_client.tutoring.classes.attention import Attention
from fedtutor_client.tutoring.classes.findings import About, Finding
from fedtutor_client.tutoring.classes.work_completion import (
    WorkCompletion,
    summarise_work_completion,
)
from fedtutor_client.tutoring.phrases import prefix_if_number
from fedtutor_client.tutoring.programs.distances import Distance, distances
from fedtutor_client.tutoring.programs.mistakes import (
    MAX_STUDENTS_ANALYSED,
    Mistakes,
    group_submissions,
    mistakes,
)
from fedtutor_client.tutoring.questions.other_schools import OtherSchoolComparisons, OtherSchools
from fedtutor_client.tutoring.questions.quizzes import QuizReport, quiz_reports, results_csv
from fedtutor_client.tutoring.questions.responses import ResponseGroup, group_responses
from fedtutor_client.tutoring.questions.statistics import (
    QuestionReport,
    assignments,
    question_reports,
)
from fedtutor_client.tutoring.school import School
from fedtutor_client.tutoring.students.steps import Advice
from fedtutor_client.tutoring.students.student import StudentEstimates
from fedtutor_client.tutoring.types import Alert, Level, Mastery
from fedtutor_common.runtime.spreadsheet import to_csv


@dataclass(frozen=True)
class Member:
    student: str
    label: str
    """The student's name or id, or "Student" and a number if names are hidden."""
    skills: dict[str, Mastery]
    alerts: list[Alert]


class Unsolved(NamedTuple):
    """How many tries each student has made at each question that they have yet to get right."""

    by_problem: dict[int, dict[str, int]]
    by_student: dict[str, dict[int, int]]


def class_title(name: str, classes: Collection[str]) -> str:
    return prefix_if_number("Class", name) or ("No class" if len(classes) > 1 else "All students")


def student_labels(school: School, students: Iterable[str], *, hide_names: bool) -> dict[str, str]:
    """Return the label of each student by id, in display order.

    If names are hidden, the students are shuffled, since alphabetical order would identify them.
    """
    if hide_names:
        shuffled = sorted(students, key=lambda student: school.pseudonym(student, "order"))
        return {student: f"Student {number}" for number, student in enumerate(shuffled, start=1)}
    name_of = school.snapshot.name_of
    named = {student: name_of(student) or student for student in students}
    return dict(sorted(named.items(), key=lambda pair: natural_order(pair[1])))


class Classroom:
    """The reports on one class. Each is computed when it is first used.

    Args:
        school: The school that the class is in.
        name: The class's name.
        labels: The label to show for each of the class's students, by id and in display order.
    """

    def __init__(self, school: School, name: str, labels: dict[str, str]) -> None:
        self.school, self.name, self.labels = school, name, labels
        self.peers: Collection[str] = labels
        """The students whose programs are grouped together to find common mistakes. The grouping is
        computed once for all classes that have the same set."""
        self.snapshot = school.snapshot
        self.course, self.answers = (
            self.snapshot.course,
            self.snapshot.answers_of_students(sorted(labels)),
        )

    @cached_property
    def students(self) -> dict[str, StudentEstimates]:
        return {
            each: StudentEstimates(self.snapshot, each, with_progress=True) for each in self.labels
        }

    @cached_property
    def advice(self) -> dict[str, Advice]:
        return {student: Advice(known) for student, known in self.students.items()}

    @cached_property
    def members(self) -> list[Member]:
        return [
            Member(student, self.labels[student], self.students[student].practised, advice.alerts())
            for student, advice in self.advice.items()
        ]

    @cached_property
    def chance_description(self) -> str:
        """A phrase that tells the teacher what a chance on a skill means in this class."""
        if self.answers.is_program.all() and len(self.answers):
            return "chance of solving a usual exercise"
        if self.has_partial_marks:
            return "expected mark on a usual question"
        return "chance of getting a usual question right"

    @cached_property
    def has_partial_marks(self) -> bool:
        """Whether any of the class's answers has a partial mark."""
        return bool((self.answers.mark % 1).any())

    @cached_property
    def attention(self) -> dict[str, Attention]:
        """Each student's entry by id, the highest risk first."""
        ranked = self.school.attention({self.name: list(self.labels)})
        return {each.student: each for each in ranked}

    @cached_property
    def listed(self) -> list[Attention]:
        return [each for each in self.attention.values() if each.listed]

    @cached_property
    def skills(self) -> dict[str, list[Mastery]]:
        """By skill, the mastery of each student who began it.

        The skills are in the course's order, except that those which few students began come last.
        """
        standings, order = defaultdict(list), self.snapshot.skill_positions
        for member in self.members:
            for skill, mastery in member.skills.items():
                standings[skill].append(mastery)
        few = len(self.members) / 10
        places = {s: (len(own) < few, order.get(s, len(order))) for s, own in standings.items()}
        return {skill: standings[skill] for skill in sorted(places, key=places.__getitem__)}

    @cached_property
    def mastered(self) -> Counter[str]:
        """By skill, how many students have mastered it."""
        masteries = (each for member in self.members for each in member.skills.values())
        return Counter(each.skill for each in masteries if each.level == Level.MASTERED)

    @cached_property
    def flagged_problem_skills(self) -> set[str]:
        """The skills that consist of a single problem which has a flag."""
        flagged = (report for report in self.questions.values() if report.flags)
        return {skill for report in flagged for skill in report.skills} & self.course.stand_ins

    @cached_property
    def questions(self) -> dict[int, QuestionReport]:
        """Each question's report by problem number, in the order of the course."""
        return question_reports(self.snapshot, self.answers)

    @cached_property
    def quizzes(self) -> dict[str, QuizReport]:
        """Each quiz's report by assignment, in the order of the course."""
        return quiz_reports(self.snapshot, self.answers)

    @cached_property
    def responses(self) -> dict[int, list[ResponseGroup]]:
        return group_responses(self.answers)

    @cached_property
    def other_schools(self) -> dict[str, OtherSchools]:
        """By skill, how the class compares with similar students at other schools."""
        return OtherSchoolComparisons(self.snapshot, self.answers).skills

    @cached_property
    def unsolved(self) -> Unsolved:
        found, efforts = Unsolved({}, {}), self.answers.student_problem_rows
        left = efforts[~efforts["solved"]]
        columns = (left[name].tolist() for name in ("student", "question", "tries"))
        for number, problem, tries in zip(*columns, strict=True):
            student = self.answers.students[number]
            found.by_problem.setdefault(problem, {})[student] = tries
            found.by_student.setdefault(student, {})[problem] = tries
        return found

    @cached_property
    def assignments(self) -> Sequence[str]:
        return assignments(self.answers)

    def questions_in(self, assignment: str) -> dict[int, QuestionReport]:
        """Return the reports on an assignment's questions, in the order of their ids.

        A blank `assignment` gives the questions that are in no assignment.
        """
        own = (n for n, report in self.questions.items() if (report.assignment or "") == assignment)
        return {number: self.questions[number] for number in sorted(own)}

    def quiz_csv(self, assignment: str, *, hide_names: bool) -> bytes:
        questions = self.questions_in(assignment)
        return results_csv(self.answers, questions, self.labels, hide_names=hide_names)

    @cached_property
    def work_completion(self) -> WorkCompletion:
        return summarise_work_completion(self.answers, self.labels, self.snapshot.skill_positions)

    def ids_in_files(self, student: str) -> list[str]:
        """Return the ids by which files may name the student."""
        ids = self.school.store.histories.people.links.ids(student)
        return [id_without_class(id) if is_class_scoped_id(id) else id for id in ids]

    def number_of(self, problem: str) -> int | None:
        """Return the problem's number, or None if nobody in the class has answered it."""
        number = self.course.problem_numbers.get(problem)
        return number if number in self.questions else None

    def mistakes(self, problem: int, *, hide_names: bool) -> Mistakes:
        whole = group_submissions(self.snapshot, problem, self.peers)
        return mistakes(whole, self.labels, hide_names=hide_names)

    def distances(self, problem: int) -> dict[str, Distance]:
        """Return how far each student's code is from a working program, the nearest first."""
        if not self.course.is_program[problem]:
            return {}
        found = distances(self.snapshot, self.answers, problem)
        places = {student: place for place, student in enumerate(self.labels)}
        found.sort(key=lambda each: (each.tokens, places[each.student]))
        return {each.student: each for each in found}

    @cached_property
    def compile_failures_by_student(self) -> dict[str, findings.CompileFailures]:
        """By student, why their programs did not compile."""
        return findings.count_compile_failures(self.snapshot, self.answers)

    @cached_property
    def compile_failure_findings(self) -> list[Finding]:
        """The findings on the commonest causes of compile failures."""
        return list(
            findings.compiler_message_findings(
                self.compile_failures_by_student.values(), len(self.labels)
            )
        )

    @cached_property
    def findings(self) -> list[Finding]:
        """The findings on the class: flagged questions first, then by the students affected."""
        size, alerts = len(self.labels), (a for member in self.members for a in member.alerts)
        # Only a program or a question with a flag makes a finding.
        is_doubted = ~self.snapshot.suspicions.is_unflagged | self.snapshot.is_faulty
        may_make_finding = (self.course.is_program | is_doubted)[self.answers.question]
        questions = self.questions if may_make_finding.any() else {}
        found = [
            *findings.question_findings(questions.values(), size),
            *self.compile_failure_findings,
        ]
        found += findings.other_school_gap_findings(self.course, self.other_schools, size)
        named = {finding.name for finding in found}
        found += (
            f
            for f in findings.struggling_skill_findings(self.skills, alerts, size)
            if f.name not in named
        )
        return sorted(found, key=lambda f: (f.about != About.QUESTION, -f.students, f.name))


def classrooms(
    school: School, classes: Mapping[str, Sequence[str]], *, hide_names: bool
) -> list[Classroom]:
    """Build the reports on several classes at once, which is faster than one by one.

    `classes` gives the students of each class, by its name.
    """
    rooms = {
        name: Classroom(school, name, student_labels(school, students, hide_names=hide_names))
        for name, students in classes.items()
    }
    peers = set[str]()
    for room in rooms.values():
        if len(peers) + len(room.labels) > MAX_STUDENTS_ANALYSED:
            peers = set()
        peers.update(room.labels)
        room.peers, room.attention = peers, {}
    for each in school.attention(classes):
        rooms[each.classroom].attention[each.student] = each
    return list(rooms.values())


def mastery_csv(room: Classroom, *, hide_names: bool) -> bytes:
    """Return a CSV file with one row for each student and skill that they have practised."""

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
                    _round_down(mastery.chance),
                    mastery.answers,
                    mastery.right,
                    gap and gap.name + " (hypothesis)" * gap.hypothesis,
                    _round_down(mastery.low),
                    _round_down(mastery.high),
                    mastery.mark and round(mastery.mark, 3),
                    mastery.last_answered,
                )

    header = "class student name skill skill_name level chance answers right likely_gap low high"
    return to_csv([*header.split(), "mark", "last_answered"], rows())


def _round_down(chance: float) -> float:
    """Round down to three decimals, so that a chance cannot cross a level's threshold."""
    return int(1000 * chance) / 1000
