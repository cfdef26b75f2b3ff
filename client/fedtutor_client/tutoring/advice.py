"""Why a student is stuck, and what they should practise next.

The advice is a function of the estimates and the order of the course, so it needs no memory of
earlier advice.
"""

from collections.abc import Iterator
from dataclasses import replace

from fedtutor_client.tutoring.course import Course
from fedtutor_client.tutoring.progress import BREAK_ANSWERS
from fedtutor_client.tutoring.pupil import Pupil
from fedtutor_client.tutoring.survey import Survey
from fedtutor_client.tutoring.types import (
    Alert,
    Gap,
    Level,
    Mastery,
    Move,
    Signal,
    Step,
    listing,
    percent,
)

SECURE_CHANCE = 0.7
"""From this up, a prerequisite is no obstacle."""
STUCK_BELOW = 0.6
"""A struggling student is stuck when even the top of their interval is below this."""
STUCK_MISTAKES = 3
LONG_SITTING = 6
"""After this many tries in a row at a skill on which they are stuck, a student needs a change."""
UNFINISHED_FIRST = 2
"""Then comes a new skill, so that old business cannot keep a student from the course."""

_NEEDIEST_FIRST = [Level.STRUGGLING, Level.PRACTISING, Level.TOO_LITTLE_EVIDENCE]


