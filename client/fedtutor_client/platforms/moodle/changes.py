"""Finds the sittings that may have changed, with as few requests as Moodle allows.

One request lists a course's changed sittings. Moodle leaves two kinds out of that list: sittings of
learners in no group, where a quiz uses separate groups, and on PostgreSQL all sittings of a quiz
with random questions. Finding those takes a request for each learner.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fedtutor_client.answers.rows import Sitting
from fedtutor_client.platforms.moodle.courses import MoodleCourse, Quiz
from fedtutor_client.platforms.moodle.service import MissingCapability, MoodleRefused, Service
from fedtutor_common.durations import DAY_SECONDS

QUIZZES_AT_ONCE = 200
LONGEST_SAVE_SECONDS = 600
"""Moodle dates a sitting from when the request that saved it began, but lists it only once that
request has ended. This is the longest such delay that is allowed for."""
CLOCK_MARGIN_SECONDS = 2
"""A margin on `since`. Moodle's times are whole seconds, and its list excludes `since` itself."""
LIST_AGAIN_SECONDS = DAY_SECONDS
"""A quiz that Moodle fails to list is not tried again for this long."""

SittingsById = Mapping[int, Sitting]
"""A quiz's sittings, by id."""


class ListedSittings(NamedTuple):
    """The ids of all of a quiz's sittings that Moodle lists, and of those that need reading."""

    present: set[int]
    due: set[int]


class SittingChangeFinder:
    def __init__(self, service: Service, source: str) -> None:
        self._service, self._source = service, source
        self._failed_at: dict[int, int] = {}

    def listed(
        self, course: MoodleCourse, known: Mapping[int, SittingsById], listed_at: Mapping[int, int]
    ) -> dict[int, ListedSittings]:
        """Return the sittings of each of the course's quizzes that Moodle can list, by quiz id.

        Args:
            course: The course to check.
            known: For each quiz id, the sittings in the journal.
            listed_at: For each quiz id, when it was last listed, as a Unix time on Moodle's clock.
        """
        recent = self._service.now - LIST_AGAIN_SECONDS
        quizzes = [quiz for quiz in course.quizzes if self._failed_at.get(quiz.id, 0) <= recent]
        present = self._changed(course, dict.fromkeys(quizzes, 0))
        early = {q: max(listed_at[q.id] - LONGEST_SAVE_SECONDS, 0) for q in present if known[q.id]}
        changed, found, doubtful = self._changed(course, early), {}, {}
        for quiz, ids in present.items():
            own = known[quiz.id]
            due = {id for id in ids if id not in own or own[id].state == "deleted"}
            for sitting in (own[id] for id in changed.get(quiz, set()) & own.keys()):
                if sitting.state == "read" and sitting.modified > early[quiz]:
                    doubtful[quiz] = max(listed_at[quiz.id] - CLOCK_MARGIN_SECONDS, 0)
                elif sitting.state in ("read", "unfinished"):
                    due.add(sitting.id)
            found[quiz.id] = ListedSittings(ids, due)
        # A recently modified sitting is in `changed` even if nothing has happened since it was
        # read, so ask again with a smaller margin.
        for quiz, ids in self._changed(course, doubtful).items():
            own = known[quiz.id]
            found[quiz.id].due.update(id for id in ids & own.keys() if own[id].state == "read")
        return found

    def of_learner(self, quiz: Quiz, user: int, theirs: SittingsById) -> list[Sitting]:
        """Return one learner's sittings of a quiz that now need reading, or that were deleted.

        Args:
            quiz: The quiz to check.
            user: Moodle's id for the learner.
            theirs: The learner's sittings of this quiz that are in the journal.
        """
        function = self._service.sittings_function
        try:
            sittings = self._service.call(function, quizid=quiz.id, userid=user, status="all")
        except MoodleRefused as refusal:
            if refusal.code == "nopermissions":
                raise MissingCapability("mod/quiz:viewreports") from None
            if refusal.code == "usernotconfirmed":
                return []
            if refusal.code != "userdeleted":
                raise
            sittings = {"attempts": []}
        modified = {each["id"]: each["timemodified"] for each in sittings["attempts"]}
        changed = [
            theirs.get(id, Sitting(self._source, id, quiz.id))._replace(state="due")
            for id, moment in modified.items()
            if id not in theirs or theirs[id].modified != moment
        ]
        gone = (s for s in theirs.values() if s.id not in modified and s.state != "deleted")
        return changed + [sitting._replace(state="deleted") for sitting in gone]

    def _changed(self, course: MoodleCourse, since: Mapping[Quiz, int]) -> dict[Quiz, set[int]]:
        found, quizzes = dict[Quiz, set[int]](), list(since)
        for start in range(0, len(quizzes), QUIZZES_AT_ONCE):
            some = quizzes[start : start + QUIZZES_AT_ONCE]
            found |= self._ask(course, some, since)
        return found

    def _ask(
        self, course: MoodleCourse, quizzes: Sequence[Quiz], since: Mapping[Quiz, int]
    ) -> dict[Quiz, set[int]]:
        """Return the ids of each quiz's sittings that have changed since its time in `since`.

        One quiz that Moodle cannot list fails the whole request, which is then split in two.
        """
        modules = [{"contextlevel": "module", "id": q.module, "since": since[q]} for q in quizzes]
        try:
            reply = self._service.call(
                "core_course_check_updates",
                courseid=course.id,
                tocheck=modules,
                # Sittings are always returned. The filter skips other, costly checks.
                filter=["configuration"],
            )
        except MoodleRefused:
            if len(quizzes) == 1:
                self._failed_at[quizzes[0].id] = self._service.now
                return {}
            halves = quizzes[: len(quizzes) // 2], quizzes[len(quizzes) // 2 :]
            return self._ask(course, halves[0], since) | self._ask(course, halves[1], since)
        ids = {
            module["id"]: set(update.get("itemids", ()))
            for module in reply["instances"]
            for update in module["updates"]
            if update["name"] == "userattempts"
        }
        hidden = {warning.get("itemid") for warning in reply.get("warnings", ())}
        return {quiz: ids.get(quiz.module, set()) for quiz in quizzes if quiz.module not in hidden}
