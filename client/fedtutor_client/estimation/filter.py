"""The Bayesian filter, and the sums of evidence that calibrate its questions.

The log-odds of a student's expected mark are `ease + discrimination * (level + form)`. Their
*level* on a skill starts at their overall *ability*. *Form* is how well they do just now, and it
fades. Each has a mean and a variance, which an answer updates as a Kalman filter would.

A student's own answers are taken out of the evidence before they are read. So a new answer changes
nothing that came before it, and a right one cannot lower a level.
"""

import math
from collections.abc import Iterable
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np

from fedtutor_client.data.records import NONE
from fedtutor_client.estimation.compiling import compiled, inlined
from fedtutor_client.estimation.evidence import Answers, Evidence, float_record
from fedtutor_client.estimation.parameters import PARAMETERS, Parameters
from fedtutor_common.aggregation.statistics import USUAL_RATE
from fedtutor_common.durations import DAY_SECONDS
from fedtutor_common.protocol.arrays import Array
from fedtutor_common.protocol.catalogue import UNSEEN

REST_PRIOR = 7
"""A rest score starts from zero, with the weight of this many answers."""
EXACT_STEPS = 2.0**24
"""Evidence is rounded to multiples of one over this, so that its sums are exact in any order."""
LEAST_DISCRIMINATION, MOST_DISCRIMINATION = 0.1, 3.0
EXTREME_MARK = 0.005
LARGEST_LOG_ODDS = 8.0
LEAST_DISPERSION = 0.25
"""A mark out of many counts as at most four answers that are right or wrong."""
BREAK_DAYS = 1 / 24
"""Gaps up to this length are ignored. They are time on task, which is not known before an
answer."""
LONGEST_GAP_DAYS = 30.0
RUN_KEPT, RUN_BY_LUCK, LARGEST_CHANGE = 0.85, 2.0, 4.0
"""A run is a decaying sum of a student's prediction errors on one skill. It is taken as a real
change only by as much as its square exceeds `RUN_BY_LUCK` times its variance."""

RECENT_KEPT = 0.9
"""With each further answer on a skill, the weight of the recent answers is multiplied by this."""

PREDICTION = float_record(
    *("mark", "full_marks", "variance"),
    *(
        "mean_mark",
        "skill_mark",
        "ease",
        "ease_variance",
        "discrimination",
        "takers",
        "takers_rest",
    ),
    *("ability", "form", "level", "level_variance", "ability_share", "skill_variance"),
    *("answers", "lost_marks", "recent_answers", "recent_marks"),
)
"""What is known just before an answer. First come the expected mark, the chance of full marks and
the variance of the log-odds. Then come the question, the student, and the student's answers so far
on the question's skills, each by its weight."""
_STUDENT = float_record(
    "ability", "ability_variance", "form", "form_variance", "covariance", "time"
)
_SKILL = float_record(
    *("offset", "ability_share", "variance", "run", "run_variance"),
    *("answers", "lost_marks", "recent_answers", "recent_marks"),
)
"""A student's level on a skill is `offset + ability_share * ability`, with a `variance` of its own.
The share falls from 1 as the skill gains evidence, so work on other skills moves the level less."""

RecordRow = Any
"""One row of an array of records. In a compiled function, its fields are attributes."""


class FilterOutput(NamedTuple):
    predictions: Array
    """[N] of `PREDICTION`."""
    abilities: Array
    """[students, 2] the mean and the variance of each one's ability after their last answer."""
    residuals: Array
    """[N, G] see `ResidualGroups`."""


class ResidualGroups(NamedTuple):
    """G ways to group a student's answers. For each, the filter gives the fading mean of (mark - a
    typical student's mark) over the student's earlier answers in the same group."""

    previous: Array
    """[N, G] from `previous_in_group`."""
    decays: Array
    """[G] the share that is kept at each further answer in the group."""


