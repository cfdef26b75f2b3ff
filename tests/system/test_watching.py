"""A browser watches a real coordinator and real sites."""

import re

import pytest
from playwright.sync_api import expect

from fedtutor.demo.federation import LocalFederation
from fedtutor_client.data import generate
from fedtutor_common.protocol.modelfile import ModelFile
from fedtutor_common.settings.loading import load_settings
from tests.support.browser import opened
from tests.support.gated import lenient

pytestmark = pytest.mark.slow


def expect_more_rounds(page):
    counter = page.locator("#round")
    expect(counter).not_to_have_text(re.compile("^Round 0 "))
    expect(counter).not_to_have_text(counter.inner_text())


def test_a_run_advances_and_a_killed_site_goes_and_comes_back(tmp_path):
    sites = generate.schools(3, students=60).sites
    victim = min(sites)
    settings = load_settings(model="dkt", rounds=100_000, patience=0, round_timeout_seconds=30)
    settings = settings.changed(exact=True)
    federation = LocalFederation(tmp_path, sites)
    for site in federation.sites.values():
        (site.folder / "policy.toml").write_text(lenient(f"limits.rounds = {settings.rounds}"))
    with federation, opened(federation.dashboard) as page:
        loads = []
        page.on("load", loads.append)
        expect(page.get_by_role("heading", level=1)).to_have_text("No run yet")
        row = page.locator("#sites tbody tr", has_text=victim)

        run = federation.store.queue(settings)
        expect_more_rounds(page)
        expect(row).to_contain_text("Training")
        expect(page.locator("#auc")).to_have_attribute("aria-label", re.compile("^AUC by round"))

        federation.kill(victim)
        expect(row).to_contain_text("Offline")
        expect(page.locator("#notices")).to_contain_text(f"{victim} is offline")
        federation.start(victim)
        rounds = row.locator("[data-title=Rounds]")
        expect(rounds).not_to_have_text(rounds.inner_text())
        expect(row).to_contain_text("Training")
        expect(page.locator("#notices")).not_to_contain_text("offline")

        federation.store.update(run.id, stop_requested=True)
        with page.expect_download() as download:
            page.get_by_role("link", name="Download the model").click()
        assert ModelFile.load(download.value.path()).info.run == run.id
        assert not loads
