"""`Link` over a Flower Grid."""

import time
from collections.abc import Mapping, Sequence

from fedtutor_common.protocol.transport import REQUEST, pause_after
from fedtutor_server.admin.folder import ServerHome
from fedtutor_server.admin.membership import Membership
from fedtutor_server.flower.admission import Admission
from fedtutor_server.flower.grid import InlineGrid, calling_the_superlink
from fedtutor_server.flower.signing import Visit, payload_of, signed_message

BATCH_BYTES = 16 * 2**20


class FlowerLink:
    def __init__(self, home: ServerHome, grid: InlineGrid, admission: Admission) -> None:
        self._key, self._grid, self._admission = home.key, grid, admission
        self._membership = Membership(home.folder)

    def members(self) -> Sequence[str]:
        return self._membership.approved()

    def online(self) -> Sequence[str]:
        return list(self._visits())

    @calling_the_superlink()
    def exchange(self, requests: Mapping[str, bytes], timeout_seconds: float) -> dict[str, bytes]:
        visits = {site: visit for site, visit in self._visits().items() if site in requests}
        started = time.monotonic()
        unanswered = self._send(visits, requests, timeout_seconds)
        replies = {}
        while (waited := time.monotonic() - started) < timeout_seconds:
            working = self._admission.working
            if all(working.get(site) != visits[site] for site in unanswered.values()):
                break
            time.sleep(pause_after(waited))
            for reply in self._grid.pull_messages(unanswered):
                site = unanswered.pop(reply.metadata.reply_to_message_id)
                if (payload := payload_of(reply)) is not None:
                    replies[site] = payload
        if unanswered or self._grid.worn:
            self._grid.renew()
        return {site: replies[site] for site in self.members() if site in replies}

    def _visits(self) -> dict[str, Visit]:
        working = self._admission.working
        return {site: working[site] for site in self.members() if site in working}

    def _send(
        self, visits: Mapping[str, Visit], requests: Mapping[str, bytes], timeout_seconds: float
    ) -> dict[str, str]:
        """The sites, by the id of their message."""
        sites, run_id = list(visits), self._grid.run.run_id
        sent: dict[str, str] = {}
        at_once = BATCH_BYTES // max(map(len, [b" ", *requests.values()])) or 1
        for start in range(0, len(sites), at_once):
            batch = sites[start : start + at_once]
            messages = [
                signed_message(
                    self._key,
                    visits[s],
                    REQUEST,
                    requests[s],
                    run_id=run_id,
                    timeout_seconds=timeout_seconds,
                )
                for s in batch
            ]
            sent.update(zip(self._grid.push_messages(messages), batch, strict=True))
        sent.pop("", None)
        return sent
