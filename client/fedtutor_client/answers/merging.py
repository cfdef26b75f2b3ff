"""Merges a student's exported rows and their journal entries into one history."""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, islice
from typing import NamedTuple

import numpy as np
import pandas as pd

from fedtutor_client.answers.export import SAME_DAY_SECONDS, SAME_MOMENT_SECONDS, Export
from fedtutor_client.answers.moodle_duplicates import duplicate_row_indices
from fedtutor_client.answers.row_ids import with_ids
from fedtutor_client.answers.rows import ROW_COLUMNS, AttemptRow, Entries, RecordedAnswer, Revision
from fedtutor_client.data.table import LOCAL_PREFIX, Attempts, typed

ROWS_PER_CHUNK = 50_000
"""Rows are converted to a data frame in chunks of this size, which bounds the memory."""


class MergedAnswer(NamedTuple):
    """One answer. If it was both recorded and exported, `row` has the id that was recorded."""

    row: AttemptRow
    exported_as: str | None = None
    deleted: bool = False


def history(export: Export, student: str, entries: Entries) -> list[AttemptRow]:
    """Return the student's exported and recorded answers in time order, without deleted ones."""
    exported = export.rows(student)
    if not (entries.answers or entries.revisions):
        return exported
    if entries.revisions:
        exported = with_ids(exported, entries.revisions)
    return [each.row for each in merge(export, exported, entries) if not each.deleted]


def merge(export: Export, exported: list[AttemptRow], entries: Entries) -> list[MergedAnswer]:
    """Return each answer once, in time order, with its latest mark. Deleted ones are included.

    Args:
        export: The school's export.
        exported: One student's rows in the export. A row needs an id for a revision to apply to it.
        entries: The same student's entries in the journal.
    """
    revisions = {revision.answer: revision for revision in entries.revisions}
    moments = [*accumulate((row.time or -math.inf for row in exported), max)]
    copies = _find_exported_copies(export, exported, moments, entries.answers, revisions)
    exported = _rename_clashing_ids(exported, entries.answers, copies)
    merged = list(map(MergedAnswer, exported))
    # Without times, a recorded answer follows the rows that are known to have come before it.
    order = [(moment, 0.0) for moment in (moments if export.timed else range(len(exported)))]
    last_copy = -1
    for each, place in zip(entries.answers, copies, strict=True):
        if place is not None:
            row, last_copy = exported[place], max(last_copy, place)
            both = row._replace(
                answer=each.row.answer,
                class_=row.class_ or each.row.class_,
                response=row.response or each.row.response,
            )
            merged[place] = MergedAnswer(both, row.answer)
            continue
        earlier = each.exported_then if each.exported_until == -math.inf else len(exported)
        after = min(max(earlier - 1, last_copy), len(exported) - 1)
        merged.append(MergedAnswer(export.to_export_row(each)))
        order.append((each.time, 0.0) if export.timed else (after, each.time))
    merged = [merged[index] for index in sorted(range(len(merged)), key=order.__getitem__)]
    if copied := duplicate_row_indices([each.row for each in merged]):
        merged = [each for place, each in enumerate(merged) if place not in copied]
    return [_apply_revision(each, revisions) for each in merged] if revisions else merged


def is_same_answer(export: Export, exported: AttemptRow, recorded: AttemptRow) -> bool:
    """Whether two rows with the same student and answer id are really the same answer.

    They are if the question is the same. A platform may have its own id for the problem, which the
    export does not know. In that case the outcome and the day must agree.
    """
    problem, skills = export.with_export_ids(recorded.problem, recorded.skills)
    if not (exported.problem and problem):
        return not (exported.skills and skills) or exported.skills == skills
    if problem.removeprefix(LOCAL_PREFIX) in export.problems:
        return exported.problem.removeprefix(LOCAL_PREFIX) == problem.removeprefix(LOCAL_PREFIX)
    return exported.correct == recorded.correct and _within(SAME_DAY_SECONDS, exported, recorded)


def without_students(attempts: Attempts, students: Collection[str]) -> Attempts:
    """Return `attempts` without the rows of `students`, or the same object if it has none."""
    gone = [student for student in attempts.ids("student") if student in students]
    return attempts.where(~attempts.frame["student"].isin(gone).to_numpy()) if gone else attempts


