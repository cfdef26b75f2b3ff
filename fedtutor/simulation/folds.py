"""Cross-validation by student: each is tested once, and the folds' predictions are pooled."""

from collections.abc import Mapping, Sequence

from fedtutor.simulation.in_process import totals_on_test_data
from fedtutor_client.data.split import Split
from fedtutor_client.data.table import Attempts
from fedtutor_client.scoring.predictions import Predictions, concatenated
from fedtutor_common.errors import InputError
from fedtutor_common.scoring.metrics import constant_guess, measure
from fedtutor_server.training.results import RunResult


def splits(split: Split, folds: int | None) -> list[Split]:
    if folds is None:
        return [split]
    if split.fixed is not None:
        raise InputError("--split fixes each student's role, so it cannot go with --folds.")
    if folds < 2:
        raise InputError("Cross-validation needs at least 2 folds.")
    return [Split(fold=fold, folds=folds) for fold in range(folds)]


def pooled_result(
    first: RunResult, data: Mapping[str, Attempts], folds: Sequence[Mapping[str, Predictions]]
) -> RunResult:
    """The first fold's result, with its figures taken over the test predictions of all folds."""
    total = totals_on_test_data(
        data, {site: concatenated([fold[site] for fold in folds]) for site in data}
    )
    pooled = {
        "test": measure(total.arrays["tally"]),
        "constant": constant_guess(total.arrays["tally"]),
        "first_attempts": measure(total.arrays["first_attempts"]),
        "sites": {
            site: report.model_copy(update={"personalised": None})  # It may differ between folds.
            for site, report in total.reports.items()
        },
    }
    return first.model_copy(update=pooled)
