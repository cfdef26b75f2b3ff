"""The estimator's constants. `python -m benchmarks.fit_estimator DATA` fits them."""

from typing import NamedTuple


class Parameters(NamedTuple):
    """Variances are in log-odds. A `_prior` is a weight in answers."""

    ability_variance: float = 0.67
    """Of students' overall ability, before any answer."""
    ability_drift: float = 0.0052
    """The variance that a day adds to it."""
    form_variance: float = 0.18
    """Of a student's form, which is a short-lived offset from their ability."""
    form_kept: float = 0.97
    """The share of their form that lasts until their next answer."""
    form_days: float = 0.5
    """The time in which form fades to a third."""
    skill_variance: float = 0.3
    """Of a student's level on one skill about their ability, before any answer on it."""
    skill_drift: float = 0.01
    """The variance that an answer on the skill adds."""
    change_drift: float = 0.25
    """The further variance that a run of surprising answers adds, since the student has changed."""
    practice_gain: float = 0.0
    """How much a right answer raises the level on its skill through practice itself."""
    retry_discrimination: float = 0.33
    """The share of a question's discrimination that is left at another try straight away."""
    question_prior: float = 3.9
    """A question's mean mark starts from that of its skills, with this weight."""
    skill_prior: float = 13.0
    """A skill's mean mark starts from that of all questions, with this weight."""
    retry_prior: float = 9.2
    """The mean mark of a question's retries starts from a guess, with this weight."""
    retry_likeness: float = 0.58
    """That guess is the mean mark of all retries, moved by this share towards the question's
    own."""
    federation_limit: float = 95.0
    """Schools differ, so other schools' answers to a question count as at most this many."""
    ease_stretch: float = 0.21
    """Students differ, so a mean mark is nearer to a half than a typical student's. Its log-odds
    are multiplied by the root of 1 + this * discrimination ** 2."""
    rest_shift: float = 4.1
    """A question is this much harder than it looks, for each unit of its takers' rest score."""
    rest_slope: float = 5.2
    """What a unit of rest score adds to the log-odds on a question of usual discrimination."""
    discrimination_variance: float = 0.44
    """Of a question's discrimination about 1, before any answer."""


PARAMETERS = Parameters()
LEVEL_PARAMETERS = PARAMETERS._replace(practice_gain=0.06, skill_drift=0.03, form_variance=0.03)
"""The constants for the levels, which decide when a student moves on. The fitted values explain
a run of right answers as form, and would keep a student at a skill long after they have learned
it. These were chosen with `benchmarks/advice_simulation.py`, at a small cost in log loss."""
