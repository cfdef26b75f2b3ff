"""Which response to a question looks like its true key, judged by which students gave each one.

Each common response is tested as the true key. The true key should be given about as often as right
answers are given on other questions, and by students who do better on those questions.
"""

from collections.abc import Mapping, Sequence
from math import lgamma, log
from typing import NamedTuple

import numpy as np

from fedtutor_client.tutoring.questions.flags import (
    FEWEST_STUDENTS_TO_FLAG,
    MIN_TRIES_AT_OTHER_SCHOOLS,
)
from fedtutor_client.tutoring.questions.responses import ResponseGroup
from fedtutor_common.protocol.arrays import Array

FEWEST_CHOOSERS = 3
MAX_CANDIDATE_KEYS = 8
"""How many of the commonest wrong responses are tested. The rarer ones are pooled into one."""
WRONG_KEY_PRIOR_ODDS_FOR_RESPONSES = 0.05
SHARE_WEIGHT, SHARE_WEIGHT_ELSEWHERE = 4.0, 12.0
"""The strengths, in answers, of two priors on the share of students who give the true key: one
centred on the usual share at this school, and one on the question's share at other schools."""
WRONG_RESPONSE_PRIOR_WEIGHT = 1.0
"""The Dirichlet prior's strength, in answers, for each wrong response."""
REST_SCORE_LEAD_SPREAD, RESPONSE_SPREAD = 0.4, 0.2
"""Two standard deviations, as shares of the usual lead: that of the lead between questions, and
that of the mean rest score between wrong responses. A question's lead is the mean rest score of the
students who are right, minus that of the others."""
MIN_REST_SCORE_LEAD = 0.3
"""The lower limit of the usual lead, in standard deviations of the rest score."""


class LikelyKey(NamedTuple):
    """The response that is most likely to be the true key, among those not marked right."""

    group: ResponseGroup
    support: float
    """The log likelihood ratio of this response as the key to the current key."""
    strong_share: float
    """The share of the strongest third of the students who gave this response."""
    strong_right: float
    """The share of the strongest third who were marked right."""

    @property
    def is_convincing(self) -> bool:
        """Whether the responses alone are enough evidence to doubt the current key."""
        return self.support + log(WRONG_KEY_PRIOR_ODDS_FOR_RESPONSES) > 0


def likely_keys(
    groups: Mapping[int, Sequence[ResponseGroup]], rest: Array, elsewhere: Array
) -> dict[int, LikelyKey]:
    """Return, by problem number, the response that is more likely to be right than the current key.

    A problem that has no such response is left out.

    Args:
        groups: By problem number, the whole school's grouped responses.
        rest: The rest score for each row of the school's `AnswerTable.student_problem_rows`.
        elsewhere: The other schools' `EVIDENCE` on each problem.
    """
    tallies = {number: _ResponseCounts.of(own, rest) for number, own in groups.items()}
    tallies = {
        n: each for n, each in tallies.items() if each.counts.sum() >= FEWEST_STUDENTS_TO_FLAG
    }
    if not tallies:
        return {}
    shares = [each.counts[0] / each.counts.sum() for each in tallies.values()]
    usual_share = float(np.clip(np.median([*shares, 0.6]), 0.35, 0.8))
    usual_lead = max(
        float(np.median([each.lead for each in tallies.values()])), MIN_REST_SCORE_LEAD
    )
    found = {}
    for number, tally in tallies.items():
        if not tally.wrong:
            continue
        priors = [(usual_share, SHARE_WEIGHT)]
        if (tries := elsewhere["first_tries"][number]) >= MIN_TRIES_AT_OTHER_SCHOOLS:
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
            found[number] = LikelyKey(
                group, support, *_strongest_third_shares(groups[number], group, rest)
            )
    return {n: each for n, each in found.items() if each.strong_share > each.strong_right}


