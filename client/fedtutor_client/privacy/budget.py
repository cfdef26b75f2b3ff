"""How much noise a run needs, and what the school has spent, by Opacus's Renyi accountant."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from opacus.accountants import RDPAccountant
from opacus.accountants.analysis.rdp import compute_rdp, get_privacy_spent

from fedtutor_client.models.building import build
from fedtutor_client.models.contract import Model
from fedtutor_client.privacy.audit import AuditLog, DpRelease
from fedtutor_client.privacy.policy import Privacy
from fedtutor_client.statistics.contract import tables_of
from fedtutor_common.aggregation import noise
from fedtutor_common.aggregation.noise import ALONE
from fedtutor_common.errors import Fault, SiteError
from fedtutor_common.protocol.arrays import Array
from fedtutor_common.protocol.catalogue import Catalogue
from fedtutor_common.protocol.messages import NoiseRequirement, SharedNoise
from fedtutor_common.protocol.transport import MAX_SITES
from fedtutor_common.settings.run import RunSettings

DELTA = 1e-5
ORDERS = [*RDPAccountant.DEFAULT_ALPHAS, 80, 96, 128, 192, 256, 384, 512]
SAMPLE_RATE = 0.125
STEPS_PER_ROUND = 4
SHARED_SAMPLE_RATE = 0.25
HEADCOUNT_SHARE = 0.01
"""The budget for counting the students, relative to that for the training steps."""
SPARE_ROUNDS = 0.05
"""Extra budget, as a share of the run's rounds, for rounds that have to be repeated."""


@dataclass(frozen=True)
class DpWorkload:
    """What a run releases. It follows from the settings, and not from the data."""

    rounds: int
    tables: int
    counts_share: float = 1
    """What the tables take of the budget, relative to the training steps."""
    shared: bool = False
    """Whether noise is shared. A site then takes one step a round, as only the sum is private."""

    @classmethod
    def of(cls, model: Model, *, shared: bool) -> "DpWorkload":
        if (recipe := model.spec.privacy) is None:
            raise SiteError(Fault.PRIVACY_UNSUPPORTED)
        tables = sum(t.bound is not None for t in tables_of(model.needed_statistics()).values())
        return cls(model.settings.last_round, tables, recipe.counts_share, shared)

    def plan(self, scale: float) -> "NoisePlan":
        """The run's releases at one level of noise.

        `scale` is the noise multiplier of a single release over all students that would cost as
        much privacy as all the training steps.
        """
        rate, each = (SHARED_SAMPLE_RATE, 1) if self.shared else (SAMPLE_RATE, STEPS_PER_ROUND)
        steps = each * (self.rounds + math.ceil(SPARE_ROUNDS * self.rounds))
        headcount = DpRelease(1.0, scale / math.sqrt(HEADCOUNT_SHARE), 1)
        count = DpRelease(1.0, scale * math.sqrt(max(self.tables, 1) / self.counts_share), 1)
        step = DpRelease(rate, scale * rate * math.sqrt(steps), each)
        whole = headcount, count._replace(times=self.tables), step._replace(times=steps)
        return NoisePlan(scale, headcount, count, step, whole)


@dataclass(frozen=True)
class NoisePlan:
    """The releases of one run."""

    scale: float
    headcount: DpRelease
    """The number of students."""
    count: DpRelease
    """One table of statistics."""
    round: DpRelease
    whole: tuple[DpRelease, ...]
    """All the run's releases, including the spare rounds."""


class Budget:
    """A school's privacy budget: it plans each run's noise, and records what is spent."""

    def __init__(self, audit_log: AuditLog, limits: Privacy) -> None:
        self._audit_log, self._limits, self.limit = audit_log, limits, limits.epsilon
        self._run_limit = limits.epsilon_per_run or limits.epsilon
        self._requirements: dict[str, NoiseRequirement] = {}
        self.sharing = ALONE
        """How the noise of the current sum is shared."""

    def spent(self) -> float:
        return epsilon(self._audit_log.releases())

    def admit(self, run: str) -> None:
        """Refuse a run if the budget is nearly spent. A budget that is spread over several runs
        lets them start closer to the limit."""
        runs_left = self._runs_left(run)
        most = self.limit * (1 - (1 - noise.BUDGET_NEARLY_SPENT) / (self._limits.runs or 1))
        if runs_left < 1 or epsilon(self._audit_log.releases(but=run)) > most:
            raise SiteError(Fault.BUDGET_SPENT)

    def plan(self, run: str, work: DpWorkload) -> NoisePlan:
        """The least noise with which this run fits, and as many more like it as are planned."""
        self.admit(run)
        others = tuple(self._audit_log.releases(but=run))
        return _calibrate(others, self.limit, self._run_limit, self._runs_left(run), work)

    def noise_requirement(
        self, run: str, settings: RunSettings, students: int
    ) -> NoiseRequirement | None:
        """What the school asks of shared noise, if its policy chooses that."""
        if not (self._limits.shared_noise and settings.secure_aggregation):
            return None
        if run not in self._requirements:
            plan = self.plan(run, DpWorkload.of(build(settings, Catalogue()), shared=True))
            self.spend(run, plan.headcount)
            noised = students + plan.headcount.noise * noise.gaussian(1)[0]
            noise_requirement = NoiseRequirement(
                scale=plan.scale, colluders=self._limits.colluders, students=noised
            )
            self._requirements = {run: noise_requirement}
        return self._requirements[run]

    def colluders(self, asked: SharedNoise) -> int:
        """The number of colluders that the school's noise must allow for. It is all other
        schools if its policy does not share noise."""
        own = self._limits.colluders if self._limits.shared_noise else MAX_SITES
        return max(own, asked.colluders)

    def spend(self, run: str, release: DpRelease) -> None:
        """Write down a release that is about to be computed, or refuse it."""
        with self._audit_log.spending(run, release):
            if (
                self.spent() > self.limit
                or epsilon(self._audit_log.releases(of=run)) > self._run_limit
            ):
                raise SiteError(Fault.BUDGET_SPENT)

    def _runs_left(self, run: str) -> int:
        """The planned runs that are left, including this one."""
        return self._limits.runs - self._audit_log.paid_runs(but=run) if self._limits.runs else 1


def epsilon(releases: Iterable[DpRelease]) -> float:
    """The privacy that these releases cost together, at `DELTA`."""
    costs = [times * _renyi(rate, spread) for rate, spread, times in releases if times]
    if not costs:
        return 0.0
    return max(0.0, float(get_privacy_spent(orders=ORDERS, rdp=sum(costs), delta=DELTA)[0]))


@lru_cache(maxsize=1024)
def _renyi(rate: float, spread: float) -> Array:
    return np.asarray(compute_rdp(q=rate, noise_multiplier=spread, steps=1, orders=ORDERS))


@lru_cache(maxsize=16)
def _calibrate(
    others: tuple[DpRelease, ...], limit: float, run_limit: float, runs: int, work: DpWorkload
) -> NoisePlan:
    def fits(plan: NoisePlan) -> bool:
        to_come = [release._replace(times=runs * release.times) for release in plan.whole]
        return epsilon(plan.whole) <= run_limit and epsilon([*others, *to_come]) <= limit

    low, high = 0.1, 5000.0
    while high > 1.005 * low:
        middle = math.sqrt(low * high)
        low, high = (low, middle) if fits(work.plan(middle)) else (middle, high)
    return work.plan(high)
