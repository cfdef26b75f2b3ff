"""The skills that a school teaches, what each rests on, and how to ask the model about them."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from functools import cached_property, lru_cache
from heapq import nlargest
from itertools import chain
from typing import Any

import numpy as np

from fedtutor_client.answers.merging import Export, Row
from fedtutor_client.data.records import (
    NONE,
    Questions,
    Records,
    encode,
    look_up,
    shared_id,
    warn_if_strange,
)
from fedtutor_client.data.table import SKILL_SEPARATOR
from fedtutor_client.models.contract import Model
from fedtutor_client.statistics import skill_pairs
from fedtutor_client.tutoring import prerequisites
from fedtutor_client.tutoring.prerequisites import Hypothesis
from fedtutor_client.tutoring.progress import IN_A_ROW
from fedtutor_client.tutoring.types import titled
from fedtutor_common.protocol.arrays import Array
from fedtutor_common.protocol.catalogue import Catalogue, Skill

MOST_SKILLS_COMPARED = 400
MOST_PROBLEMS_ASKED = 20
MOST_SKILLS_OFFERED = 500

Asked = tuple[str | None, Sequence[str]]


class Course:
    """The curriculum is the model's catalogue unless another is given. A skill that the model has
    not met is still tracked, and gets the chance that the model gives to any unseen one."""

    def __init__(self, model: Model, export: Export, curriculum: Catalogue | None, site: str):
        self.model, self._export, self._site = model, export, site
        known, attempts = model.catalogue, export.attempts
        self._plan = plan = curriculum or known
        self._problems_of: dict[str, list[str]] = defaultdict(list)
        self._skills_of = known.problems | {p: s for p, s in plan.problems.items() if s}
        for problem, skills in self._skills_of.items():
            for skill in skills:
                self._problems_of[skill].append(problem)
        self._untagged = (
            known.skills.keys() == known.problems.keys()
            if attempts.frame.empty
            else "skills" not in attempts.frame
        )
        self._goals: dict[tuple[str | None, str | None], tuple[tuple[str, int], ...]] = {}
        self._questions = lru_cache(maxsize=4)(self._questions_on)

        # An id with a slash may be another school's own quiz question.
        self.skills = dict.fromkeys(s for s in plan.skills if "/" not in s or not self._alone(s))
        """Skills are only ever added."""
        self.taught: Counter[str] = Counter()
        """The export's answers on each skill."""
        for (problem, tags), answers in export.questions.items():
            for skill, _ in self.goals(problem, tags):
                self.taught[skill] += answers
        for catalogue, name in (known, "The model"), (curriculum, "The curriculum"):
            if catalogue:
                warn_if_strange(attempts, catalogue, site, name)
        self.inferred = not any(entry.prerequisites for entry in plan.skills.values())

    def name(self, skill: str) -> str:
        names = (c.skills.get(skill, Skill()).name for c in (self._plan, self.model.catalogue))
        attempts = self._export.attempts
        own = attempts.skill_names.get(skill) or attempts.wording.get(skill)
        kind = "Problem" if self._alone(skill) else "Skill"
        return next(filter(None, names), own) or titled(kind, skill.removeprefix(f"{self._site}/"))

    @cached_property
    def problems(self) -> list[str]:
        """The export's, and any other whose skills are known."""
        others = [p for p, skills in self._skills_of.items() if skills]
        others += [p for p in self.skills if self._alone(p) and not p.startswith(f"{self._site}/")]
        return list(dict.fromkeys([*self._export.problems, *others]))

    @property
    def unit(self) -> str:
        """What a teacher here calls a skill."""
        return "problem" if self._untagged and not self._problems_of else "skill"

    def goals(self, problem: str | None, tags: str | None) -> tuple[tuple[str, int], ...]:
        """The skills of an answer with these cells, each with the streak that masters it."""
        if (problem, tags) not in self._goals:
            skills = self.skills_of(problem, tags)
            self._goals[problem, tags] = tuple(
                (s, 1 if self._alone(s) else IN_A_ROW) for s in skills
            )
            self.skills.update(dict.fromkeys(skills))
        return self._goals[problem, tags]

    def skills_of(self, problem: str | None, tags: str | None) -> Sequence[str]:
        """The curriculum's, or else the tags, or else the problem itself."""
        shared, tagged = self.asked(problem, tags)
        planned = problem and shared_id(problem, self._site, self._plan)
        mapped = self._skills_of.get(planned or "") or self._skills_of.get(shared or "")
        return mapped or tagged or ([shared] if shared and self._untagged else [])

    def asked(self, problem: str | None, tags: str | None) -> Asked:
        shared = problem and shared_id(problem, self._site, self.model.catalogue)
        return shared, tags.split(SKILL_SEPARATOR) if tags else ()

    @cached_property
    def hypotheses(self) -> list[Hypothesis]:
        """From the federation's sums or the school's own, whichever count more students."""
        if not self.inferred:
            return []
        skills = [skill for skill, _ in self.taught.most_common(MOST_SKILLS_COMPARED)]
        own = Catalogue.model_construct(
            skills=dict.fromkeys(skills, Skill()), problems=self._skills_of
        )
        records = encode(self._export.attempts, own, self._site)
        table = skill_pairs.count_pairs(
            records, np.ones(len(records.students), bool), own.skill_rows
        )
        shared = self.model.statistics.get(skill_pairs.TABLE)
        if shared is not None and prerequisites.students_in(shared) > prerequisites.students_in(
            table
        ):
            table, skills = shared, list(self.model.catalogue.skills)
        found = prerequisites.infer(table, skills)
        return [link for link in found if {link.prerequisite, link.skill} <= self.skills.keys()]

    @cached_property
    def needs(self) -> dict[str, tuple[str, ...]]:
        """Each skill's direct prerequisites."""
        needs = {skill: entry.prerequisites for skill, entry in self._plan.skills.items()}
        for link in self.hypotheses:
            needs[link.skill] = (*needs.get(link.skill, ()), link.prerequisite)
        return needs

    @cached_property
    def offered(self) -> dict[str, None]:
        """What any student may be advised to start: every skill or, of very many, the most taught.

        The model is asked about these for each student, and about others once they are begun.
        """
        if len(self.skills) <= MOST_SKILLS_OFFERED:
            return self.skills
        usual = nlargest(MOST_SKILLS_OFFERED, self.skills, key=self.taught.__getitem__)
        return dict.fromkeys(chain(usual, *self.needs.values()))

    def observe(self, state: Any, rows: Sequence[Row]) -> Any:
        """The model's state after `rows`, which are one student's."""
        return self.model.observe(state, self._records([rows]))

    def observe_each(self, histories: Sequence[Sequence[Row]]) -> list[Any]:
        """The model's state after each whole history. None of them is empty."""
        return self.model.observe_each(self._records(histories))

    def chances(
        self, states: Sequence[Any], times: Sequence[float], skills: Collection[str]
    ) -> Array:
        """[students, skills] the chance of a right answer to each, were it the student's next."""
        if not skills:
            return np.empty((len(states), 0))
        questions, sizes = self._questions(tuple(skills))
        each = self.model.chances_each(states, questions, np.array(times))
        chances: Array = np.add.reduceat(each, np.cumsum(sizes) - sizes, axis=1) / sizes
        return chances

    def _records(self, histories: Sequence[Sequence[Row]]) -> Records:
        rows = [row for history in histories for row in history]
        programs: dict[str, int] = {}
        kinds: dict[tuple[str | None, str | None], int] = {}
        program = [
            NONE if row.code is None else programs.setdefault(row.code, len(programs))
            for row in rows
        ]
        kind = [kinds.setdefault((row.problem, row.skills), len(kinds)) for row in rows]
        asked = look_up([self.asked(*cells) for cells in kinds], self.model.catalogue)
        numbers = np.array([(row.time, row.score, row.compiled) for row in rows], np.float64)
        return Records(
            students=[history[0].student for history in histories],
            starts=np.cumsum([0, *map(len, histories)]),
            questions=asked.take(np.array(kind)),
            correct=np.array([row.correct for row in rows]),
            time=numbers[:, 0],
            score=numbers[:, 1].astype(np.float32),
            compiled=numbers[:, 2].astype(np.float32),
            program=np.array(program, np.int32),
            programs=list(programs),
            language=self._export.attempts.language,
        )

    def _questions_on(self, skills: tuple[str, ...]) -> tuple[Questions, Array]:
        """With how many of them stand for each skill."""
        ways = [self._ways_to_ask(skill) for skill in skills]
        asked = look_up([way for each in ways for way in each], self.model.catalogue)
        return asked, np.array([len(each) for each in ways])

    def _ways_to_ask(self, skill: str) -> list[Asked]:
        if self._alone(skill):
            return [(skill, ())]
        if skill in self.model.catalogue.skills or skill not in self._problems_of:
            return [(None, (skill,))]
        # The model was trained without this curriculum, and knows the skill by its problems.
        problems = self._problems_of[skill][:MOST_PROBLEMS_ASKED]
        rows = (self._export.conform(Row("", False, problem)) for problem in problems)
        return [self.asked(row.problem, row.skills) for row in rows]

    def _alone(self, skill: str) -> bool:
        """Whether it is a problem that stands for its own skill."""
        known = self.model.catalogue
        listed = skill in known.skills or skill in self._plan.skills
        is_problem = skill in known.problems or not listed
        return self._untagged and is_problem and skill not in self._problems_of
