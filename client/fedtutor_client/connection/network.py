"""The way from a school to its coordinator, one step at a time, with the remedy for each."""

import base64
import http.client
import socket
import ssl
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from urllib.parse import SplitResult, unquote, urlsplit

from fedtutor_common.protocol.transport import Coordinator

PROBE_TIMEOUT_SECONDS = 10
_OUT_OF_DATE, _OTHER_NAME = (9, 10), (62, 64)  # OpenSSL's X509_V_ERR codes.


@dataclass
class CheckResult:
    """One line of `site check`. `detail` may be a whole sentence, and loses its full stop."""

    subject: str
    detail: str
    remedy: str | None = None
    """Only a failure has one."""

    def __post_init__(self) -> None:
        self.detail = self.detail.rstrip(". ")

    def __str__(self) -> str:
        return f"{self.detail}; {self.remedy}." if self.remedy else f"{self.detail}."


def probe(coordinator: Coordinator, proxy: str | None) -> Iterator[CheckResult]:
    """Ends at the first failure. Behind a proxy, the proxy looks up the coordinator's name."""
    via = urlsplit(proxy) if proxy else None
    host = via.hostname or "" if via else coordinator.host
    try:
        found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        remedy = "check its spelling and this machine's DNS, or set `proxy` if the school has one"
        yield CheckResult("name lookup", f"The name {host} cannot be looked up", remedy)
        return
    yield CheckResult("name lookup", f"{host} is {found[0][4][0]}")

    with closing(_client(coordinator, via)) as client:
        try:
            client.connect()
        except (OSError, http.client.HTTPException) as error:
            yield _no_way_through(coordinator, client, via, error)
            return
        yield CheckResult("proxy", f"Through {client.host}:{client.port}" if via else "None is set")
        yield CheckResult("port", f"{coordinator.address} answers")
        yield _shake_hands(coordinator, client.sock)


def _client(coordinator: Coordinator, via: SplitResult | None) -> http.client.HTTPConnection:
    if via is None:
        return http.client.HTTPConnection(coordinator.host, coordinator.port, PROBE_TIMEOUT_SECONDS)
    client = http.client.HTTPConnection(
        via.netloc.rpartition("@")[2], timeout=PROBE_TIMEOUT_SECONDS
    )
    login = base64.b64encode(unquote(f"{via.username}:{via.password or ''}").encode()).decode()
    headers = {"Proxy-Authorization": f"Basic {login}"} if via.username else {}
    client.set_tunnel(coordinator.host, coordinator.port, headers)
    return client


def _no_way_through(
    coordinator: Coordinator,
    client: http.client.HTTPConnection,
    via: SplitResult | None,
    error: Exception,
) -> CheckResult:
    cause = getattr(error, "strerror", None) or error
    if via:
        return CheckResult(
            "proxy",
            f"The proxy {client.host}:{client.port} gave no tunnel ({cause})",
            f"check its address and login, and have it allow CONNECT to {coordinator.address}",
        )
    return CheckResult(
        "port",
        f"{coordinator.address} does not answer ({cause})",
        f"ask if the coordinator is running, and allow outbound TCP to port {coordinator.port}",
    )


def _shake_hands(coordinator: Coordinator, connection: socket.socket) -> CheckResult:
    try:
        trust = ssl.create_default_context(cadata=coordinator.authority or "none")
        trust.verify_flags &= ~ssl.VERIFY_X509_STRICT  # gRPC is not strict either.
        trust.set_alpn_protocols(["h2"])
        with trust.wrap_socket(connection, server_hostname=coordinator.host) as secured:
            expiry = ssl.cert_time_to_seconds(str((secured.getpeercert() or {})["notAfter"]))
    except ssl.SSLCertVerificationError as error:
        if error.verify_code in _OUT_OF_DATE:
            remedy = (
                "check this machine's date, and ask the coordinator to run `fedtutor server renew`"
            )
        elif error.verify_code in _OTHER_NAME:
            remedy = "set `host` in site.toml to the name that the coordinator gave"
        else:
            remedy = (
                f"exempt {coordinator.address} from the school's TLS inspection, "
                "or ask the coordinator for its current authority.pem"
            )
        return CheckResult(
            "TLS", f"The certificate is not trusted ({error.verify_message})", remedy
        )
    except OSError as error:
        return CheckResult(
            "TLS",
            f"No TLS connection could be made ({error})",
            f"check authority.pem, and that nothing but the coordinator has {coordinator.address}",
        )
    until = time.strftime("%Y-%m-%d", time.gmtime(expiry))
    return CheckResult("TLS", f"The certificate is trusted, and valid until {until}")
