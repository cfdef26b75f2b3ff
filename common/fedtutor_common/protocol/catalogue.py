"""The skills and problems that a federation agrees on. Student ids and text are never in it."""

from collections.abc import Iterable
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import Self

from pydantic import Field, model_validator

from fedtutor_common.schema import Identifier, Schema

MAX_SKILLS = 100_000
MAX_PROBLEMS = 2_000_000
UNSEEN = 0
"""The index of every id that is not in the catalogue. Known ids count from 1."""


class Skill(Schema):
    name: Identifier | None = None
    prerequisites: tuple[Identifier, ...] = ()


class Catalogue(Schema):
    """Also the schema of a coordinator's curriculum file.

    `problems` maps a problem to its skills. Only a curriculum fills those in.
    """

    skills: dict[Identifier, Skill] = Field(default={}, max_length=MAX_SKILLS)
    problems: dict[Identifier, tuple[Identifier, ...]] = Field(default={}, max_length=MAX_PROBLEMS)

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
        """Sorted by id. Where two name one skill differently, the first name stands."""
        skills: dict[str, Skill] = {}
        problems: dict[str, tuple[str, ...]] = {}
        unnamed = Skill()
        for catalogue in catalogues:
            for skill, entry in catalogue.skills.items():
                if skills.get(skill, unnamed) == unnamed:
                    skills[skill] = entry
            for problem, tags in catalogue.problems.items():
                problems.setdefault(problem, tags)
        return cls(skills=dict(sorted(skills.items())), problems=dict(sorted(problems.items())))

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
