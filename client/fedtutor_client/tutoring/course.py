"""The skills that a school teaches, what each rests on, and how to ask the model about them."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from heapq import nlargest
from itertools import chain

import numpy as np

from fedtutor_client.answers.histories import Histories
from fedtutor_client.answers.rows import Question
from fedtutor_client.data.records import encode, shared_id, warn_if_strange
from fedtutor_client.data.table import LOCAL_PREFIX
from fedtutor_client.statistics import skill_pairs
from fedtutor_client.tutoring import prerequisites
from fedtutor_client.tutoring.live_model import Asked, Inquiry, LiveModel, asked
from fedtutor_client.tutoring.prerequisites import Hypothesis
from fedtutor_client.tutoring.progress import IN_A_ROW
from fedtutor_client.tutoring.types import titled
from fedtutor_common.protocol.arrays import Array
from fedtutor_common.protocol.catalogue import Catalogue, Skill

MOST_SKILLS_COMPARED = 400
MOST_PROBLEMS_ASKED = 20
MOST_SKILLS_OFFERED = 500


class Course:
    """The curriculum is the model's catalogue unless another is given. A skill that the model has
    not met is still tracked, and gets the chance that the model gives to any unseen one.

    `hidden` are the catalogue's skills and problems that only erased students had.
    """

    def __init__(
        self, live: LiveModel, histories: Histories, curriculum: Catalogue | None, hidden: set[str]
    ) -> None:
        export, site, model = histories.export, histories.site, live.model
        self._live = live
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
        self._goals: dict[Question, tuple[tuple[str, int], ...]] = {}
        self.questions_on = lru_cache(maxsize=4)(self._questions_on)

        # An id with a slash may be another school's own quiz question.
        planned = (skill for skill in plan.skills if skill not in hidden)
        self.skills = dict.fromkeys(s for s in planned if "/" not in s or not self._alone(s))
        """Skills are only ever added."""
        self.taught: Counter[str] = Counter()
        """The school's answers on each skill."""
        self._used: dict[str, Question] = {}
        self.meet(histories.questions)
        for catalogue, name in (known, "The model"), (curriculum, "The curriculum"):
            if catalogue:
                warn_if_strange(attempts, catalogue, site, name)
        self.inferred = not any(entry.prerequisites for entry in plan.skills.values())

    def meet(self, questions: Mapping[Question, int]) -> None:
        """Take in so many further answers to each question."""
        for (problem, tags), answers in questions.items():
            if problem:
                self._used[problem.removeprefix(LOCAL_PREFIX)] = problem, tags
            for skill, _ in self.goals(problem, tags):
                self.taught[skill] += answers

    def name(self, skill: str) -> str:
        names = (c.skills.get(skill, Skill()).name for c in (self._plan, self.model.catalogue))
        attempts = self._export.attempts
        own = attempts.skill_names.get(skill) or attempts.wording.get(skill)
        kind = "Problem" if self._alone(skill) else "Skill"
        return next(filter(None, names), own) or titled(kind, skill.removeprefix(f"{self._site}/"))

    @property
    def problems(self) -> list[str]:
        """The school's own, and any other whose skills are known."""
        others = [p for p, skills in self._skills_of.items() if skills]
        others += [p for p in self.skills if self._alone(p) and not p.startswith(f"{self._site}/")]
        return list(dict.fromkeys([*self._used, *others]))

    def question(self, problem: str, tags: str | None = None) -> Question:
        """A problem as users name it, with `tags` or the skills that its answers give it."""
        spelt, tags = self._export.question(problem, tags)
        return spelt, tags or self._used.get(spelt or "", (None, None))[1]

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
        return asked((problem, tags), self._site, self.model.catalogue)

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

    def _questions_on(self, skills: tuple[str, ...]) -> tuple[Inquiry, Array]:
        """What to ask the model about these skills, and how many questions stand for each."""
        ways = [self._ways_to_ask(skill) for skill in skills]
        questions = self._live.questions([way for each in ways for way in each])
        return questions, np.array([len(each) for each in ways])

    def _ways_to_ask(self, skill: str) -> list[Asked]:
        if self._alone(skill):
            return [(skill, ())]
        if skill in self.model.catalogue.skills or skill not in self._problems_of:
            return [(None, (skill,))]
        # The model was trained without this curriculum, and knows the skill by its problems.
        problems = self._problems_of[skill][:MOST_PROBLEMS_ASKED]
        return [self.asked(*self._export.question(problem)) for problem in problems]

    def _alone(self, skill: str) -> bool:
        """Whether it is a problem that stands for its own skill."""
        known = self.model.catalogue
        listed = skill in known.skills or skill in self._plan.skills
        is_problem = skill in known.problems or not listed
        return self._untagged and is_problem and skill not in self._problems_of
