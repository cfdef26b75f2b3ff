"""`fedtutor demo`, `simulate` and `evaluate`."""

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
    from fedtutor_client.data.options import ReadOptions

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
    from fedtutor.demo import local, weeks
    from fedtutor.reporting.progress import print_summary
    from fedtutor.simulation.preflight import require_settings_fit_data
    from fedtutor_client.data.exports.partition import into_sites
    from fedtutor_client.data.split import Split
    from fedtutor_common.protocol.catalogue import Catalogue
    from fedtutor_server.jobs.sync_state import SyncState

    settings = flags.load()
    catalogue = Catalogue.from_toml(curriculum) if curriculum else None
    if data:
        tables, roles = into_sites(
            data, sites=sites, site_column=site_column, split_file=split, options=reading
        )
    elif site_column or split:
        raise InputError("--site-column and --split need DATA.")
    else:
        made = local.generated_for(settings, sites or 3)
        tables, roles, catalogue = made.sites, Split(), catalogue or made.curriculum
    require_settings_fit_data(settings, tables, roles)
    in_weeks = not data and local.plays_weeks(settings, len(tables))
    with local.trained_federation(
        out or options.new_folder("demo"),
        tables,
        settings,
        curriculum=catalogue,
        in_weeks=in_weeks,
        split=split and split.resolve(),
    ) as (federation, summary):
        school = federation.sites[next(iter(summary.result.sites or tables))]
        store = federation.store
        if json:
            options.print_json(summary.as_json() | {"gain": SyncState.of(store).gain.as_json()})
        else:
            serve = shlex.join(["fedtutor", "site", "serve", "--dir", str(school.folder)])
            print_summary(summary, f"To open a teacher's page at any time: {serve}")
            if in_weeks:
                weeks.print_gain(store)
        if sys.stdout.isatty() and not json if stay is None else stay:
            with suppress(KeyboardInterrupt):
                local.serve_pages(federation, school)


@app.command()
@with_experiment
def simulate(
    data: Data,
    seeds: Annotated[
        int | None, typer.Option(min=1, help="Repeat the run with this many seeds.")
    ] = None,
    json: options.Json = False,
    *,
    experiment: Experiment,
    flags: options.SettingFlags,
    reading: "ReadOptions",
) -> None:
    """Train as a federation would, in one process."""
    keywords = experiment.keywords("simulate", flags, reading)

    from fedtutor import api
    from fedtutor.reporting.progress import print_summary

    summary = api.simulate(*data, seeds=seeds, **keywords)
    if json:
        options.print_json(summary.as_json())
    else:
        files = str(summary.model_path), str(data[0])
        report = shlex.join(["fedtutor", "report", *files, *as_flags(reading)])
        print_summary(summary, f"Next, see who is stuck and why: {report}")


@app.command()
@with_read_options
def evaluate(
    model: options.ModelPath,
    data: Data,
    all_students: Annotated[
        bool,
        typer.Option("--all-students", help="Score everyone: the model has seen none of them."),
    ] = False,
    after: options.After = None,
    sites: options.Sites = None,
    site_column: options.SiteColumn = None,
    split: options.Split = None,
    json: options.Json = False,
    *,
    reading: "ReadOptions",
) -> None:
    """Score a stored model on students whom it was not trained on."""
    from fedtutor import api
    from fedtutor.reporting.groups import group_lines
    from fedtutor.reporting.progress import print_mid_term, scores_table
    from fedtutor.reporting.terminal import console

    scored = api.evaluate(
        model,
        *data,
        all_students=all_students,
        after=after,
        sites=sites,
        site_column=site_column,
        split=split,
        read=reading.model_dump(),
    )
    if json:
        options.print_json(scored.as_json())
        return
    out = console()
    out.print(f"{scored.model} on {scored.students:,} students. {scored.note}".strip())
    out.print(scores_table({"The model": scored.test, "Constant guess": scored.constant}))
    if scored.mid_term:
        print_mid_term(scored.mid_term, scored.test)
    if scored.caution:
        out.print(scored.caution)
    for line in group_lines(scored.groups):
        out.print(line, markup=False)
    if scored.left_out:
        out.print(
            f"{scored.left_out:,} students were left out, as the model may have been trained on "
            "them. If it was not, add --all-students."
        )
