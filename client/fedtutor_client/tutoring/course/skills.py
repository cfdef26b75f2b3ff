"""The questions that a school has set, the skills that they are on, and a number for each."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from heapq import nlargest
from typing import NamedTuple

import numpy as np

from fedtutor_client.answers.export import Export
from fedtutor_client.answers.rows import AttemptRow, Question
from fedtutor_client.answers.types import Refused
from fedtutor_client.data.bank.markup import one_line
from fedtutor_client.data.bank.options import (
    question_as_wording,
    question_from_wording,
    with_exported_wording,
)
from fedtutor_client.data.parsing.sources import natural_order
from fedtutor_client.data.records import NONE, QuestionIds, ledger_ids, shared_id
from fedtutor_client.data.table import LOCAL_PREFIX, SKILL_SEPARATOR
from fedtutor_client.data.wording import wording_ids
from fedtutor_client.tutoring.phrases import prefix_if_number
from fedtutor_common.protocol.arrays import Array
from fedtutor_common.protocol.catalogue import UNSEEN, BankQuestion, Catalogue

MOST_SKILLS_COMPARED = 400
"""The most skills that are compared in pairs, to find the course's order and its prerequisites.
There is a limit because each pair takes memory."""


class AnswerKind(NamedTuple):
    """The fields of an answer that describe its question. Answers of one kind agree on them all."""

    problem: str | None
    tags: str | None
    assignment: str | None
    has_code: bool

    @classmethod
    def of(cls, row: AttemptRow) -> "AnswerKind":
        has_code = bool(row.code or row.error) or row.compiled is not None
        return cls(row.problem, row.skills, row.assignment, has_code)


class Problem(NamedTuple):
    cell: str
    """The problem's id as the table of attempts spells it, with any `LOCAL_PREFIX`."""
    tags: str | None
    assignment: str | None
    skills: tuple[str, ...]
    is_program: bool

    @property
    def id(self) -> str:
        return self.cell.removeprefix(LOCAL_PREFIX)


@dataclass(frozen=True)
class CourseInputs:
    """All of a course's inputs except the school's answers.

    Args:
        export: The school's export, which gives names to skills and wording to problems.
        site: The school's name, which the catalogue puts before the ids of its own quizzes.
        catalogue: The model's catalogue.
        curriculum: The school's own curriculum. It overrides the catalogue.
        hidden: The catalogue's skills and problems that only erased students had.
    """

    export: Export
    site: str
    catalogue: Catalogue
    curriculum: Catalogue | None
    hidden: Collection[str]


