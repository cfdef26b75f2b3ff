"""What one masked sum of 100,000 values costs, by the number of sites.

    python -m benchmarks.masked_sum [--json] [--released CHECKOUT] [--flower SITES...]

Real gates and a real coordinator in one process, with no network and no training. Times are CPU
seconds. Real sites work side by side, so a sum costs one site's time plus the coordinator's.

From 50 sites on, the sum is also taken with a tenth of the sites lost at each exchange. Every
sum is compared with the plain one to the bit. Flower's SecAgg+ gets the same neighbours and
threshold. CHECKOUT is one of release 0.1.0, installed in its own `.venv`.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks import secagg_plus
from fedtutor_common.aggregation import fixedpoint
from fedtutor_common.aggregation.session import OWN, neighbourhood_size, thresholds
from fedtutor_common.protocol.arrays import flatten, size_of
from fedtutor_common.protocol.messages import Train
from tests.support.gated import MemoryLink, NumberSite, answers, numbers, prepared

SITES = (3, 10, 50, 150, 500)
VALUES = 100_000
REPEATS = 3


class TimedLink(MemoryLink):
    seconds, losing = 0.0, 0.0

    def exchange(self, requests, timeout_seconds):
        requests = dict(requests)  # Packing them is the coordinator's work.
        started = time.process_time()
        lost = np.random.default_rng(0).choice(
            sorted(requests), int(len(requests) * self.losing), replace=False
        )
        self.offline.update(lost.tolist())
        replies = super().exchange(requests, timeout_seconds)
        self.requests.clear()
        self.replies.clear()
        self.seconds += time.process_time() - started
        return replies


def ours(count, folder):
    """The median of a few sums after a run's first, and then one with drop-outs."""
    data = dict.fromkeys((f"site-{number}" for number in range(count)), answers(20))
    link = TimedLink(folder, data, site_type=NumberSite)
    remote, setup, _ = prepared(link, rounds=10)

    def one_sum(number):
        task = Train(round=number, weights=np.zeros(VALUES), validates=False, best_round=0)
        link.seconds, started = 0.0, time.process_time()
        total = remote.add_up(link.online(), setup, task, quorum=count // 2 + 1)
        seconds = time.process_time() - started
        layout = task.layout(setup)
        plain = sum(fixedpoint.encode(numbers(site, size_of(layout))) for site in total.reports)
        assert (flatten(total.arrays, layout) == fixedpoint.decode(plain)).all()
        return {
            "site_seconds": link.seconds / count,
            "coordinator_seconds": seconds - link.seconds,
            "site_bytes": (sum(total.bytes_down.values()) + sum(total.bytes_up.values())) // count,
            "members": len(total.reports),
        }

    _, *sums = [one_sum(number + 1) for number in range(REPEATS + 1)]
    found = {key: statistics.median(each[key] for each in sums) for key in sums[0]}
    found["neighbours"] = neighbourhood_size(count) - 1
    if count >= 50:
        link.losing = 0.1
        found["with_drop_outs"] = one_sum(REPEATS + 2)
    return found


def released(checkout, count):
    code = f"from benchmarks.masked_sum import timed; print(*timed({count}, masked=True)[1:])"
    command = [checkout.resolve() / ".venv/bin/python", "-B", "-c", code]
    site, coordinator = map(float, subprocess.check_output(command, cwd=checkout).split())
    return {"site_seconds": site, "coordinator_seconds": coordinator}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--released", type=Path, metavar="CHECKOUT")
    parser.add_argument("--flower", type=int, nargs="*", default=[50, 150], metavar="SITES")
    given = parser.parse_args()
    results = {}
    for count in SITES:
        with tempfile.TemporaryDirectory() as folder:
            results[count] = found = ours(count, Path(folder))
        if count in given.flower:
            found["flower"] = secagg_plus.timed(
                count, VALUES, shares=neighbourhood_size(count), threshold=thresholds(count, 2)[OWN]
            )
        if given.released and count == 50:
            found["released"] = released(given.released, count)
    if given.json:
        print(json.dumps(results, indent=2))
        return
    print("sites  sum              a site  coordinator")
    for count, found in results.items():
        others = {name: row for name, row in found.items() if isinstance(row, dict)}
        for name, row in ({"fedtutor": found} | others).items():
            print(
                f"{count:5}  {name:15}{row['site_seconds']:8.3f}{row['coordinator_seconds']:13.3f}"
            )


if __name__ == "__main__":
    main()
