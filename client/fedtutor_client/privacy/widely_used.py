"""Finds the weights that enough of a school's students use. Changes to the others are not sent.

A student uses a weight if their loss has a gradient there. That test works for any model.
"""

import numpy as np
import torch

from fedtutor_client.data.split import Role
from fedtutor_client.models.contract import Examples, Model
from fedtutor_client.models.torch_state import seeded
from fedtutor_common.protocol.arrays import Arrays

FEWEST_STUDENTS_TO_HIDE_ONE = 5
"""A school sends a change to a weight, or admits new answers, only if this many of its students
contribute."""
MOST_GRADIENT_GROUPS = 32
"""A larger school takes gradients for this many groups of students, which can only undercount."""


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
    """Set small random weights, since a zero weight or an inactive ReLU would block the
    gradient."""
    for parameter in model.parameters():
        if parameter.ndim > 1:
            parameter.normal_(std=0.001)
        else:
            parameter.uniform_(0.05, 0.1)
