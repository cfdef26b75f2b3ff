"""How soon `tutor` passes the best validation AUC of pyKT's AKT, both on pooled data.

    python -m benchmarks.tutor_vs_akt DATA/assist2009/corrected.csv.gz DATA/assist2009/split.csv

It takes 5 to 10 minutes, nearly all of them AKT's; a third argument limits AKT's epochs. Both sides
run on one thread, and both clocks include validation. Only tutor's includes preparing the data.
AKT is scored as pyKT does it, in windows of 200 answers without the first of each.
"""

import sys
import time

import numpy as np
import torch

from benchmarks.pykt import model_file
from fedtutor.comparison.arms import pool, unfederated
from fedtutor.simulation.training import in_process, train
from fedtutor_client.data.exports.partition import into_sites
from fedtutor_client.data.records import declare, encode
from fedtutor_client.data.split import Role
from fedtutor_common.protocol.catalogue import Catalogue
from fedtutor_common.scoring.metrics import measure, tally
from fedtutor_common.settings.loading import load_settings

WINDOW = 200
BATCH = 32
PATIENCE = 2


def windows(records, roles, role):
    """[windows, 4, WINDOW] skill set, outcome, problem, and whether the step is scored."""
    questions, rows = records.questions, []
    columns = np.stack([questions.skill_set, records.correct, questions.problem])
    for student in np.flatnonzero(roles == role):
        for start in range(records.starts[student], records.starts[student + 1] - 1, WINDOW):
            end = min(start + WINDOW, records.starts[student + 1])
            window = np.zeros((4, WINDOW), np.int64)
            window[:3, : end - start], window[3, 1 : end - start] = columns[:, start:end], 1
            rows.append(window)
    return torch.tensor(np.array(rows))


def akt_curve(attempts, split, most_epochs):
    """(seconds, validation AUC) after each epoch, until it stops improving."""
    catalogue = declare(attempts, "pooled")
    records = encode(attempts, catalogue, "pooled")
    roles = split.of_students(records.students)
    training, validation = (windows(records, roles, r) for r in (Role.TRAIN, Role.VALIDATION))
    torch.manual_seed(0)
    model = model_file("akt").AKT(
        *(len(records.questions.skill_sets), catalogue.problem_rows),
        *(64, 1, 0.1),  # Width, blocks, dropout.
        d_ff=128,
        num_attn_heads=4,
    )
    optimizer = torch.optim.Adam(model.parameters(), lr=0.001)

    def run(batch):
        skills, outcomes, problems, scored = batch.unbind(1)
        chances, penalty = model(skills, outcomes, problems)
        return chances[scored > 0], outcomes[scored > 0].float(), penalty

    curve, started = [], time.perf_counter()
    while len(curve) < most_epochs:
        model.train()
        for batch in training[torch.randperm(len(training))].split(BATCH):
            chances, labels, penalty = run(batch)
            optimizer.zero_grad()
            (torch.nn.functional.binary_cross_entropy(chances, labels) + penalty).backward()
            optimizer.step()
        model.eval()
        with torch.no_grad():
            parts = [run(batch) for batch in validation.split(BATCH)]
        auc = measure(sum(tally(part[0].numpy(), part[1].numpy()) for part in parts)).auc
        curve.append((time.perf_counter() - started, auc))
        print(f"AKT epoch {len(curve)}: AUC {auc:.4f} at {curve[-1][0]:.0f} s", flush=True)
        if len(curve) - 1 - np.argmax([auc for _, auc in curve]) >= PATIENCE:
            break
    return curve


def tutor_curve(attempts, split):
    """A round is validated as part of the next, so each time includes one round too many."""
    curve, started = [], time.perf_counter()

    def watch(step):
        curve.append((time.perf_counter() - started, step.validation.metrics.auc))

    backend = in_process({"pooled": attempts}, split)
    train(backend, unfederated(load_settings()), watch=watch, keep_rare=True)
    return curve


def main(data, split_file, most_epochs=100):
    torch.set_num_threads(1)
    attempts, split = pool(*into_sites([data], split_file=split_file), Catalogue())
    ours = tutor_curve(attempts, split)
    needed, best = max(akt_curve(attempts, split, int(most_epochs)), key=lambda point: point[1])
    print(f"AKT: best validation AUC {best:.4f} after {needed:.1f} s")
    print(
        "tutor: best validation AUC {1:.4f} after {0:.1f} s".format(*max(ours, key=lambda p: p[1]))
    )
    passed = next((seconds for seconds, auc in ours if auc > best), None)
    if passed is None:
        raise SystemExit("tutor did not pass AKT")
    print(f"tutor passes AKT after {passed:.1f} s: {passed / needed:.3f} of AKT's time")


if __name__ == "__main__":
    main(*sys.argv[1:])