class _ResponseCounts(NamedTuple):
    """The number of students, and their mean rest score, for each response to one question.

    Entry 0 is the students who were marked right. Then comes an entry for each of `wrong`, and last
    an entry for any rarer responses.
    """

    wrong: list[ResponseGroup]
    counts: Array
    means: Array
    """The mean rest scores, in standard deviations from the mean of all who responded."""

    @classmethod
    def of(cls, groups: Sequence[ResponseGroup], rest: Array) -> "_ResponseCounts":
        wrong = [each for each in groups if not each.is_right]
        parts = [
            [each for each in groups if each.is_right],
            *([w] for w in wrong[:MAX_CANDIDATE_KEYS]),
        ]
        parts += [wrong[MAX_CANDIDATE_KEYS:]] * (len(wrong) > MAX_CANDIDATE_KEYS)
        scores = [np.concatenate([[], *(rest[each.rows] for each in part)]) for part in parts]
        counts, everyone = np.array([*map(len, scores)]), np.concatenate(scores)
        sums = np.array([(each - everyone.mean()).sum() for each in scores])
        means = sums / counts.clip(1) / max(everyone.std(), 1e-6)
        return cls(wrong[:MAX_CANDIDATE_KEYS], counts, means)

    @property
    def lead(self) -> float:
        """The mean rest score of the students who were marked right, minus that of the others."""
        return float(self.means[0] * self.counts.sum() / max(self.counts[1:].sum(), 1))

    def is_weaker(self, place: int) -> bool:
        """Return whether the students who gave the response at index `place` have a mean rest score
        more than a standard error below that of the students marked right.

        If so, the response is a distractor and not the key, however many students chose it.
        """
        error = np.sqrt(1 / max(self.counts[0], 1e-9) + 1 / self.counts[place])
        return bool(self.means[0] - self.means[place] > error)

    def likelihood(self, right: int, share: float, weight: float, lead: float) -> float:
        """Return the log likelihood of the responses if one of them is the true key.

        Args:
            right: The index of the response that is assumed to be the true key.
            share: The prior mean of the share of students who give the true key.
            weight: The strength of that prior, in answers.
            lead: The usual `lead` of students who give the true key.
        """
        counts, is_right = self.counts.tolist(), np.arange(len(self.counts)) == right
        wrong = counts[:right] + counts[right + 1 :]
        of_counts = _dirichlet_log_likelihood(
            [counts[right], sum(wrong)], [share * weight, (1 - share) * weight]
        )
        of_counts += _dirichlet_log_likelihood(wrong, [WRONG_RESPONSE_PRIOR_WEIGHT] * len(wrong))
        given = self.counts > 0
        own = np.where(is_right, REST_SCORE_LEAD_SPREAD, RESPONSE_SPREAD) * lead
        variance = (own**2 + 1 / self.counts.clip(1))[given]
        misfit, precision = (self.means - lead * is_right)[given], 1 / variance
        misfit = misfit - misfit @ precision / precision.sum()
        spread = np.log(variance).sum() + log(precision.sum())
        return of_counts - float(misfit**2 @ precision + spread) / 2


def _dirichlet_log_likelihood(counts: Sequence[int], prior: Sequence[float]) -> float:
    """Return the log probability of one sequence with these `counts`, under a Dirichlet `prior`."""
    each = sum(lgamma(n + weight) - lgamma(weight) for n, weight in zip(counts, prior, strict=True))
    return each + lgamma(sum(prior)) - lgamma(sum(prior) + sum(counts))


def _strongest_third_shares(
    groups: Sequence[ResponseGroup], rival: ResponseGroup, rest: Array
) -> tuple[float, float]:
    """Return the shares of the strongest third who gave `rival`, and who were marked right."""
    edge = np.quantile(np.concatenate([rest[each.rows] for each in groups]), 2 / 3)
    strong = [int((rest[each.rows] >= edge).sum()) for each in groups]
    of_rival = sum(n for n, each in zip(strong, groups, strict=True) if each is rival)
    of_right = sum(n for n, each in zip(strong, groups, strict=True) if each.is_right)
    return of_rival / sum(strong), of_right / sum(strong)
