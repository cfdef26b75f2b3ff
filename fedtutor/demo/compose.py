"""The one-shot containers of docker-compose.yml: `python -m fedtutor.demo.compose STEP`.

`provision` runs before everything else, and `term` after the run. They stand in for the people at
the schools, and only they see more than one school's volumes. `watch` and `term` run in the
coordinator's image, which has no pandas.
"""

import os
import shutil
import sys
from pathlib import Path

from fedtutor.demo import weeks
from fedtutor.reporting.exiting import run_as_command
from fedtutor.reporting.progress import follow, print_summary
from fedtutor.reporting.summary import GENERATED, summarise
from fedtutor_common.errors import FedtutorError, InputError
from fedtutor_common.runtime import children, web
from fedtutor_common.runtime.files import write_atomically
from fedtutor_common.settings.loading import load_settings
from fedtutor_server import monitoring
from fedtutor_server.admin.membership import MemberStore
from fedtutor_server.jobs.history import ENDED
from fedtutor_server.jobs.store import RunStore

VOLUMES = Path("/demo")
SERVER = VOLUMES / "server"
GRAFANA_PASSWORD = VOLUMES / "grafana" / "password"
PAGE_TOKEN = Path("tokens", "demo-page")
"""Only this demo gives the coordinator's volume a school's token, so that `watch` can print it."""
SETTINGS = {"schools": {}, "course": {"model": "code-dkt", "personalize": "fedala"}}


def provision() -> None:
    """Make keys, tokens and generated data where they are missing, and queue a run."""
    from fedtutor.demo.federation import provision_server, provision_site
    from fedtutor.demo.local import generated_for, plays_weeks
    from fedtutor_client.data.exports.writing import write_sites
    from fedtutor_client.folder import PAGE_TOKEN_FILE

    kind = os.environ["FEDTUTOR_DEMO"]
    if kind not in SETTINGS:
        raise InputError(f"FEDTUTOR_DEMO is '{kind}'; choose {' or '.join(SETTINGS)}.")
    settings = load_settings(rounds=os.environ.get("FEDTUTOR_ROUNDS") or None, **SETTINGS[kind])
    made = generated_for(settings, 3)
    server = provision_server(SERVER, "server", 9092)
    if any(site.name not in made.sites for site in MemberStore(SERVER).sites()):
        raise InputError("These volumes hold the other demo; run `docker compose down --volumes`.")
    store = RunStore(SERVER)
    for number, (name, attempts) in enumerate(made.sites.items(), start=1):
        data = VOLUMES / f"data-{number}"
        shutil.rmtree(data / "export", ignore_errors=True)
        export = write_sites({name: attempts}, data / "export")[name]
        if plays_weeks(settings, len(made.sites)):
            weeks.write_term(attempts, export, holds_back=not store.runs())
        export = export.relative_to(data)
        provision_site(server, name, VOLUMES / f"state-{number}", data="/data" / export)

    # Prometheus and Grafana run as other users, and each mounts its own secret alone.
    metrics_token = monitoring.tokens(SERVER)[1]
    write_atomically(VOLUMES / "prometheus" / "metrics", metrics_token.encode(), mode=0o644)
    web.stored_token(GRAFANA_PASSWORD)
    GRAFANA_PASSWORD.chmod(0o644)
    page_token = web.stored_token(VOLUMES / "state-1" / PAGE_TOKEN_FILE)
    write_atomically(SERVER / PAGE_TOKEN, page_token.encode())

    if all(run.phase in ENDED for run in store.runs()):
        store.queue(settings, curriculum=made.curriculum, note=GENERATED)


def watch() -> None:
    """Show the latest run, and say where to look before and after it."""
    print(GENERATED, *_places(), sep="\n")
    store = RunStore(_coordinators_folder())
    run = follow(store, store.runs()[-1].id)
    summary = summarise(store, run)
    if summary is None:
        raise FedtutorError(run.status)
    print_summary(summary, *_places(), "Train again: docker compose exec server fedtutor run start")


def play_rest_of_term() -> None:
    """Play the weeks that are left of the term, and show what the federation gained in them."""
    store = RunStore(_coordinators_folder())
    weeks.play(store, sorted(VOLUMES.glob("data-*/export/*.csv")))
    if store.sync_queue.latest(1):
        weeks.print_gain(store)
        print(*_places(), sep="\n")


def _coordinators_folder() -> Path:
    return Path(os.environ["FEDTUTOR_SERVER_DIR"])


def _places() -> list[str]:
    def address(service: str) -> str:
        return f"http://127.0.0.1:{os.environ[f'FEDTUTOR_{service}_PORT']}"

    folder = _coordinators_folder()
    watching = web.link(address("DASHBOARD"), monitoring.tokens(folder).dashboard)
    return [
        f"Dashboard:       {monitoring.acting_link(watching, folder)}",
        f"Teacher's page:  {web.link(address('TEACHER'), web.stored_token(folder / PAGE_TOKEN))}",
        f"Prometheus:      {address('PROMETHEUS')}/",
    ]


if __name__ == "__main__":
    children.exit_on_sigterm()
    run_as_command({"provision": provision, "watch": watch, "term": play_rest_of_term}[sys.argv[1]])
