"""`fedtutor demo` and `fedtutor simulate`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from fedtutor.cli import options

app = typer.Typer()


@app.command()
def simulate(
    data: Annotated[list[Path], typer.Argument(help="One export for each site, or one to cut up.")],
    model: options.Model = None,
    strategy: options.Strategy = None,
    personalize: options.Personalize = None,
    rounds: options.Rounds = None,
    seed: options.Seed = None,
    parser: options.Parser = None,
    config: options.Config = None,
    curriculum: options.Curriculum = None,
    sites: options.Sites = None,
    site_column: options.SiteColumn = None,
    split: options.Split = None,
    folds: options.Folds = None,
    language: options.Language = None,
    out: options.Out = None,
    json: options.Json = False,
) -> None:
    """Train as a federation would, in one process."""
    from fedtutor import api
    from fedtutor.progress import print_summary

    summary = api.simulate(
        *data,
        sites=sites,
        site_column=site_column,
        split=split,
        folds=folds,
        language=language,
        curriculum=curriculum,
        config=config,
        out=out or options.new_folder("simulate"),
        progress=True,
        model=model,
        strategy=strategy,
        personalize=personalize,
        rounds=rounds,
        seed=seed,
        tracing={"parser": parser},
    )
    if json:
        options.print_json(summary.as_json())
    else:
        report = shlex.join(["fedtutor", "report", str(summary.model_path), str(data[0])])
        print_summary(summary, f"Next, see who is stuck and why: {report}")