class _Scratch(NamedTuple):
    students: Array
    """[2] the one being read, as of their last answer and as of the next."""
    skills: Array
    prediction: Array
    """[1] for an answer whose prediction is not wanted."""
    sums: Array
    """[N, G, 2] the fading sums of residuals and of answers, after each answer."""


def add_evidence(
    evidence: Evidence, answers: Answers, sign: float = 1.0, *, largest_rest: float = 1.0
) -> None:
    """Add the students' answers to `evidence`, or with a `sign` of -1 take them out.

    Rest scores are kept within `largest_rest` of zero.
    """
    _add_students(evidence, answers, sign, largest_rest)


def estimate(
    answers: Answers,
    school: Evidence,
    federation: Evidence,
    *,
    counted: Array | None = None,
    weights: Array | None = None,
    groups: ResidualGroups | None = None,
    parameters: Parameters = PARAMETERS,
) -> FilterOutput:
    """Read each student's answers, with the questions calibrated as they are now.

    Args:
        answers: Of any number of students. A question that is only asked changes nothing.
        school: The evidence of the school's own students.
        federation: That of the other schools, with the same rows.
        counted: [students] whether their answers are in `school`. By default, none are.
        weights: [questions] from 0 to 1, what an answer to each counts for. By default, 1.
        groups: The residuals to work out.
    """
    first, end = answers.starts[:-1], answers.starts[1:]
    held = first
    if counted is not None:
        held, school = np.where(counted, end, first), school.copy()
    visits = np.array([np.arange(len(first)), first, end, held, held]).T.copy()
    return _run(answers, [(visits, federation)], school, weights, groups, parameters)


def replay(
    answers: Answers,
    turn: Array,
    wanted: Array,
    federation: Evidence,
    *,
    later: Iterable[tuple[int, Evidence]] = (),
    groups: ResidualGroups | None = None,
    parameters: Parameters = PARAMETERS,
) -> FilterOutput:
    """What `estimate` would have said just before each wanted answer was given.

    For each such answer, it reads the student's earlier answers again.

    Args:
        answers: All of a school's answers.
        turn: [N] each answer's place in the order in which the school got them.
        wanted: [N] whether to predict each answer.
        federation: The other schools' evidence at the start.
        later: Pairs of a turn and the evidence that replaces `federation` from then on.
        groups: The residuals to work out.
        parameters: The filter's constants.
    """
    students, first = np.arange(len(answers.starts) - 1), answers.starts[:-1]
    student, begins = (
        np.repeat(students, np.diff(answers.starts)),
        turn[wanted].min(initial=len(turn)),
    )
    end_of_past = first + np.bincount(student[turn < begins], minlength=len(students))
    past = np.column_stack([students, first, first, first, end_of_past])
    row = turn.argsort()[np.count_nonzero(turn < begins) :]
    visits = np.column_stack([student[row], row, np.where(wanted[row], row + 1, 0), row, row + 1])
    spans = (
        (visits[slice(*turn[row].searchsorted([start, end]))], evidence)
        for (start, evidence), (end, _) in pairwise(
            chain([(0, federation)], later, [(turn.max(initial=0) + 1, federation)])
        )
    )
    school = Evidence.empty(len(federation.skills), len(federation.questions))
    return _run(answers, chain([(past, federation)], spans), school, None, groups, parameters)


def _run(
    answers: Answers,
    spans: Iterable[tuple[Array, Evidence]],
    school: Evidence,
    weights: Array | None,
    groups: ResidualGroups | None,
    parameters: Parameters,
) -> FilterOutput:
    count = len(answers.rows)
    groups = groups or ResidualGroups(np.empty((count, 0), np.int64), np.empty(0))
    weights = np.ones(len(school.questions)) if weights is None else weights
    found = FilterOutput(
        np.zeros(count, PREDICTION),
        np.zeros((len(answers.starts) - 1, 2)),
        np.zeros(groups.previous.shape),
    )
    scratch = _Scratch(
        np.zeros(2, _STUDENT),
        np.zeros(len(school.skills), _SKILL),
        np.zeros(1, PREDICTION),
        np.empty((*groups.previous.shape, 2)),
    )
    for visits, federation in spans:
        _visit(visits, answers, school, federation, weights, groups, parameters, found, scratch)
    return found


