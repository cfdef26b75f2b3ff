"""xAPI statements: a list, a record store's reply, or one to a line."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

from fedtutor_client.data.formats import plain
from fedtutor_client.data.formats.assembly import Draft
from fedtutor_client.data.options import ReadOptions
from fedtutor_client.data.parsing import ids
from fedtutor_client.data.parsing.cells import MAX_ID_LENGTH
from fedtutor_client.data.parsing.sheets import in_memory
from fedtutor_client.data.parsing.sources import File, require_size
from fedtutor_common.errors import InputError

SUFFIXES = (".json", ".jsonl", ".ndjson")
MAX_BYTES = 1 << 30
# Each meaning, and what the statement calls it.
_FIELDS = {
    "student": "actor",
    "problem": "object.id",
    "correct": "result.success",
    "score": "result.score",
    "time": "timestamp",
    "answer": "id",
    "assignment": "context.contextActivities.parent",
}
_GAP = re.compile(r"[\s\ufeff]*")


def read(file: File, options: ReadOptions) -> Draft:
    answers, numbers, withdrawn, dropped = [], [], set(), Counter[str]()
    for number, statement in enumerate(_statements(file, options.encoding), start=1):
        try:
            verb = statement["verb"]["id"].rstrip("/").rpartition("/")[2]
            if verb == "voided":
                withdrawn.add(statement["object"]["id"])
            if verb != "answered":
                dropped["not an answer"] += 1
            elif statement["actor"].get("objectType") == "Group":
                dropped["a team's work"] += 1
            else:
                answers.append(_cells(statement))
                numbers.append(number)
        except (KeyError, TypeError, AttributeError, IndexError, OverflowError, ValueError):
            raise InputError(
                f"{file.name}, statement {number}: not xAPI, which has an actor, a verb id, an "
                "object id and numbers for scores; export it as the record store gives it."
            ) from None
    sheet = in_memory(file.name, "", list(_FIELDS.values()), 0, answers)
    rows = sheet.load({meaning: position for position, meaning in enumerate(_FIELDS)})
    rows = rows.renumbered(numbers, "statement")
    rows.dropped += dropped
    problems = rows.columns.pop("problem")
    options = options.model_copy(update={"max_score": None})
    return replace(plain.draft(sheet, rows, options, "xapi", problems), withdrawn=withdrawn)


def _statements(file: File, encoding: str | None) -> Iterator[Any]:
    with file.text(file.sample(encoding)[1]) as stream:
        pieces, size = [], 0
        while piece := stream.read(1 << 24):
            require_size(file.name, size := size + len(piece), most=MAX_BYTES)
            pieces.append(piece)
    text, position, decoder = "".join(pieces), 0, json.JSONDecoder()
    del pieces
    while (gap := _GAP.match(text, position)) and gap.end() < len(text):
        try:
            value, position = decoder.raw_decode(text, gap.end())
        except (ValueError, RecursionError) as error:
            cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
            raise InputError(f"{file.name} is not JSON ({cause}); export it again.") from None
        value = value.get("statements", value) if isinstance(value, dict) else value
        for item in value if isinstance(value, list) else [value]:
            yield item.get("statement", item) if isinstance(item, dict) else item


def _cells(statement: dict[str, Any]) -> list[object]:
    result, student = statement.get("result") or {}, _student(statement["actor"])
    parent = ((statement.get("context") or {}).get("contextActivities") or {}).get("parent") or {}
    return [
        student,
        _problem(statement["object"]["id"], student.partition("@")[0]),
        result.get("success"),
        _score(result.get("score") or {}),
        statement.get("timestamp") or statement.get("stored"),
        statement.get("id"),
        (parent[0] if isinstance(parent, list) else parent).get("id"),
    ]


def _student(actor: dict[str, Any]) -> str:
    """An account's name is unique only at its home page."""
    if account := actor.get("account"):
        home = re.sub(r"^\w+://", "", account.get("homePage", "")).rstrip("/")
        return f"{account['name']}@{home}" if home else str(account["name"])
    mailbox = (actor.get("mbox") or "").lower().removeprefix("mailto:")
    return str(mailbox or actor.get("mbox_sha1sum") or actor.get("openid") or "")


def _problem(activity: str, student: str) -> str:
    """Some players put the question's text, or the learner, into the activity's address."""
    words = ids.words_in(re.sub("[_+]", " ", unquote(activity.rpartition("/")[2])))
    has_learner = len(student) > 3 and student in re.split("[/?&=#]", activity)
    private = words > 4 or has_learner or re.search(ids.EMAIL, activity)
    return ids.digest(activity) if private or len(activity) > MAX_ID_LENGTH else activity


def _score(score: dict[str, Any]) -> float | None:
    given = {name: float(value) for name, value in score.items() if value not in (None, "")}
    if "scaled" in given:
        return min(given["scaled"], 1)
    least = given.get("min", 0)
    span = given.get("max", least) - least
    return min((given["raw"] - least) / span, 1) if span > 0 and "raw" in given else None
