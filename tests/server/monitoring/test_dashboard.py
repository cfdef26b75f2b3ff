"""The page in Chromium, over a store filled by hand. tests/system watches a real run."""

import re
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from fedtutor_common.errors import Fault
from fedtutor_server import monitoring
from fedtutor_server.training.results import SiteRound
from tests.support.browser import opened
from tests.support.recorded import Recorded, answered

pytestmark = pytest.mark.slow

MARKUP = '<img src="x"><b>bold</b>'


def expect_points(page, *lengths):
    """In each of the AUC chart's curves but the constant guess."""
    curves = "Chart.getChart('auc').data.datasets.slice(0, -1).map((set) => set.data.length)"
    while page.evaluate(curves) != list(lengths):
        page.wait_for_timeout(100)


@pytest.mark.timeout(300)
def test_from_no_run_to_two_laid_over_each_other(tmp_path):
    recorded = Recorded(tmp_path, ["A & B (Süd)", "north", "west"])
    serving = monitoring.serving(tmp_path, host="0.0.0.0", port=0, links={MARKUP: "http://[::1]/"})
    with serving as link, opened(link) as page:
        title = page.get_by_role("heading", level=1)
        expect(title).to_have_text("No run yet")
        assert "token" not in page.url
        expect(page.locator("#actions")).to_have_text("Watching only")

        first = recorded.start(note=MARKUP, learning_rate=0.5)
        recorded.store.update(first, phase="waiting", faults={"west": Fault.NO_REPLY})
        expect(title).to_have_text("Waiting for west")
        recorded.store.update(first, phase="running", faults={})
        private = answered(auc=0.71, epsilon_spent=2, epsilon_limit=8)
        for _ in range(4):
            recorded.add_round(first, north=private, west=SiteRound(fault=Fault.NO_CODE))
        expect(title).to_have_text("Learning")
        sites = page.locator("#sites tbody tr")
        expect(sites.filter(has_text="west")).to_contain_text(
            "Missed 4 rounds: has no student code"
        )
        expect(sites.filter(has_text="north")).to_contain_text("0.710ε 2.00 of 8")
        expect(sites.filter(has_text="A & B (Süd)")).to_contain_text("Withheld")

        recorded.finish(first)
        expect(page.get_by_label("Current model")).to_contain_text(
            "Current model: Run 1 Better3 of 3 schools use it."
        )
        with page.expect_download() as download:
            page.get_by_role("link", name="Download the model").click()
        assert download.value.path().read_text() == f"model of {first}"

        second = recorded.start(learning_rate=0.25)
        recorded.add_round(second)
        recorded.store.update(second, phase="failed", status=MARKUP, ended_at=1)
        expect(title).to_have_text("The run failed")
        expect(page.get_by_text(MARKUP)).to_have_count(3)
        expect(page.locator("main img, b")).to_have_count(0)

        page.get_by_label("Lay another run over the charts").select_option(first)
        expect_points(page, 1, 4)
        expect(page.locator("#settings .differs")).to_have_text(["learning_rate0.250.5"])
        page.reload()
        page.get_by_label("Compare Run 1").uncheck()
        expect_points(page, 1)
        page.locator("#runs").get_by_role("link", name="Run 1").click()
        expect(title).to_have_text("The model is ready")


@pytest.mark.timeout(300)
def test_fifty_sites_on_a_phone_and_a_coordinator_that_restarts(tmp_path):
    recorded = Recorded(tmp_path, [f"{'W' * 60} {number}" for number in range(50)])
    run = recorded.start()
    for _ in range(3):
        recorded.add_round(run)
    phone = {"viewport": {"width": 360, "height": 740}, "color_scheme": "dark"}
    with ExitStack() as first_life:
        link = first_life.enter_context(monitoring.serving(tmp_path, port=0))
        with opened(link, allow=["net::ERR_"], **phone) as page:
            sites = page.locator("#sites tbody tr")
            expect(sites).to_have_count(8)
            page.get_by_role("button", name="Show all 50 sites").click()
            expect(sites).to_have_count(50)
            assert page.evaluate("document.documentElement.scrollWidth") == 360
            page.get_by_label("Find a site").fill("w 49")
            expect(sites).to_have_count(1)

            first_life.close()
            expect(page.get_by_role("alert")).to_contain_text("The coordinator does not answer")
            recorded.add_round(run)
            with monitoring.serving(tmp_path, port=urlsplit(link).port):
                with page.expect_response("**/history?timings=3&scores=3"):
                    expect_points(page, 4)
                expect(page.locator("#connection")).to_have_text("Live")
                expect(page.get_by_label("Find a site")).to_be_focused()


@pytest.mark.timeout(300)
def test_the_gain_leads_once_it_is_measured_and_nothing_is_shown_empty(tmp_path):
    recorded = Recorded(tmp_path)
    recorded.start()
    with (
        monitoring.serving(tmp_path, port=0) as link,
        opened(monitoring.acting_link(link, tmp_path)) as page,
    ):
        first, gain = page.locator("main > section:visible").first, page.locator("#gain")
        expect(gain).to_contain_text("The gain is not measured yet")
        expect(first).to_have_id("overview")
        expect(page.locator("figure:visible")).to_have_count(0)
        expect(page.locator("#sites th")).to_have_text(["Site", "State", "Last seen", "Act"])

        recorded.add_sync(0)
        recorded.add_sync(1, blur=0, faults={"west": Fault.CONTRADICTS_MODEL})
        expect(page.locator("#notices")).to_contain_text("west kept answers out of the last sync")
        expect(first).to_contain_text("less error with the federation")
        expect(gain.get_by_role("img")).to_have_accessible_name(
            re.compile("Sep 7: .* Sep 14: 0.0%")
        )

        page.get_by_role("button", name="Withdraw sync 1").click()
        page.get_by_role("dialog").get_by_role("button", name="Withdraw").click()
        expect(gain).to_contain_text("No clear gain")
        gain.get_by_role("button", name="Sync now").click()
        page.get_by_role("dialog").get_by_role("button", name="Sync").click()
        expect(page.locator("#syncs tbody tr").first).to_contain_text("Sync 3Queued.")
