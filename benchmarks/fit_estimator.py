"""Fit the estimator's constants to real answers, and print the table for `parameters.py`.

    python -m benchmarks.fit_estimator DATA [--iterations 60]

Each answer is predicted as in use, from the school's earlier answers. The fit minimises the mean
of the sets' log losses. It reads no answer on which a published figure is scored: of `forget_se`
and of `dbe_kt22`'s 2020 and 2021 cohorts it takes the first 40%, and of ASSISTments the training
and validation students.

`KEPT` are not fitted. They decide how soon a level follows a student who has changed on one skill.
That matters to a teacher, and hardly moves the log loss.
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.optimize import minimize
from sklearn.metrics import log_loss, roc_auc_score

from fedtutor_client.data import read
from fedtutor_client.data.exports.partition import into_sites
from fedtutor_client.data.options import ReadOptions
from fedtutor_client.data.records import encode, site_catalogue
from fedtutor_client.data.split import Role, Split
from fedtutor_client.data.table import Attempts
from fedtutor_client.estimation.evidence import Answers, Evidence, answers_in
from fedtutor_client.estimation.filter import add_evidence, estimate, replay
from fedtutor_client.estimation.parameters import PARAMETERS, Parameters
from fedtutor_common.protocol.catalogue import Catalogue

KEPT = "skill_variance", "skill_drift", "change_drift", "practice_gain"
SCORED_ANSWERS = 12_000
"""Of each set, evenly spread. The others are still learned from."""


@dataclass(frozen=True)
class Case:
    """A school's answers. With `others` in place of a `turn`, each student is new to them."""

    answers: Answers
    others: Evidence
    turn: np.ndarray | None = None

    def predictions(self, parameters: Parameters) -> tuple[np.ndarray, np.ndarray]:
        marks = self.answers.rows["mark"]
        if self.turn is None:
            nobody = Evidence.empty(len(self.others.skills), len(self.others.questions))
            found = estimate(self.answers, self.others, nobody, parameters=parameters)
            return marks, found.predictions["mark"]
        wanted = np.arange(len(marks)) % (len(marks) // SCORED_ANSWERS + 1) == 0
        found = replay(self.answers, self.turn, wanted, self.others, parameters=parameters)
        return marks[wanted], found.predictions["mark"][wanted]


def case(school: Attempts, others: Attempts | None = None, *, in_turn: bool = True) -> Case:
    catalogue = Catalogue.union(site_catalogue(each, "") for each in (school, others) if each)
    evidence = Evidence.empty(catalogue.skill_rows, catalogue.problem_rows)
    if others:
        add_evidence(evidence, answers_in(encode(others, catalogue, "")))
    records = encode(school, catalogue, "")
    return Case(answers_in(records), evidence, records.time_rank if in_turn else None)


def early(attempts: Attempts) -> Attempts:
    return attempts.where(
        (attempts.frame["time"] < attempts.frame["time"].quantile(0.4)).to_numpy()
    )


def held_out(attempts: Attempts, split: Split) -> Case:
    role = split.of_students(attempts.ids("student"))[attempts.frame["student"].cat.codes]
    validation, training = (attempts.where(role == r) for r in (Role.VALIDATION, Role.TRAIN))
    return case(validation, training, in_turn=False)


def by_class(path: Path, column: str) -> dict[str, Attempts]:
    whole = read(path, ReadOptions(columns={"class": column}))
    return {n: whole.where((whole.frame["class"] == n).to_numpy()) for n in whole.ids("class")}


def cases(folder: Path) -> Iterator[tuple[str, Case]]:
    yield "forget_se", case(early(read(folder / "forget_se/answers.csv.gz")))
    cohorts = by_class(folder / "dbe_kt22/answers.csv.gz", "cohort")
    yield "dbe 2019", case(cohorts["2019"])
    yield "dbe 2020", case(early(cohorts["2020"]))
    yield "dbe 2021", case(early(cohorts["2021"]))
    yield "dbe 2022 after 2019", case(cohorts["2022"], cohorts["2019"])
    terms = by_class(folder / "oulad/answers.csv.gz", "term")
    yield "oulad", case(terms["2013B"])
    timss = read(folder / "timss2019/answers.csv.gz")
    yield "timss2019", case(timss.where(timss.frame["student"].cat.codes.to_numpy() < 600))
    _, split = into_sites(
        [path := folder / "assist2009/corrected.csv.gz"], split_file=path.with_name("split.csv")
    )
    yield "assist2009", held_out(read(path), split)
    yield "assist2017", held_out(read(folder / "assist2017/answers.csv.gz"), Split())


def fitted(sets: dict[str, Case], iterations: int) -> Parameters:
    free = [name for name in Parameters._fields if name not in KEPT]

    def scaled(logs: np.ndarray) -> Parameters:
        values = np.exp(logs) * [getattr(PARAMETERS, name) for name in free]
        return PARAMETERS._replace(**dict(zip(free, values.tolist(), strict=True)))

    def loss(logs: np.ndarray) -> float:
        found = (each.predictions(scaled(logs)) for each in sets.values())
        return -100 * sum(np.log(np.abs(1 - marks - chances)).mean() for marks, chances in found)

    bounds = [(-2, -np.log(PARAMETERS.form_kept) if n == "form_kept" else 2) for n in free]
    options = {"maxiter": iterations, "eps": 1e-6, "ftol": 1e-12}
    return scaled(minimize(loss, np.zeros(len(free)), bounds=bounds, options=options).x)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--iterations", type=int, default=60)
    given = parser.parse_args()
    sets = dict(cases(given.data))
    best = fitted(sets, given.iterations)
    print(f"{'':24}{'In use':>18}{'Fitted':>18}")
    for name, value in best._asdict().items():
        print(f"{name:24}{getattr(PARAMETERS, name):18.3g}{value:18.3g}")
    print("\nAUC and log loss")
    for name, each in sets.items():
        found = (each.predictions(parameters) for parameters in (PARAMETERS, best))
        print(f"{name:24}", *(f"{roc_auc_score(*p):10.4f} {log_loss(*p):.4f}" for p in found))


if __name__ == "__main__":
    main()
