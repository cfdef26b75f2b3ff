"""What the study runs: its models, its grids and its split."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product

import numpy as np

from fedtutor_client.data.split import Role, Split, stable_hash
from fedtutor_client.data.table import Attempts

MODELS = {
    "dkt": "DKT",
    "tfidf-dkt": "TF-IDF",
    "code-dkt": "Code-DKT",
    "sann-dkt": "SANN-DKT",
    "srcml-dkt": "srcML-DKT",
}
REGIMES = {"alone": "Alone", "fedavg": "FedAvg", "fedala": "FedALA"}
STRATUM = 10
"""Of this many students with neighbouring success rates, one validates and one tests."""

Grid = Mapping[str, tuple[float, ...]]
Choice = dict[str, float]


@dataclass(frozen=True)
class Plan:
    rounds: int
    seeds: int
    training: Grid
    """Searched for each model alone, and again with FedAvg."""
    fedala: Grid
    """Searched on top of FedAvg's choice."""
    tests_claims: bool = True
    """False where the training is too short, and the seeds too few, to judge the paper by."""


PRESETS = {
    "quick": Plan(
        rounds=3,
        seeds=1,
        training={"learning_rate": (0.005,), "batch_students": (8,), "local_epochs": (1,)},
        fedala={"personal_layers": (1,), "fedala_share": (0.1,), "fedala_rate": (100,)},
        tests_claims=False,
    ),
    "small": Plan(
        rounds=10,
        seeds=3,
        training={"learning_rate": (0.001, 0.005), "batch_students": (8,), "local_epochs": (2,)},
        # At its authors' rate of 1, FedALA hardly moves from FedAvg.
        fedala={"personal_layers": (1, 2), "fedala_share": (0.2,), "fedala_rate": (1, 100)},
    ),
    # The paper's 20 or 40 local "steps" are read as epochs, as FedALA's own code has it.
    "paper": Plan(
        rounds=10,
        seeds=9,
        training={
            "learning_rate": (0.001, 0.005),
            "batch_students": (128, 256),
            "local_epochs": (20, 40),
        },
        fedala={
            "personal_layers": (1, 2),
            "fedala_share": tuple(percent / 100 for percent in range(5, 101, 5)),
            "fedala_rate": (1,),
        },
    ),
}


def choices(grid: Grid) -> list[Choice]:
    return [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]


def stratified_split(cohorts: Mapping[str, Attempts], seed: int) -> Split:
    """80:10:10 by student, with each cohort's spread of success rates in each part.

    Every seed has the same validation students, so that no seed's test students help to choose a
    setting. Nine seeds in a row test different students. A student who is in several cohorts has
    one role.
    """
    special = {0: Role.VALIDATION, 1 + seed % (STRATUM - 1): Role.TEST}
    roles: dict[str, Role] = {}
    for _, attempts in sorted(cohorts.items()):
        rates = attempts.frame.groupby("student")["correct"].mean()
        new = [(rate, stable_hash(str(s)), str(s)) for s, rate in rates.items() if s not in roles]
        ranked, rng = [student for *_, student in sorted(new)], np.random.default_rng(0)
        for start in range(0, len(ranked), STRATUM):
            slots = zip(ranked[start : start + STRATUM], rng.permutation(STRATUM), strict=False)
            roles |= {student: special.get(int(slot), Role.TRAIN) for student, slot in slots}
    return Split(fixed=roles)
