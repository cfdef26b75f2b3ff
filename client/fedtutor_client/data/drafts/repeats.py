"""Finds rows that repeat an answer, either once for each of its skills or in two exports.

Each public function takes a draft's `frame` and a mask `keep` of the rows that have not been
dropped. It returns a mask of the further rows to drop.
"""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fedtutor_client.data.clarification import Alternative, Refusal
from fedtutor_client.data.parsing.cells import categorical
from fedtutor_client.data.parsing.choices import Choices
from fedtutor_client.data.parsing.ids import join_skill_ids
from fedtutor_client.data.table import SKILL_SEPARATOR
from fedtutor_common.durations import DAY_SECONDS
from fedtutor_common.protocol.arrays import Array

MIN_AGREEMENT_FOR_REPEATS = 0.9
"""Rows are taken for repeats if at least this share of them have matching outcomes."""
MIN_REPEATED_PAIRS = 10
"""The fewest matching pairs of neighbouring rows from which repeats are suspected."""


def merge_by_answer_id(frame: pd.DataFrame, keep: Array, source: str) -> Array:
    """Merge the rows that have the same student, answer id, problem and time into one answer.

    The last row of each answer gets the skills of them all. Returns a mask of the other rows.
    """
    others = np.zeros(len(frame), bool)
    rows, followed = _repeated_answer_rows(
        frame, np.flatnonzero(keep & frame["answer"].notna().to_numpy())
    )
    if not len(rows):
        return others
    others[rows[followed]] = True

    correct, part = frame["correct"].to_numpy()[rows], np.asarray(frame.get("part", 0))
    part = np.broadcast_to(part, len(frame))[rows]
    conflict = followed[:-1] & (correct[1:] != correct[:-1]) & (part[1:] == part[:-1])
    if conflict.any():
        first, second = frame["row"].to_numpy()[rows[conflict.argmax() :][:2]]
        condition = "the column of ids does not name single answers"
        raise Refusal(
            source,
            f"rows {first} and {second} give one answer id two outcomes; correct one of them",
            alternatives=[Alternative(condition=condition, options={"columns": {"answer": ""}})],
        )
    if "skills" in frame:
        frame["skills"] = _with_merged_skills(frame["skills"], rows, followed)
    return others


def merge_skill_rows(frame: pd.DataFrame, keep: Array, source: str, *, told: bool) -> Array:
    """Merge the rows that have no answer id and differ only in their skill, as `by_id` does.

    Such rows are certainly one answer if they have the same time of day. Otherwise they are merged
    only if `told`, which means that the user gave `--repeats merge`.
    """
    others = np.zeros(len(frame), bool)
    problem, skills = (frame[name].cat.codes.to_numpy() for name in ("problem", "skills"))
    some = np.zeros(len(frame["problem"].cat.categories) + 1, skills.dtype)
    some[problem] = skills
    if not (differs := some[problem] != skills).any():
        return others
    keep = keep & np.isin(problem, problem[differs], kind="table") & (problem >= 0) & (skills >= 0)
    keep &= frame["answer"].isna().to_numpy() if "answer" in frame else True
    rows = frame.filter(["student", "problem", "assignment", "part", "time", "skills"])[keep]
    rows["nth"] = rows.groupby(list(rows), dropna=False, sort=False).cumcount()
    answer = rows.groupby([name for name in rows if name != "skills"], dropna=False).ngroup()
    outcomes = frame["correct"][keep].groupby(answer)
    several, agree = outcomes.transform("size") > 1, outcomes.transform("nunique") == 1
    certain = told | (rows["time"] % DAY_SECONDS > 0 if "time" in rows else several & False)
    unclear = several & ~certain
    # Outcomes agree far less often if the rows are steps of a problem, or separate tries from
    # before and after its skills were changed.
    if unclear.any() and (unclear & agree)[~certain].mean() >= MIN_AGREEMENT_FOR_REPEATS:
        raise _unclear_repeats_error(
            source, frame["row"][keep][answer == answer[unclear & agree].iloc[0]]
        )
    merged = answer[several & agree & certain].sort_values(kind="stable")
    if len(merged):
        at, followed = merged.index.to_numpy(), _same_as_next(merged.to_numpy())
        others[at[followed]] = True
        frame["skills"] = _with_merged_skills(frame["skills"], at, followed)
    return others


def merge_simultaneous_rows(frame: pd.DataFrame, keep: Array, source: str, *, told: bool) -> Array:
    """Merge neighbouring rows of one student, time of day and outcome, where no problem is named.

    They are merged only if `told`, which means that the user gave `--repeats merge`. Otherwise the
    export is refused if such rows are common. Rows of one time may also be a quiz that was handed
    in all at once, but then their outcomes agree far less often.
    """
    others, rows = np.zeros(len(frame), bool), np.flatnonzero(keep)
    student, skills = (frame[name].cat.codes.to_numpy()[rows] for name in ("student", "skills"))
    time, correct = (frame[name].to_numpy()[rows] for name in ("time", "correct"))
    at_once = _same_as_next(student) & _same_as_next(time) & (time % DAY_SECONDS > 0)
    followed = at_once & _same_as_next(correct) & ~_same_as_next(skills)
    if told and followed.any():
        others[rows[followed]] = True
        frame["skills"] = _with_merged_skills(frame["skills"], rows, followed)
    elif followed.sum() >= max(MIN_REPEATED_PAIRS, MIN_AGREEMENT_FOR_REPEATS * at_once.sum()):
        raise _unclear_repeats_error(source, frame["row"].iloc[rows[followed.argmax() :]])
    return others


