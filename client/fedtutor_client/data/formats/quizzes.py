"""The two shapes of a quiz's export. A format describes its own as a `Wide` or a `Long`."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fedtutor_client.data.drafts import meanings
from fedtutor_client.data.drafts.assembly import Draft
from fedtutor_client.data.formats import plain
from fedtutor_client.data.options import ReadOptions
from fedtutor_client.data.parsing import ids
from fedtutor_client.data.parsing.cells import Rows, as_numbers, categorical, first_filled, joined
from fedtutor_client.data.parsing.sheets import Sheet
from fedtutor_client.data.parsing.sources import natural_order
from fedtutor_common.protocol.arrays import Array

NUMBER = r"\d{1,9}(?:[.,]\d+)?"
ADDRESS = r"[^\s@]+@[^\s@]+\.\w+$"
DATE = r"(.*\d{4}|\d+[./-]\d+[./-]\d).*\d:\d\d"
PEOPLE = {meaning: plain.NAMES[meaning] for meaning in ("name", "first_name", "surname", "class")}
IDENTITIES = ("student", "username", "number", "known_as", "name", "first_name", "surname")


class Question(NamedTuple):
    id: str
    """Within its quiz."""
    position: int
    """Of its column of marks."""
    most: str = ""
    """Full marks, if the header states them."""
    wording: str = ""


def by_text(text: str, position: int, most: str = "") -> Question:
    """A question that goes by its number if it has one, and else by its name or a digest."""
    if number := ids.numbered(text := ids.as_read(text), bare=True):
        return Question(number, position, most)
    is_name = ids.without_text(text, words=1) == text and "/" not in text
    return Question(text if is_name else ids.digest(text.casefold()), position, most, text)


@dataclass(frozen=True)
class Wide:
    """A row for each sitting, and a column of marks for each question.

    >>> Wide("mine", {"student": "Email"}, [Question("Q. 1", position=3, most="2")])
    """

    format: str
    names: plain.Names
    questions: Sequence[Question]
    more: Mapping[str, Any] = field(default_factory=dict)
    """For a meaning that no header gives: its position, several, or a pattern. That is sought in
    each row's cells under the meaning `lead`, and the last that fits is taken."""
    prepare: Callable[[Rows], Array | None] = lambda _: None
    """May drop rows, change `rows["marks"]`, and return each question's full marks."""
    quiz: str = ""
    """If it is not the file's name."""
    scope: str = ""
    """Takes the quiz's place in the questions' ids."""
    remedy: str = ""
    """For marks above 1 where full marks are not stated. With none, the highest mark is full."""
    unread: Sequence[int] = ()
    """Columns that look like marks, but are not among the questions."""

    def __call__(self, sheet: Sheet, options: ReadOptions) -> Draft:
        """From here on, and in the counts of what is dropped, a row is one mark."""
        rows, quiz = self._load(sheet, options), self.quiz or sheet.title
        names = pd.Series([question.id for question in self.questions])
        labels = [*map(_numbered, names, names.groupby(names).cumcount())]
        most, notes = self.prepare(rows), _identify(sheet, rows)
        shares = self._shares(rows, options, most, labels, notes)
        rows.columns.setdefault("assignment", rows.columns.pop("marks").filled_with(quiz))
        draft, width = meanings.draft(sheet, rows, options, self.format), len(labels)
        quizzes = draft.frame["assignment"].cat
        scopes = [self.scope or name for name in [quiz, *quizzes.categories]]
        problems = pd.Series([ids.local(scope, label) for scope in scopes for label in labels])
        first = (quizzes.codes.to_numpy(np.int32) + 1) * np.int32(width)
        numbered = all(label.startswith("Q. ") for label in labels)
        order = np.argsort([*map(natural_order, labels)]) if numbered else np.arange(width)
        problem = categorical(problems, (first[:, None] + order.astype(np.int32)).ravel())
        columns = {name: cells.array.repeat(width) for name, cells in draft.frame.items()}
        score = shares[:, order].ravel()
        columns |= {"problem": problem, "correct": score, "score": score}
        texts = zip(problems, [one.wording for one in self.questions] * len(scopes), strict=True)
        draft.wording = {id: text for id, text in texts if text}
        if unread := [sheet.header[at][:40] for at in self.unread if sheet.header[at]]:
            notes.append(f"These columns are not read as questions: {unread[:20]}.")
        draft.dropped = Counter({why: count * width for why, count in rows.dropped.items()})
        return replace(draft, frame=pd.DataFrame(columns, copy=False), notes=draft.notes + notes)

    def _load(self, sheet: Sheet, options: ReadOptions) -> Rows:
        at = plain.locate(sheet, self.names, options)
        more = {k: v for k, v in self.more.items() if k not in {*at, *options.columns} and v != []}
        places = {name: where for name, where in more.items() if not isinstance(where, str)}
        rows = sheet.load({**at, **places, "marks": [one.position for one in self.questions]})
        for name, pattern in more.items():
            if isinstance(pattern, str) and "lead" in rows:
                lead = rows["lead"]
                lead = lead.without(~lead.cells(lead.texts.str.match(pattern)))
                last = lead.codes.shape[1] - 1 - lead.blank[:, ::-1].argmin(1)
                rows.columns[name] = lead.at(lead.codes[np.arange(len(last)), last], name)
        meanings.drop_totals(rows, *IDENTITIES)
        return rows

    def _shares(
        self, rows: Rows, options: ReadOptions, found: Any, labels: list[str], notes: list[str]
    ) -> Array:
        most = as_numbers(pd.Series([question.most for question in self.questions], dtype="str"))
        most = most if found is None else np.where(found > 0, found, most)
        if options.max_score != "highest" and (options.max_score or self.remedy):
            most = np.where(np.isnan(most), options.max_score or np.nan, most)
        elif np.isnan(most).any():
            marks, choices = rows["marks"].numbers(), rows["marks"].choices
            highest = dict(zip(labels, np.fmax.reduce(marks, initial=0).tolist(), strict=True))
            unusual = {label: top for label, top in highest.items() if top not in (0, 1)}
            tops = choices.choose(f"full marks in {choices.place}", lambda: unusual, {})
            notes.append("Where full marks are not stated, a question's highest mark is taken.")
            most = np.where(np.isnan(most), [tops.get(label, 1) for label in labels], most)
            return np.asarray(np.clip(marks / most, 0, 1), np.float32)
        return meanings.shares(rows["marks"], most, self.remedy)


