"""`fedtutor demo` and `fedtutor simulate`."""

import shlex
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedtutor.cli import options
from fedtutor.cli.experiment import Data, Experiment, with_experiment
from fedtutor.cli.reading import as_flags, with_read_options
from fedtutor_common.errors import InputError

if TYPE_CHECKING:
    from fedtutor_client.data import ReadOptions

app = typer.Typer()


@app.command()
@with_read_options
@options.with_settings
def demo(
    data: Annotated[
        list[Path] | None,
        typer.Argument(help="One export for each site, or one to cut up. Without it, generated."),
    ] = None,
    curriculum: options.Curriculum = None,
    sites: options.Sites = None,
    site_column: options.SiteColumn = None,
    split: options.Split = None,
    stay: Annotated[
        bool | None,
        typer.Option(help="Keep the pages up afterwards, as in a terminal without --json."),
    ] = None,
    out: options.Out = None,
    json: options.Json = False,
    *,
    flags: options.SettingFlags,
    reading: "ReadOptions",
) -> None:
    """Run a real federation on this machine: a coordinator and sites, over gRPC with TLS."""
    from fedtutor import demo
    from fedtutor.preflight import require_fit
    from fedtutor.progress import print_summary
    from fedtutor_client.data.partition import into_sites
    from fedtutor_client.split import Split
    from fedtutor_common.catalogue import Catalogue

    settings = flags.load()
    catalogue = Catalogue.from_toml(curriculum) if curriculum else None
    if data:
        tables, roles = into_sites(
            data, sites=sites, site_column=site_column, split_file=split, options=reading
        )
    elif site_column or split:
        raise InputError("--site-column and --split need DATA.")
    else:
        made = demo.generated_for(settings, sites or 3)
        tables, roles, catalogue = made.sites, Split(), catalogue or made.curriculum
    require_fit(settings, tables, roles)
    with demo.trained(
        out or options.new_folder("demo"),
        tables,
        settings,
        curriculum=catalogue,
        split=split and split.resolve(),
    ) as (federation, summary):
        school = federation.sites[next(iter(summary.result.sites or tables))]
        if json:
            options.print_json(summary.as_json())
        else:
            serve = shlex.join(["fedtutor", "site", "serve", "--dir", str(school.folder)])
            print_summary(summary, f"To open a teacher's page at any time: {serve}")
        if sys.stdout.isatty() and not json if stay is None else stay:
            with suppress(KeyboardInterrupt):
                demo.stay(federation, school)


@app.command()
@with_experiment
def simulate(
    data: Data,
    json: options.Json = False,
    *,
    experiment: Experiment,
    flags: options.SettingFlags,
    reading: "ReadOptions",
) -> None:
    """Train as a federation would, in one process."""
    keywords = experiment.keywords("simulate", flags, reading)

    from fedtutor import api
    from fedtutor.progress import print_summary

    summary = api.simulate(*data, **keywords)
    if json:
        options.print_json(summary.as_json())
    else:
        files = str(summary.model_path), str(data[0])
        report = shlex.join(["fedtutor", "report", *files, *as_flags(reading)])
        print_summary(summary, f"Next, see who is stuck and why: {report}")
