"""How each question is doing, in one class or in the whole school."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from fedtutor_client.data.bank.options import canonical_response, option_texts, options_from_letters
from fedtutor_client.data.drafts.marking import is_accepted
from fedtutor_client.estimation.option_counts import option_shares
from fedtutor_client.tutoring.answer_table import AnswerTable
from fedtutor_client.tutoring.course.order import units_in_order
from fedtutor_client.tutoring.phrases import abridged
from fedtutor_client.tutoring.questions.flags import MIN_TRIES_AT_OTHER_SCHOOLS
from fedtutor_client.tutoring.questions.other_schools import OtherSchoolComparisons, OtherSchools
from fedtutor_client.tutoring.questions.reliability import item_rest
from fedtutor_client.tutoring.questions.responses import (
    CanonicalResponse,
    ResponseGroup,
    bank_key,
    group_responses,
    response_text,
)
from fedtutor_client.tutoring.snapshot import Snapshot
from fedtutor_client.tutoring.types import Flag
from fedtutor_common.durations import DAY_SECONDS
from fedtutor_common.protocol.arrays import Array
from fedtutor_common.protocol.catalogue import UNSEEN

FEWEST_OTHERS = 5
"""The fewest other students that a class is compared with. Figures on fewer would reveal too much
about students whom the reader may not see."""
EARLIER_SECONDS = 60 * DAY_SECONDS
LARGE_MARK_DIFFERENCE = 0.2
"""A mean mark that is this far under the other schools' is worth a flag by itself."""
MAX_REPORTED_RESPONSES = 20
OPTION_SHARE_SMOOTHING = 0.001
"""This is added to each option's share. Noise may leave every wrong option's share at zero, and the
wrong answers are then divided equally among those options."""
COMMON_WRONG_ANSWER_MIN_STUDENTS, COMMON_WRONG_ANSWER_MIN_SHARE = 3, 0.2


@dataclass(frozen=True, slots=True)
class Comparison:
    """The result of some other students on a question. `students` is their number, and `right` is
    the share who were right at the first try. `mark` is their mean mark, where the question gives
    partial marks."""

    students: int
    right: float
    mark: float | None = None

    @property
    def first_mark(self) -> float:
        return self.right if self.mark is None else self.mark


@dataclass(frozen=True, slots=True)
class Response:
    """A response that students gave at their first try, in its commonest spelling.

    `students` is the number who gave it. `federation` is the share who gave it at the other
    schools, which is known only for listed options. `option` is the option's wording, where the
    response is a letter.
    """

    response: str
    students: int
    is_right: bool
    federation: float | None = None
    option: str | None = None

    @property
    def text(self) -> str:
        return f"{self.response}: {self.option}" if self.option else self.response


@dataclass(frozen=True, slots=True)
class QuestionReport:
    """The item analysis of one question, for some students.

    `right` is the share of the `students` who were right at the first try, and `solved` is the
    share who were right in the end. `tries` is their mean number of tries up to the first success.
    Where the question gives partial marks, `mark` is their mean at the first try, from 0 to 1.

    `strong` and `weak` are the `success` of the whole school's top and bottom thirds, ranked by
    their other answers. `earlier` is the result of the school's students who answered the question
    at least 60 days before these students, and `others` is the result of the rest of the school.
    `federation` is the other schools' mean mark at the first try. `flags` are based on all the
    school's answers, and `note` gives the evidence for them.

    `item_rest` is the correlation of the question's marks with the marks on the rest of its quiz.
    `responses` lists the commonest responses. If `key` looks wrong, `likely_key` is the response
    that looks right.
    """

    problem: str
    name: str
    assignment: str | None
    skills: tuple[str, ...]
    is_program: bool
    students: int
    right: float
    solved: float
    tries: float
    strong: float | None
    weak: float | None
    earlier: Comparison | None
    others: Comparison | None
    federation: float | None
    flags: tuple[Flag, ...]
    note: str | None
    mark: float | None = None
    item_rest: float | None = None
    key: str | None = None
    likely_key: str | None = None
    responses: tuple[Response, ...] = ()
    other_schools: OtherSchools | None = None

    @property
    def first_mark(self) -> float:
        return self.right if self.mark is None else self.mark

    @property
    def success(self) -> float:
        """The share who solved the question if it is a program, or else the mean first mark."""
        return self.solved if self.is_program else self.first_mark

    @property
    def key_text(self) -> str | None:
        """The key, followed by its option's wording where the key is a letter."""
        return next((each.text for each in self.responses if each.response == self.key), self.key)

    @property
    def shared_wrong_answer(self) -> Response | None:
        """The commonest wrong response, if enough gave it to be worth the class's time."""
        wrong = next((each for each in self.responses if not each.is_right), None)
        is_shared = wrong and wrong.students >= max(
            COMMON_WRONG_ANSWER_MIN_STUDENTS, COMMON_WRONG_ANSWER_MIN_SHARE * self.students
        )
        return wrong if is_shared and not self.flags else None


