"""One vector for each program, from the vectors of its terms, paths or subtrees."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fedtutor_client.code.ragged import Ragged
from fedtutor_common.protocol.arrays import Array

MAX_ATTENTION_SCORE = 30.0
"""Attention scores are clamped to this, which keeps the softmax's sums finite. Trained scores are
far smaller."""


def sum_pool(vectors: Tensor, lists: Ragged, weights: Array | None = None) -> Tensor:
    """Return [lists, width] the sum of the vectors of each list.

    Args:
        vectors: [rows, width] the vectors.
        lists: Lists of row indices into `vectors`.
        weights: A factor for each entry of `lists.values`. By default, 1.
    """
    sums: Tensor = _Sum.apply(vectors, lists, weights)
    return sums


def attention_pool(vectors: Tensor, scores: Tensor, lists: Ragged) -> Tensor:
    """Return [lists, width] the mean of the vectors of each list, weighted by attention.

    A row has the same score in every list, so one sum gives both the numerator and the denominator
    of the softmax.

    Args:
        vectors: [rows, width] the vectors.
        scores: [rows, 1] the attention scores. The weights are their softmax within each list.
        lists: Lists of row indices into `vectors`.
    """
    weights = scores.clamp(-MAX_ATTENTION_SCORE, MAX_ATTENTION_SCORE).exp()
    sums = sum_pool(torch.cat([weights * vectors, weights], 1), lists)
    numerators, totals = sums.split([vectors.shape[1], 1], 1)
    return torch.div(numerators, totals + (totals == 0))


class _Sum(torch.autograd.Function):
    """An `embedding_bag` sum whose gradient is computed as the same sum, transposed. That is
    several times faster than `embedding_bag`'s own gradient."""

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
        # NumPy uses a radix sort for integers of up to 16 bits.
        order = np.argsort(lists.values.astype(np.min_scalar_type(rows)), kind="stable")
        users = Ragged.grouped(lists.values[order], lists.list_indices()[order], rows)
        shares = None if weights is None else weights[order]
        return sum_pool(gradient.contiguous(), users, shares), None, None
