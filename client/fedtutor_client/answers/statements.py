"""From xAPI statements to entries for the journal, whether they were pushed or pulled."""

import json
import math
import uuid
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from fedtutor_client.answers import intake
from fedtutor_client.answers.histories import Histories
from fedtutor_client.answers.journal import Journal
from fedtutor_client.answers.rows import Entries, Label, Revision, Row, Statement
from fedtutor_client.answers.types import (
    MOST_RESPONSE_CHARACTERS,
    Answer,
    Conflict,
    NoSuchAnswer,
    Refused,
)
from fedtutor_client.data.formats.statements import Answered, Unmarked, Voiding, interpret
from fedtutor_client.data.parsing import ids

Meaning = Answered | Unmarked | Voiding
Meant = Mapping[int, Meaning]
"""The statements that matter, each under its place in its batch."""

_NAMESPACE = uuid.UUID("6f1d0c0e-5a57-4d0b-9c43-0b6a7c1f52aa")


def identified(statements: Sequence[Any]) -> Iterator[Any]:
    """Each statement with an id. One that has a time but no id gets the same id at every retry."""
    seen = Counter[str]()
    for statement in statements:
        if isinstance(statement, dict) and statement.get("id") is None:
            made = uuid.uuid4()
            if statement.get("timestamp"):
                with suppress(RecursionError):
                    seen[text := json.dumps(statement, sort_keys=True)] += 1
                    made = uuid.uuid5(_NAMESPACE, f"{seen[text]} {text}")
            statement = statement | {"id": str(made)}
        yield statement


def lacking_ids(statements: Sequence[Any]) -> set[int]:
    """Their places."""
    return {n for n, s in enumerate(statements) if isinstance(s, dict) and s.get("id") is None}


def meaning(statement: Any, index: int) -> Meaning | None:
    try:
        return interpret(statement)
    except (ValueError, RecursionError) as error:
        raise Refused(f"This is {error}.", index) from None


def store(
    write: Callable[[Callable[[Histories], Entries]], object],
    meant: Meant,
    without_ids: Collection[int] = (),
) -> None:
    """Store all or none, by a `Store.write`. Raises `Refused` with the place of the one at fault.

    An erased student's statements are dropped, since a platform that is refused a batch sends it
    again for ever. A voiding stands whether it comes before or after its answer. `without_ids` are
    the places of the statements whose id `identified` has made.
    """
    answers = {i: _answer(each, i) for i, each in meant.items() if isinstance(each, Answered)}
    places: list[int] = []

    def entries(histories: Histories) -> Entries:
        spelt = {index: _as_known(histories, each) for index, each in meant.items()}
        counting, others = _sorted_out(histories, spelt, without_ids)
        places.extend(counting)
        labels = _wordings(histories, counting.values())
        labels += intake.names(histories, {each.student: each.name for each in counting.values()})
        sent = (answers[i].model_copy(update={"problem": a.problem}) for i, a in counting.items())
        return others._replace(answers=intake.answers(histories, sent).answers, labels=labels)

    try:
        if meant:
            write(entries)
    except Refused as refusal:
        if places and refusal.index is not None:  # It counts only the answers that were passed on.
            refusal.index = places[refusal.index]
        raise


def _as_known(histories: Histories, meaning: Meaning) -> Meaning:
    """Release 0.2.0 stored some ordinary addresses as digests. Such a problem keeps that id."""
    known = histories.export.wordings
    if isinstance(meaning, Answered) and meaning.problem not in known:
        digest = ids.digest(meaning.problem)
        return meaning._replace(problem=digest) if digest in known else meaning
    return meaning


