"""The school's own learning resources, ranked by how often they helped similar students."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from fedtutor_client.answers.rows import FirstResourceUse
from fedtutor_client.tutoring.answer_table import AnswerTable
from fedtutor_client.tutoring.course.skills import Course
from fedtutor_client.tutoring.types import Resource
from fedtutor_common.protocol.arrays import Array

ANSWERS_BEFORE = 5
ANSWERS_AFTER = 3
PRIOR_STUDENTS = 4
"""A resource's success rate among all students is the prior for its rate among similar students.
The prior counts as this many students."""
MOST_OFFERED = 3

ResourceOutcome = tuple[str, str, str | None, bool]
"""A resource, a skill, a group of similar students or None for all, and whether it helped."""

log = logging.getLogger(__name__)


class ResourceLibrary:
    """The school's resources by skill. A teacher may list one under its skill's id or name."""

    def __init__(self, resources: Iterable[Resource], course: Course) -> None:
        self._by_skill: dict[str, list[Resource]] = defaultdict(list)
        self._skills_of: dict[str, list[str]] = defaultdict(list)
        named = (
            {course.skill_name(s).casefold(): s for s in course.skill_numbers} if resources else {}
        )
        for resource in resources:
            skill = resource.skill
            if skill not in course.skill_numbers:
                skill = named.get(skill.casefold(), skill)
            self._by_skill[skill].append(replace(resource, skill=skill))
            self._skills_of[resource.id].append(skill)

    def __contains__(self, resource: str) -> bool:
        return resource in self._skills_of

    def warn_of_unknown_skills(self, course: Course) -> None:
        """Log a warning for each skill that has resources and is not in the course."""
        for skill in self._by_skill.keys() - course.skill_numbers.keys():
            message = "The resource %r is listed under %r, which is not the id or name of a skill."
            log.warning(message, self._by_skill[skill][0].title, skill)

    def results(
        self, own: AnswerTable, uses: Sequence[FirstResourceUse]
    ) -> Iterator[ResourceOutcome]:
        """Yield whether each of a student's `uses` helped. `own` has that student's answers.

        A use is skipped until `ANSWERS_AFTER` answers on its skill have followed it.
        """
        for use in uses:
            for skill in self._skills_of.get(use.resource, ()):
                rows = _rows_on(own, skill)
                after = own.mark[rows[rows >= use.after][:ANSWERS_AFTER]]
                if len(after) == ANSWERS_AFTER:
                    for group in _similarity_group(own.mark[rows[rows < use.after]]), None:
                        yield use.resource, skill, group, bool(after.mean() > 0.5)

    def ranked(
        self,
        skill: str,
        own: AnswerTable,
        uses: Sequence[FirstResourceUse],
        results: Counter[ResourceOutcome],
    ) -> tuple[Resource, ...]:
        """Return the best resources on `skill` for one student.

        Resources that the student has not used come first, so that a second offer is different.

        Args:
            skill: The skill's id.
            own: The student's answers.
            uses: The student's uses of resources.
            results: How often each outcome has occurred at the school.
        """

        def record(resource: Resource, group: str | None) -> tuple[int, int]:
            no, yes = (results[resource.id, skill, group, helped] for helped in (False, True))
            return no + yes, yes

        scored, used = [], {use.resource for use in uses}
        for resource in self._by_skill.get(skill, ()):
            tried, helped = record(resource, None)
            overall = (helped + 1) / (tried + 2)
            tried, helped = record(resource, _similarity_group(own.mark[_rows_on(own, skill)]))
            expected_success = (helped + PRIOR_STUDENTS * overall) / (tried + PRIOR_STUDENTS)
            offer = replace(resource, tried=tried, helped=helped, used_before=resource.id in used)
            scored.append(((offer.used_before, -expected_success), offer))
        return tuple(offer for _, offer in sorted(scored, key=lambda pair: pair[0]))[:MOST_OFFERED]


def _rows_on(own: AnswerTable, skill: str) -> Array:
    row, skills = own.skill_links
    rows: Array = row[skills == own.course.skill_numbers.get(skill, np.nan)]
    return rows


def _similarity_group(marks: Array) -> str:
    """Return a student's group of similar students, from their latest marks on the skill."""
    recent = marks[-ANSWERS_BEFORE:]
    return "new" if not len(recent) else "mostly right" if recent.mean() > 0.5 else "not"
