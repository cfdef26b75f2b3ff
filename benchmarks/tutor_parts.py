"""What each part of `tutor` is worth, and whether anything leaks, in a simulated federation.

    python -m benchmarks.tutor_parts DATA/assist2009/corrected.csv.gz \\
        --split DATA/assist2009/split.csv
    python -m benchmarks.tutor_parts DATA/codeworkout/s19-17-problems --sites 2 --folds 5

Each line trains again with one part held at zero, and gives the test AUC. The last two deal
the programs out at random, and replace the outcomes with coin flips.
It takes about five minutes on ASSISTments; --only runs some of the lines.
"""

import argparse
import re
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import torch

from fedtutor.simulation.folds import splits
from fedtutor.simulation.training import in_process, train
from fedtutor_client.data.exports.partition import into_sites
from fedtutor_client.models.tutor.input_builder import TutorInputBuilder
from fedtutor_client.models.tutor.network import Network
from fedtutor_client.scoring.predictions import concatenated
from fedtutor_common.scoring.metrics import measure, tally
from fedtutor_common.settings.loading import load_settings

PARTS = {
    "nothing": "^$",
    "neighbouring problems": r"neighbours|jumps|follows",
    "residuals": r"residual",
    "history on the skill": r"^skill (?!ease|embedding)",
    "history overall": r"^student",
    "transitions": r"^transition",
    "scores": r"^situation|score|compiled",
    "code": r"^phrase|^program",
    "distances between programs": r"^program",
    "embeddings": r"embedding",
    "the whole network": r"",
}
"""The features that each part stands for. Others may carry some of the same knowledge."""


def without(pattern):
    kept = torch.tensor(
        [not re.search(pattern, name) for name in TutorInputBuilder.feature_names()]
    )

    def batch(model, *inputs, whole=Network.batch):
        made = whole(model, *inputs)
        made = replace(made, features=made.features * kept, trust=made.trust * kept.any())
        if re.search(pattern, "far neighbours embedding"):
            made = replace(made, neighbours=torch.zeros_like(made.neighbours))
        if re.search(pattern, "skill embedding"):
            made = replace(made, skill_set=torch.zeros_like(made.skill_set))
        return made

    return patch.object(Network, "batch", batch)


def tested(data, roles, settings):
    made = []
    for split in roles:
        backend = in_process(data, split)
        train(backend, settings)
        made += backend.test_predictions().values()
    scored = concatenated(made)
    return measure(tally(scored.chances, scored.labels))


def flipped(data):
    rng = np.random.default_rng(0)
    return {
        name: replace(site, frame=site.frame.assign(correct=rng.random(len(site.frame)) < 0.5))
        for name, site in data.items()
    }


def shuffled(data):
    """Among the answers that have a program, so that its absence still says what it did."""
    rng = np.random.default_rng(0)

    def dealt(code):
        code = code.copy()
        code[code.notna()] = rng.permutation(code.dropna().to_numpy())
        return code

    return {
        name: replace(site, frame=site.frame.assign(code=dealt(site.frame["code"])))
        for name, site in data.items()
    }


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("data", nargs="+")
    parser.add_argument("--split")
    for flag in "--sites", "--folds", "--rounds":
        parser.add_argument(flag, type=int)
    parser.add_argument("--only", nargs="+", default=[*PARTS, "shuffled code", "coin flips"])
    given = parser.parse_args()
    data, split = into_sites(given.data, sites=given.sites, split_file=given.split)
    roles, settings = splits(split, given.folds), load_settings(rounds=given.rounds, exact=True)
    for name in given.only:
        if name == "coin flips":
            test = tested(flipped(data), roles, settings)
            error = (3 * test.predictions) ** -0.5
            print(f"coin flips: AUC {test.auc:.4f}, where one standard error is {error:.4f}")
        elif name == "shuffled code":
            if all("code" in site.frame for site in data.values()):
                print(f"{name}: AUC {tested(shuffled(data), roles, settings).auc:.4f}")
        else:
            with without(PARTS[name]):
                print(f"without {name}: AUC {tested(data, roles, settings).auc:.4f}", flush=True)


if __name__ == "__main__":
    main()
