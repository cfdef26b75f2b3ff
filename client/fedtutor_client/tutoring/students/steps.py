"""Why a student is stuck, and what they should practise next.

The advice is a function of the estimates and the order of the course, so it needs no memory of
earlier advice.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import compress

import numpy as np

from fedtutor_client.tutoring.course.order import skills_of_other_courses
from fedtutor_client.tutoring.phrases import percent
from fedtutor_client.tutoring.students.alerts import program_alerts
from fedtutor_client.tutoring.students.student import StudentEstimates
from fedtutor_client.tutoring.types import Alert, Gap, Level, Move, Signal, Step
from fedtutor_common.documents.phrases import join_names

PREREQUISITE_KNOWN_CHANCE = 0.7
"""A prerequisite counts as known if the student's chance on it is at least this."""
ANSWERS_ENDING_STREAK = 5
"""This many answers on other skills end a streak of tries at one skill."""
TRIES_BEFORE_SKILL_CHANGE = 6
"""After this many tries in a row at a skill on which they are stuck, a student needs a change."""
UNFINISHED_FIRST = 2
"""How many unfinished skills are offered before a new one."""
MANY_STRUGGLING_SKILLS = 3
"""A student who struggles with this many skills is not sent to a new skill when they need a
change."""

_NEEDIEST_FIRST = [Level.STRUGGLING, Level.PRACTISING, Level.TOO_LITTLE_EVIDENCE]


