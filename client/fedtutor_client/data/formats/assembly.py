"""From what the formats yield to the one table: join files, merge repeats, sort, and count."""

from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.api.types import union_categoricals

from fedtutor_client.data.parsing.cells import categorical
from fedtutor_client.data.parsing.ids import skill_set
from fedtutor_client.data.parsing.ordering import rows_where, sorted_rows
from fedtutor_client.data.parsing.sheets import THREADS
from fedtutor_client.data.parsing.times import DAY
from fedtutor_client.data.table import COLUMNS, SKILL_SEPARATOR, Attempts, compact
from fedtutor_common.errors import InputError
from fedtutor_common.protocol.arrays import Array

MERGED = "merged with another row of the same answer"
SHARE_OF_A_COPIED_DAY = 0.9


@dataclass
class Draft:
    """One sheet's answers, in file order.

    Beside the table's columns, `frame` has `row` and may have `order` and `part` (which of several
    overlapping exports a row is from). `correct` is a float here, and NaN if unknown. So may
    `answer` be, which is far cheaper to sort than text.
    """

    source: str
    format: str
    frame: pd.DataFrame
    dropped: Counter[str]
    skill_names: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    language: str | None = None
    generated: bool = False
    trust_order: bool = False
    """`order` decides, even where there are times."""
    withdrawn: set[str] = field(default_factory=set)
    """Ids of answers, here or in another file, that the source has taken back."""
    wording: dict[str, str] = field(default_factory=dict)
    student_names: dict[str, str] = field(default_factory=dict)


def concatenate(drafts: Sequence[Draft], source: str) -> Draft:
    if len(drafts) == 1:
        return drafts[0]
    languages = {draft.language for draft in drafts} - {None}
    if len(languages) > 1:
        raise InputError(f"{source} has code in several languages; give one folder for each.")
    frames, parts = [draft.frame for draft in drafts], 0
    for frame in frames:
        if "answer" in frame:
            frame["answer"] = _as_text(frame["answer"].array)
        frame["part"] = np.asarray(frame.get("part", 0), np.int32) + np.int32(parts)
        parts = int(frame["part"].to_numpy().max(initial=parts)) + 1
    columns = {}
    for name in dict.fromkeys(name for frame in frames for name in frame.columns):
        empty = next(frame[name][:0] for frame in frames if name in frame)
        pieces = [
            frame.pop(name) if name in frame else empty.reindex(frame.index) for frame in frames
        ]
        if COLUMNS.get(name) == "category":
            columns[name] = pd.Series(union_categoricals(pieces, sort_categories=True))
        else:
            columns[name] = pd.concat(pieces, ignore_index=True)
    return Draft(
        source,
        "+".join(dict.fromkeys(draft.format for draft in drafts)),
        pd.DataFrame(columns, copy=False),
        sum((draft.dropped for draft in drafts), Counter()),
        {skill: name for draft in drafts[::-1] for skill, name in draft.skill_names.items()},
        list(dict.fromkeys(note for draft in drafts for note in draft.notes)),
        next(iter(languages), None),
        all(draft.generated for draft in drafts),
        all(draft.trust_order for draft in drafts),
        set().union(*(draft.withdrawn for draft in drafts)),
        {problem: text for draft in drafts for problem, text in draft.wording.items()},
        {student: name for draft in drafts for student, name in draft.student_names.items()},
    )


def finish(draft: Draft, *, merge_repeats: bool, only_to_count: bool = False) -> Attempts:
    """A table that is `only_to_count` is left unsorted, and has no answer ids."""
    frame, dropped = draft.frame, draft.dropped
    students = len(frame["student"].cat.categories)
    keep = np.ones(len(frame), bool)

    def drop(unwanted: Any, reason: str) -> None:
        unwanted = keep & np.asarray(unwanted)
        dropped[reason] += int(np.count_nonzero(unwanted))
        keep[unwanted] = False

    if draft.withdrawn and "answer" in frame:
        drop(frame["answer"].isin(draft.withdrawn), "voided")
    drop(frame["correct"].isna(), "no outcome")
    unasked = [frame[name].isna() for name in ("problem", "skills") if name in frame]
    drop(np.logical_and.reduce(unasked), "no problem or skill")
    if merge_repeats and "answer" in frame:
        drop(_merge_by_id(frame, keep, draft.source), MERGED)
    if "part" in frame and "time" in frame:
        drop(_in_later_export(frame, keep), "also in another export")
    if not keep.any():
        counts = "; ".join(f"{reason}: {rows}" for reason, rows in (+dropped).items())
        raise InputError(
            f"{draft.source} has no answers ({counts or 'no rows'}); check the export."
        )

    keys = [name for name in ("order", "time") if name in frame and frame[name].notna().any()]
    keys = keys[:1] if draft.trust_order else keys
    rows = rows_where(keep) if only_to_count else _in_order(frame, rows_where(keep), keys)
    frame["correct"] = frame["correct"] == 1
    names = [name for name in COLUMNS if name in frame and not (only_to_count and name == "answer")]
    with ThreadPoolExecutor(THREADS) as pool:
        whole = (frame.pop(name).array for name in names)
        columns = dict(zip(names, pool.map(lambda cells: cells.take(rows), whole), strict=True))
    if "answer" in columns:
        columns["answer"] = _as_text(columns["answer"])
    filled = {name: cells for name, cells in columns.items() if not cells.isna().all()}
    table = compact(pd.DataFrame(filled, copy=False))
    attempts = Attempts(
        table,
        format=draft.format,
        ordered_by=keys[-1] if keys else "file order",
        language=draft.language if "code" in table else None,
        dropped=dict(+dropped),
        students_dropped=students - len(table["student"].cat.categories),
        notes=tuple(draft.notes),
        generated=draft.generated,
        wording=draft.wording,
        student_names=draft.student_names,
    )
    titles = draft.skill_names
    attempts.skill_names.update({key: titles[key] for key in attempts.skills if key in titles})
    return attempts