class Course:
    """A school's problems and skills, each with a number.

    They are derived from the kinds of answer that the school has, whatever the order of arrival.

    A problem without skills takes its quiz or assignment as a topic. If the school has no skills at
    all, the constructs in an exercise's working programs are its topics instead, and a problem with
    no topic is treated as a skill of its own, called a stand-in.

    Problems and skills are numbered from 1, as the estimator requires. Sets of skills are numbered
    too, and the set that holds only skill n has the number n.
    """

    def __init__(self, sources: CourseInputs, kinds: Iterable[AnswerKind]) -> None:
        self.sources, self.kinds = sources, list(kinds)
        self.kind_numbers = {kind: number for number, kind in enumerate(self.kinds)}
        known, self.language = sources.catalogue, sources.export.attempts.language
        self._wording_ids = wording_ids(sources.export.attempts.wording)
        self.plan = plan = sources.curriculum or known
        self._skills_by_problem = known.problems | {
            p: skills for p, skills in plan.problems.items() if skills
        }
        self._bank = known.questions | plan.questions
        self.bank_ids = _ids_in_bank(self._bank, self._wording_ids)
        self._is_untagged = not any(kind.tags for kind in self.kinds) and (
            bool(self.kinds) or known.skills.keys() == known.problems.keys()
        )
        self.topics: set[str] = set()
        self.stand_ins: set[str] = set()
        """The ids of the problems that are each treated as a skill of their own."""
        answered = self._answered_problems()
        problems = sorted([*answered, *self._other_problems(answered)], key=_problem_sort_key)
        self.problems = [Problem("", None, None, (), False), *problems]
        self.problem_numbers = {each.id: n for n, each in enumerate(self.problems) if n}
        self.is_program = np.array([each.is_program for each in self.problems])

        by_cell = {each.cell: number for number, each in enumerate(self.problems)}
        question = [by_cell[kind.problem or ""] for kind in self.kinds]
        of_kinds = [
            self._assigned_skills(kind.problem, kind.tags) or self.problems[number].skills
            for kind, number in zip(self.kinds, question, strict=True)
        ]
        sets = {*of_kinds, *(each.skills for each in problems)}
        used = {skill for each in sets for skill in each}
        unused = (self._unused_stand_ins() | {*sources.hidden}) - used
        planned = [skill for skill in plan.skills if skill not in unused]
        self.skills = ["", *planned, *sorted(used - plan.skills.keys(), key=natural_order)]
        self.skill_numbers = {skill: number for number, skill in enumerate(self.skills) if number}
        numbers: dict[tuple[str, ...], int] = {(): UNSEEN}
        numbers |= {(skill,): number for skill, number in self.skill_numbers.items()}
        for each in sorted(sets):
            numbers.setdefault(each, len(numbers))
        self.skill_sets = np.full((len(numbers), max(1, *map(len, numbers))), NONE, np.int32)
        for each, number in numbers.items():
            members = [self.skill_numbers[skill] for skill in each] or [UNSEEN]
            self.skill_sets[number, : len(members)] = members
        self._set_numbers = numbers
        self.question_of_kind = np.array(question, np.int32)
        self.skill_set_of_kind = np.array([numbers[each] for each in of_kinds], np.int32)
        self.skill_set_of_problem = np.array([numbers[each.skills] for each in self.problems])

    def _answered_problems(self) -> list[Problem]:
        """Return the problems that have answers.

        If a problem's answers disagree, it gets all of their skills, and the assignment that is
        first alphabetically. It is a programming exercise if any of its answers has code.
        """
        by_problem, found = defaultdict[str, list[AnswerKind]](list), []
        for kind in self.kinds:
            if kind.problem:
                by_problem[kind.problem].append(kind)
        for cell, kinds in by_problem.items():
            assignment = min(filter(None, (kind.assignment for kind in kinds)), default=None)
            tags = min(filter(None, (kind.tags for kind in kinds)), default=None)
            tagged = sorted(
                {skill for kind in kinds for skill in self._assigned_skills(cell, kind.tags)}
            )
            if not tagged and self._is_untagged:
                self.topics.update(tagged := sorted(self.sources.export.constructs.get(cell, ())))
            if not tagged and (assignment or self._is_untagged):
                tagged = [assignment or self._id_in_model(cell)]
                (self.topics if assignment else self.stand_ins).update(tagged)
            is_program = any(kind.has_code for kind in kinds)
            found.append(Problem(cell, tags, assignment, tuple(tagged), is_program))
        self.stand_ins -= self.topics
        return found

    def _other_problems(self, answered: list[Problem]) -> list[Problem]:
        """Return the problems that nobody here has answered, but whose skills or wording are
        known."""
        mapped = {problem: skills for problem, skills in self._skills_by_problem.items() if skills}
        unused = self._unused_stand_ins() | {*self.sources.hidden}
        for problem in self._catalogues_stand_ins() - unused - mapped.keys():
            mapped[problem] = (problem,)
            self.stand_ins.add(problem)
        mapped = dict.fromkeys(self._bank, ()) | mapped
        taken = {name for each in answered for name in (each.id, self._id_in_model(each.cell))}
        taken.update(self.bank_ids.get(each.cell, "") for each in answered)
        return [
            Problem(problem, None, None, tuple(sorted(skills)), False)
            for problem, skills in mapped.items()
            if problem not in taken
        ]

    def _catalogues_stand_ins(self) -> set[str]:
        known = self.sources.catalogue
        mapped = {skill for skills in self._skills_by_problem.values() for skill in skills}
        return (
            (known.skills.keys() & known.problems.keys()) - mapped if self._is_untagged else set()
        )

    def _unused_stand_ins(self) -> set[str]:
        """Return the catalogue's stand-in skills that this course leaves out.

        It leaves out all if it has topics. Otherwise it leaves out the ids with a slash, which may
        be questions of another school's own quizzes.
        """
        return {skill for skill in self._catalogues_stand_ins() if self.topics or "/" in skill}

    def _id_in_model(self, problem: str) -> str:
        by_wording = self._wording_ids.get(problem, "")
        return shared_id(problem, self.sources.site, self.sources.catalogue, by_wording)

    def ledger_ids(self) -> dict[str, tuple[str, ...]]:
        """Map each problem's id in the model to the ids that the ledger may have for it."""
        shared = {each.cell: self._id_in_model(each.cell) for each in self.problems[1:]}
        return ledger_ids(shared, self._wording_ids)

    def _assigned_skills(self, problem: str | None, tags: str | None) -> tuple[str, ...]:
        """Return the skills that a teacher gave the problem, or else the curriculum's, or else
        those in `tags`."""
        mapped = None
        if problem in self.sources.export.edits.tags:
            tags = self.sources.export.edits.tags[problem]
        elif problem:
            planned = self.bank_ids.get(problem) or shared_id(problem, self.sources.site, self.plan)
            mapped = self._skills_by_problem.get(planned) or self._skills_by_problem.get(
                self._id_in_model(problem)
            )
        return tuple(sorted(mapped or (tags.split(SKILL_SEPARATOR) if tags else ())))

    def question_cells(self, problem: str, tags: str | None = None) -> Question:
        """Return the `problem` and `skills` cells for a problem as users name it.

        Without `tags`, the skills are those that the problem's answers give it.
        """
        spelt, tags = self.sources.export.question(problem, tags)
        return spelt, tags or self.problems[self.number_of(spelt)].tags

    def number_of(self, problem: str | None) -> int:
        """Return the number of a problem's id, with or without `LOCAL_PREFIX`, or else `UNSEEN`."""
        return self.problem_numbers.get((problem or "").removeprefix(LOCAL_PREFIX), UNSEEN)

    def skill_id(self, given: str) -> str:
        """Return the id of the skill with this id or name. Raises `Refused` if there is none."""
        named = (s for s in self.skill_numbers if self.skill_name(s).casefold() == given.casefold())
        if skill := given if given in self.skill_numbers else next(named, None):
            return skill
        raise Refused("The school has no such skill; /v1/skills lists them.")

    def skills_of(self, problem: str | None, tags: str | None) -> tuple[str, ...]:
        return self._assigned_skills(problem, tags) or self.problems[self.number_of(problem)].skills

    def skill_set_of(self, skills: tuple[str, ...]) -> int:
        """Return the number of this set of skills, or else that of its first known skill."""
        first = (self.skill_numbers[skill] for skill in skills if skill in self.skill_numbers)
        return self._set_numbers.get(skills) or next(first, UNSEEN)

    def as_model_question(self, problem: str | None, tags: str | None) -> QuestionIds:
        """Return the problem's id in the model and its skills, for asking the model about it."""
        return problem and self._id_in_model(problem), tags.split(SKILL_SEPARATOR) if tags else ()

    def is_known_to_model(self, problem: str | None) -> bool:
        return problem is not None and self._id_in_model(problem) in self.sources.catalogue.problems

    def skill_name(self, skill: str) -> str:
        """Return the display name of the skill with this id."""
        if name := self._names.get(skill):
            return name
        # A platform may yet send a problem's wording, so this name is not cached.
        worded = (problem for problem, id in self._wording_ids.items() if id == skill)
        plain = skill.removeprefix(f"{self.sources.site}/")
        return self.problem_name(next(worded, None) or self.question_cells(plain)[0])

    def problem_name(self, problem: str | None) -> str:
        """Return the problem's wording if the school has it, or else its id.

        `problem` is spelt as in the table of attempts.
        """
        question, plain = (
            self._bank_question(problem or ""),
            (problem or "").removeprefix(LOCAL_PREFIX),
        )
        return one_line(question.wording, is_html=question.html) or prefix_if_number(
            "Problem", plain
        )

    def bank_question(self, number: int) -> BankQuestion:
        """Return all that is known of a problem's wording, options and key. It may be blank."""
        return self._bank_question(self.problems[number].cell)

    def _bank_question(self, problem: str) -> BankQuestion:
        exported = question_from_wording(self.sources.export.attempts.wording.get(problem, ""))
        listed = self._bank.get(self.bank_ids.get(problem) or problem.removeprefix(LOCAL_PREFIX))
        return with_exported_wording(listed, exported) if listed else exported

    @cached_property
    def _names(self) -> dict[str, str | None]:
        names, catalogues = dict[str, str | None](), (self.plan, self.sources.catalogue)
        for skill in self.skill_numbers:
            listed = (each.skills[skill].name for each in catalogues if skill in each.skills)
            name = next(filter(None, listed), self.sources.export.attempts.skill_names.get(skill))
            if name or skill not in self.stand_ins:
                names[skill] = name or prefix_if_number(
                    "Assignment" if skill in self.topics else "Skill", skill
                )
        return names

    @cached_property
    def word_for_skill(self) -> str:
        """The word that the teacher's pages use for a skill: "skill", "topic" or "problem"."""
        if self.stand_ins and self.stand_ins.issuperset(self.skill_numbers):
            return "problem"
        return "topic" if self.topics else "skill"

    @cached_property
    def stated_prerequisites(self) -> dict[str, tuple[str, ...]]:
        """The curriculum's prerequisites by skill. If it has none, they are inferred elsewhere."""
        return {s: own.prerequisites for s, own in self.plan.skills.items() if own.prerequisites}

    @cached_property
    def may_have_prerequisites(self) -> Array:
        """[skills] whether prerequisites may be inferred for the skill.

        It is false for topics and stand-ins, since the order of quizzes or problems does not
        suggest prerequisites. It is false for all skills if the curriculum states any
        prerequisites.
        """
        is_topic = np.array([skill in self.topics for skill in self.skills])
        return np.asarray(~(is_topic | self.is_stand_in | bool(self.stated_prerequisites)))

    @cached_property
    def is_stand_in(self) -> Array:
        """[skills] whether the skill is a single problem that is treated as a skill."""
        return np.array([skill in self.stand_ins for skill in self.skills])

    @cached_property
    def problem_skill_pairs(self) -> tuple[Array, Array]:
        """(problem, skill) by number, for every skill of every problem."""
        skills = self.skill_sets[self.skill_set_of_problem]
        problem, slot = np.nonzero(skills > UNSEEN)
        return problem, skills[problem, slot]

    @cached_property
    def problems_on(self) -> list[Array]:
        """By skill, the numbers of its problems."""
        problem, skill = self.problem_skill_pairs
        ends = np.bincount(skill, minlength=len(self.skills)).cumsum()
        return np.split(problem[skill.argsort(kind="stable")], ends[:-1])

    @cached_property
    def pairwise_compared_skills(self) -> Array:
        """The numbers of the skills that are compared in pairs: those with the most problems."""
        used = np.unique(self.skill_sets[self.skill_set_of_kind])
        sizes = np.bincount(self.problem_skill_pairs[1], minlength=len(self.skills))
        chosen = nlargest(MOST_SKILLS_COMPARED, used[used > UNSEEN].tolist(), key=sizes.__getitem__)
        return np.array(sorted(chosen), np.int64)


def _ids_in_bank(bank: Mapping[str, BankQuestion], by_wording: Mapping[str, str]) -> dict[str, str]:
    """Map each of the school's problems that matches the bank only by wording to its bank id."""
    if not (bank and by_wording):
        return {}
    texts = {id: question_as_wording(question) for id, question in bank.items()}
    listed = {wording_id: id for id, wording_id in wording_ids(texts).items()}
    return {
        problem: listed[wording_id]
        for problem, wording_id in by_wording.items()
        if wording_id in listed and problem.removeprefix(LOCAL_PREFIX) not in bank
    }


def _problem_sort_key(problem: Problem) -> tuple[str, str]:
    return natural_order(problem.id), problem.cell
