"""Whether the summed figures of fairness can be believed, on real answers.

    python -m benchmarks.fairness DATA GROUP_COLUMN [--sites N] [--rounds N]

A real runner and gates train under the default policy, with masks and noise, in one process. The
coordinator's figures are set beside fairlearn's on the pooled predictions. The same predictions
then get shuffled groups, with and without a bias planted in one group, each time under fresh noise.
"""

import argparse
import logging
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from fairlearn.metrics import MetricFrame, false_negative_rate
from scipy.special import expit, logit
from sklearn.metrics import roc_auc_score

from fedtutor_client.data.exports.partition import into_sites
from fedtutor_client.data.options import ReadOptions
from fedtutor_client.data.split import Role
from fedtutor_client.folder import export_files
from fedtutor_client.scoring.groups import did_badly, early_answers, groups_in
from fedtutor_client.tutoring.classes.listed_students import students_listed_for_attention
from fedtutor_common.documents.fairness_words import fairness_findings
from fedtutor_common.scoring.fairness import GROUP_NOISE, MEASURES, group_figures, group_row
from fedtutor_server.jobs import runner
from tests.support.coordinated import Coordinator, FolderLink

SHUFFLES = 400


def pooled(hub, run):
    """A row for each test answer, and one for each student."""
    answers, students = [], []
    for name, site in hub.link.sites.items():
        attempts, made = site.data_of(run.id)[0], site.trainer.predict(Role.TEST)
        frame, ids, early = attempts.frame, attempts.ids("student"), early_answers(attempts)
        listed = students_listed_for_attention(site.store.model, attempts.where(early))
        student = frame["student"].cat.codes.to_numpy(int)[made.rows] + sum(map(len, students))
        answers.append(
            pd.DataFrame({"student": student, "chance": made.chances, "correct": made.labels})
        )
        columns = {
            "site": name,
            "group": frame.groupby("student")["group"].first()[ids].astype(str).to_numpy(),
            "badly": did_badly(attempts, ~early),
            "listed": [each in listed for each in ids],
        }
        students.append(pd.DataFrame(columns))
    return pd.concat(answers, ignore_index=True), pd.concat(students, ignore_index=True)


def by_fairlearn(answers, students):
    exact = MetricFrame(
        metrics={"auc": roc_auc_score, "overestimate": lambda y, p: np.mean(p - y)},
        y_true=answers["correct"],
        y_pred=answers["chance"],
        sensitive_features=students["group"].to_numpy()[answers["student"]],
    ).by_group
    exact["missed"] = MetricFrame(
        metrics=false_negative_rate,
        y_true=students["badly"],
        y_pred=students["listed"],
        sensitive_features=students["group"],
    ).by_group
    return exact


def alarms(answers, students, noise, *, shift=0.0, scatter=0.0, unlisted=0.0):
    """The share of shuffles with a finding. The bias goes to the smallest group."""
    rng, found = np.random.default_rng(0), 0
    names = students["group"].value_counts().index.tolist()
    rows = students["group"].map(names.index).to_numpy()
    student, chance, correct = (answers[column].to_numpy() for column in answers)
    badly, listed = students["badly"].to_numpy(), students["listed"].to_numpy()
    for _ in range(SHUFFLES):
        group, batch = rng.permutation(rows), rng.integers(2**60, size=len(rows))[student]
        wronged = group == len(names) - 1
        bias = wronged[student] * rng.normal(shift, scatter, len(student))
        scored = student, batch, expit(logit(chance) + bias), correct
        shown = listed & ~(wronged & (rng.random(len(rows)) < unlisted))
        table = [
            group_row(*(a[group[student] == row] for a in scored), shown[badly & (group == row)])
            for row in range(len(names))
        ]
        figures = group_figures(names, rng.normal(table, noise), noise)
        found += any(each.differs for each in figures)
    return found / SHUFFLES


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("column")
    parser.add_argument("--sites", type=int, default=4)
    parser.add_argument("--rounds", type=int, default=6)
    given = parser.parse_args()
    logging.disable(logging.WARNING)
    runner.WAIT_FOR_ABSENT_SECONDS = export_files.QUIET_SECONDS = 0
    options = ReadOptions(columns={"group": given.column})
    data, _ = into_sites([given.data], sites=given.sites, options=options)
    with tempfile.TemporaryDirectory() as scratch:
        hub = Coordinator(FolderLink(Path(scratch), data, strict=True), exact=False)
        run = hub.train(rounds=given.rounds, groups=groups_in(data.values()))
        answers, students = pooled(hub, run)

    exact = by_fairlearn(answers, students)
    for group in run.result.groups:
        for measure in MEASURES:
            figure, truth = getattr(group, measure), exact[measure][group.name]
            summed = "too few to tell"
            if figure:
                summed = (
                    f"{figure.value:.4f} ({figure.low:.3f} to {figure.high:.3f}), "
                    f"off by {abs(figure.value - truth):.4f}, stated noise {figure.noise:.4f}"
                )
            print(f"{group.name:8}{measure:14}fairlearn {truth:7.4f}; summed {summed}")
    print(*fairness_findings(run.result.groups), sep="\n")

    noise = GROUP_NOISE * (given.sites / max(given.sites - 2, 1)) ** 0.5
    for name, bias in {
        "no bias, no noise": {"noise": 0},
        "no bias": {},
        "log-odds 0.5 too low": {"shift": -0.5},
        "log-odds scattered by 1.5": {"scatter": 1.5},
        "half taken off the list": {"unlisted": 0.5},
    }.items():
        share = alarms(answers, students, **{"noise": noise} | bias)
        print(f"Shuffled groups, {name}: a finding in {share:.1%} of {SHUFFLES}")


if __name__ == "__main__":
    main()
