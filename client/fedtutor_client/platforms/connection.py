"""Requests to a platform, each bounded in time and in size."""

import asyncio
import os
import ssl
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import httpx
from requests.utils import DEFAULT_CA_BUNDLE_PATH

from fedtutor_common.errors import FedtutorError
from fedtutor_common.runtime.addresses import is_loopback

REPLY_TIMEOUT_SECONDS = 120.0
"""The time limit for a whole reply, however slowly its bytes come."""
MOST_REPLY_BYTES = 32 * 2**20
CA_BUNDLE_VARIABLES = "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"


class PlatformFailed(FedtutorError):
    """A request to a platform failed. `status` is the HTTP status, if the platform replied."""

    def __init__(self, reason: str, status: int | None = None) -> None:
        super().__init__(reason)
        self.status = status


class HttpResponse(NamedTuple):
    status: int
    headers: httpx.Headers
    body: bytes


def ca_bundle_path() -> str:
    """Return the path of the CA bundle to trust: the one the environment names, or the system's."""
    named = filter(None, map(os.environ.get, CA_BUNDLE_VARIABLES))
    return next(named, None) or ssl.get_default_verify_paths().cafile or DEFAULT_CA_BUNDLE_PATH


def uses_proxy(address: str) -> bool:
    """Whether the environment's proxy settings apply."""
    return not is_loopback(urlsplit(address).hostname or "")


class Connection:
    """An HTTP client for one platform. Use it from one thread only.

    It follows no redirects, because the credentials would be sent to the new address.

    Args:
        address: The platform's URL, which decides whether a proxy is used.
        **options: Passed to `httpx.AsyncClient`.
    """

    def __init__(self, address: str, **options: Any) -> None:
        try:
            trusted = ssl.create_default_context(cafile=ca_bundle_path())
        except OSError as error:
            raise PlatformFailed(f"{ca_bundle_path()} gives no certificates ({error}).") from None
        self._runner = asyncio.Runner()
        self._client = httpx.AsyncClient(
            verify=trusted, trust_env=uses_proxy(address), timeout=None, **options
        )

    def close(self) -> None:
        with self._runner:
            self._runner.run(self._client.aclose())

    def ask(self, address: str, form: dict[str, str] | None = None) -> HttpResponse:
        """Send a GET, or a POST if there is a `form`. Raises `PlatformFailed` without a full
        reply."""
        try:
            return self._runner.run(self._ask(address, form))
        except TimeoutError:
            raise PlatformFailed(
                f"Its reply took over {REPLY_TIMEOUT_SECONDS:g} seconds."
            ) from None
        except (httpx.HTTPError, httpx.InvalidURL, OSError) as error:
            cause = f"It cannot be reached ({str(error) or type(error).__name__})"
            remedy = "; name its certificate authority's file in SSL_CERT_FILE"
            raise PlatformFailed(f"{cause}{remedy * ('CERTIFICATE' in cause)}.") from None

    async def _ask(self, address: str, form: dict[str, str] | None) -> HttpResponse:
        body, method = bytearray(), "POST" if form else "GET"
        async with (
            asyncio.timeout(REPLY_TIMEOUT_SECONDS),
            self._client.stream(method, address, data=form) as reply,
        ):
            async for piece in reply.aiter_bytes():
                body += piece
                if len(body) > MOST_REPLY_BYTES:
                    raise PlatformFailed(f"It sent a reply of over {MOST_REPLY_BYTES >> 20} MiB.")
        return HttpResponse(reply.status_code, reply.headers, bytes(body))
