"""What syncing more often gains, in the replay of `simulate --after 40%`.

python -m benchmarks.sync_frequency DATA [--sites 8] [--hours 24 6 2]
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from fedtutor.simulation.midterm import Cutoff
from fedtutor.simulation.trial import SimulatedTrial
from fedtutor_client.data.exports.partition import into_sites
from fedtutor_common.settings.loading import load_settings

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sites", type=int, default=8)
    parser.add_argument("--hours", type=float, nargs="+", default=[24, 6, 2])
    given = parser.parse_args()
    data, split = into_sites([given.data], sites=given.sites)
    for hours in given.hours:
        cut = replace(Cutoff.at("40%", data), sync_seconds=3600 * hours)
        made = SimulatedTrial.run(data, split, load_settings(), cut=cut).predictions().values()
        labels, chances = (
            np.concatenate([vars(m)[n] for m in made]) for n in ("labels", "chances")
        )
        print(f"Every {hours:g} hours: AUC {roc_auc_score(labels, chances):.4f}", flush=True)