@compiled
def _visit(
    visits: Array,
    answers: Answers,
    school: Evidence,
    federation: Evidence,
    weights: Array,
    groups: ResidualGroups,
    parameters: Parameters,
    found: FilterOutput,
    scratch: _Scratch,
) -> None:
    """Each of `visits` has a student, the first row to predict, the end of the rows to read, and
    the end of the student's rows that the school's evidence holds before and afterwards."""
    rows, skill_sets, skills = answers.rows, answers.skill_sets, scratch.skills
    student, now = scratch.students[0], scratch.students[1]
    for visit in visits:
        first, wanted, end = answers.starts[visit[0]], visit[1], visit[2]
        _add(school, answers, first, visit[3], -1.0, 1.0)
        _begin(student, skills, answers, first, end, parameters)
        for row in range(first, end):
            answer = rows[row]
            known = found.predictions[row] if row >= wanted else scratch.prediction[0]
            own = skill_sets[answer.skill_set]
            while own[-1] == NONE:
                own = own[:-1]
            _age(student, now, answer.time, parameters)
            _calibrate(known, answer, own, school, federation, parameters)
            _predict(known, answer, now, own, skills, parameters)
            precision, power = _scale_of_marks(answer, known.mean_mark, school, parameters)
            known.full_marks = known.mark if power == 1 else known.mark**power
            _add_residual(found, groups, scratch.sums, row, answer.mark - known.mean_mark, wanted)
            if not math.isnan(answer.mark):
                weight = weights[answer.question]
                _update(known, answer, now, student, own, skills, weight, precision, parameters)
        found.abilities[visit[0], 0] = student.ability
        found.abilities[visit[0], 1] = student.ability_variance
        _add(school, answers, first, visit[4], 1.0, 1.0)


@compiled
def _add_students(evidence: Evidence, answers: Answers, sign: float, largest_rest: float) -> None:
    for student in range(len(answers.starts) - 1):
        first, end = answers.starts[student], answers.starts[student + 1]
        _add(evidence, answers, first, end, sign, largest_rest)


@inlined
def _add(
    evidence: Evidence, answers: Answers, first: int, end: int, sign: float, largest_rest: float
) -> None:
    """One student's answers."""
    count, total = 0, 0.0
    for answer in answers.rows[first:end]:
        if answer.retry == NONE and not math.isnan(answer.mark):
            count, total = count + 1, total + answer.mark - USUAL_RATE
    for answer in answers.rows[first:end]:
        if math.isnan(answer.mark):
            continue
        rest = (total - (answer.mark - USUAL_RATE)) / (count - 1 + REST_PRIOR)
        rest = min(max(rest, -largest_rest), largest_rest)
        _add_answer(evidence.overall[0], answer, rest, sign)
        if answer.question != UNSEEN:
            _add_answer(evidence.questions[answer.question], answer, rest, sign)
        for slot in range(answers.skill_sets.shape[1]):
            skill = answers.skill_sets[answer.skill_set, slot]
            if skill > UNSEEN:
                _add_answer(evidence.skills[skill], answer, rest, sign)


@inlined
def _add_answer(sums: RecordRow, answer: RecordRow, rest: float, sign: float) -> None:
    mark = _exact(answer.mark)
    if answer.retry != NONE:
        sums.retries[answer.retry] += sign
        sums.retry_marks[answer.retry] += sign * mark
        return
    sums.first_tries += sign
    sums.marks += sign * mark
    sums.rest += sign * _exact(rest)
    sums.rest_squared += sign * _exact(rest * rest)
    sums.rest_by_mark += sign * _exact(rest * (mark - USUAL_RATE))
    sums.partial_marks += sign * mark * (mark < 1)
    sums.mark_spread += sign * _exact(mark * (1 - mark))


