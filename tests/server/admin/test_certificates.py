import time
from datetime import timedelta

import pytest

from fedtutor_common.errors import InputError
from fedtutor_server.admin import certificates
from fedtutor_server.admin.folder import ServerHome
from fedtutor_server.admin.supervisor import Supervisor
from tests.support.institution import institution_certificate

DAY = 86400


@pytest.fixture(scope="module")
def issued(tmp_path_factory):
    return institution_certificate(tmp_path_factory.mktemp("issued"), "hub.example.org")


@pytest.mark.parametrize("host", ["https://hub.org", "hub.org:9092", "", "a b", "10.0.0.256"])
def test_a_host_must_be_a_bare_name_or_address(host, tmp_path):
    with pytest.raises(InputError, match="give a host name or an IP address"):
        ServerHome.create(tmp_path, host, 9092)
    assert list(tmp_path.iterdir()) == []


def test_keys_are_private_and_never_overwritten(tmp_path):
    coordinator = ServerHome.create(tmp_path, "Hub.Example.org", 443).coordinator
    with pytest.raises(InputError, match="already holds a coordinator"):
        ServerHome.create(tmp_path, "other.example.org", 443)
    assert ServerHome(tmp_path).coordinator == coordinator
    assert coordinator.address == "hub.example.org:443"
    secret = [p for p in tmp_path.rglob("*") if p.is_file() and b"PRIVATE KEY" in p.read_bytes()]
    assert [path.stat().st_mode & 0o777 for path in secret] == [0o600] * 3


@pytest.mark.parametrize(("days_left", "days_after"), [(100, 100), (20, 365), (-0.5, 365)])
def test_the_federations_own_certificate_is_renewed_a_month_ahead(days_left, days_after, tmp_path):
    home = ServerHome.create(tmp_path, "::1", 9092)
    before = home.coordinator
    certificates.issue(tmp_path, "::1", life=timedelta(days=days_left))
    certificates.renew_if_due(tmp_path, "::1")
    assert round((certificates.expires_at(tmp_path) - time.time()) / DAY) == days_after
    assert home.coordinator == before


def test_an_institutions_certificate_is_never_replaced_unasked(issued, tmp_path, monkeypatch):
    home = ServerHome.create(tmp_path, "hub.example.org", 9092)
    home.renew(issued)
    with pytest.raises(InputError, match="give the new one with --certificate"):
        home.renew()
    monkeypatch.setattr(certificates, "expires_at", lambda _: time.time() - DAY)
    expired = pytest.raises(InputError, match="has expired; run `fedtutor server renew`")
    with expired, Supervisor(home, listen="127.0.0.1").started():
        pass
    assert home.coordinator.authority == issued.authority.read_text()


@pytest.mark.parametrize(
    ("host", "swap", "message"),
    [
        ("other.example.org", {}, "name other.example.org"),
        ("hub.example.org", {"certificate": "leaf.pem"}, "followed by its chain"),
        ("hub.example.org", {"key": "root.key"}, "is not the key of the first certificate"),
        ("hub.example.org", {"key": "leaf.pem"}, "not a PEM private key"),
        ("hub.example.org", {"authority": "root.key"}, "holds no certificate"),
        ("hub.example.org", {"authority": "absent.pem"}, "Cannot read"),
    ],
)
def test_a_certificate_that_sites_would_refuse_is_refused(host, swap, message, issued, tmp_path):
    tls = issued._replace(**{part: issued.key.with_name(name) for part, name in swap.items()})
    with pytest.raises(InputError, match=message):
        ServerHome.create(tmp_path, host, 9092, tls)
    assert list(tmp_path.iterdir()) == []
