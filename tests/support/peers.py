"""Other people's servers, each from an environment of its own that `.ci/peers` makes."""

import json
import os
import subprocess
from contextlib import contextmanager, suppress

import httpx
import pytest

from tests.support.manual import ROOT
from tests.support.serving import until

RALPH_USER, RALPH_PASSWORD = "school", "a made-up password"


def python_of(peer):
    if not (python := ROOT / f".venv-{peer}" / "bin" / "python").exists():
        pytest.skip(f"{peer} is not installed; run .ci/peers")
    return python


@contextmanager
def _running(command, address, **variables):
    environment = {"PATH": os.environ["PATH"], **variables}
    with subprocess.Popen(command, env=environment) as process:

        def answers():
            assert process.poll() is None
            with suppress(httpx.TransportError):
                return httpx.get(address, trust_env=False)

        try:
            until(answers)
            yield
        finally:
            process.kill()


def load_ralph(folder, statements):
    """Its file backend refuses a POST once its file exists, so statements are added to the file."""
    with (folder / "fs_lrs.jsonl").open("a") as file:
        file.writelines(json.dumps(each) + "\n" for each in statements)


@contextmanager
def ralph(folder, port, page_size):
    """Yields its xAPI address."""
    python = python_of("ralph")
    if not (users := folder / "auth.json").exists():
        code = f"import bcrypt as b; print(b.hashpw(b'{RALPH_PASSWORD}', b.gensalt(4)).decode())"
        hashed = subprocess.check_output([python, "-I", "-c", code], text=True).strip()
        agent = {"mbox": "mailto:school@example.org"}
        user = {"username": RALPH_USER, "hash": hashed, "scopes": ["all"], "agent": agent}
        users.write_text(json.dumps([user]))
    server = ["uvicorn", "ralph.api:app", "--host=127.0.0.1", f"--port={port}", "--no-access-log"]
    with _running(
        [python, "-m", *server],
        f"http://127.0.0.1:{port}/__lbheartbeat__",
        RALPH_APP_DIR=str(folder),
        RALPH_RUNSERVER_BACKEND="fs",
        RALPH_RUNSERVER_MAX_SEARCH_HITS_COUNT=str(page_size),
        RALPH_BACKENDS__LRS__FS__DEFAULT_DIRECTORY_PATH=str(folder),
    ):
        yield f"http://127.0.0.1:{port}/xAPI"


@contextmanager
def open_edx(port, tool, courses):
    """Yields its address. To a browser, `localhost` is another site than the tool's 127.0.0.1."""
    script = ROOT / "tests" / "support" / "open_edx.py"
    command = [python_of("openedx"), "-I", script, str(port), tool, json.dumps(courses)]
    with _running(command, f"http://127.0.0.1:{port}/keys"):
        yield f"http://localhost:{port}"
