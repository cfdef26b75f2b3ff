"""What does a round cost when the model costs nothing: fedtutor beside stock Flower?

    python -m benchmarks.round_overhead STOCK_FOLDER [--stock-rounds 4]

Both sides are three sites that train and evaluate on loopback, with TLS and node keys. The folder
holds the stock deployment's `bench.py`, which takes a number of rounds and prints their median.
Each side leaves out its first round. A round of ours is timed from one checkpoint to the next.
"""

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
from itertools import pairwise
from pathlib import Path

import psutil

from fedtutor.demo.federation import LocalFederation
from fedtutor_client.data import generate
from fedtutor_common.protocol.transport import FLOWER_ENVIRONMENT
from fedtutor_common.settings.loading import load_settings
from fedtutor_server.jobs.history import ENDED

ROUNDS = 40
STUDENTS = 15


def ours(federation: LocalFederation, *, masked: bool) -> float:
    settings = load_settings(
        model="recommender",
        rounds=ROUNDS,
        patience=0,
        local_epochs=1,
        min_sites=3,
        secure_aggregation=masked,
        recommender={"min_student_answers": 1, "min_skill_answers": 1},
    )
    store = federation.store
    run = store.queue(settings).id
    federation.wait_until(lambda: store.run(run).phase in ENDED)
    assert store.run(run).phase == "finished", store.run(run).status
    return statistics.median(b.ended_at - a.ended_at for a, b in pairwise(store.rounds(run)))


def peak_mebibytes(process: psutil.Process) -> float:
    """Linux's high-water mark of resident memory, with that of any children."""
    family = [process, *process.children(recursive=True)]
    statuses = (Path(f"/proc/{member.pid}/status").read_text() for member in family)
    return sum(int(re.findall(r"VmHWM:\s+(\d+)", status)[0]) for status in statuses) / 1024


def stock(folder: Path, rounds: int) -> float:
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = {**os.environ, **FLOWER_ENVIRONMENT, "PATH": path}
    command = [sys.executable, str(folder / "bench.py"), str(rounds)]
    printed = subprocess.check_output(command, env=environment, text=True)
    return float(re.findall(r"median ([\d.]+)", printed)[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stock", type=Path, nargs="?", help="Without it, only ours is timed.")
    parser.add_argument("--stock-rounds", type=int, default=4)
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        federation = LocalFederation(Path(folder), generate.schools(3, students=STUDENTS).sites)
        for home in federation.sites.values():
            (home.folder / "policy.toml").write_text("allow_unmasked = true\nmin_group = 1\n")
        with federation:
            seconds = {
                "plain": ours(federation, masked=False),
                "masked": ours(federation, masked=True),
            }
            sites = [psutil.Process(federation.processes[name].pid) for name in federation.sites]
            peak = max(map(peak_mebibytes, sites))
            cuda = any("libcudart" in part.path for part in sites[0].memory_maps())
    print(f"A site's peak memory: {peak:.0f} MiB, with {'CUDA' if cuda else 'CPU-only'} torch")

    baseline = stock(arguments.stock, arguments.stock_rounds) if arguments.stock else None
    if baseline:
        print(f"Stock Flower, plain: {baseline:.2f} s a round")
    for kind, taken in seconds.items():
        ratio = f", {baseline / taken:.0f} times faster" if baseline else ""
        print(f"fedtutor, {kind}: {taken:.3f} s a round{ratio}")


if __name__ == "__main__":
    main()
