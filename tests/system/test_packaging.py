"""Installed as users install it, with the `site` extra alone, and run outside the checkout."""

import os
import re
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from tests.support.network import wait_for

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]
ROOT = Path(__file__).parents[2]
UV = [sys.executable, "-m", "uv", "--quiet"]


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    """The `bin` folder of a new environment that holds the wheel and what it asks for."""
    folder = tmp_path_factory.mktemp("installed")
    subprocess.run([*UV, "build", "--wheel", "--out-dir", folder, ROOT], check=True)
    subprocess.run([*UV, "venv", "--seed", "--python", sys.executable, folder / "env"], check=True)
    (wheel,) = folder.glob("*.whl")
    subprocess.run(
        [*UV, "pip", "install", "--python", folder / "env", f"{wheel}[site]"], check=True
    )
    return folder / "env" / "bin"


def assert_the_demo_serves_its_pages(programs, folder):
    environment = {n: v for n, v in os.environ.items() if not n.startswith("PYTHON")}
    command = [programs / "fedtutor", "demo", "--sites", "2", "--rounds", "2", "--stay"]
    with (
        (folder / "said").open("w") as output,
        subprocess.Popen(
            command, cwd=folder, env=environment, stdout=output, stderr=output
        ) as demo,
        httpx.Client(follow_redirects=True, trust_env=False, timeout=120) as browser,
    ):
        try:
            wait_for(lambda: demo.poll() or "Ctrl-C" in (folder / "said").read_text(), 600)
            said = (folder / "said").read_text()
            assert "secure aggregation on" in said, said
            for label, text in ("Dashboard", "<canvas"), ("Teacher's page at alder", "class-1"):
                link = re.search(rf"{label}: (\S+)", said)[1]
                wait_for(lambda link=link, text=text: text in browser.get(link).text)
                page = browser.get(link)
                parts = re.findall(r'(?:src|href)="([^"]+\.(?:js|css))"', page.text)
                assert {browser.get(page.url.join(part)).status_code for part in parts} == {200}
        finally:
            demo.terminate()


def test_the_wheel_runs_the_demo(programs, tmp_path):
    assert_the_demo_serves_its_pages(programs, tmp_path)


def test_the_teachers_install_has_no_torch_and_advises_on_a_file(programs, tmp_path):
    (wheel,), place = programs.parents[1].glob("*.whl"), tmp_path / "env"
    subprocess.run([*UV, "venv", "--python", sys.executable, place], check=True)
    subprocess.run([*UV, "pip", "install", "--python", place, f"{wheel}[teacher]"], check=True)
    assert not [*place.glob("lib/*/site-packages/torch")]
    environment = {n: v for n, v in os.environ.items() if not n.startswith("PYTHON")}
    command = [place / "bin" / "fedtutor", "open", "--no-browser", "--port", "0"]
    with (
        subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE) as served,
        httpx.Client(follow_redirects=True, trust_env=False, timeout=120) as browser,
    ):
        try:
            link = served.stdout.readline().split()[-1].decode()
            browser.get(link).raise_for_status()
            browser.base_url = link.partition("?")[0]
            browser.put("v1/files/a.csv?class=7A", content="Name,Q1,Q2\nAnn,1,0\nBo,0,0\n")
            assert "Who needs attention" in browser.get("").text
            for path in "teacher.js", "school", "v1/students/Ann/problems?problem=a/Q. 1":
                assert browser.get(path).status_code == 200
            assert browser.delete("v1/students/Bo").json() == {"known": True}
            again = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True)
            assert link in again.stdout.decode()
        finally:
            served.terminate()


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="This copy is not a git repository")
def test_pip_installs_from_a_git_url(programs, tmp_path):
    pip = [programs / "python", "-m", "pip", "--quiet"]
    subprocess.run([*pip, "uninstall", "--yes", "fedtutor"], check=True)
    subprocess.run([*pip, "install", f"fedtutor[site] @ git+{ROOT.as_uri()}"], check=True)
    assert_the_demo_serves_its_pages(programs, tmp_path)
