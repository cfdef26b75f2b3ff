"""A federation is run from a browser, with no coordinator's command after `server start`."""

import re

import pytest
from playwright.sync_api import expect

from fedtutor.demo.federation import COORDINATOR, LocalFederation
from fedtutor_client.connection import joining
from fedtutor_client.data import generate
from fedtutor_client.data.exports.writing import write_sites
from fedtutor_client.folder import MODEL_FILE
from tests.support.browser import opened

pytestmark = pytest.mark.slow


def act(page, button, confirm, **fields):
    page.get_by_role("button", name=button, exact=True).first.click()
    dialog = page.get_by_role("dialog")
    for name, value in fields.items():
        if not dialog.locator(f"[name={name}]").is_visible():
            dialog.get_by_text("More settings").click()
        dialog.locator(f"[name={name}]").fill(value)
    dialog.get_by_role("button", name=confirm).click()
    return dialog


def test_three_schools_are_invited_approved_and_trained_and_the_model_is_withdrawn(tmp_path):
    exports = write_sites(generate.schools(3, students=60).sites, tmp_path / "exports")
    with LocalFederation(tmp_path, {}) as federation:
        federation.wait_until(lambda: "#act=" in federation.log(COORDINATOR))
        watching, acting = re.findall(r"http\S+", federation.log(COORDINATOR))
        with opened(acting, allow=["status of 400", "status of 403"]) as page:
            for name, export in exports.items():
                with page.expect_download() as download:
                    act(page, "Invite a school", "Make the invitation", name=name)
                invitation = joining.read_invitation(download.value.path())
                home, _ = joining.join(invitation, tmp_path / name, data=export)
                federation.sites[name] = home
                federation.start(name)
                dialog = act(page, f"Approve {name}", "Approve", fingerprint="0123-4567")
                expect(dialog.get_by_role("alert")).to_contain_text("not the one given")
                dialog.get_by_role("button", name="Cancel").click()
                act(page, f"Approve {name}", "Approve", fingerprint=home.fingerprint)
                expect(page.locator("#done")).to_contain_text(f"Approved {name}")
            assert "#act" not in page.url
            assert acting.rpartition("=")[2] not in str(page.context.cookies())

            page.reload()
            act(page, "Start a run", "Start", rounds="2")
            model = page.get_by_label("Current model")
            expect(model).to_contain_text("3 of 3 schools use it")
            in_use = [home.folder / MODEL_FILE for home in federation.sites.values()]
            assert all(path.exists() for path in in_use)

            watcher = page.context.new_page()  # It shares the cookie, but not the tab's storage.
            watcher.goto(watching)
            expect(watcher.get_by_label("Current model")).to_contain_text("Run 1")
            expect(watcher.locator("[data-act]")).to_have_count(0)
            withdrawal = """fetch('api/acts/withdraw', {method: 'POST', body: '{"run": "1"}',
                headers: {'Content-Type': 'application/json'}}).then((reply) => reply.status)"""
            assert watcher.evaluate(withdrawal) == 403
            watcher.close()

            act(page, "Timetable", "Set the timetable", every="monday")
            expect(model).to_contain_text("every week on Monday at 02:00")
            act(page, "End the timetable", "End it")
            act(page, "Withdraw run 1", "Withdraw")
            expect(page.get_by_role("heading", level=1)).to_have_text("The model was withdrawn")
            federation.wait_until(lambda: not any(path.exists() for path in in_use))
            page.get_by_role("button", name="Show the latest 10").click()
            expect(page.locator("#acts tbody tr")).to_have_count(10)
