"""How soon `simplekt` and `tutor` reach the score of pyKT's AKT, all on pooled data.

    python -m benchmarks.beside_pykt DATA/assist2009/corrected.csv.gz DATA/assist2009/split.csv

It takes 5 to 10 minutes, nearly all of them AKT's; a third argument limits AKT's epochs. All run on
one thread, and the clocks are of CPU time and include validation. Only ours include preparing the
data. AKT is scored as pyKT does it, in windows of 200 answers without the first of each.
"""

import sys
import time
from copy import deepcopy

import numpy as np
import torch

from benchmarks.pykt import model_file
from fedtutor.comparison.arms import pool, unfederated
from fedtutor.simulation.training import in_process, train
from fedtutor_client.data.exports.partition import into_sites
from fedtutor_client.data.records import encode, site_catalogue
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
    """(seconds, validation AUC) after each epoch, while it improves, and the test AUC."""
    catalogue = site_catalogue(attempts, "pooled")
    records = encode(attempts, catalogue, "pooled")
    roles = split.of_students(records.students)
    training, validation, test = (windows(records, roles, role) for role in Role)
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

    @torch.no_grad()
    def auc_on(held_out):
        parts = [run(batch) for batch in held_out.split(BATCH)]
        return measure(sum(tally(part[0].numpy(), part[1].numpy()) for part in parts)).auc

    curve, weights, started = [], [], time.process_time()
    while len(curve) < most_epochs:
        model.train()
        for batch in training[torch.randperm(len(training))].split(BATCH):
            chances, labels, penalty = run(batch)
            optimizer.zero_grad()
            (torch.nn.functional.binary_cross_entropy(chances, labels) + penalty).backward()
            optimizer.step()
        model.eval()
        auc = auc_on(validation)
        weights.append(deepcopy(model.state_dict()))
        curve.append((time.process_time() - started, auc))
        print(f"AKT epoch {len(curve)}: AUC {auc:.4f} at {curve[-1][0]:.0f} s", flush=True)
        if len(curve) - 1 - np.argmax([auc for _, auc in curve]) >= PATIENCE:
            break
    model.load_state_dict(weights[np.argmax([auc for _, auc in curve])])
    return curve, auc_on(test)


def our_curve(model, attempts, split):
    """With the test AUC. A round is validated in the next, so each time has one round too many."""
    curve, started = [], time.process_time()

    def watch(step):
        curve.append((time.process_time() - started, step.validation.metrics.auc))

    backend, settings = in_process({"pooled": attempts}, split), load_settings(model=model)
    return curve, train(backend, unfederated(settings), watch=watch, keep_rare=True).result.test.auc


def main(data, split_file, most_epochs=100):
    torch.set_num_threads(1)
    attempts, split = pool(*into_sites([data], split_file=split_file), Catalogue())
    curves = {model: our_curve(model, attempts, split) for model in ("simplekt", "tutor")}
    curves["AKT"] = akt_curve(attempts, split, int(most_epochs))
    needed, target = max(curves["AKT"][0], key=lambda point: point[1])
    for name, (curve, test) in curves.items():
        seconds, best = max(curve, key=lambda point: point[1])
        passed = next((seconds for seconds, auc in curve if auc >= target), None)
        reached = (
            f"after {passed:.1f} s, {needed / passed:.1f} times as fast" if passed else "never"
        )
        print(f"{name}: test AUC {test:.4f}, best validation AUC {best:.4f} after {seconds:.1f} s")
        print(f"  It reaches AKT's best {reached}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