@inlined
def _exact(value: float) -> float:
    return float(np.rint(value * EXACT_STEPS) / EXACT_STEPS)


@inlined
def _begin(
    student: RecordRow,
    skills: Array,
    answers: Answers,
    first: int,
    end: int,
    parameters: Parameters,
) -> None:
    """Make `student`, and their `skills` in these rows, those of somebody without answers."""
    student.ability = student.form = student.covariance = 0.0
    student.ability_variance = parameters.ability_variance
    student.form_variance = parameters.form_variance
    student.time = math.nan
    for answer in answers.rows[first:end]:
        for slot in range(answers.skill_sets.shape[1]):
            skill = skills[max(answers.skill_sets[answer.skill_set, slot], UNSEEN)]
            skill.offset, skill.ability_share, skill.variance = 0.0, 1.0, parameters.skill_variance
            skill.run = skill.run_variance = skill.answers = skill.lost_marks = 0.0
            skill.recent_answers = skill.recent_marks = 0.0


@inlined
def _age(student: RecordRow, now: RecordRow, time: float, parameters: Parameters) -> None:
    """Fill in `now`, which is the student at the `time` of their next answer."""
    days = (time - student.time) / DAY_SECONDS - BREAK_DAYS
    days = min(days, LONGEST_GAP_DAYS) if days > 0 else 0.0
    kept = parameters.form_kept * (math.exp(-days / parameters.form_days) if days else 1.0)
    now.ability = student.ability
    now.ability_variance = student.ability_variance + parameters.ability_drift * days
    now.form, now.covariance = kept * student.form, kept * student.covariance
    now.form_variance = kept**2 * student.form_variance + (1 - kept**2) * parameters.form_variance
    now.time = student.time if math.isnan(time) else time


@inlined
def _calibrate(
    known: RecordRow,
    answer: RecordRow,
    own_skills: Array,
    school: Evidence,
    federation: Evidence,
    parameters: Parameters,
) -> None:
    """Fill in what `known` says of the question.

    Its mean mark starts from that of its skills, and theirs from that of all questions.
    """
    all_here, all_elsewhere = school.overall[0], federation.overall[0]
    usual_mark, skill_mark = _mean_mark(all_here, all_elsewhere, USUAL_RATE, parameters), 0.0
    for skill in own_skills:
        here, elsewhere = school.skills[skill], federation.skills[skill]
        skill_mark += _mean_mark(here, elsewhere, usual_mark, parameters) / len(own_skills)

    here, elsewhere = school.questions[answer.question], federation.questions[answer.question]
    trust = _trust(elsewhere, parameters)
    known.skill_mark, known.takers = skill_mark, here.first_tries + trust * elsewhere.first_tries
    tries = known.takers + parameters.question_prior
    mean_mark = (
        here.marks + trust * elsewhere.marks + parameters.question_prior * skill_mark
    ) / tries

    # Rest scores depend on which questions a school sets, so each source has its own centre.
    rest, variance, covariance = _centred_rest(here, all_here)
    rest_there, variance_there, covariance_there = _centred_rest(elsewhere, all_elsewhere)
    known.takers_rest = (rest + trust * rest_there) / tries
    precision, slope = 1 / parameters.discrimination_variance, parameters.rest_slope
    information = slope**2 * mean_mark * (1 - mean_mark) * (variance + variance_there)
    discrimination = (precision + slope * (covariance + covariance_there)) / (
        precision + information
    )
    discrimination = min(max(discrimination, LEAST_DISCRIMINATION), MOST_DISCRIMINATION)
    known.discrimination = discrimination

    if answer.retry != NONE:
        kind, weight = answer.retry, parameters.retry_prior
        usual = all_here.retry_marks[kind] + all_elsewhere.retry_marks[kind] + weight * usual_mark
        usual /= all_here.retries[kind] + all_elsewhere.retries[kind] + weight
        prior = usual + parameters.retry_likeness * (mean_mark - usual)
        tries = here.retries[kind] + trust * elsewhere.retries[kind] + weight
        marks = here.retry_marks[kind] + trust * elsewhere.retry_marks[kind]
        mean_mark = (marks + weight * prior) / tries
    known.mean_mark = mean_mark = min(max(mean_mark, EXTREME_MARK), 1 - EXTREME_MARK)
    stretch = math.sqrt(1 + parameters.ease_stretch * discrimination**2)
    known.ease = stretch * math.log(mean_mark / (1 - mean_mark))
    known.ease -= discrimination * parameters.rest_shift * known.takers_rest
    known.ease_variance = 1 / (tries * mean_mark * (1 - mean_mark))


