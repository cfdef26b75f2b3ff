"""`fedtutor simulate` and `fedtutor compare`, for Python."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from fedtutor import simulation
from fedtutor.folds import pooled_result, splits
from fedtutor.preflight import require_fit
from fedtutor.progress import RoundDisplay
from fedtutor.summary import Summary, median_seconds, note_on
from fedtutor_client.data import Attempts, ReadOptions
from fedtutor_client.data.partition import into_sites
from fedtutor_client.split import Split
from fedtutor_common.catalogue import Catalogue
from fedtutor_common.settings import RunSettings, load_settings

if TYPE_CHECKING:
    from fedtutor.comparison import Comparison

File = str | PathLike[str]
Arguments = ParamSpec("Arguments")
Outcome = TypeVar("Outcome")


@dataclass(frozen=True)
class _Job:
    data: Mapping[str, Attempts]
    settings: RunSettings
    split: Split
    folds: int | None
    curriculum: Catalogue | None
    out: Path | None
    progress: bool


def _read_job(
    *data: File,
    sites: int | None = None,
    site_column: str | None = None,
    split: File | None = None,
    folds: int | None = None,
    read: Mapping[str, Any] | None = None,
    curriculum: File | None = None,
    config: File | None = None,
    out: File | None = None,
    progress: bool = False,
    **settings: Any,
) -> _Job:
    checked = load_settings(Path(config) if config else None, **settings)
    catalogue = Catalogue.from_toml(Path(curriculum)) if curriculum else None
    tables, roles = into_sites(
        [Path(path) for path in data],
        sites=sites,
        site_column=site_column,
        split_file=Path(split) if split else None,
        options=ReadOptions.checked(read or {}, "read"),
    )
    require_fit(checked, tables, roles)
    if out:
        Path(out).mkdir(parents=True, exist_ok=True)  # Fail now, not after training.
    return _Job(tables, checked, roles, folds, catalogue, Path(out) if out else None, progress)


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
    """Train in this process, with one site for each of `data` unless told to cut one file up.

    The arguments are the command's options, with those that say how to read an export under
    `read`. Any run setting can be a keyword, and wins over `config`. The model is saved only if
    `out` names a folder. With `folds`, the figures pool all folds, and the model is the first's.
    """
    settings, trainings, predictions = job.settings, [], []
    for number, roles in enumerate(splits(job.split, job.folds), start=1):
        backend = simulation.in_process(job.data, roles)
        title = f"Fold {number} of {job.folds}" if job.folds else settings.model
        with RoundDisplay(title, settings.last_round, quiet=not job.progress) as display:
            trainings.append(
                simulation.train(backend, settings, curriculum=job.curriculum, watch=display.step)
            )
        if job.folds:
            predictions.append(backend.test_predictions())
    first = trainings[0]
    model_path = job.out / "model.safetensors" if job.out else None
    if model_path:
        first.model.save(model_path)
    return Summary(
        settings=settings,
        result=pooled_result(first.result, job.data, predictions) if job.folds else first.result,
        seconds_per_round=median_seconds([r for each in trainings for r in each.rounds]),
        secure_aggregation=False,
        model_path=model_path,
        note=note_on(job.data),
    )


@_with_arguments_of(_read_job)
def compare(job: _Job) -> "Comparison":
    """Train each site alone, federated and pooled. The arguments are those of `simulate`."""
    from fedtutor.comparison import compare_sites

    return compare_sites(**vars(job))
