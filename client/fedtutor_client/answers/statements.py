"""From xAPI statements to entries for the journal, whether they were pushed or pulled."""

import json
import math
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from fedtutor_client.answers import intake
from fedtutor_client.answers.histories import Histories
from fedtutor_client.answers.rows import Entries, Label, Revision, Row
from fedtutor_client.answers.types import Answer, Conflict, NoSuchAnswer, Refused
from fedtutor_client.data.formats.statements import Answered, Voiding, interpret

MOST_LABEL_CHARACTERS = 1000

Meant = Mapping[int, Answered | Voiding]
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


def meaning(statement: Any, index: int) -> Answered | Voiding | None:
    try:
        return interpret(statement)
    except (ValueError, RecursionError) as error:
        raise Refused(f"This is {error}.", index) from None


def store(write: Callable[[Callable[[Histories], Entries]], object], meant: Meant) -> None:
    """Store all or none, by a `Keeper.write`. Raises `Refused` with the place of the one at fault.

    An erased student's statements are dropped, since a platform that is refused a batch sends it
    again for ever. A voiding stands whether it comes before or after its answer.
    """
    answered = {index: each for index, each in meant.items() if isinstance(each, Answered)}
    answers = {index: _answer(each, index) for index, each in answered.items()}
    places: list[int] = []

    def entries(histories: Histories) -> Entries:
        counting, others = _sorted_out(histories, meant)
        places.extend(counting)
        labels = _wordings(histories, counting.values())
        labels += names(histories, {each.student: each.name for each in counting.values()})
        recorded = intake.answers(histories, map(answers.__getitem__, places)).answers
        return others._replace(answers=recorded, labels=labels)

    try:
        if meant:
            write(entries)
    except Refused as refusal:
        if places and refusal.index is not None:  # It counts only the answers that were passed on.
            refusal.index = places[refusal.index]
        raise


def _sorted_out(histories: Histories, meant: Meant) -> tuple[dict[int, Answered], Entries]:
    """The answers to record, in the order that their source stored them, and the other entries."""
    journal = histories.journal
    owners, voided = journal.statements(each.id for each in meant.values())
    voiding = {each.id for each in meant.values() if isinstance(each, Voiding)} - voided
    revisions = _taken_back(histories, voiding, owners)
    answered = [(index, each) for index, each in meant.items() if isinstance(each, Answered)]
    answered.sort(key=lambda pair: pair[1].stored.timestamp() if pair[1].stored else math.inf)
    erased = journal.erased({each.student for _, each in answered})
    counting, statements = dict[int, Answered](), []
    for index, each in answered:
        if each.student in erased:
            continue
        if is_new := each.id not in owners:
            statements.append((each.id, each.student))
        if owners.setdefault(each.id, each.student) != each.student:
            raise Conflict("Another student's statement has this id.", index)
        if each.id in voided or each.id in voiding:
            revisions += [Revision(each.student, each.id)] * is_new  # An export may have it.
        elif not _was_revised_in_export(histories, each):
            counting[index] = each
    return counting, Entries(revisions=revisions, statements=statements, voided=sorted(voiding))


def names(histories: Histories, given: Mapping[str, str]) -> list[Label]:
    """Those of the students' names that the school does not have yet."""
    known, exported = histories.student_names, histories.export.attempts.student_names
    short = {who: name[:MOST_LABEL_CHARACTERS] for who, name in given.items() if name != who}
    new = {who for who, name in short.items() if name and name != known.get(who)} - exported.keys()
    return [Label(who, "", short[who]) for who in sorted(new - histories.journal.erased(new))]


def _wordings(histories: Histories, answered: Iterable[Answered]) -> list[Label]:
    """A problem keeps its first wording, as in a file."""
    known, new = histories.export.labelled, dict[str, str]()
    for each in answered:
        so_far = new.get(each.problem, known.get(each.problem))
        if so_far is None or (each.wording and not so_far):
            new[each.problem] = each.wording[:MOST_LABEL_CHARACTERS]
    return [Label("", problem, text) for problem, text in new.items()]


def _taken_back(histories: Histories, ids: set[str], owners: Mapping[str, str]) -> list[Revision]:
    """The deletion of each of these answers that the school has, recorded or exported."""
    found, frame = {(owners[id], id) for id in ids & owners.keys()}, histories.export.attempts.frame
    if (others := ids - owners.keys()) and "answer" in frame:
        rows = frame[frame["answer"].isin(others)]
        found.update(zip(rows["student"].tolist(), rows["answer"].tolist(), strict=True))
    revisions: list[Revision] = []
    for student, id in sorted(found):
        with suppress(NoSuchAnswer):
            revisions += intake.revision(histories, student, id, None).revisions
    return revisions


def _was_revised_in_export(histories: Histories, answered: Answered) -> bool:
    """Its exported copy was corrected or deleted, and that stands."""
    row, journal = Row(answered.student, answered.correct, answer=answered.id), histories.journal
    exported = histories.export.row_with_id_of(row)
    return exported is not None and journal.is_revised(row) and not journal.has(row)


def _answer(answered: Answered, index: int) -> Answer:
    fields = answered._asdict() | {"assignment": answered.assignment or None}
    del fields["name"], fields["wording"], fields["stored"]
    try:
        return Answer.model_validate(fields)
    except ValidationError as error:
        raise Refused.of(error, index) from None
