"""Tries a token before it is stored, so that whatever it lacks is named at once."""

import threading
from contextlib import closing, suppress
from itertools import islice

from fedtutor_client.platforms.moodle.changes import SittingChangeFinder
from fedtutor_client.platforms.moodle.courses import courses, learners, no_learners_error
from fedtutor_client.platforms.moodle.review import questions_in, review_of
from fedtutor_client.platforms.moodle.service import MoodleRefused, Service
from fedtutor_client.platforms.registry import Moodle
from fedtutor_common.documents.phrases import count_of

MOST_COURSES = 3
MOST_QUIZZES = 5
MOST_LEARNERS = 3


def check_moodle_token(moodle: Moodle) -> str:
    """Test the token, and return text that says how many quizzes and courses it can see.

    Only a few courses, quizzes and learners are tested. Raises `PlatformFailed`.
    """
    with closing(Service(moodle, threading.Event())) as service:
        service.check_functions()
        found, changes = courses(service), SittingChangeFinder(service, moodle.address)
        rosters = ((course, learners(service, moodle, course)) for course in reversed(found))
        tried = list(islice((pair for pair in rosters if pair[1]), MOST_COURSES))
        if not tried:
            raise no_learners_error()
        for course, enrolled in tried:
            users = [each.user for each in enrolled.values()][:MOST_LEARNERS]
            # A quiz with separate groups needs one more capability, so those come first.
            for quiz in sorted(course.quizzes, key=lambda q: q.grouping is None)[:MOST_QUIZZES]:
                due = (sitting for user in users for sitting in changes.of_learner(quiz, user, {}))
                if sitting := next(due, None):
                    with suppress(MoodleRefused, LookupError, ValueError):
                        questions_in(review_of(service, sitting.id))
    quizzes = sum(len(course.quizzes) for course in found)
    return (
        f"{quizzes:,} {'quiz' if quizzes == 1 else 'quizzes'} in {count_of(len(found), 'course')}"
    )
