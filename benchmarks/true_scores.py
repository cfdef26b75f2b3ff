"""How far the scores that a federation shows are from the exact ones, under the defaults.

    python -m benchmarks.true_scores DATA [--schools 4] [--students 35] [--draws 10]
    python -m benchmarks.true_scores --demos 20

Each draw takes that many schools from DATA, and trains them through real gates. Every validation
and the test are set beside the exact figures of the same predictions. `--demos` trains the demo's
schools with new keys each time, and counts the rounds at which the dashboard would warn.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.bad_models import cut
from fedtutor.simulation.training import train
from fedtutor_client.data import generate
from fedtutor_client.data.exports.reading import read
from fedtutor_client.training.live_site import LiveSite
from fedtutor_common.scoring.metrics import measure
from fedtutor_common.settings.loading import load_settings
from fedtutor_server.aggregation.remote import Remote
from fedtutor_server.monitoring.diagnosis import FALLEN_AUC
from tests.support.gated import MemoryLink


def trained(data):
    """The run, and the exact tally of each sum that had one."""
    exact = {}

    class Watched(LiveSite):
        def contribute(self, setup, task):
            part = super().contribute(setup, task)
            name = task.names(setup)[-1]
            exact[name] = exact.get(name, 0) + part.arrays.get("tally", 0)
            return part

    with tempfile.TemporaryDirectory() as folder:
        link = MemoryLink(Path(folder), data, site_type=Watched, strict=True)
        return train(Remote(link), load_settings()), exact


def distances(data):
    run, exact = trained(data)
    shown = {f"validate-{each.round}": each.metrics for each in run.validations}
    if len(shown) <= run.result.rounds or not run.result.test:
        return "too few held-out students"
    off = [
        [abs(getattr(metrics, f) - getattr(measure(exact[name]), f)) for f in ("auc", "accuracy")]
        for name, metrics in (shown | {"finish": run.result.test}).items()
    ]
    worst, test = np.max(off, 0), run.result.test.in_words("auc")
    return f"off by at most {worst[0]:.4f} in AUC and {worst[1]:.4f} in accuracy; test AUC {test}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?")
    for name, default in ("schools", 4), ("students", 35), ("draws", 10), ("demos", 0):
        parser.add_argument(f"--{name}", type=int, default=default)
    given = parser.parse_args()
    for draw in range(given.draws if given.data else 0):
        schools = cut(read(given.data), [given.students] * given.schools, draw)
        print(f"Draw {draw}:", distances({f"s{n}": each for n, each in enumerate(schools)}))
    for demo in range(given.demos):
        aucs = [each.metrics.auc for each in trained(generate.schools(3).sites)[0].validations[1:]]
        falls = np.maximum.accumulate(aucs) - aucs
        print(f"Demo {demo}: {(falls > FALLEN_AUC).sum()} warnings, largest fall {falls.max():.4f}")


if __name__ == "__main__":
    main()
