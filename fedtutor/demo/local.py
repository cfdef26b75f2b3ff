"""`fedtutor demo`: a real federation on this machine, from its keys to a teacher's page."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from fedtutor.demo import weeks
from fedtutor.demo.federation import LocalFederation
from fedtutor.reporting.progress import follow
from fedtutor.reporting.summary import Summary, note_on_data, summarise
from fedtutor.reporting.terminal import console
from fedtutor_client.data import generate
from fedtutor_client.data.table import Attempts
from fedtutor_client.folder import POLICY_FILE, SiteHome
from fedtutor_client.scoring.groups import groups_in
from fedtutor_common.errors import FedtutorError, InputError
from fedtutor_common.protocol.catalogue import Catalogue
from fedtutor_common.settings.plugins import MODELS
from fedtutor_common.settings.run import RunSettings
from fedtutor_server import monitoring

MOST_DEMO_SITES = 50
"""Each is a process with its own torch."""


def generated_for(settings: RunSettings, sites: int) -> generate.GeneratedSites:
    """A programming course for a model that needs code, and otherwise schools."""
    make = generate.course if MODELS[settings.model].needs_code else generate.schools
    return make(sites, seed=settings.seed)


def plays_weeks(settings: RunSettings, sites: int) -> bool:
    """Whether the demo goes on week by week. It needs several sites that share one calendar."""
    return sites > 1 and not MODELS[settings.model].needs_code


@contextmanager
def trained_federation(
    folder: Path,
    data: Mapping[str, Attempts],
    settings: RunSettings,
    *,
    curriculum: Catalogue | None = None,
    in_weeks: bool = False,
    **site_settings: Any,
) -> Iterator[tuple[LocalFederation, Summary]]:
    """Start a federation and train once. It stays up until the block is left.

    Args:
        folder: Where the coordinator's and the sites' folders go.
        data: Each site's answers.
        settings: The run's settings.
        curriculum: The catalogue. By default, the ids that two sites have.
        in_weeks: Whether to train on a generated term's first weeks, and sync after each later one.
        site_settings: Settings for every site.toml.
    """
    out, note = console(stderr=True), note_on_data(data)
    if len(data) > MOST_DEMO_SITES:
        raise InputError(f"A demo runs at most {MOST_DEMO_SITES} sites; use `fedtutor simulate`.")
    if (folder / "sites").exists() and {p.name for p in (folder / "sites").iterdir()} != set(data):
        raise InputError(f"{folder} holds a demo with other sites; give --out another folder.")
    if len(data) == 1 and settings.secure_aggregation:
        out.print("One site has nobody to mask with, so secure aggregation is off; try --sites 3.")
        settings = settings.changed(secure_aggregation=False)

    settings = settings.changed(groups=settings.groups or groups_in(data.values()))
    federation = LocalFederation(folder, data, **site_settings)
    exports = [Path(site.config.data or "") for site in federation.sites.values()]
    for attempts, export in zip(data.values(), exports, strict=True) if in_weeks else ():
        weeks.write_term(attempts, export, holds_back=not federation.store.runs())
    consents = {  # Whoever runs a demo speaks for its schools too.
        "allow_unmasked = true\n": not settings.secure_aggregation,
        "allow_exact = true\n": settings.exact,
        "min_sites = 2\n": len(data) == 2 or settings.min_sites == 2,
    }
    if policy := "".join(line for line, needed in consents.items() if needed):
        for site in federation.sites.values():
            (site.folder / POLICY_FILE).write_text(policy)
    while left := federation.store.next_run():  # From a demo that was interrupted in this folder.
        federation.store.end(left.id, "stopped", "Interrupted.", verdict=None)
    out.print(f"Starting a coordinator and these sites: {', '.join(data)}. {note}".strip())
    with federation:
        out.print(f"Dashboard: {federation.dashboard}")
        queued = federation.store.queue(settings, curriculum=curriculum, note=note)
        run = follow(federation.store, queued.id, federation.check)
        summary = summarise(federation.store, run)
        if summary is None:
            raise FedtutorError(f"{run.status} The logs are in {folder}.")
        if absent := [site for site in data if site not in summary.result.sites]:
            left_out = f"{', '.join(absent)} took no part in the result; the lines above say why."
            summary = replace(summary, note=f"{note} {left_out}".strip())
        weeks.play(federation.store, exports, federation.check)
        yield federation, summary


def serve_pages(federation: LocalFederation, site: SiteHome) -> None:
    """Serve one school's page beside the dashboard until Ctrl-C."""
    from fedtutor_client.web.service import serving

    dashboard = monitoring.acting_link(federation.dashboard, federation.server.folder)
    with serving(site.folder, host="127.0.0.1", port=0) as link:
        console().print(
            f"Dashboard: {dashboard}\nTeacher's page at {site.name}: {link}\n"
            "Both stay up until you press Ctrl-C."
        )
        while True:
            federation.check()
            time.sleep(1)
