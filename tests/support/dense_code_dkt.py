"""Code-DKT the plain way: every student padded to one length, every attempt to one count of paths.

It uses the parameters of a `CodeDkt` and none of its arithmetic.
"""

import numpy as np
import torch
from torch import nn

from fedtutor_client.data.records import NONE
from fedtutor_client.models.dkt import NODE_ROWS


def padded(model, features, students, *, steps):
    """Tensors of [students, steps, ...]."""
    records, pieces, sizes = features.records, features.code, model.options
    shape, questions = (len(students), steps), records.questions
    contexts = np.zeros((*shape, sizes.max_pieces, 3), np.int64)
    is_path = np.zeros((*shape, sizes.max_pieces), bool)
    skills = np.full((*shape, questions.skill_sets.shape[1]), NONE, np.int64)
    correct, is_step = np.zeros(shape, np.int64), np.zeros(shape, bool)
    leaves = pieces.labels.values.reshape(-1, 2) % NODE_ROWS
    every_context = np.c_[leaves, pieces.hashes % sizes.buckets]
    for place, student in enumerate(students):
        for step, row in enumerate(range(*records.starts[student : student + 2])):
            at = place, step
            skills[at] = questions.skill_sets[questions.skill_set[row]]
            correct[at], is_step[at] = records.correct[row], True
            if records.program[row] != NONE:
                own = pieces.of_program[records.program[row]]
                contexts[at][: len(own)], is_path[at][: len(own)] = every_context[own], True
    return [torch.tensor(part) for part in (contexts, is_path, skills, correct, is_step)]


def forward(model, contexts, is_path, skills, correct, is_step):
    """The log-odds and the labels of the real steps after each student's first."""
    shares = (skills != NONE) / (skills != NONE).sum(2, keepdim=True).clamp(min=1)
    shares, skills = shares[..., None], skills.clamp(min=0)
    x = (model.answers(2 * skills + correct[..., None]) * shares).sum(2) + model.outcomes(correct)

    e = torch.cat([model.nodes(contexts[..., :2]).flatten(3), model.paths(contexts[..., 2])], 3)
    scores = model.score((model.path_key(e) + model.answer_key(x)[:, :, None]).tanh())[..., 0]
    attention = scores.masked_fill(~is_path, -1e9).softmax(2) * is_path
    z = (attention[:, :, None] @ e)[:, :, 0]

    states = model.dropout(model.lstm(torch.cat([x, model.dropout(z)], 2))[0])[:, :-1]
    own = (nn.functional.embedding(skills, model.output.skills) * shares).sum(2)[:, 1:]
    logits = (states * (model.output.weight + own[..., :-1])).sum(2) + own[..., -1]
    return (logits + model.output.bias)[is_step[:, 1:]], correct[:, 1:][is_step[:, 1:]].float()


def loss(model, *tensors):
    return nn.functional.binary_cross_entropy_with_logits(*forward(model, *tensors))
