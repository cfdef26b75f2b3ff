"""A whole run of many schools through a real coordinator, beside the same run simulated.

    python -m benchmarks.many_schools EXPORT [--site-column school] [--rounds N] [--json]
    python -m benchmarks.many_schools --generated 500

Every school has its own folder, key, agent and gRPC connection. The agents are threads in a few
processes, and those of one process take turns to work, as they share torch's random numbers. So a
round here takes the sum of the schools' work, where a real one takes the slowest school's. CPU
seconds say what each side costs.

After the run, all schools set one generated quiz. Half of their students take it on each of two
days, with a sync after each.
"""

import argparse
import json
import statistics
import sys
import tempfile
import threading
import time
from dataclasses import replace
from itertools import pairwise, product
from multiprocessing.pool import ThreadPool
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from fedtutor.demo.federation import COORDINATOR, LocalFederation
from fedtutor.reporting.syncs import wait_for_sync
from fedtutor.simulation.trial import SimulatedTrial
from fedtutor_client.connection import agent
from fedtutor_client.data import generate
from fedtutor_client.data.exports.partition import into_sites
from fedtutor_client.data.exports.writing import write
from fedtutor_client.data.split import Split
from fedtutor_client.data.table import typed
from fedtutor_client.folder import SiteHome
from fedtutor_client.privacy.gate import Gate
from fedtutor_common.runtime import children
from fedtutor_common.settings.loading import load_settings
from fedtutor_server.jobs.history import ENDED

PATIENCE_SECONDS = 7200
IDLE_SECONDS = 20
QUIZ = [f"quiz-{number}" for number in range(10)]


def agents():
    """A process of agents. Its arguments are their folders."""
    sys.setswitchinterval(0.1)  # Or hundreds of threads spend their time asking for the GIL.
    turn, handle = threading.Lock(), Gate.handle

    def in_turn(gate, request):
        with turn:
            return handle(gate, request)

    Gate.handle = in_turn
    homes = [SiteHome(Path(folder)) for folder in sys.argv[1:]]
    next(ThreadPool(len(homes)).imap_unordered(agent.start, homes))  # Raises the first error.


class Meter:
    """CPU seconds and the most memory seen, of the coordinator's processes and of the agents'."""

    def __init__(self, federation):
        coordinator = psutil.Process(federation.processes[COORDINATOR].pid)
        others = [p for name, p in federation.processes.items() if name != COORDINATOR]
        self._sides = {
            "coordinator": [coordinator, *coordinator.children()],
            "schools": [psutil.Process(process.pid) for process in others],
        }
        self.coordinator_mebibytes = 0

    def read(self):
        resident = sum(process.memory_info().rss for process in self._sides["coordinator"])
        self.coordinator_mebibytes = max(self.coordinator_mebibytes, resident >> 20)
        return {
            side: sum(sum(process.cpu_times()[:2]) for process in processes)
            for side, processes in self._sides.items()
        }


def sync_costs(federation, sites, meter):
    """Wall and CPU seconds of the syncs after the first and the second day of a quiz."""
    rng, store, costs = np.random.default_rng(0), federation.store, {}
    frames = {name: each.frame.astype({"student": str}) for name, each in sites.items()}
    for day, name_of_day in enumerate(["nothing_new", "new_questions", "known_questions"]):
        for name, attempts in sites.items() if day else ():
            takers = attempts.ids("student")[day - 1 :: 2]
            quiz = pd.DataFrame(product(takers, QUIZ), columns=["student", "problem"])
            quiz = quiz.assign(skills=attempts.skills[0], correct=rng.random(len(quiz)) < 0.65)
            frames[name] = pd.concat([frames[name], quiz], ignore_index=True)
            frame = typed(frames[name].sort_values("student", kind="stable", ignore_index=True))
            write(replace(attempts, frame=frame), federation.sites[name].config.data)
        time.sleep(2)  # A site waits while its export may be being written.
        before = meter.read()
        turn = wait_for_sync(store, store.sync_queue.ask().number, federation.check)
        assert not turn.failed, turn.status
        cpu = {side: seconds - before[side] for side, seconds in meter.read().items()}
        costs |= {
            f"sync_with_{name_of_day}_seconds": turn.ended_at - turn.asked_at,
            f"sync_with_{name_of_day}_coordinator_cpu_seconds": cpu["coordinator"],
            f"sync_with_{name_of_day}_school_cpu_seconds": cpu["schools"] / len(sites),
        }
    return {name: value for name, value in costs.items() if "nothing_new" not in name}