def question_reports(snapshot: Snapshot, table: AnswerTable) -> dict[int, QuestionReport]:
    """Return a report on each question that the students of `table` answered.

    The result is keyed by problem number, in the order of the course.
    """
    course, efforts = snapshot.course, table.student_problem_rows
    asked, count = efforts["question"].to_numpy(), len(course.problems)
    sizes = np.bincount(asked, minlength=count)
    own = np.flatnonzero(sizes * (np.arange(count) != UNSEEN))
    measures = ("first", "solved", "tries", "credit")
    means = [np.bincount(asked, efforts[name], count)[own] / sizes[own] for name in measures]
    elsewhere = snapshot.federation.questions[own]
    is_known = elsewhere["first_tries"] >= MIN_TRIES_AT_OTHER_SCHOOLS
    federation = np.where(is_known, elsewhere["marks"] / elsewhere["first_tries"].clip(1), np.nan)
    columns = (
        own,
        sizes[own],
        *means,
        *snapshot.top_and_bottom_third_marks[:, own],
        federation,
        item_rest(table)[own],
    )
    groups, compared = group_responses(table), OtherSchoolComparisons(snapshot, table).questions
    earlier, others = _comparisons(snapshot, table)
    is_fair, found = snapshot.suspicions.is_unflagged, {}
    for number, students, right, solved, tries, mark, *shares in zip(
        *(column.tolist() for column in columns), strict=True
    ):
        problem = course.problems[number]
        strong, weak, others_mark, correlation = (
            None if math.isnan(share) else share for share in shares
        )
        likely = snapshot.likely_keys.get(number)
        is_sound = is_fair[number] and not likely
        flag, note = (None, None) if is_sound else _flag(snapshot, number, others_mark)
        found[number] = QuestionReport(
            problem.id,
            course.problem_name(problem.cell),
            problem.assignment,
            problem.skills,
            problem.is_program,
            students,
            right,
            solved,
            tries,
            strong,
            weak,
            earlier.get(number),
            others.get(number),
            others_mark,
            (flag,) if flag else (),
            note,
            mark if snapshot.has_partial_marks[number] else None,
            correlation,
            key_of(snapshot, number),
            likely.group.spelling if likely else None,
            responses(snapshot, number, groups.get(number, ()))[:MAX_REPORTED_RESPONSES],
            compared.get(number),
        )
    titles = {title: place for place, title in enumerate(assignments(table))}

    def place(number: int) -> int:
        report = found[number]
        by_skill = min((snapshot.skill_positions[skill] for skill in report.skills), default=0)
        return titles.get(report.assignment or "", len(titles) + by_skill)

    return {number: found[number] for number in sorted(found, key=place)}


def key_of(snapshot: Snapshot, number: int) -> str | None:
    """Return the key that the problem's answers were marked by, or else the curriculum's key.

    The result is None if the answers were marked by several keys.
    """
    stated = snapshot.answer_keys.get(number, ())
    return stated[0] if len(stated) == 1 else None if stated else bank_key(snapshot.course, number)


def responses(
    snapshot: Snapshot, number: int, groups: Sequence[ResponseGroup]
) -> tuple[Response, ...]:
    """Return a `Response` for each of `groups`, in order, and then one for each option that was
    chosen only at other schools.

    Args:
        snapshot: The school's current state.
        number: The problem's number.
        groups: Groups of equal responses to that problem.
    """
    row = snapshot.option_counts.get(number)
    if not groups and row is None:
        return ()
    options, seen = (
        option_texts(snapshot.course.bank_question(number)),
        [g.canonical for g in groups],
    )
    choices = [each for each in seen if not isinstance(each, str)]
    elsewhere: dict[Any, float] = {} if row is None else option_shares(row, options, choices)
    key = key_of(snapshot, number)

    def described(
        canonical_form: CanonicalResponse, text: str, students: int, is_right: bool
    ) -> Response:
        option = (
            response_text(canonical_form, options)
            if options and options_from_letters(text) == canonical_form
            else None
        )
        return Response(text, students, is_right, elsewhere.get(canonical_form), option)

    found = [described(g.canonical, g.spelling, g.students, g.is_right) for g in groups]
    in_letters = not options or any(each.option for each in found)
    for canonical_form in sorted(
        elsewhere.keys() - {*seen}, key=lambda each: (-elsewhere[each], each)
    ):
        text = response_text(canonical_form, () if in_letters else options)
        is_right = key is not None and (
            canonical_response(key, options) == canonical_form or is_accepted(text, key)
        )
        found.append(described(canonical_form, text, 0, is_right))
    sums = snapshot.federation.questions[number]
    if sums["first_tries"] < MIN_TRIES_AT_OTHER_SCHOOLS or snapshot.has_partial_marks[number]:
        return tuple(found)
    return _rescale_option_shares(found, float(sums["marks"] / sums["first_tries"]))


