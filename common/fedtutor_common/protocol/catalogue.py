"""The skills and problems that a federation agrees on. Nothing of a student is ever in it."""

from collections.abc import Iterable
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import Annotated, Any, Self

from pydantic import Field, StringConstraints, field_validator, model_validator

from fedtutor_common.schema import Identifier, Schema

MAX_SKILLS = 100_000
MAX_PROBLEMS = 2_000_000
MAX_OPTIONS = 26
MAX_TEXT = 1_000_000
"""Characters in one text of a question, which may hold a picture."""
UNSEEN = 0
"""The index of every id that is not in the catalogue. Known ids count from 1."""


class Skill(Schema):
    name: Identifier | None = None
    prerequisites: tuple[Identifier, ...] = ()


Text = Annotated[str, StringConstraints(max_length=MAX_TEXT)]


class BankQuestion(Schema):
    """What a curriculum says of one problem. Its options go by the letters A, B and so on."""

    wording: Text = ""
    options: tuple[Text, ...] = Field(default=(), max_length=MAX_OPTIONS)
    key: tuple[Text, ...] = ()
    """The right options, by their text or letter. Without options, the accepted answers."""
    multiple: bool = False
    """A student ticks all the right options, and not just one of them."""
    tolerance: float = Field(default=0, ge=0)
    """How far a number may be from the key."""
    feedback: tuple[Text, ...] = Field(default=(), max_length=MAX_OPTIONS)
    """For each option in turn: why it is wrong, or right."""
    explanation: Text = ""
    html: bool = False
    """Its texts are HTML."""

    @field_validator("options", "key", mode="before")
    @classmethod
    def _may_be_one_or_numbers(cls, given: object) -> object:
        listed = given if isinstance(given, list | tuple) else [given]
        return [str(each) if isinstance(each, int | float) else each for each in listed]

    @model_validator(mode="after")
    def _key_is_among_options(self) -> Self:
        if self.options and len(self.right_options) < len(set(self.key)):
            raise ValueError("each key must be a different option's text or letter")
        if len(self.feedback) > len(self.options):
            raise ValueError("there is more feedback than there are options")
        return self

    @property
    def right_options(self) -> list[int]:
        """The indices of the right options. A key that is both a text and a letter is read as
        the text."""
        places = {chr(ord("A") + at): at for at in range(len(self.options))}
        places |= {text: at for at, text in enumerate(self.options)}
        return sorted({places[each] for each in self.key if each in places})


class Catalogue(Schema):
    """Also the schema of a coordinator's curriculum file.

    `problems` maps a problem to its skills. Only a curriculum fills those in, or has `questions`.
    A site never declares either.
    """

    skills: dict[Identifier, Skill] = Field(default={}, max_length=MAX_SKILLS)
    problems: dict[Identifier, tuple[Identifier, ...]] = Field(default={}, max_length=MAX_PROBLEMS)
    questions: dict[Identifier, BankQuestion] = Field(default={}, exclude_if=lambda bank: not bank)
    """The question bank, by problem."""

    @model_validator(mode="before")
    @classmethod
    def _questions_are_problems(cls, given: Any) -> Any:
        """A file may list a question's `skills` with its wording, in place of under [problems]."""
        if not (isinstance(given, dict) and isinstance(given.get("questions"), dict)):
            return given
        if not isinstance(problems := given.get("problems", {}), dict):
            return given
        problems, questions = dict(problems), {}
        for problem, question in given["questions"].items():
            questions[problem] = own = dict(question) if isinstance(question, dict) else question
            skills = own.pop("skills", ()) if isinstance(own, dict) else ()
            problems[problem] = skills or problems.get(problem, ())
        return given | {"problems": problems, "questions": questions}

    @model_validator(mode="after")
    def _refers_to_known_skills(self) -> Self:
        graph = {skill: entry.prerequisites for skill, entry in self.skills.items()}
        for owner, skills in (*graph.items(), *self.problems.items()):
            for skill in skills:
                if skill not in self.skills:
                    raise ValueError(f"'{owner}' refers to '{skill}', which is not under [skills]")
        try:
            TopologicalSorter(graph).prepare()
        except CycleError as error:
            raise ValueError(f"prerequisites form a loop: {' -> '.join(error.args[1])}") from None
        return self

    @classmethod
    def union(cls, catalogues: Iterable[Self]) -> Self:
        """All their skills and problems, sorted by id. If a skill has two names, the first is
        kept."""
        skills: dict[str, Skill] = {}
        problems: dict[str, tuple[str, ...]] = {}
        questions: dict[str, BankQuestion] = {}
        unnamed = Skill()
        for catalogue in catalogues:
            questions = catalogue.questions | questions
            for skill, entry in catalogue.skills.items():
                if skills.get(skill, unnamed) == unnamed:
                    skills[skill] = entry
            for problem, tags in catalogue.problems.items():
                problems.setdefault(problem, tags)
        return cls(
            skills=dict(sorted(skills.items())),
            problems=dict(sorted(problems.items())),
            questions=questions,
        )

    @cached_property
    def skill_index(self) -> dict[str, int]:
        return {skill: index for index, skill in enumerate(self.skills, start=1)}

    @cached_property
    def problem_index(self) -> dict[str, int]:
        return {problem: index for index, problem in enumerate(self.problems, start=1)}

    @property
    def skill_rows(self) -> int:
        """Rows in a table over skills, `UNSEEN` included."""
        return len(self.skills) + 1

    @property
    def problem_rows(self) -> int:
        return len(self.problems) + 1
