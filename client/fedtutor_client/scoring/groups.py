"""A school's part of the table of fairness. Nothing else reads a student's group."""

import logging
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from fedtutor_client.data.records import NONE, category_codes
from fedtutor_client.data.split import stable_hash
from fedtutor_client.data.table import Attempts
from fedtutor_common.protocol.arrays import Array
from fedtutor_common.protocol.modelfile import ModelFile
from fedtutor_common.scoring.fairness import ROW_SIZE, group_row
from fedtutor_common.settings.run import MAX_GROUP_NAME, MAX_GROUPS

if TYPE_CHECKING:  # It imports torch, which `groups_in` does not need.
    from fedtutor_client.scoring.predictions import Predictions

EARLY_SHARE = 0.4
"""The attention list is drawn up as it would have been after this share of a class's answers."""
BOTTOM_SHARE = 0.2
FEWEST_LATER_ANSWERS = 3

AttentionLister = Callable[[ModelFile, Attempts], Collection[str]]
"""The students whom a model puts on the attention lists, given these answers alone."""


def groups_in(data: Iterable[Attempts]) -> tuple[str, ...]:
    """The names of the `MAX_GROUPS` largest groups, in alphabetical order."""
    sizes: Counter[str] = Counter()
    spelt: dict[str, str] = {}
    for attempts in data:
        for name, students in _group_of_students(attempts).value_counts().items():
            sizes[spelt.setdefault(_key(str(name)), str(name))] += students
    names = [name for name, _ in sizes.most_common() if len(name) <= MAX_GROUP_NAME]
    if left_out := len(sizes) - len(names[:MAX_GROUPS]):
        message = "%d groups are left out: only the %d largest with short names are compared."
        logging.getLogger(__name__).warning(message, left_out, MAX_GROUPS)
    return tuple(sorted(names[:MAX_GROUPS]))


def group_table(
    groups: Sequence[str],
    attempts: Attempts,
    scored: "Predictions",
    model: ModelFile,
    lister: AttentionLister | None,
) -> Array:
    """[groups, ROW_SIZE]. A student who is in none of `groups` adds nothing.

    Args:
        groups: Their names, in any case.
        attempts: All of the school's answers.
        scored: The predictions of held-out answers.
        model: The one that made them.
        lister: Without one, the table says nothing of the attention list.
    """
    place = {_key(name): row for row, name in enumerate(groups)}
    group = np.full(len(ids := attempts.ids("student")), NONE)
    named = _group_of_students(attempts)
    group[named.index] = [place.get(_key(name), NONE) for name in named]
    if (group == NONE).all():
        return np.zeros((len(groups), ROW_SIZE))
    student = category_codes(attempts.frame, "student")[scored.rows]
    batch = np.array([stable_hash(f"batch of {name}") >> 1 for name in ids])[student]
    followed = missed = np.zeros(len(ids), bool)
    if lister and (early := early_answers(attempts)).any():
        followed = did_badly(attempts, ~early)
        missed = ~pd.Index(ids).isin(list(lister(model, attempts.where(early))))
    rows = []
    for row in range(len(groups)):
        own, listed = group[student] == row, ~missed[followed & (group == row)]
        rows.append(
            group_row(student[own], batch[own], scored.chances[own], scored.labels[own], listed)
        )
    return np.stack(rows)


def early_answers(attempts: Attempts) -> Array:
    """[N] the first `EARLY_SHARE` of each class's answers or, without times, of each student's."""
    frame = attempts.frame
    if "time" in frame and frame["time"].notna().all():
        times = frame["time"].groupby(category_codes(frame, "class"))
        early = frame["time"] <= times.transform("quantile", EARLY_SHARE)
        if early.mean() <= 1.5 * EARLY_SHARE:  # Or the answers of one sitting share a time.
            return early.to_numpy()
    own = frame["correct"].groupby(category_codes(frame, "student"))
    return (own.cumcount() < EARLY_SHARE * own.transform("size")).to_numpy()


def did_badly(attempts: Attempts, later: Array) -> Array:
    """[students] whether each is in the school's bottom fifth on the `later` answers.

    Each answer is compared with its question's mean. A student with no earlier answer is left
    out.
    """
    frame, size = attempts.frame, len(attempts.ids("student"))
    student, right = category_codes(frame, "student"), frame["correct"].astype(float)
    usual = right.groupby(
        [category_codes(frame, "problem"), category_codes(frame, "skills")]
    ).transform("mean")
    answers = np.bincount(student[later], minlength=size)
    result = np.bincount(student[later], (right - usual)[later], size) / np.maximum(answers, 1)
    known = (answers >= FEWEST_LATER_ANSWERS) & (np.bincount(student[~later], minlength=size) > 0)
    if not known.any():
        return np.zeros(size, bool)
    bottom: Array = known & (result < 0) & (result <= np.quantile(result[known], BOTTOM_SHARE))
    return bottom


def _group_of_students(attempts: Attempts) -> "pd.Series[str]":
    """By student index, the first that the export gives. A student may have none."""
    if "group" not in attempts.frame:
        return pd.Series([], index=np.empty(0, np.int64), dtype=str)
    frame = attempts.frame
    return frame["group"].groupby(category_codes(frame, "student")).first().dropna().astype(str)


def _key(name: str) -> str:
    return name.strip().casefold()
