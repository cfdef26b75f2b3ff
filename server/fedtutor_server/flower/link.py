"""`Link` over a Flower Grid."""

import time
from collections.abc import Iterator, Mapping, Sequence

from fedtutor_common.protocol.transport import REQUEST, poll_interval
from fedtutor_server.admin.folder import ServerHome
from fedtutor_server.admin.membership import MemberStore
from fedtutor_server.flower.admission import Admission
from fedtutor_server.flower.grid import InlineGrid, calling_the_superlink
from fedtutor_server.flower.signing import BATCH_BYTES, NodeConnection, payload_of, signed_message


class FlowerLink:
    def __init__(self, home: ServerHome, grid: InlineGrid, admission: Admission) -> None:
        self._key, self._grid, self._admission = home.key, grid, admission
        self._membership = MemberStore(home.folder)

    def members(self) -> Sequence[str]:
        return self._membership.approved()

    def online(self) -> Sequence[str]:
        return list(self._connections())

    def exchange(
        self, requests: Mapping[str, bytes], timeout_seconds: float
    ) -> Iterator[tuple[str, bytes]]:
        connections = {
            site: connection for site, connection in self._connections().items() if site in requests
        }
        started, fetched = time.monotonic(), 0
        with calling_the_superlink():
            unanswered = self._send(connections, requests, timeout_seconds)
            while (waited := time.monotonic() - started) < timeout_seconds:
                working = self._admission.working
                if all(working.get(site) != connections[site] for site in unanswered.values()):
                    break
                if fetched < BATCH_BYTES:  # After a full batch, more replies are waiting.
                    time.sleep(poll_interval(waited))
                replies = self._grid.pull_messages(unanswered)
                members, fetched = set(self.members() if replies else ()), 0
                for reply in replies:
                    site = unanswered.pop(reply.metadata.reply_to_message_id)
                    if site in members and (payload := payload_of(reply)) is not None:
                        fetched += len(payload)
                        yield site, payload
            if unanswered or self._grid.needs_renewal:
                self._grid.renew()

    def _connections(self) -> dict[str, NodeConnection]:
        working = self._admission.working
        return {site: working[site] for site in self.members() if site in working}

    def _send(
        self,
        connections: Mapping[str, NodeConnection],
        requests: Mapping[str, bytes],
        timeout_seconds: float,
    ) -> dict[str, str]:
        """The sites, by the id of their message."""
        messages = (
            signed_message(
                self._key,
                connection,
                REQUEST,
                requests[site],
                run_id=self._grid.run.run_id,
                timeout_seconds=timeout_seconds,
            )
            for site, connection in connections.items()
        )
        sent = dict(zip(self._grid.push_messages(messages), connections, strict=True))
        sent.pop("", None)
        return sent
