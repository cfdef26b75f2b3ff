"""The round loop's backend for a simulation: the same sites and the same sums, in one process."""

from collections.abc import Iterable, Sequence

import numpy as np

from fedtutor_client.site import Site
from fedtutor_common import fixedpoint
from fedtutor_common.arrays import flatten, size_of, unflatten
from fedtutor_common.errors import SiteError
from fedtutor_common.messages import Declaration, Declare, Describe, Description, Setup, Task
from fedtutor_server.backend import Total


class InProcess:
    """It holds all the data already, so it applies no policy and masks nothing."""

    def __init__(self, sites: Iterable[Site]) -> None:
        self.sites = {site.name: site for site in sorted(sites, key=lambda site: site.name)}

    def members(self) -> Sequence[str]:
        return list(self.sites)

    def online(self) -> Sequence[str]:
        return list(self.sites)

    def declare(
        self, sites: Sequence[str], request: Declare, *, quorum: int
    ) -> dict[str, Declaration]:
        return {name: self.sites[name].declare(request) for name in sites}

    def describe(self, sites: Sequence[str], request: Describe) -> Description:
        return self.sites[sites[0]].describe(request)

    def add_up(self, sites: Sequence[str], setup: Setup, task: Task, *, quorum: int) -> Total:
        layout = task.layout(setup)
        total, reports = np.zeros(size_of(layout), np.uint64), {}
        for name in sites:
            try:
                part = self.sites[name].contribute(setup, task)
                total += fixedpoint.encode(flatten(part.arrays, layout))
            except SiteError as error:
                raise SiteError(error.fault, f"{name}: {error}") from None
            reports[name] = part.report
        return Total(unflatten(fixedpoint.decode(total), layout), reports)