@dataclass(frozen=True)
class Long:
    """A row for each answer. A question goes by its text, since its number may be shuffled.

    >>> Long("mine", {"student": "User", "problem": "No.", "wording": "Text", "score": "Mark"})
    """

    format: str
    names: plain.Names
    prepare: Callable[[Rows], None] = lambda _: None
    """May drop rows and change columns. It sets `made_problem` if questions have true ids."""
    quiz: str = ""
    """If it is not the file's name."""
    across: Mapping[str, list[int]] = field(default_factory=dict)
    """The columns of each meaning, where one row holds several answers side by side."""

    def __call__(self, sheet: Sheet, options: ReadOptions) -> Draft:
        rows = sheet.load(plain.locate(sheet, self.names, options) | {**self.across})
        rows.numbers = np.repeat(rows.numbers, width := len(self.across.get("score", [0])))
        for meaning, column in rows.columns.items():
            codes = column.codes.ravel() if meaning in self.across else column.codes.repeat(width)
            rows.columns[meaning] = replace(column, rows=rows.numbers).at(codes, column.name)
        notes = _identify(sheet, rows)
        plain.require_answers(sheet, rows.columns)
        self.prepare(rows)
        quiz, text = self.quiz or sheet.title, rows.columns.get("wording") or rows["problem"]
        rows.columns.setdefault("assignment", text.filled_with(quiz))
        if "made_problem" not in rows:
            asked = first_filled([text, rows["problem"]])
            rows.columns["asked"] = asked = asked.mapped(lambda cell: by_text(cell, 0).id)
            earlier = rows.earlier("student", "order", "asked")
            counts = pd.Series(range(earlier.max(initial=0) + 1)).astype("str")
            rows.columns["made_problem"] = joined(
                [asked, replace(asked, texts=counts, codes=earlier)],
                lambda id, count: id and ids.local(quiz, _numbered(id, count)),
            )
        draft = meanings.draft(sheet, rows, options, self.format)
        return replace(draft, notes=draft.notes + notes)


def _identify(sheet: Sheet, rows: Rows) -> list[str]:
    """A student goes by the first of these that their row has: id, username, number and name."""
    known, notes = rows.some("student", "username", "number"), []
    lacking = not known or np.logical_and.reduce([column.blank for column in known]).any()
    if lacking and (name := rows.columns.get("known_as") or meanings.full_names(rows)):
        notes.append("A student without an id is known by name, so two of one name count as one.")
        known.append(name)
    if not known or (len(rows.numbers) and all(column.blank.all() for column in known)):
        remedy = "name it by --column student=NAME (an anonymous quiz has none)"
        raise sheet.lacks("that tells students apart", remedy)
    rows.columns["student"] = first_filled(known)
    meanings.drop_nobodies(rows)
    return notes


def _numbered(id: str, earlier: int | str) -> str:
    """A quiz may have one text, or one number, twice."""
    return f"{id} ({int(earlier) + 1})" if int(earlier) else id
