"""How much noise a run needs, and what the school has spent, by Opacus's Renyi accountant."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from opacus.accountants import RDPAccountant
from opacus.accountants.analysis.rdp import compute_rdp, get_privacy_spent

from fedtutor_client.privacy.audit import Ledger, Release
from fedtutor_client.privacy.policy import Privacy
from fedtutor_common.errors import Fault, SiteError
from fedtutor_common.protocol.arrays import Array

DELTA = 1e-5
ORDERS = [*RDPAccountant.DEFAULT_ALPHAS, 80, 96, 128, 192, 256, 384, 512]
SAMPLE_RATE = 0.125
STEPS_PER_ROUND = 4
HEADCOUNT_SHARE = 0.01
"""Of a run's budget, relative to what its training steps take."""
SPARE_ROUNDS = 0.05
"""Room, as a share of the run, for rounds that are played again."""
NEARLY_SPENT = 0.9
"""Past this share of its limit a school starts no run: it could add little but noise."""


@dataclass(frozen=True)
class Plan:
    """The releases of one run."""

    headcount: Release
    """The number of students."""
    count: Release
    """One table of statistics."""
    round: Release


class Budget:
    def __init__(self, ledger: Ledger, limits: Privacy) -> None:
        self._ledger, self.limit = ledger, limits.epsilon
        self._run_limit = limits.epsilon_per_run or limits.epsilon

    def spent(self) -> float:
        return epsilon(self._ledger.releases())

    def admit(self, run: str) -> None:
        if epsilon(self._ledger.releases(but=run)) > NEARLY_SPENT * self.limit:
            raise SiteError(Fault.BUDGET_SPENT)

    def plan(self, run: str, *, rounds: int, tables: int, counts_share: float = 1) -> Plan:
        """The least noise with which the whole run fits. It does not depend on the data."""
        self.admit(run)
        others = tuple(self._ledger.releases(but=run))
        rounds += math.ceil(SPARE_ROUNDS * rounds)
        return _calibrate(others, self.limit, self._run_limit, rounds, tables, counts_share)

    def spend(self, run: str, release: Release) -> None:
        """Write down a release that is about to be computed, or refuse it."""
        with self._ledger.spending(run, release):
            if (
                self.spent() > self.limit
                or epsilon(self._ledger.releases(of=run)) > self._run_limit
            ):
                raise SiteError(Fault.BUDGET_SPENT)


def epsilon(releases: Iterable[Release]) -> float:
    costs = [times * _renyi(rate, noise) for rate, noise, times in releases if times]
    if not costs:
        return 0.0
    return max(0.0, float(get_privacy_spent(orders=ORDERS, rdp=sum(costs), delta=DELTA)[0]))


@lru_cache(maxsize=1024)
def _renyi(rate: float, noise: float) -> Array:
    return np.asarray(compute_rdp(q=rate, noise_multiplier=noise, steps=1, orders=ORDERS))


@lru_cache(maxsize=16)
def _calibrate(
    others: tuple[Release, ...],
    limit: float,
    run_limit: float,
    rounds: int,
    tables: int,
    counts_share: float,
) -> Plan:
    steps = rounds * STEPS_PER_ROUND

    def plan_for(scale: float) -> Plan:
        """`scale` is the noise of one release over all students that costs what training does."""
        return Plan(
            headcount=Release(1.0, scale / math.sqrt(HEADCOUNT_SHARE), 1),
            count=Release(1.0, scale * math.sqrt(max(tables, 1) / counts_share), 1),
            round=Release(SAMPLE_RATE, scale * SAMPLE_RATE * math.sqrt(steps), STEPS_PER_ROUND),
        )

    def fits(plan: Plan) -> bool:
        run = [plan.headcount, plan.count._replace(times=tables), plan.round._replace(times=steps)]
        return epsilon(run) <= run_limit and epsilon([*others, *run]) <= limit

    low, high = 0.1, 1000.0
    while high > 1.005 * low:
        middle = math.sqrt(low * high)
        low, high = (low, middle) if fits(plan_for(middle)) else (middle, high)
    return plan_for(high)
