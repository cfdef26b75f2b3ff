"""Why a student is stuck, and what they should practise next.

The advice is a function of the student's history alone, so it needs no memory of earlier advice.
"""

from collections.abc import Iterator
from dataclasses import replace

from fedtutor_client.tutoring.course import Course
from fedtutor_client.tutoring.progress import BREAK_ANSWERS, Practice, Progress
from fedtutor_client.tutoring.types import Alert, Gap, Level, Mastery, Move, Signal, Step

SECURE_CHANCE = 0.7
"""Below this, a mastered prerequisite is worth checking. From it up, an untried one is not."""
FIRM = 5
"""Three in a row can be luck. A prerequisite gets this many right answers before moving on."""
LONG_SITTING = 6
"""After this many tries in a row at a skill on which they are stuck, a student needs a change."""

_SUSPICION = [
    Level.STRUGGLING,
    Level.PRACTISING,
    Level.TOO_LITTLE_EVIDENCE,
    Level.NOT_STARTED,
    Level.MASTERED,
]


class Standing:
    """Where one student stands now."""

    def __init__(self, course: Course, progress: Progress, chances: dict[str, float]) -> None:
        self._course, self._progress, self._chances = course, progress, chances
        self._practice = progress.skills
        latest_first = sorted(self._practice, key=lambda skill: -self._practice[skill].last)
        self._levels = {s: self._practice[s].level(chances[s]) for s in latest_first}

    def mastery(self, skill: str) -> Mastery:
        practice = self._practice.get(skill)
        answers, right = (len(practice.outcomes), practice.right) if practice else (0, 0)
        name = self._course.name(skill)
        return Mastery(skill, name, self._chances[skill], self._level(skill), answers, right)

    def alerts(self) -> list[Alert]:
        """The recent ones first. A problem that stands for its own skill gets one alert."""
        programming = list(self._progress.programming_alerts())
        named = {alert.name for alert in programming}
        stuck = (
            Alert(
                Signal.STUCK,
                skill,
                self._course.name(skill),
                _struggle(self._practice[skill]),
                self._progress.is_recent(self._practice[skill].last),
                self._gap(skill),
            )
            for skill in self._at(Level.STRUGGLING)
        )
        alerts = [*programming, *(alert for alert in stuck if alert.name not in named)]
        return sorted(alerts, key=lambda alert: not alert.recent)

    def steps(self, count: int) -> list[Step]:
        """Help where the student is stuck, then unfinished work, then new skills, then review."""
        tiring = list(filter(self._needs_a_break, self._levels))
        chosen: dict[str, Step] = {}
        for step in self._candidates():
            # A student who needs a change is not sent to another skill that they are stuck on.
            weary = tiring and step.move != Move.PREREQUISITE and self._is_stuck(step.skill)
            if step.skill not in tiring and not weary:
                chosen.setdefault(step.skill, step)
            if len(chosen) == count:
                break
        steps = list(chosen.values())
        if tiring:
            tries, name = self._practice[tiring[0]].sitting, self._course.name(tiring[0])
            if steps and steps[0].move != Move.PREREQUISITE:
                reason = f"{tries} tries in a row at {name} have not helped; come back to it later."
                steps[0] = replace(steps[0], move=Move.ALTERNATIVE, reason=reason)
            reason = "More of the same is not working. Try another resource, or a teacher's help."
            steps.insert(1, self._step(Move.EXPLAIN_AGAIN, tiring[0], reason))
        return steps[:count]

    def _candidates(self) -> Iterator[Step]:
        unfinished = self._at(Level.STRUGGLING, Level.PRACTISING, Level.TOO_LITTLE_EVIDENCE)
        for skill in sorted(unfinished, key=lambda skill: not self._is_stuck(skill)):
            yield from self._help_with(skill)

        def promise(skill: str) -> tuple[int, bool, float]:
            return (
                len(self._missing(skill)),
                skill not in self._course.taught,
                -self._chances[skill],
            )

        for skill in sorted(
            self._course.offered.keys() - self._levels, key=lambda s: (promise(s), s)
        ):
            for other in self._course.needs.get(skill, ()):
                if self._on_thin_evidence(other):
                    yield self._review(other, f"confirm it before {self._course.name(skill)}")
            yield self._start(skill)
        # By evidence, since by chance alone a hard skill would take every turn.
        mastered = self._at(Level.MASTERED)
        for skill in sorted(mastered, key=lambda s: (self._practice[s].right, self._chances[s])):
            yield self._review(skill, "check that it has stuck")

    def _review(self, skill: str, purpose: str) -> Step:
        return self._step(
            Move.REVIEW, skill, f"Mastered with {_tally(self._practice[skill])}; {purpose}."
        )

    def _on_thin_evidence(self, skill: str) -> bool:
        practice = self._practice.get(skill)
        return bool(practice and practice.mastered and practice.goal > 1 and practice.right < FIRM)

    def _help_with(self, skill: str) -> Iterator[Step]:
        practice, name, guess = self._practice[skill], self._course.name, self._course.inferred
        stuck = self._is_stuck(skill)
        if stuck and (gap := self._gap(skill)):
            reason = f"Stuck on {name(skill)}. {gap.reason}"
            yield self._step(Move.PREREQUISITE, gap.skill, reason, hypothesis=guess)
            if not self._needs_a_break(gap.skill):
                yield self._step(Move.PRACTISE, skill, f"Come back to this after {gap.name}.")
            return
        mended = [
            other
            for other in self._course.needs.get(skill, ())
            if self._level(other) == Level.MASTERED and self._practice[other].last > practice.last
        ]
        if mended and practice.mistakes > 1:
            reason = f"{name(mended[0])} has gone well since the last try, so return to this."
            yield self._step(Move.RETURN, skill, reason, hypothesis=guess)
        elif stuck:
            yield self._step(Move.PRACTISE, skill, f"{_struggle(practice)} No earlier gap shows.")
        else:
            to_go = practice.goal - practice.streak
            aim = f"{to_go} more in a row will master it" if practice.streak else _aim(practice)
            yield self._step(Move.PRACTISE, skill, f"{_tally(practice)} so far; {aim}.")

    def _start(self, skill: str) -> Step:
        needs, missing = self._course.needs.get(skill, ()), self._missing(skill)
        *others, last = [*map(self._course.name, missing or needs)] or [""]
        names = f"{', '.join(others)} and {last}" if others else last
        if missing:
            reason = f"Not started. It may go better after {names}."
        elif needs:
            reason = f"Not started, and it {self._builds_on} {names}, which should be no obstacle."
        else:
            reason = "Not started, and no other skill is known to come first."
        return self._step(
            Move.START, skill, reason, hypothesis=bool(needs) and self._course.inferred
        )

    def _gap(self, skill: str) -> Gap | None:
        """The weakest prerequisite; and if the student is stuck on that too, its own weakest."""

        def suspicion(other: str) -> tuple[bool, int, float]:
            rank = _SUSPICION.index(self._level(other))
            return self._needs_a_break(other), rank, self._chances[other]

        path = [skill]
        while self._is_stuck(path[-1]) and (weak := self._suspects(path[-1])):
            path.append(min(weak, key=suspicion))
        if len(path) == 1:
            return None
        gap, name = path[-1], self._course.name
        if gap not in self._practice:
            state = "has not been practised yet"
        elif self._levels[gap] == Level.MASTERED:
            state = "was mastered but looks shaky"
        else:
            state = f"is not mastered yet ({_tally(self._practice[gap])})"
        through = f", through {name(path[1])}," if len(path) > 2 else ""
        reason = f"It {self._builds_on.replace(' on', through + ' on')} {name(gap)}, which {state}."
        return Gap(gap, name(gap), self._course.inferred, reason)

    def _suspects(self, skill: str) -> list[str]:
        """A shaky prerequisite is checked once in a struggle, so the advice cannot circle."""
        shaky = [
            other
            for other in self._course.needs.get(skill, ())
            if self._level(other) == Level.MASTERED
            and self._chances[other] < SECURE_CHANCE
            and self._practice[other].last < self._practice[skill].began
            and self._practice[other].goal > 1
        ]
        return self._missing(skill) + shaky

    def _missing(self, skill: str) -> list[str]:
        return [
            other
            for other in self._course.needs.get(skill, ())
            if self._level(other) != Level.MASTERED
            and (other in self._practice or self._chances[other] < SECURE_CHANCE)
        ]

    def _needs_a_break(self, skill: str) -> bool:
        if not self._is_stuck(skill):
            return False
        practice = self._practice[skill]
        rested = self._progress.answers - practice.last > BREAK_ANSWERS
        return practice.sitting >= LONG_SITTING and not rested and not self._suspects(skill)

    @property
    def _builds_on(self) -> str:
        return "may build on" if self._course.inferred else "builds on"

    def _is_stuck(self, skill: str) -> bool:
        return self._level(skill) == Level.STRUGGLING

    def _at(self, *levels: Level) -> list[str]:
        return [skill for skill, level in self._levels.items() if level in levels]

    def _level(self, skill: str) -> Level:
        return self._levels.get(skill, Level.NOT_STARTED)

    def _step(self, move: Move, skill: str, reason: str, *, hypothesis: bool = False) -> Step:
        return Step(move, skill, self._course.name(skill), self._chances[skill], reason, hypothesis)


def _tally(practice: Practice) -> str:
    return f"{practice.right} of {len(practice.outcomes)} right"


def _aim(practice: Practice) -> str:
    return "not solved yet" if practice.goal == 1 else f"the aim is {practice.goal} in a row"


def _struggle(practice: Practice) -> str:
    if practice.goal == 1:
        return f"{practice.tries} tries without solving it."
    if practice.mistakes == practice.tries:
        return f"The last {practice.tries} answers were all wrong."
    return (
        f"{practice.mistakes} of the last {practice.tries} answers were wrong, "
        f"without {practice.goal} right in a row."
    )
