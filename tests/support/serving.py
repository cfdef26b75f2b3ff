"""A school's server in this process, on real HTTP."""

import time
from contextlib import closing, contextmanager

import httpx
import pytest

from fedtutor_client.web import service
from fedtutor_client.web.tokens import Tokens
from tests.support.tutoring import alder

ANSWER = {"id": "1", "student": "new", "correct": False, "skills": ["area"]}


def few():
    """Two students of class-1, and one of class-2."""
    kept = alder().frame["student"].isin(["alder-001", "alder-002", "alder-021"])
    return alder().where(kept.to_numpy())


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def token(folder, name, classes=None):
    """The headers of a platform, or of a teacher of `classes`."""
    with closing(Tokens(folder)) as tokens:
        return bearer(tokens.issue(name, classes))


@contextmanager
def served(folder, *, verify=False, **options):
    """A client with a platform's token, and the headers of a teacher of class-1."""
    platform, teacher = token(folder, "platform"), token(folder, "teacher", ["class-1"])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(service, "FILE_POLL_SECONDS", 0.02)
        with (
            service.serving(folder, **options) as link,
            httpx.Client(
                base_url=link.partition("?")[0],
                headers=platform,
                verify=verify,
                trust_env=False,
                timeout=120,
            ) as client,
        ):
            yield client, teacher


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def ready(client):
    until(lambda: client.get("/v1/model").status_code == 200)
