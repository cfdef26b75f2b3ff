"""The failing submissions to one programming exercise, grouped by what was wrong with them.

A submission joins a group by the first of these that it has in common with other submissions:

1. The same error message or, if it has none, the same likely cause of not compiling.
2. The same edit that later fixed it.
3. Code that no working program has, or the lack of code that every working program has.
4. A similar error message, or the same verdict from the judge.
5. The same kind of edit that later fixed it.
6. The same failed tests.

A submission is in at most one group, and a group has at least two students.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property, partial
from weakref import WeakKeyDictionary

import numpy as np

from fedtutor_client.code.programs import read_listings
from fedtutor_client.tutoring.programs import compile_failures, edits
from fedtutor_client.tutoring.programs.contrasts import (
    DistinguishingPhrases,
    fix_title,
    phrases,
    without_literals,
)
from fedtutor_client.tutoring.programs.edits import CodeEdit
from fedtutor_client.tutoring.programs.messages import (
    describe_judge_verdict,
    error_category,
    normalise_error,
)
from fedtutor_client.tutoring.snapshot import Snapshot

FEWEST_STUDENTS_WITH_MISTAKE = 2
MAX_EDITS_PER_FIX = 6
"""A fix with more edits than this does not show which of them mattered."""
MIN_STUDENTS_FOR_COMMON_WORD = 3
"""A word that is in the programs of this many students is assumed to identify none of them."""
MAX_STUDENTS_ANALYSED = 400
"""All of the class's students are read. The school's most recently active other students are then
added, up to this many students in all."""

_LINE = re.compile(r"(?:[Ll]ine:? ?|\.\w+:)(\d{1,6})")


class Sign(StrEnum):
    """What the submissions of a group have in common."""

    MESSAGE = "compiler message"
    EDIT = "edit"
    CODE = "code"
    KIND_OF_EDIT = "kind of edit"
    TESTS = "failed tests"
    UNEXPLAINED = "unexplained"
    """The submissions did not compile, or gave a wrong result, and nothing more is known."""


@dataclass(frozen=True, slots=True)
class Mistake:
    """One group of failing submissions that have the same mistake.

    `fixed` is how many of the `students` later fixed it. `example` is a whole failing program by
    `student`. `fix` is what somebody at the school changed, as the lines of a unified diff. Where
    nobody has made a small fix, `excerpt` may have the example's lines around the fault.
    """

    sign: Sign
    title: str
    students: int
    submissions: int
    fixed: int
    example: str | None
    student: str | None
    fix: str | None
    excerpt: str | None


@dataclass(frozen=True, slots=True)
class Mistakes:
    """A class's mistakes on one exercise, the largest group first. `failing` is the number of the
    class's failing submissions."""

    failing: int
    groups: list[Mistake]


@dataclass(slots=True, eq=False)
class Submission:
    student: str
    correct: bool
    score: float
    compiled: bool
    code: str | None
    error: str | None
    tests: str | None
    causes: Sequence[str] = ()
    """The likely reasons why the program did not compile, where there is no compiler message."""
    step: "_Fix | None" = None
    """The student's later change that fixed this submission's fault."""


@dataclass(slots=True, eq=False)
class _Fix:
    before: str
    after: str
    compiles: bool
    solves: bool
    edits: list[CodeEdit] = field(default_factory=list)


_GroupKey = tuple[Sign, str]


