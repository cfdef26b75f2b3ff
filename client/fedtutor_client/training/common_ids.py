"""A site's side of finding the ids that it has in common with another site."""

from collections.abc import Sequence

import numpy as np

from fedtutor_client.data.table import LOCAL_PREFIX, Attempts
from fedtutor_common.protocol.arrays import Arrays
from fedtutor_common.protocol.catalogue import Catalogue, Skill
from fedtutor_common.protocol.messages import Sift
from fedtutor_common.protocol.sieves import Sieve, hashes_of, passing


def sift(attempts: Attempts, task: Sift) -> Arrays:
    """The site's part of the sum."""
    hashed = hashes_of(map(repr, _items(attempts)))
    if task.mesh is None:
        return {"ids": np.array(len(hashed))}
    return {"cells": task.mesh.marked(hashed[passing(hashed, task.sieves)], len(task.sieves))}


def in_common(attempts: Attempts, sieves: Sequence[Sieve]) -> Catalogue:
    """The ids that another site has too. A skill has its name only if another site gives it too."""
    items = _items(attempts)
    left = [items[place] for place in passing(hashes_of(map(repr, items)), sieves)]
    names = {id: name for kind, id, name in left if kind == "name"}
    return Catalogue(
        skills={id: Skill(name=names.get(id)) for kind, id, _ in left if kind == "skill"},
        problems={id: () for kind, id, _ in left if kind == "problem"},
    )


def _items(attempts: Attempts) -> list[tuple[str, str, str]]:
    """Without skills, problems stand for them. A local id means nothing elsewhere, so it stays."""
    problems = sorted(p for p in attempts.ids("problem") if not p.startswith(LOCAL_PREFIX))
    skills, names = attempts.skills or problems, attempts.skill_names
    return [
        *(("problem", problem, "") for problem in problems),
        *(("skill", skill, "") for skill in skills),
        *(("name", skill, names[skill]) for skill in skills if skill in names),
    ]
