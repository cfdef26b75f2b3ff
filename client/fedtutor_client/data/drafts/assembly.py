"""Builds `Attempts` from the formats' drafts: joins files, merges repeats, sorts and counts."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import union_categoricals

from fedtutor_client.data.clarification import Alternative, Refusal
from fedtutor_client.data.drafts import repeats
from fedtutor_client.data.options import STUDENT_FROM_NAME, ReadOptions
from fedtutor_client.data.parsing.choices import Choices
from fedtutor_client.data.parsing.limits import MAX_SKILLS_PER_ANSWER
from fedtutor_client.data.table import COLUMNS, SKILL_SEPARATOR, Attempts, drop_unused_categories
from fedtutor_common.errors import InputError, NoAnswers
from fedtutor_common.protocol.arrays import Array

MERGED_ROW_REASON = "merged with another row of the same answer"


@dataclass
class Draft:
    """One sheet's answers, in file order.

    `frame` has the columns of `Attempts.frame`, and these:

    - `row`: the row's number in the sheet.
    - `order` (optional): a number by which to sort the answers.
    - `part` (optional): which of several overlapping exports the row is from.
    - `is_whole` (optional): 1 if the row's file has every student's only mark for the question.

    `correct` is a float here, and NaN if unknown. `answer` may also be a float, which is far
    cheaper to sort than text.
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
    """Whether to sort by `order` first, even where there are times."""
    withdrawn: set[str] = field(default_factory=set)
    """The ids of answers, in this file or another, that the source has voided."""
    wording: dict[str, str] = field(default_factory=dict)
    student_names: dict[str, str] = field(default_factory=dict)
    read_beside: set[str] = field(default_factory=set)
    """The names of other sheets from which this draft took data."""


def concatenate(drafts: Sequence[Draft], source: str) -> Draft:
    """Return the drafts as one draft. `source` names the whole export in messages."""
    if len(drafts) == 1:
        return drafts[0]
    languages = {draft.language for draft in drafts} - {None}
    if len(languages) > 1:
        raise InputError(f"{source} has code in several languages; give one folder for each.")
    _require_one_name_each(drafts, source)
    frames, parts = [draft.frame for draft in drafts], 0
    for frame in frames:
        if "answer" in frame:
            frame["answer"] = _as_text(frame["answer"].array)
        frame["part"] = np.asarray(frame.get("part", 0), np.int32) + np.int32(parts)
        parts = int(frame["part"].to_numpy().max(initial=parts)) + 1
    columns = {}
    for name in dict.fromkeys(name for frame in frames for name in frame.columns):
        empty = next(frame[name][:0] for frame in frames if name in frame)
        pieces = [one.pop(name) if name in one else empty.reindex(one.index) for one in frames]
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


def _require_one_name_each(drafts: Sequence[Draft], source: str) -> None:
    """Refuse mark books that use the same ids for different students.

    This happens when each class's mark book numbers its students from 1.
    """
    seen: dict[str, str] = {}
    for draft in (one for one in drafts if one.format == "markbook"):
        both = [(id, seen[id], name) for id, name in draft.student_names.items() if id in seen]
        clashes = [one for one in both if _words(one[1]) != _words(one[2])]
        if 2 * len(clashes) > len(both) > 1:
            id, earlier, name = clashes[0]
            by_name = {"columns": {"student": STUDENT_FROM_NAME}}
            raise Refusal(
                source,
                f"{id!r} is {name!r} in {draft.source} and {earlier!r} before; give each student "
                "an id of their own",
                alternatives=[Alternative(condition="no two have one name", options=by_name)],
            )
        seen |= draft.student_names


def _words(name: str) -> set[str]:
    return {word for word in re.findall(r"\w+", name.casefold()) if len(word) > 1}


