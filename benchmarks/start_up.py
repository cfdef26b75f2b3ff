"""How soon `fedtutor demo` finishes its first round, against importing torch and Flower alone.

    python -m benchmarks.start_up

The baseline starts its processes together, as the demo does. In one, each process imports only what
its counterpart needs: torch and Flower at the three sites, and Flower in the SuperLink and the
ServerApp. In the other, all seven of the demo's processes import both. Each figure is a median.
"""

import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time

from fedtutor_common.protocol.transport import FLOWER_ENVIRONMENT

REPEATS = 3
FLOWER = "import flwr.clientapp, flwr.serverapp"
BOTH = f"import torch; {FLOWER}"
BASELINES = {"where they are needed": [BOTH] * 3 + [FLOWER] * 2, "in all seven": [BOTH] * 7}


def importing(statements):
    started, environment = time.perf_counter(), os.environ | FLOWER_ENVIRONMENT
    children = [
        subprocess.Popen([sys.executable, "-c", f"{each}; import os; os._exit(0)"], env=environment)
        for each in statements
    ]
    assert not any(child.wait() for child in children)
    return time.perf_counter() - started


def first_round():
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        started, command = time.perf_counter(), [sys.executable, "-m", "fedtutor", "demo"]
        with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True) as demo:
            next(line for line in demo.stderr if "round 1/" in line)
            seconds = time.perf_counter() - started
            demo.send_signal(signal.SIGTERM)
    return seconds


def main():
    ours = statistics.median(first_round() for _ in range(REPEATS))
    print(f"The demo's first round ends after {ours:.1f} s")
    for name, statements in BASELINES.items():
        imports = statistics.median(importing(statements) for _ in range(REPEATS))
        print(f"Imports alone, {name}: {imports:.1f} s, a ratio of {ours / imports:.2f}")


if __name__ == "__main__":
    main()
