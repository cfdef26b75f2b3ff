"""What each part of `tutor` is worth, and whether anything leaks, in a simulated federation.

    python -m benchmarks.tutor_parts DATA/assist2009/corrected.csv.gz \\
        --split DATA/assist2009/split.csv
    python -m benchmarks.tutor_parts DATA/codeworkout/s19-17-problems --sites 2 --folds 5

Each line trains again with one part held at zero, and gives the test AUC. The last replaces the
outcomes with coin flips. It takes about five minutes on ASSISTments; --only runs some of the lines.
"""

import argparse
import re
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import torch

from fedtutor.simulation.folds import joined, splits
from fedtutor.simulation.training import in_process, train
from fedtutor_client.data.exports.partition import into_sites
from fedtutor_client.models.tutor import Tutor
from fedtutor_common.protocol.metrics import measure, tally
from fedtutor_common.settings.loading import load_settings

PARTS = {
    "nothing": "^$",
    "problem counts": r"^problem (ease|students|tries)",
    "neighbouring problems": r"^(chapter|page|problem (distance|follows))",
    "history on the skill": r"^skill (?!ease|students|tries)",
    "history overall": r"^student",
    "scores": r"^situation|score|compiled|progress",
    "code": r" (size|edit|fit|misfit|unproven|common)\b",
    "embeddings": r"embedding",
}
"""The features that each part stands for. Others may carry some of the same knowledge."""


def without(pattern):
    def forward(model, batch, whole=Tutor.forward):
        if not hasattr(model, "kept"):
            model.kept = torch.tensor([not re.search(pattern, n) for n in model.feature_names])
        batch = replace(batch, features=batch.features * model.kept)
        if re.search(pattern, "chapter embedding"):
            batch = replace(batch, chapters=torch.zeros_like(batch.chapters))
        if re.search(pattern, "embedding"):
            batch = replace(batch, skills=torch.zeros_like(batch.skills))
        return whole(model, batch)

    return patch.object(Tutor, "forward", forward)


def tested(data, roles, settings):
    made = []
    for split in roles:
        backend = in_process(data, split)
        train(backend, settings)
        made += backend.test_predictions().values()
    scored = joined(made)
    return measure(tally(scored.chances, scored.labels))


def flipped(data):
    rng = np.random.default_rng(0)
    return {
        name: replace(site, frame=site.frame.assign(correct=rng.random(len(site.frame)) < 0.5))
        for name, site in data.items()
    }


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("data", nargs="+")
    parser.add_argument("--split")
    for flag in "--sites", "--folds", "--rounds":
        parser.add_argument(flag, type=int)
    parser.add_argument("--only", nargs="+", default=[*PARTS, "coin flips"])
    given = parser.parse_args()
    data, split = into_sites(given.data, sites=given.sites, split_file=given.split)
    roles, settings = splits(split, given.folds), load_settings(rounds=given.rounds)
    for name in given.only:
        if name == "coin flips":
            test = tested(flipped(data), roles, settings)
            error = (3 * test.predictions) ** -0.5
            print(f"coin flips: AUC {test.auc:.4f}, where one standard error is {error:.4f}")
        else:
            with without(PARTS[name]):
                print(f"without {name}: AUC {tested(data, roles, settings).auc:.4f}", flush=True)


if __name__ == "__main__":
    main()
