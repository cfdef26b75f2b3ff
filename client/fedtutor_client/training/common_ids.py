"""A site's side of finding the ids that it has in common with another site."""

from collections.abc import Container, Mapping, Sequence

import numpy as np

from fedtutor_client.data.table import LOCAL_PREFIX, Attempts
from fedtutor_client.data.wording import wording_ids
from fedtutor_common.protocol.arrays import Arrays
from fedtutor_common.protocol.bloom_filters import BloomFilter, hashes_of, ids_in_all_filters
from fedtutor_common.protocol.catalogue import Catalogue, Skill
from fedtutor_common.protocol.messages import FindCommonIds


def bloom_filter_part(
    attempts: Attempts, task: FindCommonIds, known: Catalogue | None = None
) -> Arrays:
    """The site's marks in one Bloom filter, or its number of ids. Ids in `known` are left out."""
    ids: Mapping[str, Container[str]]
    ids = {"problem": known.problems, "skill": known.skills, "name": known.skills} if known else {}
    items = (item for item in shareable_ids(attempts) if item[1] not in ids.get(item[0], ()))
    hashed = hashes_of(map(repr, items))
    if task.filter_shape is None:
        return {"ids": np.array(len(hashed))}
    return {
        "cells": task.filter_shape.marked(
            hashed[ids_in_all_filters(hashed, task.filters)], len(task.filters)
        )
    }


def common_ids_of(attempts: Attempts, filters: Sequence[BloomFilter]) -> Catalogue:
    """The site's ids that pass the `filters`, and so are at another site too.

    A skill's name is included only if another site has the same name. A problem whose own id is
    common is not also listed by its wording.
    """
    items = shareable_ids(attempts)
    left = [items[place] for place in ids_in_all_filters(hashes_of(map(repr, items)), filters)]
    common, by_wording = {id for _, id, _ in left}, wording_ids(attempts.wording)
    needless = {by_wording[id] for id in common & by_wording.keys()}
    needless -= {id for problem, id in by_wording.items() if problem not in common}
    left = [item for item in left if item[1] not in needless]
    names = {id: name for kind, id, name in left if kind == "name"}
    return Catalogue(
        skills={id: Skill(name=names.get(id)) for kind, id, _ in left if kind == "skill"},
        problems={id: () for kind, id, _ in left if kind == "problem"},
    )


def shareable_ids(attempts: Attempts) -> list[tuple[str, str, str]]:
    """(kind, id, name) for each problem, skill and skill name that another site might have.

    If the export has no skills, each problem is a skill. Ids that are local to the site are left
    out.
    """
    own, by_wording = attempts.ids("problem"), wording_ids(attempts.wording)
    problems = sorted(
        {p for p in own if not p.startswith(LOCAL_PREFIX)}
        | {by_wording[p] for p in own if p in by_wording}
    )
    skills, names = attempts.skills or problems, attempts.skill_names
    return [
        *(("problem", problem, "") for problem in problems),
        *(("skill", skill, "") for skill in skills),
        *(("name", skill, names[skill]) for skill in skills if skill in names),
    ]
