"""All that is kept in memory about one student."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from fedtutor_client.tutoring.belief import Belief, Estimate, Observation
from fedtutor_client.tutoring.course import Course
from fedtutor_client.tutoring.progress import Practice, Progress
from fedtutor_client.tutoring.resources import Trial
from fedtutor_client.tutoring.types import Level, Mastery

_UNTRIED = Practice()


@dataclass(slots=True)
class Pupil:
    progress: Progress = field(default_factory=Progress)
    tried: Counter[str | None] = field(default_factory=Counter)
    """Their answers to each problem."""
    trials: dict[str, list[Trial]] = field(default_factory=dict)
    """By resource."""
    unsettled: list[Trial] = field(default_factory=list)
    observations: list[Observation] = field(default_factory=list)
    belief: Belief = field(default_factory=Belief)
    believed: int = 0
    """How many of `observations` the belief has taken in."""
    usual: Mapping[str, float] | None = None
    """The ease of each skill's usual question, in the survey from which the belief began."""
    answered_at: int = 0
    """The worklog's count of changes at their latest answer."""

    def estimate(self, skill: str, course: Course) -> Estimate:
        ease = (self.usual or {}).get(skill)
        ease = course.expected_on(skill) if ease is None else ease
        return self.belief.estimate(skill, ease, is_problem=course.is_problem(skill))

    def mastery(self, skill: str, course: Course) -> Mastery:
        chance, low, high, level = self.estimate(skill, course)
        own = self.progress.skills.get(skill, _UNTRIED)
        level = level if own.outcomes else Level.NOT_STARTED
        name, answers = course.name(skill), len(own.outcomes)
        return Mastery(
            skill, name, chance, level, answers, own.right, low, high, own.exercises, own.solved
        )
