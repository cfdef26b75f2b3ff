"""What is under deploy/, against the real `promtool` and `prometheus`."""

import json
import re
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import pytest
import yaml

from fedtutor_common.errors import Fault
from fedtutor_server import monitoring
from fedtutor_server.training.results import SiteRound
from tests.support.recorded import Recorded, answered

pytestmark = pytest.mark.skipif(not shutil.which("promtool"), reason="Prometheus is not installed")

DEPLOY = Path(__file__).parents[3] / "deploy"
PANELS = json.loads((DEPLOY / "grafana/dashboards/fedtutor.json").read_text())["panels"]
RULES = yaml.safe_load((DEPLOY / "prometheus/alerts.yml").read_text())["groups"][0]["rules"]


def promtool(*arguments, stdin=None):
    done = subprocess.run(["promtool", *arguments], input=stdin, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def eventful_round(recorded, run):
    private = answered(auc=0.7, epsilon_spent=1, epsilon_limit=8)
    recorded.add_round(run, south=private, west=SiteRound(fault=Fault.NO_REPLY))


def test_promtool_accepts_the_configuration():
    promtool("check", "config", DEPLOY / "prometheus/prometheus.yml")


def test_the_rule_tests_fire_each_alert():
    path = DEPLOY / "prometheus/alerts.test.yml"
    promtool("test", "rules", path)
    cases = [
        c for test in yaml.safe_load(path.read_text())["tests"] for c in test["alert_rule_test"]
    ]
    fired = {case["alertname"] for case in cases if case.get("exp_alerts")}
    assert fired == {rule["alert"] for rule in RULES}


def test_promtool_accepts_the_metrics_and_they_hold_all_that_the_alerts_name(tmp_path):
    recorded = Recorded(tmp_path, ["St Mary's (Süd)", "south", "west"])
    with monitoring.serving(tmp_path, port=0) as link:
        address = f"{link.partition('?')[0]}metrics"
        promtool("check", "metrics", stdin=httpx.get(address, trust_env=False).text)
        recorded.finish(recorded.start())
        run = recorded.start()
        recorded.store.update(run, sat_out={"south": Fault.EXPORT_CUT_OFF})
        eventful_round(recorded, run)
        eventful_round(recorded, run)
        text = httpx.get(address, trust_env=False).text
    promtool("check", "metrics", stdin=text)
    named = {name for rule in RULES for name in re.findall(r"fedtutor_\w+", rule["expr"])}
    assert named <= set(re.findall(r"^\w+", text, re.MULTILINE))


def test_every_panel_uses_the_provisioned_data_source():
    provisioned = DEPLOY / "grafana/provisioning/datasources/prometheus.yml"
    (source,) = yaml.safe_load(provisioned.read_text())["datasources"]
    assert {panel["datasource"]["uid"] for panel in PANELS} == {source["uid"]}


@contextmanager
def prometheus(folder, target, token):
    """With the shipped configuration, but for its target and pace. Yields a query function."""
    shutil.copytree(DEPLOY / "prometheus", folder)
    (folder / "token/metrics").write_text(token)
    config = yaml.safe_load((folder / "prometheus.yml").read_text())
    config["global"]["scrape_interval"] = "1s"
    config["scrape_configs"][0]["static_configs"][0]["targets"] = [target]
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    client = httpx.Client(base_url=f"http://{address}", trust_env=False, timeout=60)

    def query(expression):
        with suppress(httpx.ConnectError):
            reply = client.get("/api/v1/query", params={"query": expression})
            if reply.status_code != 503:  # It is still starting.
                assert reply.status_code == 200, f"{expression}: {reply.text}"
                return [float(series["value"][1]) for series in reply.json()["data"]["result"]]
        return []

    command = ["prometheus", "--config.file=prometheus.yml", f"--web.listen-address={address}"]
    with client, subprocess.Popen([*command, "--storage.tsdb.path=data"], cwd=folder) as process:
        try:
            yield query
        finally:
            process.terminate()


@pytest.mark.slow
@pytest.mark.timeout(240)
def test_prometheus_scrapes_with_its_token_and_answers_every_panel(tmp_path):
    recorded = Recorded(tmp_path / "server")
    token = monitoring.tokens(recorded.folder).metrics
    with (
        monitoring.serving(recorded.folder, host="0.0.0.0", port=0) as link,
        prometheus(tmp_path / "prometheus", urlsplit(link).netloc, token) as query,
    ):
        run, rounds = recorded.start(), 0
        recorded.add_sync(0)
        while not any(query("increase(fedtutor_rounds_total[5m])")):
            eventful_round(recorded, run)
            rounds += 1
            time.sleep(0.5)
        recorded.finish(run, auc=0.75, epsilon_spent=2, epsilon_limit=8)
        while query('fedtutor_model_auc{split="test"}') != [0.75]:
            time.sleep(0.2)

        assert query("fedtutor_rounds_total") == [rounds]
        answers = {
            (panel["title"], target["refId"]): query(
                target["expr"].replace("$__rate_interval", "5m")
            )
            for panel in PANELS
            for target in panel["targets"]
        }
        for rule in RULES:
            query(rule["expr"])
    assert [name for name, values in answers.items() if not values] == []
    assert sorted(answers["Where a round's time went", "A"]) == pytest.approx([0.25, 0.75, 1], 0.2)
    assert answers["Privacy budget spent", "A"] == [2 / 8] * 3
