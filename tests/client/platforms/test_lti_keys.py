"""Signing in from a platform that never fetches the school's keyset, and has a certificate of the
school's own. Its launches and rosters have the shape that Canvas's source gives them."""

import json
import re
import ssl
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import httpx
import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa

from fedtutor_client.platforms.connection import CA_BUNDLE_VARIABLES
from tests.support.commands import run
from tests.support.serving import served
from tests.support.statements import answered, basic
from tests.support.tutoring import site_folder, table

pytestmark = pytest.mark.slow
CLAIM = "https://purl.imsglobal.org/spec/lti/claim/"
ROLE = "http://purl.imsglobal.org/vocab/lis/v2/membership#"
ISSUER = "https://canvas.example"
KEY = rsa.generate_private_key(65537, 2048)
LEARNERS = {"5b1e-ann": "41", "77ac-bob": "42", "90fd-unfilled": "$Canvas.user.id"}


class Platform(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path == "/keys":
            public = jwt.algorithms.RSAAlgorithm.to_jwk(KEY.public_key(), as_dict=True)
            return self.reply({"keys": [public | {"kid": "1", "alg": "RS256"}]})
        has_link = dict(parse_qsl(urlsplit(self.path).query)).get("rlid") == "link"
        members = [
            {"status": "Active", "user_id": user, "roles": [f"{ROLE}Learner"], "name": user}
            | ({"message": [{f"{CLAIM}custom": {"student_id": id}}]} if has_link else {})
            for user, id in LEARNERS.items()
        ]
        return self.reply({"context": {"id": "course"}, "members": members})

    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        audience = f"https://{self.headers['Host']}/token"
        jwt.decode(form["client_assertion"], self.server.pasted, ["RS256"], audience=audience)
        self.reply({"access_token": "granted", "expires_in": 3600})

    def reply(self, content):
        self.send_response(200)
        self.send_header("Content-Length", str(len(body := json.dumps(content).encode())))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def platform(tmp_path, monkeypatch):
    pem = tmp_path / "platform.pem"
    options = "-x509 -newkey rsa:2048 -nodes -subj /CN=lms -addext subjectAltName=IP:127.0.0.1"
    command = ["openssl", "req", *options.split(), "-keyout", tmp_path / "key", "-out", pem]
    subprocess.run(command, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem, tmp_path / "key")
    for name in CA_BUNDLE_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    with ThreadingHTTPServer(("127.0.0.1", 0), Platform) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.home, server.certificate = f"https://127.0.0.1:{server.server_port}", str(pem)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def sign_in(tool, home, user, role):
    """The launch's reply, and a function that gets an address within the session."""

    def cookie(reply):
        return {"Cookie": reply.headers.get_list("set-cookie")[0].partition(";")[0]}

    login = httpx.get(f"{tool}/lti/login?iss={ISSUER}&login_hint=1", trust_env=False)
    asked, roster = httpx.URL(login.headers["location"]).params, f"{home}/names_and_roles"
    claims = {
        "message_type": "LtiResourceLinkRequest",
        "version": "1.3.0",
        "deployment_id": "7:ab",
        "resource_link": {"id": "link"},
        "roles": [ROLE + role],
        "context": {"id": "course", "title": "Maths"},
        "custom": {"student_id": LEARNERS.get(user, "9")},
    }
    claims = {CLAIM + name: value for name, value in claims.items()}
    claims |= {"iss": ISSUER, "aud": "42", "sub": user, "nonce": asked["nonce"]}
    claims["exp"] = time.time() + 60
    service = "https://purl.imsglobal.org/spec/lti-nrps/claim/namesroleservice"
    claims[service] = {"context_memberships_url": roster, "service_versions": ["2.0"]}
    form = {"state": asked["state"], "id_token": jwt.encode(claims, KEY, "RS256", {"kid": "1"})}
    reply = httpx.post(f"{tool}/lti/launch", data=form, headers=cookie(login), trust_env=False)
    return reply, lambda path="": httpx.get(
        reply.headers["location"] + path, headers=cookie(reply), trust_env=False
    )


@pytest.mark.parametrize(
    ("variable", "canvas"), [("REQUESTS_CA_BUNDLE", False), ("SSL_CERT_FILE", True)]
)
def test_the_printed_key_opens_the_roster_and_launches_meet_the_export(
    tmp_path, platform, monkeypatch, variable, canvas
):
    folder = site_folder(tmp_path / "site", table(student=["41", "42"], correct=True, skills="a"))
    with served(folder) as (client, _):
        tool, home = str(client.base_url).rstrip("/"), platform.home
        command = "site", "lti", "lms", "--address", tool, "--dir", folder
        printed = run(*command, *["--canvas"] * canvas).stdout
        if canvas:
            settings = json.loads(printed)
            assert settings["custom_fields"] == {"student_id": "$Canvas.user.id"}
            platform.pasted = jwt.PyJWK(settings["public_jwk"]).key
        else:
            platform.pasted = re.search(r"(?s)-----BEGIN.+KEY-----", printed)[0]
        ids = f"--issuer {ISSUER} --client-id 42 --deployment 7:ab --student-id custom"
        urls = f"--login-url {home}/login --token-url {home}/token --keys-url {home}/keys"
        run(*command, *ids.split(), *urls.split())
        assert sign_in(tool, home, "teacher", "Instructor")[0].status_code == 403

        monkeypatch.setenv(variable, platform.certificate)
        sent = answered(1, "5b1e-ann", home=ISSUER)
        client.post("/xapi/statements", json=sent, headers=basic(client.headers)).raise_for_status()
        _, within = sign_in(tool, home, "teacher", "Instructor")
        assert [each["student"] for each in within("v1/students").json()["items"]] == ["41", "42"]
        assert len(within("v1/students/41/answers").json()["items"]) == 2
        assert "1 of 1 right" in sign_in(tool, home, "77ac-bob", "Learner")[1]().text
        assert sign_in(tool, home, "90fd-unfilled", "Learner")[0].status_code == 403

        run(*command, "--student-id", "account")
        assert len(client.get("/v1/students/41/answers").json()["items"]) == 1
