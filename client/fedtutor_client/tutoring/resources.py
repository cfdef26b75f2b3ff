"""The school's own resources, ranked by what helped students in the same position."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import NamedTuple

from fedtutor_client.tutoring.progress import Progress
from fedtutor_client.tutoring.types import Resource

ANSWERS_BEFORE = 5
ANSWERS_AFTER = 3
PRIOR_STUDENTS = 4
"""Among similar students, a resource starts from its record with all, weighted as this many."""
MOST_OFFERED = 3


class Trial(NamedTuple):
    """One student's first use of a resource."""

    resource: str
    skill: str
    position: int
    """Among the student's answers on the skill."""
    group: str


class Library:
    def __init__(self, resources: Iterable[Resource]) -> None:
        self.by_skill: dict[str, list[Resource]] = defaultdict(list)
        self._skills_of: dict[str, list[str]] = defaultdict(list)
        for resource in resources:
            self.by_skill[resource.skill].append(resource)
            self._skills_of[resource.id].append(resource.skill)
        self._results: Counter[tuple[str, str, str | None, bool]] = Counter()

    def __contains__(self, resource: str) -> bool:
        return resource in self._skills_of

    def begin(self, resource: str, progress: Progress) -> list[Trial]:
        """One trial for each skill under which the resource is listed."""
        outcomes = {
            skill: _outcomes(progress, skill) for skill in self._skills_of.get(resource, ())
        }
        return [Trial(resource, s, len(past), _group(past)) for s, past in outcomes.items()]

    def settle(self, trial: Trial, progress: Progress, *, weight: int = 1) -> bool:
        """Count the trial if enough answers have followed it. A weight of -1 takes it back."""
        after = _outcomes(progress, trial.skill)[trial.position : trial.position + ANSWERS_AFTER]
        if len(after) < ANSWERS_AFTER:
            return False
        for group in (trial.group, None):
            self._results[trial.resource, trial.skill, group, 2 * sum(after) > len(after)] += weight
        return True

    def ranked(self, skill: str, progress: Progress, used: Collection[str]) -> tuple[Resource, ...]:
        """What the student has not used comes first, so that a second offer is something else."""
        group = _group(_outcomes(progress, skill))
        scored = []
        for resource in self.by_skill.get(skill, ()):
            tried, helped = self._record(resource, None)
            overall = (helped + 1) / (tried + 2)
            tried, helped = self._record(resource, group)
            promise = (helped + PRIOR_STUDENTS * overall) / (tried + PRIOR_STUDENTS)
            offer = replace(resource, tried=tried, helped=helped, used_before=resource.id in used)
            scored.append(((offer.used_before, -promise), offer))
        return tuple(offer for _, offer in sorted(scored, key=lambda pair: pair[0]))[:MOST_OFFERED]

    def _record(self, resource: Resource, group: str | None) -> tuple[int, int]:
        no, yes = (self._results[resource.id, resource.skill, group, ok] for ok in (False, True))
        return no + yes, yes


def _outcomes(progress: Progress, skill: str) -> bytearray:
    return progress.skills[skill].outcomes if skill in progress.skills else bytearray()


def _group(outcomes: bytearray) -> str:
    """Students are similar if their latest answers on the skill went alike."""
    recent = outcomes[-ANSWERS_BEFORE:]
    return "new" if not recent else "mostly right" if 2 * sum(recent) > len(recent) else "not"