def build_attempts(
    draft: Draft, options: ReadOptions, choices: Choices, *, only_to_count: bool = False
) -> Attempts:
    """Return the draft as `Attempts`: drop rows that are not answers, merge repeats and sort.

    Args:
        draft: The whole export's answers. Its frame is consumed.
        options: The user's options for reading.
        choices: Makes or looks up the decisions about this export.
        only_to_count: If true, the table is left unsorted and has no answer ids.
    """
    frame, students = draft.frame, len(draft.frame["student"].cat.categories)
    keep = _select_answer_rows(draft, options, choices)
    if not keep.any():
        counts = "; ".join(f"{reason}: {rows}" for reason, rows in (+draft.dropped).items())
        error = InputError if {*+draft.dropped} - {"blank row"} else NoAnswers
        raise error(f"{draft.source} has no answers ({counts or 'no rows'}); check the export.")
    keys = [name for name in ("order", "time") if name in frame]
    keys = keys[::-1] if draft.trust_order else keys
    rows = (
        np.flatnonzero(keep) if only_to_count else _sorted_rows(frame, np.flatnonzero(keep), keys)
    )
    frame["correct"] = frame["correct"] == 1
    names = [name for name in COLUMNS if name in frame and not (only_to_count and name == "answer")]
    columns = {name: frame.pop(name).array for name in names}
    if not (only_to_count and keep.all()):
        columns = {name: columns.pop(name).take(rows) for name in names}
    if "answer" in columns:
        columns["answer"] = _as_text(columns["answer"])
    table = drop_unused_categories(pd.DataFrame(columns, copy=False))
    if "code" in table:
        choices.applied.add("language")
    language = options.language or choices.choose("language", lambda: draft.language or "", "")
    attempts = Attempts(
        table,
        format=draft.format,
        ordered_by=keys[-1] if keys else "file order",
        language=language if language and "code" in table else None,
        dropped=dict(+draft.dropped),
        students_dropped=students - len(table["student"].cat.categories),
        notes=tuple(draft.notes),
        generated=choices.choose("generated", lambda: draft.generated, False),
        wording=draft.wording,
        student_names=draft.student_names,
    )
    if (
        max((one.count(SKILL_SEPARATOR) for one in attempts.ids("skills")), default=0)
        >= MAX_SKILLS_PER_ANSWER
    ):
        raise InputError(
            f"{draft.source} gives an answer over {MAX_SKILLS_PER_ANSWER} skills; keep fewer."
        )
    titles = draft.skill_names
    attempts.skill_names.update({key: titles[key] for key in attempts.skills if key in titles})
    return attempts


def _select_answer_rows(draft: Draft, options: ReadOptions, choices: Choices) -> Array:
    """Return a mask of the rows that are answers.

    It also counts the other rows in `draft.dropped`, and removes the columns that no answer fills.
    """
    frame, keep = draft.frame, np.ones(len(draft.frame), bool)

    def drop(unwanted: Any, reason: str) -> None:
        unwanted = keep & np.asarray(unwanted)
        draft.dropped[reason] += int(np.count_nonzero(unwanted))
        keep[unwanted] = False

    def lacks_problem_and_skill() -> Any:
        return np.logical_and.reduce([frame[n].isna() for n in ("problem", "skills") if n in frame])

    def is_empty(name: str) -> bool:
        return not (frame[name].notna().to_numpy() & keep).any()

    if draft.withdrawn and "answer" in frame:
        drop(_as_text(frame["answer"].array).isin([*draft.withdrawn]), "voided")
    drop(frame["correct"].isna(), "no outcome")
    drop(lacks_problem_and_skill(), "no problem or skill")
    optional = sorted({*frame} - {"student", "correct", "row", "part"})
    for name in choices.choose("empty columns", lambda: [*filter(is_empty, optional)], []):
        if name in optional and not (name == "skills" and options.skills_file):
            if not is_empty(name):
                draft.notes.append(f"The {name} column is not used: it is fixed as empty.")
            del frame[name]
    drop(lacks_problem_and_skill(), "no problem or skill")
    if options.repeats != "keep" and "answer" in frame:
        drop(repeats.merge_by_answer_id(frame, keep, draft.source), MERGED_ROW_REASON)
    if options.repeats != "keep" and "problem" in frame and "skills" in frame:
        drop(
            repeats.merge_skill_rows(frame, keep, draft.source, told=options.repeats == "merge"),
            MERGED_ROW_REASON,
        )
    elif options.repeats != "keep" and {"skills", "time"} <= {*frame} and "answer" not in frame:
        drop(
            repeats.merge_simultaneous_rows(
                frame, keep, draft.source, told=options.repeats == "merge"
            ),
            MERGED_ROW_REASON,
        )
    if "skills" in frame or "answer" in frame:
        choices.applied.add("repeats")
    if "part" in frame and "is_whole" in frame:
        drop(repeats.in_later_gradebook(frame, keep), "also in another export")
    if "part" in frame and "time" in frame:
        drop(repeats.in_later_export(frame, keep, choices), "also in another export")
    return keep


def _as_text(ids: Any) -> Any:
    if ids.dtype == "str":
        return ids
    whole = pa.array(np.asarray(ids), from_pandas=True).cast(pa.int64(), safe=False)
    return pd.array(whole.cast(pa.large_string()), "str")


def _sorted_rows(frame: pd.DataFrame, rows: Array, keys: list[str]) -> Array:
    """Return `rows` sorted by student and then by `keys`, of which the last counts most.

    A row that lacks a key stays right after the student's previous row.
    """
    student = frame["student"].cat.codes.to_numpy()
    columns = [frame[name] for name in keys]
    if "order" in keys and "part" in frame:  # `order` may start again in each file.
        numbered = frame[["student", "order", "part"]].take(rows).dropna().drop_duplicates()
        afresh = numbered["student"][numbered.duplicated(["student", "order"])]
        columns.insert(keys.index("order") + 1, frame["student"].isin(afresh) * frame["part"])
    values = [np.asarray(column)[rows] for column in columns]
    for at, key in enumerate(values):
        if np.isnan(key).any():
            values[at] = pd.Series(key).groupby(student[rows]).ffill().fillna(-np.inf).to_numpy()
    return rows[np.lexsort([*values, student[rows]])]
