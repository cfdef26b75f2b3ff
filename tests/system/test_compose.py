"""`docker compose up`, on the real engine."""

import json
import os
import re
import time
from pathlib import Path

import httpx
import pytest

from fedtutor_client.data import generate
from fedtutor_client.data.exports.writing import write
from fedtutor_common.runtime.addresses import free_port
from fedtutor_server.admin.folder import ServerHome
from tests.support.containers import project

pytestmark = [pytest.mark.containers, pytest.mark.timeout(2400)]

ONE_SHOT = "provision", "watch", "term"
ROUNDS = 3
PROXY = "127.0.0.1:9"
SITES = ("site-1", "site-2", "site-3")


def eventually(probe, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := probe()):
        assert time.monotonic() < deadline
        time.sleep(1)
    return value


def trained(kind, *, client=None):
    """`client` is the folder of a Docker client's settings, for all but the build."""
    ports = {name: free_port() for name in ("DASHBOARD", "TEACHER", "PROMETHEUS")}
    variables = {f"FEDTUTOR_{name}_PORT": port for name, port in ports.items()}
    with project(
        "docker-compose.yml", FEDTUTOR_DEMO=kind, FEDTUTOR_ROUNDS=ROUNDS, **variables
    ) as demo:
        demo.compose("build")
        demo.environment |= {"DOCKER_CONFIG": str(client)} if client else {}
        demo.compose("up", "--detach", "--no-build")
        assert demo.containers()["term"].wait(timeout=900)["StatusCode"] == 0
        yield demo


@pytest.fixture(scope="module")
def behind_a_proxy(tmp_path_factory):
    """The settings of a Docker client whose proxy no container can reach."""
    folder = tmp_path_factory.mktemp("docker")
    usual = Path(os.environ.get("DOCKER_CONFIG", Path.home() / ".docker"))
    (folder / "cli-plugins").symlink_to(usual / "cli-plugins")
    proxies = {"default": {"httpProxy": f"http://{PROXY}", "httpsProxy": f"http://{PROXY}"}}
    (folder / "config.json").write_text(json.dumps({"proxies": proxies}))
    return folder


@pytest.fixture(scope="module")
def schools(behind_a_proxy):
    yield from trained("schools", client=behind_a_proxy)


@pytest.fixture
def course():
    yield from trained("course")


def status(demo):
    return json.loads(demo.containers()["server"].exec_run("fedtutor run status --json").output)


def printed_link(demo, label):
    return re.search(rf"{label}: +(\S+)", demo.containers()["watch"].logs().decode())[1]


def test_prometheus_has_the_rounds_and_the_auc(schools):
    run = status(schools)
    assert (run["phase"], run["rounds"], run["secure_aggregation"]) == ("finished", ROUNDS, True)
    assert len(run["sites"]) == 3
    assert run["test"]["auc"] > 0.6

    def query(expression):
        url = f"{printed_link(schools, 'Prometheus')}api/v1/query"
        series = httpx.get(url, params={"query": expression}, timeout=30).json()["data"]["result"]
        return [float(each["value"][1]) for each in series]

    auc = eventually(lambda: query('fedtutor_model_auc{split="test"}'))
    assert auc == [pytest.approx(run["test"]["auc"])]
    assert query("fedtutor_rounds_total") == [ROUNDS]
    assert eventually(lambda: query('fedtutor_gain_answers{period="all"} > 10000'))
    assert "with the federation" in schools.containers()["term"].logs().decode()


def test_every_service_is_healthy_and_confined(schools):
    def unhealthy():
        lasting = {n: c for n, c in schools.containers().items() if n not in ONE_SHOT}
        assert set(lasting) == {"server", "teacher", "prometheus", *SITES}
        return [n for n, c in lasting.items() if c.attrs["State"]["Health"]["Status"] != "healthy"]

    eventually(lambda: not unhealthy())
    for container in schools.containers().values():
        host = container.attrs["HostConfig"]
        assert container.attrs["Config"]["User"] not in ("", "root", "0")
        assert (host["ReadonlyRootfs"], host["CapDrop"]) == (True, ["ALL"])
        published = [binding for port in (host["PortBindings"] or {}).values() for binding in port]
        assert {binding["HostIp"] for binding in published} <= {"127.0.0.1"}


def test_the_printed_links_open_and_need_their_tokens(schools):
    for label in ("Dashboard", "Teacher's page"):
        link = printed_link(schools, label)
        assert httpx.get(link, follow_redirects=True, timeout=120).status_code == 200
        assert httpx.get(link.partition("?")[0], timeout=120).status_code == 401


def test_a_site_has_its_own_data_alone_and_ends_with_the_model(schools):
    containers = schools.containers()
    for number, name in enumerate(SITES, start=1):
        mounts = {m["Name"]: m["RW"] for m in containers[name].attrs["Mounts"] if "Name" in m}
        own = {f"{schools.name}_data-{number}": False, f"{schools.name}_state-{number}": True}
        assert mounts == own
        assert containers[name].exec_run("test -s /state/model.safetensors").exit_code == 0


def test_the_coordinators_image_has_neither_torch_nor_pandas(schools):
    probe = "from importlib.util import find_spec as f; print(f('torch'), f('pandas'))"
    assert schools.containers()["server"].exec_run(["python", "-c", probe]).output == b"None None\n"


def test_a_real_school_dials_through_its_docker_clients_proxy(schools, behind_a_proxy, tmp_path):
    """`schools` has built the image, so the build needs no network."""
    invitation = ServerHome.create(tmp_path / "server", "hub.invalid", 9092).invite("north")
    export = tmp_path / "exports" / "answers.csv"
    export.parent.mkdir()
    write(*generate.schools(1, students=10).sites.values(), export)
    export.chmod(0o644)
    variables = {"FEDTUTOR_DATA": export.parent, "DOCKER_CONFIG": behind_a_proxy}
    with project("deploy/school.yml", **variables) as school:
        join = "run", "--rm", "-T", "site", "site", "join", "-", "/data/answers.csv"
        said = school.compose(*join, input=invitation.model_dump_json(), check=False).stderr
    assert f"The proxy {PROXY} gave no tunnel" in said


def test_the_programming_course_runs_with_a_container_for_each_semester(course):
    run = status(course)
    assert (run["phase"], run["model"], run["personalize"]) == ("finished", "code-dkt", "fedala")
    assert list(run["sites"]) == ["semester-1", "semester-2", "semester-3"]
    assert run["programs"] > run["unparsed_programs"]
