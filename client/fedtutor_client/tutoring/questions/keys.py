"""Which response looks like the true key, going by who gave each.

Each common response is tried as the right one. The right one should be given about as often as
right answers are on other questions, and by students who do better on those.
"""

from collections.abc import Mapping, Sequence
from math import lgamma, log
from typing import NamedTuple

import numpy as np

from fedtutor_client.tutoring.questions.flags import FEWEST_ELSEWHERE, FEWEST_STUDENTS_TO_FLAG
from fedtutor_client.tutoring.questions.responses import Group
from fedtutor_common.protocol.arrays import Array

FEWEST_CHOOSERS = 3
MOST_RESPONSES = 8
"""Rarer ones are taken together."""
WRONG_KEY_ODDS = 0.05
SHARE_WEIGHT, SHARE_WEIGHT_ELSEWHERE = 4.0, 12.0
"""In answers: how near a question's share right is to the usual one, and to that elsewhere."""
WRONG_WEIGHT = 1.0
"""The same for how evenly the wrong responses are spread, for each of them."""
LEAD_SPREAD, RESPONSE_SPREAD = 0.4, 0.2
"""As shares of the usual lead of those who are right: how much that lead varies between questions,
and how much the mean rest score varies between wrong responses."""
LEAST_LEAD = 0.3
"""In standard deviations of the rest score."""


class LikelyKey(NamedTuple):
    """The likeliest of the responses that were not marked right."""

    group: Group
    support: float
    """The log of how much likelier the responses are with it as the key than as it is now."""
    strong_share: float
    """Of the strongest third who responded, those who gave it."""
    strong_right: float
    """And those who were marked right."""

    @property
    def is_convincing(self) -> bool:
        """Enough by itself to doubt the key."""
        return self.support + log(WRONG_KEY_ODDS) > 0


def likely_keys(
    groups: Mapping[int, Sequence[Group]], rest: Array, elsewhere: Array
) -> dict[int, LikelyKey]:
    """By problem, wherever a response is likelier to be right than the key is.

    Args:
        groups: Of the whole school's responses.
        rest: The rest score of each of its efforts.
        elsewhere: The other schools' `EVIDENCE` on each problem.
    """
    tallies = {number: _Tally.of(own, rest) for number, own in groups.items()}
    tallies = {
        n: each for n, each in tallies.items() if each.counts.sum() >= FEWEST_STUDENTS_TO_FLAG
    }
    if not tallies:
        return {}
    shares = [each.counts[0] / each.counts.sum() for each in tallies.values()]
    usual_share = float(np.clip(np.median([*shares, 0.6]), 0.35, 0.8))
    usual_lead = max(float(np.median([each.lead for each in tallies.values()])), LEAST_LEAD)
    found = {}
    for number, tally in tallies.items():
        if not tally.wrong:
            continue
        priors = [(usual_share, SHARE_WEIGHT)]
        if (tries := elsewhere["first_tries"][number]) >= FEWEST_ELSEWHERE:
            share = (elsewhere["marks"][number] + 1) / (tries + 2)
            priors.append((share, 1 / (1 / SHARE_WEIGHT_ELSEWHERE + 1 / tries)))
        # The other schools may have the same wrong key, so their share need not be the true key's.
        present = tally.likelihood(0, *priors[-1], usual_lead)
        rivals = [
            (max(tally.likelihood(place, *prior, usual_lead) for prior in priors), place)
            for place, group in enumerate(tally.wrong, start=1)
            if group.students >= FEWEST_CHOOSERS and not tally.is_weaker(place)
        ]
        if rivals and (best := max(rivals))[0] > present:
            support = best[0] - present - log(len(tally.counts) - 1)
            group = tally.wrong[best[1] - 1]
            found[number] = LikelyKey(group, support, *_among_strong(groups[number], group, rest))
    return {n: each for n, each in found.items() if each.strong_share > each.strong_right}


class _Tally(NamedTuple):
    """First come those who were marked right, then each of `wrong`, and last any others."""

    wrong: list[Group]
    counts: Array
    means: Array
    """Of the rest score, in standard deviations."""

    @classmethod
    def of(cls, groups: Sequence[Group], rest: Array) -> "_Tally":
        wrong = [each for each in groups if not each.is_right]
        parts = [[each for each in groups if each.is_right], *([w] for w in wrong[:MOST_RESPONSES])]
        parts += [wrong[MOST_RESPONSES:]] * (len(wrong) > MOST_RESPONSES)
        scores = [np.concatenate([[], *(rest[each.rows] for each in part)]) for part in parts]
        counts, everyone = np.array([*map(len, scores)]), np.concatenate(scores)
        sums = np.array([(each - everyone.mean()).sum() for each in scores])
        means = sums / counts.clip(1) / max(everyone.std(), 1e-6)
        return cls(wrong[:MOST_RESPONSES], counts, means)

    @property
    def lead(self) -> float:
        """Of those who were marked right over the others."""
        return float(self.means[0] * self.counts.sum() / max(self.counts[1:].sum(), 1))

    def is_weaker(self, place: int) -> bool:
        """Whether those who gave this response are a standard error under those marked right. If
        so, the question is only hard, however many fall for it."""
        error = np.sqrt(1 / max(self.counts[0], 1e-9) + 1 / self.counts[place])
        return bool(self.means[0] - self.means[place] > error)

    def likelihood(self, right: int, share: float, weight: float, lead: float) -> float:
        """Its log, if the response at the place `right` is the true key. The `share` who give the
        true key is known with this `weight`, and `lead` is usual for them."""
        counts, is_right = self.counts.tolist(), np.arange(len(self.counts)) == right
        wrong = counts[:right] + counts[right + 1 :]
        of_counts = _dirichlet([counts[right], sum(wrong)], [share * weight, (1 - share) * weight])
        of_counts += _dirichlet(wrong, [WRONG_WEIGHT] * len(wrong))
        given = self.counts > 0
        own = np.where(is_right, LEAD_SPREAD, RESPONSE_SPREAD) * lead
        variance = (own**2 + 1 / self.counts.clip(1))[given]
        misfit, precision = (self.means - lead * is_right)[given], 1 / variance
        misfit = misfit - misfit @ precision / precision.sum()
        spread = np.log(variance).sum() + log(precision.sum())
        return of_counts - float(misfit**2 @ precision + spread) / 2


def _dirichlet(counts: Sequence[int], prior: Sequence[float]) -> float:
    """The log of the chance of one sequence with these counts, for shares that have this prior."""
    each = sum(lgamma(n + weight) - lgamma(weight) for n, weight in zip(counts, prior, strict=True))
    return each + lgamma(sum(prior)) - lgamma(sum(prior) + sum(counts))


def _among_strong(groups: Sequence[Group], rival: Group, rest: Array) -> tuple[float, float]:
    """The shares of the strongest third who gave the `rival`, and who were marked right."""
    edge = np.quantile(np.concatenate([rest[each.rows] for each in groups]), 2 / 3)
    strong = [int((rest[each.rows] >= edge).sum()) for each in groups]
    of_rival = sum(n for n, each in zip(strong, groups, strict=True) if each is rival)
    of_right = sum(n for n, each in zip(strong, groups, strict=True) if each.is_right)
    return of_rival / sum(strong), of_right / sum(strong)
