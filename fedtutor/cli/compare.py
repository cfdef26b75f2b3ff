"""`fedtutor compare`, and `fedtutor site compare`."""

from typing import TYPE_CHECKING, Annotated

import typer

from fedtutor.cli import options
from fedtutor.cli.experiment import Data, Experiment, with_experiment

if TYPE_CHECKING:
    from fedtutor.comparison import Comparison
    from fedtutor_client.data.options import ReadOptions

app = typer.Typer()


@app.command()
@with_experiment
def compare(
    data: Data,
    model: Annotated[
        list[str] | None,
        typer.Option(help=f"{options.MODEL_HELP} Repeat it to set others against the first."),
    ] = None,
    seeds: Annotated[
        int | None, typer.Option(min=1, help="Train with this many seeds, and give the means.")
    ] = None,
    json: options.Json = False,
    *,
    experiment: Experiment,
    flags: options.SettingFlags,
    reading: "ReadOptions",
) -> None:
    """Train one or more models alone, federated and pooled, and show them side by side."""
    keywords = experiment.keywords("compare", flags, reading, model=model or None)

    from fedtutor import api

    _show(api.compare(*data, seeds=seeds, **keywords), json)


def compare_at_school(
    folder: options.SiteFolder = options.SITE_FOLDER,
    out: options.Out = None,
    json: options.Json = False,
) -> None:
    """Compare the federation's model with one trained here alone. Nothing is sent."""
    from fedtutor import comparison
    from fedtutor_client.folder import COMPARISON_FOLDER, SiteHome

    _show(
        comparison.compare_at_school(SiteHome(folder), out=out or folder / COMPARISON_FOLDER), json
    )


def _show(compared: "Comparison", json: bool) -> None:
    if json:
        options.print_json(compared.as_json())
    else:
        compared.print()
