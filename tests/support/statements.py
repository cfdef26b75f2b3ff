"""Made-up xAPI statements, in the shape that Moodle's log store plug-in sends."""

import base64
import uuid
from datetime import UTC, datetime, timedelta

HOME = "https://lms.example"
START = datetime(2025, 3, 14, 9, tzinfo=UTC)


def id_of(number):
    return str(uuid.UUID(int=number, version=4))


def _about(number, user, verb, activity, home=HOME):
    moment = START + timedelta(minutes=number)
    return {
        "id": id_of(number),
        "actor": {"name": f"Pupil {user}", "account": {"homePage": home, "name": str(user)}},
        "verb": {"id": f"http://adlnet.gov/expapi/verbs/{verb}"},
        "object": activity,
        "timestamp": moment.isoformat(),
        "stored": (moment + timedelta(seconds=2)).isoformat(),
    }


def answered(number, user, question=1, score=1.0, home=HOME):
    """It is given `number` minutes after `START`."""
    activity = {
        "id": f"{HOME}/question/question.php?cmid=3&id={question}",
        "definition": {"name": {"en": f"<p>What is {question} + {question}?</p>"}},
    }
    kind = {"type": "http://adlnet.gov/expapi/activities/assessment", "name": {"en": "Sums"}}
    quiz = {"id": f"{HOME}/mod/quiz/view.php?id=3", "definition": kind}
    return _about(number, user, "answered", activity, home) | {
        "result": {"success": score == 1, "score": {"scaled": score}},
        "context": {"contextActivities": {"grouping": [quiz]}},
    }


def viewed(number, user):
    return _about(number, user, "experienced", {"id": f"{HOME}/course/view.php?id=2"})


def voiding(number, voided):
    return _about(number, "teacher", "voided", {"objectType": "StatementRef", "id": id_of(voided)})


def lesson(first, last):
    """Mostly answers, of five students. Every tenth statement is no answer."""
    return [
        answered(n, n % 5, n % 7, n % 3 / 2) if n % 10 else viewed(n, 1) for n in range(first, last)
    ]


def basic(headers):
    """As a platform sends the token in these bearer `headers`."""
    token = headers["Authorization"].split()[1]
    credentials = base64.b64encode(f"moodle:{token}".encode()).decode()
    return {"Authorization": f"Basic {credentials}", "X-Experience-API-Version": "1.0.0"}
