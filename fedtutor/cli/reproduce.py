"""`fedtutor reproduce`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from fedtutor.cli import options
from fedtutor.cli.reading import with_read_options

if TYPE_CHECKING:
    from fedtutor.studies.reporting import Report
    from fedtutor_client.data.options import ReadOptions

app = typer.Typer(help="Rerun a paper's study, and write a report.", no_args_is_help=True)


@app.command()
@with_read_options
def recommender(
    data: Annotated[Path, typer.Argument(help="ASSISTments 2009, or any export with skills.")],
    rounds: Annotated[int, typer.Option(min=1, max=10_000, help="Of boosting and training.")] = 100,
    seed: Annotated[int, typer.Option(min=0, max=2**32 - 1, help="For splits and weights.")] = 42,
    out: options.Out = None,
    json: options.Json = False,
    *,
    reading: "ReadOptions",
) -> None:
    """The recommender paper: a network with each student as a client, beside pooled XGBoost."""
    from fedtutor.reporting.summary import GENERATED
    from fedtutor.studies.recommender.protocol import Cohort
    from fedtutor.studies.recommender.report import as_json, report
    from fedtutor.studies.recommender.study import RUNS, Study
    from fedtutor.studies.reporting import counting
    from fedtutor_client.data.exports.reading import read

    attempts = read(data, reading, merge_repeats=False)
    study = Study(Cohort.of(attempts), rounds, seed, GENERATED * attempts.generated)
    folder = out or options.new_folder("recommender")
    folder.mkdir(parents=True, exist_ok=True)  # Fail now, not after training.
    with counting(RUNS) as done:
        study.run(done)
    _hand_over(report(study), folder, as_json(study) if json else None)


@app.command()
@with_read_options
def code_tracing(
    data: Annotated[list[Path], typer.Argument(help="One export a cohort, or one to cut up.")],
    preset: Annotated[
        Literal["quick", "small", "paper"], typer.Option(help="The grid, rounds and seeds.")
    ] = "small",
    seeds: Annotated[
        int | None, typer.Option(min=1, help="Runs of each chosen setting, if not the preset's.")
    ] = None,
    model: Annotated[
        list[str] | None, typer.Option(help="Only this model, not all five. May be repeated.")
    ] = None,
    parser: options.Parser = None,
    sites: options.Sites = None,
    site_column: options.SiteColumn = None,
    out: options.Out = None,
    json: options.Json = False,
    *,
    reading: "ReadOptions",
) -> None:
    """The code-tracing paper: each model of programs alone, with FedAvg and with FedALA.

    Run the same command again to carry on with a study that was stopped.
    """
    from fedtutor.studies.code_tracing.plan import MODELS, PRESETS
    from fedtutor.studies.code_tracing.report import StudyResults
    from fedtutor.studies.code_tracing.study import Study
    from fedtutor.studies.reporting import counting
    from fedtutor_client.data.exports.partition import into_sites

    cohorts, _ = into_sites(data, sites=sites, site_column=site_column, options=reading)
    plan = replace(PRESETS[preset], seeds=seeds or PRESETS[preset].seeds)
    study = Study(cohorts, plan, list(dict.fromkeys(model or MODELS)), parser)
    folder = out or Path("fedtutor-runs", f"code-tracing-{preset}-{study.data_digest[:8]}")
    folder.mkdir(parents=True, exist_ok=True)
    with counting(study.size) as done:
        findings = StudyResults(study, list(study.searches(folder / "runs", done)))
    _hand_over(findings.report(), folder, findings.as_json() if json else None)


def _hand_over(report: "Report", folder: Path, json: dict[str, Any] | None) -> None:
    page = report.save(folder).resolve()
    if json:
        options.print_json(json | {"report_path": str(page)})
    else:
        report.print_headline()
        print(f"\nReport: {page}")
