"""Each feature through each interface, on three generated schools of a small and a large size.

    python -m benchmarks.interfaces [--students 50 2000] [--seed 2027]

No default was chosen on this seed. A command is timed from start to exit, so its floor is the
imports, which the first lines show. A call or request that is quick is a median.
"""

import argparse
import itertools
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import chdir, closing
from pathlib import Path

import httpx

import fedtutor
from benchmarks.timing import seconds
from fedtutor.demo.federation import LocalFederation
from fedtutor_client.data.exports.reading import read
from fedtutor_client.web.service import serving
from fedtutor_client.web.tokens import Tokens

EXPORTS = {name: Path("schools", f"{name}.csv") for name in ("alder", "birch", "cedar")}
ALDER, ALL = EXPORTS["alder"], " ".join(map(str, EXPORTS.values()))
MODEL = "run/model.safetensors"
COMMANDS = {
    "--help": "--help",
    "data generate": "data generate --out schools --students {students} --seed {seed}",
    "data check": f"data check {ALDER}",
    "data split": f"data split {ALDER} --sites 4",
    "simulate": f"simulate {ALL} --out run",
    "compare": f"compare {ALL}",
    "demo": f"demo {ALL}",
    "predict, one student": f"predict {MODEL} {ALDER} --student {{student}}",
    "predict, all": f"predict {MODEL} {ALDER}",
    "recommend, all": f"recommend {MODEL} {ALDER}",
    "report": f"report {MODEL} {ALDER}",
}
FEDERATION_COMMANDS = {
    "run start --wait": "run start --wait --dir federation/server",
    "run status": "run status --dir federation/server",
    "run export": "run export --dir federation/server",
    "server sites": "server sites --dir federation/server",
    "site check": "site check --dir federation/sites/alder",
    "site audit": "site audit --dir federation/sites/alder",
    "site compare": "site compare --dir federation/sites/alder",
}
QUICK = 50


def python(*arguments):
    command = [sys.executable, *arguments]
    return seconds(lambda: subprocess.run(command, check=True, capture_output=True))


def command_line(commands, **given):
    for name, line in commands.items():
        yield f"fedtutor {name}", python("-m", "fedtutor", *line.format(**given).split())


def answers(student):
    for number in itertools.count():
        yield {"id": f"b{number}", "student": student, "problem": "area-03", "correct": False}


def from_python(student):
    yield "Python: read", seconds(lambda: read(ALDER), 3)
    yield "Python: simulate", seconds(lambda: fedtutor.simulate(*EXPORTS.values()))
    yield "Python: School.open", seconds(lambda: fedtutor.School.open(MODEL, ALDER).close(), 3)
    with fedtutor.School.open(MODEL, ALDER) as school:
        new = (fedtutor.Answer(**each) for each in answers(student))
        yield "Python: record", seconds(lambda: school.record(next(new)), QUICK)
        yield "Python: mastery", seconds(lambda: school.mastery(student), QUICK)
        yield "Python: recommend", seconds(lambda: school.recommend(student), QUICK)


def over_http(folder, dashboard, student):
    with closing(Tokens(folder)) as tokens:
        headers = {"Authorization": f"Bearer {tokens.issue('benchmark', None)}"}
    own, started = f"/v1/students/{student}", time.perf_counter()
    with (
        serving(folder) as link,
        httpx.Client(base_url=link.partition("?")[0], headers=headers, trust_env=False) as client,
    ):
        while client.get(f"{own}/mastery").status_code == 503:
            time.sleep(0.05)
        yield "HTTP: until the school is served", time.perf_counter() - started
        new = answers(student)
        post = lambda: client.post("/v1/answers", json=next(new)).raise_for_status()  # noqa: E731
        yield "HTTP: record", seconds(post, QUICK)
        pages = {
            "mastery": f"{own}/mastery",
            "recommendations": f"{own}/recommendations",
            "findings of all classes": "/v1/findings",
            "the school's page": "/",
            "a class's page": "/class?class=class-1",
            "a class's CSV": "/class.csv?class=class-1",
            "dashboard": dashboard.replace("/?", "/api/overview?"),
            "/metrics": dashboard.replace("/?", "/metrics?"),
        }
        for name, path in pages.items():
            yield f"HTTP: {name}", seconds(lambda p=path: client.get(p).raise_for_status(), 5)


def measure(students, seed):
    student = f"alder-{1:0{max(3, len(str(students)))}}"
    for modules in "pandas", "pandas, torch":
        yield f"import {modules}", python("-c", f"import {modules}")
    yield from command_line(COMMANDS, students=students, seed=seed, student=student)
    yield from from_python(student)
    with LocalFederation(Path("federation"), EXPORTS) as federation:
        yield from command_line(FEDERATION_COMMANDS)
        played = federation.store.rounds(federation.store.runs()[-1].id)
        yield "Federation: a masked round", statistics.median(each.seconds for each in played)
        yield from over_http(federation.sites["alder"].folder, federation.dashboard, student)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--students", type=int, nargs="+", default=[50, 2000], help="A school.")
    parser.add_argument("--seed", type=int, default=2027)
    given, columns = parser.parse_args(), []
    for students in given.students:
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            columns.append(dict(measure(students, given.seed)))
    print(f"{'Seconds, by students a school':36}", *(f"{n:10,}" for n in given.students))
    for name in columns[0]:
        print(f"{name:36}", *(f"{column[name]:10.4f}" for column in columns))


if __name__ == "__main__":
    main()