def _as_text(ids: Any) -> Any:
    if ids.dtype == "str":
        return ids

    def spelt(numbers: Array) -> Any:
        return pa.array(numbers, from_pandas=True).cast(pa.int64(), safe=False).cast("large_string")

    with ThreadPoolExecutor(THREADS) as pool:
        parts = pool.map(spelt, np.array_split(np.asarray(ids), THREADS))
    return pd.array(pa.chunked_array(parts), "str")


def _merge_by_id(frame: pd.DataFrame, keep: Array, source: str) -> Array:
    """Rows of one student, answer id, problem and time are one answer, with all their skills.

    The last row stands for the answer. Returns the others.
    """
    others = np.zeros(len(frame), bool)
    rows, followed = _by_answer(frame, rows_where(keep & frame["answer"].notna().to_numpy()))
    if not len(rows):
        return others
    others[rows[followed]] = True

    correct, part = frame["correct"].to_numpy()[rows], np.asarray(frame.get("part", 0))
    part = np.broadcast_to(part, len(frame))[rows]
    conflict = followed[:-1] & (correct[1:] != correct[:-1]) & (part[1:] == part[:-1])
    if conflict.any():
        first, second = frame["row"].to_numpy()[rows[conflict.argmax() :][:2]]
        raise InputError(
            f"{source}, rows {first} and {second}: one answer id has two outcomes; correct one, "
            "or give --column answer= if the column does not name single answers."
        )
    if "skills" in frame:
        frame["skills"] = _with_union(frame["skills"], rows, followed)
    return others


def _by_answer(frame: pd.DataFrame, rows: Array) -> tuple[Array, Array]:
    """The rows whose id recurs, answer by answer, and whether the next is of the same answer."""
    answer = frame["answer"]
    number = answer.to_numpy() if answer.dtype == float else pd.factorize(answer)[0]
    rows = sorted_rows(rows, [number])
    followed = _same_as_next(number[rows])
    recurs = np.flatnonzero(followed | np.roll(followed, 1))
    rows, followed = rows[recurs], followed[recurs]
    keys = [frame[name].cat.codes.to_numpy() for name in ("student", "problem") if name in frame]
    keys += [frame["time"].fillna(0).to_numpy()] if "time" in frame and len(rows) else []
    if any((followed & ~_same_as_next(key[rows])).any() for key in keys):
        rows = sorted_rows(rows, [*keys, number])
        followed = np.logical_and.reduce([_same_as_next(key[rows]) for key in (*keys, number)])
    return rows, followed


def _same_as_next(values: Array) -> Array:
    return np.append(values[1:] == values[:-1], False)[: len(values)]


def _with_union(skills: "pd.Series[Any]", rows: Array, followed: Array) -> "pd.Categorical[str]":
    """`rows` come group by group. The last row of each gets the skills of them all."""
    names, codes = ["", *skills.cat.categories], skills.cat.codes.to_numpy(np.int32) + 1
    ends = np.flatnonzero(~followed)
    lists = pa.LargeListArray.from_arrays(np.append(0, ends + 1), pa.array(names).take(codes[rows]))
    unions = pc.binary_join(lists, SKILL_SEPARATOR).dictionary_encode()
    codes[rows[ends]] = len(names) + unions.indices.to_numpy()
    names += [skill_set(union.split(SKILL_SEPARATOR)) for union in unions.dictionary.to_pylist()]
    return categorical(pd.Series(names, dtype="str"), codes)


def _in_later_export(frame: pd.DataFrame, keep: Array) -> Array:
    """Exports overlap. Where two have a student at one question at one time, the later stands."""
    whole = [
        name for name in ("problem", "assignment") if name in frame and frame[name].notna().all()
    ]
    asked = ["problem"] if "problem" in whole else ["problem", "skills"]
    rows = frame.filter(sorted({"student", *asked, *whole, "time", "part"}))
    rows = rows.loc[keep & frame["time"].notna()]
    rows["nth"] = rows.groupby(list(rows), observed=True, dropna=False, sort=False).cumcount()
    # A skill and a bare date fit two quizzes too. A copy also has nearly all of the day's outcomes.
    vague = (rows["time"] % DAY == 0) & (rows["problem"].isna() if "problem" in rows else True)
    rows["correct"] = frame["correct"].where(vague)
    repeated = rows.drop(columns="part").duplicated(keep="last")
    days = rows.assign(repeated=repeated)[vague].groupby(["part", "time"])
    repeated[vague] &= days["repeated"].transform("mean") >= SHARE_OF_A_COPIED_DAY
    return repeated.reindex(frame.index, fill_value=False).to_numpy()


def _in_order(frame: pd.DataFrame, rows: Array, keys: list[str]) -> Array:
    """By student, then by the last key. A row that lacks a key stays behind the row before it."""
    student = frame["student"].cat.codes.to_numpy()
    if "order" in keys and "part" in frame:
        numbered = frame[["student", "order", "part"]].take(rows).dropna().drop_duplicates()
        if numbered.duplicated(["student", "order"]).any():  # Each file counts afresh.
            keys = ["order", "part", *keys[1:]]
    for name in keys:
        key = frame[name].to_numpy()
        if np.isnan(key).any():
            key = key.copy()
            key[rows] = pd.Series(key[rows]).groupby(student[rows]).ffill().fillna(-np.inf)
        rows = sorted_rows(rows, [key])
    return sorted_rows(rows, [student])
