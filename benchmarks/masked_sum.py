"""What masking adds to one sum, by the number of sites.

    python -m benchmarks.masked_sum

Real gates and a real coordinator in one process, with no network and no training. Times are CPU
seconds. Real sites work side by side, so a sum costs one site's time plus the coordinator's.
"""

import tempfile
import time
from pathlib import Path

import numpy as np

from fedtutor_common.protocol.messages import Train
from tests.support.gated import MemoryLink, NumberSite, answers, prepared

SITES = (3, 10, 50)
VALUES = 100_000


class TimedLink(MemoryLink):
    seconds = 0.0

    def exchange(self, requests, timeout_seconds):
        started = time.process_time()
        replies = super().exchange(requests, timeout_seconds)
        self.seconds += time.process_time() - started
        return replies


def timed(count, *, masked):
    """The second sum of a run: its total, one site's seconds and the coordinator's."""
    with tempfile.TemporaryDirectory() as folder:
        data = dict.fromkeys((f"site-{number}" for number in range(count)), answers(20))
        link = TimedLink(Path(folder), data, policy="allow_unmasked = true", site_type=NumberSite)
        remote, setup, _ = prepared(link, secure_aggregation=masked)
        for number in (1, 2):
            task = Train(round=number, weights=np.zeros(VALUES), validates=False, best_round=0)
            link.seconds, started = 0.0, time.process_time()
            total = remote.add_up(link.online(), setup, task, quorum=count).arrays["update"]
        return total, link.seconds / count, time.process_time() - started - link.seconds


def main():
    print("sites  a site  coordinator  both, unmasked  ratio")
    for count in SITES:
        total, site, coordinator = timed(count, masked=True)
        plain, *unmasked = timed(count, masked=False)
        assert (total == plain).all()
        print(
            f"{count:5}{site:8.3f}{coordinator:13.3f}{sum(unmasked):16.3f}"
            f"{(site + coordinator) / sum(unmasked):7.1f}"
        )


if __name__ == "__main__":
    main()