def _unclear_repeats_error(source: str, rows: "pd.Series[int]") -> Refusal:
    return Refusal(
        source,
        f"rows {rows.iloc[0]} and {rows.iloc[1]} seem to repeat one answer for each of its skills",
        alternatives=[
            Alternative(condition="they are one answer", options={"repeats": "merge"}),
            Alternative(condition="each row is an answer", options={"repeats": "keep"}),
        ],
    )


def _repeated_answer_rows(frame: pd.DataFrame, rows: Array) -> tuple[Array, Array]:
    """Return the rows whose answer id occurs more than once, grouped by answer.

    The second array says for each of them whether the next row belongs to the same answer.
    """
    answer = frame["answer"]
    number = answer.to_numpy() if answer.dtype == float else pd.factorize(answer)[0]
    rows = rows[np.argsort(number[rows], kind="stable")]
    followed = _same_as_next(number[rows])
    recurs = np.flatnonzero(followed | np.roll(followed, 1))
    rows, followed = rows[recurs], followed[recurs]
    keys = [frame[name].cat.codes.to_numpy() for name in ("student", "problem") if name in frame]
    keys += [frame["time"].fillna(0).to_numpy()] if "time" in frame and len(rows) else []
    if any((followed & ~_same_as_next(key[rows])).any() for key in keys):
        rows = rows[np.lexsort([key[rows] for key in (*keys, number)])]
        followed = np.logical_and.reduce([_same_as_next(key[rows]) for key in (*keys, number)])
    return rows, followed


def _same_as_next(values: Array) -> Array:
    return np.append(values[1:] == values[:-1], False)[: len(values)]


def _with_merged_skills(
    skills: "pd.Series[Any]", rows: Array, followed: Array
) -> "pd.Categorical[str]":
    """Return the skills column, in which each group's last row has all the group's skills.

    `rows` lists the rows group by group, and `followed` is false at the last row of each group.
    """
    names, codes = ["", *skills.cat.categories], skills.cat.codes.to_numpy(np.int32) + 1
    ends = np.flatnonzero(~followed)
    lists = pa.LargeListArray.from_arrays(np.append(0, ends + 1), pa.array(names).take(codes[rows]))
    unions = pc.binary_join(lists, SKILL_SEPARATOR).dictionary_encode()
    codes[rows[ends]] = len(names) + unions.indices.to_numpy()
    names += [
        join_skill_ids(union.split(SKILL_SEPARATOR)) for union in unions.dictionary.to_pylist()
    ]
    return categorical(pd.Series(names, dtype="str"), codes)


def in_later_gradebook(frame: pd.DataFrame, keep: Array) -> Array:
    """Return a mask of the marks that a later download of the gradebook replaces.

    A gradebook has only one mark for each student and piece of work.
    """
    rows = frame.loc[keep & frame["is_whole"].notna(), ["student", "problem", "part"]]
    earlier = rows["part"] < rows.groupby(["student", "problem"])["part"].transform("max")
    return earlier.reindex(frame.index, fill_value=False).to_numpy()


def in_later_export(frame: pd.DataFrame, keep: Array, choices: Choices) -> Array:
    """Return a mask of the rows that a later, overlapping export also has.

    Two rows are the same answer if they have the same student, question and time.
    """
    rows = frame.filter(["student", "problem", "skills", "assignment", "time", "part"])
    rows = rows.loc[keep & frame["time"].notna()]
    for name in rows.columns.intersection(["assignment"]):  # One of the exports may lack it.
        rows[name] = rows[name].where(rows[name].notna().groupby(rows["student"]).transform("all"))
    unnamed = rows["problem"].isna() if "problem" in rows else pd.Series(True, rows.index)
    if "skills" in rows:
        rows["skills"] = rows["skills"].where(unnamed)
    rows["nth"] = rows.groupby(list(rows), dropna=False, sort=False).cumcount()
    # Two different quizzes can share a skill and a date. So a row with no problem and no time of
    # day counts as a repeat only if nearly all of that day's outcomes are repeated too.
    vague = (rows["time"] % DAY_SECONDS == 0) & unnamed
    rows["correct"] = frame["correct"].where(vague)
    rows["repeated"] = repeated = rows.drop(columns="part").duplicated(keep="last")

    def copied(*by: str) -> Any:
        shares = rows[vague].groupby(["part", "time", *by])["repeated"].transform("mean")
        return shares >= MIN_AGREEMENT_FOR_REPEATS

    overlap = choices.choose("exports repeat whole days", lambda: bool(copied().any()), False)
    repeated[vague] &= copied("student") & overlap
    return repeated.reindex(frame.index, fill_value=False).to_numpy()