@inlined
def _trust(elsewhere: RecordRow, parameters: Parameters) -> float:
    """The weight of one answer from another school in this row, relative to one from this
    school."""
    return float(1 / (1 + elsewhere.first_tries / parameters.federation_limit))


@inlined
def _mean_mark(
    here: RecordRow, elsewhere: RecordRow, prior: float, parameters: Parameters
) -> float:
    trust = _trust(elsewhere, parameters)
    marks = here.marks + trust * elsewhere.marks + parameters.skill_prior * prior
    return float(
        marks / (here.first_tries + trust * elsewhere.first_tries + parameters.skill_prior)
    )


@inlined
def _centred_rest(sums: RecordRow, overall: RecordRow) -> tuple[float, float, float]:
    """Three sums over a question's first tries: of the rest score above the usual one, of its
    squared distance from their mean, and of that distance times the mark."""
    if sums.first_tries <= 0:
        return 0.0, 0.0, 0.0
    mean = sums.rest / sums.first_tries
    return (
        sums.rest - sums.first_tries * overall.rest / (overall.first_tries + 1),
        sums.rest_squared - mean * sums.rest,
        sums.rest_by_mark - mean * (sums.marks - USUAL_RATE * sums.first_tries),
    )


@inlined
def _predict(
    known: RecordRow,
    answer: RecordRow,
    now: RecordRow,
    own_skills: Array,
    skills: Array,
    parameters: Parameters,
) -> None:
    """Fill in what `known` says of the student, as the mean over the question's skills, and then
    the expected mark."""
    part = 1 / len(own_skills)
    known.ability, known.form = now.ability, now.form
    known.level = known.ability_share = known.skill_variance = 0.0
    known.answers = known.lost_marks = known.recent_answers = known.recent_marks = 0.0
    for number in own_skills:
        skill = skills[number]
        known.level += part * (skill.offset + skill.ability_share * now.ability)
        known.ability_share += part * skill.ability_share
        known.skill_variance += part**2 * skill.variance
        known.answers += part * skill.answers
        known.lost_marks += part * skill.lost_marks
        known.recent_answers += part * skill.recent_answers
        known.recent_marks += part * skill.recent_marks
    known.level_variance = known.skill_variance + known.ability_share**2 * now.ability_variance
    if answer.retry > 0:
        known.discrimination *= parameters.retry_discrimination
    variance = known.level_variance + now.form_variance + 2 * known.ability_share * now.covariance
    known.variance = known.ease_variance + known.discrimination**2 * variance
    log_odds = known.ease + known.discrimination * (known.level + now.form)
    log_odds /= math.sqrt(1 + math.pi / 8 * known.variance)
    known.mark = 1 / (1 + math.exp(-min(max(log_odds, -LARGEST_LOG_ODDS), LARGEST_LOG_ODDS)))


