"""A school's export and the files that its teachers have uploaded, as one table."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from fedtutor_client.answers.edit_log import Edit
from fedtutor_client.data.table import LOCAL_PREFIX, Attempts, typed
from fedtutor_common.protocol.arrays import Array

Uploads = Sequence[tuple[Edit, Attempts]]


class CombinedUploads(NamedTuple):
    attempts: Attempts
    counted: Counter[str]
    """For each upload's id, the number of its answers that no later upload has replaced."""


def combine(export: Attempts, uploads: Uploads) -> CombinedUploads:
    """Files add up, and a later one wins in three cases:

    - It has the same title and class. It then replaces the quizzes that it has, whole.
    - It has the same student at the same question, with the same time or answer id.
    - It has the same student at the same question of a quiz, and neither has a time.

    Without times, a quiz keeps the place in the term that its first copy had.

    Args:
        export: The school's own, which counts as the earliest file.
        uploads: Those in force, the oldest first.
    """
    if not uploads:
        return CombinedUploads(export, Counter())
    tables = [export, *(table for _, table in uploads)]
    titles = pd.factorize(pd.Index([repr((edit.classroom, edit.title)) for edit, _ in uploads]))[0]
    part = np.repeat(np.arange(len(tables)), [len(each.frame) for each in tables])
    title = np.append(-1, titles)[part]
    frame = typed(pd.concat([each.frame for each in tables if len(each.frame)], ignore_index=True))
    kept = np.flatnonzero(~_is_replaced(frame, part, title))
    student = frame["student"].cat.codes.to_numpy()
    kept = kept[np.lexsort([title[kept], student[kept]])]
    if "time" in frame:
        moment = frame["time"].iloc[kept].groupby(student[kept]).ffill().fillna(-np.inf)
        kept = kept[np.lexsort([moment.to_numpy(), student[kept]])]
    if export.frame.empty:
        # Answers from a platform keep their times and skills only where the table has the columns.
        frame["time"] = frame.get("time", np.nan)
        if "skills" not in frame:
            frame["skills"] = pd.Categorical([None] * len(frame), pd.Index([], dtype="str"))
    whole = replace(
        export,
        frame=typed(frame).iloc[kept],
        language=next(filter(None, (each.language for each in tables)), None),
        generated=all(each.generated for each in tables if len(each.frame)),
        skill_names={id: name for each in tables[::-1] for id, name in each.skill_names.items()},
        wording={id: text for each in tables for id, text in each.wording.items()},
        student_names={id: name for each in tables for id, name in each.student_names.items()}
        | export.student_names,
    )
    counts = np.bincount(part[kept], minlength=len(tables))[1:].tolist()
    counted = Counter({edit.id: count for (edit, _), count in zip(uploads, counts, strict=True)})
    return CombinedUploads(whole.where(np.ones(len(kept), bool)), counted)


def _is_replaced(frame: pd.DataFrame, part: Array, title: Array) -> Array:
    """Return an [N] mask of the rows that a later file replaces.

    Args:
        frame: The N rows of all the files.
        part: [N] The number of each row's file, oldest file first.
        title: [N] A code that is the same for the rows of all copies of one file.
    """

    def numbers(name: str) -> Array:
        return pd.factorize(frame[name])[0] if name in frame else np.full(len(frame), -1)

    def has_later(*keys: Array) -> Array:
        return np.asarray(part < pd.Series(part).groupby([*keys], sort=False).transform("max"))

    student, problem, time, answer = map(numbers, ("student", "problem", "time", "answer"))
    asked = np.where(problem < 0, -2 - numbers("skills"), problem)
    of_a_quiz = np.zeros(len(frame), bool)
    if "problem" in frame:
        of_a_quiz = frame["problem"].str.startswith(LOCAL_PREFIX, na=False).to_numpy(bool)
    replaced = has_later(title, numbers("class"), numbers("assignment"))
    # A row that is already replaced must not replace another in its turn.
    part = np.where(replaced, -1, part)
    replaced = replaced | (has_later(student, asked, time) & ((time >= 0) | of_a_quiz))
    return np.asarray(replaced | (has_later(student, asked, answer) & (answer >= 0)))
