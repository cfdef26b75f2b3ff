import socket
import ssl

import httpx
import pytest
from fastapi import Request

from fedtutor_common.errors import InputError
from fedtutor_common.runtime import web
from fedtutor_server.admin import certificates


def an_app(**options):
    app = web.new_app(**options)

    @app.api_route("/{path}", methods=["GET", "POST"])
    def echo(path: str, request: Request):
        return getattr(request.state, "grant", None)

    return app


@pytest.fixture(scope="module")
def addresses():
    guarded = an_app(grants={"key": "teacher"}.get, path_tokens={"/narrow": "small"})
    with (
        web.running(an_app(), host="127.0.0.1", port=0) as open_address,
        web.running(guarded, host="127.0.0.1", port=0) as guarded_address,
    ):
        yield open_address, guarded_address


@pytest.fixture
def unguarded(addresses):
    with httpx.Client(base_url=addresses[0], trust_env=False) as client:
        yield client


@pytest.fixture
def guarded(addresses):
    with httpx.Client(base_url=addresses[1], trust_env=False) as client:
        yield client


def test_without_tokens_only_loopback_names_are_answered(unguarded):
    names = ["localhost:1", "127.0.0.1", "[::1]:1", "rebound.invalid", "127.0.0.1.invalid:1"]
    statuses = [unguarded.get("/page", headers={"Host": name}).status_code for name in names]
    assert statuses == [200, 200, 200, 403, 403]


def test_only_health_needs_no_token(guarded):
    assert guarded.get("/health").status_code == 200
    for query in ("", "?token=", "?token=wrong", "?token=clé"):
        for path in ("/page", "/narrow"):
            assert guarded.get(path + query).status_code == 401


def test_a_links_token_is_remembered_and_a_bearer_token_is_not(guarded):
    assert guarded.get("/page", headers={"Authorization": "Bearer key"}).json() == "teacher"
    assert guarded.get("/page").status_code == 401
    assert "HttpOnly" in guarded.get("/page?token=key").headers["set-cookie"]
    assert guarded.get("/page").json() == "teacher"


def test_a_paths_token_opens_that_path_alone(guarded):
    assert guarded.get("/narrow?token=small").status_code == 200
    assert guarded.get("/page?token=small").status_code == 401


def test_another_sites_page_cannot_post(unguarded):
    def posted(**headers):
        return unguarded.post("/page", headers=headers).status_code

    assert posted() == posted(Origin=str(unguarded.base_url)) == 200
    assert posted(Origin="http://other.invalid") == posted(**{"Sec-Fetch-Site": "same-site"}) == 403


def test_refusals_carry_the_security_headers_too(guarded):
    assert guarded.get("/page").headers["content-security-policy"].startswith("default-src 'self'")


def test_a_token_is_private_and_lasts_until_its_file_is_emptied(tmp_path):
    path = tmp_path / "token"
    token = web.stored_token(path)
    assert web.stored_token(path) == token
    assert path.stat().st_mode & 0o777 == 0o600
    path.write_text("\n")
    assert web.stored_token(path) not in ("", token)


def test_a_port_in_use_is_one_line():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        running = web.running(an_app(), host="127.0.0.1", port=taken.getsockname()[1])
        with pytest.raises(InputError, match="in use; choose another"), running:
            pass


def test_tls(tmp_path):
    certificates.make_authority(tmp_path)
    certificates.issue(tmp_path, "127.0.0.1")
    pair, authority = tmp_path / certificates.SERVER_FILE, tmp_path / certificates.AUTHORITY_FILE
    app, trust = an_app(grants={"key": 1}.get), ssl.create_default_context(cafile=authority)
    with web.running(app, host="127.0.0.1", port=0, certificate=pair, key=pair) as address:
        reply = httpx.get(f"{address}/page?token=key", verify=trust, trust_env=False)
    assert "Secure" in reply.headers["set-cookie"]
    mismatched = web.running(app, host="127.0.0.1", port=0, certificate=authority, key=pair)
    with pytest.raises(InputError, match="not a pair"), mismatched:
        pass