def _sorted_out(
    histories: Histories, meant: Meant, without_ids: Collection[int]
) -> tuple[dict[int, Answered], Entries]:
    """The answers to record, in the order that their source stored them, and the other entries."""
    journal = histories.journal
    known, voided = journal.statements(each.id for each in meant.values())
    voiding = {each.id for each in meant.values() if isinstance(each, Voiding)} - voided
    revisions = _taken_back(histories, voiding, known)
    given = [(index, each) for index, each in meant.items() if not isinstance(each, Voiding)]
    given.sort(key=lambda pair: pair[1].stored.timestamp() if pair[1].stored else math.inf)
    erased = journal.erased({each.student for _, each in given})
    counting, statements, taken = dict[int, Answered](), [], {*known, *voiding}
    for index, each in given:
        if each.student in erased:
            continue
        before, has_own_id = known.get(each.id), index not in without_ids
        if before and before.student != each.student:
            raise Conflict("Another student's statement has this id.", index)
        if not (before and before.answer):
            answer = None
            if isinstance(each, Answered):
                answer = _earlier_copy(journal, each, has_own_id, taken) or each.id
                taken.add(answer)
            known[each.id] = Statement(each.id, each.student, answer, has_own_id)
            statements.append(known[each.id])
            if answer and (each.id in voided or each.id in voiding):
                revisions.append(Revision(each.student, answer))  # An export may have it.
        stands = known[each.id].answer == each.id and not (each.id in voided or each.id in voiding)
        if isinstance(each, Answered) and stands and not _was_revised_in_export(histories, each):
            counting[index] = each
    return counting, Entries(revisions=revisions, statements=statements, voided=sorted(voiding))


def _earlier_copy(
    journal: Journal, sent: Answered, has_own_id: bool, taken: set[str]
) -> str | None:
    """The id of the stored answer that it repeats. Statements that each came with an id of their
    own are different ones, however alike they are."""
    if sent.time is None:
        return None
    row = Row(
        sent.student, sent.correct, sent.problem, time=sent.time.timestamp(), score=sent.score
    )
    alike = journal.statements_like(row._replace(response=_response(sent)))
    return next(
        (s.id for s in alike if s.id not in taken and not (has_own_id and s.has_own_id)), None
    )


def _wordings(histories: Histories, answered: Iterable[Answered]) -> list[Label]:
    """A wording belongs to the student who sent it, until a second student sends the same."""
    known, labels = dict[str, dict[str, str]](), []
    for each in answered:
        if each.problem not in known:
            known[each.problem] = dict(histories.export.wordings.get(each.problem, {}))
        given, text = known[each.problem], each.wording[: intake.MOST_LABEL_CHARACTERS]
        new = {} if given else {"": ""}
        if text and not given.get("") and each.student not in given:
            new["" if text in given.values() else each.student] = text
        given.update(new)
        labels += [Label(student, each.problem, text) for student, text in new.items()]
    return labels


def _taken_back(
    histories: Histories, voiding: set[str], known: Mapping[str, Statement]
) -> list[Revision]:
    """The deletion of each of these answers that the school has, recorded or exported."""
    stored, frame = (known[id] for id in voiding & known.keys()), histories.export.attempts.frame
    found = {(each.student, each.answer) for each in stored if each.answer}
    if (others := voiding - known.keys()) and "answer" in frame:
        rows = frame[frame["answer"].isin(others)]
        found.update(zip(rows["student"].tolist(), rows["answer"].tolist(), strict=True))
    revisions: list[Revision] = []
    for student, id in sorted(found):
        try:
            revisions += intake.revision(histories, student, id, None).revisions
        except NoSuchAnswer:  # It does not count now, but may once its student's ids are linked.
            revisions.append(Revision(student, id))
    return revisions


def _was_revised_in_export(histories: Histories, answered: Answered) -> bool:
    """Its exported copy was corrected or deleted, and that stands."""
    row, journal = Row(answered.student, answered.correct, answer=answered.id), histories.journal
    linked = row._replace(student=histories.people.links.student(row.student))
    exported = histories.export.row_with_id_of(linked)
    return exported is not None and journal.is_revised(linked) and not journal.has(row)


def _response(answered: Answered) -> str | None:
    return answered.response[:MOST_RESPONSE_CHARACTERS] or None


def _answer(answered: Answered, index: int) -> Answer:
    fields = answered._asdict() | {"assignment": answered.assignment or None}
    fields["response"] = _response(answered)
    del fields["name"], fields["wording"], fields["stored"]
    try:
        return Answer.model_validate(fields)
    except ValidationError as error:
        raise Refused.of(error, index) from None
