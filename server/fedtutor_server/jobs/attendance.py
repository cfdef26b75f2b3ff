"""The sites of one run: those that have checked their data for it, less those that sit it out."""

from collections.abc import Callable, Mapping, Sequence

from fedtutor_common.errors import Fault
from fedtutor_common.protocol.between_runs import CheckData, DataChecked
from fedtutor_common.protocol.messages import (
    BuildInitialModel,
    DeclareIds,
    IdDeclaration,
    InitialModel,
    Setup,
    Task,
)
from fedtutor_server.aggregation.backend import SumResult
from fedtutor_server.aggregation.remote import Remote


class Attendance:
    """A `Backend` for one run, which asks only the sites that passed the check of their data."""

    def __init__(self, sites: Remote, sat_out: Mapping[str, Fault]) -> None:
        self._sites, self.sat_out = sites, dict(sat_out)
        self._screened: set[str] = set()

    def check_data(self, request: Callable[[], CheckData]) -> None:
        """Have newly connected sites check their data. `request` is called only if there are
        any."""
        heard = self._screened | self.sat_out.keys()
        if sites := [site for site in self._sites.online() if site not in heard]:
            asked = request()
            seconds = asked.settings.round_timeout_seconds
            answers, faults = self._sites.ask(dict.fromkeys(sites, asked), DataChecked, seconds)
            self.record_faults(
                faults | {site: a.sits_out for site, a in answers.items() if a.sits_out}
            )
            # A site that refuses for another reason will give it again, in the step itself.
            self._screened |= {site for site in sites if faults.get(site) != Fault.NO_REPLY}

    def record_faults(self, faults: Mapping[str, Fault]) -> None:
        self.sat_out |= {site: fault for site, fault in faults.items() if fault.sits_out}

    def members(self) -> Sequence[str]:
        """A school that has no answers yet does not raise the quorum."""
        return [s for s in self._sites.members() if self.sat_out.get(s) != Fault.NO_ANSWERS]

    def online(self) -> Sequence[str]:
        return [s for s in self._sites.online() if s in self._screened and s not in self.sat_out]

    def declare(
        self, sites: Sequence[str], request: DeclareIds, *, quorum: int
    ) -> dict[str, IdDeclaration]:
        return self._sites.declare(sites, request, quorum=quorum)

    def initial_model(self, sites: Sequence[str], request: BuildInitialModel) -> InitialModel:
        return self._sites.initial_model(sites, request)

    def add_up(self, sites: Sequence[str], setup: Setup, task: Task, *, quorum: int) -> SumResult:
        total = self._sites.add_up(sites, setup, task, quorum=quorum)
        self.record_faults(total.faults)
        return total
