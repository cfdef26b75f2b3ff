"""One vector for each program, from the vectors of its terms, paths or subtrees."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fedtutor_client.code.ragged import Ragged
from fedtutor_common.protocol.arrays import Array

MAX_SCORE = 30.0
"""Keeps the softmax's sums finite. Trained scores stay far inside it."""


def summed(vectors: Tensor, lists: Ragged, weights: Array | None = None) -> Tensor:
    """[lists, width] the sum of the rows of `vectors` that each list names, times `weights`."""
    sums: Tensor = _Sum.apply(vectors, lists, weights)
    return sums


def attended(vectors: Tensor, scores: Tensor, lists: Ragged) -> Tensor:
    """Like `summed`, weighted by a softmax within each list of the rows' [rows, 1] `scores`.

    A score belongs to a row, so the softmax's numerator and denominator are one plain sum.
    """
    weights = scores.clamp(-MAX_SCORE, MAX_SCORE).exp()
    sums = summed(torch.cat([weights * vectors, weights], 1), lists)
    numerators, totals = sums.split([vectors.shape[1], 1], 1)
    return torch.div(numerators, totals + (totals == 0))


class _Sum(torch.autograd.Function):
    """The gradient is the same sum, transposed: several times faster than `embedding_bag`'s own."""

    @staticmethod
    def forward(ctx: Any, vectors: Tensor, lists: Ragged, weights: Array | None) -> Tensor:
        ctx.given = len(vectors), lists, weights
        rows, starts = (
            torch.as_tensor(part, dtype=torch.int64, device=vectors.device)
            for part in (lists.values, lists.starts)
        )
        shares = None if weights is None else torch.as_tensor(weights, device=vectors.device)
        return nn.functional.embedding_bag(
            rows, vectors.detach(), starts, mode="sum", per_sample_weights=shares
        )

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        rows, lists, weights = ctx.given
        # Up to 16 bits, this is a radix sort.
        order = np.argsort(lists.values.astype(np.min_scalar_type(rows)), kind="stable")
        users = Ragged.grouped(lists.values[order], lists.owners()[order], rows)
        shares = None if weights is None else weights[order]
        return summed(gradient.contiguous(), users, shares), None, None