class Standing:
    """Where one student stands now."""

    def __init__(self, course: Course, survey: Survey, pupil: Pupil) -> None:
        self._course, self._survey, self._pupil = course, survey, pupil
        self._progress, self._practice = pupil.progress, pupil.progress.skills
        self._latest_first = sorted(self._practice, key=lambda skill: -self._practice[skill].last)
        self._masteries: dict[str, Mastery] = {}

    def mastery(self, skill: str) -> Mastery:
        if (found := self._masteries.get(skill)) is None:
            found = self._masteries[skill] = self._pupil.mastery(skill, self._course)
        return found

    def alerts(self) -> list[Alert]:
        """The recent ones first. A problem that stands for its own skill gets one alert."""
        programming = list(self._progress.programming_alerts(self._survey.excused))
        named = {alert.name for alert in programming}
        stuck = (
            Alert(
                Signal.STUCK,
                skill,
                self._course.name(skill),
                self._evidence(skill),
                self._progress.is_recent(self._practice[skill].last),
                self._gap(skill),
            )
            for skill in filter(self._is_stuck, self._latest_first)
        )
        alerts = [*programming, *(alert for alert in stuck if alert.name not in named)]
        return sorted(alerts, key=lambda alert: not alert.recent)

    def steps(self, count: int) -> list[Step]:
        """Help where the student is stuck, then unfinished work, then new skills, then review."""
        tiring = list(filter(self._needs_a_break, self._latest_first))
        chosen: dict[str, Step] = {}
        for step in self._candidates():
            # A student who needs a change is not sent to another skill that they are stuck on.
            weary = tiring and step.move != Move.PREREQUISITE and self._is_stuck(step.skill)
            if step.skill not in tiring and not weary:
                chosen.setdefault(step.skill, step)
            if len(chosen) == count:
                break
        # Where every skill begun is such a one, the way out is back to the earliest.
        steps = list(chosen.values()) or [
            self._step(Move.PRACTISE, skill, self._evidence(skill))
            for skill in sorted(
                self._practice.keys() - {*tiring}, key=lambda s: (self._place(s), s)
            )
        ]
        if tiring:
            tries, name = self._practice[tiring[0]].sitting, self._course.name(tiring[0])
            if steps and steps[0].move != Move.PREREQUISITE:
                reason = f"{tries} tries in a row at {name} have not helped; come back to it later."
                steps[0] = replace(steps[0], move=Move.ALTERNATIVE, reason=reason)
            reason = "More of the same is not working. Another explanation may help."
            steps.insert(1, self._step(Move.EXPLAIN_AGAIN, tiring[0], reason))
        return steps[:count]

    def _candidates(self) -> Iterator[Step]:
        def need(skill: str) -> tuple[int, int]:
            return _NEEDIEST_FIRST.index(self.mastery(skill).level), self._place(skill)

        def urgency(skill: str) -> tuple[bool, bool, tuple[int, int]]:
            return not (self._is_stuck(skill) or self._mended(skill)), skill != current, need(skill)

        done = set(filter(self._is_done, self._practice))
        unfinished = [skill for skill in self._latest_first if skill not in done]
        # The last question may have had several skills, which must not take every place.
        latest = (s for s in unfinished if self._practice[s].last == self._progress.answers - 1)
        current = min(latest, key=need, default=None)
        unfinished.sort(key=urgency)
        for skill in unfinished[:UNFINISHED_FIRST]:
            yield from self._help_with(skill)

        def promise(skill: str) -> tuple[int, int, float, str]:
            return len(self._missing(skill)), self._place(skill), -self._chance(skill), skill

        untried = self._course.offered.keys() - self._practice.keys()
        new = sorted(untried - self._survey.syllabus.of_other_courses(self._practice), key=promise)
        yield from (self._start(skill, "next") for skill in new[:1])
        for skill in unfinished[UNFINISHED_FIRST:]:
            yield from self._help_with(skill)
        yield from (self._start(skill, "later") for skill in new[1:])
        # By evidence, since by chance alone a hard skill would take every turn.
        for skill in sorted(done, key=lambda s: (self._practice[s].right, self._chance(s), s)):
            reason = f"{self.mastery(skill).tally}; check that it has stuck."
            yield self._step(Move.REVIEW, skill, reason)

    def _help_with(self, skill: str) -> Iterator[Step]:
        name, guess = self._course.name, self._course.inferred
        if self._is_stuck(skill) and (gap := self._gap(skill)):
            reason = f"Stuck on {name(skill)}. {gap.reason}"
            yield self._step(Move.PREREQUISITE, gap.skill, reason, hypothesis=guess)
            if not self._needs_a_break(gap.skill):
                yield self._step(Move.PRACTISE, skill, f"Come back to this after {gap.name}.")
            return
        if mended := self._mended(skill):
            reason = f"{name(mended[0])} has gone well since the last try, so return to this."
            yield self._step(Move.RETURN, skill, reason, hypothesis=guess)
        else:
            yield self._step(Move.PRACTISE, skill, self._evidence(skill))

    def _mended(self, skill: str) -> list[str]:
        """The prerequisites that have become secure since the last try at a skill that is not."""
        return [
            other
            for other in self._course.needs.get(skill, ())
            if other in self._practice
            and self._practice[other].last > self._practice[skill].last
            and self._chance(other) >= SECURE_CHANCE > self._chance(skill)
        ]

    def _start(self, skill: str, when: str) -> Step:
        needs, missing = self._course.needs.get(skill, ()), self._missing(skill)
        names = listing([*map(self._course.name, missing or needs)])
        if missing:
            reason = f"Not started. It may go better after {names}."
        elif needs:
            reason = f"Not started, and it {self._builds_on} {names}, which should be no obstacle."
        elif skill in self._survey.syllabus.order:
            reason = f"Not started, and {when} in the order that others here take the course."
        else:
            reason = "Not started, and no other skill is known to come first."
        return self._step(
            Move.START, skill, reason, hypothesis=bool(needs) and self._course.inferred
        )

    def _evidence(self, skill: str) -> str:
        mastery = self.mastery(skill)
        if self._course.is_problem(skill):
            return f"Not solved in {mastery.answers} {'try' if mastery.answers == 1 else 'tries'}."
        if mastery.level == Level.TOO_LITTLE_EVIDENCE:
            return f"{mastery.tally}, which is too little to tell."
        aim = "solving a usual exercise" if mastery.exercises else "getting a usual question right"
        return f"{mastery.tally}, and the chance of {aim} is {percent(mastery.chance)}%."

    def _gap(self, skill: str) -> Gap | None:
        """The weakest prerequisite; and if the student is stuck on that too, its own weakest."""

        def suspicion(other: str) -> tuple[bool, bool, float]:
            return self._needs_a_break(other), other not in self._practice, self._chance(other)

        path = [skill]
        while self._is_stuck(path[-1]) and (weak := self._missing(path[-1])):
            path.append(min(weak, key=suspicion))
        if len(path) == 1:
            return None
        gap, name = path[-1], self._course.name
        if gap in self._practice:
            state = f"is not mastered yet ({self.mastery(gap).tally})"
        else:
            state = "has not been practised yet"
        through = f", through {name(path[1])}," if len(path) > 2 else ""
        reason = f"It {self._builds_on.replace(' on', through + ' on')} {name(gap)}, which {state}."
        return Gap(gap, name(gap), self._course.inferred, reason)

    def _missing(self, skill: str) -> list[str]:
        needs = self._course.needs.get(skill, ())
        return [s for s in needs if self._chance(s) < SECURE_CHANCE and not self._is_done(s)]

    def _needs_a_break(self, skill: str) -> bool:
        if not self._is_stuck(skill):
            return False
        practice = self._practice[skill]
        rested = self._progress.answers - practice.last > BREAK_ANSWERS
        is_long = practice.sitting >= LONG_SITTING and not practice.outcomes[-1]
        return is_long and not rested and not self._missing(skill)

    @property
    def _builds_on(self) -> str:
        return "may build on" if self._course.inferred else "builds on"

    def _is_done(self, skill: str) -> bool:
        """Mastered, or with no exercise left to solve."""
        mastery = self.mastery(skill)
        all_solved = mastery.exercises == mastery.solved >= self._survey.exercises[skill] > 0
        return all_solved or mastery.level == Level.MASTERED

    def _is_stuck(self, skill: str) -> bool:
        mastery = self.mastery(skill)
        is_low = mastery.level == Level.STRUGGLING and mastery.high < STUCK_BELOW
        # A weak student has a low chance on a hard skill before they have got any of it wrong.
        has_failed = mastery.exercises - mastery.solved if mastery.exercises else 2
        return is_low and has_failed > 0 and mastery.answers - mastery.right >= STUCK_MISTAKES

    def _place(self, skill: str) -> int:
        return self._survey.syllabus.order.get(skill, len(self._survey.syllabus.order))

    def _chance(self, skill: str) -> float:
        return self.mastery(skill).chance

    def _step(self, move: Move, skill: str, reason: str, *, hypothesis: bool = False) -> Step:
        return Step(move, skill, self._course.name(skill), self._chance(skill), reason, hypothesis)
