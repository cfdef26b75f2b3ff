"""`fedtutor simulate`, `compare` and `evaluate`, for Python."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from fedtutor.reporting.progress import RoundDisplay
from fedtutor.reporting.summary import Summary, median_seconds, note_on_data
from fedtutor.simulation.evaluation import Evaluation, evaluate_after, evaluate_stored
from fedtutor.simulation.folds import pooled_result, splits
from fedtutor.simulation.groups import summed_groups
from fedtutor.simulation.midterm import Cutoff, When
from fedtutor.simulation.outputs import prepare_output_folder, save_models, save_predictions
from fedtutor.simulation.preflight import require_settings_allow_dp, require_settings_fit_data
from fedtutor.simulation.trial import SimulatedTrial
from fedtutor_client.data.bank.reading import read_curriculum
from fedtutor_client.data.exports.partition import into_sites
from fedtutor_client.data.options import ReadOptions
from fedtutor_client.data.split import Split
from fedtutor_client.data.table import Attempts
from fedtutor_client.scoring.groups import groups_in
from fedtutor_client.scoring.predictions import concatenated
from fedtutor_common.errors import InputError
from fedtutor_common.protocol.catalogue import Catalogue
from fedtutor_common.settings.loading import load_each_model
from fedtutor_common.settings.models import ModelSpec
from fedtutor_common.settings.plugins import model_name
from fedtutor_common.settings.run import RunSettings

if TYPE_CHECKING:
    from fedtutor.comparison import Comparison

File = str | PathLike[str]
Arguments = ParamSpec("Arguments")
Outcome = TypeVar("Outcome")


@dataclass(frozen=True)
class _Job:
    data: Mapping[str, Attempts]
    models: Sequence[RunSettings]
    split: Split
    folds: int | None
    cut: Cutoff | None
    seeds: int | None
    curriculum: Catalogue | None
    out: Path | None
    progress: bool
    epsilon: float | None

    @property
    def settings(self) -> RunSettings:
        return self.models[0]


def _read_job(
    *data: File,
    sites: int | None = None,
    site_column: str | None = None,
    split: File | None = None,
    folds: int | None = None,
    seeds: int | None = None,
    after: When | None = None,
    sync: bool = True,
    epsilon: float | None = None,
    read: Mapping[str, Any] | None = None,
    curriculum: File | None = None,
    config: File | None = None,
    out: File | None = None,
    force: bool = False,
    progress: bool = False,
    **settings: Any,
) -> _Job:
    if seeds is not None and seeds < 1:
        raise InputError("--seeds is how many runs to make, so it must be 1 or more.")
    if after and folds:
        raise InputError("--after tests on every later answer, so it cannot go with --folds.")
    models = load_each_model(Path(config) if config else None, **settings)
    if epsilon is not None:
        for checked in models:
            require_settings_allow_dp(checked, epsilon)
    catalogue = read_curriculum([Path(curriculum)]) if curriculum else None
    tables, roles = _read_sites(data, sites, site_column, split, read)
    for checked in models:
        require_settings_fit_data(checked, tables, roles)
    if not (sync or after):
        raise InputError("--no-sync goes with --after, since only that replays the nights.")
    cut = Cutoff.at(after, tables, syncs=sync) if after else None
    if out:
        prepare_output_folder(Path(out), force=force)
    return _Job(
        tables,
        models,
        roles,
        folds,
        cut,
        seeds,
        catalogue,
        Path(out) if out else None,
        progress,
        epsilon,
    )


def _read_sites(
    data: Sequence[File],
    sites: int | None,
    site_column: str | None,
    split: File | None,
    read: Mapping[str, Any] | None,
) -> tuple[dict[str, Attempts], Split]:
    return into_sites(
        [Path(path) for path in data],
        sites=sites,
        site_column=site_column,
        split_file=Path(split) if split else None,
        options=ReadOptions.checked(read or {}, "read"),
    )


def _with_arguments_of(
    read: Callable[Arguments, _Job],
) -> Callable[[Callable[[_Job], Outcome]], Callable[Arguments, Outcome]]:
    def decorate(work: Callable[[_Job], Outcome]) -> Callable[Arguments, Outcome]:
        @functools.wraps(read)
        def call(*data: Arguments.args, **options: Arguments.kwargs) -> Outcome:
            return work(read(*data, **options))

        call.__name__ = call.__qualname__ = work.__name__
        call.__doc__ = work.__doc__
        return call

    return decorate


@_with_arguments_of(_read_job)
def simulate(job: _Job) -> Summary:
    """Train as a federation would, in this process.

    Args:
        data: One export for each site, or one export to cut up.
        sites: Cut one export into this many sites, by student.
        site_column: Cut one export into sites by this column.
        split: A CSV of each student's role and site.
        folds: Cross-validate by student. The figures pool all folds; the model is the first's.
        seeds: Repeat the run with this many seeds, counting up from `seed`.
        after: Train on the answers before this date, or this share of them such as "40%", and
            predict each later one as a live school would.
        sync: With `after`, whether the sites sync each night.
        epsilon: Give every site this privacy budget for the run, with shared noise. The figures
            are then of each site's own model.
        read: How to read the exports, such as `{"columns": {"student": "Pupil"}}`.
        curriculum: A TOML file of skills, prerequisites and problems.
        config: A TOML file of settings.
        out: A folder for the model and `predictions.csv`. Without it, nothing is saved.
        force: Replace an earlier simulation's files in `out`.
        progress: Show the rounds on standard error.
        settings: Any setting of a run, which wins over `config`. `model` is a name, your own
            subclass of `Model`, or a `ModelSpec`. `strategy` is a name or a subclass of `Strategy`.

    Example:
        >>> run = simulate("answers.csv", sites=3, model="dkt", rounds=5)  # doctest: +SKIP
        >>> run.result.test.auc  # doctest: +SKIP
    """
    if len(job.models) > 1:
        raise InputError("`simulate` trains one model; use `compare` for several.")
    first = _simulate_once(job)
    if job.seeds is None:
        return first
    tests = {job.settings.seed: first.result.test}
    for seed in range(job.settings.seed + 1, job.settings.seed + job.seeds):
        again = replace(job, models=[job.settings.changed(seed=seed)], out=None)
        tests[seed] = _simulate_once(again).result.test
    return replace(first, seeds=tests)


def _simulate_once(job: _Job) -> Summary:
    settings, trainings, predictions, model_path = job.settings, [], [], None
    groups, models = settings.groups or groups_in(job.data.values()), {}
    for number, roles in enumerate(splits(job.split, job.folds), start=1):
        title = f"Fold {number} of {job.folds}" if job.folds else settings.model
        title += f", seed {settings.seed}" if job.seeds else ""
        with RoundDisplay(title, settings.last_round, quiet=not job.progress) as display:
            trial = SimulatedTrial.run(
                job.data,
                roles,
                settings,
                cut=job.cut,
                curriculum=job.curriculum,
                watch=display.step,
                epsilon=job.epsilon,
            )
        trainings.append(trial.training)
        if job.folds or job.cut or job.out or groups:
            predictions.append(trial.predictions())
        if groups and number == 1:
            models = {site: trial.own_model(site) or trial.training.model for site in job.data}
        if job.out and number == 1:
            model_path = save_models(job.out, trial)
        del trial  # The next fold needs its memory.
    first = trainings[0]
    result = (
        pooled_result(first.result, job.data, predictions) if job.folds or job.cut else first.result
    )
    if job.out or groups:
        scored = {site: concatenated([fold[site] for fold in predictions]) for site in job.data}
        figures = summed_groups(groups, ((job.data[s], scored[s], models[s]) for s in models))
        result = result.model_copy(update={"groups": figures})
    if job.out:
        save_predictions(job.out, job.data, scored)
    return Summary(
        settings=settings,
        result=result,
        seconds_per_round=median_seconds([r for each in trainings for r in each.rounds]),
        secure_aggregation=False,
        model_path=model_path,
        note=note_on_data(job.data),
        epsilon=job.epsilon,
        mid_term=job.cut.report(job.data, predictions[0]) if job.cut else None,
    )


@_with_arguments_of(_read_job)
def compare(job: _Job) -> "Comparison":
    """Train each site alone, federated and pooled, and score all three on the same answers.

    It takes the arguments of `simulate`. `model` may be a list, and each later model is then set
    against the first. Any other setting holds for all of them. With `seeds`, the figures are means.

    Example:
        >>> compare("alder.csv", "birch.csv", rounds=5).print()  # doctest: +SKIP
        >>> compare("answers.csv", sites=3, model=["tutor", "dkt"], seeds=3)  # doctest: +SKIP
    """
    from fedtutor.comparison import compare_sites

    return compare_sites(**vars(job))


def evaluate(
    path: File,
    *data: File,
    all_students: bool = False,
    after: When | None = None,
    sites: int | None = None,
    site_column: str | None = None,
    split: File | None = None,
    read: Mapping[str, Any] | None = None,
    model: ModelSpec | type | None = None,
) -> Evaluation:
    """Score a stored model on the students whom it was not trained on.

    In the folder that `simulate` wrote, the model knows its students, so everyone else is scored,
    each by their own site's model. Anywhere else, the usual tenth of students is held out.

    Args:
        path: A model file.
        data: One or more exports.
        all_students: Score every student, for data that the model has never seen.
        after: Predict every answer from this date or share on, as a live school would. Each export
            is then one school, unless it is cut up.
        sites: As for `simulate`, like `site_column`, `split` and `read`.
        model: Your own class or specification, if the model was trained with one.

    Example:
        >>> evaluate("results/model.safetensors", "answers.csv").test.auc  # doctest: +SKIP
    """
    if model:
        model_name(model)
    tables, roles = _read_sites(data, sites, site_column, split, read)
    if after:
        return evaluate_after(
            Path(path), tables, roles, Cutoff.at(after, tables), all_students=all_students
        )
    return evaluate_stored(Path(path), tables, roles, all_students=all_students)