def merged_table(export: Export, students: set[str], entries: Callable[[str], Entries]) -> Attempts:
    """Return the export as a table, with the journal's entries merged in.

    Args:
        export: The school's export.
        students: The students who have entries in the journal.
        entries: A function that returns one student's entries.
    """
    if not students:
        return export.attempts
    frame, kept = export.attempts.frame, without_students(export.attempts, students).frame
    rows = (row for who in sorted(students) for row in history(export, who, entries(who)))
    joined = pd.concat([kept, *_frames(rows)], ignore_index=True)
    # These columns have one value for each student.
    for name in frame.columns.intersection(["group", "site"]):
        own = frame.groupby("student")[name].first().to_dict()
        joined[name] = joined["student"].astype("str").map(own)
    # The students keep their order, so that merging does not change the batches that training
    # draws.
    order = pd.Index([*export.spans, *sorted(students - export.spans.keys())])
    joined = joined.iloc[np.argsort(order.get_indexer(pd.Index(joined["student"])), kind="stable")]
    return replace(export.attempts, frame=typed(joined).reset_index(drop=True))


def _frames(rows: Iterator[AttemptRow]) -> Iterator[pd.DataFrame]:
    while part := list(islice(rows, ROWS_PER_CHUNK)):
        yield pd.DataFrame(part, columns=ROW_COLUMNS).dropna(axis="columns", how="all")


def _rename_clashing_ids(
    exported: list[AttemptRow], recorded: Sequence[RecordedAnswer], copies: list[int | None]
) -> list[AttemptRow]:
    """Give a new id to each exported row that has the id of a different recorded answer.

    Each of the two can then be revised separately.
    """
    copy_of = {each.row.answer: place for each, place in zip(recorded, copies, strict=True)}
    return [
        row if copy_of.get(row.answer, at) == at else row._replace(answer=f"export-{row.answer}")
        for at, row in enumerate(exported)
    ]


def _apply_revision(merged: MergedAnswer, revisions: Mapping[str, Revision]) -> MergedAnswer:
    row = merged.row
    revision = revisions.get(row.answer or "") or revisions.get(merged.exported_as or "")
    if revision is None:
        return merged
    if revision.correct is None:
        return merged._replace(deleted=True)
    key = revision.key or row.key
    return merged._replace(
        row=row._replace(correct=revision.correct, score=revision.score, key=key)
    )


def _find_exported_copies(
    export: Export,
    exported: list[AttemptRow],
    moments: list[float],
    recorded: Sequence[RecordedAnswer],
    revisions: Mapping[str, Revision],
) -> list[int | None]:
    """Return, for each recorded answer, the index of its copy in `exported`, or None.

    A copy has the same id. Failing that, it has the same question and outcome, and either has the
    same time or was added to the export after the answer was recorded. Each exported row is the
    copy of at most one answer.
    """
    with_id = {row.answer: place for place, row in enumerate(exported)}
    copies = [with_id.get(each.row.answer) for each in recorded]
    for index, (each, place) in enumerate(zip(recorded, copies, strict=True)):
        if place is not None and not is_same_answer(export, exported[place], each.row):
            copies[index] = None
    doubtful = [
        i for i, each in enumerate(recorded) if copies[i] is None and export.may_have_copy(each)
    ]
    if not doubtful:
        return copies
    used, alike = set(copies), defaultdict(list)
    for place, row in enumerate(exported):
        for question in row.question_keys:
            alike[question, row.correct].append(place)
    for index in doubtful:
        sent, until, then, _ = recorded[index]
        problem, skills = export.with_export_ids(sent.problem, sent.skills)
        row, revision = (
            sent._replace(problem=problem, skills=skills),
            revisions.get(sent.answer or ""),
        )
        regraded = revision is not None and revision.correct is (not row.correct)
        outcomes = (row.correct, not row.correct) if regraded else (row.correct,)
        known = min(bisect_left(moments, until) + then, bisect_right(moments, until))
        # An export without problems can only be matched by skills.
        places = (
            p for q in row.question_keys for o in outcomes for p in alike[q, o] if p not in used
        )
        copies[index] = next((p for p in places if _is_copy(exported[p], row, p >= known)), None)
        used.add(copies[index])
    return copies


def _is_copy(exported: AttemptRow, recorded: AttemptRow, gained: bool) -> bool:
    if (
        exported.problem
        and recorded.problem
        and exported.question_keys[0] != recorded.question_keys[0]
    ):
        return False
    if exported.time is None:
        return gained
    return _within(SAME_DAY_SECONDS if gained else SAME_MOMENT_SECONDS, exported, recorded)


def _within(seconds: float, one: AttemptRow, other: AttemptRow) -> bool:
    return one.time is not None and other.time is not None and abs(one.time - other.time) < seconds
