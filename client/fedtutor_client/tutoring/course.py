"""The skills that a school teaches, what each rests on, and what the federation expects of them."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from heapq import nlargest
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import logit

from fedtutor_client.answers.histories import Histories
from fedtutor_client.answers.rows import Question
from fedtutor_client.data.records import Asked, encode, shared_id, warn_if_strange
from fedtutor_client.data.table import LOCAL_PREFIX
from fedtutor_client.folder.export_files import no_answers
from fedtutor_client.tutoring import prerequisites
from fedtutor_client.tutoring.live_model import LiveModel, asked
from fedtutor_client.tutoring.prerequisites import Hypothesis
from fedtutor_client.tutoring.survey import USUAL_EASE
from fedtutor_client.tutoring.types import titled
from fedtutor_client.tutoring.work import Worklog
from fedtutor_common.protocol.arrays import Array
from fedtutor_common.protocol.catalogue import Catalogue, Skill

if TYPE_CHECKING:
    from fedtutor_client.models.contract import Model

MOST_SKILLS_COMPARED = 400
MOST_PROBLEMS_ASKED = 20
MOST_SKILLS_OFFERED = 500


class Course:
    """The curriculum is the model's catalogue unless another is given.

    A problem without skills is on the topic of its quiz or assignment. If it has none either, and
    the school has no skills at all, it stands for its own skill. `hidden` are the catalogue's
    skills and problems that only erased students had.
    """

    def __init__(
        self,
        model: "Model | None",
        histories: Histories,
        worklog: Worklog,
        curriculum: Catalogue | None,
        hidden: set[str],
    ) -> None:
        export, site = histories.export, histories.site
        self.model, self._export, self._site, self._worklog = model, export, site, worklog
        self._known = known = model.catalogue if model else Catalogue()
        self._plan = plan = curriculum or known
        self._problems_of: dict[str, list[str]] = defaultdict(list)
        self._skills_of = known.problems | {p: s for p, s in plan.problems.items() if s}
        for problem, skills in self._skills_of.items():
            for skill in skills:
                self._problems_of[skill].append(problem)
        attempts = export.attempts
        self._untagged = (
            known.skills.keys() == known.problems.keys()
            if attempts.frame.empty
            else "skills" not in attempts.frame
        )
        self._topics: set[str] = set()
        self._stand_ins = (known.skills.keys() & known.problems.keys()) - self._problems_of.keys()
        self._stand_ins = self._stand_ins if self._untagged else set()
        self._met: dict[Question, tuple[str, ...]] = {}
        self._names: dict[str, str] = {}
        self._expected: dict[str, float] = {}

        # An id with a slash may be another school's own quiz question.
        by_topic = any(item.assignment for item in worklog.items)
        unused = {skill for skill in self._stand_ins if by_topic or "/" in skill} | hidden
        self.skills = dict.fromkeys(skill for skill in plan.skills if skill not in unused)
        """Skills are only ever added."""
        self.taught: Counter[str] = Counter()
        """The school's answers on each skill."""
        self._used: dict[str, Question] = {}
        self.meet(histories.questions)
        for catalogue, name in (model and known, "The model"), (curriculum, "The curriculum"):
            if isinstance(catalogue, Catalogue):
                warn_if_strange(attempts, catalogue, site, name)
        self.inferred = not any(entry.prerequisites for entry in plan.skills.values())

    def meet(self, questions: Mapping[Question, int]) -> None:
        """Take in so many further answers to each question."""
        for (problem, tags), answers in questions.items():
            if problem:
                self._used[problem.removeprefix(LOCAL_PREFIX)] = problem, tags
            for skill in self.practised(problem, tags):
                self.taught[skill] += answers

    def name(self, skill: str) -> str:
        if (name := self._names.get(skill)) is None:
            listed = (c.skills[skill].name for c in (self._plan, self._known) if skill in c.skills)
            name = next(filter(None, listed), self._export.attempts.skill_names.get(skill))
            if not name and self.is_problem(skill):
                # A platform may yet send its text, so this is not kept.
                return self.problem_name(self.question(skill.removeprefix(f"{self._site}/"))[0])
            kind = "Assignment" if skill in self._topics else "Skill"
            name = self._names[skill] = name or titled(kind, skill)
        return name

    def problem_name(self, problem: str | None) -> str:
        """Of the problem in this cell: its text if the export has that, or else its id."""
        plain = (problem or "").removeprefix(LOCAL_PREFIX)
        return self._export.attempts.wording.get(problem or "") or titled("Problem", plain)

    @property
    def problems(self) -> list[str]:
        """The school's own, and any other whose skills are known."""
        others = [p for p, skills in self._skills_of.items() if skills]
        own = f"{self._site}/"
        others += [p for p in self.skills if self.is_problem(p) and not p.startswith(own)]
        return list(dict.fromkeys([*self._used, *others]))

    def question(self, problem: str, tags: str | None = None) -> Question:
        """A problem as users name it, with `tags` or the skills that its answers give it."""
        spelt, tags = self._export.question(problem, tags)
        return spelt, tags or self._used.get(spelt or "", (None, None))[1]

    @property
    def unit(self) -> str:
        """What a teacher here calls a skill."""
        if self._stand_ins.issuperset(self.taught) and self._untagged and not self._problems_of:
            return "problem"
        return "topic" if self._topics else "skill"

    def practised(self, problem: str | None, tags: str | None) -> tuple[str, ...]:
        """The skills of an answer with these cells, which become part of the course."""
        if (skills := self._met.get((problem, tags))) is None:
            skills = tuple(self.skills_of(problem, tags))
            self.skills.update(dict.fromkeys(skills))
            if self._worklog.item((problem, tags)) is not None:  # So its assignment is known.
                self._met[problem, tags] = skills
        return skills

    def skills_of(self, problem: str | None, tags: str | None) -> Sequence[str]:
        """The curriculum's, or else the tags, or else the assignment, or else the problem."""
        shared, tagged = self.asked(problem, tags)
        planned = problem and shared_id(problem, self._site, self._plan)
        mapped = self._skills_of.get(planned or "") or self._skills_of.get(shared or "")
        if mapped or tagged or not shared:
            return mapped or tagged
        item = self._worklog.item((problem, tags))
        if item is not None and (topic := self._worklog.items[item].assignment):
            self._topics.add(topic)
            self._stand_ins.discard(topic)
            return [topic]
        if self._untagged and item is not None and shared not in self._topics:
            self._stand_ins.add(shared)
        return [shared] if self._untagged else []

    def is_problem(self, skill: str) -> bool:
        """Whether it is a problem that stands for its own skill."""
        return skill in self._stand_ins

    def asked(self, problem: str | None, tags: str | None) -> Asked:
        return asked((problem, tags), self._site, self._known)

    def knows(self, question: Question) -> bool:
        """Whether the model was trained with this problem."""
        return self.asked(*question)[0] in self._known.problems

    def expected(self, questions: Sequence[Question]) -> Array:
        """The federation's log-odds of a right first answer to each, or NaN if it has none."""
        known = np.array([self.knows(question) for question in questions], bool)
        odds = np.full(len(questions), np.nan)
        ways = [self.asked(*each) for each, there in zip(questions, known, strict=True) if there]
        odds[known] = self._odds(ways)
        return odds

    def expected_on(self, skill: str) -> float:
        """The ease of a skill's usual question, until the school's answers show it."""
        if skill not in self._expected:
            skills = [skill, *(self.skills.keys() - self._expected.keys())]
            ways = [self._ways_to_ask(each) for each in skills]
            owners = np.repeat(np.arange(len(ways)), list(map(len, ways)))
            odds = self._odds([way for each in ways for way in each])
            means = np.bincount(owners, np.nan_to_num(odds, nan=USUAL_EASE)) / np.bincount(owners)
            self._expected.update(zip(skills, means.tolist(), strict=True))
        return self._expected[skill]

    @cached_property
    def hypotheses(self) -> list[Hypothesis]:
        """From the school's own export. The order of assignments or problems is no hypothesis."""
        skills = [skill for skill, _ in self.taught.most_common(MOST_SKILLS_COMPARED)]
        skills = [s for s in skills if s not in self._topics and not self.is_problem(s)]
        if not (self.inferred and skills):
            return []
        own = Catalogue.model_construct(
            skills=dict.fromkeys(skills, Skill()), problems=self._skills_of
        )
        records = encode(self._export.attempts, own, self._site)
        return prerequisites.infer(prerequisites.count_pairs(records, own.skill_rows), skills)

    @cached_property
    def needs(self) -> dict[str, tuple[str, ...]]:
        """Each skill's direct prerequisites."""
        needs = {skill: entry.prerequisites for skill, entry in self._plan.skills.items()}
        for link in self.hypotheses:
            needs[link.skill] = (*needs.get(link.skill, ()), link.prerequisite)
        return needs

    @cached_property
    def offered(self) -> dict[str, None]:
        """What a student may be advised to start: every skill or, of very many, the most taught."""
        if len(self.skills) <= MOST_SKILLS_OFFERED:
            return self.skills
        usual = nlargest(MOST_SKILLS_OFFERED, self.skills, key=self.taught.__getitem__)
        return dict.fromkeys(chain(usual, *self.needs.values()))

    @cached_property
    def _federation(self) -> LiveModel | None:
        """The model as it arrived, before any of this school's answers."""
        if self.model is None or self.model.spec.predicts_mastery:
            return None
        return LiveModel(self.model, self._site, no_answers())

    def _odds(self, ways: Sequence[Asked]) -> Array:
        if not ways or (live := self._federation) is None:
            return np.full(len(ways), np.nan)
        return np.asarray(logit(live.chances([""], ways)[0].clip(0.01, 0.99)))

    def _ways_to_ask(self, skill: str) -> list[Asked]:
        if self.is_problem(skill):
            return [(skill, ())]
        if skill in self._known.skills or skill not in self._problems_of:
            return [(None, (skill,))]
        # The model was trained without this curriculum, and knows the skill by its problems.
        problems = self._problems_of[skill][:MOST_PROBLEMS_ASKED]
        return [self.asked(*self._export.question(problem)) for problem in problems]
