"""What one xAPI statement means, wherever it came from."""

import html
import re
from datetime import UTC, datetime
from typing import Any, NamedTuple
from urllib.parse import unquote

from fedtutor_client.data.parsing import ids
from fedtutor_client.data.parsing.limits import MAX_ID_LENGTH

UUID = re.compile("[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")
_TRUTH = {"true": True, "1": True, "false": False, "0": False}


class Answered(NamedTuple):
    """A text that the statement lacks is blank."""

    id: str
    student: str
    name: str
    problem: str
    wording: str
    assignment: str
    correct: bool
    score: float | None
    """From 0 to 1."""
    time: datetime | None
    stored: datetime | None
    """Orders answers that have one time."""


class Voiding(NamedTuple):
    id: str
    """Of the statement that is taken back."""


def interpret(statement: Any) -> Answered | Voiding | None:
    """One student's marked answer, a voiding, or None for any other statement.

    `statement` is parsed JSON. Raises ValueError if it is not xAPI.

    >>> interpret({"verb": {"id": "http://adlnet.gov/expapi/verbs/voided"}, "object": {"id": "a1"}})
    Voiding(id='a1')
    """
    try:
        verb = statement["verb"]["id"].rstrip("/").rpartition("/")[2]
        if verb == "voided":
            return Voiding(_id(statement["object"]["id"]))
        return _answer(statement, verb) if verb in ("answered", "evaluated") else None
    except (KeyError, TypeError, AttributeError, IndexError, ArithmeticError, ValueError):
        wanted = "an actor, a verb id, an object id, numbers for scores and ISO 8601 for times"
        raise ValueError(f"not xAPI, which has {wanted}") from None


def _answer(statement: dict[str, Any], verb: str) -> Answered | None:
    actor, activity = statement["actor"], statement["object"]
    result, context = statement.get("result") or {}, statement.get("context") or {}
    success, score = result.get("success"), _score(result.get("score") or {})
    if verb == "evaluated":
        # Open edX sends a problem of several parts, and then each part with a reference to it.
        # The problem's score covers all of them, but its success is only the first part's.
        success = success if score is None else None
        if context.get("statement") and score is None:
            return None
    student, stored = student_of(actor), _time(statement.get("stored"))
    if not student or actor.get("objectType") == "Group" or (success is None and score is None):
        return None
    return Answered(
        id=_id(statement.get("id")),
        student=student,
        name=plain_text(actor.get("name")),
        problem=_problem(plain_text(activity["id"]), student.partition("@")[0]),
        wording=_title(activity, "description") or _title(activity, "name"),
        assignment=_quiz(context.get("contextActivities") or {}),
        correct=score == 1 if success is None else _TRUTH[str(success).lower()],
        score=score,
        time=_time(statement.get("timestamp")) or stored,
        stored=stored,
    )


def plain_text(value: object) -> str:
    """A JSON value as one line that can be stored. Null is blank."""
    text = re.sub(r"[\x00-\x1f\x7f]+", " ", "" if value is None else str(value))
    return ids.as_read(text.encode(errors="replace").decode())


def _id(value: object) -> str:
    """Letter case does not make another UUID."""
    text = plain_text(value)
    return text.lower() if UUID.fullmatch(text) else text


def _time(text: str | None) -> datetime | None:
    moment = datetime.fromisoformat(text.upper()) if text else None
    return moment and moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)


def student_of(actor: dict[str, Any]) -> str:
    """The student's id. An account's name is unique only at its home page."""
    if account := actor.get("account"):
        home = re.sub(r"^\w+://", "", account.get("homePage", "")).rstrip("/")
        name = plain_text(account["name"])
        return ids.student(plain_text(f"{name}@{home}") if name and home else name)
    mailbox = (actor.get("mbox") or "").lower().removeprefix("mailto:")
    return ids.student(plain_text(mailbox or actor.get("mbox_sha1sum") or actor.get("openid")))


def _problem(activity: str, student: str) -> str:
    """Some players put the question's text, or the learner, into the activity's address."""
    words = ids.words_in(re.sub("[_+]", " ", unquote(activity.rpartition("/")[2])))
    has_learner = len(student) > 3 and student in re.split("[/?&=#]", activity)
    private = words > 4 or has_learner or re.search(ids.EMAIL, activity)
    return ids.digest(activity) if private or len(activity) > MAX_ID_LENGTH else activity


def _title(activity: dict[str, Any], which: str) -> str:
    """In the first of its languages, without markup."""
    texts = (activity.get("definition") or {}).get(which) or {}
    text = plain_text(next(iter(texts.values()), "") if isinstance(texts, dict) else texts)
    return " ".join(html.unescape(re.sub(r"</?[a-zA-Z][^<>]*>", " ", text)).split())


def _quiz(related: dict[str, Any]) -> str:
    """Moodle lists the sitting before the quiz, as parents or in a grouping."""
    lists = [related.get(kind) or [] for kind in ("parent", "grouping")]
    parents, groups = ([one] if isinstance(one, dict) else one for one in lists)
    tests = [one for one in parents + groups if _kind(one) == "assessment"]
    found = tests or [one for one in parents if _kind(one) != "attempt"]
    return (
        (_title(found[0], "name") or plain_text(found[0].get("id")))[:MAX_ID_LENGTH]
        if found
        else ""
    )


def _kind(activity: dict[str, Any]) -> str:
    return str((activity.get("definition") or {}).get("type")).rpartition("/")[2]


def _score(score: dict[str, Any]) -> float | None:
    given = {name: float(value) for name, value in score.items() if value not in (None, "")}
    least = given.get("min", 0)
    span = given.get("max", least) - least
    share = (given["raw"] - least) / span if span > 0 and "raw" in given else None
    share = given.get("scaled", share) if span > 0 or "max" not in given else None
    return None if share is None or share != share else min(max(share, 0), 1)