class GroupedSubmissions:
    """The submissions to one exercise, with the failing ones grouped by mistake.

    Args:
        histories: For each student, their submissions in time order.
        language: The programming language.
    """

    def __init__(self, histories: list[list[Submission]], language: str | None) -> None:
        self.language, self.histories = language, histories
        written = [each for own in histories for each in own if each.code]
        listings = zip(
            written, read_listings((s.code or "" for s in written), language), strict=True
        )
        found = {each: phrases(listing.tokens) for each, listing in listings}
        last = (next((s.code for s in own[::-1] if s.code), "") for own in histories)
        uses = Counter(word for code in last for word in edits.words(code, language))
        self._shared_names = {word for word, count in uses.items() if count > 0.7 * len(histories)}
        self.failing = [each for own in histories for each in own if not each.correct]
        for own in histories:
            self._find_fixes(own)
        self._contrasts = _contrasts(found)
        self.groups: dict[_GroupKey, list[Submission]] = defaultdict(list)
        left = self.failing
        for keys in (
            *(_by_message, _by_cause, _by_edit, partial(self._by_code, found)),
            *(_by_verdict, _by_kind_of_edit, _by_tests, _by_outcome),
        ):
            left = self._assign_groups(left, keys)

    @cached_property
    def common_words(self) -> set[str]:
        """The words that so many students' programs contain that they need no masking."""
        uses = Counter[str]()
        for own in self.histories:
            uses.update(set().union(*(edits.words(s.code or "", self.language) for s in own)))
        return {word for word, count in uses.items() if count >= MIN_STUDENTS_FOR_COMMON_WORD}

    def _by_code(self, written: dict[Submission, set[str]], each: Submission) -> list[_GroupKey]:
        found = self._contrasts[each.compiled].describe_program(written[each]) if each.code else ()
        titles = [_with_compile_prefix(each, title) for title in found]
        # If other students fixed this same fault by an edit, join the group of that edit.
        known = [key for title in titles if (key := (Sign.EDIT, fix_title(title))) in self.groups]
        return known or [(Sign.CODE, title) for title in titles]

    def line_of_mistake(self, key: _GroupKey, each: Submission, code: str) -> int | None:
        """Return the line of `code`, from 0, that contains what a group's title names, if any.

        Args:
            key: The group's key in `groups`.
            each: A submission of that group.
            code: The program to search.
        """
        if key[0] != Sign.CODE:
            return None
        for cause in each.causes:
            if key[1].endswith(cause):
                return compile_failures.habits(code).get(cause)
        return self._contrasts[each.compiled].line(key[1], edits.tokens(code, self.language))

    def shows_fix(self, key: _GroupKey, each: Submission) -> bool:
        """Return whether the change after the submission `each` shows how to fix the mistake of the
        group `key`."""
        if not (step := each.step) or key[0] == Sign.UNEXPLAINED:
            return False
        if self.line_of_mistake(key, each, step.before) is None:
            return not (each.causes and key[0] == Sign.CODE)
        is_small = bool(found := _small_fix_edits(each)) and all(edit.title for edit in found)
        return is_small and self.line_of_mistake(key, each, step.after) is None

    def _find_fixes(self, own: list[Submission]) -> None:
        """Set the `step` of one student's submissions to the first later change that fixed each."""
        broken: list[Submission] = []
        wrong: list[Submission] = []
        for each in own:
            if broken and (each.compiled or _message(each) != _message(broken[-1])):
                self._record_fix(broken, each)
                broken = []
            if not each.compiled:
                broken.append(each)
                continue
            if wrong and (each.correct or each.score > max(past.score for past in wrong)):
                self._record_fix(wrong, each)
                wrong = []
            wrong.append(each)

    def _record_fix(self, failing: list[Submission], better: Submission) -> None:
        # A change that only undoes a worse try is no fix, so the step starts from the best try.
        start = max(reversed(failing), key=lambda each: each.score)
        if start.code and better.code:
            old, new = (edits.tokens(code, self.language) for code in (start.code, better.code))
            made = [*edits.edits(old, new, self._shared_names)]
            step = _Fix(start.code, better.code, better.compiled, better.correct, made)
            for each in failing:
                each.step = step

    def _assign_groups(
        self, left: list[Submission], keys: Callable[[Submission], list[_GroupKey]]
    ) -> list[Submission]:
        """Add submissions from `left` to `groups`, and return those that are still in no group.

        `keys` gives the groups that a submission could join. The group that the most students could
        join is filled first.
        """
        holders, taken = defaultdict(list), set[Submission]()
        for each in left:
            for key in dict.fromkeys(keys(each)):
                holders[key].append(each)
        for key in sorted(holders, key=lambda key: (-_weighted_student_count(holders[key]), key)):
            free = [each for each in holders[key] if each not in taken]
            if key in self.groups or _student_count(free) >= FEWEST_STUDENTS_WITH_MISTAKE:
                self.groups[key] += free
                taken.update(free)
        return [each for each in left if each not in taken]


def _contrasts(written: dict[Submission, set[str]]) -> dict[bool, DistinguishingPhrases]:
    """Return the comparisons for failing programs, keyed by whether they compiled.

    Programs that did not compile are compared with those that did. Programs that compiled but
    failed are compared with correct ones.
    """

    def where(wanted: Callable[[Submission], bool]) -> list[tuple[str, set[str]]]:
        return [(each.student, own) for each, own in written.items() if wanted(each)]

    broken = [
        (who, without_literals(own)) for who, own in where(lambda s: not (s.compiled or s.error))
    ]
    compiled = [(who, without_literals(own)) for who, own in where(lambda s: s.compiled) if broken]
    wrong = where(lambda each: each.compiled and not each.correct)
    return {
        False: DistinguishingPhrases(broken, compiled, "program that compiled"),
        True: DistinguishingPhrases(wrong, where(lambda each: each.correct), "solution"),
    }