def federated(folder, sites, settings, processes):
    federation = LocalFederation(folder, sites)
    store, homes = federation.store, [home.folder for home in federation.sites.values()]
    try:
        started = time.monotonic()
        federation.start(COORDINATOR)
        for number, name in zip(range(processes), sites, strict=False):
            with (homes[number] / "output.log").open("ab") as log:
                federation.processes[name] = children.spawn(
                    "agents", f"{__spec__.name}:agents", *homes[number::processes], output=log,
                    environment={"PYTHONPATH": str(Path(__file__).parents[1])},
                )  # fmt: skip
        federation.wait_until(
            lambda: all(site.online for site in federation.membership.sites()), PATIENCE_SECONDS
        )
        connecting, meter = time.monotonic() - started, Meter(federation)
        run, readings = store.queue(settings).id, {}

        def ended():
            time.sleep(0.2)
            latest = store.run(run)
            readings.setdefault(latest.round, meter.read())
            return latest.phase in ENDED

        federation.wait_until(ended, PATIENCE_SECONDS)
        before = meter.read()
        time.sleep(IDLE_SECONDS)
        idle = (meter.read()["coordinator"] - before["coordinator"]) / IDLE_SECONDS
        syncs = sync_costs(federation, sites, meter)
    finally:
        federation.close()

    done, rounds = store.run(run), store.rounds(run)
    assert done.phase == "finished", done.status
    first, last = min(readings.keys() - {0}), max(readings)
    cpu = {side: (readings[last][side] - readings[first][side]) / (last - first) for side in before}
    return {
        "schools": len(sites),
        "fewest_in_a_round": min(sum(bool(s.report) for s in r.sites.values()) for r in rounds),
        "rounds": len(rounds),
        "auc": done.result.test.auc,
        "connecting_seconds": connecting,
        "run_seconds": done.ended_at - done.started_at,
        "round_seconds": statistics.median(b.ended_at - a.ended_at for a, b in pairwise(rounds)),
        "coordinator_cpu_seconds_a_round": cpu["coordinator"],
        "school_cpu_seconds_a_round": cpu["schools"] / len(sites),
        "school_bytes_a_round": max(s.bytes_down + s.bytes_up for s in rounds[-1].sites.values()),
        "coordinator_mebibytes": meter.coordinator_mebibytes,
        "idle_coordinator_share_of_a_core": idle,
    } | syncs


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("export", type=Path, nargs="?")
    source.add_argument("--generated", type=int, metavar="SCHOOLS")
    parser.add_argument("--site-column", default="school")
    parser.add_argument("--rounds", type=int, help="At least 3. The default is the model's own.")
    parser.add_argument("--processes", type=int, default=2)
    parser.add_argument("--json", action="store_true")
    given = parser.parse_args()
    if given.export:
        sites, _ = into_sites([given.export], site_column=given.site_column)
    else:
        sites = generate.schools(given.generated, students=20).sites
    settings = load_settings(rounds=given.rounds)
    with tempfile.TemporaryDirectory() as folder:
        found = federated(Path(folder), sites, settings, given.processes)
    print(f"A round took {found['round_seconds']:.1f} s. Now simulating.", file=sys.stderr)
    found["simulated_auc"] = SimulatedTrial.run(sites, Split(), settings).training.result.test.auc
    lines = (f"{name.replace('_', ' ')}: {value:.6g}" for name, value in found.items())
    print(json.dumps(found, indent=2) if given.json else "\n".join(lines))


if __name__ == "__main__":
    main()
