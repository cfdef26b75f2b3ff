"""Applies teachers' changes to questions to all answers, whichever source they came from."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from fedtutor_client.answers.rows import AttemptRow
from fedtutor_client.data.drafts.marking import is_accepted
from fedtutor_client.data.parsing import ids
from fedtutor_client.data.table import Attempts, drop_unused_categories, typed

if TYPE_CHECKING:
    from fedtutor_client.answers.edit_log import Edit
    from fedtutor_client.answers.links import StudentIdLinks


class QuestionEdits:
    """Teachers' changes to questions' skills, wording and keys, and the questions that they omit.

    A later edit of a question overrides an earlier one. A teacher's key or omission applies only to
    their class: the students who were in it at the time, and the students in its uploaded files.

    Args:
        edits: The edits that are not undone, oldest first.
        links: Gives the id of each student's record.
    """

    def __init__(self, edits: Sequence["Edit"] = (), links: "StudentIdLinks | None" = None) -> None:
        self.tags: dict[str, str] = {}
        """For each problem whose skills were edited, its new cell in the `skills` column."""
        self.wording: dict[str, str] = {}
        self.dismissed: set[str] = set()
        """The problems that a teacher has found to be sound."""
        self._marking = defaultdict[str, list[tuple[set[str] | None, str | None]]](list)
        """For each problem, a list of (students, key). `students` is None if the edit applies to
        everyone, and `key` is None if the problem is omitted."""
        in_files = defaultdict[str, set[str]](set)
        for edit in edits:
            if edit.kind == "upload":
                in_files[edit.classroom].update(edit.students)
        for edit in edits:
            if edit.kind == "tags":
                self.tags |= dict.fromkeys(edit.problems, ids.join_skill_ids([*edit.skills]))
            elif edit.kind == "wording":
                self.wording |= dict.fromkeys(edit.problems, edit.text)
            elif edit.kind == "dismissal":
                self.dismissed.update(edit.problems)
            elif edit.kind in ("key", "omission"):
                own = {*edit.students, *in_files[edit.classroom]}
                whose = None if edit.by_school else {*map(links.student, own)} if links else own
                for problem in edit.problems:
                    self._marking[problem].append((whose, edit.text or None))

    def rows(self, rows: Iterable[AttemptRow]) -> list[AttemptRow]:
        """Return the rows with the edits applied, without those whose question is omitted."""
        return list(filter(None, map(self.row, rows)) if self.tags or self._marking else rows)

    def row(self, row: AttemptRow) -> AttemptRow | None:
        """Return the row with the edits applied, or None if its question is omitted."""
        if tags := self.tags.get(row.problem or ""):
            row = row._replace(skills=tags)
        for whose, key in self._marking.get(row.problem or "", ()):
            if whose is None or row.student in whose:
                if key is None:
                    return None
                if row.response is not None:
                    is_right = is_accepted(row.response, key)
                    row = row._replace(correct=is_right, score=float(is_right), key=key)
        return row

    def table(self, attempts: Attempts) -> Attempts:
        """Return the table with the edits applied, or the same object if no edit applies."""
        edited = [each for each in attempts.ids("problem") if each in self.tags]
        edited += [each for each in attempts.ids("problem") if each in self._marking]
        if not edited:
            return attempts
        frame = attempts.frame.copy()
        at = np.flatnonzero(frame["problem"].isin(edited))
        given = frame.iloc[at].reindex(columns=["student", "problem", "response"])
        given["student"] = (
            given["student"].astype("str").where(given["problem"].isin(self._marking))
        )
        cases, distinct = pd.MultiIndex.from_frame(given.astype("str").fillna("")).factorize()
        rows = [
            self.row(AttemptRow(student, False, problem, response=response or None))
            for student, problem, response in distinct
        ]
        for name in "skills", "key", "score", "correct":
            cells = [
                getattr(row, name) if row and (name == "skills" or row.key) else None
                for row in rows
            ]
            if (is_new := np.array([cell is not None for cell in cells])[cases]).any():
                column = np.array(frame[name] if name in frame else [np.nan] * len(frame), object)
                column[at[is_new]] = np.array(cells, object)[cases[is_new]]
                frame[name] = column.tolist()
        kept = np.ones(len(frame), bool)
        kept[at] = np.array([row is not None for row in rows])[cases]
        return replace(
            attempts, frame=drop_unused_categories(typed(frame)[kept].reset_index(drop=True))
        )