_exercises = WeakKeyDictionary[Snapshot, dict[object, GroupedSubmissions]]()


def mistakes(whole: GroupedSubmissions, students: Collection[str], *, hide_names: bool) -> Mistakes:
    """Return a class's common mistakes on one exercise.

    Args:
        whole: The exercise's submissions, grouped over the whole school.
        students: The ids of the class's students. The counts and examples come from them, and any
            other student's code is masked.
        hide_names: Mask the class's code too, and leave out the id of each example's student.
    """
    own, language = set(students), whole.language

    def shown(who: str, *programs: str) -> Iterator[str]:
        stand_ins: dict[str, str] = {}
        for code in programs:
            is_open = who in own and not hide_names
            yield code if is_open else edits.masked(code, language, whole.common_words, stand_ins)

    found = []
    for (sign, title), members in whole.groups.items():
        if not (here := [each for each in members if each.student in own]):
            continue
        key, ranked, fix, excerpt = (sign, title), _typical_first(members, own), None, None
        typical = next((each for each in ranked if whole.shows_fix(key, each)), None)
        example = typical if typical and typical in here else _typical_first(here, own)[0]
        code = example.step.before if example is typical and example.step else example.code
        if typical and (step := typical.step):
            before, after = shown(typical.student, step.before, step.after)
            line = whole.line_of_mistake(key, typical, step.before) or _fault_line(typical, title)
            fix = edits.nearest_diff_hunk(before, after, line) or None
        elif code and (at := whole.line_of_mistake(key, example, code)) is not None:
            excerpt = edits.excerpt(next(shown(example.student, code)), at)
        if hide_names:
            title = _masked_title(sign, title, members, whole)
        found.append(
            Mistake(
                sign,
                title,
                _student_count(here),
                len(here),
                _student_count([each for each in here if each.step]),
                code and next(shown(example.student, code)),
                None if hide_names else example.student,
                fix,
                excerpt,
            )
        )
    found.sort(key=lambda m: (m.sign == Sign.UNEXPLAINED, -m.students, -m.submissions, m.title))
    return Mistakes(sum(each.student in own for each in whole.failing), found)


def group_submissions(
    snapshot: Snapshot, problem: int, students: Collection[str]
) -> GroupedSubmissions:
    """Return the school's submissions to one exercise, grouped by mistake.

    Submissions after a student's first success are left out. The result is cached per snapshot.

    Args:
        snapshot: The school's current state.
        problem: The problem's number.
        students: The ids of the students who must be included, however large the school is.
    """
    table, course = snapshot.all_answers, snapshot.course
    rows = np.flatnonzero(table.question == problem)
    rows = rows[rows <= table.solved_at[rows]]
    by_time = rows[table["time"][rows].argsort(kind="stable")]
    latest_first = [*dict.fromkeys(table.student[by_time].tolist())][::-1]
    own = {number for number in latest_first if table.students[number] in students}
    chosen = sorted(latest_first, key=lambda number: number not in own)
    chosen = chosen[: max(MAX_STUDENTS_ANALYSED, len(own))]
    known, key = _exercises.setdefault(snapshot, {}), (problem, frozenset(chosen))
    if key not in known:
        rows, failed = (
            rows[np.isin(table.student[rows], chosen)],
            course.sources.export.failed_tests,
        )
        scores = np.nan_to_num(table["score"][rows]).round(6)
        columns = (table[name][rows] for name in ("correct", "compiled", "code", "error"))
        histories: dict[int, list[Submission]] = defaultdict(list)
        for number, score, correct, compiled, code, error in zip(
            *(column.tolist() for column in (table.student[rows], scores, *columns)), strict=True
        ):
            tests = failed.get((course.problems[problem].cell, code))
            ran = bool(correct or (not error if np.isnan(compiled) else compiled))
            causes = (
                ()
                if ran or error or not code
                else compile_failures.compile_failure_causes(snapshot, code)
            )
            cells = bool(correct), score, ran, code, error, tests, causes
            histories[number].append(Submission(table.students[number], *cells))
        known[key] = GroupedSubmissions(list(histories.values()), course.language)
    return known[key]


def _message(each: Submission) -> str | None:
    return normalise_error(each.error) if each.error else None


def _by_message(each: Submission) -> list[_GroupKey]:
    return [(Sign.MESSAGE, message)] if (message := _message(each)) else []


