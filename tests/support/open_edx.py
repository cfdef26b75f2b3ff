"""A platform made of Open edX's own LTI 1.3 code. It runs in an environment of its own.

    python open_edx.py PORT TOOL_ADDRESS COURSES

COURSES is JSON: for each course's id, its `title` and `members`. Open edX's code signs each launch,
checks the tool's requests and writes the roster. Only the web server around it is ours.

`/course?course=C&user=U&role=R` frames the tool. With `fault=`, the launch has that fault.
"""

import json
import sys
import time
from html import escape
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest.mock import patch
from urllib.parse import parse_qsl, urlencode, urlsplit

import django
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric import rsa
from django.conf import settings

APPS = ["django.contrib.auth", "django.contrib.contenttypes", "lti_consumer"]
settings.configure(
    PLATFORM_NAME="Test", SECRET_KEY="test", OPENEDX_TELEMETRY=[], INSTALLED_APPS=APPS
)
django.setup()

from lti_consumer.data import Lti1p3LaunchData  # noqa: E402
from lti_consumer.lti_1p3.consumer import LtiAdvantageConsumer  # noqa: E402
from lti_consumer.lti_1p3.extensions.rest_framework.serializers import (  # noqa: E402
    LtiNrpsContextMembershipPIISerializer,
)
from lti_consumer.lti_1p3.key_handlers import PlatformKeyHandler  # noqa: E402
from lti_consumer.utils import get_data_from_cache  # noqa: E402

PORT, TOOL, COURSES = int(sys.argv[1]), sys.argv[2], json.loads(sys.argv[3])
HOME = f"http://localhost:{PORT}"
PEM = pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption()
KEYS = [rsa.generate_private_key(65537, 2048).private_bytes(*PEM) for _ in range(2)]
SIGNERS = [PlatformKeyHandler(key, "one id for both") for key in KEYS]
ROSTER_SCOPE = "https://purl.imsglobal.org/spec/lti-nrps/scope/contextmembership.readonly"
PAGE = 2


def consumer(fault=None):
    made = LtiAdvantageConsumer(
        iss=HOME,
        lti_oidc_url=f"{TOOL}/lti/login",
        lti_launch_url=f"{TOOL}/lti/launch",
        client_id="fedtutor",
        deployment_id="2" if fault == "deployment" else "1",
        rsa_key=None,
        rsa_key_id=None,
        redirect_uris=[f"{TOOL}/lti/launch"],
        tool_keyset_url=f"{TOOL}/lti/keys",
    )
    made.key_handler = SIGNERS[fault == "signature"]
    return made


def course(query):
    data = Lti1p3LaunchData(
        user_id=query["user"],
        user_role=query["role"],
        config_id="config",
        resource_link_id=urlencode(query),  # Part of the key under which Open edX keeps this.
        context_id=query["course"],
        custom_parameters=query,
    )
    login = consumer().prepare_preflight_url(data)
    return f'<h1>A course</h1><iframe width="1100" height="900" src="{escape(login)}"></iframe>'


def authorize(query):
    data = get_data_from_cache(query["lti_message_hint"])
    fault, id = data.custom_parameters.get("fault"), data.context_id
    made = consumer(fault)
    email = None if fault == "no e-mail" else f"{data.user_id}@school.example"
    made.set_user_data(data.user_id, data.user_role, email_address=email)
    made.set_resource_link_claim("link")
    made.set_context_claim(id, context_title=COURSES[id]["title"])
    if fault != "no roster":
        listed = next(other for other in COURSES if other != id) if fault == "roster" else id
        made.enable_nrps(f"{HOME}/members?{urlencode({'course': listed})}")
    if fault == "audience":
        made.set_extra_claim({"aud": "another-tool"})
    if fault == "issuer":
        made.set_extra_claim({"iss": "https://another.example"})
    shift = {"expired": -3700, "clock ahead": 60}.get(fault, 0)
    with patch("lti_consumer.lti_1p3.key_handlers.time") as clock:
        clock.time.return_value = time.time() + shift
        launch = made.generate_launch_request(query)
    fields = "".join(f'<input type="hidden" name="{k}" value="{v}">' for k, v in launch.items())
    form = f'<form method="post" action="{query["redirect_uri"]}">{fields}</form>'
    return f"{form}<script>document.forms[0].submit()</script>"


class Platform(BaseHTTPRequestHandler):
    def do_GET(self):
        path, query = urlsplit(self.path).path, dict(parse_qsl(urlsplit(self.path).query))
        if path == "/keys":
            self.reply(consumer().get_public_keyset())
        elif path == "/members":
            self.members(query["course"], int(query.get("start", 0)))
        else:
            self.reply({"/course": course, "/authorize": authorize}.get(path, lambda _: "")(query))

    def do_POST(self):
        form = self.rfile.read(int(self.headers["Content-Length"])).decode()
        self.reply(consumer().access_token(dict(parse_qsl(form))))

    def members(self, id, start):
        assert consumer().check_token(self.headers["Authorization"].split()[1], [ROSTER_SCOPE])
        members = COURSES[id]["members"]
        page = {"id": self.path, "context": {"id": id}, "members": members[start : start + PAGE]}
        more = f'<{HOME}/members?{urlencode({"course": id, "start": start + PAGE})}>; rel="next"'
        link = more if start + PAGE < len(members) else ""
        self.reply(LtiNrpsContextMembershipPIISerializer(page).data, link)

    def reply(self, content, link=""):
        is_page = isinstance(content, str)
        self.send_response(200)
        self.send_header("Content-Type", "text/html" if is_page else "application/json")
        self.send_header("Link", link)
        self.end_headers()
        self.wfile.write((content if is_page else json.dumps(content, default=list)).encode())

    def log_message(self, *_):
        pass


ThreadingHTTPServer(("127.0.0.1", PORT), Platform).serve_forever()
