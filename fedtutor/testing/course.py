"""A small generated course, on which any model trains in a moment."""

from dataclasses import replace
from functools import cache
from typing import Any

from fedtutor_client.data import generate
from fedtutor_client.data.table import Attempts, typed
from fedtutor_common.protocol.arrays import Array

QUICK: dict[str, Any] = {
    "rounds": 2,
    "patience": 0,
    "local_epochs": 1,
    "batch_size": 128,
    "personalize": "none",
}


@cache
def semesters() -> dict[str, Attempts]:
    """Two sites of 24 students, each with their first 20 attempts."""
    sites = generate.course(2, students=24).sites
    return {name: site.where(places(site) < 20) for name, site in sites.items()}


def places(attempts: Attempts) -> Array:
    """Each attempt's place in its student's history."""
    return attempts.frame.groupby("student").cumcount().to_numpy()


def edited(attempts: Attempts, rows: Array, **cells: Any) -> Attempts:
    """`attempts` with new `cells` in `rows`. Each is a value or a function of the old column."""
    frame = attempts.frame.astype(dict.fromkeys(cells, object))
    for column, value in cells.items():
        frame.loc[rows, column] = value(attempts.frame[column])[rows] if callable(value) else value
    return replace(attempts, frame=typed(frame))


def with_other_results(attempts: Attempts, rows: Array) -> Attempts:
    return edited(
        attempts,
        rows,
        correct=lambda correct: ~correct,
        score=lambda score: 1 - score,
        compiled=lambda compiled: ~compiled,
        code="int f() { while (true) { x = x * 7; } }",
    )
