"""`fedtutor compare`, and `fedtutor site compare`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedtutor.cli import options
from fedtutor.cli.reading import with_read_options

if TYPE_CHECKING:
    from fedtutor.comparison import Comparison
    from fedtutor_client.data import ReadOptions

app = typer.Typer()


@app.command()
@with_read_options
@options.with_settings
def compare(
    data: Annotated[list[Path], typer.Argument(help="One export for each site, or one to cut up.")],
    curriculum: options.Curriculum = None,
    sites: options.Sites = None,
    site_column: options.SiteColumn = None,
    split: options.Split = None,
    folds: options.Folds = None,
    out: options.Out = None,
    json: options.Json = False,
    *,
    flags: options.SettingFlags,
    reading: "ReadOptions",
) -> None:
    """Train each site alone, federated and pooled, and show them side by side."""
    settings = flags.load()  # A misspelt setting need not wait for torch.

    from fedtutor import api

    compared = api.compare(
        *data,
        sites=sites,
        site_column=site_column,
        split=split,
        folds=folds,
        read=reading.model_dump(),
        curriculum=curriculum,
        out=out or options.new_folder("compare"),
        progress=True,
        **settings.model_dump(),
    )
    _show(compared, json)


def compare_at_school(
    folder: options.SiteFolder = options.SITE_FOLDER,
    out: options.Out = None,
    json: options.Json = False,
) -> None:
    """Compare the federation's model with one trained here alone. Nothing is sent."""
    from fedtutor import comparison
    from fedtutor_client.home import SiteHome

    _show(comparison.compare_at_school(SiteHome(folder), out=out or folder / "comparison"), json)


def _show(compared: "Comparison", json: bool) -> None:
    if json:
        options.print_json(compared.as_json())
    else:
        compared.print()
