"""The coordinator's side of the transport: bytes to named sites, and their bytes back."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol


class Link(Protocol):
    def members(self) -> Sequence[str]:
        """The approved sites, sorted."""

    def online(self) -> Sequence[str]:
        """The approved sites that are connected, sorted."""

    def exchange(
        self, requests: Mapping[str, bytes], timeout_seconds: float
    ) -> Iterable[tuple[str, bytes]]:
        """Send each site its request, and yield each reply that comes in time, with its site.

        It does not wait for a site that has gone offline, restarted or been revoked, and a reply
        that comes after it has ended is never handed out. A request is packed when it is looked
        up, so look each up once.
        """


class LinkError(Exception):
    """The transport itself is down. It is no fault of the run, which resumes after a restart."""
