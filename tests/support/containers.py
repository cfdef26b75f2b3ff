"""The real compose files on the real engine. The docker SDK watches what Compose brings up."""

import os
import secrets
import subprocess
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import docker
import pytest

ROOT = Path(__file__).parents[2]
BASES = {
    "FEDTUTOR_SERVER_BASE": "python:3.12-slim",
    "FEDTUTOR_SITE_BASE": "python:3.12-slim",
    "FEDTUTOR_PROMETHEUS_IMAGE": "prom/prometheus:v3.5.0",
}


@cache
def engine():
    """Skips the test where no engine answers."""
    try:
        client = docker.from_env(timeout=300)
        client.ping()
    except (docker.errors.DockerException, OSError) as error:
        pytest.skip(f"No Docker engine answers: {error}")
    return client


@cache
def base_images():
    """By variable, as the environment or else `.env` has them. Skips if one cannot be had."""
    lines = path.read_text().splitlines() if (path := ROOT / ".env").exists() else []
    given = dict(line.split("=", 1) for line in lines if "=" in line) | os.environ
    bases = {name: given.get(name, usual) for name, usual in BASES.items()}
    for image in bases.values():
        try:
            engine().images.list(image) or engine().images.pull(image)
        except docker.errors.DockerException:
            pytest.skip(f"{image} cannot be pulled; run `deploy/build-base-images > .env`")
    return bases


class Project:
    """One compose project. Base images come from the FEDTUTOR_* variables, as they do for users."""

    def __init__(self, *files, **variables):
        self.name = f"fedtutor-test-{secrets.token_hex(3)}"
        self.files = [argument for file in files for argument in ("--file", str(ROOT / file))]
        given = {name: str(value) for name, value in variables.items()}
        self.environment = os.environ | base_images() | given

    def compose(self, *arguments, check=True, input=None):
        command = ["docker", "compose", "--project-name", self.name, *self.files, *arguments]
        done = subprocess.run(
            command, env=self.environment, input=input or "", capture_output=True, text=True
        )
        assert not (check and done.returncode), f"{arguments}: {done.stdout}\n{done.stderr}"
        return done

    def containers(self):
        """By service, with their state as it is now."""
        label = f"com.docker.compose.project={self.name}"
        found = engine().containers.list(all=True, filters={"label": label}, ignore_removed=True)
        return {container.labels["com.docker.compose.service"]: container for container in found}


@contextmanager
def project(*files, **variables):
    """Afterwards its containers, networks and volumes are gone, and its logs are printed."""
    made = Project(*files, **variables)
    try:
        yield made
    finally:
        print(made.compose("logs", "--no-color", "--tail", "60", check=False).stdout)
        made.compose("down", "--volumes", "--remove-orphans", "--timeout", "2", check=False)
