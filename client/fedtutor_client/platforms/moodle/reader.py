"""Brings a school's answers and classes up to date with a Moodle, one pass at a time.

A pass first notes in the journal which sittings are due, and then reads those. So after an outage
or a restart it goes on where it was.
"""

import logging
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from fedtutor_client.answers.rosters import RosterStudent
from fedtutor_client.answers.rows import Sitting
from fedtutor_client.platforms.connection import PlatformFailed
from fedtutor_client.platforms.moodle.changes import SittingChangeFinder
from fedtutor_client.platforms.moodle.courses import (
    Learner,
    MoodleCourse,
    Quiz,
    courses,
    learners,
    no_learners_error,
)
from fedtutor_client.platforms.moodle.entries import (
    SittingResult,
    entries_for,
    problem_id,
    sitting_answers,
)
from fedtutor_client.platforms.moodle.progress import Progress, QuizProgress
from fedtutor_client.platforms.moodle.review import ReviewedQuestion, questions_in, review_of
from fedtutor_client.platforms.moodle.service import MissingCapability, MoodleRefused, Service
from fedtutor_client.platforms.registry import Moodle
from fedtutor_client.tutoring.school import School
from fedtutor_common.documents.phrases import count_of
from fedtutor_common.durations import DAY_SECONDS

MOODLE_POLL_SECONDS = 60.0
PASS_PAUSE_FACTOR = 4
"""The pause between passes is at least this many times as long as the rosters took to read, so a
large site is polled less often."""
SITTINGS_AT_ONCE = 50
ROUND_ROBIN_CHECKS_PER_PASS = 25
"""Each pass also checks this many of the (learner, quiz) pairs that Moodle does not list."""
VISIT_SECONDS = 120
"""Moodle notes a learner's visit to a course only about once a minute."""
LATE_SECONDS = DAY_SECONDS
"""A quiz is assumed to get new sittings for up to this long after it closes."""
MOST_PASSES_BETWEEN_TRIES = 256

Learners = Mapping[str, Learner]

log = logging.getLogger(__name__)


class _Unlisted(NamedTuple):
    """A quiz, and the learners whose sittings of it Moodle does not list."""

    course: MoodleCourse
    quiz: Quiz
    learners: Learners
    accounts: list[str]


