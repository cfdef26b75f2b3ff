"""Gives ids to exported rows that have none, and finds a revised row again in a later export."""

import json
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from fedtutor_client.answers.rows import AttemptRow, Revision
from fedtutor_client.data.split import stable_hash

MOST_CLOCK_SHIFT_SECONDS = 14 * 3600
CLOCK_STEP_SECONDS = 1800
"""An export's times move by a multiple of this when its time zone or summer time changes."""


class RowDescription(NamedTuple):
    """A row as it was when it was revised. Its *peers* are the student's rows on the same question
    whose time is the same, but for a shift of the clock."""

    question: list[str]
    time: float | None
    correct: bool
    peers: str
    """The outcome of each peer, as a string of 0s and 1s."""
    place: int
    """The index of this row among its peers."""
    is_alone: bool
    """Whether the row has a time, and no other row on the question has the same time."""


def describe(exported: Sequence[AttemptRow], at: int) -> str:
    """Return the `RowDescription`, as JSON, of the row at index `at` of one student's exported
    rows."""
    row = exported[at]
    peers = _peers(exported, question := row.question_keys[:1], row.time)
    outcomes = "".join(f"{exported[place].correct:d}" for place in peers)
    alone = row.time is not None and [exported[p].time for p in peers].count(row.time) == 1
    return json.dumps(
        RowDescription(question, row.time, row.correct, outcomes, peers.index(at), alone)
    )


def with_ids(exported: Sequence[AttemptRow], revisions: Sequence[Revision]) -> list[AttemptRow]:
    """Return one student's exported rows, each with an answer id.

    A revised row keeps the id that it had when it was revised, and no other row ever gets that id.
    Other rows without an id get one from their question and time, so that it is the same in later
    exports.
    """
    described = {
        each.answer: RowDescription(*json.loads(each.row)) for each in revisions if each.row
    }
    found, removed = dict[int, str](), dict[str, list[int]]()
    for id, then in described.items():
        if (at := _find_described_row(exported, then, removed)) is not None:
            found.setdefault(at, id)
    seen, rows = Counter[str](), []
    for at, row in enumerate(exported):
        answer, key = row.answer or found.get(at), f"{row.question_keys[:1]} {row.time}"
        while answer is None:
            seen[key] += 1
            made = f"row-{stable_hash(f'{key} {seen[key]}'):016x}"
            answer = None if made in described else made
        rows.append(row._replace(answer=answer))
    return rows


def _find_described_row(
    exported: Sequence[AttemptRow], then: RowDescription, removed: dict[str, list[int]]
) -> int | None:
    """Return the current index of the row that `then` describes, or None if it has been removed.

    If there are now fewer of several identical rows, the revised ones are assumed to be those that
    were removed. `removed` collects their places, for later calls.
    """
    peers = _peers(exported, then.question, then.time)
    if then.is_alone and (same := [at for at in peers if exported[at].time == then.time]):
        if len(same) == 1 and len(peers) <= len(then.peers):
            return same[0]  # Even if the source has given it another mark.
        peers = same if len(then.peers) == 1 else peers
    outcome = f"{then.correct:d}"
    alike = [n for n, at in enumerate(peers) if exported[at].correct == then.correct]
    gone = removed.setdefault(repr(then[:4]), [])
    if len(alike) + len(gone) < then.peers.count(outcome):
        gone.append(then.place)
        return None
    earlier = then.peers[: then.place].count(outcome) - sum(place < then.place for place in gone)
    # Rows are only removed or appended, so a match at a higher index is a later try.
    return peers[alike[earlier]] if alike[earlier:] and alike[earlier] <= then.place else None


def _peers(exported: Sequence[AttemptRow], question: list[str], time: float | None) -> list[int]:
    def is_peer(row: AttemptRow) -> bool:
        if row.time is None or time is None:
            return True
        shift = abs(row.time - time)
        return shift <= MOST_CLOCK_SHIFT_SECONDS and not round(shift, 3) % CLOCK_STEP_SECONDS

    return [at for at, r in enumerate(exported) if is_peer(r) and r.question_keys[:1] == question]
