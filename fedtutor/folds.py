"""Cross-validation by student: each is tested once, and the folds' predictions are pooled."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple

import numpy as np

from fedtutor_client.data.table import Attempts
from fedtutor_client.figures import Figures
from fedtutor_client.split import Split
from fedtutor_client.training import Predictions
from fedtutor_common.errors import InputError
from fedtutor_common.messages import SiteReport
from fedtutor_common.metrics import constant_guess, measure, tally
from fedtutor_server.history import Result


def splits(split: Split, folds: int | None) -> list[Split]:
    if folds is None:
        return [split]
    if split.fixed is not None:
        raise InputError("--split fixes each student's role, so it cannot go with --folds.")
    if folds < 2:
        raise InputError("Cross-validation needs at least 2 folds.")
    return [Split(fold=fold, folds=folds) for fold in range(folds)]


def joined(parts: Sequence[Predictions]) -> Predictions:
    return Predictions(*map(np.concatenate, zip(*map(astuple, parts), strict=True)))


def pooled_result(
    first: Result, data: Mapping[str, Attempts], folds: Sequence[Mapping[str, Predictions]]
) -> Result:
    """The first fold's result, with its figures taken over the test predictions of all folds."""
    reports, tallies, first_tallies = {}, [], []
    for site, attempts in data.items():
        scored, figures = joined([fold[site] for fold in folds]), Figures(attempts.frame)
        is_first = figures.is_first[scored.rows]
        tallies.append(tally(scored.chances, scored.labels))
        first_tallies.append(tally(scored.chances[is_first], scored.labels[is_first]))
        reports[site] = SiteReport(
            quality=figures.breakdown(scored, np.arange(len(is_first))),
            assignments=figures.by_assignment(scored),
        )
    total = np.sum(tallies, 0)
    pooled = {
        "test": measure(total),
        "constant": constant_guess(total),
        "first_attempts": measure(np.sum(first_tallies, 0)),
        "sites": reports,
    }
    return first.model_copy(update=pooled)
