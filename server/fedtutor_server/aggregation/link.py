"""The coordinator's side of the transport: bytes to named sites, and their bytes back."""

from collections.abc import Mapping, Sequence
from typing import Protocol


class Link(Protocol):
    def members(self) -> Sequence[str]:
        """The approved sites, sorted."""

    def online(self) -> Sequence[str]:
        """The approved sites that are connected, sorted."""

    def exchange(self, requests: Mapping[str, bytes], timeout_seconds: float) -> dict[str, bytes]:
        """Send each site its request, and return the replies that came in time.

        It does not wait for a site that has gone offline, restarted or been revoked, and a reply
        that comes after it has returned is never handed out.
        """


class LinkError(Exception):
    """The transport itself is down. It is no fault of the run, which resumes after a restart."""
