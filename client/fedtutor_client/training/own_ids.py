"""Rows for the skills and problems that only this school has. They are trained and kept here.

The school's catalogue is the shared one followed by its own ids. So in any table over ids, the
shared part is the leading block, and only that block leaves.
"""

import math
from collections.abc import Mapping
from itertools import islice

import numpy as np

from fedtutor_client.data.records import category_codes, shared_ids
from fedtutor_client.data.table import Attempts
from fedtutor_client.models.contract import Model
from fedtutor_client.statistics.contract import tables_of
from fedtutor_common.protocol.arrays import Array, Arrays, Layout
from fedtutor_common.protocol.catalogue import MAX_PROBLEMS, MAX_SKILLS, Catalogue, Skill

OWN_PREFIX = "own/"
"""In a site's stored state, it marks a table that is kept for the rows of the site's own ids."""


def with_own_ids(shared: Catalogue, attempts: Attempts, site: str) -> Catalogue:
    """The `shared` catalogue, followed by the skills and problems that only `site` has."""
    problems = list(shared_ids(attempts, site, shared).values())
    # The skills that an earlier curriculum gave a problem win over the export's.
    tagged = np.array([*(bool(shared.problems.get(problem)) for problem in problems), False])
    rest = attempts.where(~tagged[category_codes(attempts.frame, "problem")])
    stand_ins = [problem for problem in problems if not shared.problems.get(problem)]
    names = rest.skills if attempts.skills else stand_ins
    skills = {s: Skill(name=attempts.skill_names.get(s)) for s in names if s not in shared.skills}
    own = dict.fromkeys((p for p in problems if p not in shared.problems), ())
    return Catalogue(
        skills=dict(islice((shared.skills | skills).items(), MAX_SKILLS)),
        problems=dict(islice((shared.problems | own).items(), MAX_PROBLEMS)),
    )


def differs_only_in_id_rows(shared: Model, own: Model) -> bool:
    """Whether the model with the school's catalogue differs in nothing but its tables over ids."""
    tables, layout = tables_of(own.needed_statistics()), own.shared_layout()
    by_id = {*own.by_skill, *own.by_problem, *(name for name in tables if tables[name].by)}
    layout |= {name: table.shape for name, table in tables.items()}
    blueprint = shared.blueprint()
    return all(
        name in by_id or layout.get(name) == shape
        for part in (blueprint.weights, *blueprint.counts)
        for name, shape in part.items()
    )


def shared_part(arrays: Mapping[str, Array], layout: Layout) -> Arrays:
    """The leading block of each array, in the shapes of `layout`."""
    return {n: arrays[n].ravel()[: math.prod(shape)].reshape(shape) for n, shape in layout.items()}


def with_own_rows(shared: Arrays, own: Mapping[str, Array]) -> Arrays:
    """Each of the `shared` arrays, followed by the rows that `own` has beyond it."""
    return shared | {
        name: np.append(shared[name], rows.ravel()[shared[name].size :]).reshape(rows.shape)
        for name, rows in own.items()
    }
