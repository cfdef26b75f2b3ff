"""An index of the school's export, for matching live answers with it.

It says how the export spells ids, where each student's rows end, and which answers it has.
"""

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
from fedtutor_client.answers.rows import AttemptRow, Label, Question, RecordedAnswer, RowsByStudent
from fedtutor_client.code.constructs import constructs
from fedtutor_client.code.programs import read_programs
from fedtutor_client.data.parsing import ids
from fedtutor_client.data.records import category_codes
from fedtutor_client.data.table import LOCAL_PREFIX, SKILL_SEPARATOR, Attempts
from fedtutor_common.durations import DAY_SECONDS
from fedtutor_common.protocol.arrays import Array

MOST_WORDS_IN_AN_ID = 4
SAME_MOMENT_SECONDS = 1
SAME_DAY_SECONDS = DAY_SECONDS
"""How far apart two copies of an answer may be in time. An export may give one time to a whole
quiz, or leave out its time zone."""
JUST_NOW_SECONDS = 600
SPELLINGS_KEPT = 100_000
FEWEST_SOLVERS, MOST_SOLVERS = 3, 25

_UNFIT_FOR_AN_ID = re.compile(rf"[\x00-\x1f\ud800-\udfff]|{ids.EMAIL}")


class Export(RowsByStudent):
    """The school's export, indexed by student, question and answer id.

    The rows are unedited. Code that shows them or trains on them must first apply `edits`.
    """

    def __init__(self, attempts: Attempts, edits: QuestionEdits | None = None) -> None:
        self.edits = edits or QuestionEdits()
        self._own_wording = attempts.wording | self.edits.wording
        super().__init__(replace(attempts, wording=dict(self._own_wording)))
        self.wordings: dict[str, dict[str, str]] = {}
        """For each problem that a platform has named: its wordings, keyed by the student who sent
        each. The key is blank for a wording that is not specific to one student."""
        frame = attempts.frame
        self.timed = "time" in frame or frame.empty
        self.takes_skills = "skills" in frame or frame.empty
        self.questions = _count_questions(attempts)
        """The number of rows for each question."""
        self.problems = {p.removeprefix(LOCAL_PREFIX): (p, tags) for p, tags in self.questions if p}
        """Each problem's `problem` and `skills` cells, keyed by its id without `LOCAL_PREFIX`."""
        self._has_ids = "answer" in frame
        self._skills = set(attempts.skills)
        self._skill_by_name = {
            name.casefold(): skill for skill, name in attempts.skill_names.items()
        }
        self._spellings: dict[Question, Question] = {}
        times = frame["time"].to_numpy() if "time" in frame else np.full(len(frame), np.nan)
        self._times: Array = np.fmax(times, -math.inf)  # A missing time sorts first.
        self._last_time_and_count = {
            student: _last_time_and_count(self._times[span]) for student, span in self.spans.items()
        }

    def add_wordings(self, labels: Iterable[Label]) -> None:
        """Add the problem wordings that platforms have sent.

        The export's own wording is preferred, and then one that is not specific to one student.
        """
        for student, problem, text in (label for label in labels if label.problem):
            given = self.wordings.setdefault(problem, {})
            given[student] = text
            best = given.get("") or next(filter(None, given.values()), "")
            if best and problem not in self._own_wording:
                self.attempts.wording[problem] = best
            self._spellings = {}

    def last_time_and_count(self, student: str) -> tuple[float, int]:
        """Return the time of the student's last row, and how many of their rows have that time."""
        return self._last_time_and_count.get(student, (-math.inf, 0))

    def with_export_position(self, row: AttemptRow) -> RecordedAnswer:
        """Return an answer that arrives now, together with where its student's exported rows
        end."""
        (until, then), now = self.last_time_and_count(row.student), time.time()
        live = now - (row.time or now) < JUST_NOW_SECONDS
        return RecordedAnswer(row, until, then, live and now < until < now + SAME_DAY_SECONDS)

    def row_with_id_of(self, row: AttemptRow) -> AttemptRow | None:
        """Return the exported row with the same student and answer id as `row`, if there is one."""
        if row.student not in self.spans or not self._has_ids:
            return None
        hashes, places = self._answer_id_index
        at = bisect_left(hashes, wanted := hash((row.student, row.answer)))
        if at == len(hashes) or hashes[at] != wanted:
            return None
        (found,) = self.rows_in(slice(places[at], places[at] + 1))
        return found if (found.student, found.answer) == (row.student, row.answer) else None

    def may_have_copy(self, recorded: RecordedAnswer) -> bool:
        """Whether the export may have a copy of the answer. If False, it certainly has none.

        This is a quick check that does not read the student's history.
        """
        row, (until, then) = recorded.row, self.last_time_and_count(recorded.row.student)
        if not then:
            return False
        if (until, then) != (recorded.exported_until, recorded.exported_then):
            return True
        if row.time and row.time < until + SAME_MOMENT_SECONDS:
            gaps = np.abs(self._times[self.spans[row.student]] - row.time)
            if gaps.min() < SAME_MOMENT_SECONDS:
                return True
        return self.row_with_id_of(row) is not None

    def with_export_ids(self, problem: str | None, skills: str | None) -> Question:
        """Return a question that a source sent, with this export's ids for its problem and
        skills."""
        if (found := self._spellings.get((problem, skills))) is None:
            if len(self._spellings) > SPELLINGS_KEPT:
                self._spellings.clear()
            found = self._problem_for(problem), self._skills_for(skills)
            self._spellings[problem, skills] = found
        return found

    def question(self, problem: str | None, skills: str | None = None) -> Question:
        """Return the `problem` and `skills` cells that this export would have for a question.

        If no skills were sent, the problem's own are used. If the export has no skills, none are
        returned, because the model was then trained without them.
        """
        problem, skills = self.with_export_ids(problem, skills)
        _, tags = self.problems.get((problem or "").removeprefix(LOCAL_PREFIX), (None, None))
        return problem, (skills or tags) if self.takes_skills else None

    def to_export_row(self, recorded: RecordedAnswer) -> AttemptRow:
        """Convert a recorded answer to a row of this export, with a time only if it has times."""
        student, correct, problem, skills, answer, _, score, assignment, *rest = recorded.row
        moment, title = recorded.time if self.timed else None, assignment and _title(assignment)
        question = self.question(problem, skills)
        return AttemptRow._make((student, correct, *question, answer, moment, score, title, *rest))

    @cached_property
    def constructs(self) -> dict[str, Sequence[str]]:
        """For each problem with enough solvers, the constructs in its first solvers' programs."""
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
            constructs(programs, category_codes(solved, "problem")),
            self.attempts.ids("problem"),
        )
        return {problems[number]: names for number, names in found.items()}

    @cached_property
    def failed_tests(self) -> dict[tuple[str, str], str]:
        """The tests that each program failed, keyed by problem and code. Only exports have this."""
        columns = ["problem", "code", "failed"]
        rows = self.attempts.frame.reindex(columns=columns).dropna().itertuples(index=False)
        return {(problem, code): tests for problem, code, tests in rows}

    @cached_property
    def _answer_id_index(self) -> tuple[memoryview, Array]:
        """The sorted hashes of each row's student and answer id, and the row that each is from."""
        column = self.attempts.frame["answer"].array
        keys = (hash((student, id)) for student, at in self.spans.items() for id in column[at])
        hashes = np.fromiter(keys, np.int64, len(column))
        order = np.argsort(hashes)
        return hashes[order].data, order

    def _skills_for(self, tags: str | None) -> str | None:
        """Return the `skills` cell for the tags that a platform sent.

        A tag may be a skill's name instead of its id, or may list several skills as an export does.
        """
        given = [
            skill
            for tag in (tags.split(SKILL_SEPARATOR) if tags else ())
            for skill in ([tag] if self._skill_id(tag) else _skills_listed_in(tag))
        ]
        return ids.join_skill_ids([self._skill_id(skill) or skill for skill in given]) or None

    def _skill_id(self, tag: str) -> str | None:
        return tag if tag in self._skills else self._skill_by_name.get(tag.casefold())

    def _problem_for(self, problem: str | None) -> str | None:
        if problem is None:
            return None
        problem = problem.removeprefix(LOCAL_PREFIX)
        if problem not in self.problems:  # Ids are shared, and a question's text must not be.
            if (digest := ids.hashed_text_id(problem)) in self.problems:
                problem = digest
            # A problem in `wordings` has already passed the check that xAPI files get.
            elif problem not in self.wordings:
                problem = ids.hash_if_question_text(problem, words=MOST_WORDS_IN_AN_ID)
        return self.problems[problem][0] if problem in self.problems else problem


_title = lru_cache(ids.shared_title)


def _skills_listed_in(tag: str) -> list[str]:
    """Split a tag that lists several skills.

    Escapes in a JSON list can decode to text that no id may contain. Such a tag is not split.
    """
    try:
        skills = ids.skills_in(tag, None)
    except UnicodeError:
        return [tag]
    return [tag] if any(map(_UNFIT_FOR_AN_ID.search, skills)) else skills


def _last_time_and_count(times: Array) -> tuple[float, int]:
    last = int(times.argmax())
    return float(times[last]), len(times) - last


def _count_questions(attempts: Attempts) -> Counter[Question]:
    frame = attempts.frame
    problems, tags = ([None, *attempts.ids(name)] for name in ("problem", "skills"))
    keys = (
        (category_codes(frame, "problem") + np.int64(1)) * len(tags)
        + category_codes(frame, "skills")
        + 1
    )
    found = zip(*(part.tolist() for part in np.unique(keys, return_counts=True)), strict=True)
    return Counter({(problems[key // len(tags)], tags[key % len(tags)]): n for key, n in found})
