"""Every timing benchmark, one after another. Run it on a machine that is doing nothing else.

    make bench [ARGS="--data DATA --stock STOCK_FOLDER --only NAME..."]

Without --data, which docs/results.md describes, the inputs are generated and AKT and pyBKT
are left out.
Without --stock, a round is timed with nothing beside it.
"""

import argparse
import subprocess
import sys
from pathlib import Path

GENERATED = (
    *("interfaces", "opening", "start_up", "round_overhead", "masked_sum", "batched_simulation"),
    *("dkt_epoch", "code_dkt_epoch", "data_check", "tutor_scale", "programs_scale"),
    *("serving_latency", "dashboard", "dropout", "calibration"),
)


def plan(data, stock):
    """Each benchmark's arguments."""
    runs = {name: [] for name in GENERATED}
    if stock:
        runs["round_overhead"] = [stock]
    if data:
        assistments = data / "assist2009"
        runs |= {
            "batched_simulation": [assistments / "uncorrected.csv.gz"],
            "dkt_epoch": [assistments / "corrected.csv.gz"],
            "code_dkt_epoch": [data / "codeworkout" / "s19-17-problems", "439"],
            "calibration": [data / name / "answers.csv.gz" for name in ("medical", "timss")],
            "beside_pykt": [assistments / "corrected.csv.gz", assistments / "split.csv"],
            "beside_pybkt": [assistments / "corrected.csv.gz", assistments / "split.csv"],
        }
    return runs


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--stock", type=Path)
    parser.add_argument("--only", nargs="+", metavar="NAME")
    given = parser.parse_args()
    runs, failed = plan(given.data, given.stock), []
    if unknown := set(given.only or ()) - runs.keys():
        parser.error(f"there is no {min(unknown)}; choose from {', '.join(runs)}")
    for name in given.only or runs:
        print(f"\n== {name}", flush=True)
        if subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *runs[name]]).returncode:
            failed.append(name)
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