def _by_cause(each: Submission) -> list[_GroupKey]:
    return [(Sign.CODE, _with_compile_prefix(each, cause)) for cause in each.causes]


def _by_verdict(each: Submission) -> list[_GroupKey]:
    if message := _message(each):
        return [(Sign.MESSAGE, error_category(message))]
    return [(Sign.TESTS, words)] if (words := describe_judge_verdict(each.tests or "")) else []


def _small_fix_edits(each: Submission) -> list[CodeEdit]:
    """Return the edits that fixed the submission, or an empty list if there are too many.

    A change after which the program still does not compile is not a fix.
    """
    step = each.step
    return step.edits if step and step.compiles and len(step.edits) <= MAX_EDITS_PER_FIX else []


def _by_edit(each: Submission) -> list[_GroupKey]:
    return [
        (Sign.EDIT, _with_compile_prefix(each, edit.title))
        for edit in _small_fix_edits(each)
        if edit.title
    ]


def _by_kind_of_edit(each: Submission) -> list[_GroupKey]:
    families = (edit.family for edit in _small_fix_edits(each) if edit.family)
    return [(Sign.KIND_OF_EDIT, _with_compile_prefix(each, family)) for family in families]


def _by_tests(each: Submission) -> list[_GroupKey]:
    if not each.compiled or describe_judge_verdict(each.tests or "") is not None:
        return []
    if each.tests:
        return [(Sign.TESTS, f"Failed tests: {each.tests}")]
    return [(Sign.TESTS, f"Passes {each.score:.0%} of the tests")] if each.score else []


def _by_outcome(each: Submission) -> list[_GroupKey]:
    if each.error:
        return []
    if not each.compiled:
        return [(Sign.UNEXPLAINED, "Does not compile, and the export has no message")]
    return [(Sign.UNEXPLAINED, "Fails tests, and no cause that others share was found")]


def _with_compile_prefix(each: Submission, title: str) -> str:
    return title if each.compiled else f"Does not compile. {title}"


def _student_count(members: list[Submission]) -> int:
    return len({each.student for each in members})


def _weighted_student_count(members: list[Submission]) -> float:
    """Return a weighted count of the students. A student whose fix had n edits counts as 1/n."""
    shares: dict[str, float] = defaultdict(float)
    for each in members:
        shares[each.student] = max(shares[each.student], 1 / max(len(_small_fix_edits(each)), 1))
    return sum(shares.values())


def _typical_first(members: list[Submission], own: set[str]) -> list[Submission]:
    """Sort submissions so that the best example comes first.

    The best has a small fix that other students made too. Ties go to the students in `own`.
    """
    made = {
        (each.student, edit.title)
        for each in members
        for edit in _small_fix_edits(each)
        if edit.title
    }
    makers = Counter(edit for _, edit in made)

    def merit(each: Submission) -> tuple[object, ...]:
        found = each.step.edits if each.step else []
        shared = max((makers[edit.title] for edit in found), default=0)
        # A change that only passes one more test may just hard-code that test's answer.
        is_partial = each.compiled and not (each.step and each.step.solves)
        return (
            not found,
            not (each.step and each.step.compiles),
            sum(1 if edit.title else MAX_EDITS_PER_FIX for edit in found)
            + MAX_EDITS_PER_FIX * is_partial,
            -shared,
            each.student not in own,
            len(each.code or ""),
        )

    return sorted(members, key=merit)


def _fault_line(each: Submission, title: str) -> int:
    found = each.step.edits if each.step else []
    if each.error and (named := _LINE.search(each.error)):
        return min(
            (e.line_before for e in found), key=lambda at: abs(at - int(named[1])), default=0
        )
    ends = (e.line_before for e in found if title.endswith((e.title or "\0", e.family or "\0")))
    return next(ends, found[0].line_before if found else 0)


def _masked_title(
    sign: Sign, title: str, members: list[Submission], whole: GroupedSubmissions
) -> str:
    """Return the title with the words that come from programs masked, and the other words kept."""
    if title.endswith(tuple(members[0].causes)):
        return title
    if sign == Sign.MESSAGE:
        theirs = set().union(*(edits.words(each.code or "", whole.language) for each in members))
        plain = {word for word in re.findall(r"\w+", title) if word.islower()} - theirs
        return edits.masked_words(title, whole.common_words | plain, {})
    parts, stand_ins = title.split("`"), dict[str, str]()
    parts[1::2] = [edits.masked_words(part, whole.common_words, stand_ins) for part in parts[1::2]]
    return "`".join(parts)
