"""What differential privacy costs in AUC, and what it takes from a membership attack.

    python -m benchmarks.privacy_tradeoff DATA SPLIT [MODEL]

Every site runs the code that its policy would switch on, in one process. The catalogue stands for a
public curriculum. The attacker holds the exported model and a student's answers, and says that the
student was trained on if their mean loss is below a threshold (Yeom et al., 2018). The noise is
shared, and part of it comes from the operating system, so figures differ a little from run to run.
It takes several minutes.
"""

import sys

import numpy as np
from sklearn.metrics import roc_auc_score, roc_curve

from fedtutor.simulation.trial import SimulatedTrial
from fedtutor_client.data.cohort import Cohort
from fedtutor_client.data.exports.partition import into_sites
from fedtutor_client.data.records import encode
from fedtutor_client.data.split import Role
from fedtutor_client.models.building import restore
from fedtutor_client.scoring.predictions import predict
from fedtutor_common.scoring.metrics import measure, tally
from fedtutor_common.settings.loading import load_settings
from fedtutor_common.settings.run import DEFAULT_MODEL

EPSILONS = (None, 1, 3, 8)


def trained(sites, split, settings, epsilon):
    """The exported model, the most that any site spent, and the test AUC of the sites' own."""
    trial = SimulatedTrial.run(sites, split, settings, epsilon=epsilon)
    result = trial.training.result
    spent = max(report.epsilon_spent or np.inf for report in result.sites.values())
    return restore(trial.training.model), spent, result.test.auc


def scored(model, sites, split):
    """By role: the tally, and each student's mean loss. No student is left out of any count."""
    tallies, losses = dict.fromkeys(Role, 0), {role: [] for role in Role}
    for name, attempts in sites.items():
        records = encode(attempts, model.catalogue, name)
        uncounted = (False,) * len(model.blueprint().counts)
        examples = model.examples(Cohort(records, split, uncounted))
        for role in Role:
            found = predict(model, examples, role)
            tallies[role] += tally(found.chances, found.labels)
            loss = -np.log(np.where(found.labels, found.chances, 1 - found.chances).clip(1e-7))
            later = ~np.isin(found.rows, records.starts)  # Only training predicts first answers.
            student = np.unique(records.student[found.rows[later]], return_inverse=True)[1]
            losses[role] += list(np.bincount(student, loss[later]) / np.bincount(student))
    return tallies, losses


def attack(members, others):
    """Its AUC, and its accuracy on equal numbers of each at the best threshold in hindsight."""
    truth, score = np.r_[np.ones(len(members)), np.zeros(len(others))], -np.r_[members, others]
    false_alarms, hits, _ = roc_curve(truth, score)
    return roc_auc_score(truth, score), (1 + (hits - false_alarms).max()) / 2


def main(data, split_file, model_name=DEFAULT_MODEL):
    sites, split = into_sites([data], split_file=split_file)
    print("epsilon  spent  validation AUC  test AUC  attack AUC  attack accuracy  own models")
    for epsilon in EPSILONS:
        model, spent, own = trained(sites, split, load_settings(model=model_name), epsilon)
        tallies, losses = scored(model, sites, split)
        members, others = losses[Role.TRAIN], losses[Role.VALIDATION] + losses[Role.TEST]
        validation, test = (measure(tallies[role]).auc for role in (Role.VALIDATION, Role.TEST))
        auc, accuracy = attack(members, others)
        print(
            f"{epsilon or 'none':>7}{spent:7.2f}{validation:16.4f}{test:10.4f}"
            f"{auc:12.3f}{accuracy:17.3f}{own:12.4f}",
            flush=True,
        )
    error = np.sqrt((1 / len(members) + 1 / len(others)) / 12)
    print(f"{len(members)} members, {len(others)} others: chance is 0.5, give or take {error:.3f}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