class Advice:
    """One student's alerts and next steps."""

    def __init__(self, student: StudentEstimates) -> None:
        self._student, self._snapshot, self._course = student, student.snapshot, student.course
        self._practised, self._last = student.practised, student.last_answer_rows
        low = (skill for skill, each in self._practised.items() if each.level == Level.STRUGGLING)
        self._struggling = {*low, *student.stuck}
        self._prerequisites = self._snapshot.prerequisites
        self._is_inferred = not self._course.stated_prerequisites

    def alerts(self) -> list[Alert]:
        """Return the student's alerts, the recent ones first.

        A problem that is treated as its own skill gets only one alert.
        """
        programming = list(program_alerts(self._snapshot, self._student.answers))
        named, name = {alert.name for alert in programming}, self._course.skill_name
        stuck = (
            Alert(
                Signal.STUCK,
                skill,
                name(skill),
                each.reason,
                each.is_recent,
                self._prerequisite_gap(skill),
            )
            for skill, each in self._student.stuck.items()
        )
        alerts = [*programming, *(alert for alert in stuck if alert.name not in named)]
        return sorted(alerts, key=lambda alert: not alert.recent)

    def steps(self, count: int) -> list[Step]:
        """Return up to `count` next steps, the best first.

        The order is: help where the student struggles, unfinished skills, new skills, review.
        """
        snapshot, own = self._snapshot, self._student.answers
        uses, results = snapshot.uses.get(self._student.id, ()), snapshot.totals.resource_results
        return [
            replace(step, resources=resources)
            if (resources := snapshot.library.ranked(step.skill, own, uses, results))
            else step
            for step in self._steps(count)
        ]

    def _steps(self, count: int) -> list[Step]:
        skills_to_pause = list(filter(self._needs_a_break, self._student.stuck))
        needs_change = skills_to_pause and len(self._struggling) < MANY_STRUGGLING_SKILLS
        chosen: dict[str, Step] = {}
        for step in self._candidates():
            # A student who needs a change is not sent to another skill that they are stuck on.
            is_also_stuck = step.move != Move.PREREQUISITE and self._is_stuck(step.skill)
            if step.skill not in skills_to_pause and not (needs_change and is_also_stuck):
                chosen.setdefault(step.skill, step)
            if len(chosen) == count:
                break
        # If that rules out every candidate, go back to the practised skills in course order.
        steps = list(chosen.values()) or [
            self._step(Move.PRACTISE, skill, self._progress_sentence(skill))
            for skill in sorted(
                self._practised.keys() - {*skills_to_pause},
                key=lambda s: (self._course_position(s), s),
            )
        ]
        if skills_to_pause:
            tries, name = (
                self._streak_length(skills_to_pause[0]),
                self._course.skill_name(skills_to_pause[0]),
            )
            if steps and steps[0].move != Move.PREREQUISITE and not self._is_stuck(steps[0].skill):
                reason = f"{tries} tries in a row at {name} have not helped; come back to it later."
                steps[0] = replace(steps[0], move=Move.ALTERNATIVE, reason=reason)
            reason = "More of the same is not working. Another explanation may help."
            steps.insert(1, self._step(Move.EXPLAIN_AGAIN, skills_to_pause[0], reason))
        return steps[:count]

    def _candidates(self) -> Iterator[Step]:
        def need(skill: str) -> tuple[int, int]:
            level = Level.STRUGGLING if self._is_stuck(skill) else self._practised[skill].level
            return _NEEDIEST_FIRST.index(level), self._course_position(skill)

        def urgency(skill: str) -> tuple[bool, bool, bool, tuple[int, int]]:
            is_low = self._practised[skill].level == Level.STRUGGLING
            is_pressing = self._is_stuck(skill) or (
                skill in self._prerequisites and self._improved_prerequisites(skill)
            )
            return not is_low, not is_pressing, skill != current, need(skill)

        done = set(filter(self._is_done, self._last))
        unfinished = sorted(self._last.keys() - done, key=lambda s: (-self._last[s], s))
        # The last question may have had several skills. Only one of them counts as the current
        # skill, so that they do not fill the whole list.
        latest = (s for s in unfinished if self._last[s] == len(self._student.answers) - 1)
        current = min(latest, key=need, default=None)
        unfinished.sort(key=urgency)
        for skill in unfinished[:UNFINISHED_FIRST]:
            yield from self._help_with(skill)

        def start_order(skill: str) -> tuple[int, int, float, str]:
            return (
                len(self._weak_prerequisites(skill)),
                self._course_position(skill),
                -self._chance(skill),
                skill,
            )

        new = sorted(self._new_skills(), key=start_order)
        yield from (self._start(skill, "next") for skill in new[:1])
        for skill in unfinished[UNFINISHED_FIRST:]:
            yield from self._help_with(skill)
        yield from (self._start(skill, "later") for skill in new[1:])
        # Review first the skills with the fewest right answers. If they were sorted only by chance,
        # a hard skill would always come first.
        for skill in sorted(done, key=lambda s: (self._practised[s].right, self._chance(s), s)):
            reason = f"{self._practised[skill].results_text}; check that it has stuck."
            yield self._step(Move.REVIEW, skill, reason)

    def _new_skills(self) -> set[str]:
        """Return the skills that the student has not begun, except those of other courses."""
        compared = [
            self._course.skills[number] for number in self._course.pairwise_compared_skills.tolist()
        ]
        is_begun = np.array([skill in self._last for skill in compared], bool)
        is_other = skills_of_other_courses(self._snapshot.totals.before[:, :, 0], is_begun)
        return self._snapshot.recommendable_skills.difference(
            self._last, compress(compared, is_other)
        )

    def _help_with(self, skill: str) -> Iterator[Step]:
        name, guess = self._course.skill_name, self._is_inferred
        if self._is_stuck(skill) and (gap := self._prerequisite_gap(skill)):
            reason = f"Stuck on {name(skill)}. {gap.reason}"
            yield self._step(Move.PREREQUISITE, gap.skill, reason, hypothesis=guess)
            if not self._needs_a_break(gap.skill):
                yield self._step(Move.PRACTISE, skill, f"Come back to this after {gap.name}.")
            return
        if mended := self._improved_prerequisites(skill):
            reason = f"{name(mended[0])} has gone well since the last try, so return to this."
            yield self._step(Move.RETURN, skill, reason, hypothesis=guess)
        else:
            yield self._step(Move.PRACTISE, skill, self._progress_sentence(skill))

    def _improved_prerequisites(self, skill: str) -> list[str]:
        """Return the prerequisites of `skill` that the student has practised since their last try
        at it, and now knows. There are none if the student knows `skill` itself."""
        return [
            other
            for other in self._prerequisites.get(skill, ())
            if other in self._practised
            and self._last[other] > self._last[skill]
            and self._chance(other) >= PREREQUISITE_KNOWN_CHANCE > self._chance(skill)
        ]

    def _start(self, skill: str, when: str) -> Step:
        needs, missing = self._prerequisites.get(skill, ()), self._weak_prerequisites(skill)
        names = join_names([*map(self._course.skill_name, missing or needs)])
        if missing:
            reason = f"Not started. It may go better after {names}."
        elif needs:
            reason = f"Not started, and it {self._builds_on} {names}, which should be no obstacle."
        elif skill in self._snapshot.skill_positions:
            reason = f"Not started, and {when} in the order that others here take the course."
        else:
            reason = "Not started, and no other skill is known to come first."
        return self._step(Move.START, skill, reason, hypothesis=bool(needs) and self._is_inferred)

    def _progress_sentence(self, skill: str) -> str:
        mastery = self._practised[skill]
        if skill in self._course.stand_ins and mastery.mark is None:
            return f"Not solved in {mastery.answers} {'try' if mastery.answers == 1 else 'tries'}."
        if self._is_stuck(skill):
            return self._student.stuck[skill].reason
        if mastery.level == Level.TOO_LITTLE_EVIDENCE:
            return f"{mastery.results_text}, which is too little to tell."
        measure = "chance of getting a usual question right"
        if mastery.exercises:
            measure = "chance of solving a usual exercise"
        elif mastery.mark is not None:
            measure = "expected mark on a usual question"
        return f"{mastery.results_text}, and the {measure} is {percent(mastery.chance)}%."

    def _prerequisite_gap(self, skill: str) -> Gap | None:
        """Return the weakest prerequisite of a skill on which the student is stuck.

        If they are stuck on that prerequisite too, the search goes on to its prerequisites.
        """

        def gap_order(other: str) -> tuple[bool, bool, float]:
            return self._needs_a_break(other), other not in self._practised, self._chance(other)

        path = [skill]
        while self._is_stuck(path[-1]) and (weak := self._possible_gaps(path[-1])):
            path.append(min(weak, key=gap_order))
        if len(path) == 1:
            return None
        gap, name = path[-1], self._course.skill_name
        if gap in self._practised:
            state = f"is not mastered yet ({self._practised[gap].results_text})"
        else:
            state = "has not been practised yet"
        through = f", through {name(path[1])}," if len(path) > 2 else ""
        reason = f"It {self._builds_on.replace(' on', through + ' on')} {name(gap)}, which {state}."
        return Gap(gap, name(gap), self._is_inferred, reason)

    def _weak_prerequisites(self, skill: str) -> list[str]:
        needs = self._prerequisites.get(skill, ())
        return [
            s for s in needs if self._chance(s) < PREREQUISITE_KNOWN_CHANCE and not self._is_done(s)
        ]

    def _possible_gaps(self, skill: str) -> list[str]:
        """Return the prerequisites that may explain why the student is stuck on `skill`.

        An inferred prerequisite may be wrong, so it counts only if the student struggles with it.
        """
        missing = self._weak_prerequisites(skill)
        return (
            [each for each in missing if each in self._struggling] if self._is_inferred else missing
        )

    def _needs_a_break(self, skill: str) -> bool:
        own = self._student.answers
        return (
            self._is_stuck(skill)
            and len(own) - self._last[skill] <= ANSWERS_ENDING_STREAK
            and not own["correct"][self._last[skill]]
            and self._streak_length(skill) >= TRIES_BEFORE_SKILL_CHANGE
            and not self._possible_gaps(skill)
        )

    def _streak_length(self, skill: str) -> int:
        """Return how many of the latest answers on `skill` came without a break."""
        gaps = np.diff(self._student.answer_rows_on_skill(skill), prepend=-np.inf)
        return int((gaps[::-1] > ANSWERS_ENDING_STREAK).argmax()) + 1

    @property
    def _builds_on(self) -> str:
        return "may build on" if self._is_inferred else "builds on"

    def _is_done(self, skill: str) -> bool:
        """Return whether the skill is mastered or has no exercise left to solve."""
        if not (mastery := self._practised.get(skill)) or skill in self._student.stuck:
            return False
        if mastery.exercises == mastery.solved > 0:
            left = (
                self._snapshot.exercise_counts[self._course.skill_numbers[skill]] - mastery.solved
            )
            return left <= 0 or mastery.level == Level.MASTERED
        return mastery.level == Level.MASTERED

    def _is_stuck(self, skill: str) -> bool:
        return skill in self._student.stuck

    def _course_position(self, skill: str) -> int:
        return self._snapshot.skill_positions.get(skill, len(self._snapshot.skill_positions))

    def _chance(self, skill: str) -> float:
        return self._student.chances[skill]

    def _step(self, move: Move, skill: str, reason: str, *, hypothesis: bool = False) -> Step:
        return Step(
            move, skill, self._course.skill_name(skill), self._chance(skill), reason, hypothesis
        )