@inlined
def _scale_of_marks(
    answer: RecordRow, mean_mark: float, school: Evidence, parameters: Parameters
) -> tuple[float, float]:
    """What one mark on the question is worth in answers that are right or wrong, and the power that
    turns an expected mark into a chance of full marks. Both are 1 without partial marks."""
    overall, here = school.overall[0], school.questions[answer.question]
    if overall.partial_marks == 0:
        return 1.0, 1.0
    prior = parameters.question_prior / (overall.first_tries + 1)
    spread = (here.mark_spread + prior * overall.mark_spread) / (
        here.first_tries + parameters.question_prior
    )
    partial = (here.partial_marks + prior * overall.partial_marks) / (
        here.marks + prior * (overall.marks + 1)
    )
    dispersion = max(1 - spread / (mean_mark * (1 - mean_mark)), LEAST_DISPERSION)
    return 1 / dispersion, 1 + math.log(1 - partial) / math.log(mean_mark)


@inlined
def _add_residual(
    found: FilterOutput, groups: ResidualGroups, sums: Array, row: int, residual: float, wanted: int
) -> None:
    for group in range(len(groups.decays)):
        before, total, answers = groups.previous[row, group], 0.0, 0.0
        if before != NONE:
            total, answers = sums[before, group, 0], sums[before, group, 1]
        sums[row, group, 0] = groups.decays[group] * total + residual
        sums[row, group, 1] = groups.decays[group] * answers + 1
        if row >= wanted:
            found.residuals[row, group] = total / (answers + 1)


@inlined
def _update(
    known: RecordRow,
    answer: RecordRow,
    now: RecordRow,
    student: RecordRow,
    own_skills: Array,
    skills: Array,
    question_weight: float,
    precision: float,
    parameters: Parameters,
) -> None:
    """Make `student` and their `skills` what they are after the answer."""
    weight, discrimination = question_weight * precision, known.discrimination
    surprise = weight * (answer.mark - known.mark)
    information = weight * known.mark * (1 - known.mark)
    step = surprise / (1 + known.variance * information)
    shrink = information / (1 + known.variance * information)
    share = known.ability_share
    ability_gain = discrimination * max(share * now.ability_variance + now.covariance, 0.0)
    form_gain = discrimination * (now.form_variance + share * now.covariance)
    student.ability, student.form = now.ability + ability_gain * step, now.form + form_gain * step
    student.ability_variance = now.ability_variance - shrink * ability_gain**2
    student.form_variance = now.form_variance - shrink * form_gain**2
    student.covariance = now.covariance - shrink * ability_gain * form_gain
    student.time = now.time

    # A skill's own variance is the one for a known ability, so the ability's is left out here.
    variance = known.ease_variance + discrimination**2 * (known.skill_variance + now.form_variance)
    shrink, part = information / (1 + variance * information), 1 / len(own_skills)
    recent_kept = RECENT_KEPT if weight == 1 else RECENT_KEPT**weight
    recent_weight = (1 - recent_kept) / (1 - RECENT_KEPT)
    for number in own_skills:
        skill = skills[number]
        gain = discrimination * part * skill.variance
        lost_share = min(shrink * gain * discrimination * share, skill.ability_share)
        skill.offset += gain * step + lost_share * student.ability
        skill.offset += parameters.practice_gain * part * question_weight * (answer.mark == 1)
        skill.ability_share -= lost_share
        skill.run = RUN_KEPT * skill.run + part * surprise
        skill.run_variance = RUN_KEPT**2 * skill.run_variance + part * information
        change = min(max(skill.run**2 - RUN_BY_LUCK * skill.run_variance, 0.0), LARGEST_CHANGE)
        drift = parameters.skill_drift * part + parameters.change_drift * change
        skill.variance += question_weight * drift - shrink * gain**2
        skill.answers += weight
        skill.lost_marks += weight * (1 - answer.mark)
        skill.recent_answers = recent_kept * skill.recent_answers + recent_weight
        skill.recent_marks = recent_kept * skill.recent_marks + recent_weight * answer.mark
