"""`fedtutor site serve` as a real process: a teacher's walk through it, and a kill."""

import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from itertools import count

import httpx
import pytest
from playwright.sync_api import expect

from fedtutor_client.answers.training_data import load_attempts
from fedtutor_client.data.exports.writing import write_curriculum
from fedtutor_client.folder import SiteHome
from fedtutor_client.tutoring.school import School
from tests.support.browser import opened
from tests.support.tutoring import CURRICULUM, alder, answer, model, site_folder

pytestmark = pytest.mark.slow
SITE = [sys.executable, "-m", "fedtutor", "site"]


def token(folder, *scope):
    command = [*SITE, "token", "somebody", *scope, "--dir", folder]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


@contextmanager
def serving(folder, *flags):
    command = [*SITE, "serve", "--dir", folder, "--port", "0", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process, process.stdout.readline().split()[-1]
        finally:
            process.kill()


def test_a_teacher_walks_from_the_class_to_a_student_to_a_recommendation(tmp_path):
    folder = site_folder(tmp_path, alder())
    write_curriculum(CURRICULUM, folder / "curriculum.toml", comment="")
    (folder / "roster.csv").write_text("student_id,name\nnew,Pupil Zero\nalder-001,Pupil One\n")
    (folder / "resources.csv").write_text(
        "skill,title,url\nMultiplication,Times tables,https://example.org/tables\n"
    )
    with School(None, alder(), folder=folder) as school:
        for skill in ["multiply"] * 1 + ["divide"] * 8:
            school.record(answer("new", skill, False, class_name="class-1"))
    lists = [f"--{path.stem}={path}" for path in folder.glob("[cr]*.*")]

    with serving(folder, *lists) as (process, link), opened(link) as page:
        expect(page.locator("footer")).to_contain_text("this school's own answers alone")
        assert "token" not in page.url
        model().save(folder / "model.safetensors")
        page.get_by_role("link", name="class-1").click()
        expect(page.locator("#attention")).to_contain_text("Pupil Zero")
        row = page.get_by_role("row", name="Pupil Zero")
        expect(row.locator(".struggling")).to_contain_text("▼")
        expect(row.locator(".too-little-evidence")).to_contain_text("?")

        row.get_by_role("link").click()
        expect(page.locator("#alerts")).to_contain_text("Likely gap: Multiplication")
        step = page.locator("#steps li").first
        expect(step).to_contain_text("Go back to Multiplication")
        expect(step.get_by_role("link")).to_have_attribute("href", "https://example.org/tables")
        expect(page.locator(".chart")).to_have_count(0)  # Nine wrong answers draw a flat line.
        expect(page.locator("#thin")).to_contain_text("1 skill with too little evidence")

        page.get_by_role("link", name="Hide names").click()
        expect(page.locator("h1")).to_contain_text("Student ")
        page.get_by_role("link", name="class-1").click()
        expect(page.locator("h1")).to_have_text("class-1")
        assert "Pupil Zero" not in page.content()
        with page.expect_download() as download:
            page.get_by_role("link", name="Export CSV").click()
        assert "Division,struggling" in download.value.path().read_text().replace('"', "")

        page.set_viewport_size({"width": 375, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") == 375
        page.emulate_media(media="print")
        expect(page.get_by_role("link", name="Export CSV")).to_be_hidden()
        process.terminate()
        assert process.wait() == 0


def test_a_kill_loses_no_acknowledged_answer(tmp_path):
    folder, acknowledged = site_folder(tmp_path, alder(), model()), []
    headers = {"Authorization": f"Bearer {token(folder, '--platform')}"}

    def send(address, student):
        client = httpx.Client(base_url=address, headers=headers, trust_env=False, timeout=120)
        with client, suppress(httpx.TransportError):
            for number in count():
                sent = {"id": f"{student} {number}", "student": student, "problem": "area-01"}
                client.post("/v1/answers", json=sent | {"correct": True}).raise_for_status()
                acknowledged.append(sent["id"])

    with serving(folder) as (process, link):
        students = ["alder-001", "alder-002", "new"]
        senders = [threading.Thread(target=send, args=(link.split("?")[0], s)) for s in students]
        for sender in senders:
            sender.start()
        while len(acknowledged) < 100 and all(sender.is_alive() for sender in senders):
            time.sleep(0.01)
        process.kill()
        for sender in senders:
            sender.join()

    stored = load_attempts(SiteHome(folder)).frame["answer"].dropna()
    assert len(acknowledged) >= 100 and set(acknowledged) <= set(stored) and stored.is_unique


def test_it_does_not_leave_loopback_unencrypted_unasked(tmp_path):
    command = [*SITE, "serve", "--dir", tmp_path, "--host", "0.0.0.0"]
    refused = subprocess.run(command, capture_output=True, text=True)
    assert refused.returncode == 2 and "--certificate" in refused.stderr
