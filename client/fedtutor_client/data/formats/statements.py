"""Interprets one xAPI statement, whether it came from a file, a platform or a record store."""

import html
import re
from datetime import UTC, datetime
from typing import Any, NamedTuple
from urllib.parse import unquote

from fedtutor_client.data.parsing import ids
from fedtutor_client.data.parsing.limits import MAX_ID_LENGTH

UUID = re.compile("[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")
_LEARNER_LABEL = r"(?i)\b(user|learner|student|pupil|actor|uid)s?[_-]?(id|name)?[=/]"
_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}


class Answered(NamedTuple):
    """A marked answer. A text field is blank if the statement lacks it."""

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
    response: str
    stored: datetime | None
    """When the statement was stored. This orders answers that have the same `time`."""


class Unmarked(NamedTuple):
    """An answer without a mark, such as an essay."""

    id: str
    student: str
    stored: datetime | None


class Voiding(NamedTuple):
    """A statement that withdraws an earlier statement."""

    id: str
    """The id of the statement that is withdrawn."""


def interpret(statement: Any) -> Answered | Unmarked | Voiding | None:
    """Return one student's answer, a voiding, or None for any other statement.

    `statement` is parsed JSON. Raises ValueError if it is not xAPI.

    >>> interpret({"verb": {"id": "http://adlnet.gov/expapi/verbs/voided"}, "object": {"id": "a1"}})
    Voiding(id='a1')
    """
    try:
        verb = statement["verb"]["id"].rstrip("/").rpartition("/")[2]
        if verb == "voided":
            return Voiding(_id(statement["object"]["id"]))
        return _answer(statement, verb) if verb in ("answered", "evaluated") else None
    except UnicodeError:
        raise ValueError("not xAPI, since one of its ids has a broken character") from None
    except (KeyError, TypeError, AttributeError, IndexError, ArithmeticError, ValueError):
        wanted = "an actor, a verb id, an object id, numbers for scores and ISO 8601 for times"
        raise ValueError(f"not xAPI, which has {wanted}") from None


def _answer(statement: dict[str, Any], verb: str) -> Answered | Unmarked | None:
    actor, activity = statement["actor"], statement["object"]
    result, context = statement.get("result") or {}, statement.get("context") or {}
    success, score = result.get("success"), _score(result.get("score") or {})
    # Open edX sends a problem of several parts, and then each part with a reference to it.
    if verb == "evaluated" and context.get("statement") and score is None:
        return None
    student, stored = student_id_of_actor(actor), _time(statement.get("stored"))
    if not student or actor.get("objectType") == "Group":
        return None
    if success is None and score is None:
        return Unmarked(_id(statement.get("id")), student, stored)
    return Answered(
        id=_id(statement.get("id")),
        student=student,
        name=plain_text(actor.get("name")),
        problem=_problem(id_text(activity["id"]), student.partition("@")[0]),
        wording=_title(activity, "description") or _title(activity, "name"),
        assignment=_quiz(context.get("contextActivities") or {}),
        correct=_BOOLEANS[str(success).lower()] if score is None else score == 1,
        score=score,
        time=_time(statement.get("timestamp")) or stored,
        response=plain_text(result.get("response")),
        stored=stored,
    )


def plain_text(value: object) -> str:
    """Return a JSON value as one line of text that can be stored. Null becomes blank."""
    text = "" if value is None else str(value)
    return ids.normalise_id(re.sub(r"[\x00-\x1f\x7f\ud800-\udfff]+", " ", text))


def id_text(value: object) -> str:
    """Return an id as `plain_text` does.

    Raises ValueError if the id has an unpaired surrogate, since removing that would change the id.
    """
    str(value).encode()
    return plain_text(value)


def _id(value: object) -> str:
    """Return a statement's id. A UUID is lower-cased, since its letter case has no meaning."""
    text = id_text(value)
    return text.lower() if UUID.fullmatch(text) else text


def _time(text: str | None) -> datetime | None:
    moment = datetime.fromisoformat(text.upper()) if text else None
    return moment and moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)


def student_id_of_actor(actor: dict[str, Any]) -> str:
    """Return the student's id for an xAPI actor.

    An account's id includes its home page, since account names are unique only within that.
    """
    if account := actor.get("account"):
        home = re.sub(r"^\w+://", "", account.get("homePage", "")).rstrip("/")
        name = id_text(account["name"])
        return ids.normalise_student_id(id_text(f"{name}@{home}") if name and home else name)
    mailbox = (actor.get("mbox") or "").lower().removeprefix("mailto:")
    return ids.normalise_student_id(
        id_text(mailbox or actor.get("mbox_sha1sum") or actor.get("openid"))
    )


def _problem(activity: str, student: str) -> str:
    """Return the problem's id: the activity's URL, or a digest of it if it is private or too long.

    Some content players put the question's text, or the learner's id, into the URL.
    """
    end = unquote(activity.rpartition("/")[2])
    is_key = re.fullmatch(r"[\w-]*block-v\d:\S+", end)  # Open edX joins a key's parts with +.
    words = 0 if is_key else ids.count_words(re.sub("[_+]", " ", end))
    # Questions have numbers too, so a number is the learner's id only after a label like "user=".
    before = _LEARNER_LABEL if student.isdecimal() else "[/?&=#]"
    has_learner = len(student) > 3 and re.search(
        f"{before}{re.escape(student)}($|[/?&#])", activity
    )
    private = words > 4 or has_learner or re.search(ids.EMAIL, activity)
    return ids.hashed_text_id(activity) if private or len(activity) > MAX_ID_LENGTH else activity


def _title(activity: dict[str, Any], which: str) -> str:
    """Return the activity's `name` or `description` in its first language, without markup."""
    texts = (activity.get("definition") or {}).get(which) or {}
    return without_markup(next(iter(texts.values()), "") if isinstance(texts, dict) else texts)


def without_markup(value: object) -> str:
    text = re.sub(r"</?[a-zA-Z][^<>]*>", " ", plain_text(value))
    return " ".join(plain_text(html.unescape(text)).split())


def _quiz(related: dict[str, Any]) -> str:
    """Return the name of the quiz among a statement's context activities.

    Moodle lists the sitting before the quiz, as parents or in a grouping, so the first may be
    wrong.
    """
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