class MoodleReader:
    def __init__(self, school: School, moodle: Moodle, stop: threading.Event) -> None:
        self._school, self._moodle, self._journal = school, moodle, school.store.journal
        self._service, self._source = Service(moodle, stop), moodle.address
        self._changes = SittingChangeFinder(self._service, self._source)
        self._progress = Progress.of(self._journal, moodle)
        self._stop, self._passes, self._failures = stop, 0, Counter[int]()

    def close(self) -> None:
        self._service.close()

    def read(self) -> float:
        """Make one pass. Returns the seconds until the next is due. Raises `PlatformFailed`."""
        try:
            return self._make_pass()
        except (LookupError, TypeError, AttributeError) as error:
            raise PlatformFailed(f"Its reply is not as Moodle's are ({error!r}).") from error

    def _make_pass(self) -> float:
        service, progress, began = self._service, self._progress, time.monotonic()
        service.check_functions()
        found, troubles, rosters = courses(service), list[str](), dict[int, Learners]()
        now = service.now
        for course in found:
            try:
                rosters[course.id] = learners(service, self._moodle, course)
            except (MissingCapability, MoodleRefused) as error:
                troubles.append(str(error))
        if not (troubles or any(rosters.values())):
            troubles.append(str(no_learners_error()))
        self._school.store.store_roster(self._source, _merge_rosters(rosters.values()))
        pause = max(MOODLE_POLL_SECONDS, PASS_PAUSE_FACTOR * (time.monotonic() - began))
        unlisted: list[_Unlisted] = []
        for course in (each for each in found if each.id in rosters):
            try:
                unlisted += self._read_course(course, rosters[course.id])
            except (MissingCapability, MoodleRefused) as error:
                troubles.append(f"{course.name}: {error}")
        try:
            self._check_round_robin(unlisted)
        except (MissingCapability, MoodleRefused) as error:
            troubles.append(str(error))
        sentences = troubles[:1]
        if len(troubles) > 1:
            sentences.append(f"{count_of(len(troubles) - 1, 'other course')} failed too.")
        if progress.languages and not self._school.course.language:
            setting = f'language = "{min(progress.languages)}"'
            sentences.append(f"To compare its programs, put `{setting}` under [read] in site.toml.")
        if (trouble := " ".join(sentences)) and trouble != progress.trouble:
            log.warning("Not all of %s can be read. %s", self._source, trouble)
        progress.read_until, progress.trouble = now, trouble
        self._passes += 1
        self._save()
        return pause

    def _read_course(self, course: MoodleCourse, enrolled: Learners) -> list[_Unlisted]:
        now, states = self._service.now, self._progress.quizzes
        if enrolled and not self._passes % MOST_PASSES_BETWEEN_TRIES:
            # If the token may not see sittings, Moodle's list is just empty. This request raises an
            # error instead.
            self._changes.of_learner(course.quizzes[0], next(iter(enrolled.values())).user, {})
        known = {quiz.id: self._sittings(quiz) for quiz in course.quizzes}
        listed_at = {
            q.id: states.setdefault(q.id, QuizProgress()).listed_at for q in course.quizzes
        }
        listings = self._changes.listed(course, known, listed_at)
        pseudonyms = set(map(self._pseudonym, enrolled))
        for quiz in course.quizzes:
            own = known[quiz.id]
            due = {
                s.id for s in own.values() if s.state == "not enrolled" and s.student in pseudonyms
            }
            if listing := listings.get(quiz.id):
                due |= listing.due
            self._store(
                SittingResult(_as_due(own.get(id) or Sitting(self._source, id, quiz.id)))
                for id in due
            )
            if listing:
                states[quiz.id].listed_at = now
        self._save()
        # For each grouping, the learners whose sittings Moodle lists.
        shown = defaultdict[int | None, set[str]](set)
        for quiz in course.quizzes:
            if self._read_due(course, quiz, enrolled):
                known[quiz.id] = self._sittings(quiz)
            present = listings[quiz.id].present if quiz.id in listings else ()
            shown[quiz.grouping].update(
                s.student for s in known[quiz.id].values() if s.id in present
            )
        unlisted = []
        for quiz in course.quizzes:
            listing = listings.get(quiz.id)
            left_out = set[str]()
            if listing is None or quiz.grouping is not None:
                left_out = enrolled.keys() - (shown[quiz.grouping] if listing else set())
                unlisted.append(_Unlisted(course, quiz, enrolled, sorted(left_out)))
            missing = [
                s for s in known[quiz.id].values() if listing and s.id not in listing.present
            ]
            self._store(
                SittingResult(s._replace(state="deleted"))
                for s in missing
                if _has_unknown_student(s)
            )
            gone = {s.student for s in missing if s.state in ("read", "unfinished", "unreadable")}
            if quiz.grouping is not None:
                gone &= shown[quiz.grouping]
            asked = gone - {""} | self._recent_visitors(quiz, enrolled, left_out, now)
            self._check_learners(course, quiz, enrolled, asked, left_out)
            is_first, states[quiz.id].asked_at = not states[quiz.id].asked_at, now
            if is_first and left_out:
                self._save()
        return unlisted

    def _recent_visitors(
        self, quiz: Quiz, enrolled: Learners, among: set[str], now: int
    ) -> set[str]:
        """Return the learners in `among` who may have sat the quiz since they were last checked."""
        since = self._progress.quizzes[quiz.id].asked_at
        if not since:
            return among
        if quiz.opens > now or 0 < quiz.closes < since - LATE_SECONDS:
            return set()
        return {each for each in among if enrolled[each].last_visit > since - VISIT_SECONDS}

    def _check_round_robin(self, unlisted: Sequence[_Unlisted]) -> None:
        """Check the next few (learner, quiz) pairs that Moodle does not list.

        There is no other way to notice that a teacher has changed one of their sittings.
        """
        # Alternate between quizzes, because checking one sitting is enough to detect a quiz's
        # regrade.
        pairs = sorted((n, k) for k, each in enumerate(unlisted) for n in range(len(each.accounts)))
        for _ in range(min(ROUND_ROBIN_CHECKS_PER_PASS, len(pairs))):
            place, which = pairs[self._progress.turn % len(pairs)]
            course, quiz, enrolled, accounts = unlisted[which]
            self._progress.turn += 1
            self._check_learners(course, quiz, enrolled, [accounts[place]], accounts)

    def _check_learners(
        self,
        course: MoodleCourse,
        quiz: Quiz,
        enrolled: Learners,
        accounts: Collection[str],
        left_out: Collection[str],
    ) -> None:
        """Ask Moodle for the sittings of each of `accounts`, and read those that have changed.

        If a finished sitting has changed, the quiz may have been regraded. Every learner in
        `left_out` who has sat it is then checked too.
        """
        if not (accounts := set(accounts) - self._journal.erased(accounts)):
            return
        known, by_student = self._sittings(quiz), defaultdict[str, dict[int, Sitting]](dict)
        for sitting in known.values():
            by_student[sitting.student][sitting.id] = sitting
        waiting, others = sorted(accounts), (by_student.keys() & left_out) - accounts
        while waiting:
            account = waiting.pop()
            user, theirs = int(account.partition("@")[0]), by_student[account]
            changed = self._changes.of_learner(quiz, user, theirs)
            changed = [s for s in changed if s.id in theirs or s.id not in known]
            self._store(
                SittingResult(s._replace(unmarked=0), [])
                if s.state == "deleted"
                else SittingResult(s)
                for s in changed
            )
            if any(
                s.state == "due" and s.id in theirs and theirs[s.id].state == "read"
                for s in changed
            ):
                waiting, others = waiting + sorted(others), set()
        self._read_due(course, quiz, enrolled, retry=False)

    def _read_due(
        self, course: MoodleCourse, quiz: Quiz, enrolled: Learners, *, retry: bool = True
    ) -> bool:
        """Read the quiz's sittings that are due, and return whether there were any.

        A sitting that keeps failing is retried with exponential backoff.
        """
        due = self._journal.sittings(self._source, quiz.id, "due")
        for sitting in self._journal.sittings(self._source, quiz.id, "unreadable") if retry else ():
            between = min(2 ** self._failures[sitting.id] // 2 or 1, MOST_PASSES_BETWEEN_TRIES)
            due += [sitting] * (not self._passes % between)
        for start in range(0, len(due), SITTINGS_AT_ONCE):
            read: list[SittingResult] = []
            try:
                for sitting in due[start : start + SITTINGS_AT_ONCE]:
                    self._read_one(course, quiz, enrolled, sitting, read)
            finally:
                self._store(read)
        return bool(due)

    def _read_one(
        self,
        course: MoodleCourse,
        quiz: Quiz,
        enrolled: Learners,
        sitting: Sitting,
        read: list[SittingResult],
    ) -> None:
        """Read one sitting, and append the result to `read`.

        A sitting that Moodle fails to show is marked unreadable, so that it does not block others.
        """
        try:
            read.append(self._read_review(course, quiz, enrolled, sitting))
        except (PlatformFailed, ValueError, LookupError) as error:
            if isinstance(error, MissingCapability) or self._stop.is_set():
                raise
            read.append(SittingResult(sitting._replace(state="unreadable")))
            self._failures[sitting.id] += 1
            if self._failures[sitting.id] == 1:
                cause = error if isinstance(error, PlatformFailed) else type(error).__name__
                log.warning("Cannot read attempt %d of %s: %s", sitting.id, self._source, cause)
                if type(error) is PlatformFailed:  # The whole of Moodle may be down.
                    raise

    def _read_review(
        self, course: MoodleCourse, quiz: Quiz, enrolled: Learners, sitting: Sitting
    ) -> SittingResult:
        review = review_of(self._service, sitting.id)
        facts = review["attempt"]
        account = self._moodle.account(facts["userid"])
        if facts.get("preview"):
            return SittingResult(sitting._replace(state="left out"))
        if account not in enrolled and account != sitting.student:
            # This user is on no roster, so they may be a student whom the school has erased.
            return SittingResult(
                sitting._replace(state="not enrolled", student=self._pseudonym(account))
            )
        sitting = sitting._replace(student=account, modified=facts["timemodified"])
        if facts["state"] != "finished":
            return SittingResult(sitting._replace(state="unfinished", unmarked=0), [])
        found = questions_in(review)
        languages = (each.programs.language for each in found if each.programs)
        self._progress.languages.update(filter(None, languages))
        named = self._name_quiz(course, quiz, found)
        return sitting_answers(sitting, named.name, named.topic, facts["timefinish"], found)

    def _name_quiz(
        self, course: MoodleCourse, quiz: Quiz, found: Sequence[ReviewedQuestion]
    ) -> QuizProgress:
        """Return the quiz's progress, first setting its name and topic if they are not set.

        Quizzes with the same name are one topic if they share a question, as in parallel classes.
        """
        own, known = self._progress.quizzes[quiz.id], self._school.course
        if not own.name:
            numbers = (known.problem_numbers.get(problem_id(quiz.name, each)) for each in found)
            shared = next((known.problems[n].assignment for n in numbers if n), None)
            is_taken = any(each.name == quiz.name for each in self._progress.quizzes.values())
            own.name = quiz.name or f"Quiz {quiz.id}"
            own.topic = shared or (f"{own.name} ({course.name})" if is_taken else own.name)
            self._save()
        return own

    def _sittings(self, quiz: Quiz) -> dict[int, Sitting]:
        return {each.id: each for each in self._journal.sittings(self._source, quiz.id)}

    def _pseudonym(self, account: str) -> str:
        return self._journal.pseudonym(account, "not enrolled")

    def _store(self, read: Iterable[SittingResult]) -> None:
        if listed := list(read):
            self._school.store.write(partial(entries_for, listed))

    def _save(self) -> None:
        self._journal.save_cursor(self._source, self._progress.model_dump_json())


def _as_due(sitting: Sitting) -> Sitting:
    student = "" if sitting.state == "not enrolled" else sitting.student
    return sitting._replace(state="due", student=student)


def _has_unknown_student(sitting: Sitting) -> bool:
    """Whether Moodle failed to show the sitting before its student was known."""
    return sitting.state == "unreadable" and not sitting.student


def _merge_rosters(rosters: Iterable[Learners]) -> dict[str, RosterStudent]:
    everyone: dict[str, RosterStudent] = {}
    for roster in rosters:
        for account, (_, listed, _) in roster.items():
            earlier = everyone.get(account, RosterStudent()).classes
            everyone[account] = listed._replace(classes=[*earlier, *listed.classes])
    return everyone
