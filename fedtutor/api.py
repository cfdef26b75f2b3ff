"""`fedtutor simulate`, for Python."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from fedtutor import simulation
from fedtutor.folds import pooled_result, splits
from fedtutor.progress import RoundDisplay
from fedtutor.summary import Summary, median_seconds
from fedtutor_client.data import Attempts, ReadOptions
from fedtutor_client.data.partition import into_sites
from fedtutor_client.split import Split
from fedtutor_common.catalogue import Catalogue
from fedtutor_common.settings import RunSettings, load_settings

File = str | PathLike[str]


def simulate(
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
) -> Summary:
    """Train in this process, with one site for each of `data` unless told to cut one file up.

    The arguments are the command's options, with those that say how to read an export under
    `read`. Any run setting can be a keyword, and wins over `config`. The model is saved only if
    `out` names a folder.
    """
    checked = load_settings(_path(config), **settings)
    catalogue = Catalogue.from_toml(Path(curriculum)) if curriculum else None
    tables, roles = into_sites(
        [Path(path) for path in data],
        sites=sites,
        site_column=site_column,
        split_file=_path(split),
        options=ReadOptions.checked(read or {}, "read"),
    )
    return simulate_sites(
        tables, checked, roles, folds=folds, curriculum=catalogue, out=_path(out), progress=progress
    )


def simulate_sites(
    data: Mapping[str, Attempts],
    settings: RunSettings,
    split: Split,
    *,
    folds: int | None = None,
    curriculum: Catalogue | None = None,
    out: Path | None = None,
    progress: bool = False,
) -> Summary:
    """With `folds`, the figures pool all folds, and the model and its rounds are the first's."""
    if out:
        out.mkdir(parents=True, exist_ok=True)  # Fail now, not after training.
    trainings, predictions = [], []
    for number, roles in enumerate(splits(split, folds), start=1):
        backend = simulation.in_process(data, roles)
        title = f"Fold {number} of {folds}" if folds else settings.model
        with RoundDisplay(title, settings.last_round, quiet=not progress) as display:
            trainings.append(
                simulation.train(backend, settings, curriculum=curriculum, watch=display.step)
            )
        if folds:
            predictions.append(backend.test_predictions())
    first = trainings[0]
    model_path = out / "model.safetensors" if out else None
    if model_path:
        first.model.save(model_path)
    return Summary(
        settings=settings,
        result=pooled_result(first.result, data, predictions) if folds else first.result,
        seconds_per_round=median_seconds([r for each in trainings for r in each.rounds]),
        secure_aggregation=False,
        model_path=model_path,
    )


def _path(file: File | None) -> Path | None:
    return None if file is None else Path(file)
