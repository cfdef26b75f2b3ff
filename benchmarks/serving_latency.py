"""Record an answer and get a recommendation from `fedtutor site serve`, over real HTTP.

    python -m benchmarks.serving_latency [--students 5000] [--requests 2000]

The school is generated. Ten of its students have 10,000 answers each, and take every other turn.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from dataclasses import replace
from http.client import HTTPConnection
from pathlib import Path
from random import Random
from urllib.parse import urlsplit

import numpy as np
import pandas as pd
import psutil

from fedtutor.simulation.training import in_process, train
from fedtutor_client.data import generate
from fedtutor_client.data.exports.writing import write
from fedtutor_client.data.table import Attempts, typed
from fedtutor_client.folder import CONFIG_FILE
from fedtutor_client.web.tokens import Tokens
from fedtutor_common.settings.loading import load_settings

VETERANS = [f"veteran-{number}" for number in range(10)]
LONG_HISTORY = 10_000
LIMIT_MS = 20


def prepare(folder: Path, students: int) -> Attempts:
    school = generate.schools(1, students=students - len(VETERANS)).sites["alder"]
    long = school.frame.sample(LONG_HISTORY, replace=True, random_state=0).sort_values("time")
    frame = pd.concat([school.frame, *(long.assign(student=name) for name in VETERANS)])
    school = replace(school, frame=typed(frame.reset_index(drop=True)))
    write(school, folder / "export.csv")
    model = train(in_process(generate.schools(3).sites), load_settings(rounds=2)).model
    model.save(folder / "model.safetensors")
    config = 'name = "alder"\nhost = "127.0.0.1"\nport = 9\ndata = "export.csv"\n'
    (folder / CONFIG_FILE).write_text(config)
    return school


def measure(folder: Path, school: Attempts, requests: int) -> None:
    with closing(Tokens(folder)) as tokens:
        token = tokens.issue("benchmark", None)
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    command = [sys.executable, "-m", "fedtutor", "site", "serve", "--dir", folder, "--port", "0"]
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            connection = HTTPConnection(urlsplit(server.stdout.readline().split()[-1]).netloc)

            def call(method: str, path: str, body: object = None) -> int:
                connection.request(method, path, body and json.dumps(body).encode(), headers)
                reply = connection.getresponse()
                reply.read()
                return reply.status

            while call("GET", "/v1/students/new/mastery") != 200:
                time.sleep(0.5)
            process = psutil.Process(server.pid)
            cpu = sum(process.cpu_times()[:2])
            print(
                f"{len(school.ids('student')):,} students, {len(school.frame):,} answers: ready in "
                f"{time.perf_counter() - started:.0f} s ({cpu:.0f} s of CPU), "
                f"{process.memory_info().rss / 2**20:.0f} MiB"
            )
            time.sleep(2)
            rng, problems, times = Random(0), school.ids("problem"), []
            groups = sorted(set(school.ids("student")) - set(VETERANS)), VETERANS
            for number in range(requests):
                student, correct = rng.choice(groups[number % 2]), rng.random() < 0.6
                answer = {"id": number, "student": student, "problem": rng.choice(problems)}
                before = time.perf_counter()
                statuses = (
                    call("POST", "/v1/answers", answer | {"correct": correct}),
                    call("GET", f"/v1/students/{student}/recommendations"),
                )
                times.append(1000 * (time.perf_counter() - before))
                assert statuses == (201, 200)
            cpu = sum(process.cpu_times()[:2]) - cpu
        finally:
            server.terminate()

    for title, own in (("usual history", times[::2]), (f"{LONG_HISTORY:,} answers", times[1::2])):
        median, tail = np.percentile(own, [50, 99])
        print(f"{title:15} median {median:.1f} ms, 99th percentile {tail:.1f} ms")
    print(
        f"Long history / usual: {np.median(times[1::2]) / np.median(times[::2]):.2f}. "
        f"99th percentile / {LIMIT_MS} ms: {np.percentile(times, 99) / LIMIT_MS:.2f}. "
        f"Server CPU: {1000 * cpu / requests:.1f} ms a pair."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--students", type=int, default=5000)
    parser.add_argument("--requests", type=int, default=2000)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        measure(Path(folder), prepare(Path(folder), given.students), given.requests)


if __name__ == "__main__":
    main()
