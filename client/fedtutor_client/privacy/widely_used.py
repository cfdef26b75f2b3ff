"""Which weights enough of a school's students have a part in. Changes to the others stay here.

This is found by trying, so it holds for any model: a student has a part in a weight if their loss
has a gradient there.
"""

import numpy as np
import torch

from fedtutor_client.data.split import Role
from fedtutor_client.models.contract import Examples, Model
from fedtutor_client.models.isolation import seeded
from fedtutor_common.protocol.arrays import Arrays

FEWEST_STUDENTS_TO_HIDE_ONE = 5
"""Of one school, behind any weight that it changes, and behind any change in what it works on."""
MOST_GRADIENT_GROUPS = 32
"""A larger school tries its students in this many groups, which can only count too few."""


def widely_used(model: Model, examples: Examples) -> Arrays:
    """For each element of each shared parameter, whether enough training students use it."""
    students, kept = examples.students(Role.TRAIN), model.arrays()
    parameters = {name: model.get_parameter(name) for name in model.shared_layout()}
    groups = [
        students[start::MOST_GRADIENT_GROUPS]
        for start in range(min(len(students), MOST_GRADIENT_GROUPS))
    ]
    users = {name: torch.zeros_like(each, dtype=torch.int32) for name, each in parameters.items()}
    with seeded(0, next(model.parameters()).device):
        _switch_every_unit_on(model.train())
        for group in groups:
            model.zero_grad()
            for pretraining in {False, model.settings.pretrain_rounds > 0}:
                model.pretraining = pretraining
                for batch in examples.batches(Role.TRAIN, students=group):
                    model.loss(batch).backward()
            for name, each in parameters.items():
                if each.grad is not None:
                    users[name] += each.grad != 0
    model.load_arrays(kept)
    return {
        name: np.asarray(each.cpu() >= FEWEST_STUDENTS_TO_HIDE_ONE) for name, each in users.items()
    }


@torch.no_grad()
def _switch_every_unit_on(model: Model) -> None:
    """A weight of zero, or a ReLU that is off, would hide what lies before it."""
    for parameter in model.parameters():
        if parameter.ndim > 1:
            parameter.normal_(std=0.001)
        else:
            parameter.uniform_(0.05, 0.1)
