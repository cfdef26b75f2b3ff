"""Converts xAPI statements, whether pushed to the school or fetched, into journal entries."""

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
from fedtutor_client.answers.rows import AttemptRow, Entries, Label, Revision, Statement
from fedtutor_client.answers.types import (
    MOST_RESPONSE_CHARACTERS,
    Answer,
    Conflict,
    NoSuchAnswer,
    Refused,
)
from fedtutor_client.data.formats.statements import Answered, Unmarked, Voiding, interpret
from fedtutor_client.data.parsing import ids

ParsedStatement = Answered | Unmarked | Voiding
ParsedStatements = Mapping[int, ParsedStatement]
"""The statements that are answers or voidings, keyed by their index in the batch."""

_NAMESPACE = uuid.UUID("6f1d0c0e-5a57-4d0b-9c43-0b6a7c1f52aa")


def with_statement_ids(statements: Sequence[Any]) -> Iterator[Any]:
    """Yield the statements, adding an id to each that has none.

    A statement that has a timestamp gets the same id each time that it is sent.
    """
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
    """Return the indices of the statements that have no id."""
    return {n for n, s in enumerate(statements) if isinstance(s, dict) and s.get("id") is None}


def parse_statement(statement: Any, index: int) -> ParsedStatement | None:
    """Return the answer or voiding that a statement holds, or None if it is of another kind.

    Raises `Refused`, with `index` as the position in the batch, if the statement is malformed.
    """
    try:
        return interpret(statement)
    except (ValueError, RecursionError) as error:
        raise Refused(f"This is {error}.", index) from None


def store(
    write: Callable[[Callable[[Histories], Entries]], object],
    meant: ParsedStatements,
    without_ids: Collection[int] = (),
) -> None:
    """Store all of the statements or none. Raises `Refused` with the index of a faulty one.

    An erased student's statements are dropped without an error, because a platform resends a
    refused batch for ever. A voiding applies whether it arrives before or after its answer.

    Args:
        write: The school's `Store.write`.
        meant: The answers and voidings, keyed by their index in the batch.
        without_ids: The indices of the statements whose id was made by `identified`.
    """
    answers = {i: _answer(each, i) for i, each in meant.items() if isinstance(each, Answered)}
    places: list[int] = []

    def entries(histories: Histories) -> Entries:
        spelt = {index: _with_known_problem_id(histories, each) for index, each in meant.items()}
        counting, others = _split_statements(histories, spelt, without_ids)
        places.extend(counting)
        labels = _wordings(histories, counting.values())
        labels += intake.new_name_labels(
            histories, {each.student: each.name for each in counting.values()}
        )
        sent = (answers[i].model_copy(update={"problem": a.problem}) for i, a in counting.items())
        return others._replace(
            answers=intake.answer_entries(histories, sent).answers, labels=labels
        )

    try:
        if meant:
            write(entries)
    except Refused as refusal:
        # Convert an index among the answers that were passed on to an index in the whole batch.
        if places and refusal.index is not None:
            refusal.index = places[refusal.index]
        raise


def _with_known_problem_id(histories: Histories, meaning: ParsedStatement) -> ParsedStatement:
    """Use the digest of the problem's id if the problem is already stored under that digest.

    Release 0.2.0 stored some ordinary addresses as digests.
    """
    known = histories.export.wordings
    if isinstance(meaning, Answered) and meaning.problem not in known:
        digest = ids.hashed_text_id(meaning.problem)
        return meaning._replace(problem=digest) if digest in known else meaning
    return meaning


def _split_statements(
    histories: Histories, meant: ParsedStatements, without_ids: Collection[int]
) -> tuple[dict[int, Answered], Entries]:
    """Return the answers to record, in the order their source stored them, and the other
    entries."""
    journal = histories.journal
    known, voided = journal.statements(each.id for each in meant.values())
    voiding = {each.id for each in meant.values() if isinstance(each, Voiding)} - voided
    revisions = _deletions_for_voidings(histories, voiding, known)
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
                revisions.append(Revision(each.student, answer))  # An export may have this answer.
        stands = known[each.id].answer == each.id and not (each.id in voided or each.id in voiding)
        if isinstance(each, Answered) and stands and not _was_revised_in_export(histories, each):
            counting[index] = each
    return counting, Entries(revisions=revisions, statements=statements, voided=sorted(voiding))


def _earlier_copy(
    journal: Journal, sent: Answered, has_own_id: bool, taken: set[str]
) -> str | None:
    """Return the id of the stored answer that `sent` repeats, if there is one.

    Two statements that each came with their own id are different answers, however alike they are.
    """
    if sent.time is None:
        return None
    row = AttemptRow(
        sent.student, sent.correct, sent.problem, time=sent.time.timestamp(), score=sent.score
    )
    alike = journal.statements_like(row._replace(response=_response(sent)))
    return next(
        (s.id for s in alike if s.id not in taken and not (has_own_id and s.has_own_id)), None
    )


def _wordings(histories: Histories, answered: Iterable[Answered]) -> list[Label]:
    """Return labels for the new wordings.

    A wording is stored under the student who sent it, until a second student sends the same text.
    """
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


def _deletions_for_voidings(
    histories: Histories, voiding: set[str], known: Mapping[str, Statement]
) -> list[Revision]:
    """Return a deletion for each voided answer that the school has, recorded or exported."""
    stored, frame = (known[id] for id in voiding & known.keys()), histories.export.attempts.frame
    found = {(each.student, each.answer) for each in stored if each.answer}
    if (others := voiding - known.keys()) and "answer" in frame:
        rows = frame[frame["answer"].isin(others)]
        found.update(zip(rows["student"].tolist(), rows["answer"].tolist(), strict=True))
    revisions: list[Revision] = []
    for student, id in sorted(found):
        try:
            revisions += intake.revision_entries(histories, student, id, None).revisions
        except NoSuchAnswer:  # The answer may count later, once its student's ids are linked.
            revisions.append(Revision(student, id))
    return revisions


def _was_revised_in_export(histories: Histories, answered: Answered) -> bool:
    """Whether the answer's exported copy was corrected or deleted. That revision is then kept."""
    row, journal = (
        AttemptRow(answered.student, answered.correct, answer=answered.id),
        histories.journal,
    )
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
