"""The export as a live answer meets it: how it spells ids, how far it has got, and what it has."""

import math
import re
import time
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache

import numpy as np

from fedtutor_client.answers.question_edits import QuestionEdits
from fedtutor_client.answers.rows import ByStudent, Label, Question, Recorded, Row
from fedtutor_client.code.constructs import constructs
from fedtutor_client.code.programs import read_programs
from fedtutor_client.data.parsing import ids
from fedtutor_client.data.records import codes
from fedtutor_client.data.table import LOCAL_PREFIX, SKILL_SEPARATOR, Attempts
from fedtutor_common.protocol.arrays import Array

MOST_WORDS_IN_AN_ID = 4
SAME_MOMENT_SECONDS = 1
SAME_DAY_SECONDS = 86_400
"""An export may give a whole quiz one time, or leave out its time zone."""
JUST_NOW_SECONDS = 600
SPELLINGS_KEPT = 100_000
FEWEST_SOLVERS, MOST_SOLVERS = 3, 25

_UNFIT_FOR_AN_ID = re.compile(rf"[\x00-\x1f\ud800-\udfff]|{ids.EMAIL}")


class Export(ByStudent):
    """Its rows are as they came. Whoever shows or trains on them lays `edits` over them."""

    def __init__(self, attempts: Attempts, edits: QuestionEdits | None = None) -> None:
        self.edits = edits or QuestionEdits()
        self._own_wording = attempts.wording | self.edits.wording
        super().__init__(replace(attempts, wording=dict(self._own_wording)))
        self.wordings: dict[str, dict[str, str]] = {}
        """For each problem that a platform has named: its wordings, by the student who sent it."""
        frame = attempts.frame
        self.timed = "time" in frame or frame.empty
        self.takes_skills = "skills" in frame or frame.empty
        self.questions = _questions_in(attempts)
        """The number of rows with each."""
        self.problems = {p.removeprefix(LOCAL_PREFIX): (p, tags) for p, tags in self.questions if p}
        """By the name that users know: the problem's two cells."""
        self._has_ids = "answer" in frame
        self._skills = set(attempts.skills)
        self._named = {name.casefold(): skill for skill, name in attempts.skill_names.items()}
        self._spellings: dict[Question, Question] = {}
        times = frame["time"].to_numpy() if "time" in frame else np.full(len(frame), np.nan)
        self._times: Array = np.fmax(times, -math.inf)  # A blank comes first.
        self._reach = {student: _reach(self._times[span]) for student, span in self.spans.items()}

    def take_wording(self, labels: Iterable[Label]) -> None:
        """The export's own wording goes first, and then one that is no single student's."""
        for student, problem, text in (label for label in labels if label.problem):
            given = self.wordings.setdefault(problem, {})
            given[student] = text
            best = given.get("") or next(filter(None, given.values()), "")
            if best and problem not in self._own_wording:
                self.attempts.wording[problem] = best
            self._spellings = {}

    def reach(self, student: str) -> tuple[float, int]:
        """The time of the student's last row, and how many of their rows have that time."""
        return self._reach.get(student, (-math.inf, 0))

    def placed(self, row: Row) -> Recorded:
        """An answer that arrives now, with how far this export has got for its student."""
        (until, then), now = self.reach(row.student), time.time()
        live = now - (row.time or now) < JUST_NOW_SECONDS
        return Recorded(row, until, then, live and now < until < now + SAME_DAY_SECONDS)

    def row_with_id_of(self, row: Row) -> Row | None:
        """The row that this export has for the same student under the same answer id."""
        if row.student not in self.spans or not self._has_ids:
            return None
        hashes, places = self._ids
        at = bisect_left(hashes, wanted := hash((row.student, row.answer)))
        if at == len(hashes) or hashes[at] != wanted:
            return None
        (found,) = self.rows_in(slice(places[at], places[at] + 1))
        return found if (found.student, found.answer) == (row.student, row.answer) else None

    def may_have(self, recorded: Recorded) -> bool:
        """False if it certainly has no copy of the answer. This reads no history."""
        row, (until, then) = recorded.row, self.reach(recorded.row.student)
        if not then:
            return False
        if (until, then) != (recorded.exported_until, recorded.exported_then):
            return True
        if row.time and row.time < until + SAME_MOMENT_SECONDS:
            gaps = np.abs(self._times[self.spans[row.student]] - row.time)
            if gaps.min() < SAME_MOMENT_SECONDS:
                return True
        return self.row_with_id_of(row) is not None

    def spelt(self, problem: str | None, skills: str | None) -> Question:
        """A question as it was sent, with this export's ids for its problem and skills."""
        if (found := self._spellings.get((problem, skills))) is None:
            if len(self._spellings) > SPELLINGS_KEPT:
                self._spellings.clear()
            found = self._problem_for(problem), self._skills_for(skills)
            self._spellings[problem, skills] = found
        return found

    def question(self, problem: str | None, skills: str | None = None) -> Question:
        """As this export would hold it: with the problem's own skills if none were sent, and with
        none at all if the export has none, since the model was then trained without them."""
        problem, skills = self.spelt(problem, skills)
        _, tags = self.problems.get((problem or "").removeprefix(LOCAL_PREFIX), (None, None))
        return problem, (skills or tags) if self.takes_skills else None

    def conform(self, recorded: Recorded) -> Row:
        """A recorded answer as a row of this export. It has a time only if the export has times."""
        student, correct, problem, skills, answer, _, score, assignment, *rest = recorded.row
        moment, title = recorded.time if self.timed else None, assignment and _title(assignment)
        question = self.question(problem, skills)
        return Row._make((student, correct, *question, answer, moment, score, title, *rest))

    @cached_property
    def constructs(self) -> dict[str, Sequence[str]]:
        """By problem, what its first solvers' programs use, once there are enough of them."""
        frame, language = self.attempts.frame, self.attempts.language
        if not {"problem", "code"} <= set(frame):
            return {}
        solved = frame[frame["correct"]].dropna(subset=["problem", "code"])
        solved = solved.sort_values("time", kind="stable") if "time" in solved else solved
        solved = (
            solved.drop_duplicates(["problem", "student"]).groupby("problem").head(MOST_SOLVERS)
        )
        solved = solved[solved.groupby("problem")["student"].transform("size") >= FEWEST_SOLVERS]
        programs = read_programs(solved["code"].tolist(), language)
        found, problems = (
            constructs(programs, codes(solved, "problem")),
            self.attempts.ids("problem"),
        )
        return {problems[number]: names for number, names in found.items()}

    @cached_property
    def failed_tests(self) -> dict[tuple[str, str], str]:
        """By problem and code. Only an export says which tests a program failed."""
        columns = ["problem", "code", "failed"]
        rows = self.attempts.frame.reindex(columns=columns).dropna().itertuples(index=False)
        return {(problem, code): tests for problem, code, tests in rows}

    @cached_property
    def _ids(self) -> tuple[memoryview, Array]:
        """The sorted hashes of each row's student and answer id, and the row that each is from."""
        column = self.attempts.frame["answer"].array
        keys = (hash((student, id)) for student, at in self.spans.items() for id in column[at])
        hashes = np.fromiter(keys, np.int64, len(column))
        order = np.argsort(hashes)
        return hashes[order].data, order

    def _skills_for(self, tags: str | None) -> str | None:
        """A platform may give a skill's name for its id, or several in one as an export does."""
        given = [
            skill
            for tag in (tags.split(SKILL_SEPARATOR) if tags else ())
            for skill in ([tag] if self._skill_id(tag) else _listed_in(tag))
        ]
        return ids.skill_set([self._skill_id(skill) or skill for skill in given]) or None

    def _skill_id(self, tag: str) -> str | None:
        return tag if tag in self._skills else self._named.get(tag.casefold())

    def _problem_for(self, problem: str | None) -> str | None:
        if problem is None:
            return None
        problem = problem.removeprefix(LOCAL_PREFIX)
        if problem not in self.problems:  # Ids are shared, and a question's text must not be.
            if (digest := ids.digest(problem)) in self.problems:
                problem = digest
            elif problem not in self.wordings:  # Those have passed the rule for xAPI files.
                problem = ids.without_text(problem, words=MOST_WORDS_IN_AN_ID)
        return self.problems[problem][0] if problem in self.problems else problem


_title = lru_cache(ids.shared_title)


def _listed_in(tag: str) -> list[str]:
    """Escapes in a JSON list can stand for what no id may hold. Such a tag is taken as it is."""
    try:
        skills = ids.skills_in(tag, None)
    except UnicodeError:
        return [tag]
    return [tag] if any(map(_UNFIT_FOR_AN_ID.search, skills)) else skills


def _reach(times: Array) -> tuple[float, int]:
    last = int(times.argmax())
    return float(times[last]), len(times) - last


def _questions_in(attempts: Attempts) -> Counter[Question]:
    frame = attempts.frame
    problems, tags = ([None, *attempts.ids(name)] for name in ("problem", "skills"))
    keys = (codes(frame, "problem") + np.int64(1)) * len(tags) + codes(frame, "skills") + 1
    found = zip(*(part.tolist() for part in np.unique(keys, return_counts=True)), strict=True)
    return Counter({(problems[key // len(tags)], tags[key % len(tags)]): n for key, n in found})