def _rescale_option_shares(found: list[Response], right: float) -> tuple[Response, ...]:
    """Rescale the other schools' option shares so that the right options add up to `right`.

    `right` is their share of right answers, which has far less noise than the option shares. If the
    two are too far apart to come from the same key, nothing is rescaled.
    """
    totals = {True: 0.0, False: 0.0}
    for each in found:
        totals[each.is_right] += (
            0 if each.federation is None else each.federation + OPTION_SHARE_SMOOTHING
        )
    if not all(totals.values()) or abs(totals[True] - right) > LARGE_MARK_DIFFERENCE:
        return tuple(found)
    scale = {True: right / totals[True], False: (1 - right) / totals[False]}
    return tuple(
        each
        if each.federation is None
        else replace(
            each, federation=(each.federation + OPTION_SHARE_SMOOTHING) * scale[each.is_right]
        )
        for each in found
    )


def assignments(table: AnswerTable) -> Sequence[str]:
    """Return the titles of the assignments that `table` has answers to, in course order."""
    unit, titles = pd.factorize(
        np.array([each.assignment for each in table.course.problems], object)
    )
    met = np.flatnonzero(unit[table.question] >= 0)
    columns = table.student[met], unit[table.question[met]], table.earlier_answer_count[met]
    return [titles[number] for number in units_in_order(*columns, list(titles))]


def _comparisons(snapshot: Snapshot, table: AnswerTable) -> list[dict[int, Comparison]]:
    """Return the results of the students who are not in `table`, as two dicts by problem number:
    one for the students who answered much earlier, and one for the rest."""
    everyone, count, inside = (
        snapshot.all_answers,
        len(snapshot.course.problems),
        set(table.students),
    )
    student, asked, first, mark, time = (
        everyone.student_problem_rows[name].to_numpy()
        for name in ("student", "question", "first", "credit", "time")
    )
    is_outside = np.array([each not in inside for each in everyone.students], bool)[student]
    met = (
        table.student_problem_rows.groupby("question")["time"]
        .median()
        .reindex(range(count))
        .to_numpy()
    )
    is_earlier = time < (met - EARLIER_SECONDS).take(asked)

    def shares(chosen: Array) -> dict[int, Comparison]:
        sums = (np.bincount(asked, chosen * values, count).tolist() for values in (1, first, mark))
        return {
            number: Comparison(int(size), right / size, marks / size if has_marks else None)
            for number, (has_marks, size, right, marks) in enumerate(
                zip(snapshot.has_partial_marks.tolist(), *sums, strict=True)
            )
            if size >= FEWEST_OTHERS
        }

    return [shares(is_outside & is_earlier), shares(is_outside & ~is_earlier)]


def _flag(
    snapshot: Snapshot, number: int, elsewhere: float | None
) -> tuple[Flag | None, str | None]:
    """Return the flag that a suspect question's figures support, and a note that gives the figures.

    `elsewhere` is the other schools' mean mark, if it is known.
    """
    suspicions, sums = snapshot.suspicions, snapshot.totals.outcomes.questions[number]
    students, (strong, weak) = (
        round(sums["first_tries"]),
        snapshot.top_and_bottom_third_marks[:, number],
    )
    mark, is_program = sums["marks"] / students, snapshot.course.is_program[number]
    comparison = "" if elsewhere is None or is_program else f" Other schools get {elsewhere:.0%}."
    result = f"{mark:.0%} of the school's {students} students were marked right"
    if snapshot.has_partial_marks[number]:
        result = f"The school's {students} students got {mark:.0%} of the marks"
    if likely := snapshot.likely_keys.get(number):
        chosen, key = responses(snapshot, number, [likely.group])[0], key_of(snapshot, number)
        keyed = f"the key ({_quoted(key)})" if key else "a response that was marked right"
        return Flag.MISKEYED, (
            f"Strong students chose {_quoted(chosen.text)}: {likely.strong_share:.0%} of the "
            f"strongest third, while {likely.strong_right:.0%} chose {keyed}. {result}."
            f"{comparison} Check the answer key."
        )
    if snapshot.is_faulty[number] and not suspicions.is_broken[number]:
        split = f"{strong:.0%} of the strongest, {weak:.0%} of the weakest"
        return Flag.MISKEYED, f"{result}: {split}.{comparison} Check the answer key."
    if not (suspicions.is_broken[number] or suspicions.is_too_hard[number]):
        if elsewhere is None or mark > elsewhere - LARGE_MARK_DIFFERENCE:
            return None, None
        return Flag.TOO_HARD, f"{result}.{comparison} Check the key, and that it has been taught."
    flag, efforts = (
        Flag.BROKEN if suspicions.is_broken[number] else Flag.TOO_HARD,
        snapshot.all_answers.student_problem_rows,
    )
    solved = int(efforts["solved"].to_numpy()[efforts["question"].to_numpy() == number].sum())
    count = f"{f'Only {solved}' if solved else 'None'} of the school's {students} students"
    if is_program:
        advice = "Check the tests." if flag == Flag.BROKEN else "Check the task and its tests."
        return flag, f"{count} who tried it solved it. {advice}"
    advice = "the key and that it can be answered" if flag == Flag.BROKEN else "the key and wording"
    result = result if snapshot.has_partial_marks[number] else f"{count} ever got it right"
    return flag, f"{result}.{comparison} Check {advice}."


def _quoted(response: str) -> str:
    return response if options_from_letters(response) else f"“{abridged(response, 80)}”"
