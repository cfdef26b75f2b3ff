"""How each quiz went, and every student's mark on each of its questions."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from fedtutor_client.tutoring.answer_table import AnswerTable
from fedtutor_client.tutoring.phrases import prefix_if_number
from fedtutor_client.tutoring.questions.other_schools import OtherSchoolComparisons, OtherSchools
from fedtutor_client.tutoring.questions.reliability import cronbach_alpha, quiz_of_problem
from fedtutor_client.tutoring.questions.statistics import QuestionReport, assignments
from fedtutor_client.tutoring.snapshot import Snapshot
from fedtutor_common.protocol.catalogue import UNSEEN
from fedtutor_common.runtime.spreadsheet import to_csv


@dataclass(frozen=True, slots=True)
class QuizReport:
    """A summary of one quiz. `mark` is the mean mark at the first try, and `alpha` is Cronbach's
    alpha. `assignment` is blank for the questions that are in no quiz."""

    name: str
    assignment: str
    students: int
    questions: int
    mark: float
    alpha: float | None
    other_schools: OtherSchools | None


class QuestionResult(NamedTuple):
    """One student's result on one question.

    `first` is their mark at the first try. For a program, it is 1 if they ever solved it, else 0.
    """

    first: float
    best: float
    solved: bool
    tries: int
    response: str | None


def quiz_reports(snapshot: Snapshot, table: AnswerTable) -> dict[str, QuizReport]:
    """Return a report on each quiz, by assignment title, in the order of the course.

    The questions that are in no quiz are treated as one quiz if most students answered the same
    ones.
    """
    (quiz, titles), efforts = quiz_of_problem(table), table.student_problem_rows
    efforts = efforts[efforts["question"] != UNSEEN]
    columns = [efforts[name].to_numpy() for name in ("student", "question", "credit")]
    compared, found = OtherSchoolComparisons(snapshot, table).quizzes, {}
    for number, rows in efforts.groupby(quiz[columns[1]]).indices.items():
        title, (student, question, mark) = titles[number], (each[rows] for each in columns)  # type: ignore[call-overload]
        name = prefix_if_number("Assignment", title) or (
            "Other questions" if any(titles) else "All questions"
        )
        sizes = len({*student.tolist()}), len({*question.tolist()})
        reliability = cronbach_alpha(student, question, mark)
        if title or reliability is not None:
            mean = float(mark.mean())
            found[title] = QuizReport(name, title, *sizes, mean, reliability, compared.get(title))
    return {title: found[title] for title in (*assignments(table), "") if title in found}


def results(
    table: AnswerTable, problems: Iterable[int], students: Iterable[str]
) -> dict[str, dict[int, QuestionResult]]:
    """Return each student's results, by student id and then by problem number.

    Args:
        table: The answers.
        problems: The numbers of the problems to include.
        students: The ids to return, in order. They must include every student of `table`.
    """
    efforts = table.student_problem_rows[table.student_problem_rows["question"].isin([*problems])]
    names = "student", "question", "credit", "best", "solved", "tries"
    columns = *(efforts[name].tolist() for name in names), table["response"][efforts.index]
    found: dict[str, dict[int, QuestionResult]] = {student: {} for student in students}
    for student, problem, *cells in zip(*columns, strict=True):
        found[table.students[student]][problem] = QuestionResult(*cells)
    return found


def results_csv(
    table: AnswerTable,
    questions: Mapping[int, QuestionReport],
    labels: Mapping[str, str],
    *,
    hide_names: bool,
) -> bytes:
    """Return a CSV file with a row for each student: their first marks, then their responses.

    Args:
        table: The answers.
        questions: By problem number, the questions that make the columns.
        labels: By student id, the name to show. Each gets a row.
        hide_names: Leave out the students' ids, and their responses, which may name a student.
    """
    found = results(table, questions, labels)
    with_responses = [n for n, each in questions.items() if each.responses and not hide_names]

    def row(student: str) -> list[object]:
        own = found[student]
        mean = round(sum(each.first for each in own.values()) / len(own), 3) if own else None
        marks = (round(own[n].first, 3) if n in own else None for n in questions)
        given = (own[n].response if n in own else None for n in with_responses)
        return [None if hide_names else student, labels[student], mean, *marks, *given]

    header = ["student", "name", "mean_mark", *(each.problem for each in questions.values())]
    header += [f"{questions[number].problem} response" for number in with_responses]
    return to_csv(header, map(row, labels))
