"""Record answers and get recommendations from `fedtutor site serve`, over real HTTP.

    python -m benchmarks.serving_latency [--students 3000] [--requests 2000] [--seconds 20]

The school is generated, and the server is held to one core. First one client records an answer
and asks for a recommendation; ten students have 10,000 answers each, and take every other turn.
Then one client sends batches of answers by random students, while another reads 50 times a second.
Other loads send the answers as xAPI statements, or each with a question that is new to the school.
The last ones correct answers, erase students, and replace the export.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from http.client import HTTPConnection
from pathlib import Path
from random import Random
from urllib.parse import urlsplit
from uuid import UUID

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
READS_A_SECOND = 50
READS = "recommendations", "mastery", "next", "problems?problem=area-01"
LOADS = (
    # Answers in a batch, answers a second (None for as many as it takes), and their form.
    (100, 5000, "in order"),
    (1000, 5000, "in order"),
    (1000, None, "in order"),
    (1000, 5000, "newest first"),
    (1000, 5000, "xAPI"),
    (1000, None, "xAPI"),
    (100, 500, "new questions"),
    (1, 50, "corrections"),
    (1, 1, "erasures"),
    (1, 0.2, "new exports"),
)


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


class Client:
    def __init__(self, address: str, token: str) -> None:
        self._connection = HTTPConnection(address)
        self._headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        self._headers["X-Experience-API-Version"] = "1.0.3"

    def call(self, method: str, path: str, body: object = None) -> int:
        self._connection.request(method, path, body and json.dumps(body).encode(), self._headers)
        reply = self._connection.getresponse()
        reply.read()
        return reply.status


def cpu_of(process: psutil.Process) -> float:
    return sum(process.cpu_times()[:2])


@contextmanager
def served(folder: Path, school: Attempts) -> Iterator[tuple[psutil.Process, tuple[str, str]]]:
    with closing(Tokens(folder)) as tokens:
        token = tokens.issue("benchmark", None)
    command = [sys.executable, "-m", "fedtutor", "site", "serve", "--dir", folder, "--port", "0"]
    started = time.perf_counter()
    with psutil.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            if hasattr(server, "cpu_affinity"):  # macOS has none.
                server.cpu_affinity(server.cpu_affinity()[-1:])
            login = urlsplit(server.stdout.readline().split()[-1]).netloc, token
            while Client(*login).call("GET", "/v1/model") != 200:
                time.sleep(0.5)
            print(
                f"{len(school.ids('student')):,} students, {len(school.frame):,} answers: ready in "
                f"{time.perf_counter() - started:.0f} s ({cpu_of(server):.0f} s of CPU), "
                f"{server.memory_info().rss / 2**20:.0f} MiB"
            )
            time.sleep(2)
            yield server, login
        finally:
            server.terminate()


def one_by_one(server, login, students, problems, requests: int) -> None:
    client, rng, times, cpu = Client(*login), Random(0), [], cpu_of(server)
    for number in range(requests):
        student, correct = rng.choice((students, VETERANS)[number % 2]), rng.random() < 0.6
        answer = {"id": number, "student": student, "problem": rng.choice(problems)}
        before = time.perf_counter()
        statuses = (
            client.call("POST", "/v1/answers", answer | {"correct": correct}),
            client.call("GET", f"/v1/students/{student}/recommendations"),
        )
        times.append(1000 * (time.perf_counter() - before))
        assert statuses == (201, 200)
    for title, own in (("usual history", times[::2]), (f"{LONG_HISTORY:,} answers", times[1::2])):
        median, tail = np.percentile(own, [50, 99])
        print(f"{title:15} median {median:.1f} ms, 99th percentile {tail:.1f} ms")
    print(
        f"Long history / usual: {np.median(times[1::2]) / np.median(times[::2]):.2f}. "
        f"99th percentile / {LIMIT_MS} ms: {np.percentile(times, 99) / LIMIT_MS:.2f}. "
        f"Server CPU: {1000 * (cpu_of(server) - cpu) / requests:.1f} ms a pair."
    )


def as_statement(answer: dict) -> dict:
    return {
        "id": str(UUID(answer["id"])),
        "actor": {"name": f"Pupil {answer['student']}", "openid": answer["student"]},
        "verb": {"id": "http://adlnet.gov/expapi/verbs/answered"},
        "object": {"id": answer["problem"], "definition": {"name": {"en": "<p>How many?</p>"}}},
        "result": {"success": answer["correct"]},
        "timestamp": datetime.fromtimestamp(answer["time"], UTC).isoformat(),
    }


def send_batches(folder, login, students, problems, load, seconds: float) -> int:
    """The number of answers acknowledged. Out of order, each is dated before the one before."""
    (size, rate, form), client = load, Client(*login)
    rng, started, now = Random(str(load)), time.perf_counter(), time.time()
    sent = 0
    while time.perf_counter() - started < seconds:
        batch = [
            {
                "id": f"{rng.getrandbits(128):032x}",
                "student": rng.choice(students),
                "problem": rng.choice(problems),
                "correct": rng.random() < 0.6,
                "time": now - 3600 - number if form == "newest first" else time.time(),
            }
            for number in range(sent, sent + size)
        ]
        first = batch[0]
        if form in ("new questions", "erasures"):
            first["problem" if form == "new questions" else "student"] = first["id"]
        if form == "xAPI":
            assert client.call("POST", "/xapi/statements", list(map(as_statement, batch))) == 200
        elif form == "new exports":
            os.utime(folder / "export.csv", (time.time() - 60,) * 2)
        else:
            assert client.call("POST", "/v1/answers", batch) == 201
        if form == "corrections":
            path = f"/v1/answers/{first['id']}?student={first['student']}"
            assert client.call("PATCH", path, {"correct": not first["correct"]}) == 204
        elif form == "erasures":
            assert client.call("DELETE", f"/v1/students/{first['student']}") == 200
        sent += size
        time.sleep(max(0, started + sent / rate - time.perf_counter()) if rate else 0)
    return sent


def in_batches(server, folder, login, students, problems, load, seconds: float) -> None:
    """A read is timed from the moment at which it was due, so a stall counts for all it delays."""
    client, rng, times = Client(*login), Random(1), []
    with ProcessPoolExecutor(1) as pool:
        pool.submit(time.time).result()
        cpu, started = cpu_of(server), time.perf_counter()
        sending = pool.submit(send_batches, folder, login, students, problems, load, seconds)
        while not sending.done():
            due = started + (len(times) + rng.random()) / READS_A_SECOND
            time.sleep(max(0, due - time.perf_counter()))
            path = f"{rng.choice(students)}/{rng.choice(READS)}"
            assert client.call("GET", f"/v1/students/{path}") == 200
            times.append(1000 * (time.perf_counter() - due))
        took, cpu = time.perf_counter() - started, cpu_of(server) - cpu
    (size, rate, form), (median, tail) = load, np.percentile(times, [50, 99])
    title = f"Batches of {size:,}, {form}{', flat out' * (not rate)}"
    print(
        f"{title:38} {sending.result() / took:6,.0f} answers a second on {cpu / took:.0%} of a core"
        f" ({sending.result() / cpu:,.0f} a CPU second); reads: median {median:.1f} ms, "
        f"99th percentile {tail:.1f} ms"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--students", type=int, default=3000)
    parser.add_argument("--requests", type=int, default=2000)
    parser.add_argument("--seconds", type=float, default=20, help="Of each load of batches.")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        school = prepare(Path(folder), given.students)
        ids = sorted(set(school.ids("student")) - set(VETERANS)), school.ids("problem")
        with served(Path(folder), school) as (server, login):
            one_by_one(server, login, *ids, given.requests)
            for load in LOADS:
                in_batches(server, Path(folder), login, *ids, load, given.seconds)
            print(f"{server.memory_info().rss / 2**20:.0f} MiB at the end")


if __name__ == "__main__":
    main()
